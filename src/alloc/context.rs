//! What a policy works on, which is the heap and the simulated device, and the moves that every policy shares.

use super::{Event, ProgramHalt, ReleaseReason, SegmentSizeRule, SplitRule};
use crate::device::{Budget, SimDevice, StreamWork};
use crate::heap::{Backing, BinId, BlockId, Heap, SegmentId, State};
use crate::workload::{Birth, Stream};

#[derive(Clone)]
pub struct AllocContext {
    pub heap: Heap,
    pub device: SimDevice,
    /// What the current step has done so far. Stays empty unless `observed`.
    pub events: Vec<Event>,
    pub observed: bool,
    pub addresses: SegmentAddresses,
    /// The free blocks that all searches so far had to look at, were the bins plain lists.
    pub blocks_searched: u64,
    /// The step in hand.
    pub now: Birth,
    /// While a graph is being captured, nothing may wait for the device.
    pub is_capturing: bool,
    pub attempt: GrowthAttempt,
    /// Why cached memory was last given back.
    pub last_release: Option<ReleaseReason>,
    /// Set by a program that cannot go on.
    pub halt: Option<ProgramHalt>,
}

/// What a policy notes of its last attempt to grow, for the verdict if that failed.
#[derive(Clone, Copy, Default)]
pub struct GrowthAttempt {
    /// The segment with which a limit is tested, even where fewer pages would do.
    pub segment: Option<u64>,
    /// It released memory, and then failed without asking the device again.
    pub has_skipped_retry: bool,
}

/// Where new segments go. Addresses decide ties between equal blocks, so a replay of a job's own setting puts segments
/// where the job's driver did, for as long as it asks for the same ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SegmentAddresses {
    Invented,
    /// The recording has not named the next one yet.
    Awaited,
    Recorded {
        address: u64,
        size: u64,
    },
}

impl AllocContext {
    pub fn new(budget: Budget) -> Self {
        Self {
            heap: Heap::default(),
            device: SimDevice::new(budget),
            events: Vec::new(),
            observed: true,
            addresses: SegmentAddresses::Invented,
            blocks_searched: 0,
            now: Birth::BEFORE_RECORDING,
            is_capturing: false,
            attempt: GrowthAttempt::default(),
            last_release: None,
            halt: None,
        }
    }

    /// Puts a piece of work on a stream, as part of the step in hand.
    pub fn queue(&mut self, stream: Stream) -> StreamWork {
        self.device.queue(stream, self.now.step().unwrap_or(0))
    }

    /// Before cached memory is given back.
    pub fn announce_release(&mut self, rule: ReleaseReason) {
        self.last_release = Some(rule);
        self.report(|_| Event::Reclaim { rule });
    }

    /// Gives back every segment that is wholly free, the oldest first.
    pub fn release_idle(&mut self, reason: ReleaseReason) {
        self.announce_release(reason);
        let mut idle = self.heap.idle_segments().to_vec();
        if idle.is_empty() {
            self.report(|_| Event::NothingToRelease);
        }
        idle.sort_by_key(|&segment| self.heap[segment].number);
        for segment in idle {
            self.release(segment);
        }
    }

    /// If the device refuses, it is asked again once the idle segments are given back.
    pub fn reserve_or_retry(&mut self, size: u64, rule: SegmentSizeRule) -> Option<BlockId> {
        self.reserve(size, rule).or_else(|| {
            self.release_idle(ReleaseReason::Retry);
            self.reserve(size, rule)
        })
    }

    /// The event is built only if someone is watching, so bulk replay runs the same code at full speed.
    #[inline(always)]
    pub fn report(&mut self, event: impl FnOnce(&Heap) -> Event) {
        if self.observed {
            std::hint::cold_path();
            self.events.push(event(&self.heap));
        }
    }

    #[inline]
    pub fn report_rounding(&mut self, requested: u64, rounded: u64, multiple: u64) {
        if self.observed && rounded != requested {
            self.events.push(Event::Round { requested, rounded, multiple });
        }
    }

    #[inline]
    pub fn report_search(&mut self, first: BinId, last: BinId, size: u64, found: bool) {
        let bins = || (first.index()..=last.index()).map(BinId::new);
        let blocks: usize = bins().map(|bin| self.heap.bin(bin).count()).sum();
        self.blocks_searched += blocks as u64;
        self.report(|heap| {
            let largest = bins().filter_map(|bin| heap.bin(bin).largest()).map(|entry| entry.size).max().unwrap_or(0);
            Event::Search { bin: first.index(), last_bin: last.index(), size, blocks, largest, found }
        });
    }

