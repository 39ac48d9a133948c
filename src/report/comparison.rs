//! The text of `compare`, and the words for a replay that `tune` shares.

use super::caveats::unfaithful;
use super::diagnosis::pool_name;
use super::{Passage, Tone, caveats, percent, spaced};
use crate::analysis::{Comparison, Replay};
use crate::base::{Bytes, Count};
use crate::device::Budget;
use crate::workload::Workload;

pub(super) const ONLY_SO_FAR: &str =
    "The trace ends at the OOM, so a replay shows only that a setting gets past that request.";

pub(super) fn device(budget: Budget, workload: &Workload) -> String {
    let Some(capacity) = budget.capacity else { return "a device with no limit".into() };
    match budget.available().filter(|&available| available < capacity) {
        None => format!("a device of {}", Bytes(capacity)),
        Some(limit) if budget.limit == Some(limit) && workload.evidence.ceiling().highest_limit.is_some() => format!(
            "a device of {}, with its limit taken as {}, the least that it can have been",
            Bytes(capacity),
            Bytes(limit)
        ),
        Some(limit) if budget.limit == Some(limit) => {
            format!("a device of {}, limited to {}", Bytes(capacity), Bytes(limit))
        }
        Some(given) => format!("a device of {}, whose driver gave no more than {}", Bytes(capacity), Bytes(given)),
    }
}

pub(super) fn outcome(replay: &Replay, workload: &Workload) -> String {
    match replay.oom_at_step {
        Some(step) => format!("OOM at {} {}", workload.step_noun(), Count(step as u64 + 1)),
        None if !replay.passes() => "cannot start".into(),
        None if replay.is_uncommitted() => "not committed".into(),
        None if workload.last_oom().is_some() => "gets past".into(),
        None => "finishes".into(),
    }
}

pub(super) fn doubt(workload: &Workload) -> Option<Passage> {
    let pool = pool_name(workload.pool_in_doubt()?);
    Some(Tone::Warning.says(format!("The table takes the failed request as outside {pool}. It may have been inside.")))
}

pub fn comparison(found: &Comparison, workload: &Workload) -> Vec<Passage> {
    let heading = Tone::Heading.says(format!(
        "On {}. The lower bound is {}: the most that is live at once.",
        device(found.budget, workload),
        Bytes(found.lower_bound)
    ));
    let mut table = Vec::new();
    if found.results.len() > 1 {
        table.push(
            Tone::Plain.says("Ranked by the most memory held at once. Any that fail come last, by how far they got."),
        );
    }
    table.push(Tone::Heading.row(columns("Most held", "Over bound", "Driver calls", "Result", "Allocator")));
    table.extend(found.ranked().into_iter().map(|replay| row(replay, found.lower_bound, workload)));

    let errors = found.results.iter().filter_map(|replay| replay.error.as_ref());
    let mut notes: Vec<Passage> = errors.map(|error| Tone::Warning.says(error)).collect();
    if found.results.iter().any(|replay| replay.telling_mark().is_some()) {
        notes.push(Tone::Dim.says("* The high-water mark, of a pool that is reserved whole or a plan that is not."));
    }
    if workload.ends_at_oom() {
        notes.push(Tone::Dim.says(ONLY_SO_FAR));
    }
    notes.extend(found.unfaithful.map(|why| Tone::Warning.says(unfaithful(why))));
    notes.extend(doubt(workload));
    notes.extend(caveats(workload, found.model));
    spaced([vec![heading], table, notes])
}

fn columns(peak: &str, excess: &str, calls: &str, result: &str, allocator: &str) -> String {
    format!("{peak:>11} {excess:>11} {calls:>12}  {result:<20} {allocator}")
}

fn row(replay: &Replay, lower_bound: u64, workload: &Workload) -> Passage {
    let mark = replay.telling_mark();
    let peak = replay.footprint();
    let shown = format!("{}{}", if mark.is_some() { "* " } else { "" }, Bytes(peak));
    let calls = Count(replay.device_allocations).to_string();
    let result = outcome(replay, workload);
    if replay.passes() {
        let excess = format!("+{}", percent(peak.saturating_sub(lower_bound), lower_bound));
        Tone::Plain.row(columns(&shown, &excess, &calls, &result, &replay.allocator))
    } else {
        Tone::Bad.row(columns(&shown, "-", &calls, &result, &replay.allocator))
    }
}
