//! Runs a workload on one or more allocators: step, seek and fork.

mod device_choice;
mod expect;
mod history;
mod lane;
mod machine;
mod mirror;
mod replay;
mod run;
mod subject;

pub use device_choice::DeviceChoice;
pub use expect::{Check, checks};
pub use history::{Sample, StepFlags};
pub use lane::Lane;
pub use machine::{Failure, Machine};
pub use mirror::{Measured, Mirror};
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
