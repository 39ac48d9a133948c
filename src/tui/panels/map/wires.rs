//! Lines from the entries of a page table down to the physical pages that they name.

use std::ops::Range;

use ratatui::layout::Rect;

use crate::tui::draw::{Paint, after};
use crate::tui::panels::Canvas;
use crate::tui::panels::fill::Fill;

/// All that leads to one page.
pub struct Wire {
    /// The columns at which it leaves the row above.
    pub tops: Vec<u16>,
    /// Those of the page.
    pub page: Range<u16>,
    pub paint: Paint,
}

struct RoutedWire<'a> {
    wire: &'a Wire,
    bottom: u16,
    span: Range<u16>,
    /// The row along which it runs.
    track: u16,
}

/// The first get the rows first, and one that finds no row is left out.
pub fn draw(canvas: &mut Canvas, area: Rect, wires: &[Wire]) {
    let mut routed: Vec<RoutedWire> = Vec::new();
    for wire in wires.iter().filter(|wire| !wire.tops.is_empty()) {
        // It must not come down in a column that another goes up in.
        let is_open = |x: &u16| !wires.iter().any(|other| other.tops.contains(x));
        let middle = wire.page.start.midpoint(wire.page.end);
        let straight = wire.tops.iter().copied().find(|x| wire.page.contains(x));
        let Some(bottom) = straight.or(wire.page.clone().filter(is_open).min_by_key(|x| x.abs_diff(middle))) else {
            continue;
        };
        let columns = || wire.tops.iter().copied().chain([bottom]);
        let span = columns().min().unwrap_or(bottom)..columns().max().unwrap_or(bottom) + 1;
        let is_free = |track: &u16| {
            let mut in_track = routed.iter().filter(|other| other.track == *track && other.span.len() > 1);
            span.len() == 1 || in_track.all(|other| other.span.end <= span.start || span.end <= other.span.start)
        };
        if let Some(track) = (0..area.height).rev().find(is_free) {
            routed.push(RoutedWire { wire, bottom, span, track });
        }
    }
    // Where two cross, the upright one is on top.
    for RoutedWire { wire, span, track, .. } in &routed {
        for x in span.clone() {
            canvas.cell(x, area.y + track, '─', canvas.theme.text(wire.paint));
        }
    }
    for RoutedWire { wire, bottom, span, track } in &routed {
        let style = canvas.theme.text(wire.paint);
        for &x in wire.tops.iter().chain([bottom]) {
            let (goes_up, goes_down) = (wire.tops.contains(&x), x == *bottom);
            for y in (0..area.height).filter(|y| goes_up && y < track || goes_down && y > track) {
                canvas.cell(x, area.y + y, '│', style);
            }
            canvas.cell(x, area.y + track, joint(goes_up, goes_down, x > span.start, x + 1 < span.end), style);
        }
    }
}

fn joint(up: bool, down: bool, left: bool, right: bool) -> char {
    match (up, down, left, right) {
        (true, true, true, true) => '┼',
        (true, true, true, false) => '┤',
        (true, true, false, true) => '├',
        (true, false, true, true) => '┴',
        (true, false, true, false) => '╯',
        (true, false, false, true) => '╰',
        (false, _, true, true) => '┬',
        (false, _, true, false) => '╮',
        (false, _, false, true) => '╭',
        (_, _, false, false) => '│',
    }
}

/// One page, or one entry of a table, with a gap on its right. `filled` is the share of it that holds data.
pub fn draw_page(canvas: &mut Canvas, place: Rect, fill: Fill, filled: f64, label: &str) {
    let place = Rect { width: place.width.saturating_sub(1).max(1), ..place };
    fill.cover(canvas, place);
    let full = ((filled * f64::from(place.width)) as u16).max(label.len() as u16);
    if filled < 1.0 {
        Fill { symbol: '▒', paint: fill.paint }.cover(canvas, after(place, full));
    }
    let words = if filled < 1.0 { Rect { width: full.min(place.width), ..place } } else { place };
    fill.label(canvas, words, &[vec![label.into()]]);
}