    /// Takes a segment from the device, and returns its one free block, which is in no bin yet.
    pub fn reserve(&mut self, size: u64, rule: SegmentSizeRule) -> Option<BlockId> {
        let recorded = self.recorded_address(size);
        let Some(reservation) = self.device.reserve(size, recorded) else {
            self.report_refusal(size, rule);
            return None;
        };
        self.addresses = if recorded.is_some() { SegmentAddresses::Awaited } else { SegmentAddresses::Invented };
        self.report(|_| Event::Reserve { segment: reservation.number, size, rule });
        Some(self.heap.add_segment(reservation.number, reservation.address, size, Backing::Whole))
    }

    fn recorded_address(&self, wanted: u64) -> Option<u64> {
        let SegmentAddresses::Recorded { address, size } = self.addresses else { return None };
        let below = self.heap.segment_below(address + size - 1);
        let is_unused = below.is_none_or(|segment| self.heap[segment].end() <= address);
        (size == wanted && is_unused).then_some(address)
    }

    pub fn report_refusal(&mut self, size: u64, rule: SegmentSizeRule) {
        let device_free = self.device.free();
        self.report(|_| Event::Refuse { size, device_free, rule });
    }

    /// Gives a segment back to the device, and returns how many bytes that was.
    pub fn release(&mut self, id: SegmentId) -> u64 {
        let segment = &self.heap[id];
        let number = segment.number;
        let size = segment.backed();
        self.device.release(segment.address, size);
        self.heap.remove_segment(id);
        self.report(|_| Event::Release { segment: number, size });
        size
    }

    /// Cuts a buffer's `size` bytes off the low end of a block if `split`, and returns the rest for the policy to put in a bin.
    #[inline(always)]
    pub fn cut(&mut self, block: BlockId, size: u64, split: bool, rule: SplitRule) -> Option<BlockId> {
        if split {
            self.report(|heap| Event::Split { block: heap.span(block), taken: size, rule });
            return Some(self.heap.split(block, size));
        }
        self.report(|heap| Event::Whole { block: heap.span(block), needed: size, rule });
        None
    }

    /// Frees a block and merges it with its free neighbours. Returns the result, for the policy to put in a bin.
    #[inline(always)]
    pub fn free_and_merge(&mut self, block: BlockId) -> BlockId {
        self.report(|heap| Event::Free { block: heap.span(block) });
        self.heap.vacate(block, State::Free);
        self.merge_around(block)
    }

    /// Merges a block that is in no bin with the neighbours that are in its state.
    #[inline(always)]
    pub fn merge_around(&mut self, mut block: BlockId) -> BlockId {
        let state = self.heap[block].state;
        if let Some(prev) = self.heap[block].prev.filter(|&prev| self.heap[prev].state == state) {
            self.heap.remove_free(prev);
            self.merge(prev, block);
            block = prev;
        }
        if let Some(next) = self.heap[block].next.filter(|&next| self.heap[next].state == state) {
            self.heap.remove_free(next);
            self.merge(block, next);
        }
        block
    }

    /// Joins two neighbours that are in no bin.
    #[inline(always)]
    pub fn merge(&mut self, block: BlockId, next: BlockId) {
        let left = self.heap[block].size;
        self.heap.join(block, next);
        if self.observed && self.heap[block].state == State::Free {
            self.report(|heap| Event::Merge { block: heap.span(block), left });
        }
    }

    /// Cuts the bytes from `address` for `size` out of a block that is in no bin.
    pub fn carve(&mut self, block: BlockId, address: u64, size: u64) -> Carved {
        let mut carved = Carved { before: None, block, after: None };
        let lead = address - self.heap[block].address;
        if lead > 0 {
            carved.before = Some(block);
            carved.block = self.heap.split(block, lead);
        }
        if self.heap[carved.block].size > size {
            carved.after = Some(self.heap.split(carved.block, size));
        }
        carved
    }
}

/// A block that was cut out of a larger one, and what is left on either side of it.
#[derive(Clone, Copy)]
pub struct Carved {
    pub before: Option<BlockId>,
    pub block: BlockId,
    pub after: Option<BlockId>,
}

impl Carved {
    pub fn leftovers(self) -> impl Iterator<Item = BlockId> {
        self.before.into_iter().chain(self.after)
    }
}
