//! What kind of OOM it was. Each kind is a small check of the facts, and the first in [`CHECKS`] that holds wins.

use super::{Cause, Oom};
use crate::alloc::Obstacle;
use crate::workload::{Pool, Stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    /// The device had room, and the process was not allowed it.
    Limit {
        limit: Option<u64>,
        is_fragmented: bool,
    },
    /// An arena holds enough, in bytes that only a reset brings back.
    Stranded {
        bytes: u64,
    },
    TooMuchLive {
        shortfall: u64,
    },
    /// The request alone would fit on the device, but not the `size` that the allocator had to take for it.
    NoRoomForSegment {
        unit: Unit,
        size: u64,
    },
    /// Enough is idle, but in another pool than the request's.
    PrivatePool {
        pool: Pool,
        idle: u64,
    },
    /// Enough is idle, but kept for other streams, and most of it for this one.
    OtherStream {
        stream: Stream,
        idle: u64,
    },
    /// Enough is free in all. `passed_over` is why a block that is large enough was not taken, if there is one.
    Fragmentation {
        passed_over: Option<Obstacle>,
    },
    Unknown,
}

/// What an allocator takes from the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Segment,
    Pages,
    /// A plan's buffer or a stream's scratch, which cached memory can never serve.
    Direct,
}

const CHECKS: [fn(&Oom) -> Option<Diagnosis>; 8] =
    [limit, direct, stranded, too_much_live, no_room_for_segment, private_pool, other_stream, fragmentation];

impl Diagnosis {
    pub fn of(oom: &Oom) -> Self {
        CHECKS.iter().find_map(|check| check(oom)).unwrap_or(Self::Unknown)
    }

    /// The `diagnosis` in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Limit { .. } => "limit",
            Self::Stranded { .. } => "stranded",
            Self::TooMuchLive { .. } => "too_much_live",
            Self::NoRoomForSegment { .. } => "no_room_for_segment",
            Self::PrivatePool { .. } => "private_pool",
            Self::OtherStream { .. } => "other_stream",
            Self::Fragmentation { .. } => "fragmentation",
            Self::Unknown => "unknown",
        }
    }
}

fn limit(oom: &Oom) -> Option<Diagnosis> {
    (oom.cause == Cause::Limit)
        .then_some(Diagnosis::Limit { limit: oom.limit, is_fragmented: oom.cached_free >= oom.request })
}

fn direct(oom: &Oom) -> Option<Diagnosis> {
    oom.is_direct.then_some(Diagnosis::NoRoomForSegment { unit: Unit::Direct, size: oom.request })
}

fn stranded(oom: &Oom) -> Option<Diagnosis> {
    (1..=oom.stranded).contains(&oom.shortfall()).then_some(Diagnosis::Stranded { bytes: oom.stranded })
}

fn too_much_live(oom: &Oom) -> Option<Diagnosis> {
    (oom.shortfall() > 0).then_some(Diagnosis::TooMuchLive { shortfall: oom.shortfall() })
}

fn no_room_for_segment(oom: &Oom) -> Option<Diagnosis> {
    let unit = if oom.maps_pages { Unit::Pages } else { Unit::Segment };
    let size = oom.wanted?;
    (oom.device_free >= oom.request && oom.cached_free < oom.request)
        .then_some(Diagnosis::NoRoomForSegment { unit, size })
}

fn private_pool(oom: &Oom) -> Option<Diagnosis> {
    let (pool, idle) = fenced_off(oom, |obstacle| match obstacle {
        Obstacle::OtherPool(pool) => Some(pool),
        _ => None,
    })?;
    Some(Diagnosis::PrivatePool { pool, idle })
}

fn other_stream(oom: &Oom) -> Option<Diagnosis> {
    let (stream, idle) = fenced_off(oom, |obstacle| match obstacle {
        Obstacle::OtherStream(stream) => Some(stream),
        _ => None,
    })?;
    Some(Diagnosis::OtherStream { stream, idle })
}

/// Whether most of the free memory is behind one kind of fence, and the request needed it. Gives the owner that has the
/// most of it, and all its bytes.
fn fenced_off<T>(oom: &Oom, owner_of: fn(Obstacle) -> Option<T>) -> Option<(T, u64)> {
    let fenced = || oom.bins.iter().filter(|bin| owner_of(bin.obstacle).is_some());
    let idle: u64 = fenced().map(|bin| bin.bytes).sum();
    let elsewhere = oom.cached_free.saturating_sub(idle).saturating_add(oom.device_free);
    let was_needed = elsewhere < oom.request || fenced().any(|bin| bin.largest >= oom.request);
    if idle <= oom.cached_free / 2 || !was_needed {
        return None;
    }
    Some((owner_of(fenced().next()?.obstacle)?, idle))
}

fn fragmentation(oom: &Oom) -> Option<Diagnosis> {
    let fitting = oom.bins.iter().filter(|bin| bin.largest >= oom.request).max_by_key(|bin| bin.largest);
    (oom.cached_free > 0).then_some(Diagnosis::Fragmentation { passed_over: fitting.map(|bin| bin.obstacle) })
}
