//! The one picked block that all panels share, and the blocks that are lit.

use std::cmp::Reverse;

use super::{Highlight, Order, Revision, Way};
use crate::alloc::{BadAnswer, Event, ProgramHalt};
use crate::engine::Lane;
use crate::heap::{AllocationInfo, BinId, Block, BlockId, BlockOrigin, Heap, SegmentId, SortedBlocks, Span, State};
use crate::workload::{Birth, Workload};

#[derive(Clone, Default)]
pub struct Selection {
    picked: Option<Pick>,
    highlight: Option<Highlight>,
}

/// A buffer is followed through time and across allocators. A block without one is known by its address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick {
    pub address: u64,
    pub allocation: Option<AllocationInfo>,
    /// The step that frees the buffer.
    pub end: Option<usize>,
}

impl Pick {
    fn of(revision: &Revision, block: BlockId) -> Self {
        let block = &revision.sim().heap()[block];
        let end = block.allocation.and_then(|AllocationInfo { buffer, born, .. }| {
            let workload = revision.workload();
            let mut end = workload.end_of(buffer, born)?;
            // A table of pages outlasts its resizes.
            while block.origin == BlockOrigin::Page && workload.steps[end].source() == Some(buffer) {
                end = workload.end_of(buffer, Birth::at(end))?;
            }
            Some(end)
        });
        Self { address: block.address, allocation: block.allocation, end }
    }

    /// Where it is in a heap, if it is there.
    pub fn block(&self, sorted_blocks: SortedBlocks) -> Option<BlockId> {
        let Some(allocation) = self.allocation else { return sorted_blocks.block_at(self.address) };
        let buffer = sorted_blocks.heap.buffer(allocation.buffer);
        let page = || {
            let is_own = |&block: &BlockId| {
                sorted_blocks.heap[block].allocation.is_some_and(|own| own.buffer == allocation.buffer)
            };
            sorted_blocks.block_at(self.address).filter(is_own)
        };
        if buffer.born == allocation.born { buffer.block.or_else(page) } else { None }
    }
}

impl Selection {
    pub fn picked(&self) -> Option<Pick> {
        self.picked
    }

    pub fn highlight(&self) -> Option<&Highlight> {
        self.highlight.as_ref()
    }

    pub fn is_empty(&self) -> bool {
        self.picked.is_none() && self.highlight.is_none()
    }

    /// The picked block, or else the last step's, or else the largest free one.
    pub fn current_block(&self, revision: &Revision) -> Option<BlockId> {
        let sorted_blocks = revision.sorted_blocks();
        if let Some(pick) = self.picked {
            return pick.block(sorted_blocks).or_else(|| sorted_blocks.block_at(pick.address));
        }
        stepped_block(revision.lane(), revision.workload())
            .or_else(|| largest_free_block(revision.lane()))
            .or_else(|| sorted_blocks.heap.blocks().next())
    }

    /// The picked buffer, or else the one that the last step allocated.
    pub fn current_buffer(&self, revision: &Revision) -> Option<Pick> {
        let pick = self.picked.or_else(|| Some(Pick::of(revision, self.current_block(revision)?)))?;
        pick.allocation.is_some().then_some(pick)
    }

    pub fn hold(&mut self, pick: Pick) {
        self.picked = Some(pick);
    }

    pub fn drop_pick(&mut self) {
        self.picked = None;
    }

    pub fn clear_highlight(&mut self) {
        self.highlight = None;
    }

    /// Bins and addresses are one allocator's own. Buffers and lines are the workload's.
    pub fn keep_what_every_lane_has(&mut self) {
        self.highlight.take_if(|highlight| matches!(highlight, Highlight::Bin(_)));
        self.picked.take_if(|pick| pick.allocation.is_none());
    }

    /// With no block, the pick stays as it is.
    pub fn pick(&mut self, revision: &Revision, block: Option<BlockId>) {
        if let Some(block) = block {
            self.picked = Some(Pick::of(revision, block));
        }
    }

    pub fn pick_next_block(&mut self, revision: &Revision, order: Order, way: Way) {
        self.pick(revision, self.next_block(revision, order, way, |_| true));
    }

    pub fn pick_next_buffer(&mut self, revision: &Revision, way: Way) {
        self.pick(revision, self.next_block(revision, Order::Address, way, |block| block.allocation.is_some()));
    }

    pub fn pick_next_lit(&mut self, revision: &Revision, order: Order, way: Way) -> Result<(), String> {
        let highlight = self.highlight.as_ref().ok_or("Nothing is highlighted. Find something with /.")?;
        let is_lit =
            |block: &Block| highlight.covers(block, revision.sim().heap(), revision.workload(), &revision.facts().job);
        self.pick(revision, self.next_block(revision, order, way, is_lit));
        Ok(())
    }

    /// The next block in the Map's order that passes a test. The first press picks the current one, if that does.
    fn next_block(
        &self,
        revision: &Revision,
        order: Order,
        way: Way,
        test: impl Fn(&Block) -> bool,
    ) -> Option<BlockId> {
        let heap = revision.sim().heap();
        let segments = ordered_segments(heap, order);
        let after = |block: BlockId| {
            let neighbour = if way == Way::Forward { heap[block].next } else { heap[block].prev };
            neighbour.unwrap_or_else(|| {
                let own = segments.iter().position(|&segment| segment == heap[block].segment);
                let segment = &heap[segments[way.turn(own, segments.len())]];
                if way == Way::Forward { segment.first } else { segment.last }
            })
        };
        let mut candidate = self.current_block(revision).or_else(|| heap.blocks().next())?;
        if self.picked.is_some() {
            candidate = after(candidate);
        }
        for _ in 0..heap.block_count() {
            let block = &heap[candidate];
            // An empty block has no address of its own to be known by.
            let can_be_picked = block.state != State::Unmapped && (block.size > 0 || block.allocation.is_some());
            if can_be_picked && test(block) {
                return Some(candidate);
            }
            candidate = after(candidate);
        }
        None
    }

