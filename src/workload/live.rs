//! What a live file has beside its events: the time, and the gaps.

use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub struct Live {
    /// One for each look that found new events, in order.
    pub ticks: Vec<Tick>,
    /// Events that only lead from one exact heap to the next. What really happened there is unknown.
    pub gaps: Vec<Range<usize>>,
    /// The time of the last look, with or without events.
    pub last_seen: f64,
    /// Whether the process said that it was ending.
    pub has_ended: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Tick {
    /// How many events there were by then.
    pub position: usize,
    /// Seconds since 1970.
    pub time: f64,
}

impl Live {
    /// The time of the last look, unless the job has said that it ended.
    pub fn running_at(&self) -> Option<f64> {
        (!self.has_ended).then_some(self.last_seen)
    }

    /// The time of the look that found the event before `position`.
    pub fn time_at(&self, position: usize) -> Option<f64> {
        self.ticks.get(self.ticks.partition_point(|tick| tick.position < position)).map(|tick| tick.time)
    }

    pub fn position_at(&self, time: f64) -> usize {
        self.ticks[..self.ticks.partition_point(|tick| tick.time <= time)].last().map_or(0, |tick| tick.position)
    }

    /// Whether any of these steps is in a gap.
    pub fn has_gap_in(&self, steps: Range<usize>) -> bool {
        self.gaps.get(self.gaps.partition_point(|gap| gap.end <= steps.start)).is_some_and(|gap| gap.start < steps.end)
    }
}
