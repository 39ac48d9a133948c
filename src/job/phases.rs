//! Cuts a trace into set-up, forward, backward and optimizer phases, and groups those into iterations.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde::Serialize;

use super::lives::{Life, Lives};
use super::places::Place;
use crate::workload::{StackId, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PhaseKind {
    Setup,
    Forward,
    Backward,
    Optimizer,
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

/// A stretch of requests, as indices of the trace's own lives.
struct PhaseLives {
    kind: PhaseKind,
    lives: Range<usize>,
}

/// None, unless the trace loads a model or runs one.
pub fn find(workload: &Workload, lives: &Lives, places: &[Place]) -> Vec<Phase> {
    let own = lives.own();
    // A stackless request is the backward pass's only in a trace that has stacks.
    let trains = own.iter().any(|life| matches!(life.place, Place::Forward | Place::Backward | Place::Optimizer));
    if !trains && own.iter().all(|life| life.place != Place::Loading) {
        return Vec::new();
    }
    let mut runs = Vec::new();
    for run in runs_of(own, trains, workload.evidence.starts_in_mid_run(), places.len()) {
        match run.kind {
            PhaseKind::Forward => runs.extend(passes(own, run.lives)),
            _ => runs.push(run),
        }
    }
    let runs = join_passes_of_one_backward(own, runs);
    number(own, &runs, workload.evidence.optimizer_steps(), workload.evidence.starts_in_mid_run())
}

fn runs_of(own: &[Life], trains: bool, in_mid_run: bool, stacks: usize) -> Vec<PhaseLives> {
    let first = own.iter().position(|life| match life.place {
        Place::Forward | Place::Recompute | Place::Backward => true,
        Place::Optimizer | Place::Blank => in_mid_run && trains,
        _ => false,
    });
    let Some(first) = first else { return vec![PhaseLives { kind: PhaseKind::Setup, lives: 0..own.len() }] };
    let set_up = end_of_set_up(own, first, stacks);
    let mut runs = Vec::from_iter((set_up > 0).then_some(PhaseLives { kind: PhaseKind::Setup, lives: 0..set_up }));
    // Requests of no particular place wait here for the phase that they lead into.
    let mut waiting = set_up;
    let mut in_forward = vec![false; stacks];
    let mut add = |kind: PhaseKind, lives: Range<usize>| match runs.last_mut() {
        _ if lives.is_empty() => {}
        // After a failure, the program starts its pass again.
        Some(last) if last.kind == kind && !(kind == PhaseKind::Forward && own[lives.start - 1].has_failed) => {
            last.lives.end = lives.end
        }
        _ => runs.push(PhaseLives { kind, lives }),
    };
    let mut last_kind = PhaseKind::Forward;
    for (index, life) in own.iter().enumerate().skip(set_up) {
        let kind = match life.place {
            Place::Forward => PhaseKind::Forward,
            Place::Backward | Place::Recompute | Place::Blank => PhaseKind::Backward,
            Place::Optimizer | Place::OptimizerInit => PhaseKind::Optimizer,
            Place::Loading | Place::Buckets | Place::ZeroGrad | Place::Other => continue,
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
    let is_next_pass = own[waiting..].last().is_some_and(|life| life.has_failed && in_forward[life.stack.index()]);
    add(if is_next_pass { PhaseKind::Forward } else { last_kind }, waiting..own.len());
    join_steps_inside_backward(runs)
}

/// The first iteration starts with its inputs: what is made just before it, and made again later or soon freed.
fn end_of_set_up(own: &[Life], first: usize, stacks: usize) -> usize {
    let mut recurs = vec![false; stacks];
    for life in &own[first..] {
        recurs[life.stack.index()] = true;
    }
    let is_input = |life: &Life| {
        let is_used_up = life.end().is_some_and(|end| end > own[first].start()) && life.freed_in == Place::Blank;
        life.place == Place::Other && (recurs[life.stack.index()] || is_used_up)
    };
    own[..first].iter().rposition(|life| !is_input(life)).map_or(0, |last| last + 1)
}

/// An optimizer that steps from the hooks of gradients is part of the backward pass.
fn join_steps_inside_backward(runs: Vec<PhaseLives>) -> Vec<PhaseLives> {
    let mut joined: Vec<PhaseLives> = Vec::new();
    for run in runs {
        if let [.., backward, step] = &mut joined[..]
            && [backward.kind, step.kind, run.kind] == [PhaseKind::Backward, PhaseKind::Optimizer, PhaseKind::Backward]
        {
            backward.lives.end = run.lives.end;
            joined.pop();
        } else {
            joined.push(run);
        }
    }
    joined
}

/// Splits forward requests where the model is entered by the same stack again.
fn passes(own: &[Life], range: Range<usize>) -> Vec<PhaseLives> {
    let mut cuts = vec![range.start];
    // The stacks by which the model was entered since the last cut, and where each such pass began.
    let mut entries = HashMap::<StackId, usize>::new();
    let mut pass = PassSoFar::default();
    let mut last: Option<usize> = None;
    for index in range.clone().filter(|&index| own[index].place == Place::Forward) {
        let stack = own[index].stack;
        let start = last.map_or(range.start, |last| last + 1);
        let has_left = last.is_none_or(|last| start < index || frees_outside(own, last, index));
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
    cuts.windows(2).map(|ends| PhaseLives { kind: PhaseKind::Forward, lives: ends[0]..ends[1] }).collect()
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
fn frees_outside(own: &[Life], last: usize, next: usize) -> bool {
    own[last].freed_in == Place::Other && own[last].end() < Some(own[next].start())
}

/// A model that is called in a loop, for one backward pass, makes one forward phase.
fn join_passes_of_one_backward(own: &[Life], runs: Vec<PhaseLives>) -> Vec<PhaseLives> {
    let mut joined: Vec<PhaseLives> = Vec::new();
    for run in runs {
        let steps = own[run.lives.start].start()..own.get(run.lives.end).map_or(usize::MAX, Life::start);
        while run.kind == PhaseKind::Backward
            && let [.., earlier, later] = &mut joined[..]
            && earlier.kind == PhaseKind::Forward
            && later.kind == PhaseKind::Forward
            && is_mostly_freed(&own[earlier.lives.clone()], own[later.lives.end - 1].start(), &steps)
        {
            earlier.lives.end = later.lives.end;
            joined.pop();
        }
        joined.push(run);
    }
    joined
}

/// Whether most bytes of those that reach step `from` are freed within `steps`.
fn is_mostly_freed(lives: &[Life], from: usize, steps: &Range<usize>) -> bool {
    let (mut kept, mut freed) = (0u128, 0u128);
    for life in lives.iter().filter(|life| life.reaches(from)) {
        if life.end().is_some_and(|end| steps.contains(&end)) {
            freed += u128::from(life.size);
        } else {
            kept += u128::from(life.size);
        }
    }
    freed > kept
}

/// Gradients can be summed over several passes, so a backward pass ends an iteration only on a sign of a step.
fn number(own: &[Life], runs: &[PhaseLives], noted_steps: usize, in_mid_run: bool) -> Vec<Phase> {
    let step_of = |index: usize| own.get(index).map_or(usize::MAX, Life::start);
    let backwards: Vec<&PhaseLives> = runs.iter().filter(|run| run.kind == PhaseKind::Backward).collect();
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
                let next = backwards.get(seen).map_or(usize::MAX, |next| step_of(next.lives.start));
                let ended = step_of(first.lives.end - 1);
                let has_failed = own[backwards[seen - 1].lives.end - 1].has_failed;
                has_failed || drops_gradients(&own[first.lives.clone()], ended, next)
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
        let start = if phases.is_empty() { 0 } else { step_of(run.lives.start) };
        phases.push(Phase { kind: run.kind, start, iteration: (run.kind != PhaseKind::Setup).then_some(iteration) });
    }
    phases
}

/// Whether the gradients that a backward pass leaves at step `ended` are gone by step `next`.
fn drops_gradients(lives: &[Life], ended: usize, next: usize) -> bool {
    let (mut dropped, mut kept) = (0u128, 0u128);
    let (mut count, mut kept_count) = (0, 0);
    for life in lives.iter().filter(|life| life.reaches(ended)) {
        count += 1;
        if life.end().is_none_or(|end| end >= next) {
            kept += u128::from(life.size);
            kept_count += 1;
        } else if life.freed_in != Place::Blank {
            // What the pass's own thread frees was a temporary.
            dropped += u128::from(life.size);
        }
    }
    // A file may not say where any free was made.
    dropped > kept || kept_count * 4 < count
}
