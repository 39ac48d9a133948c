//! `vramscope shrink`: a short scenario that ends in the same OOM.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;

use super::input::Input;
use super::output::{Format, show, with_progress};
use crate::analysis::shrink;
use crate::base::{Progress, count_of, shell_word};
use crate::engine::reader;
use crate::format::{Output, scenario, write_atomically};
use crate::report::{Tone, annotate, file_argument};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub input: Input,
    /// Where to write the scenario
    #[arg(long, short, value_name = "OUT.ron")]
    output: PathBuf,
    /// Leave out the names of files, functions and buffers
    #[arg(long)]
    anonymous: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize)]
struct ShrunkJson {
    output: String,
    events: usize,
    steps: usize,
}

pub fn main(Arguments { input, output, anonymous, format }: &Arguments) -> Result<()> {
    let name = output.display();
    let check = || Output::Scenario.check(output, Some(&input.file)).with_context(|| format!("cannot write {name}"));
    check()?;
    let setup = input.setup_of_one()?;
    input.flags.warn_of_other_allocators("shrink", &input.file, &setup);
    let workload = &setup.workload;
    ensure!(
        !setup.first().spec(workload).knows_future(),
        "a plan changes with every step that is cut, so it cannot be shrunk"
    );
    let shrunk = with_progress(|progress| shrink(&setup, progress)).with_context(|| input.name())?;
    let text = scenario::write(&annotate(&shrunk, workload, *anonymous));

    let written = reader(input.flags.limits(), &Progress::default())
        .read_bytes(text.as_bytes())
        .map_err(|fault| anyhow!(fault.message))?;
    ensure!(
        shrunk.is_reproduced_by(&written.workloads[0]),
        "the shrunk scenario does not end in the same OOM, so it is not written"
    );
    // Shrinking takes a while, and something else may be there by now.
    check()?;
    write_atomically(output, text.as_bytes()).with_context(|| format!("cannot write {name}"))?;

    let before = shrunk.original.event + 1;
    let after = written.workloads[0].steps.len();
    let command = shrunk.program.as_ref().and_then(|program| program.command());
    let (flag, caveat) = match command {
        Some(command) => (format!(" --program {}", shell_word(command)), " The file leaves the program out."),
        None => (String::new(), ""),
    };
    let told = format!(
        "{} became {}, ending in the same OOM.{caveat} Open them with `vramscope {}{flag}`.",
        count_of(before, workload.step_noun()),
        count_of(after, "step"),
        shell_word(&file_argument(output))
    );
    Ok(show(
        *format,
        || vec![Tone::Plain.says(told)],
        || ShrunkJson { output: name.to_string(), events: before, steps: after },
    )?)
}
