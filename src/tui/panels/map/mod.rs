//! The main picture: every segment of every allocator, on one scale.
//!
//! A heap that stays small is a `diagram`. For any other, `map_layout` lays the segments out in rows of cells, `cells` finds what each cell holds, `palette` colours it, `grid`
//! puts it on the screen, and `rows` draws it, with their `labels` and the `annotations` under them.

mod annotations;
mod cells;
mod contents;
mod device;
mod diagram;
mod graphs;
mod grid;
mod labels;
mod layout;
mod legend;
mod pages;
mod palette;
mod rows;
mod wires;

use diagram::{Diagram, Scale};
use grid::MapGrid;
use layout::{Arrangement, CellArea, MapDensity, MapLayout, Strip, StripContent, strips};
pub use legend::HueLegend;
use pages::PagesFigure;
pub use palette::Palette;
use ratatui::layout::{Constraint, Layout, Rect};

use super::waste::Waste;
use super::{Canvas, Caption, legend_entry};
use crate::alloc::AllocError;
use crate::base::{Bytes, Count, count_of, shorten};
use crate::engine::StepFailure;
use crate::report::step_name;
use crate::tui::draw::{Paint, Styled, below, row};
use crate::tui::state::{AppCommand, Order, PickCommand, Session, ViewLimits};
use crate::workload::Status;

/// From this width up, the caption has room for all its parts.
const WIDE_FROM: u16 = 90;

/// One allocator's part of the panel.
struct LaneMap {
    lane: usize,
    area: Rect,
    map_layout: MapLayout,
}

/// How the map came out, for its caption.
struct MapCaption {
    zoom: i32,
    /// Bytes to a cell.
    scale: f64,
    scroll: u64,
    hidden_rows: u64,
}

pub fn draw(canvas: &mut Canvas, mut area: Rect, session: &Session, fitted: &mut ViewLimits) -> Caption {
    let palette = Palette::new(session, session.lane_index());
    if let Some(hues) = palette.hue_legend(canvas, session).filter(|_| area.height > 1) {
        area.height -= 1;
        hues.draw(canvas, Rect { y: area.bottom(), height: 1, ..area });
    }
    if let Some(caption) = draw_diagrams(canvas, area, session, &palette) {
        return caption;
    }
    if session.run().lanes.len() == 1 && area.height >= 12 && device::is_worth_drawing(session, 0) {
        area.height -= 2;
        device::draw(canvas, Rect { y: area.bottom() + 1, height: 1, ..area }, session, 0);
    }
    let areas = lane_areas(canvas, area, session);
    let shown = areas.len();
    let maps = lane_maps(canvas, areas, session);
    let has_folds = maps.iter().flat_map(|map| &map.map_layout.strips).any(|strip| strip.folded > 0);
    let lanes = session.run().lanes.len();
    let framing = draw_lanes(canvas, maps, session);
    fitted.zoom = Some(framing.zoom);
    fitted.map_scroll = Some(framing.scroll);

    let mut legend = palette.state_legend(canvas, true);
    if has_folds {
        legend.insert(0, fold_legend(canvas));
    }
    if let Some(text) = leanest(session) {
        legend.insert(0, vec![canvas.painted(text, Paint::Good)]);
    }
    if shown < lanes {
        legend.insert(0, vec![canvas.dim(format!("{shown} of {lanes} allocators"))]);
    }
    Caption { detail: detail(session, &framing, area.width), legend }
}

