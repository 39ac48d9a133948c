//! Follows a trace as it was recorded, and asks the model at each request where it would have gone.
//!
//! The heap stays as recorded, so one miss does not cause the next.

use super::restore::{Cleared, Repaired};
use super::settings::NewSegment;
use super::{BinKey, Torch, expandable};
use crate::alloc::{AllocContext, AllocError, Event, Follow, ModelCheck, ReleaseReason, Repair, SegmentSizeRule};
use crate::heap::{BinId, BlockId, State};
use crate::workload::{Action, Birth, EventCause, RecordedSegment, Step, TraceEntry};

#[derive(Clone, Copy, Default)]
pub struct FollowState {
    pub check: ModelCheck,
    /// Set from the first event that a request caused until the request itself.
    forecast: Option<Prediction>,
    /// The most that a limit was seen to allow.
    pub allowed: u64,
}

#[derive(Clone, Copy)]
struct Prediction {
    bin: BinId,
    size: u64,
    expected: Expected,
    /// Whether the model would have served it from the cache.
    is_cached: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Expected {
    /// It is made and used within one step, so no checkpoint has to change its id.
    Cached(BlockId, u64),
    /// The search fails, and the allocator has yet to grow.
    NewMemory,
    /// It grew just as the model would have, which puts the buffer here.
    Grown(u64),
    /// The trace has left the model's path.
    Astray,
}

impl Follow for Torch {
    fn restore(&mut self, ctx: &mut AllocContext, segments: &[RecordedSegment]) {
        self.rebuild(ctx, segments);
    }

    fn follow(&mut self, ctx: &mut AllocContext, ahead: &[Step], born: Birth) -> Result<(), AllocError> {
        let mut tracker = self.tracker;
        let result = tracker.apply(self, ctx, ahead, born);
        self.tracker = tracker;
        result
    }

    fn model_check(&self) -> Option<ModelCheck> {
        Some(self.tracker.check)
    }

    fn least_request(&self, size: u64) -> u64 {
        self.settings.least_request(size)
    }

    fn least_limit(&self, ctx: &AllocContext) -> u64 {
        // The limit is tested with a segment's size, and whole pages can come to more.
        let overshoot = if self.settings.expandable { self.settings.large_segment } else { 0 };
        self.tracker.allowed.max(ctx.device.peak_reserved().saturating_sub(overshoot))
    }
}

impl FollowState {
    /// Applies any event but a free, which needs no model. `ahead` starts with this one.
    pub(super) fn apply(
        &mut self,
        torch: &mut Torch,
        ctx: &mut AllocContext,
        ahead: &[Step],
        born: Birth,
    ) -> Result<(), AllocError> {
        let entry = ahead[0].entry().expect("the step is a recorded one");
        if entry.cause == EventCause::Bridged {
            self.bridge(torch, ctx, entry, born);
            return Ok(());
        }
        let is_request = matches!(entry.action, Action::Alloc | Action::Oom);
        if self.forecast.is_none() && (is_request || entry.cause == EventCause::ForRequest) {
            self.forecast = forecast(torch, ctx, ahead);
        }
        let mended = match entry.action {
            Action::Alloc => self.alloc(torch, ctx, entry, born),
            Action::Oom => return Err(self.fail(torch, ctx, entry)),
            Action::SegmentAlloc | Action::SegmentMap => self.grow(torch, ctx, entry),
            Action::SegmentFree | Action::SegmentUnmap => {
                let mended = shrink(torch, ctx, entry);
                self.check.surprises += u64::from(self.is_odd_release(torch, ctx, ahead));
                mended
            }
            Action::FreeCompleted => {
                torch.has_waited = true;
                None
            }
            _ => None,
        };
        if let Some(rule) = mended {
            self.note_repair(ctx, rule);
        }
        Ok(())
    }

    /// An event of a gap is no decision of the allocator's, so the model is neither asked nor scored, and gives no reasons.
    #[cold]
    fn bridge(&mut self, torch: &mut Torch, ctx: &mut AllocContext, entry: &TraceEntry, born: Birth) {
        self.forecast = None;
        let check = self.check;
        let mended = match entry.action {
            Action::Alloc => {
                let classified = torch.classify(ctx, &entry.request()).ok();
                self.forecast = classified.map(|(size, bin)| Prediction {
                    bin,
                    size,
                    expected: Expected::Astray,
                    is_cached: false,
                });
                self.alloc(torch, ctx, entry, born)
            }
            action if action.grows() => self.grow(torch, ctx, entry),
            action if action.shrinks() => shrink(torch, ctx, entry),
            _ => None,
        };
        self.check = check;
        ctx.events.clear();
        if let Some(rule) = mended {
            self.note_repair(ctx, rule);
        }
    }

