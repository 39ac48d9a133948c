//! Launches, their rejections and their hazards, in words.

use crate::base::{Bytes, Count, count_of, shorten};
use crate::device::{Computation, MAX_WORK, MAX_WRITTEN};
use crate::launch::{EffectKind, Hazard, HazardKind, LaunchEffect, Rejection};
use crate::report::{Paragraph, Tone, floats, operand_name, place};
use crate::workload::{Access, Workload};

/// Of tasks, and of buffers.
const MAX_NAMED: usize = 8;

pub fn effect(effect: &LaunchEffect, workload: &Workload) -> Vec<Paragraph> {
    let mut paragraphs: Vec<Paragraph> =
        effect.hazards.iter().map(|found| Tone::Bad.says(hazard(found, effect, workload))).collect();
    for &(victim, _) in effect.overwritten.iter().take(MAX_NAMED) {
        let victim = operand_name(workload, victim);
        paragraphs.push(
            Tone::Warning.says(format!(
                "A temporary of this graph lies where {victim} does, which now counts as never written."
            )),
        );
    }
    if effect.is_rebased {
        paragraphs.push(
            Tone::Warning
                .says("The stream's scratch has moved since this op last saw it, so its argument table is rebased."),
        );
    }
    paragraphs.push(Tone::Plain.says(outcome(effect)));
    paragraphs.extend(not_computed(effect).map(|text| Tone::Dim.says(text)));
    paragraphs
}

fn outcome(effect: &LaunchEffect) -> String {
    let stream = effect.stream;
    let kernels: Vec<String> =
        effect.tasks.iter().take(MAX_NAMED).map(|task| shorten(&task.kernel.name(), 40).into()).collect();
    let tasks = match effect.tasks.len() {
        0 => "no task".into(),
        count => {
            format!("{}: {}{}", count_of(count, "task"), kernels.join(", "), if count > MAX_NAMED { ", …" } else { "" })
        }
    };
    match (effect.kind, &effect.values) {
        (EffectKind::Launch, _) => format!("The arguments pass, and stream {stream} runs {tasks}."),
        (EffectKind::Captured, _) => format!("Nothing runs. The graph records these addresses, with {tasks}."),
        (EffectKind::Replay, _) => {
            format!("Nothing is allocated. At the addresses of the capture, stream {stream} runs {tasks}.")
        }
        (EffectKind::Load, _) if effect.op.as_ref().is_some_and(|op| !op.scratch.is_empty()) => {
            format!("The op is loaded, and points into the scratch that all ops of stream {stream} share.")
        }
        (EffectKind::Load, _) => format!("The op is loaded on stream {stream}. It needs no scratch."),
        (EffectKind::ReadOrWrite, Some(values)) => format!("Values: {}", floats(values, values.len())),
        (EffectKind::ReadOrWrite, None) => {
            format!("{} is written.", Bytes(effect.touches.iter().map(|(span, _)| span.size).sum()))
        }
    }
}

/// Only the first reason is told, since the later tasks mostly read what that one wrote.
fn not_computed(effect: &LaunchEffect) -> Option<String> {
    effect.tasks.iter().find_map(|task| {
        let why = match task.computation? {
            Computation::Done => return None,
            Computation::Declared => "is only declared".into(),
            Computation::UnknownInput => "reads unknown values".into(),
            Computation::OverLimit => format!(
                "would pass the simulator's {} of written bytes or its {} multiplications",
                Bytes(MAX_WRITTEN),
                Count(MAX_WORK)
            ),
        };
        Some(format!("{} {why}, so what it writes is unknown.", shorten(&task.kernel.name(), 40)))
    })
}

