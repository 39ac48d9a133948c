//! `vramscope fit`: the largest batch or length that fits, from two recordings that it is given or makes.

mod runs;
mod values;

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};

use super::BadUsage;
use super::dry_run::{DryRunFlags, card_help};
use super::input::SetupFlags;
use super::job_messages::side_effects;
use super::output::{Format, show, with_progress};
use super::record::TIME_LIMIT;
use crate::analysis::{FailedRun, fit};
use crate::base::shell_word;
use crate::device::Card;
use crate::engine::{self, Setup, SetupChoices};
use crate::report::{self, Tone, json};
use crate::workload::Workload;

const PLACEHOLDER: &str = "{}";
const ITERATIONS: u64 = 3;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("sampled").args(["values", "failed"]).multiple(true))]
pub struct Arguments {
    /// Two recordings of three or more whole iterations, each with its value, such as 2=small.pickle 4=large.pickle
    #[arg(value_name = "VALUE=FILE", value_parser = parse_run, num_args = 2, required_unless_present = "command")]
    #[arg(conflicts_with_all = ["values", "command", "keep", "iterations", "time_limit", "card", "unprotected"])]
    pub runs: Vec<ValuedFile>,
    /// Make the recordings: run the program at these two values, such as 2,4
    #[arg(long, value_name = "A,B", value_parser = parse_values, requires = "command")]
    values: Option<[u64; 2]>,
    /// The recording of a run that ran out of memory, with its value. The answer is below it. Without --values, two are chosen
    #[arg(long, value_name = "VALUE=FILE", value_parser = parse_run)]
    failed: Option<ValuedFile>,
    /// How many iterations each run does before it is stopped
    #[arg(long, value_name = "N", default_value_t = ITERATIONS, value_parser = clap::value_parser!(u64).range(1..))]
    iterations: u64,
    /// Give up if no iteration ends for this long
    #[arg(long, value_name = "SECONDS", default_value_t = TIME_LIMIT, value_parser = clap::value_parser!(u64).range(1..))]
    time_limit: u64,
    /// Where to keep the recordings [default: a new folder in your cache]
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
    #[arg(long, value_name = "NAME", value_parser = Card::named, help = card_help("Make dry runs, with no GPU, for this card"))]
    card: Option<&'static Card>,
    #[command(flatten)]
    dry_run: DryRunFlags,
    /// Let the program really write its files. Its runs are cut short, so mind your checkpoints
    #[arg(long)]
    unprotected: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    flags: SetupFlags,
    /// The program, with {} for the value. What it writes is thrown away
    #[arg(last = true, value_name = "PROGRAM", requires = "sampled")]
    command: Vec<OsString>,
}

#[derive(Clone)]
pub struct ValuedFile {
    value: u64,
    pub file: PathBuf,
}

impl fmt::Display for ValuedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.value, shell_word(&self.file.to_string_lossy()))
    }
}

fn parse_value(text: &str) -> Result<u64, String> {
    let value = text.trim().parse().ok().filter(|value| (1..1 << 31).contains(value));
    value.ok_or_else(|| format!("`{text}` is not a whole number from 1 up"))
}

fn parse_run(text: &str) -> Result<ValuedFile, String> {
    let (value, file) = text.split_once('=').ok_or("put the value before the file, as in 2=small.pickle")?;
    Ok(ValuedFile { value: parse_value(value)?, file: file.into() })
}

