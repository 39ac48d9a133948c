//! A first packing, at once and for any size: best fit in order of time, with the longest lived of each section first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::part::Part;

#[derive(Default)]
struct FreeGaps {
    /// The end of each, by its start.
    by_start: BTreeMap<u64, u64>,
    /// The length and the start of each.
    by_length: BTreeSet<(u64, u64)>,
    /// All is free from here up.
    top: u64,
}

impl FreeGaps {
    fn remove(&mut self, start: u64) -> Option<u64> {
        let end = self.by_start.remove(&start)?;
        self.by_length.remove(&(end - start, start));
        Some(end)
    }

    /// Returns the start of `length` bytes.
    fn take(&mut self, length: u64) -> u64 {
        let Some(&(found, start)) = self.by_length.range((length, 0)..).next() else {
            self.top += length;
            return self.top - length;
        };
        self.remove(start);
        self.give_back(start + length, start + found);
        start
    }

    fn give_back(&mut self, mut start: u64, mut end: u64) {
        if start == end {
            return;
        }
        end = self.remove(end).unwrap_or(end);
        if let Some((&before, _)) = self.by_start.range(..start).next_back().filter(|&(_, &end)| end == start) {
            self.remove(before);
            start = before;
        }
        if end == self.top {
            self.top = start;
        } else {
            self.by_start.insert(start, end);
            self.by_length.insert((end - start, start));
        }
    }
}

pub fn pack(part: &Part) -> Vec<u64> {
    let items = &part.items;
    let mut arrivals: Vec<usize> = (0..items.len()).collect();
    arrivals.sort_by_key(|&index| (items[index].first, Reverse(items[index].end)));
    let mut departures = arrivals.clone();
    departures.sort_by_key(|&index| items[index].end);
    let mut departures = departures.into_iter().peekable();
    let mut gaps = FreeGaps::default();
    let mut offsets = vec![0; items.len()];
    for index in arrivals {
        let item = &items[index];
        while let Some(gone) = departures.next_if(|&other| items[other].end <= item.first) {
            gaps.give_back(offsets[gone], offsets[gone] + items[gone].stride);
        }
        let length = item.stride + item.align - part.unit;
        let start = gaps.take(length);
        let offset = start.next_multiple_of(item.align);
        gaps.give_back(offset + item.stride, start + length);
        gaps.give_back(start, offset);
        offsets[index] = offset;
    }
    offsets
}
