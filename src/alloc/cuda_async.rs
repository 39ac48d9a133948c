//! Stream-ordered allocation, as NVIDIA documents `cudaMallocAsync`: a free is work on a stream, and its bytes serve only
//! the streams that it is before. The driver's placement is not published, so the rounding, the chunks and the fit are ours.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::free_list::{FreeBlock, FreeList};
use super::spec::size_options;
use super::{
    AllocContext, AllocError, AllocatorInfo, Event, FitRule, Obstacle, PassOverRule, Policy, Properties, ReleaseReason,
    ReuseRule, SegmentSizeRule, SplitRule,
};
use crate::base::MIB;
use crate::device::{Budget, StreamOrder, StreamWork};
use crate::heap::{BinId, BlockId, Heap, SegmentId, Span};
use crate::workload::{Request, Stream};

const GRAIN: u64 = 512;
const POOL: BinId = BinId::new(0);
/// A search tells of no more of the frees that it could not use.
const MAX_TOLD: usize = 4;

pub const INFO: AllocatorInfo = AllocatorInfo {
    name: "cuda-async",
    source: "what NVIDIA documents of cudaMallocAsync, and not of the driver itself",
    rules: &[
        "This models NVIDIA's documentation, not the driver. The driver's placement is not published, so the rounding, the chunks, the fit and the order of release are ours.",
        "A free is work on its buffer's stream. Its bytes serve a request only if it is before that: on the same stream, through an event, or after a sync.",
        "A request is rounded up to 512 bytes, and takes the lowest bytes that it may use, in the oldest segment.",
        "If there are none, a segment is reserved, in multiples of `chunk:SIZE` (32 MiB). If the device refuses, idle segments are released, and it asks once more.",
        "A segment is idle once nothing in it is live and all its frees are finished.",
        "Each sync releases idle segments, the newest first, until at most `release_threshold:SIZE` (0) is held.",
    ],
    examples: &["release_threshold:1GiB", "chunk:2MiB"],
    configure: |options| {
        let [chunk, threshold] = size_options(options, ["chunk", "release_threshold"])?;
        let chunk = chunk.unwrap_or(32 * MIB);
        if chunk == 0 || !chunk.is_multiple_of(GRAIN) {
            return Err(format!("chunk must be a multiple of {GRAIN} bytes, and not 0"));
        }
        Ok(Arc::new(move |ctx, _| Ok(Box::new(CudaAsync::new(ctx, chunk, threshold.unwrap_or(0))))))
    },
    framework: None,
    tunables: None,
};

#[derive(Clone)]
struct CudaAsync {
    chunk: u64,
    threshold: u64,
    /// In its segments. The device also holds the scratch of ops, which is no part of the pool.
    held: u64,
    /// Addresses only ascend, so this is also the order of the segments' ages.
    by_address: FreeList,
    /// By their first address. Free bytes that are in none have never been used.
    frees: BTreeMap<u64, QueuedFree>,
}

/// Free bytes, and the free that they wait for.
#[derive(Clone)]
pub struct QueuedFree {
    pub bytes: Range<u64>,
    pub work: StreamWork,
}

/// Where a request can go.
struct UsableRun {
    block: BlockId,
    address: u64,
}

impl dyn Policy {
    /// For an allocator whose frees are work on a stream, those that are not finished, in address order.
    pub fn unfinished_frees<'a>(&'a self, order: &'a StreamOrder) -> impl Iterator<Item = &'a QueuedFree> {
        let frees = (self as &dyn Any).downcast_ref::<CudaAsync>().into_iter().flat_map(|pool| pool.frees.values());
        frees.filter(|free| !order.is_finished(free.work))
    }
}

fn span_of(heap: &Heap, bytes: &Range<u64>) -> Span {
    let segment = &heap[heap.segment_at(bytes.start).expect("a free goes with its segment")];
    Span { segment: segment.number, offset: bytes.start - segment.address, size: bytes.end - bytes.start }
}

impl CudaAsync {
    fn new(ctx: &mut AllocContext, chunk: u64, threshold: u64) -> Self {
        ctx.heap.add_bin();
        Self { chunk, threshold, held: 0, by_address: FreeList::default(), frees: BTreeMap::new() }
    }

