//! What a program asks of an allocator.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Action, Launch, Op, OpForm, StackId, TraceEntry, VersionBound};
use crate::base::id_type;

id_type! {
    /// A buffer's name in a scenario, or a slot in a trace. Both are used again once the buffer is freed.
    BufferId
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Stream(pub u16);

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One of PyTorch's memory pools. 0 is the default pool, and the others are private.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pool(pub u16);

impl Pool {
    pub fn is_private(self) -> bool {
        self.0 != 0
    }

    /// The pools of graphs that name none are numbered down from the top, out of the way of an author's numbers.
    pub const MAX_GRAPH_POOLS: usize = 4096;

    pub fn of_graph(index: usize) -> Option<Self> {
        (index < Self::MAX_GRAPH_POOLS).then(|| Self(u16::MAX - index as u16))
    }

    /// The inverse of [`Self::of_graph`].
    pub fn graph_index(self) -> Option<usize> {
        Some(usize::from(u16::MAX - self.0)).filter(|&index| index < Self::MAX_GRAPH_POOLS)
    }
}

/// How a private pool differs from the plainest one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolRules {
    /// A request gets the whole of a block.
    pub no_split: bool,
    /// Its free blocks are lent to requests of the default pool that the device refuses.
    pub use_on_oom: bool,
    /// Its requests collect finished frees and flush the cache, as those of the default pool do. In PyTorch 2.16 that is
    /// so outside a graph capture, and in 2.11 never.
    pub flushes: bool,
}

impl PoolRules {
    /// Those that are likeliest for a release.
    pub fn usual(version: Option<VersionBound>) -> Self {
        Self { flushes: version.is_some_and(|version| version.is_at_least(2, 12)), ..Self::default() }
    }
}

/// When a buffer was allocated. With its [`BufferId`], this tells it from every other buffer of the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Birth(u32);

impl Birth {
    pub const BEFORE_RECORDING: Self = Self(0);

    pub fn at(step: usize) -> Self {
        Self(step as u32 + 1)
    }

    /// The inverse of [`Self::position`].
    pub fn before(position: usize) -> Self {
        Self(position as u32)
    }

    /// The first position at which the buffer is there.
    pub fn position(self) -> usize {
        self.0 as usize
    }

