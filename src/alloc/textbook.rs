//! The allocator of the textbooks: one pool and one free list, with a rule to choose for each decision.

use std::sync::Arc;

use super::fixed_pool::FixedPool;
use super::free_list::{FreeBlock, FreeList};
use super::spec::{size_option, text_options, word_option};
use super::{
    AllocContext, AllocError, AllocatorInfo, Event, FitRule, HeapMarkers, Merging, Policy, Properties, SplitRule,
};
use crate::device::Budget;
use crate::heap::{BinId, BlockId, Heap, NewIds, State};
use crate::workload::Request;

const LIST: BinId = BinId::new(0);

pub const INFO: AllocatorInfo = AllocatorInfo {
    name: "textbook",
    source: "one free list, with the rules that you choose",
    rules: &[
        "One pool is reserved at the start: the whole device, or `pool:SIZE`. Nothing is rounded, unless `round:SIZE` says so.",
        "`fit:first` takes the lowest free block that fits. `fit:next` does the same from the rover, where the last allocation ended, and goes round.",
        "`fit:best` takes the smallest that fits, and `fit:worst` the largest. Among equals the lowest wins.",
        "The buffer takes the low end. The rest is split off if it is at least `min_split:SIZE`, and otherwise goes with the buffer.",
        "A freed block merges with its free neighbours, unless `merge:false`.",
    ],
    examples: &[
        "fit:best",
        "fit:first",
        "fit:next",
        "fit:worst",
        "merge:false",
        "min_split:512",
        "round:16",
        "pool:64MiB",
    ],
    configure: |options| {
        let rules = TextbookRules::parse(options)?;
        Ok(Arc::new(move |ctx, _| Ok(Box::new(Textbook::new(ctx, rules)?))))
    },
    framework: None,
    tunables: None,
};

#[derive(Clone, Copy, PartialEq)]
enum FitStrategy {
    First,
    Next,
    Best,
    Worst,
}

#[derive(Clone, Copy)]
struct TextbookRules {
    fit: FitStrategy,
    merges: bool,
    least_rest: u64,
    grain: u64,
    pool: Option<u64>,
}

impl TextbookRules {
    fn parse(options: &str) -> Result<Self, String> {
        let [fit, merge, min_split, round, pool] =
            text_options(options, ["fit", "merge", "min_split", "round", "pool"])?;
        let fits = [
            ("first", FitStrategy::First),
            ("next", FitStrategy::Next),
            ("best", FitStrategy::Best),
            ("worst", FitStrategy::Worst),
        ];
        Ok(Self {
            fit: word_option("fit", fit, &fits)?,
            merges: word_option("merge", merge, &[("true", true), ("false", false), ("on", true), ("off", false)])?,
            least_rest: size_option("min_split", min_split)?.unwrap_or(1).max(1),
            grain: size_option("round", round)?.unwrap_or(1).max(1),
            pool: size_option("pool", pool)?,
        })
    }
}

#[derive(Clone)]
struct Textbook {
    rules: TextbookRules,
    pool: FixedPool,
    /// The bin is ordered by size, so first and next fit also keep its blocks here, from their first search on.
    by_address: Option<FreeList>,
    /// The offset at which a walk starts. Only next fit moves it.
    rover: u64,
}

impl Textbook {
    fn new(ctx: &mut AllocContext, rules: TextbookRules) -> Result<Self, String> {
        ctx.heap.add_bin();
        let (pool, block) = FixedPool::reserve(ctx, FixedPool::size_on(ctx, rules.pool)?)?;
        let mut policy = Self { rules, pool, by_address: None, rover: 0 };
        policy.insert_free(ctx, block);
        Ok(policy)
    }

