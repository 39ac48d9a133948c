//! The only reading of steps that decides when an allocation lives. It fills the table.
//!
//! A sum over time needs no rows, so it takes the changes as they come, in no more memory than what is live.

use super::{Allocation, NEVER};
use crate::workload::{Birth, BufferId, Request, StackId, Step, TracedOp, Workload};

/// An allocation whose free has not completed.
#[derive(Clone, Copy)]
pub struct HeldAllocation {
    pub size: u64,
    pub stack: StackId,
    pub(super) row: u32,
}

pub enum AllocationChange {
    /// The next row, as far as it is known.
    Alloc(Allocation),
    Free(HeldAllocation),
    /// With whether it did so at once, and was never pending.
    Complete(HeldAllocation, bool),
    Call(Step),
}

#[derive(Clone, Copy, PartialEq)]
enum FreeState {
    Live,
    /// Freed, and the next event completes that.
    Freed,
    Pending,
}

struct Scanner<F> {
    visit: F,
    position: u32,
    rows: u32,
    /// Both by buffer.
    outstanding: Vec<Option<HeldAllocation>>,
    states: Vec<FreeState>,
    /// Completions that the next request forces. They happen within it, after its search.
    forced: Vec<HeldAllocation>,
}

/// Tells `visit` of each change, with the first position at which it holds.
#[inline]
pub fn scan(workload: &Workload, visit: impl FnMut(u32, AllocationChange)) {
    let buffers = workload.buffers.end();
    let (outstanding, states) = (vec![None; buffers], vec![FreeState::Live; buffers]);
    let mut scanner = Scanner { visit, position: 0, rows: 0, outstanding, states, forced: Vec::new() };
    for (request, is_pending) in workload.evidence.older_requests() {
        scanner.alloc(&request, !is_pending);
        scanner.keep(&request, if is_pending { FreeState::Pending } else { FreeState::Live });
    }
    // A reset ends what the steps since the last one made, so that many resets take one pass in all.
    let mut last_reset = None;
    for (index, step) in workload.steps.iter().enumerate() {
        scanner.position += 1;
        let step = match step {
            Step::Edited(parts) => {
                let Some((own, added)) = parts.split_last() else { continue };
                added.iter().for_each(|added| scanner.added(added));
                own
            }
            _ => step,
        };
        match step {
            Step::Recorded(entry) => entry.op().into_iter().for_each(|op| scanner.recorded(op)),
            // Every allocator rejects it.
            Step::Alloc(request) if scanner.is_live(request.buffer) => {}
            Step::Alloc(request) => scanner.recorded(TracedOp::Alloc(*request)),
            Step::Free(buffer) if scanner.is_live(*buffer) => scanner.complete(*buffer),
            // Both are held within the step, unless it is done in place. So only the larger bounds what is needed.
            Step::Resize(request) if scanner.is_live(request.buffer) => scanner.recorded(TracedOp::Alloc(*request)),
            Step::Fork { request, from } if scanner.is_live(*from) && !scanner.is_live(request.buffer) => {
                let size = scanner.outstanding[from.index()].map_or(0, |source| source.size);
                scanner.recorded(TracedOp::Alloc(Request { size, ..*request }));
            }
            Step::Reset => match last_reset.replace(index) {
                None => (0..buffers).for_each(|buffer| scanner.complete(BufferId::new(buffer))),
                Some(last) => {
                    let requests = workload.steps[last..index].iter().filter_map(Step::request);
                    requests.for_each(|request| scanner.complete(request.buffer));
                }
            },
            _ => {}
        }
    }
}

