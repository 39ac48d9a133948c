//! Several workloads on the same allocators, summed up in one score for each.

use crate::analysis::{Comparison, ComparisonRow};

/// One allocator's.
pub struct ScorecardRow<'a> {
    /// One for each workload.
    pub rows: Vec<&'a ComparisonRow>,
    pub utilisations: Vec<f64>,
    /// Their mean.
    pub score: f64,
    /// From 1. Equals share one.
    pub rank: usize,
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
pub fn scorecard<'a>(comparisons: &[&'a Comparison]) -> Vec<ScorecardRow<'a>> {
    let mut scores = Vec::new();
    for index in 0..comparisons[0].results.len() {
        let utilisations: Vec<f64> = comparisons.iter().map(|found| found.utilisation(&found.results[index])).collect();
        let score = utilisations.iter().sum::<f64>() / comparisons.len() as f64;
        let rows = comparisons.iter().map(|found| &found.results[index]).collect();
        scores.push(ScorecardRow { rows, utilisations, score, rank: 0 });
    }
    scores.sort_by(|a, b| b.score.total_cmp(&a.score));
    for index in 0..scores.len() {
        scores[index].rank = 1 + scores.partition_point(|other| other.score > scores[index].score);
    }
    scores
}
