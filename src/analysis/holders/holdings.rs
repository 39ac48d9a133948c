//! Who holds the busy bytes of a heap, and how many free bytes that keeps from the device.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::heap::{AllocationInfo, Backing, Block, Heap, Segment, State};
use crate::workload::{Birth, BufferId, LineId, Pool, StackId, Stacks, Stream};

/// Whom a busy block is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Blame {
    Line(LineId),
    NoStack,
    /// Allocated before the recording began, and with no stack.
    Older,
    Scratch,
}

impl Blame {
    pub fn line(self) -> Option<LineId> {
        match self {
            Self::Line(line) => Some(line),
            Self::NoStack | Self::Older | Self::Scratch => None,
        }
    }

    /// For a busy block.
    #[inline]
    pub fn of(block: &Block, stacks: &Stacks) -> Self {
        let Some(allocation) = block.allocation else { return Self::Scratch };
        match stacks.blame(allocation.stack) {
            Some(line) => Self::Line(line),
            None if allocation.born == Birth::BEFORE_RECORDING => Self::Older,
            None => Self::NoStack,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub blame: Blame,
    pub live: u64,
    /// Freed, and waiting for another stream.
    pub pending: u64,
    pub non_releasable: u64,
    /// The live ones.
    pub blocks: usize,
    /// If those are pages, whose they are.
    pub paged_buffers: BTreeSet<BufferId>,
    /// The buffer in its largest block.
    pub example: Option<AllocationInfo>,
    /// Its live bytes.
    pub by_stack: BTreeMap<StackId, u64>,
    /// How many live blocks there are of each size, if they are older than the file. Nothing else tells those apart.
    pub by_size: BTreeMap<u64, u64>,
}

impl Holder {
    fn new(blame: Blame) -> Self {
        Self {
            blame,
            live: 0,
            pending: 0,
            non_releasable: 0,
            blocks: 0,
            paged_buffers: BTreeSet::new(),
            example: None,
            by_stack: BTreeMap::new(),
            by_size: BTreeMap::new(),
        }
    }

    fn add(&mut self, block: &Block) {
        if block.state == State::Pending {
            self.pending += block.size;
        } else {
            self.live += block.size;
            self.blocks += 1;
            if self.blame == Blame::Older {
                *self.by_size.entry(block.size).or_default() += 1;
            }
            *self
                .by_stack
                .entry(block.allocation.map_or(StackId::EMPTY, |allocation| allocation.stack))
                .or_default() += block.size;
        }
        if block.allocation.map(|allocation| allocation.requested) > self.example.map(|allocation| allocation.requested)
        {
            self.example = block.allocation;
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Holdings {
    /// Most live bytes first.
    pub holders: Vec<Holder>,
    pub by_stream: BTreeMap<Stream, StreamOrPoolBytes>,
    pub by_pool: BTreeMap<Pool, StreamOrPoolBytes>,
    /// The holders' shares of this are rounded down.
    non_releasable: u64,
}

/// The part of a heap that one stream or pool has.
#[derive(Clone, Copy, Debug, Default)]
pub struct StreamOrPoolBytes {
    pub live: u64,
    /// An allocator that lets streams share segments has none for any of them.
    pub reserved: u64,
}

impl Holdings {
    pub fn of(heap: &Heap, stacks: &Stacks) -> Self {
        let mut holdings = Self::default();
        let mut holders = BTreeMap::new();
        for id in heap.segments() {
            let segment = &heap[id];
            let chain: Vec<&Block> = heap.chain(id).map(|block| &heap[block]).collect();
            // A buffer of pages has no block of its own.
            let first = chain.iter().filter(|block| block.state == State::Used).find_map(|block| block.allocation);
            let has_pages = first.is_some_and(|allocation| heap.buffer(allocation.buffer).block.is_none());
            holdings.by_pool.entry(segment.pool).or_default().reserved += segment.backed();
            if let Some(stream) = segment.stream {
                holdings.by_stream.entry(stream).or_default().reserved += segment.backed();
            }
            for block in chain.iter().filter(|block| block.state.is_busy()) {
                if block.state != State::Pending {
                    holdings.by_stream.entry(block.stream).or_default().live += block.size;
                    holdings.by_pool.entry(segment.pool).or_default().live += block.size;
                }
                let blame = Blame::of(block, stacks);
                let holder = holders.entry(blame).or_insert_with(|| Holder::new(blame));
                holder.add(block);
                if has_pages {
                    holder.paged_buffers.extend(block.allocation.map(|allocation| allocation.buffer));
                }
            }
            // Each mapped run of an expandable segment stands or goes by itself.
            for run in chain.split(|block| block.state == State::Unmapped) {
                holdings.non_releasable += share_out_non_releasable(run, segment, stacks, &mut holders);
            }
        }
        holdings.holders = holders.into_values().collect();
        holdings.holders.sort_by_key(|holder| Reverse(holder.live));
        holdings
    }

    /// Most non-releasable bytes first.
    pub fn by_non_releasable(&self) -> Vec<&Holder> {
        let mut by_non_releasable: Vec<_> = self.holders.iter().filter(|holder| holder.non_releasable > 0).collect();
        by_non_releasable.sort_by_key(|holder| Reverse(holder.non_releasable));
        by_non_releasable
    }

    /// Those with live bytes, most first.
    pub fn living(&self) -> &[Holder] {
        &self.holders[..self.holders.partition_point(|holder| holder.live > 0)]
    }

    /// Those with pending bytes, most first.
    pub fn waiting(&self) -> Vec<&Holder> {
        let mut waiting: Vec<_> = self.holders.iter().filter(|holder| holder.pending > 0).collect();
        waiting.sort_by_key(|holder| Reverse(holder.pending));
        waiting
    }

    pub fn pending(&self) -> u64 {
        self.holders.iter().map(|holder| holder.pending).sum()
    }

    pub fn non_releasable(&self) -> u64 {
        self.non_releasable
    }

    pub fn live(&self) -> u64 {
        self.holders.iter().map(|holder| holder.live).sum()
    }
}

/// The free bytes of a run of blocks are shared among the lines in it, by their busy bytes. Returns how many are non-releasable.
fn share_out_non_releasable(
    run: &[&Block],
    segment: &Segment,
    stacks: &Stacks,
    holders: &mut BTreeMap<Blame, Holder>,
) -> u64 {
    let stuck: u64 = run.iter().map(|block| unreleasable(block, segment)).sum();
    let mut shares: BTreeMap<Blame, u64> = BTreeMap::new();
    for block in run.iter().filter(|block| block.state.is_busy()) {
        *shares.entry(Blame::of(block, stacks)).or_default() += block.size;
    }
    if shares.is_empty() {
        return 0;
    }
    let busy = shares.values().sum::<u64>().max(1);
    for (blame, share) in shares {
        if let Some(holder) = holders.get_mut(&blame) {
            holder.non_releasable += (u128::from(stuck) * u128::from(share) / u128::from(busy)) as u64;
        }
    }
    stuck
}

/// The bytes of a free block that cannot go back while its neighbours live. Whole pages can.
fn unreleasable(block: &Block, segment: &Segment) -> u64 {
    match (block.state, segment.backing) {
        (State::Free, Backing::Pages { page }) => {
            let start = block.address - segment.address;
            block.size - ((start + block.size) / page).saturating_sub(start.div_ceil(page)) * page
        }
        (State::Free, _) => block.size,
        _ => 0,
    }
}
