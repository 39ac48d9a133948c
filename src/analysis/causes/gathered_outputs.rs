//! Each pass leaves its result on the GPU, in a list or in a concatenation that gets longer.

use std::collections::BTreeMap;

use super::Activity;
use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use crate::job::JobPlace;
use crate::workload::{RowEdit, StackId};

/// With inputs of varying size, one request is larger than the last by chance.
const RISING_SIZES: usize = 3;

pub fn check(moment: &JobMoment) -> Option<Claim> {
    let may_be = |row: usize| {
        let stack = moment.row(row).stack;
        stack != StackId::EMPTY
            && moment.is_data(row)
            && moment.pass_of(row).is_some()
            && moment.cache_stacks.binary_search(&stack).is_err()
    };
    let candidates = moment.if_large(moment.unclaimed_where(may_be))?;
    let outside_model: Vec<usize> =
        candidates.iter().copied().filter(|&row| moment.place(row) == JobPlace::Other).collect();
    let ever = moment.by_stack(&moment.of_same_stacks(&outside_model));
    let (mut results, mut concatenations, mut passes) = (Vec::new(), Vec::new(), 0);
    for (stack, group) in moment.by_stack(&candidates) {
        let rising = ever.get(&stack).map_or(0, |rows| rising_passes(rows, moment));
        let kept = kept_results(&group, moment);
        if rising >= RISING_SIZES {
            concatenations.extend(group);
            passes = passes.max(rising);
        } else if !kept.is_empty() {
            passes = passes.max(distinct_passes(&kept, moment));
            results.extend(kept);
        }
    }
    results.sort();
    if moment.span_training(&results) && !moment.piles_up_through_training(&results) {
        results.clear();
    }
    // At the end the list is joined, which takes as much again.
    let gathered = moment.bytes(&results);
    let is_joined = |&row: &usize| {
        gathered > 0
            && results.binary_search(&row).is_err()
            && moment.pass_of(row) == moment.pass
            && moment.row(row).size >= gathered / 2
            && !concatenations.contains(&row)
    };
    let joined: Vec<usize> = outside_model.into_iter().filter(is_joined).collect();
    let is_concatenated = !concatenations.is_empty();
    concatenations.extend(joined);

    let mut rows = [&results[..], &concatenations].concat();
    rows.sort();
    let rows = moment.if_large(rows)?;
    let mut edits: BTreeMap<usize, RowEdit> =
        moment.of_same_stacks(&results).into_iter().filter_map(|row| moment.free_with_pass(row)).collect();
    edits.extend(moment.of_same_stacks(&concatenations).into_iter().map(|row| (row, RowEdit::Drop)));
    Some(Claim {
        kind: CauseKind::GatheredOutputs { passes, is_concatenated },
        rows,
        edits: Some(edits.into_iter().collect()),
    })
}

fn distinct_passes(rows: &[usize], moment: &JobMoment) -> usize {
    rows.chunk_by(|&one, &next| moment.pass_of(one) == moment.pass_of(next)).count()
}

/// Of one stack's live rows, those that earlier passes have left, if they pile up.
fn kept_results(rows: &[usize], moment: &JobMoment) -> Vec<usize> {
    let is_result = |&row: &usize| {
        moment.earlier_pass_of(row).is_some() && !moment.holding(row).is_some_and(|seen| seen.tensor.is_saved)
    };
    let kept: Vec<usize> = rows.iter().copied().filter(is_result).collect();
    let Some(pass) = kept.last().and_then(|&row| moment.pass_of(row)) else { return kept };
    let piles_up = if moment.job.passes[pass].has_backward {
        // The variables of one step last into the next.
        distinct_passes(&kept, moment) >= 3
    } else {
        // Once the job trains again, they are a stale variable's.
        distinct_passes(&kept, moment) >= 2 && moment.activity != Some(Activity::Training)
    };
    if !piles_up {
        return Vec::new();
    }
    // The last pass's result may be in the list already.
    let holder = |row: usize| moment.search.and(moment.sighting(row)).map(|seen| seen.holder);
    let is_beside_them = |&row: &usize| {
        moment.earlier_pass_of(row).is_none() && holder(row).is_some_and(|own| Some(own) == holder(kept[0]))
    };
    kept.iter().copied().chain(rows.iter().copied().filter(is_beside_them)).collect()
}

/// For how many passes in a row, up to now, one stack has asked for more each time. A concatenation adds no more than it had.
fn rising_passes(rows: &[usize], moment: &JobMoment) -> usize {
    let mut largest = BTreeMap::<usize, u64>::new();
    for &row in rows.iter().take_while(|&&row| moment.row(row).start() <= moment.step) {
        if let Some(pass) = moment.pass_of(row) {
            let size = largest.entry(pass).or_default();
            *size = moment.row(row).size.max(*size);
        }
    }
    let sizes: Vec<(usize, u64)> = largest.into_iter().collect();
    let is_up_to_now = sizes.last().is_some_and(|&(pass, _)| Some(pass + 1) >= moment.pass);
    let rises = sizes.windows(2).rev().take_while(|pair| {
        let [(pass, size), (next_pass, next_size)] = [pair[0], pair[1]];
        pass + 1 == next_pass && size < next_size && next_size <= size.saturating_mul(2)
    });
    let rises = rises.count();
    // If it did not rise from its first pass on, the rise is chance, unless it is long.
    let is_from_the_start =
        sizes.len().checked_sub(rises + 2).is_none_or(|before| sizes[before].0 + 1 != sizes[before + 1].0);
    let grows_with_the_pass = moment.pass_sizes().is_some_and(|sizes| sizes.in_model > 1.01);
    if is_up_to_now && (is_from_the_start || rises >= 2 * RISING_SIZES) && !grows_with_the_pass { rises + 1 } else { 0 }
}
