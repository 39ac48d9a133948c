//! Tells every thread when to end.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::base::Progress;

pub struct Deadline<'a> {
    pub started: Instant,
    time: Duration,
    pub progress: &'a Progress,
    pub is_solved: AtomicBool,
}

impl<'a> Deadline<'a> {
    pub fn after(time: Duration, progress: &'a Progress) -> Self {
        progress.begin("Packing", time.as_millis().try_into().unwrap_or(u64::MAX));
        Self { started: Instant::now(), time, progress, is_solved: AtomicBool::new(false) }
    }

    pub fn is_due(&self) -> bool {
        let taken = self.started.elapsed();
        self.progress.reach(taken.as_millis() as u64).is_err() || taken >= self.time || self.is_solved.load(Relaxed)
    }
}
