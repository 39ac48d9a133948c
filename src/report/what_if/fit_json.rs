//! The JSON of `fit`.

use serde::Serialize;

use crate::analysis::FitResult;
use crate::report::what_if::fitting::doubt;
use crate::workload::Workload;

#[derive(Serialize)]
pub struct FitJson<'a> {
    capacity: u64,
    outside: Option<u64>,
    limit: Option<u64>,
    largest: Option<u64>,
    lasting: Option<u64>,
    rough: bool,
    doubts: Vec<String>,
    growing_frame: Option<String>,
    recommended: Option<String>,
    conf: Option<&'a str>,
    results: Vec<SettingFitJson>,
    memory: Vec<SampleJson>,
    recordings: &'a [RecordingJson],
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

pub fn fitting<'a>(found: &'a FitResult, recordings: &'a [RecordingJson], workload: &Workload) -> FitJson<'a> {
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
        rough: !found.doubts.is_empty(),
        doubts: found.doubts.iter().map(doubt).collect(),
        growing_frame: found.growth.as_ref().map(|growth| workload.stacks.line(growth.line).to_string()),
        recommended: found.better.as_ref().map(|(_, cure)| cure.spec.to_string()),
        conf: found.better.as_ref().map(|(_, cure)| &*cure.line),
        results: results.collect(),
        memory: memory.collect(),
        recordings,
    }
}
