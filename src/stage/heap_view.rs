//! A heap as plain lists, which an event can be played on.

use std::ops::Range;

use crate::alloc::{Event, SegmentSizeRule};
use crate::heap::{AllocationInfo, Backing, BinId, BlockId, BlockOrigin, Heap, Span, State};
use crate::workload::{Pool, Stream};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeapView {
    /// In address order.
    pub segments: Vec<SegmentView>,
}

/// A segment in a heap view.
#[derive(Clone, Debug, PartialEq)]
pub struct SegmentView {
    pub number: u32,
    pub address: u64,
    pub backing: Backing,
    pub bin: Option<BinId>,
    pub stream: Option<Stream>,
    pub pool: Pool,
    /// End to end from offset 0. None is empty.
    pub blocks: Vec<BlockView>,
}

/// A block in a heap view.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockView {
    pub offset: u64,
    pub size: u64,
    pub state: State,
    pub origin: BlockOrigin,
    pub allocation: Option<AllocationInfo>,
    pub bin: Option<BinId>,
    pub tie: u64,
    /// In the heap that the heap view was made from, unless an event has changed the block.
    pub id: Option<BlockId>,
}

/// A free block in its bin. Ordered as a search meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BinnedBlock {
    pub bin: BinId,
    pub size: u64,
    pub tie: u64,
    pub segment: u32,
    pub offset: u64,
}

impl BinnedBlock {
    pub fn of(heap: &Heap, block: BlockId) -> Option<Self> {
        let Span { segment, offset, size } = heap.span(block);
        Some(Self { bin: heap[block].bin?, size, tie: heap[block].tie(), segment, offset })
    }

    /// `sorted` may be from the other side of a commit, which gives a plan another number.
    pub fn is_among(self, sorted: &[Self]) -> bool {
        let key = |binned: &Self| (binned.bin, binned.size, binned.tie);
        sorted.binary_search_by_key(&key(&self), key).is_ok()
    }

    pub fn span(self) -> Span {
        Span { segment: self.segment, offset: self.offset, size: self.size }
    }
}

impl BlockView {
    pub fn of(heap: &Heap, id: BlockId) -> Self {
        let block = &heap[id];
        Self {
            offset: heap.span(id).offset,
            size: block.size,
            state: block.state,
            origin: block.origin,
            allocation: block.allocation,
            bin: block.bin,
            tie: block.tie(),
            id: Some(id),
        }
    }

    fn new(offset: u64, size: u64, state: State) -> Self {
        Self { offset, size, state, origin: BlockOrigin::Ordinary, allocation: None, bin: None, tie: 0, id: None }
    }

    pub fn end(&self) -> u64 {
        self.offset + self.size
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.end()
    }

    /// Whether it is the same stretch, and holds the same.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.range(), self.state, self.allocation) == (other.range(), other.state, other.allocation)
    }
}

impl SegmentView {
    /// What it is known by from step to step. A plan changes its number at each commit, and so has none.
    pub fn key(&self) -> Option<u32> {
        self.committed().is_none().then_some(self.number)
    }

    /// For a plan, how much of it has memory.
    pub fn committed(&self) -> Option<u64> {
        if let Backing::Plan { size, .. } = self.backing { Some(size) } else { None }
    }

    /// Its blocks, but for the addresses at its end that are not mapped.
    pub fn mapped(&self) -> &[BlockView] {
        let last = self.blocks.iter().rposition(|block| block.state != State::Unmapped);
        &self.blocks[..last.map_or(0, |last| last + 1)]
    }

    pub fn extent(&self) -> u64 {
        self.mapped().last().map_or(0, BlockView::end)
    }

    pub fn span(&self, block: &BlockView) -> Span {
        Span { segment: self.number, offset: block.offset, size: block.size }
    }

    pub fn block_at(&self, offset: u64) -> Option<&BlockView> {
        self.blocks.get(self.blocks.partition_point(|block| block.end() <= offset))
    }

    pub fn has(&self, block: &BlockView) -> bool {
        self.block_at(block.offset).is_some_and(|own| own.is_like(block))
    }

    /// Leaves of a plan only what has memory.
    pub fn cut_to_committed(&mut self) {
        let Some(end) = self.committed() else { return };
        self.blocks.retain(|block| block.offset < end);
        if let Some(last) = self.blocks.last_mut() {
            last.size = last.size.min(end - last.offset);
        }
    }

