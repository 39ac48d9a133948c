//! The workspace of `cudnn.benchmark`. A convolution's first call takes the largest that any algorithm could use, and half as
//! much after each OOM that it catches. A job does without it, so it limits no batch.

use super::Job;
use crate::base::FastSet;
use crate::workload::{Allocations, EventCause, StackId, Step, Workload};

/// A run's table, in which each such workspace is one byte.
pub fn table_without_optional(workload: &Workload, job: &Job) -> Allocations {
    let table = Allocations::of(workload);
    let optional = optional_workspaces(&table, job, workload);
    table.resized(table.rows.iter().zip(optional).map(|(row, is_optional)| if is_optional { 1 } else { row.size }))
}

/// For each row, whether it is such a workspace, or a failed request for one.
fn optional_workspaces(table: &Allocations, job: &Job, workload: &Workload) -> Vec<bool> {
    let rows = &table.rows;
    let mut is_optional = vec![false; rows.len()];
    let [_, .., last] = job.iteration_starts()[..] else { return is_optional };
    let stacks = &workload.stacks;
    let is_convolution = |stack: StackId| {
        stacks
            .frames(stack)
            .next()
            .is_some_and(|frame| frame.function.contains("conv") || stacks.line(frame.line).file_name() == "conv.py")
    };
    let convolves = (0..stacks.count()).map(StackId::new).any(is_convolution);
    // The workspace of the algorithm that won is asked for in every iteration.
    let steady: FastSet<(StackId, u64)> =
        rows[table.first_from(last)..].iter().map(|row| (row.stack, row.size)).collect();
    for index in table.first_from(0)..table.first_from(last) {
        let (row, next) = (&rows[index], rows.get(index + 1).map_or(workload.steps.len(), |next| next.start()));
        let Some(freed) = row.end().filter(|&end| end < next && !steady.contains(&(row.stack, row.size))) else {
            continue;
        };
        let tries =
            rows[..index].iter().rev().take_while(|other| other.has_failed() && other.stack == row.stack).count();
        let empties_cache = workload.steps[freed..next]
            .iter()
            .filter_map(Step::entry)
            .any(|entry| entry.cause == EventCause::EmptyCache);
        // The backward pass has no stacks.
        if tries > 0 || empties_cache || is_convolution(row.stack) || convolves && row.stack == StackId::EMPTY {
            is_optional[index - tries..=index].fill(true);
        }
    }
    is_optional
}
