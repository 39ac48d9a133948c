//! What a snapshot tells of the process that wrote it: its release, its card, its tensors and its private pools.

use std::collections::BTreeMap;

use super::segments::SegmentDump;
use super::values::{Value, Values};
use super::{dry_run, searches};
use crate::base::{MAX_SIZE, shorten};
use crate::workload::{
    Census, ForwardMethod, NotedTensor, Pool, PoolInfo, PoolRules, ProcessInfo, Role, Step, VersionBound,
};

/// The key under which `vramscope record` adds what snapshots lack.
const EXTRA_KEY: &str = "vramscope";
/// No list under that key is longer, but for those of tensors and of source files.
pub const MAX_ENTRIES: usize = 256;
pub const MAX_TENSORS: usize = 100_000;
const MAX_SOURCES: usize = 1000;
pub const MAX_NAME_LENGTH: usize = 300;

pub fn read(values: &Values, top: Value, gpu: u32) -> ProcessInfo {
    let Some(extra) = values.get(top, EXTRA_KEY) else { return ProcessInfo::default() };
    let mut devices = values.items(values.get(extra, "devices")).iter().take(MAX_ENTRIES);
    let device =
        devices.find(|&&device| values.number(device, "device") == Some(gpu.into())).copied().unwrap_or(Value::OPAQUE);
    let total = values.number(device, "total");
    let allowed = values.number(device, "limit");
    let limit = allowed.filter(|&allowed| total.is_some_and(|total| allowed < total));
    let time = |key: &str| if let Some(Value::Float(time)) = values.get(extra, key) { Some(time) } else { None };
    let dry_run = dry_run::read(values, top).and_then(Result::ok);
    // The stand-in was refused nothing, so what it had free says nothing.
    let set_aside = dry_run.as_ref().zip(total).map(|(note, total)| total.saturating_sub(note.capacity));
    ProcessInfo {
        torch: values.string(extra, "torch").map(String::from),
        card: values.string(device, "card").map(String::from),
        total,
        limit,
        is_unlimited: allowed.is_some() && total.is_some() && limit.is_none(),
        rank: values.number(extra, "rank"),
        counted_peak: values.number(device, "counted_peak"),
        is_notebook: values.get(extra, "cells").is_some_and(|cells| cells.is_list()),
        is_on_wsl: values.number(extra, "wsl") == Some(1),
        oom_stack: values.get(device, "oom_frames").map(Values::stack),
        is_grad_off: values.number(device, "grad_off") == Some(1),
        outside: set_aside.or(values.number(device, "outside")),
        census: values.get(device, "census").map(|noted| census(values, noted)),
        searches: searches::read(values, device).into(),
        sources: sources(values, extra),
        capability: values.number(device, "capability"),
        run: values.number(extra, "run"),
        pid: values.number(extra, "pid"),
        failed_at: time("failed_at"),
        seen_at: time("saved_at"),
        dry_run,
    }
}

fn sources(values: &Values, extra: Value) -> BTreeMap<u32, Option<u32>> {
    let checksum = |value: Value| u32::try_from(value.integer()?).ok();
    let source = |&pair: &Value| match *values.items(Some(pair)) {
        [path, content] => Some((checksum(path)?, checksum(content))),
        _ => None,
    };
    values.items(values.get(extra, "sources")).iter().take(MAX_SOURCES).filter_map(source).collect()
}

/// The folders and modules that `record` found to be installed packages.
pub fn packages(values: &Values, top: Value) -> Vec<String> {
    let noted = values.items(values.get(top, EXTRA_KEY).and_then(|extra| values.get(extra, "packages")));
    noted.iter().filter_map(|&path| values.as_text(path)).map(String::from).collect()
}

/// By the made-up file that a notebook compiled it as, a cell's name, such as `In[3]`.
pub fn cells(values: &Values, top: Value) -> BTreeMap<&str, &str> {
    let noted = values.items(values.get(top, EXTRA_KEY).and_then(|extra| values.get(extra, "cells")));
    let cell = |&pair: &Value| match *values.items(Some(pair)) {
        [file, name] => {
            Some((values.as_text(file)?, values.as_text(name).filter(|name| name.len() <= MAX_NAME_LENGTH)?))
        }
        _ => None,
    };
    noted.iter().filter_map(cell).collect()
}

