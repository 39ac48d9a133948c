//! One open file: its runs, what is picked in them, and how they are being looked at.

mod bookmark;
mod changes;
mod finding;
mod lesson;
mod live;
mod packing;
mod picking;
mod source;
mod time;
mod what_if;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use bookmark::Bookmark;

use super::facts::WorkloadFacts;
use super::playback::Playback;
use super::quiz::{FirstAnswer, Grade};
use super::selection::{Pick, Selection};
use super::undo::UndoStack;
use super::*;
use crate::base::Count;
use crate::edit::Edit;
use crate::engine::{Lane, Run, Setup, SetupChoices, Simulator};
use crate::heap::{BlockId, SortedBlocks};
use crate::report::Paragraph;
use crate::workload::{SourceLine, Workload};

const NO_BUFFER: &str = "Pick a used block first, with [ ] or a click.";

pub struct Session {
    revisions: UndoStack,
    files: Files,
    /// The choices that the file on disk goes with.
    saved_choices: SetupChoices,
    view: View,
    selection: Selection,
    playback: Playback,
    /// Whether the answer to the last step's question was right.
    grade: Option<Grade>,
    /// By position.
    first_answers: BTreeMap<usize, FirstAnswer>,
    /// The furthest position that has been seen. A question before it has had its answer shown.
    furthest: usize,
    /// Whether the cursor keeps to the latest event of a running job.
    is_at_now: bool,
    baseline: Option<Baseline>,
}

/// What a command needs from the app around the session.
pub(super) enum Effect {
    Nothing,
    Say(String),
    /// Open the `:` line with this typed.
    Prompt(String),
    Popup(Popup),
    OpenEditor(SourceLine),
    Start(Box<Work>),
    /// Start work that will replace the session.
    Leave(Box<Work>),
}

fn start(work: Work) -> Effect {
    Effect::Start(Box::new(work))
}

/// Reading.
impl Session {
    pub fn revision(&self) -> &Revision {
        self.revisions.current()
    }

    pub fn run(&self) -> &Run {
        self.revision().run()
    }

    pub fn facts(&self) -> &WorkloadFacts {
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

    pub fn sim(&self) -> &Simulator {
        self.revision().sim()
    }

    pub fn sorted_blocks(&self) -> SortedBlocks<'_> {
        self.revision().sorted_blocks()
    }

    /// Whether the screen is that of a job, which has the Tree. Side by side, the allocators are the placer.
    pub fn shows_job(&self) -> bool {
        (self.facts().job.is_known || self.baseline.is_some() || self.workload().evidence.live().is_some())
            && self.run().lanes.len() == 1
    }

