//! A table whose rows are being changed, and the workload that it then stands for, with a step for each of the original's.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

use super::{Allocation, Allocations, RowEdit};
use crate::workload::{Action, Birth, Evidence, MarkKind, Pool, PoolRules, RecordedSegment, Request, Step, Workload};

/// What an edited workload was made from.
pub struct EditHistory {
    pub original: Arc<Workload>,
    pub edits: Vec<AppliedEdit>,
    /// Whether a block that is older than the trace has another size or pool, so that it cannot stay where it was.
    pub moves_older_blocks: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct AppliedEdit {
    pub edit: String,
    /// How many it matched.
    pub allocations: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum RowFate {
    FreedAsBefore,
    FreedSooner,
    Dropped,
}

pub struct EditedTable<'a> {
    original: &'a Arc<Workload>,
    rows: Vec<Allocation>,
    /// By row.
    fates: Vec<RowFate>,
    /// The steps that follow a call of `empty_cache`.
    emptied_before: Vec<usize>,
    new_pools: Vec<Pool>,
    /// The steps inside each capture, where the pool is the graph's and the cache cannot be emptied.
    captured: Vec<Range<usize>>,
}

impl<'a> EditedTable<'a> {
    pub fn of(original: &'a Arc<Workload>) -> Self {
        let rows = Allocations::of(original).rows;
        let fates = vec![RowFate::FreedAsBefore; rows.len()];
        let captured = original.captures().into_iter().map(|(_, inside)| inside.start..inside.end + 1).collect();
        Self { original, rows, fates, emptied_before: Vec::new(), new_pools: Vec::new(), captured }
    }

    fn is_captured(&self, step: usize) -> bool {
        self.captured
            .get(self.captured.partition_point(|inside| inside.end <= step))
            .is_some_and(|inside| inside.contains(&step))
    }

    pub fn row(&self, index: usize) -> &Allocation {
        &self.rows[index]
    }

    /// Those that are still made, each with its index.
    pub fn rows(&self) -> impl Iterator<Item = (usize, &Allocation)> {
        self.rows.iter().enumerate().filter(|&(index, _)| self.fates[index] != RowFate::Dropped)
    }

    /// A row that is gone, as after a fork, is passed over.
    pub fn edit(&mut self, index: usize, edit: RowEdit) {
        if self.fates.get(index).is_none_or(|&fate| fate == RowFate::Dropped) {
            return;
        }
        let row = &mut self.rows[index];
        match edit {
            RowEdit::Drop => self.fates[index] = RowFate::Dropped,
            RowEdit::Scale(factor) => row.size = (row.size as f64 * factor).ceil() as u64,
            RowEdit::FreeBefore(step) => {
                let step = step.max(row.born.position());
                if step < self.original.steps.len() && row.reaches(step + 1) {
                    row.freed = step as u32 + 1;
                    self.fates[index] = RowFate::FreedSooner;
                }
            }
        }
    }

    pub fn resize(&mut self, index: usize, size: u64) {
        self.rows[index].size = size;
    }

    pub fn empty_cache_before(&mut self, step: usize) {
        if !self.is_captured(step) {
            self.emptied_before.push(step);
        }
    }

    pub fn move_to_new_pool(&mut self, rows: &[usize]) {
        let named = self.original.steps.iter().filter_map(|step| match step {
            Step::CreatePool(pool, _) | Step::DeletePool(pool) => Some(*pool),
            _ => None,
        });
        let recorded = self.original.evidence.pools().into_iter().flat_map(|pools| pools.rules.keys().copied());
        let taken = self.rows.iter().map(|row| row.pool).chain(named).chain(recorded).chain(self.new_pools.clone());
        let taken = taken.filter(|pool| pool.graph_index().is_none());
        let pool = Pool(taken.max().unwrap_or_default().0.saturating_add(1));
        for &index in rows {
            if !self.is_captured(self.rows[index].start()) {
                self.rows[index].pool = pool;
            }
        }
        self.new_pools.push(pool);
    }

    pub fn into_workload(self, edits: Vec<AppliedEdit>) -> Workload {
        let mut workload = Workload { repeats: Vec::new(), ..Workload::clone(self.original) };
        workload.marks.retain(|mark| !matches!(mark.kind, MarkKind::Expect(_)));
        if let Evidence::Lifetimes(schedule) = &mut workload.evidence {
            Arc::make_mut(schedule).is_forked = true;
        }
        self.rewrite(&mut workload.steps);
        for (step, mut added) in self.added_steps() {
            if let Some(own) = workload.steps.get_mut(step) {
                added.extend_from_slice(own.parts());
                *own = Step::Edited(added.into());
            }
        }
        let mut moves_older_blocks = false;
        if let Some(recording) = workload.evidence.recording_mut() {
            let rules = PoolRules::usual(recording.version);
            recording.pools.rules.extend(self.new_pools.iter().map(|&pool| (pool, rules)));
            moves_older_blocks = self.rewrite_older(&mut recording.start);
        }
        workload.edited = Some(Arc::new(EditHistory { original: self.original.clone(), edits, moves_older_blocks }));
        workload
    }

