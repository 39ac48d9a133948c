//! One open file: its runs, what is picked in them, and how they are being looked at.

mod changes;
mod live;
mod packing;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::facts::Facts;
use super::highlight::Query;
use super::playback::Playback;
use super::quiz::{Answer, Grade};
use super::selection::{Pick, Selection};
use super::undo::UndoStack;
use super::*;
use crate::base::{Bytes, Count, count_of};
use crate::engine::{Choices, Lane, Machine, Run};
use crate::format::lesson_after;
use crate::heap::{BlockId, Chart};
use crate::job;
use crate::report::{Passage, Tone};
use crate::workload::{Asked, Question, Workload};

const NO_BUFFER: &str = "Pick a used block first, with [ ] or a click.";

pub struct Session {
    revisions: UndoStack,
    files: Files,
    /// The choices that the file on disk goes with.
    saved_choices: Choices,
    view: View,
    selection: Selection,
    playback: Playback,
    /// Whether the answer to the last step's question was right.
    grade: Option<Grade>,
    /// By position, whether the first answer to each question was.
    first_answers: BTreeMap<usize, bool>,
    /// The furthest position that has been seen. A question before it has had its answer shown.
    furthest: usize,
    /// Whether the cursor keeps to the latest event of a running job.
    is_at_now: bool,
    baseline: Option<Baseline>,
}

/// What a command needs from the app around the session.
pub(super) enum Wish {
    Nothing,
    Say(String),
    /// Open the `:` line with this typed.
    Prompt(String),
    Start(Box<Work>),
    /// Start work that will replace the session.
    Leave(Box<Work>),
}

fn start(work: Work) -> Wish {
    Wish::Start(Box::new(work))
}

/// Reading.
impl Session {
    pub fn revision(&self) -> &Revision {
        self.revisions.current()
    }

    pub fn run(&self) -> &Run {
        self.revision().run()
    }

    pub fn facts(&self) -> &Facts {
        self.revision().facts()
    }

    pub fn workload(&self) -> &Workload {
        self.revision().workload()
    }

    pub fn lane_index(&self) -> usize {
        self.revision().lane_index()
    }

    pub fn lane(&self) -> &Lane {
        self.revision().lane()
    }

    pub fn machine(&self) -> &Machine {
        self.revision().machine()
    }

