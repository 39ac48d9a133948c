//! Who holds the memory: of a whole moment, and of one cause.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::moment::{JobMoment, Occasion};
use super::{CauseGroup, CauseKind, StaleContent};
use crate::workload::{FoundTensor, HolderKind, HolderSearch, PythonHolder, variable_of};

#[derive(Clone, Debug, PartialEq)]
pub struct HeldBytes {
    pub holder: PythonHolder,
    pub bytes: u64,
    /// Whether it is all weights, gradients or an optimizer's state.
    pub is_models: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CauseHolder {
    pub holder: PythonHolder,
    /// What a `del` must name, for the memory to go.
    pub names: Vec<String>,
}

pub fn at(moment: &JobMoment) -> Option<Vec<HeldBytes>> {
    let whole =
        |search: &'_ HolderSearch| totals(search.tensors.iter().map(|tensor| (&search.holders[tensor.holder], tensor)));
    match moment.occasion {
        Occasion::Peak => moment.job.found.at_end().map(whole),
        Occasion::Oom if let Some(search) = moment.search => Some(whole(search)),
        Occasion::Oom if moment.job.found.searches().is_empty() => None,
        // As far as the other searches met the same allocations.
        Occasion::Oom => Some(totals(
            moment.unclaimed.iter().filter_map(|&row| moment.sighting(row)).map(|seen| (seen.holder, seen.tensor)),
        )),
    }
}

/// Largest first.
fn totals<'a>(tensors: impl Iterator<Item = (&'a PythonHolder, &'a FoundTensor)>) -> Vec<HeldBytes> {
    let mut by_holder = IndexMap::new();
    for (holder, tensor) in tensors.filter(|(holder, _)| holder.kind != HolderKind::Unnamed) {
        let empty = || HeldBytes { holder: holder.clone(), bytes: 0, is_models: true };
        let held = by_holder.entry((&holder.path, &holder.function)).or_insert_with(empty);
        held.bytes = held.bytes.saturating_add(tensor.size);
        held.is_models &= tensor.role.is_some();
    }
    let mut totals: Vec<HeldBytes> = by_holder.into_values().collect();
    totals.sort_by_key(|held| Reverse(held.bytes));
    totals
}

pub fn of_cause(kind: &CauseKind, rows: &[usize], moment: &JobMoment) -> Option<CauseHolder> {
    let searches = moment.job.found.searches();
    match kind {
        CauseKind::UnfrozenModel => {
            let path = moment.search.into_iter().chain(searches).find_map(|search| search.unfrozen.clone())?;
            let holder =
                PythonHolder { path, function: None, is_users: true, kind: HolderKind::Variable, aliases: Vec::new() };
            return Some(CauseHolder { holder, names: Vec::new() });
        }
        // The pass that is running holds these, and no name is to blame.
        CauseKind::LongBatch { .. }
        | CauseKind::Logits { .. }
        | CauseKind::AttentionScores { .. }
        | CauseKind::OptimizerTemporaries { .. }
        | CauseKind::GradientBuckets
        | CauseKind::UnshardedWeights
        | CauseKind::Activations(_) => return None,
        _ => {}
    }
    let sightings = rows.iter().filter_map(|&row| moment.holding(row));
    let parts = totals(sightings.map(|seen| (seen.holder, seen.tensor)));
    let named = parts.iter().map(|part| part.bytes).fold(0, u64::saturating_add);
    let held =
        moment.bytes(rows) - moment.failed.filter(|row| rows.contains(row)).map_or(0, |row| moment.row(row).size);
    // Where a search saw this moment and named little of it, the rest has some other holder, or is a failed pass's graph.
    let is_named = named >= held / 4
        || matches!(kind, CauseKind::KeptTraceback { .. } | CauseKind::StaleVariable(StaleContent::FailedPass));
    let mut holder = parts.first().filter(|_| moment.search.is_none() || is_named)?.holder.clone();
    // A copy that is still being made is in the locals of `deepcopy`.
    if !holder.is_users
        && matches!(kind, CauseKind::StateCopy { .. })
        && holder.function.as_deref().is_some_and(is_copying)
    {
        return None;
    }
    let (variable, function) = (holder.variable().to_owned(), holder.function.clone());
    let (kin, others): (Vec<&HeldBytes>, Vec<&HeldBytes>) = parts
        .iter()
        .filter(|part| part.bytes >= parts[0].bytes / 10)
        .partition(|part| part.holder.variable() == variable && part.holder.function == function);
    holder.path = kin.iter().fold(&*holder.path, |path, part| shared_start(path, &part.holder.path)).to_owned();
    let holds_most = kin.iter().map(|part| part.bytes).sum::<u64>() >= moment.bytes(rows) / 2;
    if kind.group() == CauseGroup::Role && !(holds_most && holder.is_users && holder.kind == HolderKind::Variable) {
        return None;
    }

    let other_paths = others.iter().filter(|part| part.holder.is_users).map(|part| &part.holder.path);
    let mut names = Vec::new();
    for path in [&holder.path].into_iter().chain(&holder.aliases).chain(other_paths) {
        let name = name_to_delete(path, searches).to_owned();
        if !names.contains(&name) && names.len() < 4 {
            names.push(name);
        }
    }
    Some(CauseHolder { holder, names })
}

fn is_copying(function: &str) -> bool {
    function.contains("copy") || function.contains("load") || function == "_reconstruct"
}

/// `past.layers[…]` of `past.layers[…].keys` and `past.layers[…].values`.
fn shared_start<'a>(one: &'a str, other: &str) -> &'a str {
    let is_whole_step = |path: &str, end: usize| path[end..].is_empty() || path[end..].starts_with(['.', '[']);
    let mut ends = one.match_indices(['.', '[']).map(|(end, _)| end).chain([one.len()]).rev();
    let is_shared = |&end: &usize| {
        let start = &one[..end];
        other.starts_with(start)
            && is_whole_step(other, end)
            && start.matches('[').count() == start.matches(']').count()
    };
    ends.find(is_shared).map_or(variable_of(one), |end| one[..end].trim_end_matches("[…]"))
}

/// Its variable, unless that holds the model too.
fn name_to_delete<'a>(path: &'a str, searches: &[HolderSearch]) -> &'a str {
    let variable = variable_of(path);
    let holds_model = searches.iter().any(|search| {
        search
            .tensors
            .iter()
            .any(|tensor| tensor.role.is_some() && search.holders[tensor.holder].variable() == variable)
    });
    if holds_model || variable == "self" { path } else { variable }
}
