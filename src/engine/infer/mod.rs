//! Fills in what a recording leaves unsaid, by following it: its pools' rules, the pool of a failed request, and what
//! kept the program from the memory that was free.
//!
//! A guess is kept only if the model then accounts for more of the trace.

mod deleted_pools;

use super::{FailedRequest, Placer, Shortage, Simulator, recorded_spec};
use crate::alloc::{ModelCheck, Spec, split_options};
use crate::base::{Cancelled, MIB, Progress, shorten};
use crate::device::Budget;
use crate::heap::State;
use crate::workload::{Action, EventCause, MemoryLimits, Pool, PoolRules, StackId, Step, Workload};

/// Each guess at a pool's rules takes a pass over the trace. They stop after about this many events in all.
const MAX_EFFORT: usize = 16_000_000;
const MAX_POOLS: usize = 64;
/// What a driver gives is a multiple of this.
const GRANULE: u64 = 2 * MIB;

pub fn infer(mut workload: Workload, progress: &Progress) -> Result<Workload, Cancelled> {
    let Some(spec) = recorded_spec(&workload) else { return Ok(workload) };
    let _span = tracing::info_span!("infer").entered();
    workload.warnings.extend(unknown_options(&workload, &spec));
    let with_deleted_pools = deleted_pools::guess(&workload);
    if workload.last_oom().is_none() && private_pools(&workload).is_empty() && with_deleted_pools.is_none() {
        return Ok(workload);
    }

    let mut best = Interpretation::of(workload, progress)?;
    if let Some(guess) = with_deleted_pools.filter(|_| !best.is_perfect()) {
        best.consider(guess, progress)?;
    }
    let pools = (MAX_EFFORT / (2 * best.workload.steps.len()).max(1)).clamp(1, MAX_POOLS);
    for pool in private_pools(&best.workload).into_iter().take(pools) {
        best.consider_rule(pool, |rules| rules.no_split = true, progress)?;
        best.consider_rule(pool, |rules| rules.flushes = !rules.flushes, progress)?;
    }
    if !best.workload.evidence.names_pools() && !best.check.is_poor() {
        best.place_odd_failures(progress)?;
        let doubt = best.doubt(progress)?;
        if let Some(recording) = best.workload.evidence.recording_mut() {
            recording.pools.doubt = doubt;
        }
    }
    let memory_limits = best.memory_limits();
    if let Some(recording) = best.workload.evidence.recording_mut() {
        recording.memory_limits = memory_limits;
    }
    Ok(best.workload)
}

fn unknown_options(workload: &Workload, known: &Spec) -> Vec<String> {
    // After the allocator's name.
    let stated = split_options(workload.evidence.spec().unwrap_or("")).skip(1);
    let unknown = stated.filter(|option| !known.each_option().any(|own| own == *option));
    let note = |option| {
        format!("The job set `{}`. This version does not model it, so replays leave it out.", shorten(option, 60))
    };
    unknown.take(4).map(note).collect()
}

fn private_pools(workload: &Workload) -> Vec<Pool> {
    workload.evidence.pools().map(|pools| pools.rules.keys().copied().collect()).unwrap_or_default()
}

/// A number that no pool of the workload has.
fn unused_pool(workload: &Workload) -> Pool {
    Pool(private_pools(workload).last().map_or(1, |pool| pool.0.saturating_add(1)))
}

/// The pool of the last request before event `index` that has one.
fn last_private_pool(workload: &Workload, index: usize) -> Option<Pool> {
    let requests = workload.steps[..index].iter().rev().filter_map(Step::request);
    requests.map(|request| request.pool).find(|pool| pool.is_private())
}

/// One way to read the file, and how well the model then accounts for it.
struct Interpretation {
    workload: Workload,
    check: ModelCheck,
    /// How far the bytes that are allocated at the end are from those that the file states.
    discrepancy: u64,
    /// The OOMs that the model cannot account for.
    odd_failures: Vec<usize>,
    at_last_oom: Option<Simulator>,
}

impl Interpretation {
    fn of(workload: Workload, progress: &Progress) -> Result<Self, Cancelled> {
        progress.begin("Following the trace", workload.steps.len() as u64);
        let started = Simulator::start(&workload, &Placer::Recorded, Budget::default());
        let mut sim = started.expect("a recorded allocator starts on a device with no limit").silent();
        let last_oom = workload.last_oom();
        let surprises = |sim: &Simulator| sim.model_check().unwrap_or_default().surprises;
        let mut odd_failures = Vec::new();
        let mut at_last_oom = None;
        for (index, step) in workload.steps.iter().enumerate() {
            progress.tick(index)?;
            if step.entry().is_none_or(|entry| entry.action != Action::Oom) {
                sim.step(&workload.steps);
                continue;
            }
            let before = surprises(&sim);
            sim.step(&workload.steps);
            if surprises(&sim) > before {
                odd_failures.push(index);
            }
            if Some(index) == last_oom {
                at_last_oom = Some(sim.clone());
            }
        }
        let allocated = sim.heap().bytes(State::Used);
        let discrepancy = workload.stated_totals().map_or(0, |stated| stated.allocated.abs_diff(allocated));
        let check = sim.model_check().unwrap_or_default();
        Ok(Self { workload, check, discrepancy, odd_failures, at_last_oom })
    }

    /// Lower is better.
    fn faults(&self) -> (u64, u64) {
        (self.check.allocations - self.check.matched + self.check.surprises, self.discrepancy)
    }

    fn is_perfect(&self) -> bool {
        self.faults() == (0, 0)
    }

