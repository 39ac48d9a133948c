//! A variable still holds what an evaluation or a generation made, and the job now trains. Or it holds the model of an
//! earlier trial, or what a pass had made when it ran out of memory.

use super::Activity;
use super::cause::{CauseKind, Claim, StaleContent};
use super::moment::JobMoment;
use crate::job::{JobPlace, Pass};
use crate::workload::{HolderKind, Role, RowEdit, StackId};

pub fn check(moment: &JobMoment) -> Option<Claim> {
    if moment.job.found.searches().is_empty() {
        return None;
    }
    earlier_model(moment).or_else(|| failed_pass(moment)).or_else(|| earlier_results(moment))
}

/// A cell or a `try` that fails leaves its variables bound, and no backward pass frees their graph.
fn failed_pass(moment: &JobMoment) -> Option<Claim> {
    let passes = &moment.job.passes;
    let is_in_variable = |&row: &usize| {
        moment.sighting(row).is_some_and(|seen| seen.holder.kind == HolderKind::Variable && seen.holder.is_users)
    };
    let earlier = moment.unclaimed_where(|row| moment.is_data(row) && moment.earlier_pass_of(row).is_some());
    let (mut rows, mut edits) = (Vec::new(), Vec::new());
    for left in earlier.chunk_by(|&one, &next| moment.pass_of(one) == moment.pass_of(next)) {
        let Some(failure) = fatal_request(&passes[moment.pass_of(left[0])?], moment) else { continue };
        let made = left.iter().copied().filter(|&row| row < failure);
        let is_held = |row: &usize| is_in_variable(row) || moment.may_be_in_hidden_graph(*row);
        if made.clone().any(|row| is_in_variable(&row)) {
            for row in made.filter(is_held) {
                rows.push(row);
                edits.push((row, RowEdit::FreeBefore(moment.row(failure).start() + 1)));
            }
        }
    }
    let kind = CauseKind::StaleVariable(StaleContent::FailedPass);
    Some(Claim { kind, rows: moment.if_large(rows)?, edits: Some(edits) })
}

/// The row of the OOM that ended a pass. One that the pass gets over, as cuDNN does with a smaller workspace, ends nothing.
fn fatal_request(pass: &Pass, moment: &JobMoment) -> Option<usize> {
    let is_in_pass = |&row: &usize| moment.row(row).has_failed() || moment.place(row) != JobPlace::Other;
    moment.rows_of(pass.start..pass.end).rfind(is_in_pass).filter(|&row| moment.row(row).has_failed())
}

/// A model that has been trained, and whose lines have since built another, which has an optimizer of its own.
fn earlier_model(moment: &JobMoment) -> Option<Claim> {
    let passes = &moment.job.passes;
    let weights =
        moment.unclaimed_where(|row| moment.role(row) == Role::Weights && moment.place(row) == JobPlace::Loading);
    let last_built = moment.pass_of(*weights.last()?)?;
    let (old, new): (Vec<usize>, Vec<usize>) = weights.iter().partition(|&&row| moment.pass_of(row) < Some(last_built));
    let built_at = moment.row(new[0]).start();
    let rebuilt = moment.by_stack(&new);
    let old: Vec<usize> = old.into_iter().filter(|&row| rebuilt.contains_key(&moment.row(row).stack)).collect();
    // A moving average is built by the same lines too, but by then the optimizer has taken steps.
    let later_passes = passes.iter().filter(|pass| pass.has_backward && pass.start > built_at).count() as u64;
    let has_own_optimizer = moment.search.or(moment.job.found.at_end())?.step.is_some_and(|step| step <= later_passes);
    if old.is_empty() || !has_own_optimizer || !passes[..=last_built].iter().any(|pass| pass.has_backward) {
        return None;
    }
    let is_its_state = |row: usize| {
        moment.row(row).start() < built_at && matches!(moment.role(row), Role::Gradients | Role::Optimizer)
    };
    let rows = moment.if_large(moment.unclaimed_where(|row| old.binary_search(&row).is_ok() || is_its_state(row)))?;
    let edits =
        rows.iter().map(|&row| (row, RowEdit::FreeBefore(moment.next_build(row).unwrap_or(built_at)))).collect();
    Some(Claim { kind: CauseKind::StaleVariable(StaleContent::EarlierModel), rows, edits: Some(edits) })
}

fn earlier_results(moment: &JobMoment) -> Option<Claim> {
    if moment.activity != Some(Activity::Training) {
        return None;
    }
    let passes = &moment.job.passes;
    let mut is_in_last_step = vec![false; moment.workload.stacks.count()];
    let last_step = passes[..moment.pass?].last().filter(|pass| pass.has_backward);
    for row in last_step.into_iter().flat_map(|pass| moment.rows_of(pass.start..moment.step + 1)) {
        is_in_last_step[moment.row(row).stack.index()] = true;
    }
    let cell = |stack: StackId| moment.workload.stacks.outermost_file(stack);
    let running_cell = cell(moment.current_pass()?.entry);
    let is_stale = |row: usize| {
        let Some(pass) = moment.earlier_pass_of(row) else { return false };
        // A cell makes its input before it enters the model.
        if cell(moment.row(row).stack) == running_cell && cell(passes[pass].entry) != running_cell {
            return false;
        }
        // One pass alone is taken for a part of the step after it. It shows by not coming again.
        let has_not_come_again = last_step.is_some_and(|last| passes[pass].start < last.start)
            && moment.row(row).start() < passes[pass].forward_end
            && !is_in_last_step[moment.row(row).stack.index()];
        let is_in_variable = moment.holding(row).is_some_and(|seen| {
            seen.holder.kind == HolderKind::Variable && seen.holder.is_users && !seen.tensor.is_saved
        });
        (!passes[pass].has_backward || has_not_come_again) && moment.is_data(row) && is_in_variable
    };
    // What is added to between one step and the next is a buffer in use, as for replay.
    let groups = moment.by_stack(&moment.unclaimed_where(is_stale)).into_values();
    let mut rows: Vec<usize> = groups.filter(|rows| !moment.span_training(rows)).flatten().collect();
    rows.sort();
    let rows = moment.if_large(rows)?;
    let mut training: Vec<usize> =
        passes.iter().filter(|pass| pass.has_backward).chain(moment.current_pass()).map(|pass| pass.start).collect();
    training.sort();
    let edit = |row: usize| {
        let next = *training.get(training.partition_point(|&start| start <= moment.row(row).start()))?;
        Some((row, RowEdit::FreeBefore(next)))
    };
    let outlasting = moment
        .of_same_stacks(&rows)
        .into_iter()
        .filter(|&row| moment.pass_of(row).is_some_and(|pass| moment.row(row).reaches(passes[pass].end)));
    Some(Claim {
        kind: CauseKind::StaleVariable(StaleContent::Results),
        edits: Some(outlasting.filter_map(edit).collect()),
        rows,
    })
}
