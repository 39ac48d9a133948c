//! What the Why panel has to say at one position.

use super::session::Session;
use crate::analysis::{Holdings, Oom};
use crate::base::{Bytes, Count};
use crate::engine::{Lane, StepFlags, checks};

use crate::report::{self, Passage, Tone};
use crate::workload::{MarkKind, Question, Workload};

/// With more blocks than this, a walk of the heap for each frame would be felt.
const MOST_BLOCKS: usize = 20_000;
/// How many earlier steps of a short scenario are retold.
const RETOLD: usize = 10;

#[derive(Default)]
pub struct Story {
    pub passages: Vec<Passage>,
    /// How many of them the panel should grow to show. The rest fill whatever room there is.
    pub essential: usize,
}

impl Session {
    pub(super) fn tell(&self) -> Story {
        let (workload, lane, position) = (self.workload(), self.lane(), self.run.position());
        let mut passages: Vec<Passage> = self.mark.iter().cloned().collect();
        let verdict = Oom::in_detail(&lane.machine, workload)
            .map(|oom| crate::analysis::Verdict::of(oom, &lane.subject.spec(workload), &self.facts.growth, workload));
        let (lead, evidence) = verdict
            .map(|verdict| (report::lead(&verdict, workload), report::evidence(&verdict, workload)))
            .unwrap_or_default();
        let note = workload.marks[..workload.marks.partition_point(|mark| mark.at <= position)]
            .iter()
            .rev()
            .take(1000)
            .find_map(|mark| match &mark.kind {
                MarkKind::Note(text) => Some((mark.at, &**text)),
                _ => None,
            });
        let is_trace = workload.evidence.is_recorded();
        let (headline, rest) = lead.split_at(lead.len().min(2));
        if position == 0 {
            passages.extend(self.opening());
        } else if lead.is_empty() || !is_trace {
            passages.push(heading(workload, position));
        }
        // A student follows the allocator to its verdict. An engineer wants the verdict first.
        let reasons = report::why(&lane.machine, workload);
        passages.extend(if is_trace { [&lead[..], &reasons].concat() } else { [headline, &reasons].concat() });
        let failed = checks(workload, &lane.subject, &lane.machine)
            .into_iter()
            .filter(|check| !check.holds() && self.is_as_written());
        passages.extend(failed.map(|check| Tone::Bad.says(report::failed_check(&check))));

        // What the lesson says comes first: it must never be the part that is cut.
        let mut spoken: Vec<Passage> = self.mark.iter().cloned().collect();
        spoken.extend(note.filter(|&(at, _)| at == position).map(|(_, text)| Tone::Good.says(text)));
        spoken.extend(self.question().map(|(question, text)| {
            let how = if question == Question::Fits {
                "Press y or n"
            } else {
                "Pick a block and press enter, or n for somewhere new"
            };
            Tone::Warning.says(format!("? {text} {how}; → skips."))
        }));
        passages.splice(..usize::from(self.mark.is_some()), spoken);
        let essential = passages.len();

        passages.extend(rest.iter().filter(|_| !is_trace).cloned());
        passages.extend(
            note.filter(|&(at, _)| at < position)
                .map(|(at, text)| Tone::Dim.says(format!("Before step {}: {text}", Count(at as u64 + 1)))),
        );
        let more =
            if evidence.is_empty() || !is_trace && workload.stacks.count() == 1 { self.background() } else { evidence };
        let caveats = report::caveats(workload, self.run.lanes[0].end.model_check());
        for section in [more, caveats].into_iter().filter(|section| !section.is_empty()) {
            passages.extend([Passage::blank()].into_iter().chain(section));
        }
        Story { passages, essential }
    }

    fn opening(&self) -> Vec<Passage> {
        let workload = self.workload();
        match workload.evidence.is_recorded().then_some(()) {
            _ if workload.evidence.is_blank() => vec![Tone::Warning.says(report::BLANK_SNAPSHOT)],
            Some(_) if workload.steps.is_empty() => report::missing_history(workload),
            Some(_) => vec![Tone::Plain.says("This is the state before the first event.")],
            None if workload.steps.is_empty() => vec![
                Tone::Good.says("Type steps and commands after a colon. Tab completes them."),
                Tone::Plain.row("  :allocator paddle-best-fit     :capacity 16MiB     :save mine.ron"),
                Tone::Plain.row("  :alloc a 4MiB     :free a     :repeat 4 alloc b{i} 2MiB"),
            ],
            None => vec![Tone::Plain.says("Press → to take the first step.")],
        }
    }

    /// For a trace, what is live by line. For a short scenario, the steps before.
    fn background(&self) -> Vec<Passage> {
        let (workload, heap) = (self.workload(), self.machine().heap());
        if heap.block_count() > MOST_BLOCKS {
            return Vec::new();
        }
        if workload.evidence.is_recorded() || workload.steps.len() > 200 || self.machine().host.device.work() > 1 << 20
        {
            let holdings = Holdings::of(heap, &workload.stacks);
            return report::spaced([
                report::held("Live now", &holdings, workload),
                report::pinned(&holdings, workload),
            ]);
        }
        let mut lane: Lane = self.lane().clone();
        let earlier = (1..self.run.position()).rev().take(RETOLD).flat_map(|position| {
            lane.seek(&workload.steps, position);
            let reasons: Vec<String> =
                report::why(&lane.machine, workload).into_iter().map(|reason| reason.text).collect();
            [Tone::Dim.says(format!("{}. {}", heading(workload, position).text, reasons.join(" ")))]
        });
        earlier.collect()
    }

    /// Which allocator reserves least, and since when. One that does so by failing is no winner.
    pub fn leanest(&self) -> Option<String> {
        let (lane, since) = self.run.leanest()?;
        let lane = &self.run.lanes[lane];
        if lane.history.summary(0..self.run.position() + 1).1.has(StepFlags::OOM) {
            return None;
        }
        let held = lane.machine.reserved().max(lane.machine.planned().unwrap_or(0));
        let since = if since == 0 {
            "the start".into()
        } else {
            format!("{} {}", self.workload().step_noun(), Count(since as u64))
        };
        Some(format!("least since {since}: {}, {}", lane.subject, Bytes(held)))
    }
}

fn heading(workload: &Workload, position: usize) -> Passage {
    let source = workload.steps[position - 1].request().and_then(|request| workload.stacks.blame(request.stack));
    let source = source.map(|line| format!(", at {}", report::line_name(workload, line))).unwrap_or_default();
    Tone::Heading.says(format!("{}: {}{source}", Count(position as u64), report::step_name(workload, position - 1)))
}
