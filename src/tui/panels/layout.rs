//! Where each panel goes. Neighbours share their borders, so every length here counts both of a panel's.

use ratatui::layout::Constraint::{self, Fill, Length};
use ratatui::layout::{Direction, Layout, Rect, Spacing};

use super::{edits, launch, lesson, streams, timeline};
use crate::alloc::ProgramHalt;
use crate::tui::draw::lay_out;
use crate::tui::state::{Panel, Session};

/// From this size up, every panel is shown at once.
const TALL_FROM_ROWS: u16 = 30;
const TALL_FROM_COLUMNS: u16 = 100;
/// Below this width, no two panels stand side by side.
const TWO_COLUMNS_FROM: u16 = 64;
/// From this width up, Launch stands beside Chain, and not in its place.
const LAUNCH_BESIDE_CHAIN_FROM: u16 = 130;
const LAUNCH_COLUMNS: u16 = 84;
const BORDERS: u16 = 2;

pub struct PlacedPanel {
    pub panel: Panel,
    pub area: Rect,
}

/// How an area is divided.
enum AreaSplit {
    One(Panel),
    Several(Direction, Vec<(Constraint, AreaSplit)>),
}
use AreaSplit::One;

fn rows<const N: usize>(parts: [(Constraint, AreaSplit); N]) -> AreaSplit {
    AreaSplit::Several(Direction::Vertical, parts.into())
}

/// `left` takes all that `right` leaves.
fn beside(left: AreaSplit, right: AreaSplit, right_width: u16) -> AreaSplit {
    AreaSplit::Several(Direction::Horizontal, vec![(Fill(1), left), (Length(right_width), right)])
}

/// The height of a panel with this many rows inside it.
fn holding(rows: u16) -> Constraint {
    Length(rows + BORDERS)
}

impl AreaSplit {
    fn place(self, area: Rect, placed: &mut Vec<PlacedPanel>) {
        match self {
            One(panel) => placed.push(PlacedPanel { panel, area }),
            Self::Several(direction, parts) => {
                let layout = Layout::new(direction, parts.iter().map(|(constraint, _)| *constraint));
                let areas = layout.spacing(Spacing::Overlap(1)).split(area);
                for ((_, part), &area) in parts.into_iter().zip(areas.iter()) {
                    part.place(area, placed);
                }
            }
        }
    }
}

pub fn arrange(whole: Rect, session: &Session) -> Vec<PlacedPanel> {
    let has_log = session.files().log.is_some() && !session.view().enlarged && whole.height >= 20;
    let log_rows = has_log.then_some(whole.height / 10);
    let mut area = Rect { height: whole.height - log_rows.map_or(0, |rows| rows + 1), ..whole };
    let focus = session.view().focus;
    let side = (area.width * 27 / 100).clamp(24, 56).min(area.width / 2);
    let is_tall = area.height >= TALL_FROM_ROWS && area.width >= TALL_FROM_COLUMNS;
    // On a short screen they take the room of all but the Map, and so are up only while one has the focus.
    let has_room = is_tall || matches!(focus, Panel::Matches | Panel::Source);
    let lists = lists(area, session).filter(|_| has_room && !session.view().enlarged);
    let list_rows = if is_tall { area.height / 4 } else { area.height * 2 / 5 };
    if lists.is_some() {
        area.height -= list_rows + 1;
    }
    let split = if session.view().enlarged {
        One(focus)
    } else if lists.is_some() && (!is_tall || !session.shows_job() && area.height < TALL_FROM_ROWS - 3) {
        let bands = lesson_band(area, session).into_iter().chain([(Fill(1), One(Panel::Map))]);
        AreaSplit::Several(Direction::Vertical, bands.collect())
    } else if session.sim().halt().is_some() {
        halted(area, session, side, is_tall)
    } else if session.view().shows_packing {
        packed(area, session, is_tall)
    } else if session.run().setup.has_original_lane {
        edited(area, session, is_tall)
    } else if session.shows_job() && is_tall {
        tall_job(area, session, lists.is_none())
    } else if session.shows_job() {
        short_job(area, session)
    } else if !session.workload().evidence.is_recorded() {
        scripted(area, session, side + side / 12, is_tall)
    } else if is_tall {
        tall(area, session, side)
    } else {
        short(area, session, side)
    };
    let split = match lists {
        Some(lists) => rows([(Fill(1), split), (holding(list_rows), lists)]),
        None => split,
    };
    let split = match log_rows {
        Some(height) => rows([(Fill(1), split), (holding(height), One(Panel::Log))]),
        None => split,
    };
    let mut placed = Vec::new();
    split.place(whole, &mut placed);

    // A panel that found no room takes the place of a lesser one while it has the focus.
    let index_of = |panel: Panel| placed.iter().position(|place| place.panel == panel);
    if index_of(focus).is_none() {
        let lesser = [Panel::Launch, Panel::Chain, Panel::Tree, Panel::Why, Panel::Map].into_iter().find_map(index_of);
        placed[lesser.unwrap_or(0)].panel = focus;
    }
    placed
}

