//! The text of `dry-run`: the answer, what to do about it, and how far it can be trusted.

mod doubts;
pub mod json;

use std::path::{Path, PathBuf};

use crate::analysis::{
    Advice, Cause, DeviceFit, DiagnosisKind, Doubt, DryRunResult, Remedy, RunEnding, TrialOutcome, Verdict,
    is_close_call,
};
use crate::base::{Bytes, Count, MIB, count_of, exact_size, shorten};
use crate::device::{CARDS, CONTEXT_ALLOWANCE};
use crate::report::failure::advice::sentence;
use crate::report::failure::explanation::peak_place;
use crate::report::failure::verdict::{diagnosed, keeps_growing};
use crate::report::holders::job;
use crate::report::names::short_line_name;
use crate::report::what_if::cure::{assignment, provisos};
use crate::report::{Commands, Paragraph, Tone, capitalised, causes, line_name, spaced};
use crate::workload::{RunGrade, Workload};

/// How many lines are named for one kind of doubt, and how many written paths.
const LISTED: usize = 4;

/// `file` is where the run is saved, or is empty.
pub fn dry_run(found: &DryRunResult, file: &Path) -> Vec<Paragraph> {
    let Some(device) = found.devices.first() else {
        let answer = format!("No answer for the {}: the run left no trace of the GPU's memory.", found.card.name);
        return spaced([vec![Tone::Warning.says(answer)], grade(found)]);
    };
    let mut lead = vec![answer(found, device)];
    let advised = device.oom().filter(|_| found.fits().is_some());
    lead.extend(advised.map(|verdict| advice(verdict, device, found, file)).unwrap_or_default());
    let mut figures = Vec::from_iter(device.oom().map(|verdict| first_oom(verdict, device, found)));
    figures.extend(peak(device));
    figures.extend(other_devices(found));
    figures.extend(smallest_card(found));
    let causes = advised.map(fixes).unwrap_or_default();
    let left =
        causes.first().and_then(|cause| cause.saves).map(|saves| device.whole.peak.requested.saturating_sub(saves));
    let further = causes::further(&causes, left.is_some_and(|left| left > found.capacity), &device.setup.workload);
    let opening = if advised.is_some() { spaced([lead, further, figures]) } else { [lead, figures].concat() };
    spaced([opening, [grade(found), extent(found)].concat()])
}

/// Two sizes that differ do not read the same.
fn both(needs: u64, capacity: u64) -> [String; 2] {
    let is_ambiguous = needs != capacity && Bytes(needs).to_string() == Bytes(capacity).to_string();
    [needs, capacity]
        .map(|size| if is_ambiguous { format!("{} MiB", Count(size / MIB)) } else { Bytes(size).to_string() })
}

fn answer(found: &DryRunResult, device: &DeviceFit) -> Paragraph {
    let is_resized = !found.has_own_limit && found.capacity != found.card.capacity();
    let card = format!("{}{}", found.card.name, if is_resized { " at that --capacity" } else { "" });
    let [needs, capacity] = both(device.needs.unwrap_or(u64::MAX), found.capacity);
    let capacity = if found.has_own_limit { format!("{capacity}, by the program's own limit") } else { capacity };
    let who = if found.facts.ending == RunEnding::Finished { "the job" } else { "what ran" };
    let figures = format!("{who} needs {needs}, and PyTorch can have {capacity}.");
    match found.fits() {
        Some(true) => Tone::Good.says(format!("Fits the {card}: {figures}")),
        Some(false) => Tone::Bad.says(format!("Does not fit the {card}: {figures}")),
        None if found.facts.ending.is_error() => Tone::Warning.says(format!(
            "No answer for the {card}: the program did not get through. Until then it needed {needs}, and PyTorch can have {capacity}."
        )),
        None => Tone::Warning.says(format!(
            "No answer for the {card}: the real job may go another way. As it went here it needs {needs}, and PyTorch can have {capacity}."
        )),
    }
}

