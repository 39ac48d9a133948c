//! A trace's events, either followed as they were recorded or put as requests to some other allocator.

use super::{Placer, Simulator, recorded_spec};
use crate::alloc::{AllocContext, AllocError, Event, Policy, SegmentAddresses, Spec};
use crate::base::Bytes;
use crate::heap::{AllocationInfo, BlockId, NewIds, State};
use crate::workload::{Action, Birth, BufferId, EventCause, Request, Step, TraceEntry, TracedOp, Workload};

/// What a simulator does with recorded events.
#[derive(Clone)]
pub enum TraceMode {
    /// It does as they say.
    Following,
    /// It takes the program's requests from them, and its policy decides.
    Deciding {
        /// Completions that the recorded allocator forced for the next request. They come after that request's search.
        deferred: Vec<(BlockId, AllocationInfo)>,
        /// A plan is made of the whole trace, and committed once.
        plans: bool,
    },
}

/// Where a replay puts the blocks that are older than its trace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OlderBlocks {
    /// Where they were, for the recorded setting. Any other allocates them afresh, in address order.
    InPlaceIfOwn,
    Afresh,
}

impl TraceMode {
    /// Gives a fresh policy the heap that the workload starts from.
    pub fn start(
        ctx: &mut AllocContext,
        policy: &mut dyn Policy,
        workload: &Workload,
        placer: &Placer,
        older: OlderBlocks,
    ) -> Result<Self, String> {
        for (&pool, &rules) in workload.evidence.pools().iter().flat_map(|pools| &pools.rules) {
            if let Some(policy) = policy.streams_and_pools() {
                policy.create_pool(ctx, pool, rules);
            }
            ctx.events.clear();
        }
        let Placer::Allocator(spec) = placer else {
            policy
                .follower_mut()
                .ok_or("its allocator cannot follow a recording")?
                .restore(ctx, workload.evidence.starting_heap());
            ctx.events.clear();
            return Ok(Self::Following);
        };
        let can_stay = workload.edited.as_ref().is_none_or(|history| !history.moves_older_blocks);
        let is_own = older == OlderBlocks::InPlaceIfOwn && can_stay && recorded_spec(workload).as_ref() == Some(spec);
        if workload.evidence.starts_in_mid_run() {
            ctx.observed = false;
            start_in_mid_run(ctx, policy, spec, is_own, workload)?;
            ctx.observed = true;
            ctx.events.clear();
            ctx.device.restart_count();
            ctx.blocks_searched = 0;
        }
        if is_own {
            ctx.addresses = SegmentAddresses::Awaited;
        }
        Ok(Self::Deciding { deferred: Vec::new(), plans: policy.properties(ctx.device.budget()).plans })
    }

    pub fn renumber(&mut self, ids: &NewIds) {
        if let Self::Deciding { deferred, .. } = self {
            *deferred =
                deferred.iter().filter_map(|&(block, allocation)| Some((ids.get(block)?, allocation))).collect();
        }
    }
}

fn start_in_mid_run(
    ctx: &mut AllocContext,
    policy: &mut dyn Policy,
    spec: &Spec,
    is_own: bool,
    workload: &Workload,
) -> Result<(), String> {
    let evidence = &workload.evidence;
    let held = evidence.starting_heap().iter().map(|segment| segment.size).fold(0, u64::saturating_add);
    if let Some(follower) = policy.follower_mut().filter(|_| is_own && ctx.device.has_free(held)) {
        follower.restore(ctx, evidence.starting_heap());
        return Ok(());
    }
    for (request, is_pending) in evidence.older_requests() {
        if is_pending && spec.knows_future() {
            continue;
        }
        let Ok(block) = policy.alloc(ctx, &request) else {
            if let Some(halt) = &ctx.halt {
                return Err(format!("for the blocks that were live before the first event, {halt}"));
            }
            let older = Bytes(evidence.older_bytes());
            return Err(format!(
                "{spec} cannot start: it does not fit the {older} that were live before the first event"
            ));
        };
        ctx.heap.place(&request, Birth::BEFORE_RECORDING, block);
        if let Some(block) = block.filter(|_| is_pending) {
            ctx.heap.retire(request.buffer);
            policy.hold(ctx, block);
        }
    }
    Ok(())
}

