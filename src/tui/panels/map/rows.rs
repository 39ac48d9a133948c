//! Draws the rows of the map, with their labels and annotations.

use std::ops::Range;

use super::annotations::{Annotation, annotations};
use super::contents::{CellContents, WideBlock};
use super::labels;
use super::layout::StripContent;
use super::palette::Palette;
use crate::engine::Simulator;
use crate::stage::BlockView;
use crate::tui::draw::Paint;
use crate::tui::panels::Canvas;
use crate::tui::panels::marks::{MarkRow, MarkShape};
use crate::tui::panels::waste::Waste;
use crate::tui::state::{AppCommand, Session};

use super::grid::MapGrid;

impl MapGrid<'_> {
    pub fn draw(&self, canvas: &mut Canvas, session: &Session, lane: usize) {
        if self.count() == 0 || self.area.width < self.map_layout.width {
            return;
        }
        let shown = &session.run().lanes[lane];
        let sim = &shown.sim;
        let mut palette = Palette::new(session, lane);
        palette.has_annotations = self.pitch > self.thickness;
        let contents =
            CellContents::of(self.map_layout, shown.sorted_blocks(), &palette, self.first_cell(), self.count());
        for (index, cell) in contents.cells.iter().enumerate() {
            if let Some(glyph) = cell.glyph(canvas.theme, palette.free()) {
                self.fill(canvas, index, glyph.symbol, glyph.style);
            }
            if let Some(chief) = cell.chief {
                canvas.on_click(self.bar(index), AppCommand::pick_at(lane, sim.heap()[chief.block].address));
            }
        }
        let annotations = annotations(sim, &palette);
        for annotation in &annotations {
            let Some(symbol) = annotation.overprint else { continue };
            for cell in self.cells_of(annotation.address, annotation.size) {
                self.fill(canvas, cell, symbol, canvas.theme.text(annotation.paint));
            }
        }
        for wide in &contents.wide {
            let rest = WideBlock { cells: self.draw_waste(canvas, wide, sim), ..*wide };
            labels::of_block(canvas, self, &sim.heap()[wide.block], &rest, session.workload());
        }
        let picked = palette.picked.map(|block| StripContent::Blocks(sim.heap()[block].segment));
        let strips = labels::StripLabels { grid: self, sim, order: session.view().order, picked };
        for strip in &self.map_layout.strips {
            strips.label(canvas, strip);
        }
        if palette.has_annotations {
            self.annotate(canvas, &annotations);
        }
    }

    /// Gives a wide block's waste its texture. Returns the cells that are left for its label.
    fn draw_waste(&self, canvas: &mut Canvas, wide: &WideBlock, sim: &Simulator) -> Range<usize> {
        let block = &sim.heap()[wide.block];
        let mut cover = |cells: Range<usize>, waste: Waste| {
            for cell in cells {
                self.fill(canvas, cell, waste.texture(), canvas.theme.on(waste.paint(), Paint::Ground));
            }
        };
        if let Some(waste) = Waste::of(block.state, block.origin).filter(|_| !wide.look.is_emphasised()) {
            cover(wide.cells.clone(), waste);
        }
        let mut rest = wide.cells.clone();
        // Where a block runs off the screen, its end is not in sight.
        if rest.end < self.count() {
            for (waste, bytes) in Waste::inside(&BlockView::of(sim.heap(), wide.block), sim.policy()).into_iter().rev()
            {
                let start = rest.end.saturating_sub((bytes as f64 / self.map_layout.scale) as usize).max(rest.start);
                cover(start..rest.end, waste);
                rest.end = start;
            }
        }
        rest
    }

    /// The most important get the best places.
    fn annotate(&self, canvas: &mut Canvas, annotations: &[Annotation]) {
        let width = usize::from(self.map_layout.width);
        let mut rows: Vec<MarkRow> =
            (0..self.rows() as usize).map(|row| MarkRow::new(self.under(row * width))).collect();
        for annotation in annotations.iter().rev() {
            let cells = self.cells_of(annotation.address, annotation.size);
            let shape = if annotation.size == 0 {
                MarkShape::Point(annotation.symbol)
            } else {
                MarkShape::Line(annotation.symbol)
            };
            let mut labels = Vec::from_iter((!annotation.label.is_empty()).then(|| annotation.label.replace('_', " ")));
            let mut start = cells.start;
            while start < cells.end {
                let row = start / width;
                let end = cells.end.min((row + 1) * width);
                let columns = (start - row * width) as u16..(end - row * width) as u16;
                rows[row].draw(
                    canvas,
                    columns,
                    shape,
                    &std::mem::take(&mut labels),
                    canvas.theme.strong(annotation.paint),
                );
                start = end;
            }
        }
    }
}
