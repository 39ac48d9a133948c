//! A search of PyTorch's settings for the one that needs the least memory.

use rayon::prelude::*;
use serde::Serialize;

use super::compare::{check_model, replay};
use super::lifetimes::lower_bound;
use super::{Growth, ModelCheck, Replay, growth};
use crate::alloc::Spec;
use crate::alloc::torch::options;
use crate::base::{Cancelled, MIB, Progress};
use crate::device::Budget;
use crate::engine::{Subject, recorded_spec};
use crate::workload::{Capacity, Step, Vintage, Workload};

const GRID: u64 = 2 * MIB;
const EXPANDABLE: &str = "expandable_segments:True";
const SPLIT_LIMITS: [u64; 6] = [32, 64, 128, 256, 512, 1024];
const DIVISIONS: [u64; 3] = [4, 8, 16];
const SEGMENT_SIZES: [u64; 2] = [12, 64];
/// The collector runs only under a limit, so one just below the whole device comes with it.
const COLLECTOR: &str = "garbage_collection_threshold:0.8,per_process_memory_fraction:0.999";
const NEW_KEYS: [&str; 2] = ["large_segment_size_mb", "per_process_memory_fraction"];
/// The keys that a recommendation replaces. The job keeps its others.
const SEARCHED_KEYS: [&str; 6] = [
    "expandable_segments",
    "max_split_size_mb",
    "max_non_split_rounding_mb",
    "roundup_power2_divisions",
    "large_segment_size_mb",
    "garbage_collection_threshold",
];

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
    pub conf: String,
}

impl Candidate {
    pub fn passes(&self) -> bool {
        self.replay.oom_at_allocation.is_none()
    }

    fn rank(&self) -> (u64, u64, usize) {
        (self.min_capacity.unwrap_or(u64::MAX), self.replay.device_allocations, options(&self.conf).count())
    }
}

pub struct Tuning {
    pub budget: Budget,
    pub lower_bound: u64,
    /// Whether the job ran out of memory.
    pub failed: bool,
    /// Best first.
    pub results: Vec<Candidate>,
    /// An index into `results`.
    pub recommended: Option<usize>,
    /// The recommended setting, with the job's options that the search leaves alone.
    pub line: Option<String>,
    pub growth: Vec<Growth>,
    pub model: Option<ModelCheck>,
}

struct Search<'a> {
    workload: &'a Workload,
    budget: Budget,
    lower_bound: u64,
    own: Option<String>,
    vintage: Vintage,
    progress: &'a Progress,
}

pub fn tune(workload: &Workload, budget: Budget, progress: &Progress) -> Result<Tuning, Cancelled> {
    let recording = workload.recording.as_deref();
    let own = recording.map(recorded_spec).or_else(|| Subject::choose(workload, &[])[0].spec().cloned());
    let own = own.filter(|spec| spec.kind.name == "torch").map(|spec| spec.options);
    let vintage = recording.map_or(Vintage::Current, |recording| recording.vintage);
    let search = Search { workload, budget, lower_bound: lower_bound(workload), own, vintage, progress };

    let mut results = search.try_all("Trying each setting", search.singles())?;
    let best = |key: &str| {
        let family = results.iter().filter(|result| result.conf.starts_with(key) && options(&result.conf).count() == 1);
        family.min_by_key(|result| result.rank()).map(|result| result.conf.as_str())
    };
    let (split, rounding, segment) = (best("max_split"), best("roundup"), best("large_segment"));
    // Expandable segments and a split limit together crash older versions, and gain nothing in newer ones.
    let pairs = [(Some(EXPANDABLE), rounding), (Some(EXPANDABLE), segment), (split, rounding), (split, segment)];
    let pairs = pairs.into_iter().filter_map(|(first, second)| Some(format!("{},{}", first?, second?)));
    let pairs = pairs.filter(|conf| Some(conf) != search.own.as_ref()).collect();
    results.extend(search.try_all("Trying pairs of settings", pairs)?);
    results.sort_by_key(Candidate::rank);

    let has_recorded_oom = recording.is_some_and(|recording| recording.last_oom.is_some());
    let failed = has_recorded_oom
        || results
            .iter()
            .any(|result| !result.passes() && (result.recorded || search.own.is_none() && result.conf.is_empty()));
    let recommended = recommend(&results, failed);
    let line = recommended.map(|index| {
        let chosen = &results[index].conf;
        let is_kept = |option: &&str| {
            option.split(':').next().is_some_and(|key| !SEARCHED_KEYS.contains(&key) && !chosen.contains(key))
        };
        let kept = recording.into_iter().flat_map(|recording| options(&recording.conf)).filter(is_kept);
        options(chosen).chain(kept).collect::<Vec<_>>().join(",")
    });
    let (growth, model) = rayon::join(|| growth(workload), || check_model(workload));
    Ok(Tuning { budget, lower_bound: search.lower_bound, failed, results, recommended, line, growth, model })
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
    passing.into_iter().min_by_key(|&index| options(&results[index].conf).count()).filter(|_| !is_good_already)
}

