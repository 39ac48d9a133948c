//! What lies at the middle of each column and level. A frame reads each buffer once, and most of a long run's are too thin to show.

use std::ops::Range;

use super::window::{LEVELS, PackingWindow};
use crate::analysis::{Packing, PlacedBuffer};

/// Up to this many, a buffer that covers no middle still gets a dot. Beyond, the dots would hide the gaps.
const MAX_DOTTED: usize = 2000;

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
}

pub struct Raster {
    levels: usize,
    /// Column by column, each from the bottom.
    spots: Vec<RasterSpot>,
    /// The buffers that show, and are high enough for a label.
    pub tall: Vec<usize>,
}

impl Raster {
    /// Only what has begun by `last_position` is drawn. The `picked` buffer always shows.
    pub fn of(packing: &Packing, window: &PackingWindow, last_position: usize, picked: Option<usize>) -> Self {
        let levels = window.rows * LEVELS;
        let mut raster = Self { levels, spots: vec![RasterSpot::Outside; window.columns * levels], tall: Vec::new() };
        let begun = packing.placed_buffers.partition_point(|placed| placed.rectangle.from as usize <= last_position);
        for strip in &packing.strips {
            raster.fill(window.columns_of(strip), window.levels_of(strip), RasterSpot::Gap);
        }
        raster.lay(&packing.placed_buffers[..begun], window);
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
    fn lay(&mut self, placed_buffers: &[PlacedBuffer], window: &PackingWindow) {
        let mut next = 0;
        for column in 0..window.columns {
            let past_middle = window.first_position_past(column);
            while let Some(PlacedBuffer { rectangle, .. }) =
                placed_buffers.get(next).filter(|placed| placed.rectangle.from < past_middle)
            {
                let levels = if rectangle.to < past_middle { 0..0 } else { window.levels_of(rectangle) };
                if levels.len() >= LEVELS {
                    self.tall.push(next);
                }
                if !levels.is_empty() {
                    self.fill(window.columns_of(rectangle), levels, RasterSpot::Buffer(next as u32));
                }
                next += 1;
            }
        }
    }

    fn fill(&mut self, columns: Range<usize>, levels: Range<usize>, spot: RasterSpot) {
        for column in columns {
            self.spots[column * self.levels..][levels.clone()].fill(spot);
        }
    }

    /// The two spots that fill most of a cell, or one that `is_wanted` however thin. `row` counts from the bottom.
    pub fn split(&self, column: usize, row: usize, is_wanted: impl Fn(RasterSpot) -> bool) -> SplitCell {
        let cell = &self.spots[column * self.levels + row * LEVELS..][..LEVELS];
        let count = |spot: RasterSpot| cell.iter().filter(|&&own| own == spot).count();
        let first_of = |spot: RasterSpot| cell.iter().take_while(|&&own| own != spot).count();
        let spots = || cell.chunk_by(|a, b| a == b).map(|run| run[0]);
        let main = spots().max_by_key(|&spot| count(spot)).unwrap_or(cell[0]);
        let Some(other) = spots().filter(|&spot| spot != main).max_by_key(|&spot| (is_wanted(spot), count(spot)))
        else {
            return SplitCell { lower: main, upper: main, eighths: LEVELS };
        };
        // The lesser keeps its thickness, and moves to the nearer edge.
        if 2 * first_of(other) + count(other) < LEVELS {
            SplitCell { lower: other, upper: main, eighths: count(other) }
        } else {
            SplitCell { lower: main, upper: other, eighths: LEVELS - count(other) }
        }
    }
}
