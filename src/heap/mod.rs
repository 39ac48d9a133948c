//! Segments, the chains of blocks that tile them, and the bins of free blocks.
//!
//! ```text
//! segment ─ first ─► [ used ]⇄[ free ]⇄[ pending ]⇄[ free ] ◄─ last
//!                                 │                    │
//! bin, by (size, tie-break)       └────────────────────┘
//! ```
//!
//! The heap is mechanism only. A policy takes a free block out of its bin, cuts it, and files what is left.

mod buffers;
mod chunk;
mod class_entries;
mod growable;
mod largest;
mod packed;
mod parts;
mod rows;
mod size_index;
mod sorted;
mod verify;

use std::collections::BTreeMap;
use std::ops::{Index, Range};

use buffers::Buffers;
use growable::LongestRanges;
use largest::MaxTree;
pub use packed::{NewIds, PackedHeap};
pub use parts::*;
pub use size_index::{BinEntry, SizeIndex};
pub use sorted::{BlockOrder, SortedBlocks};

use crate::workload::Pool;

/// A chain is walked this far for an address before the heap starts to index its free blocks by address.
const MAX_WALK_LENGTH: usize = 128;

#[derive(Clone, Default)]
pub struct Heap {
    blocks: Vec<Block>,
    spare_blocks: Vec<BlockId>,
    segments: Vec<Segment>,
    spare_segments: Vec<SegmentId>,
    by_address: BTreeMap<u64, SegmentId>,
    bins: Vec<SizeIndex>,
    max_tree: MaxTree,
    /// Segments that are one binned block, in no order, so that emptying a cache visits only those.
    idle: Vec<SegmentId>,
    idle_bytes: u64,
    unmapped: BTreeMap<u64, BlockId>,
    /// Kept only once there have been many holes.
    longest_ranges: Option<LongestRanges>,
    /// Free blocks by address. Kept only once a trace has needed it: see [`Heap::block_at`].
    binned_by_address: Option<BTreeMap<u64, BlockId>>,
    bytes: [u64; State::ALL.len()],
    counts: [usize; State::ALL.len()],
    buffers: Buffers,
}

impl Index<BlockId> for Heap {
    type Output = Block;

    #[inline]
    fn index(&self, id: BlockId) -> &Block {
        &self.blocks[id.index()]
    }
}

impl Index<SegmentId> for Heap {
    type Output = Segment;

    #[inline]
    fn index(&self, id: SegmentId) -> &Segment {
        &self.segments[id.index()]
    }
}

/// Reading.
impl Heap {
    /// In address order.
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = SegmentId> + ExactSizeIterator {
        self.by_address.values().copied()
    }

    pub fn chain(&self, segment: SegmentId) -> impl Iterator<Item = BlockId> {
        self.chain_from(self[segment].first)
    }

    pub fn chain_from(&self, block: BlockId) -> impl Iterator<Item = BlockId> {
        std::iter::successors(Some(block), |&block| self[block].next)
    }

    /// Every block, in address order.
    pub fn blocks(&self) -> impl Iterator<Item = BlockId> {
        self.segments().flat_map(|segment| self.chain(segment))
    }

    #[inline]
    pub fn segment_of(&self, block: BlockId) -> &Segment {
        &self[self[block].segment]
    }

    /// The last segment that starts at or below `address`.
    pub fn segment_below(&self, address: u64) -> Option<SegmentId> {
        self.by_address.range(..=address).next_back().map(|(_, &segment)| segment)
    }

    /// The first segment that starts at or above `address`.
    pub fn segment_above(&self, address: u64) -> Option<SegmentId> {
        self.by_address.range(address..).next().map(|(_, &segment)| segment)
    }

    pub fn segment_at(&self, address: u64) -> Option<SegmentId> {
        self.segment_below(address).filter(|&segment| address < self[segment].end())
    }

