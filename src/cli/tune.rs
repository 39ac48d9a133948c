//! `vramscope tune`: a search of an allocator's settings.

use anyhow::{Context, Result, ensure};

use super::input::Input;
use super::output::{Format, remark, show, with_progress};
use crate::alloc::USUALLY_TUNED;
use crate::analysis::tune;
use crate::report::{self, Tone};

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
        "a program has no settings for `tune` to search; `compare` ranks it beside others"
    );
    let setup = input.setup()?;
    input.warn_of_other_allocators("tune", &setup);
    if let Some(spec) = input.flags.specs().first().filter(|spec| spec.tunables().is_none()) {
        let tuned = USUALLY_TUNED.name;
        remark(&[Tone::Warning.says(format!("warning: {spec} has no settings to search, so these are {tuned}'s."))]);
    }
    let found = with_progress(|progress| tune(&setup, progress)).with_context(|| input.name())?;
    let workload = &setup.workload;
    let text = report::tuning(&found, workload);
    Ok(show(*format, || report::spaced([text.table, text.conclusion]), || report::json::tuning(&found, workload))?)
}
