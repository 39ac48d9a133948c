//! The JSON of `run`: one step on one allocator.

use std::sync::Arc;

use serde::Serialize;

use super::stop_json::{StopJson, stop_json};
use crate::alloc::Event;
use crate::device::{Computation, THREADS, blocks_for};
use crate::engine::{ExpectCheck, GpuMeasurement, Placer, Simulator, StepFailure};
use crate::heap::Span;
use crate::launch::LaunchEffect;
use crate::report::operand_name;
use crate::workload::{Access, Stream, Workload};

#[derive(Serialize)]
pub struct StepJson<'a> {
    step: usize,
    allocator: String,
    op: &'static str,
    status: &'static str,
    segment: Option<u32>,
    offset: Option<u64>,
    block_size: Option<u64>,
    reserved: u64,
    high_water: Option<u64>,
    events: &'a [Event],
    #[serde(skip_serializing_if = "Option::is_none")]
    copied: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pages: Option<&'a [u32]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    free_pages: Option<u64>,
    #[serde(flatten)]
    failure: Option<FailureJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comment: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stopped: Option<StopJson>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failed_checks: Vec<&'a ExpectCheck>,
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<&'a [Option<f32>]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hazards: Option<Vec<HazardJson>>,
    #[serde(flatten)]
    launch: Option<LaunchJson<'a>>,
}

#[derive(Serialize)]
struct FailureJson {
    reason: &'static str,
    index: Option<usize>,
}

#[derive(Serialize)]
struct HazardJson {
    kind: &'static str,
    buffer: String,
    victim: Option<String>,
    access: Access,
    bytes: Span,
    #[serde(skip_serializing_if = "Option::is_none")]
    earlier_step: Option<usize>,
}

#[derive(Serialize)]
struct LaunchJson<'a> {
    rebased: bool,
    profile: Vec<TaskJson<'a>>,
}

#[derive(Serialize)]
struct TaskJson<'a> {
    op: &'a str,
    task: usize,
    stream: Stream,
    block_dim: Option<u64>,
    threads: Option<u64>,
    shape_type: &'static str,
    kernel: String,
    computed: bool,
    milliseconds: Option<f32>,
}

/// The simulator's last step.
pub fn step<'a>(
    sim: &'a Simulator,
    workload: &Workload,
    placer: &Placer,
    checks: &'a [ExpectCheck],
    card: Option<&GpuMeasurement>,
) -> StepJson<'a> {
    let placement = sim.placement(workload);
    let effect = sim.effect.as_deref();
    let failure = sim.failure.map(|failure| FailureJson {
        reason: sim.reason().unwrap_or(failure.reason()),
        index: match failure {
            StepFailure::Launch(rejection) => rejection.index(),
            StepFailure::Allocator(_) => None,
        },
    });
    StepJson {
        step: sim.position - 1,
        allocator: placer.to_string(),
        op: workload.steps[sim.position - 1].op(),
        status: sim.status().name(),
        segment: placement.segment,
        offset: placement.offset,
        block_size: placement.block_size,
        reserved: sim.reserved(),
        high_water: sim.high_water(),
        events: &sim.ctx.events,
        copied: sim.copied(workload),
        pages: sim.placed_pages(workload),
        free_pages: sim.page_tables().map(|tables| tables.free_pages()),
        failure,
        comment: comment(sim),
        stopped: sim.stop().map(|stop| stop_json(&stop, workload)),
        failed_checks: checks.iter().filter(|check| !check.holds()).collect(),
        values: effect.and_then(|effect| effect.values.as_deref()),
        hazards: effect.and_then(|effect| hazards(effect, workload)),
        launch: effect.and_then(|effect| launch(effect, card)),
    }
}

/// What a program said after its last answer in the step.
fn comment(sim: &Simulator) -> Option<Arc<str>> {
    sim.ctx.events.iter().rev().find_map(|event| match *event {
        Event::Answer { number } => sim.policy().exchange(number)?.comment,
        _ => None,
    })
}

/// A launch always has the list, and another step only if it did harm.
fn hazards(effect: &LaunchEffect, workload: &Workload) -> Option<Vec<HazardJson>> {
    if !effect.is_launched() && effect.hazards.is_empty() {
        return None;
    }
    let hazards = effect.hazards.iter().map(|hazard| HazardJson {
        kind: hazard.kind.name(),
        buffer: operand_name(workload, hazard.buffer),
        victim: hazard.victim.map(|victim| operand_name(workload, victim)),
        access: hazard.access,
        bytes: hazard.bytes,
        earlier_step: hazard.earlier.map(|work| work.step()),
    });
    Some(hazards.collect())
}

fn launch<'a>(effect: &'a LaunchEffect, card: Option<&GpuMeasurement>) -> Option<LaunchJson<'a>> {
    let profile = effect.tasks.iter().enumerate().map(|(index, task)| TaskJson {
        op: &task.op.name,
        task: task.index,
        stream: effect.stream,
        block_dim: task.kernel.built_in().map(blocks_for),
        threads: task.kernel.built_in().map(|_| THREADS),
        shape_type: task.op.form.name(),
        kernel: task.kernel.to_string(),
        computed: task.computation == Some(Computation::Done),
        milliseconds: card.and_then(|card| *card.milliseconds.get(index)?),
    });
    effect.is_launched().then(|| LaunchJson { rebased: effect.is_rebased, profile: profile.collect() })
}
