//! Address against time. Each buffer is a rectangle, and what is left empty is the gaps.
//!
//! ```text
//!           tflite-arena  3 MiB, +50%     plan  2 MiB, at the bound
//!    3 MiB        ██████
//!    2 MiB ▁▁▁▁▁▁▁██████▁▁│▁▁▁▁▁▁▁▁▁▁     ▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁│▁▁▁▁▁▁▁▁▁▁
//!          ▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒│▒▒▒            ▓▓▓▓▓  ██████  │
//!        0 ▓▓▓▓▓          │               ▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒│▒▒▒
//!          0      2       4      6        0      2       4      6
//! ```

mod gaps;
mod picture;
mod raster;
mod window;

use picture::PackingPicture;
use ratatui::layout::{Constraint, Layout, Rect};
use window::{PackingWindow, Zoom};

use super::map::HueLegend;
use super::{Canvas, Caption, legend_entry};
use crate::analysis::{CrossSection, Packing};
use crate::base::{Bytes, Count};
use crate::job::ByRole;
use crate::report::percent;
use crate::tui::draw::{Paint, Styled, after, below, row, width_of};
use crate::tui::state::{Colouring, Session};

const GUTTER: u16 = 10;
/// The least width for each of two pictures.
const MIN_COLUMNS: u16 = 24;
/// With fewer rows than this, the lines about the cursor and the roles are left out.
const GAPS_FROM_ROWS: u16 = 9;

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session) -> Caption {
    let mut lanes = session.packed_lanes();
    if area.width < GUTTER + 2 * MIN_COLUMNS {
        lanes.retain(|&lane| lane == session.lane_index());
    }
    let packings: Result<Vec<&Packing>, &str> =
        lanes.iter().map(|&lane| session.revision().packings().get(lane)).collect();
    let packings = match packings {
        Ok(packings) => packings,
        Err(error) => {
            canvas.centred(area, error, canvas.theme.text(Paint::Warning));
            return Caption::default();
        }
    };
    let has_figures = area.height >= GAPS_FROM_ROWS;
    let has_roles = has_figures && session.view().colouring == Colouring::Role && !canvas.theme.is_mono();
    let rows_below = 1 + u16::from(has_figures) + u16::from(has_roles);
    let plots = Rect { height: area.height.saturating_sub(1 + rows_below), ..below(after(area, GUTTER), 1) };
    let places = Layout::horizontal(lanes.iter().map(|_| Constraint::Fill(1))).spacing(2).split(plots);
    let Some(columns @ 1..) = places.iter().map(|place| place.width).min().filter(|_| plots.height > 0) else {
        return Caption::default();
    };
    let window = window(session, &packings, columns, plots.height);
    addresses(canvas, Rect { x: area.x, width: GUTTER - 1, ..plots }, &window, packings[0].lower_bound);
    let mut cells_by_role = ByRole::default();
    for ((&lane, packing), place) in lanes.iter().zip(&packings).zip(places.iter()) {
        let plot = Rect { width: columns, ..*place };
        let line = |y: u16| Rect { y, height: 1, ..plot };
        canvas.line(line(area.y), &heading(canvas, session, lane, packing, columns));
        let picked = picked_tile(session, packing);
        PackingPicture { session, lane, packing, window: &window, picked, area: plot }.draw(canvas, &mut cells_by_role);
        times(canvas, line(plot.bottom()), &window);
        if has_figures {
            let mut section = packing.section(&session.run().lanes[lane].sim);
            if session.revision().hides_future() {
                // It would tell how high the run gets.
                section.above = 0;
            }
            canvas.line(line(plot.bottom() + 1), &at_cursor(canvas, section, columns));
        }
    }
    if has_roles {
        let last_row = Rect { y: area.bottom() - 1, height: 1, ..plots };
        HueLegend::of_roles(cells_by_role.ranked().into_iter()).draw(canvas, last_row);
    }
    caption(canvas, session, &packings)
}

fn picked_tile(session: &Session, packing: &Packing) -> Option<usize> {
    packing.find(session.picked()?.allocation?)
}

/// Time is centred on the cursor, and addresses on the current block.
fn window<'a>(session: &'a Session, packings: &[&Packing], columns: u16, rows: u16) -> PackingWindow<'a> {
    let view = session.view();
    let clock = session.revision().clock();
    let time = Zoom { centre: clock.time(session.run().position()), steps: view.time_zoom };
    let mut address = Zoom { centre: 0.0, steps: view.address_zoom };
    if let Ok(own) = session.revision().packings().get(session.lane_index())
        && address.steps > 0
    {
        let current = session.current_block().and_then(|block| own.find(session.sim().heap()[block].allocation?));
        let latest = own
            .placed_buffers
            .partition_point(|placed| placed.rectangle.from as usize <= session.run().position())
            .checked_sub(1);
        if let Some(index) = picked_tile(session, own).or(current).or(latest) {
            address.centre =
                (own.placed_buffers[index].rectangle.low + own.placed_buffers[index].rectangle.size / 2) as f64;
        }
    }
    let height = packings.iter().map(|packing| packing.height).max().unwrap_or(0);
    PackingWindow::new(clock, columns.into(), rows.into(), time, address, height, packings[0].lower_bound)
        .with_cursor(session.run().position())
}

