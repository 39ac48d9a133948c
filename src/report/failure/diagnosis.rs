//! Each diagnosis in words: a name for its kind, and a sentence or two with the numbers that show it.

use crate::alloc::Obstacle;
use crate::analysis::{
    Diagnosis, DiagnosisKind, GrowthUnit, Oom, PassedOver, PendingWait, PoolClue, UnderLimit, UnknownReason,
};
use crate::base::{Bytes, Count, count_of};
use crate::engine::{ProcessLimit, Shortage};
use crate::report::holders::job::assumption;
use crate::workload::Pool;

/// What follows "Out of memory:".
pub fn kind_name(kind: DiagnosisKind) -> &'static str {
    match kind {
        DiagnosisKind::RequestTooLarge => "the request is too large",
        DiagnosisKind::HeldElsewhere => "something else holds the card",
        DiagnosisKind::Limit => "a limit on this process",
        DiagnosisKind::PendingFrees => "freed memory was waiting for another stream",
        DiagnosisKind::Stranded => "stranded memory",
        DiagnosisKind::TooMuchLive => "too much is live",
        DiagnosisKind::NoRoomForSegment => "no room for a segment",
        DiagnosisKind::PrivatePool => "idle memory in a private pool",
        DiagnosisKind::OtherStream => "idle memory on another stream",
        DiagnosisKind::Fragmentation => "fragmentation",
        DiagnosisKind::Budget => "the engine's share of the card is too small",
        DiagnosisKind::HostMemory => "the host's memory ran out",
        DiagnosisKind::SharedMemory => "a kernel needs more shared memory than the GPU has",
        DiagnosisKind::Unknown => "the cause is unknown",
    }
}

/// The same, with what a heap can add.
pub fn kind(diagnosis: Diagnosis) -> String {
    match diagnosis {
        Diagnosis::Limit { limit, .. } if let Some(bytes) = limit.exact() => {
            format!("a limit of {} on this process", Bytes(bytes))
        }
        Diagnosis::Padding { is_heavy: true, .. } => "fragmentation inside live blocks".into(),
        Diagnosis::NoRoomForSegment { unit: GrowthUnit::Pages, .. } => "no room for a page".into(),
        Diagnosis::NoRoomForSegment { unit: GrowthUnit::Direct, .. } => "no room on the device".into(),
        Diagnosis::InsidePool { .. } => "the request is inside a private pool".into(),
        _ => kind_name(diagnosis.kind()).into(),
    }
}

