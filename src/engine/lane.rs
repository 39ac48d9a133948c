//! One allocator's whole run. Time travel is replay from the nearest checkpoint.

use std::sync::{Arc, OnceLock};

use super::checkpoints::{Checkpoint, Checkpoints};
use super::history::UsageHistory;
use super::{CacheHistory, EngineError, Placer, Setup, Simulator};
use crate::base::{Cancelled, Progress};
use crate::heap::{BlockOrder, SortedBlocks};
use crate::workload::{Step, Workload};

/// A seek that replays more steps than this leaves a checkpoint nearby.
const LONG_REPLAY: usize = 32_768;
/// A short move back does so sooner, since another is likely to follow.
const LONG_REPLAY_BACK: usize = 2 * NEARBY_STEPS;
/// How far back that checkpoint is.
const NEARBY_STEPS: usize = 1024;
/// A seek fetches the blocks of this many steps at once.
const WARMED_STEPS: usize = 128;
/// The largest heap that is kept as it was before the last step, in blocks and in bytes.
const MAX_BLOCKS_KEPT: usize = 4096;
const MAX_BYTES_KEPT: usize = 4 << 20;

#[derive(Clone)]
pub struct Lane {
    pub placer: Placer,
    /// Lanes differ in this only if one runs the original of an edited program.
    pub workload: Arc<Workload>,
    /// At the run's position.
    pub sim: Simulator,
    /// One step earlier, if the heap is small enough to copy at every step.
    pub before: Option<Arc<Simulator>>,
    pub history: Arc<UsageHistory>,
    pub cache: Arc<CacheHistory>,
    /// After the last step.
    pub end: Arc<Simulator>,
    checkpoints: Checkpoints,
    /// A little before the last position that took a long replay to reach, so that a step back does not take another.
    nearby: Option<Arc<Checkpoint>>,
    /// For the chart, once one is asked for at this position.
    order: OnceLock<Arc<BlockOrder>>,
}

/// Replays up to `position` on a fresh copy, of which little is in the processor's cache.
fn catch_up(sim: &mut Simulator, steps: &[Step], position: usize) {
    for batch in steps[sim.position..position].chunks(WARMED_STEPS) {
        sim.heap().warm(batch.iter().filter_map(Step::freed));
        sim.run_to(steps, sim.position + batch.len());
    }
}

impl Lane {
    pub fn build(setup: &Setup, placer: &Placer, progress: &Progress) -> Result<Self, EngineError> {
        let _span = tracing::info_span!("run", %placer).entered();
        let mut sim = setup.start(placer)?;
        let mut history = UsageHistory::default();
        history.push(&sim);
        let mut lane = Self {
            placer: placer.clone(),
            workload: setup.workload.clone(),
            checkpoints: Checkpoints::new(&mut sim, setup.workload.steps.len()),
            end: Arc::new(sim.clone()),
            sim,
            before: None,
            history: Arc::default(),
            cache: Arc::default(),
            nearby: None,
            order: OnceLock::new(),
        };
        lane.run_to_end(&setup.workload.steps, history, progress)?;
        Ok(lane)
    }

    /// The lane of a setup with other steps, of which the first `kept` are the same as before.
    pub fn fork(&self, setup: &Setup, kept: usize, progress: &Progress) -> Result<Self, EngineError> {
        if self.sim.spec.knows_future() {
            return Self::build(setup, &self.placer, progress);
        }
        let steps = &setup.workload.steps;
        let _span = tracing::info_span!("fork", placer = %self.placer, kept).entered();
        let mut lane = self.clone();
        lane.workload = setup.workload.clone();
        lane.seek(kept);
        lane.nearby = None;
        lane.checkpoints.truncate(kept, steps.len());
        lane.run_to_end(steps, self.history.prefix(kept + 1), progress)?;
        Ok(lane)
    }

    fn run_to_end(&mut self, steps: &[Step], mut history: UsageHistory, progress: &Progress) -> Result<(), Cancelled> {
        let mut sim = self.sim.clone();
        let mut cache = self.cache.up_to(&sim);
        history.reserve(steps.len() - sim.position);
        while sim.position < steps.len() {
            progress.tick(sim.position)?;
            sim.step(steps);
            history.push(&sim);
            cache.see(&sim, steps);
            self.checkpoints.take_if_due(&mut sim, steps.len());
        }
        sim.policy().end_process();
        self.history = Arc::new(history);
        self.cache = Arc::new(cache);
        self.end = Arc::new(sim);
        Ok(())
    }

    #[cfg(feature = "internals")]
    pub fn checkpoint_bytes(&self) -> usize {
        self.checkpoints.footprint()
    }

    /// What tells it from the others.
    pub fn name(&self) -> String {
        if self.workload.edited.is_some() { format!("edited: {}", self.placer) } else { self.placer.to_string() }
    }

    /// Spare slots do not count. A checkpoint drops them, and a step must look the same however it was reached.
    pub fn has_small_heap(&self) -> bool {
        let heap = self.sim.heap();
        heap.block_count() <= MAX_BLOCKS_KEPT && heap.footprint() - heap.spare_footprint() <= MAX_BYTES_KEPT
    }

    pub fn sorted_blocks(&self) -> SortedBlocks<'_> {
        let heap = self.sim.heap();
        self.order.get_or_init(|| Arc::new(BlockOrder::of(heap))).sorted_blocks(heap)
    }

    pub fn seek(&mut self, position: usize) {
        if position == self.sim.position {
            return;
        }
        let steps = &self.workload.clone().steps;
        self.order.take();
        self.before = None;
        let is_short_move_back = (position..position + NEARBY_STEPS).contains(&self.sim.position);
        let long_replay = if is_short_move_back { LONG_REPLAY_BACK } else { LONG_REPLAY };
        let previous = position.saturating_sub(1);
        let checkpoint = self.checkpoints.before(previous);
        let nearby =
            self.nearby.as_deref().filter(|nearby| (checkpoint.position()..=previous).contains(&nearby.position()));
        let checkpoint = nearby.unwrap_or(checkpoint);
        if !(checkpoint.position()..=previous).contains(&self.sim.position) {
            checkpoint.restore(&mut self.sim);
        }
        self.sim.ctx.observed = false;
        if previous - self.sim.position > long_replay {
            catch_up(&mut self.sim, steps, previous - NEARBY_STEPS);
            self.nearby = Some(Arc::new(Checkpoint::of(&mut self.sim)));
        }
        catch_up(&mut self.sim, steps, previous);
        self.sim.ctx.observed = true;
        if position > 0 {
            if self.has_small_heap() {
                if self.sim.heap().spare_footprint() > MAX_BYTES_KEPT {
                    Checkpoint::of(&mut self.sim).restore(&mut self.sim);
                }
                self.before = Some(Arc::new(self.sim.clone()));
            }
            self.sim.step(steps);
        }
    }
}
