//! Packs lifetimes offline: every size and span is known before the first offset is chosen. It knows no allocator and no file.
//!
//! The problem is cut into [`part`]s that can be packed apart. Each gets an instant packing from [`sweep`], better ones from
//! [`first_fit`], and if it is small enough, the exact [`search`]. The [`workers`] decides what to try next.

mod deadline;
mod first_fit;
mod part;
mod search;
mod sweep;
mod verify;
mod workers;

use std::time::Duration;

pub use verify::{Overlap, find_overlap, is_sound};

use crate::base::Progress;

/// The most that all sizes and alignments may add up to, so that no sum wraps.
const MAX_BYTES: u128 = 1 << 61;

/// A buffer that is live from `lower` until just before `upper`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lifetime {
    pub lower: u32,
    pub upper: u32,
    pub size: u64,
    /// At least 1.
    pub align: u64,
}

impl Lifetime {
    fn takes_room(&self) -> bool {
        self.size > 0 && self.lower < self.upper
    }
}

/// When to stop.
#[derive(Clone, Copy, Debug)]
pub struct PlanGoal {
    /// Any packing within this is good enough. Without it, only the least is.
    pub capacity: Option<u64>,
    pub time: Duration,
    pub threads: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// One for each lifetime.
    pub offsets: Vec<u64>,
    /// The highest end.
    pub size: u64,
    /// The most bytes that are live at once.
    pub lower_bound: u64,
    /// It is proven that no packing is smaller than this.
    pub floor: u64,
}

impl Plan {
    pub fn is_optimal(&self) -> bool {
        self.size == self.floor
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("the buffers come to more than 2 EiB in all, which is too much to plan")]
    TooLarge,
    #[error("the plan failed its own check, which is a fault of vramscope; please report it with this file")]
    Unsound,
}

/// The best packing that is found in time. Cancelling `progress` also ends the work, with the best so far.
pub fn pack(lifetimes: &[Lifetime], goal: PlanGoal, progress: &Progress) -> Result<Plan, PlanError> {
    let _span = tracing::info_span!("plan", buffers = lifetimes.len()).entered();
    let deadline = deadline::Deadline::after(goal.time, progress);
    if lifetimes.iter().map(|lifetime| u128::from(lifetime.size) + u128::from(lifetime.align)).sum::<u128>() > MAX_BYTES
    {
        return Err(PlanError::TooLarge);
    }
    let mut offsets = vec![0; lifetimes.len()];
    let division = part::divide(lifetimes, &mut offsets);
    let packed = workers::pack(&division, goal, &deadline);
    for (part, own) in division.parts.iter().zip(packed.offsets) {
        for (item, offset) in part.items.iter().zip(own) {
            offsets[item.index] = part.base + offset;
        }
    }
    let size = highest_end(lifetimes, &offsets);
    if size < packed.floor || !is_sound(lifetimes, &offsets) {
        return Err(PlanError::Unsound);
    }
    Ok(Plan { offsets, size, lower_bound: peak(lifetimes).bytes, floor: packed.floor })
}

pub fn highest_end(lifetimes: &[Lifetime], offsets: &[u64]) -> u64 {
    let placed = lifetimes.iter().zip(offsets).filter(|(lifetime, _)| lifetime.takes_room());
    placed.map(|(lifetime, offset)| offset.saturating_add(lifetime.size)).max().unwrap_or(0)
}

/// The first time at which the most is live.
#[derive(Clone, Copy, Debug, Default)]
pub struct LivePeak {
    pub time: u32,
    pub bytes: u64,
}

pub fn peak(lifetimes: &[Lifetime]) -> LivePeak {
    let mut peak = LivePeak::default();
    let mut live: u128 = 0;
    for change in changes(lifetimes) {
        let size = u128::from(lifetimes[change.index].size);
        live = if change.begins { live + size } else { live - size };
        if live > u128::from(peak.bytes) {
            peak = LivePeak { time: change.time, bytes: live.try_into().unwrap_or(u64::MAX) };
        }
    }
    peak
}

/// Ordered by its fields in turn, so at one time the ends come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Endpoint {
    time: u32,
    begins: bool,
    index: usize,
}

/// Each beginning and each end of a lifetime that takes room, in order.
fn changes(lifetimes: &[Lifetime]) -> Vec<Endpoint> {
    let mut changes = Vec::with_capacity(2 * lifetimes.len());
    for (index, lifetime) in lifetimes.iter().enumerate().filter(|(_, lifetime)| lifetime.takes_room()) {
        changes.push(Endpoint { time: lifetime.lower, begins: true, index });
        changes.push(Endpoint { time: lifetime.upper, begins: false, index });
    }
    changes.sort_unstable();
    changes
}

#[cfg(test)]
mod tests;
