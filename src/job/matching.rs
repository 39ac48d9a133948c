//! Pairs the allocations of two runs of one job, which differ in a knob such as the batch.
//!
//! The program may have been edited in between, or run by another Python. So as in `diff`, an allocation is known by the
//! function that made it, and its line only as far as that can be followed.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::counterparts;
use super::places::{self, JobPlace, StackPlace};
use crate::workload::{Allocations, FrameKind, LineId, SourceLine, StackId, Stacks, Workload};

/// The alignment fills at most this many cells, which bounds its time and memory.
const MAX_CELLS: usize = 60_000_000;
/// How far it strays from the diagonal, beyond the difference in length.
const SLACK: usize = 64;
/// A size follows a power of the knob if it is this near to it. `length - 1` is near enough to `length`.
const TOLERANCE: f64 = 0.03;
/// With fewer allocations that last, the libraries' workspaces would decide whether two models are one.
const MIN_LASTING: usize = 9;

#[derive(Debug, thiserror::Error)]
pub enum RunMismatch {
    #[error("these are not runs of the same job: only {0}% of their allocations come from the same places")]
    Unrelated(usize),
    #[error("these are not runs of the same job: what lives throughout, such as the weights, has other sizes")]
    OtherModel,
    #[error("no allocation is larger at the larger value, so the knob does not seem to reach the job")]
    NothingGrows,
    #[error("the run at the larger value has the smaller allocations; are the values the right way round?")]
    Reversed,
}

/// An allocation, in terms that hold across both runs.
#[derive(Clone, Copy)]
struct AllocationKey {
    /// Numbers its function and its place in the job. 0 is for those with no stack.
    origin: usize,
    /// Of its site, as the larger run has it.
    line: Option<LineId>,
    size: u64,
}

/// For each row of the larger run, the size of its counterpart in the smaller. `ratio` is that of the knob's values.
pub fn counterpart_sizes(runs: [(&Workload, &Allocations); 2], ratio: f64) -> Result<Vec<Option<u64>>, RunMismatch> {
    let [(small_run, small_table), (large_run, large_table)] = runs;
    let moved = counterparts(&small_run.stacks, &large_run.stacks);
    let mut origins = HashMap::from([((None, JobPlace::Blank), 0)]);
    let small = keys(runs[0], &large_run.stacks, &mut origins, |line| moved.get(&line).copied());
    let large = keys(runs[1], &small_run.stacks, &mut origins, Some);

    let mut sizes = vec![None; large.len()];
    let mut is_paired = vec![false; small.len()];
    for (small_rows, large_rows) in ordered(small_table).iter().zip(&ordered(large_table)) {
        let picked = |all: &[AllocationKey], rows: &[usize]| Vec::from_iter(rows.iter().map(|&index| all[index]));
        for (&index, pair) in
            large_rows.iter().zip(pair(&picked(&small, small_rows), &picked(&large, large_rows), ratio))
        {
            let Some(pair) = pair else { continue };
            sizes[index] = Some(small[small_rows[pair]].size);
            is_paired[small_rows[pair]] = true;
        }
    }
    // The order of the blocks that are older than a trace is that of their addresses, so those that stay go by size alone.
    let mut unpaired = BTreeMap::<u64, usize>::new();
    for (row, _) in small_table.rows.iter().zip(is_paired).filter(|(row, is_paired)| row.is_never_freed() && !is_paired)
    {
        *unpaired.entry(row.size).or_default() += 1;
    }
    for power in 0..=2 {
        for (row, size) in
            large_table.rows.iter().zip(&mut sizes).filter(|(row, size)| row.is_never_freed() && size.is_none())
        {
            let wanted = (row.size as f64 / ratio.powi(power)).round() as u64;
            if let Some(count @ 1..) = unpaired.get_mut(&wanted) {
                *count -= 1;
                *size = Some(wanted);
            }
        }
    }
    check_same_job(&small, &large, &sizes, ratio)?;
    check_same_model(runs[1], &sizes, ratio)?;
    check_growth(&large, &sizes)?;
    Ok(sizes)
}

