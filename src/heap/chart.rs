//! Every block in address order, in one array. A frame asks many questions of a heap that stands still, and a walk along
//! 100,000 links for each would miss the cache at every one.

use std::hint::black_box;
use std::ops::Range;

use super::{Block, BlockId, Heap, SegmentId};

/// True of a heap until it next changes.
pub struct BlockOrder {
    blocks: Vec<BlockId>,
    /// By segment, its part of `blocks`.
    chains: Vec<Range<usize>>,
}

#[derive(Clone, Copy)]
pub struct Chart<'a> {
    pub heap: &'a Heap,
    order: &'a BlockOrder,
}

impl BlockOrder {
    pub fn of(heap: &Heap) -> Self {
        // The links alone are small enough to stay in the cache.
        let links: Vec<Option<BlockId>> = heap.blocks.iter().map(|block| block.next).collect();
        let (mut blocks, mut chains) = (Vec::with_capacity(heap.block_count()), vec![0..0; heap.segments.len()]);
        for segment in heap.segments() {
            let start = blocks.len();
            blocks.extend(std::iter::successors(Some(heap[segment].first), |block| links[block.index()]));
            chains[segment.index()] = start..blocks.len();
        }
        Self { blocks, chains }
    }

    pub fn chart<'a>(&'a self, heap: &'a Heap) -> Chart<'a> {
        Chart { heap, order: self }
    }
}

impl<'a> Chart<'a> {
    pub fn blocks(self) -> impl Iterator<Item = (BlockId, &'a Block)> {
        self.fetch(&self.order.blocks)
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
    fn fetch(self, ids: &'a [BlockId]) -> impl Iterator<Item = (BlockId, &'a Block)> {
        ids.chunks(64).flat_map(move |batch| {
            let blocks = batch.iter().map(move |&id| (id, &self.heap[id]));
            black_box(blocks.clone().fold(0, |bits, (_, block)| bits ^ block.address ^ block.state as u64));
            blocks
        })
    }
}
