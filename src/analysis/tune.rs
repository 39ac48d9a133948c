//! A search of an allocator's settings for the one that needs the least memory. Its `Kind` says which to try.

use rayon::prelude::*;
use serde::Serialize;

use super::compare::{check_model, replay};
use super::lifetimes::lower_bound;
use super::{Growth, Replay, growth};
use crate::alloc::{Kind, ModelCheck, Spec, Tunables, USUALLY_TUNED, key_of, split_options};
use crate::base::{Cancelled, MIB, Progress};
use crate::device::Budget;
use crate::engine::{Error, Setup};
use crate::workload::{Capacity, Workload};

/// The capacities that are tried are multiples of this.
const GRID: u64 = 2 * MIB;

#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    /// At the job's own capacity.
    #[serde(flatten)]
    pub replay: Replay,
    pub min_capacity: Option<u64>,
    /// Set if it has a key that the job's PyTorch is not known to take.
    pub needs_torch: Option<&'static str>,
    pub recorded: bool,
    #[serde(skip)]
    pub spec: Spec,
}

impl Candidate {
    pub fn passes(&self) -> bool {
        self.replay.passes()
    }

    /// Lower is better: by the memory needed, then by driver calls, and then by how much there is to type.
    fn rank(&self) -> impl Ord + use<> {
        (self.min_capacity.unwrap_or(u64::MAX), self.replay.device_allocations, self.spec.each_option().count())
    }
}

pub struct Tuning {
    pub tunables: &'static Tunables,
    pub budget: Budget,
    pub lower_bound: u64,
    /// Whether the job ran out of memory.
    pub failed: bool,
    /// Best first.
    pub results: Vec<Candidate>,
    pub conclusion: Conclusion,
    pub growth: Vec<Growth>,
    pub model: Option<ModelCheck>,
}

pub enum Conclusion {
    /// `index` is into the results. `line` is the setting, with the job's options that the search leaves alone.
    Recommend { index: usize, line: String },
    /// The job did not fail, and no setting needs much less than its own.
    KeepAsItIs,
    /// The job failed, and so does every setting. The best of them needs `excess` more than there is.
    NoneGetsPast { excess: Option<u64> },
}

impl Tuning {
    pub fn recommended(&self) -> Option<&Candidate> {
        match self.conclusion {
            Conclusion::Recommend { index, .. } => Some(&self.results[index]),
            Conclusion::KeepAsItIs | Conclusion::NoneGetsPast { .. } => None,
        }
    }

    pub fn line(&self) -> Option<&str> {
        match &self.conclusion {
            Conclusion::Recommend { line, .. } => Some(line),
            Conclusion::KeepAsItIs | Conclusion::NoneGetsPast { .. } => None,
        }
    }

    pub fn own(&self) -> Option<&Candidate> {
        self.results.iter().find(|result| result.recorded)
    }
}

struct Search<'a> {
    workload: &'a Workload,
    budget: Budget,
    lower_bound: u64,
    kind: &'static Kind,
    tunables: &'static Tunables,
    /// The setting that the job ran with, if it is of this kind.
    own: Option<Spec>,
    progress: &'a Progress,
}

pub fn tune(setup: &Setup, progress: &Progress) -> Result<Tuning, Error> {
    let workload = &*setup.workload;
    let _span = tracing::info_span!("tune").entered();
    let own = Some(setup.specs()?.swap_remove(0)).filter(|spec| spec.tunables().is_some());
    if !workload.has_requests() {
        return Err(Error::NoRequests);
    }
    let kind = own.as_ref().map_or(USUALLY_TUNED, |spec| spec.kind);
    let tunables = kind.tunables.expect("only a kind with settings is chosen");
    let budget = setup.budget;
    let search = Search { workload, budget, lower_bound: lower_bound(workload), kind, tunables, own, progress };

    let mut results = search.try_all("Trying each setting", search.singles())?;
    results.extend(search.try_all("Trying pairs of settings", search.pairs_of_the_best(&results))?);
    results.sort_by_key(Candidate::rank);

    let is_baseline = |result: &&Candidate| result.recorded || search.own.is_none() && result.spec.options.is_empty();
    let failed = workload.last_oom().is_some() || results.iter().filter(is_baseline).any(|result| !result.passes());
    let conclusion = match recommend(&results, failed) {
        Some(index) => Conclusion::Recommend { index, line: search.line_for(&results[index].spec) },
        None if failed => {
            let excess = results[0]
                .min_capacity
                .zip(budget.available())
                .map(|(least, available)| least.saturating_sub(available));
            Conclusion::NoneGetsPast { excess: excess.filter(|&excess| excess > 0) }
        }
        None => Conclusion::KeepAsItIs,
    };
    let (growth, model) = rayon::join(|| growth(workload), || check_model(workload));
    Ok(Tuning { tunables, budget, lower_bound: search.lower_bound, failed, results, conclusion, growth, model })
}

