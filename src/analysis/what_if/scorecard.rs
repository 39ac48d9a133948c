//! Several workloads on the same allocators, summed up in one score for each.

use rayon::prelude::*;

use super::replay::replay;
use crate::alloc::Spec;
use crate::analysis::{Comparison, ComparisonRow};
use crate::base::{Cancelled, Progress};
use crate::device::Budget;
use crate::engine::{EngineError, ProgramStop, Setup};

/// The search for a need ends within this fraction of it.
const PRECISION: u64 = 200;

/// One allocator's.
pub struct ScorecardRow<'a> {
    /// One for each workload, in these four.
    pub rows: Vec<&'a ComparisonRow>,
    /// `None` after a failure.
    pub needs: Vec<Option<u64>>,
    /// Where a program that had finished went wrong on a smaller device.
    pub late_stops: Vec<Option<LateStop>>,
    pub utilisations: Vec<f64>,
    /// Their mean.
    pub score: f64,
    /// From 1. Equals share one.
    pub rank: usize,
}

#[derive(Clone)]
pub struct LateStop {
    pub capacity: u64,
    pub stop: ProgramStop,
}

impl ScorecardRow<'_> {
    pub fn allocator(&self) -> &str {
        &self.rows[0].replay.allocator
    }

    pub fn blocks_searched(&self) -> Option<u64> {
        self.rows.iter().map(|row| row.blocks_searched).sum()
    }
}

/// The best first. There must be a comparison, and all must be of the same allocators in the same order.
pub fn scorecard<'a>(
    workloads: &[(&Setup, &'a Comparison)],
    progress: &Progress,
) -> Result<Vec<ScorecardRow<'a>>, EngineError> {
    progress.begin("Trying smaller devices", 0);
    let mut scores = Vec::new();
    for index in 0..workloads[0].1.results.len() {
        let need_on = |&(setup, found): &(&Setup, &Comparison)| -> Result<_, EngineError> {
            Ok(need(setup, &setup.specs()?[index], &found.results[index], found.lower_bound, progress)?)
        };
        let (needs, late_stops): (Vec<_>, Vec<_>) = workloads.par_iter().map(need_on).collect::<Result<_, _>>()?;
        let utilisations: Vec<f64> =
            workloads.iter().zip(&needs).map(|((_, found), &need)| found.share_of(need)).collect();
        let score = utilisations.iter().sum::<f64>() / workloads.len() as f64;
        let rows = workloads.iter().map(|(_, found)| &found.results[index]).collect();
        scores.push(ScorecardRow { rows, needs, late_stops, utilisations, score, rank: 0 });
    }
    scores.sort_by(|a, b| b.score.total_cmp(&a.score));
    for index in 0..scores.len() {
        scores[index].rank = 1 + scores.partition_point(|other| other.score > scores[index].score);
    }
    Ok(scores)
}

/// What it held, or a smaller device on which it was seen to finish too.
///
/// With room to spare, worst fit always cuts the pool's fresh end, and holds as much as an allocator that never frees. Only a
/// small device tells them apart.
fn need(
    setup: &Setup,
    spec: &Spec,
    row: &ComparisonRow,
    lower_bound: u64,
    progress: &Progress,
) -> Result<(Option<u64>, Option<LateStop>), Cancelled> {
    if !row.replay.passes() {
        return Ok((None, None));
    }
    let (mut too_little, mut enough) = (lower_bound.saturating_sub(1), row.replay.footprint());
    // A plan that asks the device for nothing would finish on any.
    let can_fail = !row.replay.is_uncommitted() && !spec.knows_future();
    while can_fail && enough.saturating_sub(too_little) > (enough / PRECISION).max(1) {
        let capacity = too_little.midpoint(enough);
        let tried = replay(&setup.workload, &spec.afresh(), Budget::of(Some(capacity)), progress)?;
        if let Some(stop) = tried.stop {
            return Ok((None, Some(LateStop { capacity, stop })));
        }
        if tried.passes() {
            enough = capacity;
        } else {
            too_little = capacity;
        }
    }
    Ok((Some(enough), None))
}
