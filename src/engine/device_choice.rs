//! Decides whether a run uses the real GPU, which may be busy with someone's job.

use super::Setup;
use crate::base::Bytes;
use crate::device::{Cuda, DeviceError};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum DeviceChoice {
    /// The GPU, if there is one and the run fits in half of its free memory
    #[default]
    Auto,
    /// The simulated device
    Sim,
    /// The first GPU
    Cuda,
}

/// Why a run is on the simulator alone.
#[derive(Debug, thiserror::Error)]
pub enum NoCard {
    #[error("the simulator was asked for")]
    NotAsked,
    #[error("a recorded run is never put on a GPU")]
    Recorded,
    #[error("the run may need over half of the GPU's free {}", Bytes(*.0))]
    TooLarge(u64),
    #[error(transparent)]
    Device(#[from] DeviceError),
}

impl NoCard {
    /// Whether someone with a GPU would wonder.
    pub fn is_worth_telling(&self) -> bool {
        !matches!(self, Self::NotAsked | Self::Recorded | Self::Device(DeviceError::NoDriver))
    }
}

impl DeviceChoice {
    pub fn open(self, setup: &Setup) -> Result<Cuda, NoCard> {
        match self {
            Self::Sim => return Err(NoCard::NotAsked),
            _ if setup.workload.evidence.is_recorded() => return Err(NoCard::Recorded),
            _ => {}
        }
        let cuda = Cuda::open()?;
        let free = cuda.free_memory()?;
        let fits = setup
            .budget
            .capacity
            .is_some_and(|capacity| capacity.saturating_mul(setup.placers.len() as u64) <= free / 2);
        if !fits && self != Self::Cuda {
            return Err(NoCard::TooLarge(free));
        }
        if maps_pages(setup) {
            cuda.try_pages()?;
        }
        if !setup.workload.captures().is_empty() {
            cuda.require_graphs()?;
        }
        Ok(cuda)
    }
}

fn maps_pages(setup: &Setup) -> bool {
    setup.placers.iter().any(|placer| setup.start(placer).is_ok_and(|sim| sim.properties().maps_pages))
}