/// `None` if any lane is too large for a diagram, or the user has zoomed or sorted.
fn draw_diagrams(canvas: &mut Canvas, area: Rect, session: &Session, palette: &Palette) -> Option<Caption> {
    const MIN_COLUMN: u16 = 34;
    let view = session.view();
    let count = session.run().lanes.len();
    if view.zoom != 0 || view.order != Order::Address {
        return None;
    }
    let in_columns = usize::from(area.width / MIN_COLUMN) >= count && count <= 3;
    let shares = vec![Constraint::Fill(1); count];
    let parts = if in_columns { Layout::horizontal(shares).spacing(3) } else { Layout::vertical(shares) }.split(area);
    let width = parts.iter().map(|part| part.width).min()?;
    let mut diagrams = Vec::new();
    let mut paged = Vec::new();
    let mut of_lanes = Vec::new();
    for (lane, &part) in parts.iter().enumerate() {
        let rows = part.height.saturating_sub(if count > 1 { title_rows(part) } else { 0 });
        if let Some(picture) = PagesFigure::of(session, lane, Rect { width, height: rows, ..part }) {
            paged.push((lane, picture));
            continue;
        }
        let extents = session.revision().extents(lane).filter(|extents| extents.most_crowded.len() < rows.into())?;
        diagrams.push((lane, Diagram::of(session, lane, width).filter(|diagram| diagram.fits(rows))?));
        of_lanes.push(extents);
    }

    let bar_width = width.saturating_sub(diagram::gutter(width));
    let scale = Scale::of(&of_lanes, bar_width, !view.is_true_scale);
    let under_title = |canvas: &mut Canvas, lane: usize| Rect {
        width,
        ..if count > 1 { lane_title(canvas, parts[lane], session, lane) } else { parts[lane] }
    };
    for (lane, picture) in &paged {
        let part = under_title(canvas, *lane);
        picture.draw(canvas, part);
    }
    for &(lane, ref diagram) in &diagrams {
        let mut part = under_title(canvas, lane);
        if device::is_worth_drawing(session, lane) && diagram.has_spare_row(part.height) {
            part.height -= 1;
            device::draw(canvas, Rect { y: part.bottom(), height: 1, ..part }, session, lane);
        }
        diagram.draw(canvas, part, scale);
    }

    let mut legend = Vec::from_iter(leanest(session).map(|text| vec![canvas.painted(text, Paint::Good)]));
    if let Some((_, picture)) = paged.first() {
        legend.extend(picture.legend(canvas));
    }
    if !diagrams.is_empty() {
        let diagrams: Vec<Diagram> = diagrams.into_iter().map(|(_, diagram)| diagram).collect();
        legend.extend(diagram_legend(canvas, &diagrams, scale, session, palette));
    }
    let step = session.run().position().checked_sub(1).map(|step| step_name(session.workload(), step));
    Some(Caption { detail: shorten(&step.unwrap_or_default(), usize::from(area.width) / 2).into(), legend })
}

fn diagram_legend(
    canvas: &Canvas,
    diagrams: &[Diagram],
    scale: Scale,
    session: &Session,
    palette: &Palette,
) -> Vec<Vec<Styled>> {
    let mut legend = Vec::new();
    if diagrams.iter().any(Diagram::has_private_pool) {
        legend.push(legend_entry(canvas, "┃", graphs::GRAPH, "private pool"));
    }
    if session.run().lanes.len() == 1 {
        let totals = Waste::totals(&diagrams[0].stage_view.now, session.sim().policy());
        for (waste, bytes) in Waste::ALL.into_iter().zip(totals).filter(|&(_, bytes)| bytes > 0) {
            let label = format!("{} {}", waste.name(), Bytes(bytes));
            legend.push(legend_entry(canvas, &waste.texture().to_string(), waste.paint(), &label));
        }
    }
    if scale.has_folds() {
        legend.push(fold_legend(canvas));
    }
    legend.extend(palette.state_legend(canvas, false));
    if diagrams.iter().any(Diagram::changes_a_used_block) {
        legend.push(palette::step_legend(canvas));
    }
    legend
}

fn fold_legend(canvas: &Canvas) -> Vec<Styled> {
    legend_entry(canvas, "≈", Paint::Picked, "folded")
}

fn lane_maps(canvas: &mut Canvas, areas: Vec<(usize, Rect)>, session: &Session) -> Vec<LaneMap> {
    let is_plain = session.view().zoom == 0 && session.view().order == Order::Address;
    let mut maps = Vec::new();
    for (lane, area) in areas {
        if let Some(picture) =
            PagesFigure::of(session, lane, area).filter(|_| is_plain && session.run().lanes.len() > 1)
        {
            picture.draw(canvas, area);
            continue;
        }
        maps.push(LaneMap { lane, area, map_layout: map_layout(session, lane, area, Arrangement::Best) });
    }
    // Maps side by side line up only if all have labels or none does.
    let labelled = maps.iter().filter(|map| map.map_layout.density == MapDensity::Rows).count();
    if labelled > 0 && labelled < maps.len() {
        for map in &mut maps {
            map.map_layout = map_layout(session, map.lane, map.area, Arrangement::Unlabelled);
        }
    }
    maps
}