impl Search<'_> {
    fn singles(&self) -> Vec<String> {
        let largest =
            self.workload.steps.iter().filter_map(Step::request).map(|request| request.size).max().unwrap_or(0);
        let mut confs = vec![String::new(), EXPANDABLE.into()];
        confs.extend(
            SPLIT_LIMITS
                .iter()
                .filter(|&&limit| limit * MIB <= largest)
                .map(|limit| format!("max_split_size_mb:{limit}")),
        );
        confs.extend(DIVISIONS.map(|count| format!("roundup_power2_divisions:{count}")));
        if self.vintage != Vintage::Old {
            confs.extend(SEGMENT_SIZES.map(|size| format!("large_segment_size_mb:{size}")));
            confs.push(COLLECTOR.into());
        }
        confs.extend(self.own.clone().filter(|own| !confs.contains(own)));
        confs
    }

    fn try_all(&self, stage: &'static str, confs: Vec<String>) -> Result<Vec<Candidate>, Cancelled> {
        // Some pairs contradict each other, such as a split limit under the segment size.
        let specs: Vec<Spec> = confs.iter().filter_map(|conf| Spec::parse(&format!("torch,{conf}")).ok()).collect();
        self.progress.begin(stage, specs.len() as u64);
        specs.par_iter().with_max_len(1).map(|spec| self.candidate(spec)).collect()
    }

    fn candidate(&self, spec: &Spec) -> Result<Candidate, Cancelled> {
        let recorded = self.own.as_ref() == Some(&spec.options);
        let is_doubtful =
            !recorded && self.vintage != Vintage::Current && NEW_KEYS.iter().any(|key| spec.options.contains(key));
        let (replay, min_capacity) = (self.replay(spec, self.budget)?, self.min_capacity(spec)?);
        self.progress.advance(1)?;
        Ok(Candidate {
            replay,
            min_capacity,
            needs_torch: is_doubtful.then_some("2.11"),
            recorded,
            conf: spec.options.clone(),
        })
    }

    fn replay(&self, spec: &Spec, budget: Budget) -> Result<Replay, Cancelled> {
        self.progress.advance(0)?;
        let last_oom = self.workload.recording.as_ref().and_then(|recording| recording.last_oom);
        let replay = replay(self.workload, spec, budget, last_oom, &Progress::default())?;
        tracing::debug!(%spec, budget.capacity, replay.peak_reserved, replay.oom_at_step, "replayed");
        Ok(replay)
    }

    /// Gallops up from what cannot suffice, then bisects. More memory can hurt, so this finds one boundary of several.
    fn min_capacity(&self, spec: &Spec) -> Result<Option<u64>, Cancelled> {
        let finishes = |cells: u64| {
            self.replay(spec, Budget { capacity: Some(cells * GRID), limit: None })
                .map(|replay| replay.oom_at_allocation.is_none())
        };
        let Some(mut fails) = self.lower_bound.div_ceil(GRID).checked_sub(1) else { return Ok(Some(0)) };
        let mut stride = (fails / 32).max(1);
        let mut suffices = loop {
            match fails + stride {
                cells if cells > Capacity::MOST / GRID => return Ok(None),
                cells if finishes(cells)? => break cells,
                cells => (fails, stride) = (cells, stride * 2),
            }
        };
        while suffices - fails > 1 {
            let middle = fails.midpoint(suffices);
            *(if finishes(middle)? { &mut suffices } else { &mut fails }) = middle;
        }
        Ok(Some(suffices * GRID))
    }
}
