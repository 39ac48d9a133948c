//! What the Why panel has to say at one position of one lane.

use std::ops::Range;

use super::facts::WorkloadFacts;
use crate::alloc::{BadAnswer, ProgramHalt};
use crate::analysis::{CacheFindings, Holdings, Oom, Verdict, ownership_changes};
use crate::base::Count;
use crate::engine::{Lane, Run, checks};
use crate::report::{self, Paragraph, Tone};
use crate::stage::StepStages;
use crate::workload::Workload;

/// With more blocks than this, a walk of the heap for each frame would be felt.
const MAX_BLOCKS: usize = 20_000;
/// How many earlier steps of a short scenario are retold.
const RETOLD: usize = 10;
/// The history of an overlap takes a replay, on the screen's thread.
const MAX_RETRACED: usize = 200_000;

#[derive(Default)]
pub struct WhyText {
    pub paragraphs: Vec<Paragraph>,
    /// How many of them the panel should grow to show. The rest fill whatever room there is.
    pub essential: usize,
    /// The paragraph with the values that a `Read` gave in the simulator. A real card's take its place.
    pub values_row: Option<usize>,
    /// For each stage of the step, its paragraphs.
    pub stage_rows: Vec<Range<usize>>,
}

impl WhyText {
    pub(super) fn tell(run: &Run, lane: &Lane, step_stages: Option<&StepStages>, facts: &WorkloadFacts) -> Self {
        let workload = &*lane.workload;
        let position = run.position();
        let is_recorded = workload.evidence.is_recorded();
        let verdict = Oom::in_detail(&lane.sim, workload, &facts.job).map(|oom| {
            // The facts are of the program as it was.
            let is_last = workload.edited.is_none() && workload.last_oom().is_none_or(|last| last == oom.event);
            let causes = facts.causes.clone().filter(|_| is_last);
            let verdict =
                Verdict::of(oom, &lane.placer.spec(workload), if is_last { &facts.growth } else { &[] }, workload);
            if let Some(causes) = causes { verdict.with_causes(causes) } else { verdict }
        });
        let mut lead = verdict.as_ref().map(|verdict| report::lead(verdict, workload)).unwrap_or_default();
        // A student follows the allocator to its verdict, so the reasons come early. An engineer wants all of the verdict first.
        let rest_of_lead = if is_recorded { Vec::new() } else { lead.split_off(lead.len().min(1)) };

        // A job has the Tree for what is live.
        let shown = |mut paragraphs: Vec<Paragraph>| {
            paragraphs.retain(|paragraph| !(paragraph.is_breakdown && facts.job.is_known));
            let sections = paragraphs.split(Paragraph::is_blank).map(<[Paragraph]>::to_vec);
            report::with_source(report::spaced(sections), &facts.sources, workload)
        };
        let mut why_text = Self::default();
        if position == run.steps() {
            why_text.paragraphs.extend(facts.forecasts.iter().map(|warning| report::forecast(warning, workload)));
        }
        if position > 0 && Some(position) == facts.peak_without_oom && lane.sim.is_following() {
            let opening = report::no_oom_opening(workload);
            why_text
                .paragraphs
                .push(Tone::Heading.says(format!("{opening} This is the peak, where the most is in use.")));
        }
        if position == 0 {
            why_text.paragraphs.extend(opening(workload));
        } else if verdict.is_none() || !is_recorded {
            why_text.paragraphs.push(heading(workload, position));
            let phase = facts.job.phase_at(position - 1);
            why_text
                .paragraphs
                .extend(phase.map(|phase| Tone::Dim.says(format!("This is {}.", report::when(phase, workload)))));
        }
        why_text.paragraphs.extend(shown(lead));
        let flush = lane.cache.flushes.iter().find(|flush| flush.step + 1 == position).filter(|_| is_recorded);
        why_text.paragraphs.extend(flush.map(|flush| report::flush(flush, workload)));
        why_text.add_reasons(lane, step_stages, workload);
        if lane.sim.effect.as_ref().is_some_and(|effect| effect.values.is_some()) {
            why_text.values_row = Some(why_text.paragraphs.len() - 1);
        }
        why_text.paragraphs.extend(failed_checks(run, lane));
        why_text.essential = why_text.paragraphs.len();

        if let Some(&ProgramHalt::Wrong { block, flaw: BadAnswer::Overlap { .. } }) = lane.sim.halt()
            && position <= MAX_RETRACED
            && let Ok(found) = ownership_changes(&run.setup, &lane.placer, block, position)
        {
            why_text.paragraphs.extend(report::provenance(&found, workload));
            why_text.essential = why_text.paragraphs.len();
        }
        why_text.paragraphs.extend(rest_of_lead);
        let verdict = verdict.filter(|_| is_recorded || !workload.stacks.is_empty());
        let cache = || {
            let found = CacheFindings::of(&lane.cache, &workload.stacks);
            report::cache(&found, lane.end.ctx.device.peak_reserved(), workload)
        };
        let cache = if is_recorded && verdict.as_ref().is_none_or(|verdict| verdict.idle_matters) {
            cache()
        } else {
            Vec::new()
        };
        let sections = match verdict {
            Some(verdict) => [report::evidence(&verdict, workload), cache],
            None => [cache, background(lane, workload)],
        };
        for section in sections {
            why_text.add_section(shown(section));
        }
        why_text.add_section(report::caveats(workload, run.lanes[0].end.model_check()));
        why_text
    }

