//! The same findings as JSON. Keys are only ever added.

use serde_json::{Value, json};

use super::{blame_name, operand_name, verdict};
use crate::analysis::{Blame, Comparison, Explanation, Holdings, Oom, Tuning};
use crate::device::{THREADS, blocks_for};
use crate::engine::{Check, Failure, Machine, Measured, Subject};
use crate::workload::{LineId, OpForm, Workload};

fn frame(workload: &Workload, line: Option<LineId>) -> Option<String> {
    line.map(|line| workload.stacks.line(line).to_string())
}

fn blamed(workload: &Workload, blame: Blame) -> Option<String> {
    frame(workload, if let Blame::Line(line) = blame { Some(line) } else { None })
}

/// The machine's last step.
pub fn step(
    machine: &Machine,
    workload: &Workload,
    subject: &Subject,
    checks: &[Check],
    card: Option<&Measured>,
) -> Value {
    let placement = machine.placement(workload);
    let mut object = json!({
        "step": machine.position - 1,
        "allocator": subject.to_string(),
        "op": workload.steps[machine.position - 1].op(),
        "status": machine.status().name(),
        "segment": placement.segment,
        "offset": placement.offset,
        "block_size": placement.block_size,
        "reserved": machine.reserved(),
        "high_water": machine.high_water(),
        "events": machine.host.events,
    });
    if let Some(failure) = machine.failure {
        object["reason"] = failure.reason().into();
        object["index"] = if let Failure::Launch(rejection) = failure { rejection.index() } else { None }.into();
    }
    let failed: Vec<_> = checks
        .iter()
        .filter(|check| !check.holds())
        .map(|check| json!({"key": check.key, "expected": check.expected, "found": check.found}))
        .collect();
    if !failed.is_empty() {
        object["failed_checks"] = failed.into();
    }
    let Some(effect) = &machine.effect else { return object };
    if let Some(values) = &effect.values {
        // By way of its shortest text, so that 0.1 is not written as 0.10000000149.
        object["values"] = values.iter().map(|value| value.to_string().parse::<f64>().ok()).collect();
    }
    if effect.rebased.is_some() || !effect.hazards.is_empty() {
        let name = |operand| operand_name(workload, operand);
        let hazards = effect.hazards.iter().map(|hazard| {
            json!({"kind": hazard.kind.name(), "buffer": name(hazard.buffer), "victim": hazard.victim.map(name), "access": hazard.access, "bytes": hazard.bytes})
        });
        object["hazards"] = hazards.collect();
    }
    if let (Some(op), Some(rebased)) = (&effect.op, effect.rebased) {
        let shape_type = if matches!(op.form, OpForm::Static { .. }) { "static" } else { "dynamic" };
        let profile = effect.tasks.iter().enumerate().map(|(index, task)| {
            json!({
                "op": *op.name, "task": index, "stream": op.stream, "block_dim": blocks_for(task.kernel), "threads": THREADS,
                "shape_type": shape_type, "kernel": task.kernel.to_string(), "milliseconds": card.and_then(|card| card.milliseconds.get(index)),
            })
        });
        (object["rebased"], object["profile"]) = (rebased.into(), profile.collect());
    }
    object
}

fn live_by(holdings: &Holdings, workload: &Workload) -> Value {
    let rows = holdings.holders.iter();
    rows.map(|holder| json!({"frame": blamed(workload, holder.blame), "label": blame_name(workload, holder.blame), "bytes": holder.live, "blocks": holder.blocks})).collect()
}

fn pinned_by(holdings: &Holdings, workload: &Workload) -> Value {
    let rows = holdings.pinners().into_iter();
    rows.map(|holder| json!({"frame": blamed(workload, holder.blame), "label": blame_name(workload, holder.blame), "live": holder.live, "pinned": holder.pinned})).collect()
}

