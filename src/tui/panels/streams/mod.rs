//! A lane for each stream, with its work from left to right and an arrow for each wait. A race is two launches with no path
//! between them.
//!
//! ```text
//! stream 0 ─▏fill → x▕─● e──────────────────────────
//!                      ╰────╮
//! stream 1 ─────────────────▼ wait e─▏copy x → y▕───
//! ```

mod items;

use items::{LaneItem, Standing};
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::fill::Fill;
use super::{Canvas, Caption, legend_entry};
use crate::launch::{Hazard, HazardKind};
use crate::report::operand_name;
use crate::tui::draw::{Paint, Styled, Theme, USED, after, row, width_of};
use crate::tui::state::{AppCommand, Session, StreamAct, TimeCommand};
use crate::workload::{Access, Stream};

const GUTTER: u16 = 9;
const MAX_LANES: usize = 5;

/// Where the lanes are.
struct LaneRows {
    area: Rect,
    streams: Vec<Stream>,
}

impl LaneRows {
    fn y(&self, stream: Stream) -> Option<u16> {
        self.streams.iter().position(|&own| own == stream).map(|index| self.area.y + 2 * index as u16)
    }
}

/// A row for each lane, and one between each two for the arrows.
pub fn rows(session: &Session) -> u16 {
    (2 * session.facts().stream_steps.streams.len().clamp(2, MAX_LANES) - 1) as u16
}

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session) -> Caption {
    let plot = after(area, GUTTER);
    let items = items::shown(session, plot);
    let all = &session.facts().stream_steps.streams;
    // With too few rows, those of the latest work come first.
    let mut streams: Vec<Stream> = Vec::new();
    let is_racing = |item: &&LaneItem| item.standing == Standing::Racing;
    let used = items.iter().filter(is_racing).chain(items.iter().rev()).map(|item| item.step.stream);
    for stream in used.chain(all.iter().copied().take(area.height.into())) {
        if !streams.contains(&stream) && streams.len() < usize::from(area.height.div_ceil(2)) {
            streams.push(stream);
        }
    }
    streams.sort_unstable();
    let lanes = LaneRows { area: plot, streams };
    for (index, stream) in lanes.streams.iter().enumerate() {
        let rest = canvas.put(
            Rect { width: GUTTER, ..row(area, 2 * index) },
            &format!("stream {stream}"),
            Style::new().bold(),
        );
        let line = Rect { width: area.right().saturating_sub(rest.x + 1), x: rest.x + 1, ..rest };
        canvas.put(line, &"─".repeat(line.width.into()), canvas.theme.text(Paint::Border));
    }
    for item in &items {
        draw_item(canvas, item, &lanes);
    }
    for item in &items {
        draw_wait(canvas, item, &items, &lanes, session);
    }
    let races = items::races(session);
    for race in races.iter().take(1) {
        draw_race(canvas, race, &items, &lanes, session);
    }

    let mut caption = Caption::default();
    if lanes.streams.len() < all.len() {
        caption.detail = format!("{} of {}", lanes.streams.len(), all.len());
    }
    for standing in [Standing::Racing, Standing::Before, Standing::Unordered, Standing::Queued, Standing::Finished] {
        if items.iter().any(|item| item.is_work() && item.standing == standing) {
            caption.legend.push(standing.fill(canvas.theme).legend(canvas, standing.name()));
        }
    }
    if items.iter().any(|item| matches!(item.step.act, StreamAct::Wait(Some(_)))) {
        caption.legend.push(legend_entry(canvas, "●", Paint::Good, "event"));
        caption.legend.push(legend_entry(canvas, "▼", Paint::Good, "wait for it"));
    }
    caption
}

fn draw_item(canvas: &mut Canvas, item: &LaneItem, lanes: &LaneRows) {
    let Some(y) = lanes.y(item.step.stream) else { return };
    let place = Rect { x: item.x, y, width: item.width(), height: 1 }.intersection(lanes.area);
    let paint = if item.standing == Standing::Current { Paint::Step } else { Paint::Good };
    if item.is_work() {
        let fill = item.standing.fill(canvas.theme);
        fill.cover(canvas, place);
        fill.label(canvas, place, &[vec![item.label.clone()]]);
    } else {
        let paint = if matches!(item.step.act, StreamAct::Wait(None)) { Paint::Warning } else { paint };
        let paint = if item.step.act == StreamAct::Request && paint == Paint::Good { Paint::Accent } else { paint };
        canvas.put(place, &item.label, canvas.theme.strong(paint));
    }
    // The host waits, so nothing after it overtakes what it finishes.
    if matches!(item.step.act, StreamAct::Sync | StreamAct::Capture) {
        for y in (lanes.area.y..).take((2 * lanes.streams.len()).saturating_sub(1)) {
            canvas.cell(item.x, y, '┃', canvas.theme.strong(paint));
        }
    }
    if item.follows_gap {
        canvas.cell(item.x - 1, y, '…', Style::new());
    }
    canvas.on_click(place, AppCommand::time(TimeCommand::Seek(item.step.index + 1)));
}

