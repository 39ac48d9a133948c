//! Expandable segments: a long range of addresses, backed page by page.

use super::Torch;
use super::settings::VirtualRange;
use crate::alloc::{AllocContext, Event, SegmentSizeRule};
use crate::heap::{Backing, BinEntry, BinId, BlockId, Heap, State};
use crate::workload::Pool;

/// Steps past a best fit that could still grow, to a larger block that has less room to.
pub fn least_reach(heap: &Heap, bin: BinId, mut best: BinEntry) -> BinEntry {
    let reach = |entry: BinEntry| {
        let hole = heap[entry.block].next.filter(|&next| heap[next].state == State::Unmapped);
        entry.size + hole.map_or(0, |hole| heap[hole].size)
    };
    while reach(best) > best.size
        && let Some(next) = heap.bin(bin).after(best).filter(|&next| reach(next) < reach(best))
    {
        best = next;
    }
    best
}

/// The best fit among the blocks of ordinary segments.
#[cold]
pub fn first_outside_pages(heap: &Heap, bin: BinId, size: u64) -> Option<BinEntry> {
    heap.bin(bin).from(size).find(|entry| !heap.segment_of(entry.block).is_expandable())
}

/// Whole pages at the low end of a hole.
pub struct Mapping {
    pub hole: BlockId,
    pub size: u64,
}

/// The next pages that the block at `start` needs in order to hold `size` bytes.
pub fn next_mapping(heap: &Heap, start: BlockId, size: u64) -> Option<Mapping> {
    let Backing::Pages { page } = heap.segment_of(start).backing else { return None };
    let (hole, held) = match heap[start].state {
        State::Unmapped => (start, 0),
        _ => (heap[start].next?, heap[start].size),
    };
    let room = heap[hole].size;
    (held < size).then(|| Mapping { hole, size: (size - held).min(room).next_multiple_of(page).min(room) })
}

/// The pages that would have to be mapped for `size` bytes.
pub fn missing_pages(heap: &mut Heap, bin: BinId, size: u64, page: u64) -> u64 {
    let whole_pages = |bytes: u64| bytes.checked_next_multiple_of(page).unwrap_or(u64::MAX);
    let Some(start) = heap.lowest_growable_range(bin, size) else { return whole_pages(size) };
    let end = heap[start].address + size;
    let run = heap.chain_from(start).map(|block| &heap[block]).take_while(|block| block.address < end);
    let holes = run.filter(|block| block.state == State::Unmapped);
    holes.map(|hole| whole_pages(hole.end().min(end) - hole.address)).sum()
}

/// Whole pages inside a free block.
pub struct IdlePages {
    pub block: BlockId,
    pub address: u64,
    pub size: u64,
}

impl Torch {
    /// Maps pages until a block holds `size` bytes. What was mapped before a failure stays.
    pub(super) fn expand(&mut self, ctx: &mut AllocContext, bin: BinId, size: u64) -> Option<BlockId> {
        let mut block = ctx.heap.lowest_growable_range(bin, size).or_else(|| self.reserve_range(ctx, bin, size))?;
        while let Some(Mapping { hole, size: bytes }) = next_mapping(&ctx.heap, block, size) {
            let address = ctx.heap[hole].address;
            if !ctx.device.map(address, bytes) {
                ctx.report_refusal(bytes, SegmentSizeRule::Pages);
                return None;
            }
            block = self.mark_mapped(ctx, hole, address, bytes);
        }
        Some(block).filter(|&block| ctx.heap[block].size >= size)
    }

    fn reserve_range(&mut self, ctx: &mut AllocContext, bin: BinId, request: u64) -> Option<BlockId> {
        let page = self.settings.page(self.key(bin).small);
        let size = self.settings.range.bytes(ctx.device.budget().total()).max(1).checked_next_multiple_of(page)?;
        if request > size && self.settings.range != VirtualRange::Full {
            return None;
        }
        let range = ctx.device.reserve_range(size, page)?;
        ctx.report(|_| Event::ReserveRange { segment: range.number, size, page });
        let block = ctx.heap.add_segment(range.number, range.address, size, Backing::Pages { page });
        self.label(ctx, block, bin);
        Some(block)
    }

    /// Turns part of a hole into free memory, and returns the binned block that it ends up in.
    pub(super) fn mark_mapped(&self, ctx: &mut AllocContext, hole: BlockId, address: u64, size: u64) -> BlockId {
        let mapped = ctx.carve(hole, address, size).block;
        ctx.heap.set_state(mapped, State::Free);
        ctx.report(|heap| Event::Map { block: heap.span(mapped) });
        let merged = ctx.merge_around(mapped);
        self.insert_free(ctx, merged);
        merged
    }

    /// Gives back part of a free block, and returns the hole that it ends up in.
    pub(super) fn unmap(&self, ctx: &mut AllocContext, block: BlockId, address: u64, size: u64) -> BlockId {
        ctx.heap.remove_free(block);
        let carved = ctx.carve(block, address, size);
        let hole = carved.block;
        for end in carved.leftovers() {
            self.insert_free(ctx, end);
        }
        ctx.device.unmap(address, size);
        ctx.heap.set_state(hole, State::Unmapped);
        ctx.report(|heap| Event::Unmap { block: heap.span(hole) });
        ctx.merge_around(hole)
    }

    /// The whole pages inside the free blocks of some pools, in the order in which they are unmapped.
    pub(super) fn idle_pages(&self, heap: &Heap, is_chosen: impl Fn(Pool) -> bool) -> Vec<IdlePages> {
        let mut found = Vec::new();
        // A trace can leave expandable segments behind when its program turns the setting off.
        if !self.settings.expandable && heap.unmapped_blocks().next().is_none() {
            return found;
        }
        let mut bins = heap.bins_reaching(self.settings.page(true).min(self.settings.page(false)));
        bins.retain(|&bin| is_chosen(self.key(bin).pool));
        bins.sort_by_key(|&bin| (self.key(bin).pool, self.key(bin).small, self.key(bin).stream));
        for bin in bins {
            let page = self.settings.page(self.key(bin).small);
            for entry in heap.bin(bin).from(page) {
                let segment = heap.segment_of(entry.block);
                let offset = heap[entry.block].address - segment.address;
                let start = offset.next_multiple_of(page);
                let end = (offset + entry.size) / page * page;
                if segment.is_expandable() && start < end {
                    found.push(IdlePages { block: entry.block, address: segment.address + start, size: end - start });
                }
            }
        }
        found
    }
}
