//! The largest value of a knob that fits a card: two runs are matched, scaled to each value tried, and replayed.

use std::sync::Arc;

use rayon::prelude::*;

use super::replay::{check_model, replay};
use super::trial::{PassesOom, SettingsTrial};
use crate::alloc::Spec;
use crate::analysis::{Activity, Cause, ConfirmingRun, Cure, FailedRun, Growth, growth};
use crate::base::{Cancelled, Progress};
use crate::device::Budget;
use crate::engine::{self, EngineError, Setup, SetupChoices, recorded_spec};
use crate::job::{Job, RecordedRun, RunMismatch, ScaledPeak, Scaling};
use crate::workload::{Capacity, RunGrade, Workload};

/// With fewer, the optimizer's state or the cache that it leaves has not yet been seen beside the activations.
const WHOLE_ITERATIONS: usize = 3;
const MAX_VALUE: u64 = 1 << 32;
/// A larger value can fit where a smaller one fails, since it packs differently. So each setting tries values one by one
/// past the first boundary, until it has replayed this many steps.
const STEPS_OF_SCAN: usize = 4_000_000;
/// How many values that fit and do not last are passed one by one, before a bisection.
const MAX_UNLASTING_VALUES: usize = 8;
/// A safe value leaves this much of the capacity free.
pub const SAFETY_PERCENT: u64 = 5;

