//! The forward passes of a job, each with all that follows from it.
//!
//! A phase starts with the requests that lead into it. A pass starts where the model is entered, so that what a program makes
//! of a result, such as a slice or a concatenation, is of the pass that gave it.

use super::phases::{Phase, PhaseKind};
use super::places::JobPlace;
use super::trace::JobTrace;
use crate::workload::{Allocation, StackId};

#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// Its first step, and that request's stack.
    pub start: usize,
    pub entry: StackId,
    /// Where its backward pass starts, or else its end.
    pub forward_end: usize,
    /// Where the next pass starts, or the trace ends.
    pub end: usize,
    pub has_backward: bool,
    /// Whether it ends at an OOM, so that what would have followed is not known.
    pub is_cut: bool,
}

pub fn find(trace: &JobTrace, phases: &[Phase]) -> Vec<Pass> {
    let last_step = trace.workload.steps.len();
    let mut passes: Vec<Pass> = Vec::new();
    let mut previous: &[Allocation] = &[];
    for (index, phase) in phases.iter().enumerate().filter(|(_, phase)| phase.kind == PhaseKind::Forward) {
        let next = phases.get(index + 1);
        let end = next.map_or(last_step, |next| next.start);
        let rows = &trace.table.rows[trace.table.first_from(phase.start)..trace.table.first_from(end)];
        let Some(entry) = rows.iter().find(|row| trace.place(row) == JobPlace::Forward).or(rows.first()) else {
            continue;
        };
        let has_backward = next.is_some_and(|next| next.kind == PhaseKind::Backward);
        let is_repeated = passes.last().is_some_and(|last| !last.has_backward && last.entry == entry.stack);
        let other_entry = if is_repeated { entry_from_elsewhere(trace, previous, rows) } else { None };
        let other_entry = other_entry.or_else(|| entry_from_later_cell(trace, entry, rows));
        let is_cut = !has_backward && rows.last().is_some_and(Allocation::has_failed);
        let starts = [Some((entry, has_backward && other_entry.is_none())), other_entry.map(|row| (row, has_backward))];
        for (row, has_backward) in starts.into_iter().flatten() {
            if let Some(last) = passes.last_mut() {
                last.end = row.start();
                last.forward_end = last.forward_end.min(last.end);
            }
            let forward_end = if has_backward { end } else { last_step };
            passes.push(Pass {
                start: row.start(),
                entry: row.stack,
                forward_end,
                end: last_step,
                has_backward,
                is_cut: false,
            });
        }
        if let Some(last) = passes.last_mut() {
            last.is_cut = is_cut;
        }
        previous = rows;
    }
    passes
}

/// No pass goes on from one cell of a notebook to the next.
fn entry_from_later_cell<'a>(trace: &JobTrace, entry: &Allocation, rows: &'a [Allocation]) -> Option<&'a Allocation> {
    if !trace.workload.evidence.is_of_notebook() {
        return None;
    }
    let cell = |row: &Allocation| trace.workload.stacks.outermost_file(row.stack);
    let mut forward = rows.iter().filter(|row| trace.place(row) == JobPlace::Forward);
    let last_cell = cell(forward.clone().next_back()?).filter(|&last| Some(last) != cell(entry))?;
    forward.find(|row| cell(row) == Some(last_cell))
}

/// The last pass of an evaluation is in one phase with the pass after it, which some other line of the program calls.
fn entry_from_elsewhere<'a>(
    trace: &JobTrace,
    previous: &[Allocation],
    rows: &'a [Allocation],
) -> Option<&'a Allocation> {
    let is_forward = |row: &&Allocation| trace.place(row) == JobPlace::Forward;
    let caller = |row: &Allocation| trace.places[row.stack.index()].caller;
    let mut callers: Vec<u64> = previous.iter().filter(is_forward).map(caller).collect();
    callers.dedup();
    callers.sort();
    rows.iter().filter(is_forward).find(|row| callers.binary_search(&caller(row)).is_err())
}