    /// Only a plan grows so.
    fn extend_to(&mut self, end: u64) {
        let old_end = self.blocks.last().map_or(0, BlockView::end);
        match self.blocks.last_mut() {
            _ if end <= old_end => {}
            Some(last) if last.state == State::Free && last.origin == BlockOrigin::Ordinary => {
                last.size = end - last.offset
            }
            _ => self.blocks.push(BlockView::new(old_end, end - old_end, State::Free)),
        }
    }

    /// Puts a block in place of whatever lies there.
    fn put(&mut self, block: BlockView) {
        self.extend_to(block.end());
        let first = self.blocks.partition_point(|own| own.end() <= block.offset);
        let end = self.blocks.partition_point(|own| own.offset < block.end());
        let rest =
            |of: BlockView, offset: u64, end: u64| BlockView { offset, size: end - offset, bin: None, id: None, ..of };
        let low = rest(self.blocks[first], self.blocks[first].offset, block.offset);
        let high = rest(self.blocks[end - 1], block.end(), self.blocks[end - 1].end());
        let high = BlockView { origin: BlockOrigin::Ordinary, ..high };
        self.blocks.splice(first..end, [low, block, high].into_iter().filter(|block| block.size > 0));
        self.blocks.dedup_by(|next, first| {
            let are_one_hole = first.state == State::Unmapped && next.state == State::Unmapped;
            first.size += if are_one_hole { next.size } else { 0 };
            are_one_hole
        });
    }
}

impl HeapView {
    pub fn of(heap: &Heap) -> Self {
        let mut segments = Vec::new();
        for id in heap.segments() {
            let segment = &heap[id];
            segments.push(SegmentView {
                number: segment.number,
                address: segment.address,
                backing: segment.backing,
                bin: segment.bin,
                stream: segment.stream,
                pool: segment.pool,
                blocks: heap
                    .chain(id)
                    .map(|block| BlockView::of(heap, block))
                    .filter(|block_view| block_view.size > 0)
                    .collect(),
            });
        }
        Self { segments }
    }

    pub fn numbered(&self, number: u32) -> Option<&SegmentView> {
        // Until its first commit, a plan can have the same number as a stream's scratch, which comes after it.
        self.segments.iter().find(|segment| segment.number == number)
    }

    pub fn keyed(&self, key: Option<u32>) -> Option<&SegmentView> {
        self.segments.iter().find(|segment| segment.key() == key)
    }

    pub fn binned(&self) -> Vec<BinnedBlock> {
        let mut binned = Vec::new();
        for segment_view in &self.segments {
            for &BlockView { offset, size, bin, tie, .. } in &segment_view.blocks {
                binned.extend(bin.map(|bin| BinnedBlock { bin, size, tie, segment: segment_view.number, offset }));
            }
        }
        binned.sort_unstable();
        binned
    }

