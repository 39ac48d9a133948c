//! The first step at which two allocators do differently.

use std::hash::BuildHasher;

use rayon::prelude::*;

use super::replay::replay_watched;
use crate::alloc::Spec;
use crate::base::{Cancelled, Progress};
use crate::engine::{Error, Machine, Setup, Subject};
use crate::heap::Span;
use crate::workload::{Status, Workload};

#[derive(Clone, Debug, PartialEq)]
pub struct Parting {
    pub step: usize,
    /// What the setup's first allocator did there, and what this one did.
    pub first: Deed,
    pub own: Deed,
}

/// All of a step in which allocators can differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deed {
    pub status: Status,
    pub block: Option<Span>,
    pub asks_device: bool,
}

impl Deed {
    /// `calls` is how often the device had given memory before the machine's last step.
    #[inline]
    fn of(machine: &Machine, workload: &Workload, calls: u64) -> Self {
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
pub struct Trail {
    hashes: Vec<u32>,
    calls: u64,
}

impl Trail {
    #[inline(always)]
    pub fn see(&mut self, machine: &Machine, workload: &Workload) {
        if machine.position > 0 {
            self.hashes.push(Deed::of(machine, workload, self.calls).digest());
        }
        self.calls = machine.host.device.allocations();
    }
}

/// For each of the setup's allocators, where it parts from the first. Replays end at their first failure.
pub fn partings(setup: &Setup, progress: &Progress) -> Result<Vec<Option<Parting>>, Error> {
    if setup.subjects.len() == 1 {
        return Ok(vec![None]);
    }
    let specs = setup.specs()?;
    let trail = |spec| {
        let mut trail = Trail::default();
        replay_watched(&setup.workload, spec, setup.budget, progress, |machine| trail.see(machine, &setup.workload))?;
        Ok(trail)
    };
    let trails: Vec<Trail> = specs.par_iter().map(trail).collect::<Result<_, Cancelled>>()?;
    Ok(among(setup, &specs, &trails))
}

pub fn among(setup: &Setup, specs: &[Spec], trails: &[Trail]) -> Vec<Option<Parting>> {
    let parting = |(spec, trail): (&Spec, &Trail)| {
        let step = trails[0].hashes.iter().zip(&trail.hashes).position(|(first, own)| first != own)?;
        Some(Parting { step, first: deed_at(setup, &specs[0], step)?, own: deed_at(setup, spec, step)? })
    };
    specs.par_iter().zip(trails).map(parting).collect()
}

fn deed_at(setup: &Setup, spec: &Spec, step: usize) -> Option<Deed> {
    let workload = &*setup.workload;
    let mut machine = setup.start(&Subject::Allocator(spec.clone())).ok()?.silent();
    machine.run_to(&workload.steps, step);
    let calls = machine.host.device.allocations();
    machine.step(&workload.steps);
    let deed = Deed::of(&machine, workload, calls);
    machine.policy().rest();
    Some(deed)
}
