//! The file of `record --live`: a line of JSON for each look at a running job. A line that is cut short is not there yet.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use serde::Deserialize;

use super::values::{LARGEST_SIZE, LAST_ADDRESS, Values};
use super::{circumstances, rebuild, settings};
use crate::format::Fault;
use crate::workload::*;

const VERSION: u64 = 1;
const MAGIC: &[u8] = b"{\"vramscope_live\":";
const DEEPEST_STACK: usize = 1000;
const MOST_GPUS: usize = 256;

pub fn looks_like(head: &[u8]) -> bool {
    // A file that is only just begun has no more than the start of this.
    head.starts_with(MAGIC) || head.len() > 2 && MAGIC.starts_with(head)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    vramscope_live: Option<u64>,
    torch: Option<String>,
    rank: Option<u64>,
    run: Option<u64>,
    pid: Option<u64>,
    time: Option<f64>,
    frames: Vec<(Arc<str>, i64, Arc<str>)>,
    stacks: Vec<Vec<usize>>,
    gap: Vec<Event>,
    events: Vec<Event>,
    conf: Option<String>,
    cards: Option<Vec<Card>>,
    tensors: Option<Vec<(u32, u64, String)>>,
    failed_at: Option<f64>,
    end: bool,
}

/// Its GPU, action, address, size, stream and stack. A handle of a stream may be printed signed.
#[derive(Deserialize)]
struct Event(u32, Word, u64, u64, serde_json::Number, usize);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Word {
    Alloc,
    FreeRequested,
    FreeCompleted,
    SegmentAlloc,
    SegmentFree,
    SegmentMap,
    SegmentUnmap,
    Oom,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Card {
    device: u32,
    card: Option<String>,
    total: Option<u64>,
    limit: Option<u64>,
    outside: Option<u64>,
}

/// What the lines so far have said.
#[derive(Default)]
struct File {
    values: Values,
    frames: Vec<FrameId>,
    stacks: Vec<StackId>,
    gpus: BTreeMap<u32, (Vec<Step>, Live)>,
    process: Process,
    conf: String,
    cards: Vec<Card>,
    tensors: Vec<(u32, u64, String)>,
    time: f64,
    has_ended: bool,
}

pub fn read(source: impl Read) -> Result<Vec<Workload>, Fault> {
    let mut source = BufReader::with_capacity(1 << 16, source);
    let mut file = File { stacks: vec![StackId::EMPTY], ..File::default() };
    let mut text = Vec::new();
    for number in 1.. {
        text.clear();
        source.read_until(b'\n', &mut text)?;
        if !text.ends_with(b"\n") {
            if text.trim_ascii_end().contains(&b'\r') {
                return Err(Fault::new("the lines of this live file end in CR alone; save it with LF line ends"));
            }
            break;
        }
        if text.trim_ascii().is_empty() {
            continue;
        }
        let damaged = |why: String| Fault::new(format!("line {number} of this live file is damaged: {why}"));
        let line: Line =
            serde_json::from_slice(&text).map_err(|error| damaged(error.to_string().replace("line 1 ", "")))?;
        if let Some(version) = line.vramscope_live.filter(|&version| version != VERSION) {
            return Err(Fault::new(format!(
                "this live file is of format version {version}, and this vramscope reads version {VERSION}; get a newer one"
            )));
        }
        file.take(line).map_err(|why| damaged(why.into()))?;
    }
    Ok(file.workloads())
}

impl File {
    fn take(&mut self, line: Line) -> Result<(), &'static str> {
        if line.vramscope_live.is_some() {
            self.process =
                Process { torch: line.torch, rank: line.rank, run: line.run, pid: line.pid, ..Process::default() };
        }
        for (file, number, function) in line.frames {
            self.frames.push(self.values.stacks.intern_frame(file, number.try_into().unwrap_or(0), function));
        }
        for stack in line.stacks {
            let frames = stack.iter().take(DEEPEST_STACK).map(|&frame| self.frames.get(frame).copied());
            let frames: Vec<FrameId> = frames.collect::<Option<_>>().ok_or("a stack has a frame that no line gave")?;
            self.stacks.push(self.values.stacks.intern(&frames));
        }
        // A clock that is set back must not put the events out of order.
        self.time = self.time.max(line.time.unwrap_or(0.0));
        for event in line.gap {
            self.add(event, true)?;
        }
        for event in line.events {
            self.add(event, false)?;
        }
        if let Some(conf) = line.conf {
            self.conf = conf;
        }
        if let Some(cards) = line.cards {
            self.cards = cards;
        }
        if let Some(tensors) = line.tensors {
            self.tensors = tensors;
        }
        self.process.failed_at = line.failed_at.or(self.process.failed_at);
        self.has_ended |= line.end;
        Ok(())
    }

