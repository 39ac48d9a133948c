//! Gives each block its role: by where it was made and how long it lived, then by its size, and last by the census.

mod frozen;
mod sizes;
mod workspaces;

use std::collections::HashMap;

use super::phases::{Phase, PhaseKind, index_at};
use super::places::{JobPlace, StackHint};
use super::trace::JobTrace;
use crate::workload::{Allocation, FrameKind, Role, Workload};
use sizes::SizeCounts;

/// What a forward pass keeps for this many backward passes is no activation.
const BACKWARDS_OUTLIVED: usize = 3;
/// With gradients off, a stack that holds this many equal blocks at once is filling a cache, layer by layer.
const BLOCKS_OF_A_CACHE: usize = 3;

struct RoleAssigner<'a> {
    trace: &'a JobTrace<'a>,
    phases: &'a [Phase],
    /// One for each row.
    roles: Vec<Role>,
    /// By stack, the role of its latest block whose whole life was seen.
    usual: Vec<Option<Role>>,
    /// The gradients that each backward pass added, at the most of each size.
    gradients: SizeCounts,
}

/// One for each row.
pub fn assign(trace: &JobTrace, phases: &[Phase]) -> Vec<Role> {
    let mut assigner = RoleAssigner {
        trace,
        phases,
        roles: trace.table.rows.iter().map(|row| by_place_alone(trace.place(row))).collect(),
        usual: vec![None; trace.places.len()],
        gradients: SizeCounts::default(),
    };
    let mut unclear = Vec::new();
    for (index, phase) in phases.iter().enumerate() {
        let span = assigner.span(index);
        match phase.kind {
            PhaseKind::Setup => assigner.set_up(&span),
            PhaseKind::Forward | PhaseKind::Optimizer => assigner.kept_or_not(index, &span),
            PhaseKind::Backward if assigner.backward(&span) => {}
            PhaseKind::Backward => unclear.push(span),
        }
    }
    assigner.older_blocks();
    assigner.workspaces();
    assigner.kept_gradients(&unclear);
    assigner.match_with_gradients();
    assigner.older_workspaces();
    assigner.frozen_weights();
    assigner.gradients_by_size(&unclear);
    assigner.gradients_of_no_weight();
    assigner.long_lived_activations();
    for (row, role) in trace.table.rows.iter().zip(&mut assigner.roles) {
        if trace.hint(row) == Some(StackHint::Gathered) {
            *role = Role::Weights;
        }
    }
    apply_census(trace, &mut assigner.roles);
    assigner.roles
}

pub fn by_place_alone(place: JobPlace) -> Role {
    match place {
        JobPlace::Loading => Role::Weights,
        JobPlace::Buckets => Role::Gradients,
        JobPlace::OptimizerInit => Role::Optimizer,
        JobPlace::Forward | JobPlace::Recompute => Role::Activations,
        JobPlace::Backward | JobPlace::Optimizer | JobPlace::ZeroGrad | JobPlace::Other | JobPlace::Blank => {
            Role::Unknown
        }
    }
}

/// A phase, as far as it was seen.
struct PhaseSpan {
    rows: std::ops::Range<usize>,
    /// The step after its last.
    end: usize,
    /// Whether it ends at an OOM, so that what it would have kept is not known.
    is_cut: bool,
}

