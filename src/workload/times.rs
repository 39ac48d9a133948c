//! When each event of a trace happened, to the millisecond.

use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub struct EventTimes {
    /// One for each event whose millisecond is not that of the event before, in order. That is a small part of a long trace.
    stamps: Vec<EventStamp>,
    /// The earliest of its file, in microseconds since 1970.
    earliest: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
struct EventStamp {
    event: u32,
    /// It wraps, and only differences mean anything.
    milliseconds: u32,
}

impl EventTimes {
    /// Events must be noted in order.
    #[inline]
    pub fn note(&mut self, event: usize, microseconds: u64) {
        self.earliest = Some(self.earliest.map_or(microseconds, |earliest| earliest.min(microseconds)));
        self.push(event, (microseconds / 1000) as u32);
    }

    #[inline]
    fn push(&mut self, event: usize, milliseconds: u32) {
        if self.stamps.last().is_none_or(|last| last.milliseconds != milliseconds) {
            self.stamps.push(EventStamp { event: event as u32, milliseconds });
        }
    }

    /// The times of some runs of these events, as one trace.
    pub fn of_runs(&self, runs: &[Range<usize>]) -> Self {
        let mut times = Self { earliest: self.earliest, ..Self::default() };
        let mut count = 0;
        for run in runs {
            let first = self.stamps_until(run.start).saturating_sub(1);
            for stamp in self.stamps[first..].iter().take_while(|stamp| (stamp.event as usize) < run.end) {
                times.push(count + (stamp.event as usize).saturating_sub(run.start), stamp.milliseconds);
            }
            count += run.len();
        }
        times
    }

    /// In seconds since 1970.
    pub fn earliest(&self) -> Option<f64> {
        Some(self.earliest? as f64 / 1e6)
    }

    fn stamps_until(&self, event: usize) -> usize {
        self.stamps.partition_point(|stamp| stamp.event as usize <= event)
    }

    /// Since the first event. `None` if the file has no times, or its clock was set back to before that.
    pub fn seconds_at(&self, event: usize) -> Option<f64> {
        let stamp = self.stamps[..self.stamps_until(event)].last()?;
        let elapsed = stamp.milliseconds.wrapping_sub(self.stamps[0].milliseconds) as i32;
        (elapsed >= 0).then(|| f64::from(elapsed) / 1000.0)
    }
}
