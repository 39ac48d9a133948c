//! Reserved and used memory and the largest free block over the run. The bottom border is its axis.

use std::ops::Range;

use ratatui::layout::Rect;

use super::Caption;
use crate::base::{Bytes, Count};
use crate::engine::{Sample, StepFlags};
use crate::tui::canvas::{Canvas, after, row};
use crate::tui::command::Command;
use crate::tui::session::Session;
use crate::tui::theme::{Paint, USED};
use crate::workload::{Step, Stream};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const GUTTER: u16 = 10;
/// A column of a stream's lane looks at no more steps than this, spread evenly.
const PROBES: usize = 256;

/// The streams that get a lane.
pub fn lanes(session: &Session) -> Vec<Stream> {
    let facts = &session.facts;
    facts.streams.iter().copied().filter(|_| facts.streams.len() > 1 || !facts.op_streams.is_empty()).take(64).collect()
}

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session) -> Caption {
    let (now, count) = (session.run.position(), session.run.steps() + 1);
    let span = (count >> session.view.time_zoom).max(1);
    // The window moves by halves, so that it holds still under a click.
    let half = span.div_ceil(2);
    let first = (now / half * half).saturating_sub(span / 4).min(count - span);
    let plot = after(area, GUTTER);
    let width = usize::from(plot.width);
    let columns: Vec<Range<usize>> = (0..width)
        .map(|column| (first + column * span / width, first + (column + 1) * span / width))
        .map(|(start, end)| start..end.max(start + 1))
        .collect();
    let summaries: Vec<(Sample, StepFlags)> =
        columns.iter().map(|positions| session.lane().history.summary(positions.clone())).collect();
    let top = summaries.iter().map(|(sample, _)| sample.reserved.max(sample.used)).fold(0.0, f32::max);

    let mut streams = lanes(session);
    streams.truncate(usize::from(area.height).saturating_sub((usize::from(area.height) / 3).max(1)));
    let chart = Rect { height: area.height - streams.len() as u16, ..plot };
    let gutter = |index: usize| Rect { width: GUTTER - 1, ..row(area, index) };
    canvas.line_right(gutter(0), &[canvas.ink(Bytes(top as u64), Paint::Dim)]);
    for (x, (positions, (sample, _))) in (plot.x..).zip(columns.iter().zip(&summaries)) {
        column(canvas, chart, x, *sample, top.max(1.0), positions.start <= now);
        canvas.on_click(Rect { x, width: 1, height: area.height + 1, ..area }, Command::Seek(positions.start));
    }
    for (index, &stream) in (usize::from(chart.height)..).zip(&streams) {
        canvas.line_right(gutter(index), &[canvas.ink(format!("stream {stream}"), Paint::Dim)]);
        for (x, (offset, positions)) in (plot.x..).zip(columns.iter().enumerate()) {
            let is_new = offset == 0 || columns[offset - 1] != *positions;
            let (symbol, paint) =
                activity(session, stream, positions).filter(|_| is_new).unwrap_or(('┄', Paint::Border));
            canvas.cell(x, area.y + index as u16, symbol, canvas.theme.text(paint));
        }
    }
    axis(canvas, Rect { y: area.bottom(), height: 1, ..plot }, session, &columns, &summaries);

    let key = |symbol: &str, paint: Paint, label: &str| {
        vec![canvas.ink(symbol, paint), canvas.ink(format!(" {label}"), Paint::Dim)]
    };
    let mut keys = vec![
        key(if canvas.theme.is_mono() { "█" } else { "■" }, USED, "used"),
        key(if canvas.theme.is_mono() { "░" } else { "■" }, Paint::Free, "reserved"),
        key("╌", Paint::Good, "largest free"),
        key("✕", Paint::Bad, "OOM"),
    ];
    keys.extend((!streams.is_empty()).then(|| key("■", Paint::Step, "launch  · alloc  ‖ sync")));
    let detail = if span < count {
        format!("{} to {}", Count(first as u64), Count((first + span - 1) as u64))
    } else {
        String::new()
    };
    Caption { detail, keys }
}

fn column(canvas: &mut Canvas, chart: Rect, x: u16, sample: Sample, top: f32, is_past: bool) {
    let theme = canvas.theme;
    let eighths = |bytes: f32| (bytes / top * f32::from(chart.height) * 8.0).ceil() as usize;
    let (used, reserved, largest) = (eighths(sample.used), eighths(sample.reserved), eighths(sample.largest_free));
    let fill = if is_past { USED } else { Paint::Unlit };
    for (level, y) in (chart.y..chart.bottom()).rev().enumerate() {
        let part = |eighths: usize| eighths.saturating_sub(8 * level).min(8);
        let (used, reserved) = (part(used), part(reserved));
        let ground = if reserved > used.max(4) { theme.on(fill, Paint::Band) } else { theme.text(fill) };
        let has_line = largest > 2 && (largest - 1) / 8 == level && chart.height > 1;
        let (symbol, style) = match (used, reserved) {
            (5.., _) if has_line && !theme.is_mono() => ('╌', theme.on(Paint::OnSolid, fill)),
            (..=2, _) if has_line && (used == 0 || level > 0) => ('╌', ground.fg(theme.colour(Paint::Good))),
            (0, 0) => continue,
            (0, _) if theme.is_mono() => ('░', theme.text(Paint::Free)),
            (0, _) => (BARS[reserved], theme.text(Paint::Band)),
            _ => (BARS[used], ground),
        };
        canvas.cell(x, y, symbol, style);
    }
}

fn activity(session: &Session, stream: Stream, positions: &Range<usize>) -> Option<(char, Paint)> {
    let probes = positions
        .clone()
        .step_by(positions.len().div_ceil(PROBES))
        .filter_map(|position| session.workload().steps.get(position.checked_sub(1)?));
    let ranks = probes.filter(|step| session.facts.stream_of(step) == Some(stream)).map(|step| match step {
        Step::Launch(_) => 2,
        Step::Sync(_) => 1,
        _ => 0,
    });
    Some([('·', USED), ('‖', Paint::Good), ('■', Paint::Step)][ranks.max()?])
}

fn axis(
    canvas: &mut Canvas,
    axis: Rect,
    session: &Session,
    columns: &[Range<usize>],
    summaries: &[(Sample, StepFlags)],
) {
    let now = session.run.position();
    let life = session.selection.and_then(|selection| {
        Some(
            selection.tenant?.born.step().map_or(0, |step| step + 1)..selection.end.map_or(usize::MAX, |step| step + 1),
        )
    });
    let has_questions = session.facts.has_questions;
    for (index, (positions, (_, flags))) in columns.iter().zip(summaries).enumerate() {
        let is_new = index == 0 || columns[index - 1] != *positions;
        let is_told = is_new && (positions.start <= now || !has_questions);
        let (symbol, paint) = match () {
            () if is_new && positions.contains(&now) => {
                ('▲', if flags.has(StepFlags::OOM) { Paint::Bad } else { Paint::Step })
            }
            () if is_told && flags.has(StepFlags::OOM) => ('✕', Paint::Bad),
            () if is_told && flags.has(StepFlags::HAZARD.with(StepFlags::REJECTED)) => ('!', Paint::Bad),
            () if life.as_ref().is_some_and(|life| life.start < positions.end && positions.start < life.end) => {
                ('═', Paint::Picked)
            }
            () => continue,
        };
        canvas.cell(axis.x + index as u16, axis.y, symbol, canvas.theme.strong(paint));
    }
}