    pub fn chart(&self) -> Chart<'_> {
        self.revision().chart()
    }

    /// Whether the screen is that of a job, which has the Tree. Side by side, the allocators are the subject.
    pub fn shows_job(&self) -> bool {
        (self.facts().job.is_known || self.baseline.is_some() || self.workload().evidence.live().is_some())
            && self.run().lanes.len() == 1
    }

    /// Those that have something to show now, in the order of Tab.
    pub fn panels(&self) -> Vec<Panel> {
        let is_there = |panel: &Panel| match panel {
            Panel::Launch => self.revision().shows_launch(),
            Panel::Tree => self.facts().job.is_known || self.shows_job() || self.baseline.is_some(),
            Panel::Lesson => self.facts().is_lesson,
            Panel::Packing => self.view.shows_packing,
            Panel::Log => self.files.log.is_some(),
            Panel::Map | Panel::Chain | Panel::Why | Panel::Bins | Panel::Steps | Panel::Timeline => true,
        };
        Panel::ALL.into_iter().filter(is_there).collect()
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn picked(&self) -> Option<Pick> {
        self.selection.picked()
    }

    pub fn highlight(&self) -> Option<&Highlight> {
        self.selection.highlight()
    }

    /// The picked block, or else the last step's, or else the largest free one.
    pub fn current_block(&self) -> Option<BlockId> {
        self.selection.current_block(self.revision())
    }

    pub fn playback(&self) -> Playback {
        self.playback
    }

    /// How long the present frame stays, if the run is playing.
    pub fn dwell(&self) -> Option<Duration> {
        self.playback.dwell(self.revision())
    }

    pub fn question(&self) -> Option<&Question> {
        self.asked().map(|asked| asked.question)
    }

    /// No step follows a question at the very end, so only its answer closes it.
    fn asked(&self) -> Option<Asked<'_>> {
        let position = self.run().position();
        self.revision()
            .question()
            .filter(|_| position < self.run().steps() || !self.first_answers.contains_key(&position))
    }

    /// Whether it runs on what its file says, for which a lesson's words were written.
    pub fn is_as_written(&self) -> bool {
        let setup = &self.run().setup;
        setup.budget.capacity == self.workload().capacity
            && self.workload().allocators.first() == Some(&setup.first().to_string())
    }

    /// What Why shows.
    pub fn passages(&self) -> &[Passage] {
        &self.revision().story().passages
    }

    /// What Lesson shows. In the middle of a step, the note after it would tell how it ends.
    pub fn lesson(&self) -> Vec<Passage> {
        let revision = self.revision();
        let position = revision.position() - usize::from(revision.stage().is_some());
        let grade = self.grade.as_ref().map(Grade::passage);
        let mut words = lesson_words(self.workload(), position, self.asked());
        // A grade is news, and takes the place of a note that is not.
        words.retain(|passage| grade.is_none() || passage.tone != Tone::Dim);
        grade.into_iter().chain(words).collect()
    }

    pub fn score(&self) -> Score {
        let questions = &self.facts().questions;
        let is_right = |(at, right): &(&usize, &bool)| **right && questions.binary_search(at).is_ok();
        Score {
            right: self.first_answers.iter().filter(is_right).count(),
            questions: questions.len(),
            finished: self.run().position() == self.run().steps(),
        }
    }

    /// The name of the built-in lesson that has been begun, while it is unchanged.
    pub fn lesson_in_hand(&self) -> Option<&str> {
        let is_begun = self.facts().is_lesson && self.run().position() > 0 && self.is_as_written();
        self.files.source.as_deref()?.to_str().filter(|_| is_begun && !self.files.is_external && !self.can_undo())
    }

    pub fn has_unsaved_changes(&self) -> bool {
        !self.revisions.is_saved()
    }

    pub fn can_undo(&self) -> bool {
        self.revisions.can_undo()
    }

    /// The lesson after this one, once this one is over.
    pub fn next_lesson(&self) -> Option<&'static str> {
        let name = self.files.source.as_deref().and_then(Path::to_str)?;
        lesson_after(name).filter(|_| self.run().position() == self.run().steps())
    }
}

/// Commands.
impl Session {
    /// A scenario opens before its first step, and a recording at its last OOM or else at its peak, or at now if its job is running.
    pub(super) fn new(mut revision: Revision, files: Files) -> Self {
        if revision.workload().evidence.is_recorded() {
            let after_oom = revision.workload().last_oom().map(|oom| oom + 1);
            let otherwise = || if revision.is_running() { usize::MAX } else { revision.run().peak(0) };
            revision.seek(after_oom.unwrap_or_else(otherwise));
        }
        revision.turn_to_program();
        let is_at_now = revision.is_running() && revision.workload().last_oom().is_none();
        let mut view = View::default();
        if revision.facts().job.is_known {
            view.colouring = Colouring::Role;
            view.focus = if revision.run().lanes.len() == 1 { Panel::Tree } else { Panel::Map };
        }
        if revision.knows_future() {
            view.show_packing(true);
        }
        if revision.run().first_stop().is_some() {
            view.focus = Panel::Why;
        }
        Self {
            playback: Playback::for_steps(revision.run().steps()),
            saved_choices: revision.run().setup.choices.clone(),
            revisions: UndoStack::new(revision),
            files,
            view,
            selection: Selection::default(),
            grade: None,
            first_answers: BTreeMap::new(),
            furthest: 0,
            is_at_now,
            baseline: None,
        }
    }

