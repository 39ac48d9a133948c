//! Where the visible cells of one allocator's flow are on screen, and their bars.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::annotations::{Annotation, annotations};
use super::flow::{Content, Flow};
use super::labels;
use super::palette::Palette;
use super::survey::{Survey, Wide};
use crate::engine::Machine;
use crate::stage::Piece;
use crate::tui::draw::Paint;
use crate::tui::panels::Canvas;
use crate::tui::panels::marks::{MarkRow, Shape};
use crate::tui::panels::waste::Waste;
use crate::tui::state::{Command, Session};

const THICKEST: u16 = 11;

/// The width of the labels to the left of the bars.
pub fn gutter(width: u16, is_list: bool) -> u16 {
    match (width, is_list) {
        (..30, _) => 0,
        (_, true) => 30.min(width - 12),
        (..44, _) => 5,
        (..100, _) => 14,
        _ => 16,
    }
}

pub struct Sheet<'a> {
    pub flow: &'a Flow,
    pub area: Rect,
    /// Screen rows for each row of the flow.
    pub pitch: u16,
    /// How many of them are the bar. The next is for annotations, and the one after it for a ruler.
    pub thickness: u16,
    first_row: u64,
}

impl<'a> Sheet<'a> {
    pub fn new(flow: &'a Flow, area: Rect) -> Self {
        let pitch = (u64::from(area.height) / flow.rows.max(1)).clamp(1, u64::from(THICKEST) + 3) as u16;
        let thickness = match pitch {
            ..=2 => 1,
            3..=4 => pitch - 1,
            _ => (pitch - 2).min(THICKEST),
        };
        Self { flow, area, pitch, thickness, first_row: 0 }
    }

    pub fn rows(&self) -> u64 {
        (self.area.height / self.pitch).into()
    }

    /// Scrolls to a row, and then as far as it takes to show an address.
    pub fn scroll(&mut self, mut row: u64, address: Option<u64>) -> u64 {
        let wanted =
            address.and_then(|address| self.flow.locate(address)).map(|cell| cell as u64 / u64::from(self.flow.width));
        if let Some(wanted) = wanted.filter(|wanted| !(row..row.saturating_add(self.rows())).contains(wanted)) {
            row = wanted.saturating_sub(self.rows() / 2);
        }
        self.first_row = row.min(self.flow.rows.saturating_sub(self.rows()));
        self.first_row
    }

    pub fn first_cell(&self) -> f64 {
        self.first_row as f64 * f64::from(self.flow.width)
    }

    pub fn count(&self) -> usize {
        self.rows() as usize * usize::from(self.flow.width)
    }

    /// The top of a visible cell's bar, and from there to the end of its row.
    pub fn spot(&self, cell: usize) -> Rect {
        let row = (cell / usize::from(self.flow.width)) as u16;
        let column = (cell % usize::from(self.flow.width)) as u16;
        let x = self.area.right().saturating_sub(self.flow.width) + column;
        Rect { x, y: self.area.y + row * self.pitch, width: self.flow.width - column, height: 1 }
    }

    /// The visible cells of some bytes. There is at least one, if any is visible.
    fn cells_of(&self, address: u64, size: u64) -> Range<usize> {
        let Some(at) = self.flow.locate(address) else { return 0..0 };
        let size = size.min(self.flow.drawn_from(address));
        let is_at_end = size == 0 && self.flow.locate(address.saturating_add(1)).is_none() && at > 0.0;
        let start = (at - self.first_cell() + if is_at_end { -1e-3 } else { 1e-6 }).floor();
        let end = (at - self.first_cell() + size as f64 / self.flow.scale - 1e-6).ceil().max(start + 1.0);
        let clip = |cell: f64| cell.clamp(0.0, self.count() as f64) as usize;
        clip(start)..clip(end)
    }

