//! What an allocator must do, and what it may do, to be hosted.

use serde::Serialize;

use super::{Event, Exchange, Host, Refusal};
use crate::device::Budget;
use crate::heap::{BinId, BlockId, Heap, NewIds, State};
use crate::workload::{Birth, Pool, PoolRules, RecordedSegment, Request, Step, Stream, Workload};

/// Why idle bytes were of no use to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    TooSmall,
    OtherStream(Stream),
    OtherPool(Pool),
    /// It serves another class of sizes.
    OtherBin,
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
            Self::Oversize => "oversize",
            Self::TurnedOff => "turned_off",
            Self::Pending => "pending",
            Self::Stranded => "stranded",
            Self::Declined => "declined",
            Self::Unknown => "unknown",
        }
    }
}

/// How well a policy has predicted the trace that it follows.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ModelCheck {
    pub allocations: u64,
    /// The allocations that the policy puts at their recorded address.
    pub matched: u64,
    /// The events that contradicted earlier ones.
    #[serde(skip)]
    pub repairs: u64,
    /// The failures and releases that the policy cannot account for.
    #[serde(skip)]
    pub surprises: u64,
}

impl ModelCheck {
    pub fn is_poor(self) -> bool {
        self.matched * 100 < self.allocations * 99
    }
}

/// A place that an arena keeps track of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Marker {
    Cursor { segment: u32, offset: u64 },
    HighWater { segment: u32, offset: u64 },
}

/// What a freed block joins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merging {
    Neighbours,
    Buddy,
    Nothing,
    /// A program does not say. The heap shows free bytes that touch as one block.
    Unknown,
}

/// The decisions of one allocator. Only the first three methods have no default.
pub trait Policy: ClonePolicy + Send + Sync {
    /// Finds room, and returns a free block that is in no bin. A request for no bytes may get no block.
    fn alloc(&mut self, host: &mut Host, request: &Request) -> Result<Option<BlockId>, Refusal>;

    fn free(&mut self, host: &mut Host, block: BlockId);

    fn bin_name(&self, bin: BinId) -> String;

    /// Shows it the whole workload before the first step. Only a plan may look.
    fn foresee(&mut self, _host: &mut Host, _workload: &Workload) -> Result<(), String> {
        Ok(())
    }

    fn empty_cache(&mut self, host: &mut Host) {
        host.report(|_| Event::NoEffect);
    }

    fn commit(&mut self, host: &mut Host) -> Result<(), Refusal> {
        host.report(|_| Event::NoEffect);
        Ok(())
    }

    /// Ends every buffer. `live` holds their blocks, in address order.
    fn reset(&mut self, host: &mut Host, live: &[BlockId]) {
        for &block in live {
            self.free(host, block);
        }
    }

    fn record_stream(&mut self, host: &mut Host, _block: BlockId, _stream: Stream) {
        host.report(|_| Event::NoEffect);
    }

    /// A pool that is used without this has the default rules.
    fn create_pool(&mut self, host: &mut Host, _pool: Pool, _rules: PoolRules) {
        host.report(|_| Event::NoEffect);
    }

    fn delete_pool(&mut self, host: &mut Host, _pool: Pool) {
        host.report(|_| Event::NoEffect);
    }

    /// A trace says that this freed block stays busy until [`Policy::complete`].
    fn hold(&mut self, host: &mut Host, block: BlockId) {
        host.heap.set_state(block, State::Pending);
        host.report(|heap| Event::Hold { block: heap.span(block), streams: 0 });
    }

    fn complete(&mut self, host: &mut Host, block: BlockId) {
        self.free(host, block);
    }

    /// Whether buffers get their memory only from a commit.
    fn plans(&self) -> bool {
        false
    }

    fn merging(&self) -> Merging {
        Merging::Neighbours
    }

    /// Whether its free blocks are in address order, and not by size.
    fn lists_by_address(&self) -> bool {
        false
    }

    /// The offset from which its next search starts, if that moves.
    fn rover(&self) -> Option<u64> {
        None
    }

    /// An arena's free end. It is not a gap, so it is in no bin.
    fn tail(&self, _heap: &Heap) -> Option<BlockId> {
        None
    }

    fn marker(&self, _heap: &Heap) -> Option<Marker> {
        None
    }

    /// Why a free block could not serve a request that has just failed. `size` is the request as rounded.
    fn obstacle(&self, heap: &Heap, block: BlockId, _request: &Request, size: u64) -> Obstacle {
        if heap[block].size < size { Obstacle::TooSmall } else { Obstacle::OtherBin }
    }

    /// The most that it lets itself reserve, if that is set.
    fn limit(&self) -> Option<u64> {
        None
    }

    /// The segment that it would ask the device for, if no free block served a rounded request.
    fn segment_for(&self, _size: u64) -> Option<u64> {
        None
    }

    /// What it rounds a request to, if it can then leave more than that in the block.
    fn rounded(&self, _requested: u64) -> Option<u64> {
        None
    }

    /// The least request that it rounds to `size`. A recorded OOM states only the rounded size.
    fn least_request(&self, size: u64) -> u64 {
        size
    }

    /// The least that a limit can have been, for the events that it has followed to have happened.
    fn least_limit(&self, host: &Host) -> u64 {
        host.device.peak_reserved()
    }

    /// Whether the last request released memory, and then failed without asking the device again.
    fn has_skipped_retry(&self) -> bool {
        false
    }

    /// Whether a setting other than a limit can fail a request that the device has room for.
    fn caps_requests(&self) -> bool {
        false
    }

    /// Whether it learns of the device's size only by being refused. Its run then holds for any size that would answer alike.
    fn is_blind_to_capacity(&self) -> bool {
        false
    }

    /// Takes note that the device has changed its size. Returns whether it can.
    fn adapt(&mut self, _budget: Budget) -> bool {
        false
    }

    /// Whether it grows by mapping pages, and not by whole segments.
    fn maps_pages(&self) -> bool {
        false
    }

    /// Builds a recorded heap on an empty one, and says whether it can. Only a policy that a reader names needs to.
    fn restore(&mut self, _host: &mut Host, _segments: &[RecordedSegment]) -> bool {
        false
    }

    /// Does what the recorded event that `ahead` starts with says, whatever the policy would have done.
    /// The engine applies frees itself. Only a policy that a reader names is asked to do this.
    fn follow(&mut self, _host: &mut Host, _ahead: &[Step], _born: Birth) -> Result<(), Refusal> {
        Ok(())
    }

    /// For a program, the line that [`Event::Answer`] numbers, and its answer.
    fn exchange(&self, _number: usize) -> Option<Exchange> {
        None
    }

    /// Called on the copy that goes into a checkpoint, where blocks have new ids. A policy must change each id that it keeps from
    /// step to step. It may also drop an index that it can make again from the heap.
    fn renumber(&mut self, _ids: &NewIds) {}

    /// Roughly the host memory that a copy of it takes, if that grows with the heap.
    fn footprint(&self) -> usize {
        0
    }

    /// No more steps are coming for now, so a program's process can end.
    fn rest(&self) {}

    /// How its own decisions compare with the events that it has followed.
    fn model_check(&self) -> Option<ModelCheck> {
        None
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
