//! Writes a scenario, one step to a line.

use super::VERSION;
use crate::base::exact_size;
use crate::workload::*;

pub fn quoted(text: &str) -> String {
    ron::to_string(text).expect("any text can be quoted")
}

fn size(bytes: u64) -> String {
    let text = exact_size(bytes);
    if text.ends_with('B') { quoted(&text) } else { text }
}

fn list<T>(items: impl IntoIterator<Item = T>, show: impl FnMut(T) -> String) -> String {
    format!("[{}]", items.into_iter().map(show).collect::<Vec<_>>().join(", "))
}

fn sizes(sizes: &[u64]) -> String {
    list(sizes.iter().copied(), size)
}

/// `Name(key: value, …)`, without the fields that are `None`.
fn call(name: &str, fields: &[(&str, Option<String>)]) -> String {
    let given: Vec<String> =
        fields.iter().filter_map(|(key, value)| Some(format!("{key}: {}", value.as_ref()?))).collect();
    format!("{name}({})", given.join(", "))
}

/// The workload must hold no recorded events: see [`Workload::to_scenario`].
pub fn write(workload: &Workload) -> String {
    let mut text = format!("Scenario(\n    version: {VERSION},\n    title: {},\n", quoted(&workload.title));
    if !workload.summary.is_empty() {
        text += &format!("    summary: {},\n", quoted(&workload.summary));
    }
    text += &format!("    allocators: {},\n", list(&workload.allocators, |spec| quoted(spec)));
    text += &format!("    capacity: {},\n    steps: [\n", workload.capacity.map_or_else(|| quoted("unlimited"), size));
    let (mut step, mut mark) = (0, 0);
    let mut repeats = workload.repeats.iter().peekable();
    loop {
        let line =
            if let Some(repeat) = repeats.next_if(|repeat| (repeat.steps.start, repeat.marks.start) == (step, mark)) {
                (step, mark) = (repeat.steps.end, repeat.marks.end);
                repeat.text.clone()
            } else if let Some(next) = workload.marks.get(mark).filter(|next| next.at <= step) {
                mark += 1;
                write_mark(&next.kind)
            } else if let Some(next) = workload.steps.get(step) {
                step += 1;
                write_step(workload, next)
            } else {
                return text + "    ],\n)\n";
            };
        text += &format!("        {line},\n");
    }
}

fn write_step(workload: &Workload, step: &Step) -> String {
    let name = |buffer: &BufferId| quoted(&workload.buffer_name(*buffer, Birth::BEFORE_RECORDING));
    let stream = |stream: Stream| ("stream", (stream.0 != 0).then(|| stream.to_string()));
    match step {
        Step::Alloc(request) => {
            let frame =
                workload.stacks.blame(request.stack).map(|line| quoted(&workload.stacks.line(line).to_string()));
            call(
                "Alloc",
                &[
                    ("name", Some(name(&request.buffer))),
                    ("size", Some(size(request.size))),
                    ("align", request.align.map(size)),
                    stream(request.stream),
                    ("pool", request.pool.is_private().then(|| request.pool.0.to_string())),
                    ("prefer", request.prefer.as_ref().map(name)),
                    ("frame", frame),
                ],
            )
        }
        Step::Free(buffer) => format!("Free({})", name(buffer)),
        Step::EmptyCache => "EmptyCache".into(),
        Step::Commit => "Commit".into(),
        Step::Reset => "Reset".into(),
        Step::RecordStream(buffer, stream) => format!("RecordStream(name: {}, stream: {stream})", name(buffer)),
        Step::Sync(stream) => format!("Sync({stream})"),
        Step::Write(buffer, values) => format!("Write(name: {}, values: {values:?})", name(buffer)),
        Step::Read(buffer) => format!("Read({})", name(buffer)),
        Step::Load(op) => {
            let own = ("name", Some(quoted(&op.name)));
            let scratch = ("scratch", (!op.scratch.is_empty()).then(|| sizes(&op.scratch)));
            match &op.form {
                OpForm::Static { inputs, outputs, tasks } => {
                    let tasks = list(tasks, |task| format!("Task(kernel: {}, args: {:?})", task.kernel, task.args));
                    let sides = [("inputs", Some(sizes(inputs))), ("outputs", Some(sizes(outputs)))];
                    call(
                        "LoadOp",
                        &[&[own][..], &sides, &[scratch, ("tasks", Some(tasks)), stream(op.stream)]].concat(),
                    )
                }
                OpForm::Dynamic { inputs, outputs, kernel, value } => {
                    let sides = [("inputs", Some(inputs.to_string())), ("outputs", Some(outputs.to_string()))];
                    let kernel = [
                        ("kernel", Some(format!("{kernel:?}"))),
                        ("value", (value.to_bits() != 0).then(|| format!("{value:?}"))),
                    ];
                    call("LoadDynamicOp", &[&[own][..], &sides, &kernel, &[scratch, stream(op.stream)]].concat())
                }
            }
        }
        Step::Launch(launch) => {
            let shapes = |shapes: &[Vec<u64>]| (!shapes.is_empty()).then(|| format!("{shapes:?}"));
            call(
                "Launch",
                &[
                    ("op", Some(quoted(&launch.op))),
                    ("inputs", Some(list(&launch.inputs, name))),
                    ("outputs", Some(list(&launch.outputs, name))),
                    ("input_shapes", shapes(&launch.input_shapes)),
                    ("output_shapes", shapes(&launch.output_shapes)),
                ],
            )
        }
        Step::Recorded(_) => unreachable!("a trace is made a scenario before it is written"),
    }
}

fn write_mark(mark: &MarkKind) -> String {
    match mark {
        MarkKind::Note(text) => format!("Note({})", quoted(text)),
        MarkKind::Ask(question, text) => format!("Ask{question:?}({})", quoted(text)),
        MarkKind::Expect(expected) => call(
            "Expect",
            &[
                ("allocator", expected.allocator.as_deref().map(quoted)),
                ("status", expected.status.map(|status| format!("{status:?}"))),
                ("segment", expected.segment.map(|number| number.to_string())),
                ("offset", expected.offset.map(size)),
                ("block_size", expected.block_size.map(size)),
                ("reserved", expected.reserved.map(size)),
                ("high_water", expected.high_water.map(size)),
                ("free_blocks", expected.free_blocks.map(|count| count.to_string())),
                ("largest_free_block", expected.largest_free_block.map(size)),
                ("reason", expected.reason.as_deref().map(quoted)),
                ("hazard", expected.hazard.as_deref().map(quoted)),
                ("rebased", expected.rebased.map(|rebased| rebased.to_string())),
                ("values", expected.values.as_ref().map(|values| format!("{values:?}"))),
            ],
        ),
    }
}
