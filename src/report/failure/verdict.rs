//! One OOM's verdict in words.

use super::diagnosis;
use crate::analysis::{Blame, Cause, CauseKind, Culprit, DiagnosisKind, Growth, Oom, RequestOrigin, Verdict};
use crate::base::{Bytes, Count, count_of};
use crate::engine::Shortage;
use crate::report::holders::job;
use crate::report::holders::tables::{live, non_releasable};
use crate::report::names::{backward_guess, holder_phrase, surroundings};
use crate::report::{Paragraph, Tone, allocation_name, capitalised, causes, line_name, percent, place, spaced};
use crate::workload::Workload;

/// The first paragraph of [`lead`].
pub fn headline(verdict: &Verdict, workload: &Workload) -> Paragraph {
    let in_own_terms = verdict.causes.as_ref().and_then(causes::when);
    let place = in_own_terms.or_else(|| verdict.oom.phase.map(|phase| job::when(phase, workload)));
    let start = if workload.edited.is_some() { "As edited, out of memory" } else { "Out of memory" };
    let opening = format!("{start}{}", place.map(|place| format!(" {place}")).unwrap_or_default());
    match (verdict.leading_cause(), &verdict.growth) {
        (Some(cause), _) => {
            let headline = Tone::Bad.says(format!("{opening}: {}.", causes::kind_phrase(&cause.kind)));
            Paragraph { blame: cause.line.map(Blame::Line), ..headline }
        }
        (None, Some(growth)) => {
            Tone::Bad.says(format!("{opening}: {}", keeps_growing(growth, workload))).about(Blame::Line(growth.line))
        }
        (None, None) => Tone::Bad.says(format!("{opening}: {}", diagnosed(verdict))),
    }
}

/// The verdict in a few sentences, the most important first.
pub fn lead(verdict: &Verdict, workload: &Workload) -> Vec<Paragraph> {
    match verdict.leading_cause() {
        Some(cause) => [cause_and_fix(cause, verdict, workload), the_request(verdict, workload)].concat(),
        None => led_by_diagnosis(verdict, workload),
    }
}

pub fn cause_and_fix(cause: &Cause, verdict: &Verdict, workload: &Workload) -> Vec<Paragraph> {
    vec![headline(verdict, workload), causes::holding(cause, workload), Tone::Good.says(causes::fix_and_saving(cause))]
}

/// What follows a cause: the memory as a whole, and how the last request failed.
pub fn the_request(verdict: &Verdict, workload: &Workload) -> Vec<Paragraph> {
    let oom = &verdict.oom;
    let is_said = verdict.leading_cause().is_some_and(|cause| matches!(cause.kind, CauseKind::LongBatch { .. }));
    let mut paragraphs = Vec::from_iter(what_changed(verdict).filter(|_| !is_said));
    paragraphs.extend(oom.roles().filter(|roles| roles.total() > 0).map(job::split));
    paragraphs.extend(oom.to_come().map(job::to_come));
    let mut sentences = Vec::from_iter(verdict.source.map(|from| source(from, oom, workload)));
    sentences.push(match verdict.diagnosis.kind() {
        // The word would send a reader after allocator settings.
        DiagnosisKind::Fragmentation => diagnosis::account(verdict.diagnosis, oom),
        DiagnosisKind::TooMuchLive if oom.is_recorded => diagnosis::does_not_fit(oom),
        _ => capitalised(&diagnosed(verdict)),
    });
    sentences.push(attainable(verdict, workload));
    if workload.ends_at_oom() && oom.is_recorded {
        sentences.push("The trace ends here, and the job may need far more further on.".into());
    }
    paragraphs.push(Tone::Dim.says(sentences.join(" ")));
    paragraphs
}

fn what_changed(verdict: &Verdict) -> Option<Paragraph> {
    causes::change(verdict.causes.as_ref()?.change?, verdict.diagnosis.kind() == DiagnosisKind::Fragmentation)
}

