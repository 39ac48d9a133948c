//! The scales of the Timeline: steps or time along the axis, and sizes in the gutter.

use std::ops::Range;

use ratatui::layout::Rect;

use super::Column;
use crate::base::{Bytes, Count};
use crate::report::time_of_day;
use crate::tui::draw::{Paint, row};
use crate::tui::panels::Canvas;
use crate::workload::Workload;

/// Between the end of one label and the next tick.
const SPACE: usize = 4;
/// A size's label is at least this many rows from the next.
const ROWS_APART: u16 = 2;

/// What the labels along the axis say.
#[derive(Clone, Copy)]
enum TickUnit {
    Steps,
    Seconds { decimals: usize },
    TimeOfDay,
}

impl TickUnit {
    fn of(workload: &Workload, shown: &Range<usize>) -> Self {
        if workload.evidence.live().is_some() {
            return Self::TimeOfDay;
        }
        let ends = seconds_at(workload, shown.start).zip(seconds_at(workload, shown.end - 1));
        // Times are known to the millisecond, which is too coarse for a few of them.
        match ends.map(|(first, last)| last - first) {
            Some(100.0..) => Self::Seconds { decimals: 0 },
            Some(10.0..) => Self::Seconds { decimals: 1 },
            Some(1.0..) => Self::Seconds { decimals: 2 },
            Some(0.01..) => Self::Seconds { decimals: 3 },
            _ => Self::Steps,
        }
    }

    fn label(self, workload: &Workload, position: usize) -> Option<String> {
        match self {
            Self::Steps => Some(Count(position as u64).to_string()),
            Self::Seconds { decimals } => Some(format!("{:.decimals$} s", seconds_at(workload, position)?)),
            Self::TimeOfDay => workload.evidence.live()?.time_at(position).map(time_of_day),
        }
    }
}

/// A step that the user has typed has no time.
fn seconds_at(workload: &Workload, position: usize) -> Option<f64> {
    let event = position.saturating_sub(1);
    workload.steps.get(event)?.entry()?;
    workload.evidence.seconds_at(event)
}

/// The columns are even in steps, and so are the ticks. Their times need not be.
/// A label gives way to the marks that are on the axis already.
pub fn along_axis(canvas: &mut Canvas, gutter: Rect, columns: &[Column], workload: &Workload) {
    let (Some(first), Some(last)) = (columns.first(), columns.last()) else { return };
    let shown = first.positions.start..last.positions.end;
    let unit = TickUnit::of(workload, &shown);
    let name = if matches!(unit, TickUnit::Steps) { workload.step_noun() } else { "time" };
    let y = gutter.y;
    canvas.line_right(Rect { width: gutter.width + 1, ..gutter }, &[canvas.dim(format!(" {name} "))]);

    let widest = unit.label(workload, shown.end - 1).map_or(0, |label| label.len());
    let least_stride = (shown.len() * (widest + SPACE)).div_ceil(columns.len());
    let stride = if matches!(unit, TickUnit::Steps) { round_up(least_stride) } else { least_stride };
    for position in (shown.start.next_multiple_of(stride)..shown.end).step_by(stride) {
        let column = &columns[columns.partition_point(|column| column.positions.end <= position)];
        let Some(label) = unit.label(workload, position) else { continue };
        let is_bare =
            |x: u16| x <= last.x && canvas.buffer.cell((x, y)).is_some_and(|cell| "─┄".contains(cell.symbol()));
        let place = Rect::new(column.x + 1, y, label.len() as u16, 1);
        let (has_tick, has_label) = (is_bare(column.x), (place.x..place.right()).all(is_bare));
        if has_tick && has_label {
            // The arm of a `┴` would read as a minus sign.
            canvas.cell(column.x, y, '▏', canvas.theme.text(Paint::Dim));
        }
        // A mark in the tick's place serves as one.
        if has_label {
            canvas.put(place, &label, canvas.theme.text(Paint::Dim));
        }
    }
}

/// To 1, 2 or 5 times a power of ten.
fn round_up(steps: usize) -> usize {
    let power = 10usize.pow(steps.max(1).ilog10());
    [1, 2, 5].map(|digit| digit * power).into_iter().find(|&round| round >= steps).unwrap_or(10 * power)
}

/// The size at the top of the plot, and under it round sizes, each on the row that it falls in.
pub fn sizes(canvas: &mut Canvas, gutter: Rect, top: u64) {
    canvas.line_right(row(gutter, 0), &[canvas.dim(Bytes(top))]);
    if gutter.height <= ROWS_APART || top == 0 {
        return;
    }
    let bytes_per_row = top as f64 / f64::from(gutter.height);
    let Some(stride) = ((bytes_per_row * f64::from(ROWS_APART)).ceil() as u64).checked_next_power_of_two() else {
        return;
    };
    for size in (stride..top).step_by(stride as usize) {
        let down = ((top - size) as f64 / bytes_per_row) as usize;
        if down >= ROWS_APART.into() {
            canvas.line_right(row(gutter, down), &[canvas.dim(Bytes(size))]);
        }
    }
}
