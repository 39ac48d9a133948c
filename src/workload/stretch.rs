//! The events between two gaps of a live file, as a trace of their own that starts in mid-run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::*;
use crate::base::{Count, MIB};

impl Workload {
    /// The one that predictions are made from: that with the steps that were typed, or that of the last OOM, or else the
    /// longest. Only one with requests will do.
    pub fn best_stretch(&self) -> Option<Self> {
        let mut usable = self.evidence.live()?.stretches(self.steps.len());
        let is_request = |step: &Step| step.entry().is_none_or(|entry| entry.action == Action::Alloc);
        usable.retain(|range| self.steps[range.clone()].iter().any(is_request));
        let with_oom = usable.iter().find(|range| self.last_oom().is_some_and(|oom| range.contains(&oom)));
        let range = if !self.is_whole_recording() {
            usable.last()?
        } else if with_oom.is_some() || self.ends_at_oom() {
            with_oom?
        } else {
            usable.iter().max_by_key(|range| range.len())?
        };
        let mut stretch = self.stretches(vec![range.clone()]).next()?;
        stretch.warnings.push(format!(
            "The live file lacks some of the run's events, so this is of its events {} to {} alone, counted from 1 again.",
            Count(range.start as u64 + 1),
            Count(range.end as u64)
        ));
        Some(stretch)
    }

    /// A trace for each of these ranges of steps, which are in order. Buffers keep their ids.
    pub fn stretches(&self, ranges: Vec<Range<usize>>) -> impl Iterator<Item = Self> {
        let mut heap = RecordedHeap::default();
        let mut position = 0;
        ranges.into_iter().filter_map(move |range| {
            for entry in self.steps[position..range.start].iter().filter_map(Step::entry) {
                heap.apply(entry);
            }
            position = range.start;
            self.stretch(range, heap.segments())
        })
    }

    fn stretch(&self, range: Range<usize>, start: Vec<RecordedSegment>) -> Option<Self> {
        let whole = self.evidence.recording()?;
        let live = whole.live.as_ref()?;
        let steps = self.steps[range.clone()].to_vec();
        let has_last_oom = self.last_oom().is_some_and(|oom| range.contains(&oom));
        let end = range.end.min(whole.events);
        let mut recording = Recording {
            events: end.saturating_sub(range.start),
            ooms: whole.ooms.iter().filter(|oom| range.contains(oom)).map(|oom| oom - range.start).collect(),
            peak_reserved: peak_reserved(&start, &steps),
            optimizer_steps: live.optimizer_steps_in(range.clone()),
            live: Some(live.within(range)),
            start,
            ..whole.clone()
        };
        if end < whole.events {
            recording.process.census = None;
        }
        if !has_last_oom {
            // What is known of the device is from that OOM.
            recording.memory_limits = MemoryLimits::default();
            recording.pools.doubt = None;
            recording.process.oom_stack = None;
            recording.process.is_grad_off = false;
        }
        Some(Self {
            title: self.title.clone(),
            capacity: self.capacity.filter(|_| has_last_oom || !recording.ooms.is_empty()),
            steps,
            buffers: self.buffers.clone(),
            stacks: self.stacks.clone(),
            evidence: Evidence::Trace(Arc::new(recording)),
            warnings: self.warnings.clone(),
            ..Self::default()
        })
    }
}

fn peak_reserved(start: &[RecordedSegment], steps: &[Step]) -> u64 {
    let mut reserved = start.iter().map(|segment| segment.size).fold(0, u64::saturating_add);
    let mut peak = reserved;
    for entry in steps.iter().filter_map(Step::entry) {
        reserved = entry.reserved_after(reserved);
        peak = peak.max(reserved);
    }
    peak
}

/// A heap, as its events state it. Where they contradict each other, the later one holds.
#[derive(Default)]
struct RecordedHeap {
    layout: SegmentLayout,
    blocks: BTreeMap<u64, RecordedBlock>,
}

impl RecordedHeap {
    fn apply(&mut self, entry: &TraceEntry) {
        let TraceEntry { action, address, size, stream, pool, stack, .. } = *entry;
        match (action, entry.buffer) {
            (Action::Alloc, Some(buffer)) => {
                let block = RecordedBlock { address, size: None, requested: size, buffer, stack, pending: false };
                self.blocks.insert(address, block);
            }
            (Action::FreeRequested, _) => _ = self.blocks.entry(address).and_modify(|block| block.pending = true),
            (Action::FreeCompleted, _) => _ = self.blocks.remove(&address),
            _ if action.shrinks() => _ = self.layout.cut_out(address, address + size),
            _ if action.grows() => {
                let (small, expandable) = (size <= 2 * MIB, action == Action::SegmentMap);
                self.layout.insert(RecordedSegment {
                    address,
                    size,
                    stream,
                    pool,
                    small,
                    expandable,
                    blocks: Vec::new(),
                });
            }
            _ => {}
        }
    }

    fn segments(&self) -> Vec<RecordedSegment> {
        let mut layout = self.layout.clone();
        layout.fill(self.blocks.values().copied());
        layout.into_segments()
    }
}
