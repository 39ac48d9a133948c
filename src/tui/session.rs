//! One open file: its run, the runs that undo can bring back, and how it is being looked at.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::command::Way;
use super::facts::Facts;
use super::playback::Playback;
use super::selection::{Highlight, Selection};
use super::story::Story;
use super::view::View;
use crate::analysis::{Blame, Holdings};
use crate::engine::{Lane, Machine, Run};
use crate::heap::Chart;
use crate::report::Passage;
use crate::workload::Workload;

/// The runs kept for undo may hold this many steps in all.
const UNDO_STEPS: usize = 4_000_000;

pub struct Session {
    pub run: Run,
    pub facts: Facts,
    /// The file's workloads, one for each GPU.
    pub gpus: Vec<Arc<Workload>>,
    /// The path or the built-in name that it was opened by.
    pub source: Option<PathBuf>,
    /// When the file was last written, and its length, as of reading it.
    pub stamp: Option<(SystemTime, u64)>,
    /// Where `save` may write without asking.
    pub saves_to: Option<PathBuf>,
    pub saved: Arc<Workload>,
    undo: Vec<(Run, Facts)>,
    redo: Vec<(Run, Facts)>,
    pub view: View,
    pub selection: Option<Selection>,
    pub lit: Option<Highlight>,
    pub playback: Playback,
    /// How the answer to the last step's question was marked.
    pub mark: Option<Passage>,
    story: OnceCell<Story>,
    main_lines: OnceCell<Vec<Blame>>,
}

impl Session {
    /// A scenario opens before its first step, and a recorded run at its last OOM or else at its peak.
    pub fn new(mut run: Run, facts: Facts, gpus: Vec<Arc<Workload>>, source: Option<PathBuf>) -> Self {
        if run.workload().evidence.is_recorded() {
            run.seek(run.workload().last_oom().map_or_else(|| run.peak(0), |oom| oom + 1));
        }
        let (saved, playback) = (run.setup.workload.clone(), Playback::for_steps(run.steps()));
        let (undo, redo, view, story, main_lines) = Default::default();
        Self {
            run,
            facts,
            gpus,
            source,
            stamp: None,
            saves_to: None,
            saved,
            undo,
            redo,
            view,
            selection: None,
            lit: None,
            playback,
            mark: None,
            story,
            main_lines,
        }
    }

    pub fn workload(&self) -> &Workload {
        &self.run.setup.workload
    }

    pub fn lane(&self) -> &Lane {
        &self.run.lanes[self.view.lane]
    }

    pub fn machine(&self) -> &Machine {
        &self.lane().machine
    }

    pub fn chart(&self) -> Chart<'_> {
        self.lane().chart()
    }

    pub fn story(&self) -> &Story {
        self.story.get_or_init(|| self.tell())
    }

    /// The lines that held most when colouring by line was chosen. They keep their colours as time moves.
    pub fn main_lines(&self) -> &[Blame] {
        let holders = || Holdings::of(self.machine().heap(), &self.workload().stacks).holders;
        self.main_lines.get_or_init(|| holders().iter().map(|holder| holder.blame).collect())
    }

    pub fn recolour(&mut self) {
        self.view.next_colouring();
        self.main_lines.take();
    }

    /// After anything that changes what Why would say.
    pub fn retell(&mut self) {
        self.story.take();
        (self.view.why_scroll, self.view.why_row, self.view.launch_scroll) = (0, None, 0);
    }

    pub fn has_unsaved_steps(&self) -> bool {
        !Arc::ptr_eq(&self.run.setup.workload, &self.saved)
    }

    pub fn is_edited(&self) -> bool {
        !self.undo.is_empty()
    }

    /// Whether the allocators and the device are those that the file's checks were written for.
    pub fn is_as_written(&self) -> bool {
        self.run.setup.budget.capacity == self.workload().capacity
            && self.workload().allocators.contains(&self.lane().subject.to_string())
    }

    /// All of the run, as a file that replays it.
    pub fn to_scenario(&self) -> Workload {
        let workload = self.workload();
        let specs = self.run.lanes.iter().map(|lane| lane.subject.spec(workload)).filter(|spec| spec.can_replay());
        Workload {
            allocators: specs.map(|spec| spec.to_string()).collect(),
            capacity: self.run.setup.budget.capacity,
            ..workload.to_scenario(workload.steps.len())
        }
    }

    pub fn seek(&mut self, position: usize) {
        self.run.seek(position);
        (self.mark, self.view.reveal) = (None, true);
        self.retell();
    }

    /// Shows another run, and keeps this one for undo.
    pub fn replace(&mut self, run: Run, facts: Facts) {
        let previous = self.swap((run, facts));
        self.undo.push(previous);
        self.redo.clear();
        // The oldest is the file as it was opened, and always stays.
        while self.undo.len() > 2
            && self.undo.iter().map(|(run, _)| run.steps() * run.lanes.len()).sum::<usize>() > UNDO_STEPS
        {
            self.undo.remove(1);
        }
    }

    fn swap(&mut self, (run, facts): (Run, Facts)) -> (Run, Facts) {
        if run.setup.subjects.clone() != self.run.setup.subjects.clone() {
            self.view.lane = 0;
        }
        let previous = (std::mem::replace(&mut self.run, run), std::mem::replace(&mut self.facts, facts));
        (self.selection, self.lit, self.playback.is_playing) = (None, None, false);
        self.seek(self.run.position());
        previous
    }

    /// Whether there was a run to go to.
    pub fn travel(&mut self, way: Way) -> bool {
        let Some(other) = (if way == Way::Back { &mut self.undo } else { &mut self.redo }).pop() else { return false };
        let left = self.swap(other);
        (if way == Way::Back { &mut self.redo } else { &mut self.undo }).push(left);
        true
    }

    pub fn shows_launch(&self) -> bool {
        self.machine().effect.as_ref().is_some_and(|effect| effect.op.is_some())
    }

    pub fn look_into(&mut self, lane: usize) {
        if lane != self.view.lane && lane < self.run.lanes.len() {
            (self.view.lane, self.mark) = (lane, None);
            self.lit.take_if(|lit| matches!(lit, Highlight::Bin(_)));
            self.selection.take_if(|selection| selection.tenant.is_none());
            self.retell();
        }
    }
}
