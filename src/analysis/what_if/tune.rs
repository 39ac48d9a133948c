//! A search of an allocator's settings for the one that needs the least memory. Its `AllocatorInfo` says which to try.

use rayon::prelude::*;
use serde::Serialize;

use super::capacity::least_capacity;
use super::replay::{check_model, replay_mismatch, replay_watched};
use super::trial::{PassesOom, SettingsTrial};
use crate::alloc::{ModelCheck, Spec};
use crate::analysis::{Cure, Growth, Oom, Replay, ReplayMismatch, growth};
use crate::base::{Cancelled, Progress};
use crate::device::Budget;
use crate::engine::{EngineError, Placer, Setup, Simulator, recorded_spec};
use crate::job::Job;
use crate::workload::{Capacity, LowerBound, lower_bound};

#[derive(Clone, Debug, Serialize)]
pub struct SettingResult {
    /// At the job's own capacity.
    #[serde(flatten)]
    pub replay: Replay,
    /// Within that capacity if the replay passes, and beyond it if not.
    pub min_capacity: Option<u64>,
    /// Set if it has a key that the job's release of its framework is not known to take.
    #[serde(rename = "needs_torch")]
    pub needs_version: Option<&'static str>,
    /// Whether it is the setting that the file names.
    pub recorded: bool,
    /// Whether it is the one that the others are measured against: the file's, unless the user named another.
    #[serde(skip)]
    pub is_baseline: bool,
    #[serde(skip)]
    pub passes_oom: PassesOom,
    #[serde(skip)]
    pub spec: Spec,
}

impl SettingResult {
    pub fn passes(&self) -> bool {
        self.replay.passes()
    }

    fn need(&self) -> u64 {
        self.min_capacity.unwrap_or(u64::MAX)
    }

    /// Lower is better: by the memory needed, then by driver calls, and then by how much there is to type.
    fn rank(&self) -> impl Ord + use<> {
        (self.need(), self.replay.device_allocations, self.spec.each_option().count())
    }
}

pub struct Tuning {
    pub budget: Budget,
    pub lower_bound: u64,
    /// Best first.
    pub results: Vec<SettingResult>,
    pub conclusion: Conclusion,
    pub growth: Vec<Growth>,
    /// For an OOM in the first iteration: the least that the job needs with what is still to come.
    pub later_need: Option<u64>,
    pub model: Option<ModelCheck>,
}

pub enum Conclusion {
    Recommend {
        cure: Cure,
        gain: Gain,
    },
    /// The run does not fail, and no setting does much better than its own.
    KeepAsItIs,
    /// The run fails, and so does every setting. The best of them needs `excess` more than there is.
    NoneGetsPast {
        excess: Option<u64>,
    },
    /// One request is larger than the device.
    RequestTooLarge {
        bytes: u64,
    },
    CannotTell(ReplayMismatch),
}

/// What a recommended setting does for the job.
#[derive(Clone, Copy)]
pub enum Gain {
    /// `spare` is unknown if it gets past only under a condition.
    GetsPast {
        spare: Option<u64>,
    },
    NeedsLess {
        bytes: u64,
    },
    ReservesLess {
        before: u64,
        after: u64,
    },
}

impl Tuning {
    /// A cure that hangs on what the file does not say is no recommendation.
    pub fn recommended(&self) -> Option<&Cure> {
        match &self.conclusion {
            Conclusion::Recommend { cure, .. } if cure.condition.is_none() => Some(cure),
            _ => None,
        }
    }
}

struct SettingSearch<'a> {
    trial: SettingsTrial<'a>,
    bound: LowerBound,
}

