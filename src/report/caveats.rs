//! What a file lacks, and how far it and the model can be trusted.

use super::{Paragraph, Tone, time_of_day};
use crate::alloc::ModelCheck;
use crate::analysis::{Harm, HarmfulOption, ReplayMismatch};
use crate::base::{Bytes, Count, count_of, shorten};
use crate::engine::recorded_spec;
use crate::workload::{LiveInfo, NotedDoubt, Workload};

pub const BLANK_SNAPSHOT: &str = "The snapshot has no segments and no history: its process had put nothing on a GPU. \
    To get one with both, run the job as `vramscope record -o oom.pickle -- python train.py`.";

/// How to get a history, if the file has none and could have had one.
pub fn missing_history(workload: &Workload) -> Vec<Paragraph> {
    let framework = recorded_spec(workload).and_then(|spec| spec.info.framework);
    let code = framework.map_or(&[][..], |framework| framework.recording_code);
    if !workload.evidence.is_state() || code.is_empty() {
        return Vec::new();
    }
    if workload.evidence.process().is_some_and(|process| process.counted_peak.is_some()) {
        return vec![
            Tone::Good.says("Nothing was recording, so there is no history. For one, call `vramscope.start()` first."),
        ];
    }
    let history = if workload.evidence.has_passed_over() { "usable history" } else { "history" };
    let mut paragraphs = vec![Tone::Good.says(format!(
        "The file has no {history}. For one, run the job as `vramscope record -o oom.pickle -- python train.py`, or add:"
    ))];
    paragraphs.extend(code.iter().map(|line| Tone::Plain.row(format!("  {line}"))));
    paragraphs
}

/// A dry run is refused no memory, so that it has no OOM says nothing of its card.
pub fn no_oom_opening(workload: &Workload) -> String {
    if workload.edited.is_some() {
        return "As edited, a replay does not run out of memory.".into();
    }
    if workload.last_oom().is_some() {
        return "This replay gets past the recorded OOM.".into();
    }
    let Some(note) = workload.evidence.dry_run() else {
        return if workload.evidence.is_recorded() { "No OOM is recorded." } else { "No step runs out of memory." }
            .into();
    };
    let card = shorten(&note.card, 40);
    match note.fits {
        Some(true) => format!("A dry run, which fits the {card}."),
        Some(false) => format!("A dry run, which does not fit the {card}."),
        None => format!("A dry run for the {card}, graded unknown."),
    }
}

/// Those that a dry run's file has kept.
pub fn saved_doubts(workload: &Workload) -> Vec<Paragraph> {
    const LISTED: usize = 6;
    let doubts = workload.evidence.dry_run().map_or(&[][..], |note| &note.doubts);
    let firsts = doubts.chunk_by(|one, other| one.text == other.text).map(|same| &same[0]);
    let worded = |doubt: &NotedDoubt| {
        let name = doubt.frame.as_ref().and_then(|frame| frame.rsplit('/').next());
        let place = name.map(|name| format!("{}: ", shorten(name, 100))).unwrap_or_default();
        Paragraph { indent: 2, ..Tone::Dim.says(format!("- {place}{}", shorten(&doubt.text, 600))) }
    };
    let heading = doubts.first().map(|_| Tone::Dim.says("The dry run's doubts:"));
    heading.into_iter().chain(firsts.take(LISTED).map(worded)).collect()
}

pub fn replay_mismatch(why: ReplayMismatch) -> &'static str {
    match why {
        ReplayMismatch::ChangesSettings => {
            "Whether a setting would help is unknown. The program changes its allocator's settings as it runs, which \
             would override one from outside, and a replay keeps one setting throughout."
        }
        ReplayMismatch::DoesNotFail => {
            "Whether a setting would help is unknown, since a replay with the job's own setting does not fail as the job did."
        }
        ReplayMismatch::FailsEarlier => {
            "Whether a setting would help is unknown, since a replay with the job's own setting fails earlier than the job did. \
             The job may have had more of the card then."
        }
        ReplayMismatch::StartsTooLate => {
            "Whether a setting would help is unknown. A replay must repack the blocks that are older than the history, \
             and that alone avoids the OOM, even with the job's own setting. Record a longer history, with `--max-events`."
        }
    }
}

pub fn suspect(HarmfulOption { option, reason, harm }: &HarmfulOption) -> Paragraph {
    let shown = match *harm {
        Some(Harm::Fails) => " A replay without it does not run out of memory.".into(),
        Some(Harm::Reserves { with, without }) => {
            format!(" A replay without it reserves {} in place of {}.", Bytes(without), Bytes(with))
        }
        None => String::new(),
    };
    Tone::Warning.says(format!("The setting {option} {reason}.{shown}"))
}

fn missing_events(live: &LiveInfo) -> Vec<Paragraph> {
    let mut paragraphs = Vec::new();
    if let Some(until) = live.thinned_at {
        paragraphs.push(Tone::Dim.says(format!(
            "To stay small, the file keeps only a few heaps from before {}. That hides no peak.",
            time_of_day(until)
        )));
    }
    if live.losses() > 0 {
        paragraphs.push(Tone::Warning.says(format!(
            "The file has {}, where the heap was only sampled. A peak between two samples is missed, and a gap has no \
             iterations. A higher `--live-budget` keeps up with a faster job, from PyTorch 2.8 on.",
            count_of(live.losses(), "gap")
        )));
    }
    paragraphs
}

pub fn caveats(workload: &Workload, model: Option<ModelCheck>) -> Vec<Paragraph> {
    let evidence = &workload.evidence;
    let model = model.unwrap_or_default();
    let mut paragraphs: Vec<Paragraph> = workload.warnings.iter().map(|warning| Tone::Warning.says(warning)).collect();
    paragraphs.extend(super::edits::caveat(workload));
    if model.repairs > 0 {
        let events = count_of(model.repairs as usize, "event");
        paragraphs.push(Tone::Warning.says(format!("The file contradicts itself: {events} had to be repaired.")));
    }
    if evidence.is_trace() && evidence.starts_in_mid_run() {
        paragraphs.push(Tone::Warning.says(format!(
            "The history is partial: it starts in mid-run, with {} already live. Predictions from it are rough.",
            Bytes(evidence.older_bytes())
        )));
    }
    if evidence.is_dump() {
        paragraphs.push(Tone::Warning.says(
            "A dump has no history. It cannot show how the heap came to be so, what the job would have asked next, or \
             whether another setting would have helped. A replay packs its chunks afresh, which flatters any allocator.",
        ));
    }
    paragraphs.extend(evidence.live().into_iter().flat_map(missing_events));
    if model.allocations > 0 {
        let allocations = count_of(model.allocations as usize, "allocation");
        let count =
            format!("The allocator model puts {} of {allocations} at the recorded address.", Count(model.matched));
        if model.is_poor() {
            paragraphs.push(Tone::Warning.says(count + " That is a poor match, so predictions are rough."));
        } else {
            paragraphs.push(Tone::Dim.says(count));
        }
    }
    paragraphs
}
