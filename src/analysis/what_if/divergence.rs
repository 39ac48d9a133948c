//! The first step at which two allocators do differently.

use std::hash::BuildHasher;

use rayon::prelude::*;

use super::replay::replay_watched;
use crate::alloc::Spec;
use crate::base::{Cancelled, Progress};
use crate::engine::{EngineError, Placer, Setup, Simulator};
use crate::heap::Span;
use crate::workload::{Status, Workload};

#[derive(Clone, Debug, PartialEq)]
pub struct Divergence {
    pub step: usize,
    /// What the setup's first allocator did there, and what this one did.
    pub first: StepOutcome,
    pub own: StepOutcome,
}

/// All of a step in which allocators can differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepOutcome {
    pub status: Status,
    pub block: Option<Span>,
    pub asks_device: bool,
    /// Whether the block is only the first of its pages.
    pub is_paged: bool,
}

impl StepOutcome {
    /// `calls` is how often the device had given memory before the simulator's last step.
    #[inline]
    fn of(sim: &Simulator, workload: &Workload, calls: u64) -> Self {
        let block = sim.placed(workload).map(|block| sim.heap().span(block));
        Self {
            status: sim.status(),
            // A plan changes its number at each commit.
            block: block.map(|block| if sim.properties().plans { Span { segment: 0, ..block } } else { block }),
            asks_device: sim.ctx.device.allocations() > calls,
            is_paged: sim.page_tables().is_some(),
        }
    }

    /// Most steps place nothing, and need no hash to be told apart.
    #[inline]
    fn digest(self) -> u32 {
        let outcome = (self.status as u32) << 1 | u32::from(self.asks_device);
        let Some(block) = self.block else { return outcome };
        outcome ^ foldhash::quality::FixedState::default().hash_one(block) as u32
    }
}

/// A hash of each step's outcome, so that replays can run apart and be compared afterwards.
#[derive(Default)]
pub struct OutcomeHashes {
    hashes: Vec<u32>,
    calls: u64,
}

impl OutcomeHashes {
    #[inline(always)]
    pub fn see(&mut self, sim: &Simulator, workload: &Workload) {
        if sim.position > 0 {
            self.hashes.push(StepOutcome::of(sim, workload, self.calls).digest());
        }
        self.calls = sim.ctx.device.allocations();
    }
}

/// For each of the setup's allocators, where it parts from the first. Replays end at their first failure.
pub fn divergences(setup: &Setup, progress: &Progress) -> Result<Vec<Option<Divergence>>, EngineError> {
    if setup.placers.len() == 1 || setup.has_original_lane {
        return Ok(vec![None; setup.placers.len()]);
    }
    let specs = setup.specs()?;
    let hashes = |spec| {
        let mut hashes = OutcomeHashes::default();
        replay_watched(&setup.workload, spec, setup.budget, progress, |sim| hashes.see(sim, &setup.workload))?;
        Ok(hashes)
    };
    let all_hashes: Vec<OutcomeHashes> = specs.par_iter().map(hashes).collect::<Result<_, Cancelled>>()?;
    Ok(among(setup, &specs, &all_hashes))
}

pub fn among(setup: &Setup, specs: &[Spec], all_hashes: &[OutcomeHashes]) -> Vec<Option<Divergence>> {
    let divergence = |(spec, hashes): (&Spec, &OutcomeHashes)| {
        let step = all_hashes[0].hashes.iter().zip(&hashes.hashes).position(|(first, own)| first != own)?;
        Some(Divergence { step, first: outcome_at(setup, &specs[0], step)?, own: outcome_at(setup, spec, step)? })
    };
    specs.par_iter().zip(all_hashes).map(divergence).collect()
}

fn outcome_at(setup: &Setup, spec: &Spec, step: usize) -> Option<StepOutcome> {
    let workload = &*setup.workload;
    let mut sim = setup.start(&Placer::Allocator(spec.clone())).ok()?.silent();
    sim.run_to(&workload.steps, step);
    let calls = sim.ctx.device.allocations();
    sim.step(&workload.steps);
    let outcome = StepOutcome::of(&sim, workload, calls);
    sim.policy().end_process();
    Some(outcome)
}
