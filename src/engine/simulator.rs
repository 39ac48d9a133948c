//! One allocator at one point of a workload.

use std::sync::Arc;

use super::copies::Copies;
use super::replay::{OlderBlocks, TraceMode};
use super::{EngineError, Placer};
use crate::alloc::{
    AllocContext, AllocError, Event, Follow, HeapMarkers, Marker, Merging, ModelCheck, PageTables, Policy, ProgramHalt,
    Properties, Spec, StreamsAndPools,
};
use crate::device::Budget;
use crate::heap::{Backing, BlockId, BufferState, Heap, Span, State};
use crate::launch::{CapturedGraphs, LaunchEffect, Launcher, Rejection};
use crate::workload::{Birth, BufferId, Capture, Request, Status, Step, Workload};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepFailure {
    Allocator(AllocError),
    Launch(Rejection),
}

impl StepFailure {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Allocator(refusal) => refusal.reason(),
            Self::Launch(rejection) => rejection.reason(),
        }
    }
}

/// Where a request went. A buffer of no bytes may be nowhere, and a plan is in no segment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    pub segment: Option<u32>,
    pub offset: Option<u64>,
    pub block_size: Option<u64>,
}

#[derive(Clone)]
pub struct Simulator {
    pub ctx: AllocContext,
    /// The allocator behind the policy.
    pub spec: Arc<Spec>,
    pub(super) policy: Box<dyn Policy>,
    pub(super) mode: TraceMode,
    pub(super) launcher: Launcher,
    pub(super) copies: Copies,
    /// How many steps it has taken.
    pub position: usize,
    pub peak_requested: u64,
    /// These two, and the context's events, tell of the last step.
    pub failure: Option<StepFailure>,
    pub effect: Option<Arc<LaunchEffect>>,
    /// The position after the step at which a program halted. It rejects every step from there on.
    halted_at: Option<usize>,
}

/// Where a program's run stopped, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct ProgramStop {
    pub step: usize,
    pub halt: ProgramHalt,
}

impl Simulator {
    pub fn start(workload: &Workload, placer: &Placer, budget: Budget) -> Result<Self, EngineError> {
        Self::start_with(workload, placer, budget, OlderBlocks::InPlaceIfOwn)
    }

    pub fn start_with(
        workload: &Workload,
        placer: &Placer,
        budget: Budget,
        older: OlderBlocks,
    ) -> Result<Self, EngineError> {
        let spec = placer.spec(workload);
        // An allocator that knows no limits meets one as the end of the device.
        let mut ctx =
            AllocContext::new(if spec.limit_option().is_some() { budget } else { Budget::of(budget.available()) });
        let mut policy = spec.start(&mut ctx, workload).map_err(EngineError::Start)?;
        let mode = TraceMode::start(&mut ctx, &mut *policy, workload, placer, older).map_err(EngineError::Start)?;
        let peak_requested = ctx.heap.requested_bytes();
        Ok(Self {
            ctx,
            spec: Arc::new(spec),
            policy,
            mode,
            launcher: Launcher::default(),
            copies: Copies::default(),
            position: 0,
            peak_requested,
            failure: None,
            effect: None,
            halted_at: None,
        })
    }

    pub fn silent(mut self) -> Self {
        self.ctx.observed = false;
        self
    }

    /// For a replay of which only the placements matter.
    pub fn placing_only(mut self) -> Self {
        self.ctx.device.skip_kernels();
        self.silent()
    }

    /// Goes on with a device of another size, if its policy can.
    pub fn resize(&mut self, capacity: u64) -> bool {
        self.ctx.device.resize(capacity);
        self.properties().can_resize
    }

    /// Takes steps until `position` of them are behind it.
    pub fn run_to(&mut self, steps: &[Step], position: usize) {
        while self.position < position {
            self.step(steps);
        }
    }

    /// Takes the next step of `steps`.
    #[inline(always)]
    pub fn step(&mut self, steps: &[Step]) {
        self.ctx.events.clear();
        self.effect = None;
        let born = Birth::at(self.position);
        self.ctx.now = born;
        self.failure = None;
        // The result is stored only if it is a failure. A copy of it at every step would be much of a step's time.
        match &steps[self.position] {
            _ if self.ctx.halt.is_some() => {}
            Step::Recorded(entry) => self.replay(entry, &steps[self.position..], born),
            Step::Alloc(request) => self.alloc(request, born).unwrap_or_else(|refusal| self.refuse(refusal)),
            Step::Free(buffer) => self.free(*buffer).unwrap_or_else(|refusal| self.refuse(refusal)),
            Step::Edited(parts) => self.take_parts(parts, steps, born),
            step => self.failure = self.other(step, steps).err(),
        }
        self.position += 1;
        if self.ctx.halt.is_some() {
            self.failure = Some(StepFailure::Allocator(AllocError::Halted));
            self.halted_at.get_or_insert(self.position);
        }
        self.peak_requested = self.peak_requested.max(self.ctx.heap.requested_bytes());
    }

