//! Where an allocator put every buffer of a run, as rectangles of address against time.
//!
//! Segments lie far apart, and come and go. So each is a **strip**, and the strips are stacked as closely as their lives allow.

use std::time::Duration;

use crate::alloc::{AllocError, Event, PageTables};
use crate::base::{FastMap, FastSet, Progress};
use crate::engine::{EngineError, Placer, Setup, Simulator, StepFailure};
use crate::heap::{AllocationInfo, Backing, BlockId, BlockOrigin, Segment, State};
use crate::plan::{self, Lifetime, PlanGoal};
use crate::workload::{Birth, Step, Workload, lower_bound};

/// Live from position `from` until just before `to`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rectangle {
    pub from: u32,
    pub to: u32,
    /// Up from the bottom of the picture.
    pub low: u64,
    pub size: u64,
}

#[derive(Clone, Copy)]
pub struct PlacedBuffer {
    pub rectangle: Rectangle,
    pub allocation: AllocationInfo,
    /// In the heap.
    pub address: u64,
    strip: usize,
}

pub struct Packing {
    /// In order of their beginnings.
    pub placed_buffers: Vec<PlacedBuffer>,
    pub strips: Vec<Rectangle>,
    /// Where a file's offsets put a buffer on top of another.
    pub clashes: Vec<Rectangle>,
    pub height: u64,
    /// The most that it held at once: its reserved bytes, or how far into its one segment it got.
    pub footprint: u64,
    pub lower_bound: u64,
    /// Whether some request got no memory, so that it has less to pack than another.
    pub has_failures: bool,
}

/// A cut through a packing at one position.
pub struct CrossSection {
    pub used: u64,
    /// The rest of the strips, or of a single one the rest below its highest buffer.
    pub gaps: u64,
    /// The rest of a single strip, above that buffer.
    pub above: u64,
}

impl Rectangle {
    pub fn is_live_at(&self, position: usize) -> bool {
        (self.from as usize..self.to as usize).contains(&position)
    }
}

impl Packing {
    pub fn find(&self, allocation: AllocationInfo) -> Option<usize> {
        let first = self.placed_buffers.partition_point(|placed| placed.allocation.born < allocation.born);
        let mut namesakes =
            self.placed_buffers[first..].iter().take_while(|placed| placed.allocation.born == allocation.born);
        Some(first + namesakes.position(|placed| placed.allocation.buffer == allocation.buffer)?)
    }

    /// `sim` is of the same placer. Its heap has the answer, which spares a frame a pass over every buffer.
    pub fn section(&self, sim: &Simulator) -> CrossSection {
        let heap = sim.heap();
        let used = heap.busy_bytes();
        let live_strips = self.strips.iter().filter(|strip| strip.is_live_at(sim.position));
        let whole: u64 = live_strips.map(|strip| strip.size).sum();
        let held = match (&self.strips[..], self.placed_buffers.first()) {
            ([_], Some(placed)) => {
                heap.highest_busy_end().map_or(0, |end| (end + placed.rectangle.low).saturating_sub(placed.address))
            }
            _ => whole,
        };
        CrossSection { used, gaps: held.saturating_sub(used), above: whole.saturating_sub(held) }
    }
}

pub fn packing(setup: &Setup, placer: &Placer, progress: &Progress) -> Result<Packing, EngineError> {
    let workload = &*setup.workload;
    let mut sim = setup.start(placer)?.silent();
    // Only its events say which pages a step has changed.
    sim.ctx.observed = sim.page_tables().is_some();
    let mut builder = PackingBuilder { never: workload.steps.len() as u32 + 1, ..PackingBuilder::default() };
    builder.open.resize(workload.buffers.end(), None);
    for block in sim.heap().blocks() {
        builder.see_block(&sim, block);
    }
    for (index, step) in workload.steps.iter().enumerate() {
        progress.tick(index)?;
        let reserved = sim.reserved();
        sim.step(&workload.steps);
        builder.see_step(&sim, step, workload);
        if sim.reserved() < reserved || sim.heap().segments().len() < builder.held.len() {
            builder.see_releases(&sim);
        }
    }
    sim.policy().end_process();
    builder.finish(&sim, workload)
}

