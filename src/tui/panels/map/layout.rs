//! Lays segments out in rows of cells, like words in a paragraph, at one scale.

use crate::heap::{Heap, SegmentId};
use crate::stage::{RunExtents, SegmentExtent};
use crate::tui::state::{Order, ordered_segments};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum MapDensity {
    /// Each segment starts a row, with a label.
    Rows,
    /// Several to a row, a cell apart, and each at least a cell.
    Packed,
    /// End to end, several to a cell if need be.
    Dense,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrangement {
    Best,
    /// In rows, however many that takes.
    List,
    /// Never in rows, so as to line up with another allocator's map.
    Unlabelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StripContent {
    Blocks(SegmentId),
    /// What the device has not handed out.
    Unreserved,
    /// A request that failed.
    Wanted,
}

/// A run of addresses that is drawn in one block: a segment, or one mapped run of an expandable one.
#[derive(Clone, Copy, Debug)]
pub struct Strip {
    pub content: StripContent,
    pub address: u64,
    pub size: u64,
    /// Whether unmapped addresses lie between it and the strip before.
    pub follows_hole: bool,
    /// How many idle bytes after it are left out.
    pub folded: u64,
    /// Its first cell, counted along the rows.
    pub at: f64,
}

impl Strip {
    pub fn new(content: StripContent, address: u64, size: u64) -> Self {
        Self { content, address, size, follows_hole: false, folded: 0, at: 0.0 }
    }
}

/// What is drawn of a segment, if the rest is long and no buffer ever lies there.
fn unfolded(reach: &SegmentExtent, extents: &RunExtents) -> u64 {
    let kept = reach.used.saturating_add(reach.used / 8).max(extents.usual_size.unwrap_or(1));
    if kept.saturating_mul(2) < reach.extent { kept } else { reach.extent }
}

/// Stand-ins for some of a lane's segments.
fn outlined_strips(extents: &RunExtents, keys: &[Option<u32>], may_fold: bool) -> Vec<Strip> {
    let reaches = keys.iter().filter_map(|key| extents.segments.get(key));
    let strip = |reach: &SegmentExtent| {
        let size = if may_fold { unfolded(reach, extents) } else { reach.extent };
        Strip { folded: reach.extent - size, ..Strip::new(StripContent::Unreserved, 0, size) }
    };
    reaches.map(strip).collect()
}

/// With an outline, idle ends are folded.
pub fn strips(heap: &Heap, order: Order, extents: Option<&RunExtents>) -> Vec<Strip> {
    let mut strips = Vec::new();
    for id in ordered_segments(heap, order) {
        for (index, run) in heap.mapped_runs(id).into_iter().enumerate() {
            let mut strip = Strip::new(StripContent::Blocks(id), run.start, run.end - run.start);
            if let Some(extents) = extents.filter(|_| !heap[id].is_expandable())
                && let Some(reach) = extents.reach(heap, id)
            {
                strip.folded = strip.size.saturating_sub(unfolded(reach, extents));
                strip.size -= strip.folded;
            }
            strips.push(Strip { follows_hole: index > 0, ..strip });
        }
    }
    strips
}

/// The cells that there are.
#[derive(Clone, Copy)]
pub struct CellArea {
    pub width: u16,
    /// The width that labels at the left would leave.
    pub beside_labels: u16,
    pub rows: u16,
}

pub struct MapLayout {
    pub strips: Vec<Strip>,
    pub density: MapDensity,
    pub width: u16,
    /// Bytes to a cell.
    pub scale: f64,
    pub rows: u64,
}

impl MapLayout {
    /// The roomiest tier and the finest scale at which the strips fit.
    /// With few blocks, a segment stays on one row; with many, it takes as many as there are.
    pub fn fit(strips: Vec<Strip>, room: CellArea, blocks: usize, arrangement: Arrangement) -> Self {
        let starts = strips.iter().filter(|strip| !strip.follows_hole).count() as u64;
        let total = strips.iter().map(|strip| strip.size as f64).sum::<f64>().max(1.0);
        let rows = u64::from(room.rows.max(1));
        let mut map_layout =
            Self { strips, density: MapDensity::Rows, width: room.beside_labels.max(1), scale: 1.0, rows: 0 };
        if arrangement == Arrangement::List {
            let largest = map_layout.strips.iter().map(|strip| strip.size).max().unwrap_or(0).max(1);
            map_layout.place(largest as f64 / f64::from(map_layout.width));
            return map_layout;
        }
        let wanted = starts.max((4 * blocks as u64).div_ceil(map_layout.width.into()).min(rows));
        if arrangement == Arrangement::Best && starts <= rows && map_layout.shrink_to(wanted, total) {
            return map_layout;
        }
        map_layout.density = MapDensity::Packed;
        map_layout.width = room.width.max(1);
        let cells = f64::from(map_layout.width) * rows as f64;
        // Rows that stand apart are easier to read, and worth half the detail while there is plenty.
        let is_airy = rows >= 4 && cells >= 24.0 * map_layout.strips.len() as f64 && cells >= 6.0 * blocks as f64;
        if 3.0 * (map_layout.strips.len() as f64) > cells
            || !map_layout.shrink_to(if is_airy { rows / 2 } else { rows }, total)
        {
            map_layout.density = MapDensity::Dense;
            map_layout.place(total / cells);
        }
        map_layout
    }

    /// With no strips yet, but with a tier and a scale that serve for the whole run, and so hold still.
    pub fn for_run(extents: &RunExtents, may_fold: bool, room: CellArea, arrangement: Arrangement) -> Self {
        let fit = |keys, arrangement| {
            Self::fit(outlined_strips(extents, keys, may_fold), room, extents.most_blocks, arrangement)
        };
        let crowded = fit(&extents.most_crowded, arrangement);
        let fullest = fit(
            &extents.fullest,
            if crowded.density == MapDensity::Rows { arrangement } else { Arrangement::Unlabelled },
        );
        let scale = crowded.scale.max(fullest.scale);
        let tighter = if crowded.density > fullest.density { crowded } else { fullest };
        Self { strips: Vec::new(), scale, ..tighter }
    }

    /// Finds the finest scale that takes at most `rows`, if any does.
    fn shrink_to(&mut self, rows: u64, total: f64) -> bool {
        let mut too_fine = total / f64::from(self.width) / (rows as f64 + 1.0);
        let mut enough = total;
        self.place(enough);
        if self.rows > rows {
            return false;
        }
        for _ in 0..24 {
            let middle = (too_fine * enough).sqrt();
            self.place(middle);
            if self.rows > rows {
                too_fine = middle;
            } else {
                enough = middle;
            }
        }
        self.place(enough);
        true
    }

    pub fn place(&mut self, scale: f64) {
        /// Keeps rounding from pushing an exact fit into the next cell.
        const SLACK: f64 = 1e-6;
        let width = f64::from(self.width);
        let mut at = 0.0_f64;
        let row_start = |at: f64| ((at - SLACK) / width).ceil().max(0.0) * width;
        for strip in &mut self.strips {
            let mut cells = strip.size as f64 / scale;
            if self.density != MapDensity::Dense {
                cells = cells.max(1.0);
                if strip.folded > 0 {
                    cells = (cells - SLACK).ceil() + 1.0;
                }
                let spaced = (at - SLACK).ceil() + 1.0;
                let would_break = spaced + cells > row_start(at) + SLACK && cells <= width + SLACK;
                let starts_row = if self.density == MapDensity::Rows { !strip.follows_hole } else { would_break };
                at = if starts_row { row_start(at) } else { spaced.min(row_start(at)) };
            }
            strip.at = at;
            at += cells;
        }
        self.scale = scale;
        self.rows = (row_start(at) / width) as u64;
    }

    /// How many bytes from an address on are drawn before a fold.
    pub fn drawn_from(&self, address: u64) -> u64 {
        let mut folded = self.strips.iter().filter(|strip| strip.folded > 0);
        let own = folded.find(|strip| (strip.address..=strip.address + strip.size).contains(&address));
        own.map_or(u64::MAX, |strip| strip.address + strip.size - address)
    }

    /// The cell, counted along the rows, at which an address is drawn. A strip's end counts as in it.
    pub fn locate(&self, address: u64) -> Option<f64> {
        let real = || {
            self.strips
                .iter()
                .filter(|strip| matches!(strip.content, StripContent::Blocks(_)) && strip.address <= address)
        };
        let strip = real()
            .find(|strip| address < strip.address + strip.size)
            .or_else(|| real().find(|strip| address == strip.address + strip.size))?;
        Some(strip.at + (address - strip.address) as f64 / self.scale)
    }
}
