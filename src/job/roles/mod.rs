//! Gives each block its role: by where it was made and how long it lived, then by its size, and last by the census.

use std::collections::HashMap;

use super::located::Located;
use super::phases::{Phase, PhaseKind, index_at};
use super::places::Place;
use crate::base::MIB;
use crate::workload::{Allocation, Owner, Role, Workload};

/// cuBLAS's workspace before Hopper. No tensor is likely to have this size.
const CUBLAS: u64 = 8_519_680;
/// cuBLAS's from Hopper on, and cuBLASLt's. Tensors often have these.
const ROUND_WORKSPACES: [u64; 2] = [32 * MIB, MIB];
/// What a forward pass keeps for this many backward passes is no activation.
const BACKWARDS_OUTLIVED: usize = 3;
/// Adam's. A further copy of the weights is as likely to be a teacher or a moving average.
const MOST_STATE_COPIES: usize = 2;

/// How many blocks there are of each size.
#[derive(Clone, Default)]
struct Sizes(HashMap<u64, usize>);

impl Sizes {
    fn add(&mut self, size: u64) {
        *self.0.entry(size).or_default() += 1;
    }

    fn count(&self, size: u64) -> usize {
        self.0.get(&size).copied().unwrap_or(0)
    }

    fn has(&self, size: u64) -> bool {
        self.count(size) > 0
    }

    /// Takes one out, if one is left.
    fn claim(&mut self, size: u64) -> bool {
        self.0.get_mut(&size).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }

    fn bytes(&self) -> u128 {
        self.0.iter().map(|(&size, &count)| u128::from(size) * count as u128).sum()
    }
}

struct Assigner<'a> {
    trace: &'a Located<'a>,
    phases: &'a [Phase],
    /// One for each row.
    roles: Vec<Role>,
    /// By stack, the role of its latest block whose whole life was seen.
    usual: Vec<Option<Role>>,
    /// The gradients that each backward pass added, at the most of each size.
    gradients: Sizes,
}

/// One for each row.
pub fn assign(trace: &Located, phases: &[Phase]) -> Vec<Role> {
    let mut assigner = Assigner {
        trace,
        phases,
        roles: trace.table.rows.iter().map(|row| by_place_alone(trace.place(row))).collect(),
        usual: vec![None; trace.places.len()],
        gradients: Sizes::default(),
    };
    let mut unclear = Vec::new();
    for (index, phase) in phases.iter().enumerate() {
        let span = assigner.span(index);
        match phase.kind {
            PhaseKind::Setup => assigner.set_up(&span),
            PhaseKind::Forward | PhaseKind::Optimizer => assigner.kept_or_not(phase.kind, &span),
            PhaseKind::Backward if assigner.backward(&span) => {}
            PhaseKind::Backward => unclear.push(span),
        }
    }
    assigner.older_blocks();
    assigner.workspaces();
    assigner.match_with_gradients();
    assigner.gradients_by_size(&unclear);
    assigner.gradients_of_no_weight();
    assigner.long_lived_activations();
    apply_census(trace, &mut assigner.roles);
    assigner.roles
}

