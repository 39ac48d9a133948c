//! Only garbage reaches it, and the collector has not yet run.

use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use crate::workload::{HolderKind, RowEdit};

pub fn check(moment: &JobMoment) -> Option<Claim> {
    // What a later search calls garbage may still be in use.
    let is_garbage_by = |row: usize, step: usize| {
        let mut sightings = moment.job.found.sightings(moment.row(row).buffer, moment.row(row).born);
        sightings.any(|seen| seen.holder.kind == HolderKind::Garbage && seen.step <= step)
    };
    let now = if moment.search.is_some() { usize::MAX } else { moment.step };
    let rows = moment.if_large(moment.unclaimed_where(|row| is_garbage_by(row, now)))?;
    // Its owner was last used when the next model was built, or else in the pass that made the last of it.
    let last = *rows.last()?;
    let at_last = moment.pass_of(last).map_or(moment.row(last).start() + 1, |pass| moment.job.passes[pass].end);
    let with_its_model =
        |row: usize| (row, RowEdit::FreeBefore(moment.next_build(row).unwrap_or(at_last).min(at_last)));
    let edit = |row: usize| moment.free_with_pass(row).filter(|_| moment.is_data(row)).unwrap_or(with_its_model(row));
    let edits = moment.all_where(|row| row <= last && is_garbage_by(row, usize::MAX)).map(edit).collect();
    Some(Claim { kind: CauseKind::ReferenceCycle, rows, edits: Some(edits) })
}
