use anyhow::Result;

use super::input::{Allocators, Input};
use super::output::{Format, show, with_progress};
use crate::alloc::Spec;
use crate::analysis::compare;
use crate::engine::recorded_spec;
use crate::report;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    allocators: Allocators,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn main(Arguments { input, allocators, format }: &Arguments) -> Result<()> {
    let (workload, budget) = input.read_one()?;
    let subjects = allocators.subjects(&workload);
    let specs = subjects
        .iter()
        .filter_map(|subject| subject.spec().cloned().or_else(|| workload.recording.as_deref().map(recorded_spec)));
    let specs: Vec<Spec> = specs.collect();
    let found = with_progress(|progress| compare(&workload, &specs, budget, progress))?;
    Ok(show(*format, || report::comparison(&found, &workload), || report::json::comparison(&found, &workload))?)
}
