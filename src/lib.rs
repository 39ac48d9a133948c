//! A terminal debugger for GPU memory allocators.
//!
//! The interface is the command line and its JSON, so the only public item is [`main`].
//! Each module uses only those before it in this list; `docs/architecture.md` says more.
//!
//! `base`, `plan`, `workload`, `format`, `device`, `heap`, `alloc`, `launch`, `job`, `edit`, `engine`, `stage`, `analysis`, `ranks`,
//! `report`, `sandbox`, `record`, `dry_run`, `tui`, `cli`

mod alloc;
mod analysis;
mod base;
mod cli;
mod device;
mod dry_run;
mod edit;
mod engine;
mod format;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod heap;
mod job;
mod launch;
mod plan;
mod ranks;
mod record;
mod report;
mod sandbox;
mod stage;
mod tui;
mod workload;

/// What the benchmark needs. It is outside the promise that public items keep working.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::alloc::{ALLOCATORS, Event, Spec};
    pub use crate::analysis::plan;
    pub use crate::base::{Bytes, Count, GIB, KIB, Progress, cores, parse_size};
    pub use crate::device::Budget;
    pub use crate::engine::{Placer, Setup, Simulator, reader};
    pub use crate::format::Limits;
    pub use crate::format::scenario::write as write_scenario;
    pub use crate::heap::State;
    pub use crate::plan::PlanGoal;
    pub use crate::tui::{Inspector, Preferences};
    pub use crate::workload::{BufferId, Request, Step, Workload};
}

/// Runs the program on the process's own arguments.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