impl RoleAssigner<'_> {
    fn span(&self, index: usize) -> PhaseSpan {
        let end = self.phases.get(index + 1).map_or(self.trace.workload.steps.len(), |next| next.start);
        let rows = self.trace.table.first_from(self.phases[index].start)..self.trace.table.first_from(end);
        match self.trace.table.rows[rows.clone()].last() {
            Some(last) if last.has_failed() => PhaseSpan { rows, end: last.start(), is_cut: true },
            _ => PhaseSpan { end: self.next_pass(index, rows.end).unwrap_or(end), rows, is_cut: false },
        }
    }

    /// Where the model is entered again, if no backward pass comes first. A result that is dropped by then was not kept.
    fn next_pass(&self, phase: usize, from_row: usize) -> Option<usize> {
        if self.phases.get(phase..phase + 2)?.iter().any(|phase| phase.kind != PhaseKind::Forward) {
            return None;
        }
        let end = self.phases.get(phase + 2).map_or(usize::MAX, |later| later.start);
        let mut next = self.trace.table.rows[from_row..].iter().take_while(|row| row.start() < end);
        next.find(|row| self.trace.place(row) == JobPlace::Forward).map(Allocation::start)
    }

    fn set_up(&mut self, span: &PhaseSpan) {
        for index in span.rows.clone() {
            if self.roles[index] == Role::Unknown
                && !self.trace.table.rows[index].reaches(span.end)
                && self.phases.len() > 1
            {
                self.roles[index] = Role::Temporaries;
            }
        }
    }

    /// What outlives a forward or an optimizer phase is what that phase is for.
    fn kept_or_not(&mut self, phase: usize, span: &PhaseSpan) {
        let kind = self.phases[phase].kind;
        let rows = &self.trace.table.rows[span.rows.clone()];
        let is_grad_off =
            span.is_cut && rows.last().is_some_and(|failed| self.trace.workload.fails_with_grad_off(failed.start()));
        let is_inference = is_grad_off || span.is_cut && self.repeats_with_no_backward(phase);
        let mut held = HashMap::<_, usize>::new();
        for row in rows.iter().filter(|row| is_grad_off && row.reaches(span.end)) {
            *held.entry((row.stack, row.size)).or_default() += 1;
        }
        for index in span.rows.clone() {
            let row = &self.trace.table.rows[index];
            let kept = match self.trace.place(row) {
                JobPlace::Loading | JobPlace::Buckets | JobPlace::OptimizerInit => continue,
                JobPlace::Optimizer => Role::Optimizer,
                _ if kind == PhaseKind::Forward => Role::Activations,
                _ => Role::Unknown,
            };
            let usual = &mut self.usual[row.stack.index()];
            self.roles[index] = if !row.reaches(span.end) {
                *usual.insert(Role::Temporaries)
            } else if !span.is_cut {
                *usual.insert(kept)
            } else if kind == PhaseKind::Forward && is_inference {
                let is_cache = !is_grad_off || held.get(&(row.stack, row.size)) >= Some(&BLOCKS_OF_A_CACHE);
                usual.unwrap_or(if is_cache { kept } else { Role::Temporaries })
            } else if kind == PhaseKind::Forward {
                kept
            } else {
                usual.unwrap_or_else(|| first_seen_in_optimizer(row, self.trace.workload))
            };
        }
    }

    /// In a job that also trains, one such pass before this may only be a first part of the model.
    fn repeats_with_no_backward(&self, phase: usize) -> bool {
        let passes = 1 + usize::from(self.phases.iter().any(|phase| phase.kind == PhaseKind::Backward));
        phase >= passes && (phase - passes..phase).all(|earlier| self.is_pass_that_keeps_little(earlier))
    }

    fn is_pass_that_keeps_little(&self, phase: usize) -> bool {
        let span = self.span(phase);
        let rows = self.trace.table.rows[span.rows].iter().filter(|row| self.trace.place(row) == JobPlace::Forward);
        let bytes = |row: &Allocation| u128::from(row.size);
        self.phases[phase].kind == PhaseKind::Forward
            && !span.is_cut
            && 4 * rows.clone().filter(|row| row.reaches(span.end)).map(bytes).sum::<u128>() < rows.map(bytes).sum()
    }

    /// Returns whether the trace shows where the pass ended, and so which blocks are gradients.
    fn backward(&mut self, span: &PhaseSpan) -> bool {
        let own = &self.trace.table.rows[span.rows.clone()];
        let last = own
            .iter()
            .rfind(|row| matches!(self.trace.place(row), JobPlace::Backward | JobPlace::Blank))
            .map_or(0, Allocation::start);
        let is_outside = |step: &usize| {
            self.trace.workload.steps[*step].entry().is_some_and(|entry| {
                !matches!(
                    self.trace.places[entry.stack.index()].place,
                    JobPlace::Blank | JobPlace::Backward | JobPlace::Recompute | JobPlace::Forward
                )
            })
        };
        let end = (last..span.end).find(is_outside).unwrap_or(span.end);
        let mut added = SizeCounts::default();
        for index in span.rows.clone() {
            let row = &self.trace.table.rows[index];
            self.roles[index] = match self.trace.place(row) {
                JobPlace::Loading | JobPlace::Buckets | JobPlace::OptimizerInit | JobPlace::Recompute => continue,
                _ if !row.reaches(end) || span.is_cut => Role::Temporaries,
                JobPlace::Optimizer => Role::Optimizer,
                JobPlace::Backward | JobPlace::Blank => Role::Gradients,
                JobPlace::Forward | JobPlace::ZeroGrad | JobPlace::Other => Role::Temporaries,
            };
            if self.roles[index] == Role::Gradients {
                added.add(row.size);
            }
        }
        let has_none = added.0.is_empty() && self.gradients.0.is_empty();
        for (size, count) in added.0 {
            let most = self.gradients.0.entry(size).or_default();
            *most = count.max(*most);
        }
        !span.is_cut && !has_none
    }

    /// A block that is older than the trace mostly has no stack, but its free can tell.
    fn older_blocks(&mut self) {
        let first_backward = self.phases.iter().position(|phase| phase.kind == PhaseKind::Backward);
        for (row, role) in self.trace.table.rows[..self.trace.older].iter().zip(&mut self.roles) {
            let freed_in = row.end().filter(|&end| end < self.trace.horizon).and_then(|end| index_at(self.phases, end));
            let is_in_backward =
                matches!(self.trace.freed_in(row), JobPlace::Blank | JobPlace::Backward | JobPlace::Recompute);
            *role = match (self.trace.freed_in(row), freed_in) {
                _ if *role != Role::Unknown => continue,
                (_, None) if self.trace.place(row) == JobPlace::Optimizer => Role::Optimizer,
                (_, None) => continue,
                (JobPlace::ZeroGrad, _) => Role::Gradients,
                // An optimizer that makes its state anew at each step frees the old one.
                (JobPlace::Optimizer, Some(1..)) if self.gradients.has(row.size) => Role::Optimizer,
                (JobPlace::Optimizer | JobPlace::Forward, Some(0)) => Role::Temporaries,
                (_, phase) if phase == first_backward && is_in_backward => Role::Activations,
                _ => continue,
            };
        }
    }

    fn long_lived_activations(&mut self) {
        let backwards: Vec<usize> =
            self.phases.iter().filter(|phase| phase.kind == PhaseKind::Backward).map(|phase| phase.start).collect();
        // The first backward pass that starts after the row in hand.
        let mut next = 0;
        for (row, role) in self.trace.table.rows.iter().zip(&mut self.roles) {
            while backwards.get(next).is_some_and(|&start| start < row.start()) {
                next += 1;
            }
            let outlives = backwards.get(next + BACKWARDS_OUTLIVED - 1).is_some_and(|&start| row.reaches(start));
            if *role == Role::Activations && outlives {
                *role = Role::Unknown;
            }
        }
    }
}

