//! `vramscope plan`: the best packing of a file's lifetimes.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};

use super::CHECK_FAILED;
use super::input::LimitFlags;
use super::output::{Format, show, until_interrupted, with_progress};
use crate::analysis::{Feasibility, plan};
use crate::base::{cores, parse_seconds, shell_word};
use crate::engine::{self, Setup, SetupChoices};
use crate::format::{Output, minimalloc, write_atomically};
use crate::plan::PlanGoal;
use crate::report::{self, Paragraph, Tone, file_argument, json};
use crate::workload::Capacity;

#[derive(clap::Args)]
pub struct Arguments {
    /// A MiniMalloc CSV, a .tflite model, a scenario or a trace; `-` for standard input; or a built-in name
    pub file: PathBuf,
    /// Stop as soon as a packing fits in this. If none does, the exit status is 3
    #[arg(long, value_name = "SIZE", value_parser = Capacity::parse)]
    capacity: Option<Capacity>,
    /// Give the best so far after this long, or at Ctrl-C
    #[arg(long, value_name = "N", default_value = "10", value_parser = parse_seconds)]
    seconds: Duration,
    /// The most cores to use on a hard problem [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    threads: Option<u32>,
    /// Write the plan as MiniMalloc's CSV, with offsets
    #[arg(long, short, value_name = "OUT.csv")]
    output: Option<PathBuf>,
    /// Which GPU of a snapshot [default: the one that ran out of memory, or the fullest]
    #[arg(long, value_name = "N")]
    gpu: Option<u32>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    limits: LimitFlags,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { file, output, .. } = arguments;
    let name = || file.display().to_string();
    let cannot_write = |output: &PathBuf| format!("cannot write {}", output.display());
    if let Some(output) = output {
        Output::Plan.check(output, Some(file)).with_context(|| cannot_write(output))?;
    }
    let gpus = with_progress(|progress| engine::open(file, arguments.limits.limits(), progress))?;
    let setup = Setup::new(&gpus, &SetupChoices { gpu: arguments.gpu, ..SetupChoices::default() });
    let setup = setup.and_then(|setup| setup.without_gaps()).with_context(name)?;
    let workload = &*setup.workload;
    let goal = PlanGoal {
        capacity: arguments.capacity.and_then(|capacity| capacity.0),
        time: arguments.seconds,
        threads: arguments.threads.map_or(usize::MAX, |threads| threads as usize).min(cores()),
    };
    let found =
        with_progress(|progress| until_interrupted(progress, || plan(workload, goal, progress)))?.with_context(name)?;
    if let Some(output) = output {
        let text = minimalloc::write(found.buffers.iter().map(|buffer| (&*buffer.id, buffer.entry)))?;
        // The search takes a while, and something else may be there by now.
        let written = Output::Plan.check(output, Some(file)).and_then(|()| write_atomically(output, &text));
        written.with_context(|| cannot_write(output))?;
    }
    let next = vec![next_step(arguments, &setup)];
    show(arguments.format, || report::planning(&found, workload, next), || json::planning(&found, workload))?;
    Ok(match found.feasibility() {
        None | Some(Feasibility::Fits) => ExitCode::SUCCESS,
        Some(Feasibility::CannotFit | Feasibility::Unknown) => CHECK_FAILED.into(),
    })
}

fn next_step(Arguments { file, output, .. }: &Arguments, setup: &Setup) -> Paragraph {
    let opening = |file: &PathBuf| format!("vramscope {}", shell_word(&file_argument(file)));
    if let Some(output) = output {
        return Tone::Good.says(format!("The plan is in {}. To see it: `{}`", output.display(), opening(output)));
    }
    let mut words = [vec![opening(file)], setup.flags()].concat();
    if !setup.has_plan() {
        words.push("--plan".into());
    }
    Tone::Dim.says(format!("To see it: `{}`. To keep it, add `-o plan.csv` here.", words.join(" ")))
}