fn first_oom(verdict: &Verdict, device: &DeviceFit, found: &DryRunResult) -> Paragraph {
    let workload = &device.setup.workload;
    let condition = if found.fits().is_some() { "It" } else { "That way it" };
    let when =
        verdict.causes.as_ref().and_then(causes::when).or(verdict.oom.phase.map(|phase| job::when(phase, workload)));
    let when = when.map(|when| format!(" {when}")).unwrap_or_default();
    let line = verdict.source.and_then(|source| source.line());
    let place = line.map(|line| format!(", at {}", line_name(&workload.stacks, line))).unwrap_or_default();
    // By how much that one request is short says nothing beside the whole job's need.
    let why = if verdict.diagnosis.kind() == DiagnosisKind::TooMuchLive {
        "too much is live.".into()
    } else {
        diagnosed(verdict)
    };
    Tone::Plain.says(format!("{condition} would run out of memory{when}{place}: {why}"))
}

fn peak(device: &DeviceFit) -> Vec<Paragraph> {
    let (whole, workload) = (&device.whole, &device.setup.workload);
    let when = peak_place(whole, workload);
    let mut paragraphs =
        vec![Tone::Plain.says(format!("At its peak{when}, {} is in use.", Bytes(whole.peak.requested)))];
    paragraphs.extend(whole.job.is_known.then(|| job::split(&whole.peak.moment.breakdown.by_role)));
    // A model that is being loaded grows too.
    if let Some(growth) = whole.growth.first().filter(|growth| growth.iterations.is_some()) {
        let growing = capitalised(&keeps_growing(growth, workload));
        paragraphs.push(Tone::Warning.says(format!("{growing} A longer run needs more.")));
    }
    paragraphs
}

fn other_devices(found: &DryRunResult) -> Option<Paragraph> {
    let [first, others @ ..] = &found.devices[..] else { return None };
    let need = |device: &DeviceFit| {
        format!("GPU {} needs {}", device.setup.workload.evidence.gpu(), Bytes(device.needs.unwrap_or(0)))
    };
    let needs: Vec<String> = others.iter().map(need).collect();
    let text = format!("That is GPU {}. {}.", first.setup.workload.evidence.gpu(), needs.join(", "));
    (!others.is_empty()).then(|| Tone::Plain.says(text))
}

fn smallest_card(found: &DryRunResult) -> Option<Paragraph> {
    found.fits()?;
    let Some(card) = found.smallest_card() else {
        let largest = CARDS.last()?;
        let room = Bytes(found.room_on(largest));
        return Some(
            Tone::Plain.says(format!("No card in the table has room for it: the {} has {room}.", largest.name)),
        );
    };
    let margin = if is_close_call(found.needs()?, found.room_on(card)) { ", though only just" } else { "" };
    let mut text = format!(
        "The smallest card with room for it is the {}, with {}{margin}.",
        card.name,
        Bytes(found.room_on(card))
    );
    if card.is_before_ampere() && !found.card.is_before_ampere() {
        text += &format!(" That has neither bfloat16 nor flash attention, so check with --card {}.", card.name);
    }
    Some(Tone::Plain.says(text))
}

/// The causes of the peak, the one to act on first.
fn fixes(verdict: &Verdict) -> Vec<Cause> {
    let cause = |advice: &Advice| if let Remedy::Fix(cause) = &advice.remedy { Some((**cause).clone()) } else { None };
    verdict.advice.iter().filter_map(cause).collect()
}

fn advice(verdict: &Verdict, device: &DeviceFit, found: &DryRunResult, file: &Path) -> Vec<Paragraph> {
    let (commands, workload) = (Commands::new(file, &device.setup), &device.setup.workload);
    let first_cause = fixes(verdict).into_iter().next();
    let mut paragraphs = Vec::new();
    for advice in &verdict.advice {
        match &advice.remedy {
            Remedy::Settings(TrialOutcome::Cure(cure)) => {
                let cure = [vec![format!("In a replay, all that ran fits with {}.", assignment(cure))], provisos(cure)];
                paragraphs.push(Tone::Good.says(cure.concat().join(" ")));
            }
            Remedy::Fix(cause) if first_cause.as_ref() == Some(cause) => {
                paragraphs.extend(cause_of_peak(cause, workload))
            }
            Remedy::Settings(_) | Remedy::Fix(_) => {}
            _ => paragraphs.push(Tone::Good.says(sentence(advice, verdict, workload, &commands))),
        }
    }
    let fits_no_batch = verdict.advice.iter().any(|advice| matches!(advice.remedy, Remedy::NoBatchFits { .. }));
    paragraphs.push(Tone::Good.says(if fits_no_batch || first_cause.is_some_and(|cause| !cause.kind.follows_the_batch()) {
        "Next: change the job, and run this command again.".into()
    } else {
        let is_own = found.has_own_limit || found.capacity == found.card.capacity();
        let capacity = if is_own { String::new() } else { format!(" --capacity {}", exact_size(found.capacity)) };
        format!(
            "Next, for the largest batch that fits: `vramscope fit --card {}{capacity} --values 2,4 -- YOUR COMMAND`, with {{}} in \
             place of the batch size.",
            found.card.name
        )
    }));
    paragraphs
}

