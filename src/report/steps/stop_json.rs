//! The JSON of a program that could not go on.

use serde::Serialize;

use crate::alloc::{BadAnswer, ProgramHalt};
use crate::engine::ProgramStop;
use crate::heap::Span;
use crate::report::allocation_name;
use crate::workload::{Birth, Workload};

#[derive(Serialize)]
pub struct StopJson {
    step: usize,
    reason: &'static str,
    message: String,
    block: Option<BlockJson>,
    victim: Option<BlockJson>,
}

#[derive(Serialize)]
struct BlockJson {
    buffer: Option<String>,
    offset: u64,
    size: u64,
}

pub fn stop_json(stop: &ProgramStop, workload: &Workload) -> StopJson {
    let named = |span: Span, buffer| BlockJson { buffer, offset: span.offset, size: span.size };
    let mut json = StopJson {
        step: stop.step,
        reason: stop.halt.reason(),
        message: stop.halt.to_string(),
        block: None,
        victim: None,
    };
    if let ProgramHalt::Wrong { block, flaw } = stop.halt {
        let request = workload.steps[stop.step].request();
        json.block =
            Some(named(block, request.map(|request| workload.buffer_name(request.buffer, Birth::at(stop.step)))));
        if let BadAnswer::Overlap { victim, allocation, .. } = flaw {
            json.victim = Some(named(victim, Some(allocation_name(workload, allocation))));
        }
    }
    json
}