    /// The step's result is that of its own part. A free that an edit adds is of no account if the buffer never got memory.
    #[inline(never)]
    fn take_parts(&mut self, parts: &[Step], steps: &[Step], born: Birth) {
        for part in parts {
            self.failure = None;
            match part {
                Step::Recorded(entry) => self.replay(entry, &steps[self.position..], born),
                Step::Alloc(request) => self.alloc(request, born).unwrap_or_else(|refusal| self.refuse(refusal)),
                Step::Free(buffer) => _ = self.free(*buffer),
                step => self.failure = self.other(step, steps).err(),
            }
        }
    }

    #[cold]
    pub(super) fn refuse(&mut self, refusal: AllocError) {
        self.failure = Some(StepFailure::Allocator(refusal));
    }

    #[inline(always)]
    pub(super) fn alloc(&mut self, request: &Request, born: Birth) -> Result<(), AllocError> {
        if self.ctx.heap.buffer(request.buffer).life == BufferState::Live {
            return Err(AllocError::AlreadyLive);
        }
        match self.policy.alloc(&mut self.ctx, request) {
            Ok(block) => self.ctx.heap.place(request, born, block),
            Err(refusal) => {
                self.ctx.heap.leave_unplaced(request, born);
                return Err(refusal);
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn free(&mut self, buffer: BufferId) -> Result<(), AllocError> {
        let block = self.live_block(buffer)?;
        self.ctx.heap.retire(buffer);
        match block {
            Some(block) => self.policy.free(&mut self.ctx, block),
            None => self.free_blockless(buffer),
        }
        Ok(())
    }

    #[cold]
    fn free_blockless(&mut self, buffer: BufferId) {
        match self.policy.page_tables_mut() {
            Some(tables) => tables.remove(&mut self.ctx, buffer),
            None => self.ctx.report(|_| Event::NoBytes),
        }
    }

    #[inline]
    pub(super) fn live_block(&self, buffer: BufferId) -> Result<Option<BlockId>, AllocError> {
        let buffer = self.ctx.heap.buffer(buffer);
        if buffer.life == BufferState::Live { Ok(buffer.block) } else { Err(AllocError::NotLive) }
    }

    pub(super) fn commit(&mut self, now: Birth) -> Result<(), AllocError> {
        self.policy.commit(&mut self.ctx).map(|()| self.launcher.note_commit(now))
    }

    /// The steps that are rare enough to be kept off the hot path.
    #[inline(never)]
    fn other(&mut self, step: &Step, steps: &[Step]) -> Result<(), StepFailure> {
        let synchronized = self.ctx.device.synchronized();
        let result = self.launch_or_control(step, steps);
        if self.ctx.device.synchronized() != synchronized {
            self.policy.synchronized(&mut self.ctx);
        }
        result
    }

    fn launch_or_control(&mut self, step: &Step, steps: &[Step]) -> Result<(), StepFailure> {
        let names_buffer = match step {
            Step::Launch(launch) => !launch.inputs.is_empty() || !launch.outputs.is_empty(),
            _ => matches!(step, Step::Write(..) | Step::Read(_)),
        };
        if names_buffer && self.policy.page_tables().is_some() {
            return Err(StepFailure::Launch(Rejection::NotContiguous));
        }
        let effect = match step {
            Step::Load(op) => self.launcher.load(&mut self.ctx, op).map_err(StepFailure::Allocator),
            Step::Launch(launch) => self.launcher.launch(&mut self.ctx, launch).map_err(StepFailure::Launch),
            Step::Replay(graph) => self.launcher.replay(&mut self.ctx, graph).map_err(StepFailure::Launch),
            Step::Write(buffer, values) => {
                self.launcher.write(&mut self.ctx, *buffer, values).map_err(StepFailure::Launch)
            }
            Step::Read(buffer) => self.launcher.read(&mut self.ctx, *buffer).map_err(StepFailure::Launch),
            _ => return self.control(step, steps).map_err(StepFailure::Allocator),
        };
        self.effect = Some(Arc::new(effect?));
        Ok(())
    }

    fn control(&mut self, step: &Step, steps: &[Step]) -> Result<(), AllocError> {
        match *step {
            Step::Resize(ref request) => self.resize_buffer(request, steps)?,
            Step::Fork { ref request, from } => self.fork_buffer(request.buffer, from, steps)?,
            Step::EmptyCache => self.policy.empty_cache(&mut self.ctx),
            Step::Commit => self.commit(self.ctx.now)?,
            Step::Reset => self.reset(),
            Step::RecordStream(buffer, stream) => match self.live_block(buffer)? {
                Some(block) => self.with_streams(|policy, ctx| policy.record_stream(ctx, block, stream)),
                None if self.policy.page_tables().is_some() => self.ctx.report(|_| Event::NoEffect),
                None => self.ctx.report(|_| Event::NoBytes),
            },
            Step::Sync(stream) => {
                self.ctx.device.synchronize(stream);
                self.ctx.report(|_| Event::Synchronize { stream });
            }
            Step::RecordEvent(ref event, stream) => {
                self.ctx.device.record_event(event, stream);
                self.ctx.report(|_| Event::Record { stream });
            }
            Step::WaitEvent(ref event, stream) => {
                let recorded = self.ctx.device.wait_event(event, stream);
                self.ctx.report(|_| Event::Wait { stream, recorded });
            }
            Step::Capture(ref capture) => self.begin_capture(capture),
            Step::EndCapture => self.launcher.end_capture(&mut self.ctx),
            Step::CreatePool(pool, rules) => self.with_streams(|policy, ctx| policy.create_pool(ctx, pool, rules)),
            Step::DeletePool(pool) => self.with_streams(|policy, ctx| policy.delete_pool(ctx, pool)),
            _ => unreachable!("the callers take every other step"),
        }
        Ok(())
    }

    /// It starts as `torch.cuda.graph` does.
    fn begin_capture(&mut self, capture: &Arc<Capture>) {
        self.ctx.device.synchronize_all();
        self.ctx.report(|_| Event::Capture { stream: capture.stream });
        self.policy.empty_cache(&mut self.ctx);
        self.ctx.events.retain(|event| *event != Event::NoEffect);
        self.launcher.begin_capture(&mut self.ctx, capture);
    }

    pub(super) fn with_streams(&mut self, call: impl FnOnce(&mut dyn StreamsAndPools, &mut AllocContext)) {
        match self.policy.streams_and_pools() {
            Some(policy) => call(policy, &mut self.ctx),
            None => self.ctx.report(|_| Event::NoEffect),
        }
    }

    fn reset(&mut self) {
        let heap = &mut self.ctx.heap;
        let is_live = |&block: &BlockId| heap[block].state == State::Used && heap[block].allocation.is_some();
        let live: Vec<BlockId> = heap.blocks().filter(is_live).collect();
        for &block in &live {
            if let Some(allocation) = heap[block].allocation {
                heap.retire(allocation.buffer);
            }
        }
        heap.retire_blockless();
        let buffers = self.policy.page_tables().map_or(live.len(), |tables| tables.tables().len());
        self.ctx.report(|_| Event::Reset { buffers });
        self.policy.reset(&mut self.ctx, &live);
    }
}

/// What can be read off it.
impl Simulator {
    #[inline]
    pub fn heap(&self) -> &Heap {
        &self.ctx.heap
    }

    pub(super) fn replayed_tasks(&self) -> u64 {
        self.launcher.replayed_tasks()
    }

    pub fn graphs(&self) -> &CapturedGraphs {
        self.launcher.graphs()
    }

    pub fn policy(&self) -> &dyn Policy {
        &*self.policy
    }

    #[inline]
    pub fn properties(&self) -> Properties {
        self.policy.properties(self.ctx.device.budget())
    }

    #[inline]
    pub fn markers(&self) -> HeapMarkers {
        self.policy.markers(self.heap())
    }

    pub fn follower(&self) -> &dyn Follow {
        self.policy.follower().expect("a reader names only an allocator that can follow its file")
    }

    pub fn stop(&self) -> Option<ProgramStop> {
        Some(ProgramStop { step: self.halted_at? - 1, halt: self.ctx.halt.clone()? })
    }

    /// Why a program halted, if it did at the last step.
    pub fn halt(&self) -> Option<&ProgramHalt> {
        self.ctx.halt.as_ref().filter(|_| self.halted_at == Some(self.position))
    }

    /// For a command that can say nothing of a run that has stopped.
    pub fn ensure_not_stopped(&self) -> Result<(), EngineError> {
        self.stop().map_or(Ok(()), |stop| Err(EngineError::Stopped(stop)))
    }

    /// The `reason` of the last step's failure, in JSON.
    pub fn reason(&self) -> Option<&'static str> {
        self.halt().map(ProgramHalt::reason).or(self.failure.map(StepFailure::reason))
    }

    /// How the policy fares against the trace, if this simulator follows one.
    pub fn model_check(&self) -> Option<ModelCheck> {
        self.policy.follower().filter(|_| self.is_following())?.model_check()
    }

    /// Whether it puts blocks where a recording says, and decides nothing.
    pub fn is_following(&self) -> bool {
        matches!(self.mode, TraceMode::Following)
    }

    #[inline]
    pub fn reserved(&self) -> u64 {
        self.ctx.device.reserved()
    }

    /// Reserved, in segments that are not wholly free.
    #[inline]
    pub fn unreleasable(&self) -> u64 {
        self.reserved().saturating_sub(self.heap().idle_bytes())
    }

    /// Reserved, and neither busy nor stranded.
    pub fn cached_free(&self) -> u64 {
        self.reserved().saturating_sub(self.heap().busy_bytes() + self.heap().bytes(State::Stranded))
    }

    #[inline]
    pub fn largest_free(&self) -> u64 {
        self.heap().largest_binned().max(self.markers().tail.map_or(0, |tail| self.heap()[tail].size))
    }

    /// In busy blocks, and beyond what their buffers asked for.
    pub fn internal_waste(&self) -> u64 {
        self.heap().busy_bytes() - self.heap().requested_bytes() - self.launcher.scratch_bytes(self.heap())
    }

    pub fn free_blocks(&self) -> usize {
        let has_empty_tail = self.markers().tail.is_some_and(|tail| self.heap()[tail].size == 0);
        self.heap().count(State::Free) - usize::from(has_empty_tail)
    }

    pub fn high_water(&self) -> Option<u64> {
        if let Some(Marker::HighWater { offset, .. }) = self.markers().marker { Some(offset) } else { None }
    }

    /// Whether it took all its memory at the start.
    pub fn has_pool(&self) -> bool {
        self.high_water().is_some() && !self.properties().plans
    }

    /// The high-water mark of an allocator that plans.
    #[inline]
    pub fn planned(&self) -> Option<u64> {
        self.properties().plans.then(|| self.high_water()).flatten()
    }

    #[inline]
    pub fn status(&self) -> Status {
        match self.failure {
            None => Status::Ok,
            Some(StepFailure::Allocator(refusal)) => refusal.status(),
            Some(StepFailure::Launch(_)) => Status::Rejected,
        }
    }

    pub fn last_step<'a>(&self, workload: &'a Workload) -> Option<&'a Step> {
        workload.steps.get(self.position.checked_sub(1)?)
    }

