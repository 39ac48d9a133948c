//! The same requests on other allocators and settings.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::divergence::{self, Trail};
use super::overhead::PeakWatch;
use super::replay::{check_model, replay_watched, unfaithful};
use crate::alloc::{ModelCheck, Spec};
use crate::analysis::{Overhead, Parting, Replay, Unfaithful};
use crate::base::{Cancelled, Progress};
use crate::device::Budget;
use crate::engine::{Error, Setup};
use crate::workload::lower_bound;

pub struct Comparison {
    pub budget: Budget,
    pub lower_bound: u64,
    /// In the order given.
    pub results: Vec<Showing>,
    pub model: Option<ModelCheck>,
    pub unfaithful: Option<Unfaithful>,
}

/// How one allocator did.
pub struct Showing {
    pub replay: Replay,
    pub is_plan: bool,
    pub overhead: Overhead,
    /// Unknown for a program.
    pub blocks_searched: Option<u64>,
    /// From the first allocator.
    pub parting: Option<Parting>,
}

impl Showing {
    /// The least footprint is best. One that fails has shown no footprint, so those come last, by how far they got.
    fn standing(&self) -> impl Ord {
        let replay = &self.replay;
        (replay.stop.is_some(), !replay.passes(), Reverse(replay.oom_at_step), replay.footprint())
    }
}

impl Comparison {
    pub fn ranked(&self) -> Vec<&Showing> {
        let mut ranked: Vec<&Showing> = self.results.iter().collect();
        ranked.sort_by(|a, b| a.standing().cmp(&b.standing()));
        ranked
    }

    /// From 1. Equals share one.
    pub fn rank(&self, showing: &Showing) -> usize {
        1 + self.results.iter().filter(|other| other.standing() < showing.standing()).count()
    }

    /// The lower bound as a share of what it held, and 0 if it failed.
    pub fn utilisation(&self, showing: &Showing) -> f64 {
        match showing.replay.footprint() {
            _ if !showing.replay.passes() => 0.0,
            0 => 1.0,
            footprint => (self.lower_bound as f64 / footprint as f64).min(1.0),
        }
    }
}

pub fn compare(setup: &Setup, progress: &Progress) -> Result<Comparison, Error> {
    let workload = &*setup.workload;
    let _span = tracing::info_span!("compare").entered();
    let specs = setup.specs()?;
    progress.begin("Replaying", (workload.steps.len() * specs.len()) as u64);
    let replays = || specs.par_iter().map(|spec| show(setup, spec, progress)).collect::<Result<(Vec<_>, Vec<_>), _>>();
    let (shown, (lower_bound, model)) = rayon::join(replays, || (lower_bound(workload).bytes, check_model(workload)));
    let (mut results, trails) = shown?;
    for (result, parting) in results.iter_mut().zip(divergence::among(setup, &specs, &trails)) {
        result.parting = parting;
    }
    let unfaithful = unfaithful(workload, progress)?;
    Ok(Comparison { budget: setup.budget, lower_bound, results, model, unfaithful })
}

fn show(setup: &Setup, spec: &Spec, progress: &Progress) -> Result<(Showing, Trail), Cancelled> {
    let workload = &*setup.workload;
    let mut peak = PeakWatch::default();
    let mut trail = Trail::default();
    let mut searched = 0;
    let replay = replay_watched(workload, spec, setup.budget, progress, |machine| {
        peak.see(machine);
        trail.see(machine, workload);
        searched = machine.host.blocks_searched;
    })?;
    let overhead = peak.overhead(replay.footprint());
    let blocks_searched = Some(searched).filter(|_| spec.command().is_none());
    Ok((Showing { replay, is_plan: spec.is_plan(), overhead, blocks_searched, parting: None }, trail))
}
