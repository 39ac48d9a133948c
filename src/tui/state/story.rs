//! What the Why panel has to say at one position of one lane.

use std::ops::Range;

use super::facts::WorkloadFacts;
use crate::alloc::{BadAnswer, ProgramFailure};
use crate::analysis::{Holdings, Oom, Verdict, handovers};
use crate::base::Count;
use crate::engine::{Lane, Run, checks};
use crate::report::{self, Paragraph, Tone};
use crate::stage::StepStages;
use crate::workload::Workload;

/// With more blocks than this, a walk of the heap for each frame would be felt.
const MOST_BLOCKS: usize = 20_000;
/// How many earlier steps of a short scenario are retold.
const RETOLD: usize = 10;
/// The history of an overlap takes a replay, on the screen's thread.
const MOST_RETRACED: usize = 200_000;

#[derive(Default)]
pub struct WhyText {
    pub passages: Vec<Paragraph>,
    /// How many of them the panel should grow to show. The rest fill whatever room there is.
    pub essential: usize,
    /// The passage with the values that a `Read` gave in the simulator. A real card's take its place.
    pub values_row: Option<usize>,
    /// For each stage of the step, its passages.
    pub stage_rows: Vec<Range<usize>>,
}

impl WhyText {
    pub(super) fn tell(run: &Run, lane: &Lane, staging: Option<&StepStages>, facts: &WorkloadFacts) -> Self {
        let workload = run.workload();
        let position = run.position();
        let is_recorded = workload.evidence.is_recorded();
        let verdict = Oom::in_detail(&lane.machine, workload, &facts.job).map(|oom| {
            let is_last = workload.last_oom().is_none_or(|last| last == oom.event);
            Verdict::of(oom, &lane.subject.spec(workload), if is_last { &facts.growth } else { &[] }, workload)
        });
        let mut lead = verdict.as_ref().map(|verdict| report::lead(verdict, workload)).unwrap_or_default();
        // A student follows the allocator to its verdict, so the reasons come early. An engineer wants all of the verdict first.
        let rest_of_lead = if is_recorded { Vec::new() } else { lead.split_off(lead.len().min(1)) };

        let mut story = Self::default();
        if position == run.steps() {
            story.passages.extend(facts.forewarnings.iter().map(|warning| report::forewarning(warning, workload)));
        }
        if position > 0 && Some(position) == facts.peak_without_oom && lane.machine.is_following() {
            story.passages.push(Tone::Heading.says("No OOM is recorded. This is the peak, where the most is live."));
        }
        if position == 0 {
            story.passages.extend(opening(workload));
        } else if verdict.is_none() || !is_recorded {
            story.passages.push(heading(workload, position));
            let phase = facts.job.phase_at(position - 1);
            story
                .passages
                .extend(phase.map(|phase| Tone::Dim.says(format!("This is {}.", report::when(phase, workload)))));
        }
        story.passages.extend(lead);
        story.add_reasons(lane, staging, workload);
        if lane.machine.effect.as_ref().is_some_and(|effect| effect.values.is_some()) {
            story.values_row = Some(story.passages.len() - 1);
        }
        story.passages.extend(failed_checks(run, lane));
        story.essential = story.passages.len();

        if let Some(&ProgramFailure::Wrong { block, flaw: BadAnswer::Overlap { .. } }) = lane.machine.halt()
            && position <= MOST_RETRACED
            && let Ok(found) = handovers(&run.setup, &lane.subject, block, position)
        {
            story.passages.extend(report::provenance(&found, workload));
            story.essential = story.passages.len();
        }
        story.passages.extend(rest_of_lead);
        match verdict.filter(|_| is_recorded || !workload.stacks.is_empty()) {
            Some(verdict) => story.add_section(report::evidence(&verdict, workload)),
            None => story.add_section(background(lane, workload)),
        }
        story.add_section(report::caveats(workload, run.lanes[0].end.model_check()));
        story
    }

    fn add_reasons(&mut self, lane: &Lane, staging: Option<&StepStages>, workload: &Workload) {
        let machine = &lane.machine;
        let Some(staging) = staging.filter(|staging| !staging.stages.is_empty()) else {
            return self.passages.extend(report::why(machine, workload));
        };
        self.passages.extend(report::before_moves(machine, workload));
        for stage in &staging.stages {
            let start = self.passages.len();
            self.passages.extend(report::stage(stage, staging, machine, workload));
            self.stage_rows.push(start..self.passages.len());
        }
        self.passages.extend(report::after_moves(machine, workload));
    }

    fn add_section(&mut self, section: Vec<Paragraph>) {
        if !section.is_empty() {
            self.passages.push(Paragraph::blank());
            self.passages.extend(section);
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
            Tone::Plain.row("  :allocator paddle-best-fit     :capacity 16MiB     :save mine.ron"),
            Tone::Plain.row("  :alloc a 4MiB     :free a     :repeat 4 alloc b{i} 2MiB"),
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
    let workload = run.workload();
    if run.setup.budget.capacity != workload.capacity || !workload.allocators.contains(&lane.subject.to_string()) {
        return Vec::new();
    }
    let checks = checks(workload, &lane.subject, &lane.machine);
    checks.iter().filter(|check| !check.holds()).map(|check| Tone::Bad.says(report::failed_check(check))).collect()
}

/// For a short scenario, the steps before. For anything else, what is live by line.
fn background(lane: &Lane, workload: &Workload) -> Vec<Paragraph> {
    let heap = lane.machine.heap();
    if heap.block_count() > MOST_BLOCKS {
        return Vec::new();
    }
    let is_quick_to_replay = workload.steps.len() <= 200 && lane.machine.host.device.work() <= 1 << 20;
    if workload.evidence.is_recorded() || !is_quick_to_replay {
        let holdings = Holdings::of(heap, &workload.stacks);
        return report::spaced([report::held("Live now", &holdings, workload), report::pinned(&holdings, workload)]);
    }
    let mut earlier = lane.clone();
    let mut passages = Vec::new();
    for position in (1..lane.machine.position).rev().take(RETOLD) {
        earlier.seek(&workload.steps, position);
        let reasons: Vec<String> =
            report::why(&earlier.machine, workload).into_iter().map(|reason| reason.text).collect();
        passages.push(Tone::Dim.says(format!("{}. {}", heading(workload, position).text, reasons.join(" "))));
    }
    passages
}
