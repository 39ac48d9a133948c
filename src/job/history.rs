//! The live bytes of each role through a run, kept coarsely enough for a million events.

use std::ops::Range;

use super::{ByRole, Job};
use crate::workload::{Action, Workload};

/// How many positions one entry stands for.
const CHUNK: usize = 64;

#[derive(Clone, Copy, Default)]
struct HistoryChunk {
    first: ByRole,
    fullest: ByRole,
}

#[derive(Clone, Default)]
pub struct RoleHistory {
    chunks: Vec<HistoryChunk>,
}

impl RoleHistory {
    pub fn of(job: &Job, workload: &Workload) -> Self {
        if !job.is_known {
            return Self::default();
        }
        let mut history = Self::default();
        let mut now = ByRole::default();
        for (request, is_pending) in workload.evidence.older_requests() {
            if let Some(&role) = job.older.get(&request.buffer).filter(|_| !is_pending) {
                now[role] = now[role].saturating_add(request.size);
            }
        }
        for start in (0..=workload.steps.len()).step_by(CHUNK) {
            let first = now;
            let fullest = history.scan(&mut now, start..start + CHUNK, job, workload);
            history.chunks.push(HistoryChunk { first, fullest });
        }
        history
    }

    /// At the position among these where the most is live.
    pub fn fullest(&self, positions: Range<usize>, job: &Job, workload: &Workload) -> ByRole {
        let mut fullest = ByRole::default();
        for (index, chunk) in
            self.chunks.iter().enumerate().take(positions.end.div_ceil(CHUNK)).skip(positions.start / CHUNK)
        {
            let whole = index * CHUNK..(index + 1) * CHUNK;
            let part = whole.start.max(positions.start)..whole.end.min(positions.end);
            let mut most = chunk.fullest;
            if part != whole {
                let mut now = chunk.first;
                self.scan(&mut now, whole.start..part.start, job, workload);
                most = self.scan(&mut now, part, job, workload);
            }
            if most.total() > fullest.total() {
                fullest = most;
            }
        }
        fullest
    }

    /// Takes `now` from the first of these positions to the one after the last, and returns the fullest.
    fn scan(&self, now: &mut ByRole, positions: Range<usize>, job: &Job, workload: &Workload) -> ByRole {
        let mut fullest = *now;
        let mut most = now.total();
        let mut total = most;
        for position in positions {
            if total > most {
                fullest = *now;
                most = total;
            }
            let Some(&Some(role)) = job.roles.get(position) else { continue };
            let Some(entry) = workload.steps[position].entry() else { continue };
            if entry.action == Action::Alloc {
                now[role] = now[role].saturating_add(entry.size);
                total = total.saturating_add(entry.size);
            } else if entry.action.frees() {
                now[role] = now[role].saturating_sub(entry.size);
                total = total.saturating_sub(entry.size);
            }
        }
        fullest
    }
}