    fn fail(&mut self, torch: &mut Torch, ctx: &mut AllocContext, entry: &TraceEntry) -> AllocError {
        let size = entry.size;
        let NewSegment { size: mut wanted, mut rule } = torch.settings.segment_for(size);
        ctx.attempt.segment = Some(wanted);
        if let Some(forecast) = self.forecast.take() {
            let is_unflushed = torch.pools.flushes(entry.pool) && torch.has_something_to_flush(&ctx.heap);
            self.check.surprises += u64::from(forecast.is_cached || is_unflushed);
            if torch.settings.expandable {
                wanted = torch.missing(&mut ctx.heap, forecast.bin, size);
                rule = SegmentSizeRule::Pages;
            }
            if forecast.is_cached {
                // The model's reasons would be for a placement that did not happen.
                ctx.events.clear();
            }
        }
        if entry.device_free() < wanted {
            ctx.report(|_| Event::Refuse { size: wanted, device_free: entry.device_free(), rule });
        }
        AllocError::OutOfMemory { size, wanted: Some(wanted) }
    }

    /// Whether the release that has just been applied cannot be what the trace is read to say.
    fn is_odd_release(&self, torch: &Torch, ctx: &AllocContext, ahead: &[Step]) -> bool {
        let entry = ahead[0].entry().expect("the step is a recorded one");
        match (entry.cause, self.forecast) {
            (EventCause::EmptyCache, _) => {
                let goes_on = ahead.get(1).and_then(Step::entry).is_some_and(|next| next.action.shrinks());
                !goes_on && torch.has_something_to_flush(&ctx.heap)
            }
            (EventCause::ForRequest, Some(forecast)) => {
                let pool = torch.key(forecast.bin).pool;
                entry.pool != pool && !torch.pools.flushes(pool) && torch.settings.garbage_threshold.is_none()
            }
            _ => false,
        }
    }

    fn note_repair(&mut self, ctx: &mut AllocContext, rule: Repair) {
        self.check.repairs += 1;
        ctx.report(|_| Event::Repair { rule });
    }

    #[inline]
    fn alloc(&mut self, torch: &mut Torch, ctx: &mut AllocContext, entry: &TraceEntry, born: Birth) -> Repaired {
        self.check.allocations += 1;
        ctx.attempt.has_skipped_retry = false;
        let Some(Prediction { bin, size, expected, .. }) = self.forecast.take() else { return Some(Repair::Dropped) };
        let request = entry.request();
        let mut mended = None;
        // A reader gives a slot to a second buffer only if the first one's address is allocated again.
        if let Some(stale) = ctx.heap.buffer(request.buffer).block {
            torch.pending.forget(stale);
            torch.return_to_cache(ctx, stale);
            mended = Some(Repair::MissingFree);
        }
        let is_expected =
            matches!(expected, Expected::Cached(_, address) | Expected::Grown(address) if address == entry.address);
        self.check.matched += u64::from(is_expected);
        let block = match expected {
            Expected::Cached(block, _) if is_expected && mended.is_none() => {
                torch.take(ctx, block, size);
                block
            }
            _ => {
                if ctx.heap.segment_at(entry.address).is_none() {
                    torch.adopt_segment(ctx, bin, entry.address, size);
                    mended = Some(Repair::MissingSegment);
                }
                let Some(Cleared { block: free, mended: cleared }) =
                    torch.clear_bytes(ctx, entry.address, entry.size.max(1))
                else {
                    return Some(Repair::Dropped);
                };
                mended = mended.or(cleared);
                let block = torch.take_at(ctx, free, entry.address, size, entry.cause == EventCause::Bridged);
                if !is_expected {
                    // The model's reasons would be for a placement that did not happen.
                    ctx.events.clear();
                    ctx.report(|heap| Event::Stray { block: heap.span(block) });
                }
                block
            }
        };
        ctx.heap.place(&request, born, Some(block));
        mended
    }