pub fn tune(setup: &Setup, progress: &Progress) -> Result<Tuning, EngineError> {
    let _span = tracing::info_span!("tune").entered();
    let workload = &*setup.workload;
    let search = SettingSearch { trial: SettingsTrial::new(setup, progress)?, bound: lower_bound(workload) };
    if !workload.has_requests() {
        return Err(EngineError::NoRequests);
    }
    if workload.evidence.is_dump() {
        return Err(EngineError::NoHistory);
    }
    // The pairs wait for the settings that they are made of. All other work goes beside them, so that no thread idles.
    let (in_pairs, mut later): (Vec<_>, Vec<_>) =
        search.trial.singles().into_iter().partition(|spec| search.is_in_a_pair(spec));
    let mut results = search.try_all("Trying each setting", in_pairs)?;
    later.extend(search.pairs_of_the_best(&results));
    let about_the_job = || {
        let job = Job::of(workload);
        (growth(workload, &job), later_need(setup, &job))
    };
    let (more, ((growth, later_need), model)) = rayon::join(
        || search.try_all("Trying pairs of settings", later),
        || rayon::join(about_the_job, || check_model(workload)),
    );
    results.extend(more?);
    results.sort_by_key(SettingResult::rank);

    let conclusion = match replay_mismatch(workload, &Progress::default())? {
        Some(why) => Conclusion::CannotTell(why),
        None => search.conclude(&results),
    };
    Ok(Tuning {
        budget: search.trial.budget,
        lower_bound: search.bound.bytes,
        results,
        conclusion,
        growth,
        later_need,
        model,
    })
}

fn later_need(setup: &Setup, job: &Job) -> Option<u64> {
    let workload = &*setup.workload;
    let last = workload.last_oom().filter(|_| job.iterations() == Some(1) && workload.edited.is_none())?;
    let mut sim = setup.start(&Placer::Recorded).ok()?.silent();
    sim.run_to(&workload.steps, last + 1);
    Oom::in_detail(&sim, workload, job)?.later_need()
}

/// A setting that gets past, beside its figures.
struct Contender<'a> {
    candidate: &'a SettingResult,
    cure: Cure,
}