    pub fn pick_first_segment(&mut self, revision: &Revision, order: Order) {
        if let Some(&first) = ordered_segments(revision.sim().heap(), order).first() {
            self.pick_in_segment(revision, first);
        }
    }

    pub fn pick_next_segment(&mut self, revision: &Revision, order: Order, way: Way) {
        let heap = revision.sim().heap();
        let segments = ordered_segments(heap, order);
        if segments.len() == 1 || self.picked.is_none() {
            return self.pick_next_block(revision, order, way);
        }
        let own = self.current_block(revision).map(|block| heap[block].segment);
        let current = segments.iter().position(|&segment| Some(segment) == own);
        if let Some(&next) = segments.get(way.turn(current, segments.len())) {
            self.pick_in_segment(revision, next);
        }
    }

    /// Picks what most wants looking at in a segment: its largest live block.
    fn pick_in_segment(&mut self, revision: &Revision, segment: SegmentId) {
        let heap = revision.sim().heap();
        let blocks = revision
            .sorted_blocks()
            .chain(segment)
            .iter()
            .copied()
            .filter(|&block| heap[block].state != State::Unmapped);
        self.pick(revision, blocks.min_by_key(|&block| Reverse((heap[block].state.is_busy(), heap[block].size))));
    }

    pub fn light_next_bin(&mut self, revision: &Revision, way: Way) {
        let heap = revision.sim().heap();
        let bins: Vec<BinId> = heap.bins().filter(|&bin| heap.bin(bin).count() > 0).collect();
        let current = bins.iter().position(|&bin| self.highlight == Some(Highlight::Bin(bin)));
        if let Some(&bin) = bins.get(way.turn(current, bins.len())) {
            self.light(revision, Highlight::Bin(bin));
        }
    }

    /// Lights blocks, and picks the largest of them. Returns whether there are any.
    pub fn light(&mut self, revision: &Revision, highlight: Highlight) -> bool {
        let heap = revision.sim().heap();
        let blocks = revision.sorted_blocks().blocks();
        let lit = blocks.filter(|(_, block)| highlight.covers(block, heap, revision.workload(), &revision.facts().job));
        let largest = lit.min_by_key(|(_, block)| Reverse(block.size)).map(|(id, _)| id);
        self.pick(revision, largest);
        self.highlight = largest.map(|_| highlight);
        largest.is_some()
    }

    pub fn follow_the_cursor(&mut self, now: usize) {
        if let Some(Highlight::Query { position, .. }) = &mut self.highlight {
            *position = now;
        }
    }
}

pub fn address_of(heap: &Heap, span: Span) -> Option<u64> {
    let mut numbered = heap.segments().map(|segment| &heap[segment]).filter(|segment| segment.number == span.segment);
    numbered.find(|segment| span.offset <= segment.size).map(|segment| segment.address + span.offset)
}

pub fn ordered_segments(heap: &Heap, order: Order) -> Vec<SegmentId> {
    let mut segments: Vec<SegmentId> = heap.segments().collect();
    match order {
        Order::Address => {}
        Order::Free => segments.sort_by_key(|&segment| Reverse(heap[segment].free)),
        Order::Size => segments.sort_by_key(|&segment| Reverse(heap[segment].size - heap[segment].unmapped)),
    }
    segments
}

/// The block that the last step acted on.
pub fn stepped_block(lane: &Lane, workload: &Workload) -> Option<BlockId> {
    let sim = &lane.sim;
    if let Some(placed) = sim.placed(workload) {
        return Some(placed);
    }
    if let Some(&ProgramHalt::Wrong { flaw: BadAnswer::Overlap { allocation, .. }, .. }) = sim.halt() {
        return sim.heap().buffer(allocation.buffer).block;
    }
    if sim.failure.is_some() || sim.position == 0 {
        return None;
    }
    let touched = sim.effect.as_ref().and_then(|effect| effect.touches.last()).map(|(span, _)| *span);
    let acted_on = sim.ctx.events.iter().rev().find_map(|event| match *event {
        Event::Free { block }
        | Event::Merge { block, .. }
        | Event::TakeBack { block, .. }
        | Event::Strand { block }
        | Event::Hold { block, .. }
        | Event::LetGo { block }
        | Event::Map { block } => Some(block),
        Event::Reserve { segment, size, .. } if !sim.properties().plans => Some(Span { segment, offset: 0, size }),
        _ => None,
    });
    lane.sorted_blocks().block_at(address_of(sim.heap(), touched.or(acted_on)?)?)
}

fn largest_free_block(lane: &Lane) -> Option<BlockId> {
    let heap = lane.sim.heap();
    let largest = heap.bins().filter_map(|bin| heap.bin(bin).largest()).max()?;
    if lane.sim.failure.is_none() {
        return Some(largest.block);
    }
    // Of equals, a verdict speaks of the lowest.
    let lowest =
        lane.sorted_blocks().blocks().find(|(_, block)| block.state == State::Free && block.size == largest.size);
    lowest.map(|(id, _)| id)
}
