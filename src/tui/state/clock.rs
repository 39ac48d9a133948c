//! The time axis of a packing: a file's own time if it has one, and else the position.

use std::ops::Range;

use crate::workload::Workload;

#[derive(Clone, Default)]
pub struct TimeAxis {
    /// The file's earliest time, from which the others count.
    origin: i128,
    /// For each position, and one more. Empty if the position is the time.
    times: Vec<f64>,
    steps: usize,
}

impl TimeAxis {
    pub fn of(workload: &Workload) -> Self {
        let mut clock = Self { steps: workload.steps.len(), ..Self::default() };
        let Some(schedule) = workload.schedule() else { return clock };
        let Some(origin) = schedule.time_of(&workload.steps[0]) else { return clock };
        clock.origin = origin;
        let mut time = 0.0;
        clock.times.push(time);
        for step in &workload.steps {
            time = schedule.time_of(step).map_or(time, |own| (own - origin) as f64);
            clock.times.push(time);
        }
        clock.times.push(time);
        clock
    }

    pub fn origin(&self) -> i128 {
        self.origin
    }

    #[inline]
    pub fn time(&self, position: usize) -> f64 {
        self.times.get(position).copied().unwrap_or(position as f64)
    }

    /// Those that have a time.
    pub fn positions(&self) -> Range<usize> {
        0..self.steps + 2
    }

    pub fn end(&self) -> f64 {
        self.time(self.steps + 1)
    }

    /// The last one that is not after a time.
    pub fn position(&self, time: f64) -> usize {
        let position = match self.times.is_empty() {
            true => time as usize,
            false => self.times.partition_point(|&own| own <= time).saturating_sub(1),
        };
        position.min(self.steps)
    }
}
