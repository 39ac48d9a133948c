//! Only the frames of an exception reach it, as after a failed cell in a notebook.

use std::collections::BTreeSet;

use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use crate::workload::{HolderKind, RowEdit};

pub fn check(moment: &JobMoment) -> Option<Claim> {
    let is_kept = |row: usize| {
        let is_from_before = moment.search.is_some() || moment.earlier_pass_of(row).is_some();
        is_from_before && moment.sighting(row).is_some_and(|seen| seen.holder.kind == HolderKind::Traceback)
    };
    let passes: BTreeSet<usize> =
        moment.unclaimed_where(is_kept).into_iter().filter_map(|row| moment.earlier_pass_of(row)).collect();
    let is_in_their_graph = |row: usize| {
        moment.is_data(row)
            && moment.may_be_in_hidden_graph(row)
            && moment.pass_of(row).is_some_and(|pass| passes.contains(&pass))
    };
    let rows = moment.if_large(moment.unclaimed_where(|row| is_kept(row) || is_in_their_graph(row)))?;
    let after_the_last = moment.row(*rows.last()?).start() + 1;
    let edits = rows.iter().map(|&row| {
        let pass_end = moment.earlier_pass_of(row).map_or(usize::MAX, |pass| moment.job.passes[pass].end);
        (row, RowEdit::FreeBefore(pass_end.min(after_the_last)))
    });
    let kind = CauseKind::KeptTraceback { is_in_notebook: moment.workload.evidence.is_of_notebook() };
    Some(Claim { kind, edits: Some(edits.collect()), rows })
}