/// The simplest setting within 1% of the best that passes. A job that did not fail is told of one only if it saves more.
fn recommend(results: &[Candidate], failed: bool) -> Option<usize> {
    let need = |result: &Candidate| result.min_capacity.unwrap_or(u64::MAX);
    let mut passing: Vec<usize> =
        (0..results.len()).filter(|&index| results[index].passes() && !(failed && results[index].recorded)).collect();
    if passing.iter().any(|&index| results[index].needs_torch.is_none()) {
        passing.retain(|&index| results[index].needs_torch.is_none());
    }
    let least = need(&results[*passing.first()?]);
    passing.retain(|&index| need(&results[index]) - least <= least / 100);
    let is_good_already = passing.iter().any(|&index| results[index].recorded);
    passing.into_iter().min_by_key(|&index| results[index].spec.each_option().count()).filter(|_| !is_good_already)
}

impl Search<'_> {
    /// The default, each setting that the kind offers, and the job's own.
    fn singles(&self) -> Vec<Spec> {
        let mut specs = vec![Spec::plain(self.kind)];
        for options in (self.tunables.singles)(self.workload) {
            specs.extend(Spec::new(self.kind, &options));
        }
        if let Some(own) = &self.own
            && !specs.contains(own)
        {
            specs.push(own.clone());
        }
        specs
    }

    fn pairs_of_the_best(&self, singles: &[Candidate]) -> Vec<Spec> {
        let best = |key: &str| {
            let family =
                singles.iter().filter(|single| single.spec.has_key(key) && single.spec.each_option().count() == 1);
            family.min_by_key(|single| single.rank()).map(|single| &single.spec.options)
        };
        let mut specs = Vec::new();
        for [first, second] in self.tunables.pairs {
            // Some pairs contradict each other, and make no SPEC.
            if let (Some(first), Some(second)) = (best(first), best(second))
                && let Ok(pair) = Spec::new(self.kind, &format!("{first},{second}"))
                && Some(&pair) != self.own.as_ref()
            {
                specs.push(pair);
            }
        }
        specs
    }

    /// The chosen options, and those of the job's that the search leaves alone.
    fn line_for(&self, chosen: &Spec) -> String {
        let mut options: Vec<&str> = chosen.each_option().collect();
        // After the allocator's name.
        for option in split_options(self.workload.evidence.spec().unwrap_or("")).skip(1) {
            if !self.tunables.searched_keys.contains(&key_of(option)) && !chosen.has_key(key_of(option)) {
                options.push(option);
            }
        }
        options.join(",")
    }

    fn try_all(&self, stage: &'static str, specs: Vec<Spec>) -> Result<Vec<Candidate>, Cancelled> {
        self.progress.begin(stage, specs.len() as u64);
        specs.into_par_iter().with_max_len(1).map(|spec| self.candidate(spec)).collect()
    }

    fn candidate(&self, spec: Spec) -> Result<Candidate, Cancelled> {
        let _span = tracing::debug_span!("setting", %spec).entered();
        let recorded = self.own.as_ref() == Some(&spec);
        let candidate = Candidate {
            replay: self.replay(&spec, self.budget)?,
            min_capacity: self.min_capacity(&spec)?,
            needs_torch: if recorded { None } else { (self.tunables.needs_version)(&spec, self.workload) },
            recorded,
            spec,
        };
        self.progress.advance(1)?;
        Ok(candidate)
    }

    fn replay(&self, spec: &Spec, budget: Budget) -> Result<Replay, Cancelled> {
        self.progress.advance(0)?;
        replay(self.workload, spec, budget, self.workload.last_oom(), &Progress::default())
    }

    /// Gallops up from what cannot suffice, then bisects. More memory can hurt, so this finds one boundary of several.
    fn min_capacity(&self, spec: &Spec) -> Result<Option<u64>, Cancelled> {
        let finishes = |cells: u64| {
            self.replay(spec, Budget { capacity: Some(cells * GRID), limit: None }).map(|replay| replay.passes())
        };
        let Some(mut fails) = self.lower_bound.div_ceil(GRID).checked_sub(1) else { return Ok(Some(0)) };
        let mut stride = (fails / 32).max(1);
        let mut suffices = loop {
            let cells = fails + stride;
            if cells > Capacity::MOST / GRID {
                return Ok(None);
            }
            if finishes(cells)? {
                break cells;
            }
            fails = cells;
            stride *= 2;
        };
        while suffices - fails > 1 {
            let middle = fails.midpoint(suffices);
            if finishes(middle)? {
                suffices = middle;
            } else {
                fails = middle;
            }
        }
        Ok(Some(suffices * GRID))
    }
}