    fn insert_free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        ctx.heap.insert_free(block, LIST, ctx.heap[block].address);
        if let Some(list) = &mut self.by_address {
            list.insert(FreeBlock::of(&ctx.heap[block]));
        }
    }

    fn remove_free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        ctx.heap.remove_free(block);
        if let Some(list) = &mut self.by_address {
            list.remove(FreeBlock::of(&ctx.heap[block]));
        }
    }

    fn search(&mut self, ctx: &mut AllocContext, size: u64) -> Option<BlockId> {
        if matches!(self.rules.fit, FitStrategy::First | FitStrategy::Next) {
            let list = self.by_address.get_or_insert_with(|| FreeList::of_heap(&ctx.heap));
            let (found, blocks) = list.walk(self.pool.base + self.rover, size);
            let found = found.and_then(|listed| ctx.heap.bin(LIST).at_least(listed.size, listed.address));
            let found = found.map(|entry| entry.block);
            ctx.blocks_searched += blocks as u64;
            ctx.report(|heap| Event::Walk {
                from: self.rover,
                size,
                blocks,
                found: found.map(|block| heap.span(block)),
            });
            return found;
        }
        let bin = ctx.heap.bin(LIST);
        let largest = bin.largest().map_or(0, |entry| entry.size);
        let found = bin.at_least(if self.rules.fit == FitStrategy::Worst { size.max(largest) } else { size }, 0);
        ctx.report_search(LIST, LIST, size, found.is_some());
        found.map(|entry| entry.block)
    }
}

impl Policy for Textbook {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        let size = self.rounded(request.size).ok_or(AllocError::TooLarge)?;
        if size == 0 {
            ctx.report(|_| Event::NoBytes);
            return Ok(None);
        }
        ctx.report_rounding(request.size, size, self.rules.grain);
        let block = self.search(ctx, size).ok_or(AllocError::OutOfMemory { size, wanted: None })?;
        let rule = match self.rules.fit {
            FitStrategy::First => FitRule::FirstFit,
            FitStrategy::Next => FitRule::NextFit,
            FitStrategy::Best => FitRule::SmallestThenLowest,
            FitStrategy::Worst => FitRule::LargestThenLowest,
        };
        ctx.report(|heap| Event::Choose { block: heap.span(block), rule });
        self.remove_free(ctx, block);

        let least = self.rules.least_rest;
        let rule = if least == 1 { SplitRule::Always } else { SplitRule::RestAtLeast(least) };
        if let Some(rest) = ctx.cut(block, size, ctx.heap[block].size - size >= least, rule) {
            self.insert_free(ctx, rest);
        }
        if self.rules.fit == FitStrategy::Next {
            self.rover = ctx.heap.span(block).end();
        }
        self.pool.note_taken(&ctx.heap, block);
        Ok(Some(block))
    }

    fn free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        let neighbours = [ctx.heap[block].prev, ctx.heap[block].next];
        let free = neighbours.map(|neighbour| neighbour.filter(|&other| ctx.heap[other].state == State::Free));
        if self.rules.merges {
            for neighbour in free.into_iter().flatten() {
                self.remove_free(ctx, neighbour);
            }
            let merged = ctx.free_and_merge(block);
            return self.insert_free(ctx, merged);
        }
        ctx.report(|heap| Event::Free { block: heap.span(block) });
        ctx.heap.vacate(block, State::Free);
        if free != [None, None] {
            ctx.report(|heap| Event::Unmerged { block: heap.span(block) });
        }
        self.insert_free(ctx, block);
    }

    fn renumber(&mut self, _ids: &NewIds) {
        // It would take as much of a checkpoint as the heap does, and is soon made again.
        self.by_address = None;
    }

    fn footprint(&self) -> usize {
        self.by_address.as_ref().map_or(0, FreeList::footprint)
    }

    fn bin_name(&self, _bin: BinId) -> String {
        "free list".into()
    }

    fn rounded(&self, requested: u64) -> Option<u64> {
        requested.checked_next_multiple_of(self.rules.grain)
    }

    fn properties(&self, _budget: Budget) -> Properties {
        Properties {
            merging: if self.rules.merges { Merging::Neighbours } else { Merging::Nothing },
            lists_by_address: true,
            ..Properties::default()
        }
    }

    fn markers(&self, _heap: &Heap) -> HeapMarkers {
        HeapMarkers { rover: (self.rules.fit == FitStrategy::Next).then_some(self.rover), ..self.pool.marker().into() }
    }
}
