//! The file of `record --live`: a line of JSON for each reading of a running job. A line that is cut short is not there yet.

mod gpu;
mod line;
mod tail;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use gpu::LiveGpu;
use line::{LiveEvent, LiveLine, NotedCard, NotedDevice, NotedPool};
pub use tail::TailedFiles;

use super::values::{LAST_ADDRESS, Values};
use super::{causes, process, rebuild, settings};
use crate::base::MAX_SIZE;
use crate::format::ReadError;
use crate::workload::*;

const VERSION: u64 = 2;
const MAGIC: &[u8; 18] = b"{\"vramscope_live\":";
const MAX_STACK_DEPTH: usize = 1000;
const MAX_GPUS: usize = 256;

pub fn looks_like(head: &[u8]) -> bool {
    // A file that is only just begun has no more than the start of this.
    head.starts_with(MAGIC) || head.len() > 2 && MAGIC.starts_with(head)
}

/// When the `record` began that writes this live file.
pub fn run_of(path: &Path) -> Option<u64> {
    const MAX_HEADER_LENGTH: u64 = 4096;
    let mut header = Vec::new();
    BufReader::new(File::open(path).ok()?.take(MAX_HEADER_LENGTH)).read_until(b'\n', &mut header).ok()?;
    serde_json::from_slice::<LiveLine>(&header).ok()?.run
}

pub fn read(source: impl Read) -> Result<Vec<Workload>, ReadError> {
    let mut content = LiveContents::default();
    content.read(source)?;
    Ok(content.workloads(None))
}

/// What the whole lines so far have said.
#[derive(Default)]
struct LiveContents {
    bytes: u64,
    lines: usize,
    values: Values,
    /// By their numbers in the file. Its stacks count from 1.
    frames: Vec<FrameId>,
    stacks: Vec<StackId>,
    gpus: BTreeMap<u32, LiveGpu>,
    process: ProcessInfo,
    conf: String,
    cards: Vec<NotedCard>,
    pools: Vec<NotedPool>,
    packages: Vec<String>,
    optimizer_steps: usize,
    time: f64,
    has_ended: bool,
}

impl LiveContents {
    fn read(&mut self, source: impl Read) -> Result<(), ReadError> {
        let mut source = BufReader::with_capacity(1 << 16, source);
        let mut text = Vec::new();
        loop {
            text.clear();
            source.read_until(b'\n', &mut text)?;
            if !text.ends_with(b"\n") {
                if text.trim_ascii_end().contains(&b'\r') {
                    return Err(ReadError::new(
                        "the lines of this live file end in CR alone; save it with LF line ends",
                    ));
                }
                return Ok(());
            }
            self.bytes += text.len() as u64;
            self.lines += 1;
            if text.trim_ascii().is_empty() {
                continue;
            }
            let number = self.lines;
            let damaged = |why: String| ReadError::new(format!("line {number} of this live file is damaged: {why}"));
            let line: LiveLine =
                serde_json::from_slice(&text).map_err(|error| damaged(error.to_string().replace("line 1 ", "")))?;
            if let Some(version) = line.vramscope_live.filter(|version| !(1..=VERSION).contains(version)) {
                return Err(ReadError::new(format!(
                    "this live file is of format version {version}, and this vramscope reads up to {VERSION}; get a newer one"
                )));
            }
            self.take(line).map_err(|why| damaged(why.into()))?;
        }
    }

    fn events(&self) -> usize {
        self.gpus.values().map(|gpu| gpu.steps.len()).sum()
    }