pub fn by_place_alone(place: Place) -> Role {
    match place {
        Place::Loading => Role::Weights,
        Place::Buckets => Role::Gradients,
        Place::OptimizerInit => Role::Optimizer,
        Place::Forward | Place::Recompute => Role::Activations,
        Place::Backward | Place::Optimizer | Place::ZeroGrad | Place::Other | Place::Blank => Role::Unknown,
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

impl Assigner<'_> {
    fn span(&self, index: usize) -> PhaseSpan {
        let end = self.phases.get(index + 1).map_or(self.trace.workload.steps.len(), |next| next.start);
        let rows = self.trace.table.first_from(self.phases[index].start)..self.trace.table.first_from(end);
        match self.trace.table.rows[rows.clone()].last() {
            Some(last) if last.has_failed() => PhaseSpan { rows, end: last.start(), is_cut: true },
            _ => PhaseSpan { rows, end, is_cut: false },
        }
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
    fn kept_or_not(&mut self, kind: PhaseKind, span: &PhaseSpan) {
        for index in span.rows.clone() {
            let row = &self.trace.table.rows[index];
            let kept = match self.trace.place(row) {
                Place::Loading | Place::Buckets | Place::OptimizerInit => continue,
                Place::Optimizer => Role::Optimizer,
                _ if kind == PhaseKind::Forward => Role::Activations,
                _ => Role::Unknown,
            };
            let usual = &mut self.usual[row.stack.index()];
            self.roles[index] = if !row.reaches(span.end) {
                *usual.insert(Role::Temporaries)
            } else if !span.is_cut {
                *usual.insert(kept)
            } else if kind == PhaseKind::Forward {
                kept
            } else {
                usual.unwrap_or_else(|| first_seen_in_optimizer(row, self.trace.workload))
            };
        }
    }

    /// Returns whether the trace shows where the pass ended, and so which blocks are gradients.
    fn backward(&mut self, span: &PhaseSpan) -> bool {
        let own = &self.trace.table.rows[span.rows.clone()];
        let last = own
            .iter()
            .rfind(|row| matches!(self.trace.place(row), Place::Backward | Place::Blank))
            .map_or(0, Allocation::start);
        let is_outside = |step: &usize| {
            self.trace.workload.steps[*step].record().is_some_and(|record| {
                !matches!(
                    self.trace.places[record.stack.index()],
                    Place::Blank | Place::Backward | Place::Recompute | Place::Forward
                )
            })
        };
        let end = (last..span.end).find(is_outside).unwrap_or(span.end);
        let mut added = Sizes::default();
        for index in span.rows.clone() {
            let row = &self.trace.table.rows[index];
            self.roles[index] = match self.trace.place(row) {
                Place::Loading | Place::Buckets | Place::OptimizerInit | Place::Recompute => continue,
                _ if !row.reaches(end) || span.is_cut => Role::Temporaries,
                Place::Optimizer => Role::Optimizer,
                Place::Backward | Place::Blank => Role::Gradients,
                Place::Forward | Place::ZeroGrad | Place::Other => Role::Temporaries,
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
            let is_in_backward = matches!(self.trace.freed_in(row), Place::Blank | Place::Backward | Place::Recompute);
            *role = match (self.trace.freed_in(row), freed_in) {
                _ if *role != Role::Unknown => continue,
                (_, None) if self.trace.place(row) == Place::Optimizer => Role::Optimizer,
                (_, None) => continue,
                (Place::ZeroGrad, _) => Role::Gradients,
                // An optimizer that makes its state anew at each step frees the old one.
                (Place::Optimizer, Some(1..)) if self.gradients.has(row.size) => Role::Optimizer,
                (Place::Optimizer | Place::Forward, Some(0)) => Role::Temporaries,
                (_, phase) if phase == first_backward && is_in_backward => Role::Activations,
                _ => continue,
            };
        }
    }

    fn workspaces(&mut self) {
        let mut has_cublas = false;
        for (index, row) in self.trace.table.rows.iter().enumerate() {
            if row.size == CUBLAS && self.trace.lasts(row) && !self.phases.is_empty() {
                self.roles[index] = Role::Workspace;
                has_cublas = true;
            }
        }
        // A block of a round size is told only by staying while those around it go.
        let has_later_iteration = self.phases.last().is_some_and(|last| last.iteration > Some(0));
        if !has_later_iteration && self.gradients.0.is_empty() {
            return;
        }
        for kind in [PhaseKind::Forward, PhaseKind::Backward] {
            let Some(first) = self.phases.iter().position(|phase| phase.kind == kind) else { continue };
            for &size in &ROUND_WORKSPACES[usize::from(has_cublas)..] {
                let may_be_gradient = kind == PhaseKind::Backward && !has_later_iteration && {
                    let is_weight = |(row, role): &(&Allocation, &Role)| row.size == size && **role == Role::Weights;
                    self.trace.table.rows.iter().zip(&self.roles).filter(is_weight).count()
                        >= self.gradients.count(size)
                };
                let is_it = |&index: &usize| {
                    self.trace.table.rows[index].size == size && self.trace.lasts(&self.trace.table.rows[index])
                };
                if let Some(index) = self.span(first).rows.find(is_it).filter(|_| !may_be_gradient) {
                    if self.roles[index] == Role::Gradients {
                        self.gradients.claim(size);
                    }
                    self.roles[index] = Role::Workspace;
                }
            }
        }
    }

    /// Of the blocks that stay and have no role, one copy of the gradients' sizes is the weights, and the next are the
    /// optimizer's.
    fn match_with_gradients(&mut self) {
        let mut weights = self.gradients.clone();
        let mut state_seen = 0;
        let mut unexplained = Vec::new();
        for (index, row) in self.trace.table.rows.iter().enumerate().filter(|(_, row)| self.trace.lasts(row)) {
            match self.roles[index] {
                Role::Weights => _ = weights.claim(row.size),
                Role::Optimizer => state_seen += u128::from(row.size),
                Role::Unknown if self.gradients.has(row.size) => unexplained.push(index),
                _ => {}
            }
        }
        let steps = self.trace.workload.evidence.optimizer_steps() > 0
            || self.phases.iter().any(|phase| phase.kind == PhaseKind::Optimizer);
        // In a trace from the start, state is made under the optimizer's frames, and would have been seen.
        let may_be_state = steps && state_seen * 100 < self.gradients.bytes() && self.trace.older > 0;
        let mut spare = Sizes::default();
        let mut others = Vec::new();
        for index in unexplained {
            let size = self.trace.table.rows[index].size;
            if weights.claim(size) {
                self.roles[index] = Role::Weights;
            } else if may_be_state && index < self.trace.older {
                spare.add(size);
                others.push(index);
            }
        }
        // An optimizer keeps as many copies of each weight, so what one size has beyond the usual is something else.
        let sizes = self.gradients.0.iter().filter(|(_, count)| **count > 0);
        let mut copies: Vec<usize> = sizes.clone().map(|(&size, &count)| spare.count(size) / count).collect();
        copies.sort();
        let usual = copies.get(copies.len() / 2).copied().unwrap_or(0).min(MOST_STATE_COPIES);
        let mut state = Sizes(sizes.map(|(&size, &count)| (size, usual * count)).collect());
        for index in others {
            if state.claim(self.trace.table.rows[index].size) {
                self.roles[index] = Role::Optimizer;
            }
        }
    }

    /// Where a backward pass was not seen to end, a gradient is what it still holds in the size of a weight that has none.
    fn gradients_by_size(&mut self, spans: &[PhaseSpan]) {
        let mut weights = Sizes::default();
        let mut earlier = Vec::new();
        for (row, role) in self.trace.table.rows.iter().zip(&self.roles) {
            match role {
                Role::Weights if self.trace.lasts(row) => weights.add(row.size),
                Role::Gradients if self.trace.place(row) != Place::Buckets => earlier.push(*row),
                _ => {}
            }
        }
        // From the last, which matters most, and as far as a bound on the work allows.
        let affordable = 20_000_000 / (earlier.len() + weights.0.len() + 1);
        for span in spans.iter().rev().take(affordable.max(1)) {
            let Some(last) = self.trace.table.rows[span.rows.clone()].last().map(Allocation::start) else { continue };
            let mut unclaimed = if self.gradients.0.is_empty() { weights.clone() } else { self.gradients.clone() };
            for row in earlier.iter().filter(|row| row.start() < last && row.reaches(last)) {
                unclaimed.claim(row.size);
            }
            for index in span.rows.clone() {
                let row = &self.trace.table.rows[index];
                if self.roles[index] == Role::Temporaries && row.reaches(last) && unclaimed.claim(row.size) {
                    self.roles[index] = Role::Gradients;
                    if self.trace.lasts(row) {
                        earlier.push(*row);
                    }
                }
            }
        }
    }

    /// A backward pass also leaves a graph behind, if it is asked to make one. A gradient has the size of what stays.
    fn gradients_of_no_weight(&mut self) {
        let mut staying = Sizes::default();
        for (row, role) in self.trace.table.rows.iter().zip(&self.roles) {
            if matches!(role, Role::Weights | Role::Unknown) && self.trace.lasts(row) {
                staying.add(row.size);
            }
        }
        for (row, role) in self.trace.table.rows.iter().zip(&mut self.roles) {
            if *role == Role::Gradients && self.trace.place(row) != Place::Buckets && !staying.has(row.size) {
                *role = Role::Unknown;
            }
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
pub fn apply_census(trace: &Located, roles: &mut [Role]) {
    let Some(census) = trace.workload.evidence.census() else { return };
    let knows_model = !census.is_partial && census.tensors.values().any(|tensor| tensor.role == Role::Weights);
    for (&index, noted) in &trace.counted {
        roles[index] = match (noted, roles[index]) {
            (Some(tensor), _) => tensor.role,
            _ if !knows_model || trace.place(&trace.table.rows[index]) == Place::Buckets => continue,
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
    let innermost = stacks.frames(row.stack).find(|frame| frame.owner != Owner::Native);
    let file = innermost.map(|frame| stacks.line(frame.line).file.replace('\\', "/")).unwrap_or_default();
    if file.contains("torch/optim/") && !file.ends_with("sgd.py") { Role::Temporaries } else { Role::Unknown }
}
