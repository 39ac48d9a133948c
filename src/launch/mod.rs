//! Kernel launches, after GraphEngine's `SingleOp` and `DynamicSingleOp`, and the reads and writes around them.
//!
//! A launch is checked whole before any task runs, so one that is rejected changes nothing.

mod effect;
mod graphs;
mod hazards;
mod pointer;
mod prepared;
mod races;
mod rejection;
mod scratch;
mod validate;

use std::sync::Arc;

use crate::base::FastMap;
pub use effect::*;
pub use graphs::{CapturedGraphs, GraphAddress};
use hazards::HazardFinder;
pub use pointer::device_address;
use pointer::{DevicePointer, PointerLife};
use prepared::PreparedLaunch;
pub use rejection::Rejection;
use scratch::Scratch;

use crate::alloc::{AllocContext, AllocError, Event};
use crate::device::{Computation, StreamWork};

use crate::heap::{BlockId, BufferState, Heap, Span};
use crate::workload::{Access, Arg, Birth, BufferId, Capture, FLOAT, Launch, MemoryAccess, Op, OpForm};

/// How many floats a `Read` returns.
const MAX_VALUES: u64 = 64;

#[derive(Clone, Default)]
pub struct Launcher {
    ops: FastMap<Arc<str>, LoadedOp>,
    scratch: Scratch,
    hazards: HazardFinder,
    graphs: CapturedGraphs,
    replayed_tasks: u64,
    /// A planned buffer has memory only if it is older than this.
    last_commit: Birth,
}

#[derive(Clone)]
struct LoadedOp {
    op: Arc<Op>,
    /// The scratch base that its argument table was last written from.
    base: Option<u64>,
}

impl Launcher {
    pub fn note_commit(&mut self, now: Birth) {
        self.last_commit = now;
    }

    pub fn scratch_bytes(&self, heap: &Heap) -> u64 {
        self.scratch.bytes(heap)
    }

    pub fn footprint(&self) -> usize {
        self.ops.len() * 2 * size_of::<LoadedOp>() + self.hazards.footprint() + self.graphs.footprint()
    }

    pub fn replayed_tasks(&self) -> u64 {
        self.replayed_tasks
    }

    pub fn graphs(&self) -> &CapturedGraphs {
        &self.graphs
    }

    pub fn load(&mut self, ctx: &mut AllocContext, op: &Arc<Op>) -> Result<LaunchEffect, AllocError> {
        let base = self.scratch.provide(ctx, op)?;
        self.ops.insert(op.name.clone(), LoadedOp { op: op.clone(), base });
        let slot = |&arg: &Arg| {
            let address =
                if let Arg::Scratch(index) = arg { base.map(|base| base + scratch::offset(op, index)) } else { None };
            ArgSlot { arg, operand: None, address, before_rebase: None }
        };
        let tasks = match &op.form {
            OpForm::Static { tasks, .. } => TaskRun::table(op, tasks, slot),
            OpForm::Dynamic { .. } => Vec::new(),
        };
        Ok(LaunchEffect { tasks, ..effect_of(op, EffectKind::Load) })
    }

    pub fn write(
        &mut self,
        ctx: &mut AllocContext,
        buffer: BufferId,
        values: &[f32],
    ) -> Result<LaunchEffect, Rejection> {
        let pointer = self.live_pointer(ctx, buffer)?;
        let size = values.len() as u64 * FLOAT;
        if size > pointer.size {
            return Err(Rejection::TooLong { size, room: pointer.size });
        }
        if !ctx.device.memory().has_room(&[pointer.range(size)]) {
            return Err(Rejection::TooMuchMemory);
        }
        ctx.device.write(pointer.device, values);
        let stream = ctx.heap.buffer(buffer).block.map(|block| ctx.heap[block].stream).unwrap_or_default();
        let mut effect = LaunchEffect::default();
        self.hazards.touch(ctx, &pointer, size, Access::Write, stream, &mut effect);
        Ok(effect)
    }

    pub fn read(&mut self, ctx: &mut AllocContext, buffer: BufferId) -> Result<LaunchEffect, Rejection> {
        let pointer = self.live_pointer(ctx, buffer)?;
        let count = (pointer.size / FLOAT).min(MAX_VALUES);
        let touches = vec![(pointer.span(0..count * FLOAT), Access::Read)];
        Ok(LaunchEffect { values: Some(ctx.device.read(pointer.device, count)), touches, ..LaunchEffect::default() })
    }

    /// Copies as much as both busy blocks hold, and returns how much that is.
    pub fn copy(&mut self, ctx: &mut AllocContext, from: BlockId, to: BlockId) -> u64 {
        let (Some(source), Some(copy)) = (ctx.heap[from].allocation, ctx.heap[to].allocation) else { return 0 };
        let size = source.requested.min(copy.requested);
        if size > 0 {
            ctx.report(|heap| Event::CopyBuffer {
                from: Span { size, ..heap.span(from) },
                to: Span { size, ..heap.span(to) },
            });
            ctx.device.copy_buffer(ctx.heap[from].address, ctx.heap[to].address, size);
            self.hazards.copy_written(source, copy, size);
        }
        size
    }

