//! Each diagnosis in words: a name for its kind, and a sentence or two with the numbers that show it.

use crate::alloc::Obstacle;
use crate::analysis::{Diagnosis, Oom, Unit};
use crate::base::{Bytes, count_of};
use crate::workload::Pool;

/// What follows "Out of memory:".
pub fn kind(diagnosis: Diagnosis) -> String {
    match diagnosis {
        Diagnosis::Limit { limit: Some(limit), .. } => format!("a limit of about {} on this process", Bytes(limit)),
        Diagnosis::Limit { limit: None, .. } => "a limit on this process".into(),
        Diagnosis::Stranded { .. } => "stranded memory".into(),
        Diagnosis::TooMuchLive { .. } => "too much is live".into(),
        Diagnosis::NoRoomForSegment { unit: Unit::Segment, .. } => "no room for a segment".into(),
        Diagnosis::NoRoomForSegment { unit: Unit::Pages, .. } => "no room for a page".into(),
        Diagnosis::NoRoomForSegment { unit: Unit::Direct, .. } => "no room on the device".into(),
        Diagnosis::PrivatePool { pool, .. } if pool.is_private() => "idle memory in a private pool".into(),
        Diagnosis::PrivatePool { .. } => "a private pool cannot use the cache".into(),
        Diagnosis::OtherStream { .. } => "idle memory on another stream".into(),
        Diagnosis::Fragmentation { .. } => "fragmentation".into(),
        Diagnosis::Unknown => "the cause is unknown".into(),
    }
}

pub fn account(diagnosis: Diagnosis, oom: &Oom) -> String {
    let request = Bytes(oom.request);
    let cached = Bytes(oom.cached_free);
    let largest = Bytes(oom.largest_free_block);
    let left = Bytes(oom.device_free);
    match diagnosis {
        Diagnosis::Limit { is_fragmented: true, .. } => format!(
            "The device had room for {request}. Under the limit, fragmentation is what failed: {cached} is free, but in \
             pieces of at most {largest}."
        ),
        Diagnosis::Limit { is_fragmented: false, .. } => {
            format!("The device had room for {request}, but only {cached} is free under the limit.")
        }
        Diagnosis::Stranded { bytes } => {
            format!("{request} does not fit, and the {} that is stranded comes back only with a reset.", Bytes(bytes))
        }
        Diagnosis::TooMuchLive { shortfall } => {
            format!("A request for {request} is {} short, however the blocks are packed.", Bytes(shortfall))
        }
        Diagnosis::NoRoomForSegment { unit: Unit::Segment, size } => {
            format!("A request for {request} needs a whole {} segment, and the device has {left} left.", Bytes(size))
        }
        Diagnosis::NoRoomForSegment { unit: Unit::Pages, size } => {
            format!("A request for {request} needs {} of whole pages, and the device has {left} left.", Bytes(size))
        }
        Diagnosis::NoRoomForSegment { unit: Unit::Direct, .. } => format!(
            "{request} must come straight from it, beside the {} that is held, and it has {left} left.",
            Bytes(oom.reserved)
        ),
        Diagnosis::PrivatePool { pool, idle } => format!(
            "{} is free in {}, where a request for {request} in {} cannot have it.",
            Bytes(idle),
            pool_name(pool),
            pool_name(oom.pool)
        ),
        Diagnosis::OtherStream { stream, idle } => format!(
            "{} is free but cached for other streams, most of it for stream {stream}. A request for {request} on stream \
             {} cannot have it.",
            Bytes(idle),
            oom.stream
        ),
        Diagnosis::Fragmentation { passed_over: Some(why) } => {
            format!("{request} was needed. A block of {largest} is free, but {}.", obstacle(why))
        }
        Diagnosis::Fragmentation { passed_over: None } if oom.wanted.is_none() => format!(
            "{request} was needed in one piece. {cached} is free in {}, the largest of {largest}.",
            count_of(oom.free_blocks, "block")
        ),
        Diagnosis::Fragmentation { passed_over: None } => format!(
            "{request} was needed in one piece. {cached} is cached in pieces of at most {largest}, and the device has \
             {left} left."
        ),
        Diagnosis::Unknown => {
            format!("A request for {request} failed with {cached} cached and {left} left on the device.")
        }
    }
}

pub fn pool_name(pool: Pool) -> String {
    if pool.is_private() { format!("private pool {}", pool.0) } else { "the default pool".into() }
}

/// What follows "a block is free, but".
pub fn obstacle(obstacle: Obstacle) -> String {
    match obstacle {
        Obstacle::TooSmall => "too small".into(),
        Obstacle::OtherStream(stream) => format!("kept for stream {stream}"),
        Obstacle::OtherPool(pool) => format!("in {}", pool_name(pool)),
        Obstacle::OtherBin => "kept for another class of sizes".into(),
        Obstacle::Oversize => "kept whole by the split limit".into(),
        Obstacle::Pending => "pending on another stream".into(),
        Obstacle::Stranded => "stranded".into(),
    }
}
