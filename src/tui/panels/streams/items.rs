//! Which steps are in sight on the lanes, where, and how each stands to the last step.

use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use crate::base::shorten;
use crate::device::StreamWork;
use crate::engine::StepFlags;
use crate::launch::Hazard;
use crate::launch::Operand;
use crate::report::{operand_name, step_name};
use crate::tui::state::{Session, StreamAct, StreamStep};
use crate::workload::{Birth, Step};

/// How many steps back the lanes' items are looked for.
const LOOK_BACK: usize = 10_000;
const MAX_LABEL_LENGTH: usize = 22;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Current,
    Racing,
    Before,
    Unordered,
    /// It is not finished, and the last step is on no stream.
    Queued,
    Finished,
    Rejected,
}

pub struct LaneItem {
    pub step: StreamStep,
    pub label: String,
    pub standing: Standing,
    pub x: u16,
    /// Whether steps just before it are left out.
    pub follows_gap: bool,
}

impl LaneItem {
    pub fn is_work(&self) -> bool {
        matches!(self.step.act, StreamAct::Launch | StreamAct::Free)
    }

    pub fn width(&self) -> u16 {
        self.label.width() as u16 + if self.is_work() { 2 } else { 0 }
    }
}

/// Those of the last step.
pub fn races(session: &Session) -> Vec<Hazard> {
    let effect = session.revision().last_whole_sim(session.lane_index()).effect.iter();
    effect.flat_map(|effect| &effect.hazards).filter(|hazard| hazard.earlier.is_some()).copied().collect()
}

/// As many of the latest as fit, in order. The work that the last step races with is always among them.
pub fn shown(session: &Session, plot: Rect) -> Vec<LaneItem> {
    let sim = session.revision().last_whole_sim(session.lane_index());
    let so_far = session.facts().stream_steps.up_to(sim.position);
    let orders_frees = sim.properties().orders_frees;
    let is_drawn = |step: &&StreamStep| orders_frees || !matches!(step.act, StreamAct::Request | StreamAct::Free);
    let current = so_far.last().filter(is_drawn).filter(|last| last.index + 1 == sim.position);
    let rivals: Vec<usize> = races(session).iter().filter_map(|race| race.earlier).map(StreamWork::step).collect();
    let item = |&step: &StreamStep| {
        let work = StreamWork::of_step(step.index, step.stream);
        let order = sim.ctx.device.order();
        let standing = match current {
            _ if session.lane().history.flags(step.index + 1).has(StepFlags::REJECTED) => Standing::Rejected,
            Some(current) if current.index == step.index && rivals.is_empty() => Standing::Current,
            Some(current) if current.index == step.index || rivals.contains(&step.index) => Standing::Racing,
            _ if order.is_finished(work) => Standing::Finished,
            Some(current) if order.is_before(work, current.stream) => Standing::Before,
            Some(_) => Standing::Unordered,
            None => Standing::Queued,
        };
        let cross = if standing == Standing::Rejected { "✕ " } else { "" };
        LaneItem { step, label: format!("{cross}{}", label(step, session)), standing, x: 0, follows_gap: false }
    };

    let mut rival = rivals.first().and_then(|&step| session.facts().stream_steps.up_to(step + 1).last()).map(item);
    let mut room = plot.width.saturating_sub(1 + rival.as_ref().map_or(0, |rival| rival.width() + 1));
    let mut items: Vec<LaneItem> = Vec::new();
    for step in so_far.iter().rev().take(LOOK_BACK).filter(is_drawn) {
        if let Some(rival) = rival.take_if(|rival| rival.step.index == step.index) {
            items.push(rival);
            continue;
        }
        let next = item(step);
        match room.checked_sub(next.width() + 1) {
            Some(left) => room = left,
            None => {
                if let Some(first) = items.last_mut() {
                    first.follows_gap = true;
                }
                break;
            }
        }
        items.push(next);
    }
    items.extend(rival);
    items.reverse();
    let mut x = plot.x + 1;
    for item in &mut items {
        item.x = x;
        x += item.width() + 1;
    }
    items
}

fn label(step: StreamStep, session: &Session) -> String {
    let workload = session.workload().original();
    let name = |buffer| operand_name(workload, Operand::Buffer(buffer, Birth::at(step.index)));
    let text = match (&workload.steps[step.index], step.act) {
        (Step::RecordEvent(event, _), _) => format!("● {event}"),
        (Step::WaitEvent(event, _), StreamAct::Wait(None)) => format!("✕ no {event} yet"),
        (Step::WaitEvent(..), _) => "• wait".into(),
        (Step::Sync(_), _) => "┃sync".into(),
        (Step::Capture(_), _) => "┃capture".into(),
        (own, StreamAct::Request) if let Some(request) = own.request() => {
            format!("{} {}", own.op(), name(request.buffer))
        }
        _ => step_name(workload, step.index).trim_start_matches("launch ").replace(" -> ", "→"),
    };
    shorten(&text, MAX_LABEL_LENGTH).into()
}
