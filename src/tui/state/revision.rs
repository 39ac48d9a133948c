//! One run as the inspector shows it, with all that was worked out from it.
//!
//! The caches live here, so undo takes them away with their run, and none can be read against another.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::edit_results::EditResults;
use super::facts::WorkloadFacts;
use super::why_text::WhyText;
use super::{Landmark, Packings, TimeAxis, Way};
use crate::analysis::{Blame, Holdings, divergences, forecasts};
use crate::base::Progress;
use crate::engine::{EngineError, Lane, Run, Setup, Simulator, StepFlags};
use crate::heap::SortedBlocks;
use crate::job::{CallTree, RoleBreakdown, TreeGrouping};
use crate::report::Paragraph;
use crate::stage::{HeapViewTotals, RunExtents, StagePosition, StageView, StepStages};
use crate::workload::{AskedQuestion, LineId, Question, Workload};

pub struct Revision {
    run: Run,
    facts: WorkloadFacts,
    edit_results: EditResults,
    /// The lane that the panels look into.
    lane: usize,
    /// How much of the last step that lane shows. Until it is all, the others show none of it.
    moment: StagePosition,
    /// One for each lane, of the whole run.
    extents: Vec<Option<RunExtents>>,
    packings: Packings,
    clock: OnceCell<TimeAxis>,
    /// One for each lane, of this position.
    stagings: Vec<OnceCell<Option<StepStages>>>,
    /// Of this position and lane.
    why_text: OnceCell<WhyText>,
    /// By grouping.
    trees: [OnceCell<CallTree>; 2],
    bytes_by_line: OnceCell<BTreeMap<LineId, u64>>,
    main_lines: OnceCell<Vec<Blame>>,
}

/// Where the landmarks of one kind are.
enum Places {
    Flagged(StepFlags),
    /// Positions, in order.
    Listed(Vec<usize>),
    Differing,
}

impl Revision {
    pub fn build(setup: Setup, progress: &Progress) -> Result<Self, EngineError> {
        Self::rebuild(setup, None, progress)
    }

    /// `known` spares a long trace from being read again.
    pub fn rebuild(setup: Setup, known: Option<WorkloadFacts>, progress: &Progress) -> Result<Self, EngineError> {
        let setup = setup.beside_original();
        let facts = || known.unwrap_or_else(|| WorkloadFacts::of(&setup.workload));
        let (run, (facts, results)) =
            rayon::join(|| Run::build(setup.clone(), progress), || (facts(), EditResults::of(&setup, progress)));
        Ok(Self { edit_results: results?, ..Self::with_facts(run?, facts) })
    }

    pub fn of(run: Run) -> Self {
        let facts = WorkloadFacts::of(&run.setup.workload);
        Self::with_facts(run, facts)
    }

    fn with_facts(run: Run, mut facts: WorkloadFacts) -> Self {
        facts.forecasts = forecasts(&run.setup.only(0), &facts.growth, &Progress::default()).unwrap_or_default();
        let found = divergences(&run.setup, &Progress::default()).unwrap_or_default();
        facts.divergences = found.into_iter().flatten().map(|divergence| divergence.step + 1).collect();
        // A workload's notes are about other allocators, and a program needs the room.
        facts.is_lesson &= run.setup.choices.programs.is_empty() || !facts.questions.is_empty();
        let is_as_recorded = run.lanes[0].sim.is_following() && run.workload().stated_totals().is_some();
        let has_peak = facts.job.is_known && is_as_recorded && run.workload().last_oom().is_none();
        facts.peak_without_oom = has_peak.then(|| run.peak(0));
        // One recording alone is drawn as it is, since its idle memory is often the point.
        let is_outlined = run.lanes.len() > 1 || !run.workload().evidence.is_recorded();
        let extents =
            |(index, lane)| if is_outlined { RunExtents::of(&run.setup.only(index), lane, run.end()) } else { None };
        Self {
            extents: run.lanes.iter().enumerate().map(extents).collect(),
            packings: Packings::of(&run.setup),
            clock: OnceCell::new(),
            stagings: run.lanes.iter().map(|_| OnceCell::new()).collect(),
            run,
            facts,
            edit_results: EditResults::default(),
            lane: 0,
            moment: StagePosition::Whole,
            why_text: OnceCell::new(),
            trees: Default::default(),
            bytes_by_line: OnceCell::new(),
            main_lines: OnceCell::new(),
        }
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn facts(&self) -> &WorkloadFacts {
        &self.facts
    }

    /// That of the lane that is looked into.
    pub fn workload(&self) -> &Workload {
        &self.lane().workload
    }

    pub fn edit_results(&self) -> Vec<Paragraph> {
        self.edit_results.paragraphs(&self.run.setup, self.lane)
    }

    /// Where the edited program runs out of memory.
    pub(super) fn edited_failure(&self) -> Option<usize> {
        self.edit_results.failure(self.lane)
    }

    pub fn position(&self) -> usize {
        self.run.position()
    }

    pub fn lane_index(&self) -> usize {
        self.lane
    }

    pub fn lane(&self) -> &Lane {
        &self.run.lanes[self.lane]
    }

    pub fn sim(&self) -> &Simulator {
        &self.lane().sim
    }

    pub fn sorted_blocks(&self) -> SortedBlocks<'_> {
        self.lane().sorted_blocks()
    }

