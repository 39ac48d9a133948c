//! The text of `explain`, for one GPU.

use super::advice::{advice, other_rank};
use super::diagnosis::pool_name;
use super::verdict::{cause_and_fix, holders, keeps_growing, the_request};
use crate::analysis::{Activity, Blame, Explanation, Growth, MemoryBreakdown, Remark, Remedy, Verdict};
use crate::base::{Bytes, Count, count_of};
use crate::job::{Job, Phase};
use crate::report::caveats::{no_oom_opening, saved_doubts, suspect};
use crate::report::holders::job;
use crate::report::holders::tables::{live, matches, non_releasable};
use crate::report::names::holder_phrase;
use crate::report::{
    Commands, Liveness, Paragraph, Tone, cache, capitalised, causes, caveats, evidence, forecast, headline, lead,
    line_name, missing_history, percent, spaced, time_of_day,
};
use crate::workload::Workload;

/// How many earlier OOMs and growing lines are listed.
const LISTED: usize = 6;

pub fn explanation(found: &Explanation, workload: &Workload, commands: &Commands) -> Vec<Paragraph> {
    let mut sections = vec![liveness(found, workload)];
    sections.extend(match found.verdicts.split_last() {
        Some((last, earlier)) if last.leading_cause().is_some() => vec![
            summary(found, workload, commands),
            the_request(last, workload),
            evidence(last, workload),
            earlier_ooms(earlier, workload),
        ],
        Some((last, earlier)) => vec![
            summary(found, workload, commands),
            evidence(last, workload),
            earlier_ooms(earlier, workload),
            growing(&found.growth, workload),
            if last.idle_matters { cache(&found.cache, found.peak.reserved, workload) } else { Vec::new() },
            if is_near_peak(last, found) { Vec::new() } else { at_peak(found, workload) },
        ],
        None => vec![
            summary(found, workload, commands),
            causes::ways_to_lower(&found.peak_causes.list, workload),
            held_at_end(found),
            at_peak(found, workload),
            growing(&found.growth, workload),
            cache(&found.cache, found.peak.reserved, workload),
            at_end(found, workload),
        ],
    });
    // A notebook goes on after its OOM.
    if !found.verdicts.is_empty() && workload.evidence.is_of_notebook() && !workload.ends_at_oom() {
        sections.push(held_at_end(found));
    }
    // The verdict leads, whatever has become of the job.
    sections.swap(0, 1);
    let is_led_by_cause = found.verdicts.last().is_some_and(|last| last.leading_cause().is_some());
    let totals = if is_led_by_cause { Vec::new() } else { totals(found, workload) };
    sections.push([totals, caveats(workload, found.model), saved_doubts(workload)].concat());
    spaced(sections)
}

/// For a live file.
fn liveness(found: &Explanation, workload: &Workload) -> Vec<Paragraph> {
    let Some(live) = workload.evidence.live() else { return Vec::new() };
    let seen = time_of_day(live.last_seen);
    let state = match Liveness::of(live.running_at()) {
        Liveness::Ended => format!("The job ended at {seen}."),
        Liveness::Live => format!("The job is running, as of {seen}."),
        silent @ Liveness::Silent(_) => {
            format!("The job was last seen at {seen}, and has been {silent}. It may have been killed.")
        }
    };
    let warnings = found.forecasts.iter().map(|warning| forecast(warning, workload));
    [Tone::Plain.says(state)].into_iter().chain(warnings).collect()
}

/// The first section: what happened, and what to do.
pub fn summary(found: &Explanation, workload: &Workload, commands: &Commands) -> Vec<Paragraph> {
    let suspects: Vec<Paragraph> = found.suspects.iter().map(suspect).collect();
    match found.verdicts.last() {
        Some(last) if let (Some(cause), Some(all)) = (last.leading_cause(), &last.causes) => {
            // The first piece of advice is that fix.
            let opening = [cause_and_fix(cause, last, workload), advice(&last.advice[1..], last, workload, commands)];
            spaced([opening.concat(), causes::further(&all.list, last.needs_more_than_its_fix(), workload), suspects])
        }
        Some(last) => [lead(last, workload), suspects, advice(&last.advice, last, workload, commands)].concat(),
        None => [no_oom(found, suspects, workload), missing_history(workload)].concat(),
    }
}

pub fn brief(found: &Explanation, workload: &Workload, commands: &Commands) -> Vec<Paragraph> {
    spaced([summary(found, workload, commands), found.verdicts.last().map(holders).unwrap_or_default()])
}

