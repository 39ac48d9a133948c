//! Writes a scenario, one step to a line.

use ron::extensions::Extensions;
use ron::ser::PrettyConfig;
use serde::Serialize;

use super::VERSION;
use super::syntax::{Item, RequestSize, Size, Sizes};
use super::tasks::WrittenTask;
use crate::base::without_homes;
use crate::workload::*;

/// Any value as RON, on one line.
pub(super) fn spell(value: &impl Serialize) -> String {
    let one_line = PrettyConfig::new().depth_limit(0).struct_names(true);
    let options = ron::Options::default().with_default_extension(Extensions::IMPLICIT_SOME);
    options.to_string_pretty(value, one_line).expect("steps are plain data")
}

pub fn quoted(text: &str) -> String {
    spell(&text)
}

/// The workload must hold no recorded events: see [`Workload::to_scenario`].
pub fn write(workload: &Workload) -> String {
    let mut text = format!("Scenario(\n    version: {VERSION},\n    title: {},\n", quoted(&workload.title));
    if !workload.summary.is_empty() {
        text += &format!("    summary: {},\n", quoted(&workload.summary));
    }
    text += &format!("    allocators: {},\n", spell(&workload.allocators));
    let capacity = workload.capacity.map_or_else(|| quoted("unlimited"), |capacity| spell(&Size(capacity)));
    text += &format!("    capacity: {capacity},\n    steps: [\n");

    // A scenario is made to be shared.
    let frames: Vec<Box<str>> = workload.stacks.lines().map(|line| without_homes(&line.to_string()).into()).collect();
    let mut repeats = workload.repeats.iter().peekable();
    let mut next_step = 0;
    let mut next_mark = 0;
    let mut is_in_capture = false;
    loop {
        let indent = if is_in_capture { "    " } else { "" };
        let line = if let Some(repeat) =
            repeats.next_if(|repeat| repeat.steps.start == next_step && repeat.marks.start == next_mark)
        {
            next_step = repeat.steps.end;
            next_mark = repeat.marks.end;
            repeat.text.clone()
        } else if let Some(mark) = workload.marks.get(next_mark).filter(|mark| mark.at <= next_step) {
            next_mark += 1;
            spell(&item_of_mark(&mark.kind))
        } else if let Some(step) = workload.steps.get(next_step) {
            next_step += 1;
            match step {
                Step::Capture(capture) => {
                    is_in_capture = true;
                    text += &format!("        {}\n", opening(capture));
                    continue;
                }
                Step::EndCapture => {
                    is_in_capture = false;
                    text += CAPTURE_END;
                    continue;
                }
                Step::Alloc(request) if is_in_capture => {
                    let plain = Step::Alloc(Request { stream: Stream(0), pool: Pool(0), ..*request });
                    spell(&item_of_step(workload, &frames, &plain))
                }
                _ => spell(&item_of_step(workload, &frames, step)),
            }
        } else {
            return text + if is_in_capture { CAPTURE_END } else { "" } + "    ],\n)\n";
        };
        text += &format!("        {indent}{line},\n");
    }
}

const CAPTURE_END: &str = "        ]),\n";

/// A capture up to its first step.
fn opening(Capture { graph, pool, stream }: &Capture) -> String {
    let pool = pool.graph_index().is_none().then_some(*pool);
    let empty = spell(&Item::Capture { name: (**graph).into(), pool, stream: *stream, steps: Vec::new() });
    empty.trim_end_matches([']', ')']).into()
}