    /// The block that holds `address`. Policies never need this; a trace does when it strays from the model.
    pub fn block_at(&mut self, address: u64) -> Option<BlockId> {
        let segment = self.segment_at(address)?;
        let holds = |heap: &Self, block: BlockId| address < heap[block].end();
        if let Some(block) = self.chain(segment).take(MAX_WALK_LENGTH).find(|&block| holds(self, block)) {
            return Some(block);
        }
        if self.binned_by_address.is_none() {
            let binned = self.blocks().filter(|&block| self[block].bin.is_some());
            self.binned_by_address = Some(binned.map(|block| (self[block].address, block)).collect());
        }
        let nearby = [self.binned_by_address.as_ref()?, &self.unmapped]
            .map(|index| index.range(self[segment].address..=address));
        let start = nearby.into_iter().filter_map(|mut below| below.next_back()).max();
        self.chain_from(start.map_or(self[segment].first, |(_, &block)| block)).find(|&block| holds(self, block))
    }

    #[inline]
    pub fn span(&self, block: BlockId) -> Span {
        let segment = self.segment_of(block);
        Span { segment: segment.number, offset: self[block].address - segment.address, size: self[block].size }
    }

    #[inline]
    pub fn bin(&self, bin: BinId) -> &SizeIndex {
        &self.bins[bin.index()]
    }

    pub fn bins(&self) -> impl ExactSizeIterator<Item = BinId> + use<> {
        (0..self.bins.len()).map(BinId::new)
    }

    pub fn idle_segments(&self) -> &[SegmentId] {
        &self.idle
    }

    pub fn idle_bytes(&self) -> u64 {
        self.idle_bytes
    }

    /// In address order.
    pub fn unmapped_blocks(&self) -> impl Iterator<Item = BlockId> {
        self.unmapped.values().copied()
    }

    /// The stretches of a segment's addresses between its unmapped holes.
    pub fn mapped_runs(&self, segment: SegmentId) -> Vec<Range<u64>> {
        let segment = &self[segment];
        let mut runs = Vec::new();
        let mut start = segment.address;
        for (&address, &hole) in self.unmapped.range(segment.address..segment.end()) {
            if start < address {
                runs.push(start..address);
            }
            start = self[hole].end();
        }
        // A plan with nothing in it is one empty run.
        if start < segment.end() || segment.size == 0 {
            runs.push(start..segment.end());
        }
        runs
    }

    #[inline]
    pub fn bytes(&self, state: State) -> u64 {
        self.bytes[state as usize]
    }

    pub fn count(&self, state: State) -> usize {
        self.counts[state as usize]
    }

    pub fn block_count(&self) -> usize {
        self.counts.iter().sum()
    }

    pub fn busy_bytes(&self) -> u64 {
        self.bytes(State::Used) + self.bytes(State::Pending)
    }

    pub fn highest_busy_end(&self) -> Option<u64> {
        let backwards = |segment: SegmentId| std::iter::successors(Some(self[segment].last), |&block| self[block].prev);
        let highest = self.segments().rev().flat_map(backwards).find(|&block| self[block].state.is_busy())?;
        Some(self[highest].end())
    }

    /// Roughly the host memory that a copy takes.
    pub fn footprint(&self) -> usize {
        let indexed = self.unmapped.len() + self.binned_by_address.as_ref().map_or(0, BTreeMap::len);
        size_of_val(&*self.blocks)
            + size_of_val(&*self.spare_blocks)
            + 2 * indexed * size_of::<(u64, BlockId)>()
            + size_of_val(&*self.segments)
            + 2 * self.by_address.len() * size_of::<(u64, SegmentId)>()
            + self.bins.iter().map(SizeIndex::footprint).sum::<usize>()
            + self.buffers.footprint()
    }

    /// The part of its footprint that is slots of blocks that are gone.
    pub fn spare_footprint(&self) -> usize {
        self.spare_blocks.len() * (size_of::<Block>() + size_of::<BlockId>())
    }
}

