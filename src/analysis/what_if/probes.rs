//! Replays of one setting on devices of several sizes. They share what they can, and on a long run each suggests the next size.
//!
//! Two such runs are the same until one device refuses what the other gives. A search tries ever closer sizes, so each run can
//! start where an earlier one was still the same.
//!
//! Nearly every run that fails does so by the peak. So a long run at first stops just after it, and only the one that a search
//! ends on is finished.

use std::ops::Range;

use super::replay::has_failed_for_good;
use crate::alloc::{AllocError, Spec};
use crate::device::Budget;
use crate::engine::{Placer, Simulator, StepFailure};
use crate::workload::{Capacity, Workload};

/// A run is cut into this many legs, unless they would be shorter than the least.
const LEGS: usize = 48;
const MIN_LEG_LENGTH: usize = 64;
/// For all the simulators that are kept.
const MAX_BYTES: usize = 32 << 20;
/// A shorter run is bisected in little time, so it gets no suggestions.
const LONG_RUN: usize = 200_000;
/// A suggestion that takes more raises of the capacity than this is given up.
const MAX_RAISES: usize = 10_000;

pub struct CapacityProbe {
    /// As far as it went.
    pub passes: bool,
    /// A capacity that is likely to be near the least. It is only a guess, and proves nothing.
    pub suggestion: Option<u64>,
}

/// A simulator in mid-run.
#[derive(Clone)]
struct ProbeRun {
    sim: Simulator,
    /// The most that it has held and could not have given back.
    most_unreleasable: u64,
}

pub struct CapacityProbes<'a> {
    workload: &'a Workload,
    placer: Placer,
    /// The position at which the most is live.
    peak: usize,
    /// The position at which runs stop.
    horizon: usize,
    /// The last run that got to the horizon, if that is before the end.
    unfinished: Option<ProbeRun>,
    /// Each is the furthest that a run got with its range of capacities.
    kept: Vec<ProbeRun>,
}

impl<'a> CapacityProbes<'a> {
    pub fn new(workload: &'a Workload, spec: Spec, peak: usize) -> Self {
        let steps = workload.steps.len();
        let horizon = if steps >= LONG_RUN { steps.min(peak + steps / LEGS) } else { steps };
        Self { workload, placer: Placer::Allocator(spec), peak, horizon, unfinished: None, kept: Vec::new() }
    }

    pub fn suggests(&self) -> bool {
        self.workload.steps.len() >= LONG_RUN
    }

    /// Whether what a roomy run cannot release is a good first guess. Pages can be given back from around live blocks, so for them it is not.
    pub fn trusts_unreleasable(&self) -> bool {
        Simulator::start(self.workload, &self.placer, Budget::default()).is_ok_and(|sim| !sim.properties().maps_pages)
    }

    /// Forgets the runs that hold for none of these capacities.
    pub fn narrow_to(&mut self, capacities: Range<u64>) {
        self.kept.retain(|runner| {
            let alike = runner.sim.ctx.device.capacities_alike();
            alike.start < capacities.end && capacities.start < alike.end
        });
    }

    /// If it fails, its suggestion is at most `enough`.
    pub fn run(&mut self, capacity: u64, enough: u64) -> CapacityProbe {
        let _span = tracing::trace_span!("replay", spec = %self.placer, capacity).entered();
        match self.resume(capacity) {
            Some(runner) => self.run_on(runner, capacity, enough),
            None => CapacityProbe { passes: false, suggestion: None },
        }
    }

    /// Takes the last run that passed on to the end, if it stopped short. Every later run is whole.
    pub fn finish(&mut self, enough: u64) -> Option<CapacityProbe> {
        self.horizon = self.workload.steps.len();
        let runner = self.unfinished.take()?;
        let capacity = runner.sim.ctx.device.budget().capacity?;
        let _span = tracing::trace_span!("finish", spec = %self.placer, capacity).entered();
        Some(self.run_on(runner, capacity, enough))
    }