fn heading(canvas: &Canvas, session: &Session, lane: usize, packing: &Packing, width: u16) -> Vec<Styled> {
    let name = &session.run().lanes[lane].name();
    let name = if lane == session.lane_index() { canvas.strong(name, Paint::Accent) } else { Styled::bold(name) };
    if session.revision().hides_future() {
        return vec![name];
    }
    let start = [name, Styled::bold(format!("  {}", Bytes(packing.footprint)))];
    let excess = percent(packing.footprint.saturating_sub(packing.lower_bound), packing.lower_bound);
    let (long, short, paint): (String, String, _) = if packing.has_failures {
        (", and some requests fail".into(), " fails".into(), Paint::Bad)
    } else if packing.footprint <= packing.lower_bound {
        (", at the bound".into(), format!(" +{excess}"), Paint::Dim)
    } else {
        (format!(", {excess} over the bound"), format!(" +{excess}"), Paint::Dim)
    };
    let end = if usize::from(width_of(&start)) + long.len() <= width.into() { long } else { short };
    start.into_iter().chain([canvas.painted(end, paint)]).collect()
}

/// The bound, and round sizes on the rows that they fall in.
fn addresses(canvas: &mut Canvas, area: Rect, window: &PackingWindow, bound: u64) {
    const ROWS_APART: usize = 3;
    let bound_row = window.row_of(bound).round();
    let step = (window.bytes_at(ROWS_APART) - window.bytes_at(0)).min(1 << 62).next_power_of_two();
    for up in 0..window.rows {
        let place = row(area, window.rows - 1 - up);
        let round = window.bytes_at(up).checked_next_multiple_of(step).unwrap_or(u64::MAX);
        if up as f64 == bound_row {
            canvas.line_right(place, &[Styled::bold(Bytes(bound))]);
        } else if round < window.bytes_at(up + 1) {
            canvas.line_right(place, &[canvas.dim(Bytes(round))]);
        }
    }
}

fn times(canvas: &mut Canvas, area: Rect, window: &PackingWindow) {
    let origin = window.clock.origin();
    let label = |time: i128| u64::try_from(time).map_or(time.to_string(), |time| Count(time).to_string());
    let [first, last] = [0, window.columns].map(|column| origin + window.time_at(column as f64).ceil() as i128);
    let most_ticks = window.columns / (label(first).len().max(label(last).len()) + 6);
    let least_step = (last - first) / most_ticks.max(1) as i128;
    let mut steps = (0..30).flat_map(|power| [1, 2, 5].map(|digit| digit * 10i128.pow(power)));
    let step = steps.find(|&step| step > least_step).unwrap_or(1);
    let mut time = first + (-first).rem_euclid(step);
    while time <= last {
        let place = after(area, window.column_at((time - origin) as f64).round() as u16);
        let text = format!("▏{}", label(time));
        if text.chars().count() <= place.width.into() {
            canvas.put(place, &text, canvas.theme.text(Paint::Dim));
        }
        time += step;
    }
}

fn at_cursor(canvas: &Canvas, section: CrossSection, width: u16) -> Vec<Styled> {
    let mut line = vec![
        canvas.dim("now "),
        Styled::plain(Bytes(section.used)),
        canvas.dim(" used, "),
        Styled::plain(Bytes(section.gaps)),
        canvas.dim(" in gaps"),
    ];
    if section.above > 0 {
        line.extend([canvas.dim(", "), Styled::plain(Bytes(section.above)), canvas.dim(" above")]);
        if width_of(&line) > width {
            // The header has what is used, and these two add up to what the picture leaves empty.
            line.drain(1..3);
        }
        if width_of(&line) > width {
            line.remove(0);
        }
    }
    line
}

fn caption(canvas: &Canvas, session: &Session, packings: &[&Packing]) -> Caption {
    let workload = session.workload();
    let noun = match workload.schedule() {
        Some(schedule) if schedule.model.is_some() => "operator",
        Some(_) => "time",
        None => workload.step_noun(),
    };
    let is_stacked = packings.iter().any(|packing| packing.strips.len() > 1);
    let mut detail = format!("{} against {noun}", if is_stacked { "segments, stacked," } else { "address" });
    let view = session.view();
    if view.time_zoom > 0 || view.address_zoom > 0 {
        detail += &format!(", zoom {}x by {}x", 1u64 << view.address_zoom, 1u64 << view.time_zoom);
    }
    let is_plain = canvas.theme.is_mono() || canvas.theme.ascii;
    let mut legend = Vec::new();
    if packings.iter().any(|packing| !packing.clashes.is_empty()) {
        legend.push(legend_entry(canvas, if is_plain { "╳" } else { "■" }, Paint::Bad, "overlap"));
    }
    legend.push(legend_entry(canvas, "▁", Paint::Picked, "lower bound"));
    legend.push(legend_entry(canvas, if is_plain { "·" } else { "■" }, Paint::Reserved, "gap"));
    Caption { detail, legend }
}
