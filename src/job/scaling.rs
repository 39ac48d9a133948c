//! A job's allocations at any value of a knob: an edit of its table, from its runs at two values.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::Job;
use super::matching::{self, RunMismatch};
use super::optional::table_without_optional;
use crate::workload::{Allocation, Allocations, Capacity, Workload};

/// A longer run is tried by repeating an iteration up to this many times, and within this many steps.
const MAX_REPEATS: usize = 30;
const MAX_REPEATED_STEPS: usize = 300_000;

pub struct RecordedRun<'a> {
    pub value: u64,
    pub workload: &'a Workload,
}

/// How a size follows the knob: a polynomial through both recorded sizes.
#[derive(Clone, Copy, Debug)]
struct SizeModel {
    fixed: f64,
    linear: f64,
    square: f64,
    /// Whether it was seen to follow a power of the knob. If not, it is a guess.
    is_sure: bool,
}

impl SizeModel {
    fn constant(size: u64, is_sure: bool) -> Self {
        Self { fixed: size as f64, linear: 0.0, square: 0.0, is_sure }
    }

    fn through([low, high]: [f64; 2], small: u64, large: u64) -> Self {
        let power = matching::power(small, large, high / low);
        let (small, large) = (small as f64, large as f64);
        if power == Some(2) {
            let square = (large / high - small / low) / (high - low);
            return Self { fixed: 0.0, linear: large / high - square * high, square, is_sure: true };
        }
        // What shrinks as the knob grows is noise, and is taken at its largest.
        let linear = ((large - small) / (high - low)).max(0.0);
        Self { fixed: large.max(small) - linear * high, linear, square: 0.0, is_sure: power.is_some() }
    }

    fn at(self, value: u64) -> u64 {
        let value = value as f64;
        ((self.fixed + value * (self.linear + value * self.square) + 0.5) as u64).clamp(1, Capacity::MAX >> 10)
    }

    fn grows(self) -> bool {
        self.linear > 0.0 || self.square > 0.0
    }
}

/// What is live at a peak.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScaledPeak {
    pub fixed: u64,
    pub growing: u64,
    /// Of both, the bytes whose size at this value is a guess.
    pub guessed: u64,
}

impl ScaledPeak {
    pub fn total(self) -> u64 {
        self.fixed.saturating_add(self.growing)
    }
}

pub struct Scaling<'a> {
    /// The larger run, and its table.
    source: &'a Workload,
    table: Allocations,
    /// One for each row.
    models: Vec<SizeModel>,
    /// The steps of the last iteration that has another after it, if that is not the first.
    steady: Range<usize>,
    /// How many iterations [`Self::prolonged`] adds.
    pub repeats: usize,
}

impl<'a> Scaling<'a> {
    /// `job` is the larger run's.
    pub fn new(small: &RecordedRun, large: &RecordedRun<'a>, job: &Job) -> Result<Self, RunMismatch> {
        let source = large.workload;
        let table = table_without_optional(source, job);
        let values = [small.value as f64, large.value as f64];
        let runs =
            [(small.workload, &table_without_optional(small.workload, &Job::of(small.workload))), (source, &table)];
        let sizes = matching::counterpart_sizes(runs, values[1] / values[0])?;
        let models = table.rows.iter().zip(sizes).map(|(row, size)| Some(SizeModel::through(values, size?, row.size)));
        let models = fill_in(&table.rows, &Vec::from_iter(models), small.value == 1);

        let steady = if let [_, .., start, end] = job.iteration_starts()[..] { start..end } else { 0..0 };
        let repeats = MAX_REPEATED_STEPS.checked_div(steady.len()).unwrap_or(0).min(MAX_REPEATS);
        Ok(Self { source, table, models, steady, repeats })
    }

    /// Takes the part that grows with the value this many times, as for a longer batch than any that was recorded.
    pub fn enlarge(&mut self, factor: f64) {
        for model in &mut self.models {
            model.linear *= factor;
            model.square *= factor;
        }
    }

    pub fn table_at(&self, value: u64) -> Allocations {
        self.table.resized(self.models.iter().map(|model| model.at(value)))
    }

    /// The recorded iterations.
    pub fn at(&self, value: u64) -> Workload {
        self.table_at(value).to_workload(self.source, 0..0, 0)
    }

    /// The same, with a steady iteration repeated. A cache goes on shifting for a while, and can fail late.
    pub fn prolonged(&self, value: u64) -> Workload {
        self.table_at(value).to_workload(self.source, self.steady.clone(), self.repeats)
    }

    /// About how many steps [`Self::at`] has.
    pub fn steps(&self) -> usize {
        2 * self.models.len()
    }

    /// What is live where the most is.
    pub fn peak(&self, value: u64) -> ScaledPeak {
        let table = self.table_at(value);
        let position = table.fullest();
        let mut peak = ScaledPeak::default();
        for (row, model) in table.rows.iter().zip(&self.models).filter(|(row, _)| row.live().contains(&position)) {
            let part = if model.grows() { &mut peak.growing } else { &mut peak.fixed };
            *part = part.saturating_add(row.size);
            peak.guessed = peak.guessed.saturating_add(if model.is_sure { 0 } else { row.size });
        }
        peak
    }
}

/// A row with no counterpart borrows the model of another of its size, or else stays as it is.
fn fill_in(rows: &[Allocation], models: &[Option<SizeModel>], is_from_one: bool) -> Vec<SizeModel> {
    let mut by_size = HashMap::new();
    let mut steady = HashSet::new();
    for (row, model) in rows.iter().zip(models) {
        match *model {
            Some(model) if model.is_sure && model.grows() => _ = by_size.insert(row.size, model),
            Some(model) if model.is_sure => _ = steady.insert((row.stack, row.size)),
            _ => {}
        }
    }
    let guess = |row: &Allocation| match by_size.get(&row.size) {
        // A batch of one does without some copies. But more of a line's steady requests are a loop over the samples.
        Some(&model) => SizeModel { is_sure: is_from_one && !steady.contains(&(row.stack, row.size)), ..model },
        None => SizeModel::constant(row.size, false),
    };
    rows.iter().zip(models).map(|(row, model)| model.unwrap_or_else(|| guess(row))).collect()
}
