//! What is known of a workload as a whole, found once so that no frame has to read all its steps.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::stream_steps::StreamSteps;
use crate::analysis::{Causes, Forecast, Growth, Occasion, growth};
use crate::format::SourceFiles;
use crate::job::{Job, RoleHistory};
use crate::workload::{Allocations, MarkKind, Step, Stream, Workload};

#[derive(Clone, Default)]
pub struct WorkloadFacts {
    pub job: Job,
    pub sources: Arc<SourceFiles>,
    pub roles: RoleHistory,
    pub growth: Vec<Growth>,
    /// Of the last OOM that the program met.
    pub causes: Option<Causes>,
    /// For a job that is followed as it was recorded. The run fills it in.
    pub peak_without_oom: Option<usize>,
    /// Likewise.
    pub forecasts: Vec<Forecast>,
    /// Likewise, the position at which each allocator first parts from the first.
    pub divergences: Vec<usize>,
    pub streams: BTreeSet<Stream>,
    pub op_streams: HashMap<Arc<str>, Stream>,
    pub stream_steps: StreamSteps,
    pub graph_streams: HashMap<Arc<str>, Stream>,
    /// The positions at which a question is asked.
    pub questions: Vec<usize>,
    /// Whether it has notes or questions.
    pub is_lesson: bool,
}

impl WorkloadFacts {
    /// They are of the program before any edit.
    pub fn of(workload: &Arc<Workload>) -> Self {
        let sources = Arc::new(SourceFiles::of(workload));
        let workload = workload.original();
        let questions = workload.question_positions();
        let is_lesson =
            !questions.is_empty() || workload.marks.iter().any(|mark| matches!(mark.kind, MarkKind::Note(_)));
        let job = Job::of(workload);
        let roles = RoleHistory::of(&job, workload);
        let last_oom = workload.last_oom().filter(|_| workload.evidence.is_trace());
        let causes = last_oom.map(|step| Causes::at(step, Occasion::Oom, &Allocations::of(workload), &job, workload));
        let mut facts = Self {
            growth: growth(workload, &job),
            causes,
            job,
            sources,
            roles,
            questions,
            is_lesson,
            stream_steps: StreamSteps::of(workload),
            ..Self::default()
        };
        // Nearly every step is on the stream of the one before, which saves a search of the set.
        let mut last = None;
        for step in &workload.steps {
            if let Step::Load(op) = step {
                facts.op_streams.insert(op.name.clone(), op.stream);
            }
            if let Step::Capture(capture) = step {
                facts.graph_streams.insert(capture.graph.clone(), capture.stream);
            }
            let stream = facts.stream_of(step);
            if stream.is_some() && stream != last {
                facts.streams.extend(stream);
                last = stream;
            }
        }
        facts
    }

    pub fn stream_of(&self, step: &Step) -> Option<Stream> {
        match step {
            Step::Sync(stream) | Step::RecordStream(_, stream) => Some(*stream),
            Step::RecordEvent(_, stream) | Step::WaitEvent(_, stream) => Some(*stream),
            Step::Load(op) => Some(op.stream),
            Step::Replay(graph) => self.graph_streams.get(graph).copied(),
            Step::Launch(launch) => self.op_streams.get(&launch.op).copied(),
            _ => step.request().map(|request| request.stream),
        }
    }
}