/// A buffer that has not ended.
#[derive(Clone, Copy)]
struct OpenRectangle {
    placed: usize,
    block: BlockId,
}

#[derive(Default)]
struct PackingBuilder {
    /// The position after the last.
    never: u32,
    placed_buffers: Vec<PlacedBuffer>,
    /// For now, `low` is an address.
    strips: Vec<Rectangle>,
    clashes: Vec<Rectangle>,
    /// By buffer.
    open: Vec<Option<OpenRectangle>>,
    /// By offset, the placed buffer that each used page is. It lasts for as long as any table has the page.
    open_pages: FastMap<u64, usize>,
    /// Freed, and still busy.
    pending: Vec<OpenRectangle>,
    /// The strip of each segment that is held, by [`key`].
    held: FastMap<Option<u32>, usize>,
    /// The buffers before this one had all ended at the last reset.
    first_since_reset: usize,
    /// The bytes that the buffers of the open and pending buffers asked for.
    requested: u64,
    has_failures: bool,
}

/// A plan is one strip, though each commit gives it a new number.
fn key(segment: &Segment) -> Option<u32> {
    (!matches!(segment.backing, Backing::Plan { .. })).then_some(segment.number)
}

impl PackingBuilder {
    fn see_block(&mut self, sim: &Simulator, id: BlockId) {
        let now = sim.position as u32;
        let block = &sim.heap()[id];
        let segment = sim.heap().segment_of(id);
        if block.state == State::Unmapped {
            return;
        }
        let strip = *self.held.entry(key(segment)).or_insert_with(|| {
            // An expandable segment is as long as the card, so only the part that is used is drawn.
            let (low, size) =
                if segment.is_expandable() { (block.address, 0) } else { (segment.address, segment.size) };
            self.strips.push(Rectangle { from: now, to: self.never, low, size });
            self.strips.len() - 1
        });
        let extent = &mut self.strips[strip];
        let end = block.end().max(extent.low + extent.size);
        extent.low = extent.low.min(block.address);
        extent.size = end - extent.low;
        let Some(allocation) = block.allocation else { return };
        let rectangle = Rectangle { from: now, to: self.never, low: 0, size: block.size };
        self.placed_buffers.push(PlacedBuffer { rectangle, allocation, address: block.address, strip });
        if block.origin == BlockOrigin::Page {
            self.open_pages.insert(sim.heap().span(id).offset, self.placed_buffers.len() - 1);
            return;
        }
        self.requested += allocation.requested;
        let open = OpenRectangle { placed: self.placed_buffers.len() - 1, block: id };
        if block.state == State::Pending {
            self.pending.push(open);
        } else {
            self.open[allocation.buffer.index()] = Some(open);
        }
    }

    fn see_pages(&mut self, sim: &Simulator, tables: &PageTables) {
        for event in &sim.ctx.events {
            let ended = match *event {
                Event::TakePage { page, .. } if tables.holders(page) > 0 => {
                    self.see_block(sim, tables.block(page));
                    continue;
                }
                Event::DropPage { block, holders: 0, .. } => Vec::from_iter(self.open_pages.remove(&block.offset)),
                Event::Reset { .. } => self.open_pages.drain().map(|(_, placed)| placed).collect(),
                _ => continue,
            };
            for placed in ended {
                self.placed_buffers[placed].rectangle.to = sim.position as u32;
            }
        }
    }

