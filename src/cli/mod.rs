//! The command line. Each subcommand has a file.

mod compare;
mod diff;
mod diverted;
mod doctor;
mod dry_run;
mod explain;
mod fit;
mod help;
mod input;
mod inspect;
mod job_messages;
mod log;
mod output;
mod plan;
mod ranks;
mod record;
mod run;
mod shrink;
mod slides;
mod starter;
mod tune;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::alloc::ProgramHalt;
use crate::base::plain;
use crate::engine::{EngineError, ProgramStop};

/// The exit status when an `Expect`, `--verify`, `--fail-above`, `plan --capacity`, `doctor` or the check of a program's answers finds something.
const CHECK_FAILED: u8 = 3;

const EXAMPLES: &str = "\
Examples:
  vramscope                                          the lessons, a sandbox and an example OOM
  vramscope explain slurm-123.out                    a first answer, from the error message alone
  vramscope record -o oom.pickle -- python train.py  get a snapshot of any PyTorch job
  vramscope record --live -o run.pickle -- …         watch it while it runs
  vramscope explain oom.pickle                       why it ran out of memory
  vramscope tune oom.pickle                          the setting that cures it
  vramscope fit --values 2,4 -- python train.py {}   the largest batch that fits
  vramscope dry-run --card l4 -- python train.py     whether it fits a card, with no GPU
  vramscope oom.pickle                               step through it
  vramscope explain mock-oom                         try it on a snapshot from a mock driver

Exit status: 0 done (an OOM is a result), 1 error, 2 bad usage, 3 a check failed.";

const FIT_HELP: &str = "\
Given a program, this runs your training twice, for a few iterations each, and then kills all its processes. \
It prints each command first. What the program writes is thrown away. With --card it needs no GPU: the runs are dry runs, and one \
more at the answer confirms it.

Examples:
  vramscope fit --values 2,4 -- python train.py --batch {}
  vramscope fit --card a100-40gb --values 2,4 -- python train.py --batch {}
  vramscope fit 2=small.pickle 4=large.pickle --capacity 24GiB";

const DRY_RUN_HELP: &str = "\
Your own PyTorch runs, unchanged, on a stand-in for CUDA that computes nothing. What the program writes is thrown away, and it \
has no network. Its output goes to standard error. The exit status is 0 whether or not the job fits, and 1 if the program fails.

Examples:
  vramscope dry-run --card a100-40gb -- python train.py --batch 16
  vramscope dry-run --card h100 --iterations 3 -o run.pickle -- torchrun --nnodes 8 --nproc-per-node 8 train.py";

/// A debugger for GPU memory allocators: why a job ran out of memory, and what would fix it
#[derive(Parser)]
#[command(name = "vramscope", version, after_help = EXAMPLES, max_term_width = 110, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    inspect: inspect::Inspect,
    #[command(flatten)]
    log: log::LogFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Run a scenario and print every step
    #[command(after_help = "Example:\n  vramscope run merges --allocator torch --capacity 64MiB --verify")]
    Run(run::Arguments),
    /// Say why it failed, what the memory is, and which lines to blame
    #[command(after_help = "Example:\n  vramscope explain mock-oom")]
    Explain(explain::Arguments),
    /// Say what changed between the peaks of two runs
    #[command(after_help = "Example:\n  vramscope diff before.pickle after.pickle --fail-above 256MiB")]
    Diff(diff::Arguments),
    /// Rank allocators or settings on one workload, or on several
    #[command(
        after_help = "Examples:\n  vramscope compare mock-oom --allocator torch --allocator torch,expandable_segments:True\n  \
                      vramscope compare workloads --program 'python3 mine.py'"
    )]
    Compare(compare::Arguments),
    /// Find the allocator setting that needs the least memory
    #[command(
        after_help = "Examples:\n  vramscope tune mock-oom             PyTorch's settings\n  vramscope tune serving -a tf-bfc    those of TensorFlow and JAX"
    )]
    Tune(tune::Arguments),
    /// Find the largest batch or length that fits, from two short runs
    #[command(after_help = FIT_HELP)]
    Fit(fit::Arguments),
    /// Find the tightest packing of buffers whose lifetimes are known
    #[command(
        after_help = "Examples:\n  vramscope plan model.tflite\n  vramscope plan buffers.csv --capacity 1MiB -o packed.csv"
    )]
    Plan(plan::Arguments),
    /// Cut a run down to a short scenario that ends in the same OOM
    #[command(after_help = "Example:\n  vramscope shrink mock-oom -o small.ron")]
    Shrink(shrink::Arguments),
    /// Print one frame of the inspector, as text or SVG
    #[command(after_help = "Example:\n  vramscope screenshot merges --at 11 --format svg > merges.svg")]
    Screenshot(inspect::Screenshot),
    /// Write every step of a scenario as a numbered picture
    #[command(after_help = "Example:\n  vramscope slides merges -o merges --size 80x24 --stages")]
    Slides(slides::Arguments),
    /// Run a PyTorch program as it is, and save or watch its memory
    #[command(after_help = "Example:\n  vramscope record -o oom.pickle -- torchrun --nproc-per-node 2 train.py")]
    Record(record::Arguments),
    /// Say whether a PyTorch program fits a card, by running it with no GPU
    #[command(after_help = DRY_RUN_HELP)]
    DryRun(dry_run::Arguments),
    /// Print a small allocator to start your own from, for --program
    #[command(
        after_help = "Example:\n  vramscope starter python > mine.py\n  vramscope churn --program 'python3 mine.py' --watch"
    )]
    Starter {
        #[arg(value_name = "python|c")]
        language: starter::Language,
    },
    /// Find the GPU, and test it against the simulated one
    Doctor(doctor::Arguments),
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(vramscope completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    #[command(after_help = "Example:\n  vramscope man | man -l -")]
    Man,
}

