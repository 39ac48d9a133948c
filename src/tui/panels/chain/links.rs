//! A stretch of a chain as linked boxes. If the step has changed it, it is shown before and after, in the same columns.

use std::ops::Range;

use ratatui::layout::Rect;

use crate::heap::{BlockId, State};
use crate::report::block_view_name;
use crate::stage::BlockView;
use crate::tui::draw::{Paint, Styled, after, below, row};
use crate::tui::panels::fill::{Fill, name_and_size};
use crate::tui::panels::map::Palette;
use crate::tui::panels::marks::{MarkRow, MarkShape};
use crate::tui::panels::waste::Waste;
use crate::tui::panels::{Canvas, legend_entry};
use crate::tui::state::{AppCommand, Session};

/// No screen has room for more on one side of the current block.
const NEIGHBOURS: usize = 12;
const MIN_COLUMN: u16 = 14;
const LINK: u16 = 3;
const GUTTER: u16 = 7;

pub struct Links<'a> {
    session: &'a Session,
    palette: Palette<'a>,
    /// Of the segment.
    address: u64,
    now: Vec<BlockView>,
    /// Empty unless it differs.
    before: Vec<BlockView>,
    /// The offset that must be in sight.
    centre: u64,
}

/// The offsets at which the shown boxes start, and where those are on screen.
struct LinkColumns {
    starts: Vec<u64>,
    shown: Range<usize>,
    area: Rect,
}

/// What a step did at a place where two blocks meet, or met.
#[derive(Clone, Copy, PartialEq)]
enum LinkChange {
    Split,
    Merge,
}

impl LinkChange {
    fn name(self) -> &'static str {
        match self {
            Self::Split => "split",
            Self::Merge => "merge",
        }
    }

    /// It stands between the two blocks, in place of their link.
    fn symbol(self) -> char {
        match self {
            Self::Split => '┃',
            Self::Merge => '+',
        }
    }

    fn paint(self) -> Paint {
        match self {
            Self::Split => Paint::Step,
            Self::Merge => Paint::Good,
        }
    }
}

/// Whether two neighbours meet inside one of `others`. Where mapped memory ends, pages come and go, and no block is cut.
fn meets_inside(pair: &[BlockView], others: &[BlockView]) -> bool {
    let seam = pair[1].offset;
    let around = others.get(others.partition_point(|other| other.end() <= seam));
    around.is_some_and(|other| other.offset < seam) && pair.iter().all(|block| block.state != State::Unmapped)
}

impl LinkColumns {
    /// What a block has of the area, and after it the room for a link. It is empty if the block is out of sight.
    fn of(&self, block: &BlockView) -> Rect {
        let edge = |offset: u64| {
            let index = self.starts.partition_point(|&start| start < offset).clamp(self.shown.start, self.shown.end);
            ((index - self.shown.start) * usize::from(self.area.width) / self.shown.len()) as u16
        };
        let left = edge(block.offset);
        Rect { x: self.area.x + left, width: (edge(block.end()) - left).saturating_sub(LINK), ..self.area }
    }
}

impl<'a> Links<'a> {
    /// `blocks` are a segment's, after the step.
    pub fn of(session: &'a Session, blocks: &[BlockId], current: usize) -> Self {
        let heap = session.sim().heap();
        let segment = heap.segment_of(blocks[current]);
        let near = &blocks[current.saturating_sub(NEIGHBOURS)..blocks.len().min(current + NEIGHBOURS + 1)];
        let mut links = Self {
            session,
            palette: Palette::new(session, session.lane_index()),
            address: segment.address,
            now: near
                .iter()
                .map(|&block| BlockView::of(heap, block))
                .filter(|block_view| block_view.size > 0)
                .collect(),
            before: Vec::new(),
            centre: heap.span(blocks[current]).offset,
        };
        let Some(stage_view) = session.revision().stage_view(session.lane_index()) else { return links };
        let Some(now) = stage_view.now.segments.iter().find(|segment_view| segment_view.address == segment.address)
        else {
            links.now.clear();
            return links;
        };
        links.now = now.blocks.clone();
        let before = stage_view.uncut(now.key()).filter(|_| session.picked().is_none());
        if let Some(before) = before.filter(|before| !before.blocks.is_empty())
            && now.blocks.iter().any(|block_view| !before.has(block_view))
        {
            links.before = before.blocks;
        }
        links
    }

    fn changes(&self) -> Vec<LinkChange> {
        let mut changes = Vec::new();
        if self.before.windows(2).any(|pair| meets_inside(pair, &self.now)) {
            changes.push(LinkChange::Merge);
        }
        if self.now.windows(2).any(|pair| meets_inside(pair, &self.before)) {
            changes.push(LinkChange::Split);
        }
        changes
    }

    pub fn legend(&self, canvas: &Canvas) -> Vec<Vec<Styled>> {
        let entry =
            |change: LinkChange| legend_entry(canvas, &change.symbol().to_string(), change.paint(), change.name());
        self.changes().into_iter().map(entry).collect()
    }

