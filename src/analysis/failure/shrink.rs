//! Cuts a run down to the few steps that end in the same OOM.
//!
//! Steps are only ever deleted. The capacity comes down with them, so that the device has the same free bytes at the end.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::alloc::Spec;
use crate::analysis::{ArithmeticCause, Blame, Oom, Verdict, ooms};
use crate::base::{Cancelled, Progress};
use crate::device::Budget;
use crate::engine::{self, Placer, Setup, SetupChoices, Shortage, Simulator};
use crate::job::Job;
use crate::workload::{BufferId, Capacity, Request, Status, Step, Workload};

/// The search goes on while the best result is longer than this.
const SHORT_ENOUGH: usize = 25;
/// How often it starts again, deleting in another order. In the later half it may give up the culprit.
const ATTEMPTS: u64 = 200;
/// How many handfuls of buffers one attempt tries.
const DRAWS: usize = 10_000;
/// The steps that the search may run in all. That is about half a minute.
const MAX_EFFORT: u64 = 500_000_000;
/// A program is started for each try, and asked over a pipe. These are that cost, in steps of our own allocators.
const PROGRAM_START: u64 = 600_000;
const PROGRAM_STEP: u64 = 300;
/// What the scenario runs on in place of a program.
const FALLBACK_ALLOCATOR: &str = "textbook";