fn census(values: &Values, noted: Value) -> Census {
    let name =
        |entry: Value, key: &str| values.string(entry, key).map(|name| shorten(name, MAX_NAME_LENGTH).into_owned());
    let tensor = |&entry: &Value| {
        let role = Role::named(values.string(entry, "role")?)?;
        Some((values.number(entry, "address")?, NotedTensor { role, name: name(entry, "name") }))
    };
    let method = |&entry: &Value| {
        let line = |key: &str| values.number(entry, key)?.try_into().ok();
        Some(ForwardMethod {
            file: name(entry, "file")?,
            lines: line("first")?..=line("last")?,
            name: name(entry, "name")?,
        })
    };
    let size = |key: &str| values.number(noted, key).filter(|&size| size <= MAX_SIZE);
    Census {
        is_partial: false,
        tensors: values.items(values.get(noted, "tensors")).iter().take(MAX_TENSORS).filter_map(tensor).collect(),
        trained: size("trained").unwrap_or(0),
        optimizer: name(noted, "optimizer"),
        full_state: size("full_state"),
        methods: values.items(values.get(noted, "methods")).iter().take(MAX_ENTRIES).filter_map(method).collect(),
    }
}

/// The release that `record` noted, if it is one that a bound can tell from older ones.
pub fn stated_version(process: &ProcessInfo) -> Option<VersionBound> {
    let numbers: Vec<u32> = process.torch.as_ref()?.split('.').map_while(|part| part.parse().ok()).collect();
    match numbers[..] {
        [major, minor, ..] if (major, minor) >= (2, 9) => Some(VersionBound::AtLeast(major, minor)),
        _ => None,
    }
}

/// Failing a stated one, the keys that came with 2.9 and after 2.11 give a bound.
pub fn version(values: &Values, top: Value, process: &ProcessInfo) -> VersionBound {
    let settings = values.get(top, "allocator_settings").unwrap_or(Value::OPAQUE);
    match stated_version(process) {
        Some(version) => version,
        None if values.names_pools => VersionBound::AtLeast(2, 12),
        None if values.get(settings, "graph_capture_record_stream_reuse").is_some() => VersionBound::AtLeast(2, 9),
        None => VersionBound::AtMost(2, 8),
    }
}

/// The private ones among `used`, with the rules that are likeliest for the release.
pub fn usual_pools(values: &Values, version: VersionBound, used: impl Iterator<Item = Pool>) -> PoolInfo {
    let usual = PoolRules::usual(Some(version));
    let mut rules = BTreeMap::new();
    if values.pools.len() > 1 {
        for pool in used.filter(|pool| pool.is_private()) {
            rules.insert(pool, usual);
        }
    }
    PoolInfo { rules, are_named: values.names_pools, doubt: None }
}

/// With the rules that `record` noted. The events may yet show others.
pub fn pools(values: &Values, top: Value, version: VersionBound, dump: &SegmentDump, steps: &[Step]) -> PoolInfo {
    let of_events = steps.iter().filter_map(Step::entry).map(|entry| entry.pool);
    let mut pools = usual_pools(values, version, dump.segments.iter().map(|segment| segment.pool).chain(of_events));
    let extra = values.get(top, EXTRA_KEY).unwrap_or(Value::OPAQUE);
    for &noted in values.items(values.get(extra, "pools")).iter().take(MAX_ENTRIES) {
        if let Some(rules) = known_pool(values, noted).and_then(|pool| pools.rules.get_mut(&pool)) {
            rules.no_split = values.number(noted, "no_split") == Some(1);
            rules.use_on_oom = values.number(noted, "use_on_oom") == Some(1);
        }
    }
    pools
}

fn known_pool(values: &Values, noted: Value) -> Option<Pool> {
    let [first, second] = *values.items(values.get(noted, "id")) else { return None };
    values.known_pool([first.integer()?, second.integer()?])
}
