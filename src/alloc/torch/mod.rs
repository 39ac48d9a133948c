//! PyTorch's CUDA caching allocator, as of 2.16, with the native backend.

mod expandable;
mod pending;
mod pools;
mod reclaim;
mod recorded;
mod restore;
mod settings;
mod tunables;

use std::sync::Arc;

use crate::base::FastHash;
use indexmap::IndexSet;
use pending::PendingFrees;
use pools::PrivatePools;
use recorded::FollowState;
use settings::{NewSegment, Rounded, SMALL_REQUEST, Splitting, TorchSettings, VirtualRange};

use super::{
    AllocContext, AllocError, AllocatorInfo, Event, FitRule, Follow, Framework, GrowthAttempt, Obstacle, Policy,
    Properties, ReleaseReason, SplitRule, StreamsAndPools,
};
use crate::device::Budget;
use crate::heap::{BinId, BlockId, Heap, NewIds, State};
use crate::workload::{Pool, Request, Stream};

pub const INFO: AllocatorInfo = AllocatorInfo {
    name: "torch",
    source: "PyTorch's CUDA caching allocator",
    rules: &[
        "A request is rounded up to a multiple of 512 bytes. Up to 1 MiB it goes to the small pool, and otherwise to the large one. Each stream has its own pair.",
        "The smallest free block that fits wins, and among equals the lowest.",
        "If none fits, a segment is reserved: 2 MiB for the small pool, 20 MiB for requests under 10 MiB, and otherwise the request rounded up to 2 MiB.",
        "If the device refuses, it waits for pending frees, releases every wholly free segment and asks once more.",
        "A block is split if the rest is at least 512 bytes in the small pool, or over 1 MiB in the large one.",
        "A freed block that another stream has used is pending until that stream is synchronised and something is allocated.",
        "`max_split_size_mb` keeps large blocks whole. `expandable_segments:True` maps pages into one range, and can unmap them around live blocks.",
    ],
    examples: &["expandable_segments:True", "max_split_size_mb:128"],
    configure: |options| {
        let settings = TorchSettings::parse(options)?;
        Ok(Arc::new(move |ctx, _| Ok(Box::new(Torch::new(ctx, settings.clone())))))
    },
    framework: Some(&Framework {
        name: "PyTorch",
        limit_option: Some("per_process_memory_fraction"),
        size_limit_option: None,
        remedies: None,
        limit_call: Some("set_per_process_memory_fraction"),
        recording_code: &[
            "torch.cuda.memory._record_memory_history(max_entries=200_000)  # first",
            "torch.cuda.memory._dump_snapshot(\"oom.pickle\")  # where the OOM is caught",
        ],
    }),
    tunables: Some(&tunables::TUNABLES),
};

/// Blocks never move between bins: a segment serves one pool, one size class and one stream for life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct BinKey {
    pool: Pool,
    stream: Stream,
    small: bool,
}

impl BinKey {
    #[inline]
    fn of(request: &Request, rounded: u64) -> Self {
        Self { pool: request.pool, stream: request.stream, small: rounded <= SMALL_REQUEST }
    }
}

#[derive(Clone)]
struct Torch {
    settings: TorchSettings,
    /// In the order of the heap's bins.
    bins: IndexSet<BinKey, FastHash>,
    /// Counts searches of the default large pool. Garbage collection measures age in these.
    clock: u64,
    pending: PendingFrees,
    pools: PrivatePools,
    /// Whether the last retry waited for pending frees. The cache is not searched again after that.
    has_waited: bool,
    /// Whether a recorded program has turned expandable segments off, which leaves their free blocks unused.
    has_stale_pages: bool,
    tracker: FollowState,
}

impl Torch {
    fn new(ctx: &mut AllocContext, settings: TorchSettings) -> Self {
        let mut torch = Self {
            settings,
            bins: IndexSet::default(),
            clock: 0,
            pending: PendingFrees::default(),
            pools: PrivatePools::default(),
            has_waited: false,
            has_stale_pages: false,
            tracker: FollowState::default(),
        };
        for small in [true, false] {
            torch.bin(ctx, BinKey { pool: Pool(0), stream: Stream(0), small });
        }
        torch
    }

    fn limit(&self, budget: Budget) -> Option<u64> {
        let own = self.settings.memory_fraction.map(|fraction| (fraction * budget.total() as f64) as u64);
        [own, budget.limit].into_iter().flatten().min()
    }

    fn key(&self, bin: BinId) -> BinKey {
        self.bins[bin.index()]
    }

    #[inline(always)]
    fn bin(&mut self, ctx: &mut AllocContext, key: BinKey) -> BinId {
        if (key.pool, key.stream) == (Pool(0), Stream(0)) && self.bins.len() >= 2 {
            return BinId::new(usize::from(!key.small));
        }
        let (index, is_new) = self.bins.insert_full(key);
        if is_new { ctx.heap.add_bin() } else { BinId::new(index) }
    }