    fn take(&mut self, mut line: LiveLine) -> Result<(), &'static str> {
        self.take_facts(&mut line);
        if line.renumber {
            self.frames.clear();
            self.stacks.clear();
        }
        for (file, number, function) in line.frames {
            self.frames.push(self.values.stacks.intern_frame(file, number.or_zero(), function));
        }
        for stack in line.stacks {
            let frames = stack.iter().take(MAX_STACK_DEPTH).map(|&frame| self.frames.get(frame).copied());
            let frames: Vec<FrameId> = frames.collect::<Option<_>>().ok_or("a stack has a frame that no line gave")?;
            self.stacks.push(self.values.stacks.intern(&frames));
        }
        if let Some(gap) = line.gap {
            let starts: BTreeMap<u32, usize> = self.gpus.iter().map(|(&id, gpu)| (id, gpu.steps.len())).collect();
            for event in gap {
                self.add(event, true)?;
            }
            for (id, gpu) in &mut self.gpus {
                gpu.note_gap(starts.get(id).copied().unwrap_or(0), line.thinned.then_some(self.time));
            }
        }
        for event in line.events {
            self.add(event, false)?;
        }
        if let Some(tensors) = line.tensors {
            self.take_tensors(&tensors);
        }
        for noted in line.noted {
            self.take_noted(noted);
        }
        Ok(())
    }

    /// Those that hold until a later line replaces them.
    fn take_facts(&mut self, line: &mut LiveLine) {
        if line.vramscope_live.is_some() {
            let torch = line.torch.take();
            self.process = ProcessInfo {
                torch,
                rank: line.rank,
                run: line.run,
                pid: line.pid,
                is_on_wsl: line.wsl == Some(1),
                ..ProcessInfo::default()
            };
        }
        // A clock that is set back must not put the events out of order.
        self.time = self.time.max(line.time.unwrap_or(0.0));
        if let Some(conf) = line.conf.take() {
            self.conf = conf;
        }
        if let Some(cards) = line.cards.take() {
            self.cards = cards;
        }
        if let Some(pools) = line.pools.take() {
            self.pools = pools;
        }
        if let Some(packages) = line.packages.take() {
            self.packages = packages;
        }
        self.optimizer_steps = line.optimizer_steps.unwrap_or(self.optimizer_steps);
        self.values.names_pools |= line.names_pools;
        self.process.failed_at = line.failed_at.or(self.process.failed_at);
        self.has_ended |= line.end;
    }

    fn take_tensors(&mut self, tensors: &[(u32, u64, String)]) {
        for gpu in self.gpus.values_mut() {
            gpu.census = None;
        }
        for (id, address, role) in tensors {
            if let Some((gpu, role)) = self.gpus.get_mut(id).zip(Role::named(role)) {
                let census = gpu.census.get_or_insert_with(|| Census { is_partial: true, ..Census::default() });
                census.tensors.insert(*address, NotedTensor { role, name: None });
            }
        }
    }

    fn take_noted(&mut self, noted: NotedDevice) {
        let Some(gpu) = self.gpus.get_mut(&noted.device) else { return };
        if let Some(census) = noted.census {
            gpu.census = Some(census.into());
        }
        if let Some(frames) = noted.oom_frames {
            gpu.is_grad_off = noted.grad_off;
            let stacks = &mut self.values.stacks;
            let intern =
                |frame: line::NotedFrame| stacks.intern_frame(frame.filename, frame.line.or_zero(), frame.name);
            let frames: Vec<FrameId> = frames.into_iter().take(MAX_STACK_DEPTH).map(intern).collect();
            gpu.oom_stack = Some(stacks.intern(&frames));
        }
    }

    fn add(&mut self, event: LiveEvent, is_in_gap: bool) -> Result<(), &'static str> {
        let LiveEvent { gpu, action, address, size, stream, stack, pool } = event;
        let stack = match stack.checked_sub(1) {
            None => StackId::EMPTY,
            Some(index) => *self.stacks.get(index).ok_or("an event has a stack that no line gave")?,
        };
        let is_possible = address <= LAST_ADDRESS && (1..=MAX_SIZE).contains(&size);
        let is_sound = if action == Action::Oom { !is_in_gap } else { is_possible };
        let action = if is_sound { action } else { Action::Ignored };
        let address = if action == Action::Oom { address.min(MAX_SIZE) } else { address };
        let stream = self.values.stream(stream.as_u64().or(stream.as_i64().map(i64::cast_unsigned)).unwrap_or(0));
        let pool = self.values.pool_with_id(pool);
        if self.gpus.len() == MAX_GPUS && !self.gpus.contains_key(&gpu) {
            return Err("it names more GPUs than any machine has");
        }
        let cause = EventCause::Plain;
        let entry = TraceEntry { action, cause, address, size, stream, pool, stack, buffer: None };
        let tick = LiveTimestamp { position: 0, time: self.time, optimizer_steps: self.optimizer_steps };
        self.gpus.entry(gpu).or_default().add(entry, tick, self.values.names_pools);
        Ok(())
    }

    fn process_on(&self, id: u32, gpu: &LiveGpu) -> ProcessInfo {
        let census = gpu.census.clone();
        let mut process = ProcessInfo {
            census,
            oom_stack: gpu.oom_stack,
            is_grad_off: gpu.is_grad_off,
            seen_at: Some(self.time),
            ..self.process.clone()
        };
        if let Some(card) = self.cards.iter().find(|card| card.device == id) {
            process.card = card.card.clone();
            process.total = card.total;
            process.outside = card.outside;
            process.limit = card.limit.filter(|&limit| card.total.is_some_and(|total| limit < total));
            process.is_unlimited = card.limit.is_some() && card.total.is_some() && process.limit.is_none();
        }
        process
    }

    fn pools_of(&self, steps: &[Step], version: VersionBound) -> PoolInfo {
        let used = steps.iter().filter_map(Step::entry).map(|entry| entry.pool);
        let mut pools = process::usual_pools(&self.values, version, used);
        for noted in self.pools.iter().take(process::MAX_ENTRIES) {
            if let Some(rules) = self.values.known_pool(noted.id).and_then(|pool| pools.rules.get_mut(&pool)) {
                rules.no_split = noted.no_split;
                rules.use_on_oom = noted.use_on_oom;
            }
        }
        pools
    }

    /// `heard_at` is when we saw the file grow, if we did.
    fn workloads(&self, heard_at: Option<f64>) -> Vec<Workload> {
        let stacks = Arc::new(self.values.stacks.clone().with_packages(&self.packages));
        let workload = |(&id, gpu): (&u32, &LiveGpu)| self.workload(id, gpu, &stacks, heard_at);
        if self.gpus.is_empty() {
            vec![workload((&0, &LiveGpu::default()))]
        } else {
            self.gpus.iter().map(workload).collect()
        }
    }

    fn workload(&self, id: u32, gpu: &LiveGpu, stacks: &Arc<Stacks>, heard_at: Option<f64>) -> Workload {
        let mut steps = gpu.steps.clone();
        let handles: Vec<u64> = self.values.streams.iter().copied().collect();
        let version = process::stated_version(&self.process).unwrap_or(VersionBound::AtMost(2, 8));
        let buffers = rebuild::from_empty(&mut steps, &handles);
        let settings = settings::corrected(&self.conf, None, None, &steps);
        let mut recording = Recording {
            gpu: id,
            spec: format!("torch,{}", settings.conf),
            changes_settings: settings.are_changed,
            version: Some(version),
            events: steps.len(),
            process: self.process_on(id, gpu),
            pools: self.pools_of(&steps, version),
            optimizer_steps: self.optimizer_steps,
            ..Recording::default()
        };
        let capacity = causes::assign(&mut recording, &mut steps, stacks);
        for gap in &gpu.live.gaps {
            for entry in rebuild::entries(&mut steps[gap.clone()]) {
                entry.cause = match entry.cause {
                    EventCause::Late | EventCause::ForRequest if entry.action.frees() => EventCause::Late,
                    _ if entry.action.frees() => EventCause::Plain,
                    _ => EventCause::Bridged,
                };
            }
        }
        recording.live =
            Some(LiveInfo { last_seen: self.time, heard_at, has_ended: self.has_ended, ..gpu.live.clone() });
        let recording = Arc::new(recording);
        Workload {
            capacity,
            buffers: BufferNames::after_unnamed(buffers),
            stacks: stacks.clone(),
            evidence: if steps.is_empty() { Evidence::State(recording) } else { Evidence::Trace(recording) },
            steps,
            ..Workload::default()
        }
    }
}
