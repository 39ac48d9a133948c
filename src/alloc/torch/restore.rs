//! Putting segments and blocks where a recording says they were, whatever the policy would have done.
//!
//! A later event is believed over an earlier one, so the heap never holds an overlap.

use super::{BinKey, SMALL_REQUEST, Torch};
use crate::alloc::{AllocContext, Event, Policy, Repair, SegmentSizeRule};
use crate::base::TIB;
use crate::heap::{Backing, BinId, Block, BlockId, SegmentId, State};
use crate::workload::{Birth, RecordedBlock, RecordedSegment, Request};

/// A file does not say how long an expandable range is. It is taken as this, or up to the next segment.
const ASSUMED_RANGE: u64 = TIB;

/// What had to be mended to apply an event.
pub type Repaired = Option<Repair>;

/// A free block, and what had to be mended to make it free.
pub struct Cleared {
    pub block: BlockId,
    pub mended: Repaired,
}

impl Torch {
    /// Builds the heap that a trace starts from.
    pub(super) fn rebuild(&mut self, host: &mut AllocContext, segments: &[RecordedSegment]) {
        for segment in segments {
            let bin = self.bin(host, BinKey { pool: segment.pool, stream: segment.stream, small: segment.small });
            if segment.expandable {
                self.adopt_mapping(host, bin, segment.address, segment.size);
            } else {
                self.adopt_segment(host, bin, segment.address, segment.size);
            }
        }
        for segment in segments {
            // A later segment that contradicts this one may have taken its place.
            let is_intact = |block: &Block| block.state == State::Free && block.end() >= segment.end();
            let Some(mut rest) = host.heap.block_at(segment.address).filter(|&block| is_intact(&host.heap[block]))
            else {
                continue;
            };
            for (index, block) in segment.blocks.iter().enumerate() {
                let room = segment.blocks.get(index + 1).map_or(segment.end(), |next| next.address) - block.address;
                let size = block.size.unwrap_or_else(|| self.likely_size(segment, block, room)).min(room);
                host.heap.unfile(rest);
                let carved = host.carve(rest, block.address, size);
                let placed = carved.block;
                for end in carved.leftovers() {
                    self.file(host, end);
                }
                let request = Request::new(block.buffer, block.requested.min(size));
                let request = Request { stream: segment.stream, stack: block.stack, ..request };
                host.heap.place(&request, Birth::BEFORE_RECORDING, Some(placed));
                if block.pending {
                    host.heap.retire(block.buffer);
                    <dyn Policy>::hold(self, host, placed);
                }
                rest = carved.after.unwrap_or(placed);
            }
        }
    }

    /// A gap too small to have been split off belongs to the block before it.
    fn likely_size(&self, segment: &RecordedSegment, block: &RecordedBlock, room: u64) -> u64 {
        let size = self.settings.round(block.requested).map_or(room, |rounded| rounded.size.min(room));
        if segment.expandable || self.settings.split(size, room).is_split { size } else { room }
    }

    pub(super) fn adopt_segment(&mut self, host: &mut AllocContext, bin: BinId, address: u64, size: u64) -> Repaired {
        let mended = self.clear_addresses(host, address, address + size);
        let number = host.device.adopt(address + size);
        host.device.charge(size);
        let block = host.heap.add_segment(number, address, size, Backing::Whole);
        self.label(host, block, bin);
        self.file(host, block);
        host.report(|_| Event::Reserve { segment: number, size, rule: SegmentSizeRule::Recorded });
        mended
    }

