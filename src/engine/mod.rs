//! Runs a workload on one or more allocators: step, seek and fork.

mod cache;
mod checkpoints;
mod choices;
mod copies;
mod device_choice;
mod expect;
mod history;
mod infer;
mod lane;
mod mirror;
mod open;
mod replay;
mod run;
mod setup;
mod shortage;
mod simulator;

pub use cache::{CacheHistory, CacheMiss, Flush};
#[cfg(any(test, fuzzing))]
pub use checkpoints::Checkpoint;
pub use choices::SetupChoices;
pub use device_choice::DeviceChoice;
pub use expect::{ExpectCheck, checks};
pub use history::{StepFlags, UsageSample, UsageSummary};
#[cfg(any(test, fuzzing))]
pub use infer::infer;
pub use lane::Lane;
pub use mirror::{GpuMeasurement, GpuMirror};
pub use open::{ONLY_MESSAGES, OpenedFile, open, reader};
pub use replay::OlderBlocks;
pub use run::Run;
pub use setup::{Placer, Setup, own_budget, recorded_spec};
pub use shortage::{FailedRequest, ProcessLimit, Shortage};
pub use simulator::{ProgramStop, Simulator, StepFailure};

use crate::base::Cancelled;

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    /// An allocator cannot be set up on this device.
    #[error("{0}")]
    Start(String),
    #[error("there is no GPU {asked} in this file; it has {known}")]
    NoSuchGpu { asked: u32, known: String },
    #[error("there is no dump {asked} in this file; they count from 1 to {count}")]
    NoSuchDump { asked: usize, count: usize },
    #[error(
        "a dump is one heap with no history, so what another setting would have done cannot be predicted from it. `vramscope explain` says what it shows"
    )]
    NoHistory,
    #[error("there are no requests to replay; `vramscope record` gets a snapshot with a history")]
    NoRequests,
    #[error("this live file has gaps where a replay needs events; the snapshot that `record` saves has none")]
    HasGaps,
    #[error("this has no requests, and so no lifetimes to pack; `vramscope record` gets a snapshot with a history")]
    NoLifetimes,
    #[error(transparent)]
    NoMatch(#[from] crate::edit::NoMatch),
    #[error(transparent)]
    Plan(#[from] crate::plan::PlanError),
    #[error("at step {}, {}", .0.step + 1, .0.halt)]
    Stopped(ProgramStop),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

#[cfg(test)]
mod tests;
