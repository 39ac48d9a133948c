//! Lines whose live memory keeps rising through a run.
//!
//! The run is cut into five equal parts. A stack grows if the least that it holds rises from each part to the next: a
//! healthy loop keeps returning to the same floor, however high its peaks are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::lifetimes::Lifetimes;
use crate::workload::{LineId, StackId, Stacks, Workload};

const PARTS: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Growth {
    pub line: LineId,
    /// The rise from the first part to the last.
    pub bytes: u64,
    /// How many steps that took.
    pub steps: usize,
}

/// First the innermost line that nearly all of the rise passes through, then the lines that allocate it.
pub fn growth(workload: &Workload) -> Vec<Growth> {
    let steps = &workload.steps;
    let stacks = &*workload.stacks;
    let mut lifetimes = Lifetimes::at_start(workload);
    let mut floors = Vec::new();
    let mut peak = 0;
    for part in 0..PARTS {
        let mut least = lifetimes.by_stack.clone();
        for step in &steps[steps.len() * part / PARTS..steps.len() * (part + 1) / PARTS] {
            lifetimes.follow(step, |stack, bytes| least[stack.index()] = least[stack.index()].min(bytes));
            peak = peak.max(lifetimes.total);
        }
        floors.push(least);
    }
    let grows =
        |&stack: &usize| stacks.blame(StackId::new(stack)).is_some() && floors.is_sorted_by(|a, b| a[stack] < b[stack]);
    let rise = |stack: usize| (StackId::new(stack), floors[PARTS - 1][stack] - floors[0][stack]);
    let mut rises: Vec<_> = (0..stacks.count()).filter(grows).map(rise).collect();
    rises.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let total: u128 = rises.iter().map(|(_, bytes)| bytes).sum();
    if total == 0 || total * 100 < peak {
        return Vec::new();
    }

    let mut through: BTreeMap<LineId, u128> = BTreeMap::new();
    let mut own: BTreeMap<LineId, u128> = BTreeMap::new();
    for &(stack, bytes) in &rises {
        // A line that recurs in a stack counts once.
        for line in path(stacks, stack).collect::<BTreeSet<_>>() {
            *through.entry(line).or_default() += bytes;
        }
        if let Some(line) = stacks.blame(stack) {
            *own.entry(line).or_default() += bytes;
        }
    }
    let shared = rises.iter().flat_map(|&(stack, _)| path(stacks, stack)).find(|line| through[line] * 10 >= total * 9);
    let mut lines: Vec<_> = own.into_iter().filter(|&(line, _)| Some(line) != shared).collect();
    lines.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let lines = shared.map(|line| (line, through[&line])).into_iter().chain(lines);
    lines
        .map(|(line, bytes)| Growth {
            line,
            bytes: bytes.try_into().unwrap_or(u64::MAX),
            steps: steps.len() * (PARTS - 1) / PARTS,
        })
        .collect()
}

/// The user's lines in a stack, innermost first.
fn path(stacks: &Stacks, stack: StackId) -> impl Iterator<Item = LineId> {
    stacks.blame(stack).into_iter().chain(stacks.callers(stack))
}
