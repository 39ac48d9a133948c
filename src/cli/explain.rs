//! `vramscope explain`: the totals and the verdict, for each GPU of a file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::input::Input;
use super::output::{ReportFormat, remark, with_progress};
use crate::analysis::{Explanation, MemoryBreakdown, explain, moment_at};
use crate::base::{count_of, shell_word};
use crate::edit::Query;
use crate::engine::{OpenedFile, Setup};
use crate::format::{SourceFiles, siblings};
use crate::report::html::PagePicture;
use crate::report::json::{AnyDevice, Devices};
use crate::report::{self, Commands, Paragraph, ReportLength, Tone};
use crate::tui::Inspector;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub input: Input,
    /// More recordings of the same job. With these or a folder, there is a row for each rank and GPU
    #[arg(value_name = "FILE")]
    pub more: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: ReportFormat,
    /// Report on what is live after this many steps or events
    #[arg(long, value_name = "N")]
    at: Option<usize>,
    /// With --at, list the live blocks that match, as in 'train.py:12 size>1MiB'
    #[arg(long = "where", value_name = "QUERY", requires = "at", value_parser = Query::parse)]
    query: Option<Query>,
    /// Quote the blamed lines of source in a page too, as the text always does
    #[arg(long)]
    source: bool,
    /// Give only the verdict, the next step and the holders
    #[arg(long, conflicts_with = "at")]
    brief: bool,
}

struct Explained {
    setup: Setup,
    found: Explanation,
    at: Option<MemoryBreakdown>,
    commands: Commands,
}

pub fn main(Arguments { input, more, format, at, query, source, brief }: &Arguments) -> Result<()> {
    let with_source = *source || *format != ReportFormat::Html;
    let length = if *brief { ReportLength::Brief } else { ReportLength::Whole };
    if !more.is_empty() || input.is_several() {
        ensure!(at.is_none(), "--at is for one file; name that rank's file");
        return super::ranks::main(
            &[std::slice::from_ref(&input.file), more].concat(),
            &input.flags,
            *format,
            with_source,
        );
    }
    let mut opened = with_progress(|progress| OpenedFile::file(&input.file, None, input.flags.limits(), progress))?;
    let choices = input.flags.choices().with_program_first();
    let mut log = opened.log.take();
    if let Some(log) = &mut log {
        log.messages.retain(|message| choices.gpu.is_none_or(|gpu| message.gpus.contains(&gpu)));
    }
    let message_json = || log.iter().flat_map(report::json::messages).map(AnyDevice::WithMessages);
    let wants_heap = at.is_some()
        || !choices.placers.is_empty()
        || choices.capacity.is_some()
        || choices.dump.is_some()
        || !choices.edits.is_empty();
    if let Some(log) = log.as_ref().filter(|_| opened.gpus.is_empty() && !wants_heap) {
        ensure!(!log.messages.is_empty(), "{}: no message names that GPU", input.name());
        let json = || Devices { devices: message_json().collect() };
        return format.show(
            &format.name_of(&input.file).to_string_lossy(),
            || Ok(report::message::messages(log, length)),
            || Ok(json()),
            || Ok(Vec::new()),
        );
    }
    let gpus = opened.runnable()?;
    if gpus[0].evidence.process().is_some_and(|process| process.run.is_some()) {
        mention_siblings(&input.file);
    }
    let main_setup = Setup::new(&gpus, &choices).with_context(|| input.name())?;
    input.flags.warn_of_other_allocators("explain", &input.file, &main_setup);

    let steps = main_setup.workload.steps.len();
    if let Some(at) = at.filter(|&at| at > steps) {
        bail!("--at {at} is past the end: there are {}", count_of(steps, main_setup.workload.step_noun()));
    }
    let mut devices = Vec::new();
    for index in choices.candidates(&gpus) {
        // An edit is of the one GPU whose allocations it was matched with.
        let own = choices.picking(&gpus, index);
        let is_main = (own.gpu, own.dump) == (main_setup.choices.gpu, main_setup.choices.dump);
        if gpus[index].evidence.is_blank() || !is_main && !choices.edits.is_empty() {
            continue;
        }
        let setup = if is_main { main_setup.only(0) } else { Setup::new(&gpus, &own)?.only(0) };
        let found = with_progress(|progress| explain(&setup, progress)).with_context(|| input.name())?;
        // Each GPU counts its own events, so a number is a moment of only one.
        let at = at.filter(|_| is_main);
        let at = at.map(|position| moment_at(&setup, &found.job, position, query.as_ref())).transpose()?;
        devices.push(Explained { commands: Commands::new(format.name_of(&input.file), &setup), setup, found, at });
    }
    let others = || log.as_ref().map_or_else(Vec::new, |log| report::message::other_messages(log, None));
    let json = || Devices { devices: devices.iter().map(json).chain(message_json()).collect() };
    let pictures = || match devices.iter().find(|device| is_same_gpu(&device.setup, &main_setup)) {
        Some(main) => pictures(&main.setup, &main.found, *at),
        None => Ok(Vec::new()),
    };
    let text = || Ok(report::spaced([text(&devices, &main_setup, length, with_source), others()]));
    format.show(&main_setup.workload.title, text, || Ok(json()), pictures)
}