    pub(super) fn adopt_mapping(&mut self, host: &mut AllocContext, bin: BinId, address: u64, size: u64) -> Repaired {
        let is_ours = |host: &AllocContext, segment: SegmentId| {
            host.heap[segment].bin == Some(bin) && host.heap[segment].is_expandable()
        };
        let mut mended = None;
        if !host.heap.segment_at(address).is_some_and(|segment| is_ours(host, segment)) {
            mended = self.clear_addresses(host, address, address + 1);
            let above = host.heap.segment_above(address);
            let end = above.map_or(u64::MAX, |above| host.heap[above].address).min(address + ASSUMED_RANGE.max(size));
            match above.filter(|&above| is_ours(host, above) && host.heap[above].address == end) {
                Some(above) => host.heap.extend_down(above, address),
                None => {
                    let backing = Backing::Pages { page: self.settings.page(self.key(bin).small) };
                    let block = host.heap.add_segment(host.device.adopt(end), address, end - address, backing);
                    self.label(host, block, bin);
                }
            }
        }
        let hole = host.heap.block_at(address).filter(|&hole| host.heap[hole].state == State::Unmapped);
        let Some(hole) = hole.filter(|&hole| address + size <= host.heap[hole].end()) else {
            return Some(Repair::Dropped);
        };
        host.device.charge(size);
        self.mark_mapped(host, hole, address, size);
        mended
    }

    /// Makes room for a new segment. Cutting short the assumed end of an expandable range is no repair.
    fn clear_addresses(&mut self, host: &mut AllocContext, start: u64, end: u64) -> Repaired {
        let mut mended = None;
        while let Some(segment) = host.heap.segment_below(end - 1).filter(|&segment| host.heap[segment].end() > start) {
            let last = &host.heap[host.heap[segment].last];
            if last.state == State::Unmapped && last.address <= start && host.heap[segment].address < start {
                host.heap.set_end(segment, start);
            } else {
                self.drop_segment(host, segment);
                mended = Some(Repair::MissingFree);
            }
        }
        mended
    }

    pub(super) fn drop_segment(&mut self, host: &mut AllocContext, segment: SegmentId) -> Repaired {
        let busy: Vec<_> = host.heap.chain(segment).filter(|&block| host.heap[block].state.is_busy()).collect();
        for &block in &busy {
            self.pending.forget(block);
        }
        host.release(segment);
        (!busy.is_empty()).then_some(Repair::MissingFree)
    }

    /// The free block that covers `size` bytes at `address`, after ending whatever buffers were in the way.
    pub(super) fn clear_bytes(&mut self, host: &mut AllocContext, address: u64, size: u64) -> Option<Cleared> {
        let mut mended = None;
        loop {
            let first = host.heap.block_at(address)?;
            let end = address + size;
            let mut overlapped = host.heap.chain_from(first).take_while(|&block| host.heap[block].address < end);
            let Some(block) = overlapped.find(|&block| host.heap[block].state != State::Free) else {
                return (end <= host.heap[first].end()).then_some(Cleared { block: first, mended });
            };
            drop(overlapped);
            let tenant = host.heap[block].tenant?;
            if host.heap[block].address + tenant.requested.max(1) <= address {
                // Only slack is in the way: the model gave that buffer more than its allocator had.
                let slack = host.heap.split(block, address - host.heap[block].address);
                self.return_to_cache(host, slack);
            } else {
                <dyn Policy>::complete(self, host, block);
                mended = Some(Repair::MissingFree);
            }
        }
    }

    /// Places a buffer at its recorded address, inside the free block that covers it.
    pub(super) fn take_at(
        &mut self,
        host: &mut AllocContext,
        mut block: BlockId,
        address: u64,
        size: u64,
        is_bridged: bool,
    ) -> BlockId {
        // Across a gap, blocks come in any order. So only where so small a block cannot be free is it slack.
        let splits_finely = self.settings.expandable || size <= SMALL_REQUEST;
        let most_slack = if is_bridged && splits_finely { 0 } else { SMALL_REQUEST };
        let lead = address - host.heap[block].address;
        if lead > 0 {
            host.heap.unfile(block);
            let gap = block;
            block = host.heap.split(gap, lead);
            // PyTorch always takes the low end, so a small gap was slack that the block before it holds.
            match host.heap[gap].prev.filter(|&prev| lead <= most_slack && host.heap[prev].state.is_busy()) {
                Some(prev) => {
                    host.heap.set_state(gap, host.heap[prev].state);
                    host.heap.join(prev, gap);
                }
                None => self.file(host, gap),
            }
        }
        self.take(host, block, size.min(host.heap[block].size));
        block
    }
}
