//! What one step did, in order: its hazards, its events and its outcome.

use super::sentences::sentence;
use super::{launch, pages, program};
use crate::alloc::{AllocError, Event, MAX_TABLE_ENTRIES};
use crate::base::{Bytes, Count, Precise, count_of};
use crate::engine::{ExpectCheck, Simulator, StepFailure};
use crate::heap::Span;
use crate::report::{Paragraph, Tone};
use crate::workload::{Action, EventCause, Step, TraceEntry, Workload};

/// A reset or a flush can do thousands of things. The rest are counted.
const MAX_EVENTS: usize = 24;

/// For the simulator's last step. An OOM's verdict is not among them.
pub fn why(sim: &Simulator, workload: &Workload) -> Vec<Paragraph> {
    let mut paragraphs = Vec::from_iter(before_moves(sim, workload));
    paragraphs.extend(events(&sim.ctx.events, sim));
    paragraphs.extend(after_moves(sim, workload));
    if let Some(entry) = sim.last_step(workload).and_then(Step::entry)
        && paragraphs.is_empty()
        && sim.failure.is_none()
    {
        paragraphs.push(Tone::Dim.says(why_nothing_happened(entry)));
    }
    paragraphs
}

/// What goes before the sentences of the step's events.
pub fn before_moves(sim: &Simulator, workload: &Workload) -> Vec<Paragraph> {
    let Some(step) = sim.last_step(workload) else { return Vec::new() };
    added_by_edits(step).into_iter().chain(got_past(step, sim)).collect()
}

fn added_by_edits(step: &Step) -> Option<Paragraph> {
    let Step::Edited(parts) = step else { return None };
    let Some((_, added)) = parts.split_last() else { return Some(Tone::Dim.says("An edit has taken this step out.")) };
    let frees = added.iter().filter(|step| matches!(step, Step::Free(_))).count();
    let freed = (frees > 0).then(|| format!("frees {}", count_of(frees, "buffer")));
    let acts: Vec<String> =
        freed.into_iter().chain((frees < added.len()).then(|| "empties the cache".into())).collect();
    (!acts.is_empty()).then(|| Tone::Warning.says(format!("Before it, an edit {}.", acts.join(" and "))))
}

fn got_past(step: &Step, sim: &Simulator) -> Option<Paragraph> {
    let entry = step.entry()?;
    (sim.failure.is_none() && entry.action == Action::Oom).then(|| {
        Tone::Good.says(
            "The job failed here, but this run gets past. The trace never mentions the buffer again, so it is freed at once.",
        )
    })
}

/// What goes after them: why it was rejected, or what a launch did.
pub fn after_moves(sim: &Simulator, workload: &Workload) -> Vec<Paragraph> {
    let step = sim.last_step(workload);
    if let Some(halt) = sim.halt() {
        return program::halt(halt, sim, workload);
    }
    let mut paragraphs = Vec::new();
    match sim.failure {
        Some(StepFailure::Allocator(refusal)) => {
            if let Some(text) = rejection(refusal) {
                paragraphs.push(Tone::Bad.says(format!("Rejected: {text}")));
            }
            if sim.has_pool() && matches!(step, Some(Step::Load(_))) {
                let advice = match sim.spec.command() {
                    Some(_) => "A program's pool is all of the device, and leaves it no room.".into(),
                    None => {
                        format!("Leave it room with a smaller `pool:`, as in {},pool:1MiB.", sim.spec.info.name)
                    }
                };
                paragraphs
                    .push(Tone::Warning.says(format!("Scratch comes from the device, not from the pool. {advice}")));
            }
        }
        Some(StepFailure::Launch(rejection)) => {
            paragraphs.push(Tone::Bad.says(format!("Rejected: {}", launch::rejection(rejection, workload))))
        }
        None => {
            if let Some(effect) = &sim.effect {
                paragraphs.extend(launch::effect(effect, workload));
            }
        }
    }
    paragraphs
}

fn why_nothing_happened(entry: &TraceEntry) -> &'static str {
    match entry.action {
        _ if entry.cause == EventCause::Bridged => {
            "The file has a gap here. This event only leads to the heap as next seen, and is not what the allocator did."
        }
        Action::Snapshot => "The program took a snapshot here.",
        Action::Annotate => "The program attached a note to a tensor here.",
        Action::PassedOver => "This event is passed over.",
        Action::Dropped => "An edit has taken this event out.",
        Action::Ignored => "This event makes no sense, and is left out.",
        action if action.frees() => "Here the block is already free, or is freed later.",
        _ => "That was the recorded allocator's own move. This one makes its own.",
    }
}

