//! `vramscope dry-run`: runs a program with no GPU, and says whether it fits a card.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;

use super::CHECK_FAILED;
use super::job_messages::{kept_earlier, side_effects, tell};
use super::output::{Format, remark, show, with_progress};
use crate::analysis::DryRunResult;
use crate::base::{parse_size, shell_word};
use crate::device::{CARDS, Card};
use crate::dry_run::{
    DryRun, DryRunError, DryRunOptions, SideEffects, TimeLimit, UnsavedSnapshot, default_host_memory, dry_run,
};
use crate::format::SourceFiles;
use crate::record::{check_output, pass_on_status, save_snapshot};
use crate::report::{self, Tone, json};
use crate::workload::Capacity;

/// Seconds.
const TIME_LIMIT: u64 = 120;
const MAX_EVENTS: u64 = 1_500_000;
/// Of the host's memory, while the trace is saved. It leaves room for the program itself.
const BYTES_PER_EVENT: u64 = 4096;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_name = "NAME", value_parser = Card::named, help = card_help("The card to play"))]
    card: &'static Card,
    /// What PyTorch's allocator may take [default: the card's size, less 660 MiB for the CUDA context]
    #[arg(long, value_name = "SIZE", value_parser = parse_capacity)]
    capacity: Option<u64>,
    /// Stop the program after this many whole iterations
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    iterations: Option<u64>,
    /// Stop the program after this long
    #[arg(long, value_name = "SECONDS", default_value_t = TIME_LIMIT, value_parser = value_parser!(u64).range(1..))]
    time_limit: u64,
    /// Save the whole run as a snapshot, which every command opens
    #[arg(long, short, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Exit with 3 if the job needs more than this
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    fail_above: Option<u64>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    flags: DryRunFlags,
    /// Let the program really write its files and use the network. It saves garbage, so mind your checkpoints
    #[arg(long)]
    unprotected: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Those that `fit --card` has too.
#[derive(clap::Args)]
#[group(requires = "card", multiple = true)]
pub struct DryRunFlags {
    /// Play rank 0 of this many. Under torchrun it is that command's own count
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..1 << 20))]
    ranks: Option<u32>,
    /// Let a dry run use the network, as for a download. A tracker then gets its garbage too
    #[arg(long)]
    network: bool,
    /// Stop a dry run that takes more of this machine's memory [default: three quarters of what is available]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    host_memory: Option<u64>,
    /// Stop a dry run when its trace has this many events [default: 1500000, or fewer if memory is short]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 30))]
    max_events: Option<u64>,
}

pub fn card_help(opening: &str) -> String {
    format!("{opening}: {}", CARDS.each_ref().map(|card| card.name).join(", "))
}

fn parse_capacity(text: &str) -> Result<u64, String> {
    Ok(Capacity::parse(text)?.0.unwrap_or(Capacity::MAX))
}

impl DryRunFlags {
    /// For a run that lasts as long as it does by default.
    pub fn options(&self, card: &'static Card, capacity: Option<u64>, is_protected: bool) -> DryRunOptions {
        let host_memory = self.host_memory.unwrap_or_else(default_host_memory);
        DryRunOptions {
            card,
            capacity: capacity.unwrap_or(card.capacity()),
            ranks: self.ranks,
            iterations: None,
            time_limit: TimeLimit::Total(Duration::from_secs(TIME_LIMIT)),
            max_events: self.max_events.unwrap_or(MAX_EVENTS.min(host_memory / BYTES_PER_EVENT)),
            host_memory,
            has_network: self.network,
            is_protected,
        }
    }
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { card, capacity, iterations, time_limit, output, fail_above, format, flags, unprotected, command } =
        arguments;
    if let Some(output) = output {
        check_output(&std::path::absolute(output)?).with_context(|| format!("cannot write {}", output.display()))?;
    }
    let time_limit = TimeLimit::Total(Duration::from_secs(*time_limit));
    let options = DryRunOptions { iterations: *iterations, time_limit, ..flags.options(card, *capacity, !unprotected) };
    let run = GradedRun::of(command, &options)?;
    let saved = output.as_deref().map(|output| run.save(output));
    let file = output.as_deref().filter(|_| matches!(saved, Some(Ok(true))));

    let text = || {
        let mut text = report::dry_run(&run.found, file.unwrap_or(Path::new("")));
        if let Some(workload) = run.found.devices.first().map(|device| &device.setup.workload) {
            text = report::with_source(text, &SourceFiles::of(workload), workload);
        }
        text.extend(side_effects(&run.effects));
        text.extend(file.map(|file| {
            let file = shell_word(&report::file_argument(file));
            Tone::Dim.says(format!("The run is saved: `vramscope explain {file}` says what the memory is."))
        }));
        text
    };
    show(*format, text, || json::dry_run(&run.found, &run.effects.written, file.unwrap_or(Path::new(""))))?;
    saved.transpose()?;
    Ok(if run.found.facts.ending.is_error() {
        ExitCode::FAILURE
    } else if fail_above.is_some_and(|most| run.found.needs().is_none_or(|needs| needs > most)) {
        CHECK_FAILED.into()
    } else {
        ExitCode::SUCCESS
    })
}

pub struct GradedRun {
    pub found: DryRunResult,
    pub effects: SideEffects,
    snapshot: UnsavedSnapshot,
}

impl GradedRun {
    pub fn of(command: &[OsString], options: &DryRunOptions) -> Result<Self> {
        let DryRun { gpus, facts, effects, snapshot } = dry_run(command, options, &tell).inspect_err(|error| {
            if let DryRunError::Interrupted(status) = error {
                remark(&[Tone::Warning.says(format!("vramscope: {error}."))]);
                std::process::exit(pass_on_status(*status).into());
            }
        })?;
        let found = with_progress(|progress| DryRunResult::of(&gpus, options.card, options.capacity, facts, progress))?;
        Ok(Self { found, effects, snapshot })
    }

    /// False if the run left nothing to save.
    pub fn save(&self, path: &Path) -> Result<bool> {
        let Some(pickle) = self.snapshot.with_note(&json::dry_run_note(&self.found))? else { return Ok(false) };
        let kept = save_snapshot(path, &pickle).with_context(|| format!("cannot write {}", path.display()))?;
        remark(kept.map(|kept| kept_earlier(&kept)).as_slice());
        Ok(true)
    }
}
