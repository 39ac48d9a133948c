//! PyTorch's memory snapshots: one workload for each GPU.

mod circumstances;
mod json;
mod pickle;
mod rebuild;
mod segments;
mod values;

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

pub use json::looks_like_json;
use segments::Dump;
use values::{LARGEST_SIZE, Value, Values};

use super::Fault;
use crate::base::MIB;
use crate::workload::{Action, Names, Process, Recording, Step, Vintage, Workload};

/// The key under which `vramscope record` adds what snapshots lack.
const EXTRA_KEY: &str = "vramscope";
const OVERSHARED: &str = "it names the same segments or events over and over, which no snapshot does";

pub fn read_pickle(source: impl Read) -> Result<Vec<Workload>, Fault> {
    let mut values = Values::default();
    pickle::read(source, &mut values).and_then(|top| interpret(values, top))
}

pub fn read_json(source: impl Read) -> Result<Vec<Workload>, Fault> {
    let mut values = Values::default();
    json::read(source, &mut values).and_then(|top| interpret(values, top))
}

fn interpret(mut values: Values, top: Value) -> Result<Vec<Workload>, Fault> {
    let is_segment = |&item: &Value| values.get(item, "total_size").is_some();
    let is_bare_list = top.is_list() && values.items(Some(top)).iter().all(is_segment);
    let segments = if is_bare_list { Some(top) } else { values.get(top, "segments") };
    let Some(segments) = segments.filter(|segments| segments.is_list()) else {
        return Err(Fault::new("it has no list of `segments`, so it is not a PyTorch memory snapshot"));
    };
    let mut dumps = segments::read(&mut values, segments)?;
    let mut traces = take_traces(&mut values, top)?;
    for &gpu in traces.keys() {
        dumps.entry(gpu).or_default();
    }
    if dumps.is_empty() {
        dumps.insert(0, Dump::default());
    }
    let stacks = Arc::new(std::mem::take(&mut values.stacks));
    let handles: Vec<u64> = values.streams.iter().copied().collect();
    let workloads = dumps.into_iter().map(|(gpu, dump)| {
        let mut steps = traces.remove(&gpu).unwrap_or_default();
        let conf = conf(&values, top, &dump, &steps);
        let process = process(&values, top, gpu);
        let mut recording =
            Recording { gpu, conf, vintage: vintage(&values, top, &process), process, ..Recording::default() };
        let buffers = rebuild::start_of_trace(&mut recording, dump, &mut steps, &handles);
        let capacity = circumstances::assign(&mut recording, &mut steps, &stacks);
        let (buffers, recording) = (Names::after_unnamed(buffers), Some(Arc::new(recording)));
        Workload { capacity, steps, buffers, stacks: stacks.clone(), recording, ..Workload::default() }
    });
    Ok(workloads.collect())
}

/// Moves each GPU's events out of the common table, without holding two copies of a long trace.
fn take_traces(values: &mut Values, top: Value) -> Result<BTreeMap<u32, Vec<Step>>, Fault> {
    let mut events = std::mem::take(&mut values.events);
    let lists = values.items(values.get(top, "device_traces"));
    let mut traces: Vec<(u32, &[Range<usize>])> = Vec::new();
    let mut total = 0;
    for (gpu, runs) in (0..).zip(lists.iter().map(|&list| values.event_runs(list))).filter(|(_, runs)| !runs.is_empty())
    {
        total += runs.iter().map(Range::len).sum::<usize>();
        if total > values.items {
            return Err(Fault::new(OVERSHARED));
        }
        traces.push((gpu, runs));
    }
    let in_order =
        traces.iter().all(|(_, runs)| runs.len() == 1) && traces.is_sorted_by(|a, b| a.1[0].end <= b.1[0].start);
    if !in_order {
        let copy = |runs: &[Range<usize>]| runs.iter().flat_map(|run| events[run.clone()].iter().cloned()).collect();
        return Ok(traces.into_iter().map(|(gpu, runs)| (gpu, copy(runs))).collect());
    }
    let split = traces.into_iter().rev().map(|(gpu, runs)| {
        events.truncate(runs[0].end);
        let trace = if runs[0].start == 0 { std::mem::take(&mut events) } else { events.split_off(runs[0].start) };
        events.shrink_to_fit();
        (gpu, trace)
    });
    Ok(split.collect())
}

/// The settings in force. The string holds only the last one set, so the other fields and the segments correct it.
fn conf(values: &Values, top: Value, dump: &Dump, steps: &[Step]) -> String {
    let settings = values.get(top, "allocator_settings").unwrap_or(Value::OPAQUE);
    let stated = values.string(settings, "PYTORCH_CUDA_ALLOC_CONF").or(values.string(settings, "PYTORCH_ALLOC_CONF"));
    let stated: String = stated.unwrap_or("").split_whitespace().collect();
    let mut options: Vec<String> = stated.split(',').filter(|option| !option.is_empty()).map(String::from).collect();

    let maps = |step: &Step| {
        step.record().is_some_and(|record| matches!(record.action, Action::SegmentMap | Action::SegmentUnmap))
    };
    let expandable = dump.segments.iter().any(|segment| segment.expandable) || steps.iter().any(maps);
    let switch = "expandable_segments:True";
    if expandable && !options.iter().any(|option| option == switch) {
        options.retain(|option| !option.starts_with("expandable_segments"));
        options.push(switch.into());
    } else if !expandable && !dump.segments.is_empty() {
        // Some platforms accept the setting and ignore it.
        options.retain(|option| option != switch);
    }
    if let Some(limit @ 1..LARGEST_SIZE) = values.number(settings, "max_split_size")
        && !stated.contains("max_split_size_mb")
    {
        options.push(format!("max_split_size_mb:{}", limit / MIB));
    }
    options.join(",")
}

fn vintage(values: &Values, top: Value, process: &Process) -> Vintage {
    let stated: Vec<u32> =
        process.torch.iter().flat_map(|version| version.split('.')).map_while(|part| part.parse().ok()).collect();
    match values
        .get(top, "allocator_settings")
        .and_then(|settings| values.get(settings, "graph_capture_record_stream_reuse"))
    {
        _ if stated[..] >= [2, 11][..] => Vintage::Current,
        Some(_) => Vintage::Recent,
        None => Vintage::Old,
    }
}

fn process(values: &Values, top: Value, gpu: u32) -> Process {
    let Some(extra) = values.get(top, EXTRA_KEY) else { return Process::default() };
    let mut devices = values.items(values.get(extra, "devices")).iter().take(256);
    let device =
        devices.find(|&&device| values.number(device, "device") == Some(gpu.into())).copied().unwrap_or(Value::OPAQUE);
    let total = values.number(device, "total");
    Process {
        torch: values.string(extra, "torch").map(String::from),
        card: values.string(device, "card").map(String::from),
        total,
        limit: values.number(device, "limit").filter(|&limit| total.is_some_and(|total| limit < total)),
        rank: values.number(extra, "rank"),
        oom_stack: values.get(device, "oom_frames").map(Values::stack),
    }
}
