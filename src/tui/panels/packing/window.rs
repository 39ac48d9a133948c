//! The part of a packing that is in sight, and how it maps to columns and rows.

use std::ops::Range;

use crate::analysis::Rectangle;
use crate::tui::state::TimeAxis;

/// A cell is this many levels high, since a block character can end at any eighth.
pub const LEVELS: usize = 8;

pub struct PackingWindow<'a> {
    pub clock: &'a TimeAxis,
    pub columns: usize,
    pub rows: usize,
    start: f64,
    columns_per_time: f64,
    bottom: f64,
    bytes_per_row: f64,
    cursor: Option<PackingCursor>,
}

/// Its column shows this very position, and not the one at the column's middle, so that it agrees with the figures.
#[derive(Clone, Copy)]
struct PackingCursor {
    position: usize,
    column: usize,
}

/// What to show along one axis.
pub struct Zoom {
    pub centre: f64,
    /// Each halves what is shown.
    pub steps: u32,
}

impl Zoom {
    /// Of all from 0 to `whole`. It moves by quarters of itself, so that the picture mostly holds still.
    fn range(&self, whole: f64) -> Range<f64> {
        let length = whole / 2f64.powi(self.steps as i32);
        let quarter = length / 4.0;
        let start = (((self.centre - length / 2.0) / quarter).round() * quarter).clamp(0.0, whole - length);
        start..start + length
    }
}

/// The cells whose middles lie in a range.
#[inline]
fn covered(range: Range<f64>, count: usize) -> Range<usize> {
    ((range.start + 0.5) as usize).min(count)..((range.end + 0.5) as usize).min(count)
}

impl<'a> PackingWindow<'a> {
    /// The scale is stretched a little, to put `bound` exactly between two rows.
    pub fn new(
        clock: &'a TimeAxis,
        columns: usize,
        rows: usize,
        time: Zoom,
        address: Zoom,
        height: u64,
        bound: u64,
    ) -> Self {
        let times = time.range(clock.end());
        let bytes = address.range(height.max(bound).max(1) as f64);
        let mut bytes_per_row = (bytes.end - bytes.start) / rows as f64;
        let to_bound = bound as f64 - bytes.start;
        let rows_below = (to_bound / bytes_per_row).floor().min(rows as f64 - 1.0);
        if rows_below >= 2.0 && bound as f64 <= bytes.end {
            bytes_per_row = to_bound / rows_below;
        }
        let columns_per_time = columns as f64 / (times.end - times.start);
        Self {
            clock,
            columns,
            rows,
            start: times.start,
            columns_per_time,
            bottom: bytes.start,
            bytes_per_row,
            cursor: None,
        }
    }

    pub fn with_cursor(self, position: usize) -> Self {
        let column = (self.column_of(position).round() as usize).min(self.columns - 1);
        Self { cursor: Some(PackingCursor { position, column }), ..self }
    }

    pub fn cursor_column(&self) -> Option<usize> {
        self.cursor.map(|cursor| cursor.column)
    }

    /// How many columns show a moment before a position.
    #[inline]
    fn columns_before(&self, position: usize) -> usize {
        let by_middles = ((self.column_of(position) + 0.5) as usize).min(self.columns);
        match self.cursor {
            Some(cursor) if position <= cursor.position => by_middles.min(cursor.column),
            Some(cursor) => by_middles.max(cursor.column + 1),
            None => by_middles,
        }
    }

    #[inline]
    pub fn column_of(&self, position: usize) -> f64 {
        (self.clock.time(position) - self.start) * self.columns_per_time
    }

    /// The first position that lies past the moment that a column shows.
    pub fn first_position_past(&self, column: usize) -> u32 {
        let mut unsure = self.clock.positions();
        while !unsure.is_empty() {
            let position = unsure.start.midpoint(unsure.end);
            if self.columns_before(position) <= column {
                unsure.start = position + 1;
            } else {
                unsure.end = position;
            }
        }
        unsure.start as u32
    }

    pub fn time_at(&self, column: f64) -> f64 {
        self.start + column / self.columns_per_time
    }

    pub fn column_at(&self, time: f64) -> f64 {
        (time - self.start) * self.columns_per_time
    }

    /// Up from the bottom.
    #[inline]
    pub fn row_of(&self, bytes: u64) -> f64 {
        (bytes as f64 - self.bottom) / self.bytes_per_row
    }

    pub fn bytes_at(&self, row: usize) -> u64 {
        (self.bottom + row as f64 * self.bytes_per_row).round() as u64
    }

    #[inline]
    pub fn columns_of(&self, rectangle: &Rectangle) -> Range<usize> {
        self.columns_before(rectangle.from as usize)..self.columns_before(rectangle.to as usize)
    }

    #[inline]
    pub fn levels_of(&self, rectangle: &Rectangle) -> Range<usize> {
        let level = |bytes: u64| self.row_of(bytes) * LEVELS as f64;
        covered(level(rectangle.low)..level(rectangle.low + rectangle.size), self.rows * LEVELS)
    }

    /// Those that it reaches into at all.
    #[inline]
    pub fn rows_of(&self, rectangle: &Rectangle) -> Range<usize> {
        let (low, high) = (self.row_of(rectangle.low), self.row_of(rectangle.low + rectangle.size));
        // `ceil` would be a library call, for each of a million rectangles.
        let end = high as u16 as usize + usize::from(high > f64::from(high as u16));
        (low as u16 as usize).min(self.rows)..end.min(self.rows)
    }

    /// Its columns and its levels, but at least one of each if any of it is in sight.
    pub fn at_least_a_dot(&self, rectangle: &Rectangle) -> Option<(Range<usize>, Range<usize>)> {
        let widened = |cells: Range<usize>, middle: f64, count: usize| match cells.is_empty() {
            true => (0.0..count as f64).contains(&middle).then(|| middle as usize..middle as usize + 1),
            false => Some(cells),
        };
        let column = self.column_of(rectangle.from as usize).midpoint(self.column_of(rectangle.to as usize));
        let level = self.row_of(rectangle.low + rectangle.size / 2) * LEVELS as f64;
        widened(self.columns_of(rectangle), column, self.columns).zip(widened(
            self.levels_of(rectangle),
            level,
            self.rows * LEVELS,
        ))
    }
}
