use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;

use super::input::{Allocators, Input};
use super::output::{Format, show, with_progress};
use crate::alloc::Spec;
use crate::analysis::shrink;
use crate::base::{Progress, count_of};
use crate::format::{Reader, scenario, write_atomically};
use crate::report::{Tone, annotate};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// Where to write the scenario
    #[arg(long, short, value_name = "OUT.ron")]
    output: PathBuf,
    /// Leave out the names of files, functions and buffers
    #[arg(long)]
    anonymous: bool,
    #[command(flatten)]
    allocators: Allocators,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn main(Arguments { input, output, anonymous, allocators, format }: &Arguments) -> Result<()> {
    let name = output.display();
    let is_input =
        output.canonicalize().is_ok_and(|output| input.file.canonicalize().is_ok_and(|input| input == output));
    ensure!(!is_input, "{name} is the input, and would be lost; name another file");
    let (workload, budget) = input.read_one()?;
    let subject = allocators.subjects(&workload).swap_remove(0).under(&workload, input.options.capacity);
    let shrunk =
        with_progress(|progress| shrink(&workload, &subject, budget, progress)).with_context(|| input.name())?;
    let text = scenario::write(&annotate(&shrunk, &workload, *anonymous));

    let reader = Reader { limits: input.options.limits(), progress: &Progress::default(), check_spec: Spec::check };
    let written = reader.read_bytes(text.as_bytes()).map_err(|fault| anyhow!(fault.message))?;
    ensure!(
        shrunk.is_reproduced_by(&written[0]),
        "the shrunk scenario does not end in the same OOM, so it is not written"
    );
    write_atomically(output, text.as_bytes()).with_context(|| format!("cannot write {name}"))?;

    let (before, after) = (shrunk.original.event + 1, written[0].steps.len());
    let told = format!(
        "{} became {}, which end in the same OOM. Open them with `vramscope {name}`.",
        count_of(before, workload.step_noun()),
        count_of(after, "step")
    );
    Ok(show(
        *format,
        || vec![Tone::Plain.says(told)],
        || json!({"output": name.to_string(), "events": before, "steps": after}),
    )?)
}
