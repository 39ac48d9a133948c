//! Steps as plain data. Every input becomes a [`Workload`].

mod allocations;
mod captures;
mod census;
mod dry_run;
mod evidence;
mod expandable;
mod layout;
mod live;
mod marks;
mod message;
mod names;
mod ops;
mod recording;
mod schedule;
mod searches;
mod stacks;
mod start_up;
mod step;
mod stretch;
mod times;

use std::sync::Arc;

use crate::base::parse_size;

pub use allocations::*;
pub use census::*;
pub use dry_run::*;
pub use evidence::Evidence;
pub use expandable::ExpandableRisk;
pub use layout::SegmentLayout;
pub use live::*;
pub use marks::*;
pub use message::*;
pub use names::BufferNames;
pub use ops::*;
pub use recording::*;
pub use schedule::*;
pub use searches::*;
pub use stacks::*;
pub use start_up::*;
pub use step::*;
pub use times::EventTimes;

/// What a scenario runs on unless it says otherwise.
pub const DEFAULT_ALLOCATOR: &str = "ge-caching";
pub const DEFAULT_CAPACITY: u64 = 4 * crate::base::GIB;

/// A device's size. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity(pub Option<u64>);

impl Capacity {
    /// Small enough that no sum of sizes wraps.
    pub const MAX: u64 = 1 << 60;

    pub fn of(size: u64) -> Result<Self, &'static str> {
        if size <= Self::MAX { Ok(Self(Some(size))) } else { Err("a capacity is at most 1 EiB, or `unlimited`") }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("unlimited") { Ok(Self(None)) } else { Ok(Self::of(parse_size(text)?)?) }
    }
}

#[derive(Clone, Default)]
pub struct Workload {
    pub title: String,
    pub summary: String,
    /// The SPECs that the file names.
    pub allocators: Vec<String>,
    /// `None` is a device with no limit.
    pub capacity: Option<u64>,
    pub steps: Vec<Step>,
    /// Notes, checks and questions, in step order. They are not steps, and positions do not count them.
    pub marks: Vec<Mark>,
    pub repeats: Vec<RepeatSource>,
    pub buffers: BufferNames,
    pub stacks: Arc<Stacks>,
    pub evidence: Evidence,
    /// What the reader found wrong with the file, or wants its user to know.
    pub warnings: Vec<String>,
    pub edited: Option<Arc<EditHistory>>,
}

impl Workload {
    pub fn empty() -> Self {
        Self {
            title: "Sandbox".into(),
            // That of the first lessons, on a device that a few requests fill.
            allocators: vec!["paddle-best-fit,grow:8MiB".into()],
            capacity: Some(32 * crate::base::MIB),
            ..Self::default()
        }
    }

    /// The buffer that the last of `position` steps let go of. The next event frees its block, and it is already not live.
    pub fn just_freed(&self, position: usize) -> Option<BufferId> {
        self.steps.get(position.checked_sub(1)?)?.entry().filter(|entry| entry.action == Action::FreeRequested)?.buffer
    }

    /// Stands for a job that has not yet written its live file.
    pub fn awaited() -> Self {
        let recording = Recording { spec: "torch".into(), live: Some(LiveInfo::default()), ..Recording::default() };
        Self { title: "Waiting for the job".into(), evidence: Evidence::State(Arc::new(recording)), ..Self::default() }
    }