    /// Rounds a request and finds its bin.
    #[inline(always)]
    fn classify(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<(u64, BinId), AllocError> {
        let Rounded { size, multiple } = self.settings.round(request.size).ok_or(AllocError::TooLarge)?;
        ctx.report_rounding(request.size, size, multiple);
        let key = BinKey::of(request, size);
        if key.pool.is_private() {
            self.pools.note_use(key.pool);
        } else {
            self.clock += u64::from(!key.small);
        }
        Ok((size, self.bin(ctx, key)))
    }

    /// The cached block for a rounded request. It stays in its bin.
    #[inline(always)]
    fn search(&self, ctx: &mut AllocContext, bin: BinId, size: u64) -> Option<BlockId> {
        let mut best = ctx.heap.bin(bin).at_least(size, 0);
        if self.has_stale_pages {
            best = expandable::first_outside_pages(&ctx.heap, bin, size);
        }
        ctx.report_search(bin, bin, size, best.is_some());
        let best = best?;
        let entry = if self.settings.expandable { expandable::least_reach(&ctx.heap, bin, best) } else { best };

        if let Some(rule) = self.settings.objection(size, entry.size) {
            ctx.report(|heap| Event::Pass { block: heap.span(entry.block), rule });
            return None;
        }
        let rule = if entry == best { FitRule::SmallestThenLowest } else { FitRule::LeastReach };
        ctx.report(|heap| Event::Choose { block: heap.span(entry.block), rule });
        Some(entry.block)
    }

    /// The retry ladder. Returns a binned block that is large enough.
    #[cold]
    fn grow(&mut self, ctx: &mut AllocContext, bin: BinId, size: u64) -> Option<BlockId> {
        self.has_waited = false;
        ctx.attempt = GrowthAttempt { segment: Some(self.settings.segment_for(size).size), has_skipped_retry: false };
        self.collect_garbage(ctx);
        if self.gives_up(ctx, size) {
            return None;
        }
        if let Some(block) = self.attempt(ctx, bin, size).or_else(|| self.borrow(ctx, bin, size)) {
            return Some(block);
        }
        let reserved = ctx.device.reserved();
        if self.release_oversize(ctx, bin, size)
            && let Some(block) = self.attempt(ctx, bin, size)
        {
            return Some(block);
        }
        let pool = self.key(bin).pool;
        if !self.pools.flushes(pool) || ctx.is_capturing {
            ctx.attempt.has_skipped_retry = ctx.device.reserved() < reserved;
            ctx.report(|_| Event::SkipFlush { pool });
            return None;
        }
        self.has_waited = ctx.heap.count(State::Pending) > 0;
        self.flush(ctx, ReleaseReason::Retry);
        self.attempt(ctx, bin, size)
    }

    /// A limit is tested first, and what passes it fits on the card.
    fn gives_up(&self, ctx: &mut AllocContext, size: u64) -> bool {
        let size = self.settings.segment_for(size).size;
        let reserved = ctx.device.reserved();
        let is_over = reserved.saturating_add(size) > ctx.device.budget().total();
        let gives_up = self.settings.gives_up && self.limit(ctx.device.budget()).is_none() && is_over;
        if gives_up {
            ctx.report(|_| Event::GiveUp { size, reserved });
        }
        gives_up
    }

    fn attempt(&mut self, ctx: &mut AllocContext, bin: BinId, size: u64) -> Option<BlockId> {
        let NewSegment { size: wanted, rule } = self.settings.segment_for(size);
        let reserved = ctx.device.reserved();
        if let Some(limit) = self.limit(ctx.device.budget()).filter(|&limit| reserved.saturating_add(wanted) > limit) {
            ctx.report(|_| Event::OverLimit { size: wanted, reserved, limit });
            return None;
        }
        if self.settings.expandable {
            return self.expand(ctx, bin, size);
        }
        let block = ctx.reserve(wanted, rule)?;
        self.label(ctx, block, bin);
        self.insert_free(ctx, block);
        Some(block)
    }

    /// What a rounded request needs from the device, if no free block serves it.
    fn missing(&self, heap: &mut Heap, bin: BinId, size: u64) -> u64 {
        if self.settings.expandable {
            expandable::missing_pages(heap, bin, size, self.settings.page(self.key(bin).small))
        } else {
            self.settings.segment_for(size).size
        }
    }

    /// Ties a new segment to its bin.
    fn label(&self, ctx: &mut AllocContext, block: BlockId, bin: BinId) {
        let key = self.key(bin);
        let segment = ctx.heap.segment_mut(ctx.heap[block].segment);
        segment.bin = Some(bin);
        segment.stream = Some(key.stream);
        segment.pool = key.pool;
    }

    /// Gives a rounded request the low end of a block, or all of it.
    #[inline(always)]
    fn take(&mut self, ctx: &mut AllocContext, block: BlockId, size: u64) {
        ctx.heap.remove_free(block);
        let Splitting { is_split, rule } = if self.pools.splits(ctx.heap.segment_of(block).pool) {
            self.settings.split(size, ctx.heap[block].size)
        } else {
            Splitting { is_split: false, rule: SplitRule::NoSplitPool }
        };
        if let Some(rest) = ctx.cut(block, size, is_split, rule) {
            self.insert_free(ctx, rest);
        }
    }

    #[inline(always)]
    fn insert_free(&self, ctx: &mut AllocContext, block: BlockId) {
        let segment = ctx.heap.segment_mut(ctx.heap[block].segment);
        segment.stamp = self.clock;
        let bin = segment.bin.expect("every segment is labelled");
        ctx.heap.insert_free(block, bin, ctx.heap[block].address);
    }

    #[inline(always)]
    fn return_to_cache(&self, ctx: &mut AllocContext, block: BlockId) {
        let merged = ctx.free_and_merge(block);
        self.insert_free(ctx, merged);
    }

    fn finish_pending(&self, ctx: &mut AllocContext, blocks: Vec<BlockId>) {
        for block in blocks {
            ctx.report(|heap| Event::Complete { block: heap.span(block) });
            self.return_to_cache(ctx, block);
        }
    }
}

impl Policy for Torch {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        if request.size == 0 {
            ctx.report(|_| Event::NoBytes);
            return Ok(None);
        }
        if self.pending.has_events()
            && self.pools.flushes(request.pool)
            && !ctx.is_capturing
            && self.settings.round(request.size).is_some()
        {
            let finished = self.pending.poll(&ctx.device);
            self.finish_pending(ctx, finished);
        }
        let (size, bin) = self.classify(ctx, request)?;
        let found = self.search(ctx, bin, size).or_else(|| self.grow(ctx, bin, size));
        let block = found
            .ok_or_else(|| AllocError::OutOfMemory { size, wanted: Some(self.missing(&mut ctx.heap, bin, size)) })?;
        self.take(ctx, block, size);
        Ok(Some(block))
    }

