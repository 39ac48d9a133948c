//! Gives each block its role: by where it was made and how long it lived, then by its size, and last by the census.

use std::collections::HashMap;

use super::lives::{Life, Lives};
use super::phases::{Phase, PhaseKind, index_at};
use super::places::Place;
use crate::base::MIB;
use crate::workload::{Owner, Role, Workload};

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
    workload: &'a Workload,
    lives: &'a Lives,
    phases: &'a [Phase],
    places: &'a [Place],
    /// One for each life.
    roles: Vec<Role>,
    /// By stack, the role of its latest block whose whole life was seen.
    usual: Vec<Option<Role>>,
    /// The gradients that each backward pass added, at the most of each size.
    gradients: Sizes,
}

/// One for each life.
pub fn assign(workload: &Workload, lives: &Lives, phases: &[Phase], places: &[Place]) -> Vec<Role> {
    let mut assigner = Assigner {
        workload,
        lives,
        phases,
        places,
        roles: lives.all.iter().map(by_place_alone).collect(),
        usual: vec![None; places.len()],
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
    apply_census(workload, lives, &mut assigner.roles);
    assigner.roles
}

pub fn by_place_alone(life: &Life) -> Role {
    match life.place {
        Place::Loading => Role::Weights,
        Place::Buckets => Role::Gradients,
        Place::OptimizerInit => Role::Optimizer,
        Place::Forward | Place::Recompute => Role::Activations,
        Place::Backward | Place::Optimizer | Place::ZeroGrad | Place::Other | Place::Blank => Role::Unknown,
    }
}

/// A phase, as far as it was seen.
struct Stretch {
    lives: std::ops::Range<usize>,
    /// The step after its last.
    end: usize,
    /// Whether it ends at an OOM, so that what it would have kept is not known.
    is_cut: bool,
}

impl Assigner<'_> {
    fn span(&self, index: usize) -> Stretch {
        let end = self.phases.get(index + 1).map_or(self.workload.steps.len(), |next| next.start);
        let lives = self.lives.first_from(self.phases[index].start)..self.lives.first_from(end);
        match self.lives.all[lives.clone()].last() {
            Some(last) if last.has_failed => Stretch { lives, end: last.start(), is_cut: true },
            _ => Stretch { lives, end, is_cut: false },
        }
    }

    /// Whether nothing but the end of the program frees it.
    fn lasts(&self, life: &Life) -> bool {
        life.reaches(self.lives.own().last().map_or(0, Life::start).min(self.lives.horizon))
    }

    fn set_up(&mut self, span: &Stretch) {
        for index in span.lives.clone() {
            if self.roles[index] == Role::Unknown && !self.lives.all[index].reaches(span.end) && self.phases.len() > 1 {
                self.roles[index] = Role::Temporaries;
            }
        }
    }

    /// What outlives a forward or an optimizer phase is what that phase is for.
    fn kept_or_not(&mut self, kind: PhaseKind, span: &Stretch) {
        for index in span.lives.clone() {
            let life = &self.lives.all[index];
            let kept = match life.place {
                Place::Loading | Place::Buckets | Place::OptimizerInit => continue,
                Place::Optimizer => Role::Optimizer,
                _ if kind == PhaseKind::Forward => Role::Activations,
                _ => Role::Unknown,
            };
            let usual = &mut self.usual[life.stack.index()];
            self.roles[index] = if !life.reaches(span.end) {
                *usual.insert(Role::Temporaries)
            } else if !span.is_cut {
                *usual.insert(kept)
            } else if kind == PhaseKind::Forward {
                kept
            } else {
                usual.unwrap_or_else(|| first_seen_in_optimizer(life, self.workload))
            };
        }
    }

    /// Returns whether the trace shows where the pass ended, and so which blocks are gradients.
    fn backward(&mut self, span: &Stretch) -> bool {
        let own = &self.lives.all[span.lives.clone()];
        let last = own.iter().rfind(|life| matches!(life.place, Place::Backward | Place::Blank)).map_or(0, Life::start);
        let is_outside = |step: &usize| {
            self.workload.steps[*step].record().is_some_and(|record| {
                !matches!(
                    self.places[record.stack.index()],
                    Place::Blank | Place::Backward | Place::Recompute | Place::Forward
                )
            })
        };
        let end = (last..span.end).find(is_outside).unwrap_or(span.end);
        let mut added = Sizes::default();
        for index in span.lives.clone() {
            let life = &self.lives.all[index];
            self.roles[index] = match life.place {
                Place::Loading | Place::Buckets | Place::OptimizerInit | Place::Recompute => continue,
                _ if !life.reaches(end) || span.is_cut => Role::Temporaries,
                Place::Optimizer => Role::Optimizer,
                Place::Backward | Place::Blank => Role::Gradients,
                Place::Forward | Place::ZeroGrad | Place::Other => Role::Temporaries,
            };
            if self.roles[index] == Role::Gradients {
                added.add(life.size);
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
        for (life, role) in self.lives.all[..self.lives.older].iter().zip(&mut self.roles) {
            let freed_in =
                life.end().filter(|&end| end < self.lives.horizon).and_then(|end| index_at(self.phases, end));
            let is_in_backward = matches!(life.freed_in, Place::Blank | Place::Backward | Place::Recompute);
            *role = match (life.freed_in, freed_in) {
                _ if *role != Role::Unknown => continue,
                (_, None) if life.place == Place::Optimizer => Role::Optimizer,
                (_, None) => continue,
                (Place::ZeroGrad, _) => Role::Gradients,
                // An optimizer that makes its state anew at each step frees the old one.
                (Place::Optimizer, Some(1..)) if self.gradients.has(life.size) => Role::Optimizer,
                (Place::Optimizer | Place::Forward, Some(0)) => Role::Temporaries,
                (_, phase) if phase == first_backward && is_in_backward => Role::Activations,
                _ => continue,
            };
        }
    }

    fn workspaces(&mut self) {
        let mut has_cublas = false;
        for (index, life) in self.lives.all.iter().enumerate() {
            if life.size == CUBLAS && self.lasts(life) && !self.phases.is_empty() {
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
                    let is_weight = |(life, role): &(&Life, &Role)| life.size == size && **role == Role::Weights;
                    self.lives.all.iter().zip(&self.roles).filter(is_weight).count() >= self.gradients.count(size)
                };
                let is_it = |&index: &usize| self.lives.all[index].size == size && self.lasts(&self.lives.all[index]);
                if let Some(index) = self.span(first).lives.find(is_it).filter(|_| !may_be_gradient) {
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
        for (index, life) in self.lives.all.iter().enumerate().filter(|(_, life)| self.lasts(life)) {
            match self.roles[index] {
                Role::Weights => _ = weights.claim(life.size),
                Role::Optimizer => state_seen += u128::from(life.size),
                Role::Unknown if self.gradients.has(life.size) => unexplained.push(index),
                _ => {}
            }
        }
        let steps = self.workload.evidence.optimizer_steps() > 0
            || self.phases.iter().any(|phase| phase.kind == PhaseKind::Optimizer);
        // In a trace from the start, state is made under the optimizer's frames, and would have been seen.
        let may_be_state = steps && state_seen * 100 < self.gradients.bytes() && self.lives.older > 0;
        let mut spare = Sizes::default();
        let mut others = Vec::new();
        for index in unexplained {
            let size = self.lives.all[index].size;
            if weights.claim(size) {
                self.roles[index] = Role::Weights;
            } else if may_be_state && index < self.lives.older {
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
            if state.claim(self.lives.all[index].size) {
                self.roles[index] = Role::Optimizer;
            }
        }
    }

    /// Where a backward pass was not seen to end, a gradient is what it still holds in the size of a weight that has none.
    fn gradients_by_size(&mut self, spans: &[Stretch]) {
        let mut weights = Sizes::default();
        let mut earlier = Vec::new();
        for (life, role) in self.lives.all.iter().zip(&self.roles) {
            match role {
                Role::Weights if self.lasts(life) => weights.add(life.size),
                Role::Gradients if life.place != Place::Buckets => earlier.push(*life),
                _ => {}
            }
        }
        // From the last, which matters most, and as far as a bound on the work allows.
        let affordable = 20_000_000 / (earlier.len() + weights.0.len() + 1);
        for span in spans.iter().rev().take(affordable.max(1)) {
            let Some(last) = self.lives.all[span.lives.clone()].last().map(Life::start) else { continue };
            let mut unclaimed = if self.gradients.0.is_empty() { weights.clone() } else { self.gradients.clone() };
            for life in earlier.iter().filter(|life| life.start() < last && life.reaches(last)) {
                unclaimed.claim(life.size);
            }
            for index in span.lives.clone() {
                let life = &self.lives.all[index];
                if self.roles[index] == Role::Temporaries && life.reaches(last) && unclaimed.claim(life.size) {
                    self.roles[index] = Role::Gradients;
                    if self.lasts(life) {
                        earlier.push(*life);
                    }
                }
            }
        }
    }

    /// A backward pass also leaves a graph behind, if it is asked to make one. A gradient has the size of what stays.
    fn gradients_of_no_weight(&mut self) {
        let mut staying = Sizes::default();
        for (life, role) in self.lives.all.iter().zip(&self.roles) {
            if matches!(role, Role::Weights | Role::Unknown) && self.lasts(life) {
                staying.add(life.size);
            }
        }
        for (life, role) in self.lives.all.iter().zip(&mut self.roles) {
            if *role == Role::Gradients && life.place != Place::Buckets && !staying.has(life.size) {
                *role = Role::Unknown;
            }
        }
    }

    fn long_lived_activations(&mut self) {
        let backwards: Vec<usize> =
            self.phases.iter().filter(|phase| phase.kind == PhaseKind::Backward).map(|phase| phase.start).collect();
        // The first backward pass that starts after the life in hand.
        let mut next = 0;
        for (life, role) in self.lives.all.iter().zip(&mut self.roles) {
            while backwards.get(next).is_some_and(|&start| start < life.start()) {
                next += 1;
            }
            let outlives = backwards.get(next + BACKWARDS_OUTLIVED - 1).is_some_and(|&start| life.reaches(start));
            if *role == Role::Activations && outlives {
                *role = Role::Unknown;
            }
        }
    }
}

/// What the program names has that role, and what it leaves out has not.
pub fn apply_census(workload: &Workload, lives: &Lives, roles: &mut [Role]) {
    let Some(census) = workload.evidence.census() else { return };
    let knows_model = !census.is_partial && census.tensors.values().any(|tensor| tensor.role == Role::Weights);
    for (life, role) in lives.all.iter().zip(roles) {
        *role = match (lives.noted(life, workload), *role) {
            (Some(tensor), _) => tensor.role,
            _ if !knows_model || !lives.was_counted(life) || life.place == Place::Buckets => continue,
            (None, Role::Weights) => Role::Unknown,
            (None, Role::Gradients) if workload.ends_at_oom() => Role::Temporaries,
            (None, Role::Gradients) => Role::Unknown,
            (None, Role::Optimizer) if census.optimizer.is_some() => Role::Unknown,
            (None, other) => other,
        };
    }
}

/// For a block of an optimizer's first step, which failed. PyTorch's own make their state in `_init_group`, but for SGD.
fn first_seen_in_optimizer(life: &Life, workload: &Workload) -> Role {
    let stacks = &workload.stacks;
    let innermost = stacks.frames(life.stack).find(|frame| frame.owner != Owner::Native);
    let file = innermost.map(|frame| stacks.line(frame.line).file.replace('\\', "/")).unwrap_or_default();
    if file.contains("torch/optim/") && !file.ends_with("sgd.py") { Role::Temporaries } else { Role::Unknown }
}