    /// The error says why the command did nothing.
    pub(super) fn apply(&mut self, command: SessionCommand) -> Result<Wish, String> {
        let lanes = self.run().lanes.len();
        match command {
            SessionCommand::Time(command) => return self.move_in_time(command),
            SessionCommand::Pick(command) => return self.pick(command),
            SessionCommand::Change(command) => return self.change(command),
            SessionCommand::View(command) => self.rearrange(command),
            SessionCommand::Move(panel, way) => self.move_in(panel.unwrap_or(self.view.focus), way),
            SessionCommand::Answer(reply) => self.answer(reply)?,
            SessionCommand::NextLane if lanes == 1 => return Ok(Wish::Prompt(":allocator ".into())),
            SessionCommand::NextLane => self.look_into(Way::Forward.turn(Some(self.lane_index()), lanes)),
            SessionCommand::NextLesson => {
                if let Some(name) = self.next_lesson() {
                    return Ok(Wish::Leave(Box::new(Work::Open {
                        path: Some(name.into()),
                        choices: Choices { programs: self.run().setup.choices.programs.clone(), ..Choices::default() },
                    })));
                }
            }
            SessionCommand::Gpu(gpu) => return Ok(self.switch_to(Some(gpu), None)),
            SessionCommand::Dump(dump) => return Ok(self.switch_to(None, Some(dump))),
            SessionCommand::Mark if self.baseline.is_some() => self.compare_with(None),
            SessionCommand::Mark => {
                let name = format!("{} {}", self.workload().step_noun(), Count(self.run().position() as u64));
                let workload = self.run().setup.workload.clone();
                self.compare_with(Some(Baseline { name, makeup: self.revision().makeup(), workload }));
            }
            SessionCommand::Packing => self.view.show_packing(!self.view.shows_packing),
            SessionCommand::Diff(path) => {
                return Ok(start(Work::Baseline { path, gpu: self.workload().evidence.gpu() }));
            }
            SessionCommand::Save(path) => return self.save(path),
            SessionCommand::Explain | SessionCommand::Tune | SessionCommand::Compare if self.question().is_some() => {
                return Err("That report would tell the answer. Answer first, or skip with →.".into());
            }
            SessionCommand::Explain => {
                // After a typed step, a command that named the file would be about another run.
                let is_as_read = self.files.gpus.iter().any(|own| Arc::ptr_eq(own, &self.run().setup.workload));
                let file = self.files.source.clone().filter(|_| is_as_read).unwrap_or_default();
                return Ok(start(Work::Explain { setup: self.run().setup.only(self.lane_index()), file }));
            }
            SessionCommand::Tune => return Ok(start(Work::Tune { setup: self.run().setup.clone() })),
            SessionCommand::Compare => return Ok(start(Work::Compare { setup: self.run().setup.clone() })),
            SessionCommand::SuggestWhatIf if let Some(line) = self.likely_rule() => return Ok(Wish::Prompt(line)),
            SessionCommand::SuggestWhatIf => {
                let tunables = self.run().setup.tuned_kind().tunables;
                return Ok(Wish::Prompt(format!(":what-if {}", tunables.map_or("", |tunables| tunables.first_to_try))));
            }
        }
        Ok(Wish::Nothing)
    }

    /// For an allocator that has rules to change, and no settings that `tune` knows.
    fn likely_rule(&self) -> Option<String> {
        let spec = &self.machine().spec;
        let is_new = |example: &&&str| spec.each_option().all(|own| own != **example);
        let example = spec.kind.examples.iter().find(is_new).filter(|_| spec.tunables().is_none())?;
        Some(format!(":rule {example}"))
    }

    /// Drops the stage, or else the pick, or else the zoom. Returns whether there was any.
    pub(super) fn back_out(&mut self) -> bool {
        if self.revision().stage().is_some() {
            self.revisions.current_mut().show_stage(None);
            return true;
        }
        if self.selection.is_empty() {
            return self.view.zoom_out();
        }
        self.selection = Selection::default();
        self.view.why_row = None;
        self.view.folds.picked = None;
        true
    }

    pub(super) fn fit(&mut self, fitted: Fitted) {
        self.view.fit(fitted);
    }

    fn seek(&mut self, position: usize) {
        self.revisions.current_mut().seek(position);
        self.is_at_now = position == usize::MAX;
        self.view.reveal = true;
        self.retell();
    }

    fn move_by_stage(&mut self, way: Way) {
        self.revisions.current_mut().move_by_stage(way);
        self.is_at_now = false;
        self.view.reveal = true;
        self.retell();
    }

    /// After anything that changes what Why says.
    fn retell(&mut self) {
        self.grade = None;
        self.furthest = self.furthest.max(self.run().position());
        self.view.start_reading_anew(self.revisions.current().shows_launch());
    }

