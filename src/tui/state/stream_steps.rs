//! The steps of a scenario that its streams are drawn with.

use std::collections::{BTreeSet, HashMap};

use crate::workload::{Step, Stream, Workload};

#[derive(Clone, Default)]
pub struct StreamSteps {
    /// In order. Empty if all are on one stream.
    pub steps: Vec<StreamStep>,
    pub streams: Vec<Stream>,
    /// Whether it has events, or launches on several streams.
    pub has_order: bool,
}

#[derive(Clone, Copy)]
pub struct StreamStep {
    pub index: usize,
    pub stream: Stream,
    pub act: StreamAct,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamAct {
    /// Or a replay.
    Launch,
    Record,
    /// With the step that last recorded its event.
    Wait(Option<usize>),
    Sync,
    /// The start of a capture, which finishes every stream.
    Capture,
    Request,
    Free,
}

impl StreamSteps {
    pub fn of(workload: &Workload) -> Self {
        if workload.evidence.is_recorded() {
            return Self::default();
        }
        let (mut ops, mut graphs, mut records) = (HashMap::new(), HashMap::new(), HashMap::new());
        let mut buffers = vec![Stream(0); workload.buffers.end()];
        let mut is_capturing = false;
        let mut steps = Vec::new();
        for (index, step) in workload.steps.iter().enumerate() {
            let (stream, act) = match step {
                Step::Load(op) => {
                    ops.insert(&op.name, op.stream);
                    continue;
                }
                Step::Launch(launch) if !is_capturing => (ops.get(&launch.op).copied(), StreamAct::Launch),
                Step::Replay(graph) => (graphs.get(graph).copied(), StreamAct::Launch),
                Step::RecordEvent(event, stream) => {
                    records.insert(event, index);
                    (Some(*stream), StreamAct::Record)
                }
                Step::WaitEvent(event, stream) => (Some(*stream), StreamAct::Wait(records.get(event).copied())),
                Step::Sync(stream) => (Some(*stream), StreamAct::Sync),
                Step::Capture(capture) => {
                    graphs.insert(&capture.graph, capture.stream);
                    is_capturing = true;
                    (Some(capture.stream), StreamAct::Capture)
                }
                Step::EndCapture => {
                    is_capturing = false;
                    continue;
                }
                Step::Free(buffer) => (Some(buffers[buffer.index()]), StreamAct::Free),
                _ if let Some(request) = step.request() => {
                    buffers[request.buffer.index()] = request.stream;
                    (Some(request.stream), StreamAct::Request)
                }
                _ => continue,
            };
            steps.extend(stream.map(|stream| StreamStep { index, stream, act }));
        }
        let streams: BTreeSet<Stream> = steps.iter().map(|step| step.stream).collect();
        if streams.len() < 2 {
            return Self::default();
        }
        let launching: BTreeSet<Stream> =
            steps.iter().filter(|step| step.act == StreamAct::Launch).map(|step| step.stream).collect();
        Self { steps, streams: streams.into_iter().collect(), has_order: !records.is_empty() || launching.len() > 1 }
    }

    /// Those among the first `position` steps.
    pub fn up_to(&self, position: usize) -> &[StreamStep] {
        &self.steps[..self.steps.partition_point(|step| step.index < position)]
    }
}
