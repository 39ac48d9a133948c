//! Finds room in expandable segments. A **run** is free and unmapped blocks that touch, with at least one hole among them.

use std::collections::BTreeMap;

use super::{BinId, BlockId, Heap};

/// With no more holes than this, each search looks at them all.
const FEW_HOLES: usize = 32;
/// A zone is 1 GiB of addresses.
const ZONE_BITS: u32 = 30;
const UNKNOWN: u64 = u64::MAX;

/// By zone, a length that no run exceeds, counting a run in the zone of the hole by which it last grew. A search passes over
/// the zones that cannot serve, and measures the others anew.
#[derive(Clone, Default)]
pub(super) struct LongestRuns(BTreeMap<u64, u64>);

impl LongestRuns {
    /// The run of the hole at this address may have grown.
    pub fn doubt(&mut self, address: u64) {
        self.0.insert(address >> ZONE_BITS, UNKNOWN);
    }
}

struct Run {
    first: BlockId,
    end: u64,
    length: u64,
}

impl Heap {
    /// The first block of the lowest run of a bin's segments that is at least `size` bytes long.
    pub fn lowest_run(&mut self, bin: BinId, size: u64) -> Option<BlockId> {
        if self.longest_runs.is_none() && self.unmapped.len() <= FEW_HOLES {
            return self.search_holes(self.unmapped_blocks(), bin, size).ok();
        }
        let all_in_doubt =
            || LongestRuns(self.unmapped.keys().map(|address| (address >> ZONE_BITS, UNKNOWN)).collect());
        let mut runs = self.longest_runs.take().unwrap_or_else(all_in_doubt);
        let mut found = None;
        for (&zone, longest) in runs.0.iter_mut().filter(|(_, longest)| **longest >= size) {
            let holes =
                self.unmapped.range(zone << ZONE_BITS..).take_while(|&(address, _)| address >> ZONE_BITS == zone);
            match self.search_holes(holes.map(|(_, &hole)| hole), bin, size) {
                Ok(first) => {
                    found = Some(first);
                    break;
                }
                Err(measured) => *longest = measured,
            }
        }
        self.longest_runs = Some(runs);
        found
    }

    /// `holes` are in address order. If none will do, it gives the length of their longest run, of whatever bin.
    fn search_holes(&self, holes: impl Iterator<Item = BlockId>, bin: BinId, size: u64) -> Result<BlockId, u64> {
        let mut longest = 0;
        let mut measured_to = 0;
        for hole in holes {
            if self[hole].address < measured_to {
                continue;
            }
            let run = self.run_around(hole);
            if run.length >= size && self.segment_of(hole).bin == Some(bin) {
                return Ok(run.first);
            }
            longest = longest.max(run.length);
            measured_to = run.end;
        }
        Err(longest)
    }

    fn run_around(&self, hole: BlockId) -> Run {
        let is_idle = |&block: &BlockId| !self[block].state.is_busy();
        let first =
            std::iter::successors(Some(hole), |&block| self[block].prev).take_while(is_idle).last().unwrap_or(hole);
        let end = self[self.chain_from(hole).take_while(is_idle).last().unwrap_or(hole)].end();
        Run { first, end, length: end - self[first].address }
    }

    #[inline(never)]
    pub(super) fn note_hole(&mut self, address: u64, hole: BlockId) {
        self.unmapped.insert(address, hole);
        if let Some(runs) = &mut self.longest_runs {
            runs.doubt(address);
        }
    }

    /// A block has become free, which lengthens the run of any hole beside it.
    #[inline(never)]
    pub(super) fn doubt_runs_beside(&mut self, block: BlockId) {
        for neighbour in [self[block].prev, self[block].next].into_iter().flatten() {
            let neighbour = &self.blocks[neighbour.index()];
            if let Some(runs) = self.longest_runs.as_mut().filter(|_| neighbour.state == super::State::Unmapped) {
                runs.doubt(neighbour.address);
            }
        }
    }
}
