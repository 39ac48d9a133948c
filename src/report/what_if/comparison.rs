//! The text of `compare`, and the words for a replay that `tune` shares.

use indexmap::IndexMap;

use crate::analysis::{Comparison, ComparisonRow, Divergence, Overhead, Replay, StepOutcome};
use crate::base::{Bytes, Count, Precise};
use crate::device::Budget;
use crate::heap::Span;
use crate::report::caveats::replay_mismatch;
use crate::report::failure::diagnosis::pool_name;
use crate::report::{Paragraph, Tone, caveats, percent, place, spaced, step_name};
use crate::workload::{Status, Workload};

pub const ONLY_SO_FAR: &str =
    "The trace ends at the OOM, so a replay shows only that a setting gets past that request.";

pub fn device(budget: Budget, workload: &Workload) -> String {
    let Some(capacity) = budget.capacity else { return "a device with no limit".into() };
    match budget.available().filter(|&available| available < capacity) {
        None => format!("a device of {}", Bytes(capacity)),
        Some(limit) if budget.limit == Some(limit) && workload.evidence.memory_limits().highest_limit.is_some() => {
            format!(
                "a device of {}, with its limit taken as {}, the least that it can have been",
                Bytes(capacity),
                Bytes(limit)
            )
        }
        Some(limit) if budget.limit == Some(limit) => {
            format!("a device of {}, limited to {}", Bytes(capacity), Bytes(limit))
        }
        Some(given) => format!("a device of {}, whose driver gave no more than {}", Bytes(capacity), Bytes(given)),
    }
}

pub fn outcome(replay: &Replay, workload: &Workload) -> String {
    if let Some(stop) = &replay.stop {
        return format!(
            "{} at {} {}",
            stop.halt.reason().replace('_', " "),
            workload.step_noun(),
            Count(stop.step as u64 + 1)
        );
    }
    if let Some(step) = replay.rejected_at_step {
        return format!("rejects {} {}", workload.step_noun(), Count(step as u64 + 1));
    }
    match replay.oom_at_step {
        Some(step) => format!("OOM at {} {}", workload.step_noun(), Count(step as u64 + 1)),
        None if !replay.passes() => "cannot start".into(),
        None if replay.is_uncommitted() => "not committed".into(),
        None if workload.last_oom().is_some() => "gets past".into(),
        None => "finishes".into(),
    }
}

pub fn doubt(workload: &Workload) -> Option<Paragraph> {
    let pool = pool_name(workload.pool_in_doubt()?);
    Some(Tone::Warning.says(format!("The table takes the failed request as outside {pool}. It may have been inside.")))
}

pub fn comparison(found: &Comparison, workload: &Workload) -> Vec<Paragraph> {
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
    let outcomes = found.results.iter().map(|result| outcome(&result.replay, workload).len());
    let width = outcomes.max().unwrap_or(0);
    let titles = ["Most held", "Over bound", "Searched", "Driver calls", "Result", "Allocator"];
    table.push(Tone::Heading.row(columns(titles, width)));
    table.extend(found.ranked().into_iter().map(|result| row(result, found.lower_bound, width, workload)));

    let errors = found.results.iter().filter_map(|result| result.replay.error.as_ref());
    let mut notes: Vec<Paragraph> = errors.map(|error| Tone::Warning.says(error)).collect();
    if found.results.iter().any(|result| result.replay.high_water_if_footprint().is_some()) {
        notes.push(Tone::Dim.says("* The high-water mark: the highest end of any block, in one pool or plan."));
    }
    if found.results.iter().any(|result| result.is_plan) {
        notes.push(Tone::Dim.says(
            "The plan knows every lifetime in advance, as no running allocator can. `vramscope plan` says whether it is optimal.",
        ));
    }
    if workload.evidence.is_trace() && found.results.iter().any(|result| result.properties.orders_frees) {
        notes.push(Tone::Warning.says(
            "A trace has no syncs and no events. So here cuda-async never gives memory back, nor passes it between \
             streams, as it would in the job.",
        ));
    }
    if workload.evidence.is_trace() && found.results.iter().any(|result| result.properties.shares_pages) {
        notes.push(Tone::Warning.says("paged is no cure for this job: its kernels need each tensor in one piece."));
    }
    notes.push(Tone::Dim.says("Searched: how many free blocks were looked at, if each bin were a plain list."));
    if workload.ends_at_oom() {
        notes.push(Tone::Dim.says(ONLY_SO_FAR));
    }
    notes.extend(found.replay_mismatch.map(|why| Tone::Warning.says(replay_mismatch(why))));
    notes.extend(doubt(workload));
    notes.extend(caveats(workload, found.model));
    spaced([vec![heading], table, copies(found), overheads(found), divergences(found, workload), notes])
}

/// What Resize and Fork cost each allocator, and how one can be under the bound.
fn copies(found: &Comparison) -> Vec<Paragraph> {
    let finishers: Vec<&ComparisonRow> = found.ranked().into_iter().filter(|row| row.replay.passes()).collect();
    let mut paragraphs = Vec::new();
    for row in finishers.iter().filter(|row| row.properties.shares_pages && row.replay.footprint() < found.lower_bound)
    {
        let name = &row.replay.allocator;
        paragraphs.push(
            Tone::Good
                .says(format!("{name} is under the bound, which counts each fork as a copy: its forks share pages.")),
        );
    }
    if finishers.iter().any(|row| row.bytes_copied > 0) {
        let each: Vec<String> =
            finishers.iter().map(|row| format!("{} on {}", Bytes(row.bytes_copied), row.replay.allocator)).collect();
        paragraphs.push(Tone::Plain.says(format!("Resize and Fork copy {}.", each.join("; "))));
    }
    paragraphs
}

