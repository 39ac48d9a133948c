//! What an error message says of an OOM: a few totals, and no heap.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{ServingEngine, ServingStage, SourceLine, StackId, Stacks, StartUp};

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
    /// A driver, or a library that we cannot name.
    Driver,
    /// PyTorch's allocator for the host.
    Host,
    TensorFlow,
    Xla,
    Paddle,
    Vllm,
    Sglang,
    /// Also Ollama, which is built on it.
    LlamaCpp,
    OnnxRuntime,
    CuPy,
    Rmm,
    Nccl,
    Triton,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryKind {
    #[default]
    Card,
    Host,
    /// The host's, locked so that the card can copy from it.
    Pinned,
    /// A kernel's, on the GPU's own chip.
    Shared,
}

impl MemoryKind {
    pub fn is_hosts(self) -> bool {
        matches!(self, Self::Host | Self::Pinned)
    }
}

/// What a wording itself says went wrong, where that is more than a refusal by the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatedReason {
    /// An engine's cache of keys and values cannot hold one request of the full length.
    CacheTooSmall,
    NoRoomForCache,
    /// The running requests have taken all of that cache.
    CacheFull,
    /// Likewise, and SGLang has put some of them back in its queue.
    Retracted,
    /// Less of the card is free than the engine was told to take.
    ShareNotFree,
    /// Some of its GPUs have much less free than the others.
    UnevenCards,
    /// There was no room even to start CUDA.
    NoContext,
    /// Ollama found no way to place the layers.
    NoLayout,
    /// The device takes no buffer of that size, however much is free.
    OverBufferLimit,
    /// A library's pool has reached the size that it was given.
    PoolLimit,
    /// PyTorch's `expandable_segments_reserve`.
    OverReserve,
    /// PyTorch's `throw_on_cudamalloc_oom`.
    Preemptive,
    /// Linux ended a process for want of the host's memory.
    Killed,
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
    /// Whether PyTorch ends by advising expandable segments.
    pub advises_expandable: bool,
    /// Whether the driver would not say what this process holds, as under WSL.
    pub has_unknown_process: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProcessUse {
    pub pid: u64,
    pub bytes: u64,
}

/// One of the largest buffers of a program that XLA compiled.
#[derive(Clone, Debug, Default)]
pub struct PeakBuffer {
    pub bytes: u64,
    pub shape: Option<String>,
    pub op: Option<String>,
    /// A parameter has none.
    pub line: Option<SourceLine>,
}

/// One OOM, with all the messages that repeat it.
#[derive(Clone, Debug)]
pub struct Message {
    pub source: MessageSource,
    pub backend: Backend,
    pub memory: MemoryKind,
    pub reason: Option<StatedReason>,
    /// If its wording or its line names them.
    pub engine: Option<ServingEngine>,
    pub stage: Option<ServingStage>,
    pub start_up: StartUp,
    /// These are of its first message that has them.
    pub gpu: Option<u32>,
    pub figures: MessageFigures,
    pub line: usize,
    /// The tensor that was asked for, as the message spells it.
    pub tensor: Option<String>,
    pub op: Option<String>,
    /// From its traceback.
    pub stack: StackId,
    /// The source of its innermost frames, as the traceback quotes it. A line is empty where it quotes none.
    pub code: Vec<String>,
    /// Whether an `except` block tried again, and ran out too.
    pub was_retried: bool,
    /// Whether the engine went on without that memory.
    pub was_survived: bool,
    /// Largest first.
    pub peak_buffers: Vec<PeakBuffer>,
    pub count: usize,
    pub last_line: usize,
    pub ranks: BTreeSet<u64>,
    pub gpus: BTreeSet<u32>,
}