/// The Matches and the Source, which stand below all else while they are up.
fn lists(area: Rect, session: &Session) -> Option<AreaSplit> {
    let panels = session.panels();
    Some(match [Panel::Matches, Panel::Source].map(|panel| panels.contains(&panel)) {
        [false, false] => return None,
        [true, true] if area.width >= TALL_FROM_COLUMNS => {
            beside(One(Panel::Matches), One(Panel::Source), area.width * 3 / 5)
        }
        [true, true] if session.view().focus == Panel::Source => One(Panel::Source),
        [true, _] => One(Panel::Matches),
        [false, true] => One(Panel::Source),
    })
}

/// For an edited program beside its original.
///
/// ```text
///  ┌ Edits ──────────────┐
///  ├ Map ────────────────┤
///  ├ Tree ───────┬ Why ──┤   on a short screen, only the one with the focus
///  ├ Timeline ───┴───────┤
///  └─────────────────────┘
/// ```
fn edited(area: Rect, session: &Session, is_tall: bool) -> AreaSplit {
    let answer = edits::rows(session, area.width.saturating_sub(4)).clamp(1, (area.height / 4).max(1));
    let mut bands = vec![(holding(answer), One(Panel::Edits)), (Fill(1), One(Panel::Map))];
    let holders = if session.facts().job.is_known { Panel::Tree } else { Panel::Chain };
    if is_tall {
        bands.push((holding(area.height / 4), beside(One(holders), One(Panel::Why), area.width / 2)));
    } else if area.height >= 18 && !matches!(session.view().focus, Panel::Edits | Panel::Map | Panel::Timeline) {
        bands.push((holding(area.height / 4), One(Panel::Why)));
    }
    let lanes = session.run().lanes.len() as u16;
    if area.height >= 16 {
        bands.push((holding(if is_tall { 2 * lanes } else { lanes }.min(area.height / 6)), One(Panel::Timeline)));
    }
    AreaSplit::Several(Direction::Vertical, bands)
}

