//! What a trace means as a training or serving job: its iterations, their phases, and the role of each block.
//!
//! All of it is read from stacks and lifetimes. Where those do not tell, the role is `Unknown` and there are no phases.

mod breakdown;
mod counterparts;
mod found;
mod gaps;
mod history;
mod matching;
mod optional;
mod passes;
mod phases;
mod places;
mod roles;
mod scaling;
mod to_come;
mod trace;
mod tree;

use std::collections::HashMap;
use std::ops::Range;

pub use breakdown::{ByRole, CallSite, NamedTensor, RoleBreakdown};
pub use counterparts::counterparts;
pub use found::{FoundTensors, Sighting};
pub use history::RoleHistory;
pub use matching::RunMismatch;
pub use passes::Pass;
pub use phases::{Phase, PhaseKind};
pub use places::{JobPlace, StackHint};
pub use scaling::{RecordedRun, ScaledPeak, Scaling};
pub use to_come::{EstimateBasis, StillToCome};
pub use tree::{BranchLabel, BranchPath, CallBranch, CallTree, TreeGrouping, TreeRoot};

use crate::heap::AllocationInfo;
use crate::workload::{Allocation, Birth, BufferId, HolderKind, Role, StackId, Workload};
use places::StackPlace;
use trace::JobTrace;

#[derive(Clone, Default)]
pub struct Job {
    /// In order. They cover the whole trace but for its gaps, if there are any.
    pub phases: Vec<Phase>,
    /// In order.
    pub passes: Vec<Pass>,
    pub found: FoundTensors,
    /// By stack.
    places: Vec<StackPlace>,
    gaps: Vec<Range<usize>>,
    /// By step: the role of the allocation that it makes or frees.
    roles: Vec<Option<Role>>,
    older: HashMap<BufferId, Role>,
    /// What the program calls its large tensors.
    names: HashMap<(BufferId, Birth), String>,
    /// Whether the backward pass repeats parts of the forward one, as it does with checkpointing.
    pub recomputes: bool,
    /// Whether any block has a role.
    pub is_known: bool,
}

impl Job {
    /// An edit changes no role and no phase.
    pub fn of(workload: &Workload) -> Self {
        let workload = workload.original();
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

    fn of_whole_trace(workload: &Workload, places: &[StackPlace]) -> Self {
        let trace = JobTrace::of(workload, places);
        let phases = phases::find(&trace);
        Self::with_roles(&trace, &roles::assign(&trace, &phases), phases)
    }

    /// `roles` has one for each row.
    fn with_roles(trace: &JobTrace, roles: &[Role], phases: Vec<Phase>) -> Self {
        let mut job = Self {
            passes: passes::find(trace, &phases),
            phases,
            found: FoundTensors::of(trace),
            places: trace.places.to_vec(),
            roles: vec![None; trace.workload.steps.len()],
            ..Self::default()
        };
        for (row, &role) in trace.table.rows.iter().zip(roles) {
            match row.born.step() {
                Some(step) => job.roles[step] = Some(role),
                None => _ = job.older.insert(row.buffer, role),
            }
            if let Some(end) = row.end() {
                job.roles[end] = Some(role);
            }
            job.recomputes |= trace.place(row) == JobPlace::Recompute;
            job.is_known |= role != Role::Unknown;
        }
        for (&index, noted) in &trace.counted {
            let row = &trace.table.rows[index];
            job.names.extend(noted.and_then(|tensor| tensor.name.clone()).map(|name| ((row.buffer, row.born), name)));
        }
        job
    }

    #[inline]
    pub fn role(&self, allocation: AllocationInfo) -> Role {
        self.role_of_buffer(allocation.buffer, allocation.born)
    }

    #[inline]
    pub fn role_of_row(&self, row: &Allocation) -> Role {
        self.role_of_buffer(row.buffer, row.born)
    }

    #[inline]
    fn role_of_buffer(&self, buffer: BufferId, born: Birth) -> Role {
        match born.step() {
            Some(step) => self.role_at(step),
            None => self.older.get(&buffer).copied().unwrap_or_default(),
        }
    }

    #[inline]
    pub fn place(&self, stack: StackId) -> JobPlace {
        self.places.get(stack.index()).map_or(JobPlace::Blank, |each| each.place)
    }

    pub fn is_checkpointed(&self, stack: StackId) -> bool {
        self.places.get(stack.index()).is_some_and(|each| each.is_checkpointed)
    }

    pub fn hint(&self, stack: StackId) -> Option<StackHint> {
        self.places.get(stack.index())?.hint
    }

    /// The index of the last pass that has begun by this step.
    pub fn pass_at(&self, step: usize) -> Option<usize> {
        self.passes.partition_point(|pass| pass.start <= step).checked_sub(1)
    }

    /// The role of what a step asks for or frees.
    pub fn role_at(&self, step: usize) -> Role {
        self.roles.get(step).copied().flatten().unwrap_or_default()
    }

    pub fn name(&self, allocation: AllocationInfo) -> Option<&str> {
        self.names.get(&(allocation.buffer, allocation.born)).map(String::as_str)
    }

    /// The path through which the program reached it, in the search that is nearest to a position.
    #[inline]
    pub fn holder(&self, allocation: AllocationInfo, position: usize) -> Option<&str> {
        let holder = self.found.near(allocation.buffer, allocation.born, position)?.holder;
        (holder.kind != HolderKind::Unnamed).then_some(&holder.path)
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
