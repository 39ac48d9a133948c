//! One open file: its run, the runs that undo can bring back, and how it is being looked at.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::command::{Command, Landmark, Way};
use super::playback::Playback;
use super::selection::{Lit, Query, Selection, ordered_segments};
use super::story::Story;
use super::view::{Order, Panel, View};
use crate::analysis::{Blame, Growth, Holdings, growth};
use crate::base::{Bytes, count_of};
use crate::engine::{Flags, Lane, Machine, Run, Subject, recorded_spec};
use crate::heap::Chart;
use crate::report::Passage;
use crate::workload::{MarkKind, Step, Stream, Workload};

/// The runs kept for undo may hold this many steps in all.
const UNDO_STEPS: usize = 4_000_000;
const MOST_ZOOM: i32 = 48;

/// What is known of a workload as a whole.
#[derive(Clone, Default)]
pub struct Facts {
    pub growth: Vec<Growth>,
    pub streams: BTreeSet<Stream>,
    pub op_streams: HashMap<Arc<str>, Stream>,
    /// If so, what is to come stays hidden, since it would give the answers away.
    pub has_questions: bool,
}

impl Facts {
    pub fn of(workload: &Workload) -> Self {
        let has_questions = workload.marks.iter().any(|mark| matches!(mark.kind, MarkKind::Ask(..)));
        let mut facts = Self { growth: growth(workload), has_questions, ..Self::default() };
        let mut last = None;
        for step in &workload.steps {
            if let Step::Load(op) = step {
                facts.op_streams.insert(op.name.clone(), op.stream);
            }
            let stream = facts.stream_of(step);
            if stream.is_some() && stream != last {
                facts.streams.extend(stream);
                last = stream;
            }
        }
        facts
    }

    pub fn stream_of(&self, step: &Step) -> Option<Stream> {
        match step {
            Step::Sync(stream) | Step::RecordStream(_, stream) => Some(*stream),
            Step::Load(op) => Some(op.stream),
            Step::Launch(launch) => self.op_streams.get(&launch.op).copied(),
            _ => step.request().map(|request| request.stream),
        }
    }
}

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
    pub lit: Option<Lit>,
    pub playback: Playback,
    /// How the answer to the last step's question was marked.
    pub mark: Option<Passage>,
    story: OnceCell<Story>,
    main_lines: OnceCell<Vec<Blame>>,
}

