//! What a launch, a read or a write did.

use std::sync::Arc;

use crate::device::{Computation, StreamWork};
use crate::heap::{AllocationInfo, Span};
use crate::workload::{Access, Arg, Birth, BufferId, Op, Stream, TaskKernel};

#[derive(Clone, Debug, Default)]
pub struct LaunchEffect {
    pub op: Option<Arc<Op>>,
    /// Set for a launch.
    pub rebased: Option<bool>,
    /// The argument table.
    pub tasks: Vec<TaskRun>,
    pub touches: Vec<(Span, Access)>,
    pub hazards: Vec<Hazard>,
    /// Of a read. An unknown one is `None`.
    pub values: Option<Vec<Option<f32>>>,
}

#[derive(Clone, Debug)]
pub struct TaskRun {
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
