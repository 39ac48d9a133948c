//! What a lane's segments come to over a whole run. A scale that is taken from this holds still from step to step.

use std::collections::{BTreeMap, BTreeSet};

use super::mappings::PageMappings;
use crate::alloc::{AllocError, ProgramHalt};
use crate::engine::{Lane, Setup, Simulator, StepFailure, StepFlags};
use crate::heap::{Backing, BlockId, Heap, SegmentId, State};

/// The run is made once more, so it must be quick.
const MAX_STEPS: usize = 200_000;

/// Each change of the segments walks them all.
const MAX_SEGMENTS: usize = 256;

#[derive(Clone, Default)]
pub struct RunExtents {
    /// By [`SegmentView::key`](super::SegmentView::key).
    pub segments: BTreeMap<Option<u32>, SegmentExtent>,
    /// Its segments when they hold most, and when there are most of them.
    pub fullest: Vec<Option<u32>>,
    pub most_crowded: Vec<Option<u32>>,
    pub most_blocks: usize,
    /// Two thirds of the blocks that requests get are no larger than this.
    pub usual_size: Option<u64>,
    /// The largest request that failed.
    pub refused: u64,
    pub mappings: PageMappings,
}

#[derive(Clone, Default)]
pub struct SegmentExtent {
    /// The most that it spans.
    pub extent: u64,
    /// No buffer ever lies beyond this.
    pub used: u64,
    /// The offsets at which a buffer ever starts or ends.
    pub borders: BTreeSet<u64>,
}

fn key(heap: &Heap, segment: SegmentId) -> Option<u32> {
    (!matches!(heap[segment].backing, Backing::Plan { .. })).then_some(heap[segment].number)
}

impl RunExtents {
    /// Of the steps up to `end`. `None` if those are too many, or have too many segments.
    pub fn of(setup: &Setup, lane: &Lane, end: usize) -> Option<Self> {
        let workload = &*setup.workload;
        if end > MAX_STEPS {
            return None;
        }
        let mut sim = setup.start(&lane.placer).ok()?.placing_only();
        let mut extents = Self::default();
        let heap = sim.heap();
        for block in heap.blocks().filter(|&block| heap[block].state.is_busy()) {
            extents.note_buffer(heap, block);
        }
        let mut most_held = 0;
        let mut sizes = Vec::new();
        loop {
            let heap = sim.heap();
            if heap.segments().len() > MAX_SEGMENTS {
                return None;
            }
            extents.most_blocks = extents.most_blocks.max(heap.block_count());
            let has_grown = lane.history.flags(sim.position).has(StepFlags::RESERVE);
            if has_grown || sim.position == 0 || sim.properties().plans {
                extents.note_segments(&sim, &mut most_held);
            }
            if has_grown || lane.history.flags(sim.position).has(StepFlags::RELEASE) || sim.position == 0 {
                extents.mappings.see(heap, sim.position);
            }
            if let Some(StepFailure::Allocator(AllocError::OutOfMemory { size, .. })) = sim.failure {
                extents.refused = extents.refused.max(size);
            }
            if let Some(&ProgramHalt::Wrong { block, .. }) = sim.halt()
                && let Some(reach) = extents.segments.get_mut(&Some(block.segment))
            {
                // No fold may hide it.
                reach.used = reach.used.max(block.end().min(reach.extent));
                reach.borders.extend([block.offset, block.end()].map(|offset| offset.min(reach.extent)));
            }
            if let Some(block) = sim.placed(workload) {
                extents.note_buffer(heap, block);
                sizes.push(heap[block].size.max(1));
            } else if sim.failure.is_none() && workload.last_oom() == sim.position.checked_sub(1) && sim.position > 0 {
                // The request that the job failed at is freed at once, and no fold may hide where it went.
                extents.segments.values_mut().for_each(|reach| reach.used = reach.extent);
            }
            if sim.position == end {
                sizes.sort_unstable();
                extents.usual_size = sizes.get(sizes.len() * 2 / 3).copied();
                return Some(extents);
            }
            sim.step(&workload.steps);
        }
    }

    pub fn reach(&self, heap: &Heap, segment: SegmentId) -> Option<&SegmentExtent> {
        self.segments.get(&key(heap, segment))
    }

    fn note_buffer(&mut self, heap: &Heap, block: BlockId) {
        let span = heap.span(block);
        let reach = self.segments.entry(key(heap, heap[block].segment)).or_default();
        reach.used = reach.used.max(span.offset + span.size);
        reach.extent = reach.extent.max(reach.used);
        reach.borders.extend([span.offset, span.offset + span.size]);
    }

    fn note_segments(&mut self, sim: &Simulator, most_held: &mut u64) {
        let heap = sim.heap();
        for id in heap.segments() {
            let last = &heap[heap[id].last];
            let end = if last.state == State::Unmapped { last.address } else { last.end() };
            let reach = self.segments.entry(key(heap, id)).or_default();
            reach.extent = reach.extent.max(end - heap[id].address);
        }
        if heap.segments().len() >= self.most_crowded.len() {
            self.most_crowded = heap.segments().map(|id| key(heap, id)).collect();
        }
        let held = sim.reserved().max(sim.planned().unwrap_or(0));
        if held >= *most_held {
            *most_held = held;
            self.fullest = heap.segments().map(|id| key(heap, id)).collect();
        }
    }
}
