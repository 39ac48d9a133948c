//! The segments of a recorded program at some point of its trace. None overlaps another.

use std::collections::BTreeMap;

use super::{Action, RecordedBlock, RecordedSegment, TraceEntry};
use crate::base::MIB;

#[derive(Clone, Default)]
pub struct SegmentLayout {
    segments: BTreeMap<u64, RecordedSegment>,
    /// How many segments were lost to others that overlap them.
    pub overlaps: usize,
}

impl SegmentLayout {
    pub fn containing(&mut self, address: u64) -> Option<&mut RecordedSegment> {
        self.segments
            .range_mut(..=address)
            .next_back()
            .map(|(_, segment)| segment)
            .filter(|segment| address < segment.end())
    }

    pub fn insert(&mut self, segment: RecordedSegment) {
        self.overlaps += self.cut_out(segment.address, segment.end());
        self.segments.insert(segment.address, segment);
    }

    /// Removes what lies from `start` to `end`, and returns how many segments that touched.
    pub fn cut_out(&mut self, start: u64, end: u64) -> usize {
        let mut touched = 0;
        while let Some((&address, _)) =
            self.segments.range(..end).next_back().filter(|(_, segment)| segment.end() > start)
        {
            let segment = self.segments.remove(&address).expect("it was just found");
            touched += 1;
            for (from, to) in [(address, start), (end, segment.end())] {
                if segment.expandable && from < to {
                    self.segments.insert(from, RecordedSegment { address: from, size: to - from, ..segment.clone() });
                }
            }
        }
        touched
    }

    #[inline]
    pub fn undo(&mut self, entry: &TraceEntry) {
        let TraceEntry { action, address, size, stream, .. } = *entry;
        if action.grows() {
            self.cut_out(address, address + size);
        } else if action.shrinks() {
            let expandable = action == Action::SegmentUnmap;
            let mut beside = |address| {
                self.containing(address)
                    .filter(|other| expandable && other.expandable)
                    .map(|other| (other.small, other.pool))
            };
            // Large pages are 20 MiB unless a setting says otherwise.
            let by_size = if expandable { !size.is_multiple_of(20 * MIB) } else { size <= 2 * MIB };
            let (small, pool) =
                beside(address.wrapping_sub(1)).or_else(|| beside(address + size)).unwrap_or((by_size, entry.pool));
            self.insert(RecordedSegment { address, size, stream, pool, small, expandable, blocks: Vec::new() });
        }
    }

    /// Puts in blocks, which are in address order. Returns how many lie outside every segment, or inside another block.
    pub fn fill(&mut self, blocks: impl Iterator<Item = RecordedBlock>) -> usize {
        self.join_mapped_runs();
        let mut unplaced = 0;
        for block in blocks {
            let is_after = |segment: &&mut RecordedSegment| {
                segment.blocks.last().is_none_or(|last| last.address + last.requested <= block.address)
            };
            match self.containing(block.address).filter(is_after) {
                Some(segment) => segment.blocks.push(block),
                None => unplaced += 1,
            }
        }
        unplaced
    }

    /// In address order.
    pub fn into_segments(self) -> Vec<RecordedSegment> {
        self.segments.into_values().collect()
    }

    /// A block can lie across pages that were mapped at different times.
    fn join_mapped_runs(&mut self) {
        for segment in std::mem::take(&mut self.segments).into_values() {
            let continues = |last: &&mut RecordedSegment| {
                last.expandable && segment.expandable && last.end() == segment.address && last.stream == segment.stream
            };
            match self.segments.values_mut().next_back().filter(continues) {
                Some(last) => last.size += segment.size,
                None => _ = self.segments.insert(segment.address, segment),
            }
        }
    }
}
