//! One segment as a bar of named blocks, with the waste inside them.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::axis::Axis;
use crate::alloc::Policy;
use crate::heap::{Span, State};
use crate::report::block_view_name;
use crate::stage::{BlockView, SegmentView};
use crate::tui::draw::{Paint, after, below, row};
use crate::tui::panels::Canvas;
use crate::tui::panels::fill::{Fill, name_and_size, size_wordings};
use crate::tui::panels::waste::Waste;
use crate::workload::Workload;

/// A fold's break stands this many cells before its end.
const BREAK_FROM_END: f64 = 3.0;

pub struct Bar<'a> {
    pub segment: &'a SegmentView,
    pub area: Rect,
    axis: &'a Axis,
    /// The column at which each block starts, and then the one at which the last ends.
    edges: Vec<u16>,
}

impl<'a> Bar<'a> {
    /// Each block gets at least a cell, which its neighbours give up.
    pub fn new(segment: &'a SegmentView, axis: &'a Axis, area: Rect) -> Self {
        let mut edges = vec![0_u16];
        for block in segment.mapped() {
            edges.push((axis.cell(block.end()).round() as u16).max(edges[edges.len() - 1].saturating_add(1)));
        }
        let mut most = area.width;
        for edge in edges.iter_mut().rev() {
            *edge = (*edge).min(most);
            most = edge.saturating_sub(1);
        }
        Self { segment, area, axis, edges }
    }

    pub fn column(&self, offset: u64) -> u16 {
        let blocks = self.segment.mapped();
        let index = blocks.partition_point(|block| block.end() <= offset);
        let natural = self.axis.cell(offset).round() as u16;
        match blocks.get(index) {
            Some(block) if block.offset == offset => self.edges[index],
            Some(_) => natural.clamp(self.edges[index], self.edges[index + 1]),
            None if offset == self.segment.extent() => self.edges[index],
            None => natural.clamp(self.edges[index], self.area.width),
        }
    }

    /// At least one.
    pub fn columns(&self, span: Span) -> Range<u16> {
        let start = self.column(span.offset).min(self.area.width - 1);
        start..self.column(span.offset.saturating_add(span.size)).max(start + 1)
    }

    pub fn part(&self, columns: Range<u16>) -> Rect {
        Rect { x: self.area.x + columns.start, width: columns.len() as u16, ..self.area }
    }

    /// One for each block that has any fold in it.
    fn breaks(&self) -> impl Iterator<Item = u16> {
        self.segment.mapped().iter().filter_map(|block| {
            let fold = self.axis.folds.iter().rfind(|fold| block.offset <= fold.start && fold.end <= block.end())?;
            Some((self.axis.cell(fold.end) - BREAK_FROM_END).round() as u16)
        })
    }

    /// The widest stretch of an area that has no break.
    fn room_for_words(&self, area: Rect) -> Rect {
        let breaks = self.breaks().map(|column| self.area.x + column).filter(|x| (area.x..area.right()).contains(x));
        let mut widest = Rect { width: 0, ..area };
        let mut start = area.x;
        for end in breaks.chain([area.right()]) {
            if end.saturating_sub(start) > widest.width {
                widest = Rect { x: start, width: end - start, ..area };
            }
            start = end + 1;
        }
        widest
    }

    /// Returns the blocks that were too narrow to name.
    pub fn draw(
        &self,
        canvas: &mut Canvas,
        fills: &[Fill],
        policy: &dyn Policy,
        workload: &Workload,
    ) -> Vec<BlockView> {
        let mut unnamed = Vec::new();
        for (index, (block, &fill)) in self.segment.mapped().iter().zip(fills).enumerate() {
            let mut area = self.part(self.edges[index]..self.edges[index + 1]);
            if block.state == State::Unmapped {
                let line = row(area, usize::from(area.height) / 2);
                canvas.put(line, &"┄".repeat(area.width.into()), canvas.theme.text(Paint::Dim));
                let room = self.room_for_words(line);
                if room.width >= 12 {
                    canvas.centred(room, "unmapped", canvas.theme.text(Paint::Dim));
                }
                continue;
            }
            fill.cover(canvas, area);
            // A free block's colour is its edge, and a line there would look like a tiny block.
            if index > 0 && area.width > 1 && (!fill.is_free() || fills[index - 1].is_free()) {
                border(canvas, Rect { width: 1, ..area }, fill);
                area = after(area, 1);
            }
            if !self.fill_in(canvas, block, area, fill, policy, workload) {
                unnamed.push(*block);
            }
        }
        for column in self.breaks() {
            for place in self.part(column..column + 1).positions() {
                canvas.cell(place.x, place.y, '≈', Style::new().bold());
            }
        }
        unnamed
    }

