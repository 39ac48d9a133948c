//! What kind of input a workload came from, and so what can be learnt from it.
//!
//! Other code asks these questions, and never which framework wrote the file.

use std::sync::Arc;

use super::{
    Census, DryRunNote, LiveInfo, MemoryLimits, PoolInfo, ProcessInfo, RecordedSegment, Recording, Request, Schedule,
    VersionBound,
};

#[derive(Clone, Default)]
pub enum Evidence {
    /// Requests that someone wrote, to run on any allocator.
    #[default]
    Scenario,
    /// Buffers, each with a size and a span of time.
    Lifetimes(Arc<Schedule>),
    /// A program's requests, and where its allocator put each one. It may start in mid-run.
    Trace(Arc<Recording>),
    /// One heap of a program's allocator, without the requests that led to it.
    State(Arc<Recording>),
}

impl Evidence {
    pub(super) fn recording(&self) -> Option<&Recording> {
        match self {
            Self::Scenario | Self::Lifetimes(_) => None,
            Self::Trace(recording) | Self::State(recording) => Some(recording),
        }
    }

    pub fn recording_mut(&mut self) -> Option<&mut Recording> {
        match self {
            Self::Scenario | Self::Lifetimes(_) => None,
            Self::Trace(recording) | Self::State(recording) => Some(Arc::make_mut(recording)),
        }
    }

    /// Whether it says where a real program's blocks were.
    pub fn is_recorded(&self) -> bool {
        self.recording().is_some()
    }

    pub fn schedule(&self) -> Option<&Schedule> {
        if let Self::Lifetimes(schedule) = self { Some(schedule) } else { None }
    }

    pub fn is_trace(&self) -> bool {
        matches!(self, Self::Trace(_))
    }

    pub fn is_state(&self) -> bool {
        matches!(self, Self::State(_))
    }

    pub fn is_dump(&self) -> bool {
        self.recording().is_some_and(|recording| recording.is_dump)
    }

    pub fn failed_op(&self) -> Option<&str> {
        self.recording()?.failed_op.as_deref()
    }

    /// Whether it is of a process that never put anything on a GPU.
    pub fn is_blank(&self) -> bool {
        match self {
            Self::State(state) => state.at_dump.reserved == 0 && state.ooms.is_empty() && !state.has_passed_over,
            Self::Scenario | Self::Lifetimes(_) | Self::Trace(_) => false,
        }
    }

    /// The SPEC of the allocator that made it, as the file has it. It may hold options that we do not know.
    pub fn spec(&self) -> Option<&str> {
        self.recording().map(|recording| &*recording.spec)
    }

    /// What is known of the release of that allocator's framework.
    pub fn version(&self) -> Option<VersionBound> {
        self.recording()?.version
    }

    pub fn gpu(&self) -> u32 {
        self.recording().map_or(0, |recording| recording.gpu)
    }

    pub fn is_of_notebook(&self) -> bool {
        self.process().is_some_and(|process| process.is_notebook)
    }

    pub fn is_host_memory(&self) -> bool {
        self.recording().is_some_and(|recording| recording.host_allocator.is_some())
    }

    /// Whether its owner is the one that a reader takes for granted: GPU 0 of the only process.
    pub fn has_usual_owner(&self) -> bool {
        self.gpu() == 0 && !self.is_host_memory() && self.recording().is_none_or(|recording| recording.writer.is_none())
    }

    /// Whose memory it is, among those of its file: "GPU 0", "rank 1, GPU 0" or "host memory (gpu_host_bfc)".
    pub fn owner(&self) -> String {
        let Some(recording) = self.recording() else { return "GPU 0".into() };
        let memory = match &recording.host_allocator {
            Some(allocator) => format!("host memory ({allocator})"),
            None => format!("GPU {}", recording.gpu),
        };
        match (&recording.writer, recording.process.rank) {
            (Some(_), Some(rank)) => format!("rank {rank}, {memory}"),
            (Some(writer), None) => format!("{memory} of `{writer}`"),
            (None, _) => memory,
        }
    }

    /// The heap before the first step, in address order.
    pub fn starting_heap(&self) -> &[RecordedSegment] {
        self.recording().map_or(&[], |recording| &recording.start)
    }

    /// Whether the program had memory before the first step.
    pub fn starts_in_mid_run(&self) -> bool {
        !self.starting_heap().is_empty()
    }

    /// The blocks of the starting heap, as the requests that would have made them, and whether each is pending.
    pub fn older_requests(&self) -> impl Iterator<Item = (Request, bool)> {
        self.starting_heap()
            .iter()
            .flat_map(|segment| segment.requests().zip(segment.blocks.iter().map(|block| block.pending)))
    }

    /// The bytes that those requests asked for.
    pub fn older_bytes(&self) -> u64 {
        self.older_requests().map(|(request, _)| request.size).fold(0, u64::saturating_add)
    }

    /// The most that the program was seen to reserve.
    pub fn peak_reserved(&self) -> u64 {
        self.recording().map_or(0, |recording| recording.peak_reserved)
    }

    pub fn changes_settings(&self) -> bool {
        self.recording().is_some_and(|recording| recording.changes_settings)
    }

    pub fn has_passed_over(&self) -> bool {
        self.recording().is_some_and(|recording| recording.has_passed_over)
    }

    pub fn pools(&self) -> Option<&PoolInfo> {
        self.recording().map(|recording| &recording.pools)
    }

    /// Whether each event states its pool.
    pub fn names_pools(&self) -> bool {
        self.pools().is_some_and(|pools| pools.are_named)
    }

    pub fn memory_limits(&self) -> MemoryLimits {
        self.recording().map(|recording| recording.memory_limits).unwrap_or_default()
    }

    /// What is known of the process and its card.
    pub fn process(&self) -> Option<&ProcessInfo> {
        self.recording().map(|recording| &recording.process)
    }

    /// When the recording began, in seconds since 1970.
    pub fn began_at(&self) -> Option<f64> {
        let recording = self.recording()?;
        recording.process.run.map(|milliseconds| milliseconds as f64 / 1000.0).or(recording.times.earliest())
    }

    pub fn dry_run(&self) -> Option<&DryRunNote> {
        self.process()?.dry_run.as_ref()
    }

    /// How long after the first event this one came, if a snapshot says.
    pub fn seconds_at(&self, event: usize) -> Option<f64> {
        self.recording()?.times.seconds_at(event)
    }

    pub fn live(&self) -> Option<&LiveInfo> {
        self.recording()?.live.as_ref()
    }

    /// Whether it is a live file whose job has not said that it ended.
    pub fn is_running(&self) -> bool {
        self.live().is_some_and(|live| !live.has_ended)
    }

    /// Whether its events may begin after the program's did, or leave some out, so that iterations cannot be counted.
    pub fn lacks_events(&self) -> bool {
        self.starts_in_mid_run() || self.has_gaps()
    }

    /// If so, predictions need one of its stretches.
    pub fn has_gaps(&self) -> bool {
        self.live().is_some_and(|live| !live.gaps.is_empty())
    }

    pub fn census(&self) -> Option<&Census> {
        self.process()?.census.as_ref()
    }

    pub fn optimizer_steps(&self) -> usize {
        self.recording().map_or(0, |recording| recording.optimizer_steps)
    }

    /// The size of the card that the program ran on.
    pub fn card_total(&self) -> Option<u64> {
        self.process()?.total
    }
}
