//! The same requests on other allocators and settings.

use rayon::prelude::*;
use serde::Serialize;

use super::lifetimes::lower_bound;
use crate::alloc::{ModelCheck, Spec};
use crate::base::{Cancelled, MIB, Progress};
use crate::device::Budget;
use crate::engine::{Error, Machine, Setup, Subject};
use crate::workload::{Circumstance, Status, Workload};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Replay {
    pub allocator: String,
    pub peak_reserved: u64,
    pub peak_requested: u64,
    /// How far into its pool or plan an allocator got, if it has one.
    pub high_water: Option<u64>,
    pub device_allocations: u64,
    /// Among the requests, the index of the first that fails.
    pub oom_at_allocation: Option<u64>,
    /// Among the steps, the index of the same.
    pub oom_at_step: Option<usize>,
    /// Why it could not even start.
    pub error: Option<String>,
}

impl Replay {
    pub fn passes(&self) -> bool {
        self.oom_at_allocation.is_none()
    }

    /// The high-water mark, where that tells more than what was reserved: a pool is reserved whole at the start, and a
    /// plan that is never committed reserves nothing.
    pub fn telling_mark(&self) -> Option<u64> {
        let mark = self.high_water?;
        let is_idle_pool = self.device_allocations <= 1 && self.peak_reserved / 2 > mark.max(MIB);
        (is_idle_pool || self.is_uncommitted()).then_some(mark)
    }

    pub fn is_uncommitted(&self) -> bool {
        self.passes() && self.high_water > Some(self.peak_reserved)
    }
}

pub struct Comparison {
    pub budget: Budget,
    pub lower_bound: u64,
    pub results: Vec<Replay>,
    pub model: Option<ModelCheck>,
}

pub fn compare(setup: &Setup, progress: &Progress) -> Result<Comparison, Error> {
    let workload = &*setup.workload;
    let _span = tracing::info_span!("compare").entered();
    let specs = setup.specs()?;
    progress.begin("Replaying", (workload.steps.len() * specs.len()) as u64);
    let replays =
        || specs.par_iter().map(|spec| replay(workload, spec, setup.budget, None, progress)).collect::<Result<_, _>>();
    let (results, (lower_bound, model)) = rayon::join(replays, || (lower_bound(workload), check_model(workload)));
    Ok(Comparison { budget: setup.budget, lower_bound, results: results?, model })
}

/// How many of a trace's placements the model reproduces.
pub(super) fn check_model(workload: &Workload) -> Option<ModelCheck> {
    if !workload.evidence.is_recorded() {
        return None;
    }
    let mut machine = Machine::start(workload, &Subject::Recorded, Budget::default()).ok()?.silent();
    machine.run_to(&workload.steps, workload.steps.len());
    machine.model_check()
}

/// Runs to the first failure. An OOM that the program survived is none, unless it is step `must_pass`.
pub(super) fn replay(
    workload: &Workload,
    spec: &Spec,
    budget: Budget,
    must_pass: Option<usize>,
    progress: &Progress,
) -> Result<Replay, Cancelled> {
    let _span = tracing::trace_span!("replay", %spec, capacity = budget.capacity).entered();
    let mut result = Replay { allocator: spec.to_string(), ..Replay::default() };
    let mut machine = match Machine::start(workload, &Subject::Allocator(spec.clone()), budget) {
        Ok(machine) => machine.silent(),
        Err(error) => return Ok(Replay { oom_at_allocation: Some(0), error: Some(error.to_string()), ..result }),
    };
    let plans = machine.policy().plans();
    for (index, step) in workload.steps.iter().enumerate() {
        progress.tick(index)?;
        machine.step(&workload.steps);
        if plans {
            // A reset takes the mark back to zero.
            result.high_water = result.high_water.max(machine.high_water());
        }
        if machine.status() == Status::Oom
            && (must_pass == Some(index)
                || step.record().is_none_or(|record| record.circumstance != Circumstance::Survived))
        {
            // A commit that fails is no request, so it counts as the last one before it.
            let requests = workload.steps[..=index].iter().filter(|step| step.request().is_some()).count();
            result.oom_at_allocation = Some(requests.saturating_sub(1) as u64);
            result.oom_at_step = Some(index);
            break;
        }
    }
    let device = &machine.host.device;
    Ok(Replay {
        peak_reserved: device.peak_reserved(),
        peak_requested: machine.peak_requested,
        high_water: result.high_water.max(machine.high_water()),
        device_allocations: device.allocations(),
        ..result
    })
}
