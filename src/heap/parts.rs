//! The blocks, segments and buffers that a heap is made of.

use std::ops::Range;

use serde::Serialize;

use crate::base::id_type;
use crate::workload::{Birth, BufferId, Pool, StackId, Stream};

id_type!(BlockId);
id_type!(SegmentId);
id_type! {
    /// One of the sets of free blocks that a policy searches.
    BinId
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Used,
    Free,
    /// Freed by the program, but another stream may still use it.
    Pending,
    /// Held by no buffer, and yet of no use until a reset.
    Stranded,
    /// Addresses with no memory behind them.
    Unmapped,
}

impl State {
    pub const ALL: [Self; 5] = [Self::Used, Self::Free, Self::Pending, Self::Stranded, Self::Unmapped];

    pub fn name(self) -> &'static str {
        match self {
            Self::Used => "used",
            Self::Free => "free",
            Self::Pending => "pending",
            Self::Stranded => "stranded",
            Self::Unmapped => "unmapped",
        }
    }

    pub fn is_busy(self) -> bool {
        matches!(self, Self::Used | Self::Pending)
    }
}

/// How a block came to be, unless it is simply free or one buffer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockOrigin {
    Ordinary,
    Padding,
    AbandonedTail,
    /// The scratch of a stream's ops, which no allocator hands out.
    Scratch,
    /// One of a buffer's pages, which others may share.
    Page,
}

impl BlockOrigin {
    pub const ALL: [Self; 5] = [Self::Ordinary, Self::Padding, Self::AbandonedTail, Self::Scratch, Self::Page];
}

/// The buffer in a block. It has no padding, so that a `Block` fits its cache line.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(Rust, packed(4))]
pub struct AllocationInfo {
    pub buffer: BufferId,
    pub born: Birth,
    pub requested: u64,
    pub stack: StackId,
}

/// Each is one cache line: in a large heap, most of the time goes in fetching them.
#[derive(Clone, Debug)]
#[repr(align(64))]
pub struct Block {
    pub address: u64,
    pub size: u64,
    pub segment: SegmentId,
    pub prev: Option<BlockId>,
    pub next: Option<BlockId>,
    pub state: State,
    pub origin: BlockOrigin,
    /// The stream of the request that took it.
    pub stream: Stream,
    pub allocation: Option<AllocationInfo>,
    /// Set exactly while the block is in that bin.
    pub bin: Option<BinId>,
    pub(super) tie: u64,
}

const _: () = assert!(size_of::<Block>() == 64);

impl Block {
    /// In a slot that no chain leads to.
    pub(super) const SPARE: Self = Self {
        address: 0,
        size: 0,
        segment: SegmentId::new(0),
        prev: None,
        next: None,
        state: State::Free,
        origin: BlockOrigin::Ordinary,
        stream: Stream(0),
        allocation: None,
        bin: None,
        tie: 0,
    };

    /// Among the blocks of one size in its bin, the lowest comes first.
    pub fn tie(&self) -> u64 {
        self.tie
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.address + self.size
    }

    #[inline]
    pub fn is_whole_segment(&self) -> bool {
        self.prev.is_none() && self.next.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// One driver allocation.
    Whole,
    /// Mapped page by page.
    Pages { page: u64 },
    /// Offsets from 0. The latest commit put `size` bytes at `address` behind them, or none if `size` is 0.
    Plan { address: u64, size: u64 },
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub number: u32,
    pub address: u64,
    pub size: u64,
    pub backing: Backing,
    /// Where its free blocks go, for policies that decide this by segment.
    pub bin: Option<BinId>,
    /// The only stream that it serves, for policies that keep streams apart.
    pub stream: Option<Stream>,
    pub pool: Pool,
    /// The policy's own: for `torch` its clock when a block here last became free, and for `tf-bfc` the bytes reserved before it.
    pub stamp: u64,
    pub first: BlockId,
    pub last: BlockId,
    /// Bytes in free blocks.
    pub free: u64,
    /// Bytes in unmapped blocks.
    pub unmapped: u64,
    pub(super) idle_slot: Option<u32>,
}

impl Segment {
    pub fn end(&self) -> u64 {
        self.address + self.size
    }

    pub fn is_expandable(&self) -> bool {
        matches!(self.backing, Backing::Pages { .. })
    }

    /// Where it is on the device. A plan's own addresses are only offsets.
    pub fn on_device(&self) -> Range<u64> {
        match self.backing {
            Backing::Plan { address, size } => address..address + size,
            Backing::Whole | Backing::Pages { .. } => self.address..self.end(),
        }
    }

    /// The bytes that it holds from the device.
    pub fn backed(&self) -> u64 {
        match self.backing {
            Backing::Plan { size, .. } => size,
            _ => self.size - self.unmapped,
        }
    }
}

/// A run of bytes, as events and reports name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Span {
    pub segment: u32,
    pub offset: u64,
    pub size: u64,
}

impl Span {
    pub fn end(self) -> u64 {
        self.offset.saturating_add(self.size)
    }

    /// The other half of the block that it was halved from. Its size must be a power of two.
    pub fn buddy(self) -> Self {
        Self { offset: self.offset ^ self.size, ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BufferState {
    #[default]
    NeverPlaced,
    Live,
    Freed,
}

impl BufferState {
    pub(super) const ALL: [Self; 3] = [Self::NeverPlaced, Self::Live, Self::Freed];
}

/// What a name refers to now. A freed buffer keeps its address, as a dangling pointer would.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Buffer {
    pub life: BufferState,
    pub born: Birth,
    pub block: Option<BlockId>,
    pub address: Option<u64>,
    pub requested: u64,
}
