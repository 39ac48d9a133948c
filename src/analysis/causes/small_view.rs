//! A slice that was kept from an earlier pass keeps the whole of its tensor.

use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use crate::workload::RowEdit;

pub fn check(moment: &JobMoment) -> Option<Claim> {
    let is_current = |row: usize| moment.pass.is_some() && moment.pass_of(row) == moment.pass;
    let seen_of = |row: usize| {
        let tensor = moment.holding(row)?.tensor;
        (tensor.seen < tensor.size / 4 && tensor.role.is_none() && !is_current(row)).then_some(tensor.seen)
    };
    let mut rows = Vec::new();
    for group in moment.by_stack(&moment.unclaimed_where(|row| seen_of(row).is_some())).into_values() {
        // One alone from set-up is a data set, of which a part is used.
        if group.len() > 1 || moment.pass_of(group[0]).is_some() {
            rows.extend(group);
        }
    }
    rows.sort();
    let rows = moment.if_large(rows)?;
    let seen = rows.iter().filter_map(|&row| seen_of(row)).fold(0, u64::saturating_add);
    let edit =
        |row: usize| moment.free_with_pass(row).unwrap_or((row, RowEdit::FreeBefore(moment.row(row).start() + 1)));
    let edits = moment.of_same_stacks(&rows).into_iter().map(edit).collect();
    Some(Claim { kind: CauseKind::SmallView { seen }, rows, edits: Some(edits) })
}
