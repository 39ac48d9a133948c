//! What the real card has told of the run that it follows.

use std::collections::BTreeMap;

use crate::engine::GpuMeasurement;

#[derive(Default)]
pub struct CardReadings {
    /// Set while a card follows the run.
    status: Option<CardStatus>,
    /// By position, for each lane.
    measured: BTreeMap<usize, Vec<GpuMeasurement>>,
}

pub struct CardStatus {
    pub name: String,
    /// As the driver reports it.
    pub free: u64,
}

pub enum CardNews {
    Status(CardStatus),
    Measured {
        position: usize,
        lanes: Vec<GpuMeasurement>,
    },
    /// The steps after the first `kept` are no longer the run's.
    Forked {
        kept: usize,
    },
    /// The card follows no more, and what the user should be told of that.
    Stopped(Option<String>),
    /// There is another run now, or none.
    Released,
}

impl CardReadings {
    pub fn status(&self) -> Option<&CardStatus> {
        self.status.as_ref()
    }

    pub fn measured(&self, position: usize, lane: usize) -> Option<&GpuMeasurement> {
        self.measured.get(&position)?.get(lane)
    }

    /// Returns a warning for the user, if the news holds one.
    pub(super) fn hear(&mut self, news: CardNews) -> Option<String> {
        match news {
            CardNews::Status(status) => self.status = Some(status),
            CardNews::Measured { position, lanes } => _ = self.measured.insert(position, lanes),
            CardNews::Forked { kept } => _ = self.measured.split_off(&(kept + 1)),
            CardNews::Released => *self = Self::default(),
            CardNews::Stopped(warning) => {
                self.status = None;
                return warning;
            }
        }
        None
    }
}
