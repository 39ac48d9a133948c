//! A graph is built, and gradients are kept, for weights that no optimizer steps, such as a teacher's.

use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use crate::workload::{Role, RowEdit};

pub fn check(moment: &JobMoment) -> Option<Claim> {
    let searches = moment.job.found.searches().iter().filter(|search| search.unfrozen.is_some());
    let writes: Vec<u64> = searches.map(|search| search.unstepped_writes).collect();
    if writes.first() < writes.last() {
        return None;
    }
    let is_needless = |row: usize| moment.sighting_or_like(row).is_some_and(|seen| seen.tensor.is_needless);
    let rows = moment.if_large(moment.unclaimed_where(is_needless))?;
    let (gradients, saved): (Vec<usize>, Vec<usize>) = rows.iter().partition(|&&row| !moment.is_data(row));
    // The temporaries of those lines are made with gradients off too.
    let is_kept = |&row: &usize| moment.is_data(row) && (moment.role(row) != Role::Temporaries || is_needless(row));
    let dropped = moment.of_same_stacks(&saved).into_iter().filter(is_kept).chain(gradients);
    Some(Claim { kind: CauseKind::UnfrozenModel, rows, edits: Some(dropped.map(|row| (row, RowEdit::Drop)).collect()) })
}
