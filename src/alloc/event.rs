//! What an allocator reports as it decides. The screen and the JSON put these into words.

use serde::Serialize;

use crate::heap::Span;
use crate::workload::{Pool, Status, Stream};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    Round {
        requested: u64,
        rounded: u64,
        multiple: u64,
    },
    RoundToPower {
        requested: u64,
        rounded: u64,
    },
    /// Only the search goes by the class. The buffer keeps its size.
    RoundToClass {
        requested: u64,
        class: u64,
    },
    /// One level's bitmap was read for a request of `size`, from class `from` up.
    ScanClasses {
        size: u64,
        from: u64,
        found: Option<u64>,
    },
    /// The bitmap of the levels was read. A level is known by its lowest class.
    ScanLevels {
        above: u64,
        found: Option<u64>,
    },
    /// The one free list was walked in address order, from the first block that ends after offset `from` and if need be
    /// round from the start. `blocks` were looked at, up to the first that holds `size` bytes.
    Walk {
        from: u64,
        size: u64,
        blocks: usize,
        found: Option<Span>,
    },
    /// The free blocks were searched from the lowest, for bytes whose frees are all before `stream`.
    SearchInOrder {
        size: u64,
        stream: Stream,
        found: Option<Span>,
    },
    /// The bytes that are taken were freed on this stream.
    Reuse {
        stream: Stream,
        rule: ReuseRule,
    },
    QueueFree {
        stream: Stream,
    },
    /// So many segments have nothing live, and stay because a free in them is not finished.
    Unfinished {
        segments: usize,
    },
    /// Bins `bin` to `last_bin` were searched for `size` bytes. `largest` is the most that they held in one block.
    Search {
        bin: usize,
        last_bin: usize,
        size: u64,
        blocks: usize,
        largest: u64,
        found: bool,
    },
    Choose {
        block: Span,
        rule: FitRule,
    },
    /// A block that is large enough is not taken.
    Pass {
        block: Span,
        rule: PassOverRule,
    },
    /// `block` is cut after `taken` bytes.
    Split {
        block: Span,
        taken: u64,
        rule: SplitRule,
    },
    /// The buffer gets all of `block`, though it needs only `needed`.
    Whole {
        block: Span,
        needed: u64,
        rule: SplitRule,
    },
    Free {
        block: Span,
    },
    /// `block` is made of two neighbours, the first of which had `left` bytes.
    Merge {
        block: Span,
        left: u64,
    },
    /// Only if `buddy` is wholly free do the two merge.
    Buddy {
        block: Span,
        buddy: Span,
        free: bool,
    },
    /// A neighbour is free too, and merging is off.
    Unmerged {
        block: Span,
    },
    Reserve {
        segment: u32,
        size: u64,
        rule: SegmentSizeRule,
    },
    /// Addresses for an expandable segment, with no memory yet.
    ReserveRange {
        segment: u32,
        size: u64,
        page: u64,
    },
    Refuse {
        size: u64,
        device_free: u64,
        rule: SegmentSizeRule,
    },
    OverLimit {
        size: u64,
        reserved: u64,
        limit: u64,
    },
    /// Cached memory is about to be given back.
    Reclaim {
        rule: ReleaseReason,
    },
    Release {
        segment: u32,
        size: u64,
    },
    NothingToRelease,
    Map {
        block: Span,
    },
    Unmap {
        block: Span,
    },
    Pad {
        block: Span,
        align: u64,
    },
    Bump {
        block: Span,
        remaining: u64,
    },
    Abandon {
        block: Span,
    },
    Strand {
        block: Span,
    },
    /// A plan's buffer goes after the highest live one.
    Append {
        block: Span,
        high_water: u64,
    },
    Commit {
        high_water: u64,
        needed: u64,
        held: u64,
    },
    Copy {
        size: u64,
    },
    /// `size` bytes take `pages`, and for that `needed` must come from a queue of `free`.
    CountPages {
        size: u64,
        pages: u64,
        needed: u64,
        free: u64,
    },
    /// It becomes entry `index` of the buffer's table.
    TakePage {
        block: Span,
        page: u32,
        index: usize,
    },
    /// The buffer now has `filled` bytes in its last page.
    FillPage {
        block: Span,
        page: u32,
        filled: u64,
    },
    SharePages {
        pages: usize,
    },
    CopyPage {
        from: u32,
        to: u32,
        size: u64,
    },
    /// A table lets go of it, and `holders` others still have it.
    DropPage {
        block: Span,
        page: u32,
        holders: u32,
    },
    /// A Resize or a Fork copies the bytes of one buffer to its new block.
    CopyBuffer {
        from: Span,
        to: Span,
    },
    Reset {
        buffers: usize,
    },
    NoBytes,
    /// The step means nothing to this allocator.
    NoEffect,
    Share {
        stream: Stream,
        own: bool,
    },
    /// A freed block stays busy until this many other streams are done. 0 when a trace does not say.
    Hold {
        block: Span,
        streams: usize,
    },
    Complete {
        block: Span,
    },
    Synchronize {
        stream: Stream,
    },
    #[serde(rename = "record_event")]
    Record {
        stream: Stream,
    },
    #[serde(rename = "wait_event")]
    Wait {
        stream: Stream,
        recorded: bool,
    },
    /// Every stream is finished, and a graph's capture begins.
    Capture {
        stream: Stream,
    },
    EndCapture {
        launches: usize,
    },
    CreatePool {
        pool: Pool,
    },
    /// The device has refused, so a pool that lends its free blocks is searched.
    Borrow {
        pool: Pool,
    },
    /// A request inside this pool fails without a flush.
    SkipFlush {
        pool: Pool,
    },
    /// `size` more would not fit on the card, and a setting says to fail at once then.
    GiveUp {
        size: u64,
        reserved: u64,
    },
    /// A program has answered its line of this number, from 0.
    Answer {
        number: usize,
    },
    /// This place was chosen for the buffer before the first step.
    Planned {
        block: Span,
    },
    /// A program or a plan has put the buffer in this part of a gap.
    Give {
        block: Span,
        gap: Span,
    },
    /// A program's block is freed, and is now a part of this gap.
    TakeBack {
        block: Span,
        gap: Span,
    },
    /// The trace puts the buffer here, and the model would not have.
    Stray {
        block: Span,
    },
    /// The trace contradicts itself, and the heap was mended.
    Repair {
        rule: Repair,
    },
    /// The block was let go of, and the next event frees it.
    LetGo {
        block: Span,
    },
}