    fn add(
        &mut self,
        Event(gpu, word, address, size, stream, stack): Event,
        is_in_gap: bool,
    ) -> Result<(), &'static str> {
        let stack = *self.stacks.get(stack).ok_or("an event has a stack that no line gave")?;
        let action = match word {
            Word::Oom if !is_in_gap => Action::Oom,
            _ if address > LAST_ADDRESS || !(1..=LARGEST_SIZE).contains(&size) => Action::Ignored,
            Word::Oom => Action::Ignored,
            Word::Alloc => Action::Alloc,
            Word::FreeRequested => Action::FreeRequested,
            Word::FreeCompleted => Action::FreeCompleted,
            Word::SegmentAlloc => Action::SegmentAlloc,
            Word::SegmentFree => Action::SegmentFree,
            Word::SegmentMap => Action::SegmentMap,
            Word::SegmentUnmap => Action::SegmentUnmap,
        };
        let address = if action == Action::Oom { address.min(LARGEST_SIZE) } else { address };
        let stream = self.values.stream(stream.as_u64().or(stream.as_i64().map(i64::cast_unsigned)).unwrap_or(0));
        if self.gpus.len() == MOST_GPUS && !self.gpus.contains_key(&gpu) {
            return Err("it names more GPUs than any machine has");
        }
        let (steps, live) = self.gpus.entry(gpu).or_default();
        let index = steps.len();
        let circumstance = Circumstance::Plain;
        steps.push(Step::Recorded(Record {
            action,
            circumstance,
            address,
            size,
            stream,
            pool: Pool(0),
            stack,
            buffer: None,
        }));
        live.ticks.pop_if(|tick| tick.time == self.time);
        live.ticks.push(Tick { position: index + 1, time: self.time });
        if is_in_gap {
            let start = live.gaps.pop_if(|gap| gap.end == index).map_or(index, |gap| gap.start);
            live.gaps.push(start..index + 1);
        }
        Ok(())
    }

    fn process_on(&self, gpu: u32) -> Process {
        let mut process = self.process.clone();
        if let Some(card) = self.cards.iter().find(|card| card.device == gpu) {
            process.card = card.card.clone();
            process.total = card.total;
            process.outside = card.outside;
            process.limit = card.limit.filter(|&limit| card.total.is_some_and(|total| limit < total));
            process.is_unlimited = card.limit.is_some() && card.total.is_some() && process.limit.is_none();
        }
        let noted = |(_, address, role): &(u32, u64, String)| {
            Some((
                *address,
                NotedTensor { role: Role::ALL.into_iter().find(|known| known.name() == role)?, name: None },
            ))
        };
        let tensors = self.tensors.iter().filter(|(own, ..)| *own == gpu).filter_map(noted).collect();
        process.census =
            Some(Census { tensors, is_partial: true, ..Census::default() }).filter(|census| !census.tensors.is_empty());
        process
    }

    fn workloads(mut self) -> Vec<Workload> {
        let mut gpus = std::mem::take(&mut self.gpus);
        if gpus.is_empty() {
            gpus.insert(0, Default::default());
        }
        let stacks = Arc::new(std::mem::take(&mut self.values.stacks));
        let handles: Vec<u64> = self.values.streams.iter().copied().collect();
        let release: Vec<u32> =
            self.process.torch.iter().flat_map(|text| text.split('.')).map_while(|part| part.parse().ok()).collect();
        let version = match release[..] {
            [major, minor, ..] if (major, minor) >= (2, 9) => Version::AtLeast(major, minor),
            _ => Version::AtMost(2, 8),
        };
        let mut workloads = Vec::new();
        for (gpu, (mut steps, live)) in gpus {
            let buffers = rebuild::from_empty(&mut steps, &handles);
            let settings = settings::corrected(&self.conf, None, None, &steps);
            let mut recording = Recording {
                gpu,
                spec: format!("torch,{}", settings.conf),
                changes_settings: settings.are_changed,
                version: Some(version),
                events: steps.len(),
                process: self.process_on(gpu),
                ..Recording::default()
            };
            let capacity = circumstances::assign(&mut recording, &mut steps, &stacks);
            for gap in &live.gaps {
                for record in rebuild::records(&mut steps[gap.clone()]) {
                    record.circumstance = match record.circumstance {
                        Circumstance::Late | Circumstance::ForRequest if record.action.frees() => Circumstance::Late,
                        _ if record.action.frees() => Circumstance::Plain,
                        _ => Circumstance::Bridged,
                    };
                }
            }
            recording.live = Some(Live { last_seen: self.time, has_ended: self.has_ended, ..live });
            let recording = Arc::new(recording);
            workloads.push(Workload {
                capacity,
                buffers: Names::after_unnamed(buffers),
                stacks: stacks.clone(),
                evidence: if steps.is_empty() { Evidence::State(recording) } else { Evidence::Trace(recording) },
                steps,
                ..Workload::default()
            });
        }
        workloads
    }
}
