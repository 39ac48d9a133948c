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
    pub(super) fn rebuild(&mut self, ctx: &mut AllocContext, segments: &[RecordedSegment]) {
        for segment in segments {
            let bin = self.bin(ctx, BinKey { pool: segment.pool, stream: segment.stream, small: segment.small });
            if segment.expandable {
                self.adopt_mapping(ctx, bin, segment.address, segment.size);
            } else {
                self.adopt_segment(ctx, bin, segment.address, segment.size);
            }
        }
        for segment in segments {
            // A later segment that contradicts this one may have taken its place.
            let is_intact = |block: &Block| block.state == State::Free && block.end() >= segment.end();
            let Some(mut rest) = ctx.heap.block_at(segment.address).filter(|&block| is_intact(&ctx.heap[block])) else {
                continue;
            };
            for (index, block) in segment.blocks.iter().enumerate() {
                let room = segment.blocks.get(index + 1).map_or(segment.end(), |next| next.address) - block.address;
                let size = block.size.unwrap_or_else(|| self.likely_size(segment, block, room)).min(room);
                ctx.heap.remove_free(rest);
                let carved = ctx.carve(rest, block.address, size);
                let placed = carved.block;
                for end in carved.leftovers() {
                    self.insert_free(ctx, end);
                }
                let request = Request::new(block.buffer, block.requested.min(size));
                let request = Request { stream: segment.stream, stack: block.stack, ..request };
                ctx.heap.place(&request, Birth::BEFORE_RECORDING, Some(placed));
                if block.pending {
                    ctx.heap.retire(block.buffer);
                    <dyn Policy>::hold(self, ctx, placed);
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

    pub(super) fn adopt_segment(&mut self, ctx: &mut AllocContext, bin: BinId, address: u64, size: u64) -> Repaired {
        let mended = self.clear_addresses(ctx, address, address + size);
        let number = ctx.device.adopt(address + size);
        ctx.device.charge(size);
        let block = ctx.heap.add_segment(number, address, size, Backing::Whole);
        self.label(ctx, block, bin);
        self.insert_free(ctx, block);
        ctx.report(|_| Event::Reserve { segment: number, size, rule: SegmentSizeRule::Recorded });
        mended
    }

    pub(super) fn adopt_mapping(&mut self, ctx: &mut AllocContext, bin: BinId, address: u64, size: u64) -> Repaired {
        let is_ours = |ctx: &AllocContext, segment: SegmentId| {
            ctx.heap[segment].bin == Some(bin) && ctx.heap[segment].is_expandable()
        };
        let mut mended = None;
        if !ctx.heap.segment_at(address).is_some_and(|segment| is_ours(ctx, segment)) {
            mended = self.clear_addresses(ctx, address, address + 1);
            let above = ctx.heap.segment_above(address);
            let end = above.map_or(u64::MAX, |above| ctx.heap[above].address).min(address + ASSUMED_RANGE.max(size));
            match above.filter(|&above| is_ours(ctx, above) && ctx.heap[above].address == end) {
                Some(above) => ctx.heap.extend_down(above, address),
                None => {
                    let backing = Backing::Pages { page: self.settings.page(self.key(bin).small) };
                    let block = ctx.heap.add_segment(ctx.device.adopt(end), address, end - address, backing);
                    self.label(ctx, block, bin);
                }
            }
        }
        let hole = ctx.heap.block_at(address).filter(|&hole| ctx.heap[hole].state == State::Unmapped);
        let Some(hole) = hole.filter(|&hole| address + size <= ctx.heap[hole].end()) else {
            return Some(Repair::Dropped);
        };
        ctx.device.charge(size);
        self.mark_mapped(ctx, hole, address, size);
        mended
    }

    /// Makes room for a new segment. Cutting short the assumed end of an expandable range is no repair.
    fn clear_addresses(&mut self, ctx: &mut AllocContext, start: u64, end: u64) -> Repaired {
        let mut mended = None;
        while let Some(segment) = ctx.heap.segment_below(end - 1).filter(|&segment| ctx.heap[segment].end() > start) {
            let last = &ctx.heap[ctx.heap[segment].last];
            if last.state == State::Unmapped && last.address <= start && ctx.heap[segment].address < start {
                ctx.heap.set_end(segment, start);
            } else {
                self.drop_segment(ctx, segment);
                mended = Some(Repair::MissingFree);
            }
        }
        mended
    }

    pub(super) fn drop_segment(&mut self, ctx: &mut AllocContext, segment: SegmentId) -> Repaired {
        let busy: Vec<_> = ctx.heap.chain(segment).filter(|&block| ctx.heap[block].state.is_busy()).collect();
        for &block in &busy {
            self.pending.forget(block);
        }
        ctx.release(segment);
        (!busy.is_empty()).then_some(Repair::MissingFree)
    }

    /// The free block that covers `size` bytes at `address`, after ending whatever buffers were in the way.
    pub(super) fn clear_bytes(&mut self, ctx: &mut AllocContext, address: u64, size: u64) -> Option<Cleared> {
        let mut mended = None;
        loop {
            let first = ctx.heap.block_at(address)?;
            let end = address + size;
            let mut overlapped = ctx.heap.chain_from(first).take_while(|&block| ctx.heap[block].address < end);
            let Some(block) = overlapped.find(|&block| ctx.heap[block].state != State::Free) else {
                return (end <= ctx.heap[first].end()).then_some(Cleared { block: first, mended });
            };
            drop(overlapped);
            let allocation = ctx.heap[block].allocation?;
            if ctx.heap[block].address + allocation.requested.max(1) <= address {
                // Only slack is in the way: the model gave that buffer more than its allocator had.
                let slack = ctx.heap.split(block, address - ctx.heap[block].address);
                self.return_to_cache(ctx, slack);
            } else {
                <dyn Policy>::complete(self, ctx, block);
                mended = Some(Repair::MissingFree);
            }
        }
    }

    /// Places a buffer at its recorded address, inside the free block that covers it.
    pub(super) fn take_at(
        &mut self,
        ctx: &mut AllocContext,
        mut block: BlockId,
        address: u64,
        size: u64,
        is_bridged: bool,
    ) -> BlockId {
        // Across a gap, blocks come in any order. So only where so small a block cannot be free is it slack.
        let splits_finely = self.settings.expandable || size <= SMALL_REQUEST;
        let most_slack = if is_bridged && splits_finely { 0 } else { SMALL_REQUEST };
        let lead = address - ctx.heap[block].address;
        if lead > 0 {
            ctx.heap.remove_free(block);
            let gap = block;
            block = ctx.heap.split(gap, lead);
            // PyTorch always takes the low end, so a small gap was slack that the block before it holds.
            match ctx.heap[gap].prev.filter(|&prev| lead <= most_slack && ctx.heap[prev].state.is_busy()) {
                Some(prev) => {
                    ctx.heap.set_state(gap, ctx.heap[prev].state);
                    ctx.heap.join(prev, gap);
                }
                None => self.insert_free(ctx, gap),
            }
        }
        self.take(ctx, block, size.min(ctx.heap[block].size));
        block
    }
}
