//! The text of `compare` and `tune`.

use super::{Passage, Tone, caveats, line_name, percent};
use crate::analysis::{Comparison, Replay, Tuning};
use crate::base::{Bytes, Count};
use crate::device::Budget;
use crate::workload::{Circumstance, Step, Workload};

fn device(budget: Budget) -> String {
    let limit = budget.limit.map(|limit| format!(", limited to {}", Bytes(limit))).unwrap_or_default();
    budget
        .capacity
        .map_or("a device with no limit".into(), |capacity| format!("a device of {}{limit}", Bytes(capacity)))
}

fn outcome(replay: &Replay, workload: &Workload) -> String {
    match (replay.oom_at_allocation, replay.oom_at_step) {
        (None, _) => "finishes".into(),
        (_, Some(step)) => format!("OOM at {} {}", workload.step_noun(), Count(step as u64 + 1)),
        (_, None) => "cannot start".into(),
    }
}

fn ends_at_oom(workload: &Workload) -> bool {
    let last = workload.evidence.last_oom().and_then(|index| workload.steps.get(index));
    last.and_then(Step::record).is_some_and(|record| record.circumstance != Circumstance::Survived)
}

const ONLY_SO_FAR: &str = "The trace ends at the OOM, so a replay shows only that a setting gets past that request.";

pub fn comparison(found: &Comparison, workload: &Workload) -> Vec<Passage> {
    let bound = Bytes(found.lower_bound);
    let mut passages = vec![
        Tone::Heading
            .says(format!("On {}. The lower bound is {bound}: the most that is live at once.", device(found.budget))),
        Passage::blank(),
        Tone::Heading.row(format!(
            "{:>13} {:>11} {:>12}  {:<20} Allocator",
            "Peak reserved", "Over bound", "Driver calls", "Result"
        )),
    ];
    let mut has_mark = false;
    for replay in &found.results {
        // A pool is reserved whole at the start, so what tells is how much of it was needed.
        let pool = replay
            .high_water
            .filter(|&mark| replay.device_allocations <= 1 && replay.peak_reserved / 2 > mark.max(1 << 20));
        let finishes = replay.oom_at_allocation.is_none();
        let plan = replay.high_water.filter(|&mark| finishes && mark > replay.peak_reserved);
        let mark = pool.or(plan);
        let peak = mark.unwrap_or(replay.peak_reserved);
        has_mark |= mark.is_some();
        let excess = if finishes {
            format!("+{}", percent(peak.saturating_sub(found.lower_bound), found.lower_bound))
        } else {
            "-".into()
        };
        let peak = format!("{}{}", if mark.is_some() { "* " } else { "" }, Bytes(peak));
        let row = format!(
            "{peak:>13} {excess:>11} {:>12}  {:<20} {}",
            Count(replay.device_allocations),
            plan.map_or_else(|| outcome(replay, workload), |_| "not committed".into()),
            replay.allocator
        );
        passages.push(if finishes { Tone::Plain } else { Tone::Bad }.row(row));
    }
    let mut notes: Vec<Passage> = found
        .results
        .iter()
        .filter_map(|replay| replay.error.as_ref())
        .map(|error| Tone::Warning.says(error))
        .collect();
    notes.extend(
        has_mark
            .then(|| Tone::Dim.says("* The high-water mark, of a pool that is reserved whole or a plan that is not.")),
    );
    notes.extend(ends_at_oom(workload).then(|| Tone::Dim.says(ONLY_SO_FAR)));
    notes.extend(caveats(workload, found.model, 0));
    passages.extend((!notes.is_empty()).then(Passage::blank));
    [passages, notes].concat()
}