/// What the program names has that role, and what it leaves out has not.
pub fn apply_census(trace: &JobTrace, roles: &mut [Role]) {
    let Some(census) = trace.workload.evidence.census() else { return };
    let knows_model = !census.is_partial && census.tensors.values().any(|tensor| tensor.role == Role::Weights);
    for (&index, noted) in &trace.counted {
        let row = &trace.table.rows[index];
        roles[index] = match (noted, roles[index]) {
            (Some(tensor), _) => tensor.role,
            _ if !knows_model
                || trace.place(row) == JobPlace::Buckets
                || trace.hint(row) == Some(StackHint::Gathered) =>
            {
                continue;
            }
            (None, Role::Weights) => Role::Unknown,
            (None, Role::Gradients) if trace.workload.ends_at_oom() => Role::Temporaries,
            (None, Role::Gradients) => Role::Unknown,
            (None, Role::Optimizer) if census.optimizer.is_some() => Role::Unknown,
            (None, other) => other,
        };
    }
}

/// For a block of an optimizer's first step, which failed. PyTorch's own make their state in `_init_group`, but for SGD.
fn first_seen_in_optimizer(row: &Allocation, workload: &Workload) -> Role {
    let stacks = &workload.stacks;
    let innermost = stacks.frames(row.stack).find(|frame| frame.owner != FrameKind::Native);
    let file = innermost.map(|frame| stacks.line(frame.line).file.replace('\\', "/")).unwrap_or_default();
    if file.contains("torch/optim/") && !file.ends_with("sgd.py") { Role::Temporaries } else { Role::Unknown }
}
