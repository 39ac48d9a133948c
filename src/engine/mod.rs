//! Runs a workload on one or more allocators: step, seek and fork.

mod card;
mod expect;
mod follower;
mod history;
mod lane;
mod machine;
mod replay;
mod run;
mod subject;

pub use card::DeviceChoice;
pub use expect::{Check, checks};
pub use follower::{Follower, Measured};
pub use history::{Flags, Sample};
pub use lane::Lane;
pub use machine::{Failure, Machine};
pub use run::Run;
pub use subject::{Subject, budget_for, recorded_spec};

use crate::base::Cancelled;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An allocator cannot be set up on this device.
    #[error("{0}")]
    Start(String),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

#[cfg(test)]
mod tests;
