//! The JSON of `compare` and `tune`.

use serde::Serialize;

use crate::alloc::ModelCheck;
use crate::analysis::{Candidate, Comparison, Conclusion, Replay, Tuning, Unfaithful};
use crate::device::Budget;
use crate::workload::Workload;

#[derive(Serialize)]
pub struct ReplaysJson<'a, T> {
    capacity: Option<u64>,
    limit: Option<u64>,
    lower_bound: u64,
    partial: bool,
    model: Option<ModelCheck>,
    unfaithful: Option<Unfaithful>,
    results: Vec<ResultJson<'a, T>>,
}

#[derive(Serialize)]
struct ResultJson<'a, T> {
    #[serde(flatten)]
    result: &'a T,
    /// Repeated, so that a result that is copied out alone still says how far to trust it.
    partial: bool,
}

#[derive(Serialize)]
pub struct TuningJson<'a> {
    #[serde(flatten)]
    replays: ReplaysJson<'a, Candidate>,
    recommended: Option<String>,
    conf: Option<&'a str>,
}

fn replays<'a, T>(
    results: &'a [T],
    budget: Budget,
    lower_bound: u64,
    model: Option<ModelCheck>,
    unfaithful: Option<Unfaithful>,
    workload: &Workload,
) -> ReplaysJson<'a, T> {
    let partial = workload.evidence.starts_in_mid_run();
    let results = results.iter().map(|result| ResultJson { result, partial }).collect();
    ReplaysJson { capacity: budget.capacity, limit: budget.limit, lower_bound, partial, model, unfaithful, results }
}

pub fn comparison<'a>(found: &'a Comparison, workload: &Workload) -> ReplaysJson<'a, Replay> {
    replays(&found.results, found.budget, found.lower_bound, found.model, found.unfaithful, workload)
}

pub fn tuning<'a>(found: &'a Tuning, workload: &Workload) -> TuningJson<'a> {
    let unfaithful = if let Conclusion::CannotTell(why) = found.conclusion { Some(why) } else { None };
    TuningJson {
        replays: replays(&found.results, found.budget, found.lower_bound, found.model, unfaithful, workload),
        recommended: found.recommended().map(|chosen| chosen.spec.to_string()),
        conf: found.recommended().map(|chosen| &*chosen.line),
    }
}