#[derive(Debug, thiserror::Error)]
pub enum FitError {
    #[error("the run at {0} has no history of allocations; `vramscope record` gets one")]
    NoHistory(u64),
    #[error("the run at {0} ends out of memory, so it does not show a whole iteration; record at smaller values")]
    EndsAtOom(u64),
    #[error("the recordings do not say how large the card is; name its size with --capacity")]
    NoCapacity,
    #[error(transparent)]
    Mismatch(#[from] RunMismatch),
    #[error(transparent)]
    Engine(#[from] engine::EngineError),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

/// The memory that there is.
#[derive(Clone, Copy, Debug)]
pub struct CardBudget {
    pub capacity: u64,
    /// What `record` saw in use outside the allocator. If it is unknown, nothing is taken off.
    pub outside: Option<u64>,
    pub limit: Option<u64>,
}

impl CardBudget {
    fn budget(self) -> Budget {
        let usable = self.capacity.saturating_sub(self.outside.unwrap_or(0));
        Budget { limit: self.limit, card: Some(self.capacity), ..Budget::of(Some(usable)) }
    }

    fn with_margin(self) -> Self {
        let less = |bytes: u64| bytes - bytes / 100 * SAFETY_PERCENT;
        Self { capacity: less(self.capacity), limit: self.limit.map(less), ..self }
    }
}

/// What one setting allows.
#[derive(Clone, Debug)]
pub struct SettingFit {
    pub spec: Spec,
    /// For the iterations that were recorded.
    pub largest: Option<u64>,
    /// For those and the repeats.
    pub lasting: Option<u64>,
    /// A smaller value that was seen to fail.
    pub hole: Option<u64>,
}

/// The memory at one value, under the first setting.
#[derive(Clone, Copy, Debug)]
pub struct FitSample {
    pub value: u64,
    pub live: ScaledPeak,
    /// The most that is reserved on this card. `None` if it does not fit.
    pub reserved: Option<u64>,
}

/// Why the answer is rough.
#[derive(Clone, Debug)]
pub enum FitCaveat {
    /// This share of the peak is in blocks whose size was guessed.
    PoorMatch(f64),
    FewIterations(Option<usize>),
    StartsInMidRun,
    PoorModel,
    /// A run is a dry one, and is graded so.
    UnknownGrade,
    /// A run at this value failed in a part of the job that the short ones do not reach.
    FailedElsewhere(u64),
    /// The run that failed at this value is of the program before some change, or of another.
    OtherProgram(u64),
}

pub struct FitResult {
    pub room: CardBudget,
    /// The first is the one asked about.
    pub results: Vec<SettingFit>,
    /// Under the first, the largest value with [`SAFETY_PERCENT`] to spare.
    pub safe: Option<u64>,
    /// The runs that ran out of memory.
    pub failed: Vec<FailedRun>,
    /// What grows with the value was taken this many times, to agree with those.
    pub enlarged: f64,
    /// A setting that allows more than the first, and the index of its result.
    pub better: Option<(usize, Cure)>,
    pub samples: Vec<FitSample>,
    /// At the largest value, or at 1.
    pub at_largest: FitSample,
    pub doubts: Vec<FitCaveat>,
    /// A line that keeps growing through the larger run.
    pub growth: Option<Growth>,
    pub iterations: Option<usize>,
    pub repeats: usize,
    pub trains: bool,
    /// Whether the first setting is the one that the job ran with.
    pub is_as_recorded: bool,
    /// Whole dry runs, in the order that they were made.
    pub confirmations: Vec<ConfirmingRun>,
}

impl FitResult {
    /// A run that failed by a mistake, which no value mends.
    pub fn mistake(&self) -> Option<(u64, &Cause)> {
        self.failed.iter().find_map(|run| Some((run.value, run.mistake.as_ref()?)))
    }
}

/// Each run comes with its value, the smaller first.
pub fn fit(
    runs: [(u64, &Arc<Workload>); 2],
    failed: Vec<FailedRun>,
    choices: &SetupChoices,
    progress: &Progress,
) -> Result<FitResult, FitError> {
    let _span = tracing::info_span!("fit").entered();
    for (value, workload) in runs {
        if !workload.evidence.is_trace() {
            return Err(FitError::NoHistory(value));
        }
        if workload.ends_at_oom() {
            return Err(FitError::EndsAtOom(value));
        }
    }
    let [small, large] = runs.map(|(value, workload)| RecordedRun { value, workload });
    let job = Job::of(large.workload);
    let mut scaling = Scaling::new(&small, &large, &job)?;
    let (failed, unrelated): (Vec<FailedRun>, Vec<FailedRun>) =
        failed.into_iter().partition(|run| run.ran_the_code_of(&large.workload.stacks));
    let enlarged = failed.iter().map(|run| run.factor(&scaling, &job, &large.workload.stacks)).fold(1.0, f64::max);
    scaling.enlarge(enlarged);
    let room = room(large.workload, choices)?;
    let search = ValueSearch::new(&scaling, room, progress)?;
    // A failure on a smaller card rules nothing out here.
    let available = room.budget().available().unwrap_or(Capacity::MAX);
    let binding = || failed.iter().filter(|run| available <= run.room.saturating_add(run.room / 100));
    let ceiling = |is_first: bool| {
        binding().filter(|run| is_first || !run.is_fragmented).map(|run| run.value - 1).min().unwrap_or(MAX_VALUE)
    };

    let named = SetupChoices {
        placers: choices.placers.clone(),
        programs: choices.programs.clone(),
        ..SetupChoices::default()
    };
    let setup = Setup::on(runs[1].1.clone(), named)?;
    let trial = SettingsTrial::new(&setup, progress)?;
    let mut specs = setup.specs()?;
    if choices.placers.is_empty() {
        specs.extend(trial.singles().into_iter().filter(|spec| recorded_spec(large.workload).as_ref() != Some(spec)));
    }
    progress.begin("Trying each setting", specs.len() as u64 + 1);
    let fitting = |(index, spec): (usize, Spec)| search.fitting(spec, ceiling(index == 0));
    let results: Vec<SettingFit> = specs.into_par_iter().enumerate().map(fitting).collect::<Result<_, _>>()?;

    let first = &results[0];
    let is_outside_training = |run: &FailedRun| {
        job.has_backward()
            && matches!(run.activity, Some(Activity::Evaluation | Activity::Generation | Activity::Other))
    };
    let unseen = failed.iter().find(|run| run.mistake.is_some() || is_outside_training(run) && enlarged > 1.0);
    let safe = match first.lasting {
        Some(lasting) if unseen.is_none() => search.safe(&first.spec, lasting, room)?,
        _ => None,
    };
    let largest = first.lasting.or(first.largest).unwrap_or(1);
    let mut values = vec![small.value, large.value, largest.div_ceil(2), largest, first.largest.unwrap_or(0) + 1];
    values.sort();
    values.dedup();
    let samples = values.into_iter().map(|value| search.sample(&first.spec, value)).collect::<Result<_, _>>()?;
    let at_largest = search.sample(&first.spec, largest)?;
    let mut doubts = doubts(&small, &large, &job, [at_largest.live, scaling.peak(large.value)]);
    doubts.extend(unrelated.iter().map(|run| FitCaveat::OtherProgram(run.value)));
    doubts.extend(unseen.map(|run| FitCaveat::FailedElsewhere(run.value)));
    Ok(FitResult {
        room,
        safe,
        failed,
        enlarged,
        better: better(&results, &trial),
        samples,
        doubts,
        growth: growth(large.workload, &job).into_iter().next(),
        at_largest,
        is_as_recorded: recorded_spec(large.workload).as_ref() == Some(&first.spec),
        results,
        iterations: job.iterations(),
        repeats: scaling.repeats,
        trains: job.has_backward(),
        confirmations: Vec::new(),
    })
}

fn room(workload: &Workload, choices: &SetupChoices) -> Result<CardBudget, FitError> {
    let process = workload.evidence.process().cloned().unwrap_or_default();
    let capacity = match choices.capacity {
        Some(Capacity(capacity)) => capacity,
        None => process.dry_run.as_ref().map(|note| note.capacity).or(process.total),
    };
    let capacity = capacity.ok_or(FitError::NoCapacity)?.min(Capacity::MAX);
    // A limit is a share of the card that it was set on.
    Ok(CardBudget {
        capacity,
        // A dry run's capacity is already without the context.
        outside: process.outside.filter(|_| process.dry_run.is_none()),
        limit: process.limit.filter(|_| choices.capacity.is_none() || process.total == Some(capacity)),
    })
}

/// Of those that allow the most, the one with the fewest doubts.
fn better(results: &[SettingFit], trial: &SettingsTrial) -> Option<(usize, Cure)> {
    let mut best: Option<(usize, Cure)> = None;
    for (index, result) in results.iter().enumerate() {
        let is_tunable = result.spec.tunables().is_some();
        let Some(cure) = trial.cure(&result.spec, PassesOom::Yes).filter(|cure| is_tunable && cure.objection.is_none())
        else {
            continue;
        };
        let to_beat = best.as_ref().map_or(0, |(index, _)| *index);
        let is_plainer = best.as_ref().is_some_and(|(_, best)| cure.doubts() < best.doubts());
        if result.lasting > results[to_beat].lasting || result.lasting == results[to_beat].lasting && is_plainer {
            best = Some((index, cure));
        }
    }
    best
}

fn doubts(small: &RecordedRun, large: &RecordedRun, job: &Job, peaks: [ScaledPeak; 2]) -> Vec<FitCaveat> {
    let mut doubts = Vec::new();
    let guessed = peaks.map(|peak| peak.guessed as f64 / peak.total().max(1) as f64).into_iter().fold(0.0, f64::max);
    if guessed > 0.005 {
        doubts.push(FitCaveat::PoorMatch(guessed));
    }
    if job.iterations() < Some(WHOLE_ITERATIONS) {
        doubts.push(FitCaveat::FewIterations(job.iterations()));
    }
    if [small, large].iter().any(|run| run.workload.evidence.starts_in_mid_run()) {
        doubts.push(FitCaveat::StartsInMidRun);
    }
    if check_model(large.workload).is_some_and(|model| model.is_poor()) {
        doubts.push(FitCaveat::PoorModel);
    }
    if [small, large]
        .iter()
        .filter_map(|run| run.workload.evidence.dry_run())
        .any(|note| note.grade == RunGrade::Unknown)
    {
        doubts.push(FitCaveat::UnknownGrade);
    }
    doubts
}

struct ValueSearch<'a> {
    scaling: &'a Scaling<'a>,
    budget: Budget,
    /// The largest value at which what is live fits, whatever the setting.
    by_live_bytes: u64,
    progress: &'a Progress,
}

impl<'a> ValueSearch<'a> {
    fn new(scaling: &'a Scaling<'a>, room: CardBudget, progress: &'a Progress) -> Result<Self, EngineError> {
        let available = room.budget().available().unwrap_or(Capacity::MAX);
        let by_live_bytes = bisect(0, MAX_VALUE, |value| Ok(scaling.peak(value).total() <= available))?;
        Ok(Self { scaling, budget: room.budget(), by_live_bytes, progress })
    }

    /// More memory can hurt, so it must last on the whole card too.
    fn safe(&self, spec: &Spec, lasting: u64, room: CardBudget) -> Result<Option<u64>, EngineError> {
        let with_margin = Self::new(self.scaling, room.with_margin(), self.progress)?;
        let mut ceiling = lasting;
        for _ in 0..MAX_UNLASTING_VALUES {
            match with_margin.fitting(spec.clone(), ceiling)?.lasting {
                Some(value) if !self.passes(&self.scaling.prolonged(value), spec)? => ceiling = value - 1,
                found => return Ok(found),
            }
        }
        Ok(None)
    }

    fn passes(&self, workload: &Workload, spec: &Spec) -> Result<bool, EngineError> {
        self.progress.advance(0)?;
        let run = replay(workload, spec, self.budget, &Progress::default())?;
        run.stop.clone().map_or(Ok(run.passes()), |stop| Err(EngineError::Stopped(stop)))
    }

    /// Among the values up to `ceiling`.
    fn fitting(&self, spec: Spec, ceiling: u64) -> Result<SettingFit, EngineError> {
        let most = self.by_live_bytes.min(ceiling);
        let fits = |value: u64| self.passes(&self.scaling.at(value), &spec);
        let boundary = bisect(0, most + 1, fits)?;
        let reach = (STEPS_OF_SCAN / self.scaling.steps().max(1)) as u64;

        let lasts = |value: u64| self.passes(&self.scaling.prolonged(value), &spec);
        let (mut largest, mut lasting) = (None, None);
        let mut false_hopes = 0;
        for value in (1..=most.min(boundary + reach)).rev() {
            if !fits(value)? {
                continue;
            }
            largest = largest.or(Some(value));
            if lasts(value)? {
                lasting = Some(value);
                break;
            }
            false_hopes += 1;
            if false_hopes == MAX_UNLASTING_VALUES {
                lasting = Some(bisect(0, value, |value| Ok(fits(value)? && lasts(value)?))?).filter(|&value| value > 0);
                break;
            }
        }
        self.progress.advance(1)?;
        let hole = Some(boundary + 1).filter(|&hole| Some(hole) < lasting);
        Ok(SettingFit { spec, largest, lasting, hole })
    }

    fn sample(&self, spec: &Spec, value: u64) -> Result<FitSample, Cancelled> {
        let run = replay(&self.scaling.at(value), spec, self.budget, &Progress::default())?;
        Ok(FitSample { value, live: self.scaling.peak(value), reserved: run.passes().then_some(run.footprint()) })
    }
}

/// A value that passes while the next does not. `passing` is taken to pass, and `failing` to fail.
fn bisect(
    mut passing: u64,
    mut failing: u64,
    passes: impl Fn(u64) -> Result<bool, EngineError>,
) -> Result<u64, EngineError> {
    while passing + 1 < failing {
        let middle = passing.midpoint(failing);
        if passes(middle)? {
            passing = middle;
        } else {
            failing = middle;
        }
    }
    Ok(passing)
}
