//! Tries a job under other settings. `explain` and `tune` both do so through this, so they cannot disagree.

use rayon::prelude::*;

use super::replay::{replay, replay_mismatch};
use crate::alloc::{AllocatorInfo, Spec, Tunables, key_of, split_options};
use crate::analysis::{Replay, ReplayMismatch};
use crate::base::{Cancelled, Progress};
use crate::device::Budget;
use crate::engine::{EngineError, Placer, Setup, recorded_spec};
use crate::workload::{Pool, Workload};

pub struct SettingsTrial<'a> {
    pub workload: &'a Workload,
    /// It has the job's limit, so that no setting gets past by dropping that.
    pub budget: Budget,
    pub info: &'static AllocatorInfo,
    pub tunables: &'static Tunables,
    /// The setting that the run has, if it is of this allocator.
    pub own: Option<Spec>,
    pub progress: &'a Progress,
    /// The same trace with its last failed request inside a private pool, if the file cannot tell where that was.
    inside_pool: Option<(Pool, Workload)>,
}

/// Whether a setting gets past the failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PassesOom {
    Yes,
    OnlyIf(CureCondition),
    No,
}

/// Something about the failure that the file does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CureCondition {
    Inside(Pool),
    Outside(Pool),
    /// The limit on the process was above the least that it can have been.
    HigherLimit,
}

/// What trying each setting alone has shown.
#[derive(Clone, Debug, PartialEq)]
pub enum TrialOutcome {
    Cure(Cure),
    NoCure { tried: usize },
    CannotTell(ReplayMismatch),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cure {
    pub spec: Spec,
    /// The setting, with the job's options that the search leaves alone.
    pub line: String,
    pub condition: Option<CureCondition>,
    /// The release that it needs, unless the job is known to have it.
    pub needs_version: Option<&'static str>,
    /// Why the job may be unable to use it.
    pub objection: Option<&'static str>,
}

impl Cure {
    /// Lower is better.
    pub fn doubts(&self) -> [bool; 3] {
        [self.condition.is_some(), self.objection.is_some(), self.needs_version.is_some()]
    }
}

impl<'a> SettingsTrial<'a> {
    pub fn new(setup: &'a Setup, progress: &'a Progress) -> Result<Self, EngineError> {
        let workload = &*setup.workload;
        let own = Some(setup.specs()?.swap_remove(0)).filter(|spec| spec.tunables().is_some());
        let info = setup.tuned_allocator();
        let tunables = info.tunables.expect("only a kind with settings is chosen");
        let mut budget = setup.budget;
        let has_limit = |spec: &Spec| spec.limit_share().is_some() || spec.has_size_limit();
        if let Some(spec) = own.as_ref().filter(|spec| budget.capacity.is_some() && has_limit(spec))
            && let Ok(sim) = setup.start(&Placer::Allocator(spec.clone()))
        {
            budget.limit = sim.properties().limit;
        }
        let doubt = workload.pool_in_doubt().zip(workload.last_oom());
        let inside_pool = doubt.map(|(pool, oom)| (pool, workload.with_request_in(oom, pool)));
        Ok(Self { workload, budget, info, tunables, own, progress, inside_pool })
    }

    /// The default, each setting that the allocator offers, and the job's own.
    pub fn singles(&self) -> Vec<Spec> {
        let mut specs = vec![Spec::plain(self.info)];
        for options in (self.tunables.singles)(self.workload) {
            specs.extend(Spec::new(self.info, &options));
        }
        let recorded = recorded_spec(self.workload).filter(|spec| spec.is_same_allocator(&specs[0]));
        for spec in [recorded, self.own.clone()].into_iter().flatten() {
            if !specs.contains(&spec) {
                specs.push(spec);
            }
        }
        specs
    }

    pub fn replay(&self, spec: &Spec, budget: Budget) -> Result<Replay, Cancelled> {
        self.progress.advance(0)?;
        replay(self.workload, spec, budget, &Progress::default())
    }

