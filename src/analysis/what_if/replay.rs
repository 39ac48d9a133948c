//! One replay of a workload's requests, and whether replays of a recording can be trusted.

use serde::Serialize;

use crate::alloc::{AllocError, ModelCheck, Spec};
use crate::base::{Cancelled, Progress};
use crate::device::Budget;
use crate::engine::{self, OlderBlocks, Placer, ProgramStop, Simulator, StepFailure, own_budget, recorded_spec};
use crate::workload::{EventCause, Status, Workload};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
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
    /// The first step whose request it would not serve, as for its alignment. Its footprint lacks that request.
    pub rejected_at_step: Option<usize>,
    /// Why it could not even start.
    pub error: Option<String>,
    /// For a program that could not go on.
    #[serde(skip)]
    pub stop: Option<ProgramStop>,
    #[serde(skip)]
    plans: bool,
}

impl Replay {
    pub fn passes(&self) -> bool {
        self.oom_at_allocation.is_none() && self.rejected_at_step.is_none() && self.stop.is_none()
    }

    /// The high-water mark, where what was reserved says nothing: a pool is reserved whole at the start, and a plan that
    /// is never committed reserves nothing.
    pub fn high_water_if_footprint(&self) -> Option<u64> {
        self.high_water.filter(|_| !self.plans || self.is_uncommitted())
    }

    /// The most memory that it took up.
    pub fn footprint(&self) -> u64 {
        self.high_water_if_footprint().unwrap_or(self.peak_reserved)
    }

    pub fn is_uncommitted(&self) -> bool {
        self.passes() && self.high_water > Some(self.peak_reserved)
    }
}

/// Why replays cannot say what would have cured a recorded OOM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplayMismatch {
    /// The program sets its own settings, and would override ours.
    ChangesSettings,
    /// The recorded setting gets past the request at which the job failed.
    DoesNotFail,
    FailsEarlier,
    /// Other settings must pack the blocks that are older than the trace afresh, and that alone gets the recorded one past.
    StartsTooLate,
}

pub fn replay_mismatch(workload: &Workload, progress: &Progress) -> Result<Option<ReplayMismatch>, Cancelled> {
    let workload = workload.original();
    if workload.evidence.changes_settings() {
        return Ok(Some(ReplayMismatch::ChangesSettings));
    }
    let (Some(spec), Some(last_oom)) = (recorded_spec(workload), workload.last_oom()) else { return Ok(None) };
    let budget = own_budget(workload);
    let own = replay(workload, &spec, budget, progress)?;
    if own.passes() {
        return Ok(Some(ReplayMismatch::DoesNotFail));
    }
    if own.oom_at_step != Some(last_oom) {
        return Ok(Some(if own.oom_at_step > Some(last_oom) {
            ReplayMismatch::DoesNotFail
        } else {
            ReplayMismatch::FailsEarlier
        }));
    }
    if !workload.evidence.starts_in_mid_run() {
        return Ok(None);
    }
    let afresh = Simulator::start_with(workload, &Placer::Allocator(spec.clone()), budget, OlderBlocks::Afresh);
    Ok(run(afresh, workload, &spec, progress, |_| {})?.passes().then_some(ReplayMismatch::StartsTooLate))
}

/// How many of a trace's placements the model reproduces.
pub fn check_model(workload: &Workload) -> Option<ModelCheck> {
    let workload = workload.original();
    if !workload.evidence.is_recorded() {
        return None;
    }
    let mut sim = Simulator::start(workload, &Placer::Recorded, Budget::default()).ok()?.silent();
    sim.run_to(&workload.steps, workload.steps.len());
    sim.model_check()
}

/// Runs to the first failure.
pub fn replay(workload: &Workload, spec: &Spec, budget: Budget, progress: &Progress) -> Result<Replay, Cancelled> {
    replay_watched(workload, spec, budget, progress, |_| {})
}

/// The same, with a look at the simulator before its first step and after each.
pub fn replay_watched(
    workload: &Workload,
    spec: &Spec,
    budget: Budget,
    progress: &Progress,
    watch: impl FnMut(&Simulator),
) -> Result<Replay, Cancelled> {
    let _span = tracing::trace_span!("replay", %spec, capacity = budget.capacity).entered();
    run(Simulator::start(workload, &Placer::Allocator(spec.clone()), budget), workload, spec, progress, watch)
}

/// Of the OOMs that the program survived, only the last ends a replay.
#[inline]
pub fn has_failed_for_good(sim: &Simulator, workload: &Workload, last_oom: Option<usize>) -> bool {
    let index = sim.position - 1;
    let is_survived = || workload.steps[index].entry().is_some_and(|entry| entry.cause == EventCause::Survived);
    sim.status() == Status::Oom && (last_oom == Some(index) || !is_survived())
}

/// A second request for a live buffer is the workload's fault, and one for no bytes leaves nothing out.
#[cold]
fn has_rejected_request(sim: &Simulator, workload: &Workload) -> bool {
    let is_rejected = matches!(sim.failure, Some(StepFailure::Allocator(error))
        if error.status() == Status::Rejected && !matches!(error, AllocError::AlreadyLive | AllocError::NotLive));
    is_rejected && workload.steps[sim.position - 1].request().is_some_and(|request| request.size > 0)
}

fn run(
    started: Result<Simulator, engine::EngineError>,
    workload: &Workload,
    spec: &Spec,
    progress: &Progress,
    mut watch: impl FnMut(&Simulator),
) -> Result<Replay, Cancelled> {
    let mut result = Replay { allocator: spec.to_string(), ..Replay::default() };
    let mut sim = match started {
        Ok(sim) => sim.placing_only(),
        Err(error) => return Ok(Replay { oom_at_allocation: Some(0), error: Some(error.to_string()), ..result }),
    };
    let last_oom = workload.last_oom();
    result.plans = sim.properties().plans;
    watch(&sim);
    for index in 0..workload.steps.len() {
        progress.tick(index)?;
        sim.step(&workload.steps);
        watch(&sim);
        if result.plans {
            // A reset takes the mark back to zero.
            result.high_water = result.high_water.max(sim.high_water());
        }
        if sim.ctx.halt.is_some() {
            break;
        }
        if sim.failure.is_some() && has_rejected_request(&sim, workload) {
            result.rejected_at_step.get_or_insert(index);
        }
        if has_failed_for_good(&sim, workload, last_oom) {
            // A commit that fails is no request, so it counts as the last one before it.
            let requests = workload.steps[..=index].iter().filter(|step| step.request().is_some()).count();
            result.oom_at_allocation = Some(requests.saturating_sub(1) as u64);
            result.oom_at_step = Some(index);
            break;
        }
    }
    sim.policy().end_process();
    let device = &sim.ctx.device;
    Ok(Replay {
        peak_reserved: device.peak_reserved(),
        peak_requested: sim.peak_requested,
        high_water: result.high_water.max(sim.high_water()),
        device_allocations: device.allocations(),
        stop: sim.stop(),
        ..result
    })
}