    fn look_into(&mut self, lane: usize) {
        if self.revisions.current_mut().look_into(lane) {
            self.selection.keep_what_every_lane_has();
            self.retell();
        }
    }

    fn move_in_time(&mut self, command: TimeCommand) -> Result<Wish, String> {
        let position = self.run().position();
        let steps = self.run().end();
        match command {
            TimeCommand::Step(Way::Forward)
                if self.run().first_stop().is_some() && position == steps && self.revision().stage().is_none() =>
            {
                return Err("The program has stopped here, so there is no next step. `:program` alone drops it.".into());
            }
            // From the middle of a step, forward finishes it.
            TimeCommand::Step(Way::Forward) if self.revision().stage().is_some() => self.seek(position),
            TimeCommand::Stage(way) => self.move_by_stage(way),
            TimeCommand::ToStage(index) => self.revisions.current_mut().show_stage(Some(index)),
            TimeCommand::Step(way) => self.seek(position.saturating_add_signed(way.sign())),
            TimeCommand::Leap(way) => {
                self.seek(position.saturating_add_signed(way.sign() * (steps / 20).max(5) as isize))
            }
            TimeCommand::Seek(position) => self.seek(position),
            TimeCommand::Next(landmark, way) => self.seek(self.revision().find(landmark, way)?),
            TimeCommand::Peak => self.seek(self.run().peak(self.lane_index())),
            TimeCommand::ToAllocation => {
                let buffer = self.selection.current_buffer(self.revision()).ok_or(NO_BUFFER)?;
                let born = buffer.tenant.and_then(|tenant| tenant.born.step());
                self.seek(born.ok_or("It was allocated before the recording began.")? + 1);
                self.selection.hold(buffer);
            }
            TimeCommand::ToFree => {
                let buffer = self.selection.current_buffer(self.revision()).ok_or(NO_BUFFER)?;
                self.seek(buffer.end.ok_or("It is never freed.")? + 1);
                self.selection.hold(buffer);
            }
            TimeCommand::Play if self.files.may_grow() && position == steps => self.is_at_now = !self.is_at_now,
            TimeCommand::Play => {
                self.playback.is_playing = !self.playback.is_playing;
                if self.playback.is_playing && position == steps && self.revision().stage().is_none() {
                    self.seek(0);
                }
            }
            TimeCommand::PlayOn => {
                if self.playback.shows_stages() {
                    self.move_by_stage(Way::Forward);
                } else {
                    self.seek(self.playback.next_position(self.revision()));
                }
                self.playback.stop_if_due(self.revisions.current());
            }
            TimeCommand::Speed(way) => {
                self.playback.change_speed(way);
                let pace = count_of(self.playback.steps_per_second(), self.workload().step_noun());
                return Ok(Wish::Say(format!("Play takes {pace} a second.")));
            }
        }
        Ok(Wish::Nothing)
    }

    fn pick(&mut self, command: PickCommand) -> Result<Wish, String> {
        let order = self.view.order;
        self.view.reveal = true;
        match command {
            PickCommand::NextBlock(way) => self.selection.pick_next_block(self.revisions.current(), order, way),
            PickCommand::At { lane, address } => {
                self.look_into(lane);
                let block = address.and_then(|address| self.chart().block_at(address));
                self.selection.pick(self.revisions.current(), block);
            }
            PickCommand::Light(highlight) => _ = self.selection.light(self.revisions.current(), highlight),
            PickCommand::Branch(path) if self.view.folds.picked.as_ref() != Some(&path) => self.pick_branch(&path),
            PickCommand::Fold if self.view.folds.picked.is_none() => self.pick_next_branch(Way::Forward),
            PickCommand::Branch(_) | PickCommand::Fold => {
                if !self.view.folds.toggle(self.revisions.current().tree()) {
                    return Err("There is nothing under that row.".into());
                }
            }
            PickCommand::NextLit(way) => self.selection.pick_next_lit(self.revisions.current(), order, way)?,
            PickCommand::Find(text) => {
                let query = Highlight::Query(Query::new(&text, self.workload()));
                let found = self.selection.light(self.revisions.current(), query);
                if found.blocks == 0 {
                    return Err(format!("No block here matches \"{text}\"."));
                }
                let blocks = count_of(found.blocks, "block");
                return Ok(Wish::Say(format!("Found {blocks}, {} in all. n goes to the next.", Bytes(found.bytes))));
            }
        }
        Ok(Wish::Nothing)
    }