    /// Those that have something to show now, in the order of Tab.
    pub fn panels(&self) -> Vec<Panel> {
        let is_there = |panel: &Panel| match panel {
            Panel::Launch => self.revision().shows_launch(),
            Panel::Tree => self.facts().job.is_known || self.shows_job() || self.baseline.is_some(),
            Panel::Streams => self.revision().shows_streams(),
            Panel::Lesson => self.facts().is_lesson,
            Panel::Packing => self.view.shows_packing,
            Panel::Matches => self.highlight().is_some_and(Highlight::is_search),
            Panel::Source => self.view.shows_source,
            Panel::Edits => self.run().setup.has_original_lane,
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

    /// What Why shows.
    pub fn paragraphs(&self) -> &[Paragraph] {
        &self.revision().why_text().paragraphs
    }

    /// What a report is about, and the file that its commands can name.
    pub fn explained(&self) -> (Setup, PathBuf) {
        let setup = self.run().setup.only(self.lane_index());
        // After a typed step, or an edit that no flag spells, a command that named the file would be about another run.
        let is_as_read = self.files.gpus.iter().any(|own| std::ptr::eq(&**own, setup.workload.original()))
            && setup.choices.edits.iter().all(Edit::can_be_typed);
        (setup, self.files.source.clone().filter(|_| is_as_read).unwrap_or_default())
    }

    pub fn has_unsaved_changes(&self) -> bool {
        !self.revisions.is_saved()
    }

    /// The run that would be lost with the session. After a reload, it is not the one that is shown.
    pub fn unsaved(&self) -> Option<&Setup> {
        self.revisions.unsaved()
    }

    pub fn can_undo(&self) -> bool {
        self.revisions.can_undo()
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
        revision.look_into(usize::from(revision.run().setup.has_original_lane));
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
    pub(super) fn apply(&mut self, command: SessionCommand) -> Result<Effect, String> {
        let effect = self.carry_out(command);
        self.keep_focus_on_a_panel();
        effect
    }

    fn keep_focus_on_a_panel(&mut self) {
        if !self.panels().contains(&self.view.focus) {
            self.view.focus = if self.shows_job() { Panel::Tree } else { Panel::Map };
        }
    }

    fn carry_out(&mut self, command: SessionCommand) -> Result<Effect, String> {
        let lanes = self.run().lanes.len();
        match command {
            SessionCommand::Time(command) => return self.move_in_time(command),
            SessionCommand::Pick(command) => return self.pick(command),
            SessionCommand::Change(command) => return self.change(command),
            SessionCommand::View(command) => self.rearrange(command),
            SessionCommand::Move(panel, way) => self.move_in(panel.unwrap_or(self.view.focus), way),
            SessionCommand::Answer(reply) => self.answer(reply)?,
            SessionCommand::NextLane if lanes == 1 => return Ok(Effect::Prompt(":allocator ".into())),
            SessionCommand::NextLane => self.look_into(Way::Forward.turn(Some(self.lane_index()), lanes)),
            SessionCommand::NextLesson => {
                if let Some(name) = self.next_lesson() {
                    return Ok(Effect::Leave(Box::new(Work::Open {
                        path: Some(name.into()),
                        choices: SetupChoices {
                            programs: self.run().setup.choices.programs.clone(),
                            ..SetupChoices::default()
                        },
                    })));
                }
            }
            SessionCommand::Gpu(gpu) => return Ok(self.switch_to(Some(gpu), None)),
            SessionCommand::Dump(dump) => return Ok(self.switch_to(None, Some(dump))),
            SessionCommand::Mark if self.baseline.is_some() => self.compare_with(None),
            SessionCommand::Mark => {
                let name = format!("{} {}", self.workload().step_noun(), Count(self.run().position() as u64));
                let workload = self.lane().workload.clone();
                self.compare_with(Some(Baseline { name, breakdown: self.revision().breakdown(), workload }));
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
                let (setup, file) = self.explained();
                return Ok(start(Work::Explain { setup, file }));
            }
            SessionCommand::Tune => return Ok(start(Work::Tune { setup: self.run().setup.without_original() })),
            SessionCommand::Compare => return Ok(start(Work::Compare { setup: self.run().setup.without_original() })),
            SessionCommand::SuggestWhatIf => return self.suggest_what_if(),
            SessionCommand::Jumps => return Ok(Effect::Popup(jumps::menu(self.revision()))),
            SessionCommand::Source => self.toggle_source()?,
            SessionCommand::OpenEditor => return self.open_editor(),
        }
        Ok(Effect::Nothing)
    }

    /// Drops the stage, or else the pick, or else the Source, or else the zoom. Returns whether there was any.
    pub(super) fn back_out(&mut self) -> bool {
        if self.revision().stage().is_some() {
            self.revisions.current_mut().show_stage(None);
            return true;
        }
        if self.selection.is_empty() && !self.view.shows_source {
            return self.view.zoom_out();
        }
        self.view.shows_source &= !self.selection.is_empty();
        self.selection = Selection::default();
        self.view.why_row = None;
        self.view.folds.picked = None;
        self.keep_focus_on_a_panel();
        true
    }

    pub(super) fn fit(&mut self, fitted: ViewLimits) {
        self.view.fit(fitted);
    }

    /// After anything that changes what Why says.
    fn retell(&mut self) {
        self.grade = None;
        self.selection.follow_the_cursor(self.run().position());
        self.furthest = self.furthest.max(self.run().position());
        self.view.start_reading_anew(self.revisions.current().shows_launch());
    }

    fn look_into(&mut self, lane: usize) {
        if self.revisions.current_mut().look_into(lane) {
            self.selection.keep_what_every_lane_has();
            self.retell();
        }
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
}