fn draw_lanes(canvas: &mut Canvas, maps: Vec<LaneMap>, session: &Session) -> MapCaption {
    let view = session.view();
    let scales = maps.iter().filter(|map| !map.map_layout.strips.is_empty()).map(|map| map.map_layout.scale);
    let fitting = scales.fold(f64::MIN_POSITIVE, f64::max);
    // A byte to a cell is the most detail that there is.
    let zoom = view.zoom.min(fitting.log2().ceil().max(0.0) as i32);
    let scale = (fitting / f64::from(zoom.max(0)).exp2()).max(fitting.min(1.0));
    let mut framing = MapCaption { zoom, scale, scroll: view.map_scroll, hidden_rows: 0 };

    for LaneMap { lane, area, mut map_layout } in maps {
        if map_layout.density == MapDensity::Dense && zoom > 0 {
            map_layout.density = MapDensity::Packed;
        }
        map_layout.place(scale);
        let mut grid = MapGrid::new(&map_layout, area);
        if lane == session.lane_index() {
            let current = session.current_block().filter(|_| view.reveal);
            framing.scroll = grid.scroll(framing.scroll, current.map(|block| session.sim().heap()[block].address));
            framing.hidden_rows = map_layout.rows.saturating_sub(grid.rows());
        } else {
            grid.scroll(framing.scroll, None);
        }
        if map_layout.strips.iter().any(|strip| strip.size > 0) {
            grid.draw(canvas, session, lane);
        } else {
            canvas.centred(area, "Nothing is reserved.", canvas.theme.text(Paint::Dim));
        }
    }
    framing
}

fn detail(session: &Session, framing: &MapCaption, width: u16) -> String {
    let order = session.view().order;
    let segments = session.sim().heap().segments().len();
    let is_wide = width >= WIDE_FROM;
    let mut parts = Vec::new();
    if segments > 12 && session.run().lanes.len() == 1 && (is_wide || order == Order::Address && framing.zoom == 0) {
        parts.push(count_of(segments, "segment"));
    }
    match order {
        Order::Address => {}
        Order::Free => parts.push("most free first".into()),
        Order::Size => parts.push("largest first".into()),
    }
    if framing.zoom < 0 {
        parts.push("whole card".into());
    }
    if segments > 0 && framing.scale >= 1.0 && (is_wide || framing.zoom > 0) {
        parts.push(format!("{} a cell", Bytes(framing.scale.round() as u64)));
    }
    if let Some(percent) = (100 * framing.scroll).checked_div(framing.hidden_rows) {
        parts.push(format!("J K scroll {percent}%"));
    }
    parts.join(", ")
}

/// Which allocator reserves least, and since when.
fn leanest(session: &Session) -> Option<String> {
    // Beside edits, what counts is the need, which their panel gives.
    let leanest = session.run().leanest().filter(|_| !session.run().setup.has_original_lane)?;
    let sim = &leanest.lane.sim;
    let held = sim.reserved().max(sim.planned().unwrap_or(0));
    let since = match leanest.since {
        0 => "the start".into(),
        position => format!("{} {}", session.workload().step_noun(), Count(position as u64)),
    };
    Some(format!("least since {since}: {}, {}", leanest.lane.name(), Bytes(held)))
}

/// The most that any lane ever has.
fn most_blocks(session: &Session) -> usize {
    let of_lanes = (0..session.run().lanes.len()).map(|lane| session.revision().extents(lane));
    of_lanes.map(|extents| extents.map_or(usize::MAX, |extents| extents.most_blocks)).max().unwrap_or(0)
}

