//! The lifetimes in any workload's steps, for a plan. Their time is the position.

use super::{Action, Birth, BufferId, Circumstance, Request, StackId, Step, Workload};
use crate::plan::Lifetime;

/// What `cudaMalloc` promises, and so what any allocator of GPU memory must keep to.
const GPU_ALIGNMENT: u64 = 256;

/// Whose a lifetime is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Claimant {
    pub buffer: BufferId,
    pub born: Birth,
    pub stack: StackId,
}

#[derive(Default, Hash)]
pub struct Demands {
    pub lifetimes: Vec<Lifetime>,
    /// One for each.
    pub claimants: Vec<Claimant>,
}

/// A lifetime that has not ended.
#[derive(Clone, Copy)]
struct Open {
    index: usize,
    /// Freed, but another stream may still use it.
    is_pending: bool,
}

impl Demands {
    /// A trace's buffer lives until its free completes. A request at which the job failed lives for that one step.
    pub fn of(workload: &Workload) -> Self {
        let usual_align = if workload.evidence.is_recorded() { GPU_ALIGNMENT } else { 1 };
        let never = workload.steps.len() as u32 + 1;
        let last_oom = workload.last_oom();
        let mut demands = Self::default();
        let mut open: Vec<Option<Open>> = vec![None; workload.buffers.end()];
        let mut last_reset = 0;
        for request in workload.evidence.older_requests() {
            open[request.buffer.index()] = Some(demands.begin(&request, Birth::BEFORE_RECORDING, usual_align, never));
        }
        for (index, step) in workload.steps.iter().enumerate() {
            let now = index as u32 + 1;
            let born = Birth::at(index);
            match step {
                // Every allocator rejects these.
                Step::Alloc(request) if open[request.buffer.index()].is_some() || request.align == Some(0) => {}
                Step::Alloc(request) => {
                    open[request.buffer.index()] = Some(demands.begin(request, born, usual_align, never))
                }
                Step::Free(buffer) => demands.end(open[buffer.index()].take(), now),
                Step::Reset => {
                    for earlier in last_reset..demands.claimants.len() {
                        demands.end(open[demands.claimants[earlier].buffer.index()].take(), now);
                    }
                    last_reset = demands.claimants.len();
                }
                Step::Recorded(record) => match (record.action, record.buffer.map(BufferId::index)) {
                    (Action::Alloc, Some(slot)) => {
                        // A file that lacks a free hands the same slot out again.
                        demands.end(open[slot].filter(|open| !open.is_pending), now);
                        open[slot] = Some(demands.begin(&record.request(), born, usual_align, never));
                    }
                    (Action::Oom, _) if record.circumstance != Circumstance::Survived || last_oom == Some(index) => {
                        demands.begin(&record.request(), born, usual_align, now + 1);
                    }
                    (Action::FreeRequested, Some(slot)) if record.circumstance != Circumstance::Plain => {
                        open[slot] = open[slot].map(|open| Open { is_pending: true, ..open });
                    }
                    (Action::FreeCompleted, Some(slot)) => demands.end(open[slot].take(), now),
                    _ => {}
                },
                _ => {}
            }
        }
        demands
    }

    fn begin(&mut self, request: &Request, born: Birth, usual_align: u64, upper: u32) -> Open {
        let lower = born.step().map_or(0, |step| step as u32 + 1);
        self.lifetimes.push(Lifetime { lower, upper, size: request.size, align: request.align.unwrap_or(usual_align) });
        self.claimants.push(Claimant { buffer: request.buffer, born, stack: request.stack });
        Open { index: self.claimants.len() - 1, is_pending: false }
    }

    fn end(&mut self, open: Option<Open>, now: u32) {
        if let Some(Open { index, .. }) = open {
            self.lifetimes[index].upper = now;
        }
    }
}