/// What `record` ends with. Its last line is the dry run of that job on that card, whatever the next step is.
pub fn after_recording(found: &Explanation, workload: &Workload, commands: &Commands) -> Vec<Paragraph> {
    let mut paragraphs = summary(found, workload, commands);
    let Some(last) = found.verdicts.last() else { return paragraphs };
    let dry_run = commands.dry_run(&last.oom, workload);
    let rank = if other_rank(workload).is_empty() { "" } else { " and as rank 0" };
    let purpose = if last.advice.iter().any(|advice| advice.remedy == Remedy::DryRun) {
        paragraphs.retain(|paragraph| !paragraph.text.contains(&dry_run));
        "Next, to see what the whole job needs once it is changed"
    } else {
        "To try a change on the whole job"
    };
    paragraphs.extend([
        Paragraph::blank(),
        Tone::Dim.says(format!("`{}` has the whole report. {purpose}, with no GPU{rank}:", commands.line("explain"))),
        Tone::Plain.row(dry_run),
    ]);
    paragraphs
}

fn held_at_end(found: &Explanation) -> Vec<Paragraph> {
    let held = found.peak_causes.held_by.as_deref().unwrap_or_default();
    causes::held_by("Held at the end by", held, found.at_end.allocated)
}

/// If so, the tables of the peak would only repeat those of the OOM.
fn is_near_peak(last: &Verdict, found: &Explanation) -> bool {
    last.oom.live.abs_diff(found.peak.moment.held.live()) <= last.oom.live / 20
}

fn at_peak(found: &Explanation, workload: &Workload) -> Vec<Paragraph> {
    let peak = &found.peak.moment;
    if peak.position == 0 {
        return Vec::new();
    }
    let title = format!("Live at the peak, {} {}", workload.step_noun(), Count(peak.position as u64));
    live(&title, &peak.held, Some(&peak.breakdown).filter(|_| found.job.is_known), workload)
}

/// The report of `--at`.
pub fn moment(at: &MemoryBreakdown, job: &Job, workload: &Workload) -> Vec<Paragraph> {
    let steps = count_of(at.position, workload.step_noun());
    let place = at.phase.map(|phase| format!(", {}", job::when(phase, workload))).unwrap_or_default();
    let mut lead = vec![Tone::Heading.says(format!("After {steps}{place}: {} is live.", Bytes(at.reserved.live)))];
    let breakdown = Some(&at.breakdown).filter(|_| job.is_known && at.reserved.live > 0);
    lead.extend(breakdown.map(|breakdown| job::split(&breakdown.by_role)));
    if at.reserved.total > 0 {
        lead.push(job::reserved("then", at.reserved));
    }
    if let Some(found) = &at.matches {
        return spaced([lead, matches(found, workload), caveats(workload, None)]);
    }
    spaced([
        lead,
        live("Live then", &at.held, breakdown, workload),
        non_releasable(&at.held, workload),
        caveats(workload, None),
    ])
}

/// A file with no history has only its end. In any other, what is non-releasable at the end matters only if it is large.
fn at_end(found: &Explanation, workload: &Workload) -> Vec<Paragraph> {
    let holdings = &found.held_at_end;
    let is_all_there_is = found.peak.moment.position == 0;
    let breakdown = Some(&found.peak.moment.breakdown).filter(|_| found.job.is_known && workload.steps.is_empty());
    let live = if is_all_there_is { live("Live at the end", holdings, breakdown, workload) } else { Vec::new() };
    let mut kept = Vec::new();
    // A file whose segments disagree with its trace has blocks that are live only by the trace.
    if let Some(worst) = holdings.by_non_releasable().first()
        && found.at_end.allocated > 0
        && (is_all_there_is || holdings.non_releasable() > found.peak.reserved / 10)
    {
        kept.push(Tone::Plain.says(format!(
            "At the end, live blocks keep {} of free memory from being released. Most to blame is {}, with {}.",
            Bytes(holdings.non_releasable()),
            holder_phrase(workload, worst),
            Bytes(worst.non_releasable)
        )));
        kept.extend(non_releasable(holdings, workload));
    }
    spaced([kept, live])
}

fn earlier_ooms(earlier: &[Verdict], workload: &Workload) -> Vec<Paragraph> {
    if earlier.is_empty() {
        return Vec::new();
    }
    let mut paragraphs = vec![Tone::Heading.says(format!("Before it: {}", count_of(earlier.len(), "other OOM")))];
    for verdict in &earlier[earlier.len().saturating_sub(LISTED)..] {
        let number = Count(verdict.oom.event as u64 + 1);
        paragraphs.push(Tone::Plain.says(format!(
            "  {} {number}: {}",
            workload.step_noun(),
            headline(verdict, workload).text
        )));
    }
    paragraphs
}

fn growing(growth: &[Growth], workload: &Workload) -> Vec<Paragraph> {
    if growth.is_empty() {
        return Vec::new();
    }
    let mut paragraphs = vec![Tone::Heading.says(
        "Keeps growing (a leak, or a cache that grows by design; the others are reached through the first line)",
    )];
    for growth in growth.iter().take(LISTED) {
        let row = format!("{:>11}  {}", Bytes(growth.bytes), line_name(&workload.stacks, growth.line));
        paragraphs.push(Tone::Plain.row(row).about(Blame::Line(growth.line)));
    }
    paragraphs
}

