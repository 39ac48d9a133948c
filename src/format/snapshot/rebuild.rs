//! Finds the heap before a trace's first event. A snapshot states only the heap after its last, so the events are undone from
//! there. This also ties each free to its allocation.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use crate::base::{FastMap, count_of};

use super::segments::SegmentDump;
use crate::workload::{
    Action, BufferId, RecordedBlock, RecordedSegment, SegmentLayout, StackId, Step, Stream, TraceEntry,
};

pub fn entries(steps: &mut [Step]) -> impl DoubleEndedIterator<Item = &mut TraceEntry> {
    steps.iter_mut().filter_map(|step| match step {
        Step::Recorded(entry) => Some(entry),
        _ => None,
    })
}

/// What undoing a trace finds.
pub struct TraceStart {
    /// The heap before the first event, in address order.
    pub segments: Vec<RecordedSegment>,
    /// How many buffer slots the trace takes.
    pub buffers: usize,
    pub warnings: Vec<String>,
}

/// Also fills in each event's buffer, and its pool unless the file `names_pools`.
pub fn start_of_trace(mut dump: SegmentDump, steps: &mut [Step], handles: &[u64], names_pools: bool) -> TraceStart {
    number_streams(&mut dump, steps, handles);
    let mut slots = Slots { has_late_frees: has_late_frees(steps), ..Slots::default() };
    let mut ignored = 0;
    for entry in entries(steps) {
        slots.follow(entry);
        ignored += usize::from(entry.action == Action::Ignored);
    }
    for block in dump.segments.iter_mut().flat_map(|segment| std::mem::take(&mut segment.blocks)) {
        slots.note_survivor(block);
    }

    let mut layout = SegmentLayout::default();
    let has_private_pool = dump.segments.iter().any(|segment| segment.pool.is_private());
    for segment in dump.segments {
        layout.insert(segment);
    }
    for entry in entries(steps).rev() {
        // Each event is looked up while its segment is there.
        if entry.action.shrinks() {
            layout.undo(entry);
        }
        let has_address = entry.buffer.is_some() || entry.action.grows() || entry.action.shrinks();
        if has_private_pool
            && has_address
            && entry.action != Action::Oom
            && let Some(segment) = layout.containing(entry.address)
        {
            if names_pools {
                // The segments of a deleted pool can state rubbish as its id.
                segment.pool = entry.pool;
            } else {
                entry.pool = segment.pool;
            }
        }
        if entry.action.grows() {
            layout.undo(entry);
        }
    }
    let unplaced = layout.fill(slots.older.into_values());

    let findings = [
        (dump.senseless, "entry", "of `segments` with impossible numbers, left out"),
        (ignored, "event", "with impossible numbers, left out"),
        (layout.overlaps, "segment", "that others overlap, left out"),
        (unplaced, "block", "outside every segment or inside another block, left out"),
        (slots.live.len(), "allocation", "never freed and yet missing from `segments`, kept as live"),
    ];
    let mut warnings = Vec::new();
    for (count, noun, what) in findings.into_iter().filter(|(count, ..)| *count > 0) {
        let counted = count_of(count, noun).replace("entrys", "entries");
        warnings.push(format!("The file contradicts itself: {counted} {what}."));
    }
    TraceStart { segments: layout.into_segments(), buffers: slots.count, warnings }
}

/// For a trace that starts with an empty heap: fills in each event's buffer, and returns how many slots they take.
pub fn from_empty(steps: &mut [Step], handles: &[u64]) -> usize {
    number_streams(&mut SegmentDump::default(), steps, handles);
    let mut slots = Slots { has_late_frees: has_late_frees(steps), ..Slots::default() };
    for entry in entries(steps) {
        slots.follow(entry);
    }
    slots.count
}

/// Whether the trace tells the program's frees from their completions. If not, a completion is the whole free.
pub fn has_late_frees(steps: &[Step]) -> bool {
    let mut entries = steps.iter().filter_map(Step::entry);
    let is_late = |entry: &TraceEntry| entry.action == Action::FreeRequested;
    entries.any(is_late)
}

/// Numbers this GPU's streams from 1 in the order of their handles. The default stream is 0.
fn number_streams(dump: &mut SegmentDump, steps: &mut [Step], handles: &[u64]) {
    if handles.len() == 1 {
        return;
    }
    let mut streams: Vec<&mut Stream> = dump.segments.iter_mut().map(|segment| &mut segment.stream).collect();
    let handle = |stream: Stream| handles[usize::from(stream.0)];
    let mut used: std::collections::BTreeSet<u64> = streams.iter().map(|stream| handle(**stream)).chain([0]).collect();
    used.extend(entries(steps).map(|entry| handle(entry.stream)));
    let used: Vec<u64> = used.into_iter().collect();
    for stream in streams.drain(..).chain(entries(steps).map(|entry| &mut entry.stream)) {
        *stream = Stream(used.partition_point(|&other| other < handle(*stream)) as u16);
    }
}

/// Hands out buffer slots. One is used again after its free, so tables stay as small as the number of live buffers.
#[derive(Default)]
struct Slots {
    live: FastMap<u64, BufferId>,
    spare: Vec<BufferId>,
    count: usize,
    has_late_frees: bool,
    /// The blocks that were there before the first event, by address.
    older: BTreeMap<u64, RecordedBlock>,
}

impl Slots {
    fn unused(count: &mut usize) -> BufferId {
        *count += 1;
        BufferId::new(*count - 1)
    }

    #[inline]
    fn follow(&mut self, trace_entry: &mut TraceEntry) {
        let any = || self.spare.pop().unwrap_or_else(|| Self::unused(&mut self.count));
        match trace_entry.action {
            Action::Alloc => trace_entry.buffer = Some(*self.live.entry(trace_entry.address).or_insert_with(any)),
            Action::Oom => trace_entry.buffer = Some(Self::unused(&mut self.count)),
            Action::FreeRequested | Action::FreeCompleted => {
                let is_complete = trace_entry.action == Action::FreeCompleted;
                let buffer = match self.live.entry(trace_entry.address) {
                    Entry::Occupied(entry) if is_complete => entry.remove(),
                    Entry::Occupied(entry) => *entry.get(),
                    Entry::Vacant(_) if self.older.contains_key(&trace_entry.address) => {
                        trace_entry.action = Action::Ignored;
                        return;
                    }
                    Entry::Vacant(entry) => {
                        let address = trace_entry.address;
                        let buffer = Self::unused(&mut self.count);
                        // The stack of a free is not that of the allocation, which is lost.
                        let block = RecordedBlock {
                            address,
                            size: None,
                            requested: trace_entry.size,
                            buffer,
                            stack: StackId::EMPTY,
                            pending: is_complete && self.has_late_frees,
                        };
                        self.older.insert(address, block);
                        if is_complete { buffer } else { *entry.insert(buffer) }
                    }
                };
                trace_entry.buffer = Some(buffer);
                if is_complete {
                    self.spare.push(buffer);
                }
            }
            _ => {}
        }
    }

    /// Takes in a block that is busy at the dump.
    fn note_survivor(&mut self, block: RecordedBlock) {
        match (self.live.remove(&block.address), self.older.get_mut(&block.address)) {
            (Some(buffer), Some(older)) if older.buffer == buffer && block.pending => {
                older.size = block.size;
                older.stack = block.stack;
            }
            (None, None) => {
                _ = self.older.insert(block.address, RecordedBlock { buffer: Self::unused(&mut self.count), ..block })
            }
            _ => {}
        }
    }
}
