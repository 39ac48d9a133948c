//! The bytes whose values the simulator does not know, since what wrote them was not computed.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Default)]
pub struct UnknownBytes {
    /// The end of each run, by its start. They never overlap.
    runs: BTreeMap<u64, u64>,
}

impl UnknownBytes {
    /// The runs that have any of these bytes, the highest first.
    fn overlapping(&self, bytes: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let below = self.runs.range(..bytes.end).rev().map(|(&start, &end)| start..end);
        below.take_while(|run| run.end > bytes.start && !bytes.is_empty())
    }

    pub fn has_any(&self, bytes: &Range<u64>) -> bool {
        self.overlapping(bytes).next().is_some()
    }

    pub fn add(&mut self, bytes: Range<u64>) {
        self.remove(&bytes);
        if !bytes.is_empty() {
            self.runs.insert(bytes.start, bytes.end);
        }
    }

    #[inline]
    pub fn remove(&mut self, bytes: &Range<u64>) {
        if self.runs.is_empty() {
            return;
        }
        for run in self.overlapping(bytes).collect::<Vec<_>>() {
            self.runs.remove(&run.start);
            let ends = [run.start..bytes.start, bytes.end..run.end];
            self.runs.extend(ends.into_iter().filter(|end| !end.is_empty()).map(|end| (end.start, end.end)));
        }
    }

    /// The bytes at `to` become as known as those at `from` are.
    pub fn copy(&mut self, from: u64, to: u64, size: u64) {
        let source = from..from + size;
        let moved = |run: Range<u64>| (run.start.max(from) - from + to, run.end.min(source.end) - from + to);
        let runs: Vec<_> = self.overlapping(&source).map(moved).collect();
        self.remove(&(to..to + size));
        self.runs.extend(runs);
    }

    pub fn footprint(&self) -> u64 {
        32 * self.runs.len() as u64
    }
}