pub fn account(diagnosis: Diagnosis, oom: &Oom) -> String {
    let request = Bytes(oom.request);
    let cached = Bytes(oom.cached_free);
    let largest = Bytes(oom.largest_free_block);
    let left = device_left(oom);
    match diagnosis {
        Diagnosis::RequestTooLarge { than_card } => too_large(oom, than_card),
        Diagnosis::HeldElsewhere { bytes } => format!(
            "{} of the card is held outside this allocator. Without that there would have been room for {request}.",
            Bytes(bytes)
        ),
        Diagnosis::Limit { limit, under_it } => under_limit(oom, limit, under_it),
        Diagnosis::PendingFrees(PendingWait::GoesOn { bytes }) => format!(
            "{} is pending: it is freed, but another stream may still be using it. {request} does not fit beside it.",
            Bytes(bytes)
        ),
        Diagnosis::PendingFrees(PendingWait::EndedTooLate { block }) => format!(
            "A block of {} would hold the {request}, but was still pending when the cache was searched. The allocator \
             then waited for it, and did not search again. The same request may succeed a moment later.",
            Bytes(block)
        ),
        Diagnosis::PendingFrees(PendingWait::KeepsSegments { bytes }) => format!(
            "{} of segments has nothing live, but is kept until its frees are finished. After a sync, {request} would fit.",
            Bytes(bytes)
        ),
        Diagnosis::Stranded { bytes } => {
            format!("{request} does not fit, and the {} that is stranded comes back only with a reset.", Bytes(bytes))
        }
        Diagnosis::TooMuchLive { .. } | Diagnosis::Padding { is_heavy: false, .. } if oom.is_recorded => {
            does_not_fit(oom)
        }
        Diagnosis::TooMuchLive { floor } => {
            format!("A request for {request} is {} short, however the blocks are packed.", Bytes(floor))
        }
        Diagnosis::MoreToCome { need } => format!(
            "With what is still to come, the job needs at least {}{}, so no packing could save it.",
            Bytes(need),
            assumption(oom.to_come())
        ),
        Diagnosis::Padding { shortfall, .. } => format!(
            "A request for {request} is {} short, and blocks are padded by {} beyond what was asked for.",
            Bytes(shortfall),
            Bytes(oom.padding + oom.request.saturating_sub(oom.asked))
        ),
        Diagnosis::NoRoomForSegment { unit: GrowthUnit::Segment, size } => {
            format!("A request for {request} needs a whole {} segment, and {left}.", Bytes(size))
        }
        Diagnosis::NoRoomForSegment { unit: GrowthUnit::Pages, size } => {
            format!("A request for {request} needs {} of whole pages, and {left}.", Bytes(size))
        }
        Diagnosis::NoRoomForSegment { unit: GrowthUnit::Direct, .. } => format!(
            "{request} must come straight from the device, which has given {} already and has {} left.",
            Bytes(oom.reserved),
            Bytes(oom.device_free)
        ),
        Diagnosis::InsidePool { idle } => inside_pool(oom, idle),
        Diagnosis::IdleInPool { pool, idle } => format!(
            "{} is free in private pools, the most in {}, and a pool gives none back while it lives. A request \
             for {request} found no block that it could use, and {left}.",
            Bytes(idle),
            pool_name(pool).replace("private ", "")
        ),
        Diagnosis::OtherStream { stream, idle } => format!(
            "{} is free but cached for other streams, the most for stream {stream}. A request for {request} on stream \
             {} cannot have it.",
            Bytes(idle),
            oom.stream
        ),
        Diagnosis::Fragmentation { passed_over: Some(PassedOver { size, obstacle: why }) } => {
            format!("{request} was needed. A block of {} is free, but {}.", Bytes(size), obstacle(why))
        }
        Diagnosis::Fragmentation { passed_over: None } if oom.wanted.is_none() => format!(
            "{request} was needed in one piece. {cached} is free in {}, and the largest is {largest}.",
            count_of(oom.free_blocks, "block")
        ),
        Diagnosis::Fragmentation { passed_over: None } => {
            format!("{request} was needed in one piece. {cached} is cached in pieces of at most {largest}, and {left}.")
        }
        Diagnosis::Unknown(UnknownReason::DeviceHadRoom) => format!(
            "A request for {request} failed though {left}, and the file shows no limit that would account for it."
        ),
        Diagnosis::Unknown(UnknownReason::LimitHadRoom(room)) => format!(
            "A request for {request} failed though the allocator's limit left it {} more. So it was refused that memory, \
             and the log does not say what held it.",
            Bytes(room)
        ),
        Diagnosis::Unknown(UnknownReason::BlockWouldServe(block)) if oom.wanted.is_none() => format!(
            "A request for {request} failed, though a block of {} is free. It may have been freed just after the failure.",
            Bytes(block)
        ),
        Diagnosis::Unknown(UnknownReason::BlockWouldServe(block)) => format!(
            "A request for {request} failed though a block of {} is free, which by the allocator's rules would have \
             served. It may have come free only after the search, or the request may have been inside a private pool.",
            Bytes(block)
        ),
        Diagnosis::Unknown(UnknownReason::Declined(gap)) => format!(
            "The program answered `oom` to {request}, though there is a gap of {}. Only it knows why: it may round \
             sizes up, keep different sizes apart, or not have merged the blocks in that gap.",
            Bytes(gap)
        ),
        Diagnosis::Unknown(UnknownReason::NoCheckHolds) if oom.wanted.is_none() => format!(
            "A request for {request} failed with {cached} free. The file does not say why the allocator could take no more."
        ),
        Diagnosis::Unknown(UnknownReason::NoCheckHolds) => {
            format!("A request for {request} failed with {cached} cached, and {left}.")
        }
    }
}

/// With no shortfall. The first request that fails is always short by little, however much more the job needs.
pub fn does_not_fit(oom: &Oom) -> String {
    format!("A request for {} does not fit beside the {} that is live.", Bytes(oom.request), Bytes(oom.live))
}

