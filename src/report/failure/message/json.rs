//! The JSON of `explain`, for OOMs of which there is only a message. What a heap would tell is `null`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::details::{expandable_warning, sign};
use super::headline;
use super::step::steps;
use crate::analysis::{ArithmeticCause, Basis, CardPart, Certainty, DiagnosisKind, MessageVerdict};
use crate::job::PhaseKind;
use crate::report::failure::json::AdviceJson;
use crate::report::fix;
use crate::workload::{Message, MessageLog, MessageSource, ServingEngine};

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
    source: &'static str,
    engine: Option<ServingEngine>,
    advice: Vec<AdviceJson>,
    causes: Vec<LikelyCauseJson>,
    peak_buffers: Vec<PeakBufferJson<'a>>,
    frame: Option<String>,
    op: Option<&'a str>,
    phase: Option<PhaseKind>,
    card: Vec<PartJson>,
    line: usize,
    count: usize,
    ranks: &'a BTreeSet<u64>,
    gpus: &'a BTreeSet<u32>,
}

/// With the keys of a trace's cause.
#[derive(Serialize)]
struct LikelyCauseJson {
    kind: &'static str,
    certainty: Certainty,
    bytes: Option<()>,
    saves: Option<()>,
    frame: Option<String>,
    holder: Option<()>,
    fix: String,
    evidence: String,
}

#[derive(Serialize)]
struct PeakBufferJson<'a> {
    bytes: u64,
    shape: Option<&'a str>,
    op: Option<&'a str>,
    frame: Option<String>,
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
        by_device.entry((message.memory.is_hosts(), message.gpu.unwrap_or(0))).or_default().push(oom(message, log));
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

fn source_name(source: MessageSource) -> &'static str {
    match source {
        MessageSource::Caching | MessageSource::MallocAsync | MessageSource::Mps | MessageSource::Host => "pytorch",
        MessageSource::Driver => "driver",
        MessageSource::TensorFlow => "tensorflow",
        MessageSource::Xla => "jax",
        MessageSource::Paddle => "paddle",
        MessageSource::Vllm => "vllm",
        MessageSource::Sglang => "sglang",
        MessageSource::LlamaCpp => "llama.cpp",
        MessageSource::OnnxRuntime => "onnxruntime",
        MessageSource::CuPy => "cupy",
        MessageSource::Rmm => "rmm",
        MessageSource::Nccl => "nccl",
        MessageSource::Triton => "triton",
    }
}

fn oom<'a>(message: &'a Message, log: &MessageLog) -> MessageOomJson<'a> {
    let verdict = MessageVerdict::of(message, &log.stacks);
    let figures = &message.figures;
    let frame = log.stacks.blame(message.stack).map(|line| log.stacks.line(line).to_string());
    let warning = expandable_warning(&verdict).map(|warning| (Basis::General, warning));
    let advice = steps(&verdict, log).into_iter().chain(warning).map(|(basis, text)| AdviceJson { basis, text });
    let causes = verdict.likely_cause.iter().map(|found| LikelyCauseJson {
        kind: found.cause.kind.name(),
        certainty: Certainty::Likely,
        bytes: None,
        saves: None,
        frame: frame.clone(),
        holder: None,
        fix: fix(&found.cause),
        evidence: sign(found),
    });
    let peak_buffers = message.peak_buffers.iter().map(|buffer| PeakBufferJson {
        bytes: buffer.bytes,
        shape: buffer.shape.as_deref(),
        op: buffer.op.as_deref(),
        frame: buffer.line.as_ref().map(ToString::to_string),
    });
    let parts =
        verdict.picture().iter().flat_map(|card| &card.parts).map(|&(part, bytes)| PartJson { part, bytes }).collect();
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
        source: source_name(message.source),
        engine: verdict.serving.as_ref().map(|serving| serving.engine),
        advice: advice.collect(),
        causes: causes.collect(),
        peak_buffers: peak_buffers.collect(),
        frame,
        op: message.op.as_deref(),
        phase: verdict.phase,
        card: parts,
        line: message.line,
        count: message.count,
        ranks: &message.ranks,
        gpus: &message.gpus,
    }
}
