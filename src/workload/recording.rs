//! What a program's own allocator wrote down: its events, and the state around them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    BufferId, Census, DryRunNote, EventTimes, HolderSearch, LiveInfo, Pool, PoolRules, Request, StackId, Stream,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Alloc,
    FreeRequested,
    FreeCompleted,
    SegmentAlloc,
    SegmentFree,
    SegmentMap,
    SegmentUnmap,
    Oom,
    Snapshot,
    /// The program attached a note to a tensor.
    Annotate,
    /// An action that this version does not know, or an event of a history that lacks too much to be followed.
    PassedOver,
    /// An event that makes no sense.
    Ignored,
    /// An edit has taken it out.
    #[serde(skip)]
    Dropped,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Alloc => "alloc",
            Self::FreeRequested => "free_requested",
            Self::FreeCompleted => "free_completed",
            Self::SegmentAlloc => "segment_alloc",
            Self::SegmentFree => "segment_free",
            Self::SegmentMap => "segment_map",
            Self::SegmentUnmap => "segment_unmap",
            Self::Oom => "oom",
            Self::Snapshot => "snapshot",
            Self::Annotate => "annotate",
            Self::PassedOver | Self::Ignored => "ignored",
            Self::Dropped => "dropped",
        }
    }

    pub fn frees(self) -> bool {
        matches!(self, Self::FreeRequested | Self::FreeCompleted)
    }

    pub fn grows(self) -> bool {
        matches!(self, Self::SegmentAlloc | Self::SegmentMap)
    }

    pub fn shrinks(self) -> bool {
        matches!(self, Self::SegmentFree | Self::SegmentUnmap)
    }
}

/// Why an event happened, as far as the events around it tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventCause {
    Plain,
    /// A free that waited for another stream: its request and its completion are apart.
    Late,
    /// The allocator did this on the way to the next `alloc` or `oom`, after its search had failed.
    ForRequest,
    /// A release made by the program's call of `empty_cache`.
    EmptyCache,
    /// A release of a private pool's memory, which shows that the pool has been deleted.
    PoolDeleted,
    /// An `oom` after which the program asked for memory again.
    Survived,
    /// It is in a gap of a live file, and only stands for what happened.
    Bridged,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TraceEntry {
    pub action: Action,
    pub cause: EventCause,
    /// For an `oom`, which has no address, the bytes that were free on the device.
    pub address: u64,
    pub size: u64,
    pub stream: Stream,
    pub pool: Pool,
    pub stack: StackId,
    pub buffer: Option<BufferId>,
}

/// What a program did in one event. The rest of a trace is what its allocator made of that.
#[derive(Clone, Copy)]
pub enum TracedOp {
    Alloc(Request),
    /// It asked, and got nothing.
    Fail(Request),
    /// Unless it `waits` for another stream, the next event completes it.
    Free {
        buffer: BufferId,
        waits: bool,
    },
    /// It `is_forced` if the allocator waited for it, on the way to the next request.
    Complete {
        buffer: BufferId,
        is_forced: bool,
    },
    EmptyCache,
    DeletePool(Pool),
}

impl TraceEntry {
    /// The table of allocations and a replay both know an event by this alone, so they cannot read it differently.
    #[inline(always)]
    pub fn op(&self) -> Option<TracedOp> {
        Some(match (self.action, self.cause) {
            (Action::Alloc, _) => TracedOp::Alloc(self.request()),
            (Action::Oom, _) => TracedOp::Fail(self.request()),
            (Action::FreeRequested, why) => TracedOp::Free { buffer: self.buffer?, waits: why != EventCause::Plain },
            (Action::FreeCompleted, why) => {
                TracedOp::Complete { buffer: self.buffer?, is_forced: why == EventCause::ForRequest }
            }
            (_, EventCause::PoolDeleted) => TracedOp::DeletePool(self.pool),
            (_, EventCause::EmptyCache) => TracedOp::EmptyCache,
            _ => return None,
        })
    }

    #[inline]
    pub fn request(&self) -> Request {
        let buffer = self.buffer.expect("readers give every request a buffer");
        Request { stream: self.stream, pool: self.pool, stack: self.stack, ..Request::new(buffer, self.size) }
    }

    pub fn device_free(&self) -> u64 {
        self.address
    }

    /// What is reserved after it, given what was before.
    #[inline]
    pub fn reserved_after(&self, reserved: u64) -> u64 {
        match self.action {
            action if action.grows() => reserved.saturating_add(self.size),
            action if action.shrinks() => reserved.saturating_sub(self.size),
            _ => reserved,
        }
    }
}

