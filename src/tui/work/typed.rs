//! Puts typed steps into a run.

use std::sync::Arc;

use super::WorkError;
use crate::base::Progress;
use crate::edit::Edit;
use crate::engine::{Run, Setup, reader};
use crate::format::{Limits, scenario};
use crate::report::step_name;
use crate::tui::state::{Revision, WorkOutcome};
use crate::workload::{Allocations, RowEdit, Step, Workload};

pub fn append(run: &Run, line: &str, limits: Limits, progress: &Progress) -> Result<WorkOutcome, WorkError> {
    let position = run.position();
    let original = run.workload().original();
    let mut forked = original.clone();
    forked.truncate(position);
    scenario::append_line(&mut forked, line, &reader(limits, progress))?;

    let mut choices = run.setup.choices.clone();
    if let Some(edits) = as_edits(&forked, original, position) {
        choices.edits.extend(edits);
        let mut revision = Revision::build(Setup::on(run.setup.workload.clone(), choices)?, progress)?;
        revision.seek(position + 1);
        return Ok(WorkOutcome::Inserted(revision));
    }
    if choices.edits.is_empty() {
        return Ok(WorkOutcome::Appended(Revision::of(run.fork(Arc::new(forked), progress)?)));
    }
    let mut revision = Revision::build(Setup::on(Arc::new(forked), choices)?, progress)?;
    revision.seek(usize::MAX);
    Ok(WorkOutcome::Appended(revision))
}

/// In the middle of a trace, a free or a call of `empty_cache` leaves the later events as valid as they were.
fn as_edits(forked: &Workload, original: &Workload, position: usize) -> Option<Vec<Edit>> {
    let typed = &forked.steps[position..];
    if position >= original.recorded_steps()
        || !original.evidence.is_trace()
        || original.evidence.has_gaps()
        || typed.is_empty()
    {
        return None;
    }
    let table = Allocations::of(original);
    let edit = |(index, step): (usize, &Step)| match *step {
        Step::EmptyCache => Some(Edit::EmptyCacheBefore(position)),
        Step::Free(buffer) => {
            let name = format!("{} after event {position}", step_name(forked, position + index));
            Some(Edit::Rows {
                name,
                advice: None,
                rows: Arc::new([(table.row_of(buffer, position)?, RowEdit::FreeBefore(position))]),
            })
        }
        _ => None,
    };
    typed.iter().enumerate().map(edit).collect()
}
