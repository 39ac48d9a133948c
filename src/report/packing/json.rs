//! The JSON of `plan`.

use serde::Serialize;

use crate::analysis::{ExistingPacking, Feasibility, PlanResult};
use crate::workload::Workload;

#[derive(Serialize)]
pub struct PlanJson<'a> {
    lower_bound: u64,
    proven_bound: u64,
    size: u64,
    optimal: bool,
    fits: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    interpreter: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    given: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_reserved: Option<u64>,
    at_peak: Vec<&'a str>,
    warnings: &'a [String],
    buffers: Vec<BufferJson<'a>>,
}

#[derive(Serialize)]
struct BufferJson<'a> {
    id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    lower: i128,
    upper: i128,
    size: u64,
    offset: Option<u64>,
}

pub fn planning<'a>(found: &'a PlanResult, workload: &'a Workload) -> PlanJson<'a> {
    let buffers = found.buffers.iter().enumerate().map(|(index, buffer)| BufferJson {
        id: &buffer.id,
        name: workload.model().map(|model| &*model.tensors[index].name),
        lower: buffer.entry.lower,
        upper: buffer.entry.upper,
        size: buffer.entry.size,
        offset: buffer.entry.offset,
    });
    PlanJson {
        lower_bound: found.lower_bound,
        proven_bound: found.floor,
        size: found.size,
        optimal: found.is_optimal,
        fits: found.feasibility().map(|room| room == Feasibility::Fits),
        interpreter: if let Some(ExistingPacking::Interpreter(size)) = found.existing { Some(size) } else { None },
        given: if let Some(ExistingPacking::Given(size)) = found.existing { Some(size) } else { None },
        peak_reserved: if let Some(ExistingPacking::Recorded(size)) = found.existing { Some(size) } else { None },
        at_peak: found.at_peak.iter().map(|&index| &*found.buffers[index].id).collect(),
        warnings: &workload.warnings,
        buffers: buffers.collect(),
    }
}
