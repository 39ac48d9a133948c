//! The text of `fit`.

use super::cure::{assignment, objection, provisos};
use super::dry_run;
use crate::analysis::{ConfirmingRun, DryRunResult, FitCaveat, FitResult, RunEnding, SAFETY_PERCENT, SettingFit};
use crate::base::{Bytes, count_of};
use crate::report::{Paragraph, Tone, causes, line_name, spaced};
use crate::workload::{RunGrade, Workload};

/// `knob` is what a value is called, such as `--batch`. `workload` is the larger run, and `whole_run` the dry run
/// that the answer rests on.
pub fn fitting(found: &FitResult, whole_run: Option<&DryRunResult>, knob: &str, workload: &Workload) -> Vec<Paragraph> {
    if let Some((value, cause)) = found.mistake() {
        return vec![
            Tone::Bad.says(format!(
                "The run at {value} failed by a mistake, which a lower {knob} only hides: {}.",
                causes::kind_phrase(&cause.kind)
            )),
            Tone::Good.says(causes::fix(cause)),
            Tone::Plain
                .says("No value is safe until that is mended, and a few iterations cannot show how far it goes."),
        ];
    }
    let mut lead = match found.confirmations.last() {
        Some(last) if found.confirmed().is_none() => vec![unconfirmed(found, last, knob)],
        _ => answer(found, whole_run, knob, workload),
    };
    lead.extend(found.confirmations.iter().map(confirmation));
    lead.extend(found.doubts.iter().map(|each| Tone::Warning.says(format!("This is rough: {}", doubt(each)))));
    if let Some(growth) = &found.growth {
        let line = line_name(&workload.stacks, growth.line);
        lead.push(Tone::Warning.says(format!("What {line} allocates keeps growing, so a longer run needs more.")));
    }
    // The table is from the short runs, so it is wrong if a whole one has not borne them out.
    let table = if found.refutations().is_empty() { memory(found, knob) } else { Vec::new() };
    let basis = match whole_run {
        Some(run) => [dry_run::grade(run), dry_run::extent(run)].concat(),
        None => assumptions(found, workload),
    };
    spaced([lead, table, settings(found), basis])
}

fn unconfirmed(found: &FitResult, last: &ConfirmingRun, knob: &str) -> Paragraph {
    let (value, capacity) = (last.value, Bytes(found.room.capacity));
    match last.fits {
        None if !found.refutations().is_empty() => Tone::Warning.says(format!("No answer for {capacity}.")),
        None => Tone::Warning.says(format!("No answer for {capacity}. Two short dry runs point to {knob} {value}.")),
        Some(_) if value == 1 => Tone::Bad.says(format!("Not even {knob} 1 fits in {capacity}.")),
        Some(_) => Tone::Bad
            .says(format!("No value was found that fits in {capacity}. It is below {knob} {value}, if there is one.")),
    }
}

fn confirmation(run: &ConfirmingRun) -> Paragraph {
    let (value, needs) = (run.value, Bytes(run.needs.unwrap_or(0)));
    match run.fits {
        Some(true) => Tone::Good.says(format!("A whole dry run at {value} fits: it needs {needs}.")),
        Some(false) => Tone::Plain.says(format!("A whole dry run at {value} does not fit: it needs {needs}.")),
        None => Tone::Warning.says(format!("A whole dry run at {value} settles nothing, since its grade is unknown.")),
    }
}

/// What the answer rests on. A few iterations are not the whole job.
fn extent(found: &FitResult, whole_run: Option<&DryRunResult>) -> String {
    match (whole_run.map(|run| &run.facts), found.iterations) {
        (Some(facts), _) if facts.ending == RunEnding::Finished => "For the whole job, in a dry run".into(),
        (Some(facts), _) => {
            format!("For a dry run of {}, and not the whole job", count_of(facts.iterations as usize, "iteration"))
        }
        (None, iterations) => {
            let runs = iterations.map_or("two short runs".into(), |count| count_of(count, "iteration"));
            let failed = if found.failed.is_empty() { "" } else { " and the run that failed" };
            format!("By {runs}{failed}, and not the whole job")
        }
    }
}