fn totals(found: &Explanation, workload: &Workload) -> Vec<Paragraph> {
    let end = &found.at_end;
    let mut paragraphs = vec![Tone::Dim.says(format!(
        "At the end: {} reserved, {} allocated, largest free block {}.",
        Bytes(end.reserved),
        Bytes(end.allocated),
        Bytes(end.largest_free_block)
    ))];
    if !workload.evidence.is_state() {
        let peak = &found.peak;
        paragraphs.push(Tone::Dim.says(format!(
            "At most: {} reserved, {} requested.",
            Bytes(peak.reserved),
            Bytes(peak.requested)
        )));
        let counted = workload.evidence.process().and_then(|process| process.counted_peak);
        if let Some(counted) = counted.filter(|&counted| counted > peak.requested && workload.edited.is_none()) {
            paragraphs.push(Tone::Warning.says(format!(
                "That is within the history. At some time before it, {} was requested.",
                Bytes(counted)
            )));
        }
        if !found.verdicts.is_empty() && peak.moment.reserved.total > 0 {
            paragraphs.push(Paragraph { tone: Tone::Dim, ..job::reserved("at the peak", peak.moment.reserved) });
        }
    }
    paragraphs
}

fn no_oom(found: &Explanation, suspects: Vec<Paragraph>, workload: &Workload) -> Vec<Paragraph> {
    let end = &found.at_end;
    let opening = no_oom_opening(workload);
    let share = match end.reserved {
        0 => "Nothing is reserved at the end.".into(),
        reserved => {
            format!("At the end {} of the {} reserved is live.", percent(end.allocated, reserved), Bytes(reserved))
        }
    };
    let peak = &found.peak;
    let split =
        (found.job.is_known && peak.moment.reserved.live > 0).then(|| job::split(&peak.moment.breakdown.by_role));
    let mut paragraphs = Vec::new();
    if peak.moment.position == 0 {
        paragraphs.push(Tone::Heading.says(format!("{opening} {share}")));
        paragraphs.extend(split.filter(|_| workload.steps.is_empty()));
        paragraphs.extend(suspects);
    } else {
        let place = peak_place(found, workload);
        let (used, reserved) = (Bytes(peak.requested), Bytes(peak.reserved));
        paragraphs.push(
            Tone::Heading.says(format!("{opening} At most {reserved} was reserved, and {used} in use at once{place}.")),
        );
        if workload.last_oom() == Some(peak.moment.position - 1) {
            paragraphs.push(Tone::Plain.says(
                "That is with the request at which the job failed. A replay frees it at once, so the tables below leave it out.",
            ));
        }
        paragraphs.extend(split);
        paragraphs.extend(suspects);
        if peak.moment.reserved.total > 0 {
            paragraphs.push(job::reserved("at that peak", peak.moment.reserved));
        }
        paragraphs.push(Tone::Plain.says(share));
    }
    paragraphs.extend(found.remarks(workload).into_iter().map(|found| remark(found, workload)));
    paragraphs
}

/// Such as ", in the evaluation after step 5".
pub fn peak_place(found: &Explanation, workload: &Workload) -> String {
    let in_own_terms =
        causes::when(&found.peak_causes).filter(|_| found.peak_causes.activity != Some(Activity::Training));
    let in_a_phase = |phase: Phase| match found.peak_causes.step {
        Some(step) => format!("in {}, {}", job::phase_name(phase.kind), causes::after_step(step)),
        None => job::when(phase, workload),
    };
    in_own_terms.or(found.peak.moment.phase.map(in_a_phase)).map(|place| format!(", {place}")).unwrap_or_default()
}

fn remark(remark: Remark, workload: &Workload) -> Paragraph {
    match remark {
        Remark::Pending { bytes, lower_bound } => Tone::Warning.says(format!(
            "At the peak, {} had been freed and was pending: it waited for another stream, because of `record_stream`. \
             Without that, the most that is live at once is {}.",
            Bytes(bytes),
            Bytes(lower_bound)
        )),
        Remark::Padding { bytes, unsplit_pool } => {
            let mut text = format!("At the peak, blocks were {} larger than what was asked for.", Bytes(bytes));
            if let Some(pool) = unsplit_pool {
                text += &format!(" In {} no segment is split, as with `no_split=True`.", pool_name(pool));
            }
            Tone::Warning.says(text)
        }
        Remark::Growing(growth) => Tone::Warning.says(capitalised(&keeps_growing(growth, workload))),
        Remark::Idle(bytes) => {
            Tone::Plain.says(format!("At the end {} is only cached, and could go back to the device.", Bytes(bytes)))
        }
    }
}