    /// `outside` is its replay at the job's own budget.
    pub fn passes_oom(&self, spec: &Spec, outside: &Replay) -> Result<PassesOom, Cancelled> {
        if !outside.passes() && self.passes_under_highest_limit(spec)? {
            return Ok(PassesOom::OnlyIf(CureCondition::HigherLimit));
        }
        let Some((pool, workload)) = &self.inside_pool else {
            return Ok(if outside.passes() { PassesOom::Yes } else { PassesOom::No });
        };
        let inside = replay(workload, spec, self.budget, &Progress::default())?;
        Ok(match (outside.passes(), inside.passes()) {
            (true, true) => PassesOom::Yes,
            (true, false) => PassesOom::OnlyIf(CureCondition::Outside(*pool)),
            (false, true) => PassesOom::OnlyIf(CureCondition::Inside(*pool)),
            (false, false) => PassesOom::No,
        })
    }

    fn passes_under_highest_limit(&self, spec: &Spec) -> Result<bool, Cancelled> {
        let memory_limits = self.workload.evidence.memory_limits();
        if memory_limits.highest_limit.is_none() || self.budget.limit != memory_limits.limit {
            return Ok(false);
        }
        Ok(self.replay(&spec.without_limit(), Budget { limit: memory_limits.highest_limit, ..self.budget })?.passes())
    }

    pub fn cure(&self, spec: &Spec, passes_oom: PassesOom) -> Option<Cure> {
        let condition = match passes_oom {
            PassesOom::Yes => None,
            PassesOom::OnlyIf(condition) => Some(condition),
            PassesOom::No => return None,
        };
        Some(Cure {
            spec: spec.clone(),
            line: self.line_for(spec),
            condition,
            needs_version: self.needs_version(spec),
            objection: (self.tunables.objection)(spec, self.workload),
        })
    }

    pub fn needs_version(&self, spec: &Spec) -> Option<&'static str> {
        (self.tunables.needs_version)(spec, self.workload).filter(|_| self.own.as_ref() != Some(spec))
    }

    /// The first setting that gets past, for a run that fails.
    pub fn outcome(&self) -> Result<TrialOutcome, Cancelled> {
        if let Some(why) = replay_mismatch(self.workload, &Progress::default())? {
            return Ok(TrialOutcome::CannotTell(why));
        }
        let mut specs = self.singles();
        specs.retain(|spec| self.own.as_ref() != Some(spec));
        self.progress.begin("Trying each setting", specs.len() as u64);
        let mut best: Option<Cure> = None;
        // A few at a time, since the first ones mostly do.
        for batch in specs.chunks(rayon::current_num_threads()) {
            let cures = batch.par_iter().map(|spec| {
                let passes_oom = self.passes_oom(spec, &self.replay(spec, self.budget)?)?;
                self.progress.advance(1)?;
                Ok(self.cure(spec, passes_oom))
            });
            let cures: Vec<Option<Cure>> = cures.collect::<Result<_, Cancelled>>()?;
            best = best.into_iter().chain(cures.into_iter().flatten()).min_by_key(Cure::doubts);
            if best.as_ref().is_some_and(|cure| !cure.doubts().contains(&true)) {
                break;
            }
        }
        Ok(best.map_or(TrialOutcome::NoCure { tried: specs.len() }, TrialOutcome::Cure))
    }

    /// The chosen options, and those of the job's that the search leaves alone. Its limit is one of those.
    fn line_for(&self, chosen: &Spec) -> String {
        let own = self.own.as_ref().map(Spec::to_string).unwrap_or_default();
        let is_as_recorded = self.own.is_none() || self.own == recorded_spec(self.workload);
        let stated = self.workload.evidence.spec().filter(|_| is_as_recorded).unwrap_or(&own);
        // After the allocator's name.
        let options = split_options(stated).skip(1);
        let kept: Vec<&str> = options.filter(|option| !self.tunables.searched_keys.contains(&key_of(option))).collect();
        let new = chosen.each_option().filter(|option| !kept.iter().any(|kept| key_of(kept) == key_of(option)));
        new.chain(kept.iter().copied()).collect::<Vec<_>>().join(",")
    }
}
