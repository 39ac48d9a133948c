//! The rows of the Bins panel: the blocks that the step found in the bins, and those that it has added.

use std::cmp::Reverse;

use crate::engine::Simulator;
use crate::heap::{BinId, Heap};
use crate::stage::{BinnedBlock, SearchProgress, SearchVerdict, StageView};

/// With more bins than this, the empty ones are left out.
const MAX_EMPTY_SHOWN: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BinChange {
    Stays,
    Leaves,
    Arrives,
}

#[derive(Clone, Copy)]
pub struct ListedBlock {
    pub binned: BinnedBlock,
    pub change: BinChange,
    /// What the search made of it, if there was one.
    pub fate: Option<SearchVerdict>,
}

pub struct Bin {
    pub id: BinId,
    pub is_searched: bool,
    /// Of all its blocks, even those that are not listed. One that has left does not count.
    pub count: usize,
    pub bytes: u64,
    pub entries: Vec<ListedBlock>,
}

impl ListedBlock {
    /// The least is listed first when not all can be.
    fn dullness(&self) -> (bool, u8, Reverse<u64>) {
        let rank = match self.fate {
            Some(SearchVerdict::Chosen) => 0,
            Some(SearchVerdict::Tied | SearchVerdict::PassedOver) => 1,
            Some(SearchVerdict::TooSmall | SearchVerdict::Fits | SearchVerdict::Larger | SearchVerdict::Smaller) => 2,
            Some(SearchVerdict::Unseen | SearchVerdict::NotReached) | None => 3,
        };
        (self.change == BinChange::Stays, rank, Reverse(self.binned.size))
    }
}

/// In at most `rows` rows, unless the bins alone take more.
pub fn bins(sim: &Simulator, stage_view: Option<&StageView>, rows: usize) -> Vec<Bin> {
    let heap = sim.heap();
    let mut bins = match stage_view {
        Some(stage_view) => of_stage_view(heap, stage_view),
        None => heap.bins().map(|bin| of_heap(heap, bin, rows)).collect(),
    };
    let wanted = |bins: &[Bin]| bins.iter().map(|bin| 1 + bin.entries.len()).sum::<usize>();
    if bins.len() > MAX_EMPTY_SHOWN || wanted(&bins) > rows {
        bins.retain(|bin| bin.is_searched || bin.count > 0 || !bin.entries.is_empty());
    }
    if wanted(&bins) > rows {
        // Of the bins that were searched in vain, the first tells where the search began.
        let first = bins.iter().find(|bin| bin.is_searched).map(|bin| bin.id);
        bins.retain(|bin| Some(bin.id) == first || !bin.entries.is_empty());
    }
    let mut all: Vec<ListedBlock> = bins.iter_mut().flat_map(|bin| std::mem::take(&mut bin.entries)).collect();
    all.sort_by_key(ListedBlock::dullness);
    all.truncate(rows.saturating_sub(bins.len()));
    // What the search met comes first, in the order that it did.
    let by_address = sim.properties().lists_by_address;
    all.sort_by_key(|entry| {
        (entry.change == BinChange::Arrives, by_address.then_some(entry.binned.offset), entry.binned)
    });
    for bin in &mut bins {
        bin.entries = all.iter().copied().filter(|entry| entry.binned.bin == bin.id).collect();
    }
    bins
}

fn of_heap(heap: &Heap, id: BinId, most: usize) -> Bin {
    let blocks = heap.bin(id);
    let binned = blocks.largest_first().take(most).filter_map(|entry| BinnedBlock::of(heap, entry.block));
    let entries = binned.map(|binned| ListedBlock { binned, change: BinChange::Stays, fate: None }).collect();
    Bin { id, is_searched: false, count: blocks.count(), bytes: blocks.bytes(), entries }
}

fn of_stage_view(heap: &Heap, stage_view: &StageView) -> Vec<Bin> {
    let search = SearchProgress::among(stage_view.events);
    let is_searched = |id: BinId| search.is_some_and(|search| search.has_bin(id.index()));
    let empty = |id| Bin { id, is_searched: is_searched(id), count: 0, bytes: 0, entries: Vec::new() };
    let mut bins: Vec<Bin> = heap.bins().map(empty).collect();
    let now = stage_view.now.binned();
    let found = stage_view.found().into_iter().map(|binned| ListedBlock {
        binned,
        change: if binned.is_among(&now) { BinChange::Stays } else { BinChange::Leaves },
        fate: search.map(|search| search.fate(binned)),
    });
    for entry in found.chain(stage_view.binned.iter().map(|&binned| ListedBlock {
        binned,
        change: BinChange::Arrives,
        fate: None,
    })) {
        let bin = &mut bins[entry.binned.bin.index()];
        if entry.change != BinChange::Leaves {
            bin.count += 1;
            bin.bytes += entry.binned.size;
        }
        bin.entries.push(entry);
    }
    bins
}