    fn live_pointer(&self, ctx: &mut AllocContext, buffer: BufferId) -> Result<DevicePointer, Rejection> {
        if ctx.heap.buffer(buffer).life == BufferState::Freed {
            return Err(Rejection::NotLive);
        }
        DevicePointer::of_buffer(&ctx.heap, buffer, self.last_commit)
    }

    pub fn launch(&mut self, ctx: &mut AllocContext, launch: &Launch) -> Result<LaunchEffect, Rejection> {
        let LoadedOp { op, base: last_base } = self.ops.get(&launch.op).ok_or(Rejection::NotLoaded)?.clone();
        let tasks = validate::tasks(&op, launch, &ctx.heap)?;
        let resolve = |buffers: &[BufferId]| -> Result<Vec<_>, _> {
            buffers
                .iter()
                .map(|&buffer| DevicePointer::of_buffer(&ctx.heap, buffer, self.last_commit)?.aligned())
                .collect()
        };
        let prepared = PreparedLaunch {
            inputs: resolve(&launch.inputs)?,
            outputs: resolve(&launch.outputs)?,
            scratch: self.scratch.pointers(&ctx.heap, &op)?,
            tasks: tasks.into(),
            op: op.clone(),
        };
        prepared.check_ranges(&mut ctx.heap)?;

        // A dynamic op keeps no table, so it has nothing to rebase.
        let base = self.scratch.base(&ctx.heap, &op);
        let is_rebased = base != last_base && matches!(op.form, OpForm::Static { .. });
        self.ops.insert(op.name.clone(), LoadedOp { op: op.clone(), base });
        let tasks = prepared.table(last_base.filter(|_| is_rebased));
        let mut effect = LaunchEffect { is_rebased, tasks, ..effect_of(&op, EffectKind::Launch) };
        match self.graphs.open() {
            Some(graph) => {
                graph.launches.push(Arc::new(prepared));
                (effect.kind, effect.stream) = (EffectKind::Captured, graph.capture.stream);
            }
            None => self.run(ctx, &[prepared], &mut effect),
        }
        Ok(effect)
    }

    pub fn begin_capture(&mut self, ctx: &mut AllocContext, capture: &Arc<Capture>) {
        self.graphs.begin(capture, ctx.now);
        ctx.is_capturing = true;
    }

    pub fn end_capture(&mut self, ctx: &mut AllocContext) {
        let launches = self.graphs.end(ctx.now);
        ctx.is_capturing = false;
        ctx.report(|_| Event::EndCapture { launches });
    }

    pub fn replay(&mut self, ctx: &mut AllocContext, name: &Arc<str>) -> Result<LaunchEffect, Rejection> {
        let graph = self.graphs.get(name).ok_or(Rejection::NotCaptured)?;
        let launches = graph.launches.iter().map(|launch| self.graphs.revisit_launch(launch, &mut ctx.heap));
        let launches = launches.collect::<Result<Vec<_>, _>>()?;
        let mut effect = LaunchEffect {
            kind: EffectKind::Replay,
            name: name.clone(),
            stream: graph.capture.stream,
            tasks: launches.iter().flat_map(|launch| launch.table(None)).collect(),
            ..LaunchEffect::default()
        };
        self.replayed_tasks += effect.tasks.len() as u64;
        self.run(ctx, &launches, &mut effect);
        effect.overwritten.retain(|&(victim, _)| !self.hazards.is_written(victim));
        let computed = effect.tasks.iter().filter(|task| task.computation == Some(Computation::Done)).count();
        ctx.device.note_replay(name, effect.stream, computed);
        Ok(effect)
    }

    /// They are one piece of work. The effect already has a row for each of their tasks.
    fn run(&mut self, ctx: &mut AllocContext, launches: &[PreparedLaunch], effect: &mut LaunchEffect) {
        let work = ctx.queue(effect.stream);
        let mut races = Vec::new();
        let tasks = launches.iter().flat_map(|launch| launch.tasks.iter().map(move |task| (launch, task)));
        for (row, (launch, task)) in tasks.enumerate() {
            for (pointer, used) in launch.accesses(task) {
                races.extend(self.touch(ctx, pointer, used, work, effect));
            }
            let addresses: Vec<u64> = task.args.iter().map(|&arg| launch.pointer(arg).device).collect();
            effect.tasks[row].computation = Some(ctx.device.run(work.stream, &task.kernel, &addresses));
        }
        for unused in launches.iter().flat_map(PreparedLaunch::buffers) {
            hazards::note_if_dangling(unused, effect);
        }
        hazards::add_data_races(races, effect);
    }

    /// Returns its data race, if it has one.
    fn touch(
        &mut self,
        ctx: &mut AllocContext,
        pointer: &DevicePointer,
        used: MemoryAccess,
        work: StreamWork,
        effect: &mut LaunchEffect,
    ) -> Option<Hazard> {
        if pointer.life == PointerLife::Captured {
            self.hazards.touch_captured(ctx, pointer, used, |victim| self.graphs.is_from_capture(victim), effect);
            return None;
        }
        self.hazards.touch(ctx, pointer, used.size, used.access, work.stream, effect);
        self.hazards.note_work(ctx, pointer, used.size, used.access, work)
    }
}

fn effect_of(op: &Arc<Op>, kind: EffectKind) -> LaunchEffect {
    LaunchEffect { kind, name: op.name.clone(), stream: op.stream, op: Some(op.clone()), ..LaunchEffect::default() }
}