impl Session {
    /// A scenario opens before its first step, and a recorded run at its last OOM or else at its peak.
    pub fn new(mut run: Run, facts: Facts, gpus: Vec<Arc<Workload>>, source: Option<PathBuf>) -> Self {
        if let Some(recording) = &run.workload.recording {
            run.seek(recording.last_oom.map_or_else(|| run.peak(0), |oom| oom + 1));
        }
        let (saved, playback) = (run.workload.clone(), Playback::for_steps(run.steps()));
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
        &self.run.workload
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

    /// After anything that changes what Why would say.
    pub fn retell(&mut self) {
        self.story.take();
        (self.view.why_scroll, self.view.why_row, self.view.launch_scroll) = (0, None, 0);
    }

    pub fn has_unsaved_steps(&self) -> bool {
        !Arc::ptr_eq(&self.run.workload, &self.saved)
    }

    pub fn is_edited(&self) -> bool {
        !self.undo.is_empty()
    }

    /// Whether the allocators and the device are those that the file's checks were written for.
    pub fn is_as_written(&self) -> bool {
        self.run.budget.capacity == self.workload().capacity
            && Subject::choose(self.workload(), &[]).contains(&self.lane().subject)
    }

    /// All of the run, as a file that replays it.
    pub fn to_scenario(&self) -> Workload {
        let workload = self.workload();
        let specs = self.run.lanes.iter().filter_map(|lane| {
            lane.subject.spec().cloned().or_else(|| workload.recording.as_deref().map(recorded_spec))
        });
        Workload {
            allocators: specs.map(|spec| spec.to_string()).collect(),
            capacity: self.run.budget.capacity,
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
        if run.subjects() != self.run.subjects() {
            self.view.lane = 0;
        }
        let previous = (std::mem::replace(&mut self.run, run), std::mem::replace(&mut self.facts, facts));
        (self.selection, self.lit, self.playback.is_playing) = (None, None, false);
        self.seek(self.run.position());
        previous
    }

    /// Whether there was a run to go to.
    fn travel(&mut self, way: Way) -> bool {
        let Some(other) = (if way == Way::Back { &mut self.undo } else { &mut self.redo }).pop() else { return false };
        let left = self.swap(other);
        (if way == Way::Back { &mut self.redo } else { &mut self.undo }).push(left);
        true
    }

    /// Carries out a command that needs no job. It may have something to say, or a reason why it did nothing.
    pub fn apply(&mut self, command: Command) -> Result<Option<String>, String> {
        let position = self.run.position();
        match command {
            Command::Step(way) => self.seek(position.saturating_add_signed(way.sign())),
            Command::Leap(way) => {
                self.seek(position.saturating_add_signed(way.sign() * (self.run.steps() / 20).max(5) as isize))
            }
            Command::Seek(position) => self.seek(position),
            Command::Next(landmark, way) => self.seek(self.landmark(landmark, way)?),
            Command::Peak => self.seek(self.run.peak(self.view.lane)),
            Command::Play => {
                self.playback.is_playing ^= true;
                if self.playback.is_playing && position == self.run.steps() {
                    self.seek(0);
                }
            }
            Command::Speed(way) => {
                self.playback.change_speed(way);
                return Ok(Some(format!(
                    "Play takes {} a second.",
                    count_of(self.playback.steps_per_second(), self.workload().step_noun())
                )));
            }
            Command::Undo => self.travel(Way::Back).then_some(()).ok_or("There is nothing to undo.")?,
            Command::Redo => self.travel(Way::Forward).then_some(()).ok_or("There is nothing to redo.")?,
            Command::Revert => while self.travel(Way::Back) {},
            Command::Answer(yes) => self.answer(yes)?,
            other => return self.look(other),
        }
        Ok(None)
    }

    fn landmark(&self, landmark: Landmark, way: Way) -> Result<usize, String> {
        let (flags, name) = match landmark {
            Landmark::Oom => (Flags::OOM, "OOM"),
            Landmark::Split => (Flags::SPLIT, "split"),
            Landmark::Merge => (Flags::MERGE, "merge"),
            Landmark::Reserve => (Flags::RESERVE, "new segment"),
            Landmark::Fault => (Flags::HAZARD.with(Flags::REJECTED), "hazard or rejection"),
            Landmark::Difference => (Flags::default(), "step at which the allocators differ"),
        };
        let is_there = |at| {
            if landmark == Landmark::Difference {
                self.run.differs_at(at)
            } else {
                self.lane().history.flags(at).has(flags)
            }
        };
        let side = if way == Way::Forward { "later" } else { "earlier" };
        self.run.find(way == Way::Forward, is_there).ok_or(format!("There is no {side} {name}."))
    }

    /// The commands that pick, find and arrange.
    fn look(&mut self, command: Command) -> Result<Option<String>, String> {
        const NO_BUFFER: &str = "Pick a used block first, with [ ] or a click.";
        match command {
            Command::Move(way) => self.move_in(self.view.focus, way),
            Command::Scroll(Panel::Map, way) => {
                self.view.map_scroll = self.view.map_scroll.saturating_add_signed(2 * way.sign() as i64)
            }
            Command::Scroll(Panel::Why, way) => {
                self.view.why_scroll = self.view.why_scroll.saturating_add_signed(way.sign())
            }
            Command::Scroll(panel, way) => self.move_in(panel, way),
            Command::PickNext(way) => self.pick(self.next_block(way, |_| true)),
            Command::Pick { lane, address } => {
                self.look_into(lane);
                self.pick(self.chart().block_at(address));
            }
            Command::Light(lit) => _ = self.light(lit),
            Command::Find(text) => {
                return match self.light(Lit::Query(Query::new(&text, self.workload()))) {
                    (0, _) => Err(format!("No block here matches \"{text}\".")),
                    (count, bytes) => Ok(Some(format!(
                        "Found {}, {} in all. n goes to the next.",
                        count_of(count, "block"),
                        Bytes(bytes)
                    ))),
                };
            }
            Command::FindNext(way) => {
                let lit = self.lit.as_ref().ok_or("Nothing is lit. Find something with /.")?;
                self.pick(self.next_block(way, |block| lit.covers(block, self.machine().heap(), self.workload())));
            }
            Command::ToAllocation => {
                let buffer = self.current_buffer().ok_or(NO_BUFFER)?;
                let born = buffer
                    .tenant
                    .and_then(|tenant| tenant.born.step())
                    .ok_or("It was allocated before the recording began.")?;
                self.selection = Some(buffer);
                self.seek(born + 1);
            }
            Command::ToFree => {
                let buffer = self.current_buffer().ok_or(NO_BUFFER)?;
                self.seek(buffer.end.ok_or("It is never freed.")? + 1);
                self.selection = Some(buffer);
            }
            Command::Focus(panel) => self.view.focus = panel,
            Command::FocusNext(way) => {
                let panels: Vec<Panel> =
                    Panel::ALL.into_iter().filter(|&panel| panel != Panel::Launch || self.shows_launch()).collect();
                self.view.focus =
                    panels[way.turn(panels.iter().position(|&panel| panel == self.view.focus), panels.len())];
            }
            Command::Enlarge => (self.view.enlarged, self.view.reveal) = (!self.view.enlarged, true),
            Command::Zoom(way) if self.view.focus == Panel::Timeline => {
                self.view.time_zoom = self
                    .view
                    .time_zoom
                    .saturating_add_signed(way.sign() as i32)
                    .min((self.run.steps() / 8).max(1).ilog2());
            }
            Command::Zoom(way) => {
                (self.view.zoom, self.view.reveal) = ((self.view.zoom + way.sign() as i32).clamp(-1, MOST_ZOOM), true)
            }
            Command::Sort => {
                self.view.next_order();
                if self.view.order != Order::Address {
                    self.view.focus = Panel::Map;
                    self.pick_segment(ordered_segments(self.machine().heap(), self.view.order).first().copied());
                }
            }
            Command::Colour => {
                self.view.next_colouring();
                self.main_lines.take();
            }
            Command::NextAllocator => self.look_into(Way::Forward.turn(Some(self.view.lane), self.run.lanes.len())),
            _ => {}
        }
        Ok(None)
    }

    pub fn shows_launch(&self) -> bool {
        self.machine().effect.as_ref().is_some_and(|effect| effect.op.is_some())
    }

    pub fn look_into(&mut self, lane: usize) {
        if lane != self.view.lane && lane < self.run.lanes.len() {
            (self.view.lane, self.mark) = (lane, None);
            self.lit.take_if(|lit| matches!(lit, Lit::Bin(_)));
            self.selection.take_if(|selection| selection.tenant.is_none());
            self.retell();
        }
    }

    fn move_in(&mut self, panel: Panel, way: Way) {
        match panel {
            Panel::Map => self.pick_next_segment(way),
            Panel::Chain => self.pick(self.next_block(way, |_| true)),
            Panel::Bins => self.light_next_bin(way),
            Panel::Launch => self.view.launch_scroll = self.view.launch_scroll.saturating_add_signed(way.sign()),
            Panel::Steps | Panel::Timeline => self.seek(self.run.position().saturating_add_signed(way.sign())),
            Panel::Why => {
                let passages = &self.story().passages;
                let rows: Vec<usize> = (0..passages.len()).filter(|&row| !passages[row].text.is_empty()).collect();
                let Some(&row) =
                    rows.get(way.turn(rows.iter().position(|&row| Some(row) == self.view.why_row), rows.len()))
                else {
                    return;
                };
                match passages[row].blame {
                    Some(blame) => _ = self.light(Lit::Blame(blame)),
                    None => self.lit = None,
                }
                (self.view.why_row, self.view.reveal) = (Some(row), true);
            }
        }
    }
}
