//! Reserved and used memory and the largest free block over the run. The bottom border is its axis.

mod job;
mod plot;
mod streams;
mod ticks;

use std::ops::Range;

use ratatui::layout::Rect;
pub use streams::stream_lanes;

use super::{Canvas, Caption, legend_entry};
use crate::base::Count;
use crate::engine::{StepFlags, UsageSummary};
use crate::report::time_of_day;
use crate::tui::draw::{BARS, Paint, after, below, row};
use crate::tui::state::{AppCommand, Session, TimeCommand};

const GUTTER: u16 = 11;
/// With several allocators, it has their names.
const WIDE_GUTTER: u16 = 26;

/// One column of the plot.
struct Column {
    x: u16,
    positions: Range<usize>,
    summary: UsageSummary,
    /// A short run has several columns for each step, and its marks go in the first.
    is_first: bool,
}

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session) -> Caption {
    // Above another panel, the border has that one's title, so the axis takes a row of its own.
    let is_lowest = area.bottom() + 2 >= canvas.buffer.area.bottom();
    let area = Rect { height: area.height.saturating_sub(u16::from(!is_lowest)), ..area };
    let shown = shown_positions(session);
    let has_lanes = session.run().lanes.len() > 1 && area.height > 1;
    let gutter_width = if has_lanes { WIDE_GUTTER.min(area.width / 3) } else { GUTTER };
    let plot = after(area, gutter_width);
    let columns = columns(plot, &shown, session);

    let is_job = session.shows_job() && session.facts().job.is_known;
    let phase_rows = u16::from(is_job && area.height > 1 && !session.facts().job.phases.is_empty());
    let mut streams = stream_lanes(session);
    let least_chart =
        if is_job { (area.height * 2 / 3).max(4) } else { (area.height / 2).max(session.run().lanes.len() as u16) };
    streams.truncate(area.height.saturating_sub(least_chart + phase_rows).into());
    let sorted_blocks = Rect { height: area.height - streams.len() as u16 - phase_rows, ..plot };
    let gutter = |index: usize| Rect { width: gutter_width - 1, ..row(area, index) };
    let mut caption = Caption::default();
    if is_job {
        let tops = columns.iter().map(|column| column.summary.most.reserved.max(column.summary.most.used));
        let top = tops.fold(0.0, f32::max);
        ticks::sizes(canvas, Rect { height: sorted_blocks.height, ..gutter(0) }, top as u64);
        let most = job::stacks(canvas, sorted_blocks, &columns, top.max(1.0), session);
        caption.legend = job::legend(canvas, &most);
    } else {
        caption = plot::draw(canvas, Rect { height: sorted_blocks.height, ..area }, gutter_width, &columns, session);
    }
    if phase_rows > 0 {
        canvas.line_right(gutter(usize::from(area.height) - 1), &[canvas.dim("iteration")]);
        job::phases(canvas, area.bottom() - 1, &columns, session);
    }
    // With several allocators, the top row is only the first one's.
    let shows_flushes =
        (session.lane_index() == 0 || !has_lanes) && !session.revision().hides_future() && area.height > 0;
    for column in &columns {
        if !is_lowest {
            canvas.cell(column.x, area.bottom(), '┄', canvas.theme.text(Paint::Border));
        }
        let with_axis = Rect { x: column.x, width: 1, height: area.height + 1, ..area };
        canvas.on_click(with_axis, AppCommand::time(TimeCommand::Seek(column.positions.start)));
        axis_mark(canvas, area.bottom(), column, session);
        // On the axis, the cursor or an OOM would hide it.
        if shows_flushes && column.is_first && has_flush(session, &column.positions) {
            canvas.cell(column.x, area.y, '▼', canvas.theme.strong(Paint::Warning));
        }
    }
    let axis_gutter = Rect { y: area.bottom(), width: gutter_width - 1, height: 1, ..area };
    ticks::along_axis(canvas, axis_gutter, &columns, session.workload());
    streams::draw(canvas, below(area, sorted_blocks.height.into()), gutter_width, &streams, &columns, session);

    caption.legend.push(legend_entry(canvas, "✕", Paint::Bad, "OOM"));
    if shows_flushes && has_flush(session, &shown) {
        // No other panel explains this mark.
        caption.legend.insert(0, legend_entry(canvas, "▼", Paint::Warning, "flush"));
    }
    if !streams.is_empty() {
        caption.legend.push(legend_entry(canvas, "■", Paint::Step, "launch  • alloc  ‖ sync"));
    }
    if let Some(live) = session.workload().evidence.live() {
        if !live.gaps.is_empty() {
            caption.legend.insert(0, legend_entry(canvas, "~", Paint::Warning, "gap"));
        }
        let ends = live.time_at(shown.start).zip(live.time_at(shown.end - 1));
        caption.detail =
            ends.map(|(first, last)| format!("{} to {}", time_of_day(first), time_of_day(last))).unwrap_or_default();
    } else if shown.len() <= session.run().steps() {
        caption.detail += &format!(
            "{}{} to {}",
            if caption.detail.is_empty() { "" } else { ", " },
            Count(shown.start as u64),
            Count(shown.end as u64 - 1)
        );
    }
    caption
}

