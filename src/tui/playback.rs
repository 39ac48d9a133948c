//! Playing a run at a speed.

use std::time::Duration;

use super::command::Way;
use super::session::Session;
use crate::engine::StepFlags;

/// Steps a second.
const SPEEDS: [usize; 9] = [1, 2, 4, 10, 30, 100, 1_000, 10_000, 100_000];
const FRAMES_PER_SECOND: usize = 30;

#[derive(Clone, Copy, Debug)]
pub struct Playback {
    pub is_playing: bool,
    speed: usize,
}

impl Playback {
    pub fn for_steps(steps: usize) -> Self {
        Self { is_playing: false, speed: if steps <= 200 { 1 } else { 4 } }
    }

    pub fn steps_per_second(self) -> usize {
        SPEEDS[self.speed]
    }

    pub fn change_speed(&mut self, way: Way) {
        self.speed = self.speed.saturating_add_signed(way.sign()).min(SPEEDS.len() - 1);
    }
}

impl Session {
    /// How long the present frame stays, in play. At speeds that the eye can follow, a split or a merge stays longer.
    pub fn dwell(&self) -> Option<Duration> {
        let speed = self.playback.steps_per_second();
        let is_eventful = self.lane().history.flags(self.run.position()).has(StepFlags::SPLIT.with(StepFlags::MERGE));
        let extra = match speed {
            ..=4 if is_eventful => 500,
            ..=FRAMES_PER_SECOND if is_eventful => 200,
            _ => 0,
        };
        self.playback.is_playing.then(|| Duration::from_millis(1000 / speed.min(FRAMES_PER_SECOND) as u64 + extra))
    }

    /// Play stops at the end, at an OOM and at a question.
    pub fn play_on(&mut self) {
        let (from, stride) = (self.run.position(), self.playback.steps_per_second().div_ceil(FRAMES_PER_SECOND));
        let last = (from + stride).min(self.run.steps());
        let oom = (from + 1..=last).find(|&position| self.lane().history.flags(position).has(StepFlags::OOM));
        self.seek(oom.unwrap_or(last));
        self.playback.is_playing = oom.is_none() && last < self.run.steps() && self.question().is_none();
    }
}