    fn run_on(&mut self, mut runner: ProbeRun, capacity: u64, enough: u64) -> CapacityProbe {
        let steps = self.workload.steps.len();
        while runner.sim.position < self.horizon {
            let end = (runner.sim.position + (steps / LEGS).max(MIN_LEG_LENGTH)).min(self.horizon);
            if !self.advance(&mut runner, end) {
                let suggestion = if self.suggests() { self.stretch(runner, capacity, enough) } else { None };
                return CapacityProbe { passes: false, suggestion };
            }
            self.keep(&runner);
        }
        let suggestion = self.suggests().then_some(runner.most_unreleasable);
        self.unfinished = Some(runner).filter(|runner| runner.sim.position < steps);
        CapacityProbe { passes: true, suggestion }
    }

    /// Returns whether it gets there.
    fn advance(&self, runner: &mut ProbeRun, position: usize) -> bool {
        let last_oom = self.workload.last_oom();
        let ProbeRun { sim, most_unreleasable } = runner;
        while sim.position < position {
            sim.step(&self.workload.steps);
            *most_unreleasable = (*most_unreleasable).max(sim.unreleasable());
            if sim.failure.is_some() && has_failed_for_good(sim, self.workload, last_oom) {
                return false;
            }
        }
        true
    }

    /// Takes a run that has failed on past the peak, with a device that grows by what each failed request lacks.
    fn stretch(&self, mut runner: ProbeRun, mut capacity: u64, enough: u64) -> Option<u64> {
        let end = if runner.sim.position <= self.peak { self.peak } else { self.workload.steps.len() };
        for _ in 0..MAX_RAISES {
            let sim = &mut runner.sim;
            let Some(StepFailure::Allocator(AllocError::OutOfMemory { wanted: Some(wanted), .. })) = sim.failure else {
                break;
            };
            let ceiling = sim.properties().limit.unwrap_or(capacity).min(capacity);
            let lacking = sim.reserved().saturating_add(wanted).checked_sub(ceiling).filter(|&lacking| lacking > 0)?;
            capacity = capacity.checked_add(lacking).filter(|&raised| raised < Capacity::MAX)?;
            if capacity >= enough {
                return Some(enough);
            }
            if !sim.resize(capacity) {
                break;
            }
            sim.position -= 1;
            if self.advance(&mut runner, end) {
                return Some(capacity);
            }
        }
        None
    }

    fn resume(&self, capacity: u64) -> Option<ProbeRun> {
        let usable = self.kept.iter().filter(|runner| runner.sim.ctx.device.capacities_alike().contains(&capacity));
        let Some(mut runner) = usable.max_by_key(|runner| runner.sim.position).cloned() else {
            let sim = Simulator::start(self.workload, &self.placer, Budget::of(Some(capacity))).ok()?;
            return Some(ProbeRun { sim: sim.placing_only(), most_unreleasable: 0 });
        };
        runner.sim.resize(capacity).then_some(runner)
    }

    fn keep(&mut self, runner: &ProbeRun) {
        let sim = &runner.sim;
        let alike = sim.ctx.device.capacities_alike();
        self.kept.pop_if(|last| last.sim.position < sim.position && last.sim.ctx.device.capacities_alike() == alike);
        if sim.properties().is_blind_to_capacity && sim.footprint() * (self.kept.len() + 1) <= MAX_BYTES {
            self.kept.push(runner.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::what_if::replay::replay;
    use crate::base::{MIB, Progress};
    use crate::fuzz::opened;

    #[test]
    fn a_run_that_starts_from_another_ends_as_a_fresh_one_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut outcomes = [0; 2];
        for name in
            ["mock-oom", "tests/data/mock-train-wrapped.pickle.gz", "tests/data/mock-two-stream-tight.pickle.gz"]
        {
            let workload = opened(name);
            let bound = crate::workload::lower_bound(&workload).bytes / MIB;
            for spec in ["torch", "torch,max_split_size_mb:32", "torch,roundup_power2_divisions:4"] {
                let spec = Spec::parse(spec).unwrap();
                let mut probes = CapacityProbes::new(&workload, spec.clone(), 0);
                for _ in 0..25 {
                    let capacity = random.u64(bound..bound * 5 / 4) * MIB;
                    let fresh = replay(&workload, &spec, Budget::of(Some(capacity)), &Progress::default()).unwrap();
                    assert_eq!(probes.run(capacity, u64::MAX).passes, fresh.passes(), "{name} on {spec} in {capacity}");
                    outcomes[usize::from(fresh.passes())] += 1;
                }
            }
        }
        assert!(outcomes[0] > 20 && outcomes[1] > 20, "{outcomes:?}");
    }
}
