//! Edits, each a function from one table to another, and an edited table as events to replay.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use super::{Allocation, Allocations, TableEvent};
use crate::workload::{Action, Birth, BufferId, BufferNames, EventCause, Step, TraceEntry, Workload};

impl Allocations {
    /// `sizes` has one for each row.
    pub fn resized(&self, sizes: impl Iterator<Item = u64>) -> Self {
        let rows = self.rows.iter().zip(sizes).map(|(row, size)| Allocation { size, ..*row }).collect();
        Self { rows, calls: self.calls.clone(), moments: self.moments.clone() }
    }

    /// With these steps, such as an iteration, taken `times` more times. Also gives the row that each is a copy of.
    pub fn repeated(&self, steps: Range<usize>, times: usize) -> (Self, Vec<usize>) {
        let round = self.first_from(steps.start)..self.first_from(steps.end);
        let successors = self.successors(round.clone(), &steps);
        let by = |position: u32, rounds: usize| position.saturating_add((rounds * steps.len()) as u32);
        let after_all = |position: u32| if position as usize > steps.end { by(position, times) } else { position };
        let copy = |row: &Allocation, rounds: usize, [freed, completed]: [u32; 2]| Allocation {
            born: Birth::before(by(row.live().start, rounds) as usize),
            freed,
            completed,
            ..*row
        };

        let mut copies = Vec::new();
        for (index, row) in self.rows.iter().enumerate() {
            let ends = [row.freed, row.completed];
            if !round.contains(&index) || row.reaches(steps.end) && !successors.contains_key(&index) {
                // What a round makes once and keeps is not made again.
                copies.push((copy(row, if index >= round.end { times } else { 0 }, ends.map(after_all)), index));
                continue;
            }
            for rounds in 0..=times {
                let ends = match successors.get(&index).filter(|_| rounds < times) {
                    Some(earlier) => [earlier.freed, earlier.completed].map(|end| by(end, rounds + 1)),
                    None => ends.map(|end| by(end, rounds)),
                };
                copies.push((copy(row, rounds, ends), index));
            }
        }
        copies.sort_by_key(|(row, _)| row.born);

        let mut calls = Vec::new();
        for (position, call) in &self.calls {
            let rounds = if steps.contains(&(*position as usize - 1)) { times } else { 0 };
            calls.extend((0..=rounds).map(|round| (by(after_all(*position), round), call.clone())));
        }
        let (rows, origins) = copies.into_iter().unzip();
        (Self { rows, calls, ..Self::default() }, origins)
    }

    /// For each row that a round leaves behind, the one of the same stack that it found and freed. The next round frees it so.
    fn successors(&self, round: Range<usize>, steps: &Range<usize>) -> HashMap<usize, Allocation> {
        let mut found = HashMap::<_, VecDeque<Allocation>>::new();
        for row in self.rows[..round.start].iter().filter(|row| row.end().is_some_and(|end| steps.contains(&end))) {
            found.entry(row.stack).or_default().push_back(*row);
        }
        let left = round.filter(|&index| self.rows[index].reaches(steps.end));
        left.filter_map(|index| Some((index, found.get_mut(&self.rows[index].stack)?.pop_front()?))).collect()
    }

    /// Events that a replay takes as it does a trace's own, from an empty heap. `source` is what the table was read from.
    pub fn to_workload(&self, source: &Workload) -> Workload {
        let pools = source.evidence.pools().into_iter().flat_map(|pools| &pools.rules);
        let mut steps: Vec<Step> = pools.map(|(&pool, &rules)| Step::CreatePool(pool, rules)).collect();
        // By row. Each is used again once it is free, so that a heap's tables stay small.
        let mut buffers: Vec<BufferId> = Vec::with_capacity(self.rows.len());
        let (mut spare, mut count) = (Vec::new(), 0);
        for &(_, moment) in self.moments() {
            let (index, action, cause) = match moment {
                TableEvent::Alloc(index) if self.rows[index].has_failed() => (index, Action::Oom, EventCause::Survived),
                TableEvent::Alloc(index) => (index, Action::Alloc, EventCause::Plain),
                TableEvent::Free(index) if self.rows[index].was_pending() => {
                    (index, Action::FreeRequested, EventCause::Late)
                }
                TableEvent::Free(index) | TableEvent::Complete(index) => {
                    (index, Action::FreeCompleted, EventCause::Plain)
                }
                TableEvent::Call(index) => {
                    steps.push(self.calls[index].1.clone());
                    continue;
                }
            };
            if index == buffers.len() {
                buffers.push(spare.pop().unwrap_or(BufferId::new(count)));
                count = count.max(buffers[index].index() + 1);
            }
            if matches!(action, Action::FreeCompleted | Action::Oom) {
                spare.push(buffers[index]);
            }
            let Allocation { size, stream, pool, stack, .. } = self.rows[index];
            let buffer = Some(buffers[index]);
            steps.push(Step::Recorded(TraceEntry { action, cause, address: 0, size, stream, pool, stack, buffer }));
        }
        Workload {
            steps,
            buffers: BufferNames::after_unnamed(count),
            stacks: source.stacks.clone(),
            ..Workload::default()
        }
    }
}
