//! What a trace means as a training or serving job: its iterations, their phases, and the role of each block.
//!
//! All of it is read from stacks and lifetimes. Where those do not tell, the role is `Unknown` and there are no phases.

mod gaps;
mod history;
mod lives;
mod makeup;
mod matching;
mod phases;
mod places;
mod roles;
mod scaling;
mod to_come;
mod tree;

use std::collections::HashMap;
use std::ops::Range;

pub use history::RoleHistory;
pub use makeup::{ByRole, Makeup, Site};
pub use matching::Mismatch;
pub use phases::{Phase, PhaseKind};
pub use scaling::{Parts, Recorded, Scaling};
pub use to_come::{Ground, ToCome};
pub use tree::{Branch, Label, Path, Tree};

use crate::heap::Tenant;
use crate::workload::{Birth, BufferId, Role, Workload};
use lives::Lives;
use places::Place;

#[derive(Clone, Default)]
pub struct Job {
    /// In order. They cover the whole trace but for its gaps, if there are any.
    pub phases: Vec<Phase>,
    gaps: Vec<Range<usize>>,
    /// By step: the role of the block that it allocates, or that the program lets go of.
    roles: Vec<Role>,
    older: HashMap<BufferId, Role>,
    /// What the program calls its large tensors.
    names: HashMap<(BufferId, Birth), String>,
    /// Whether the backward pass repeats parts of the forward one, as it does with checkpointing.
    pub recomputes: bool,
    /// Whether any block has a role.
    pub is_known: bool,
}

impl Job {
    pub fn of(workload: &Workload) -> Self {
        if !workload.evidence.is_recorded() {
            return Self::default();
        }
        let _span = tracing::debug_span!("job").entered();
        let places = places::of_stacks(&workload.stacks);
        match workload.evidence.live().filter(|live| !live.gaps.is_empty()) {
            Some(live) => gaps::job_of(workload, live, &places),
            None => Self::of_whole_trace(workload, &places),
        }
    }

    fn of_whole_trace(workload: &Workload, places: &[Place]) -> Self {
        let lives = lives::read(workload, places);
        let phases = phases::find(workload, &lives, places);
        let roles = roles::assign(workload, &lives, &phases, places);
        Self::with_roles(workload, &lives, &roles, phases)
    }

    /// `roles` has one for each life.
    fn with_roles(workload: &Workload, lives: &Lives, roles: &[Role], phases: Vec<Phase>) -> Self {
        let mut job = Self { phases, roles: vec![Role::Unknown; workload.steps.len()], ..Self::default() };
        for (life, &role) in lives.all.iter().zip(roles) {
            match life.born.step() {
                Some(step) => job.roles[step] = role,
                None => _ = job.older.insert(life.buffer, role),
            }
            if let Some(end) = life.end() {
                job.roles[end] = role;
            }
            if let Some(name) = lives.noted(life, workload).and_then(|tensor| tensor.name.clone()) {
                job.names.insert((life.buffer, life.born), name);
            }
            job.recomputes |= life.place == Place::Recompute;
            job.is_known |= role != Role::Unknown;
        }
        job
    }

    #[inline]
    pub fn role(&self, tenant: Tenant) -> Role {
        let role = match tenant.born.step() {
            Some(step) => self.roles.get(step),
            None => self.older.get(&tenant.buffer),
        };
        role.copied().unwrap_or_default()
    }

    /// The role of what a step asks for or frees.
    pub fn role_at(&self, step: usize) -> Role {
        self.roles.get(step).copied().unwrap_or_default()
    }

    pub fn name(&self, tenant: Tenant) -> Option<&str> {
        self.names.get(&(tenant.buffer, tenant.born)).map(String::as_str)
    }

    /// The phase that a step is in.
    pub fn phase_at(&self, step: usize) -> Option<Phase> {
        let phase = self.phases[phases::index_at(&self.phases, step)?];
        let last_gap = self.gaps[..self.gaps.partition_point(|gap| gap.start <= step)].last();
        last_gap.is_none_or(|gap| gap.end <= phase.start).then_some(phase)
    }

    /// How many iterations the trace touches, if it is recognised as a job.
    pub fn iterations(&self) -> Option<usize> {
        let last = self.phases.iter().rev().find_map(|phase| phase.iteration);
        (!self.phases.is_empty()).then(|| last.map_or(0, |last| last + 1))
    }

    /// The first step of each iteration.
    pub fn iteration_starts(&self) -> Vec<usize> {
        let runs = self.phases.chunk_by(|a, b| a.iteration == b.iteration);
        runs.filter(|run| run[0].iteration.is_some()).map(|run| run[0].start).collect()
    }

    pub fn has_backward(&self) -> bool {
        self.phases.iter().any(|phase| phase.kind == PhaseKind::Backward)
    }
}

#[cfg(test)]
mod tests;