    fn see_step(&mut self, sim: &Simulator, step: &Step, workload: &Workload) {
        if let Some(tables) = sim.page_tables() {
            self.has_failures |= sim.failure.is_some() && step.request().is_some();
            return self.see_pages(sim, tables);
        }
        if let Some(buffer) = step.freed().or(step.request().map(|request| request.buffer)) {
            self.see_buffer(sim, buffer.index());
        } else if *step == Step::Reset {
            for placed in self.first_since_reset..self.placed_buffers.len() {
                self.see_buffer(sim, self.placed_buffers[placed].allocation.buffer.index());
            }
            self.first_since_reset = self.placed_buffers.len();
        }
        if sim.heap().count(State::Pending) < self.pending.len() {
            self.see_pending(sim);
        }
        let asked = step.request().map(|request| sim.heap().buffer(request.buffer));
        if let Some(block) =
            asked.filter(|buffer| buffer.born == Birth::at(sim.position - 1)).and_then(|buffer| buffer.block)
        {
            self.see_block(sim, block);
        }
        // In a file that contradicts itself, a step can end buffers that it does not name.
        if self.requested > sim.heap().requested_bytes() {
            self.see_pending(sim);
            for buffer in 0..self.open.len() {
                self.see_buffer(sim, buffer);
            }
        }
        let Some(request) = step.request().filter(|_| sim.failure.is_some()) else { return };
        self.has_failures = true;
        if let Some(StepFailure::Allocator(AllocError::Overlaps { offset })) = sim.failure {
            // Each takes a search of the steps, and a few show what is wrong.
            const MAX_CLASHES: usize = 1000;
            if self.clashes.len() < MAX_CLASHES {
                let to = workload
                    .end_of(request.buffer, Birth::at(sim.position - 1))
                    .map_or(self.never, |step| step as u32 + 1);
                self.clashes.push(Rectangle { from: sim.position as u32, to, low: offset, size: request.size });
            }
        }
    }

    fn see_pending(&mut self, sim: &Simulator) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.retain(|&open| !self.end_if_gone(sim, open));
        self.pending = pending;
    }

    fn see_buffer(&mut self, sim: &Simulator, buffer: usize) {
        let Some(open) = self.open.get(buffer).copied().flatten() else { return };
        if self.end_if_gone(sim, open) {
            self.open[buffer] = None;
        } else if sim.heap()[open.block].state == State::Pending {
            self.pending.extend(self.open[buffer].take());
        }
    }

    fn end_if_gone(&mut self, sim: &Simulator, open: OpenRectangle) -> bool {
        let placed = &mut self.placed_buffers[open.placed];
        let is_gone = sim.heap()[open.block].allocation != Some(placed.allocation);
        if is_gone {
            placed.rectangle.to = sim.position as u32;
            self.requested -= placed.allocation.requested;
        }
        is_gone
    }

    fn see_releases(&mut self, sim: &Simulator) {
        let heap = sim.heap();
        let kept: FastSet<Option<u32>> = heap.segments().map(|segment| key(&heap[segment])).collect();
        for (_, strip) in self.held.extract_if(|key, _| !kept.contains(key)) {
            self.strips[strip].to = sim.position as u32;
        }
    }

    fn finish(self, sim: &Simulator, workload: &Workload) -> Result<Packing, EngineError> {
        let Self { mut placed_buffers, mut strips, clashes, has_failures, .. } = self;
        let lifetimes: Vec<Lifetime> = strips
            .iter()
            .map(|strip| Lifetime { lower: strip.from, upper: strip.to, size: strip.size, align: 1 })
            .collect();
        let lows = match strips.len() {
            1 => vec![0],
            _ => {
                plan::pack(
                    &lifetimes,
                    PlanGoal { capacity: None, time: Duration::ZERO, threads: 1 },
                    &Progress::default(),
                )?
                .offsets
            }
        };
        for placed in &mut placed_buffers {
            placed.rectangle.low = lows[placed.strip] + (placed.address - strips[placed.strip].low);
        }
        for (strip, low) in strips.iter_mut().zip(lows) {
            strip.low = low;
        }
        let top = |rectangle: &Rectangle| rectangle.low + rectangle.size;
        let mut footprint = sim.ctx.device.peak_reserved();
        if sim.high_water().is_some() || sim.spec.knows_future() {
            // What lies above the highest block of a pool or a plan was never needed.
            footprint =
                placed_buffers.iter().map(|placed| &placed.rectangle).chain(&clashes).map(top).max().unwrap_or(0);
            strips = vec![Rectangle { from: 0, to: self.never, low: 0, size: footprint }];
        }
        let height = strips.iter().map(top).max().unwrap_or(0);
        Ok(Packing {
            placed_buffers,
            strips,
            clashes,
            height,
            footprint,
            lower_bound: lower_bound(workload).bytes,
            has_failures,
        })
    }
}
