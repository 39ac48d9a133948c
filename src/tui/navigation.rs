//! The commands that move through a run or look at it, and need no job.

use super::command::{Command, Landmark, Way};
use super::selection::{Highlight, Query, ordered_segments};
use super::view::{Order, Panel};
use crate::base::{Bytes, count_of};
use crate::engine::StepFlags;

use super::session::Session;

const MOST_ZOOM: i32 = 48;

impl Session {
    /// A command may have something to say, or a reason why it did nothing.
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
            Landmark::Oom => (StepFlags::OOM, "OOM"),
            Landmark::Split => (StepFlags::SPLIT, "split"),
            Landmark::Merge => (StepFlags::MERGE, "merge"),
            Landmark::Reserve => (StepFlags::RESERVE, "new segment"),
            Landmark::Fault => (StepFlags::HAZARD.with(StepFlags::REJECTED), "hazard or rejection"),
            Landmark::Difference => (StepFlags::default(), "step at which the allocators differ"),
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
                return match self.light(Highlight::Query(Query::new(&text, self.workload()))) {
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
            Command::Colour => self.recolour(),
            Command::NextAllocator => self.look_into(Way::Forward.turn(Some(self.view.lane), self.run.lanes.len())),
            _ => {}
        }
        Ok(None)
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
                    Some(blame) => _ = self.light(Highlight::Blame(blame)),
                    None => self.lit = None,
                }
                (self.view.why_row, self.view.reveal) = (Some(row), true);
            }
        }
    }
}