fn map_layout(session: &Session, lane: usize, area: Rect, arrangement: Arrangement) -> MapLayout {
    let sim = &session.run().lanes[lane].sim;
    let view = session.view();
    let extents = session.revision().extents(lane);
    let may_fold = !view.is_true_scale && view.zoom >= 0;
    let mut strips = strips(sim.heap(), view.order, extents.filter(|_| may_fold));
    // A failed request is drawn too, unless it would dwarf the segments or be lost among them.
    if let Some(StepFailure::Allocator(AllocError::OutOfMemory { size, .. })) = sim.failure
        && strips.len() <= 4 * usize::from(area.height)
        && area.height > 1
        && strips.iter().any(|strip| strip.size.saturating_mul(5) >= size)
    {
        strips.push(Strip::new(StripContent::Wanted, 0, size));
    }
    if view.zoom < 0
        && let Some(free @ 1..) = device::free(session, sim.reserved())
    {
        strips.push(Strip::new(StripContent::Unreserved, 0, free));
    }
    let is_sorted = view.order != Order::Address;
    let room = CellArea {
        width: area.width,
        beside_labels: area.width.saturating_sub(grid::gutter(area.width, is_sorted)),
        rows: area.height,
    };
    let arrangement = if is_sorted && view.zoom >= 0 { Arrangement::List } else { arrangement };
    if let Some(extents) = extents.filter(|extents| view.zoom >= 0 && !is_sorted && !extents.fullest.is_empty()) {
        // With few blocks, allocators that have one row each can be compared by their lengths.
        let is_one_row = session.run().lanes.len() > 2 && most_blocks(session) <= usize::from(room.width) / 3;
        let own_room = if is_one_row { CellArea { rows: 1, ..room } } else { room };
        let mut map_layout = MapLayout::for_run(extents, may_fold, own_room, arrangement);
        map_layout.strips = strips.clone();
        map_layout.place(map_layout.scale);
        if map_layout.rows <= room.rows.into() {
            return map_layout;
        }
    }
    MapLayout::fit(strips, room, sim.heap().block_count(), arrangement)
}

/// With several allocators, gives each a title and a part of the area: columns if they would be wide enough, and else bands.
fn lane_areas(canvas: &mut Canvas, area: Rect, session: &Session) -> Vec<(usize, Rect)> {
    let count = session.run().lanes.len();
    if count == 1 {
        return vec![(0, area)];
    }
    let least_column = if area.height < 12 { 36 } else { 60 };
    let in_columns = usize::from(area.width) / count >= least_column;
    let shown = if in_columns { count } else { count.min(usize::from(area.height) / 2).max(1) };
    let first = (session.lane_index() + 1).saturating_sub(shown);
    let share = if in_columns { Constraint::Fill(1) } else { Constraint::Length(area.height / shown as u16) };
    let shares = vec![share; shown];
    let layout = if in_columns { Layout::horizontal(shares).spacing(3) } else { Layout::vertical(shares) };
    let mut areas = Vec::new();
    for (lane, &part) in (first..).zip(layout.split(area).iter()) {
        areas.push((lane, lane_title(canvas, part, session, lane)));
    }
    areas
}

fn title_rows(area: Rect) -> u16 {
    if area.width < 50 && area.height > 3 { 2 } else { 1 }
}

/// Returns what is left of the area.
fn lane_title(canvas: &mut Canvas, area: Rect, session: &Session, index: usize) -> Rect {
    let lane = &session.run().lanes[index];
    let sim = session.revision().last_whole_sim(index);
    let name = if index == session.lane_index() {
        canvas.strong(format!("▸ {}", lane.name()), Paint::Accent)
    } else {
        Styled::bold(format!("  {}", lane.name()))
    };
    let status = match sim.status() {
        _ if sim.position < lane.sim.position => String::new(),
        Status::Ok => String::new(),
        failed => format!(" {}", failed.name().to_uppercase()),
    };
    let now = session.revision().totals(index);
    let mut totals = match sim.planned().filter(|&planned| planned > now.reserved) {
        Some(planned) => format!(" {} planned", Bytes(planned)),
        None => format!(" {} reserved", Bytes(now.reserved)),
    };
    if usize::from(area.width) >= 62 + name.text.len() {
        totals += &format!(", {} used, largest free {}", Bytes(now.busy()), Bytes(now.largest_free));
    }
    let rows = usize::from(title_rows(area));
    let rest = canvas.line_right(row(area, rows - 1), &[canvas.strong(status, Paint::Bad), canvas.dim(totals)]);
    canvas.line(if rows == 1 { rest } else { row(area, 0) }, &[name]);
    canvas.on_click(row(area, 0), AppCommand::pick(PickCommand::At { lane: index, address: None }));
    below(area, rows)
}
