//! What is too slow for the screen's thread: reading, running, searching, saving, and the real card.

mod card;
mod files;
mod ranks;
pub mod recovery;
pub mod scores;
mod typed;
mod what_ifs;

use std::path::Path;

pub use card::{CardLink, CardMessage};
use ranks::LoadedRun;

use super::state::{Baseline, Files, JobFiles, Page, Revision, Work, WorkOutcome};
use crate::analysis::{MessageVerdict, compare, explain, leading, peak, tune};
use crate::base::Progress;
use crate::engine::{self, Setup, SetupChoices};
use crate::format::{Limits, Output, SourceFiles, is_group};
use crate::job::Job;
use crate::report::message::{self, CardBar};
use crate::report::{self, Commands, Paragraph, Tone, html};
use crate::workload::MessageLog;

type WorkError = Box<dyn std::error::Error>;

/// The error is for the user to read.
pub fn perform(work: Work, limits: Limits, progress: &Progress) -> Result<WorkOutcome, String> {
    try_to_perform(work, limits, progress).map_err(|error| error.to_string())
}

fn try_to_perform(work: Work, limits: Limits, progress: &Progress) -> Result<WorkOutcome, WorkError> {
    Ok(match work {
        Work::Open { path: Some(group), choices }
            if is_group(&group) && (group.is_dir() || choices == SetupChoices::default()) =>
        {
            return try_to_perform(Work::Gather(JobFiles::Paths(vec![group])), limits, progress);
        }
        Work::Gather(group) => {
            let LoadedRun { revision, files } = ranks::gather(group, None, limits, progress)?;
            WorkOutcome::Opened { revision, files }
        }
        Work::Enter { files, row } => {
            let row = files.ranks.as_ref().and_then(|ranks| ranks.rows.get(row)).ok_or("that rank is gone")?;
            let LoadedRun { revision, files } = ranks::enter(&files, row, limits, progress)?;
            WorkOutcome::Entered { revision, files }
        }
        Work::Refresh { files, choices } => {
            let LoadedRun { revision, files } =
                ranks::refresh(&files, &choices, limits, progress)?.ok_or("nothing is new")?;
            WorkOutcome::Refreshed { revision, files }
        }
        Work::Baseline { path, gpu } => {
            let gpus = engine::open(&path, limits, progress)?;
            let setup = Setup::new(&gpus, &SetupChoices::default().preferring(Some(gpu), &gpus))?;
            let breakdown = peak(&setup, &Job::of(&setup.workload), progress)?.moment.breakdown;
            let name = format!("the peak of {}", setup.workload.title);
            WorkOutcome::Baseline(Baseline { name, breakdown, workload: setup.workload })
        }
        Work::Open { path, choices } => opened(files::read(path, limits, progress)?, &choices, progress)?,
        Work::Paste(text) => opened(files::pasted(&text, limits, progress)?, &SetupChoices::default(), progress)?,
        Work::Reload { path, choices } => {
            let files = files::read(Some(path), limits, progress)?;
            WorkOutcome::Reloaded { revision: files::run(&files, &choices, progress)?, files }
        }
        Work::SwitchGpu { files, choices } => {
            WorkOutcome::Entered { revision: files::run(&files, &choices, progress)?, files }
        }
        Work::Rerun { workload, facts, choices, purpose } => {
            let setup = Setup::on(workload.clone(), choices)?;
            // Of a live file with gaps, a replay takes only a stretch.
            let is_same_trace =
                workload.evidence.is_trace() && std::ptr::eq(workload.original(), setup.workload.original());
            WorkOutcome::Reran {
                revision: Revision::rebuild(setup, is_same_trace.then_some(*facts), progress)?,
                purpose,
            }
        }
        Work::OfferWhatIfs { setup, subject, facts } => {
            let facts = if setup.workload.evidence.has_gaps() { None } else { Some(&*facts) };
            WorkOutcome::Popup(what_ifs::menu(&setup.without_gaps()?, &subject, facts, progress)?)
        }
        Work::Append { run, line } => typed::append(&run, &line, limits, progress)?,
        Work::FindPackings { packings, lanes } => {
            packings.find(&lanes, progress);
            WorkOutcome::PackingsFound
        }
        Work::Explain { setup, file } => {
            WorkOutcome::Report(Page::new("Explain", explanation(&setup, &file, true, progress)?))
        }
        Work::Export { setup, file, pictures, path, with_source } => {
            let page = html::page(
                &setup.workload.title,
                &explanation(&setup, html::without_folders(&file), with_source, progress)?,
                &pictures,
            );
            files::write(Output::Page, path, &page)?
        }
        Work::SavePicture { content, path } => files::write(Output::Screenshot, path, &content)?,
        Work::Compare { setup } => WorkOutcome::Report(comparison_page(&setup.without_gaps()?, progress)?),
        Work::Tune { setup } => WorkOutcome::Report(tuning_page(&setup.without_gaps()?, progress)?),
        Work::Save { setup, path, may_replace } => files::save(setup, path, &may_replace, progress)?,
    })
}

fn opened(files: Files, choices: &SetupChoices, progress: &Progress) -> Result<WorkOutcome, WorkError> {
    Ok(match &files.messages {
        Some(log) if files.gpus.is_empty() => WorkOutcome::Messages(message_pages(log)),
        _ => WorkOutcome::Opened { revision: files::run(&files, choices, progress)?, files },
    })
}

/// The leading one first, and then the others from the last back.
fn message_pages(log: &MessageLog) -> Vec<Page> {
    let all = &log.messages;
    let lead = leading(all);
    let page = |index: usize| {
        let verdict = MessageVerdict::of(&all[index], &log.stacks);
        let sections = [message::opening(&verdict, log), message::details(&verdict, log)];
        let title = if all.len() == 1 { "The error message".into() } else { format!("Line {}", all[index].line) };
        Page { card: CardBar::of(&verdict), ..Page::new(&title, report::spaced(sections)) }
    };
    [lead].into_iter().chain((0..all.len()).rev().filter(|&index| index != lead)).map(page).collect()
}

fn explanation(
    setup: &Setup,
    file: &Path,
    with_source: bool,
    progress: &Progress,
) -> Result<Vec<Paragraph>, WorkError> {
    let workload = &setup.workload;
    let paragraphs = report::explanation(&explain(setup, progress)?, workload, &Commands::new(file, setup));
    Ok(if with_source { report::with_source(paragraphs, &SourceFiles::of(workload), workload) } else { paragraphs })
}

fn tuning_page(setup: &Setup, progress: &Progress) -> Result<Page, WorkError> {
    let found = tune(setup, progress)?;
    let mut text = report::tuning(&found, &setup.workload);
    text.conclusion.splice(0..0, report::borrowed_settings(setup));
    if let Some(chosen) = found.recommended() {
        text.conclusion.push(Tone::Dim.says(format!("To watch it beside this run, type `:what-if {}`.", chosen.spec)));
    }
    Ok(Page::new("Tune", report::spaced([text.conclusion, text.table])))
}

fn comparison_page(setup: &Setup, progress: &Progress) -> Result<Page, WorkError> {
    let found = compare(setup, progress)?;
    let leads_to = found.results.iter().filter_map(|result| Some(result.divergence.as_ref()?.step + 1)).min();
    let hint = match leads_to {
        Some(_) => "Press d to go to the first step at which they part.",
        None => "Add other allocators with `:allocator`, `:rule` or `:program`.",
    };
    let paragraphs = report::spaced([report::comparison(&found, &setup.workload), vec![Tone::Good.says(hint)]]);
    Ok(Page { leads_to, ..Page::new("Compare", paragraphs) })
}
