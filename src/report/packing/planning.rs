//! The text of `plan`.

use crate::analysis::{ExistingPacking, Feasibility, PlanResult};
use crate::base::{Bytes, Count, count_of, shorten};
use crate::report::{Paragraph, Tone, line_name, percent, spaced};
use crate::workload::Workload;

/// How many of the buffers at the peak are named.
const MAX_NAMED: usize = 8;

/// `next` is what to say last.
pub fn planning(found: &PlanResult, workload: &Workload, next: Vec<Paragraph>) -> Vec<Paragraph> {
    let mut notes: Vec<Paragraph> = workload.warnings.iter().map(|warning| Tone::Warning.says(warning)).collect();
    if workload.evidence.is_trace() {
        notes.push(Tone::Dim.says(
            "A plan knows every lifetime in advance, ignores pools, and waits for other streams at each free, so no real allocator is likely to match it.",
        ));
    }
    if workload.ends_at_oom() {
        notes.push(
            Tone::Dim.says("The trace ends at the OOM. The plan has the request that failed, and nothing after it."),
        );
    }
    let lead = [feasibility(found), Some(result(found, workload)), saving(found, workload)];
    spaced([lead.into_iter().flatten().collect(), table(found), peak(found, workload), notes, next])
}

/// In a unit, and in bytes too where that hides some.
fn exactly(size: u64) -> String {
    if size < 1024 { Bytes(size).to_string() } else { format!("{} ({} bytes)", Bytes(size), Count(size)) }
}

fn noun(workload: &Workload) -> &'static str {
    if workload.model().is_some() { "tensor" } else { "buffer" }
}

fn feasibility(found: &PlanResult) -> Option<Paragraph> {
    let capacity = exactly(found.capacity?);
    Some(match found.feasibility()? {
        Feasibility::Fits => Tone::Good.says(format!("It fits in {capacity}.")),
        Feasibility::CannotFit => Tone::Bad.says(format!("No packing fits in {capacity}.")),
        Feasibility::Unknown => {
            Tone::Warning.says(format!("No packing was found that fits in {capacity}. Whether one exists is unknown."))
        }
    })
}

fn result(found: &PlanResult, workload: &Workload) -> Paragraph {
    let verdict = if found.size == found.lower_bound {
        "That is optimal, since all of it is live at once.".into()
    } else if found.is_optimal {
        "That is optimal: it is proven that no packing is smaller, though it is above the lower bound.".into()
    } else if found.feasibility() == Some(Feasibility::Fits) {
        "A smaller one may exist, and without --capacity the search goes on.".into()
    } else {
        format!("That is the best found in the time. At most {} more could be saved.", Bytes(found.size - found.floor))
    };
    let buffers = count_of(found.buffers.len(), noun(workload));
    Tone::Heading.says(format!("The plan packs {buffers} into {}. {verdict}", exactly(found.size)))
}

fn saving(found: &PlanResult, workload: &Workload) -> Option<Paragraph> {
    let (size, whose) = match found.existing? {
        ExistingPacking::Interpreter(size) => (size, "the interpreter's own plan"),
        ExistingPacking::Given(size) => (size, "the file's own offsets"),
        // What the job reserved before it failed is not what it needed.
        ExistingPacking::Recorded(_) if workload.last_oom().is_some() => return None,
        ExistingPacking::Recorded(size) => {
            let most = size.saturating_sub(found.lower_bound);
            let text = format!(
                "No allocator could save more than {}, or {} of what the job reserved.",
                Bytes(most),
                percent(most, size)
            );
            return Some(Tone::Plain.says(text));
        }
    };
    Some(Tone::Plain.says(match size - found.size {
        0 => format!("It is no smaller than {whose}."),
        saved => format!("It saves {}, or {}, compared with {whose}.", Bytes(saved), percent(saved, size)),
    }))
}

fn table(found: &PlanResult) -> Vec<Paragraph> {
    let row = |size: u64, name: &str| {
        let excess = match size.checked_sub(found.lower_bound) {
            Some(excess) => format!("+{}", percent(excess, found.lower_bound)),
            None => "-".into(),
        };
        Tone::Plain.row(format!("{:>11} {excess:>11}  {name}", Bytes(size)))
    };
    let mut rows = vec![
        Tone::Heading.row(format!("{:>11} {:>11}", "Size", "Over bound")),
        row(found.lower_bound, "The lower bound: the most that is live at once"),
        row(found.size, "This plan"),
    ];
    rows.extend(found.existing.map(|existing| match existing {
        ExistingPacking::Interpreter(size) => row(size, "The plan of TensorFlow Lite's interpreter"),
        ExistingPacking::Given(size) => row(size, "The file's own offsets"),
        ExistingPacking::Recorded(size) => row(size, "The most that the job reserved"),
    }));
    rows
}

fn peak(found: &PlanResult, workload: &Workload) -> Vec<Paragraph> {
    let Some(time) = found.peak_time() else { return Vec::new() };
    let when = match workload.model() {
        Some(model) => model.operator(time),
        None if workload.schedule().is_some() => format!("time {time}"),
        None => format!("{} {}", workload.step_noun(), Count(time as u64)),
    };
    let live = count_of(found.at_peak.len(), noun(workload));
    let mut rows = vec![Tone::Heading.says(format!("The peak is at {when}, with {live} live:"))];
    let (named, others) = found.at_peak.split_at(found.at_peak.len().min(MAX_NAMED));
    for &index in named {
        let buffer = &found.buffers[index];
        let about = match (workload.model(), workload.stacks.blame(buffer.stack)) {
            (Some(model), _) => format!(
                "{}, live from {} to {}",
                workload.buffers.get(index).unwrap_or_default(),
                model.operator(buffer.entry.lower),
                buffer.entry.upper - 1
            ),
            (None, Some(line)) => format!("{}, from {}", shorten(&buffer.id, 60), line_name(&workload.stacks, line)),
            (None, None) => shorten(&buffer.id, 60).into(),
        };
        rows.push(Tone::Plain.row(format!("{:>11}  {about}", Bytes(buffer.entry.size))));
    }
    if !others.is_empty() {
        let bytes: u64 = others.iter().map(|&index| found.buffers[index].entry.size).sum();
        rows.push(Tone::Dim.row(format!("{:>11}  {} more", Bytes(bytes), Count(others.len() as u64))));
    }
    if let Some(sharing @ 1..) = workload.model().map(|model| model.sharing) {
        let text = format!(
            "Operators that work in place give {} the memory of another, as in the interpreter.",
            count_of(sharing, "tensor")
        );
        rows.push(Tone::Dim.says(text));
    }
    rows
}
