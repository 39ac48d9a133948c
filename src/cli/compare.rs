//! `vramscope compare`: the same requests on several allocators.

use anyhow::{Context, Result};

use super::input::Input;
use super::output::{Format, show, with_progress};
use crate::analysis::compare;
use crate::report;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub input: Input,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn main(Arguments { input, format }: &Arguments) -> Result<()> {
    let setup = input.setup()?;
    let found = with_progress(|progress| compare(&setup, progress)).with_context(|| input.name())?;
    let workload = &setup.workload;
    Ok(show(*format, || report::comparison(&found, workload), || report::json::comparison(&found, workload))?)
}
