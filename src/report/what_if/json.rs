//! The JSON of `compare` and `tune`.

use serde::Serialize;

use crate::alloc::ModelCheck;
use crate::analysis::{Comparison, Conclusion, Overhead, Replay, ReplayMismatch, ScorecardRow, SettingResult, Tuning};
use crate::device::Budget;
use crate::report::steps::stop_json::{StopJson, stop_json};
use crate::workload::{AppliedEdit, DryRunNote, Workload};

#[derive(Serialize)]
pub struct ReplaysJson<T> {
    capacity: Option<u64>,
    limit: Option<u64>,
    lower_bound: u64,
    partial: bool,
    model: Option<ModelCheck>,
    #[serde(rename = "unfaithful")]
    replay_mismatch: Option<ReplayMismatch>,
    results: Vec<ResultJson<T>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dry_run: Option<DryRunNote>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    edits: Vec<AppliedEdit>,
}

#[derive(Serialize)]
struct ResultJson<T> {
    #[serde(flatten)]
    result: T,
    /// Repeated, so that a result that is copied out alone still says how far to trust it.
    partial: bool,
}

#[derive(Serialize)]
pub struct TuningJson<'a> {
    #[serde(flatten)]
    replays: ReplaysJson<&'a SettingResult>,
    recommended: Option<String>,
    conf: Option<&'a str>,
}

fn replays<T>(
    results: impl IntoIterator<Item = T>,
    budget: Budget,
    lower_bound: u64,
    model: Option<ModelCheck>,
    replay_mismatch: Option<ReplayMismatch>,
    workload: &Workload,
) -> ReplaysJson<T> {
    let partial = workload.evidence.starts_in_mid_run();
    let results = results.into_iter().map(|result| ResultJson { result, partial }).collect();
    ReplaysJson {
        capacity: budget.capacity,
        limit: budget.limit,
        lower_bound,
        partial,
        model,
        replay_mismatch,
        results,
        dry_run: workload.evidence.dry_run().cloned(),
        edits: workload.edits().to_vec(),
    }
}

#[derive(Serialize)]
pub struct ComparisonRowJson<'a> {
    #[serde(flatten)]
    replay: &'a Replay,
    rank: usize,
    most_held: u64,
    utilisation: f64,
    overhead: Overhead,
    blocks_searched: Option<u64>,
    bytes_copied: u64,
    parts_at_step: Option<usize>,
    stopped: Option<StopJson>,
}

pub fn comparison<'a>(found: &'a Comparison, workload: &Workload) -> ReplaysJson<ComparisonRowJson<'a>> {
    let results = found.results.iter().map(|row| ComparisonRowJson {
        replay: &row.replay,
        rank: found.rank(row),
        most_held: row.replay.footprint(),
        utilisation: found.utilisation(row),
        overhead: row.overhead,
        blocks_searched: row.blocks_searched,
        bytes_copied: row.bytes_copied,
        parts_at_step: row.divergence.as_ref().map(|divergence| divergence.step),
        stopped: row.replay.stop.as_ref().map(|stop| stop_json(stop, workload)),
    });
    replays(results, found.budget, found.lower_bound, found.model, found.replay_mismatch, workload)
}

#[derive(Serialize)]
pub struct ScorecardJson<'a> {
    scorecard: Vec<ScoreJson<'a>>,
    workloads: Vec<WorkloadJson<'a>>,
}

#[derive(Serialize)]
struct ScoreJson<'a> {
    allocator: &'a str,
    rank: usize,
    score: f64,
    failures: usize,
    needs: &'a [Option<u64>],
    utilisations: &'a [f64],
    blocks_searched: Option<u64>,
}

#[derive(Serialize)]
pub struct WorkloadJson<'a> {
    pub file: &'a str,
    #[serde(flatten)]
    pub comparison: ReplaysJson<ComparisonRowJson<'a>>,
}

pub fn scorecard<'a>(scores: &'a [ScorecardRow], workloads: Vec<WorkloadJson<'a>>) -> ScorecardJson<'a> {
    let rows = scores.iter().map(|score| ScoreJson {
        allocator: score.allocator(),
        rank: score.rank,
        score: score.score,
        failures: score.needs.iter().filter(|need| need.is_none()).count(),
        needs: &score.needs,
        utilisations: &score.utilisations,
        blocks_searched: score.blocks_searched(),
    });
    ScorecardJson { scorecard: rows.collect(), workloads }
}

pub fn tuning<'a>(found: &'a Tuning, workload: &Workload) -> TuningJson<'a> {
    let replay_mismatch = if let Conclusion::CannotTell(why) = found.conclusion { Some(why) } else { None };
    TuningJson {
        replays: replays(&found.results, found.budget, found.lower_bound, found.model, replay_mismatch, workload),
        recommended: found.recommended().map(|chosen| chosen.spec.to_string()),
        conf: found.recommended().map(|chosen| &*chosen.line),
    }
}
