//! Older weights that get no gradients, as in inference. They are told by their number: a pass calls a layer for each matrix.
//!
//! Where the numbers do not agree, some of the blocks may be state, a cache or data, and those are not named.

use std::collections::HashMap;

use super::RoleAssigner;
use super::sizes::SizeCounts;
use crate::base::KIB;
use crate::job::PhaseKind;
use crate::job::places::StackHint;
use crate::workload::{FrameKind, Role, StackId};

/// A smaller block may be a bias or a table of a layer, and not its matrix.
const MIN_MATRIX: u64 = 256 * KIB;
/// What occurs this often belongs to the repeated layers. The rest is rare, as an embedding is.
const MIN_REPEATS: usize = 3;
/// A repeated block that is this many times the usual matrix is more likely a cache.
const MAX_TIMES_USUAL: u64 = 8;
/// An `einsum` whose line has this many callers is in a class for linear layers. Attention's has one.
const MIN_CALLERS_OF_A_LAYER: usize = 3;

/// Of matrices, or of calls of layers.
#[derive(Clone, Copy, Default)]
struct Tally {
    all: usize,
    rare: usize,
}

impl Tally {
    /// `counts` are by size, or by stack.
    fn of(counts: impl Iterator<Item = usize>) -> Self {
        let mut tally = Self::default();
        for count in counts {
            tally.all += count;
            tally.rare += if count < MIN_REPEATS { count } else { 0 };
        }
        tally
    }
}

impl RoleAssigner<'_> {
    pub(super) fn frozen_weights(&mut self) {
        let rows = &self.trace.table.rows;
        let is_large = |&index: &usize| rows[index].size >= MIN_MATRIX && self.trace.lasts(&rows[index]);
        let unknown: Vec<usize> =
            (0..self.trace.older).filter(is_large).filter(|&index| self.is_older_and_unknown(index)).collect();
        if unknown.is_empty() {
            return;
        }
        let mut sizes = SizeCounts::default();
        let known = (0..rows.len()).filter(|&index| self.roles[index] == Role::Weights).filter(is_large);
        for index in known.chain(unknown.iter().copied()) {
            sizes.add(rows[index].size);
        }
        let matrices = Tally::of(sizes.0.values().copied());
        let passes = (0..self.phases.len()).filter(|&phase| self.phases[phase].kind == PhaseKind::Forward);
        let calls = passes.map(|phase| self.layer_calls(phase)).max_by_key(|calls| calls.all).unwrap_or_default();

        let are_too_many = matrices.all - matrices.rare > calls.all;
        // Up to half of the layers may be off the card.
        let are_too_few = 2 * matrices.all < calls.all;
        // Only a rare size shows that there are no three copies of everything.
        let may_be_copies = matrices.rare == 0 && matrices.all < calls.all;
        if are_too_many || are_too_few || may_be_copies {
            return;
        }
        let rare_are_called = matrices.all == calls.all || matrices.all < calls.all && matrices.rare <= calls.rare;
        let usual_size = sizes.0.iter().max_by_key(|&(&size, &count)| (count, size)).map_or(0, |(&size, _)| size);
        for index in unknown {
            let size = rows[index].size;
            let is_weight =
                if sizes.count(size) < MIN_REPEATS { rare_are_called } else { size / MAX_TIMES_USUAL <= usual_size };
            if is_weight {
                self.roles[index] = Role::Weights;
            }
        }
    }

    fn layer_calls(&self, phase: usize) -> Tally {
        let (rows, stacks) = (&self.trace.table.rows, &self.trace.workload.stacks);
        let mut layers = HashMap::<StackId, usize>::new();
        let mut einsums = HashMap::<StackId, usize>::new();
        for index in self.span(phase).rows {
            let row = &rows[index];
            let is_scratch = rows.get(index + 1).is_some_and(|next| !row.reaches(next.start()));
            match self.trace.hint(row) {
                _ if is_scratch || self.roles[index] == Role::Workspace => {}
                Some(StackHint::Layer) => *layers.entry(row.stack).or_default() += 1,
                Some(StackHint::Einsum) => *einsums.entry(row.stack).or_default() += 1,
                _ => {}
            }
        }
        let mut by_line = HashMap::<_, Vec<usize>>::new();
        for (stack, count) in einsums {
            let caller =
                stacks.frames(stack).find(|frame| frame.owner != FrameKind::Native && frame.function != "einsum");
            by_line.entry(caller.map(|frame| frame.line)).or_default().push(count);
        }
        let of_einsums = by_line.into_values().filter(|counts| counts.len() >= MIN_CALLERS_OF_A_LAYER).flatten();
        Tally::of(layers.into_values().chain(of_einsums))
    }
}
