//! What lies at the middle of each column and level. A frame reads each buffer once, and most of a long run's are too thin to show.

use std::ops::Range;

use super::gaps::GapShares;
use super::window::{LEVELS, PackingWindow};
use crate::analysis::{Packing, PlacedBuffer};

/// Up to this many, a buffer that covers no middle still gets a dot. Beyond, the dots would hide the gaps.
const MAX_DOTTED: usize = 2000;

/// Fewer eighths than this are only what rounding leaves of a sum.
const NO_GAP: f64 = 1e-6;
/// A cell that is right in itself is left alone until this many eighths are owed, so that rectangles keep straight edges.
const MAX_DRIFT: f64 = 3.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RasterSpot {
    Outside,
    /// In a strip, and in no buffer.
    Gap,
    Buffer(u32),
    Clash,
}

/// As one character can show it: `lower` for some eighths, and `upper` above.
pub struct SplitCell {
    pub lower: RasterSpot,
    pub upper: RasterSpot,
    pub eighths: usize,
}

impl SplitCell {
    pub fn main(&self) -> RasterSpot {
        if self.eighths * 2 >= LEVELS { self.lower } else { self.upper }
    }

    fn whole(spot: RasterSpot) -> Self {
        Self { lower: spot, upper: spot, eighths: LEVELS }
    }

    fn gap_eighths(&self) -> usize {
        let lower = if self.lower == RasterSpot::Gap { self.eighths } else { 0 };
        let upper = if self.upper == RasterSpot::Gap { LEVELS - self.eighths } else { 0 };
        lower + upper
    }

    /// Some eighths of a gap, on the side where this cell has one, and `rest` in the others.
    fn with_gap(&self, eighths: usize, rest: RasterSpot) -> Self {
        match eighths {
            0 => Self::whole(rest),
            LEVELS => Self::whole(RasterSpot::Gap),
            _ if self.lower == RasterSpot::Gap && self.upper != RasterSpot::Gap || rest == RasterSpot::Outside => {
                Self { lower: RasterSpot::Gap, upper: rest, eighths }
            }
            _ => Self { lower: rest, upper: RasterSpot::Gap, eighths: LEVELS - eighths },
        }
    }
}

/// A buffer, and where it ends.
#[derive(Clone, Copy, Default)]
struct LongestLived {
    index: Option<u32>,
    to: u32,
}

pub struct Raster {
    levels: usize,
    /// Column by column, each from the bottom.
    spots: Vec<RasterSpot>,
    /// For each cell, in the same order, how many eighths of it are truly a gap.
    gaps: Vec<f64>,
    /// Likewise, one of the buffers that it has, however thin.
    any_buffer: Vec<Option<u32>>,
    /// The buffers that show, and are high enough for a label.
    pub tall: Vec<usize>,
}

impl Raster {
    /// Only what has begun by `last_position` is drawn. The `picked` buffer always shows.
    pub fn of(packing: &Packing, window: &PackingWindow, last_position: usize, picked: Option<usize>) -> Self {
        let levels = window.rows * LEVELS;
        let spots = vec![RasterSpot::Outside; window.columns * levels];
        let mut raster = Self { levels, spots, gaps: Vec::new(), any_buffer: Vec::new(), tall: Vec::new() };
        let mut gaps = GapShares::new(window);
        let begun = packing.placed_buffers.partition_point(|placed| placed.rectangle.from as usize <= last_position);
        for strip in &packing.strips {
            raster.fill(window.columns_of(strip), window.levels_of(strip), RasterSpot::Gap);
            gaps.add_strip(strip, window);
        }
        raster.lay(&packing.placed_buffers[..begun], window, &mut gaps);
        raster.gaps = gaps.eighths();
        let dotted = if begun <= MAX_DOTTED { 0..begun } else { 0..0 };
        for index in dotted.chain(picked) {
            let rectangle = &packing.placed_buffers[index].rectangle;
            let is_hidden = window.columns_of(rectangle).is_empty() || window.levels_of(rectangle).is_empty();
            if let Some((columns, levels)) = window.at_least_a_dot(rectangle).filter(|_| is_hidden) {
                raster.fill(columns, levels, RasterSpot::Buffer(index as u32));
            }
        }
        for (columns, levels) in packing.clashes.iter().filter_map(|clash| window.at_least_a_dot(clash)) {
            raster.fill(columns, levels, RasterSpot::Clash);
        }
        raster
    }

