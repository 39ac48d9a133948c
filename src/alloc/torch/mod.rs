//! PyTorch's CUDA caching allocator, as of 2.11, with the native backend.

mod expandable;
mod pending;
mod reclaim;
mod recorded;
mod restore;
mod settings;
mod tunables;

use std::sync::Arc;

use crate::base::FastHash;
use indexmap::IndexSet;
use pending::PendingFrees;
use recorded::Tracker;
use settings::{NewSegment, Rounded, SMALL_REQUEST, Settings, Splitting};

use super::{Choice, Event, Framework, Host, Kind, ModelCheck, Obstacle, Pass, Policy, Reclaim, Refusal};
use crate::heap::{BinId, BlockId, Heap, State};
use crate::workload::{Birth, Pool, RecordedSegment, Request, Step, Stream};

pub const KIND: Kind = Kind {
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
    configure: |options| {
        let settings = Settings::parse(options)?;
        Ok(Arc::new(move |host| Ok(Box::new(Torch::new(host, settings.clone())))))
    },
    framework: Some(&Framework {
        name: "PyTorch",
        limit_option: Some("per_process_memory_fraction"),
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
    settings: Settings,
    limit: Option<u64>,
    /// In the order of the heap's bins.
    bins: IndexSet<BinKey, FastHash>,
    /// Counts searches of the default large pool. Garbage collection measures age in these.
    clock: u64,
    pending: PendingFrees,
    tracker: Tracker,
}

impl Torch {
    fn new(host: &mut Host, settings: Settings) -> Self {
        let budget = host.device.budget();
        let limit = settings.memory_fraction.map(|fraction| (fraction * budget.total() as f64) as u64);
        let limit = [limit, budget.limit].into_iter().flatten().min();
        let mut torch = Self {
            settings,
            limit,
            bins: IndexSet::default(),
            clock: 0,
            pending: PendingFrees::default(),
            tracker: Tracker::default(),
        };
        for small in [true, false] {
            torch.bin(host, BinKey { pool: Pool(0), stream: Stream(0), small });
        }
        torch
    }

    fn key(&self, bin: BinId) -> BinKey {
        self.bins[bin.index()]
    }

    #[inline]
    fn bin(&mut self, host: &mut Host, key: BinKey) -> BinId {
        if (key.pool, key.stream) == (Pool(0), Stream(0)) && self.bins.len() >= 2 {
            return BinId::new(usize::from(!key.small));
        }
        let (index, is_new) = self.bins.insert_full(key);
        if is_new { host.heap.add_bin() } else { BinId::new(index) }
    }

    /// Rounds a request and finds its bin.
    #[inline]
    fn classify(&mut self, host: &mut Host, request: &Request) -> Result<(u64, BinId), Refusal> {
        let Rounded { size, multiple } = self.settings.round(request.size).ok_or(Refusal::TooLarge)?;
        host.report_rounding(request.size, size, multiple);
        let key = BinKey::of(request, size);
        if !key.small && !key.pool.is_private() {
            self.clock += 1;
        }
        Ok((size, self.bin(host, key)))
    }

    /// The cached block for a rounded request. It stays in its bin.
    #[inline]
    fn search(&self, host: &mut Host, bin: BinId, size: u64) -> Option<BlockId> {
        let best = host.heap.bin(bin).at_least(size, 0);
        host.report_search(bin, bin, size, best.is_some());
        let best = best?;
        let entry = if self.settings.expandable { expandable::least_reach(&host.heap, bin, best) } else { best };

        let Settings { split_limit, oversize_slack, .. } = self.settings;
        let objection = if size < split_limit {
            (entry.size >= split_limit).then_some(Pass::Oversize { limit: split_limit })
        } else {
            (entry.size - size >= oversize_slack).then_some(Pass::TooMuchSlack { slack: oversize_slack })
        };
        if let Some(rule) = objection {
            host.report(|heap| Event::Pass { block: heap.span(entry.block), rule });
            return None;
        }
        let rule = if entry == best { Choice::SmallestThenLowest } else { Choice::LeastReach };
        host.report(|heap| Event::Choose { block: heap.span(entry.block), rule });
        Some(entry.block)
    }

    /// The retry ladder. Returns a filed block that is large enough.
    #[cold]
    fn grow(&mut self, host: &mut Host, bin: BinId, size: u64) -> Option<BlockId> {
        self.collect_garbage(host);
        if let Some(block) = self.attempt(host, bin, size) {
            return Some(block);
        }
        if self.release_oversize(host, bin, size)
            && let Some(block) = self.attempt(host, bin, size)
        {
            return Some(block);
        }
        if self.key(bin).pool.is_private() {
            return None;
        }
        self.flush(host, Reclaim::Retry);
        self.attempt(host, bin, size)
    }

    fn attempt(&mut self, host: &mut Host, bin: BinId, size: u64) -> Option<BlockId> {
        let NewSegment { size: wanted, rule } = self.settings.segment_for(size);
        let reserved = host.device.reserved();
        if let Some(limit) = self.limit.filter(|&limit| reserved.saturating_add(wanted) > limit) {
            host.report(|_| Event::OverLimit { size: wanted, reserved, limit });
            return None;
        }
        if self.settings.expandable {
            return self.expand(host, bin, size);
        }
        let block = host.reserve(wanted, rule)?;
        self.label(host, block, bin);
        self.file(host, block);
        Some(block)
    }

    /// Ties a new segment to its bin.
    fn label(&self, host: &mut Host, block: BlockId, bin: BinId) {
        let key = self.key(bin);
        let segment = host.heap.segment_mut(host.heap[block].segment);
        segment.bin = Some(bin);
        segment.stream = Some(key.stream);
        segment.pool = key.pool;
    }

    /// Gives a rounded request the low end of a block, or all of it.
    #[inline]
    fn take(&mut self, host: &mut Host, block: BlockId, size: u64) {
        host.heap.unfile(block);
        let Splitting { is_split, rule } = self.settings.split(size, host.heap[block].size);
        if let Some(rest) = host.cut(block, size, is_split, rule) {
            self.file(host, rest);
        }
    }

    #[inline]
    fn file(&self, host: &mut Host, block: BlockId) {
        let segment = host.heap.segment_mut(host.heap[block].segment);
        segment.stamp = self.clock;
        let bin = segment.bin.expect("every segment is labelled");
        host.heap.file(block, bin, host.heap[block].address);
    }

    #[inline]
    fn return_to_cache(&self, host: &mut Host, block: BlockId) {
        let merged = host.free_and_merge(block);
        self.file(host, merged);
    }

    fn finish_pending(&self, host: &mut Host, blocks: Vec<BlockId>) {
        for block in blocks {
            host.report(|heap| Event::Complete { block: heap.span(block) });
            self.return_to_cache(host, block);
        }
    }
}

impl Policy for Torch {
    fn alloc(&mut self, host: &mut Host, request: &Request) -> Result<Option<BlockId>, Refusal> {
        if request.size == 0 {
            host.report(|_| Event::NoBytes);
            return Ok(None);
        }
        if self.pending.has_events() && !request.pool.is_private() && self.settings.round(request.size).is_some() {
            let finished = self.pending.poll(&host.device);
            self.finish_pending(host, finished);
        }
        let (size, bin) = self.classify(host, request)?;
        let found = self.search(host, bin, size).or_else(|| self.grow(host, bin, size));
        let block =
            found.ok_or_else(|| Refusal::OutOfMemory { size, wanted: Some(self.settings.segment_for(size).size) })?;
        self.take(host, block, size);
        Ok(Some(block))
    }

    fn free(&mut self, host: &mut Host, block: BlockId) {
        match self.pending.record_events(block, &host.device) {
            0 => self.return_to_cache(host, block),
            streams => {
                host.heap.set_state(block, State::Pending);
                host.report(|heap| Event::Hold { block: heap.span(block), streams });
            }
        }
    }

    fn empty_cache(&mut self, host: &mut Host) {
        self.flush(host, Reclaim::Asked);
    }

    fn record_stream(&mut self, host: &mut Host, block: BlockId, stream: Stream) {
        let own = host.heap[block].stream == stream;
        if !own {
            self.pending.add_user(block, stream);
        }
        host.report(|_| Event::Share { stream, own });
    }

    fn hold(&mut self, host: &mut Host, block: BlockId) {
        self.pending.hold(block);
        host.heap.set_state(block, State::Pending);
        host.report(|heap| Event::Hold { block: heap.span(block), streams: 0 });
    }

    fn complete(&mut self, host: &mut Host, block: BlockId) {
        self.pending.forget(block);
        self.return_to_cache(host, block);
    }

    fn bin_name(&self, bin: BinId) -> String {
        let BinKey { pool, stream, small } = self.key(bin);
        let mut name = String::from(if small { "small" } else { "large" });
        if stream != Stream(0) {
            name += &format!(" s{stream}");
        }
        if pool.is_private() {
            name += &format!(" pool {}", pool.0);
        }
        name
    }

    fn obstacle(&self, heap: &Heap, block: BlockId, request: &Request, size: u64) -> Obstacle {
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
        } else {
            Obstacle::Oversize
        }
    }

    fn limit(&self) -> Option<u64> {
        self.limit
    }

    fn segment_for(&self, size: u64) -> Option<u64> {
        Some(self.settings.segment_for(size).size)
    }

    fn maps_pages(&self) -> bool {
        self.settings.expandable
    }

    fn restore(&mut self, host: &mut Host, segments: &[RecordedSegment]) -> bool {
        self.rebuild(host, segments);
        true
    }

    fn follow(&mut self, host: &mut Host, ahead: &[Step], born: Birth) -> Result<(), Refusal> {
        let mut tracker = self.tracker;
        let result = tracker.apply(self, host, ahead, born);
        self.tracker = tracker;
        result
    }

    fn model_check(&self) -> Option<ModelCheck> {
        Some(self.tracker.check)
    }
}
