//! One run as the inspector shows it, with all that was worked out from it.
//!
//! The caches live here, so undo takes them away with their run, and none can be read against another.

use std::cell::OnceCell;

use super::facts::WorkloadFacts;
use super::why_text::WhyText;
use super::{Landmark, Packings, TimeAxis, Way};
use crate::analysis::{Blame, Holdings, divergences, forecasts};
use crate::base::Progress;
use crate::engine::{EngineError, Lane, Run, Setup, Simulator, StepFlags};
use crate::heap::SortedBlocks;
use crate::job::{CallTree, RoleBreakdown, TreeGrouping};
use crate::stage::{HeapViewTotals, RunExtents, StagePosition, StageView, StepStages};
use crate::workload::{AskedQuestion, Question, Workload};

pub struct Revision {
    run: Run,
    facts: WorkloadFacts,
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
    main_lines: OnceCell<Vec<Blame>>,
}

impl Revision {
    pub fn build(setup: Setup, progress: &Progress) -> Result<Self, EngineError> {
        let workload = setup.workload.clone();
        let (run, facts) = rayon::join(|| Run::build(setup, progress), || WorkloadFacts::of(&workload));
        Ok(Self::with_facts(run?, facts))
    }

    pub fn of(run: Run) -> Self {
        let facts = WorkloadFacts::of(run.workload());
        Self::with_facts(run, facts)
    }

    fn with_facts(run: Run, mut facts: WorkloadFacts) -> Self {
        facts.forecasts = forecasts(&run.setup, &facts.growth, &Progress::default()).unwrap_or_default();
        let found = divergences(&run.setup, &Progress::default()).unwrap_or_default();
        facts.divergences = found.into_iter().flatten().map(|divergence| divergence.step + 1).collect();
        // A workload's notes are about other allocators, and a program needs the room.
        facts.is_lesson &= run.setup.choices.programs.is_empty() || !facts.questions.is_empty();
        let is_as_recorded = run.lanes[0].sim.is_following() && run.workload().stated_totals().is_some();
        if facts.job.is_known && is_as_recorded && run.workload().last_oom().is_none() {
            facts.peak_without_oom = Some(run.peak(0));
        }
        // One recording alone is drawn as it is, since its idle memory is often the point.
        let is_outlined = run.lanes.len() > 1 || !run.workload().evidence.is_recorded();
        let extents = |lane: &Lane| if is_outlined { RunExtents::of(&run.setup, lane, run.end()) } else { None };
        Self {
            extents: run.lanes.iter().map(extents).collect(),
            packings: Packings::of(&run.setup),
            clock: OnceCell::new(),
            stagings: run.lanes.iter().map(|_| OnceCell::new()).collect(),
            run,
            facts,
            lane: 0,
            moment: StagePosition::Whole,
            why_text: OnceCell::new(),
            trees: Default::default(),
            main_lines: OnceCell::new(),
        }
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn facts(&self) -> &WorkloadFacts {
        &self.facts
    }

    pub fn workload(&self) -> &Workload {
        self.run.workload()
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
        let settled = self.settled(lane);
        let stage_view = if settled.position < self.position() { self.stage_view(lane) } else { None };
        stage_view.map_or_else(
            || HeapViewTotals::of(settled),
            |stage_view| HeapViewTotals::midway(&stage_view, settled.reserved()),
        )
    }

    /// The latest simulator that this moment has reached: in the middle of a step, the one before it.
    pub fn settled(&self, lane: usize) -> &Simulator {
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

    /// Whether it is of a live file whose job has not said that it ended.
    pub fn is_running(&self) -> bool {
        self.workload().evidence.is_running()
    }

    /// The lines that held most when colouring by line was chosen. They keep their colours as time moves.
    pub fn main_lines(&self) -> &[Blame] {
        let holders = || Holdings::of(self.sim().heap(), &self.workload().stacks).holders;
        self.main_lines.get_or_init(|| holders().iter().map(|holder| holder.blame).collect())
    }

    /// Whether the last step loaded or launched an op.
    pub fn shows_launch(&self) -> bool {
        self.sim().effect.as_ref().is_some_and(|effect| effect.op.is_some())
    }

    /// The nearest position in a direction whose step is such a landmark.
    pub(super) fn find(&self, landmark: Landmark, way: Way) -> Result<usize, String> {
        let forward = way == Way::Forward;
        let flagged = |flags: StepFlags| self.run.find(forward, |at| self.lane().history.flags(at).has(flags));
        let (found, name) = match landmark {
            Landmark::Oom => (flagged(StepFlags::OOM), "OOM"),
            Landmark::Split => (flagged(StepFlags::SPLIT), "split"),
            Landmark::Merge => (flagged(StepFlags::MERGE), "merge"),
            Landmark::Reserve => {
                (flagged(StepFlags::RESERVE.with(StepFlags::RISE)), "new segment or rise of the high-water mark")
            }
            Landmark::Fault => (flagged(StepFlags::HAZARD.with(StepFlags::REJECTED)), "hazard or rejection"),
            Landmark::Phase => (self.nearest(self.facts.job.phases.iter().map(|phase| phase.start), way), "phase"),
            Landmark::Iteration => (self.nearest(self.facts.job.iteration_starts().into_iter(), way), "iteration"),
            Landmark::Difference => {
                let divergences = &self.facts.divergences;
                let next = self.run.find(forward, |at| divergences.contains(&at) || self.run.differs_at(at));
                // From beyond the last, it goes round to the first.
                let first = divergences.iter().copied().min().filter(|&first| forward && first < self.position());
                (next.or(first), "step at which the allocators differ")
            }
        };
        found.ok_or(format!("There is no {} {name}.", if forward { "later" } else { "earlier" }))
    }

    /// The position after the nearest of these steps, which are in order.
    fn nearest(&self, steps: impl DoubleEndedIterator<Item = usize>, way: Way) -> Option<usize> {
        let mut positions = steps.map(|step| step + 1);
        match way {
            Way::Forward => positions.find(|&position| position > self.position()),
            Way::Back => positions.rfind(|&position| position < self.position()),
        }
    }

    pub(super) fn seek(&mut self, position: usize) {
        self.run.seek(position);
        self.moment = StagePosition::Whole;
        self.stagings.fill_with(OnceCell::new);
        self.why_text.take();
        self.trees = Default::default();
    }

    /// A step with one stage is not worth taking apart.
    fn stage_count(&self) -> usize {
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