/// For a page: after `at` steps, or else at the last OOM, or else at the peak.
pub fn pictures(setup: &Setup, found: &Explanation, at: Option<usize>) -> Result<Vec<PagePicture>> {
    let after_oom =
        found.verdicts.last().map(|verdict| verdict.oom.event).or(setup.workload.last_oom()).map(|step| step + 1);
    let position = at.or(after_oom).unwrap_or(found.peak.moment.position);
    Ok(with_progress(|progress| Inspector::at(setup.clone(), position, progress))?.page_pictures())
}

/// They may be of the same job, or of a later run that has left this file behind.
fn mention_siblings(file: &Path) {
    let others = if file.exists() { siblings(file) } else { Vec::new() };
    let Some(first) = others.first() else { return };
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    remark(&[Tone::Warning.says(format!(
        "vramscope: other processes or runs have {} beside this one, such as {}. For the latest run: `vramscope explain {}`",
        count_of(others.len(), "file"),
        first.display(),
        shell_word(&report::file_argument(folder))
    ))]);
}

fn is_same_gpu(one: &Setup, other: &Setup) -> bool {
    (one.choices.gpu, one.choices.dump) == (other.choices.gpu, other.choices.dump)
}

fn json(Explained { setup, found, at, commands }: &Explained) -> AnyDevice<'_> {
    AnyDevice::WithHeap(Box::new(report::json::explanation(found, at.as_ref(), &setup.workload, commands)))
}

/// The GPU that matters comes first, and in full. Of the others, only one that ran out of memory too does.
fn text(devices: &[Explained], main: &Setup, length: ReportLength, with_source: bool) -> Vec<Paragraph> {
    if devices.is_empty() {
        return vec![Tone::Warning.says(report::BLANK_SNAPSHOT)];
    }
    let is_main = |setup: &Setup| is_same_gpu(setup, main);
    let mut ordered: Vec<&Explained> = devices.iter().collect();
    ordered.sort_by_key(|device| (!is_main(&device.setup), device.found.verdicts.is_empty()));
    if ordered[0].at.is_some() {
        ordered.truncate(1);
    }
    let mut sections = Vec::new();
    for Explained { setup, found, at, commands } in ordered {
        let evidence = &setup.workload.evidence;
        let mut paragraphs = match at {
            Some(at) => report::moment(at, &found.job, &setup.workload),
            None if length == ReportLength::Brief => report::brief(found, &setup.workload, commands),
            None => report::explanation(found, &setup.workload, commands),
        };
        let mut owner = report::capitalised(&evidence.owner());
        if let Some(dump) = setup.choices.dump {
            owner += &format!(" (--dump {dump})");
        } else if !is_main(setup) && found.verdicts.is_empty() {
            paragraphs =
                vec![Tone::Plain.says(format!("{} For more, add --gpu {}.", paragraphs[0].text, evidence.gpu()))];
        }
        if devices.len() > 1 || setup.choices.dump.is_some() || !evidence.has_usual_owner() {
            paragraphs[0].text.insert_str(0, &format!("{owner}: "));
        }
        if with_source {
            paragraphs = report::with_source(paragraphs, &SourceFiles::of(&setup.workload), &setup.workload);
        }
        sections.push(paragraphs);
    }
    report::spaced(sections)
}
