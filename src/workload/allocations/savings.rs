//! How far an edit of some rows would lower the peak. No replay is needed for that, and no second table.

use std::ops::Range;

use super::{Allocation, Allocations};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowEdit {
    Drop,
    /// By a factor of at most 1.
    Scale(f64),
    /// It is freed before this step, if it lives that long.
    FreeBefore(usize),
}

/// The live bytes at each position of a part of the trace. A request that failed counts at its own.
pub struct LiveBytes {
    positions: Range<usize>,
    /// From the position before, or from nothing.
    changes: Vec<i64>,
}

impl LiveBytes {
    pub fn of(table: &Allocations, positions: Range<usize>, failed: Option<usize>) -> Self {
        let mut live = Self { changes: vec![0; positions.len() + 1], positions };
        for (index, row) in table.rows.iter().enumerate() {
            live.add(span(row, Some(index) == failed), row.size as i64);
        }
        live
    }

    #[inline]
    fn add(&mut self, span: Range<usize>, bytes: i64) {
        let [start, end] = [span.start, span.end]
            .map(|position| position.clamp(self.positions.start, self.positions.end) - self.positions.start);
        if start < end {
            self.changes[start] = self.changes[start].wrapping_add(bytes);
            self.changes[end] = self.changes[end].wrapping_sub(bytes);
        }
    }

    pub fn peak(&self) -> u64 {
        let (mut live, mut peak) = (0i64, 0);
        for &change in &self.changes {
            live = live.wrapping_add(change);
            peak = peak.max(live);
        }
        peak as u64
    }

    /// Each edit is of another row.
    pub fn peak_after(&mut self, table: &Allocations, edits: &[(usize, RowEdit)], failed: Option<usize>) -> u64 {
        let apply = |live: &mut Self, sign: i64| {
            for &(index, edit) in edits {
                let row = &table.rows[index];
                let span = span(row, Some(index) == failed);
                let (span, bytes) = match edit {
                    RowEdit::Drop => (span, row.size),
                    RowEdit::Scale(factor) => (span, (row.size as f64 * (1.0 - factor)) as u64),
                    RowEdit::FreeBefore(step) => (step.saturating_add(1).max(span.start + 1)..span.end, row.size),
                };
                live.add(span, sign * bytes as i64);
            }
        };
        apply(self, -1);
        let peak = self.peak();
        apply(self, 1);
        peak
    }
}

#[inline]
fn span(row: &Allocation, counts_though_failed: bool) -> Range<usize> {
    let live = row.live();
    live.start as usize..live.end as usize + usize::from(counts_though_failed && row.has_failed())
}
