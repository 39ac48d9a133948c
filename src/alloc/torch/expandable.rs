//! Expandable segments: a long range of addresses, backed page by page.

use super::Torch;
use crate::alloc::{Event, Host, Sizing};
use crate::heap::{Backing, BinId, BlockId, Entry, Heap, State};

/// Steps past a best fit that could still grow, to a larger block that has less room to.
pub fn least_reach(heap: &Heap, bin: BinId, mut best: Entry) -> Entry {
    let reach = |entry: Entry| {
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

/// The lowest place from which free and unmapped blocks run on for `size` bytes.
pub fn growth_start(heap: &Heap, bin: BinId, size: u64) -> Option<BlockId> {
    let holes = heap.unmapped_blocks().filter(|&hole| heap.segment_of(hole).bin == Some(bin));
    let mut starts = holes.map(|hole| heap[hole].prev.filter(|&prev| heap[prev].state == State::Free).unwrap_or(hole));
    starts.find(|&start| {
        let mut run = heap.chain_from(start).take_while(|&block| !heap[block].state.is_busy());
        run.any(|block| heap[block].end() - heap[start].address >= size)
    })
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

impl Torch {
    /// Maps pages until a block holds `size` bytes. What was mapped before a failure stays.
    pub(super) fn expand(&mut self, host: &mut Host, bin: BinId, size: u64) -> Option<BlockId> {
        let mut block = growth_start(&host.heap, bin, size).or_else(|| self.reserve_range(host, bin))?;
        while let Some(Mapping { hole, size: bytes }) = next_mapping(&host.heap, block, size) {
            let address = host.heap[hole].address;
            if !host.device.map(address, bytes) {
                host.report_refusal(bytes, Sizing::Pages);
                return None;
            }
            block = self.mark_mapped(host, hole, address, bytes);
        }
        Some(block).filter(|&block| host.heap[block].size >= size)
    }

    fn reserve_range(&mut self, host: &mut Host, bin: BinId) -> Option<BlockId> {
        let page = self.settings.page(self.key(bin).small);
        let total = host.device.budget().total();
        let size = total.checked_add(total / 8)?.max(1).checked_next_multiple_of(page)?;
        let range = host.device.reserve_range(size, page)?;
        host.report(|_| Event::ReserveRange { segment: range.number, size, page });
        let block = host.heap.add_segment(range.number, range.address, size, Backing::Pages { page });
        self.label(host, block, bin);
        Some(block)
    }

    /// Turns part of a hole into free memory, and returns the filed block that it ends up in.
    pub(super) fn mark_mapped(&self, host: &mut Host, hole: BlockId, address: u64, size: u64) -> BlockId {
        let mapped = host.carve(hole, address, size).block;
        host.heap.set_state(mapped, State::Free);
        host.report(|heap| Event::Map { block: heap.span(mapped) });
        let merged = host.merge_around(mapped);
        self.file(host, merged);
        merged
    }

    /// Gives back part of a free block, and returns the hole that it ends up in.
    pub(super) fn unmap(&self, host: &mut Host, block: BlockId, address: u64, size: u64) -> BlockId {
        host.heap.unfile(block);
        let carved = host.carve(block, address, size);
        let hole = carved.block;
        for end in carved.leftovers() {
            self.file(host, end);
        }
        host.device.unmap(address, size);
        host.heap.set_state(hole, State::Unmapped);
        host.report(|heap| Event::Unmap { block: heap.span(hole) });
        host.merge_around(hole)
    }

    pub(super) fn unmap_free_pages(&self, host: &mut Host) {
        let mut bins: Vec<_> = host.heap.bins().filter(|&bin| !self.key(bin).pool.is_private()).collect();
        bins.sort_by_key(|&bin| (self.key(bin).small, self.key(bin).stream));
        for bin in bins {
            let page = self.settings.page(self.key(bin).small);
            for entry in host.heap.bin(bin).from(page).collect::<Vec<_>>() {
                let segment = host.heap.segment_of(entry.block);
                let offset = host.heap[entry.block].address - segment.address;
                let start = offset.next_multiple_of(page);
                let end = (offset + entry.size) / page * page;
                if segment.is_expandable() && start < end {
                    let hole = self.unmap(host, entry.block, segment.address + start, end - start);
                    if host.heap[hole].is_whole_segment() {
                        host.release(host.heap[hole].segment);
                    }
                }
            }
        }
    }
}