/// For a lesson or the sandbox. No height hangs on the step, so that the picture holds still.
///
/// ```text
///  ┌ Lesson ─────────────┐   if it has notes or questions
///  ├ Map ────────┬ Bins ─┤   with several allocators, Bins stands beside Chain
///  ├ Streams ────┴───────┤   if the order between them matters
///  ├ Chain ──────┼ Steps ┤   on a short screen, only while it has something to show
///  ├ Why ────────┤       │
///  ├ Timeline ───┴───────┤
///  └─────────────────────┘
/// ```
fn scripted(area: Rect, session: &Session, side: u16, is_tall: bool) -> AreaSplit {
    let lanes = session.run().lanes.len() as u16;
    let is_narrow = area.width < TWO_COLUMNS_FROM;
    let mut bands = Vec::from_iter(lesson_band(area, session));
    let shows_streams = session.revision().shows_streams();
    let has_pages = session.sim().page_tables().is_some() || session.sim().properties().maps_pages;
    // On a short screen, these need the room more than the bins or a table of arguments do.
    let has_large_picture = shows_streams || has_pages || !session.facts().graph_streams.is_empty();
    // The picture of page tables has the queue in it, which is all that Bins would show.
    let needs_bins = session.sim().page_tables().is_none() && (is_tall || !has_large_picture);
    let map = if lanes > 1 || is_narrow || !needs_bins {
        One(Panel::Map)
    } else {
        beside(One(Panel::Map), One(Panel::Bins), side)
    };
    bands.push((Fill(1), map));

    if shows_streams {
        bands.push((holding(streams::rows(session).min(area.height / 4)), One(Panel::Streams)));
    }

    let shows_launch = session.revision().shows_launch();
    let mut middle = One(middle_panel(session));
    let streams = timeline::stream_lanes(session).len().min(3) as u16;
    if is_tall {
        if shows_launch && area.width - side + 1 >= LAUNCH_BESIDE_CHAIN_FROM {
            middle = beside(One(Panel::Chain), middle, LAUNCH_COLUMNS);
        }
        let has_ops = !session.facts().op_streams.is_empty();
        let chain = area.height / 9 + if has_ops { 2 } else { 0 };
        let why = area.height / if lanes > 1 { 9 } else { 6 };
        let for_lanes = if lanes == 2 { 4 } else { lanes.min(6) };
        let timeline = (area.height / 12).max(for_lanes).max(2 + streams);
        // Pages have no order but their tables', so their neighbours tell nothing.
        let left = if session.sim().page_tables().is_some() && !is_inspecting(session) {
            One(Panel::Why)
        } else {
            rows([(holding(chain), middle), (Fill(1), One(Panel::Why))])
        };
        let right = if lanes > 1 { One(Panel::Bins) } else { One(Panel::Steps) };
        bands.push((holding(chain + 1 + why), beside(left, right, side)));
        bands.push((holding(timeline), One(Panel::Timeline)));
    } else {
        let is_wanted =
            is_inspecting(session) || !has_large_picture && (shows_launch || !session.facts().is_lesson && lanes == 1);
        let has_middle = is_wanted && area.height >= 18;
        if has_middle {
            let height = if shows_launch { (launch::rows(session) as u16).clamp(1, area.height / 7) } else { 3 };
            let has_steps = !is_narrow && !shows_launch && !is_inspecting(session);
            bands.push((holding(height), if has_steps { beside(middle, One(Panel::Steps), side) } else { middle }));
        }
        let is_crowded = session.facts().is_lesson && (has_middle || lanes > 1 || has_large_picture);
        let why = match session.facts().is_lesson {
            true if is_crowded => area.height / 10,
            false if lanes == 1 => area.height / 4,
            _ => area.height / 6,
        };
        bands.push((holding(why.max(1)), One(Panel::Why)));
        if !is_crowded && !shows_streams && (area.height >= 18 || !session.facts().is_lesson) {
            bands.push((holding((area.height / 12).max(1)), One(Panel::Timeline)));
        }
    }
    AreaSplit::Several(Direction::Vertical, bands)
}

/// For address against time.
///
/// ```text
///  ┌ Lesson ─────────────┐   if it has notes or questions
///  ├ Packing ────────────┤
///  ├ Map ────────┬ Why ──┤   Chain takes the place of Why while a block is looked at
///  └─────────────┴───────┘
/// ```
fn packed(area: Rect, session: &Session, is_tall: bool) -> AreaSplit {
    let mut bands = Vec::from_iter(lesson_band(area, session));
    bands.push((Fill(1), One(Panel::Packing)));
    let words = One(if is_inspecting(session) { Panel::Chain } else { Panel::Why });
    let height = if is_tall { area.height / 5 } else { area.height / 6 };
    let details = if area.width < TWO_COLUMNS_FROM { words } else { beside(One(Panel::Map), words, area.width / 2) };
    bands.push((holding(height.max(1)), details));
    AreaSplit::Several(Direction::Vertical, bands)
}

fn lesson_band(area: Rect, session: &Session) -> Option<(Constraint, AreaSplit)> {
    let words = || lesson::rows(session, area.width.saturating_sub(4)).min(area.height / 5);
    session.facts().is_lesson.then(|| (holding(words()), One(Panel::Lesson)))
}