/// Of the least doubtful, and of those within 1% of the best by some measure, the one with the fewest options. Among equals
/// it is the first.
fn simplest_near_best(mut contenders: Vec<Contender<'_>>, measure: fn(&SettingResult) -> u64) -> Option<Contender<'_>> {
    let fewest = contenders.iter().map(|contender| contender.cure.doubts()).min()?;
    contenders.retain(|contender| contender.cure.doubts() == fewest);
    let least = contenders.iter().map(|contender| measure(contender.candidate)).min()?;
    let near = contenders.into_iter().filter(|contender| measure(contender.candidate) - least <= least / 100);
    near.min_by_key(|contender| contender.cure.spec.each_option().count())
}

impl SettingSearch<'_> {
    fn conclude(&self, results: &[SettingResult]) -> Conclusion {
        let baseline = results.iter().find(|result| result.is_baseline).expect("the baseline is among the singles");
        if baseline.passes_oom == PassesOom::Yes {
            return self.improve_on(baseline, results);
        }
        let available = self.trial.budget.available().unwrap_or(Capacity::MAX);
        // `explain` names the first single setting that gets past, so that is the one here too. A pair is the last resort.
        let singles = self.trial.singles();
        let order = |cure: &Cure| singles.iter().position(|single| *single == cure.spec);
        let first = self
            .contenders(results)
            .into_iter()
            .min_by_key(|Contender { cure, .. }| (order(cure).is_none(), cure.doubts(), order(cure)));
        if let Some(Contender { candidate, cure }) = first {
            let spare = cure.condition.is_none().then(|| available.saturating_sub(candidate.need()));
            return Conclusion::Recommend { cure, gain: Gain::GetsPast { spare } };
        }
        let failed = baseline.replay.oom_at_step.and_then(|step| self.trial.workload.steps.get(step)?.request());
        match failed.filter(|request| request.size > available) {
            Some(request) => Conclusion::RequestTooLarge { bytes: request.size },
            None => Conclusion::NoneGetsPast {
                excess: results[0].min_capacity.and_then(|need| need.checked_sub(available)),
            },
        }
    }

    /// For a run that does not fail: a setting that needs over 1% less, or else one that reserves over a fifth less.
    fn improve_on(&self, baseline: &SettingResult, results: &[SettingResult]) -> Conclusion {
        let need = baseline.need();
        let reserved = baseline.replay.peak_reserved;
        let mut contenders = self.contenders(results);
        contenders.retain(|contender| contender.cure.condition.is_none());
        let (leaner, mut level): (Vec<_>, Vec<_>) =
            contenders.into_iter().partition(|contender| contender.candidate.need() < need - need / 100);
        if let Some(Contender { candidate, cure }) = simplest_near_best(leaner, SettingResult::need) {
            return Conclusion::Recommend { cure, gain: Gain::NeedsLess { bytes: need - candidate.need() } };
        }
        level.retain(|Contender { candidate, .. }| {
            candidate.need() <= need.saturating_add(need / 100)
                && candidate.replay.peak_reserved < reserved - reserved / 5
        });
        match simplest_near_best(level, |candidate| candidate.replay.peak_reserved) {
            Some(Contender { candidate, cure }) => Conclusion::Recommend {
                cure,
                gain: Gain::ReservesLess { before: reserved, after: candidate.replay.peak_reserved },
            },
            None => Conclusion::KeepAsItIs,
        }
    }

    /// The other settings that get past.
    fn contenders<'a>(&self, results: &'a [SettingResult]) -> Vec<Contender<'a>> {
        let mut contenders = Vec::new();
        for candidate in results.iter().filter(|result| !result.is_baseline) {
            if let Some(cure) = self.trial.cure(&candidate.spec, candidate.passes_oom) {
                contenders.push(Contender { candidate, cure });
            }
        }
        contenders
    }

    fn is_in_a_pair(&self, spec: &Spec) -> bool {
        self.trial.tunables.pairs.as_flattened().iter().any(|key| spec.has_key(key))
    }

    fn pairs_of_the_best(&self, singles: &[SettingResult]) -> Vec<Spec> {
        let best = |key: &str| {
            let family =
                singles.iter().filter(|single| single.spec.has_key(key) && single.spec.each_option().count() == 1);
            family.min_by_key(|single| single.rank()).map(|single| &single.spec.options)
        };
        let mut specs = Vec::new();
        for [first, second] in self.trial.tunables.pairs {
            // Some pairs contradict each other, and make no SPEC.
            if let (Some(first), Some(second)) = (best(first), best(second))
                && let Ok(pair) = Spec::new(self.trial.info, &format!("{first},{second}"))
                && !singles.iter().any(|single| single.spec == pair)
            {
                specs.push(pair);
            }
        }
        specs
    }

    fn try_all(&self, stage: &'static str, specs: Vec<Spec>) -> Result<Vec<SettingResult>, Cancelled> {
        self.trial.progress.begin(stage, specs.len() as u64);
        specs.into_par_iter().with_max_len(1).map(|spec| self.candidate(spec)).collect()
    }

    fn candidate(&self, spec: Spec) -> Result<SettingResult, Cancelled> {
        let _span = tracing::debug_span!("setting", %spec).entered();
        let trial = &self.trial;
        trial.progress.advance(0)?;
        let mut most_unreleasable = 0;
        let watch = |sim: &Simulator| most_unreleasable = most_unreleasable.max(sim.unreleasable());
        let replay = replay_watched(trial.workload, &spec, trial.budget, &Progress::default(), watch)?;
        let candidate = SettingResult {
            min_capacity: least_capacity(trial, &spec, replay.passes().then_some(most_unreleasable), self.bound)?,
            needs_version: trial.needs_version(&spec),
            recorded: recorded_spec(trial.workload).or(trial.own.clone()).as_ref() == Some(&spec),
            is_baseline: trial.own.as_ref().map_or(spec.options.is_empty(), |own| *own == spec),
            passes_oom: trial.passes_oom(&spec, &replay)?,
            replay,
            spec,
        };
        trial.progress.advance(1)?;
        Ok(candidate)
    }
}