    pub fn page_tables(&self) -> Option<&PageTables> {
        self.policy.page_tables()
    }

    /// The pages that the last step's request has, on an allocator that pages.
    pub fn placed_pages(&self, workload: &Workload) -> Option<&[u32]> {
        let request = self.last_step(workload)?.request().filter(|_| self.failure.is_none())?;
        Some(&self.page_tables()?.table(request.buffer)?.pages)
    }

    /// The block that the last step's request got, or its first page.
    pub fn placed(&self, workload: &Workload) -> Option<BlockId> {
        let request = self.last_step(workload)?.request().filter(|_| self.failure.is_none())?;
        let first_page = || Some(self.page_tables()?.block(*self.placed_pages(workload)?.first()?));
        self.heap().buffer(request.buffer).block.or_else(first_page)
    }

    pub fn placement(&self, workload: &Workload) -> Placement {
        let Some(block) = self.placed(workload) else {
            let asks = |step: &Step| step.entry().is_none() && step.request().is_some();
            let is_empty = self.failure.is_none() && self.last_step(workload).is_some_and(asks);
            return Placement { block_size: is_empty.then_some(0), ..Placement::default() };
        };
        let span = self.heap().span(block);
        let is_planned = matches!(self.heap().segment_of(block).backing, Backing::Plan { .. });
        Placement {
            segment: (!is_planned).then_some(span.segment),
            offset: Some(span.offset),
            block_size: Some(span.size * self.placed_pages(workload).map_or(1, |pages| pages.len() as u64)),
        }
    }

    pub fn verify(&self) -> Result<(), String> {
        let heap = self.heap();
        let backed: u64 = heap.segments().map(|segment| heap[segment].backed()).sum();
        if backed != self.reserved() {
            return Err(format!("the segments hold {backed} bytes, and the device counts {}", self.reserved()));
        }
        let must_merge = |low: Span, high: Span| match self.properties().merging {
            Merging::Neighbours | Merging::Unknown => true,
            Merging::Buddy => low.buddy() == high,
            Merging::Nothing => false,
        };
        heap.verify(|block| self.markers().tail != Some(block), must_merge)
    }

    /// Roughly the host memory that a copy keeps alive.
    pub fn footprint(&self) -> usize {
        let device = self.ctx.device.memory().footprint() as usize + self.ctx.device.order().footprint();
        self.heap().footprint() + self.policy.footprint() + self.launcher.footprint() + self.copies.footprint() + device
    }
}