    pub fn why_text(&self) -> &WhyText {
        self.why_text.get_or_init(|| WhyText::tell(&self.run, self.lane(), self.step_stages(self.lane), &self.facts))
    }

    pub fn extents(&self, lane: usize) -> Option<&RunExtents> {
        self.extents[lane].as_ref()
    }

    pub fn packings(&self) -> &Packings {
        &self.packings
    }

    pub fn clock(&self) -> &TimeAxis {
        self.clock.get_or_init(|| TimeAxis::of(self.workload()))
    }

    /// Whether some lane's offsets were all chosen beforehand, so that its packing is the main picture.
    pub fn knows_future(&self) -> bool {
        self.run.lanes.iter().any(|lane| lane.sim.spec.knows_future())
    }

    pub fn step_stages(&self, lane: usize) -> Option<&StepStages> {
        self.stagings[lane].get_or_init(|| StepStages::of(&self.run.lanes[lane])).as_ref()
    }

    /// The index of the stage that is shown, unless the whole step is.
    pub fn stage(&self) -> Option<usize> {
        if let StagePosition::Stage(index) = self.moment { Some(index) } else { None }
    }

    pub fn stage_view(&self, lane: usize) -> Option<StageView<'_>> {
        let moment =
            if lane == self.lane || self.moment == StagePosition::Whole { self.moment } else { StagePosition::Start };
        Some(self.step_stages(lane)?.stage_view(moment))
    }

    pub fn totals(&self, lane: usize) -> HeapViewTotals {
        let last_whole_sim = self.last_whole_sim(lane);
        let stage_view = if last_whole_sim.position < self.position() { self.stage_view(lane) } else { None };
        stage_view.map_or_else(
            || HeapViewTotals::of(last_whole_sim),
            |stage_view| HeapViewTotals::midway(&stage_view, last_whole_sim.reserved()),
        )
    }

    /// The latest simulator that this moment has reached: in the middle of a step, the one before it.
    pub fn last_whole_sim(&self, lane: usize) -> &Simulator {
        let is_last_stage = lane == self.lane && self.stage().is_some_and(|index| index + 1 == self.stage_count());
        let lane = &self.run.lanes[lane];
        match &lane.before {
            Some(before) if self.moment != StagePosition::Whole && !is_last_stage => before,
            _ => &lane.sim,
        }
    }

    /// The question about the next step.
    pub fn question(&self) -> Option<AskedQuestion<'_>> {
        self.workload().question_at(self.position()).filter(|_| self.moment == StagePosition::Whole)
    }

    /// The last position whose step may be named. What a lesson does after a question can tell its answer.
    pub fn last_named(&self) -> usize {
        let questions = &self.facts.questions;
        let Some(&next) = questions.get(questions.partition_point(|&at| at < self.position())) else {
            return usize::MAX;
        };
        let is_choice =
            self.workload().question_at(next).is_some_and(|asked| matches!(asked.question, Question::Choice { .. }));
        next + usize::from(!is_choice)
    }

    /// Whether what is to come must stay hidden, since it would give an answer away.
    pub fn hides_future(&self) -> bool {
        self.facts.questions.last().is_some_and(|&last| last >= self.position())
    }

    pub fn breakdown(&self) -> RoleBreakdown {
        RoleBreakdown::of(self.sim().heap(), self.position(), self.workload(), &self.facts.job)
    }

    pub fn tree(&self, grouping: TreeGrouping) -> &CallTree {
        self.trees[grouping as usize].get_or_init(|| CallTree::of(&self.breakdown(), grouping, &self.workload().stacks))
    }

    /// The live bytes whose stacks pass through each line.
    pub fn bytes_by_line(&self) -> &BTreeMap<LineId, u64> {
        self.bytes_by_line.get_or_init(|| {
            let mut by_line = BTreeMap::new();
            for group in self.breakdown().groups {
                let lines: BTreeSet<LineId> =
                    self.workload().stacks.frames(group.stack).map(|frame| frame.line).collect();
                for line in lines {
                    *by_line.entry(line).or_default() += group.bytes;
                }
            }
            by_line
        })
    }

    /// Whether it is of a live file whose job has not said that it ended.
    pub fn is_running(&self) -> bool {
        self.workload().evidence.is_running()
    }

    /// The lines that held most when colouring by line was chosen. They keep their colours as time moves.
    pub fn main_lines(&self) -> &[Blame] {
        let holders = || Holdings::of(self.sim().heap(), &self.workload().stacks).holders;
        self.main_lines.get_or_init(|| holders().iter().map(|holder| holder.blame).collect())
    }

    /// Whether the order between streams matters to this run.
    pub fn shows_streams(&self) -> bool {
        let steps = &self.facts.stream_steps;
        steps.has_order
            || !steps.streams.is_empty() && self.run.lanes.iter().any(|lane| lane.sim.properties().orders_frees)
    }

    /// Whether the last step loaded or launched an op.
    pub fn shows_launch(&self) -> bool {
        self.sim().effect.as_ref().is_some_and(|effect| effect.has_tasks())
    }

    /// The nearest position in a direction whose step is such a landmark.
    pub(super) fn find(&self, landmark: Landmark, way: Way) -> Result<usize, String> {
        let forward = way == Way::Forward;
        let found = match self.places(landmark) {
            Places::Flagged(flags) => self.run.find(forward, |at| self.lane().history.flags(at).has(flags)),
            Places::Listed(positions) if forward => positions.into_iter().find(|&at| at > self.position()),
            Places::Listed(positions) => positions.into_iter().rfind(|&at| at < self.position()),
            Places::Differing => {
                let divergences = &self.facts.divergences;
                let next = self.run.find(forward, |at| divergences.contains(&at) || self.run.differs_at(at));
                // From beyond the last, it goes round to the first.
                next.or(divergences.iter().copied().min().filter(|&first| forward && first < self.position()))
            }
        };
        found.ok_or(format!("There is no {} {}.", if forward { "later" } else { "earlier" }, landmark.name()))
    }

    pub(super) fn is_at(&self, landmark: Landmark) -> bool {
        match self.places(landmark) {
            Places::Flagged(flags) => self.lane().history.flags(self.position()).has(flags),
            Places::Listed(positions) => positions.contains(&self.position()),
            Places::Differing => self.run.differs_at(self.position()),
        }
    }

    fn places(&self, landmark: Landmark) -> Places {
        let job = &self.facts.job;
        match landmark {
            Landmark::Oom => Places::Flagged(StepFlags::OOM),
            Landmark::Split => Places::Flagged(StepFlags::SPLIT),
            Landmark::Merge => Places::Flagged(StepFlags::MERGE),
            Landmark::Reserve => Places::Flagged(StepFlags::RESERVE.with(StepFlags::RISE)),
            Landmark::Fault => Places::Flagged(StepFlags::HAZARD.with(StepFlags::REJECTED)),
            Landmark::Peak => Places::Listed(vec![self.run.peak(self.lane)]),
            Landmark::PeakReserved => Places::Listed(vec![self.run.peak_reserved(self.lane)]),
            Landmark::Flush => Places::Listed(self.lane().cache.flushes.iter().map(|flush| flush.step + 1).collect()),
            Landmark::Phase => Places::Listed(job.phases.iter().map(|phase| phase.start + 1).collect()),
            Landmark::Iteration => Places::Listed(job.iteration_starts().iter().map(|step| step + 1).collect()),
            Landmark::Difference => Places::Differing,
        }
    }

    pub fn seek(&mut self, position: usize) {
        self.run.seek(position);
        self.moment = StagePosition::Whole;
        self.stagings.fill_with(OnceCell::new);
        self.why_text.take();
        self.trees = Default::default();
        self.bytes_by_line.take();
    }

    /// A step with one stage is not worth taking apart.
    pub fn stage_count(&self) -> usize {
        self.step_stages(self.lane).map(|step_stages| step_stages.stages.len()).filter(|&count| count > 1).unwrap_or(0)
    }

    /// Each step shows its stages in turn, and then itself whole.
    pub(super) fn move_by_stage(&mut self, way: Way) {
        let position = self.position();
        match (way, self.stage()) {
            (Way::Forward, Some(index)) => self.show_stage(Some(index + 1)),
            (Way::Forward, None) if position == self.run.end() => {}
            (Way::Forward, None) => {
                self.seek(position + 1);
                self.show_stage(Some(0));
            }
            (Way::Back, Some(index @ 1..)) => self.show_stage(Some(index - 1)),
            (Way::Back, None) if self.stage_count() > 0 => self.show_stage(Some(self.stage_count() - 1)),
            (Way::Back, _) => self.seek(position.saturating_sub(1)),
        }
    }

    /// With none, or one past the last, shows the whole step.
    pub(super) fn show_stage(&mut self, index: Option<usize>) {
        self.moment =
            index.filter(|&index| index < self.stage_count()).map_or(StagePosition::Whole, StagePosition::Stage);
    }

    /// Returns whether that is another lane than before.
    pub(super) fn look_into(&mut self, lane: usize) -> bool {
        let is_other = lane != self.lane && lane < self.run.lanes.len();
        if is_other {
            self.lane = lane;
            self.moment = StagePosition::Whole;
            self.why_text.take();
            self.trees = Default::default();
            self.bytes_by_line.take();
        }
        is_other
    }

    /// Looks into the first program, if there is any, and goes to where one stops.
    pub(super) fn turn_to_program(&mut self) {
        let first = self.run.setup.built_in_placers().len();
        self.look_into(first);
        if let Some((lane, position)) = self.run.first_stop() {
            self.look_into(lane);
            self.seek(position);
        }
    }

    pub(super) fn choose_main_lines_anew(&mut self) {
        self.main_lines.take();
    }
}