/// What is known of the request's pool, where that is not simply stated.
pub fn pool_clue(oom: &Oom) -> Option<String> {
    match oom.pool_clue {
        PoolClue::Stated => None,
        PoolClue::Inferred => Some(
            "The file does not name the request's pool. It is taken as a private one, or a graph capture's, since \
             the default pool's cache was neither used nor released for it."
                .into(),
        ),
        PoolClue::MayBe(pool) => Some(format!(
            "The file does not say whether the request was inside {} or outside it: either is possible.",
            pool_name(pool)
        )),
    }
}

fn device_left(oom: &Oom) -> String {
    let left = Bytes(oom.device_free);
    match oom.shortage {
        Shortage::HeldBack => {
            format!("the driver refused with {left} reported free, as drivers do with their last few MiB")
        }
        Shortage::NotRetried => {
            format!(
                "the device has {left} left only because blocks were then released, and the request was not tried again"
            )
        }
        Shortage::Full | Shortage::Limit(_) | Shortage::Unexplained => format!("the device has {left} left"),
    }
}

fn too_large(oom: &Oom, than_card: bool) -> String {
    let most = match oom.card_total.filter(|_| than_card) {
        Some(total) => format!("the whole {} card", Bytes(total)),
        None => format!(
            "all {} that the allocator could get",
            Bytes(oom.attainable().max(oom.limit.filter(|_| oom.wanted.is_none()).unwrap_or(0)))
        ),
    };
    let floats = oom.request / 4;
    format!(
        "{} is more than {most}. As 32-bit floats it is {} elements, or a square of about {} a side.",
        Bytes(oom.request),
        Count(floats),
        Count(floats.isqrt())
    )
}

fn under_limit(oom: &Oom, limit: ProcessLimit, under_it: UnderLimit) -> String {
    let request = Bytes(oom.request);
    let cached = Bytes(oom.cached_free);
    let mut text = format!("The device had room for {request}.");
    if limit.exact().is_none() {
        text += &format!(
            " The file does not state the limit, which is at least {} and under {}.",
            Bytes(limit.least),
            Bytes(limit.most + 1)
        );
    }
    text + &match under_it {
        UnderLimit::RequestTooLarge => " The request alone is larger than that limit.".into(),
        UnderLimit::Fragmented => format!(
            " Under the limit, fragmentation is what failed: {cached} is cached, but in no block that the request could use."
        ),
        UnderLimit::Full => format!(" {} is live under the limit, and {cached} is cached.", Bytes(oom.live)),
    }
}

fn inside_pool(oom: &Oom, idle: u64) -> String {
    let mut text = format!("{} was needed, and {}.", Bytes(oom.request), device_left(oom));
    if idle > 0 {
        text += &format!(" {} is free outside the pool, where the request cannot have it.", Bytes(idle));
    }
    if oom.cached_free > idle {
        text += &format!(
            " The pool itself has {} free, in no block that the request could use, and keeps that while it lives.",
            Bytes(oom.cached_free - idle)
        );
    }
    text
}

pub fn pool_name(pool: Pool) -> String {
    match pool.graph_index() {
        Some(_) => "a graph's own pool".into(),
        None if pool.is_private() => format!("private pool {}", pool.0),
        None => "the default pool".into(),
    }
}

/// What follows "a block is free, but".
pub fn obstacle(obstacle: Obstacle) -> String {
    match obstacle {
        Obstacle::TooSmall => "too small".into(),
        Obstacle::OtherStream(stream) => format!("kept for stream {stream}"),
        Obstacle::OtherPool(pool) => format!("in {}", pool_name(pool)),
        Obstacle::OtherBin => "kept for another class of sizes".into(),
        Obstacle::LowerClass => "listed under a class below the request's, where the search does not look".into(),
        Obstacle::Oversize => "kept whole by max_split_size_mb".into(),
        Obstacle::TurnedOff => "in an expandable segment, and the program has turned those off".into(),
        Obstacle::Pending => "pending on another stream".into(),
        Obstacle::Stranded => "stranded".into(),
        Obstacle::Declined => "not used by the program".into(),
        Obstacle::Unknown => "unused, for a reason that the file does not show".into(),
    }
}