fn shown_positions(session: &Session) -> Range<usize> {
    let count = session.run().steps() + 1;
    let span = (count >> session.view().time_zoom).max(1);
    // The window moves by halves, so that it holds still under a click.
    let half = span.div_ceil(2);
    let first = (session.run().position() / half * half).saturating_sub(span / 4).min(count - span);
    first..first + span
}

fn columns(plot: Rect, shown: &Range<usize>, session: &Session) -> Vec<Column> {
    let edge = |index: u16| shown.start + usize::from(index) * shown.len() / usize::from(plot.width);
    let mut columns: Vec<Column> = Vec::new();
    for index in 0..plot.width {
        let positions = edge(index)..edge(index + 1).max(edge(index) + 1);
        columns.push(Column {
            x: plot.x + index,
            summary: session.lane().history.summary(positions.clone()),
            is_first: columns.last().is_none_or(|last| last.positions != positions),
            positions,
        });
    }
    columns
}

fn has_flush(session: &Session, positions: &Range<usize>) -> bool {
    let flushes = &session.lane().cache.flushes;
    let first = flushes.partition_point(|flush| flush.step + 1 < positions.start);
    flushes.get(first).is_some_and(|flush| flush.step + 1 < positions.end)
}

/// The cursor, a failure, the life of the picked buffer, or a gap.
fn axis_mark(canvas: &mut Canvas, y: u16, column: &Column, session: &Session) {
    let now = session.run().position();
    let flags = column.summary.flags;
    let may_tell = column.is_first && (column.positions.start <= now || !session.revision().hides_future());
    let (symbol, paint) = if column.is_first && column.positions.contains(&now) {
        ('▲', if flags.has(StepFlags::OOM) { Paint::Bad } else { Paint::Step })
    } else if may_tell && flags.has(StepFlags::OOM) {
        ('✕', Paint::Bad)
    } else if may_tell && flags.has(StepFlags::HAZARD.with(StepFlags::REJECTED)) {
        ('!', Paint::Bad)
    } else if picked_life(session)
        .is_some_and(|life| life.start < column.positions.end && column.positions.start < life.end)
    {
        ('═', Paint::Picked)
    } else if session.workload().evidence.live().is_some_and(|live| live.has_gap_in(column.positions.clone())) {
        ('~', Paint::Warning)
    } else {
        return;
    };
    canvas.cell(column.x, y, symbol, canvas.theme.strong(paint));
}

/// The positions at which the picked buffer is live.
fn picked_life(session: &Session) -> Option<Range<usize>> {
    let pick = session.picked()?;
    let start = pick.allocation?.born.step().map_or(0, |step| step + 1);
    Some(start..pick.end.map_or(usize::MAX, |step| step + 1))
}