    fn consider(&mut self, guess: Workload, progress: &Progress) -> Result<(), Cancelled> {
        let other = Self::of(guess, progress)?;
        if other.faults() < self.faults() {
            *self = other;
        }
        Ok(())
    }

    fn consider_rule(&mut self, pool: Pool, change: fn(&mut PoolRules), progress: &Progress) -> Result<(), Cancelled> {
        if self.is_perfect() {
            return Ok(());
        }
        let mut guess = self.workload.clone();
        if let Some(recording) = guess.evidence.recording_mut() {
            change(recording.pools.rules.entry(pool).or_default());
        }
        self.consider(guess, progress)
    }

    /// A request that fails beside a block that fits, or with no flush, was inside a private pool: the one that was last
    /// used, or failing that a new one.
    fn place_odd_failures(&mut self, progress: &Progress) -> Result<(), Cancelled> {
        if self.may_have_waited(progress)? {
            return Ok(());
        }
        for tries_last_used in [true, false] {
            if self.odd_failures.is_empty() {
                break;
            }
            let mut guess = self.workload.clone();
            let unused = unused_pool(&guess);
            let mut last_used = None;
            for (index, step) in guess.steps.iter_mut().enumerate() {
                let Step::Recorded(entry) = step else { continue };
                if self.odd_failures.binary_search(&index).is_ok() {
                    entry.pool = last_used.filter(|_| tries_last_used).unwrap_or(unused);
                } else if entry.action == Action::Alloc && entry.pool.is_private() {
                    last_used = Some(entry.pool);
                }
            }
            self.consider(guess, progress)?;
        }
        Ok(())
    }

    /// Whether the last OOM is as well explained by the free before it having been pending. Only a free's own stack can
    /// rule that out, and some histories give a free none, or that of its allocation.
    fn may_have_waited(&self, progress: &Progress) -> Result<bool, Cancelled> {
        let workload = &self.workload;
        let Some(oom) = workload.last_oom().filter(|oom| *oom >= 2 && self.odd_failures.contains(oom)) else {
            return Ok(false);
        };
        let Some(free) = workload.steps[oom - 1].entry().filter(|entry| entry.action == Action::FreeCompleted) else {
            return Ok(false);
        };
        let born = free.buffer.and_then(|buffer| workload.birth_before(buffer, oom).step());
        let stack_of = |index: usize| workload.steps[index].entry().map(|entry| entry.stack);
        if ![Some(StackId::EMPTY), born.and_then(stack_of), stack_of(oom)].contains(&Some(free.stack)) {
            return Ok(false);
        }
        let mut guess = workload.clone();
        for step in &mut guess.steps[oom - 2..oom] {
            if let Step::Recorded(entry) = step
                && entry.buffer == free.buffer
            {
                let is_completion = entry.action == Action::FreeCompleted;
                entry.cause = if is_completion { EventCause::ForRequest } else { EventCause::Late };
            }
        }
        Ok(Self::of(guess, progress)?.faults() < self.faults())
    }

    /// The pool that the last failed request may as well have been inside, if that would change the cause.
    fn doubt(&self, progress: &Progress) -> Result<Option<Pool>, Cancelled> {
        let workload = &self.workload;
        let (Some(index), Some(sim)) = (workload.last_oom(), &self.at_last_oom) else { return Ok(None) };
        let Some(failed) = workload.steps[index].entry().filter(|entry| !entry.pool.is_private()) else {
            return Ok(None);
        };
        let Some(pool) = last_private_pool(workload, index) else { return Ok(None) };
        let mut earlier = workload.steps[..index].iter().rev().filter_map(Step::entry);
        let previous = earlier.find(|entry| entry.action == Action::Alloc || entry.cause == EventCause::EmptyCache);
        let is_still_inside = previous.is_some_and(|entry| entry.pool == pool);
        let heap = sim.heap();
        let idle: u64 = heap.segments().filter(|&id| heap[id].pool == pool).map(|id| heap[id].free).sum();
        if !is_still_inside && idle.saturating_add(failed.device_free()) < failed.size {
            return Ok(None);
        }
        let inside = Self::of(workload.with_request_in(index, pool), progress)?;
        Ok((inside.faults() <= self.faults()).then_some(pool))
    }

    fn memory_limits(&self) -> MemoryLimits {
        let workload = &self.workload;
        let Some(sim) = &self.at_last_oom else { return MemoryLimits::default() };
        let noted = workload.evidence.process().and_then(|process| process.limit);
        let mut memory_limits =
            MemoryLimits { limit: noted, card: workload.evidence.card_total(), ..MemoryLimits::default() };
        match FailedRequest::of(sim, workload) {
            Some(FailedRequest { shortage: Shortage::Limit(limit), .. }) => {
                memory_limits.limit = Some(limit.least);
                memory_limits.highest_limit = Some(limit.most).filter(|&most| most > limit.least);
            }
            Some(FailedRequest { shortage: Shortage::HeldBack, wanted: Some(wanted), device_free, .. }) => {
                memory_limits.held_back = (device_free - wanted + GRANULE).min(device_free);
            }
            _ => {}
        }
        if let (None, Some(share)) = (memory_limits.card, sim.spec.limit_share()) {
            // The share is of the whole card, which is larger than what the allocator could get.
            let least = (sim.follower().least_limit(&sim.ctx) as f64 / share).ceil() as u64;
            memory_limits.card = workload.capacity.max(Some(least.saturating_add(1)));
        }
        memory_limits
    }
}