fn hazard(hazard: &Hazard, effect: &LaunchEffect, workload: &Workload) -> String {
    let launch = if effect.kind == EffectKind::Replay { "the replay" } else { "the launch" };
    let buffer = operand_name(workload, hazard.buffer);
    let victim = hazard.victim.map(|victim| operand_name(workload, victim));
    let bytes = format!("{} at {}", Bytes(hazard.bytes.size), place(hazard.bytes));
    let verb = if hazard.access == Access::Write { "writes" } else { "reads" };
    let owner = victim.as_ref().map_or("No live buffer is there, this time.".into(), |victim| {
        format!("They belong to {}{victim}.", if *victim == buffer { "the new " } else { "" })
    });
    match hazard.kind {
        HazardKind::Overrun => format!("Overrun: {launch} {verb} {bytes}, past the end of {buffer}. {owner}"),
        HazardKind::UseAfterFree if hazard.bytes.size == 0 => {
            format!("Use after free: {buffer} was freed, and is passed to {launch}.")
        }
        HazardKind::UseAfterFree => {
            format!("Use after free: {buffer} was freed, and {launch} {verb} its {bytes}. {owner}")
        }
        HazardKind::UninitializedRead => {
            format!("Uninitialised read: {launch} reads {bytes} of {buffer}, which nothing has written for it.")
        }
        HazardKind::DataRace(earlier_access) => {
            let earlier = hazard.earlier.expect("a race is with some work");
            let (step, stream) = (earlier.step() + 1, earlier.stream);
            let act = if earlier_access == Access::Write { "writing" } else { "reading" };
            format!(
                "Data race: this {verb} {buffer}, which step {step} may still be {act} on stream {stream}. No event and no sync orders the two."
            )
        }
        HazardKind::StreamRace(stream) => format!(
            "Stream race: {} reuses {bytes}, and stream {stream} may still be running on them as {buffer}. Wait for that stream first, or use record_stream.",
            victim.unwrap_or_default()
        ),
    }
}

pub fn rejection(rejection: Rejection, workload: &Workload) -> String {
    let name = |operand| operand_name(workload, operand);
    let short = |side, index, size, expected| {
        format!("{side} {index} has {size} B, and the op expects {expected} B. That is beyond the slack of its check.")
    };
    match rejection {
        Rejection::NotLoaded => "the op is not loaded.".into(),
        Rejection::NotCaptured => "the graph has not been captured yet.".into(),
        Rejection::InputCount { given, expected } => {
            format!("the op takes {}, not {given}.", count_of(expected, "input"))
        }
        Rejection::OutputCount { given, expected } => {
            format!("the op takes {}, not {given}.", count_of(expected, "output"))
        }
        Rejection::InputSize { index, size, expected } => short("input", index, size, expected),
        Rejection::OutputSize { index, size, expected } => short("output", index, size, expected),
        Rejection::InputShapes { given, expected } => {
            format!("{} came with {}.", count_of(expected, "input"), count_of(given, "shape"))
        }
        Rejection::OutputShapes { given, expected } => {
            format!("{} came with {}.", count_of(expected, "output"), count_of(given, "shape"))
        }
        Rejection::BadShape => {
            "the shapes do not suit the kernel. Matmul takes [m, k], [k, n] and [m, n]; the others take equal counts."
                .into()
        }
        Rejection::NoBuffer(operand) => format!("{} was never given memory, so its pointer is null.", name(operand)),
        Rejection::NotCommitted(operand) => format!("{} is only planned. Commit first.", name(operand)),
        Rejection::Misaligned { operand, offset } => {
            format!("{} is at offset {offset}, not a multiple of 4. A GPU would fault on its floats.", name(operand))
        }
        Rejection::OutOfSegment { operand, size: None } => {
            format!("the segment of {} has gone back to the device. A GPU would fault.", name(operand))
        }
        Rejection::OutOfSegment { operand, size: Some(size) } => {
            format!("{} from the start of {} would leave its segment. A GPU would fault.", Bytes(size), name(operand))
        }
        Rejection::NotContiguous => {
            "a paged buffer has no one address. Only a kernel that follows its table could use it.".into()
        }
        Rejection::NotLive => "that buffer was freed.".into(),
        Rejection::TooLong { size, room } => format!("the values take {size} B, and the buffer has {room} B."),
        Rejection::TooMuchMemory => format!("the simulator holds at most {} of written bytes.", Bytes(MAX_WRITTEN)),
    }
}