fn led_by_diagnosis(verdict: &Verdict, workload: &Workload) -> Vec<Paragraph> {
    let mut paragraphs = vec![headline(verdict, workload)];
    let held =
        verdict.causes.as_ref().and_then(|causes| causes.held_by.as_deref()).filter(|_| verdict.is_about_amount());
    paragraphs.extend(held.and_then(|held| causes::largest_holder(held, verdict.oom.live)));
    paragraphs.extend(verdict.oom.roles().filter(|roles| roles.total() > 0).map(job::split));
    paragraphs.extend(verdict.oom.to_come().map(job::to_come));
    if verdict.growth.is_some() {
        paragraphs.push(Tone::Plain.says(format!("Why the last request failed: {}", diagnosed(verdict))));
    }
    if workload.evidence.is_host_memory() {
        paragraphs.push(Tone::Warning.says("This is host memory, not a GPU's: a larger card would not help."));
    }
    paragraphs.extend(diagnosis::pool_clue(&verdict.oom).map(|clue| Tone::Plain.says(clue)));
    if let Some(who) = &verdict.culprit {
        paragraphs.push(culprit(who, &verdict.oom, workload));
    }
    paragraphs.extend(what_changed(verdict));
    paragraphs.push(Tone::Plain.says(attainable(verdict, workload)));
    if let Some(op) = workload.evidence.failed_op().filter(|_| verdict.oom.is_recorded) {
        paragraphs.push(Tone::Plain.says(format!("The op that asked is {op}.")));
    }
    if let Some(from) = verdict.source {
        paragraphs.push(Tone::Plain.says(source(from, &verdict.oom, workload)));
    }
    paragraphs
}

/// Empty unless `record` searched for them.
pub fn holders(verdict: &Verdict) -> Vec<Paragraph> {
    let Some(detail) = &verdict.oom.detail else { return Vec::new() };
    let held = verdict.causes.as_ref().and_then(|causes| causes.held_by.as_deref()).unwrap_or_default();
    causes::held_by("Held by", held, detail.breakdown.by_role.total())
}

/// The lists behind the verdict: who holds what, and why idle memory was of no use.
pub fn evidence(verdict: &Verdict, workload: &Workload) -> Vec<Paragraph> {
    let Some(detail) = &verdict.oom.detail else { return Vec::new() };
    let held = holders(verdict);
    if verdict.leading_cause().is_some() {
        let tensors = job::named_tensors(&detail.breakdown, |tensor| !tensor.is_models);
        return if held.is_empty() {
            job::roles("Live at the OOM", &detail.breakdown, workload)
        } else {
            spaced([held, tensors])
        };
    }
    let live = live("Live at the OOM", &detail.holdings, verdict.oom.job.as_ref().map(|_| &detail.breakdown), workload);
    let live = spaced([held, live]);
    if !verdict.idle_matters {
        return live;
    }
    let kept = non_releasable(&detail.holdings, workload);
    let mut idle = Vec::new();
    if !detail.obstacles.is_empty() {
        let totals = detail.obstacles.iter().take(4);
        let totals: Vec<String> =
            totals.map(|total| format!("{} {}", Bytes(total.bytes), diagnosis::obstacle(total.obstacle))).collect();
        idle.push(Tone::Heading.says(format!("Why idle memory was of no use: {}", totals.join(", "))));
    }
    for block in &detail.largest {
        let why = diagnosis::obstacle(block.obstacle);
        idle.push(Tone::Plain.row(format!("{:>11}  at {}: {why}", Bytes(block.span.size), place(block.span))));
    }
    spaced(if verdict.is_about_packing() { [kept, live, idle] } else { [live, kept, idle] })
}

/// A sentence, but for its capital.
pub fn keeps_growing(growth: &Growth, workload: &Workload) -> String {
    format!(
        "what {} allocates keeps growing, by {} in {}.",
        line_name(&workload.stacks, growth.line),
        Bytes(growth.bytes),
        growth.iterations.map_or(count_of(growth.steps, workload.step_noun()), |count| count_of(count, "iteration"))
    )
}