pub fn tuning(found: &Tuning, workload: &Workload) -> Vec<Passage> {
    let mut passages = vec![
        Tone::Heading.says(format!(
            "On {}. No allocator could do with less than {}.",
            device(found.budget),
            Bytes(found.lower_bound)
        )),
        Passage::blank(),
        Tone::Heading.row(format!("{:>11} {:>12}  {:<20} Setting", "Needs", "Driver calls", "On that device")),
    ];
    for (index, result) in found.results.iter().enumerate() {
        let needs = result.min_capacity.map_or("unknown".into(), |capacity| Bytes(capacity).to_string());
        let labels = [
            result.recorded.then(|| "as it ran".into()),
            result.needs_torch.map(|version| format!("needs PyTorch {version}")),
        ];
        let labels: String = labels.into_iter().flatten().map(|label: String| format!("  ({label})")).collect();
        let tone = match result.passes() {
            _ if found.recommended == Some(index) => Tone::Good,
            true => Tone::Plain,
            false => Tone::Dim,
        };
        let replay = &result.replay;
        passages.push(tone.row(format!(
            "{needs:>11} {:>12}  {:<20} {}{labels}",
            Count(replay.device_allocations),
            outcome(replay, workload),
            replay.allocator
        )));
    }
    let available = [found.budget.capacity, found.budget.limit].into_iter().flatten().min();
    if found
        .results
        .iter()
        .any(|result| !result.passes() && result.min_capacity.is_some_and(|needs| Some(needs) <= available))
    {
        passages.push(
            Tone::Dim
                .says("A setting can finish in less and still fail here: with more room, it gives memory back later."),
        );
    }
    passages.push(Passage::blank());
    passages.extend(caveats(workload, found.model, 0));
    if found.failed && found.results.iter().any(|result| result.recorded && result.passes()) {
        passages.push(
            Tone::Warning
                .says("The replay of the job's own setting does not fail as the job did, so trust none of this far."),
        );
    }
    passages.extend(conclusion(found, available, workload));
    passages
}

fn conclusion(found: &Tuning, available: Option<u64>, workload: &Workload) -> Vec<Passage> {
    let (Some(index), Some(line)) = (found.recommended, &found.line) else {
        let excess =
            found.results[0].min_capacity.zip(available).map(|(least, available)| least.saturating_sub(available));
        return vec![match excess.filter(|_| found.failed) {
            Some(excess @ 1..) => Tone::Bad.says(format!(
                "No setting helps. Even with the best, {} must go from what is live at the OOM.",
                Bytes(excess)
            )),
            _ if found.failed => Tone::Bad.says("No other setting gets past the failure."),
            _ => Tone::Good.says("Keep the setting as it is: no other needs over 1% less."),
        }];
    };
    let chosen = &found.results[index];
    let mut passages: Vec<Passage> = ends_at_oom(workload).then(|| Tone::Dim.says(ONLY_SO_FAR)).into_iter().collect();
    passages.extend(found.growth.first().map(|growth| {
        Tone::Warning
            .says(format!("What {} allocates keeps growing, so a cure may not last.", line_name(workload, growth.line)))
    }));
    if let Some(objection) = (found.tunables.objection)(&chosen.spec, workload) {
        passages.push(Tone::Warning.says(objection));
    }
    let needs = chosen.min_capacity.unwrap_or(0);
    let own = found.results.iter().find(|result| result.recorded).and_then(|result| result.min_capacity);
    let gain = match (found.failed, available, own) {
        (true, Some(available), _) => {
            format!("gets past the failure with {} to spare", Bytes(available.saturating_sub(needs)))
        }
        (_, _, Some(own)) => format!("needs {} less than the job's own", Bytes(own.saturating_sub(needs))),
        _ => format!("needs {}", Bytes(needs)),
    };
    let default = if line.is_empty() { ", the default," } else { "" };
    let version = chosen.needs_torch.map(|version| format!(", on PyTorch {version} or later")).unwrap_or_default();
    passages.push(Tone::Heading.says(format!("In the replay this setting{default} {gain}{version}:")));
    let quote = if line.contains(['[', '>']) { "'" } else { "" };
    passages.push(Tone::Good.row(format!("{}={quote}{line}{quote}", found.tunables.variable)));
    passages
}
