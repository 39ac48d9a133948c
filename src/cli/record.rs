//! `vramscope record`: runs a program with the hook, and then says what was saved.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::job_messages::{hook_failures, timed_out, warnings};
use super::output::{remark, with_progress};
use crate::analysis::explain;
use crate::base::shell_word;
use crate::engine::{self, Setup, SetupChoices};
use crate::format::{Limits, SourceFiles};
use crate::record::{
    DetachedJob, JobEnding, RecordOptions, StopRule, check_output, leave_terminal, log_of, pass_on_status, record,
};
use crate::report::{self, Commands, Paragraph, Tone};
use crate::tui::Exit;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to save the snapshot. Several processes get a file each, such as oom.rank1.pickle
    #[arg(long, short, value_name = "OUT")]
    output: PathBuf,
    /// How many of the latest events to keep, for each GPU
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = clap::value_parser!(u64).range(1..1 << 31))]
    max_events: u64,
    /// Stop the program after this many whole iterations, with all its processes, and exit with 0
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    iterations: Option<u64>,
    /// With --iterations, give up if no iteration ends for this long
    #[arg(long, value_name = "SECONDS", default_value_t = TIME_LIMIT, requires = "iterations", value_parser = clap::value_parser!(u64).range(1..))]
    time_limit: u64,
    /// Also keep OUT's name with .live up to date while the job runs, and in a terminal follow it in the inspector
    #[arg(long)]
    live: bool,
    /// How much of the job's time --live may take
    #[arg(long, value_name = "PERCENT", default_value_t = 5, requires = "live", value_parser = clap::value_parser!(u8).range(1..=50))]
    live_budget: u8,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Seconds. A large model can take minutes to load.
pub const TIME_LIMIT: u64 = 600;

pub fn main(
    Arguments { output, max_events, iterations, time_limit, live, live_budget, command }: &Arguments,
) -> Result<ExitCode> {
    if *live && output.extension().is_some_and(|end| end == "live" || end == "log") {
        bail!("-o names the snapshot, such as run.pickle; the live file and the log get its name with .live and .log");
    }
    if *live && io::stdin().is_terminal() && io::stdout().is_terminal() {
        return watch(output);
    }
    leave_terminal();
    let stop = iterations.map(|iterations| StopRule { iterations, time_limit: Duration::from_secs(*time_limit) });
    let live_share = live.then(|| f64::from(*live_budget) / 100.0);
    let options = RecordOptions {
        output,
        max_events: *max_events,
        stop,
        diverts_output: false,
        live_share,
        protects_files: false,
    };
    let outcome = record(&command[0], &command[1..], &options)?;
    if outcome.ending == JobEnding::TimedOut {
        remark(&hook_failures(&outcome));
        bail!(timed_out(&outcome, *time_limit));
    }
    let mut paragraphs = warnings(&outcome);
    for path in &outcome.written {
        paragraphs.push(Tone::Heading.says(format!("vramscope: saved {}", path.display())));
        paragraphs.extend(
            verdicts(path, command).unwrap_or_else(|error| vec![Tone::Warning.says(format!("vramscope: {error:#}"))]),
        );
    }
    remark(&paragraphs);
    Ok(match outcome.ending {
        JobEnding::Exited(status) => pass_on_status(status).into(),
        _ if outcome.written.is_empty() => ExitCode::FAILURE,
        _ => ExitCode::SUCCESS,
    })
}

fn watch(output: &Path) -> Result<ExitCode> {
    check_output(&std::path::absolute(output)?).with_context(|| format!("cannot write {}", output.display()))?;
    let job = DetachedJob::start(output)
        .with_context(|| format!("cannot start the job, with {} for its log", log_of(output).display()))?;
    let shown = super::inspect::follow(job.clone());
    let files = job.live_files();
    let name = |path: &Path| shell_word(&path.to_string_lossy());
    let again = match &files[..] {
        [] => String::new(),
        [only] => format!(" To look again: vramscope {}", name(only)),
        _ => format!(" To look again: vramscope {}", name(&output.with_extension("")) + ".*.live"),
    };
    let state = match (job.ending(), &shown) {
        (Some(status), _) => format!("has ended ({status})"),
        (None, Ok(Exit::StopJob)) => {
            job.stop().context("cannot stop the job")?;
            "has been told to stop".into()
        }
        (None, _) => format!("goes on, and is still recorded. To stop it: kill {}", job.pid),
    };
    remark(&[
        Tone::Heading.says(format!("vramscope: the job {state}.")),
        Tone::Plain.says(format!("Its output is in {}.{again}", name(&job.log()))),
    ]);
    shown?;
    Ok(job.ending().map_or(ExitCode::SUCCESS, |status| pass_on_status(status).into()))
}

fn verdicts(path: &Path, program: &[OsString]) -> Result<Vec<Paragraph>> {
    let gpus = with_progress(|progress| engine::open(path, Limits::default(), progress))?;
    let mut paragraphs = Vec::new();
    for (index, workload) in gpus.iter().enumerate().filter(|(_, workload)| workload.last_oom().is_some()) {
        let setup = Setup::new(&gpus, &SetupChoices::default().picking(&gpus, index))?;
        let found = with_progress(|progress| explain(&setup, progress))?;
        let verdict = report::after_recording(&found, workload, &Commands::new(path, &setup).with_program(program));
        paragraphs.extend(report::with_source(verdict, &SourceFiles::of(workload), workload));
    }
    Ok(paragraphs)
}
