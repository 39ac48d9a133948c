//! The same requests on other allocators and settings.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::lifetimes::lower_bound;
use super::replay::{check_model, replay, unfaithful};
use super::{Replay, Unfaithful};
use crate::alloc::ModelCheck;
use crate::base::Progress;
use crate::device::Budget;
use crate::engine::{Error, Setup};

pub struct Comparison {
    pub budget: Budget,
    pub lower_bound: u64,
    /// In the order given.
    pub results: Vec<Replay>,
    pub model: Option<ModelCheck>,
    pub unfaithful: Option<Unfaithful>,
}

impl Comparison {
    /// The least footprint first. One that fails has shown no footprint, so those come last, by how far they got.
    pub fn ranked(&self) -> Vec<&Replay> {
        let mut ranked: Vec<&Replay> = self.results.iter().collect();
        ranked.sort_by_key(|replay| (!replay.passes(), Reverse(replay.oom_at_step), replay.footprint()));
        ranked
    }
}

pub fn compare(setup: &Setup, progress: &Progress) -> Result<Comparison, Error> {
    let workload = &*setup.workload;
    let _span = tracing::info_span!("compare").entered();
    let specs = setup.specs()?;
    progress.begin("Replaying", (workload.steps.len() * specs.len()) as u64);
    let replays =
        || specs.par_iter().map(|spec| replay(workload, spec, setup.budget, progress)).collect::<Result<_, _>>();
    let (results, (lower_bound, model)) = rayon::join(replays, || (lower_bound(workload), check_model(workload)));
    let unfaithful = unfaithful(workload, progress)?;
    Ok(Comparison { budget: setup.budget, lower_bound, results: results?, model, unfaithful })
}
