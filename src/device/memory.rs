//! The simulated device's bytes. Only pages that were written exist, and copies share them until one writes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::to_floats;
use super::unknown::UnknownBytes;
use crate::base::MIB;
use crate::workload::FLOAT;

const PAGE: u64 = 16 << 10;
/// The most host memory that one simulated device takes.
pub const MAX_WRITTEN: u64 = 256 * MIB;

#[derive(Clone, Default)]
pub struct DeviceMemory {
    pages: BTreeMap<u64, Arc<[u8; PAGE as usize]>>,
    /// These keep what they had in `pages`, as they do on a real card, where the kernel is not run either.
    unknown: UnknownBytes,
}

fn pages_of(bytes: &Range<u64>) -> Range<u64> {
    if bytes.is_empty() { 0..0 } else { bytes.start / PAGE..bytes.end.div_ceil(PAGE) }
}

/// The part of a page that lies in some bytes.
struct PageOverlap {
    address: u64,
    /// As indices into the page.
    within: Range<usize>,
}

fn overlap(page: u64, bytes: &Range<u64>) -> PageOverlap {
    let start = bytes.start.max(page * PAGE);
    let end = bytes.end.min((page + 1) * PAGE);
    PageOverlap { address: start, within: (start - page * PAGE) as usize..(end - page * PAGE) as usize }
}

impl DeviceMemory {
    pub fn footprint(&self) -> u64 {
        self.pages.len() as u64 * PAGE + self.unknown.footprint()
    }

    /// Whether all these ranges can be written within [`MAX_WRITTEN`].
    pub fn has_room(&self, ranges: &[Range<u64>]) -> bool {
        let mut runs: Vec<_> = ranges.iter().map(pages_of).collect();
        runs.sort_by_key(|run| run.start);
        let mut end = 0;
        let mut added = 0;
        for run in runs {
            let new = run.start.max(end)..run.end.max(end);
            added += new.end - new.start - self.pages.range(new.clone()).count() as u64;
            end = new.end;
        }
        self.pages.len() as u64 + added <= MAX_WRITTEN / PAGE
    }

    /// The runs of `bytes` that may differ from zero.
    pub fn written(&self, bytes: Range<u64>) -> impl Iterator<Item = (u64, &[u8])> {
        self.pages.range(pages_of(&bytes)).map(move |(&page, content)| {
            let PageOverlap { address, within } = overlap(page, &bytes);
            (address, &content[within])
        })
    }

    pub fn read(&self, address: u64, size: u64) -> Vec<u8> {
        let mut bytes = vec![0; size as usize];
        for (start, run) in self.written(address..address + size) {
            bytes[(start - address) as usize..][..run.len()].copy_from_slice(run);
        }
        bytes
    }

    /// A float with an unknown byte is `None`.
    pub fn values(&self, address: u64, count: u64) -> Vec<Option<f32>> {
        let floats = (address..).step_by(FLOAT as usize).zip(to_floats(&self.read(address, count * FLOAT)));
        floats.map(|(at, value)| self.is_known(at..at + FLOAT).then_some(value)).collect()
    }

    pub fn is_known(&self, bytes: Range<u64>) -> bool {
        !self.unknown.has_any(&bytes)
    }

    pub(super) fn make_unknown(&mut self, bytes: Range<u64>) {
        self.unknown.add(bytes);
    }

    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) {
        let range = address..address + bytes.len() as u64;
        self.unknown.remove(&range);
        for page in pages_of(&range) {
            let PageOverlap { address: start, within } = overlap(page, &range);
            let content = self.pages.entry(page).or_insert_with(|| Arc::new([0; PAGE as usize]));
            let source = &bytes[(start - address) as usize..][..within.len()];
            Arc::make_mut(content)[within].copy_from_slice(source);
        }
    }

    /// Repeats four bytes from `address`, which is a multiple of four. The pages that it covers whole are one page, shared.
    pub(super) fn fill(&mut self, address: u64, size: u64, pattern: [u8; 4]) {
        let range = address..address + size;
        self.unknown.remove(&range);
        let full: Arc<[u8; PAGE as usize]> = Arc::new(std::array::from_fn(|index| pattern[index % pattern.len()]));
        for page in pages_of(&range) {
            let PageOverlap { address: start, within } = overlap(page, &range);
            if within.len() == full.len() {
                self.pages.insert(page, full.clone());
            } else {
                self.write(start, &full[within]);
            }
        }
    }

    /// Copies from the start of one reservation to the start of another, which both begin on a page.
    pub(super) fn share(&mut self, from: u64, to: u64, size: u64) {
        let shared = self.pages.range(pages_of(&(from..from + size)));
        let moved: Vec<_> = shared.map(|(page, content)| (page - from / PAGE + to / PAGE, content.clone())).collect();
        self.pages.extend(moved);
        self.unknown.copy(from, to, size);
    }

    /// The bytes that a copy must write: all that may differ from zero at either end.
    pub(super) fn to_copy(&self, from: u64, to: u64, size: u64) -> Vec<Range<u64>> {
        let runs = |start: u64| self.written(start..start + size).map(move |(at, run)| (at - start, run.len() as u64));
        runs(from).chain(runs(to)).map(|(offset, length)| to + offset..to + offset + length).collect()
    }

    /// The two do not overlap. `runs` are what [`Self::to_copy`] gave.
    pub(super) fn copy(&mut self, from: u64, to: u64, size: u64, runs: &[Range<u64>]) {
        for run in runs {
            self.write(run.start, &self.read(run.start - to + from, run.end - run.start));
        }
        self.unknown.copy(from, to, size);
    }

    #[inline]
    pub(super) fn forget(&mut self, address: u64, size: u64) {
        self.pages.extract_if(pages_of(&(address..address + size)), |_, _| true).for_each(drop);
        self.unknown.remove(&(address..address + size));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_across_pages_reads_back_and_spares_copies() {
        let mut memory = DeviceMemory::default();
        memory.write(PAGE - 2, &[1, 2, 3, 4]);
        let copy = memory.clone();
        memory.write(PAGE, &[9]);
        assert_eq!(memory.read(PAGE - 3, 6), [0, 1, 2, 9, 4, 0]);
        assert_eq!(copy.read(PAGE - 3, 6), [0, 1, 2, 3, 4, 0]);
        assert_eq!(memory.footprint(), 2 * PAGE);
    }

    #[test]
    fn a_write_into_filled_pages_changes_only_its_own() {
        let mut memory = DeviceMemory::default();
        memory.fill(4, 3 * PAGE, [1, 2, 3, 4]);
        memory.write(PAGE, &[9]);
        let words = [2, PAGE, 2 * PAGE, 3 * PAGE + 2].map(|address| memory.read(address, 4));
        assert_eq!(words, [[0, 0, 1, 2], [9, 2, 3, 4], [1, 2, 3, 4], [3, 4, 0, 0]]);
    }

    #[test]
    fn a_page_counts_once_against_the_limit() {
        let mut memory = DeviceMemory::default();
        memory.write(0, &[1]);
        assert!(memory.has_room(&[0..MAX_WRITTEN, 4..MAX_WRITTEN]));
        assert!(!memory.has_room(&[0..4, PAGE..MAX_WRITTEN + 1]));
    }
}
