//! The part of a setup that the user gives.

use super::Placer;
use crate::alloc::{GIVEN_ALLOCATOR, PLAN_ALLOCATOR, Spec};
use crate::edit::Edit;
use crate::workload::{Capacity, Schedule, Workload};
use std::sync::Arc;

/// What the user asked for. Whatever is left out comes from the file.
#[derive(Clone, Default, PartialEq)]
pub struct SetupChoices {
    pub placers: Vec<Placer>,
    /// Whether a plan runs after the placers.
    pub with_plan: bool,
    /// They run after the placers, whether those are chosen or the file's.
    pub programs: Vec<Spec>,
    pub capacity: Option<Capacity>,
    /// In order.
    pub edits: Vec<Edit>,
    pub gpu: Option<u32>,
    /// Among a file's workloads, from 1. A log can have several with one GPU number.
    pub dump: Option<usize>,
}

impl SetupChoices {
    /// The same, with each program to be asked anew.
    pub fn afresh(&self) -> Self {
        Self { programs: self.programs.iter().map(Spec::afresh).collect(), ..self.clone() }
    }

    /// For a command that looks at one allocator. A plan or a program comes before the file's own, but after one that is named.
    pub fn with_program_first(mut self) -> Self {
        if self.placers.is_empty() {
            self.placers.extend(self.with_plan.then(|| Placer::Allocator(Spec::plain(&PLAN_ALLOCATOR))));
            self.placers.extend(self.programs.drain(..).map(Placer::Allocator));
        }
        self
    }

    /// For the inspector. A CSV that comes with offsets is opened to see them, unless allocators are named.
    pub fn with_offsets_of(mut self, workload: &Workload) -> Self {
        let is_packed = |schedule: &Schedule| schedule.model.is_none() && schedule.offsets().is_some();
        if self.placers.is_empty() && workload.schedule().is_some_and(is_packed) {
            self.placers.push(Placer::Allocator(Spec::plain(&GIVEN_ALLOCATOR)));
        }
        self
    }

    /// For a second file that is set beside a first. Unless one is named, it is the first's GPU, if this file has that.
    pub fn preferring(mut self, gpu: Option<u32>, gpus: &[Arc<Workload>]) -> Self {
        if self.gpu.is_none() && self.dump.is_none() {
            self.gpu = gpu.filter(|&gpu| gpus.iter().any(|workload| workload.evidence.gpu() == gpu));
        }
        self
    }

    /// The same, for exactly this one of a file's workloads.
    pub fn picking(&self, gpus: &[Arc<Workload>], index: usize) -> Self {
        let gpu = gpus[index].evidence.gpu();
        let namesakes = gpus.iter().filter(|workload| workload.evidence.gpu() == gpu).count();
        let is_shared = namesakes > 1;
        Self {
            gpu: (gpus.len() > 1 && !is_shared).then_some(gpu),
            dump: is_shared.then_some(index + 1),
            ..self.clone()
        }
    }

    /// The indices of the workloads that it leaves in question.
    pub fn candidates(&self, gpus: &[Arc<Workload>]) -> Vec<usize> {
        let is_allowed = |&index: &usize| {
            self.gpu.is_none_or(|gpu| gpu == gpus[index].evidence.gpu())
                && self.dump.is_none_or(|dump| dump == index + 1)
        };
        (0..gpus.len()).filter(is_allowed).collect()
    }
}
