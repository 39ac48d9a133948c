//! The packing of each lane, found when it is first asked for.

use std::sync::{Arc, OnceLock};

use crate::analysis::{Packing, packing};
use crate::base::Progress;
use crate::engine::{EngineError, Setup};

/// Each takes a replay. One of up to this many steps fits in a frame, and a longer one is left to another thread.
const MAX_STEPS_AT_ONCE: usize = 100_000;

/// Its copies share what any of them finds.
#[derive(Clone)]
pub struct Packings {
    setup: Setup,
    found: Arc<[OnceLock<Result<Packing, String>>]>,
}

impl Packings {
    pub(super) fn of(setup: &Setup) -> Self {
        Self { setup: setup.clone(), found: setup.placers.iter().map(|_| OnceLock::new()).collect() }
    }

    pub(super) fn is_at_hand(&self, lane: usize) -> bool {
        self.setup.workload.steps.len() <= MAX_STEPS_AT_ONCE || self.found[lane].get().is_some()
    }

    /// The error says why it cannot be drawn now.
    pub fn get(&self, lane: usize) -> Result<&Packing, &str> {
        if self.is_at_hand(lane) {
            self.find(&[lane], &Progress::default());
        }
        self.found[lane]
            .get()
            .map_or(Err("Finding where each buffer goes…"), |found| found.as_ref().map_err(String::as_str))
    }

    pub fn find(&self, lanes: &[usize], progress: &Progress) {
        progress.begin("Drawing", (self.setup.workload.steps.len() * lanes.len()) as u64);
        for &lane in lanes.iter().filter(|&&lane| self.found[lane].get().is_none()) {
            match packing(&self.setup.only(lane), &self.setup.placers[lane], progress) {
                Err(EngineError::Cancelled(_)) => return,
                found => _ = self.found[lane].set(found.map_err(|error| error.to_string())),
            }
        }
    }
}