    fn add_reasons(&mut self, lane: &Lane, step_stages: Option<&StepStages>, workload: &Workload) {
        let sim = &lane.sim;
        let Some(step_stages) = step_stages.filter(|step_stages| !step_stages.stages.is_empty()) else {
            return self.paragraphs.extend(report::why(sim, workload));
        };
        self.paragraphs.extend(report::before_moves(sim, workload));
        for stage in &step_stages.stages {
            let start = self.paragraphs.len();
            self.paragraphs.extend(report::stage(stage, step_stages, sim, workload));
            self.stage_rows.push(start..self.paragraphs.len());
        }
        self.paragraphs.extend(report::after_moves(sim, workload));
    }

    fn add_section(&mut self, section: Vec<Paragraph>) {
        if !section.is_empty() {
            self.paragraphs.push(Paragraph::blank());
            self.paragraphs.extend(section);
        }
    }
}

fn opening(workload: &Workload) -> Vec<Paragraph> {
    if workload.evidence.is_blank() && workload.evidence.live().is_some() {
        return vec![Tone::Plain.says("The job has put nothing on a GPU so far.")];
    }
    if workload.evidence.is_blank() {
        return vec![Tone::Warning.says(report::BLANK_SNAPSHOT)];
    }
    match (workload.evidence.is_recorded(), workload.steps.is_empty()) {
        (true, true) => report::missing_history(workload),
        (true, false) => vec![Tone::Plain.says("This is the state before the first event.")],
        (false, false) => vec![Tone::Plain.says("Press → to take the first step, or . to take it stage by stage.")],
        (false, true) => vec![
            Tone::Good.says("Type steps and commands after a colon. Tab completes them."),
            Tone::Plain.row("  :alloc a 4MiB     :free a     :repeat 8 alloc b{i} 5MiB"),
            Tone::Plain.row("  :allocator torch     :capacity 1GiB     :save mine.ron"),
        ],
    }
}

fn heading(workload: &Workload, position: usize) -> Paragraph {
    let line = workload.steps[position - 1].request().and_then(|request| workload.stacks.blame(request.stack));
    let source = line.map(|line| format!(", at {}", report::line_name(&workload.stacks, line))).unwrap_or_default();
    Tone::Heading.says(format!("{}: {}{source}", Count(position as u64), report::step_name(workload, position - 1)))
}

/// A file's checks hold only for the allocators and the device that they were written for.
fn failed_checks(run: &Run, lane: &Lane) -> Vec<Paragraph> {
    let workload = &*lane.workload;
    if run.setup.budget.capacity != workload.capacity || !workload.allocators.contains(&lane.placer.to_string()) {
        return Vec::new();
    }
    let checks = checks(workload, &lane.placer, &lane.sim);
    checks.iter().filter(|check| !check.holds()).map(|check| Tone::Bad.says(report::failed_check(check))).collect()
}

/// For a short scenario, the steps before. For anything else, what is live by line.
fn background(lane: &Lane, workload: &Workload) -> Vec<Paragraph> {
    let heap = lane.sim.heap();
    if heap.block_count() > MAX_BLOCKS {
        return Vec::new();
    }
    let is_quick_to_replay = workload.steps.len() <= 200 && lane.sim.ctx.device.work() <= 1 << 20;
    if workload.evidence.is_recorded() || !is_quick_to_replay {
        let holdings = Holdings::of(heap, &workload.stacks);
        return report::spaced([
            report::held("Live now", &holdings, workload),
            report::non_releasable(&holdings, workload),
        ]);
    }
    let mut earlier = lane.clone();
    let mut paragraphs = Vec::new();
    for position in (1..lane.sim.position).rev().take(RETOLD) {
        earlier.seek(position);
        let reasons: Vec<String> = report::why(&earlier.sim, workload).into_iter().map(|reason| reason.text).collect();
        paragraphs.push(Tone::Dim.says(format!("{}. {}", heading(workload, position).text, reasons.join(" "))));
    }
    paragraphs
}