/// A file's name and a function in it, and a place.
type Origins<'a> = HashMap<(Option<(&'a str, &'a str)>, JobPlace), usize>;

/// The name of a file or a function that the `other` run lacks is left out, since it may have been renamed.
fn keys<'a>(
    (workload, table): (&'a Workload, &Allocations),
    other: &Stacks,
    origins: &mut Origins<'a>,
    moved: impl Fn(LineId) -> Option<LineId>,
) -> Vec<AllocationKey> {
    let stacks = &*workload.stacks;
    let frames = (0..other.count()).flat_map(|stack| other.frames(StackId::new(stack)));
    let names: HashSet<&str> =
        frames.map(|frame| frame.function).chain(other.lines().map(SourceLine::file_name)).collect();
    let shared = |name: &'a str| if names.contains(name) { name } else { "" };
    let mut by_stack = Vec::new();
    for (stack, StackPlace { place, .. }) in (0..).map(StackId::new).zip(places::of_stacks(stacks)) {
        // Generated code is named after its shapes, and only some Pythons give a comprehension a frame.
        let frame =
            stacks.frames(stack).find(|frame| frame.owner >= FrameKind::Library && !frame.function.ends_with("comp>"));
        let function = frame.map(|frame| (shared(stacks.line(frame.line).file_name()), shared(frame.function)));
        let next = origins.len();
        let origin = *origins.entry((function, place)).or_insert(next);
        by_stack.push(AllocationKey { origin, line: stacks.site(stack).and_then(|site| moved(site.line)), size: 0 });
    }
    table.rows.iter().map(|row| AllocationKey { size: row.size, ..by_stack[row.stack.index()] }).collect()
}

/// The older rows that are freed, in that order, and the trace's own.
fn ordered(table: &Allocations) -> [Vec<usize>; 2] {
    let older = table.first_from(0);
    let mut freed: Vec<usize> = (0..older).filter(|&index| !table.rows[index].is_never_freed()).collect();
    freed.sort_by_key(|&index| table.rows[index].end());
    [freed, (older..table.rows.len()).collect()]
}

/// Two scripts may have the same lines. What lives through most of a run, such as its weights, must have the same sizes too.
fn check_same_model(
    (workload, table): (&Workload, &Allocations),
    sizes: &[Option<u64>],
    ratio: f64,
) -> Result<(), RunMismatch> {
    let steps = workload.steps.len() as u32;
    let lasting =
        table.rows.iter().zip(sizes).filter(|(row, _)| row.live().end.min(steps) > row.live().start + steps / 2);
    let follows = lasting.clone().filter(|(row, size)| size.is_some_and(|size| power(size, row.size, ratio).is_some()));
    let (matched, all) = (follows.count(), lasting.count());
    if all >= MIN_LASTING && 3 * matched < all { Err(RunMismatch::OtherModel) } else { Ok(()) }
}

/// Most allocations must be from a line that both runs have, or else have a counterpart whose size follows the knob.
fn check_same_job(
    small: &[AllocationKey],
    large: &[AllocationKey],
    sizes: &[Option<u64>],
    ratio: f64,
) -> Result<(), RunMismatch> {
    let lines: HashSet<_> = small.iter().map(|each| (each.origin, each.line)).collect();
    // Those with no stack all look alike, so they count only in a file that has no others.
    let has_stacks = large.iter().any(|each| each.origin > 0);
    let (mut telling, mut shared) = (0, 0);
    for (each, size) in large.iter().zip(sizes).filter(|(each, _)| each.origin > 0 || !has_stacks) {
        let follows = size.is_some_and(|size| power(size, each.size, ratio).is_some());
        telling += 1;
        shared += usize::from(follows || lines.contains(&(each.origin, each.line)));
    }
    if shared * 2 > telling { Ok(()) } else { Err(RunMismatch::Unrelated(100 * shared / telling.max(1))) }
}

