//! Finds room in expandable segments. An **growable range** is free and unmapped blocks that touch, with at least one hole among them.

use std::collections::BTreeMap;

use super::{BinId, BlockId, Heap};

/// With no more holes than this, each search looks at them all.
const FEW_HOLES: usize = 32;
/// A zone is 1 GiB of addresses.
const ZONE_BITS: u32 = 30;
const UNKNOWN: u64 = u64::MAX;

/// By bin and zone, a length that no growable range exceeds, counting one in the zone of the hole by which it last grew. A search
/// passes over the zones that cannot serve, and measures the others anew. A new segment has no bin yet.
#[derive(Clone, Default)]
pub(super) struct LongestRanges(BTreeMap<(Option<BinId>, u64), u64>);

struct GrowableRange {
    first: BlockId,
    end: u64,
    length: u64,
}

impl Heap {
    /// The first block of the lowest growable range of a bin's segments that is at least `size` bytes long.
    pub fn lowest_growable_range(&mut self, bin: BinId, size: u64) -> Option<BlockId> {
        if self.longest_ranges.is_none() && self.unmapped.len() <= FEW_HOLES {
            return self.search_holes(self.unmapped_blocks(), bin, size).ok();
        }
        let all_in_doubt =
            || LongestRanges(self.unmapped.keys().map(|address| ((None, address >> ZONE_BITS), UNKNOWN)).collect());
        let mut ranges = self.longest_ranges.take().unwrap_or_else(all_in_doubt);
        while let Some(((_, zone), _)) =
            ranges.0.first_entry().filter(|first| first.key().0.is_none()).map(|first| first.remove_entry())
        {
            let bins = self.holes_in(zone).filter_map(|hole| self.segment_of(hole).bin);
            ranges.0.extend(bins.map(|bin| ((Some(bin), zone), UNKNOWN)));
        }
        let mut found = None;
        let own = ranges.0.range_mut((Some(bin), 0)..=(Some(bin), u64::MAX));
        for (&(_, zone), longest) in own.filter(|(_, longest)| **longest >= size) {
            match self.search_holes(self.holes_in(zone), bin, size) {
                Ok(first) => {
                    found = Some(first);
                    break;
                }
                Err(measured) => *longest = measured,
            }
        }
        self.longest_ranges = Some(ranges);
        found
    }

    fn holes_in(&self, zone: u64) -> impl Iterator<Item = BlockId> {
        let holes =
            self.unmapped.range(zone << ZONE_BITS..).take_while(move |&(address, _)| address >> ZONE_BITS == zone);
        holes.map(|(_, &hole)| hole)
    }

    /// `holes` are in address order. If none of the bin's will do, it gives the length of their longest growable range.
    fn search_holes(&self, holes: impl Iterator<Item = BlockId>, bin: BinId, size: u64) -> Result<BlockId, u64> {
        let mut longest = 0;
        let mut measured_to = 0;
        for hole in holes {
            if self[hole].address < measured_to || self.segment_of(hole).bin != Some(bin) {
                continue;
            }
            let range = self.range_around(hole);
            if range.length >= size {
                return Ok(range.first);
            }
            longest = longest.max(range.length);
            measured_to = range.end;
        }
        Err(longest)
    }

    fn range_around(&self, hole: BlockId) -> GrowableRange {
        let is_idle = |&block: &BlockId| !self[block].state.is_busy();
        let first =
            std::iter::successors(Some(hole), |&block| self[block].prev).take_while(is_idle).last().unwrap_or(hole);
        let end = self[self.chain_from(hole).take_while(is_idle).last().unwrap_or(hole)].end();
        GrowableRange { first, end, length: end - self[first].address }
    }

    #[inline(never)]
    pub(super) fn note_hole(&mut self, address: u64, hole: BlockId) {
        self.unmapped.insert(address, hole);
        self.invalidate_range(address, hole);
    }

    /// The growable range of this hole may have grown.
    fn invalidate_range(&mut self, address: u64, hole: BlockId) {
        if let Some(ranges) = &mut self.longest_ranges {
            let bin = self.segments[self.blocks[hole.index()].segment.index()].bin;
            ranges.0.insert((bin, address >> ZONE_BITS), UNKNOWN);
        }
    }

    /// A block has become free, which lengthens the growable range of any hole beside it.
    #[inline(never)]
    pub(super) fn invalidate_ranges_beside(&mut self, block: BlockId) {
        for neighbour in [self[block].prev, self[block].next].into_iter().flatten() {
            if self[neighbour].state == super::State::Unmapped {
                self.invalidate_range(self[neighbour].address, neighbour);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::base::{GIB, MIB};
    use crate::engine::Setup;
    use crate::workload::{BufferId, Request, Step, Stream, Workload};

    #[test]
    fn the_index_finds_the_opening_that_a_look_at_every_hole_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let allocators = vec!["torch,expandable_segments:True".into()];
        let mut workload = Workload { allocators, capacity: Some(200 * GIB), ..Workload::default() };
        let mut live: Vec<BufferId> = Vec::new();
        for round in 0..3000 {
            if round % 50 == 49 {
                workload.steps.push(Step::EmptyCache);
            } else if round > 600 && random.bool() {
                workload.steps.push(Step::Free(live.swap_remove(random.usize(..live.len()))));
            } else {
                let buffer = BufferId::new(workload.buffers.intern(&format!("b{round}")));
                let request = Request::new(buffer, random.u64(2..200) * MIB);
                workload.steps.push(Step::Alloc(Request { stream: Stream(random.bool().into()), ..request }));
                live.push(buffer);
            }
        }
        let setup = Setup::as_written(workload);
        let mut sim = setup.start(setup.first()).unwrap();
        let mut found = 0;
        while sim.position < setup.workload.steps.len() {
            sim.step(&setup.workload.steps);
            let heap = &mut sim.ctx.heap;
            for bin in heap.bins() {
                let size = random.u64(2..600) * MIB;
                let plain = heap.search_holes(heap.unmapped_blocks(), bin, size).ok();
                assert_eq!(heap.lowest_growable_range(bin, size), plain, "after {} steps", sim.position);
                found += usize::from(plain.is_some());
            }
        }
        assert!(found > 100 && sim.heap().longest_ranges.is_some());
    }
}
