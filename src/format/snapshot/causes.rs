//! Works out why each event of a trace happened, which the file does not say. A release, for one, may be the program's call
//! of `empty_cache` or the allocator's own retry, and a replay must repeat only the first.

use super::rebuild::{entries, has_late_frees};
use crate::base::MAX_SIZE;
use crate::workload::{Action, EventCause, Recording, StackId, Stacks, Step, TraceEntry};

/// Gives each event its [`EventCause`]. Returns what the allocator could have had at the last OOM, if there is one.
pub fn assign(recording: &mut Recording, steps: &mut [Step], stacks: &Stacks) -> Option<u64> {
    let at_start = recording.start.iter().fold(0, |total: u64, segment| total.saturating_add(segment.size));
    let mut capacity = None;
    let mut reserved = at_start;
    recording.peak_reserved = at_start;
    for (index, entry) in entries(steps).enumerate() {
        reserved = entry.reserved_after(reserved);
        recording.peak_reserved = recording.peak_reserved.max(reserved);
        if entry.action == Action::Oom {
            recording.ooms.push(index);
            capacity = Some(reserved.min(MAX_SIZE) + entry.device_free());
        }
    }
    let last_request = steps.iter().rposition(|step| step.request().is_some());
    for &oom in recording.ooms.iter().filter(|&&oom| Some(oom) < last_request) {
        if let Step::Recorded(entry) = &mut steps[oom] {
            entry.cause = EventCause::Survived;
        }
    }

    let has_late_frees = has_late_frees(steps);
    // Each run of events that the allocator might have made for one request.
    let mut run_start = 0;
    let mut reserved_before_run = at_start;
    let mut reserved = at_start;
    let mut index = 0;
    while let Some(&entry) = steps.get(index).and_then(Step::entry) {
        // A completion has the stack of whatever brought it about.
        let completes_at_once = |next: &TraceEntry| {
            next.action == Action::FreeCompleted
                && next.buffer == entry.buffer
                && (next.stack == entry.stack || next.stack == StackId::EMPTY)
        };
        let cause = match entry.action {
            Action::FreeRequested if steps.get(index + 1).and_then(Step::entry).is_some_and(completes_at_once) => {
                index += 1;
                EventCause::Plain
            }
            Action::FreeRequested | Action::FreeCompleted if has_late_frees => EventCause::Late,
            Action::SegmentFree | Action::SegmentUnmap if entry.pool.is_private() => EventCause::PoolDeleted,
            Action::SegmentFree | Action::SegmentUnmap => EventCause::EmptyCache,
            _ => entry.cause,
        };
        if let Step::Recorded(entry) = &mut steps[index] {
            entry.cause = cause;
        }
        reserved = entry.reserved_after(reserved);
        if run_start < index && matches!(entry.action, Action::Alloc | Action::Oom) {
            let had_room = |size: u64| reserved_before_run.saturating_add(size) <= recording.peak_reserved;
            claim_for_request(&mut steps[run_start..index], &entry, stacks, had_room);
        }
        index += 1;
        if !(entry.action.grows() || entry.action.shrinks() || entry.action == Action::FreeCompleted) {
            run_start = index;
            reserved_before_run = reserved;
        }
    }
    capacity
}

/// Marks the end of `run` that came after the request's search had failed.
fn claim_for_request(run: &mut [Step], request: &TraceEntry, stacks: &Stacks, had_room: impl Fn(u64) -> bool) {
    let grown: u64 =
        entries(run).filter(|entry| entry.action.grows()).map(|entry| entry.size).fold(0, u64::saturating_add);
    let failed = request.action == Action::Oom;
    let mut flushed = failed;
    for entry in entries(run).rev() {
        let is_the_allocators = match entry.action {
            Action::FreeCompleted => flushed && entry.cause == EventCause::Late,
            action if action.grows() => true,
            _ if (grown == 0 && !failed) || stacks.calls_empty_cache(entry.stack) => false,
            _ if entry.stack != StackId::EMPTY => entry.stack == request.stack,
            // With no stack to tell: a device that held more at another time had no need of a retry.
            _ => failed || !had_room(grown),
        };
        if !is_the_allocators {
            break;
        }
        flushed |= entry.action.shrinks();
        // Only a request inside a pool can take that pool's memory while it lives.
        if entry.cause != EventCause::PoolDeleted || entry.pool == request.pool {
            entry.cause = EventCause::ForRequest;
        }
    }
}
