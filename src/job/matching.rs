//! Pairs the requests of two runs of one job, which differ in a knob such as the batch.

use std::collections::HashMap;

use crate::workload::{Owner, StackId, Stacks};

/// The alignment fills at most this many cells, which bounds its time and memory.
const MOST_CELLS: usize = 60_000_000;
/// How far it strays from the diagonal, beyond the difference in length.
const SLACK: usize = 64;
/// A size follows a power of the knob if it is this near to it. `length - 1` is near enough to `length`.
const TOLERANCE: f64 = 0.03;

#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    #[error("these are not runs of the same job: only {0}% of their allocations come from the same places")]
    Unrelated(usize),
    #[error("no allocation is larger at the larger value, so the knob does not seem to reach the job")]
    NothingGrows,
    #[error("the run at the larger value has the smaller allocations; are the values the right way round?")]
    Reversed,
}

/// One request of a run.
#[derive(Clone, Copy)]
pub struct Item {
    /// Equal for equal stacks, across both runs.
    pub stack: usize,
    pub size: u64,
}

/// Numbers stacks by their text, so that those of two files compare.
#[derive(Default)]
pub struct StackNumbers(HashMap<Vec<String>, usize>);

impl StackNumbers {
    /// By stack. Native frames are left out, since a library picks its kernels by size.
    pub fn of(&mut self, stacks: &Stacks) -> Vec<usize> {
        let lines: Vec<String> = stacks.lines().map(|line| line.short()).collect();
        let mut number = |stack: usize| {
            let frames = stacks.frames(StackId::new(stack)).filter(|frame| frame.owner != Owner::Native);
            let next = self.0.len();
            *self.0.entry(frames.map(|frame| lines[frame.line.index()].clone()).collect()).or_insert(next)
        };
        (0..stacks.count()).map(&mut number).collect()
    }
}

/// The power of the knob, from 0 to 2, that takes one size to the other. `ratio` is that of the knob's values.
pub fn power(small: u64, large: u64, ratio: f64) -> Option<i32> {
    if small == large {
        return Some(0);
    }
    let growth = large as f64 / small as f64;
    (1..=2).find(|&power| (growth / ratio.powi(power) - 1.0).abs() < TOLERANCE.min((ratio - 1.0) / 4.0))
}

/// For each request of `large`, the index of its counterpart in `small`.
pub fn pair(small: &[Item], large: &[Item], ratio: f64) -> Vec<Option<usize>> {
    if small.iter().map(|item| item.stack).eq(large.iter().map(|item| item.stack)) {
        return (0..large.len()).map(Some).collect();
    }
    let score = |a: Item, b: Item| {
        let power = (a.stack == b.stack).then(|| power(a.size, b.size, ratio))?;
        // The backward pass has no stacks, so only its sizes tell a request from the scratch beside it.
        Some(match power {
            Some(power) if (a.size as f64 * ratio.powi(power) - b.size as f64).abs() >= 0.5 => 3,
            // Where a square is one of two readings, it is the less likely, and the costlier if it is wrong.
            Some(2) => 5,
            Some(_) => 6,
            None => 1,
        })
    };
    align(small, large, score)
}

#[derive(Clone, Copy, PartialEq)]
enum Move {
    Pair,
    SkipLarge,
    SkipSmall,
}

/// The common subsequence with the highest score, within a band around the diagonal.
fn align(small: &[Item], large: &[Item], score: impl Fn(Item, Item) -> Option<u32>) -> Vec<Option<usize>> {
    let reach = (small.len().abs_diff(large.len()) + SLACK).min(MOST_CELLS / 2 / large.len().max(1)).max(1);
    let width = 2 * reach + 1;
    // Row `i` has taken `i` of the large run. Its cells have taken from `first(i)` of the small one on.
    let first = |row: usize| (row * small.len() / large.len().max(1)).saturating_sub(reach);
    let last = |row: usize| (first(row) + width - 1).min(small.len());
    let mut moves = vec![Move::SkipLarge; (large.len() + 1) * width];
    let mut above = vec![0; width];
    for row in 1..=large.len() {
        let (start, start_above, end_above) = (first(row), first(row - 1), last(row - 1));
        // Beyond the band, a row has the score of its last cell.
        let from_above = |column: usize| above[column.min(end_above) - start_above];
        let mut scores = vec![0; width];
        for column in start..=last(row) {
            let mut best = (from_above(column), Move::SkipLarge);
            if column > start && scores[column - start - 1] > best.0 {
                best = (scores[column - start - 1], Move::SkipSmall);
            }
            if column > start_above
                && let Some(gain) = score(small[column - 1], large[row - 1])
                && from_above(column - 1) + gain > best.0
            {
                best = (from_above(column - 1) + gain, Move::Pair);
            }
            (scores[column - start], moves[row * width + column - start]) = best;
        }
        above = scores;
    }

    let mut pairs = vec![None; large.len()];
    let (mut row, mut column) = (large.len(), small.len());
    while row > 0 {
        column = column.min(last(row));
        match moves[row * width + column - first(row)] {
            Move::Pair => {
                row -= 1;
                column -= 1;
                pairs[row] = Some(column);
            }
            Move::SkipLarge => row -= 1,
            Move::SkipSmall => column -= 1,
        }
    }
    pairs
}
