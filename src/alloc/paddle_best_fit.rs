//! PaddlePaddle's best-fit allocator: one fixed pool, no rounding, and ties to the chunk that has waited longest.

use std::sync::Arc;

use super::fixed_pool::FixedPool;
use super::spec::size_options;
use super::{AllocContext, AllocError, AllocatorInfo, Event, FitRule, HeapMarkers, Policy, SplitRule};
use crate::base::Bytes;
use crate::heap::{BinId, BlockId, Heap};
use crate::workload::Request;

pub const INFO: AllocatorInfo = AllocatorInfo {
    name: "paddle-best-fit",
    source: "PaddlePaddle's BestFitAllocator",
    rules: &[
        "One pool is reserved at the start, and never grows. It is the whole device, unless `pool:SIZE` says otherwise.",
        "Nothing is rounded or aligned: after a 1-byte buffer, the next has an odd address.",
        "Free blocks are binned by the bit length of their size. A search moves up through the bins, so the smallest block that fits wins.",
        "Among equals, the block that has been free longest wins. Merging or splitting sends a block to the back of the queue.",
        "A block is always split, and a freed one merges with both neighbours.",
    ],
    examples: &["pool:64MiB"],
    configure: |options| {
        let [pool] = size_options(options, ["pool"])?;
        Ok(Arc::new(move |ctx, _| Ok(Box::new(PaddleBestFit::new(ctx, pool)?))))
    },
    framework: None,
    tunables: None,
};

#[derive(Clone)]
struct PaddleBestFit {
    pool: FixedPool,
    /// Counts entries into the free set, which is the tie-break.
    clock: u64,
}

fn bin_of(size: u64) -> usize {
    (u64::BITS - size.leading_zeros()) as usize
}

impl PaddleBestFit {
    fn new(ctx: &mut AllocContext, pool: Option<u64>) -> Result<Self, String> {
        let size = FixedPool::size_on(ctx, pool)?;
        for _ in 0..=bin_of(size) {
            ctx.heap.add_bin();
        }
        let (pool, block) = FixedPool::reserve(ctx, size)?;
        let mut policy = Self { pool, clock: 0 };
        policy.insert_free(ctx, block);
        Ok(policy)
    }

    #[inline]
    fn insert_free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        self.clock += 1;
        ctx.heap.insert_free(block, BinId::new(bin_of(ctx.heap[block].size)), self.clock);
    }
}

impl Policy for PaddleBestFit {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        let size = request.size;
        let top = ctx.heap.bins().len() - 1;
        let first = bin_of(size).min(top);
        let mut occupied = (first..=top).map(|bin| ctx.heap.bin(BinId::new(bin))).filter(|bin| bin.count() > 0);
        let found = occupied.find_map(|bin| bin.at_least(size, 0));
        let last = found.map_or(top, |entry| bin_of(entry.size));
        ctx.report_search(BinId::new(first), BinId::new(last), size, found.is_some());

        let chunk = found.ok_or(AllocError::OutOfMemory { size, wanted: None })?;
        ctx.report(|heap| Event::Choose { block: heap.span(chunk.block), rule: FitRule::SmallestThenOldest });
        ctx.heap.remove_free(chunk.block);
        if let Some(rest) = ctx.cut(chunk.block, size, chunk.size > size, SplitRule::Always) {
            self.insert_free(ctx, rest);
        }
        self.pool.note_taken(&ctx.heap, chunk.block);
        Ok(Some(chunk.block))
    }

    fn free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        let merged = ctx.free_and_merge(block);
        self.insert_free(ctx, merged);
    }

    fn bin_name(&self, bin: BinId) -> String {
        format!("< {}", Bytes(1 << bin.index()))
    }

    fn markers(&self, _heap: &Heap) -> HeapMarkers {
        self.pool.marker().into()
    }
}
