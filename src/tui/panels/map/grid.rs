//! Where the visible cells of one allocator's flow are on screen, and their bars.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::layout::MapLayout;
use crate::tui::panels::Canvas;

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

pub struct MapGrid<'a> {
    pub map_layout: &'a MapLayout,
    pub area: Rect,
    /// Screen rows for each row of the layout.
    pub pitch: u16,
    /// How many of them are the bar. The next is for annotations, and the one after it for a ruler.
    pub thickness: u16,
    pub first_row: u64,
}

impl<'a> MapGrid<'a> {
    pub fn new(map_layout: &'a MapLayout, area: Rect) -> Self {
        let pitch = (u64::from(area.height) / map_layout.rows.max(1)).clamp(1, u64::from(THICKEST) + 3) as u16;
        let thickness = match pitch {
            ..=2 => 1,
            3..=4 => pitch - 1,
            _ => (pitch - 2).min(THICKEST),
        };
        Self { map_layout, area, pitch, thickness, first_row: 0 }
    }

    pub fn rows(&self) -> u64 {
        (self.area.height / self.pitch).into()
    }

    /// Scrolls to a row, and then as far as it takes to show an address.
    pub fn scroll(&mut self, mut row: u64, address: Option<u64>) -> u64 {
        let wanted = address
            .and_then(|address| self.map_layout.locate(address))
            .map(|cell| cell as u64 / u64::from(self.map_layout.width));
        if let Some(wanted) = wanted.filter(|wanted| !(row..row.saturating_add(self.rows())).contains(wanted)) {
            row = wanted.saturating_sub(self.rows() / 2);
        }
        self.first_row = row.min(self.map_layout.rows.saturating_sub(self.rows()));
        self.first_row
    }

    pub fn first_cell(&self) -> f64 {
        self.first_row as f64 * f64::from(self.map_layout.width)
    }

    pub fn count(&self) -> usize {
        self.rows() as usize * usize::from(self.map_layout.width)
    }

    /// The top of a visible cell's bar, and from there to the end of its row.
    pub fn spot(&self, cell: usize) -> Rect {
        let row = (cell / usize::from(self.map_layout.width)) as u16;
        let column = (cell % usize::from(self.map_layout.width)) as u16;
        let x = self.area.right().saturating_sub(self.map_layout.width) + column;
        Rect { x, y: self.area.y + row * self.pitch, width: self.map_layout.width - column, height: 1 }
    }

    /// The visible cells of some bytes. There is at least one, if any is visible.
    pub fn cells_of(&self, address: u64, size: u64) -> Range<usize> {
        let Some(at) = self.map_layout.locate(address) else { return 0..0 };
        let size = size.min(self.map_layout.drawn_from(address));
        let is_at_end = size == 0 && self.map_layout.locate(address.saturating_add(1)).is_none() && at > 0.0;
        let start = (at - self.first_cell() + if is_at_end { -1e-3 } else { 1e-6 }).floor();
        let end = (at - self.first_cell() + size as f64 / self.map_layout.scale - 1e-6).ceil().max(start + 1.0);
        let clip = |cell: f64| cell.clamp(0.0, self.count() as f64) as usize;
        clip(start)..clip(end)
    }

    /// A visible cell's bar, top to bottom.
    pub fn bar(&self, cell: usize) -> Rect {
        Rect { width: 1, height: self.thickness, ..self.spot(cell) }
    }

    pub fn fill(&self, canvas: &mut Canvas, cell: usize, symbol: char, style: Style) {
        for place in self.bar(cell).positions() {
            canvas.cell(place.x, place.y, symbol, style);
        }
    }

    /// From under a visible cell's bar to the end of its row.
    pub fn under(&self, cell: usize) -> Rect {
        let spot = self.spot(cell);
        Rect { y: spot.y + self.thickness, ..spot }
    }
}