#[derive(Debug, thiserror::Error)]
pub enum ShrinkError {
    #[error("there is no OOM to shrink; with --capacity, a replay on a smaller device may have one")]
    NoOom,
    #[error("no replay of its requests ends in the same OOM{0}")]
    NotReproduced(&'static str),
    #[error(transparent)]
    Engine(#[from] engine::EngineError),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

pub struct Shrunk {
    /// Its last step fails. It has no marks, and its buffers have the names that they had.
    pub scenario: Workload,
    pub original: Oom,
    /// If the OOM is a program's, which the scenario cannot name.
    pub program: Option<Spec>,
}

struct Shrinker<'a> {
    scenario: Workload,
    placer: Placer,
    budget: Budget,
    target: &'a Oom,
    /// The target's, unless the allocator has it as an option.
    limit: Option<u64>,
    /// The line that must still be to blame.
    culprit: Option<Blame>,
    effort: u64,
    progress: &'a Progress,
}

pub fn shrink(setup: &Setup, progress: &Progress) -> Result<Shrunk, ShrinkError> {
    let workload = &*setup.workload;
    let _span = tracing::info_span!("shrink").entered();
    let target = last_oom(setup, progress)?;
    // A share of the device would change with the capacity, so until the end the limit is kept in bytes.
    let own = setup.specs()?[0].clone();
    let (spec, limit) = if own.has_size_limit() { (own, None) } else { (own.without_limit(), limit_of(&target)) };
    let whole = workload.to_scenario(target.event + 1);
    let scenario = Workload { steps: whole.steps_without_graphs(), marks: Vec::new(), repeats: Vec::new(), ..whole };
    let capacity = setup.budget.capacity.map_or(target.attainable(), |capacity| capacity - setup.budget.held_back);
    let budget = Budget { limit, ..Budget::of(Some(capacity)) };
    let placer = Placer::Allocator(spec.clone());
    let mut shrinker = Shrinker {
        scenario,
        placer,
        budget,
        target: &target,
        limit,
        culprit: culprits(&target).first().copied(),
        effort: 0,
        progress,
    };

    shrinker.drop_failures()?;
    if !shrinker.find_start()? {
        let is_partial = workload.evidence.starts_in_mid_run();
        return Err(ShrinkError::NotReproduced(if is_partial {
            ", because the trace starts in mid-run; record a longer history"
        } else {
            ""
        }));
    }
    shrinker.search()?;
    let Budget { capacity, limit, .. } = shrinker.budget;
    let program = spec.command().map(|_| spec.clone());
    let allocator = match (limit, capacity) {
        _ if program.is_some() => FALLBACK_ALLOCATOR.into(),
        (Some(limit), Some(capacity)) => spec.with_limit(limit, capacity).to_string(),
        _ => spec.to_string(),
    };
    Ok(Shrunk {
        scenario: Workload { allocators: vec![allocator], capacity, ..shrinker.scenario },
        original: target,
        program,
    })
}

fn last_oom(setup: &Setup, progress: &Progress) -> Result<Oom, ShrinkError> {
    let mut setup = setup.clone();
    if setup.budget.held_back > 0 {
        // No scenario has a driver that refuses what it reports as free, so those bytes are left out of the device.
        let capacity = Some(Capacity(setup.budget.available()));
        setup = Setup::on(setup.workload, SetupChoices { capacity, ..setup.choices })?;
    }
    ooms(&setup, progress)?.pop().ok_or(ShrinkError::NoOom)
}

/// The limit that a replay needs in order to fail in the same way.
fn limit_of(oom: &Oom) -> Option<u64> {
    match oom.shortage {
        Shortage::Limit(limit) => Some(limit.least),
        Shortage::Full | Shortage::HeldBack | Shortage::NotRetried | Shortage::Unexplained => oom.limit,
    }
}

impl Shrunk {
    /// What a scenario that is made from this one fails on.
    fn setup_of(&self, scenario: &Workload) -> Setup {
        let mut setup = Setup::as_written(scenario.clone());
        if let Some(program) = &self.program {
            setup.placers = vec![Placer::Allocator(program.clone())];
        }
        setup
    }

    /// On the last step of a scenario that is made from this one.
    pub fn verdict_on(&self, scenario: &Workload) -> Option<Verdict> {
        let setup = self.setup_of(scenario);
        let mut sim = setup.start(setup.first()).ok()?;
        sim.run_to(&scenario.steps, scenario.steps.len());
        let oom = Oom::in_detail(&sim, scenario, &Job::default())?;
        Some(Verdict::of(oom, &setup.first().spec(scenario), &[], scenario))
    }

    /// Whether a scenario's last step, and no other, fails as the original did.
    pub fn is_reproduced_by(&self, scenario: &Workload) -> bool {
        let setup = self.setup_of(scenario);
        let end = run(scenario, setup.first(), setup.budget, &scenario.steps);
        end.and_then(|sim| Oom::of(&sim, scenario)).is_some_and(|oom| is_same(&oom, &self.original))
    }
}

fn is_same(a: &Oom, b: &Oom) -> bool {
    (a.request, a.cause, a.device_free, a.largest_free_block)
        == (b.request, b.cause, b.device_free, b.largest_free_block)
}

/// Worst first.
fn culprits(oom: &Oom) -> Vec<Blame> {
    let Some(detail) = &oom.detail else { return Vec::new() };
    let holders = if oom.cause == ArithmeticCause::Fragmentation {
        detail.holdings.by_non_releasable()
    } else {
        detail.holdings.holders.iter().collect()
    };
    holders.iter().map(|holder| holder.blame).filter(|blame| blame.line().is_some()).collect()
}

/// The state after `steps`, unless one before the last fails.
fn run(scenario: &Workload, placer: &Placer, budget: Budget, steps: &[Step]) -> Option<Simulator> {
    let mut sim = Simulator::start(scenario, placer, budget).ok()?.silent();
    for _ in steps {
        if sim.failure.is_some() {
            return None;
        }
        sim.step(steps);
    }
    Some(sim)
}

/// Steps that end in the OOM, and the device on which they do.
#[derive(Clone)]
struct Reproduction {
    steps: Vec<Step>,
    budget: Budget,
}

impl Shrinker<'_> {
    fn current(&self) -> Reproduction {
        Reproduction { steps: self.scenario.steps.clone(), budget: self.budget }
    }

    fn go_back_to(&mut self, earlier: Reproduction) {
        self.scenario.steps = earlier.steps;
        self.budget = earlier.budget;
    }

    /// Earlier steps that fail cannot stay, and changed next to nothing.
    fn drop_failures(&mut self) -> Result<(), ShrinkError> {
        let steps = &self.scenario.steps;
        let mut sim = Simulator::start(&self.scenario, &self.placer, self.budget)?.silent();
        let mut kept = Vec::new();
        for step in steps {
            sim.step(steps);
            if sim.status() == Status::Ok || sim.position == steps.len() {
                kept.push(step.clone());
            }
        }
        self.scenario.steps = kept;
        Ok(())
    }

    /// A replay can differ from the recording in places. Then the segments that do agree may be enough.
    fn find_start(&mut self) -> Result<bool, Cancelled> {
        let groups = self.segments();
        let mut all_but_one = (0..groups.len()).map(|kept| [&groups[..kept], &groups[kept + 1..]].concat().concat());
        let steps = self.scenario.steps.clone();
        let culprit = self.culprit;
        for wanted in [culprit, None] {
            self.culprit = wanted;
            if self.attempt(steps.clone())? {
                return Ok(true);
            }
        }
        while let Some(doomed) = all_but_one.next().filter(|_| self.effort < MAX_EFFORT) {
            if self.attempt(without(&steps, doomed))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Deleting one step moves the blocks after it, so the order of deletions decides how far they get.
    fn search(&mut self) -> Result<(), Cancelled> {
        let start = self.current();
        let mut best = start.clone();
        for attempt in 0..ATTEMPTS {
            if attempt == ATTEMPTS / 2 {
                self.culprit = None;
            }
            self.go_back_to(start.clone());
            if attempt % 4 == 3 {
                self.draw_buffers(Rng::with_seed(attempt))?;
            }
            self.minimise((attempt > 0).then(|| Rng::with_seed(attempt)))?;
            if self.scenario.steps.len() < best.steps.len() {
                best = self.current();
            }
            if best.steps.len() <= SHORT_ENOUGH || self.effort >= MAX_EFFORT {
                break;
            }
        }
        self.go_back_to(best);
        Ok(())
    }

    /// Adopts a handful of buffers drawn at random, if any draw fails the same way. In an expandable segment a free block's
    /// size hangs on the sum of all below it, so no one buffer can go, though some few together have the right sum.
    fn draw_buffers(&mut self, mut random: Rng) -> Result<(), Cancelled> {
        let steps = self.scenario.steps.clone();
        let all = self.buffers();
        let mut by_size: BTreeMap<Option<u64>, Vec<&[usize]>> = BTreeMap::new();
        for group in &all {
            by_size.entry(steps[group[0]].request().map(|request| request.size)).or_default().push(group);
        }
        // Rare sizes count as much as common ones, since it is they that make new sums.
        let sizes: Vec<_> = by_size.into_values().collect();
        for _ in 0..DRAWS {
            let mut kept = vec![steps.len() - 1];
            for _ in 0..random.usize(1..SHORT_ENOUGH / 2) {
                let group = random.choice(&sizes).and_then(|groups| random.choice(groups)).copied().unwrap_or_default();
                kept.extend(group.iter().take(if random.u8(..4) == 0 { SHORT_ENOUGH } else { 1 }));
            }
            kept.sort_unstable();
            kept.dedup();
            if self.effort >= MAX_EFFORT
                || self.attempt(kept.into_iter().map(|index| steps[index].clone()).collect())?
            {
                break;
            }
        }
        Ok(())
    }

    fn minimise(&mut self, mut random: Option<Rng>) -> Result<(), Cancelled> {
        let mut order = |mut groups: Vec<Vec<usize>>| {
            if let Some(random) = &mut random {
                random.shuffle(&mut groups);
            }
            groups
        };
        loop {
            let before = self.scenario.steps.len();
            self.delete("Deleting segments", order(self.segments()))?;
            self.delete("Deleting buffers", order(self.buffers()))?;
            self.delete("Deleting steps", (0..self.scenario.steps.len() - 1).map(|index| vec![index]).collect())?;
            if self.scenario.steps.len() == before {
                return Ok(());
            }
        }
    }

    /// Deletes as many groups of steps as it can: first in long runs, then in ever shorter ones.
    fn delete(&mut self, stage: &'static str, mut groups: Vec<Vec<usize>>) -> Result<(), Cancelled> {
        let steps = self.scenario.steps.clone();
        let mut gone = Vec::new();
        let mut width = groups.len().next_power_of_two();
        self.progress.begin(stage, u64::from(width.ilog2()) + 1);
        while width > 0 {
            let mut end = groups.len();
            while end > 0 && self.effort < MAX_EFFORT {
                let start = end.saturating_sub(width);
                let doomed = [gone.clone(), groups[start..end].concat()].concat();
                if self.attempt(without(&steps, doomed.clone()))? {
                    gone = doomed;
                    groups.drain(start..end);
                }
                end = start;
            }
            self.progress.advance(1)?;
            width /= 2;
        }
        Ok(())
    }

    /// The steps of each buffer, from its request on. Any other step is a group by itself.
    fn buffers(&self) -> Vec<Vec<usize>> {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let mut current: BTreeMap<BufferId, usize> = BTreeMap::new();
        for (index, step) in self.scenario.steps.iter().enumerate().take(self.scenario.steps.len() - 1) {
            let owner = match step {
                Step::Resize(Request { buffer, .. })
                | Step::Free(buffer)
                | Step::RecordStream(buffer, _)
                | Step::Write(buffer, _)
                | Step::Read(buffer) => current.get(buffer),
                _ => None,
            };
            match owner {
                Some(&group) => groups[group].push(index),
                None => {
                    if let Some(request) = step.request() {
                        current.insert(request.buffer, groups.len());
                    }
                    groups.push(vec![index]);
                }
            }
        }
        groups
    }

    /// The steps of all the buffers that ever lived in each segment. Without them, the other segments fill as before.
    fn segments(&self) -> Vec<Vec<usize>> {
        let Ok(mut sim) = Simulator::start(&self.scenario, &self.placer, self.budget).map(Simulator::silent) else {
            return Vec::new();
        };
        let mut groups: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
        for buffer in self.buffers() {
            while sim.position <= buffer[0] {
                sim.step(&self.scenario.steps);
            }
            if let Some(segment) = sim.placement(&self.scenario).segment {
                groups.entry(segment).or_default().extend(buffer);
            }
        }
        groups.into_values().collect()
    }

    /// Adopts these steps if some capacity makes them end in the same OOM.
    fn attempt(&mut self, steps: Vec<Step>) -> Result<bool, Cancelled> {
        self.progress.advance(0)?;
        let is_program = matches!(&self.placer, Placer::Allocator(spec) if spec.command().is_some());
        let length = steps.len() as u64;
        self.effort += if is_program { PROGRAM_START + 3 * length * PROGRAM_STEP } else { 3 * length };
        let previous = std::mem::replace(&mut self.scenario.steps, steps);
        let budget = self.budget_that_fails();
        match budget {
            Some(budget) => self.budget = budget,
            None => self.scenario.steps = previous,
        }
        Ok(budget.is_some())
    }

    fn budget_that_fails(&self) -> Option<Budget> {
        let scenario = &self.scenario;
        let target = self.target;
        // An allocator gives back what it can before it fails, so this is the first guess at what it holds then.
        let flushed = [&scenario.steps[..scenario.steps.len() - 1], &[Step::EmptyCache]].concat();
        let mut reserved = run(scenario, &self.placer, self.budget, &flushed)?.reserved();
        for _ in 0..3 {
            let limit = self.limit.map(|limit| reserved + limit.saturating_sub(target.reserved));
            let budget = Budget { limit, ..Budget::of(Some(reserved + target.device_free)) };
            let sim = run(scenario, &self.placer, budget, &scenario.steps)?;
            let oom = Oom::of(&sim, scenario)?;
            if is_same(&oom, target) {
                let is_blamed = |culprit| {
                    Oom::in_detail(&sim, scenario, &Job::default()).is_some_and(|oom| culprits(&oom).contains(&culprit))
                };
                return self.culprit.is_none_or(is_blamed).then_some(budget);
            }
            if oom.reserved == reserved {
                break;
            }
            reserved = oom.reserved;
        }
        None
    }
}

fn without(steps: &[Step], doomed: Vec<usize>) -> Vec<Step> {
    let mut kept = vec![true; steps.len()];
    for index in doomed {
        kept[index] = false;
    }
    steps.iter().zip(kept).filter(|(_, kept)| *kept).map(|(step, _)| step.clone()).collect()
}
