//! One allocator's whole run. Time travel is replay from the nearest checkpoint.

use std::sync::{Arc, OnceLock};

use super::history::History;
use super::{Error, Machine, Setup, Subject};
use crate::base::{Cancelled, Progress};
use crate::heap::{BlockOrder, Chart};
use crate::workload::Step;

/// The memory that one lane's checkpoints may take. Past it, every other one goes.
const CHECKPOINT_BUDGET: usize = 256 << 20;
/// Steps between checkpoints, until the budget doubles it.
const FIRST_INTERVAL: u64 = 8192;
/// This much of a kernel's work takes about as long as a step.
const WORK_PER_STEP: u64 = 256;
/// Checkpoints of a large heap stand further apart, so that taking them costs no more than the steps between.
const BYTES_PER_STEP: usize = 1024;
/// How far back the nearby copy is. It is made only after a replay of over `FIRST_INTERVAL` steps.
const NEARBY_STEPS: usize = 2048;
/// A seek fetches the blocks of this many steps at once.
const WARMED_STEPS: usize = 128;
/// The largest heap that is kept as it was before the last step, in blocks and in bytes.
const MOST_BLOCKS_KEPT: usize = 4096;
const MOST_BYTES_KEPT: usize = 4 << 20;

#[derive(Clone)]
pub struct Lane {
    pub subject: Subject,
    /// At the run's position.
    pub machine: Machine,
    /// One step earlier, if the heap is small enough to copy at every step.
    pub before: Option<Arc<Machine>>,
    pub history: Arc<History>,
    /// After the last step.
    pub end: Arc<Machine>,
    /// In step order. The first is before any step.
    checkpoints: Vec<Arc<Machine>>,
    interval: u64,
    /// A little before the last position that took a long replay to reach, so that a step back does not take another.
    nearby: Option<Arc<Machine>>,
    /// For the chart, once one is asked for at this position.
    order: OnceLock<Arc<BlockOrder>>,
}

fn effort(machine: &Machine) -> u64 {
    machine.position as u64 + machine.host.device.work() / WORK_PER_STEP
}

/// Replays up to `position` on a fresh copy, of which little is in the processor's cache.
fn catch_up(machine: &mut Machine, steps: &[Step], position: usize) {
    for batch in steps[machine.position..position].chunks(WARMED_STEPS) {
        machine.heap().warm(batch.iter().filter_map(Step::freed));
        machine.run_to(steps, machine.position + batch.len());
    }
}

impl Lane {
    pub fn build(setup: &Setup, subject: &Subject, progress: &Progress) -> Result<Self, Error> {
        let _span = tracing::info_span!("run", %subject).entered();
        let machine = setup.start(subject)?;
        let mut history = History::default();
        history.push(&machine);
        let start = Arc::new(machine.clone());
        let mut lane = Self {
            subject: subject.clone(),
            machine,
            before: None,
            history: Arc::default(),
            end: start.clone(),
            checkpoints: vec![start],
            interval: FIRST_INTERVAL,
            nearby: None,
            order: OnceLock::new(),
        };
        lane.run_to_end(&setup.workload.steps, history, progress)?;
        Ok(lane)
    }

    /// The lane of a setup with other steps, of which the first `kept` are the same as before.
    pub fn fork(&self, setup: &Setup, kept: usize, progress: &Progress) -> Result<Self, Error> {
        if self.machine.spec.knows_future() {
            return Self::build(setup, &self.subject, progress);
        }
        let steps = &setup.workload.steps;
        let _span = tracing::info_span!("fork", subject = %self.subject, kept).entered();
        let mut lane = self.clone();
        lane.seek(steps, kept);
        lane.nearby = None;
        lane.checkpoints.retain(|checkpoint| checkpoint.position <= kept);
        lane.run_to_end(steps, self.history.prefix(kept + 1), progress)?;
        Ok(lane)
    }

    fn run_to_end(&mut self, steps: &[Step], mut history: History, progress: &Progress) -> Result<(), Cancelled> {
        let mut machine = self.machine.clone();
        history.reserve(steps.len() - machine.position);
        let mut due = self.next_checkpoint();
        while machine.position < steps.len() {
            progress.tick(machine.position)?;
            machine.step(steps);
            history.push(&machine);
            if effort(&machine) >= due {
                self.checkpoints.push(Arc::new(machine.clone()));
                self.thin_out();
                due = self.next_checkpoint().max(effort(&machine) + self.interval);
            }
        }
        machine.policy().rest();
        self.history = Arc::new(history);
        self.end = Arc::new(machine);
        Ok(())
    }

    fn next_checkpoint(&self) -> u64 {
        let last = self.checkpoints.last().expect("the start is always kept");
        effort(last) + self.interval.max((last.heap().footprint() / BYTES_PER_STEP) as u64)
    }

    fn thin_out(&mut self) {
        while self.checkpoint_bytes() > CHECKPOINT_BUDGET && self.checkpoints.len() > 1 {
            self.checkpoints = self.checkpoints.iter().step_by(2).cloned().collect();
            self.interval = self.interval.saturating_mul(2).min(u32::MAX.into());
        }
    }

    pub fn checkpoint_bytes(&self) -> usize {
        self.checkpoints.iter().map(|checkpoint| checkpoint.footprint()).sum()
    }

    pub fn has_small_heap(&self) -> bool {
        let heap = self.machine.heap();
        heap.block_count() <= MOST_BLOCKS_KEPT && heap.footprint() <= MOST_BYTES_KEPT
    }

    pub fn chart(&self) -> Chart<'_> {
        let heap = self.machine.heap();
        self.order.get_or_init(|| Arc::new(BlockOrder::of(heap))).chart(heap)
    }

    pub fn seek(&mut self, steps: &[Step], position: usize) {
        if position == self.machine.position {
            return;
        }
        self.order.take();
        self.before = None;
        let previous = position.saturating_sub(1);
        let checkpoint =
            &self.checkpoints[self.checkpoints.partition_point(|checkpoint| checkpoint.position <= previous) - 1];
        let checkpoint = self
            .nearby
            .as_ref()
            .filter(|nearby| (checkpoint.position..=previous).contains(&nearby.position))
            .unwrap_or(checkpoint);
        if !(checkpoint.position..=previous).contains(&self.machine.position) {
            self.machine = Machine::clone(checkpoint);
        }
        self.machine.host.observed = false;
        if previous - self.machine.position > FIRST_INTERVAL as usize {
            catch_up(&mut self.machine, steps, previous - NEARBY_STEPS);
            self.nearby = Some(Arc::new(self.machine.clone()));
        }
        catch_up(&mut self.machine, steps, previous);
        self.machine.host.observed = true;
        if position > 0 {
            if self.has_small_heap() {
                self.before = Some(Arc::new(self.machine.clone()));
            }
            self.machine.step(steps);
        }
    }
}
