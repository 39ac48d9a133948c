//! The first step at which two allocators do differently.

use std::hash::BuildHasher;

use rayon::prelude::*;

use super::replay::replay_watched;
use crate::alloc::Spec;
use crate::base::{Cancelled, Progress};
use crate::engine::{Error, Placer, Setup, Simulator};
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
}

impl StepOutcome {
    /// `calls` is how often the device had given memory before the machine's last step.
    #[inline]
    fn of(machine: &Simulator, workload: &Workload, calls: u64) -> Self {
        let block = machine.placed(workload).map(|block| machine.heap().span(block));
        Self {
            status: machine.status(),
            // A plan changes its number at each commit.
            block: block.map(|block| if machine.properties().plans { Span { segment: 0, ..block } } else { block }),
            asks_device: machine.host.device.allocations() > calls,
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

/// A hash of each step's deed, so that replays can run apart and be compared afterwards.
#[derive(Default)]
pub struct OutcomeHashes {
    hashes: Vec<u32>,
    calls: u64,
}

impl OutcomeHashes {
    #[inline(always)]
    pub fn see(&mut self, machine: &Simulator, workload: &Workload) {
        if machine.position > 0 {
            self.hashes.push(StepOutcome::of(machine, workload, self.calls).digest());
        }
        self.calls = machine.host.device.allocations();
    }
}

/// For each of the setup's allocators, where it parts from the first. Replays end at their first failure.
pub fn partings(setup: &Setup, progress: &Progress) -> Result<Vec<Option<Divergence>>, Error> {
    if setup.subjects.len() == 1 {
        return Ok(vec![None]);
    }
    let specs = setup.specs()?;
    let trail = |spec| {
        let mut trail = OutcomeHashes::default();
        replay_watched(&setup.workload, spec, setup.budget, progress, |machine| trail.see(machine, &setup.workload))?;
        Ok(trail)
    };
    let trails: Vec<OutcomeHashes> = specs.par_iter().map(trail).collect::<Result<_, Cancelled>>()?;
    Ok(among(setup, &specs, &trails))
}

pub fn among(setup: &Setup, specs: &[Spec], trails: &[OutcomeHashes]) -> Vec<Option<Divergence>> {
    let parting = |(spec, trail): (&Spec, &OutcomeHashes)| {
        let step = trails[0].hashes.iter().zip(&trail.hashes).position(|(first, own)| first != own)?;
        Some(Divergence { step, first: deed_at(setup, &specs[0], step)?, own: deed_at(setup, spec, step)? })
    };
    specs.par_iter().zip(trails).map(parting).collect()
}

fn deed_at(setup: &Setup, spec: &Spec, step: usize) -> Option<StepOutcome> {
    let workload = &*setup.workload;
    let mut machine = setup.start(&Placer::Allocator(spec.clone())).ok()?.silent();
    machine.run_to(&workload.steps, step);
    let calls = machine.host.device.allocations();
    machine.step(&workload.steps);
    let deed = StepOutcome::of(&machine, workload, calls);
    machine.policy().rest();
    Some(deed)
}