fn answer(found: &FitResult, whole_run: Option<&DryRunResult>, knob: &str, workload: &Workload) -> Vec<Paragraph> {
    let first = &found.results[0];
    let card = Bytes(found.room.capacity);
    // A dry run of that grade never says that a job fits.
    let is_sure = !found.confirmations.is_empty()
        || workload.evidence.dry_run().is_none_or(|note| note.grade != RunGrade::Unknown);
    let fits = if is_sure { "fits" } else { "may fit" };
    let better = found.better.as_ref().and_then(|(index, cure)| Some((found.results[*index].lasting?, cure)));
    let mut text = match first.lasting {
        Some(value) => format!("{knob} {value} {fits} in {card}"),
        None => format!("not even {knob} 1 fits in {card}"),
    };
    if let Some((value, cure)) = better {
        let (joint, verb) = if first.lasting.is_some() { ("or", "") } else { ("but", " does") };
        text += &format!(", {joint} {value}{verb} with {}", assignment(cure));
    }
    let tone = if first.lasting.is_some() || better.is_some() { Tone::Heading } else { Tone::Bad };
    let mut paragraphs = vec![tone.says(format!("{}: {text}.", extent(found, whole_run)))];
    paragraphs.extend(match found.safe {
        Some(safe) => {
            Some(Tone::Good.says(format!("{knob} {safe} is safe: it fits with {SAFETY_PERCENT}% less memory too.")))
        }
        None if first.lasting.is_some() => {
            Some(Tone::Warning.says(format!("No value is known to fit with {SAFETY_PERCENT}% less memory.")))
        }
        None => None,
    });
    if found.enlarged > 1.0 {
        paragraphs.push(Tone::Plain.says(format!(
            "The run that failed asked for more than the short ones foretell, so what grows with the value is taken {:.1} times.",
            found.enlarged
        )));
    }
    paragraphs.extend(better.iter().flat_map(|(_, cure)| provisos(cure)).map(|proviso| Tone::Warning.says(proviso)));
    paragraphs.extend(objection(found.results.iter().skip(1).map(|result| &result.spec), workload));
    if let Some(largest) = first.largest.filter(|_| first.largest != first.lasting) {
        paragraphs.push(Tone::Plain.says(format!(
            "{largest} gets through the iterations that were recorded, and fails in a later one as the cache fragments."
        )));
    }
    if let Some(hole) = first.hole {
        paragraphs.push(
            Tone::Warning.says(format!("Not every smaller value fits: {hole} packs worse, and runs out of memory.")),
        );
    }
    let sample = found.at_largest;
    if found.refutations().is_empty() {
        paragraphs.push(Tone::Plain.says(format!(
            "At {}, the peak has {} that is fixed and {} that grows with the value.",
            sample.value,
            Bytes(sample.live.fixed),
            Bytes(sample.live.growing)
        )));
    }
    paragraphs
}

fn memory(found: &FitResult, knob: &str) -> Vec<Paragraph> {
    let width = knob.chars().count().max(8);
    let columns = |cells: [&str; 5]| {
        format!("{:>width$} {:>11} {:>11} {:>11}  {}", cells[0], cells[1], cells[2], cells[3], cells[4])
    };
    let mut rows = vec![Tone::Heading.row(columns([knob, "Fixed", "Growing", "Live", "Reserved"]))];
    for sample in &found.samples {
        let [fixed, growing, live] =
            [sample.live.fixed, sample.live.growing, sample.live.total()].map(|bytes| Bytes(bytes).to_string());
        let reserved = sample.reserved.map_or("out of memory".into(), |bytes| Bytes(bytes).to_string());
        let tone = if sample.reserved.is_some() { Tone::Plain } else { Tone::Dim };
        rows.push(tone.row(columns([&sample.value.to_string(), &fixed, &growing, &live, &reserved])));
    }
    if found.samples.iter().any(|sample| sample.live.fixed != found.samples[0].live.fixed) {
        rows.push(
            Tone::Dim.says("Each row is that value's peak. Fixed differs because the peak moves to another moment."),
        );
    }
    rows
}