    /// The program before any edit.
    pub fn original(&self) -> &Self {
        self.edited.as_ref().map_or(self, |history| &history.original)
    }

    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        self.steps == other.steps && self.evidence.older_requests().eq(other.evidence.older_requests())
    }

    pub fn edits(&self) -> &[AppliedEdit] {
        self.edited.as_ref().map_or(&[], |history| &history.edits)
    }

    /// Drops everything after the first `steps` steps, for others to follow. Marks that look ahead to a dropped step go with it.
    pub fn truncate(&mut self, steps: usize) {
        if let Evidence::Lifetimes(schedule) = &mut self.evidence {
            Arc::make_mut(schedule).is_forked = true;
        }
        if steps < self.steps.len() {
            if self.evidence.has_gaps()
                && let Some(live) = self.evidence.recording_mut().and_then(|recording| recording.live.as_mut())
            {
                live.cut_gaps_at(steps);
            }
            let stays =
                |mark: &&Mark| mark.at < steps || (mark.at == steps && matches!(mark.kind, MarkKind::Expect(_)));
            let marks = self.marks.iter().take_while(stays).count();
            self.steps.truncate(steps);
            self.marks.truncate(marks);
            self.repeats.retain(|repeat| repeat.steps.end <= steps && repeat.marks.end <= marks);
        }
    }

    /// The marks that stand between step `at - 1` and step `at`.
    pub fn marks_at(&self, at: usize) -> &[Mark] {
        let start = self.marks.partition_point(|mark| mark.at < at);
        &self.marks[start..self.marks.partition_point(|mark| mark.at <= at)]
    }

    /// A buffer of a trace has no name, so it is called after the event that allocated it.
    pub fn buffer_name(&self, buffer: BufferId, born: Birth) -> String {
        match (self.buffers.get(buffer.index()), born.step()) {
            (Some(name), _) => name.into(),
            (None, Some(step)) => format!("t{}", step + 1),
            (None, None) => format!("old{}", buffer.index()),
        }
    }

    /// The buffer that goes by `name` after the last step.
    pub fn find_buffer(&self, name: &str) -> Option<BufferId> {
        if let Some(index) = self.buffers.find(name) {
            return Some(BufferId::new(index));
        }
        let (buffer, born) = match name.strip_prefix("old") {
            Some(number) => {
                (number.parse().ok().filter(|&index| index < self.buffers.unnamed).map(BufferId::new)?, None)
            }
            None => {
                let step = name.strip_prefix('t')?.parse::<usize>().ok()?.checked_sub(1)?;
                (self.steps.get(step)?.request()?.buffer, Some(step))
            }
        };
        (self.birth_before(buffer, self.steps.len()).step() == born).then_some(buffer)
    }

    /// The last request for a buffer among the first `count` steps.
    pub fn birth_before(&self, buffer: BufferId, count: usize) -> Birth {
        let asks = |step: &Step| step.request().is_some_and(|request| request.buffer == buffer);
        self.steps[..count].iter().rposition(asks).map_or(Birth::BEFORE_RECORDING, Birth::at)
    }

    /// The step that ends a buffer.
    pub fn end_of(&self, buffer: BufferId, born: Birth) -> Option<usize> {
        let start = born.step().map_or(0, |step| step + 1);
        let ends =
            |step: &Step| step.parts().iter().any(|part| part.freed() == Some(buffer) || matches!(part, Step::Reset));
        self.steps.get(start..)?.iter().position(ends).map(|found| start + found)
    }

    /// Whether any step asks for memory.
    pub fn has_requests(&self) -> bool {
        self.steps.iter().any(|step| step.request().is_some())
    }

    /// What one entry of `steps` is called.
    pub fn step_noun(&self) -> &'static str {
        if self.evidence.is_recorded() { "event" } else { "step" }
    }
}

/// What the file says of its events. A fork drops events, so each of these holds only while its events are there.
impl Workload {
    fn entry_at(&self, index: usize) -> Option<&TraceEntry> {
        self.steps.get(index)?.entry()
    }

    /// How many steps are events. Those that were typed come after them.
    pub fn recorded_steps(&self) -> usize {
        self.steps.partition_point(|step| step.entry().is_some())
    }

    /// The index of the event at which the recorded program last ran out of memory.
    pub fn last_oom(&self) -> Option<usize> {
        self.evidence.recording()?.ooms.iter().copied().rfind(|&index| self.entry_at(index).is_some())
    }

    /// How many the file has.
    pub fn oom_count(&self) -> usize {
        self.evidence.recording().map_or(0, |recording| recording.ooms.len())
    }

    /// Whether the program stopped at its last OOM, so that nothing is known of what it would have asked next.
    pub fn ends_at_oom(&self) -> bool {
        let last = self.last_oom().and_then(|index| self.entry_at(index));
        last.is_some_and(|entry| entry.cause != EventCause::Survived)
    }

    /// The private pool that the last failed request may have been inside, if the file cannot tell.
    pub fn pool_in_doubt(&self) -> Option<Pool> {
        self.last_oom().and(self.evidence.pools()?.doubt)
    }

    /// The same, but with the request of event `index` inside `pool`.
    pub fn with_request_in(&self, index: usize, pool: Pool) -> Self {
        let mut other = self.clone();
        let step = match &mut other.steps[index] {
            Step::Edited(parts) => Arc::make_mut(parts).last_mut(),
            step => Some(step),
        };
        if let Some(Step::Recorded(entry)) = step {
            entry.pool = pool;
        }
        other
    }

    /// Where the main thread was at an OOM. `record` notes that for the file's last one.
    pub fn main_thread_at(&self, oom: usize) -> Option<StackId> {
        let recording = self.evidence.recording()?;
        recording.process.oom_stack.filter(|_| recording.ooms.last() == Some(&oom) && self.entry_at(oom).is_some())
    }

    /// Whether `record` saw that autograd was off at an OOM. It is also off inside a `Function`, whose inputs are kept all the same.
    pub fn fails_with_grad_off(&self, oom: usize) -> bool {
        let is_in_function =
            |frame: Frame| frame.function == "apply" && self.stacks.line(frame.line).file_name() == "function.py";
        self.evidence
            .recording()
            .is_some_and(|recording| recording.process.is_grad_off && recording.ooms.last() == Some(&oom))
            && self.entry_at(oom).is_some_and(|entry| !self.stacks.frames(entry.stack).any(is_in_function))
    }

    /// Whether it has all the events of its file, and no other steps.
    pub fn is_whole_recording(&self) -> bool {
        self.evidence.recording().is_some_and(|recording| {
            self.steps.len() == recording.events && self.steps.last().is_none_or(|last| last.entry().is_some())
        })
    }

    /// The totals after the last step, as the file itself states them. A live file states none.
    pub fn stated_totals(&self) -> Option<Totals> {
        let recording = self.evidence.recording()?;
        (self.is_whole_recording() && recording.live.is_none()).then_some(recording.at_dump)
    }
}
