//! The bytes of each allocator over the run, all on one scale.

use ratatui::layout::Rect;

use super::{BARS, Column, ticks};
use crate::base::Bytes;
use crate::engine::{Lane, StepFlags, UsageSample};
use crate::tui::draw::{Paint, Styled, USED, after, row};
use crate::tui::panels::{Canvas, Caption, legend_entry};
use crate::tui::state::Session;

/// A pool that is this many times its high-water mark would flatten all else, so it runs off the top.
const IDLE_POOL: f32 = 4.0;

/// One lane in one column.
struct LaneColumn {
    x: u16,
    most: UsageSample,
    high_water: Option<f32>,
    spike: Option<f32>,
    is_past: bool,
    has_failed: bool,
}

fn readings(lane: &Lane, columns: &[Column], session: &Session) -> Vec<LaneColumn> {
    let now = session.run().position();
    let known = if session.revision().hides_future() { now + 1 } else { usize::MAX };
    let mut readings = Vec::new();
    for column in columns.iter().filter(|column| column.positions.start < known) {
        let positions = column.positions.start..column.positions.end.min(known);
        let summary = lane.history.summary(positions.clone());
        readings.push(LaneColumn {
            x: column.x,
            most: summary.most,
            high_water: lane.history.high_water(positions.end - 1),
            spike: lane.history.spike(positions.clone()).filter(|_| column.is_first),
            is_past: positions.start <= now,
            has_failed: column.is_first && summary.flags.has(StepFlags::OOM),
        });
    }
    readings
}

fn top(lane: &Lane, readings: &[LaneColumn]) -> f32 {
    let most = |bytes: fn(&LaneColumn) -> f32| readings.iter().map(bytes).fold(0.0, f32::max);
    let high_water = most(|reading| reading.high_water.unwrap_or(0.0).max(reading.most.used));
    let held = most(|reading| reading.spike.unwrap_or(0.0).max(reading.most.reserved));
    if lane.sim.has_pool() && held > IDLE_POOL * high_water && high_water > 0.0 {
        high_water
    } else {
        held.max(high_water)
    }
}

/// `area` has the gutter too. Each allocator gets a band of its own, since lines of equal height would hide each other.
pub fn draw(canvas: &mut Canvas, area: Rect, gutter: u16, columns: &[Column], session: &Session) -> Caption {
    let lanes = &session.run().lanes;
    let count = lanes.len().min(area.height.into());
    let first = (session.lane_index() + 1).saturating_sub(count.max(1));
    let shown: Vec<(&Lane, Vec<LaneColumn>)> =
        lanes[first..first + count].iter().map(|lane| (lane, readings(lane, columns, session))).collect();
    let top = shown.iter().map(|(lane, readings)| top(lane, readings)).fold(0.0, f32::max);
    let height = area.height / count.max(1) as u16;
    let is_thin = height == 1 && count > 1;
    let mut caption = Caption::default();
    for (index, (lane, readings)) in shown.iter().enumerate() {
        let band = Rect { y: area.y + index as u16 * height, height, ..area };
        let label = Rect { width: gutter - 1, ..row(band, 0) };
        if count == 1 {
            ticks::sizes(canvas, Rect { height, ..label }, top as u64);
        } else {
            let now = session.run().position();
            let need = lane.history.high_water(now).filter(|_| is_thin).unwrap_or(lane.history.need(now));
            let rest = canvas.line_right(label, &[canvas.dim(format!(" {}", Bytes(need as u64)))]);
            let name = lane.name();
            let is_current = first + index == session.lane_index();
            canvas.line(rest, &[if is_current { canvas.strong(name, Paint::Accent) } else { Styled::plain(name) }]);
            caption.detail = format!("each up to {}", Bytes(top as u64));
        }
        for reading in readings {
            if is_thin {
                line_column(canvas, band.y, reading, top.max(1.0));
            } else {
                column(canvas, after(band, gutter), reading, top.max(1.0), count == 1);
            }
        }
    }
    if count < lanes.len() {
        caption.detail = format!("{count} of {} allocators", lanes.len());
    }

    let is_mono = canvas.theme.is_mono();
    let any = |test: fn(&LaneColumn) -> bool| shown.iter().flat_map(|(_, readings)| readings).any(test);
    if is_thin {
        caption.legend.push(legend_entry(canvas, "▄", Paint::Dim, "reserved"));
    } else {
        caption.legend.push(legend_entry(canvas, if is_mono { "█" } else { "■" }, USED, "used"));
        caption.legend.push(legend_entry(canvas, if is_mono { "░" } else { "■" }, Paint::Reserved, "reserved"));
    }
    if any(|reading| reading.spike.is_some()) {
        caption.legend.push(legend_entry(canvas, "┃", Paint::Warning, "old and new buffer"));
    }
    if any(|reading| reading.high_water.is_some()) && (height > 1 || is_thin) {
        caption.legend.push(legend_entry(canvas, if is_thin { "▄" } else { "━" }, Paint::Step, "high water"));
    }
    if count == 1 && height > 1 {
        caption.legend.push(legend_entry(canvas, "╌", Paint::Good, "largest free"));
    }
    caption
}