impl Event {
    pub fn is_halving(&self) -> bool {
        matches!(self, Self::Split { rule: SplitRule::Halve, .. })
    }

    pub fn is_search(&self) -> bool {
        matches!(self, Self::Search { .. } | Self::Walk { .. } | Self::ScanClasses { .. } | Self::SearchInOrder { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FitRule {
    SmallestThenLowest,
    SmallestThenOldest,
    Preferred,
    FirstFit,
    NextFit,
    LargestThenLowest,
    HeadOfList,
    LowestUsable,
    /// Measured before padding.
    SmallestGap,
    /// Leaves a block that can still grow for later.
    LeastReach,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PassOverRule {
    BelowPreferred,
    /// It was freed on this stream, and the request's is not ordered after that.
    Unordered {
        stream: Stream,
    },
    LowerClass {
        class: u64,
    },
    Oversize {
        limit: u64,
    },
    TooMuchSlack {
        slack: u64,
    },
}

/// Why a free is before a request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReuseRule {
    SameStream,
    Awaited,
    Finished,
}

/// The rule that decides whether a block is split.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SplitRule {
    Always,
    ThreeQuarters,
    Ratio(Ratio),
    /// Both halves stay free for now.
    Halve,
    RestAtLeast(u64),
    RestAbove(u64),
    SplitLimit(u64),
    NoSplitPool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Ratio {
    pub numerator: u32,
    pub denominator: u32,
}

/// The rule that sizes a new segment.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SegmentSizeRule {
    BinLimit,
    Pool,
    ArenaBlock,
    /// The request is over a quarter of an arena's block.
    OwnBlock {
        quarter: u64,
    },
    Commit,
    WholeLimit,
    Doubling,
    /// After this many refusals, each of a tenth more than the next.
    BackedOff {
        times: u32,
    },
    SmallPool,
    LargePool,
    RoundedRequest,
    Chunks,
    Pages,
    Scratch,
    Recorded,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReleaseReason {
    Asked,
    Retry,
    Oversize,
    Garbage { threshold: u64 },
    OverThreshold { threshold: u64 },
    PoolDeleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Repair {
    /// Memory is handed out again, though no event freed it.
    MissingFree,
    /// A block lies where no event reserved memory.
    MissingSegment,
    /// The event cannot be applied, and is left out.
    Dropped,
}

/// Why a step did not succeed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AllocError {
    /// `size` is the request as rounded, and `wanted` what the device was asked for: `None` if the policy cannot grow.
    OutOfMemory {
        size: u64,
        wanted: Option<u64>,
    },
    AlreadyLive,
    NotLive,
    TooLarge,
    /// For the simulator.
    TooManyPages,
    AlignmentNotPowerOfTwo(u64),
    AlignmentAbove {
        align: u64,
        most: u64,
    },
    AlignmentZero,
    /// The file's offset for it is that of a live buffer's bytes.
    Overlaps {
        offset: u64,
    },
    NoOffset,
    /// The context has why.
    Halted,
}

impl AllocError {
    pub fn status(self) -> Status {
        if matches!(self, Self::OutOfMemory { .. }) { Status::Oom } else { Status::Rejected }
    }

    /// The `reason` in JSON.
    pub fn reason(self) -> &'static str {
        match self {
            Self::OutOfMemory { .. } => "out_of_memory",
            Self::AlreadyLive => "already_live",
            Self::NotLive => "not_live",
            Self::TooLarge | Self::TooManyPages => "too_large",
            Self::Overlaps { .. } => "overlap",
            Self::NoOffset => "no_offset",
            Self::Halted => "halted",
            Self::AlignmentNotPowerOfTwo(_) | Self::AlignmentAbove { .. } | Self::AlignmentZero => "bad_alignment",
        }
    }
}
