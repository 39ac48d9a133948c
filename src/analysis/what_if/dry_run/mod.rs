//! What a dry run shows of a card. The program was refused no memory, so its trace is the whole job's. A replay at the card's
//! capacity then finds the OOM that it would have met.

pub mod doubts;
pub mod facts;

use std::cmp::Reverse;
use std::sync::Arc;

use doubts::{Doubt, doubts};
use facts::RunFacts;

use super::capacity::least_capacity;
use super::replay::replay_watched;
use super::trial::SettingsTrial;
use crate::analysis::{
    Activity, Advice, Basis, Cause, CauseGroup, CauseKind, Causes, Diagnosis, Explanation, Occasion, Oom, Remedy,
    Verdict, explain,
};
use crate::base::Progress;
use crate::device::{CARDS, Card};
use crate::engine::{EngineError, Setup, SetupChoices, Simulator};
use crate::workload::{Allocations, Capacity, Role, RunGrade, StackId, Step, Workload, lower_bound};

pub struct DryRunResult {
    pub card: &'static Card,
    pub capacity: u64,
    /// Whether that is a share of the card to which the program holds itself.
    pub has_own_limit: bool,
    /// The one that needs most comes first.
    pub devices: Vec<DeviceFit>,
    pub doubts: Vec<Doubt>,
    pub facts: RunFacts,
}

pub struct DeviceFit {
    /// At the card's capacity.
    pub setup: Setup,
    /// Of the whole run, with room. But its only verdict is on the OOM that the card would meet.
    pub whole: Explanation,
    pub needs: Option<u64>,
}

impl DeviceFit {
    pub fn oom(&self) -> Option<&Verdict> {
        self.whole.verdicts.first()
    }
}

impl DryRunResult {
    /// `gpus` are those of one process.
    pub fn of(
        gpus: &[Arc<Workload>],
        card: &'static Card,
        capacity: u64,
        facts: RunFacts,
        progress: &Progress,
    ) -> Result<Self, EngineError> {
        let own_limit =
            gpus.iter().filter_map(|gpu| gpu.evidence.process()?.limit).min().filter(|&limit| limit < capacity);
        let capacity = own_limit.unwrap_or(capacity);
        let mut devices = Vec::new();
        for index in (0..gpus.len()).filter(|&index| gpus[index].has_requests()) {
            devices.push(device_fit(gpus, index, capacity, progress)?);
        }
        devices.sort_by_key(|device| Reverse(device.needs.unwrap_or(u64::MAX)));
        Ok(Self {
            card,
            capacity,
            has_own_limit: own_limit.is_some(),
            doubts: doubts(&facts, &devices, capacity),
            devices,
            facts,
        })
    }

    pub fn grade(&self) -> RunGrade {
        self.doubts.iter().map(|doubt| doubt.grade).max().unwrap_or(RunGrade::Exact)
    }

    pub fn needs(&self) -> Option<u64> {
        self.devices.first()?.needs
    }

    pub fn fits(&self) -> Option<bool> {
        (self.grade() != RunGrade::Unknown).then(|| self.devices.iter().all(|device| device.oom().is_none()))
    }

    /// By its size alone. The job may ask another card for other memory.
    pub fn smallest_card(&self) -> Option<&'static Card> {
        let needs = self.needs().filter(|_| self.grade() != RunGrade::Unknown)?;
        CARDS.iter().find(|card| self.room_on(card) >= needs)
    }

    /// What the program could have of a card.
    pub fn room_on(&self, card: &Card) -> u64 {
        let process = self.devices.first().and_then(|device| device.setup.workload.evidence.process());
        let share = process.and_then(|process| Some(process.limit? as f64 / process.total? as f64));
        card.capacity().min(share.map_or(u64::MAX, |share| (share * card.total as f64) as u64))
    }
}

fn device_fit(
    gpus: &[Arc<Workload>],
    index: usize,
    capacity: u64,
    progress: &Progress,
) -> Result<DeviceFit, EngineError> {
    let on = |capacity| Setup::new(gpus, &SetupChoices { capacity, ..SetupChoices::default() }.picking(gpus, index));
    let (recorded, setup) = (on(None)?, on(Some(Capacity(Some(capacity))))?);
    let mut whole = explain(&recorded, progress)?;
    let mut needs = least_that_passes(&on(Some(Capacity(None)))?, progress)?;
    let trial = SettingsTrial::new(&setup, progress)?;
    let failed_step = trial.replay(&setup.specs()?[0], trial.budget)?.oom_at_step;
    // More memory can hurt. The figure must be on the side of the capacity that the card's own replay shows.
    if failed_step.is_none() != needs.is_some_and(|needs| needs <= capacity) {
        needs = least_that_passes(&setup, progress)?;
    }
    let lower_bound = lower_bound(&setup.workload).bytes;
    whole.verdicts = match failed_step {
        Some(step) => Vec::from_iter(verdict_at(step, &trial, &setup, &whole, lower_bound)?),
        // It has a limit from its allocator's settings, and met that.
        None => whole.verdicts.pop().filter(|_| setup.workload.ends_at_oom()).into_iter().collect(),
    };
    Ok(DeviceFit { setup, whole, needs })
}

/// As `tune` finds it, for the setup's first allocator.
pub fn least_that_passes(setup: &Setup, progress: &Progress) -> Result<Option<u64>, EngineError> {
    let trial = SettingsTrial::new(setup, progress)?;
    let spec = setup.specs()?.swap_remove(0);
    let mut most_unreleasable = 0;
    let watch = |sim: &Simulator| most_unreleasable = most_unreleasable.max(sim.unreleasable());
    let passes = replay_watched(trial.workload, &spec, trial.budget, progress, watch)?.passes();
    Ok(least_capacity(&trial, &spec, passes.then_some(most_unreleasable), lower_bound(trial.workload))?)
}

