use anyhow::{Result, bail};

use super::input::Input;
use super::output::{Format, show, with_progress};
use crate::analysis::tune;
use crate::report;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn main(Arguments { input, format }: &Arguments) -> Result<()> {
    let (workload, budget) = input.read_one()?;
    if !workload.steps.iter().any(|step| step.request().is_some()) {
        bail!("{}: there are no requests to replay; `vramscope record` gets a snapshot with a history", input.name());
    }
    let found = with_progress(|progress| tune(&workload, budget, progress))?;
    Ok(show(*format, || report::tuning(&found, &workload), || report::json::tuning(&found, &workload))?)
}