fn columns([peak, excess, searched, calls, result, allocator]: [&str; 6], width: usize) -> String {
    format!("{peak:>11} {excess:>11} {searched:>9} {calls:>13}  {result:<width$}  {allocator}")
}

fn row(row: &ComparisonRow, lower_bound: u64, width: usize, workload: &Workload) -> Paragraph {
    let replay = &row.replay;
    let peak = replay.footprint();
    let shown = format!("{}{}", if replay.high_water_if_footprint().is_some() { "* " } else { "" }, Bytes(peak));
    let calls = Count(replay.device_allocations).to_string();
    let (tone, excess) = if replay.passes() {
        let sign = if peak < lower_bound { '-' } else { '+' };
        (Tone::Plain, format!("{sign}{}", percent(peak.abs_diff(lower_bound), lower_bound)))
    } else {
        (Tone::Bad, "-".into())
    };
    let result = outcome(replay, workload);
    tone.row(columns([&shown, &excess, &searched(row.blocks_searched), &calls, &result, &replay.allocator], width))
}

pub fn searched(blocks: Option<u64>) -> String {
    blocks.map_or("unknown".into(), |blocks| Count(blocks).to_string())
}

/// A bar for each, all on one scale. Live bytes are left out, since they would dwarf the rest.
fn overheads(found: &Comparison) -> Vec<Paragraph> {
    const WIDTH: u64 = 20;
    let parts = |overhead: Overhead| [("▒", overhead.padding), ("█", overhead.holes), ("░", overhead.idle)];
    let total = |row: &ComparisonRow| parts(row.overhead).iter().map(|(_, bytes)| bytes).sum::<u64>();
    let finishers: Vec<&ComparisonRow> = found.ranked().into_iter().filter(|row| row.replay.passes()).collect();
    let Some(most @ 1..) = finishers.iter().map(|row| total(row)).max() else { return Vec::new() };
    let line = |bar: &str, [padding, holes, idle]: [&str; 3], allocator: &str| {
        format!("{bar:<width$} {padding:>10} {holes:>10} {idle:>12}  {allocator}", width = WIDTH as usize + 2)
    };
    let mut paragraphs =
        vec![Tone::Heading.row(line("Overhead at its peak", ["▒ Padding", "█ Holes", "░ Idle cache"], "Allocator"))];
    for row in finishers {
        let parts = parts(row.overhead);
        let cells =
            |bytes: u64| ((bytes as f64 / most as f64 * WIDTH as f64).round() as usize).max(usize::from(bytes > 0));
        let bar: String = parts.iter().map(|&(texture, bytes)| texture.repeat(cells(bytes))).collect();
        let figures = parts.map(|(_, bytes)| Bytes(bytes).to_string());
        paragraphs.push(Tone::Plain.row(line(&bar, figures.each_ref().map(String::as_str), &row.replay.allocator)));
    }
    paragraphs
}

/// Allocators that part from the first at the same step, and in the same way, share a sentence.
fn divergences(found: &Comparison, workload: &Workload) -> Vec<Paragraph> {
    let [first, others @ ..] = &found.results[..] else { return Vec::new() };
    let first_name = &first.replay.allocator;
    let mut names_by_divergence: IndexMap<Option<String>, Vec<&str>> = IndexMap::new();
    for other in others.iter().filter(|other| first.replay.error.is_none() && other.replay.error.is_none()) {
        let divergence = other.divergence.as_ref().map(|divergence| divergence_at(divergence, workload));
        names_by_divergence.entry(divergence).or_default().push(&other.replay.allocator);
    }
    let mut paragraphs = Vec::new();
    for (divergence, names) in names_by_divergence {
        let mut text = match divergence {
            None if !first.replay.passes() => format!("{} does as {first_name} does, and fails with it.", names[0]),
            None => format!("{} puts every block where {first_name} does.", names[0]),
            Some(divergence) => format!("{} diverges from {first_name} at {divergence}", names[0]),
        };
        if names.len() > 1 {
            text += &format!(" The same goes for {}.", names[1..].join("; "));
        }
        paragraphs.push(Tone::Plain.says(text));
    }
    paragraphs
}

fn divergence_at(Divergence { step, first, own }: &Divergence, workload: &Workload) -> String {
    format!(
        "{} {}, {}: it {}. The other {}.",
        workload.step_noun(),
        Count(*step as u64 + 1),
        step_name(workload, *step),
        step_outcome(*own, *first),
        step_outcome(*first, *own)
    )
}

fn step_outcome(outcome: StepOutcome, other: StepOutcome) -> String {
    match (outcome.status, outcome.block) {
        (Status::Oom, _) => "runs out of memory".into(),
        (Status::Rejected, _) => "is rejected".into(),
        (Status::Ok, Some(block)) if outcome.is_paged => format!("gives pages, the first at {}", place(block)),
        (Status::Ok, Some(block)) => {
            let source = if outcome.asks_device { ", fresh from the device" } else { "" };
            let spelt = |block: Span| format!("{} at {}", Precise(block.size), place(block));
            if other.block.is_some_and(|other| other != block && spelt(other) == spelt(block)) {
                format!("gives {} bytes at offset {}{source}", block.size, block.offset)
            } else {
                format!("gives {}{source}", spelt(block))
            }
        }
        (Status::Ok, None) if outcome.asks_device => "takes memory from the device".into(),
        (Status::Ok, None) => "takes nothing from the device".into(),
    }
}
