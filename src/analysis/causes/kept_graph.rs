//! Earlier passes' graphs are still live, as when a validation sums its losses with gradients on.

use std::collections::BTreeMap;

use super::Activity;
use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use crate::base::KIB;
use crate::job::{JobPlace, Pass, PhaseKind, Sighting};
use crate::workload::{HolderKind, HolderSearch, RowEdit, SearchMoment};

/// A model's results are fewer blocks than this, and its graph is more.
const BLOCKS_OF_A_GRAPH: usize = 4;
/// A smaller block may be a loss or a metric.
const MIN_BLOCK: u64 = 4 * KIB;

pub fn check(moment: &JobMoment) -> Option<Claim> {
    // Each step of a recurrence, or of an inner loop, is a pass. One backward pass was to follow them all.
    let is_recurrence = |search: &HolderSearch| {
        search.chained_calls > 1 && search.chained_calls.saturating_mul(2) > search.calls_of_a_weight
    };
    let claim = of_earlier_passes(moment).or_else(|| of_plain_functions(moment))?;
    let awaits_backward = matches!(claim.kind, CauseKind::KeptGraph { had_backward: false, .. })
        && moment.activity == Some(Activity::Training);
    (!(awaits_backward && moment.search.is_some_and(is_recurrence))).then_some(claim)
}

/// A model that is no module has no passes in the trace. But its graphs show each weight in use several times as often as
/// before a backward pass.
fn of_plain_functions(moment: &JobMoment) -> Option<Claim> {
    let searches = moment.job.found.searches();
    let usual = searches.iter().rfind(|search| search.moment == SearchMoment::Backward)?.calls_of_a_weight.max(1);
    let passes = usize::try_from(moment.search?.calls_of_a_weight / usual).ok().filter(|&passes| passes > 2)?;
    let is_saved = |row: usize| moment.is_data(row) && moment.sighting(row).is_some_and(|seen| seen.tensor.is_saved);
    let rows = moment.if_large(moment.unclaimed_where(|row| moment.place(row) == JobPlace::Other && is_saved(row)))?;
    let edits = rows.iter().map(|&row| (row, RowEdit::Scale(1.0 / passes as f64))).collect();
    Some(Claim { kind: CauseKind::KeptGraph { passes: passes - 1, had_backward: false }, rows, edits: Some(edits) })
}

fn of_earlier_passes(moment: &JobMoment) -> Option<Claim> {
    let mut by_pass = BTreeMap::<usize, Vec<usize>>::new();
    for row in moment.unclaimed_where(|row| moment.is_data(row) && !is_used_by_backward(row, moment)) {
        if let Some(pass) = moment.earlier_pass_of(row) {
            by_pass.entry(pass).or_default().push(row);
        }
    }
    by_pass.retain(|_, rows| is_graph(rows, moment));
    // The first input of an evaluation is made in the last pass of the training before it.
    let has_backward = |pass: usize| moment.job.passes[pass].has_backward;
    let had_backward = 2 * by_pass.keys().filter(|&&pass| has_backward(pass)).count() > by_pass.len();
    by_pass.retain(|&pass, _| has_backward(pass) == had_backward);
    // The variables of one step last into the next.
    let enough = if had_backward { 3 } else { 2 };
    let passes = by_pass.len();
    if passes < enough || !had_backward && awaits_one_backward(passes, &by_pass, moment) {
        return None;
    }
    let rows = moment.if_large(by_pass.into_values().flatten().collect())?;
    if had_backward && !moment.piles_up_through_training(&rows) {
        return None;
    }
    let edits = moment.of_same_stacks(&rows).into_iter().filter_map(|row| moment.free_with_pass(row)).collect();
    Some(Claim { kind: CauseKind::KeptGraph { passes, had_backward }, rows, edits: Some(edits) })
}

/// As in a pipeline, which runs several forward passes ahead.
fn is_used_by_backward(row: usize, moment: &JobMoment) -> bool {
    let end = moment.row(row).end().filter(|_| moment.failed.is_none());
    let is_freed_by_its_thread = |&end: &usize| {
        let stack = moment.workload.steps[end].entry().map(|entry| entry.stack);
        stack.is_some_and(|stack| matches!(moment.job.place(stack), JobPlace::Blank | JobPlace::Backward))
    };
    end.filter(is_freed_by_its_thread)
        .and_then(|end| moment.job.phase_at(end))
        .is_some_and(|phase| phase.kind == PhaseKind::Backward)
}

/// Whether what one pass has left is a graph, and not its results.
fn is_graph(rows: &[usize], moment: &JobMoment) -> bool {
    let bytes_where = |is_saved: bool| {
        // An older PyTorch does not show what a graph has saved, so there such a tensor seems to have no holder.
        let tells = |seen: &Sighting| seen.tensor.is_saved || seen.holder.kind != HolderKind::Unnamed;
        let is_so =
            |row: &usize| moment.holding(*row).filter(tells).is_some_and(|seen| seen.tensor.is_saved == is_saved);
        moment.bytes(&Vec::from_iter(rows.iter().copied().filter(is_so)))
    };
    let half = moment.bytes(rows) / 2;
    let is_in_layer = |&&row: &&usize| {
        let allocation = moment.row(row);
        moment.place(row) == JobPlace::Forward
            && allocation.size >= MIN_BLOCK
            && moment.cache_stacks.binary_search(&allocation.stack).is_err()
    };
    let ran_as_now = moment.pass_of(rows[0]).map(|pass| moment.job.passes[pass].entry)
        == moment.current_pass().map(|pass| pass.entry);
    bytes_where(true) > half
        || bytes_where(false) <= half
            && !(moment.is_grad_off() && ran_as_now)
            && rows.iter().filter(is_in_layer).count() >= BLOCKS_OF_A_GRAPH
}

/// Whether the passes are only the pieces of one, which a backward pass would have followed.
fn awaits_one_backward(passes: usize, by_pass: &BTreeMap<usize, Vec<usize>>, moment: &JobMoment) -> bool {
    let Some(entry) = by_pass.keys().next_back().map(|&pass| moment.job.passes[pass].entry) else { return false };
    let entries_in = |pass: &Pass| {
        moment.rows_of(pass.start..pass.forward_end).filter(|&row| moment.row(row).stack == entry).count()
    };
    let last = moment.job.passes.iter().rfind(|pass| pass.has_backward && pass.entry == entry);
    let each = by_pass.keys().next().map_or(1, |&pass| entries_in(&moment.job.passes[pass]).max(1));
    let has_done_so_before = last.is_some_and(|pass| entries_in(pass) / each >= passes);
    has_done_so_before
        || moment.search.is_some_and(|search| search.calls_of_a_weight == 1)
        || moment.passes_through(entry, "/pipelining/")
}

/// Whether the running pass keeps the results of its layers, as it must for a backward pass.
pub fn builds_graph(moment: &JobMoment) -> bool {
    let is_own = |row: usize| moment.pass.is_some() && moment.pass_of(row) == moment.pass && moment.is_data(row);
    let rows = moment.unclaimed_where(is_own);
    if moment.is_grad_off() {
        return false;
    }
    let is_saved = |&row: &usize| moment.sighting_or_like(row).is_some_and(|seen| seen.tensor.is_saved);
    // A cache of keys and values repeats two stacks.
    rows.iter().any(is_saved) || moment.by_stack(&rows).values().filter(|rows| rows.len() > 1).count() >= 5
}