/// One row has room for one figure: what is reserved, or for a plan or a pool, its high-water mark.
fn line_column(canvas: &mut Canvas, y: u16, reading: &LaneColumn, top: f32) {
    let eighths = (reading.high_water.unwrap_or(reading.most.reserved) / top * 8.0).ceil().min(8.0) as usize;
    let (symbol, paint) = match reading {
        LaneColumn { has_failed: true, .. } => ('✕', Paint::Bad),
        LaneColumn { spike: Some(_), .. } => ('┃', Paint::Warning),
        LaneColumn { is_past: false, .. } => (BARS[eighths], Paint::Reserved),
        LaneColumn { high_water: Some(_), .. } => (BARS[eighths], Paint::Step),
        _ => (BARS[eighths], Paint::Dim),
    };
    canvas.cell(reading.x, y, symbol, canvas.theme.text(paint));
}

fn column(canvas: &mut Canvas, sorted_blocks: Rect, reading: &LaneColumn, top: f32, is_alone: bool) {
    let theme = canvas.theme;
    let eighths = |bytes: f32| (bytes / top * f32::from(sorted_blocks.height) * 8.0).ceil() as usize;
    let fill = if reading.is_past { USED } else { Paint::Unlit };
    for (level, y) in (sorted_blocks.y..sorted_blocks.bottom()).rev().enumerate() {
        // How much of this cell each reaches, in eighths.
        let within = |bytes: f32| eighths(bytes).saturating_sub(8 * level).min(8);
        let ends_here =
            |bytes: f32| eighths(bytes) > 2 && (eighths(bytes) - 1) / 8 == level && sorted_blocks.height > 1;
        let used = within(reading.most.used);
        let reserved = within(reading.most.reserved);
        let ground = if reserved > used.max(4) { theme.on(fill, Paint::Reserved) } else { theme.text(fill) };
        let line = if reading.high_water.is_some_and(ends_here) {
            Some(('━', Paint::Step))
        } else {
            (is_alone && ends_here(reading.most.largest_free)).then_some(('╌', Paint::Good))
        };
        let (symbol, style) = match (line, used, reserved) {
            _ if reading.has_failed && !is_alone && level == 0 => ('✕', theme.strong(Paint::Bad)),
            _ if reading.spike.is_some_and(|spike| within(spike) > 0) => ('┃', theme.strong(Paint::Warning)),
            (Some(('╌', _)), 5.., _) if !theme.is_mono() => ('╌', theme.on(Paint::OnSolid, fill)),
            (Some(('━', paint)), 5.., _) => ('━', theme.on(paint, fill)),
            (Some((symbol, paint)), ..=4, _) if used == 0 || level > 0 => (symbol, ground.fg(theme.colour(paint))),
            (_, 0, 0) => continue,
            (_, 0, _) if theme.is_mono() => ('░', theme.text(Paint::Reserved)),
            (_, 0, _) => (BARS[reserved], theme.text(Paint::Reserved)),
            _ => (BARS[used], ground),
        };
        canvas.cell(reading.x, y, symbol, style);
    }
}