/// Unlike a recording that ends here, the trace shows all that the job asks for later. So its peak decides the advice.
fn verdict_at(
    step: usize,
    trial: &SettingsTrial,
    setup: &Setup,
    whole: &Explanation,
    lower_bound: u64,
) -> Result<Option<Verdict>, EngineError> {
    let workload = &*setup.workload;
    let mut sim = setup.start(setup.first())?.silent();
    sim.run_to(&workload.steps, step + 1);
    let Some(mut oom) = Oom::in_detail(&sim, workload, &whole.job) else { return Ok(None) };
    if let Some(job) = &mut oom.job {
        job.to_come = None;
    }
    let capacity = oom.allowed();
    let diagnosis = match Diagnosis::of(&oom) {
        found @ (Diagnosis::RequestTooLarge { .. } | Diagnosis::TooMuchLive { .. }) => found,
        _ if lower_bound > capacity => Diagnosis::MoreToCome { need: lower_bound },
        found => found,
    };
    let causes = Causes::at(step, Occasion::Oom, &Allocations::of(workload), &whole.job, workload);
    let mut verdict = Verdict::with_diagnosis(oom, diagnosis, &setup.first().spec(workload), &whole.growth, workload)
        .with_causes(causes);
    let at_peak = &whole.peak_causes.list;
    let has_mistake = at_peak.iter().any(|cause| cause.kind.group() == CauseGroup::Mistake);
    // The replay is of the whole job, so a setting that gets through is a cure, unless a longer run would need more.
    let is_leak = has_mistake
        || verdict.growth.is_some()
            && verdict.causes.as_ref().is_none_or(|causes| causes.activity != Some(Activity::Generation));
    let may_fit = lower_bound <= capacity - capacity / 50 && !is_leak;
    let outcome = may_fit.then(|| trial.outcome()).transpose()?;
    if let Some(outcome) = outcome.clone().filter(|_| verdict.may_offer_setting()) {
        verdict.add_replay(outcome);
    }
    let is_unexplained = at_peak.iter().all(|cause| cause.kind.group() == CauseGroup::Role);
    verdict.advice.retain(|advice| matches!(advice.remedy, Remedy::StopTheGrowth) && is_unexplained);
    verdict.advice.extend(lighten_the_peak(whole, capacity));
    if let Some(outcome) = outcome {
        let is_the_cause = is_unexplained && verdict.leading_cause().is_none();
        let place = if is_the_cause { 0 } else { verdict.advice.len() };
        verdict.advice.insert(place, Remedy::Settings(outcome).because(Basis::Replay));
    }
    Ok(Some(verdict))
}

/// The fix of each cause of the peak, the one to act on first.
fn lighten_the_peak(whole: &Explanation, capacity: u64) -> Vec<Advice> {
    let roles = &whole.peak.moment.breakdown.by_role;
    let mut causes = whole.peak_causes.list.clone();
    let avoidable: u64 =
        causes.iter().filter(|cause| cause.kind.group() != CauseGroup::Role).map(|cause| cause.bytes).sum();
    let fixed = roles[Role::Weights] + roles[Role::Gradients] + roles[Role::Optimizer];
    let fits_no_batch = fixed.saturating_sub(avoidable) > capacity;
    // The whole job is known here. If the first fix falls short, the one that does most leads, after any mistake.
    let falls_short =
        |cause: &Cause| cause.saves.is_some_and(|saves| whole.peak.requested.saturating_sub(saves) > capacity);
    if causes.first().is_some_and(falls_short) {
        causes.sort_by_key(|cause| {
            (cause.kind.group() != CauseGroup::Mistake, Reverse(cause.saves.unwrap_or(cause.bytes)))
        });
    }
    if fits_no_batch {
        causes.sort_by_key(|cause| matches!(cause.kind, CauseKind::Activations(_)));
    }
    let fixes = causes.into_iter().map(|cause| Remedy::Fix(Box::new(cause)).because(Basis::General));
    fixes.chain(fits_no_batch.then(|| Remedy::NoBatchFits { fixed }.because(Basis::Arithmetic))).collect()
}

/// That of the step, or for a backward pass, which has none, that of the last request that has one.
fn stack_before(workload: &Workload, step: usize) -> Option<StackId> {
    let requests = workload.steps[..=step].iter().rev().filter_map(Step::request);
    requests.map(|request| request.stack).find(|&stack| workload.stacks.blame(stack).is_some())
}

/// Whether two runs asked for the same sizes in the same order. If they `were_stopped`, the second may have got less
/// far. The smallest blocks are left out, since a branch that only notes a best score makes some.
pub fn make_same_requests(first: &[Arc<Workload>], second: &[Arc<Workload>], were_stopped: bool) -> bool {
    const MIN_BLOCK: u64 = 512;
    let sizes = |workload: &Workload| -> Vec<u64> {
        let requests = workload.steps.iter().filter_map(Step::request);
        requests.map(|request| request.size).filter(|&size| size > MIN_BLOCK).collect()
    };
    first.len() == second.len()
        && first.iter().zip(second).all(|(first, second)| {
            let (first, second) = (sizes(first), sizes(second));
            first == second || were_stopped && (first.starts_with(&second) || second.starts_with(&first))
        })
}
