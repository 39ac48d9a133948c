//! One allocator's whole run. Time travel is replay from the nearest checkpoint.

use std::sync::{Arc, OnceLock};

use super::checkpoints::{Checkpoint, Checkpoints};
use super::history::UsageHistory;
use super::{Error, Placer, Setup, Simulator};
use crate::base::{Cancelled, Progress};
use crate::heap::{BlockOrder, SortedBlocks};
use crate::workload::Step;

/// A seek that replays more steps than this leaves a checkpoint nearby.
const LONG_REPLAY: usize = 32_768;
/// A short move back does so sooner, since another is likely to follow.
const LONG_REPLAY_BACK: usize = 2 * NEARBY_STEPS;
/// How far back that checkpoint is.
const NEARBY_STEPS: usize = 1024;
/// A seek fetches the blocks of this many steps at once.
const WARMED_STEPS: usize = 128;
/// The largest heap that is kept as it was before the last step, in blocks and in bytes.
const MOST_BLOCKS_KEPT: usize = 4096;
const MOST_BYTES_KEPT: usize = 4 << 20;

#[derive(Clone)]
pub struct Lane {
    pub subject: Placer,
    /// At the run's position.
    pub machine: Simulator,
    /// One step earlier, if the heap is small enough to copy at every step.
    pub before: Option<Arc<Simulator>>,
    pub history: Arc<UsageHistory>,
    /// After the last step.
    pub end: Arc<Simulator>,
    checkpoints: Checkpoints,
    /// A little before the last position that took a long replay to reach, so that a step back does not take another.
    nearby: Option<Arc<Checkpoint>>,
    /// For the chart, once one is asked for at this position.
    order: OnceLock<Arc<BlockOrder>>,
}

/// Replays up to `position` on a fresh copy, of which little is in the processor's cache.
fn catch_up(machine: &mut Simulator, steps: &[Step], position: usize) {
    for batch in steps[machine.position..position].chunks(WARMED_STEPS) {
        machine.heap().warm(batch.iter().filter_map(Step::freed));
        machine.run_to(steps, machine.position + batch.len());
    }
}

impl Lane {
    pub fn build(setup: &Setup, subject: &Placer, progress: &Progress) -> Result<Self, Error> {
        let _span = tracing::info_span!("run", %subject).entered();
        let mut machine = setup.start(subject)?;
        let mut history = UsageHistory::default();
        history.push(&machine);
        let mut lane = Self {
            subject: subject.clone(),
            checkpoints: Checkpoints::new(&mut machine, setup.workload.steps.len()),
            end: Arc::new(machine.clone()),
            machine,
            before: None,
            history: Arc::default(),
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
        lane.checkpoints.truncate(kept, steps.len());
        lane.run_to_end(steps, self.history.prefix(kept + 1), progress)?;
        Ok(lane)
    }

    fn run_to_end(&mut self, steps: &[Step], mut history: UsageHistory, progress: &Progress) -> Result<(), Cancelled> {
        let mut machine = self.machine.clone();
        history.reserve(steps.len() - machine.position);
        while machine.position < steps.len() {
            progress.tick(machine.position)?;
            machine.step(steps);
            history.push(&machine);
            self.checkpoints.take_if_due(&mut machine, steps.len());
        }
        machine.policy().rest();
        self.history = Arc::new(history);
        self.end = Arc::new(machine);
        Ok(())
    }

    #[cfg(feature = "internals")]
    pub fn checkpoint_bytes(&self) -> usize {
        self.checkpoints.footprint()
    }

    /// Spare slots do not count. A checkpoint drops them, and a step must look the same however it was reached.
    pub fn has_small_heap(&self) -> bool {
        let heap = self.machine.heap();
        heap.block_count() <= MOST_BLOCKS_KEPT && heap.footprint() - heap.spare_footprint() <= MOST_BYTES_KEPT
    }

    pub fn chart(&self) -> SortedBlocks<'_> {
        let heap = self.machine.heap();
        self.order.get_or_init(|| Arc::new(BlockOrder::of(heap))).chart(heap)
    }

    pub fn seek(&mut self, steps: &[Step], position: usize) {
        if position == self.machine.position {
            return;
        }
        self.order.take();
        self.before = None;
        let is_short_move_back = (position..position + NEARBY_STEPS).contains(&self.machine.position);
        let long_replay = if is_short_move_back { LONG_REPLAY_BACK } else { LONG_REPLAY };
        let previous = position.saturating_sub(1);
        let checkpoint = self.checkpoints.before(previous);
        let nearby =
            self.nearby.as_deref().filter(|nearby| (checkpoint.position()..=previous).contains(&nearby.position()));
        let checkpoint = nearby.unwrap_or(checkpoint);
        if !(checkpoint.position()..=previous).contains(&self.machine.position) {
            checkpoint.restore(&mut self.machine);
        }
        self.machine.host.observed = false;
        if previous - self.machine.position > long_replay {
            catch_up(&mut self.machine, steps, previous - NEARBY_STEPS);
            self.nearby = Some(Arc::new(Checkpoint::of(&mut self.machine)));
        }
        catch_up(&mut self.machine, steps, previous);
        self.machine.host.observed = true;
        if position > 0 {
            if self.has_small_heap() {
                if self.machine.heap().spare_footprint() > MOST_BYTES_KEPT {
                    Checkpoint::of(&mut self.machine).restore(&mut self.machine);
                }
                self.before = Some(Arc::new(self.machine.clone()));
            }
            self.machine.step(steps);
        }
    }
}