fn by_stream(holdings: &Holdings) -> Value {
    holdings.by_stream.iter().map(|(stream, bytes)| json!({"stream": stream, "bytes": bytes})).collect()
}

fn by_pool(holdings: &Holdings) -> Value {
    holdings.by_pool.iter().map(|(pool, bytes)| json!({"pool": pool, "bytes": bytes})).collect()
}

fn oom(oom: &Oom, found: &Explanation, workload: &Workload) -> Value {
    let holdings = oom.detail.as_ref().map(|detail| &detail.holdings);
    let noted = workload
        .evidence
        .process()
        .and_then(|process| process.oom_stack)
        .filter(|_| workload.evidence.last_oom() == Some(oom.event));
    let idle = oom.detail.iter().flat_map(|detail| &detail.largest);
    json!({
        "event": oom.event,
        "request": oom.request,
        "device_free": oom.device_free,
        "reserved": oom.reserved,
        "cached_free": oom.cached_free,
        "largest_free_block": oom.largest_free_block,
        "cause": oom.cause,
        "verdict": verdict(oom, &found.growth, workload).0[0].text,
        "frame": frame(workload, workload.stacks.blame(oom.stack).or_else(|| workload.stacks.blame(noted?))),
        "shortfall": oom.shortfall(),
        "survived": oom.survived,
        "live_by": holdings.map(|holdings| live_by(holdings, workload)),
        "live_by_stream": holdings.map(by_stream),
        "live_by_pool": holdings.map(by_pool),
        "pinned_by": holdings.map(|holdings| pinned_by(holdings, workload)),
        "idle_blocks": idle.map(|(span, why)| json!({"segment": span.segment, "offset": span.offset, "size": span.size, "obstacle": why.name()})).collect::<Value>(),
    })
}

/// One entry of `devices`.
pub fn explanation(found: &Explanation, workload: &Workload) -> Value {
    let peak = &found.held_at_peak;
    json!({
        "device": workload.evidence.gpu(),
        "allocator": found.subject.to_string(),
        "events": workload.steps.len(),
        "partial": workload.evidence.starts_in_mid_run(),
        "final": found.at_end,
        "peak": {
            "reserved": found.peak_reserved, "requested": found.peak_requested, "event": found.peak_position.checked_sub(1),
            "live_by": live_by(peak, workload), "live_by_stream": by_stream(peak), "live_by_pool": by_pool(peak),
        },
        "pinned_by": pinned_by(&found.held_at_end, workload),
        "ooms": found.ooms.iter().map(|each| oom(each, found, workload)).collect::<Value>(),
        "growth": found.growth.iter().map(|growth| json!({"frame": frame(workload, Some(growth.line)), "bytes": growth.bytes, "events": growth.steps})).collect::<Value>(),
        "model": found.model,
        "repairs": found.repairs,
        "warnings": workload.warnings,
        "job": workload.evidence.process(),
    })
}

pub fn comparison(found: &Comparison, workload: &Workload) -> Value {
    json!({
        "capacity": found.budget.capacity, "limit": found.budget.limit, "lower_bound": found.lower_bound,
        "partial": workload.evidence.starts_in_mid_run(), "model": found.model, "results": with_partial(json!(found.results), workload),
    })
}

pub fn tuning(found: &Tuning, workload: &Workload) -> Value {
    json!({
        "capacity": found.budget.capacity, "limit": found.budget.limit, "lower_bound": found.lower_bound,
        "partial": workload.evidence.starts_in_mid_run(), "model": found.model, "results": with_partial(json!(found.results), workload),
        "recommended": found.recommended.map(|index| &found.results[index].replay.allocator), "conf": found.line,
    })
}

/// A result that is copied out alone still says how far to trust it.
fn with_partial(mut results: Value, workload: &Workload) -> Value {
    results
        .as_array_mut()
        .into_iter()
        .flatten()
        .for_each(|result| result["partial"] = workload.evidence.starts_in_mid_run().into());
    results
}
