//! A job's allocations at any value of a knob: an edit of its table, from its runs at two values.

use std::collections::{HashMap, HashSet};

use super::Job;
use super::matching::{self, RunMismatch};
use crate::workload::{Allocation, Allocations, Capacity, Workload};

/// A longer run is tried by repeating an iteration up to this many times, and within this many steps.
const MOST_REPEATS: usize = 30;
const MOST_REPEATED_STEPS: usize = 300_000;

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
        ((self.fixed + value * (self.linear + value * self.square)).round() as u64).clamp(1, Capacity::MOST >> 10)
    }

    fn grows(self) -> bool {
        self.linear > 0.0 || self.square > 0.0
    }
}

/// What is live at a peak.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScaledBytes {
    pub fixed: u64,
    pub growing: u64,
    /// Of both, the bytes whose size at this value is a guess.
    pub guessed: u64,
}

impl ScaledBytes {
    pub fn total(self) -> u64 {
        self.fixed.saturating_add(self.growing)
    }
}

/// A table with a law for each row.
pub struct ScalableTable<'a> {
    source: &'a Workload,
    table: Allocations,
    laws: Vec<SizeModel>,
}

pub struct Scaling<'a> {
    /// The larger run.
    pub recorded: ScalableTable<'a>,
    /// The same, with a steady iteration repeated. A cache goes on shifting for a while, and can fail late.
    pub prolonged: ScalableTable<'a>,
    pub repeats: usize,
}

impl<'a> Scaling<'a> {
    /// `job` is the larger run's.
    pub fn new(small: &RecordedRun, large: &RecordedRun<'a>, job: &Job) -> Result<Self, RunMismatch> {
        let source = large.workload;
        let table = Allocations::of(source);
        let values = [small.value as f64, large.value as f64];
        let runs = [(small.workload, &Allocations::of(small.workload)), (source, &table)];
        let sizes = matching::counterpart_sizes(runs, values[1] / values[0])?;
        let laws = table.rows.iter().zip(sizes).map(|(row, size)| Some(SizeModel::through(values, size?, row.size)));
        let laws = fill_in(&table.rows, &Vec::from_iter(laws), small.value == 1);

        // The last iteration that has another after it, if that is not the first.
        let steady = if let [_, .., start, end] = job.iteration_starts()[..] { start..end } else { 0..0 };
        let repeats = MOST_REPEATED_STEPS.checked_div(steady.len()).unwrap_or(0).min(MOST_REPEATS);
        let (longer, origins) = table.repeated(steady, repeats);
        let prolonged =
            ScalableTable { source, table: longer, laws: origins.into_iter().map(|row| laws[row]).collect() };
        Ok(Self { recorded: ScalableTable { source, table, laws }, prolonged, repeats })
    }
}

impl ScalableTable<'_> {
    fn table_at(&self, value: u64) -> Allocations {
        self.table.resized(self.laws.iter().map(|law| law.at(value)))
    }

    pub fn at(&self, value: u64) -> Workload {
        self.table_at(value).to_workload(self.source)
    }

    /// About how many steps that has.
    pub fn steps(&self) -> usize {
        2 * self.laws.len()
    }

    /// What is live where the most is.
    pub fn peak(&self, value: u64) -> ScaledBytes {
        let table = self.table_at(value);
        let position = table.fullest();
        let mut peak = ScaledBytes::default();
        for (row, law) in table.rows.iter().zip(&self.laws).filter(|(row, _)| row.live().contains(&position)) {
            let part = if law.grows() { &mut peak.growing } else { &mut peak.fixed };
            *part = part.saturating_add(row.size);
            peak.guessed = peak.guessed.saturating_add(if law.is_sure { 0 } else { row.size });
        }
        peak
    }
}

/// A row with no counterpart borrows the law of another of its size, or else stays as it is.
fn fill_in(rows: &[Allocation], laws: &[Option<SizeModel>], is_from_one: bool) -> Vec<SizeModel> {
    let mut by_size = HashMap::new();
    let mut steady = HashSet::new();
    for (row, law) in rows.iter().zip(laws) {
        match *law {
            Some(law) if law.is_sure && law.grows() => _ = by_size.insert(row.size, law),
            Some(law) if law.is_sure => _ = steady.insert((row.stack, row.size)),
            _ => {}
        }
    }
    let guess = |row: &Allocation| match by_size.get(&row.size) {
        // A batch of one does without some copies. But more of a line's steady requests are a loop over the samples.
        Some(&law) => SizeModel { is_sure: is_from_one && !steady.contains(&(row.stack, row.size)), ..law },
        None => SizeModel::constant(row.size, false),
    };
    rows.iter().zip(laws).map(|(row, law)| law.unwrap_or_else(|| guess(row))).collect()
}