impl<F: FnMut(u32, AllocationChange)> Scanner<F> {
    #[inline(always)]
    fn recorded(&mut self, op: TracedOp) {
        match op {
            TracedOp::Alloc(request) => {
                // A file that lacks a free hands the same buffer out again.
                self.complete(request.buffer);
                self.alloc(&request, true);
                self.keep(&request, FreeState::Live);
            }
            TracedOp::Fail(request) => self.alloc(&request, false),
            TracedOp::Free { buffer, waits } => {
                self.free(buffer, if waits { FreeState::Pending } else { FreeState::Freed })
            }
            TracedOp::Complete { buffer, is_forced: true } if !self.is_live(buffer) => {
                self.forced.extend(self.outstanding[buffer.index()].take())
            }
            TracedOp::Complete { buffer, .. } => self.complete(buffer),
            TracedOp::EmptyCache => (self.visit)(self.position, AllocationChange::Call(Step::EmptyCache)),
            TracedOp::DeletePool(pool) => (self.visit)(self.position, AllocationChange::Call(Step::DeletePool(pool))),
        }
    }

    /// What an edit has put before a step.
    fn added(&mut self, step: &Step) {
        match *step {
            Step::Free(buffer) => self.complete(buffer),
            _ => (self.visit)(self.position, AllocationChange::Call(step.clone())),
        }
    }

    #[inline(always)]
    fn is_live(&self, buffer: BufferId) -> bool {
        self.outstanding[buffer.index()].is_some() && self.states[buffer.index()] == FreeState::Live
    }

    #[inline(always)]
    fn alloc(&mut self, &Request { size, buffer, stream, pool, stack, .. }: &Request, is_live: bool) {
        let born = Birth::before(self.position as usize);
        let freed = if is_live { NEVER } else { self.position };
        let row = Allocation { size, buffer, stream, pool, stack, born, freed, completed: NEVER };
        (self.visit)(self.position, AllocationChange::Alloc(row));
        self.rows += 1;
        while let Some(forced) = self.forced.pop() {
            (self.visit)(self.position, AllocationChange::Complete(forced, false));
        }
    }

    #[inline(always)]
    fn keep(&mut self, &Request { size, buffer, stack, .. }: &Request, state: FreeState) {
        self.outstanding[buffer.index()] = Some(HeldAllocation { size, stack, row: self.rows - 1 });
        self.states[buffer.index()] = state;
    }

    #[inline(always)]
    fn free(&mut self, buffer: BufferId, next: FreeState) {
        if let Some(freed) = self.outstanding[buffer.index()].filter(|_| self.is_live(buffer)) {
            self.states[buffer.index()] = next;
            (self.visit)(self.position, AllocationChange::Free(freed));
        }
    }

    /// It is freed first, if it is still live.
    #[inline(always)]
    fn complete(&mut self, buffer: BufferId) {
        self.free(buffer, FreeState::Freed);
        if let Some(ended) = self.outstanding[buffer.index()].take() {
            let at_once = self.states[buffer.index()] == FreeState::Freed;
            (self.visit)(self.position, AllocationChange::Complete(ended, at_once));
        }
    }
}

/// The most that is live at once, with the last request that failed. No allocator does with less.
#[derive(Clone, Copy)]
pub struct LowerBound {
    pub bytes: u64,
    /// Where it is first reached.
    pub position: usize,
}

pub fn lower_bound(workload: &Workload) -> LowerBound {
    let last_oom = workload.last_oom().map(Birth::at);
    // Wide, since nothing has refused these requests yet.
    let (mut live, mut most, mut position) = (0u128, 0, 0);
    scan(workload, |now, change| match change {
        AllocationChange::Alloc(row) if !row.live().is_empty() || Some(row.born) == last_oom => {
            let with_it = live + u128::from(row.size);
            if with_it > most {
                (most, position) = (with_it, now as usize);
            }
            live = if row.has_failed() { live } else { with_it };
        }
        AllocationChange::Free(freed) => live -= u128::from(freed.size),
        AllocationChange::Alloc(_) | AllocationChange::Complete(..) | AllocationChange::Call(_) => {}
    });
    LowerBound { bytes: most.try_into().unwrap_or(u64::MAX), position }
}