fn parse_values(text: &str) -> Result<[u64; 2], String> {
    let mut values = text.split(',').map(parse_value).collect::<Result<Vec<_>, _>>()?;
    values.sort();
    values.dedup();
    values.try_into().map_err(|_| "name two different values, as in 2,4".into())
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let mut runs = arguments.runs.clone();
    let mut failed =
        Vec::from_iter(arguments.failed.as_ref().map(|run| read_failed(run, &arguments.flags)).transpose()?);
    if !arguments.command.is_empty() {
        let has_placeholder = arguments.command.iter().any(|word| word.to_string_lossy().contains(PLACEHOLDER));
        ensure!(
            has_placeholder,
            BadUsage(format!(
                "put {PLACEHOLDER} where the value goes, as in `-- python train.py --batch {PLACEHOLDER}`"
            ))
        );
        let folder = recordings_folder(arguments.keep.as_deref())?;
        // This succeeds only if there is nothing to keep.
        let remove_folder = |_: &anyhow::Error| _ = std::fs::remove_dir(&folder);
        if let Some(code) = runs::sample(arguments, &folder, &mut runs, &mut failed).inspect_err(remove_folder)? {
            return Ok(code);
        }
    }
    runs.sort_by_key(|run| run.value);
    let [small, large] = &runs[..] else { bail!("name two recordings, as in 2=small.pickle 4=large.pickle") };
    ensure!(small.value < large.value, "both recordings have the value {}; two different ones are needed", small.value);

    let larger = read(&large.file, &arguments.flags, None)?;
    let smaller = read(&small.file, &arguments.flags, Some(larger.evidence.gpu()))?;
    if larger.edited.is_some() {
        // Those are failures of the program as it was.
        failed.clear();
    }
    let found = with_progress(|progress| {
        fit(
            [(small.value, &smaller), (large.value, &larger)],
            failed,
            &arguments.flags.choices().with_program_first(),
            progress,
        )
    });
    let words: Vec<String> = runs.iter().map(ValuedFile::to_string).collect();
    let mut found = found.with_context(|| words.join(" "))?;
    // A whole run would be of the program without its edits.
    let card = arguments.card.filter(|_| larger.edited.is_none());
    let whole_run = card.map(|card| runs::confirm(arguments, card, &mut found)).transpose()?.flatten();

    let whole_result = whole_run.as_ref().map(|run| &run.found);
    let mut text = report::fitting(&found, whole_result, &knob(&arguments.command), &larger);
    text.extend(whole_run.iter().flat_map(|run| side_effects(&run.effects)));
    // Once a whole run has refuted the short ones, they would only give that answer again.
    if !arguments.command.is_empty() && found.refutations().is_empty() && found.mistake().is_none() {
        let failed = arguments.failed.as_ref().map(|run| format!(" --failed {run}")).unwrap_or_default();
        let again = format!("vramscope fit {}{failed} --capacity SIZE", words.join(" "));
        text.extend([
            Tone::Dim.says("The recordings are kept, so another card or setting needs no rerun:"),
            Tone::Dim.row(again),
        ]);
    }
    let files: Vec<_> =
        runs.iter().map(|run| json::RecordingJson { value: run.value, file: run.file.display().to_string() }).collect();
    show(arguments.format, || text, || json::fitting(&found, whole_result, &files, &larger))?;
    Ok(ExitCode::SUCCESS)
}

/// The GPU that was asked for, or else `usual` if the file has it, or else the fullest.
fn read(file: &Path, flags: &SetupFlags, usual: Option<u32>) -> Result<Arc<Workload>> {
    let gpus = with_progress(|progress| engine::open(file, flags.limits(), progress))?;
    let SetupChoices { gpu, dump, edits, .. } = flags.choices();
    let choices = SetupChoices { gpu, dump, edits, ..SetupChoices::default() }.preferring(usual, &gpus);
    let setup = Setup::new(&gpus, &choices).and_then(|setup| setup.without_gaps());
    Ok(setup.with_context(|| file.display().to_string())?.workload)
}

fn read_failed(run: &ValuedFile, flags: &SetupFlags) -> Result<FailedRun> {
    let setup = Setup::on(read(&run.file, flags, None)?, SetupChoices::default())?;
    with_progress(|progress| FailedRun::of(run.value, &setup, progress))?
        .with_context(|| format!("--failed {run}: that recording has no OOM"))
}

/// What to call a value: the flag that takes it, if there is one.
fn knob(command: &[OsString]) -> String {
    let line = command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let before = line.split(PLACEHOLDER).next().unwrap_or_default();
    let name = before.trim_end_matches([' ', '=']).rsplit(' ').next().unwrap_or_default();
    if name.starts_with('-') || before.ends_with('=') { name.into() } else { "Value".into() }
}

fn recordings_folder(chosen: Option<&Path>) -> Result<PathBuf> {
    let parent = match chosen {
        Some(folder) => folder.into(),
        None => choose_native_strategy()
            .context("name a folder for the recordings, with --keep")?
            .cache_dir()
            .join("vramscope"),
    };
    let cannot = || format!("cannot make a folder in {}; name another with --keep", parent.display());
    std::fs::create_dir_all(&parent).with_context(cannot)?;
    if chosen.is_some() {
        return Ok(parent);
    }
    Ok(tempfile::Builder::new().prefix("fit-").tempdir_in(&parent).with_context(cannot)?.keep())
}
