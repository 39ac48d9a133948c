//! Which physical page is behind each page of an expandable segment.
//!
//! A real driver does not say. Here each takes the lowest of its size that is vacant, so that the picture can show pages
//! being reused at other addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::heap::{Backing, Heap, Span};

/// With more, they could not be drawn.
const MAX_PAGES: usize = 64;
const MAX_MAPPINGS: usize = 10_000;

#[derive(Clone)]
pub struct PageMapping {
    pub span: Span,
    pub physical: usize,
    /// At which it is mapped.
    pub positions: Range<usize>,
}

#[derive(Clone, Default)]
pub struct PageMappings {
    all: Vec<PageMapping>,
    /// The size of each physical page that is ever used.
    pub sizes: Vec<u64>,
    /// By segment and offset, the index of each that is mapped now.
    open: BTreeMap<(u32, u64), usize>,
    has_too_many: bool,
}

impl PageMappings {
    /// For each position at which memory has been taken or given back.
    pub(super) fn see(&mut self, heap: &Heap, position: usize) {
        if self.has_too_many {
            return;
        }
        let mut mapped = BTreeMap::new();
        for id in heap.segments() {
            let Backing::Pages { page } = heap[id].backing else { continue };
            let addresses = heap.mapped_runs(id).into_iter().flat_map(|run| run.step_by(page as usize));
            mapped.extend(
                addresses.take(MAX_PAGES + 1).map(|address| ((heap[id].number, address - heap[id].address), page)),
            );
        }
        if mapped.len() > MAX_PAGES || self.all.len() > MAX_MAPPINGS {
            *self = Self { has_too_many: true, ..Self::default() };
            return;
        }
        for (_, index) in self.open.extract_if(.., |place, _| !mapped.contains_key(place)) {
            self.all[index].positions.end = position;
        }
        let mut taken: BTreeSet<usize> = self.open.values().map(|&index| self.all[index].physical).collect();
        for (place @ (segment, offset), size) in mapped {
            if self.open.contains_key(&place) {
                continue;
            }
            let vacant =
                (0..self.sizes.len()).find(|physical| self.sizes[*physical] == size && !taken.contains(physical));
            let physical = vacant.unwrap_or(self.sizes.len());
            self.sizes.extend(vacant.is_none().then_some(size));
            taken.insert(physical);
            self.open.insert(place, self.all.len());
            self.all.push(PageMapping {
                span: Span { segment, offset, size },
                physical,
                positions: position..usize::MAX,
            });
        }
    }

    pub fn at(&self, position: usize) -> impl Iterator<Item = &PageMapping> {
        self.all.iter().filter(move |mapping| mapping.positions.contains(&position))
    }
}
