//! FSDP gathers most of the model at once, as it does when it is applied to the root alone.

use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use crate::base::FastMap;
use crate::job::StackHint;
use crate::workload::{Role, RowEdit};

pub fn check(moment: &JobMoment) -> Option<Claim> {
    let hint = |row: usize| moment.job.hint(moment.row(row).stack);
    let is_gathered = |row: usize| hint(row) == Some(StackHint::Gathered);
    let rows = moment.if_large(moment.unclaimed_where(is_gathered))?;
    let shards = moment.unclaimed_where(|row| moment.role(row) == Role::Weights && !is_gathered(row));
    // The buffer of one gather is as large as all its weights, which FSDP2 then copies out.
    let largest = rows.iter().map(|&row| moment.row(row).size).max()?;
    let at_once = largest.max(moment.bytes(&rows) - largest);
    let is_most = match moment.job.passes.iter().find(|pass| pass.has_backward) {
        Some(pass) => {
            let is_in = |row: usize, function: &str| {
                moment.workload.stacks.frames(moment.row(row).stack).any(|frame| frame.function == function)
            };
            // The first FSDP also makes each buffer once before it gathers into it.
            let is_gather = |&row: &usize| is_gathered(row) && !is_in(row, "init_flat_param_attributes");
            let gathers: Vec<usize> = moment.rows_of(pass.start..pass.forward_end).filter(is_gather).collect();
            let copies: Vec<usize> = gathers.iter().copied().filter(|&row| is_in(row, "wait_for_unshard")).collect();
            at_once > moment.bytes(if copies.is_empty() { &gathers } else { &copies }) / 2
        }
        None => is_all_the_shards(at_once, moment.bytes(&shards)),
    };
    if !is_most {
        return None;
    }
    let edits = two_layers_and_the_root(&shards, moment).map(|share| {
        moment
            .all_where(|row| hint(row) == Some(StackHint::Reduced) && moment.is_data(row) || is_gathered(row))
            .map(|row| (row, RowEdit::Scale(share)))
            .collect()
    });
    Some(Claim { kind: CauseKind::UnshardedWeights, rows, edits })
}

/// With no whole pass to tell by: all of the model is its shards times the number of ranks, or half of that in 16 bits.
fn is_all_the_shards(gathered: u64, shards: u64) -> bool {
    let ranks = 2.0 * gathered as f64 / shards.max(1) as f64;
    ranks > 1.9 && (ranks - ranks.round()).abs() < 0.02
}

/// Their share of the weights. A size that recurs is a layer's. A flat parameter does not tell.
fn two_layers_and_the_root(shards: &[usize], moment: &JobMoment) -> Option<f64> {
    let mut counts = FastMap::<u64, u64>::default();
    for &row in shards {
        *counts.entry(moment.row(row).size).or_default() += 1;
    }
    let root: u64 = counts.iter().filter(|(_, count)| **count <= 2).map(|(size, count)| size * count).sum();
    // The smallest is a norm's, of which a layer has about two.
    let layers =
        counts.iter().filter(|(_, count)| **count > 2).min_by_key(|(size, _)| **size).map(|(_, count)| count / 2)?;
    let all = moment.bytes(shards) as f64;
    Some(((root as f64 + 2.0 * (all - root as f64) / layers as f64) / all).min(1.0))
}
