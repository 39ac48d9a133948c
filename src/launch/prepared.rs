//! A launch that has passed its checks, with the address of each argument.

use std::sync::Arc;

use super::{ArgSlot, DevicePointer, Rejection, TaskRun, scratch};
use crate::heap::Heap;
use crate::workload::{Arg, MemoryAccess, Op, Task};

#[derive(Clone)]
pub struct PreparedLaunch {
    pub op: Arc<Op>,
    pub tasks: Arc<[Task]>,
    pub inputs: Vec<DevicePointer>,
    pub outputs: Vec<DevicePointer>,
    pub scratch: Vec<DevicePointer>,
}

impl PreparedLaunch {
    pub fn pointer(&self, arg: Arg) -> &DevicePointer {
        match arg {
            Arg::Input(index) => &self.inputs[index],
            Arg::Output(index) => &self.outputs[index],
            Arg::Scratch(index) => &self.scratch[index],
        }
    }

    pub fn buffers(&self) -> impl Iterator<Item = &DevicePointer> {
        self.inputs.iter().chain(&self.outputs)
    }

    pub fn accesses(&self, task: &Task) -> impl Iterator<Item = (&DevicePointer, MemoryAccess)> {
        task.args.iter().map(|&arg| self.pointer(arg)).zip(task.kernel.accesses())
    }

    /// Whether the tasks stay inside their segments.
    pub fn check_ranges(&self, heap: &mut Heap) -> Result<(), Rejection> {
        let mut accesses = self.tasks.iter().flat_map(|task| self.accesses(task));
        accesses.try_for_each(|(pointer, used)| pointer.check_range(heap, used.size))
    }

    /// `old_base` is where its scratch was, if that has moved.
    pub fn table(&self, old_base: Option<u64>) -> Vec<TaskRun> {
        let slot = |&arg: &Arg| {
            let before_rebase = match arg {
                Arg::Scratch(index) => old_base.map(|base| base + scratch::offset(&self.op, index)),
                Arg::Input(_) | Arg::Output(_) => None,
            };
            let pointer = self.pointer(arg);
            ArgSlot { arg, operand: Some(pointer.operand), address: Some(pointer.device), before_rebase }
        };
        TaskRun::table(&self.op, &self.tasks, slot)
    }
}

impl TaskRun {
    pub(super) fn table(op: &Arc<Op>, tasks: &[Task], slot: impl Fn(&Arg) -> ArgSlot) -> Vec<Self> {
        let row = |(index, task): (usize, &Task)| Self {
            op: op.clone(),
            index,
            kernel: task.kernel.clone(),
            computation: None,
            slots: task.args.iter().map(&slot).collect(),
        };
        tasks.iter().enumerate().map(row).collect()
    }
}
