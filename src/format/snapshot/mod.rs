//! PyTorch's memory snapshots: one workload for each GPU.

mod causes;
mod dry_run;
mod json;
pub mod live;
pub mod page;
mod pickle;
mod process;
mod rebuild;
mod searches;
mod segments;
mod settings;
mod skipped;
mod values;

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

pub use dry_run::add_dry_run_note;
pub use json::looks_like_json;
use segments::SegmentDump;
use values::{Value, Values};

use super::ReadError;
use super::ahead::read_ahead;
use crate::workload::{Action, BufferNames, EventTimes, Evidence, Recording, Step, TraceEntry, Workload};

const OVERSHARED: &str = "it names the same segments or events over and over, which no snapshot does";

/// Whether the start of a pickle or of JSON has a key that only snapshots have.
pub fn has_own_key(head: &[u8]) -> bool {
    let text = String::from_utf8_lossy(head);
    let is_pickle = head.starts_with(&[0x80]);
    let keys = ["segments", "device_traces", "allocator_settings", "total_size"];
    keys.iter().any(|key| if is_pickle { text.contains(key) } else { text.contains(&format!("\"{key}\"")) })
}

pub fn read_pickle(source: impl Read) -> Result<Vec<Workload>, ReadError> {
    let mut values = Values::default();
    read_ahead(source, |bytes| pickle::read(bytes, &mut values)).and_then(|top| interpret(values, top))
}

pub fn read_json(source: impl Read) -> Result<Vec<Workload>, ReadError> {
    let mut values = Values::default();
    json::read(source, &mut values).and_then(|top| interpret(values, top))
}

fn interpret(mut values: Values, top: Value) -> Result<Vec<Workload>, ReadError> {
    let is_segment = |&item: &Value| values.get(item, "total_size").is_some();
    let is_bare_list = top.is_list() && values.items(Some(top)).iter().all(is_segment);
    let segments = if is_bare_list { Some(top) } else { values.get(top, "segments") };
    let Some(segments) = segments.filter(|segments| segments.is_list()) else {
        return Err(ReadError::new("it has no list of `segments`, so it is not a PyTorch memory snapshot"));
    };
    let mut dumps = segments::read(&mut values, segments)?;
    let mut traces = take_traces(&mut values, top)?;
    for &gpu in traces.keys() {
        dumps.entry(gpu).or_default();
    }
    if dumps.is_empty() {
        dumps.insert(0, SegmentDump::default());
    }
    let stacks = std::mem::take(&mut values.stacks).with_packages(&process::packages(&values, top));
    let stacks = Arc::new(stacks.with_names(&process::cells(&values, top)));
    let handles: Vec<u64> = values.streams.iter().copied().collect();
    let origin = dry_run::read(&values, top).map(|note| note.map_or(dry_run::UNREADABLE.into(), |note| note.origin()));
    let mut workloads = Vec::new();
    for (gpu, dump) in dumps {
        let mut steps = traces.remove(&gpu).unwrap_or_default();
        let process = process::read(&values, top, gpu);
        let version = process::version(&values, top, &process);
        let notes = skipped::make_up_for(&mut steps, &dump, version);
        let has_pages_at_dump = dump.segments.iter().map(|segment| segment.expandable).max();
        let mut recording = Recording {
            gpu,
            version: Some(version),
            events: steps.len(),
            times: Arc::new(times_of(&values, top, gpu)),
            at_dump: dump.totals,
            pools: process::pools(&values, top, version, &dump, &steps),
            process,
            optimizer_steps: values.optimizer_steps,
            ..Recording::default()
        };
        let start = rebuild::start_of_trace(dump, &mut steps, &handles, values.names_pools);
        let settings = settings::read(&values, top, has_pages_at_dump, &steps);
        recording.spec = format!("torch,{}", settings.conf);
        recording.changes_settings = settings.are_changed;
        recording.start = start.segments;
        let capacity = causes::assign(&mut recording, &mut steps, &stacks);
        let is_history = |entry: &TraceEntry| entry.action == Action::Alloc || entry.action.frees();
        let has_history = steps.iter().filter_map(Step::entry).any(is_history);
        recording.has_passed_over =
            !has_history && steps.iter().filter_map(Step::entry).any(|entry| entry.action == Action::PassedOver);
        let recording = Arc::new(recording);
        workloads.push(Workload {
            capacity,
            steps,
            buffers: BufferNames::after_unnamed(start.buffers),
            stacks: stacks.clone(),
            evidence: if has_history { Evidence::Trace(recording) } else { Evidence::State(recording) },
            warnings: [Vec::from_iter(origin.clone()), notes, start.warnings].concat(),
            ..Workload::default()
        });
    }
    Ok(workloads)
}

fn times_of(values: &Values, top: Value, gpu: u32) -> EventTimes {
    let trace = values.items(values.get(top, "device_traces")).get(gpu as usize);
    trace.map(|&trace| values.times.of_runs(values.event_runs(trace))).unwrap_or_default()
}

/// Moves each GPU's events out of the common table, without holding two copies of a long trace.
fn take_traces(values: &mut Values, top: Value) -> Result<BTreeMap<u32, Vec<Step>>, ReadError> {
    let mut events = std::mem::take(&mut values.events);
    let lists = values.items(values.get(top, "device_traces"));
    let mut traces: Vec<(u32, &[Range<usize>])> = Vec::new();
    let mut total = 0;
    for (gpu, runs) in (0..).zip(lists.iter().map(|&list| values.event_runs(list))).filter(|(_, runs)| !runs.is_empty())
    {
        total += runs.iter().map(Range::len).sum::<usize>();
        if total > values.items {
            return Err(ReadError::new(OVERSHARED));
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

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    /// With one byte at hand nothing can be skimmed, and with a few hundred some events are cut.
    #[test]
    fn a_pickle_reads_the_same_however_its_bytes_arrive() {
        let mut files = 0;
        for entry in std::fs::read_dir("tests/data").unwrap() {
            let path = entry.unwrap().path();
            if !path.to_string_lossy().ends_with(".pickle.gz") {
                continue;
            }
            let mut bytes = Vec::new();
            flate2::read::GzDecoder::new(std::fs::File::open(&path).unwrap()).read_to_end(&mut bytes).unwrap();
            let read = |at_hand: usize| {
                let mut values = Values::default();
                let top = pickle::read(BufReader::with_capacity(at_hand, &bytes[..]), &mut values).unwrap();
                let workload = interpret(values, top).unwrap().swap_remove(0);
                (workload.steps, workload.stacks.count(), workload.warnings)
            };
            let unskimmed = read(1);
            assert!(read(333) == unskimmed && read(bytes.len()) == unskimmed, "{}", path.display());
            files += 1;
        }
        assert!(files > 5);
    }
}