    fn grow(&mut self, torch: &mut Torch, ctx: &mut AllocContext, entry: &TraceEntry) -> Repaired {
        let is_mapping = entry.action == Action::SegmentMap;
        if !entry.pool.is_private() {
            // The program may change this as it runs, and only its segments show when.
            torch.settings.expandable = is_mapping;
            torch.has_stale_pages = !is_mapping && ctx.heap.unmapped_blocks().next().is_some();
        }
        let mut rule = SegmentSizeRule::Recorded;
        let bin = match &mut self.forecast {
            Some(forecast) => {
                if forecast.expected == Expected::NewMemory {
                    let asked = torch.settings.segment_for(forecast.size).size;
                    self.allowed = self.allowed.max(ctx.device.reserved().saturating_add(asked));
                }
                let place = match forecast.expected {
                    Expected::NewMemory | Expected::Grown(_) if is_mapping => {
                        expected_mapping(torch, ctx, forecast, entry)
                    }
                    Expected::NewMemory => {
                        let segment = torch.settings.segment_for(forecast.size);
                        if segment.size == entry.size {
                            rule = segment.rule;
                            Some(entry.address)
                        } else {
                            None
                        }
                    }
                    _ => None,
                };
                forecast.expected = place.map_or(Expected::Astray, Expected::Grown);
                forecast.bin
            }
            None => {
                let small = entry.size <= torch.settings.page(true);
                torch.bin(ctx, BinKey { pool: entry.pool, stream: entry.stream, small })
            }
        };
        if is_mapping {
            return torch.adopt_mapping(ctx, bin, entry.address, entry.size);
        }
        let mended = torch.adopt_segment(ctx, bin, entry.address, entry.size);
        if let Some(Event::Reserve { rule: reported, .. }) = ctx.events.last_mut() {
            *reported = rule;
        }
        mended
    }
}

/// Searches for the next request as the model would, before anything that the request caused.
#[inline]
fn forecast(torch: &mut Torch, ctx: &mut AllocContext, ahead: &[Step]) -> Option<Prediction> {
    let request = ahead.iter().find_map(Step::request)?;
    let (size, bin) = torch.classify(ctx, &request).ok()?;
    torch.has_waited = false;
    let found = torch.search(ctx, bin, size).or_else(|| room_before_hole(torch, ctx, bin, size));
    let expected = match found {
        Some(block) if ahead[0].request().is_some() => Expected::Cached(block, ctx.heap[block].address),
        Some(_) => {
            ctx.events.clear();
            Expected::Astray
        }
        None => Expected::NewMemory,
    };
    Some(Prediction { bin, size, expected, is_cached: found.is_some() })
}

/// When a split limit makes the search fail, an expandable segment may "grow" into a free block that is large enough.
#[cold]
fn room_before_hole(torch: &Torch, ctx: &mut AllocContext, bin: BinId, size: u64) -> Option<BlockId> {
    let heap = &mut ctx.heap;
    if !torch.settings.expandable || torch.settings.split_limit == u64::MAX {
        return None;
    }
    let start = heap.lowest_growable_range(bin, size)?;
    (heap[start].state == State::Free && heap[start].size >= size).then_some(start)
}

/// Where the buffer goes, if `record` is the mapping that the model would make next.
fn expected_mapping(torch: &Torch, ctx: &mut AllocContext, forecast: &Prediction, entry: &TraceEntry) -> Option<u64> {
    let heap = &mut ctx.heap;
    let Some(start) = heap.lowest_growable_range(forecast.bin, forecast.size) else {
        let page = torch.settings.page(torch.key(forecast.bin).small);
        return (forecast.size.checked_next_multiple_of(page) == Some(entry.size)).then_some(entry.address);
    };
    let next = expandable::next_mapping(heap, start, forecast.size)?;
    (heap[next.hole].address == entry.address && next.size == entry.size).then_some(heap[start].address)
}

fn shrink(torch: &mut Torch, ctx: &mut AllocContext, entry: &TraceEntry) -> Repaired {
    let rule = match entry.cause {
        EventCause::EmptyCache => ReleaseReason::Asked,
        EventCause::PoolDeleted => ReleaseReason::PoolDeleted,
        _ => ReleaseReason::Retry,
    };
    ctx.announce_release(rule);
    // Where events name no pools, this looks like the deletion of one, and may be a request's release of an oversize block.
    ctx.attempt.has_skipped_retry = !torch.pools.flushes(entry.pool) && entry.size >= torch.settings.split_limit;
    let Some(segment) = ctx.heap.segment_at(entry.address) else { return Some(Repair::Dropped) };
    match (entry.action, ctx.heap[segment].is_expandable()) {
        (Action::SegmentFree, false) => torch.drop_segment(ctx, segment),
        (Action::SegmentUnmap, true) => {
            let Some(Cleared { block, mended }) = torch.clear_bytes(ctx, entry.address, entry.size) else {
                return Some(Repair::Dropped);
            };
            let hole = torch.unmap(ctx, block, entry.address, entry.size);
            if ctx.heap[hole].is_whole_segment() {
                ctx.release(segment);
            }
            mended
        }
        _ => Some(Repair::Dropped),
    }
}
