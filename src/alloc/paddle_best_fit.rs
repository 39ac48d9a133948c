//! PaddlePaddle's best-fit allocator: one fixed pool, no rounding, and ties to the chunk that has waited longest.
//!
//! `grow` and `round` are ours. With them, the first lessons can show caching and rounding on the same bins as the rest.

use std::sync::Arc;

use super::fixed_pool::FixedPool;
use super::spec::size_options;
use super::{
    AllocContext, AllocError, AllocatorInfo, Event, FitRule, HeapMarkers, Policy, ReleaseReason, SegmentSizeRule,
    SplitRule,
};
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
        "Two options are not PaddlePaddle's. `round:SIZE` rounds each request up. `grow:SIZE` takes segments of that size as they are needed, in place of the pool.",
    ],
    examples: &["pool:64MiB", "round:512", "grow:8MiB"],
    configure: |options| match size_options(options, ["pool", "round", "grow"])? {
        [_, Some(0), _] | [_, _, Some(0)] => Err("round and grow must be at least 1".into()),
        [Some(_), _, Some(_)] => Err("it has either a pool, or segments to grow by".into()),
        [pool, grain, chunk] => {
            Ok(Arc::new(move |ctx, _| Ok(Box::new(PaddleBestFit::new(ctx, pool, grain.unwrap_or(1), chunk)?))))
        }
    },
    framework: None,
    tunables: None,
};

#[derive(Clone)]
struct PaddleBestFit {
    supply: Supply,
    grain: u64,
    /// Counts entries into the free set, which is the tie-break.
    clock: u64,
}

#[derive(Clone)]
enum Supply {
    Pool(FixedPool),
    /// Each is a multiple of this.
    Segments(u64),
}

fn bin_of(size: u64) -> usize {
    (u64::BITS - size.leading_zeros()) as usize
}

fn add_bins_up_to(ctx: &mut AllocContext, size: u64) {
    while ctx.heap.bins().len() <= bin_of(size) {
        ctx.heap.add_bin();
    }
}

impl PaddleBestFit {
    fn new(ctx: &mut AllocContext, pool: Option<u64>, grain: u64, chunk: Option<u64>) -> Result<Self, String> {
        if let Some(chunk) = chunk {
            add_bins_up_to(ctx, chunk);
            return Ok(Self { supply: Supply::Segments(chunk), grain, clock: 0 });
        }
        let size = FixedPool::size_on(ctx, pool)?;
        add_bins_up_to(ctx, size);
        let (pool, block) = FixedPool::reserve(ctx, size)?;
        let mut policy = Self { supply: Supply::Pool(pool), grain, clock: 0 };
        policy.insert_free(ctx, block);
        Ok(policy)
    }

    #[cold]
    fn grow(&self, ctx: &mut AllocContext, size: u64) -> Result<BlockId, AllocError> {
        let Supply::Segments(chunk) = self.supply else { return Err(AllocError::OutOfMemory { size, wanted: None }) };
        let wanted = size.checked_next_multiple_of(chunk).ok_or(AllocError::TooLarge)?;
        let block = ctx.reserve_or_retry(wanted, SegmentSizeRule::Chunks);
        let block = block.ok_or(AllocError::OutOfMemory { size, wanted: Some(wanted) })?;
        add_bins_up_to(ctx, wanted);
        Ok(block)
    }

    #[inline]
    fn insert_free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        self.clock += 1;
        ctx.heap.insert_free(block, BinId::new(bin_of(ctx.heap[block].size)), self.clock);
    }
}

impl Policy for PaddleBestFit {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        let size = self.rounded(request.size).ok_or(AllocError::TooLarge)?;
        ctx.report_rounding(request.size, size, self.grain);
        if size == 0 && matches!(self.supply, Supply::Segments(_)) {
            ctx.report(|_| Event::NoBytes);
            return Ok(None);
        }
        let top = ctx.heap.bins().len() - 1;
        let first = bin_of(size).min(top);
        let mut occupied = (first..=top).map(|bin| ctx.heap.bin(BinId::new(bin))).filter(|bin| bin.count() > 0);
        let found = occupied.find_map(|bin| bin.at_least(size, 0));
        let last = found.map_or(top, |entry| bin_of(entry.size));
        ctx.report_search(BinId::new(first), BinId::new(last), size, found.is_some());

        let block = match found {
            Some(chunk) => {
                ctx.report(|heap| Event::Choose { block: heap.span(chunk.block), rule: FitRule::SmallestThenOldest });
                ctx.heap.remove_free(chunk.block);
                chunk.block
            }
            None => self.grow(ctx, size)?,
        };
        if let Some(rest) = ctx.cut(block, size, ctx.heap[block].size > size, SplitRule::Always) {
            self.insert_free(ctx, rest);
        }
        if let Supply::Pool(pool) = &mut self.supply {
            pool.note_taken(&ctx.heap, block);
        }
        Ok(Some(block))
    }

    fn free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        let merged = ctx.free_and_merge(block);
        self.insert_free(ctx, merged);
    }

    fn empty_cache(&mut self, ctx: &mut AllocContext) {
        match self.supply {
            Supply::Pool(_) => ctx.report(|_| Event::NoEffect),
            Supply::Segments(_) => ctx.release_idle(ReleaseReason::Asked),
        }
    }

    #[inline]
    fn rounded(&self, requested: u64) -> Option<u64> {
        // A division would be felt.
        if self.grain == 1 { Some(requested) } else { requested.checked_next_multiple_of(self.grain) }
    }

    fn bin_name(&self, bin: BinId) -> String {
        format!("< {}", Bytes(1 << bin.index()))
    }

    fn markers(&self, _heap: &Heap) -> HeapMarkers {
        match &self.supply {
            Supply::Pool(pool) => pool.marker().into(),
            Supply::Segments(_) => HeapMarkers::default(),
        }
    }
}
