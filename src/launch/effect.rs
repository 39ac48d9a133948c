//! What a launch, a replay, a read or a write did.

use std::sync::Arc;

use crate::device::{Computation, StreamWork};
use crate::heap::{AllocationInfo, Span};
use crate::workload::{Access, Arg, Birth, BufferId, Op, Stream, TaskKernel};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EffectKind {
    #[default]
    ReadOrWrite,
    Load,
    Launch,
    /// A launch inside a capture, which is recorded and does not run.
    Captured,
    Replay,
}

#[derive(Clone, Debug, Default)]
pub struct LaunchEffect {
    pub kind: EffectKind,
    /// Of the op or the graph.
    pub name: Arc<str>,
    pub stream: Stream,
    /// A replay has those of its tasks.
    pub op: Option<Arc<Op>>,
    pub is_rebased: bool,
    /// The argument table.
    pub tasks: Vec<TaskRun>,
    pub touches: Vec<(Span, Access)>,
    pub hazards: Vec<Hazard>,
    /// The live buffers of graphs that a replay has left written over. That is no hazard until one is read.
    pub overwritten: Vec<(Operand, Span)>,
    /// Of a read. An unknown one is `None`.
    pub values: Option<Vec<Option<f32>>>,
}

impl LaunchEffect {
    pub fn has_tasks(&self) -> bool {
        self.kind != EffectKind::ReadOrWrite
    }

    /// Whether its tasks were given their buffers.
    pub fn is_launched(&self) -> bool {
        matches!(self.kind, EffectKind::Launch | EffectKind::Captured | EffectKind::Replay)
    }
}

#[derive(Clone, Debug)]
pub struct TaskRun {
    pub op: Arc<Op>,
    /// Among the op's tasks.
    pub index: usize,
    pub kernel: TaskKernel,
    /// Set once it has run.
    pub computation: Option<Computation>,
    pub slots: Vec<ArgSlot>,
}

#[derive(Clone, Copy, Debug)]
pub struct ArgSlot {
    pub arg: Arg,
    /// These two are unknown until a launch gives the op its buffers.
    pub operand: Option<Operand>,
    pub address: Option<u64>,
    pub before_rebase: Option<u64>,
}

/// Whose bytes they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Buffer(BufferId, Birth),
    Scratch(usize),
}

impl From<AllocationInfo> for Operand {
    fn from(allocation: AllocationInfo) -> Self {
        Self::Buffer(allocation.buffer, allocation.born)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hazard {
    pub kind: HazardKind,
    pub buffer: Operand,
    /// The live buffer that was hit.
    pub victim: Option<Operand>,
    pub bytes: Span,
    pub access: Access,
    /// For a race, the work that it is with.
    pub earlier: Option<StreamWork>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HazardKind {
    Overrun,
    UseAfterFree,
    UninitializedRead,
    /// A launch on this other stream may still be using the bytes.
    StreamRace(Stream),
    /// Other work used the same buffer in this way, and nothing orders the two.
    DataRace(Access),
}

impl HazardKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Overrun => "overrun",
            Self::UseAfterFree => "use_after_free",
            Self::UninitializedRead => "uninitialized_read",
            Self::StreamRace(_) => "stream_race",
            Self::DataRace(_) => "data_race",
        }
    }
}