/// A sentence for each, but one for a run of releases or halvings, and a count for what is too many to read.
pub fn events(events: &[Event], sim: &Simulator) -> Vec<Paragraph> {
    let is_same_move = |a: &Event, b: &Event| {
        matches!((a, b), (Event::Release { .. }, Event::Release { .. }) | (Event::Unmap { .. }, Event::Unmap { .. }))
            || a.is_halving() && b.is_halving()
            || pages::are_alike(a, b)
    };
    let runs: Vec<&[Event]> = events.chunk_by(is_same_move).collect();
    let (shown, hidden) = runs.split_at(runs.len().min(MAX_EVENTS));
    let mut paragraphs: Vec<Paragraph> = shown.iter().flat_map(|run| run_of_events(run, sim)).collect();
    if let Some((last, between)) = hidden.split_last() {
        if !between.is_empty() {
            paragraphs.push(Tone::Dim.says(format!("… and {} more.", between.len())));
        }
        paragraphs.extend(run_of_events(last, sim));
    }
    paragraphs
}

fn run_of_events(run: &[Event], sim: &Simulator) -> Vec<Paragraph> {
    match run {
        _ if let Some(text) = pages::sentence(run) => vec![Tone::Plain.says(text)],
        [event @ (Event::Refuse { .. } | Event::OverLimit { .. } | Event::Repair { .. } | Event::Stray { .. })] => {
            vec![Tone::Warning.says(sentence(event, sim))]
        }
        [Event::Answer { number }] => sim.policy().exchange(*number).iter().flat_map(program::exchange).collect(),
        [Event::Split { block, .. }, _, .., Event::Split { taken, .. }] => vec![Tone::Plain.says(format!(
            "The {} block is halved {} times, down to {}. Each high half stays free, as the low half's buddy.",
            Precise(block.size),
            run.len(),
            Precise(*taken)
        ))],
        [Event::Release { .. }, _, _, ..] => vec![given_back(run, "segment", "are released")],
        [Event::Unmap { .. }, _, _, ..] => vec![given_back(run, "run", "of free pages are unmapped")],
        _ => run.iter().map(|event| Tone::Plain.says(sentence(event, sim))).collect(),
    }
}

fn given_back(run: &[Event], noun: &str, verb: &str) -> Paragraph {
    let size = |event: &Event| match *event {
        Event::Release { size, .. } | Event::Unmap { block: Span { size, .. } } => size,
        _ => 0,
    };
    Tone::Plain.says(format!(
        "{} {verb}: {} goes back to the device.",
        count_of(run.len(), noun),
        Bytes(run.iter().map(size).sum())
    ))
}

fn rejection(refusal: AllocError) -> Option<String> {
    Some(match refusal {
        AllocError::OutOfMemory { .. } => return None,
        AllocError::AlreadyLive => "that name is still live. Free it first, or use another.".into(),
        AllocError::NotLive => "that name is not live: it was freed already, or never got memory.".into(),
        AllocError::TooLarge => "the size is so near 2^64 that rounding it would wrap.".into(),
        AllocError::TooManyPages => {
            format!(
                "the simulator's tables hold at most {} pages in all. Use a larger `page:`.",
                Count(MAX_TABLE_ENTRIES)
            )
        }
        AllocError::AlignmentNotPowerOfTwo(align) => {
            format!("an alignment must be a power of two, and {align} is not.")
        }
        AllocError::AlignmentAbove { align, most } => format!("an alignment of {align} is above this arena's {most}."),
        AllocError::Overlaps { offset } => {
            format!("at the file's offset for it, {offset}, it would overlap a live buffer.")
        }
        AllocError::NoOffset => "the file has no offset for it.".into(),
        AllocError::Halted => "the program has stopped.".into(),
        AllocError::AlignmentZero => "an alignment cannot be 0.".into(),
    })
}

pub fn failed_check(check: &ExpectCheck) -> String {
    format!("Expect failed: {} is {}, not {}.", check.key, check.found, check.expected)
}
