//! The workspaces of cuBLAS and cuBLASLt. Each thread makes its own at its first product on a stream, and never frees it.

use super::RoleAssigner;
use crate::base::MIB;
use crate::job::PhaseKind;
use crate::job::places::{JobPlace, StackHint};
use crate::workload::{Allocation, Role};

/// cuBLAS's workspace before Hopper. No tensor is likely to have this size.
const CUBLAS: u64 = 8_519_680;
/// cuBLAS's from Hopper on, and cuBLASLt's. Tensors often have these.
pub const ROUND_WORKSPACES: [u64; 2] = [32 * MIB, MIB];
impl RoleAssigner<'_> {
    pub(super) fn workspaces(&mut self) {
        let mut has_cublas = false;
        for (row, role) in self.trace.table.rows.iter().zip(&mut self.roles) {
            if (row.size == CUBLAS || self.trace.hint(row) == Some(StackHint::Workspace)) && self.trace.lasts(row) {
                *role = Role::Workspace;
                has_cublas |= row.size == CUBLAS;
            }
        }
        let sizes = &ROUND_WORKSPACES[usize::from(has_cublas)..];
        let has_later_iteration = self.phases.last().is_some_and(|last| last.iteration > Some(0));
        if has_later_iteration || !self.gradients.0.is_empty() {
            self.left_by_first_passes(sizes, has_later_iteration);
        } else {
            self.made_beside_a_result(sizes);
        }
    }

    /// A block of a round size is told by staying while those around it go.
    fn left_by_first_passes(&mut self, sizes: &[u64], has_later_iteration: bool) {
        for kind in [PhaseKind::Forward, PhaseKind::Backward] {
            let Some(first) = self.phases.iter().position(|phase| phase.kind == kind) else { continue };
            for &size in sizes {
                let may_be_gradient = kind == PhaseKind::Backward && !has_later_iteration && {
                    let is_weight = |(row, role): &(&Allocation, &Role)| row.size == size && **role == Role::Weights;
                    self.trace.table.rows.iter().zip(&self.roles).filter(is_weight).count()
                        >= self.gradients.count(size)
                };
                let is_it = |&index: &usize| {
                    self.trace.table.rows[index].size == size && self.trace.lasts(&self.trace.table.rows[index])
                };
                if let Some(index) = self.span(first).rows.find(is_it).filter(|_| !may_be_gradient) {
                    if self.roles[index] == Role::Gradients {
                        self.gradients.claim(size);
                    }
                    self.roles[index] = Role::Workspace;
                }
            }
        }
    }

    /// With no loop to tell by: it is the first of its size to stay, right after a result of the same stack, which has no
    /// other of that size.
    fn made_beside_a_result(&mut self, sizes: &[u64]) {
        let rows = &self.trace.table.rows;
        for &size in sizes {
            let stays = |index: usize| {
                rows[index].size == size && self.trace.lasts(&rows[index]) && self.roles[index] != Role::Weights
            };
            let Some(index) = (self.trace.older + 1..rows.len()).find(|&index| stays(index)) else { continue };
            let stack = rows[index].stack;
            let is_alone = rows.iter().filter(|row| (row.stack, row.size) == (stack, size)).count() == 1;
            // So small a one is believed only beside the other.
            let is_paired = size > MIB || self.roles[index - 1..].iter().take(3).any(|&role| role == Role::Workspace);
            // A cast or a sort makes a second tensor too, of a few times the first one's size. But it does so every time.
            let result = &rows[index - 1];
            let is_like_a_cast = (1..=3).any(|shift| result.size == size << shift || result.size << shift == size);
            let is_product = !is_like_a_cast
                || self.trace.hint(result) == Some(StackHint::Layer)
                || rows[index..].iter().any(|later| (later.stack, later.size) == (stack, result.size));
            if result.stack == stack
                && is_alone
                && is_paired
                && is_product
                && self.trace.place(result) != JobPlace::Blank
            {
                self.roles[index] = Role::Workspace;
            }
        }
    }

    /// A job that runs its layers and makes no workspace has one already, and another for any backward pass.
    pub(super) fn older_workspaces(&mut self) {
        let rows = &self.trace.table.rows;
        if self.trace.older == 0
            || self.gradients.0.is_empty()
                && rows.iter().all(|row| !matches!(self.trace.hint(row), Some(StackHint::Layer | StackHint::Einsum)))
        {
            return;
        }
        let threads = 1 + usize::from(self.phases.iter().any(|phase| phase.kind == PhaseKind::Backward));
        for size in ROUND_WORKSPACES {
            let mut workspaces = rows.iter().zip(&self.roles).filter(|(_, role)| **role == Role::Workspace);
            if workspaces.any(|(row, _)| (row.size > MIB) == (size > MIB)) {
                continue;
            }
            let may_be = |&index: &usize| {
                rows[index].size == size
                    && matches!(self.roles[index], Role::Unknown | Role::Activations)
                    && self.trace.lasts(&rows[index])
            };
            let found: Vec<usize> = (0..self.trace.older).filter(may_be).collect();
            // Not every release has the small one.
            let count = if found.len() <= 2 {
                2
            } else if size > MIB {
                threads
            } else {
                0
            };
            found.into_iter().take(count).for_each(|index| self.roles[index] = Role::Workspace);
        }
    }
}
