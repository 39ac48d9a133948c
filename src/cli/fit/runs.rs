//! The runs that `fit` makes itself, on a GPU or dry.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{Arguments, PLACEHOLDER, ValuedFile, read, read_failed, values};
use crate::analysis::{FailedRun, FitResult, RunEnding};
use crate::base::shell_word;
use crate::cli::dry_run::GradedRun;
use crate::cli::job_messages::{file_effects, timed_out, warnings};
use crate::cli::output::{remark, with_progress};
use crate::device::Card;
use crate::dry_run::{DryRunOptions, TimeLimit};
use crate::record::{JobEnding, RecordOptions, StopRule, pass_on_status, record};
use crate::report::{self, Tone};
use crate::workload::Capacity;

/// Enough for the whole of three large iterations, since a history that has lost its start gives a rough answer.
const MAX_EVENTS: u64 = 2_000_000;

enum SampleRun {
    Recorded(ValuedFile),
    OutOfMemory(ValuedFile),
    /// By a signal, which ends us too.
    Interrupted(ExitCode),
}

/// Fills `runs` with two that get through, and goes down to smaller values after each that does not. It gives an exit code if a
/// signal has ended one.
pub fn sample(
    arguments: &Arguments,
    folder: &Path,
    runs: &mut Vec<ValuedFile>,
    failed: &mut Vec<FailedRun>,
) -> Result<Option<ExitCode>> {
    let (mut planned, mut last_failure) = (arguments.values, arguments.failed.clone());
    loop {
        let ran = Vec::from_iter(runs.iter().map(|run| run.value));
        // A dry run is refused nothing, so no value is too large for it.
        let ceiling = last_failure
            .as_ref()
            .map(|run| run.value)
            .filter(|_| arguments.card.is_none() || arguments.values.is_none());
        let Some(values) = values::to_try(planned, ceiling, &ran) else {
            bail!(last_failure.map(|run| out_of_memory(&run, &ran)).unwrap_or_default());
        };
        planned = Some(values);
        runs.retain(|run| values.contains(&run.value));
        let Some(value) = values.into_iter().find(|value| !ran.contains(value)) else { return Ok(None) };
        let run = match arguments.card {
            Some(card) => dry_trial(arguments, card, value, folder)?,
            None => trial(arguments, value, folder)?,
        };
        match run {
            SampleRun::Recorded(run) => runs.push(run),
            SampleRun::OutOfMemory(run) => {
                remark(&[Tone::Warning.says(format!("vramscope: the run at {value} ran out of memory."))]);
                failed.push(read_failed(&run, &arguments.flags)?);
                last_failure = Some(run);
            }
            SampleRun::Interrupted(code) => return Ok(Some(code)),
        }
    }
}

/// It prints the command, after `purpose`.
fn announce(arguments: &Arguments, value: u64, purpose: &str) -> Vec<OsString> {
    let fill = |word: &OsString| {
        word.to_str().map_or(word.clone(), |text| text.replace(PLACEHOLDER, &value.to_string()).into())
    };
    let command: Vec<OsString> = arguments.command.iter().map(fill).collect();
    let shown: Vec<String> = command.iter().map(|word| shell_word(&word.to_string_lossy())).collect();
    remark(&[Tone::Heading.row(format!("vramscope: {purpose}: {}", shown.join(" ")))]);
    command
}

fn dry_run_options(arguments: &Arguments, card: &'static Card) -> DryRunOptions {
    let capacity = arguments.flags.choices().capacity.map(|Capacity(capacity)| capacity.unwrap_or(Capacity::MAX));
    arguments.dry_run.options(card, capacity, !arguments.unprotected)
}