/// At a program's wrong answer or its last words, which must be read whole.
///
/// ```text
///  ┌ Map ────────────────┐
///  ├ Why ────────┬ Steps ┤   on a short screen, Why alone
///  └─────────────┴───────┘
/// ```
fn halted(area: Rect, session: &Session, side: u16, is_tall: bool) -> AreaSplit {
    let width = if is_tall { area.width - side } else { area.width };
    let has_block = matches!(session.sim().halt(), Some(ProgramHalt::Wrong { .. }));
    let most = if has_block { area.height * 3 / 5 } else { area.height.saturating_sub(5) };
    let height = why_rows(session, width).max(area.height / 3).min(most);
    let words = if is_tall { beside(One(Panel::Why), One(Panel::Steps), side) } else { One(Panel::Why) };
    rows([(Fill(1), One(Panel::Map)), (holding(height), words)])
}

/// For a recording.
///
/// ```text
///  one allocator              several
///  ┌ Map ────────┬ Bins ─┐    ┌ Map ────────────────┐
///  ├ Chain ──────┼ Steps ┤    ├ Chain ──────┬ Bins ─┤
///  ├ Why ────────┤       │    ├ Why ────────┼ Steps ┤
///  ├ Timeline ───┴───────┤    ├ Timeline ───┴───────┤
///  └─────────────────────┘    └─────────────────────┘
/// ```
fn tall(area: Rect, session: &Session, side: u16) -> AreaSplit {
    const BORDER_ROWS: u16 = 5;
    let timeline = area.height / 9 + timeline::stream_lanes(session).len().min(4) as u16;
    let percent = |share: u16| (area.height - BORDER_ROWS - timeline) * share / 100;
    let chain = percent(24).max(6);
    let why = why_rows(session, area.width - side).clamp(percent(30), percent(45));

    let left = rows([(holding(chain), One(middle_panel(session))), (Fill(1), One(Panel::Why))]);
    let (top, right) = if session.run().lanes.len() > 1 {
        (One(Panel::Map), rows([(holding(chain), One(Panel::Bins)), (Fill(1), One(Panel::Steps))]))
    } else {
        (beside(One(Panel::Map), One(Panel::Bins), side), One(Panel::Steps))
    };
    rows([
        (Fill(1), top),
        (holding(chain + 1 + why), beside(left, right, side)),
        (holding(timeline), One(Panel::Timeline)),
    ])
}

/// ```text
///  ┌ Map ────────┬ Bins ─┐
///  ├ Chain ──────┼ Steps ┤   left out if there is no room
///  ├ Why ────────┴───────┤
///  ├ Timeline ───────────┤
///  └─────────────────────┘
/// ```
fn short(area: Rect, session: &Session, side: u16) -> AreaSplit {
    let heights = ShortHeights::share_out(area, session);
    let is_narrow = area.width < TWO_COLUMNS_FROM;
    let top = if session.run().lanes.len() > 1 || is_narrow {
        One(Panel::Map)
    } else {
        beside(One(Panel::Map), One(Panel::Bins), side)
    };
    let middle = if session.revision().shows_launch() {
        One(Panel::Launch)
    } else if is_narrow || is_inspecting(session) && session.view().focus != Panel::Steps {
        One(Panel::Chain)
    } else {
        beside(One(Panel::Chain), One(Panel::Steps), side)
    };
    let why = (holding(heights.why), One(Panel::Why));
    let timeline = (holding(heights.timeline), One(Panel::Timeline));
    match heights.middle {
        Some(height) => rows([(Fill(1), top), (holding(height), middle), why, timeline]),
        None => rows([(Fill(1), top), why, timeline]),
    }
}

