//! Lines whose live memory keeps rising through a run.
//!
//! A stack grows if the least that it holds rises from each iteration to the next, up to the end: a healthy loop keeps
//! returning to the same floor, however high its peaks are. A run that is not recognised as a job is cut into fifths.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::job::{Job, PhaseKind};
use crate::workload::{AllocationChange, LineId, LiveInfo, Role, StackId, Stacks, Workload, scan};

const FIFTHS: usize = 5;
/// A long run is looked at twice: its last iterations one by one, and all of them in this many parts.
const MAX_PARTS: usize = 32;
/// With inputs of varying size, a floor can rise a few times by chance. This many rises are not chance.
const STEADY_RISES: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Growth {
    pub line: LineId,
    pub bytes: u64,
    /// How many steps that rise took.
    pub steps: usize,
    /// And how many iterations, if there are any.
    pub iterations: Option<usize>,
}

struct StackGrowth {
    stack: StackId,
    bytes: u128,
    /// How many parts it took.
    parts: usize,
}

/// First the innermost line that nearly all of the rise passes through, then the lines that allocate it.
pub fn growth(workload: &Workload, job: &Job) -> Vec<Growth> {
    // What is freed after the last request is the program's end, or its unwinding.
    let end = workload.steps.iter().rposition(|step| step.request().is_some()).map_or(0, |last| last + 1);
    match workload.evidence.live().filter(|live| !live.gaps.is_empty()) {
        Some(live) => across_gaps(workload, job, live, end),
        None => without_gaps(workload, job, end),
    }
}

/// A slow leak shows over all of the time, and a recent one in the iterations since the last gap.
fn across_gaps(workload: &Workload, job: &Job, live: &LiveInfo, end: usize) -> Vec<Growth> {
    let (Some(first), Some(last)) = (live.time_at(0), live.time_at(end)) else { return Vec::new() };
    let cut = |part: usize| live.position_at(first + (last - first) * part as f64 / FIFTHS as f64).min(end);
    let is_loading = end > 0 && job.role_at(end - 1) == Role::Weights;
    let overall =
        if is_loading { Vec::new() } else { over(workload, &Vec::from_iter((0..FIFTHS).map(cut)), end, None) };
    let mut starts = job.iteration_starts();
    starts.retain(|&start| live.gaps.last().is_none_or(|gap| gap.end < start));
    larger(overall, by_iterations(workload, &starts, end))
}

fn without_gaps(workload: &Workload, job: &Job, end: usize) -> Vec<Growth> {
    if job.phases.iter().all(|phase| phase.kind == PhaseKind::Setup) {
        // A model that is being loaded grows by design.
        let is_loading = end > 0 && job.role_at(end - 1) == Role::Weights;
        let cuts: Vec<usize> = (0..FIFTHS).map(|part| end * part / FIFTHS).collect();
        return if is_loading { Vec::new() } else { over(workload, &cuts, end, None) };
    }
    by_iterations(workload, &job.iteration_starts(), end)
}

fn by_iterations(workload: &Workload, starts: &[usize], end: usize) -> Vec<Growth> {
    let latest = over(workload, &starts[starts.len().saturating_sub(MAX_PARTS)..], end, Some(1));
    if starts.len() <= MAX_PARTS {
        return latest;
    }
    let stride = starts.len().div_ceil(MAX_PARTS);
    let cuts: Vec<usize> = starts.iter().copied().skip(starts.len() % stride).step_by(stride).collect();
    larger(over(workload, &cuts, end, Some(stride)), latest)
}

fn larger(one: Vec<Growth>, other: Vec<Growth>) -> Vec<Growth> {
    let bytes = |growth: &[Growth]| growth.first().map(|first| first.bytes);
    if bytes(&one) >= bytes(&other) { one } else { other }
}

