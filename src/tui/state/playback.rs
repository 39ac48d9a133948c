//! Playing a run at a speed.

use std::time::Duration;

use super::{Revision, Way};
use crate::engine::StepFlags;

/// Steps a second.
const SPEEDS: [usize; 9] = [1, 2, 4, 10, 30, 100, 1_000, 10_000, 100_000];
/// Up to this speed, play shows each stage of each step.
const MAX_STAGED: usize = 2;
const FRAMES_PER_SECOND: usize = 30;

#[derive(Clone, Copy, Debug)]
pub struct Playback {
    pub is_playing: bool,
    /// An index into [`SPEEDS`].
    speed: usize,
}

impl Playback {
    pub fn for_steps(steps: usize) -> Self {
        Self { is_playing: false, speed: if steps <= 200 { 1 } else { 4 } }
    }

    pub fn steps_per_second(self) -> usize {
        SPEEDS[self.speed]
    }

    pub(super) fn change_speed(&mut self, way: Way) {
        self.speed = self.speed.saturating_add_signed(way.sign()).min(SPEEDS.len() - 1);
    }

    pub(super) fn shows_stages(self) -> bool {
        self.steps_per_second() <= MAX_STAGED
    }

    /// How long the present frame stays, in play. At speeds that the eye can follow, a split or a merge stays longer.
    pub(super) fn dwell(self, revision: &Revision) -> Option<Duration> {
        let speed = self.steps_per_second();
        let is_eventful =
            revision.lane().history.flags(revision.position()).has(StepFlags::SPLIT.with(StepFlags::MERGE));
        let extra = match speed {
            _ if revision.stage().is_some() => 0,
            ..=4 if is_eventful => 500,
            ..=FRAMES_PER_SECOND if is_eventful => 200,
            _ => 0,
        };
        self.is_playing.then(|| Duration::from_millis(1000 / speed.min(FRAMES_PER_SECOND) as u64 + extra))
    }

    /// Where the next frame is. It never skips an OOM.
    pub(super) fn next_position(self, revision: &Revision) -> usize {
        let from = revision.position();
        let last = (from + self.steps_per_second().div_ceil(FRAMES_PER_SECOND)).min(revision.run().end());
        (from + 1..=last).find(|&position| is_oom(revision, position)).unwrap_or(last)
    }

    /// Play stops at the end, at an OOM and at a question.
    pub(super) fn stop_if_due(&mut self, revision: &Revision) {
        let run = revision.run();
        let is_due = run.position() == run.end() || is_oom(revision, run.position()) || revision.question().is_some();
        if is_due && revision.stage().is_none() {
            self.is_playing = false;
        }
    }
}

fn is_oom(revision: &Revision, position: usize) -> bool {
    revision.lane().history.flags(position).has(StepFlags::OOM)
}
