//! What a live file has beside its events: the time, and the gaps.

use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub struct LiveInfo {
    /// One for each line that has events, in order.
    pub ticks: Vec<LiveTimestamp>,
    /// Events that only lead from one exact heap to the next. What really happened there is unknown. A gap may be empty.
    pub gaps: Vec<Range<usize>>,
    /// Up to this position the gaps are from thinning, which keeps a long run's file small.
    pub thinned_until: usize,
    /// The time of that position, if anything was thinned.
    pub thinned_at: Option<f64>,
    /// The time of the last line, with or without events.
    pub last_seen: f64,
    /// When we saw that line come, by our own clock, if we did.
    pub heard_at: Option<f64>,
    /// Whether the process said that it was ending.
    pub has_ended: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct LiveTimestamp {
    /// How many events there were by then.
    pub position: usize,
    /// Seconds since 1970.
    pub time: f64,
    /// How many steps its optimizers had taken.
    pub optimizer_steps: usize,
}

impl LiveInfo {
    /// When the job last had news, unless it has said that it ended.
    pub fn running_at(&self) -> Option<f64> {
        (!self.has_ended).then_some(self.heard_at.unwrap_or(self.last_seen))
    }

    fn tick_at(&self, position: usize) -> Option<&LiveTimestamp> {
        self.ticks.get(self.ticks.partition_point(|tick| tick.position < position))
    }

    /// The time of the line that has the event before `position`.
    pub fn time_at(&self, position: usize) -> Option<f64> {
        self.tick_at(position).map(|tick| tick.time)
    }

    /// How many lines with events the second of these steps is after the first. One past the end counts as the last.
    pub fn lines_between(&self, first: usize, second: usize) -> usize {
        let line = |step: usize| self.ticks.partition_point(|tick| tick.position <= step);
        line(second).min(self.ticks.len().saturating_sub(1)).saturating_sub(line(first))
    }

    pub fn position_at(&self, time: f64) -> usize {
        self.ticks[..self.ticks.partition_point(|tick| tick.time <= time)].last().map_or(0, |tick| tick.position)
    }

    pub fn optimizer_steps_in(&self, steps: Range<usize>) -> usize {
        let by = |position: usize| self.tick_at(position).or(self.ticks.last()).map_or(0, |tick| tick.optimizer_steps);
        by(steps.end).saturating_sub(if steps.start == 0 { 0 } else { by(steps.start) })
    }

    /// How many times the recorder has lost events.
    pub fn losses(&self) -> usize {
        self.gaps.iter().filter(|gap| self.thinned_until == 0 || gap.end > self.thinned_until).count()
    }

    /// Whether a gap is among these steps.
    pub fn has_gap_in(&self, steps: Range<usize>) -> bool {
        self.gaps.get(self.gaps.partition_point(|gap| gap.end <= steps.start)).is_some_and(|gap| gap.start < steps.end)
    }

    /// The runs of real events between the gaps, among the first `count` steps.
    pub fn stretches(&self, count: usize) -> Vec<Range<usize>> {
        let starts = [0].into_iter().chain(self.gaps.iter().map(|gap| gap.end));
        let ends = self.gaps.iter().map(|gap| gap.start.min(count)).chain([count]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|range| !range.is_empty()).collect()
    }

    /// For a fork, whose steps from there on are the user's.
    pub fn cut_gaps_at(&mut self, position: usize) {
        self.gaps.retain(|gap| gap.start < position);
        if let Some(last) = self.gaps.last_mut() {
            last.end = last.end.min(position);
        }
        self.thinned_until = self.thinned_until.min(position);
    }

    /// For one stretch, as a trace of its own.
    pub fn within(&self, steps: Range<usize>) -> Self {
        let own = self.ticks.iter().filter(|tick| tick.position > steps.start && tick.position <= steps.end);
        let ticks = own.map(|tick| LiveTimestamp { position: tick.position - steps.start, ..*tick }).collect();
        Self { ticks, gaps: Vec::new(), thinned_until: 0, thinned_at: None, ..*self }
    }
}
