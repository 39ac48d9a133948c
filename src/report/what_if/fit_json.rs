//! The JSON of `fit`.

use serde::Serialize;

use crate::analysis::{ConfirmingRun, DryRunResult, FitResult};
use crate::report::json::dry_run_note;
use crate::report::what_if::fitting::doubt;
use crate::workload::{DryRunNote, Workload};

#[derive(Serialize)]
pub struct FitJson<'a> {
    capacity: u64,
    outside: Option<u64>,
    limit: Option<u64>,
    largest: Option<u64>,
    lasting: Option<u64>,
    safe: Option<u64>,
    failed: Vec<FailedRunJson>,
    rough: bool,
    doubts: Vec<String>,
    growing_frame: Option<String>,
    recommended: Option<String>,
    conf: Option<&'a str>,
    results: Vec<SettingFitJson>,
    memory: Vec<SampleJson>,
    recordings: &'a [RecordingJson],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    confirmations: &'a [ConfirmingRun],
    #[serde(skip_serializing_if = "Option::is_none")]
    dry_run: Option<DryRunNote>,
}

#[derive(Serialize)]
struct FailedRunJson {
    value: u64,
    mistake: Option<&'static str>,
}

#[derive(Serialize)]
pub struct RecordingJson {
    pub value: u64,
    pub file: String,
}

#[derive(Serialize)]
struct SettingFitJson {
    allocator: String,
    largest: Option<u64>,
    lasting: Option<u64>,
}

#[derive(Serialize)]
struct SampleJson {
    value: u64,
    fixed: u64,
    growing: u64,
    peak_requested: u64,
    peak_reserved: Option<u64>,
}

pub fn fitting<'a>(
    found: &'a FitResult,
    whole_run: Option<&DryRunResult>,
    recordings: &'a [RecordingJson],
    workload: &Workload,
) -> FitJson<'a> {
    let results = found.results.iter().map(|result| SettingFitJson {
        allocator: result.spec.to_string(),
        largest: result.largest,
        lasting: result.lasting,
    });
    let memory = found.samples.iter().map(|sample| SampleJson {
        value: sample.value,
        fixed: sample.live.fixed,
        growing: sample.live.growing,
        peak_requested: sample.live.total(),
        peak_reserved: sample.reserved,
    });
    FitJson {
        capacity: found.room.capacity,
        outside: found.room.outside,
        limit: found.room.limit,
        largest: found.results[0].largest,
        lasting: found.results[0].lasting,
        safe: found.safe,
        failed: found
            .failed
            .iter()
            .map(|run| FailedRunJson { value: run.value, mistake: run.mistake.as_ref().map(|cause| cause.kind.name()) })
            .collect(),
        rough: found.is_rough(),
        doubts: found.doubts.iter().map(doubt).collect(),
        growing_frame: found.growth.as_ref().map(|growth| workload.stacks.line(growth.line).to_string()),
        recommended: found.better.as_ref().map(|(_, cure)| cure.spec.to_string()),
        conf: found.better.as_ref().map(|(_, cure)| &*cure.line),
        results: results.collect(),
        memory: memory.collect(),
        recordings,
        confirmations: &found.confirmations,
        dry_run: whole_run.map(dry_run_note).or_else(|| workload.evidence.dry_run().cloned()),
    }
}
