//! In each pass of a generation, every layer replaces its keys and values by slightly larger ones.

use std::collections::BTreeMap;

use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use crate::job::{JobPlace, Pass};
use crate::workload::StackId;

pub fn check(moment: &JobMoment) -> Option<Claim> {
    let is_cache = |row: usize| moment.cache_stacks.binary_search(&moment.row(row).stack).is_ok();
    Some(Claim {
        kind: CauseKind::KvCache(None),
        rows: moment.if_large(moment.unclaimed_where(is_cache))?,
        edits: None,
    })
}

/// In order. None unless the running pass is one of a generation.
pub fn stacks(moment: &JobMoment) -> Vec<StackId> {
    let Some(index) = moment.pass else { return Vec::new() };
    let passes = &moment.job.passes[..=index];
    let mut stacks = Vec::new();
    // The running pass may have failed before it got to its first layer.
    for pair in passes.windows(2).rev().take(2) {
        if pair.iter().all(|pass| !pass.has_backward) && pair[1].entry == passes[index].entry {
            stacks.extend(replaced(&pair[0], &pair[1], moment));
        }
    }
    stacks.sort();
    stacks.dedup();
    stacks
}

/// The stacks with which `later` replaces blocks that `earlier` left, each as it comes to it.
fn replaced(earlier: &Pass, later: &Pass, moment: &JobMoment) -> Vec<StackId> {
    let is_in_model = |row: &usize| moment.place(*row) == JobPlace::Forward;
    let rows = moment.rows_of(later.start..later.end);
    let mut by_stack = BTreeMap::<StackId, usize>::new();
    for old in moment.rows_of(earlier.start..earlier.end).filter(is_in_model).map(|row| moment.row(row)) {
        let Some(freed) = old.end().filter(|end| (later.start..later.end).contains(end)) else { continue };
        // Its successor is one of the last two blocks that were made before it was freed: keys, and values.
        let before = moment.rows_of(0..freed).end;
        let successor =
            (before.saturating_sub(2).max(rows.start)..before).filter(is_in_model).map(|row| moment.row(row)).rev();
        for new in
            successor.filter(|new| old.size < new.size && new.size <= old.size.saturating_mul(2) && new.reaches(freed))
        {
            if new.reaches(moment.row(rows.end - 1).start()) {
                *by_stack.entry(new.stack).or_default() += 1;
            }
        }
    }
    if by_stack.values().sum::<usize>() < 2 { Vec::new() } else { by_stack.into_keys().collect() }
}
