//! The copies of a simulator that a lane keeps, and how far apart they stand.

use std::sync::Arc;

use super::Simulator;
use crate::heap::PackedHeap;

/// The memory that one lane's checkpoints may take. Past it, every other one goes.
const BUDGET: usize = 256 << 20;
/// They are spaced to take this much over a whole run. Kernels and forks can make it more.
const AIM: usize = BUDGET / 4 * 3;
/// The least effort between two, until the budget doubles it.
const FIRST_INTERVAL: u64 = 8192;
/// In a heap of more blocks than this, steps miss the processor's cache, so the least effort is halved.
const MANY_BLOCKS: usize = 1 << 16;
/// This much of a kernel's work takes about as long as a step.
const WORK_PER_STEP: u64 = 256;
/// And a task in a graph's replay, as long as this many.
const STEPS_PER_TASK: u64 = 4;

pub struct Checkpoint {
    /// Its heap is empty.
    sim: Simulator,
    heap: PackedHeap,
    footprint: usize,
}

impl Checkpoint {
    /// The simulator is left as it was.
    pub fn of(sim: &mut Simulator) -> Self {
        let heap = std::mem::take(&mut sim.ctx.heap);
        let mut copy = sim.clone();
        let (packed, ids) = heap.pack();
        copy.policy.renumber(&ids);
        copy.mode.renumber(&ids);
        sim.ctx.heap = heap;
        Self { footprint: copy.footprint() + packed.footprint(), sim: copy, heap: packed }
    }

    pub fn position(&self) -> usize {
        self.sim.position
    }

    pub fn restore(&self, sim: &mut Simulator) {
        let old = std::mem::take(&mut sim.ctx.heap);
        *sim = self.sim.clone();
        sim.ctx.heap = self.heap.unpack(old);
    }
}

#[derive(Clone)]
pub struct Checkpoints {
    /// In step order. The first is before any step.
    all: Vec<Arc<Checkpoint>>,
    interval: u64,
    /// The effort at which the next is taken.
    due: u64,
}

fn effort(sim: &Simulator) -> u64 {
    sim.position as u64 + sim.ctx.device.work() / WORK_PER_STEP + sim.replayed_tasks() * STEPS_PER_TASK
}

impl Checkpoints {
    /// `steps` is the length of the whole run, here and below.
    pub fn new(start: &mut Simulator, steps: usize) -> Self {
        let mut checkpoints = Self { all: Vec::new(), interval: FIRST_INTERVAL, due: 0 };
        checkpoints.take(start, steps);
        checkpoints
    }

    /// For each step of a run that goes where it has not been.
    #[inline]
    pub fn take_if_due(&mut self, sim: &mut Simulator, steps: usize) {
        if effort(sim) >= self.due {
            self.take(sim, steps);
        }
    }

    fn take(&mut self, sim: &mut Simulator, steps: usize) {
        self.all.push(Arc::new(Checkpoint::of(sim)));
        while self.footprint() > BUDGET && self.all.len() > 1 {
            self.all = self.all.iter().step_by(2).cloned().collect();
            self.interval = self.interval.saturating_mul(2).min(u32::MAX.into());
        }
        self.due = effort(sim) + self.spacing(steps);
    }

    fn spacing(&self, steps: usize) -> u64 {
        let last = self.last();
        let least = if last.heap.block_count() > MANY_BLOCKS { self.interval / 2 } else { self.interval };
        least.max(steps as u64 * last.footprint as u64 / AIM as u64)
    }

    fn last(&self) -> &Checkpoint {
        self.all.last().expect("the start is always kept")
    }

    /// Forgets those after a position, from which the run now goes another way.
    pub fn truncate(&mut self, position: usize, steps: usize) {
        self.all.retain(|checkpoint| checkpoint.position() <= position);
        self.due = effort(&self.last().sim) + self.spacing(steps);
    }

    /// The last one at or before a position.
    pub fn before(&self, position: usize) -> &Checkpoint {
        &self.all[self.all.partition_point(|checkpoint| checkpoint.position() <= position) - 1]
    }

    pub fn footprint(&self) -> usize {
        self.all.iter().map(|checkpoint| checkpoint.footprint).sum()
    }
}
