//! A program can ask PyTorch to leave whole kinds of event out of its history, with `skip_actions`. No flag says so, and
//! such a file would seem to contradict itself.

use std::collections::BTreeSet;

use super::rebuild::entries;
use super::segments::SegmentDump;
use crate::base::count_of;
use crate::workload::{Action, Step, VersionBound};

/// Makes the history one that can be followed, and returns what its reader should be told.
pub fn make_up_for(steps: &mut [Step], dump: &SegmentDump, version: VersionBound) -> Vec<String> {
    let mut notes = Vec::new();
    let unknown = entries(steps).filter(|entry| entry.action == Action::PassedOver).count();
    if unknown > 0 {
        notes.push(format!(
            "This version does not know the kind of {}, and passes over it.",
            count_of(unknown, "event")
        ));
    }
    if !version.is_at_least(2, 9) {
        return notes;
    }
    if let Some(missing) = missing_kind(steps, dump) {
        keep_from_last_oom(steps);
        notes.push(format!(
            "The history has no {missing} events, as when `skip_actions` leaves them out. It cannot be followed without \
             them, so only its end is used."
        ));
    } else if complete_frees(steps, dump) {
        notes.push(
            "The history has no `free_completed` events, as when `skip_actions` leaves them out. Each free is taken as \
             complete at once."
                .into(),
        );
    }
    notes
}

fn has(steps: &[Step], action: Action) -> bool {
    steps.iter().filter_map(Step::entry).any(|entry| entry.action == action)
}

/// Whether what some events made is all still there at the dump, and none of it was made twice.
fn all_survive(steps: &[Step], action: Action, mut survivors: BTreeSet<u64>) -> bool {
    let mut made = steps.iter().filter_map(Step::entry).filter(|entry| entry.action == action);
    made.all(|entry| survivors.remove(&entry.address))
}

fn missing_kind(steps: &[Step], dump: &SegmentDump) -> Option<&'static str> {
    let blocks = || dump.segments.iter().flat_map(|segment| &segment.blocks).map(|block| block.address).collect();
    let segments = || dump.segments.iter().map(|segment| segment.address).collect();
    let has_frees = has(steps, Action::FreeRequested) || has(steps, Action::FreeCompleted);
    if !has_frees && !all_survive(steps, Action::Alloc, blocks()) {
        Some("`free_requested` or `free_completed`")
    } else if !has(steps, Action::SegmentFree) && !all_survive(steps, Action::SegmentAlloc, segments()) {
        Some("`segment_free`")
    } else if !has(steps, Action::Alloc) && (has(steps, Action::SegmentAlloc) || is_any_address_freed_twice(steps)) {
        Some("`alloc`")
    } else if !has(steps, Action::SegmentAlloc) && has_allocation_outside_segments(steps, dump) {
        Some("`segment_alloc`")
    } else {
        None
    }
}

fn is_any_address_freed_twice(steps: &[Step]) -> bool {
    let mut seen = BTreeSet::new();
    let mut frees = steps.iter().filter_map(Step::entry).filter(|entry| entry.action == Action::FreeCompleted);
    frees.any(|entry| !seen.insert(entry.address))
}

/// With neither kind of segment event, the segments that came and went leave only this trace.
fn has_allocation_outside_segments(steps: &[Step], dump: &SegmentDump) -> bool {
    if has(steps, Action::SegmentFree) || has(steps, Action::SegmentMap) || has(steps, Action::SegmentUnmap) {
        return false;
    }
    let mut ranges: Vec<_> = dump.segments.iter().map(|segment| segment.address..segment.end()).collect();
    ranges.sort_by_key(|range| range.start);
    let is_inside = |address: u64| {
        let above = ranges.partition_point(|range| range.start <= address);
        ranges[..above].last().is_some_and(|range| range.contains(&address))
    };
    steps.iter().filter_map(Step::entry).any(|entry| entry.action == Action::Alloc && !is_inside(entry.address))
}

fn keep_from_last_oom(steps: &mut [Step]) {
    let is_oom = |step: &Step| step.entry().is_some_and(|entry| entry.action == Action::Oom);
    let end = steps.iter().rposition(is_oom).unwrap_or(steps.len());
    for entry in entries(&mut steps[..end]) {
        entry.action = Action::PassedOver;
    }
}

/// If no free ever completes, those that the dump does not show as pending are made to. Returns whether there were any.
fn complete_frees(steps: &mut [Step], dump: &SegmentDump) -> bool {
    if has(steps, Action::FreeCompleted) {
        return false;
    }
    let blocks = dump.segments.iter().flat_map(|segment| &segment.blocks);
    let mut pending: BTreeSet<u64> = blocks.filter(|block| block.pending).map(|block| block.address).collect();
    let mut is_changed = false;
    for entry in entries(steps).rev().filter(|entry| entry.action == Action::FreeRequested) {
        if !pending.remove(&entry.address) {
            entry.action = Action::FreeCompleted;
            is_changed = true;
        }
    }
    is_changed
}
