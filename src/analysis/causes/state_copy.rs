//! A copy of the weights or of the optimizer's state, such as a checkpoint that was loaded, or the best one so far.

use std::collections::BTreeSet;

use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use super::optimizer_temporaries::is_update_by_hand;
use crate::base::FastSet;
use crate::job::JobPlace;
use crate::workload::{Role, RowEdit, elements};

/// Copying a tensor or loading one writes to it up to this often.
const WRITES_OF_A_COPY: u64 = 2;
/// A copy that is updated through `.data` or `foreach` shows no writes. These words in its name say that it is in use.
const NAMES_OF_AN_AVERAGE: [&str; 7] = ["ema", "shadow", "average", "averaged", "avg", "swa", "momentum"];

pub fn check(moment: &JobMoment) -> Option<Claim> {
    let searches = moment.job.found.searches();
    let shapes: FastSet<&[u64]> =
        searches.iter().flat_map(|search| &search.weights).map(|weight| &*weight.lengths).collect();
    let sizes: FastSet<u64> =
        shapes.iter().flat_map(|shape| [2, 4].map(|item| elements(shape).saturating_mul(item))).collect();
    let is_like_a_weight = |row: usize| {
        moment.place(row) == JobPlace::Other
            && sizes.contains(&moment.row(row).size)
            && match moment.sighting_or_like(row) {
                Some(seen) => seen.tensor.role.is_none() && shapes.contains(&*seen.tensor.shape.lengths),
                None => !matches!(moment.role(row), Role::Weights | Role::Optimizer | Role::Gradients),
            }
    };
    let candidates = moment.if_large(moment.unclaimed_where(is_like_a_weight))?;
    let ever = moment.by_stack(&moment.of_same_stacks(&candidates));
    let mut rows = Vec::new();
    for (stack, group) in moment.by_stack(&candidates) {
        if group.len() > 1 && !is_update_by_hand(group[0], moment) && !is_in_use(ever.get(&stack)?, moment) {
            rows.extend(group);
        }
    }
    rows.sort();
    let rows = moment.if_large(rows)?;
    // With no optimizer, a job that trains keeps its state by hand.
    if moment.job.has_backward() && !searches.iter().any(|search| search.has_optimizer) {
        return None;
    }
    let kind = CauseKind::StateCopy { tensors: rows.len(), is_from_set_up: moment.pass_of(rows[0]).is_none() };
    let copies = moment.of_same_stacks(&rows).into_iter().filter(|&row| is_like_a_weight(row));
    Some(Claim { kind, rows, edits: Some(copies.map(|row| (row, RowEdit::Drop)).collect()) })
}

/// `rows` are all that one stack made.
fn is_in_use(rows: &[usize], moment: &JobMoment) -> bool {
    let second_step =
        moment.job.passes.iter().filter(|pass| pass.has_backward).nth(1).map_or(usize::MAX, |pass| pass.start);
    let shows_use = |&row: &usize| {
        let seen: Vec<_> = moment.job.found.sightings(moment.row(row).buffer, moment.row(row).born).collect();
        let is_written = seen.windows(2).any(|pair| pair[0].tensor.version < pair[1].tensor.version);
        // With no later look, a moving average is a copy that has not yet been written to.
        let is_unproven = moment.failed.is_none()
            && moment.row(row).reaches(second_step)
            && !seen.is_empty()
            && !seen.iter().any(|seen| seen.is_after_a_step);
        is_written
            || is_unproven
            || seen.iter().any(|seen| {
                seen.tensor.is_saved || seen.tensor.version > WRITES_OF_A_COPY || names_an_average(&seen.holder.path)
            })
    };
    // What is made anew in nearly every step is an input, or an average that is not updated in place.
    let passes: BTreeSet<usize> = rows.iter().filter_map(|&row| moment.pass_of(row)).collect();
    let since_the_first = passes.first().map_or(0, |first| moment.job.passes.len() - first);
    let is_remade = passes.len() >= 2
        && 2 * passes.len() > since_the_first
        && !moment.passes_through(moment.row(rows[0]).stack, "/copy.py");
    is_remade || rows.iter().any(shows_use)
}

fn names_an_average(path: &str) -> bool {
    path.to_lowercase()
        .split(|character: char| !character.is_alphabetic())
        .any(|word| NAMES_OF_AN_AVERAGE.contains(&word))
}