    /// Returns what is left of the area.
    pub fn draw(&self, canvas: &mut Canvas, area: Rect) -> Rect {
        // A recording's stack needs the rows more than the boxes do.
        let is_recorded = self.session.workload().evidence.is_recorded();
        let shows_before = !self.before.is_empty() && area.height >= 2 && (!is_recorded || !self.changes().is_empty());
        let thickness = match area.height {
            _ if is_recorded => 1,
            height if shows_before => (height.saturating_sub(2) / 2).clamp(1, 3),
            height => (height / 2).clamp(1, 3),
        };
        let band = Rect { height: thickness.min(area.height), ..area };
        if !shows_before {
            self.draw_row(canvas, &self.columns(band, &[]), &self.now, &self.now, LinkChange::Split);
            return below(area, usize::from(thickness + u16::from(area.height >= 9)));
        }
        let joint = u16::from(area.height > 2 * thickness && !is_recorded);
        let lower = below(area, usize::from(thickness + joint));
        canvas.put(band, "before", canvas.theme.text(Paint::Dim));
        canvas.put(lower, "after", canvas.theme.text(Paint::Dim));
        let mut columns = self.columns(after(band, GUTTER), &self.before);
        let merges = self.draw_row(canvas, &columns, &self.before, &self.now, LinkChange::Merge);
        columns.area.y = lower.y;
        let splits = self.draw_row(canvas, &columns, &self.now, &self.before, LinkChange::Split);
        if joint > 0 {
            let line = row(area, thickness.into());
            let mut marks = MarkRow::new(line);
            for (xs, change) in [(splits, LinkChange::Split), (merges, LinkChange::Merge)] {
                let style = canvas.theme.text(change.paint());
                for column in xs.into_iter().map(|x| x - line.x) {
                    marks.draw(canvas, column..column, MarkShape::Point('▼'), &[change.name().into()], style);
                }
            }
        }
        below(lower, thickness.into())
    }

    fn columns(&self, area: Rect, others: &[BlockView]) -> LinkColumns {
        let mut starts: Vec<u64> = self.now.iter().chain(others).map(|block| block.offset).collect();
        starts.sort_unstable();
        starts.dedup();
        let count = usize::from(area.width / MIN_COLUMN).clamp(1, starts.len().max(1));
        // What the step has changed starts at the centre, and runs on to its right.
        let centre = starts.partition_point(|&start| start < self.centre);
        let lead = if others.is_empty() { count / 2 } else { count.saturating_sub(2) / 2 };
        let first = centre.saturating_sub(lead).min(starts.len().saturating_sub(count));
        LinkColumns { starts, shown: first..first + count, area }
    }

    /// Returns the columns of the links that lie inside one of `others`, which are drawn as `change`.
    fn draw_row(
        &self,
        canvas: &mut Canvas,
        columns: &LinkColumns,
        blocks: &[BlockView],
        others: &[BlockView],
        change: LinkChange,
    ) -> Vec<u16> {
        let mut changes = Vec::new();
        for (index, block) in blocks.iter().enumerate() {
            let place = columns.of(block);
            if place.is_empty() {
                continue;
            }
            let other = others.get(others.partition_point(|other| other.offset < block.offset));
            let is_changed = other.is_none_or(|other| !other.is_like(block));
            self.draw_box(canvas, place, block, is_changed);
            let Some(pair) = blocks.get(index..index + 2) else { continue };
            let (x, y) = (place.right() + 1, place.y + (place.height - 1) / 2);
            if meets_inside(pair, others) {
                canvas.cell(x, y, change.symbol(), canvas.theme.strong(change.paint()));
                changes.push(x);
            } else {
                canvas.cell(x, y, '⇄', canvas.theme.text(Paint::Dim));
            }
        }
        changes
    }

    fn draw_box(&self, canvas: &mut Canvas, place: Rect, block: &BlockView, is_changed: bool) {
        let is_picked = self.session.picked().is_some() && block.offset == self.centre;
        let mut fill = match (block.state, Waste::of(block.state, block.origin)) {
            (_, Some(waste)) => Fill { symbol: waste.texture(), paint: waste.paint() },
            (State::Used, _) if is_changed => Fill::solid(Paint::Step),
            (State::Used, _) => Fill::solid(self.palette.used(block)),
            (State::Pending, _) => Fill { symbol: '▚', paint: Paint::Pending },
            (State::Unmapped, _) => Fill { symbol: '┄', paint: Paint::Dim },
            _ => Fill::free(Paint::Free),
        };
        if is_picked {
            fill.paint = Paint::Picked;
        }
        fill.cover(canvas, place);
        let name = block_view_name(block, self.session.workload());
        fill.label(canvas, place, &name_and_size(&name, block.size, place));
        canvas.on_click(place, AppCommand::pick_at(self.session.lane_index(), self.address + block.offset));
    }
}
