//! The figures of a heap, which in the middle of a step no simulator has.

use super::StageView;
use crate::alloc::Event;
use crate::engine::Simulator;
use crate::heap::State;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeapViewTotals {
    pub reserved: u64,
    pub used: u64,
    pub pending: u64,
    pub stranded: u64,
    pub free: u64,
    pub free_blocks: usize,
    pub largest_free: u64,
    pub wasted_inside: u64,
}

impl HeapViewTotals {
    pub fn of(sim: &Simulator) -> Self {
        let heap = sim.heap();
        Self {
            reserved: sim.reserved(),
            used: heap.bytes(State::Used),
            pending: heap.bytes(State::Pending),
            stranded: heap.bytes(State::Stranded),
            free: heap.bytes(State::Free),
            free_blocks: sim.free_blocks(),
            largest_free: sim.largest_free(),
            wasted_inside: sim.internal_waste(),
        }
    }

    /// `reserved` is what was before the step.
    pub fn midway(stage_view: &StageView, reserved: u64) -> Self {
        let mut totals = Self { reserved, ..Self::default() };
        for event in stage_view.events {
            totals.reserved = match *event {
                Event::Reserve { size, .. } => totals.reserved.saturating_add(size),
                Event::Map { block } => totals.reserved.saturating_add(block.size),
                Event::Release { size, .. } => totals.reserved.saturating_sub(size),
                Event::Unmap { block } => totals.reserved.saturating_sub(block.size),
                _ => continue,
            };
        }
        for block_view in stage_view.now.segments.iter().flat_map(|segment| &segment.blocks) {
            totals.wasted_inside +=
                block_view.allocation.map_or(0, |allocation| block_view.size.saturating_sub(allocation.requested));
            match block_view.state {
                State::Used => totals.used += block_view.size,
                State::Pending => totals.pending += block_view.size,
                State::Stranded => totals.stranded += block_view.size,
                State::Unmapped => {}
                State::Free => {
                    totals.free += block_view.size;
                    totals.free_blocks += 1;
                    totals.largest_free = totals.largest_free.max(block_view.size);
                }
            }
        }
        totals
    }

    pub fn busy(self) -> u64 {
        self.used + self.pending
    }
}