impl Arguments {
    /// The file that the command reads.
    fn input(&self) -> Option<&Path> {
        match &self.command {
            None => self.inspect.shared.file.as_deref(),
            Some(Command::Screenshot(arguments)) => arguments.shared.file.as_deref(),
            Some(
                Command::Run(run::Arguments { input, .. })
                | Command::Explain(explain::Arguments { input, .. })
                | Command::Compare(compare::Arguments { input, .. })
                | Command::Tune(tune::Arguments { input, .. })
                | Command::Shrink(shrink::Arguments { input, .. }),
            ) => Some(&input.file),
            Some(Command::Plan(arguments)) => Some(&arguments.file),
            Some(Command::Slides(arguments)) => arguments.shared.file.as_deref(),
            Some(Command::Diff(arguments)) => Some(&arguments.before),
            Some(Command::Fit(arguments)) => arguments.runs.first().map(|run| &*run.file),
            Some(
                Command::Record(_)
                | Command::DryRun(_)
                | Command::Starter { .. }
                | Command::Doctor(_)
                | Command::Completions { .. }
                | Command::Man,
            ) => None,
        }
    }
}

/// Says why a program stopped, and returns the exit status, which was `so_far`. A wrong answer is a failed check, and no answer
/// is an error, which outweighs that.
fn report_stop(file: &str, allocator: &str, stop: &ProgramStop, so_far: ExitCode) -> ExitCode {
    print_error(&format!("{file}: {allocator}: {}", EngineError::Stopped(stop.clone())));
    match stop.halt {
        ProgramHalt::Wrong { .. } if so_far != ExitCode::FAILURE => CHECK_FAILED.into(),
        ProgramHalt::Wrong { .. } | ProgramHalt::Broken(_) => ExitCode::FAILURE,
    }
}

const BAD_USAGE: u8 = 2;

/// A fault of the command line that the parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadUsage(String);

fn print_error(text: &str) {
    tracing::error!("{text}");
    let lines: Vec<_> = text.lines().map(plain).collect();
    _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
}

pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    crate::sandbox::enter_if_asked();
    let arguments =
        Arguments::from_arg_matches(&help::grouped_parser().get_matches()).unwrap_or_else(|error| error.exit());
    dispatch(arguments).unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        print_error(&format!("{error:#}"));
        if error.is::<BadUsage>() { BAD_USAGE.into() } else { ExitCode::FAILURE }
    })
}

fn dispatch(arguments: Arguments) -> Result<ExitCode> {
    arguments.log.start(arguments.input())?;
    match arguments.command {
        None => inspect::inspect(&arguments.inspect)?,
        Some(Command::Screenshot(arguments)) => inspect::screenshot(&arguments)?,
        Some(Command::Slides(arguments)) => slides::main(&arguments)?,
        Some(Command::Run(arguments)) => return run::main(&arguments),
        Some(Command::Explain(arguments)) => explain::main(&arguments)?,
        Some(Command::Diff(arguments)) => return diff::main(&arguments),
        Some(Command::Compare(arguments)) => return compare::main(&arguments),
        Some(Command::Tune(arguments)) => tune::main(&arguments)?,
        Some(Command::Fit(arguments)) => return fit::main(&arguments),
        Some(Command::Plan(arguments)) => return plan::main(&arguments),
        Some(Command::Shrink(arguments)) => shrink::main(&arguments)?,
        Some(Command::Record(arguments)) => return record::main(&arguments),
        Some(Command::DryRun(arguments)) => return dry_run::main(&arguments),
        Some(Command::Starter { language }) => io::stdout().write_all(language.source().as_bytes())?,
        Some(Command::Doctor(arguments)) => return doctor::main(&arguments),
        Some(Command::Completions { shell }) => {
            // The generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "vramscope", &mut script);
            io::stdout().write_all(&script)?;
        }
        Some(Command::Man) => help::man_page(&mut io::stdout())?,
    }
    Ok(ExitCode::SUCCESS)
}
