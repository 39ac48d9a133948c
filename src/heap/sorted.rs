//! Every block in address order, in one array. A frame asks many questions of a heap that stands still, and a walk along
//! 100,000 links for each would miss the cache at every one.

use std::hint::black_box;
use std::ops::Range;

use super::{Block, BlockId, BlockOrigin, Heap, SegmentId, State};

/// True of a heap until it next changes.
pub struct BlockOrder {
    blocks: Vec<BlockId>,
    /// By segment, its part of `blocks`.
    chains: Vec<Range<usize>>,
    /// By state and origin.
    bytes: [[u64; BlockOrigin::ALL.len()]; State::ALL.len()],
}

#[derive(Clone, Copy)]
pub struct SortedBlocks<'a> {
    pub heap: &'a Heap,
    order: &'a BlockOrder,
}

impl BlockOrder {
    pub fn of(heap: &Heap) -> Self {
        // One pass adds up every slot, and the spare ones are then taken out again. Until then a sum may wrap.
        let mut bytes = [[0u64; BlockOrigin::ALL.len()]; State::ALL.len()];
        let link = |block: &Block| {
            let total = &mut bytes[block.state as usize][block.origin as usize];
            *total = total.wrapping_add(block.size);
            block.next
        };
        // The links alone are small enough to stay in the cache.
        let links: Vec<Option<BlockId>> = heap.blocks.iter().map(link).collect();
        for block in heap.spare_blocks.iter().map(|&id| &heap[id]) {
            let total = &mut bytes[block.state as usize][block.origin as usize];
            *total = total.wrapping_sub(block.size);
        }
        let (mut blocks, mut chains) = (Vec::with_capacity(heap.block_count()), vec![0..0; heap.segments.len()]);
        for segment in heap.segments() {
            let start = blocks.len();
            blocks.extend(std::iter::successors(Some(heap[segment].first), |block| links[block.index()]));
            chains[segment.index()] = start..blocks.len();
        }
        Self { blocks, chains, bytes }
    }

    pub fn sorted_blocks<'a>(&'a self, heap: &'a Heap) -> SortedBlocks<'a> {
        SortedBlocks { heap, order: self }
    }
}

impl<'a> SortedBlocks<'a> {
    pub fn blocks(self) -> impl Iterator<Item = (BlockId, &'a Block)> {
        self.fetch(&self.order.blocks)
    }

    pub(super) fn ids(self) -> &'a [BlockId] {
        &self.order.blocks
    }

    pub fn bytes(self, state: State, origin: BlockOrigin) -> u64 {
        self.order.bytes[state as usize][origin as usize]
    }

    pub fn chain(self, segment: SegmentId) -> &'a [BlockId] {
        &self.order.blocks[self.order.chains[segment.index()].clone()]
    }

    pub fn block_at(self, address: u64) -> Option<BlockId> {
        self.chain_from(self.heap.segment_at(address)?, address).first().copied()
    }

    /// The blocks of a segment that end above `address`.
    pub fn chain_from(self, segment: SegmentId, address: u64) -> &'a [BlockId] {
        let chain = self.chain(segment);
        let ends_below = |block: &BlockId| self.heap[*block].end() <= address;
        // Most callers want a whole chain, and a search would miss the cache several times for each.
        if chain.first().is_some_and(ends_below) { &chain[chain.partition_point(ends_below)..] } else { chain }
    }

    /// Touches a batch of blocks before it yields them. With no branch between the loads, their cache misses overlap.
    pub(super) fn fetch(self, ids: &'a [BlockId]) -> impl Iterator<Item = (BlockId, &'a Block)> {
        ids.chunks(64).flat_map(move |batch| {
            let blocks = batch.iter().map(move |&id| (id, &self.heap[id]));
            black_box(blocks.clone().fold(0, |bits, (_, block)| bits ^ block.address ^ block.state as u64));
            blocks
        })
    }
}