/// Changing. A block must be out of its bin before it is cut, joined or given another state.
impl Heap {
    /// Returns the segment's one block, which is unmapped if the segment is expandable, and else free but in no bin.
    pub fn add_segment(&mut self, number: u32, address: u64, size: u64, backing: Backing) -> BlockId {
        let id = self.spare_segments.pop().unwrap_or(SegmentId::new(self.segments.len()));
        let state = if matches!(backing, Backing::Pages { .. }) { State::Unmapped } else { State::Free };
        let block = self.insert_block(Block { address, size, segment: id, state, ..Block::SPARE });
        let segment = Segment {
            number,
            address,
            size,
            backing,
            bin: None,
            stream: None,
            pool: Pool(0),
            stamp: 0,
            first: block,
            last: block,
            free: 0,
            unmapped: 0,
            idle_slot: None,
        };
        match self.segments.get_mut(id.index()) {
            Some(slot) => *slot = segment,
            None => self.segments.push(segment),
        }
        self.by_address.insert(address, id);
        self.count_in(block);
        block
    }

    /// For a policy's own labels. The heap keeps the extent and the totals.
    #[inline]
    pub fn segment_mut(&mut self, segment: SegmentId) -> &mut Segment {
        &mut self.segments[segment.index()]
    }

    /// Removes a segment, and ends the buffers that are still in it.
    pub fn remove_segment(&mut self, segment: SegmentId) {
        let mut next = Some(self[segment].first);
        while let Some(block) = next {
            next = self[block].next;
            self.remove_free(block);
            self.evict(block);
            self.count_out(block);
            self.spare_blocks.push(block);
        }
        self.by_address.remove(&self.segments[segment.index()].address);
        self.spare_segments.push(segment);
    }

    /// Moves a segment's end by resizing its last block, which goes if nothing is left of it and there is another.
    pub fn set_end(&mut self, segment: SegmentId, end: u64) {
        let last = self[segment].last;
        self.count_out(last);
        if let Some(prev) = self[last].prev.filter(|_| self[last].address == end) {
            self.blocks[prev.index()].next = None;
            self.segments[segment.index()].last = prev;
            self.segments[segment.index()].size = end - self[segment].address;
            self.spare_blocks.push(last);
            return self.reinsert_free(prev);
        }
        self.blocks[last.index()].size = end - self[last].address;
        self.segments[segment.index()].size = end - self[segment].address;
        self.count_in(last);
    }

    /// Makes an expandable segment start lower, with unmapped addresses.
    pub fn extend_down(&mut self, segment: SegmentId, address: u64) {
        let first = self[segment].first;
        let old = self[segment].address;
        let state = State::Unmapped;
        let size = old - address;
        let lead =
            Block { address, size, prev: None, next: Some(first), state, allocation: None, bin: None, ..self[first] };
        let lead = self.insert_block(lead);
        self.blocks[first.index()].prev = Some(lead);
        self.by_address.remove(&old);
        self.by_address.insert(address, segment);
        let grown = &mut self.segments[segment.index()];
        grown.first = lead;
        grown.address = address;
        grown.size += size;
        self.count_in(lead);
        self.reinsert_free(first);
        if self[first].state == State::Unmapped {
            self.join(lead, first);
        }
    }

    /// Cuts a block after `size` bytes, and returns the rest, which has the same state and no buffer.
    #[inline(always)]
    pub fn split(&mut self, id: BlockId, size: u64) -> BlockId {
        let block = &self[id];
        debug_assert!(block.bin.is_none() && size <= block.size);
        let address = block.address + size;
        let next = block.next;
        let segment = block.segment;
        let state = block.state;
        let rest = self.insert_block(Block {
            address,
            size: block.size - size,
            prev: Some(id),
            origin: BlockOrigin::Ordinary,
            allocation: None,
            ..*block
        });
        match next {
            Some(next) => self.blocks[next.index()].prev = Some(rest),
            None => self.segments[segment.index()].last = rest,
        }
        let block = &mut self.blocks[id.index()];
        block.size = size;
        block.next = Some(rest);
        self.counts[state as usize] += 1;
        if state == State::Unmapped {
            self.note_hole(address, rest);
        }
        rest
    }

