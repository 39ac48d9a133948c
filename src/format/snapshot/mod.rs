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
use crate::workload::{Action, Evidence, Names, Process, Record, Recording, Step, Version, Workload};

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
    let mut workloads = Vec::new();
    for (gpu, dump) in dumps {
        let mut steps = traces.remove(&gpu).unwrap_or_default();
        let process = process(&values, top, gpu);
        let mut recording = Recording {
            gpu,
            spec: format!("torch,{}", conf(&values, top, &dump, &steps)),
            version: Some(version(&values, top, &process)),
            events: steps.len(),
            at_dump: dump.totals,
            process,
            ..Recording::default()
        };
        let start = rebuild::start_of_trace(dump, &mut steps, &handles);
        recording.start = start.segments;
        let capacity = circumstances::assign(&mut recording, &mut steps, &stacks);
        let is_history = |record: &Record| record.action == Action::Alloc || record.action.frees();
        let has_history = steps.iter().filter_map(Step::record).any(is_history);
        let recording = Arc::new(recording);
        workloads.push(Workload {
            capacity,
            steps,
            buffers: Names::after_unnamed(start.buffers),
            stacks: stacks.clone(),
            evidence: if has_history { Evidence::Trace(recording) } else { Evidence::State(recording) },
            warnings: start.warnings,
            ..Workload::default()
        });
    }
    Ok(workloads)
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

/// The release that `record` noted. Failing that, a setting that came with 2.9 tells older files from newer.
fn version(values: &Values, top: Value, process: &Process) -> Version {
    let stated = process.torch.as_deref().unwrap_or("");
    let numbers: Vec<u32> = stated.split('.').map_while(|part| part.parse().ok()).collect();
    let settings = values.get(top, "allocator_settings").unwrap_or(Value::OPAQUE);
    match numbers[..] {
        [major, minor, ..] if (major, minor) >= (2, 9) => Version::AtLeast(major, minor),
        _ if values.get(settings, "graph_capture_record_stream_reuse").is_some() => Version::AtLeast(2, 9),
        _ => Version::AtMost(2, 8),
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
