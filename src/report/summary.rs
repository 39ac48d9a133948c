//! The text of `explain`, for one GPU.

use super::names::holder_phrase;
use super::verdict::{held, pace, pinned};
use super::{Commands, Passage, Tone, line_name, percent, spaced, verdict};
use crate::alloc::ModelCheck;
use crate::analysis::{Blame, Cause, Explanation};
use crate::base::{Bytes, Count, count_of};
use crate::engine::recorded_spec;
use crate::workload::Workload;

pub const BLANK_SNAPSHOT: &str = "The snapshot has no segments and no history: its process had put nothing on a GPU. \
    To get one with both, run the job as `vramscope record -o oom.pickle -- python train.py`.";

/// How many earlier OOMs and growing lines are listed.
const LISTED: usize = 6;

pub fn explanation(found: &Explanation, workload: &Workload, commands: &Commands) -> Vec<Passage> {
    let is_log = workload.evidence.is_state();
    let mut sections = Vec::new();
    match found.ooms.split_last() {
        Some((last, earlier)) => {
            let (mut lead, evidence) = verdict(last, &found.growth, workload);
            if found.subject.spec(workload).tunables().is_some() {
                lead.push(Tone::Good.says(match last.cause {
                    Cause::Capacity => format!("Next: hold at least {} less here. A smaller batch, checkpointing or lower precision can do that.", Bytes(last.shortfall())),
                    _ => format!("Next: `{}` replays it under other settings, and says if one gets past.", commands.line("tune")),
                }));
            }
            sections.push(lead);
            sections.push(evidence);
            let rows = earlier.iter().rev().take(LISTED).rev().map(|oom| {
                Tone::Plain.says(format!(
                    "  {} {}: {}",
                    workload.step_noun(),
                    Count(oom.event as u64 + 1),
                    verdict(oom, &[], workload).0[0].text
                ))
            });
            let heading = (!earlier.is_empty())
                .then(|| Tone::Heading.says(format!("Before it: {}", count_of(earlier.len(), "other OOM"))));
            sections.push(heading.into_iter().chain(rows).collect());
        }
        None => {
            sections.push(no_oom(found, workload));
            sections
                .extend([pinned(&found.held_at_end, workload), held("Live at the end", &found.held_at_end, workload)]);
        }
    }
    if !found.growth.is_empty() {
        let rows = found.growth.iter().take(LISTED).map(|growth| {
            Tone::Plain
                .row(format!("{:>11}  {}", Bytes(growth.bytes), line_name(workload, growth.line)))
                .about(Blame::Line(growth.line))
        });
        let heading = Tone::Heading
            .says("Keeps growing (a leak, or a cache that grows by design; the first line leads to the others)");
        sections.push([heading].into_iter().chain(rows).collect());
    }
    if found.peak_position > 0
        && found.ooms.last().is_none_or(|oom| oom.busy != found.held_at_peak.live())
        && found.held_at_peak.live() != found.held_at_end.live()
    {
        sections.push(held(
            &format!("Live at the peak, {} {}", workload.step_noun(), Count(found.peak_position as u64)),
            &found.held_at_peak,
            workload,
        ));
    }
    let totals = &found.at_end;
    let mut facts = vec![Tone::Dim.says(format!(
        "At the end: {} reserved, {} allocated, largest free block {}.",
        Bytes(totals.reserved),
        Bytes(totals.allocated),
        Bytes(totals.largest_free_block)
    ))];
    facts.extend((!is_log).then(|| {
        Tone::Dim.says(format!(
            "At most: {} reserved, {} requested.",
            Bytes(found.peak_reserved),
            Bytes(found.peak_requested)
        ))
    }));
    facts.extend(caveats(workload, found.model, found.repairs));
    sections.push(facts);
    spaced(sections)
}

fn no_oom(found: &Explanation, workload: &Workload) -> Vec<Passage> {
    let totals = &found.at_end;
    let opening = if workload.evidence.is_recorded() { "No OOM is recorded." } else { "No step runs out of memory." };
    let share = match totals.reserved {
        0 => "Nothing is reserved at the end.".into(),
        reserved => {
            format!("At the end {} of the {} reserved is live.", percent(totals.allocated, reserved), Bytes(reserved))
        }
    };
    let mut lead = vec![Tone::Heading.says(format!("{opening} {share}"))];
    lead.extend(found.growth.first().map(|growth| {
        Tone::Warning.says(format!(
            "What {} allocates keeps growing, {}.",
            line_name(workload, growth.line),
            pace(growth, workload)
        ))
    }));
    let pinners = found.held_at_end.pinners();
    let pinned: u64 = pinners.iter().map(|holder| holder.pinned).sum();
    // A file whose segments disagree with its trace has blocks that are live only by the trace.
    if let Some(worst) = pinners.first().filter(|_| totals.allocated > 0) {
        let (all, name) = (Bytes(pinned), holder_phrase(workload, worst));
        lead.push(Tone::Plain.says(format!(
            "Live blocks keep {all} of free memory from being released. The worst pin is {name}, with {}.",
            Bytes(worst.pinned)
        )));
    }
    let idle = totals.reserved.saturating_sub(found.held_at_end.live() + pinned);
    if found.model.is_some() && idle > totals.reserved / 20 && found.peak_position > 0 {
        lead.push(Tone::Plain.says(format!("{} is only cached: no live block keeps it from the device.", Bytes(idle))));
    }
    if found.peak_position > 0 {
        let (requested, reserved) = (Bytes(found.peak_requested), Bytes(found.peak_reserved));
        lead.push(
            Tone::Plain
                .says(format!("The program needed at most {requested} at once, and at most {reserved} was reserved.")),
        );
    }
    [lead, missing_history(workload)].concat()
}

/// How to get one, if a snapshot has none.
pub fn missing_history(workload: &Workload) -> Vec<Passage> {
    let framework = recorded_spec(workload).and_then(|spec| spec.kind.framework);
    let code = framework.map_or(&[][..], |framework| framework.recording_code);
    if workload.evidence.is_trace() || code.is_empty() {
        return Vec::new();
    }
    let mut passages = vec![Tone::Good.says(
        "The file has no history. For one, run the job as `vramscope record -o oom.pickle -- python train.py`, or add:",
    )];
    passages.extend(code.iter().map(|line| Tone::Plain.row(format!("  {line}"))));
    passages
}

/// How far the file and the model can be trusted.
pub fn caveats(workload: &Workload, model: Option<ModelCheck>, repairs: u64) -> Vec<Passage> {
    let mut passages: Vec<Passage> = workload.warnings.iter().map(|warning| Tone::Warning.says(warning)).collect();
    if repairs > 0 {
        passages.push(
            Tone::Warning.says(format!(
                "The file contradicts itself: {} had to be repaired.",
                count_of(repairs as usize, "event")
            )),
        );
    }
    if workload.evidence.starts_in_mid_run() && workload.evidence.is_trace() {
        let older = Bytes(workload.evidence.older_bytes());
        passages.push(Tone::Warning.says(format!(
            "The history is partial: it starts in mid-run, with {older} already live. Predictions from it are rough."
        )));
    }
    if let Some(model) = model.filter(|model| model.allocations > 0) {
        let count = format!(
            "The model puts {} of {} at the recorded address.",
            Count(model.matched),
            count_of(model.allocations as usize, "allocation")
        );
        passages.push(if model.is_poor() {
            Tone::Warning.says(count + " That is a poor match, so predictions are rough.")
        } else {
            Tone::Dim.says(count)
        });
    }
    passages
}
