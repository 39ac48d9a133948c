//! The three ways in which cached memory goes back to the device: a flush, the release of oversize blocks, and garbage
//! collection.

use super::Torch;
use crate::alloc::{AllocContext, Event, ReleaseReason};
use crate::heap::{BinId, Heap, SegmentId, State};
use crate::workload::Pool;

impl Torch {
    /// The wholly free segments of some pools that are one driver allocation each.
    fn idle_segments(heap: &Heap, is_chosen: impl Fn(Pool) -> bool) -> Vec<SegmentId> {
        let idle = heap.idle_segments().iter().copied();
        idle.filter(|&segment| !heap[segment].is_expandable() && is_chosen(heap[segment].pool)).collect()
    }

    fn is_small(&self, heap: &Heap, segment: SegmentId) -> bool {
        heap[segment].bin.is_some_and(|bin| self.key(bin).small)
    }

    /// Waits for pending frees, then gives back all that it can. This is also all that `empty_cache` does.
    pub(super) fn flush(&mut self, ctx: &mut AllocContext, rule: ReleaseReason) {
        ctx.announce_release(rule);
        let pending = self.pending.wait(&ctx.heap, &mut ctx.device);
        self.finish_pending(ctx, pending);

        self.release_idle(ctx, |pool| self.pools.is_flushed(pool));
    }

    /// Gives back the wholly free segments and pages of some pools.
    pub(super) fn release_idle(&self, ctx: &mut AllocContext, is_chosen: impl Fn(Pool) -> bool) {
        let before = ctx.device.reserved();
        let mut idle = Self::idle_segments(&ctx.heap, &is_chosen);
        idle.sort_by_key(|&id| {
            let segment = &ctx.heap[id];
            (segment.pool, self.is_small(&ctx.heap, id), segment.stream, segment.size, segment.address)
        });
        for segment in idle {
            ctx.release(segment);
        }
        for pages in self.idle_pages(&ctx.heap, &is_chosen) {
            let hole = self.unmap(ctx, pages.block, pages.address, pages.size);
            if ctx.heap[hole].is_whole_segment() {
                ctx.release(ctx.heap[hole].segment);
            }
        }
        if ctx.device.reserved() == before {
            ctx.report(|_| Event::NothingToRelease);
        }
    }

    /// Whether a flush now would change anything in the default pool.
    pub(super) fn has_something_to_flush(&self, heap: &Heap) -> bool {
        let is_default = |pool: Pool| !pool.is_private();
        heap.count(State::Pending) > 0
            || !Self::idle_segments(heap, is_default).is_empty()
            || !self.idle_pages(heap, is_default).is_empty()
    }

    /// Releases oversize blocks of one bin, and says whether they came to enough for another attempt.
    pub(super) fn release_oversize(&self, ctx: &mut AllocContext, bin: BinId, size: u64) -> bool {
        let limit = self.settings.split_limit;
        if limit == u64::MAX || self.settings.expandable {
            return false;
        }
        let wanted = size.max(limit);
        let whole_from =
            |size: u64| ctx.heap.bin(bin).from(size).filter(|entry| ctx.heap[entry.block].is_whole_segment());
        // One block that is enough, or else the largest ones.
        let mut oversize = whole_from(wanted).next().map_or_else(|| whole_from(limit).collect(), |enough| vec![enough]);
        if !oversize.is_empty() {
            ctx.announce_release(ReleaseReason::Oversize);
        }
        let mut released = 0;
        while let Some(entry) = oversize.pop_if(|_| released < wanted) {
            released += ctx.release(ctx.heap[entry.block].segment);
        }
        released >= wanted
    }

    /// Above the threshold, releases the large segments that have been idle for at least the average time.
    pub(super) fn collect_garbage(&self, ctx: &mut AllocContext) {
        let (Some(share), Some(limit)) = (self.settings.garbage_threshold, self.limit(ctx.device.budget())) else {
            return;
        };
        let threshold = (share * limit as f64) as u64;
        let mut candidates = Self::idle_segments(&ctx.heap, |pool| !pool.is_private());
        candidates.retain(|&segment| !self.is_small(&ctx.heap, segment));
        candidates.sort_by_key(|&segment| ctx.heap[segment].number);
        if ctx.device.reserved() > threshold && !candidates.is_empty() {
            ctx.announce_release(ReleaseReason::Garbage { threshold });
        }
        while ctx.device.reserved() > threshold && !candidates.is_empty() {
            let age = |heap: &Heap, segment: SegmentId| self.clock - heap[segment].stamp;
            let total: u64 = candidates.iter().map(|&segment| age(&ctx.heap, segment)).sum();
            let count = candidates.len() as u64;
            let (old, young): (Vec<_>, Vec<_>) =
                candidates.iter().partition(|&&segment| age(&ctx.heap, segment) * count >= total);
            for segment in old {
                ctx.release(segment);
            }
            candidates = young;
        }
    }
}
