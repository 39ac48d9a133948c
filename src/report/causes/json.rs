//! Causes and holders, in the JSON of an OOM or a peak.

use serde::Serialize;

use super::{evidence, fix};
use crate::analysis::{Activity, Causes, HeldBytes};
use crate::workload::Workload;

/// Each is `null` for a moment that was not looked into.
#[derive(Default, Serialize)]
pub struct CausesJson {
    causes: Option<Vec<CauseJson>>,
    held_by: Option<Vec<HeldJson>>,
    activity: Option<Activity>,
    step: Option<u64>,
}

#[derive(Serialize)]
struct CauseJson {
    kind: &'static str,
    bytes: u64,
    saves: Option<u64>,
    frame: Option<String>,
    holder: Option<String>,
    fix: String,
    evidence: String,
}

#[derive(Serialize)]
struct HeldJson {
    path: String,
    function: Option<String>,
    bytes: u64,
}

pub fn causes(found: &Causes, workload: &Workload) -> CausesJson {
    let causes = found.list.iter().map(|cause| CauseJson {
        kind: cause.kind.name(),
        bytes: if cause.held() > 0 { cause.held() } else { cause.refused },
        saves: cause.saves,
        frame: cause.line.map(|line| workload.stacks.line(line).to_string()),
        holder: cause.holder.as_ref().map(|who| who.holder.path.clone()),
        fix: fix(cause),
        evidence: evidence(cause),
    });
    let held_by = found.held_by.as_ref().map(|held| {
        let row = |each: &HeldBytes| HeldJson {
            path: each.holder.path.clone(),
            function: each.holder.function.clone(),
            bytes: each.bytes,
        };
        held.iter().map(row).collect()
    });
    CausesJson { causes: Some(causes.collect()), held_by, activity: found.activity, step: found.step }
}