    pub fn draw(&self, canvas: &mut Canvas, session: &Session, lane: usize) {
        if self.count() == 0 || self.area.width < self.flow.width {
            return;
        }
        let shown = &session.run().lanes[lane];
        let machine = &shown.machine;
        let mut palette = Palette::new(session, lane);
        palette.has_annotations = self.pitch > self.thickness;
        let survey = Survey::of(self.flow, shown.chart(), &palette, self.first_cell(), self.count());
        for (index, cell) in survey.cells.iter().enumerate() {
            if let Some(glyph) = cell.glyph(canvas.theme) {
                self.fill(canvas, index, glyph.symbol, glyph.style);
            }
            if let Some(chief) = cell.chief {
                canvas.on_click(self.bar(index), Command::pick_at(lane, machine.heap()[chief.block].address));
            }
        }
        let annotations = annotations(machine, &palette);
        for annotation in &annotations {
            let Some(symbol) = annotation.overprint else { continue };
            for cell in self.cells_of(annotation.address, annotation.size) {
                self.fill(canvas, cell, symbol, canvas.theme.text(annotation.paint));
            }
        }
        for wide in &survey.wide {
            let rest = Wide { cells: self.draw_waste(canvas, wide, machine), ..*wide };
            labels::of_block(canvas, self, &machine.heap()[wide.block], &rest, session.workload());
        }
        let picked = palette.picked.map(|block| Content::Blocks(machine.heap()[block].segment));
        let strips = labels::Strips { sheet: self, machine, order: session.view().order, picked };
        for strip in &self.flow.strips {
            strips.label(canvas, strip);
        }
        if palette.has_annotations {
            self.annotate(canvas, &annotations);
        }
    }

    /// Gives a wide block's waste its texture. Returns the cells that are left for its label.
    fn draw_waste(&self, canvas: &mut Canvas, wide: &Wide, machine: &Machine) -> Range<usize> {
        let block = &machine.heap()[wide.block];
        let mut cover = |cells: Range<usize>, waste: Waste| {
            for cell in cells {
                self.fill(canvas, cell, waste.texture(), canvas.theme.on(waste.paint(), Paint::FreeGround));
            }
        };
        if let Some(waste) = Waste::of(block.state, block.origin).filter(|_| !wide.look.is_emphasised()) {
            cover(wide.cells.clone(), waste);
        }
        let mut rest = wide.cells.clone();
        // Where a block runs off the screen, its end is not in sight.
        if rest.end < self.count() {
            for (waste, bytes) in
                Waste::inside(&Piece::of(machine.heap(), wide.block), machine.policy()).into_iter().rev()
            {
                let start = rest.end.saturating_sub((bytes as f64 / self.flow.scale) as usize).max(rest.start);
                cover(start..rest.end, waste);
                rest.end = start;
            }
        }
        rest
    }

    /// A visible cell's bar, top to bottom.
    fn bar(&self, cell: usize) -> Rect {
        Rect { width: 1, height: self.thickness, ..self.spot(cell) }
    }

    pub fn fill(&self, canvas: &mut Canvas, cell: usize, symbol: char, style: Style) {
        for place in self.bar(cell).positions() {
            canvas.cell(place.x, place.y, symbol, style);
        }
    }

    /// From under a visible cell's bar to the end of its row.
    fn under(&self, cell: usize) -> Rect {
        let spot = self.spot(cell);
        Rect { y: spot.y + self.thickness, ..spot }
    }

    /// The most important get the best places.
    fn annotate(&self, canvas: &mut Canvas, annotations: &[Annotation]) {
        let width = usize::from(self.flow.width);
        let mut rows: Vec<MarkRow> =
            (0..self.rows() as usize).map(|row| MarkRow::new(self.under(row * width))).collect();
        for annotation in annotations.iter().rev() {
            let cells = self.cells_of(annotation.address, annotation.size);
            let shape =
                if annotation.size == 0 { Shape::Point(annotation.symbol) } else { Shape::Line(annotation.symbol) };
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