/// `frames` has the label of each source line.
fn item_of_step(workload: &Workload, frames: &[Box<str>], step: &Step) -> Item {
    let name = |buffer: &BufferId| workload.buffer_name(*buffer, Birth::BEFORE_RECORDING).into_boxed_str();
    match step {
        Step::Alloc(request) => Item::Alloc {
            name: name(&request.buffer),
            size: RequestSize::exactly(request.size),
            align: request.align.map(Size),
            stream: request.stream,
            pool: request.pool,
            prefer: request.prefer.as_ref().map(name),
            frame: workload.stacks.blame(request.stack).map(|line| frames[line.index()].clone()),
        },
        Step::Free(buffer) => Item::Free(name(buffer)),
        Step::Resize(request) => Item::Resize { name: name(&request.buffer), size: RequestSize::exactly(request.size) },
        Step::Fork { request, from } => Item::Fork { name: name(&request.buffer), from: name(from) },
        Step::EmptyCache => Item::EmptyCache,
        Step::Commit => Item::Commit,
        Step::Reset => Item::Reset,
        Step::RecordStream(buffer, stream) => Item::RecordStream { name: name(buffer), stream: *stream },
        Step::Sync(stream) => Item::Sync(*stream),
        Step::RecordEvent(event, stream) => Item::RecordEvent { name: (**event).into(), stream: *stream },
        Step::WaitEvent(event, stream) => Item::WaitEvent { name: (**event).into(), stream: *stream },
        &Step::CreatePool(pool, PoolRules { no_split, use_on_oom, flushes }) => {
            Item::CreatePool { pool, no_split, use_on_oom, flushes }
        }
        Step::DeletePool(pool) => Item::DeletePool(*pool),
        Step::Write(buffer, values) => Item::Write { name: name(buffer), values: values.clone() },
        Step::Read(buffer) => Item::Read(name(buffer)),
        Step::Load(op) => item_of_op(op),
        Step::Launch(launch) => Item::Launch {
            op: (*launch.op).into(),
            inputs: launch.inputs.iter().map(name).collect(),
            outputs: launch.outputs.iter().map(name).collect(),
            input_shapes: launch.input_shapes.clone(),
            output_shapes: launch.output_shapes.clone(),
        },
        Step::Replay(graph) => Item::Replay((**graph).into()),
        Step::Capture(_) | Step::EndCapture => unreachable!("the caller writes these around their steps"),
        Step::Recorded(_) | Step::Edited(_) => {
            unreachable!("a trace or an edit is made a scenario before it is written")
        }
    }
}

fn item_of_op(op: &Op) -> Item {
    let name = (*op.name).into();
    let scratch = Sizes(op.scratch.clone());
    let stream = op.stream;
    match op.form.clone() {
        OpForm::Static { inputs, outputs, tasks } => {
            let tasks = tasks.iter().map(WrittenTask::of).collect();
            Item::LoadOp { name, inputs: Sizes(inputs), outputs: Sizes(outputs), scratch, tasks, stream }
        }
        OpForm::Dynamic { inputs, outputs, kernel, value } => {
            Item::LoadDynamicOp { name, inputs: inputs as u16, outputs: outputs as u16, kernel, value, scratch, stream }
        }
    }
}

fn item_of_mark(mark: &MarkKind) -> Item {
    match mark {
        MarkKind::Note(text) => Item::Note(text.clone()),
        MarkKind::Ask(Question::Where, text) => Item::AskWhere(text.clone()),
        MarkKind::Ask(Question::Fits, text) => Item::AskFits(text.clone()),
        MarkKind::Ask(Question::Number(quantity), text) => Item::AskNumber { text: text.clone(), of: *quantity },
        MarkKind::Ask(Question::Choice { choices, answer }, text) => {
            Item::AskChoice { text: text.clone(), choices: choices.clone(), answer: answer.clone() }
        }
        MarkKind::Expect(expected) => Item::Expect {
            allocator: expected.allocator.as_deref().map(Box::from),
            status: expected.status,
            segment: expected.segment,
            offset: expected.offset.map(Size),
            block_size: expected.block_size.map(Size),
            reserved: expected.reserved.map(Size),
            high_water: expected.high_water.map(Size),
            free_blocks: expected.free_blocks.map(|count| count as u32),
            largest_free_block: expected.largest_free_block.map(Size),
            reason: expected.reason.as_deref().map(Box::from),
            hazard: expected.hazard.as_deref().map(Box::from),
            rebased: expected.rebased,
            values: expected.values.as_deref().map(Box::from),
        },
    }
}
