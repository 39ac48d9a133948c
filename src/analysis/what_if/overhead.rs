//! What an allocator held at its peak beyond the bytes that were asked for.

use serde::Serialize;

use crate::engine::Simulator;

/// The parts add up to the most that it held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Overhead {
    pub live: u64,
    /// Inside blocks: rounding, and rests that were not split off.
    pub padding: u64,
    /// Free or stranded bytes that share a segment with live ones. In a pool, only those under the high-water mark.
    pub holes: u64,
    /// Segments that are wholly free, an arena's unused end, and a plan's old buffer while it is copied.
    pub idle: u64,
}

/// Finds the peak: of the moments at which most is held, the one with the most live.
#[derive(Default)]
pub struct PeakTracker {
    held: u64,
    requested: u64,
    then: Overhead,
}

impl PeakTracker {
    #[inline]
    pub fn see(&mut self, sim: &Simulator) {
        let high_water = sim.high_water();
        let held = high_water.unwrap_or(sim.reserved());
        let heap = sim.heap();
        if (held, heap.requested_bytes()) <= (self.held, self.requested) {
            return;
        }
        self.held = held;
        self.requested = heap.requested_bytes();
        let padding = sim.internal_waste();
        // A stream's scratch is live too, but lies outside any pool or plan.
        let live = if high_water.is_some() { self.requested } else { heap.busy_bytes() - padding };
        let tail = sim.markers().tail.map_or(0, |tail| heap[tail].size);
        let idle = if high_water.is_some() { 0 } else { heap.idle_bytes() + tail };
        self.then = Overhead { live, padding, holes: held.saturating_sub(live + padding + idle), idle };
    }

    /// `footprint` can be more than any step ended with, by what was held only in the middle of one.
    pub fn overhead(&self, footprint: u64) -> Overhead {
        Overhead { idle: self.then.idle + footprint.saturating_sub(self.held), ..self.then }
    }
}
