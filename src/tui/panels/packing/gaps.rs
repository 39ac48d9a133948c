//! How much of each cell is truly a gap.
//!
//! The raster looks only at the middle of each level. Segments of one size can put all those middles in their gaps, or none,
//! so these sums are what its cells are corrected by.

use std::ops::Range;

use super::window::{LEVELS, PackingWindow};
use crate::analysis::Rectangle;

pub struct GapShares {
    rows: usize,
    /// Column by column, each from the bottom: how many eighths more the cell has than the one to its left.
    changes: Vec<f64>,
}

impl GapShares {
    pub fn new(window: &PackingWindow) -> Self {
        Self { rows: window.rows, changes: vec![0.0; (window.columns + 1) * window.rows] }
    }

    pub fn add_strip(&mut self, strip: &Rectangle, window: &PackingWindow) {
        self.add(strip, window.columns_of(strip), window, 1.0);
    }

    #[inline]
    pub fn add_buffer(&mut self, buffer: &Rectangle, columns: Range<usize>, window: &PackingWindow) {
        self.add(buffer, columns, window, -1.0);
    }

    #[inline]
    fn add(&mut self, rectangle: &Rectangle, columns: Range<usize>, window: &PackingWindow, sign: f64) {
        let (low, high) = (window.row_of(rectangle.low), window.row_of(rectangle.low + rectangle.size));
        for row in window.rows_of(rectangle) {
            let eighths = sign * (high.min(row as f64 + 1.0) - low.max(row as f64)) * LEVELS as f64;
            self.changes[columns.start * self.rows + row] += eighths;
            self.changes[columns.end * self.rows + row] -= eighths;
        }
    }

    /// The eighths of each cell, column by column, each from the bottom.
    pub fn eighths(mut self) -> Vec<f64> {
        for cell in self.rows..self.changes.len() {
            self.changes[cell] += self.changes[cell - self.rows];
        }
        self.changes
    }
}