    /// Brings each request and each free in line with its row.
    fn rewrite(&self, steps: &mut [Step]) {
        let older = self.rows.partition_point(|row| row.born == Birth::BEFORE_RECORDING);
        let mut row_of_buffer = vec![None; self.original.buffers.end()];
        for (index, row) in self.rows[..older].iter().enumerate() {
            row_of_buffer[row.buffer.index()] = Some(index);
        }
        let mut next = older;
        for (at, step) in steps.iter_mut().enumerate() {
            let is_request = self.rows.get(next).is_some_and(|row| row.born == Birth::at(at));
            let source = step.source().and_then(|buffer| row_of_buffer[buffer.index()]);
            if is_request {
                row_of_buffer[self.rows[next].buffer.index()] = Some(next);
                next += 1;
            }
            if let Some(source) = source.filter(|_| is_request) {
                *step = self.rewritten_copy(step, next - 1, source);
                continue;
            }
            let index = match *step {
                _ if is_request => Some(next - 1),
                Step::RecordStream(buffer, _) => row_of_buffer[buffer.index()],
                _ => step.freed().and_then(|buffer| row_of_buffer[buffer.index()]),
            };
            let Some(index) = index else { continue };
            let Allocation { size, pool, freed, .. } = self.rows[index];
            let is_gone = match self.fates[index] {
                RowFate::Dropped => true,
                RowFate::FreedSooner => !is_request && at + 1 >= freed as usize,
                RowFate::FreedAsBefore => false,
            };
            match step {
                Step::Recorded(entry) if is_gone => entry.action = Action::Dropped,
                _ if is_gone => *step = Step::Edited(Arc::new([])),
                Step::Recorded(entry) => (entry.size, entry.pool) = (size, pool),
                Step::Alloc(request) => (request.size, request.pool) = (size, pool),
                _ => {}
            }
        }
    }

    /// A Resize or a Fork stays one while its row still takes after its source's. Otherwise it is spelt out.
    fn rewritten_copy(&self, step: &Step, row: usize, source: usize) -> Step {
        let (new, old) = (&self.rows[row], &self.rows[source]);
        let request = Request { align: step.request().and_then(|request| request.align), ..new.request() };
        let is_made = self.fates[row] != RowFate::Dropped;
        let has_source = match self.fates[source] {
            RowFate::Dropped => false,
            RowFate::FreedSooner => old.reaches(new.start() + 1),
            RowFate::FreedAsBefore => true,
        };
        let takes_after = is_made && has_source && new.pool == old.pool;
        match *step {
            Step::Resize(_) if takes_after => Step::Resize(request),
            Step::Fork { from, .. } if takes_after && new.size == old.size => Step::Fork { request, from },
            _ => {
                let free = (has_source && matches!(step, Step::Resize(_))).then_some(Step::Free(old.buffer));
                Step::Edited(free.into_iter().chain(is_made.then_some(Step::Alloc(request))).collect())
            }
        }
    }

    /// By the step that they come before. The frees are first, so that `empty_cache` can give their memory back.
    fn added_steps(&self) -> BTreeMap<usize, Vec<Step>> {
        let mut added = BTreeMap::<usize, Vec<Step>>::new();
        for (row, _) in self.rows.iter().zip(&self.fates).filter(|&(_, &fate)| fate == RowFate::FreedSooner) {
            added.entry(row.freed as usize - 1).or_default().push(Step::Free(row.buffer));
        }
        for &step in &self.emptied_before {
            let steps = added.entry(step).or_default();
            if steps.last() != Some(&Step::EmptyCache) {
                steps.push(Step::EmptyCache);
            }
        }
        added
    }

    /// Returns whether a block can no longer be where it was. One that moves to another pool gets a segment of its own.
    fn rewrite_older(&self, segments: &mut Vec<RecordedSegment>) -> bool {
        let mut rows = self.rows.iter().zip(&self.fates);
        let mut has_moved = false;
        let mut in_new_pools = Vec::new();
        for segment in segments.iter_mut() {
            for (mut block, (row, &fate)) in std::mem::take(&mut segment.blocks).into_iter().zip(&mut rows) {
                if fate == RowFate::Dropped {
                    continue;
                }
                has_moved |= (row.size, row.pool) != (block.requested, segment.pool);
                block.requested = row.size;
                if row.pool == segment.pool {
                    segment.blocks.push(block);
                } else {
                    let stream = segment.stream;
                    in_new_pools.push(RecordedSegment {
                        pool: row.pool,
                        stream,
                        blocks: vec![block],
                        ..Default::default()
                    });
                }
            }
        }
        segments.extend(in_new_pools);
        has_moved
    }
}