fn dry_trial(arguments: &Arguments, card: &'static Card, value: u64, folder: &Path) -> Result<SampleRun> {
    let command = announce(arguments, value, &format!("a dry run of {} iterations of", arguments.iterations));
    let time_limit = TimeLimit::PerIteration(Duration::from_secs(arguments.time_limit));
    let options =
        DryRunOptions { iterations: Some(arguments.iterations), time_limit, ..dry_run_options(arguments, card) };
    let run = GradedRun::of(&command, &options)?;
    let file = folder.join(format!("{value}.pickle"));
    let is_whole =
        matches!(run.found.facts.ending, RunEnding::Finished | RunEnding::Iterations | RunEnding::EventLimit);
    if !is_whole || !run.save(&file)? {
        remark(&report::dry_run_grade(&run.found));
        bail!("the dry run at {value} did not get through its iterations");
    }
    Ok(SampleRun::Recorded(ValuedFile { value, file }))
}

/// Gives the run at the answer, or failing that the last that was made.
pub fn confirm(arguments: &Arguments, card: &'static Card, found: &mut FitResult) -> Result<Option<GradedRun>> {
    let mut telling = None;
    while let Some(value) = found.next_to_confirm() {
        let command = announce(arguments, value, "to confirm the answer, a whole dry run of");
        let run = GradedRun::of(&command, &dry_run_options(arguments, card))?;
        with_progress(|progress| found.confirm(value, &run.found, progress))?;
        if found.confirmed().is_none_or(|answer| answer.value == value) {
            telling = Some(run);
        }
    }
    Ok(telling)
}

/// On a real GPU.
fn trial(arguments: &Arguments, value: u64, folder: &Path) -> Result<SampleRun> {
    let command = announce(arguments, value, &format!("running {} iterations of", arguments.iterations));
    let stop = StopRule { iterations: arguments.iterations, time_limit: Duration::from_secs(arguments.time_limit) };
    let output = folder.join(format!("{value}.pickle"));
    let options = RecordOptions {
        output: &output,
        max_events: MAX_EVENTS,
        stop: Some(stop),
        diverts_output: true,
        live_share: None,
        protects_files: !arguments.unprotected,
    };
    let outcome = record(&command[0], &command[1..], &options)?;
    remark(&file_effects(outcome.protection, &outcome.discarded));
    ensure!(outcome.ending != JobEnding::TimedOut, timed_out(&outcome, arguments.time_limit));
    remark(&warnings(&outcome));
    // The program may have caught it and ended well, but its recording is cut short all the same.
    if let Some(status) = outcome.interruption {
        return Ok(interrupted(value, status));
    }

    let mut fullest: Option<(u64, &PathBuf)> = None;
    for file in &outcome.written {
        let workload = read(file, &arguments.flags, None)?;
        if workload.ends_at_oom() {
            return Ok(SampleRun::OutOfMemory(ValuedFile { value, file: file.clone() }));
        }
        fullest = fullest.max(Some((workload.evidence.peak_reserved(), file)));
    }
    if let JobEnding::Exited(status) = outcome.ending {
        let hint = if arguments.unprotected { "" } else { ". If a write of its own was refused, see --unprotected" };
        ensure!(status.success() || status.code().is_none(), "the program failed at {value} ({status}){hint}");
        if !status.success() {
            return Ok(interrupted(value, status));
        }
    }
    let (_, file) = fullest.with_context(|| format!("the run at {value} left no recording"))?;
    Ok(SampleRun::Recorded(ValuedFile { value, file: file.clone() }))
}

fn interrupted(value: u64, status: ExitStatus) -> SampleRun {
    remark(&[
        Tone::Warning.says(format!("vramscope: the run at {value} was ended early ({status}), so there is no answer."))
    ]);
    SampleRun::Interrupted(pass_on_status(status).into())
}

/// There are no two values below it.
fn out_of_memory(ValuedFile { value, file }: &ValuedFile, ran: &[u64]) -> String {
    let explain = format!("`vramscope explain {}` says what the memory is", shell_word(&file.to_string_lossy()));
    let advice = match value {
        1 => "No value is smaller, so the job must be made lighter in another way",
        _ if ran.contains(&1) => "1 got through its iterations, so it is the largest that may fit this card",
        _ => "Only 1 is smaller, so try the job at that, or make it lighter in another way",
    };
    format!("the run at {value} ran out of memory. {advice}. {explain}")
}
