//! `vramscope tune`: a search of an allocator's settings.

use anyhow::{Context, Result, ensure};

use super::BadUsage;
use super::input::Input;
use super::output::{Format, remark, show, with_progress};
use crate::analysis::tune;
use crate::report;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub input: Input,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn main(Arguments { input, format }: &Arguments) -> Result<()> {
    ensure!(
        !input.flags.has_program(),
        BadUsage("a program has no settings for `tune` to search; `compare` ranks it beside others".into())
    );
    let setup = input.setup_of_one()?;
    input.flags.warn_of_other_allocators("tune", &input.file, &setup);
    if !input.flags.specs().is_empty() || !setup.workload.evidence.is_recorded() {
        remark(report::borrowed_settings(&setup).as_slice());
    }
    let found = with_progress(|progress| tune(&setup, progress)).with_context(|| input.name())?;
    let workload = &setup.workload;
    let text = report::tuning(&found, workload);
    Ok(show(*format, || report::spaced([text.table, text.conclusion]), || report::json::tuning(&found, workload))?)
}