    /// Does what an event says. `end` is the heap view after the whole step, which knows what the event leaves out.
    pub(super) fn play(&mut self, event: Event, end: &Self) {
        let like_at_end = |span: Span| {
            let block_view = end.numbered(span.segment).and_then(|segment_view| segment_view.block_at(span.offset));
            block_view.copied().filter(|block_view| block_view.offset == span.offset)
        };
        let taken = |span: Span| BlockView {
            allocation: like_at_end(span).and_then(|block_view| block_view.allocation),
            ..BlockView::new(span.offset, span.size, State::Used)
        };
        match event {
            Event::Split { block, taken: size, .. } if event.is_halving() => {
                self.set(Span { size, ..block }, State::Free)
            }
            Event::Split { block, taken: size, .. } => self.put(block, taken(Span { size, ..block })),
            Event::Whole { block, .. } | Event::Bump { block, .. } | Event::Append { block, .. } => {
                self.put(block, taken(block))
            }
            Event::Free { block } | Event::Merge { block, .. } | Event::Map { block } => self.set(block, State::Free),
            Event::Give { block, .. } => self.put(block, taken(block)),
            Event::TakeBack { gap, .. } => self.set(gap, State::Free),
            Event::Unmap { block } => self.set(block, State::Unmapped),
            Event::Strand { block } => self.set(block, State::Stranded),
            Event::TakePage { block, .. }
            | Event::FillPage { block, .. }
            | Event::DropPage { block, .. }
            | Event::Pad { block, .. }
            | Event::Abandon { block }
            | Event::Hold { block, .. } => {
                if let Some(block_view) = like_at_end(block) {
                    self.put(block, BlockView { bin: None, id: None, ..block_view });
                }
            }
            Event::Reserve { segment, size, rule: SegmentSizeRule::Commit } => {
                if let Some(plan) = self.segments.iter_mut().find(|segment_view| segment_view.key().is_none()) {
                    plan.number = segment;
                    plan.backing = end.keyed(None).map_or(plan.backing, |plan| plan.backing);
                    plan.extend_to(size);
                }
            }
            Event::Reserve { segment, size, rule: SegmentSizeRule::Scratch } => self.add(
                segment,
                BlockView { origin: BlockOrigin::Scratch, ..BlockView::new(0, size, State::Used) },
                end,
            ),
            Event::Reserve { segment, size, rule: SegmentSizeRule::OwnBlock { .. } } => {
                self.add(segment, taken(Span { segment, offset: 0, size }), end)
            }
            Event::Reserve { segment, size, .. } => self.add(segment, BlockView::new(0, size, State::Free), end),
            Event::ReserveRange { segment, size, .. } => {
                self.add(segment, BlockView::new(0, size, State::Unmapped), end)
            }
            Event::Release { segment, .. } => self.segments.retain(|segment_view| segment_view.key() != Some(segment)),
            Event::Search { .. } => self.bin_what_has_come_free(),
            // These change no block. Each is named, so that a new event must be given its place.
            Event::Round { .. }
            | Event::RoundToPower { .. }
            | Event::RoundToClass { .. }
            | Event::ScanClasses { .. }
            | Event::ScanLevels { .. }
            | Event::Walk { .. }
            | Event::CountPages { .. }
            | Event::SharePages { .. }
            | Event::CopyPage { .. }
            | Event::SearchInOrder { .. }
            | Event::Reuse { .. }
            | Event::QueueFree { .. }
            | Event::Unfinished { .. }
            | Event::Choose { .. }
            | Event::Pass { .. }
            | Event::Buddy { .. }
            | Event::Unmerged { .. }
            | Event::Refuse { .. }
            | Event::OverLimit { .. }
            | Event::Reclaim { .. }
            | Event::NothingToRelease
            | Event::Commit { .. }
            | Event::Copy { .. }
            | Event::CopyBuffer { .. }
            | Event::Reset { .. }
            | Event::NoBytes
            | Event::NoEffect
            | Event::Share { .. }
            | Event::Complete { .. }
            | Event::Synchronize { .. }
            | Event::Record { .. }
            | Event::Wait { .. }
            | Event::Capture { .. }
            | Event::EndCapture { .. }
            | Event::CreatePool { .. }
            | Event::Borrow { .. }
            | Event::SkipFlush { .. }
            | Event::GiveUp { .. }
            | Event::Answer { .. }
            | Event::Planned { .. }
            | Event::Stray { .. }
            | Event::Repair { .. }
            | Event::LetGo { .. } => {}
        }
    }

    fn set(&mut self, span: Span, state: State) {
        self.put(span, BlockView::new(span.offset, span.size, state));
    }

    fn put(&mut self, span: Span, block: BlockView) {
        let segment = self.segments.iter_mut().find(|segment| segment.number == span.segment);
        if let Some(segment) = segment.filter(|_| block.size > 0) {
            segment.put(block);
        }
    }

    fn add(&mut self, number: u32, block: BlockView, end: &Self) {
        let segment = match end.keyed(Some(number)) {
            Some(segment) => SegmentView { blocks: vec![block], ..*segment },
            // It goes back before the step is over.
            None => SegmentView {
                number,
                address: u64::MAX,
                backing: Backing::Whole,
                bin: None,
                stream: None,
                pool: Pool(0),
                blocks: vec![block],
            },
        };
        self.segments.insert(self.segments.partition_point(|own| own.address <= segment.address), segment);
    }

    /// Filing has no event. A pending block that comes free before a search is in its segment's bin by then.
    fn bin_what_has_come_free(&mut self) {
        for segment in &mut self.segments {
            for block in segment.blocks.iter_mut().filter(|block| block.state == State::Free && block.bin.is_none()) {
                block.bin = segment.bin;
                block.tie = segment.address.saturating_add(block.offset);
            }
        }
    }
}