pub fn diagnosed(verdict: &Verdict) -> String {
    let oom = &verdict.oom;
    let mut text = format!("{}. {}", diagnosis::kind(verdict.diagnosis), diagnosis::account(verdict.diagnosis, oom));
    if verdict.is_tight {
        let share = percent(oom.live.saturating_add(oom.request), oom.allowed());
        text += &format!(" It needs {share} of what it could get, so there is almost nothing to spare.");
    }
    text
}

fn culprit(culprit: &Culprit, oom: &Oom, workload: &Workload) -> Paragraph {
    match culprit {
        Culprit::HoldsMost(holder) => {
            let who = holder_phrase(workload, holder);
            Tone::Warning
                .says(format!("Of {} live, {who} accounts for the most: {}.", Bytes(oom.live), Bytes(holder.live)))
                .about(holder.blame)
        }
        Culprit::Site { role, site } => {
            let name = site.line.map(|line| job::site_name(workload, line)).unwrap_or_default();
            Tone::Warning.says(format!(
                "The largest part of the {}: {name}, {}.",
                job::role_name(*role),
                Bytes(site.bytes)
            ))
        }
        Culprit::KeepsMost(holder) => {
            let text = format!(
                "Most to blame is {}: its {} keeps {} of free memory from being released.",
                holder_phrase(workload, holder),
                Bytes(holder.live + holder.pending),
                Bytes(holder.non_releasable)
            );
            Tone::Warning.says(text).about(holder.blame)
        }
        Culprit::Neighbour { segment, allocation } => {
            let buffer = format!("{} ({})", allocation_name(workload, *allocation), Bytes(allocation.requested));
            let text = match oom.wanted {
                Some(_) => format!("Segment #{segment} cannot be released: {buffer} lives in it."),
                None => format!("The largest free block cannot merge any further: {buffer} lives beside it."),
            };
            Tone::Warning.says(text).about(Blame::NoStack)
        }
    }
}

fn attainable(verdict: &Verdict, workload: &Workload) -> String {
    let oom = &verdict.oom;
    let framework = verdict.spec.info.framework.filter(|_| workload.evidence.is_recorded());
    let who = framework.map_or("The allocator", |framework| framework.name);
    if let Some(limit) = oom.limit.filter(|&limit| oom.wanted.is_none() && limit > oom.reserved) {
        let (reserved, live) = (Bytes(oom.reserved), Bytes(oom.live));
        return format!("{who} has {reserved} of its limit of {}; {live} is live.", Bytes(limit));
    }
    if oom.wanted.is_none() {
        return format!("{who} has {} and cannot grow; {} of it is live.", Bytes(oom.reserved), Bytes(oom.live));
    }
    let but = if matches!(oom.shortage, Shortage::Limit(_)) { " without the limit" } else { "" };
    let mut text = format!(
        "{who} could get {}{but}: {} reserved and {} free on the device.",
        Bytes(oom.attainable()),
        Bytes(oom.reserved),
        Bytes(oom.device_free)
    );
    if let Some(total) = oom.card_total.filter(|&total| oom.attainable() < total - total / 10) {
        let elsewhere = Bytes(total - oom.attainable());
        text += &format!(" The card has {}, of which {elsewhere} is outside {who}'s cache.", Bytes(total));
    }
    text
}

fn source(source: RequestOrigin, oom: &Oom, workload: &Workload) -> String {
    let origin = match source {
        RequestOrigin::Stack { line, stack } => match surroundings(&workload.stacks, &[stack]) {
            Some(around) => format!("came from {} ({around})", line_name(&workload.stacks, line)),
            None => format!("came from {}", line_name(&workload.stacks, line)),
        },
        RequestOrigin::BackwardPassOf(line) => {
            format!("came from the backward pass that {} started", line_name(&workload.stacks, line))
        }
        RequestOrigin::ProbablyBackwardAfter(line) => format!("has no stack: {}", backward_guess(workload, line)),
    };
    let sequel = if oom.survived && !workload.evidence.is_of_notebook() {
        " The program caught the error and went on."
    } else {
        ""
    };
    format!("The request, {} {}, {origin}.{sequel}", workload.step_noun(), Count(oom.event as u64 + 1))
}
