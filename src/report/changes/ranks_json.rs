//! `explain` on the ranks of one job.

use serde::Serialize;

use crate::analysis::RankRow;
use crate::ranks::Ranks;
use crate::report::failure::json::DeviceJson;
use crate::report::{ranks_lead, why_skipped};

#[derive(Serialize)]
pub struct RanksJson {
    devices: Vec<serde_json::Value>,
    findings: Vec<String>,
    skipped: Vec<SkippedJson>,
}

#[derive(Serialize)]
struct RankJson<'a> {
    file: String,
    #[serde(flatten)]
    device: DeviceJson<'a>,
}

#[derive(Serialize)]
struct SkippedJson {
    file: String,
    reason: String,
}

/// It borrows nothing, so that one rank's trace can go before the next is read.
pub fn rank(row: &RankRow, device: DeviceJson) -> serde_json::Result<serde_json::Value> {
    serde_json::to_value(RankJson { file: row.file.to_string_lossy().into(), device })
}

/// `devices` has what [`rank`] gives for each row.
pub fn ranks(found: &Ranks, devices: Vec<serde_json::Value>) -> RanksJson {
    let skipped = found.skipped.iter();
    RanksJson {
        devices,
        findings: ranks_lead(found).into_iter().map(|paragraph| paragraph.text).collect(),
        skipped: skipped
            .map(|(file, why)| SkippedJson { file: file.to_string_lossy().into(), reason: why_skipped(why) })
            .collect(),
    }
}