fn settings(found: &FitResult) -> Vec<Paragraph> {
    if found.results.len() == 1 {
        return Vec::new();
    }
    let value = |value: Option<u64>| value.map_or("none".into(), |value| value.to_string());
    let mut ranked: Vec<(usize, &SettingFit)> = found.results.iter().enumerate().collect();
    ranked.sort_by_key(|(_, result)| std::cmp::Reverse(result.lasting));
    let mut rows = vec![Tone::Heading.row(format!("{:>8}  Setting", "Fits"))];
    for tied in ranked.chunk_by(|(_, one), (_, other)| one.lasting == other.lasting) {
        let is_chosen = |index: usize| found.better.as_ref().is_some_and(|(better, _)| *better == index);
        let &(index, result) = tied.iter().find(|(index, _)| is_chosen(*index)).unwrap_or(&tied[0]);
        let mark = if index == 0 && found.is_as_recorded { " (as it ran)" } else { "" };
        let others =
            if tied.len() > 1 { format!(", and {}", count_of(tied.len() - 1, "other")) } else { String::new() };
        let tone = if is_chosen(index) { Tone::Good } else { Tone::Plain };
        rows.push(tone.row(format!("{:>8}  {}{mark}{others}", value(result.lasting), result.spec)));
    }
    rows
}

fn assumptions(found: &FitResult, workload: &Workload) -> Vec<Paragraph> {
    let mut sentences = vec!["This assumes that the longest input was among those recorded.".to_owned()];
    if !found.trains {
        sentences.push("A cache that grows with each token is counted only as far as the recordings go.".into());
    } else {
        sentences.push("What comes only later, such as an evaluation, is not counted.".into());
    }
    if let Some(iterations) = found.iterations.filter(|_| found.repeats > 0) {
        let recorded = count_of(iterations, "iteration");
        sentences.push(format!(
            "The replay runs the {recorded} recorded, and repeats one of them {}.",
            count_of(found.repeats, "time")
        ));
    }
    sentences.push(match found.room.outside {
        _ if let Some(note) = workload.evidence.dry_run() => {
            format!("{} The capacity is what PyTorch may take, without the CUDA context.", note.origin())
        }
        Some(0) => {
            "`record` saw nothing on the card outside the allocator, so nothing is set aside for a CUDA context.".into()
        }
        Some(bytes) => {
            format!("{} of the card is left for the context and other processes, as `record` saw.", Bytes(bytes))
        }
        None => "Nothing is set aside for the CUDA context, which the files do not show. On a real card it takes some \
                 hundreds of MiB, so name a --capacity that much smaller."
            .into(),
    });
    sentences.extend(found.room.limit.map(|limit| format!("The job limits itself to {}.", Bytes(limit))));
    vec![Tone::Dim.says(sentences.join(" "))]
}

pub fn doubt(doubt: &FitCaveat) -> String {
    match doubt {
        FitCaveat::PoorMatch(share) => format!(
            "the runs do not match. {:.1}% of the peak is in blocks that are missing from one run or scale irregularly, as when the \
             job loops over its samples or draws its inputs at random.",
            100.0 * share
        ),
        FitCaveat::FewIterations(Some(count)) => {
            format!(
                "the run has {}, and with fewer than three the answer is often too high.",
                count_of(*count, "iteration")
            )
        }
        FitCaveat::FewIterations(None) => "no iteration is recognised, so the run may not show the job's peak.".into(),
        FitCaveat::StartsInMidRun => {
            "a history starts in mid-run, so its older blocks are packed afresh, and the answer may be too high.".into()
        }
        FitCaveat::FailedElsewhere(value) => {
            format!(
                "the run at {value} failed in a part of the job that the short runs do not show, and which may not follow the value."
            )
        }
        FitCaveat::OtherProgram(value) => {
            format!("the run that failed at {value} is left out, since its passes run other code than these do.")
        }
        FitCaveat::PoorModel => "the model of the allocator matches this recording poorly.".into(),
        FitCaveat::UnknownGrade => "a dry run is graded unknown, so the real job may ask for other memory.".into(),
    }
}