/// Each part starts at one of `cuts`, and has `stride` iterations.
fn over(workload: &Workload, cuts: &[usize], end: usize, stride: Option<usize>) -> Vec<Growth> {
    if cuts.len() < 3 || workload.stacks.is_empty() {
        return Vec::new();
    }
    let (floors, peak) = floors(workload, cuts, end);
    let stacks = &*workload.stacks;
    let named = (0..stacks.count()).map(StackId::new).filter(|&stack| stacks.blame(stack).is_some());
    let mut rises: Vec<StackGrowth> = named.filter_map(|stack| rise(stack, &floors, stride.is_some())).collect();
    rises.sort_by_key(|rise| Reverse(rise.bytes));
    let total: u128 = rises.iter().map(|rise| rise.bytes).sum();
    if total == 0 || total * 100 < peak {
        return Vec::new();
    }
    let parts = rises[0].parts;
    let growth = |(line, bytes): (LineId, u128)| Growth {
        line,
        bytes: bytes.try_into().unwrap_or(u64::MAX),
        steps: cuts[cuts.len() - 1] - cuts[cuts.len() - 1 - parts],
        iterations: stride.map(|stride| stride * parts),
    };
    lines(&rises, total, stacks).into_iter().map(growth).collect()
}

/// For each part, the least that each stack holds in it. Also the most that is live in all, up to step `end`.
fn floors(workload: &Workload, cuts: &[usize], end: usize) -> (Vec<Vec<u128>>, u128) {
    let mut by_stack = vec![0; workload.stacks.count()];
    let (mut total, mut peak) = (0, 0);
    let mut floors: Vec<Vec<u128>> = Vec::new();
    scan(workload, |position, change| {
        while cuts.get(floors.len()).is_some_and(|&cut| cut < position as usize) {
            floors.push(by_stack.clone());
        }
        match change {
            _ if position as usize > end => {}
            AllocationChange::Alloc(row) if !row.live().is_empty() => {
                by_stack[row.stack.index()] += u128::from(row.size);
                total += u128::from(row.size);
                peak = peak.max(total);
            }
            AllocationChange::Free(freed) => {
                let stack = freed.stack.index();
                by_stack[stack] -= u128::from(freed.size);
                total -= u128::from(freed.size);
                if let Some(least) = floors.last_mut() {
                    least[stack] = least[stack].min(by_stack[stack]);
                }
            }
            AllocationChange::Alloc(_) | AllocationChange::Complete(..) | AllocationChange::Call(_) => {}
        }
    });
    floors.resize(cuts.len(), by_stack);
    (floors, peak)
}

/// How far a stack's floor has risen without a pause, up to the end.
fn rise(stack: StackId, floors: &[Vec<u128>], by_iterations: bool) -> Option<StackGrowth> {
    let floor = |back: usize| floors[floors.len() - 1 - back][stack.index()];
    let parts = (1..floors.len()).take_while(|&back| floor(back) < floor(back - 1)).count();
    let grows = if by_iterations {
        // Something that is replaced each time does not pile up so.
        parts >= STEADY_RISES || parts >= 2 && floor(0) * 10 >= floor(parts - 1) * 19
    } else {
        parts == floors.len() - 1
    };
    if !grows {
        return None;
    }
    // A cache that is filled at once and then creeps has grown only by the creeping.
    let starts_with_leap = by_iterations && floor(parts - 1) - floor(parts) > 2 * (floor(0) - floor(parts - 1));
    let parts = parts - usize::from(starts_with_leap);
    Some(StackGrowth { stack, bytes: floor(0) - floor(parts), parts })
}

fn lines(rises: &[StackGrowth], total: u128, stacks: &Stacks) -> Vec<(LineId, u128)> {
    let mut through: BTreeMap<LineId, u128> = BTreeMap::new();
    let mut own: BTreeMap<LineId, u128> = BTreeMap::new();
    for &StackGrowth { stack, bytes, .. } in rises {
        // A line that recurs in a stack counts once.
        for line in stacks.user_lines(stack).collect::<BTreeSet<_>>() {
            *through.entry(line).or_default() += bytes;
        }
        if let Some(line) = stacks.blame(stack) {
            *own.entry(line).or_default() += bytes;
        }
    }
    let shared =
        rises.iter().flat_map(|rise| stacks.user_lines(rise.stack)).find(|line| through[line] * 10 >= total * 9);
    let mut lines: Vec<_> = own.into_iter().filter(|&(line, _)| Some(line) != shared).collect();
    lines.sort_by_key(|&(_, bytes)| Reverse(bytes));
    shared.map(|line| (line, through[&line])).into_iter().chain(lines).collect()
}
