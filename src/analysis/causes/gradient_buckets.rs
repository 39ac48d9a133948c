//! `DistributedDataParallel` sums the gradients in buckets of its own, and so by default has each of them twice.

use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use crate::job::JobPlace;
use crate::workload::{Role, RowEdit};

pub fn check(moment: &JobMoment) -> Option<Claim> {
    let rows = moment.if_large(moment.unclaimed_where(|row| moment.place(row) == JobPlace::Buckets))?;
    let is_gradient = |row: usize| moment.role(row) == Role::Gradients && moment.place(row) != JobPlace::Buckets;
    if moment.bytes(&moment.unclaimed_where(is_gradient)) < moment.bytes(&rows) / 2 {
        return None;
    }
    let edits = moment.all_where(is_gradient).map(|row| (row, RowEdit::Drop)).collect();
    Some(Claim { kind: CauseKind::GradientBuckets, rows, edits: Some(edits) })
}