impl Simulator {
    /// `ahead` starts with the entry.
    #[inline(always)]
    pub(super) fn replay(&mut self, entry: &TraceEntry, ahead: &[Step], born: Birth) {
        // A third of a trace's events only announce the next.
        if entry.action == Action::FreeRequested && entry.cause == EventCause::Plain && !self.ctx.observed {
            return;
        }
        if let TraceMode::Deciding { plans, .. } = self.mode {
            self.decide(entry, born);
            if plans && self.failure.is_none() && ahead.get(1).and_then(Step::entry).is_none() {
                self.commit(born).unwrap_or_else(|refusal| self.refuse(refusal));
            }
            return;
        }
        if (!entry.action.frees() || entry.cause == EventCause::ForRequest)
            && let Some(follower) = self.policy.follower_mut()
            && let Err(refusal) = follower.follow(&mut self.ctx, ahead, born)
        {
            return self.refuse(refusal);
        }
        match entry.op() {
            Some(TracedOp::Free { buffer, waits }) => self.replay_free(buffer, waits),
            Some(TracedOp::Complete { buffer, .. }) => self.complete(buffer, false),
            _ => {}
        }
    }

    #[inline(always)]
    fn decide(&mut self, entry: &TraceEntry, born: Birth) {
        match entry.op() {
            Some(TracedOp::Alloc(request)) => {
                // A file that lacks a free hands the same slot out again.
                _ = self.free(request.buffer);
                self.alloc(&request, born).unwrap_or_else(|refusal| self.refuse(refusal));
                self.complete_deferred();
            }
            Some(TracedOp::Fail(request)) => {
                self.try_and_free(&request, born).unwrap_or_else(|refusal| self.refuse(refusal));
                self.complete_deferred();
            }
            // A plan gives the bytes to another buffer at once, so it must wait for the stream there and then.
            Some(TracedOp::Free { buffer, waits: true }) if self.spec.knows_future() => self.complete(buffer, false),
            Some(TracedOp::Free { buffer, waits }) => self.replay_free(buffer, waits),
            Some(TracedOp::Complete { buffer, is_forced }) => self.complete(buffer, is_forced),
            Some(TracedOp::DeletePool(pool)) => self.with_streams(|policy, ctx| policy.delete_pool(ctx, pool)),
            // Each release of one call repeats it, and finds nothing more.
            Some(TracedOp::EmptyCache) => self.policy.empty_cache(&mut self.ctx),
            None if entry.action == Action::SegmentAlloc && self.ctx.addresses != SegmentAddresses::Invented => {
                self.ctx.addresses = SegmentAddresses::Recorded { address: entry.address, size: entry.size };
            }
            None => {}
        }
    }

    /// The program never got this buffer, so it holds it for no time.
    #[cold]
    fn try_and_free(&mut self, request: &Request, born: Birth) -> Result<(), AllocError> {
        self.alloc(request, born)?;
        self.peak_requested = self.peak_requested.max(self.ctx.heap.requested_bytes());
        self.free(request.buffer)
    }

    fn replay_free(&mut self, buffer: BufferId, waits: bool) {
        // A buffer with no block of its own, such as a table of pages, ends only when its free completes.
        let Some(block) = self.ctx.heap.buffer(buffer).block else { return };
        if !waits {
            self.ctx.report(|heap| Event::LetGo { block: heap.span(block) });
        } else if self.ctx.heap[block].state == State::Used {
            self.ctx.heap.retire(buffer);
            self.policy.hold(&mut self.ctx, block);
        }
    }

    #[inline(always)]
    fn complete(&mut self, buffer: BufferId, is_forced: bool) {
        let Some(block) = self.ctx.heap.buffer(buffer).block else {
            if self.page_tables().is_some() {
                _ = self.free(buffer);
            }
            return self.ctx.heap.retire(buffer);
        };
        match &mut self.mode {
            TraceMode::Deciding { deferred, .. } if is_forced => {
                deferred.extend(self.ctx.heap[block].allocation.map(|allocation| (block, allocation)));
            }
            _ => self.policy.complete(&mut self.ctx, block),
        }
    }

    #[inline(always)]
    fn complete_deferred(&mut self) {
        let TraceMode::Deciding { deferred, .. } = &mut self.mode else { return };
        if deferred.is_empty() {
            return;
        }
        for (block, allocation) in deferred.drain(..) {
            // A retry may have completed it already.
            if self.ctx.heap[block].allocation == Some(allocation) {
                self.policy.complete(&mut self.ctx, block);
            }
        }
    }
}