    fn insert_free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        ctx.heap.insert_free(block, POOL, ctx.heap[block].address);
        self.by_address.insert(FreeBlock::of(&ctx.heap[block]));
    }

    fn remove_free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        if ctx.heap[block].bin.is_some() {
            ctx.heap.remove_free(block);
            self.by_address.remove(FreeBlock::of(&ctx.heap[block]));
        }
    }

    fn frees_in(&self, bytes: Range<u64>) -> impl Iterator<Item = &QueuedFree> {
        self.frees.range(bytes).map(|(_, free)| free)
    }

    fn search(&self, ctx: &mut AllocContext, size: u64, stream: Stream) -> Option<UsableRun> {
        let mut unordered = Vec::new();
        let mut from = 0;
        let mut found = None;
        while found.is_none()
            && let Some(block) = self.by_address.first_fit(from, size)
        {
            ctx.blocks_searched += 1;
            let mut start = block.address;
            for free in self.frees_in(block.address..block.end()) {
                if free.bytes.start - start >= size {
                    break;
                }
                if !ctx.device.order().is_before(free.work, stream) {
                    start = free.bytes.end;
                    unordered.extend((unordered.len() < MAX_TOLD).then_some(free));
                }
            }
            if block.end() - start >= size {
                let entry = ctx.heap.bin(POOL).at_least(block.size, block.address).expect("the list follows the bin");
                found = Some(UsableRun { block: entry.block, address: start });
            }
            from = block.end();
        }
        ctx.report(|heap| Event::SearchInOrder { size, stream, found: found.as_ref().map(|run| heap.span(run.block)) });
        for free in unordered {
            let rule = PassOverRule::Unordered { stream: free.work.stream };
            ctx.report(|heap| Event::Pass { block: span_of(heap, &free.bytes), rule });
        }
        let run = found?;
        ctx.report(|heap| Event::Choose { block: heap.span(run.block), rule: FitRule::LowestUsable });
        Some(run)
    }

    fn grow(&mut self, ctx: &mut AllocContext, size: u64) -> Result<UsableRun, AllocError> {
        let wanted = size.checked_next_multiple_of(self.chunk).ok_or(AllocError::TooLarge)?;
        let block = ctx.reserve(wanted, SegmentSizeRule::Chunks).or_else(|| {
            self.release_all(ctx, ReleaseReason::Retry);
            ctx.reserve(wanted, SegmentSizeRule::Chunks)
        });
        let block = block.ok_or(AllocError::OutOfMemory { size, wanted: Some(wanted) })?;
        self.held += wanted;
        Ok(UsableRun { block, address: ctx.heap[block].address })
    }

    fn take(&mut self, ctx: &mut AllocContext, run: UsableRun, size: u64, stream: Stream) -> BlockId {
        let UsableRun { mut block, address } = run;
        self.reuse(ctx, address..address + size, stream);
        self.remove_free(ctx, block);
        if address > ctx.heap[block].address {
            let below = block;
            block = ctx.heap.split(below, address - ctx.heap[below].address);
            self.insert_free(ctx, below);
        }
        if let Some(rest) = ctx.cut(block, size, ctx.heap[block].size > size, SplitRule::Always) {
            self.insert_free(ctx, rest);
        }
        block
    }

    /// Forgets the frees of these bytes, and tells why the stream may have them.
    fn reuse(&mut self, ctx: &mut AllocContext, bytes: Range<u64>, stream: Stream) {
        let frees: Vec<QueuedFree> = self.frees.extract_if(bytes.clone(), |_, _| true).map(|(_, free)| free).collect();
        if let Some(last) = frees.last().filter(|last| last.bytes.end > bytes.end) {
            self.frees.insert(bytes.end, QueuedFree { bytes: bytes.end..last.bytes.end, work: last.work });
        }
        let Some(work) = frees.iter().map(|free| free.work).max_by_key(|work| (work.stream != stream, work.step()))
        else {
            return;
        };
        let rule = match work.stream {
            _ if ctx.device.order().is_finished(work) => ReuseRule::Finished,
            own if own == stream => ReuseRule::SameStream,
            _ => ReuseRule::Awaited,
        };
        ctx.report(|_| Event::Reuse { stream: work.stream, rule });
    }

    /// The oldest first.
    fn idle_segments(&self, ctx: &AllocContext) -> Vec<SegmentId> {
        let is_finished = |free: &QueuedFree| ctx.device.order().is_finished(free.work);
        let mut idle = ctx.heap.idle_segments().to_vec();
        idle.retain(|&segment| self.frees_in(ctx.heap[segment].address..ctx.heap[segment].end()).all(is_finished));
        idle.sort_by_key(|&segment| ctx.heap[segment].address);
        idle
    }

    fn release(&mut self, ctx: &mut AllocContext, segment: SegmentId) {
        self.frees.extract_if(ctx.heap[segment].address..ctx.heap[segment].end(), |_, _| true).for_each(drop);
        self.remove_free(ctx, ctx.heap[segment].first);
        self.held -= ctx.heap[segment].size;
        ctx.release(segment);
    }

    fn release_all(&mut self, ctx: &mut AllocContext, reason: ReleaseReason) {
        ctx.announce_release(reason);
        let idle = self.idle_segments(ctx);
        for &segment in idle.iter().rev() {
            self.release(ctx, segment);
        }
        match ctx.heap.idle_segments().len() {
            0 if idle.is_empty() => ctx.report(|_| Event::NothingToRelease),
            0 => {}
            segments => ctx.report(|_| Event::Unfinished { segments }),
        }
    }
}