    pub fn step(self) -> Option<usize> {
        (self.0 as usize).checked_sub(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub buffer: BufferId,
    pub size: u64,
    pub align: Option<u64>,
    pub stream: Stream,
    pub pool: Pool,
    pub prefer: Option<BufferId>,
    pub stack: StackId,
}

impl Request {
    pub fn new(buffer: BufferId, size: u64) -> Self {
        Self { buffer, size, align: None, stream: Stream(0), pool: Pool(0), prefer: None, stack: StackId::EMPTY }
    }
}

/// The start of a graph's capture. The steps up to its end are all on its stream, and in its pool.
#[derive(Debug, PartialEq)]
pub struct Capture {
    pub graph: Arc<str>,
    pub pool: Pool,
    pub stream: Stream,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Alloc(Request),
    Free(BufferId),
    /// These two take after a live buffer. Their request says how, if all before them have succeeded.
    Resize(Request),
    Fork {
        request: Request,
        from: BufferId,
    },
    EmptyCache,
    Commit,
    Reset,
    RecordStream(BufferId, Stream),
    Sync(Stream),
    RecordEvent(Arc<str>, Stream),
    WaitEvent(Arc<str>, Stream),
    CreatePool(Pool, PoolRules),
    DeletePool(Pool),
    Write(BufferId, Arc<[f32]>),
    Read(BufferId),
    Load(Arc<Op>),
    Launch(Arc<Launch>),
    Capture(Arc<Capture>),
    EndCapture,
    Replay(Arc<str>),
    Recorded(TraceEntry),
    /// What an edit has made of one step: the frees and calls that it adds, and then the step itself unless that is dropped.
    Edited(Arc<[Step]>),
}

impl Step {
    /// All that it does, in order.
    pub fn parts(&self) -> &[Self] {
        if let Self::Edited(parts) = self { parts } else { std::slice::from_ref(self) }
    }

    /// Without what an edit has added.
    #[inline]
    pub fn own(&self) -> &Self {
        if let Self::Edited(parts) = self { parts.last().unwrap_or(self) } else { self }
    }

    /// The step's name in JSON.
    pub fn op(&self) -> &'static str {
        match self {
            Self::Alloc(_) => "alloc",
            Self::Free(_) => "free",
            Self::Resize(_) => "resize",
            Self::Fork { .. } => "fork",
            Self::EmptyCache => "empty_cache",
            Self::Commit => "commit",
            Self::Reset => "reset",
            Self::RecordStream(..) => "record_stream",
            Self::Sync(_) => "sync",
            Self::RecordEvent(..) => "record_event",
            Self::WaitEvent(..) => "wait_event",
            Self::CreatePool(..) => "create_pool",
            Self::DeletePool(_) => "delete_pool",
            Self::Write(..) => "write",
            Self::Read(_) => "read",
            Self::Load(op) if matches!(op.form, OpForm::Static { .. }) => "load_op",
            Self::Load(_) => "load_dynamic_op",
            Self::Launch(_) => "launch",
            Self::Capture(_) => "capture",
            Self::EndCapture => "end_capture",
            Self::Replay(_) => "replay",
            Self::Recorded(entry) => entry.action.name(),
            Self::Edited(parts) => parts.last().map_or(Action::Dropped.name(), Self::op),
        }
    }

    /// The memory that this step asks for. A recorded OOM asked too.
    #[inline]
    pub fn request(&self) -> Option<Request> {
        match self.own() {
            Self::Alloc(request) | Self::Resize(request) | Self::Fork { request, .. } => Some(*request),
            Self::Recorded(entry) if matches!(entry.action, Action::Alloc | Action::Oom) => Some(entry.request()),
            _ => None,
        }
    }

    #[inline]
    pub fn entry(&self) -> Option<&TraceEntry> {
        match self.own() {
            Self::Recorded(entry) => Some(entry),
            _ => None,
        }
    }

    /// The buffers that a scenario's step acts on.
    pub fn buffers_mut(&mut self) -> impl Iterator<Item = &mut BufferId> {
        let (some, more): (&mut [BufferId], &mut [BufferId]) = match self {
            Self::Fork { request, from } => (std::slice::from_mut(from), std::slice::from_mut(&mut request.buffer)),
            Self::Alloc(Request { buffer, .. })
            | Self::Resize(Request { buffer, .. })
            | Self::Free(buffer)
            | Self::RecordStream(buffer, _)
            | Self::Write(buffer, _)
            | Self::Read(buffer) => (std::slice::from_mut(buffer), &mut []),
            Self::Launch(launch) => {
                let Launch { inputs, outputs, .. } = Arc::make_mut(launch);
                (inputs, outputs)
            }
            _ => (&mut [], &mut []),
        };
        some.iter_mut().chain(more)
    }

    /// The buffer that it copies.
    pub fn source(&self) -> Option<BufferId> {
        match self.own() {
            Self::Resize(request) => Some(request.buffer),
            Self::Fork { from, .. } => Some(*from),
            _ => None,
        }
    }

    /// The buffer that this step frees. In a trace, two events do.
    #[inline]
    pub fn freed(&self) -> Option<BufferId> {
        match self.own() {
            Self::Free(buffer) | Self::Resize(Request { buffer, .. }) => Some(*buffer),
            Self::Recorded(entry) if entry.action.frees() => entry.buffer,
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Status {
    #[default]
    #[serde(alias = "ok", alias = "OK")]
    Ok,
    #[serde(alias = "oom", alias = "OOM")]
    Oom,
    #[serde(alias = "rejected")]
    Rejected,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Oom => "oom",
            Self::Rejected => "rejected",
        }
    }
}
