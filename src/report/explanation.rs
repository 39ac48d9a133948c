//! The text of `explain`, for one GPU.

use super::holders::{held, pinned};
use super::names::holder_phrase;
use super::verdict::keeps_growing;
use super::{
    Commands, Passage, Tone, advice, capitalised, caveats, evidence, headline, lead, line_name, missing_history,
    percent, spaced,
};
use crate::analysis::{Blame, Explanation, Growth, Verdict};
use crate::base::{Bytes, Count, count_of};
use crate::workload::Workload;

/// How many earlier OOMs and growing lines are listed.
const LISTED: usize = 6;

pub fn explanation(found: &Explanation, workload: &Workload, commands: &Commands) -> Vec<Passage> {
    let mut sections = match found.verdicts.split_last() {
        Some((last, earlier)) => vec![
            [lead(last, workload), advice(last, commands)].concat(),
            evidence(last, workload),
            earlier_ooms(earlier, workload),
        ],
        None => vec![
            no_oom(found, workload),
            pinned(&found.held_at_end, workload),
            held("Live at the end", &found.held_at_end, workload),
        ],
    };
    sections.push(growing(&found.growth, workload));

    let peak = &found.peak;
    let is_shown_already = peak.held.live() == found.held_at_end.live()
        || found.verdicts.last().is_some_and(|last| last.oom.busy == peak.held.live());
    if peak.position > 0 && !is_shown_already {
        let title = format!("Live at the peak, {} {}", workload.step_noun(), Count(peak.position as u64));
        sections.push(held(&title, &peak.held, workload));
    }
    sections.push([totals(found, workload), caveats(workload, found.model)].concat());
    spaced(sections)
}

fn earlier_ooms(earlier: &[Verdict], workload: &Workload) -> Vec<Passage> {
    if earlier.is_empty() {
        return Vec::new();
    }
    let mut passages = vec![Tone::Heading.says(format!("Before it: {}", count_of(earlier.len(), "other OOM")))];
    for verdict in &earlier[earlier.len().saturating_sub(LISTED)..] {
        let number = Count(verdict.oom.event as u64 + 1);
        passages.push(Tone::Plain.says(format!(
            "  {} {number}: {}",
            workload.step_noun(),
            headline(verdict, workload).text
        )));
    }
    passages
}

fn growing(growth: &[Growth], workload: &Workload) -> Vec<Passage> {
    if growth.is_empty() {
        return Vec::new();
    }
    let mut passages = vec![
        Tone::Heading
            .says("Keeps growing (a leak, or a cache that grows by design; the first line leads to the others)"),
    ];
    for growth in growth.iter().take(LISTED) {
        let row = format!("{:>11}  {}", Bytes(growth.bytes), line_name(workload, growth.line));
        passages.push(Tone::Plain.row(row).about(Blame::Line(growth.line)));
    }
    passages
}

fn totals(found: &Explanation, workload: &Workload) -> Vec<Passage> {
    let end = &found.at_end;
    let mut passages = vec![Tone::Dim.says(format!(
        "At the end: {} reserved, {} allocated, largest free block {}.",
        Bytes(end.reserved),
        Bytes(end.allocated),
        Bytes(end.largest_free_block)
    ))];
    if !workload.evidence.is_state() {
        let peak = &found.peak;
        passages.push(Tone::Dim.says(format!(
            "At most: {} reserved, {} requested.",
            Bytes(peak.reserved),
            Bytes(peak.requested)
        )));
    }
    passages
}

fn no_oom(found: &Explanation, workload: &Workload) -> Vec<Passage> {
    let end = &found.at_end;
    let opening = if workload.evidence.is_recorded() { "No OOM is recorded." } else { "No step runs out of memory." };
    let share = match end.reserved {
        0 => "Nothing is reserved at the end.".into(),
        reserved => {
            format!("At the end {} of the {} reserved is live.", percent(end.allocated, reserved), Bytes(reserved))
        }
    };
    let mut passages = vec![Tone::Heading.says(format!("{opening} {share}"))];
    if let Some(growth) = found.growth.first() {
        passages.push(Tone::Warning.says(capitalised(&keeps_growing(growth, workload))));
    }
    let pinners = found.held_at_end.pinners();
    let pinned: u64 = pinners.iter().map(|holder| holder.pinned).sum();
    // A file whose segments disagree with its trace has blocks that are live only by the trace.
    if let Some(worst) = pinners.first().filter(|_| end.allocated > 0) {
        passages.push(Tone::Plain.says(format!(
            "Live blocks keep {} of free memory from being released. Most to blame is {}, with {}.",
            Bytes(pinned),
            holder_phrase(workload, worst),
            Bytes(worst.pinned)
        )));
    }
    if found.peak.position > 0 {
        let idle = end.reserved.saturating_sub(found.held_at_end.live() + pinned);
        if found.model.is_some() && idle > end.reserved / 20 {
            passages.push(
                Tone::Plain.says(format!("{} is only cached: no live block keeps it from the device.", Bytes(idle))),
            );
        }
        passages.push(Tone::Plain.says(format!(
            "The program needed at most {} at once, and at most {} was reserved.",
            Bytes(found.peak.requested),
            Bytes(found.peak.reserved)
        )));
    }
    passages.extend(missing_history(workload));
    passages
}
