//! Where an offset is drawn: on one scale for the whole run, but for long stretches, which are folded.

use std::ops::Range;

use crate::stage::{RunExtents, SegmentExtent};

/// With this many cells, a usual block needs no help from folds.
const ENOUGH_CELLS: f64 = 7.0;
/// And it has no use for more than this.
const PLENTY_CELLS: f64 = 14.0;
const MIN_FOLD_LENGTH: f64 = 14.0;
/// How many usual blocks long a stretch must be to be folded: if it is never used, and if it is.
const LONG_IF_IDLE: u64 = 12;
const LONG_IF_USED: u64 = 64;

#[derive(Clone, Copy)]
pub struct Scale {
    /// Bytes to a cell, outside folds.
    pub bytes: f64,
    pub width: u16,
    /// The size of a usual block, if anything is folded.
    usual: Option<u64>,
}

/// For one segment.
pub struct Axis {
    bytes: f64,
    pub folds: Vec<Range<u64>>,
    /// The cells of each fold.
    fold_cells: f64,
}

/// Stretches in which no block ever starts or ends.
fn long_stretches(reach: &SegmentExtent, usual: u64) -> Vec<Range<u64>> {
    let mut stretches = Vec::new();
    let mut start = 0;
    for end in reach.borders.iter().copied().chain([reach.extent]) {
        let least = usual.saturating_mul(if start >= reach.used { LONG_IF_IDLE } else { LONG_IF_USED });
        if end - start > least {
            stretches.push(start..end);
        }
        start = end;
    }
    stretches
}

fn length(stretches: &[Range<u64>]) -> u64 {
    stretches.iter().map(|stretch| stretch.end - stretch.start).sum()
}

impl Scale {
    /// One for all the outlines, so that equal bytes are equally long side by side.
    pub fn of(extents: &[&RunExtents], width: u16, may_fold: bool) -> Self {
        let cells = f64::from(width);
        let reaches = || extents.iter().flat_map(|extents| extents.segments.values());
        let longest = reaches().map(|reach| reach.extent).max().unwrap_or(0).max(1);
        // A request that fails is drawn too, and may be cut off only if it would dwarf the segments.
        let refused = extents.iter().map(|extents| extents.refused).filter(|&size| size / 2 <= longest).max();
        let true_scale = Self { bytes: longest.max(refused.unwrap_or(0)) as f64 / cells, width, usual: None };

        let usual = extents.iter().filter_map(|extents| extents.usual_size).min().unwrap_or(longest);
        if !may_fold || usual as f64 / true_scale.bytes >= ENOUGH_CELLS {
            return true_scale;
        }
        let mut bytes = usual as f64 / PLENTY_CELLS;
        for reach in reaches() {
            let stretches = long_stretches(reach, usual);
            let room = (cells - MIN_FOLD_LENGTH * stretches.len() as f64).max(0.0);
            let if_folded = if room > 0.0 { (reach.extent - length(&stretches)) as f64 / room } else { f64::MAX };
            bytes = bytes.max(if_folded.min(reach.extent as f64 / cells));
        }
        if bytes * 1.5 > true_scale.bytes { true_scale } else { Self { bytes, width, usual: Some(usual) } }
    }

    pub fn has_folds(self) -> bool {
        self.usual.is_some()
    }

    /// The folds share the cells that the rest leaves. A stretch that fits in its share is not folded after all.
    pub fn axis(self, reach: &SegmentExtent) -> Axis {
        let mut folds = self.usual.map(|usual| long_stretches(reach, usual)).unwrap_or_default();
        loop {
            let spare = f64::from(self.width) - (reach.extent - length(&folds)) as f64 / self.bytes;
            let fold_cells = spare / folds.len().max(1) as f64;
            let count = folds.len();
            folds.retain(|fold| (fold.end - fold.start) as f64 / self.bytes > fold_cells + 0.5);
            if folds.len() == count {
                return Axis { bytes: self.bytes, folds, fold_cells };
            }
        }
    }
}

impl Axis {
    pub fn cell(&self, offset: u64) -> f64 {
        let mut plain = offset;
        let mut cells = 0.0;
        for fold in self.folds.iter().take_while(|fold| fold.start < offset) {
            let within = offset.min(fold.end) - fold.start;
            plain -= within;
            cells += self.fold_cells * within as f64 / (fold.end - fold.start) as f64;
        }
        cells + plain as f64 / self.bytes
    }
}
