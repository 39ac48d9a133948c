//! The JSON of `fit`.

use serde::Serialize;

use crate::analysis::Fit;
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
    results: Vec<ResultJson>,
    memory: Vec<SampleJson>,
    recordings: &'a [Recording],
}

#[derive(Serialize)]
pub struct Recording {
    pub value: u64,
    pub file: String,
}

#[derive(Serialize)]
struct ResultJson {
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

pub fn fitting<'a>(found: &'a Fit, recordings: &'a [Recording], workload: &Workload) -> FitJson<'a> {
    let results = found.results.iter().map(|result| ResultJson {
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
