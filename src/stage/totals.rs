//! The figures of a heap, which in the middle of a step no machine has.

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
    pub fn of(machine: &Simulator) -> Self {
        let heap = machine.heap();
        Self {
            reserved: machine.reserved(),
            used: heap.bytes(State::Used),
            pending: heap.bytes(State::Pending),
            stranded: heap.bytes(State::Stranded),
            free: heap.bytes(State::Free),
            free_blocks: machine.free_blocks(),
            largest_free: machine.largest_free(),
            wasted_inside: machine.internal_waste(),
        }
    }

    /// `reserved` is what was before the step.
    pub fn midway(still: &StageView, reserved: u64) -> Self {
        let mut totals = Self { reserved, ..Self::default() };
        for event in still.events {
            totals.reserved = match *event {
                Event::Reserve { size, .. } => totals.reserved.saturating_add(size),
                Event::Map { block } => totals.reserved.saturating_add(block.size),
                Event::Release { size, .. } => totals.reserved.saturating_sub(size),
                Event::Unmap { block } => totals.reserved.saturating_sub(block.size),
                _ => continue,
            };
        }
        for piece in still.now.tracts.iter().flat_map(|tract| &tract.pieces) {
            totals.wasted_inside += piece.tenant.map_or(0, |tenant| piece.size.saturating_sub(tenant.requested));
            match piece.state {
                State::Used => totals.used += piece.size,
                State::Pending => totals.pending += piece.size,
                State::Stranded => totals.stranded += piece.size,
                State::Unmapped => {}
                State::Free => {
                    totals.free += piece.size;
                    totals.free_blocks += 1;
                    totals.largest_free = totals.largest_free.max(piece.size);
                }
            }
        }
        totals
    }

    pub fn busy(self) -> u64 {
        self.used + self.pending
    }
}
