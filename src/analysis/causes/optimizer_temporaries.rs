//! An optimizer that updates all the weights at once makes a temporary for each, as PyTorch's `foreach` does.

use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use crate::base::FastSet;
use crate::job::JobPlace;
use crate::workload::{FrameKind, Role, RowEdit};

pub fn check(moment: &JobMoment) -> Option<Claim> {
    let is_in_step = |row: usize| moment.place(row) == JobPlace::Optimizer || is_update_by_hand(row, moment);
    moment.request.filter(|&row| is_in_step(row))?;
    let weights = moment.unclaimed_where(|row| matches!(moment.role(row), Role::Weights | Role::Gradients));
    // A weight of 16 bits may be updated in 32.
    let sizes: FastSet<u64> =
        weights.iter().flat_map(|&row| [1, 2].map(|times| moment.row(row).size.saturating_mul(times))).collect();
    let is_temporary = |row: usize| moment.is_data(row) && sizes.contains(&moment.row(row).size) && is_in_step(row);
    let rows = moment.unclaimed_where(|row| is_temporary(row) && moment.pass_of(row) == moment.pass);
    // With one weight at a time there are a few.
    let rows = moment.if_large(rows).filter(|rows| rows.len() > 1)?;
    let stacks = &moment.workload.stacks;
    let innermost = stacks.frames(moment.row(rows[0]).stack).find(|frame| frame.owner != FrameKind::Native);
    let is_pytorchs = innermost.is_some_and(|frame| stacks.line(frame.line).path_has("torch/optim/"));
    let edits =
        moment.of_same_stacks(&rows).into_iter().filter(|&row| moment.is_data(row)).map(|row| (row, RowEdit::Drop));
    Some(Claim { kind: CauseKind::OptimizerTemporaries { is_pytorchs }, edits: Some(edits.collect()), rows })
}

/// Whether it is made between a backward pass and the next pass, where no `Optimizer` is in use or under the name of a step.
pub fn is_update_by_hand(row: usize, moment: &JobMoment) -> bool {
    let allocation = moment.row(row);
    if moment.place(row) != JobPlace::Other {
        return false;
    }
    let is_after_backward =
        moment.pass_of(row).is_some_and(|pass| allocation.start() >= moment.job.passes[pass].forward_end);
    let searches = moment.job.found.searches();
    let has_no_optimizer = !searches.is_empty() && searches.iter().all(|search| !search.has_optimizer);
    let is_named_so = || {
        let mut frames = moment.workload.stacks.frames(allocation.stack);
        frames
            .any(|frame| frame.function == "step" || ["optim", "adam"].iter().any(|word| frame.function.contains(word)))
    };
    is_after_backward && !moment.passes_through(allocation.stack, "/copy.py") && (has_no_optimizer || is_named_so())
}