    fn free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        match self.pending.record_events(block, ctx) {
            0 => self.return_to_cache(ctx, block),
            streams => {
                ctx.heap.set_state(block, State::Pending);
                ctx.report(|heap| Event::Hold { block: heap.span(block), streams });
            }
        }
    }

    fn empty_cache(&mut self, ctx: &mut AllocContext) {
        self.flush(ctx, ReleaseReason::Asked);
    }

    fn renumber(&mut self, ids: &NewIds) {
        self.pending.renumber(ids);
    }

    fn footprint(&self) -> usize {
        2 * self.bins.len() * size_of::<(u64, BinKey)>() + self.pending.footprint()
    }

    fn bin_name(&self, bin: BinId) -> String {
        let BinKey { pool, stream, small } = self.key(bin);
        let mut name = String::from(if small { "small" } else { "large" });
        if stream != Stream(0) {
            name += &format!(" s{stream}");
        }
        match pool.graph_index() {
            Some(index) => name += &format!(" graph {}", index + 1),
            None if pool.is_private() => name += &format!(" pool {}", pool.0),
            None => {}
        }
        name
    }

    fn obstacle(&self, ctx: &AllocContext, block: BlockId, request: &Request, size: u64) -> Obstacle {
        let heap = &ctx.heap;
        let own = self.key(heap.segment_of(block).bin.expect("every segment is labelled"));
        let wanted = BinKey::of(request, size);
        if own.pool != wanted.pool {
            Obstacle::OtherPool(own.pool)
        } else if own.stream != wanted.stream {
            Obstacle::OtherStream(own.stream)
        } else if heap[block].size < size {
            Obstacle::TooSmall
        } else if own.small != wanted.small {
            Obstacle::OtherBin
        } else if self.has_stale_pages && heap.segment_of(block).is_expandable() {
            Obstacle::TurnedOff
        } else if self.settings.objection(size, heap[block].size).is_some() {
            Obstacle::Oversize
        } else if self.has_waited {
            Obstacle::Pending
        } else if self.settings.expandable && self.settings.split_limit != u64::MAX {
            // The search stepped past it to an oversize block, and tried no other.
            Obstacle::Oversize
        } else {
            Obstacle::Unknown
        }
    }

    fn rounded(&self, requested: u64) -> Option<u64> {
        self.settings.round(requested).map(|rounded| rounded.size)
    }

    fn properties(&self, budget: Budget) -> Properties {
        let (limit, maps_pages) = (self.limit(budget), self.settings.expandable);
        Properties {
            maps_pages,
            limit,
            caps_requests: maps_pages && self.settings.range != VirtualRange::Full,
            can_resize: true,
            is_blind_to_capacity: limit.is_none() && !self.settings.gives_up && !maps_pages,
            ..Properties::default()
        }
    }

    fn streams_and_pools(&mut self) -> Option<&mut dyn StreamsAndPools> {
        Some(self)
    }

    fn follower(&self) -> Option<&dyn Follow> {
        Some(self)
    }

    fn follower_mut(&mut self) -> Option<&mut dyn Follow> {
        Some(self)
    }
}
