//! A terminal debugger for GPU memory allocators.
//!
//! The interface is the command line and its JSON, so the only public item is [`main`].
//! Each module uses only those before it in this list; `docs/architecture.md` says more.
//!
//! `base`, `workload`, `format`, `device`, `heap`, `alloc`, `launch`, `engine`, `analysis`, `report`, `record`, `tui`, `cli`

mod alloc;
mod analysis;
mod base;
mod cli;
mod device;
mod engine;
mod format;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod heap;
mod launch;
mod record;
mod report;
mod tui;
mod workload;

/// Runs the program on the process's own arguments.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
