//! Roles that only sizes can tell. A weight, its gradient and each copy of its optimizer's state have one size.

use std::collections::HashMap;

use super::workspaces::ROUND_WORKSPACES;
use super::{PhaseSpan, RoleAssigner};
use crate::job::PhaseKind;
use crate::job::places::{JobPlace, StackHint};
use crate::workload::{Allocation, Role};

/// Adam's. A further copy of the weights is as likely to be a teacher or a moving average.
const MAX_STATE_COPIES: usize = 2;

/// How many blocks there are of each size.
#[derive(Clone, Default)]
pub struct SizeCounts(pub HashMap<u64, usize>);

impl SizeCounts {
    pub fn add(&mut self, size: u64) {
        *self.0.entry(size).or_default() += 1;
    }

    pub fn count(&self, size: u64) -> usize {
        self.0.get(&size).copied().unwrap_or(0)
    }

    pub fn has(&self, size: u64) -> bool {
        self.count(size) > 0
    }

    /// Takes one out, if one is left.
    pub fn claim(&mut self, size: u64) -> bool {
        self.0.get_mut(&size).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }

    fn bytes(&self) -> u128 {
        self.0.iter().map(|(&size, &count)| u128::from(size) * count as u128).sum()
    }
}

impl RoleAssigner<'_> {
    /// Whether it was there before the trace, stays to its end, and has no role yet.
    pub(super) fn is_older_and_unknown(&self, index: usize) -> bool {
        index < self.trace.older
            && self.roles[index] == Role::Unknown
            && self.trace.lasts(&self.trace.table.rows[index])
    }

    /// With no `zero_grad`, a backward pass adds each gradient to an older one and frees it. The older blocks are then
    /// whole copies of those sizes: the weights, the gradients, and any state.
    pub(super) fn kept_gradients(&mut self, spans: &[PhaseSpan]) {
        let Some(span) = spans.iter().rfind(|span| !span.is_cut).filter(|_| self.gradients.0.is_empty()) else {
            return;
        };
        let rows = &self.trace.table.rows;
        let candidates: Vec<usize> = (0..self.trace.older).filter(|&index| self.is_older_and_unknown(index)).collect();
        let (mut older, mut made) = (SizeCounts::default(), SizeCounts::default());
        candidates.iter().for_each(|&index| older.add(rows[index].size));
        rows[span.rows.clone()].iter().for_each(|row| made.add(row.size));
        let Some(copies) = self.copies_of(&made, &older) else { return };
        self.gradients =
            SizeCounts(made.0.iter().map(|(&size, &count)| (size, count.min(older.count(size) / copies))).collect());
        let mut unclaimed = self.gradients.clone();
        for index in candidates.into_iter().rev().filter(|&index| unclaimed.claim(rows[index].size)) {
            self.roles[index] = Role::Gradients;
        }
    }

    /// How many copies of the gradients the `older` blocks are. A pass `made` each gradient once, but also the gradients of
    /// activations, which may have the same sizes. Those can only make the copies seem fewer.
    fn copies_of(&self, made: &SizeCounts, older: &SizeCounts) -> Option<usize> {
        let exact =
            |copies: usize| made.0.iter().filter(|&(&size, &count)| older.count(size) == copies * count).count();
        let copies = (2..=3 + MAX_STATE_COPIES).rev().find(|&copies| exact(copies) > 0)?;
        // Few copies are also what such a coincidence of one size gives, and Adam needs more.
        let has_adam = self.trace.workload.stacks.lines().any(|line| line.file_name().starts_with("adam"));
        if copies < 2 + MAX_STATE_COPIES && (has_adam || exact(copies) == 1) {
            return None;
        }
        let (mut all, mut unexplained) = (0, 0);
        for (&size, &count) in older.0.iter().filter(|(size, _)| made.has(**size) && !ROUND_WORKSPACES.contains(size)) {
            let bytes = u128::from(size) * count as u128;
            all += bytes;
            if count % copies != 0 || count / copies > made.count(size) {
                unexplained += bytes;
            }
        }
        (unexplained <= all / 10).then_some(copies)
    }

    /// Of the blocks that stay and have no role, one copy of the gradients' sizes is the weights, and the next are the
    /// optimizer's.
    pub(super) fn match_with_gradients(&mut self) {
        let mut weights = self.gradients.clone();
        let mut state_seen = 0;
        let mut unexplained = Vec::new();
        for (index, row) in self.trace.table.rows.iter().enumerate().filter(|(_, row)| self.trace.lasts(row)) {
            match self.roles[index] {
                Role::Weights => _ = weights.claim(row.size),
                Role::Optimizer => state_seen += u128::from(row.size),
                Role::Unknown if self.gradients.has(row.size) => unexplained.push(index),
                _ => {}
            }
        }
        let steps = self.trace.workload.evidence.optimizer_steps() > 0
            || self.phases.iter().any(|phase| phase.kind == PhaseKind::Optimizer);
        // In a trace from the start, state is made under the optimizer's frames, and would have been seen.
        let may_be_state = steps && state_seen * 100 < self.gradients.bytes() && self.trace.older > 0;
        let mut spare = SizeCounts::default();
        let mut others = Vec::new();
        for index in unexplained {
            let size = self.trace.table.rows[index].size;
            if weights.claim(size) {
                self.roles[index] = Role::Weights;
            } else if may_be_state && index < self.trace.older {
                spare.add(size);
                others.push(index);
            }
        }
        // An optimizer keeps as many copies of each weight, so what one size has beyond the usual is something else.
        let sizes = self.gradients.0.iter().filter(|(_, count)| **count > 0);
        let mut copies: Vec<usize> = sizes.clone().map(|(&size, &count)| spare.count(size) / count).collect();
        copies.sort();
        let usual = copies.get(copies.len() / 2).copied().unwrap_or(0).min(MAX_STATE_COPIES);
        let mut state = SizeCounts(sizes.map(|(&size, &count)| (size, usual * count)).collect());
        for index in others {
            if state.claim(self.trace.table.rows[index].size) {
                self.roles[index] = Role::Optimizer;
            }
        }
    }

    /// Where a backward pass was not seen to end, a gradient is what it still holds in the size of a weight that has none.
    pub(super) fn gradients_by_size(&mut self, spans: &[PhaseSpan]) {
        let mut weights = SizeCounts::default();
        let mut earlier = Vec::new();
        for (row, role) in self.trace.table.rows.iter().zip(&self.roles) {
            match role {
                Role::Weights if self.trace.lasts(row) => weights.add(row.size),
                Role::Gradients if self.trace.place(row) != JobPlace::Buckets => earlier.push(*row),
                _ => {}
            }
        }
        // From the last, which matters most, and as far as a bound on the work allows.
        let affordable = 20_000_000 / (earlier.len() + weights.0.len() + 1);
        for span in spans.iter().rev().take(affordable.max(1)) {
            let Some(last) = self.trace.table.rows[span.rows.clone()].last().map(Allocation::start) else { continue };
            let mut unclaimed = if self.gradients.0.is_empty() { weights.clone() } else { self.gradients.clone() };
            for row in earlier.iter().filter(|row| row.start() < last && row.reaches(last)) {
                unclaimed.claim(row.size);
            }
            for index in span.rows.clone() {
                let row = &self.trace.table.rows[index];
                if self.roles[index] == Role::Temporaries && row.reaches(last) && unclaimed.claim(row.size) {
                    self.roles[index] = Role::Gradients;
                    if self.trace.lasts(row) {
                        earlier.push(*row);
                    }
                }
            }
        }
    }

    /// A backward pass also leaves a graph behind, if it is asked to make one. A gradient has the size of what stays.
    pub(super) fn gradients_of_no_weight(&mut self) {
        let mut staying = SizeCounts::default();
        for (row, role) in self.trace.table.rows.iter().zip(&self.roles) {
            if matches!(role, Role::Weights | Role::Unknown) && self.trace.lasts(row) {
                staying.add(row.size);
            }
        }
        for (row, role) in self.trace.table.rows.iter().zip(&mut self.roles) {
            if *role == Role::Gradients
                && self.trace.place(row) != JobPlace::Buckets
                && self.trace.hint(row) != Some(StackHint::Reduced)
                && !staying.has(row.size)
            {
                *role = Role::Unknown;
            }
        }
    }
}