fn draw_wait(canvas: &mut Canvas, wait: &LaneItem, items: &[LaneItem], lanes: &LaneRows, session: &Session) {
    let StreamAct::Wait(Some(record)) = wait.step.act else { return };
    let Some(source) = session.facts().stream_steps.up_to(record + 1).last() else { return };
    let (Some(from), Some(to)) = (lanes.y(source.stream), lanes.y(wait.step.stream)) else { return };
    if from == to {
        return;
    }
    let style = canvas.theme.strong(if wait.standing == Standing::Current { Paint::Step } else { Paint::Good });
    let start = items.iter().find(|item| item.step.index == record).map(|item| item.x);
    connect(canvas, Connection { start, left: lanes.area.x, end: wait.x, from, to }, ['│', '─'], style);
    canvas.cell(wait.x, to, if from < to { '▼' } else { '▲' }, style);
}

fn draw_race(canvas: &mut Canvas, race: &Hazard, items: &[LaneItem], lanes: &LaneRows, session: &Session) {
    let earlier = race.earlier.and_then(|work| items.iter().find(|item| item.step.index == work.step()));
    let (Some(earlier), Some(later)) = (earlier, items.last()) else { return };
    let (Some(from), Some(to)) = (lanes.y(earlier.step.stream), lanes.y(later.step.stream)) else { return };
    let (start, end) = (earlier.x + earlier.width() / 2, later.x + later.width() / 2);
    if from == to || start >= end {
        return;
    }
    let style = canvas.theme.strong(Paint::Bad);
    let y = connect(canvas, Connection { start: Some(start), left: start, end, from, to }, ['┆', '╌'], style);
    let line = Rect { y, height: 1, ..lanes.area };
    let right = after(line, end + 1 - line.x);
    let name = |operand| operand_name(session.workload(), operand);
    let long = format!("one writes {}, one reads it", name(race.buffer));
    let what = match (race.kind, race.victim) {
        (HazardKind::StreamRace(_), Some(victim)) => format!("{} has the bytes of {}", name(victim), name(race.buffer)),
        _ if race.access == Access::Read && long.len() + " race:  ".len() <= right.width.into() => long,
        _ => format!("both use {}", name(race.buffer)),
    };
    let middle = [Styled::new(if end - start > 14 { " ✕ no path " } else { " ✕ " }, style)];
    canvas.line(after(line, (start.midpoint(end) - line.x).saturating_sub(width_of(&middle) / 2)), &middle);
    let words = [Styled::new(format!(" race: {what} "), style)];
    if width_of(&words) <= right.width {
        canvas.line(right, &words);
    } else {
        canvas.line_right(Rect { width: start - line.x, ..line }, &words);
    }
}

/// A line from a column of one lane to a later column of another.
struct Connection {
    /// `None` if that is out of sight, to the `left`.
    start: Option<u16>,
    left: u16,
    end: u16,
    from: u16,
    to: u16,
}

/// It runs along the row beside the second lane, which it returns.
fn connect(canvas: &mut Canvas, connection: Connection, [upright, level]: [char; 2], style: Style) -> u16 {
    let Connection { start, left, end, from, to } = connection;
    let (y, between, corners) =
        if from < to { (to - 1, from + 1..to - 1, ['╰', '╮']) } else { (to + 1, to + 2..from, ['╭', '╯']) };
    for x in start.unwrap_or(left)..end {
        // A line that is there already stays whole.
        if canvas.buffer.cell((x, y)).is_some_and(|cell| cell.symbol() == " ") || level != '─' {
            canvas.cell(x, y, level, style);
        }
    }
    if let Some(start) = start {
        for y in between {
            canvas.cell(start, y, upright, style);
        }
        canvas.cell(start, y, corners[0], style);
    }
    canvas.cell(end, y, corners[1], style);
    y
}

impl Standing {
    fn fill(self, theme: Theme) -> Fill {
        match self {
            Self::Current => Fill::solid(Paint::Step),
            Self::Racing => Fill::emphasised(Paint::Bad, theme),
            Self::Before | Self::Queued => Fill::solid(USED),
            Self::Unordered => Fill { symbol: if theme.is_mono() { '▒' } else { '█' }, paint: Paint::Pending },
            Self::Finished | Self::Rejected => Fill::solid(Paint::Unlit),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Current => "this step",
            Self::Racing => "race",
            Self::Before => "ends before this starts",
            Self::Unordered => "may still run",
            Self::Queued => "queued",
            Self::Finished => "finished",
            Self::Rejected => "rejected",
        }
    }
}
