//! What an error message says of an OOM: a few totals, and no heap.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{StackId, Stacks};

/// The OOMs of a log of which there is only a message. They have no steps, so nothing can be run.
#[derive(Clone)]
pub struct MessageLog {
    /// In the log's order. Never empty.
    pub messages: Vec<Message>,
    pub stacks: Arc<Stacks>,
    pub warnings: Vec<String>,
}

/// Who wrote a message, which decides what its figures mean and what can be done next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageSource {
    /// PyTorch's own allocator, on any back end but Apple's.
    Caching,
    /// PyTorch, with `backend:cudaMallocAsync`.
    MallocAsync,
    Mps,
    /// A driver or a library, outside any allocator.
    Driver,
    /// PyTorch's allocator for the host.
    Host,
    TensorFlow,
    Xla,
    Paddle,
}

impl MessageSource {
    /// Whether it speaks for the BFC allocator, which tells of one OOM in several messages.
    pub fn uses_bfc(self) -> bool {
        matches!(self, Self::TensorFlow | Self::Xla)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    #[default]
    Cuda,
    Hip,
    Xpu,
    Npu,
}

/// In bytes. Most are printed with two decimals of a unit, and so are not exact.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MessageFigures {
    pub request: Option<u64>,
    /// The request is too large to be printed.
    pub is_over_an_exabyte: bool,
    pub total: Option<u64>,
    pub free: Option<u64>,
    /// It includes the free bytes of private pools.
    pub allocated: Option<u64>,
    pub in_private_pools: Option<u64>,
    pub reserved: Option<u64>,
    pub limit: Option<u64>,
    /// All that this process holds, with the allocator's reserve.
    pub own_process: Option<u64>,
    /// What each other process id holds. In a container, the job itself is among them.
    pub processes: Vec<ProcessUse>,
    /// What counts against the limit beside `allocated`.
    pub other_allocations: Option<u64>,
    /// What a compiled program needs in all.
    pub program_total: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProcessUse {
    pub pid: u64,
    pub bytes: u64,
}

/// One OOM, with all the messages that repeat it.
#[derive(Clone, Debug)]
pub struct Message {
    pub source: MessageSource,
    pub backend: Backend,
    pub is_host_memory: bool,
    /// These are of its first message.
    pub gpu: Option<u32>,
    pub figures: MessageFigures,
    pub line: usize,
    /// The tensor that was asked for, as the message spells it.
    pub tensor: Option<String>,
    pub op: Option<String>,
    /// From its traceback.
    pub stack: StackId,
    pub count: usize,
    pub last_line: usize,
    pub ranks: BTreeSet<u64>,
    pub gpus: BTreeSet<u32>,
}
