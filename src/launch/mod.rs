//! Kernel launches, after GraphEngine's `SingleOp` and `DynamicSingleOp`, and the reads and writes around them.
//!
//! A launch is checked whole before any task runs, so one that is rejected changes nothing.

mod effect;
mod hazards;
mod pointer;
mod races;
mod rejection;
mod scratch;
mod validate;

use std::sync::Arc;

use crate::base::FastMap;
pub use effect::*;
use hazards::HazardFinder;
use pointer::DevicePointer;
pub use pointer::device_address;
pub use rejection::Rejection;
use scratch::Scratch;

use crate::alloc::{AllocContext, AllocError};

use crate::heap::{BufferState, Heap};
use crate::workload::{Access, Arg, Birth, BufferId, FLOAT, Launch, MemoryAccess, Op, OpForm, Task};

/// How many floats a `Read` returns.
const MAX_VALUES: u64 = 64;

#[derive(Clone, Default)]
pub struct Launcher {
    ops: FastMap<Arc<str>, LoadedOp>,
    scratch: Scratch,
    hazards: HazardFinder,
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
        self.ops.len() * 2 * size_of::<LoadedOp>() + self.hazards.footprint()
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
            OpForm::Static { tasks, .. } => tasks
                .iter()
                .map(|task| TaskRun {
                    kernel: task.kernel.clone(),
                    computation: None,
                    slots: task.args.iter().map(slot).collect(),
                })
                .collect(),
            OpForm::Dynamic { .. } => Vec::new(),
        };
        Ok(LaunchEffect { op: Some(op.clone()), tasks, ..LaunchEffect::default() })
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
        let inputs = resolve(&launch.inputs)?;
        let outputs = resolve(&launch.outputs)?;
        let scratch = self.scratch.pointers(&ctx.heap, &op)?;
        let pointer = |arg: Arg| match arg {
            Arg::Input(index) => &inputs[index],
            Arg::Output(index) => &outputs[index],
            Arg::Scratch(index) => &scratch[index],
        };
        for (arg, used) in tasks.iter().flat_map(touches) {
            pointer(arg).check_range(&mut ctx.heap, used.size)?;
        }

        // A dynamic op keeps no table, so it has nothing to rebase.
        let base = self.scratch.base(&ctx.heap, &op);
        let rebased = base != last_base && matches!(op.form, OpForm::Static { .. });
        self.ops.insert(op.name.clone(), LoadedOp { op: op.clone(), base });
        let mut effect = LaunchEffect { op: Some(op.clone()), rebased: Some(rebased), ..LaunchEffect::default() };
        let work = ctx.queue(op.stream);
        let mut races = Vec::new();
        for task in tasks.iter() {
            for (arg, MemoryAccess { size, access }) in touches(task) {
                self.hazards.touch(ctx, pointer(arg), size, access, op.stream, &mut effect);
                races.extend(self.hazards.note_work(ctx, pointer(arg), size, access, work));
            }
            let addresses: Vec<u64> = task.args.iter().map(|&arg| pointer(arg).device).collect();
            let computation = Some(ctx.device.run(op.stream, &task.kernel, &addresses));
            let slots = task.args.iter().map(|&arg| {
                let before_rebase = match arg {
                    Arg::Scratch(index) if rebased => last_base.map(|base| base + scratch::offset(&op, index)),
                    _ => None,
                };
                ArgSlot { arg, operand: Some(pointer(arg).operand), address: Some(pointer(arg).device), before_rebase }
            });
            effect.tasks.push(TaskRun { kernel: task.kernel.clone(), computation, slots: slots.collect() });
        }
        for unused in inputs.iter().chain(&outputs) {
            hazards::note_if_dangling(unused, &mut effect);
        }
        hazards::add_data_races(races, &mut effect);
        Ok(effect)
    }
}

fn touches(task: &Task) -> impl Iterator<Item = (Arg, MemoryAccess)> {
    task.args.iter().copied().zip(task.kernel.accesses())
}
