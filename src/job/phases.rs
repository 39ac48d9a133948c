//! Cuts a trace into set-up, forward, backward and optimizer phases, and groups those into iterations.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde::Serialize;

use super::places::JobPlace;
use super::trace::JobTrace;
use crate::workload::{Allocation, StackId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PhaseKind {
    Setup,
    Forward,
    Backward,
    Optimizer,
}

impl PhaseKind {
    pub const ALL: [Self; 4] = [Self::Setup, Self::Forward, Self::Backward, Self::Optimizer];

    /// In a query.
    pub fn name(self) -> &'static str {
        match self {
            Self::Setup => "setup",
            Self::Forward => "forward",
            Self::Backward => "backward",
            Self::Optimizer => "optimizer",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Phase {
    pub kind: PhaseKind,
    /// Its first step. It lasts until the next phase's.
    pub start: usize,
    /// From 0. Set-up is in none.
    pub iteration: Option<usize>,
}

pub fn index_at(phases: &[Phase], step: usize) -> Option<usize> {
    phases.partition_point(|phase| phase.start <= step).checked_sub(1)
}

/// A run of requests, as indices of the trace's own rows.
struct PhaseRows {
    kind: PhaseKind,
    rows: Range<usize>,
}

/// None, unless the trace loads a model or runs one.
pub fn find(trace: &JobTrace) -> Vec<Phase> {
    let own = trace.own();
    // A stackless request is the backward pass's only in a trace that has stacks.
    let trains =
        own.iter().any(|row| matches!(trace.place(row), JobPlace::Forward | JobPlace::Backward | JobPlace::Optimizer));
    if !trains && own.iter().all(|row| trace.place(row) != JobPlace::Loading) {
        return Vec::new();
    }
    let mut runs = Vec::new();
    for run in runs_of(trace, trains) {
        match run.kind {
            PhaseKind::Forward => runs.extend(passes(trace, run.rows)),
            _ => runs.push(run),
        }
    }
    let runs = join_passes_of_one_backward(trace, runs);
    number(trace, &runs)
}

fn runs_of(trace: &JobTrace, trains: bool) -> Vec<PhaseRows> {
    let (own, in_mid_run) = (trace.own(), trace.workload.evidence.starts_in_mid_run());
    let first = own.iter().position(|row| match trace.place(row) {
        JobPlace::Forward | JobPlace::Recompute | JobPlace::Backward => true,
        JobPlace::Optimizer | JobPlace::Blank => in_mid_run && trains,
        _ => false,
    });
    let Some(first) = first else { return vec![PhaseRows { kind: PhaseKind::Setup, rows: 0..own.len() }] };
    let set_up = end_of_set_up(trace, first);
    let mut runs = Vec::from_iter((set_up > 0).then_some(PhaseRows { kind: PhaseKind::Setup, rows: 0..set_up }));
    // Requests of no particular place wait here for the phase that they lead into.
    let mut waiting = set_up;
    let mut in_forward = vec![false; trace.places.len()];
    let mut add = |kind: PhaseKind, rows: Range<usize>| match runs.last_mut() {
        _ if rows.is_empty() => {}
        // After a failure, the program starts its pass again.
        Some(last) if last.kind == kind && !(kind == PhaseKind::Forward && own[rows.start - 1].has_failed()) => {
            last.rows.end = rows.end
        }
        _ => runs.push(PhaseRows { kind, rows }),
    };
    let mut last_kind = PhaseKind::Forward;
    for (index, row) in own.iter().enumerate().skip(set_up) {
        let kind = match trace.place(row) {
            JobPlace::Forward => PhaseKind::Forward,
            JobPlace::Backward | JobPlace::Recompute | JobPlace::Blank => PhaseKind::Backward,
            JobPlace::Optimizer | JobPlace::OptimizerInit => PhaseKind::Optimizer,
            JobPlace::Loading | JobPlace::Buckets | JobPlace::ZeroGrad | JobPlace::Other => continue,
        };
        let before =
            if kind == PhaseKind::Optimizer && last_kind != PhaseKind::Forward { kind } else { PhaseKind::Forward };
        for earlier in &own[waiting..index] {
            in_forward[earlier.stack.index()] |= before == PhaseKind::Forward;
        }
        add(before, waiting..index);
        add(kind, index..index + 1);
        waiting = index + 1;
        last_kind = kind;
    }
    // At the end they lead nowhere, unless they have led into a forward pass before.
    let is_next_pass = own[waiting..].last().is_some_and(|row| row.has_failed() && in_forward[row.stack.index()]);
    add(if is_next_pass { PhaseKind::Forward } else { last_kind }, waiting..own.len());
    join_steps_inside_backward(runs)
}

/// The first iteration starts with its inputs: what is made just before it, and made again later or soon freed.
fn end_of_set_up(trace: &JobTrace, first: usize) -> usize {
    let own = trace.own();
    let mut recurs = vec![false; trace.places.len()];
    for row in &own[first..] {
        recurs[row.stack.index()] = true;
    }
    let is_input = |row: &Allocation| {
        let is_used_up =
            row.end().is_some_and(|end| end > own[first].start()) && trace.freed_in(row) == JobPlace::Blank;
        trace.place(row) == JobPlace::Other && (recurs[row.stack.index()] || is_used_up)
    };
    let inputs_from = |first: usize| own[..first].iter().rposition(|row| !is_input(row)).map_or(0, |last| last + 1);
    if !matches!(trace.place(&own[first]), JobPlace::Backward | JobPlace::Blank) {
        return inputs_from(first);
    }
    // A forward pass with no `Module` has no frames of its own. It begins with the first block that the backward pass frees.
    let next = own[first..].iter().find(|row| !matches!(trace.place(row), JobPlace::Backward | JobPlace::Blank));
    let backward = own[first].start()..next.map_or(trace.horizon, Allocation::start);
    let is_saved = |row: &Allocation| {
        row.end().is_some_and(|end| backward.contains(&end))
            && matches!(trace.freed_in(row), JobPlace::Blank | JobPlace::Backward)
    };
    let loaded = own[..first].iter().rposition(|row| trace.place(row) != JobPlace::Other).map_or(0, |last| last + 1);
    let Some(saved) = (loaded..first).find(|&index| is_saved(&own[index])) else { return inputs_from(first) };
    // With what that line made on the way to it.
    let is_on_the_way = |row: &Allocation| !row.reaches(backward.start) || row.stack == own[saved].stack;
    inputs_from(own[..saved].iter().rposition(|row| !is_on_the_way(row)).map_or(0, |last| last + 1).max(loaded))
}

/// An optimizer that steps from the hooks of gradients is part of the backward pass.
fn join_steps_inside_backward(runs: Vec<PhaseRows>) -> Vec<PhaseRows> {
    let mut joined: Vec<PhaseRows> = Vec::new();
    for run in runs {
        if let [.., backward, step] = &mut joined[..]
            && [backward.kind, step.kind, run.kind] == [PhaseKind::Backward, PhaseKind::Optimizer, PhaseKind::Backward]
        {
            backward.rows.end = run.rows.end;
            joined.pop();
        } else {
            joined.push(run);
        }
    }
    joined
}

/// Splits forward requests where the model is entered by the same stack again.
fn passes(trace: &JobTrace, range: Range<usize>) -> Vec<PhaseRows> {
    let own = trace.own();
    let mut cuts = vec![range.start];
    // The stacks by which the model was entered since the last cut, and where each such pass began.
    let mut entries = HashMap::<StackId, usize>::new();
    let mut pass = PassSoFar::default();
    let mut last: Option<usize> = None;
    for index in range.clone().filter(|&index| trace.place(&own[index]) == JobPlace::Forward) {
        let stack = own[index].stack;
        let after_last = last.map_or(range.start, |last| last + 1);
        // A request that fails between two passes, as in a loss, ends the first.
        let start =
            (after_last..index).rfind(|&between| own[between].has_failed()).map_or(after_last, |failed| failed + 1);
        let has_left = last.is_none_or(|last| after_last < index || frees_outside(trace, &own[last], &own[index]));
        // With nothing in between, only a loop over layers that has run its course shows that the model has ended.
        let is_entry = has_left || pass.is_mostly_layers() && entries.contains_key(&stack);
        if is_entry && let Some(earlier) = entries.insert(stack, start) {
            if earlier > cuts[cuts.len() - 1] {
                cuts.push(earlier);
            }
            cuts.push(start);
            entries = HashMap::from([(stack, start)]);
            pass = PassSoFar::default();
        }
        // One line can make several requests in a row.
        if last.is_none_or(|last| own[last].stack != stack) || is_entry {
            pass.add(stack, entries.contains_key(&stack) && !is_entry);
        }
        last = Some(index);
    }
    cuts.push(range.end);
    cuts.windows(2).map(|ends| PhaseRows { kind: PhaseKind::Forward, rows: ends[0]..ends[1] }).collect()
}

#[derive(Default)]
struct PassSoFar {
    stacks: HashSet<StackId>,
    visits: usize,
    /// Then the entry is itself in a layer, and its return says nothing.
    has_entry_in_loop: bool,
}

impl PassSoFar {
    fn add(&mut self, stack: StackId, repeats_entry: bool) {
        self.stacks.insert(stack);
        self.visits += 1;
        self.has_entry_in_loop |= repeats_entry;
    }

    fn is_mostly_layers(&self) -> bool {
        !self.has_entry_in_loop && self.visits >= 2 * self.stacks.len()
    }
}

/// Whether the result of the last request is dropped outside the model, before the next request.
fn frees_outside(trace: &JobTrace, last: &Allocation, next: &Allocation) -> bool {
    last.end() < Some(next.start()) && trace.freed_in(last) == JobPlace::Other
}

/// A model that is called in a loop, for one backward pass, makes one forward phase.
fn join_passes_of_one_backward(trace: &JobTrace, runs: Vec<PhaseRows>) -> Vec<PhaseRows> {
    let own = trace.own();
    let mut joined: Vec<PhaseRows> = Vec::new();
    for run in runs {
        let steps = own[run.rows.start].start()..own.get(run.rows.end).map_or(usize::MAX, Allocation::start);
        while run.kind == PhaseKind::Backward
            && let Some(earlier) = earlier_part(trace, &joined, &steps)
        {
            joined[earlier].rows.end = run.rows.start;
            joined.truncate(earlier + 1);
        }
        joined.push(run);
    }
    joined
}

/// The index of a forward run before the last one, which the `backward` steps free. The chunks of a checkpointed loss keep
/// nothing to free, so those are looked past.
fn earlier_part(trace: &JobTrace, runs: &[PhaseRows], backward: &Range<usize>) -> Option<usize> {
    let own = trace.own();
    let (last, before) = runs.split_last().filter(|(last, _)| last.kind == PhaseKind::Forward)?;
    for (index, run) in before.iter().enumerate().rev().take_while(|(_, run)| run.kind == PhaseKind::Forward) {
        let rows = &own[run.rows.clone()];
        if is_mostly_freed(rows, own[last.rows.end - 1].start(), backward) {
            return Some(index);
        }
        let mut in_model = rows.iter().filter(|row| trace.place(row) == JobPlace::Forward);
        if !in_model.all(|row| trace.places[row.stack.index()].is_checkpointed) {
            break;
        }
    }
    None
}

/// Whether most bytes of those that reach step `from` are freed within `steps`.
fn is_mostly_freed(rows: &[Allocation], from: usize, steps: &Range<usize>) -> bool {
    let (mut kept, mut freed) = (0u128, 0u128);
    for row in rows.iter().filter(|row| row.reaches(from)) {
        if row.end().is_some_and(|end| steps.contains(&end)) {
            freed += u128::from(row.size);
        } else {
            kept += u128::from(row.size);
        }
    }
    freed > kept
}

/// Gradients can be summed over several passes, so a backward pass ends an iteration only on a sign of a step.
fn number(trace: &JobTrace, runs: &[PhaseRows]) -> Vec<Phase> {
    let (own, evidence) = (trace.own(), &trace.workload.evidence);
    let (noted_steps, in_mid_run) = (evidence.optimizer_steps(), evidence.starts_in_mid_run());
    let step_of = |index: usize| own.get(index).map_or(usize::MAX, Allocation::start);
    let backwards: Vec<&PhaseRows> = runs.iter().filter(|run| run.kind == PhaseKind::Backward).collect();
    let mut phases: Vec<Phase> = Vec::new();
    let mut iteration = 0;
    // Backward passes: those of the whole trace so far, and those of this iteration.
    let (mut seen, mut passes) = (0, 0);
    // How many make an iteration, for steps that leave no sign.
    let mut usual = (noted_steps > 0 && !in_mid_run).then(|| backwards.len().div_ceil(noted_steps).max(1));
    for run in runs {
        if run.kind == PhaseKind::Forward
            && let Some(previous) = phases.last().filter(|phase| phase.iteration.is_some())
        {
            let has_ended = previous.kind == PhaseKind::Backward && {
                let first = backwards[seen - passes];
                let next = backwards.get(seen).map_or(usize::MAX, |next| step_of(next.rows.start));
                let ended = step_of(first.rows.end - 1);
                let has_failed = own[backwards[seen - 1].rows.end - 1].has_failed();
                has_failed || drops_gradients(trace, &own[first.rows.clone()], ended, next)
            };
            let has_sign = previous.kind != PhaseKind::Backward || has_ended;
            if has_sign && passes > 0 && (iteration > 0 || !in_mid_run) {
                usual = Some(passes);
            }
            if has_sign || usual == Some(passes) {
                iteration += 1;
                passes = 0;
            }
        }
        if run.kind == PhaseKind::Backward {
            seen += 1;
            passes += 1;
        }
        let start = if phases.is_empty() { 0 } else { step_of(run.rows.start) };
        phases.push(Phase { kind: run.kind, start, iteration: (run.kind != PhaseKind::Setup).then_some(iteration) });
    }
    phases
}

/// Whether the gradients that a backward pass leaves at step `ended` are gone by step `next`.
fn drops_gradients(trace: &JobTrace, rows: &[Allocation], ended: usize, next: usize) -> bool {
    let (mut dropped, mut kept) = (0u128, 0u128);
    let (mut count, mut kept_count) = (0, 0);
    for row in rows.iter().filter(|row| row.reaches(ended)) {
        count += 1;
        if row.end().is_none_or(|end| end >= next) {
            kept += u128::from(row.size);
            kept_count += 1;
        } else if trace.freed_in(row) != JobPlace::Blank {
            // What the pass's own thread frees was a temporary.
            dropped += u128::from(row.size);
        }
    }
    // A file may not say where any free was made.
    dropped > kept || kept_count * 4 < count
}
