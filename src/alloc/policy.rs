//! What an allocator must do, and what it may do, to be hosted.

use std::any::Any;

use super::{AllocContext, AllocError, Event, Follow, TlsfClasses};
use crate::device::Budget;
use crate::heap::{BinId, BlockId, Heap, NewIds, State};
use crate::workload::{Pool, PoolRules, Request, Stream};

/// Why idle bytes were of no use to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    TooSmall,
    OtherStream(Stream),
    OtherPool(Pool),
    /// It serves another class of sizes.
    OtherBin,
    /// It is large enough, but is listed under a class that is not.
    LowerClass,
    /// A setting keeps blocks of its size whole.
    Oversize,
    /// Its segment is of a kind that the program has since turned off.
    TurnedOff,
    Pending,
    /// In an arena: freed, padding or an abandoned tail.
    Stranded,
    /// It is large enough, and a program did not use it.
    Declined,
    /// By the allocator's rules it would have served.
    Unknown,
}

impl Obstacle {
    /// The `obstacle` in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::TooSmall => "too_small",
            Self::OtherStream(_) => "other_stream",
            Self::OtherPool(_) => "other_pool",
            Self::OtherBin => "other_bin",
            Self::LowerClass => "lower_class",
            Self::Oversize => "oversize",
            Self::TurnedOff => "turned_off",
            Self::Pending => "pending",
            Self::Stranded => "stranded",
            Self::Declined => "declined",
            Self::Unknown => "unknown",
        }
    }
}

/// A place that an arena keeps track of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Marker {
    Cursor { segment: u32, offset: u64 },
    HighWater { segment: u32, offset: u64 },
}

/// The places in a heap that an allocator keeps track of, beside its bins.
#[derive(Clone, Copy, Default)]
pub struct HeapMarkers {
    pub marker: Option<Marker>,
    /// An arena's free end. It is not a gap, so it is in no bin.
    pub tail: Option<BlockId>,
    /// The offset from which its next search starts, if that moves.
    pub rover: Option<u64>,
}

impl From<Marker> for HeapMarkers {
    fn from(marker: Marker) -> Self {
        Self { marker: Some(marker), ..Self::default() }
    }
}

/// What a freed block joins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Merging {
    #[default]
    Neighbours,
    Buddy,
    Nothing,
    /// A program does not say. The heap shows free bytes that touch as one block.
    Unknown,
}

/// What follows from an allocator's settings, whatever it is asked.
#[derive(Clone, Copy, Default)]
pub struct Properties {
    /// Buffers get their memory only from a commit.
    pub plans: bool,
    pub merging: Merging,
    /// Its free blocks are in address order, and not by size.
    pub lists_by_address: bool,
    /// Set if it finds a block through two levels of bitmap. Its bins are then the levels.
    pub classes: Option<TlsfClasses>,
    /// A free is work on its buffer's stream.
    pub orders_frees: bool,
    /// A fork takes no memory of its own.
    pub shares_pages: bool,
    /// It grows by mapping pages, and not by whole segments.
    pub maps_pages: bool,
    /// The most that it lets itself reserve.
    pub limit: Option<u64>,
    /// A setting other than a limit can fail a request that the device has room for.
    pub caps_requests: bool,
    /// It can go on after the device has changed its size.
    pub can_resize: bool,
    /// It learns of the device's size only by being refused. Its run then holds for any size that would answer alike.
    pub is_blind_to_capacity: bool,
}

/// The decisions of one allocator. Only the first three methods have no default.
pub trait Policy: ClonePolicy + Any + Send + Sync {
    /// Finds room, and returns a free block that is in no bin. A request for no bytes may get no block.
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError>;

    fn free(&mut self, ctx: &mut AllocContext, block: BlockId);

    fn bin_name(&self, bin: BinId) -> String;

    fn empty_cache(&mut self, ctx: &mut AllocContext) {
        ctx.report(|_| Event::NoEffect);
    }

    fn commit(&mut self, ctx: &mut AllocContext) -> Result<(), AllocError> {
        ctx.report(|_| Event::NoEffect);
        Ok(())
    }

    /// Ends every buffer. `live` holds their blocks, in address order.
    fn reset(&mut self, ctx: &mut AllocContext, live: &[BlockId]) {
        for &block in live {
            self.free(ctx, block);
        }
    }

    /// After a step in which the host has waited for a stream.
    fn synchronized(&mut self, _ctx: &mut AllocContext) {}

    /// What it rounds a request to, if it can then leave more than that in the block.
    fn rounded(&self, _requested: u64) -> Option<u64> {
        None
    }

    /// Why a free block could not serve a request that has just failed. `size` is the request as rounded.
    fn obstacle(&self, ctx: &AllocContext, block: BlockId, _request: &Request, size: u64) -> Obstacle {
        if ctx.heap[block].size < size { Obstacle::TooSmall } else { Obstacle::OtherBin }
    }

    fn properties(&self, _budget: Budget) -> Properties {
        Properties::default()
    }

    fn markers(&self, _heap: &Heap) -> HeapMarkers {
        HeapMarkers::default()
    }

    /// Called on the copy that goes into a checkpoint, where blocks have new ids. A policy must change each id that it keeps from
    /// step to step. It may also drop an index that it can make again from the heap.
    fn renumber(&mut self, _ids: &NewIds) {}

    /// Roughly the host memory that a copy of it takes, if that grows with the heap.
    fn footprint(&self) -> usize {
        0
    }

    fn streams_and_pools(&mut self) -> Option<&mut dyn StreamsAndPools> {
        None
    }

    fn follower(&self) -> Option<&dyn Follow> {
        None
    }

    fn follower_mut(&mut self) -> Option<&mut dyn Follow> {
        None
    }
}

/// For an allocator that knows of other streams and of private pools. To the rest, these steps mean nothing.
pub trait StreamsAndPools {
    fn record_stream(&mut self, ctx: &mut AllocContext, block: BlockId, stream: Stream);

    /// A trace says that this freed block is pending, or that it no longer is.
    fn set_pending(&mut self, block: BlockId, is_pending: bool);

    /// A pool that is used without this has the default rules.
    fn create_pool(&mut self, ctx: &mut AllocContext, pool: Pool, rules: PoolRules);

    fn delete_pool(&mut self, ctx: &mut AllocContext, pool: Pool);
}

/// A trace says when its frees wait and complete, so that is the same for every allocator.
impl dyn Policy {
    pub fn hold(&mut self, ctx: &mut AllocContext, block: BlockId) {
        if let Some(streams) = self.streams_and_pools() {
            streams.set_pending(block, true);
        }
        ctx.heap.set_state(block, State::Pending);
        ctx.report(|heap| Event::Hold { block: heap.span(block), streams: 0 });
    }

    #[inline(always)]
    pub fn complete(&mut self, ctx: &mut AllocContext, block: BlockId) {
        if ctx.heap[block].state == State::Pending
            && let Some(streams) = self.streams_and_pools()
        {
            streams.set_pending(block, false);
        }
        self.free(ctx, block);
    }
}

/// Lets a checkpoint copy a policy whose type it does not know. Every policy that is `Clone` has it.
pub trait ClonePolicy {
    fn clone_policy(&self) -> Box<dyn Policy>;
}

impl<T: Policy + Clone + 'static> ClonePolicy for T {
    fn clone_policy(&self) -> Box<dyn Policy> {
        Box::new(self.clone())
    }
}

impl Clone for Box<dyn Policy> {
    fn clone(&self) -> Self {
        (**self).clone_policy()
    }
}
