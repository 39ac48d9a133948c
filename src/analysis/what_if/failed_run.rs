//! What a run that failed adds to `fit`. It got further than the short runs do, and so may have met a longer batch.

use crate::analysis::{Activity, Cause, CauseGroup, CauseKind, DiagnosisKind, explain};
use crate::base::{FastMap, FastSet, Progress};
use crate::engine::{EngineError, Setup};
use crate::job::{Job, Scaling};
use crate::workload::{Allocation, Allocations, Frame, FrameKind, Role, StackId, Stacks, Step, Workload};

/// The file's name, the line and the function of each frame that is not PyTorch's. It holds from one run to another.
type StackKey = Vec<(String, Option<u32>, String)>;

#[derive(Clone, Debug)]
pub struct FailedRun {
    pub value: u64,
    /// All that its allocator could get.
    pub room: u64,
    /// What was live, with the request that failed.
    pub need: u64,
    pub is_fragmented: bool,
    pub activity: Option<Activity>,
    /// The cause, if it is a mistake that no value mends.
    pub mistake: Option<Cause>,
    /// Its failing pass asked for this many times as much as the largest before it, if that is its cause.
    long_batch: Option<f64>,
    /// For each stack of the pass that failed, its largest request and all its bytes.
    pass: Vec<(StackKey, u64, u64)>,
    /// The functions of each stack of a pass that short runs have too: one of training, or else the first.
    usual_calls: Vec<Vec<String>>,
}

impl FailedRun {
    /// `None` if it has no OOM.
    pub fn of(value: u64, setup: &Setup, progress: &Progress) -> Result<Option<Self>, EngineError> {
        let found = explain(setup, progress)?;
        let Some(verdict) = found.verdicts.last() else { return Ok(None) };
        let (oom, cause) = (&verdict.oom, verdict.leading_cause());
        let long_batch = match cause.map(|cause| &cause.kind) {
            Some(&CauseKind::LongBatch { ratio, .. }) => Some(ratio),
            _ => None,
        };
        Ok(Some(Self {
            value,
            room: oom.allowed(),
            need: oom.need(),
            is_fragmented: verdict.diagnosis.kind() == DiagnosisKind::Fragmentation && cause.is_none(),
            activity: verdict.causes.as_ref().and_then(|causes| causes.activity),
            mistake: cause.filter(|cause| cause.kind.group() == CauseGroup::Mistake && long_batch.is_none()).cloned(),
            long_batch,
            usual_calls: usual_calls(&setup.workload, &found.job),
            pass: failing_pass(&setup.workload, &found.job, oom.event),
        }))
    }

    /// Not after a change to how the model runs, such as checkpointing. Lines that have only moved do not count.
    pub(super) fn ran_the_code_of(&self, recorded: &Stacks) -> bool {
        let known: FastSet<Vec<String>> =
            (0..recorded.count()).map(|stack| calls(recorded, StackId::new(stack))).collect();
        2 * self.usual_calls.iter().filter(|calls| known.contains(*calls)).count() >= self.usual_calls.len()
    }

    /// How many times the part that grows with the value must be taken, for the short runs to agree with this one.
    pub(super) fn factor(&self, scaling: &Scaling, job: &Job, recorded: &Stacks) -> f64 {
        if self.mistake.is_some() {
            return 1.0;
        }
        let mut by_stack = FastMap::<StackId, u64>::default();
        for row in scaling.table_at(self.value).rows.iter().filter(|row| job.role_of_row(row) != Role::Workspace) {
            by_stack.entry(row.stack).and_modify(|size| *size = row.size.max(*size)).or_insert(row.size);
        }
        let mut largest = FastMap::<StackKey, u64>::default();
        for (stack, size) in by_stack {
            largest.entry(key(recorded, stack)).and_modify(|other| *other = size.max(*other)).or_insert(size);
        }
        let (mut asked, mut foreseen) = (0.0, 0.0);
        for (key, own, bytes) in &self.pass {
            if let Some(&usual) = largest.get(key) {
                asked += *bytes as f64;
                foreseen += *bytes as f64 * usual as f64 / *own as f64;
            }
        }
        let by_pass = if foreseen > 0.0 { asked / foreseen } else { self.long_batch.unwrap_or(1.0) };
        let peak = scaling.peak(self.value);
        let by_need = self.need.saturating_sub(peak.fixed) as f64 / peak.growing.max(1) as f64;
        // Less than this is noise, such as a workspace.
        Some(by_pass.max(by_need)).filter(|&factor| factor > 1.01).unwrap_or(1.0)
    }
}

fn key(stacks: &Stacks, stack: StackId) -> StackKey {
    let frames = stacks.frames(stack).filter(|frame| frame.owner >= FrameKind::Library);
    let part = |frame: Frame| {
        let line = stacks.line(frame.line);
        (line.file_name().to_owned(), line.number, frame.function.to_owned())
    };
    frames.map(part).collect()
}

fn calls(stacks: &Stacks, stack: StackId) -> Vec<String> {
    let frames =
        stacks.frames(stack).filter(|frame| frame.owner != FrameKind::Native && frame.owner != FrameKind::Runtime);
    frames.map(|frame| frame.function.to_owned()).collect()
}

fn usual_calls(workload: &Workload, job: &Job) -> Vec<Vec<String>> {
    let Some(pass) = job.passes.iter().find(|pass| pass.has_backward).or(job.passes.first()) else { return Vec::new() };
    let requests = workload.steps[pass.start..pass.forward_end].iter().filter_map(Step::request);
    let stacks: FastSet<StackId> = requests.map(|request| request.stack).collect();
    stacks.into_iter().map(|stack| calls(&workload.stacks, stack)).collect()
}

fn failing_pass(workload: &Workload, job: &Job, oom: usize) -> Vec<(StackKey, u64, u64)> {
    let Some(pass) = job.pass_at(oom).map(|index| job.passes[index]) else { return Vec::new() };
    let table = Allocations::of(workload);
    let rows: &[Allocation] =
        &table.rows[table.first_from(pass.start)..table.first_from(pass.forward_end.min(oom + 1))];
    let mut by_stack = FastMap::<StackId, (u64, u64)>::default();
    for row in rows.iter().filter(|row| row.stack != StackId::EMPTY && job.role_of_row(row) != Role::Workspace) {
        let (largest, bytes) = by_stack.entry(row.stack).or_default();
        *largest = row.size.max(*largest);
        *bytes = bytes.saturating_add(row.size);
    }
    by_stack.into_iter().map(|(stack, (largest, bytes))| (key(&workload.stacks, stack), largest, bytes)).collect()
}