    fn rearrange(&mut self, command: ViewCommand) {
        let panels = self.panels();
        self.view.apply(command, self.revisions.current(), &panels);
        if command == ViewCommand::Colour {
            self.revisions.current_mut().choose_main_lines_anew();
        }
        if command == ViewCommand::Sort && self.view.order != Order::Address {
            self.selection.pick_first_segment(self.revisions.current(), self.view.order);
        }
    }

    fn move_in(&mut self, panel: Panel, way: Way) {
        let revision = self.revisions.current();
        match panel {
            Panel::Map => self.selection.pick_next_segment(revision, self.view.order, way),
            Panel::Chain => self.selection.pick_next_block(revision, self.view.order, way),
            // Its addresses rise up the screen.
            Panel::Packing => self.selection.pick_next_buffer(revision, way.opposite()),
            Panel::Tree if self.baseline.is_some() => {
                self.view.tree_scroll = self.view.tree_scroll.saturating_add_signed(way.sign())
            }
            Panel::Tree => self.pick_next_branch(way),
            Panel::Bins => self.selection.light_next_bin(revision, way),
            Panel::Launch => self.view.launch_scroll = self.view.launch_scroll.saturating_add_signed(way.sign()),
            Panel::Steps | Panel::Timeline | Panel::Lesson | Panel::Log => {
                self.seek(self.run().position().saturating_add_signed(way.sign()))
            }
            Panel::Why => self.pick_next_passage(way),
        }
        self.view.reveal = true;
    }

    fn pick_next_branch(&mut self, way: Way) {
        let folds = &self.view.folds;
        let rows = folds.rows(self.revisions.current().tree(), folds.height);
        let current = rows.iter().position(|row| Some(&row.branch.path) == folds.picked.as_ref());
        if let Some(path) = rows.get(way.turn(current, rows.len())).map(|row| row.branch.path.clone()) {
            self.pick_branch(&path);
        }
    }

    fn pick_branch(&mut self, path: &job::Path) {
        let revision = self.revisions.current();
        let rows = self.view.folds.rows(revision.tree(), self.view.folds.height);
        let Some(row) = rows.iter().find(|row| row.branch.path == *path) else { return };
        self.selection.light(revision, Highlight::Branch { role: path.role, stacks: row.branch.stacks.clone() });
        self.view.folds.picked = Some(path.clone());
        self.view.focus = Panel::Tree;
    }

    fn pick_next_passage(&mut self, way: Way) {
        let rows: Vec<_> = self.passages().iter().enumerate().filter(|(_, passage)| !passage.is_blank()).collect();
        let current = rows.iter().position(|&(row, _)| Some(row) == self.view.why_row);
        let Some(&(row, passage)) = rows.get(way.turn(current, rows.len())) else { return };
        match passage.blame {
            Some(blame) => _ = self.selection.light(self.revisions.current(), Highlight::Blame(blame)),
            None => self.selection.put_out(),
        }
        self.view.why_row = Some(row);
    }

    /// Takes the step that was asked about, and grades the answer.
    fn answer(&mut self, reply: Reply) -> Result<(), String> {
        let question = self.question().ok_or("No question is open.")?.clone();
        // A question is about the first allocator, whichever is being looked into.
        self.look_into(0);
        let before = self.lane().clone();
        let picked = self.picked().and_then(|pick| pick.block(before.chart()));
        let answer = Answer::new(&question, reply, picked)?;
        let is_unseen = self.furthest == self.run().position();
        self.selection.drop_pick();
        self.seek(self.run().position() + 1);
        let grade = answer.grade(&before, self.machine(), self.workload());
        self.first_answers.entry(before.machine.position).or_insert(grade.is_right && is_unseen);
        self.grade = Some(grade);
        Ok(())
    }
}