/// ```text
///  ┌ Timeline ───────┬ Why ─────┐
///  ├ Map ────────────┤          │
///  │                 ├ Tree ────┤
///  ├ Chain ──────────┼ Bins ┬ … ┤   Chain and Bins only while a block is picked, and Steps always
///  └─────────────────┴──────┴───┘
/// ```
fn tall_job(area: Rect, session: &Session, has_details: bool) -> AreaSplit {
    let side = (area.width * 45 / 100).clamp(54, 90);
    let low = area.height / 7;
    let upper = if has_details { area.height - low - 1 } else { area.height };
    let why = why_rows(session, side).clamp(upper * 2 / 5, upper / 2);
    let mut left = vec![(holding(upper * 40 / 100), One(Panel::Timeline)), (Fill(1), One(Panel::Map))];
    let mut right = vec![(holding(why), One(Panel::Why)), (Fill(1), One(Panel::Tree))];
    // The Tree keeps its height, since picking a row of it picks a block.
    if has_details && is_inspecting(session) {
        left.push((holding(low), One(Panel::Chain)));
        right.push((holding(low), beside(One(Panel::Bins), One(Panel::Steps), side / 2 + 1)));
    } else if has_details {
        right.push((holding(low), One(Panel::Steps)));
    }
    beside(AreaSplit::Several(Direction::Vertical, left), AreaSplit::Several(Direction::Vertical, right), side)
}

/// ```text
///  ┌ Why ────────────────┐
///  ├ Tree ─────┬ Map ────┤   Chain takes the Tree's place while a block is looked at
///  ├ Timeline ─┴─────────┤
///  └─────────────────────┘
/// ```
fn short_job(area: Rect, session: &Session) -> AreaSplit {
    const BORDER_ROWS: u16 = 4;
    let inside = area.height.saturating_sub(BORDER_ROWS);
    let looks_at_block = is_inspecting(session) && matches!(session.view().focus, Panel::Map | Panel::Chain);
    let holders = One(if looks_at_block { Panel::Chain } else { Panel::Tree });
    let middle =
        if area.width < TWO_COLUMNS_FROM { holders } else { beside(holders, One(Panel::Map), area.width * 42 / 100) };
    rows([
        (holding((inside * 36 / 100).max(1)), One(Panel::Why)),
        (Fill(1), middle),
        (holding((inside / 4).max(1)), One(Panel::Timeline)),
    ])
}

/// The rows inside each band of a short screen. The Map has the rest.
struct ShortHeights {
    middle: Option<u16>,
    why: u16,
    timeline: u16,
}

impl ShortHeights {
    /// There are too few rows for all. The Map's least comes first, then what Why must say, and then the middle band.
    fn share_out(area: Rect, session: &Session) -> Self {
        let lanes = session.run().lanes.len() as u16;
        let is_inspecting = is_inspecting(session);
        let is_reading = session.view().focus == Panel::Why;
        let timeline = (area.height / 10).max(1) + u16::from(timeline::stream_lanes(session).len() > 1);
        let has_middle = area.height >= 16 && (lanes <= 2 || is_inspecting);
        let border_rows = if has_middle { 5 } else { 4 };
        let rows = area.height.saturating_sub(border_rows + timeline);

        let least_map = if lanes > 1 { (2 * lanes).min(rows * 2 / 3) } else { rows / 4 };
        let mut why = if is_inspecting && !is_reading { 3 } else { why_rows(session, area.width).max(rows / 3) };
        if !is_reading {
            // A recording's map is worth more than the last lines of its verdict.
            why = why.min(rows * 2 / 5);
        }
        // What the user has just launched or picked is shown even at Why's cost.
        let middle = if !has_middle {
            0
        } else if session.revision().shows_launch() {
            (launch::rows(session) as u16).clamp(2, rows / 3 + 1)
        } else if is_inspecting {
            4
        } else {
            (rows / 5 + u16::from(lanes == 1)).min(rows.saturating_sub(why + least_map).max(2))
        };
        Self {
            middle: has_middle.then_some(middle),
            why: why.min(rows.saturating_sub(middle + least_map)).max(1),
            timeline,
        }
    }
}

fn middle_panel(session: &Session) -> Panel {
    if session.revision().shows_launch() { Panel::Launch } else { Panel::Chain }
}

/// Whether a block is picked in order to be looked at, and not as an answer.
fn is_inspecting(session: &Session) -> bool {
    session.picked().is_some() && session.question().is_none()
}

/// The rows that Why needs for what must be read.
fn why_rows(session: &Session, width: u16) -> u16 {
    let essential = session.revision().why_text().essential;
    lay_out(&session.paragraphs()[..essential], width.saturating_sub(4)).len().min(100) as u16
}
