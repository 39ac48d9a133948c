//! The JSON of `explain`, for OOMs of which there is only a message. What a heap would tell is `null`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::analysis::{ArithmeticCause, Basis, CardPart, Certainty, DiagnosisKind, MessageVerdict};
use crate::job::PhaseKind;
use crate::report::failure::message::{headline, next_step};
use crate::workload::{Message, MessageLog};

#[derive(Serialize)]
pub struct MessagesJson<'a> {
    /// 0 if no message names it.
    device: u32,
    owner: String,
    host_memory: bool,
    allocator: Option<()>,
    events: usize,
    #[serde(rename = "final")]
    at_end: Option<()>,
    peak: Option<()>,
    model: Option<()>,
    growth: [(); 0],
    ooms: Vec<MessageOomJson<'a>>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct MessageOomJson<'a> {
    event: Option<()>,
    request: Option<u64>,
    device_free: Option<u64>,
    reserved: Option<u64>,
    allocated: Option<u64>,
    total: Option<u64>,
    limit: Option<u64>,
    cached_free: Option<u64>,
    largest_free_block: Option<()>,
    cause: Option<ArithmeticCause>,
    diagnosis: DiagnosisKind,
    certainty: Certainty,
    verdict: String,
    advice: [NextStepJson; 1],
    frame: Option<String>,
    op: Option<&'a str>,
    phase: Option<PhaseKind>,
    card: Vec<PartJson>,
    line: usize,
    count: usize,
    ranks: &'a BTreeSet<u64>,
    gpus: &'a BTreeSet<u32>,
}

#[derive(Serialize)]
struct NextStepJson {
    basis: Basis,
    text: String,
}

#[derive(Serialize)]
struct PartJson {
    part: CardPart,
    bytes: u64,
}

/// An entry of `devices` for each GPU that a message is first of.
pub fn messages(log: &MessageLog) -> Vec<MessagesJson<'_>> {
    let mut by_device = BTreeMap::<_, Vec<MessageOomJson>>::new();
    for message in &log.messages {
        by_device.entry((message.is_host_memory, message.gpu.unwrap_or(0))).or_default().push(oom(message, log));
    }
    let device = |((host_memory, device), ooms)| MessagesJson {
        device,
        owner: if host_memory { "host memory".into() } else { format!("GPU {device}") },
        host_memory,
        allocator: None,
        events: 0,
        at_end: None,
        peak: None,
        model: None,
        growth: [],
        ooms,
        warnings: &log.warnings,
    };
    by_device.into_iter().map(device).collect()
}

fn oom<'a>(message: &'a Message, log: &MessageLog) -> MessageOomJson<'a> {
    let verdict = MessageVerdict::of(message, &log.stacks);
    let figures = &message.figures;
    MessageOomJson {
        event: None,
        request: figures.request,
        device_free: figures.free,
        reserved: figures.reserved,
        allocated: figures.allocated,
        total: figures.total,
        limit: figures.limit,
        cached_free: verdict.cached_free(),
        largest_free_block: None,
        cause: verdict.cause(),
        diagnosis: verdict.diagnosis.kind(),
        certainty: verdict.certainty,
        verdict: headline(&verdict).text,
        advice: [NextStepJson { basis: Basis::General, text: next_step(&verdict, log).text }],
        frame: log.stacks.blame(message.stack).map(|line| log.stacks.line(line).to_string()),
        op: message.op.as_deref(),
        phase: verdict.phase,
        card: verdict.card.iter().map(|&(part, bytes)| PartJson { part, bytes }).collect(),
        line: message.line,
        count: message.count,
        ranks: &message.ranks,
        gpus: &message.gpus,
    }
}
