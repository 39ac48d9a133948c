//! The same requests on other allocators and settings.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::divergence::{self, OutcomeHashes};
use super::overhead::PeakTracker;
use super::replay::{check_model, replay_mismatch, replay_watched};
use crate::alloc::{ModelCheck, Properties, Spec};
use crate::analysis::{Divergence, Overhead, Replay, ReplayMismatch};
use crate::base::{Cancelled, Progress};
use crate::device::Budget;
use crate::engine::{EngineError, Setup};
use crate::workload::lower_bound;

pub struct Comparison {
    pub budget: Budget,
    pub lower_bound: u64,
    /// In the order given.
    pub results: Vec<ComparisonRow>,
    pub model: Option<ModelCheck>,
    pub replay_mismatch: Option<ReplayMismatch>,
}

/// How one allocator did.
pub struct ComparisonRow {
    pub replay: Replay,
    pub is_plan: bool,
    pub properties: Properties,
    pub overhead: Overhead,
    /// Unknown for a program.
    pub blocks_searched: Option<u64>,
    /// By every Resize and Fork.
    pub bytes_copied: u64,
    /// From the first allocator.
    pub divergence: Option<Divergence>,
}

impl ComparisonRow {
    /// The least footprint is best. One that fails has shown no footprint, so those come last, by how far they got.
    fn standing(&self) -> impl Ord {
        let replay = &self.replay;
        (
            replay.stop.is_some(),
            !replay.passes(),
            Reverse(replay.rejected_at_step.or(replay.oom_at_step)),
            replay.footprint(),
        )
    }
}

impl Comparison {
    pub fn ranked(&self) -> Vec<&ComparisonRow> {
        let mut ranked: Vec<&ComparisonRow> = self.results.iter().collect();
        ranked.sort_by(|a, b| a.standing().cmp(&b.standing()));
        ranked
    }

    /// From 1. Equals share one.
    pub fn rank(&self, row: &ComparisonRow) -> usize {
        1 + self.results.iter().filter(|other| other.standing() < row.standing()).count()
    }

    /// The lower bound as a share of what it held, and 0 if it failed.
    pub fn utilisation(&self, row: &ComparisonRow) -> f64 {
        self.share_of(row.replay.passes().then(|| row.replay.footprint()))
    }

    pub(super) fn share_of(&self, bytes: Option<u64>) -> f64 {
        match bytes {
            None => 0.0,
            Some(0) => 1.0,
            Some(bytes) => (self.lower_bound as f64 / bytes as f64).min(1.0),
        }
    }
}

pub fn compare(setup: &Setup, progress: &Progress) -> Result<Comparison, EngineError> {
    let workload = &*setup.workload;
    let _span = tracing::info_span!("compare").entered();
    let specs = setup.specs()?;
    progress.begin("Replaying", (workload.steps.len() * specs.len()) as u64);
    let replays = || specs.par_iter().map(|spec| show(setup, spec, progress)).collect::<Result<(Vec<_>, Vec<_>), _>>();
    let (shown, (lower_bound, model)) = rayon::join(replays, || (lower_bound(workload).bytes, check_model(workload)));
    let (mut results, all_hashes) = shown?;
    for (result, divergence) in results.iter_mut().zip(divergence::among(setup, &specs, &all_hashes)) {
        result.divergence = divergence;
    }
    let replay_mismatch = replay_mismatch(workload, progress)?;
    Ok(Comparison { budget: setup.budget, lower_bound, results, model, replay_mismatch })
}

fn show(setup: &Setup, spec: &Spec, progress: &Progress) -> Result<(ComparisonRow, OutcomeHashes), Cancelled> {
    let workload = &*setup.workload;
    let mut peak = PeakTracker::default();
    let mut hashes = OutcomeHashes::default();
    let mut searched = 0;
    let mut bytes_copied = 0;
    let mut properties = None;
    let replay = replay_watched(workload, spec, setup.budget, progress, |sim| {
        peak.see(sim);
        properties.get_or_insert_with(|| sim.properties());
        hashes.see(sim, workload);
        searched = sim.ctx.blocks_searched;
        bytes_copied = sim.total_copied();
    })?;
    let overhead = peak.overhead(replay.footprint());
    let blocks_searched = Some(searched).filter(|_| spec.command().is_none());
    Ok((
        ComparisonRow {
            replay,
            is_plan: spec.is_plan(),
            overhead,
            blocks_searched,
            bytes_copied,
            properties: properties.unwrap_or_default(),
            divergence: None,
        },
        hashes,
    ))
}
