//! The binary buddy allocator: every block is a power of two, and merges only with the other half of its parent.

use std::sync::Arc;

use super::fixed_pool::FixedPool;
use super::spec::size_options;
use super::{
    AllocContext, AllocError, AllocatorInfo, Event, FitRule, HeapMarkers, Merging, Policy, Properties, SplitRule,
};
use crate::base::Bytes;
use crate::device::Budget;
use crate::heap::{BinId, BlockId, Heap, State};
use crate::workload::Request;

pub const INFO: AllocatorInfo = AllocatorInfo {
    name: "buddy",
    source: "the binary buddy system",
    rules: &[
        "The pool is the largest power of two that fits in the device, or in `pool:SIZE`.",
        "A request is rounded up to a power of two, and to at least `min:SIZE`.",
        "Each size has a bin. The smallest free block that fits wins, and among equals the lowest.",
        "That block is halved until it has the request's size. The low half goes on, and the high half goes to its bin as its buddy.",
        "A freed block merges with its buddy if that is wholly free, and so on upward. It never merges with its other neighbour.",
    ],
    examples: &["min:4KiB", "pool:64MiB"],
    configure: |options| {
        let [min, pool] = size_options(options, ["min", "pool"])?;
        Ok(Arc::new(move |ctx, _| Ok(Box::new(Buddy::new(ctx, min.unwrap_or(1), pool)?))))
    },
    framework: None,
    tunables: None,
};

#[derive(Clone)]
struct Buddy {
    pool: FixedPool,
    least: u64,
}

fn bin_of(size: u64) -> BinId {
    BinId::new(size.ilog2() as usize)
}

fn insert_free(ctx: &mut AllocContext, block: BlockId) {
    ctx.heap.insert_free(block, bin_of(ctx.heap[block].size), ctx.heap[block].address);
}

impl Buddy {
    fn new(ctx: &mut AllocContext, least: u64, pool: Option<u64>) -> Result<Self, String> {
        let order = FixedPool::size_on(ctx, pool)?.ilog2();
        for _ in 0..=order {
            ctx.heap.add_bin();
        }
        let (pool, block) = FixedPool::reserve(ctx, 1 << order)?;
        insert_free(ctx, block);
        Ok(Self { pool, least })
    }
}

impl Policy for Buddy {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        let size = request.size.max(self.least).checked_next_power_of_two().ok_or(AllocError::TooLarge)?;
        if size != request.size {
            ctx.report(|_| Event::RoundToPower { requested: request.size, rounded: size });
        }
        let first = bin_of(size.min(self.pool.size));
        let found = ctx.heap.bins().skip(first.index()).find_map(|bin| ctx.heap.bin(bin).at_least(size, 0));
        let last = bin_of(found.map_or(self.pool.size, |entry| entry.size));
        ctx.report_search(first, last, size, found.is_some());

        let block = found.ok_or(AllocError::OutOfMemory { size, wanted: None })?.block;
        ctx.report(|heap| Event::Choose { block: heap.span(block), rule: FitRule::SmallestThenLowest });
        ctx.heap.remove_free(block);
        while ctx.heap[block].size > size {
            let half = ctx.heap[block].size / 2;
            ctx.report(|heap| Event::Split { block: heap.span(block), taken: half, rule: SplitRule::Halve });
            let high = ctx.heap.split(block, half);
            insert_free(ctx, high);
        }
        ctx.report(|heap| Event::Whole { block: heap.span(block), needed: size, rule: SplitRule::Halve });
        self.pool.note_taken(&ctx.heap, block);
        Ok(Some(block))
    }

    fn free(&mut self, ctx: &mut AllocContext, mut block: BlockId) {
        ctx.report(|heap| Event::Free { block: heap.span(block) });
        ctx.heap.vacate(block, State::Free);
        while ctx.heap[block].size < self.pool.size {
            let own = ctx.heap.span(block);
            let is_low = own.offset < own.buddy().offset;
            let neighbour = if is_low { ctx.heap[block].next } else { ctx.heap[block].prev };
            // A smaller neighbour is only a part of the buddy, which is then in use.
            let buddy =
                neighbour.filter(|&other| ctx.heap[other].state == State::Free && ctx.heap[other].size == own.size);
            ctx.report(|_| Event::Buddy { block: own, buddy: own.buddy(), free: buddy.is_some() });
            let Some(buddy) = buddy else { break };
            ctx.heap.remove_free(buddy);
            if is_low {
                ctx.merge(block, buddy);
            } else {
                ctx.merge(buddy, block);
                block = buddy;
            }
        }
        insert_free(ctx, block);
    }

    fn bin_name(&self, bin: BinId) -> String {
        Bytes(1 << bin.index()).to_string()
    }

    fn properties(&self, _budget: Budget) -> Properties {
        Properties { merging: Merging::Buddy, ..Properties::default() }
    }

    fn markers(&self, _heap: &Heap) -> HeapMarkers {
        self.pool.marker().into()
    }
}