fn cause_of_peak(cause: &Cause, workload: &Workload) -> [Paragraph; 3] {
    [
        Tone::Warning.says(format!("At its peak, {}.", causes::kind_phrase(&cause.kind))),
        causes::holding(cause, workload),
        Tone::Good.says(causes::fix_and_saving(cause)),
    ]
}

/// Doubts that read the same share a paragraph.
pub fn grade(found: &DryRunResult) -> Vec<Paragraph> {
    let mut paragraphs = vec![Tone::Heading.says(format!("Grade: {}.", found.grade().name()))];
    let reads_the_same = |one: &Doubt, other: &Doubt| (one.kind, &one.detail) == (other.kind, &other.detail);
    for group in found.doubts.chunk_by(reads_the_same) {
        let mut lines: Vec<String> = group.iter().filter_map(place).collect();
        if lines.len() > LISTED {
            let others = lines.split_off(LISTED);
            lines.push(format!("and {}", count_of(others.len(), "other line")));
        }
        let places = if lines.is_empty() { String::new() } else { format!("{}: ", lines.join(", ")) };
        let tone = if group[0].grade == RunGrade::Unknown { Tone::Warning } else { Tone::Plain };
        paragraphs
            .push(Paragraph { indent: 2, ..tone.says(format!("- {places}{}", doubts::sentence(&group[0], found))) });
    }
    paragraphs
}

fn place(doubt: &Doubt) -> Option<String> {
    let inner = doubt.library_line.as_ref().map(|line| format!(" (in {})", shorten(&line.short(), 60)));
    Some(short_line_name(doubt.line.as_ref()?) + &inner.unwrap_or_default())
}

/// How far the run got, and what the capacity rests on.
pub fn extent(found: &DryRunResult) -> Vec<Paragraph> {
    let unseen = "What comes later, such as an evaluation, a checkpoint or a longer batch, is not counted.";
    let touched = found.devices.first().and_then(|device| device.whole.job.iterations()).unwrap_or(0);
    let mut sentences = vec![match found.facts.ending {
        RunEnding::Finished if touched == 0 => "The program ran to its end.".into(),
        RunEnding::Finished => format!("The program ran to its end, in {}.", count_of(touched, "iteration")),
        _ => format!("The program got through {}. {unseen}", count_of(found.facts.iterations as usize, "iteration")),
    }];
    if found.facts.closing.has_read_floats {
        sentences
            .push("Floats that it read, such as a loss, were 0, and are taken to set no size and no branch.".into());
    }
    if found.capacity == found.card.capacity() {
        sentences.push(format!(
            "Of the card's {}, {} is an allowance for the CUDA context, which was measured on one card only.",
            Bytes(found.card.total),
            Bytes(CONTEXT_ALLOWANCE)
        ));
    }
    vec![Tone::Dim.says(sentences.join(" "))]
}

/// What a program wrote that was thrown away.
pub fn discarded(written: &[PathBuf]) -> Option<Paragraph> {
    let here = std::env::current_dir().unwrap_or_default();
    // Those in the working folder are the ones that its user knows.
    let (near, far): (Vec<&PathBuf>, Vec<&PathBuf>) = written.iter().partition(|path| path.starts_with(&here));
    let name = |path: &&PathBuf| shorten(&path.strip_prefix(&here).unwrap_or(path).to_string_lossy(), 100).into_owned();
    let listed = if near.is_empty() { far } else { near };
    let mut names: Vec<String> = listed.iter().take(LISTED).map(name).collect();
    if written.len() > names.len() {
        names.push(format!("and {}", count_of(written.len() - names.len(), "other path")));
    }
    let text = format!("Your files are unchanged. What it wrote or deleted was thrown away: {}.", names.join(", "));
    (!written.is_empty()).then(|| Tone::Dim.says(text))
}