    /// Tiles come in order of their beginnings, so one comparison passes over each that ends before the next middle.
    fn lay(&mut self, placed_buffers: &[PlacedBuffer], window: &PackingWindow, gaps: &mut GapShares) {
        // In each row, the buffer so far that ends last. If the row has any at a moment, it has this one.
        let mut longest_lived = vec![LongestLived::default(); window.rows];
        let mut next = 0;
        for column in 0..window.columns {
            let past_middle = window.first_position_past(column);
            while let Some(PlacedBuffer { rectangle, .. }) =
                placed_buffers.get(next).filter(|placed| placed.rectangle.from < past_middle)
            {
                if rectangle.to >= past_middle {
                    let (columns, levels) = (window.columns_of(rectangle), window.levels_of(rectangle));
                    gaps.add_buffer(rectangle, columns.clone(), window);
                    for longest in &mut longest_lived[window.rows_of(rectangle)] {
                        if longest.to < rectangle.to {
                            *longest = LongestLived { index: Some(next as u32), to: rectangle.to };
                        }
                    }
                    if levels.len() >= LEVELS {
                        self.tall.push(next);
                    }
                    if !levels.is_empty() {
                        self.fill(columns, levels, RasterSpot::Buffer(next as u32));
                    }
                }
                next += 1;
            }
            let live = longest_lived.iter().map(|longest| longest.index.filter(|_| longest.to >= past_middle));
            self.any_buffer.extend(live);
        }
    }

    fn fill(&mut self, columns: Range<usize>, levels: Range<usize>, spot: RasterSpot) {
        for column in columns {
            self.spots[column * self.levels..][levels.clone()].fill(spot);
        }
    }

    /// A column's cells, from the bottom. What one cell draws too much or too little of the gaps, a later one makes up for.
    /// With `has_eighths` off, each is all one spot.
    pub fn cells(&self, column: usize, has_eighths: bool, is_wanted: impl Fn(RasterSpot) -> bool) -> Vec<SplitCell> {
        let rows = self.levels / LEVELS;
        let grain = if has_eighths { 1.0 } else { LEVELS as f64 };
        let mut cells = Vec::new();
        let mut owed = 0.0;
        for row in 0..rows {
            let mut cell = self.split(column, row, &is_wanted);
            if !has_eighths {
                cell = SplitCell::whole(cell.main());
            }
            let gap = self.gaps[column * rows + row];
            owed += gap;
            let drawn = cell.gap_eighths() as f64;
            let is_off = (gap - drawn).abs() >= grain || (owed - drawn).abs() >= grain.max(MAX_DRIFT);
            if is_off && gap > NO_GAP && !is_wanted(cell.lower) && !is_wanted(cell.upper) {
                let seen = [cell.main(), cell.lower, cell.upper].into_iter().find(|&spot| spot != RasterSpot::Gap);
                // A cell that is all gap stays so.
                if let Some(rest) = seen.or(self.any_buffer[column * rows + row].map(RasterSpot::Buffer)) {
                    let most = if has_eighths && seen.is_some() { LEVELS - 1 } else { LEVELS };
                    cell = cell.with_gap((((owed / grain).round() * grain) as usize).min(most), rest);
                }
            }
            owed -= cell.gap_eighths() as f64;
            cells.push(cell);
        }
        cells
    }

    /// The two spots that fill most of a cell, or one that `is_wanted` however thin. `row` counts from the bottom.
    fn split(&self, column: usize, row: usize, is_wanted: impl Fn(RasterSpot) -> bool) -> SplitCell {
        let cell = &self.spots[column * self.levels + row * LEVELS..][..LEVELS];
        let count = |spot: RasterSpot| cell.iter().filter(|&&own| own == spot).count();
        let first_of = |spot: RasterSpot| cell.iter().take_while(|&&own| own != spot).count();
        let spots = || cell.chunk_by(|a, b| a == b).map(|run| run[0]);
        let main = spots().max_by_key(|&spot| count(spot)).unwrap_or(cell[0]);
        let Some(other) = spots().filter(|&spot| spot != main).max_by_key(|&spot| (is_wanted(spot), count(spot)))
        else {
            return SplitCell::whole(main);
        };
        // The lesser keeps its thickness, and moves to the nearer edge.
        if 2 * first_of(other) + count(other) < LEVELS {
            SplitCell { lower: other, upper: main, eighths: count(other) }
        } else {
            SplitCell { lower: main, upper: other, eighths: LEVELS - count(other) }
        }
    }
}