    /// Lets `left` take over `right`, its neighbour in the same state.
    #[inline(always)]
    pub fn join(&mut self, left: BlockId, right: BlockId) {
        let Block { address, size, next, segment, state, .. } = self[right];
        debug_assert!(self[left].next == Some(right) && self[left].state == state);
        match next {
            Some(next) => self.blocks[next.index()].prev = Some(left),
            None => self.segments[segment.index()].last = left,
        }
        let block = &mut self.blocks[left.index()];
        block.size += size;
        block.next = next;
        block.origin = BlockOrigin::Ordinary;
        self.counts[state as usize] -= 1;
        if state == State::Unmapped {
            self.unmapped.remove(&address);
        }
        self.spare_blocks.push(right);
    }

    #[inline(always)]
    pub fn set_state(&mut self, block: BlockId, state: State) {
        debug_assert!(self[block].bin.is_none());
        self.count_out(block);
        self.blocks[block.index()].state = state;
        self.count_in(block);
    }

    pub fn set_origin(&mut self, block: BlockId, origin: BlockOrigin) {
        self.blocks[block.index()].origin = origin;
    }

    /// Puts a free block where searches find it. Among blocks of one size, the lowest `tie` comes first.
    #[inline(always)]
    pub fn insert_free(&mut self, id: BlockId, bin: BinId, tie: u64) {
        let block = &mut self.blocks[id.index()];
        debug_assert!(block.state == State::Free && block.bin.is_none());
        block.bin = Some(bin);
        block.tie = tie;
        self.bins[bin.index()].insert(BinEntry { size: block.size, tie, block: id });
        if block.is_whole_segment() {
            self.segments[block.segment.index()].idle_slot = Some(self.idle.len() as u32);
            self.idle.push(block.segment);
            self.idle_bytes += block.size;
        }
        if let Some(index) = &mut self.binned_by_address {
            index.insert(block.address, id);
        }
        if self.longest_ranges.is_some() {
            self.invalidate_ranges_beside(id);
        }
        self.note_change_in(bin);
    }

    /// Takes a block out of its bin, if it is in one.
    #[inline(always)]
    pub fn remove_free(&mut self, id: BlockId) {
        let block = &mut self.blocks[id.index()];
        let Some(bin) = block.bin.take() else { return };
        self.bins[bin.index()].remove(BinEntry { size: block.size, tie: block.tie, block: id });
        if let Some(slot) = self.segments[block.segment.index()].idle_slot.take() {
            self.idle.swap_remove(slot as usize);
            self.idle_bytes -= block.size;
            if let Some(moved) = self.idle.get(slot as usize) {
                self.segments[moved.index()].idle_slot = Some(slot);
            }
        }
        if let Some(index) = &mut self.binned_by_address {
            index.remove(&block.address);
        }
        self.note_change_in(bin);
    }

    /// After a block has gained or lost a neighbour, since its segment is idle only while the block is all of it.
    fn reinsert_free(&mut self, block: BlockId) {
        if let Some(bin) = self[block].bin {
            self.remove_free(block);
            self.insert_free(block, bin, self[block].tie);
        }
    }

    #[inline]
    fn insert_block(&mut self, block: Block) -> BlockId {
        if let Some(id) = self.spare_blocks.pop() {
            self.blocks[id.index()] = block;
            return id;
        }
        self.blocks.push(block);
        BlockId::new(self.blocks.len() - 1)
    }

    #[inline(always)]
    fn count_in(&mut self, id: BlockId) {
        let Block { address, size, state, segment, .. } = self[id];
        self.bytes[state as usize] += size;
        self.counts[state as usize] += 1;
        match state {
            State::Free => self.segments[segment.index()].free += size,
            State::Unmapped => {
                self.segments[segment.index()].unmapped += size;
                self.note_hole(address, id);
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn count_out(&mut self, id: BlockId) {
        let Block { address, size, state, segment, .. } = self[id];
        self.bytes[state as usize] -= size;
        self.counts[state as usize] -= 1;
        match state {
            State::Free => self.segments[segment.index()].free -= size,
            State::Unmapped => {
                self.segments[segment.index()].unmapped -= size;
                self.unmapped.remove(&address);
            }
            _ => {}
        }
    }
}