impl Policy for CudaAsync {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        let size = self.rounded(request.size).ok_or(AllocError::TooLarge)?;
        if size == 0 {
            ctx.report(|_| Event::NoBytes);
            return Ok(None);
        }
        ctx.report_rounding(request.size, size, GRAIN);
        let run = match self.search(ctx, size, request.stream) {
            Some(run) => run,
            None => self.grow(ctx, size)?,
        };
        Ok(Some(self.take(ctx, run, size, request.stream)))
    }

    fn free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        let stream = ctx.heap[block].stream;
        let bytes = ctx.heap[block].address..ctx.heap[block].end();
        self.frees.insert(bytes.start, QueuedFree { bytes, work: ctx.queue(stream) });
        ctx.report(|_| Event::QueueFree { stream });
        for neighbour in [ctx.heap[block].prev, ctx.heap[block].next].into_iter().flatten() {
            self.remove_free(ctx, neighbour);
        }
        let merged = ctx.free_and_merge(block);
        self.insert_free(ctx, merged);
    }

    fn empty_cache(&mut self, ctx: &mut AllocContext) {
        self.release_all(ctx, ReleaseReason::Asked);
    }

    fn synchronized(&mut self, ctx: &mut AllocContext) {
        let mut idle = if self.held > self.threshold { self.idle_segments(ctx) } else { Vec::new() };
        if !idle.is_empty() {
            ctx.announce_release(ReleaseReason::OverThreshold { threshold: self.threshold });
        }
        while let Some(segment) = idle.pop_if(|_| self.held > self.threshold) {
            self.release(ctx, segment);
        }
    }

    fn bin_name(&self, _bin: BinId) -> String {
        "pool".into()
    }

    fn rounded(&self, requested: u64) -> Option<u64> {
        requested.checked_next_multiple_of(GRAIN)
    }

    fn obstacle(&self, ctx: &AllocContext, block: BlockId, request: &Request, size: u64) -> Obstacle {
        let block = &ctx.heap[block];
        let mut frees = self.frees_in(block.address..block.end());
        match frees.find(|free| !ctx.device.order().is_before(free.work, request.stream)) {
            _ if block.size < size => Obstacle::TooSmall,
            Some(free) => Obstacle::OtherStream(free.work.stream),
            None => Obstacle::Unknown,
        }
    }

    fn footprint(&self) -> usize {
        self.by_address.footprint() + 2 * self.frees.len() * size_of::<(u64, QueuedFree)>()
    }

    fn properties(&self, _budget: Budget) -> Properties {
        Properties {
            lists_by_address: true,
            orders_frees: true,
            can_resize: true,
            is_blind_to_capacity: true,
            ..Properties::default()
        }
    }
}