    /// Draws a block's words and its waste. Returns whether its name found room.
    fn fill_in(
        &self,
        canvas: &mut Canvas,
        block: &BlockView,
        area: Rect,
        fill: Fill,
        policy: &dyn Policy,
        workload: &Workload,
    ) -> bool {
        let room = self.room_for_words(area);
        let name = block_view_name(block, workload);
        let wastes = Waste::inside(block, policy);
        let wasted: u64 = wastes.iter().map(|&(_, bytes)| bytes).sum();
        let cells_of = |bytes: u64| (bytes as f64 / block.size as f64 * f64::from(area.width)).round() as u16;
        if cells_of(wasted) == 0 {
            let is_bare =
                block.state == State::Free && Waste::of(block.state, block.origin).is_none() && room.width < 12;
            let mut lines =
                if is_bare { vec![size_wordings(block.size)] } else { name_and_size(&name, block.size, room) };
            if block.state == State::Pending {
                lines.insert(usize::from(room.height > 1), vec!["pending".into()]);
            }
            let is_named = fill.label(canvas, room, &lines);
            if wasted > 0 && area.height > 1 {
                sliver(canvas, below(after(area, area.width - 1), 1), '▕', Paint::Waste, fill.paint);
            }
            return is_named;
        }

        // A thick block keeps a solid lid with its name, which shows that the waste is inside it.
        let lid = Rect { height: u16::from(area.height > 1), ..room };
        let mut asked = below(area, lid.height.into());
        // Any other block's border already shows that something is there.
        if cells_of(wasted) == area.width && area.x == self.area.x {
            sliver(canvas, Rect { width: 1, ..asked }, '▎', fill.paint, Paint::Ground);
            asked = after(asked, 1);
        }
        for &(waste, bytes) in wastes.iter().rev() {
            let part = after(asked, asked.width.saturating_sub(cells_of(bytes).max(1)));
            asked.width -= part.width;
            let texture = Fill {
                symbol: waste.texture(),
                paint: if fill.paint == Paint::Unlit { fill.paint } else { waste.paint() },
            };
            texture.cover(canvas, part);
            let sizes = size_wordings(bytes).into_iter().map(|size| format!("+{size}")).collect();
            texture.label(canvas, self.room_for_words(part), &[sizes, vec![waste.name().into()]]);
        }
        let asked = self.room_for_words(asked);
        if lid.is_empty() {
            return fill.label(canvas, asked, &name_and_size(&name, block.size - wasted, asked));
        }
        fill.label(canvas, asked, &[size_wordings(block.size - wasted)]);
        fill.label(canvas, lid, &name_and_size(&name, block.size, lid))
    }
}

fn border(canvas: &mut Canvas, area: Rect, fill: Fill) {
    if fill.is_solid() {
        sliver(canvas, area, '▎', Paint::OnSolid, fill.paint);
    } else if fill.is_free() {
        sliver(canvas, area, '▏', Paint::OnSolid, fill.paint);
    } else {
        sliver(canvas, area, '▏', fill.paint, Paint::Ground);
    }
}

fn sliver(canvas: &mut Canvas, area: Rect, symbol: char, paint: Paint, ground: Paint) {
    for place in area.positions() {
        canvas.cell(place.x, place.y, symbol, canvas.theme.on(paint, ground));
    }
}
