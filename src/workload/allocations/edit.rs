//! Edits, each a function from one table to another, and an edited table as events to replay.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use super::{Allocation, Allocations, TableEvent};
use crate::workload::{Action, BufferId, BufferNames, EventCause, Step, TraceEntry, Workload};

impl Allocations {
    /// `sizes` has one for each row.
    pub fn resized(&self, sizes: impl Iterator<Item = u64>) -> Self {
        let rows = self.rows.iter().zip(sizes).map(|(row, size)| Allocation { size, ..*row }).collect();
        Self { rows, calls: self.calls.clone(), events: self.events.clone() }
    }

    /// Events that a replay takes as it does a trace's own, from an empty heap. `source` is what the table was read from.
    /// The steps of `round`, such as an iteration, are taken `repeats` more times.
    pub fn to_workload(&self, source: &Workload, round: Range<usize>, repeats: usize) -> Workload {
        let events = self.events();
        let [start, end] =
            [round.start, round.end].map(|step| events.partition_point(|&(position, _)| position as usize <= step));
        let pools = source.evidence.pools().into_iter().flat_map(|pools| &pools.rules);
        let mut steps = Vec::with_capacity(events.len() + repeats * (end - start));
        steps.extend(pools.map(|(&pool, &rules)| Step::CreatePool(pool, rules)));
        let mut writer =
            EventWriter { table: self, steps, buffers: vec![None; self.rows.len()], spare: Vec::new(), count: 0 };
        writer.write(&events[..end]);
        let handed_on = if repeats > 0 { self.handed_on(&round) } else { Vec::new() };
        for _ in 0..repeats {
            for &(left, found) in &handed_on {
                writer.buffers[found] = writer.buffers[left].take();
            }
            writer.write(&events[start..end]);
        }
        writer.write(&events[end..]);
        let buffers = BufferNames::after_unnamed(writer.count);
        Workload { steps: writer.steps, buffers, stacks: source.stacks.clone(), ..Workload::default() }
    }

    /// Pairs each row that a round leaves behind with the one of the same stack that it found, and ended.
    fn handed_on(&self, round: &Range<usize>) -> Vec<(usize, usize)> {
        let ends_in_round =
            |&index: &usize| (round.start + 1..=round.end).contains(&(self.rows[index].completed as usize));
        let mut found = HashMap::<_, VecDeque<usize>>::new();
        for index in (0..self.first_from(round.start)).filter(ends_in_round) {
            found.entry(self.rows[index].stack).or_default().push_back(index);
        }
        let left = (self.first_from(round.start)..self.first_from(round.end))
            .filter(|index| !ends_in_round(index) && !self.rows[*index].has_failed());
        left.filter_map(|index| Some((index, found.get_mut(&self.rows[index].stack)?.pop_front()?))).collect()
    }
}

/// Uses each buffer again once it is free, so that a heap's tables stay small.
struct EventWriter<'a> {
    table: &'a Allocations,
    steps: Vec<Step>,
    /// By row, the one that it has now.
    buffers: Vec<Option<BufferId>>,
    spare: Vec<BufferId>,
    count: usize,
}

impl EventWriter<'_> {
    fn write(&mut self, events: &[(u32, TableEvent)]) {
        for &(_, event) in events {
            match event {
                // A repeated round does not make again what it made once and kept.
                TableEvent::Alloc(index) if self.buffers[index].is_some() => {}
                TableEvent::Alloc(index) => {
                    let buffer = self.spare.pop().unwrap_or(BufferId::new(self.count));
                    self.count = self.count.max(buffer.index() + 1);
                    self.buffers[index] = Some(buffer);
                    if self.table.rows[index].has_failed() {
                        self.push(index, Action::Oom, EventCause::Survived);
                    } else {
                        self.push(index, Action::Alloc, EventCause::Plain);
                    }
                }
                TableEvent::Free(index) if self.table.rows[index].was_pending() => {
                    self.push(index, Action::FreeRequested, EventCause::Late)
                }
                TableEvent::Free(index) | TableEvent::Complete(index) => {
                    self.push(index, Action::FreeCompleted, EventCause::Plain)
                }
                TableEvent::Call(index) => self.steps.push(self.table.calls[index].1.clone()),
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, index: usize, action: Action, cause: EventCause) {
        let buffer @ Some(_) = self.buffers[index] else { return };
        let Allocation { size, stream, pool, stack, .. } = self.table.rows[index];
        self.steps.push(Step::Recorded(TraceEntry { action, cause, address: 0, size, stream, pool, stack, buffer }));
        if matches!(action, Action::FreeCompleted | Action::Oom) {
            self.spare.extend(self.buffers[index].take());
        }
    }
}