/// What a trace or a state holds beside its steps. Readers fill it in, and all others ask the [`Evidence`](super::Evidence).
#[derive(Clone, Debug, Default)]
pub struct Recording {
    pub gpu: u32,
    /// What marks its lines, in a log that several processes wrote to.
    pub writer: Option<String>,
    /// Its allocator's name, if the memory is the host's and not a GPU's.
    pub host_allocator: Option<String>,
    /// The allocator that made it, with its settings.
    pub spec: String,
    pub version: Option<VersionBound>,
    /// The heap before the first event, in address order.
    pub start: Vec<RecordedSegment>,
    /// The totals at the dump, as the file states them.
    pub at_dump: Totals,
    /// How many events the file has.
    pub events: usize,
    /// Empty if the file does not say. A live file has its times in `live`.
    pub times: Arc<EventTimes>,
    /// For a state: whether the file has events that could not be used.
    pub has_passed_over: bool,
    /// The index of each `oom` event, in order.
    pub ooms: Vec<usize>,
    pub peak_reserved: u64,
    pub process: ProcessInfo,
    /// Whether the program changes its allocator's settings as it runs. `spec` then has the last ones.
    pub changes_settings: bool,
    /// How many steps of an optimizer the file mentions. They are not among its events.
    pub optimizer_steps: usize,
    pub pools: PoolInfo,
    pub memory_limits: MemoryLimits,
    pub live: Option<LiveInfo>,
    /// The op whose request failed, if the file names it.
    pub failed_op: Option<String>,
    /// Whether it is the heap that an allocator listed in a log as it failed.
    pub is_dump: bool,
}

/// What is known or inferred of a program's private pools.
#[derive(Clone, Debug, Default)]
pub struct PoolInfo {
    /// For each one.
    pub rules: BTreeMap<Pool, PoolRules>,
    /// Whether each event states its pool. If not, it follows from the address, and for an OOM only from signs.
    pub are_named: bool,
    /// The last failed request is taken as one of the default pool, and may as well have been inside this one.
    pub doubt: Option<Pool>,
}

/// What stopped the program at its last OOM, beside the memory that was free.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryLimits {
    /// The limit on the process. If the file does not state it, the least that it can have been.
    pub limit: Option<u64>,
    /// The most that it can have been, if the file does not state it.
    pub highest_limit: Option<u64>,
    /// The size of the card. If the file does not state it, the least that it can have been.
    pub card: Option<u64>,
    /// Bytes that the driver reported as free, and would not give.
    pub held_back: u64,
}

/// A bound on a framework's release, as its major and minor number. Few files state it, but their keys give it away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionBound {
    AtMost(u32, u32),
    AtLeast(u32, u32),
}

impl VersionBound {
    /// Whether the release is known to be this one or a later one.
    pub fn is_at_least(self, major: u32, minor: u32) -> bool {
        matches!(self, Self::AtLeast(own_major, own_minor) if (own_major, own_minor) >= (major, minor))
    }
}

/// What snapshots lack, and `vramscope record` adds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ProcessInfo {
    pub torch: Option<String>,
    pub card: Option<String>,
    pub total: Option<u64>,
    /// What PyTorch was allowed, if that is less than the card.
    pub limit: Option<u64>,
    /// Whether it is known to have been allowed all of the card.
    #[serde(skip)]
    pub is_unlimited: bool,
    pub rank: Option<u64>,
    /// Where the history lacks its start, the most that PyTorch counted as requested at once, at any time in the process.
    pub counted_peak: Option<u64>,
    #[serde(skip)]
    pub is_on_wsl: bool,
    /// Whether its code is in cells, so that no command runs it.
    #[serde(skip)]
    pub is_notebook: bool,
    /// Where the main thread was at the last OOM.
    #[serde(skip)]
    pub oom_stack: Option<StackId>,
    /// Whether autograd was off at the last OOM.
    #[serde(skip)]
    pub is_grad_off: bool,
    /// What was in use on the card outside the allocator: the context, and any other process.
    pub outside: Option<u64>,
    #[serde(skip)]
    pub census: Option<Census>,
    /// In order.
    #[serde(skip)]
    pub searches: Arc<[HolderSearch]>,
    /// The program's own source files: by a CRC-32 of the path, one of the content, unless that changed as the program ran.
    #[serde(skip)]
    pub sources: BTreeMap<u32, Option<u32>>,
    /// The card's compute capability, as 86 for 8.6.
    #[serde(skip)]
    pub capability: Option<u64>,
    /// When its `record` started, in milliseconds since 1970. All the processes of a run have the same.
    #[serde(skip)]
    pub run: Option<u64>,
    #[serde(skip)]
    pub pid: Option<u64>,
    /// When it last ran out of memory, in seconds since 1970.
    #[serde(skip)]
    pub failed_at: Option<f64>,
    /// When it wrote the file, likewise.
    #[serde(skip)]
    pub seen_at: Option<f64>,
    /// If it ran on no GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<DryRunNote>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    pub reserved: u64,
    pub allocated: u64,
    pub requested: u64,
    pub largest_free_block: u64,
}

/// One driver allocation, or one mapped run of an expandable segment.
#[derive(Clone, Debug, Default)]
pub struct RecordedSegment {
    pub address: u64,
    pub size: u64,
    pub stream: Stream,
    pub pool: Pool,
    pub small: bool,
    pub expandable: bool,
    /// The busy blocks, in address order.
    pub blocks: Vec<RecordedBlock>,
}

impl RecordedSegment {
    pub fn end(&self) -> u64 {
        self.address + self.size
    }

    /// Its busy blocks, as the requests that would have made them.
    pub fn requests(&self) -> impl Iterator<Item = Request> {
        self.blocks.iter().map(|block| Request {
            stream: self.stream,
            pool: self.pool,
            stack: block.stack,
            ..Request::new(block.buffer, block.requested)
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RecordedBlock {
    pub address: u64,
    /// Unknown for a block that was freed before the dump.
    pub size: Option<u64>,
    pub requested: u64,
    pub buffer: BufferId,
    pub stack: StackId,
    pub pending: bool,
}
