//! A row under the plot for each stream, with what it did. Those that find no row of their own share the last.

use ratatui::layout::Rect;

use super::Column;
use crate::tui::draw::Paint;
use crate::tui::panels::Canvas;
use crate::tui::state::Session;
use crate::workload::{Step, Stream};

/// A column looks at no more steps than this, spread evenly.
const PROBES: usize = 256;
const MAX_LANES: usize = 64;

/// What a stream did in a column. The greatest is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TimelineMark {
    Other,
    Sync,
    Launch,
}

/// The streams that get a row of their own, if there is room.
pub fn stream_lanes(session: &Session) -> Vec<Stream> {
    let facts = session.facts();
    if facts.streams.len() <= 1 && facts.op_streams.is_empty() || session.revision().shows_streams() {
        return Vec::new();
    }
    facts.streams.iter().copied().take(MAX_LANES).collect()
}

/// `area` has the gutter too, and a row for each of `streams`.
pub fn draw(canvas: &mut Canvas, area: Rect, gutter: u16, streams: &[Stream], columns: &[Column], session: &Session) {
    let count = session.facts().streams.len();
    for (index, (line, stream)) in area.rows().zip(streams).enumerate() {
        let is_shared = index + 1 == streams.len() && count > streams.len();
        let name = match (is_shared, index) {
            (false, _) => format!("stream {stream}"),
            (true, 0) => format!("{count} streams"),
            (true, _) => format!("+{} more", count - index),
        };
        let label = Rect { width: gutter - 1, ..line };
        if canvas.line_right(label, &[canvas.dim(name)]) == label && is_shared {
            canvas.line_right(label, &[canvas.dim("streams")]);
        }
    }
    for column in columns {
        for (y, mark) in (area.y..).zip(activity(session, streams, column)) {
            let (symbol, paint) = match mark {
                Some(TimelineMark::Launch) => ('■', Paint::Step),
                Some(TimelineMark::Sync) => ('‖', Paint::Good),
                Some(TimelineMark::Other) => ('•', Paint::Dim),
                None => ('┄', Paint::Border),
            };
            canvas.cell(column.x, y, symbol, canvas.theme.text(paint));
        }
    }
}

/// One for each of `streams`. The last has all later streams too.
fn activity(session: &Session, streams: &[Stream], column: &Column) -> Vec<Option<TimelineMark>> {
    let mut marks = vec![None; streams.len()];
    if streams.is_empty() || !column.is_first || column.positions.start > session.revision().last_named() {
        return marks;
    }
    let positions = column.positions.clone().step_by(column.positions.len().div_ceil(PROBES));
    for step in positions.filter_map(|position| session.workload().steps.get(position.checked_sub(1)?)) {
        let Some(stream) = session.facts().stream_of(step) else { continue };
        let mark = match step {
            Step::Launch(_) | Step::Replay(_) => TimelineMark::Launch,
            Step::Sync(_) => TimelineMark::Sync,
            _ => TimelineMark::Other,
        };
        let row = streams.partition_point(|&own| own < stream).min(streams.len() - 1);
        marks[row] = marks[row].max(Some(mark));
    }
    marks
}
