//! Where each panel goes. Neighbours share their borders.
//!
//! ```text
//!  tall                       short
//!  ┌ Map ────────┬ Bins ─┐    ┌ Map ────────┬ Bins ─┐
//!  ├ Chain ──────┼ Steps ┤    ├ Chain ──────┼ Steps ┤
//!  ├ Why ────────┤       │    ├ Why ────────┴───────┤
//!  ├ Timeline ───┴───────┤    ├ Timeline ───────────┤
//!  └─────────────────────┘    └─────────────────────┘
//! ```

use ratatui::layout::Rect;

use super::{launch, timeline};
use crate::tui::canvas::lay_out;
use crate::tui::session::Session;
use crate::tui::view::Panel;

/// Takes a panel with `rows` inside it off the top.
fn band(area: &mut Rect, rows: u16) -> Rect {
    let rows = rows.min(area.height.saturating_sub(2));
    let taken = Rect { height: rows + 2, ..*area }.intersection(*area);
    (area.y, area.height) = (area.y + rows + 1, area.height.saturating_sub(rows + 1));
    taken
}

fn columns(area: Rect, right: u16) -> (Rect, Rect) {
    (Rect { width: area.width - right + 1, ..area }, Rect { x: area.right() - right, width: right, ..area })
}

/// The rows that Why needs for what must be read.
fn why_rows(session: &Session, width: u16) -> u16 {
    let story = session.story();
    lay_out(&story.passages[..story.essential], width.saturating_sub(4)).len().min(100) as u16
}

pub fn arrange(area: Rect, session: &Session) -> Vec<(Panel, Rect)> {
    let focus = session.view.focus;
    if session.view.enlarged {
        return vec![(focus, area)];
    }
    let lanes = session.run.lanes.len() as u16;
    let side = (area.width * 27 / 100).clamp(24, 56).min(area.width / 2);
    let mut panels = if area.height >= 30 && area.width >= 100 {
        tall(area, session, side, lanes)
    } else {
        short(area, session, side, lanes)
    };
    // A panel that found no room takes the place of a lesser one while it has the focus.
    if !panels.iter().any(|&(panel, _)| panel == focus) {
        let lesser = [Panel::Launch, Panel::Chain, Panel::Why]
            .into_iter()
            .find_map(|lesser| panels.iter().position(|&(panel, _)| panel == lesser));
        panels[lesser.unwrap_or(0)].0 = focus;
    }
    panels
}

fn tall(mut area: Rect, session: &Session, side: u16, lanes: u16) -> Vec<(Panel, Rect)> {
    let timeline = area.height / 9 + timeline::lanes(session).len().min(4) as u16;
    let rows = area.height - 5 - timeline;
    // A scenario's chains are short, and it has no stacks to show.
    let (chain, least_why) = if session.workload().evidence.is_recorded() { (24, 30) } else { (19, 35) };
    let why = why_rows(session, area.width - side).clamp(rows * least_why / 100, rows * 45 / 100);
    let chain = (rows * chain / 100).max(if session.shows_launch() { 8 } else { 6 });
    let top = band(&mut area, rows - why - chain);
    let (mut left, mut right) = columns(band(&mut area, chain + why + 1), side);
    let mut panels = vec![(Panel::Timeline, area)];
    if lanes > 1 {
        panels.extend([(Panel::Map, top), (Panel::Bins, band(&mut right, chain))]);
    } else {
        let (map, bins) = columns(top, side);
        panels.extend([(Panel::Map, map), (Panel::Bins, bins)]);
    }
    let middle = band(&mut left, chain);
    match (session.shows_launch(), middle.width >= 130) {
        (true, true) => {
            panels.extend([Panel::Chain, Panel::Launch].into_iter().zip(<[Rect; 2]>::from(columns(middle, 84))))
        }
        (true, false) => panels.push((Panel::Launch, middle)),
        (false, _) => panels.push((Panel::Chain, middle)),
    }
    panels.extend([(Panel::Why, left), (Panel::Steps, right)]);
    panels
}

fn short(mut area: Rect, session: &Session, side: u16, lanes: u16) -> Vec<(Panel, Rect)> {
    let timeline = (area.height / 10).max(1) + timeline::lanes(session).len().saturating_sub(1).min(1) as u16;
    let is_inspecting = session.selection.is_some() && session.question().is_none();
    let has_middle = area.height >= 16 && (lanes <= 2 || is_inspecting);
    let rows = area.height.saturating_sub(4 + u16::from(has_middle) + timeline);
    let middle = match () {
        () if !has_middle => 0,
        () if session.shows_launch() => (launch::rows(session) as u16).clamp(2, rows / 3 + 1),
        () if is_inspecting => 4,
        () => rows / 5 + u16::from(lanes == 1),
    };
    let least_map = if lanes > 1 { (2 * lanes).min(rows * 2 / 3) } else { rows / 4 };
    let is_busy = is_inspecting && session.view.focus != Panel::Why;
    let wanted = if is_busy { 3 } else { why_rows(session, area.width).max(rows / 3) };
    // A trace's map is worth more than the last lines of its verdict.
    let most =
        if session.workload().evidence.is_recorded() && session.view.focus != Panel::Why { rows * 2 / 5 } else { rows };
    let middle =
        middle.min(rows.saturating_sub(wanted.min(most) + least_map).max(if session.shows_launch() || is_inspecting {
            middle
        } else {
            2
        }));
    let why = wanted.min(most).min(rows.saturating_sub(middle + least_map)).max(1);

    let top = band(&mut area, rows.saturating_sub(middle + why));
    let mut panels = match lanes > 1 || area.width < 64 {
        true => vec![(Panel::Map, top)],
        false => [Panel::Map, Panel::Bins].into_iter().zip(<[Rect; 2]>::from(columns(top, side))).collect(),
    };
    if has_middle {
        let middle = band(&mut area, middle);
        match (session.shows_launch(), is_inspecting && session.view.focus != Panel::Steps || area.width < 64) {
            (true, _) => panels.push((Panel::Launch, middle)),
            (_, true) => panels.push((Panel::Chain, middle)),
            _ => panels.extend([Panel::Chain, Panel::Steps].into_iter().zip(<[Rect; 2]>::from(columns(middle, side)))),
        }
    }
    panels.push((Panel::Why, band(&mut area, why)));
    panels.push((Panel::Timeline, area));
    panels
}