fn check_growth(large: &[AllocationKey], sizes: &[Option<u64>]) -> Result<(), RunMismatch> {
    let (mut grown, mut shrunk) = (0u128, 0u128);
    for (each, before) in large.iter().zip(sizes) {
        let before = before.unwrap_or(each.size);
        grown += u128::from(each.size.saturating_sub(before));
        shrunk += u128::from(before.saturating_sub(each.size));
    }
    match (grown, shrunk) {
        (0, 0) => Err(RunMismatch::NothingGrows),
        _ if shrunk > grown => Err(RunMismatch::Reversed),
        _ => Ok(()),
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

/// For each of `large`, the index of its counterpart in `small`. Both keep their order.
fn pair(small: &[AllocationKey], large: &[AllocationKey], ratio: f64) -> Vec<Option<usize>> {
    let place = |each: &AllocationKey| (each.origin, each.line);
    if small.iter().any(|each| each.origin > 0) && small.iter().map(place).eq(large.iter().map(place)) {
        return (0..large.len()).map(Some).collect();
    }
    let score = |a: AllocationKey, b: AllocationKey| {
        let power = (a.origin == b.origin).then(|| power(a.size, b.size, ratio))?;
        // The backward pass has no stacks, so only its sizes tell a request from the scratch beside it.
        let by_size = match power {
            Some(power) if (a.size as f64 * ratio.powi(power) - b.size as f64).abs() >= 0.5 => 3,
            // Where a square is one of two readings, it is the less likely, and the costlier if it is wrong.
            Some(2) => 5,
            Some(_) => 6,
            None => (a.line == b.line).then_some(1)?,
        };
        Some(if a.line == b.line { 2 * by_size } else { by_size })
    };
    align(small, large, score)
}

#[derive(Clone, Copy, PartialEq)]
enum AlignmentMove {
    Pair,
    SkipLarge,
    SkipSmall,
}

/// The common subsequence with the highest score, within a band around the diagonal.
fn align(
    small: &[AllocationKey],
    large: &[AllocationKey],
    score: impl Fn(AllocationKey, AllocationKey) -> Option<u32>,
) -> Vec<Option<usize>> {
    let reach = (small.len().abs_diff(large.len()) + SLACK).min(MAX_CELLS / 2 / large.len().max(1)).max(1);
    let width = 2 * reach + 1;
    // Row `i` has taken `i` of the large run. Its cells have taken from `first(i)` of the small one on.
    let first = |row: usize| (row * small.len() / large.len().max(1)).saturating_sub(reach);
    let last = |row: usize| (first(row) + width - 1).min(small.len());
    let mut moves = vec![AlignmentMove::SkipLarge; (large.len() + 1) * width];
    let mut above = vec![0; width];
    for row in 1..=large.len() {
        let (start, start_above, end_above) = (first(row), first(row - 1), last(row - 1));
        // Beyond the band, a row has the score of its last cell.
        let from_above = |column: usize| above[column.min(end_above) - start_above];
        let mut scores = vec![0; width];
        for column in start..=last(row) {
            let mut best = (from_above(column), AlignmentMove::SkipLarge);
            if column > start && scores[column - start - 1] > best.0 {
                best = (scores[column - start - 1], AlignmentMove::SkipSmall);
            }
            if column > start_above
                && let Some(gain) = score(small[column - 1], large[row - 1])
                && from_above(column - 1) + gain > best.0
            {
                best = (from_above(column - 1) + gain, AlignmentMove::Pair);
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
            AlignmentMove::Pair => {
                row -= 1;
                column -= 1;
                pairs[row] = Some(column);
            }
            AlignmentMove::SkipLarge => row -= 1,
            AlignmentMove::SkipSmall => column -= 1,
        }
    }
    pairs
}
