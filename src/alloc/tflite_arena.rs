//! TensorFlow Lite's arena: it plans offsets first, and a commit then puts one buffer behind the whole plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::spec::size_options;
use super::{
    AllocContext, AllocError, AllocatorInfo, Event, FitRule, HeapMarkers, Marker, Policy, Properties, SegmentSizeRule,
    SplitRule,
};
use crate::device::Budget;
use crate::heap::{Backing, BinId, Block, BlockId, BlockOrigin, Heap, NewIds, SegmentId};
use crate::workload::Request;

const GAPS: BinId = BinId::new(0);
/// A plan may not end beyond this, so that no sum of offsets wraps.
const MAX_PLAN_LENGTH: u64 = 1 << 62;
/// A search that passes over this many gaps makes an index for its alignment.
const MAX_MISFITS: usize = 24;

pub const INFO: AllocatorInfo = AllocatorInfo {
    name: "tflite-arena",
    source: "TensorFlow Lite's SimpleMemoryArena",
    rules: &[
        "An allocation only plans an offset. It never touches the device, and never runs out of memory.",
        "The smallest gap between live buffers that fits after padding wins, and among equals the lowest.",
        "If no gap fits, the buffer goes after the highest live one, which can raise the high-water mark.",
        "Commit needs the high-water mark plus twice `alignment` (64 by default). To grow, it reserves a new buffer and copies, and only then releases the old one.",
        "Reset drops the plan and keeps the buffer, which never shrinks.",
    ],
    examples: &["alignment:64"],
    configure: |options| match size_options(options, ["alignment"])? {
        [Some(0 | MAX_PLAN_LENGTH..)] => Err("alignment must be at least 1, and under 2^62".into()),
        [alignment] => Ok(Arc::new(move |ctx, _| Ok(Box::new(TfliteArena::new(ctx, alignment.unwrap_or(64)))))),
    },
    framework: None,
    tunables: None,
};

#[derive(Clone)]
struct TfliteArena {
    alignment: u64,
    /// Its last block is always free, even when empty: the tail after the highest live buffer.
    plan: SegmentId,
    high_water: u64,
    alignments: Alignments,
    indexes: Vec<AlignedGaps>,
}

/// Of the buffers placed since the last reset.
#[derive(Clone, Copy, PartialEq)]
enum Alignments {
    None,
    All(u64),
    Mixed,
}

impl Alignments {
    fn with(self, align: u64) -> Self {
        if self == Self::None || self == Self::All(align) { Self::All(align) } else { Self::Mixed }
    }
}

/// The gaps by what one alignment leaves of them. Small tensors leave thousands of gaps that padding makes useless,
/// and a search by size alone would pass over them all.
#[derive(Clone)]
struct AlignedGaps {
    align: u64,
    gaps: BTreeSet<AlignedGap>,
}

/// Ordered by its fields in turn.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct AlignedGap {
    usable: u64,
    padding: u64,
    offset: u64,
    block: BlockId,
}

impl AlignedGap {
    fn size(self) -> u64 {
        self.usable + self.padding
    }
}

fn padding(gap: &Block, align: u64) -> u64 {
    gap.address.next_multiple_of(align) - gap.address
}

impl AlignedGaps {
    /// Nothing, if padding leaves none of the gap.
    fn key(&self, heap: &Heap, block: BlockId) -> Option<AlignedGap> {
        let gap = &heap[block];
        let padding = padding(gap, self.align);
        (gap.size > padding).then(|| AlignedGap { usable: gap.size - padding, padding, offset: gap.address, block })
    }

    fn first_with(&self, usable: u64) -> Option<AlignedGap> {
        self.gaps.range(AlignedGap { usable, padding: 0, offset: 0, block: BlockId::new(0) }..).next().copied()
    }

    fn smallest_fit(&self, size: u64) -> Option<BlockId> {
        let mut best = self.first_with(size)?;
        let mut last = best;
        // Of the gaps with one usable size, the first is the best. More usable bytes can still mean a smaller gap.
        while let Some(gap) = self.first_with(last.usable + 1).filter(|gap| gap.usable <= best.size()) {
            if (gap.size(), gap.offset) < (best.size(), best.offset) {
                best = gap;
            }
            last = gap;
        }
        Some(best.block)
    }
}

impl TfliteArena {
    fn new(ctx: &mut AllocContext, alignment: u64) -> Self {
        ctx.heap.add_bin();
        let tail = ctx.heap.add_segment(0, 0, 0, Backing::Plan { address: 0, size: 0 });
        Self {
            alignment,
            plan: ctx.heap[tail].segment,
            high_water: 0,
            alignments: Alignments::None,
            indexes: Vec::new(),
        }
    }

    fn smallest_fit(&mut self, heap: &Heap, size: u64, align: u64) -> Option<BlockId> {
        if self.alignments == Alignments::All(align) {
            // Every gap ends where a buffer starts, so what padding leaves of it is its size rounded down.
            return heap.bin(GAPS).at_least(size.next_multiple_of(align), 0).map(|gap| gap.block);
        }
        if let Some(index) = self.indexes.iter().find(|index| index.align == align) {
            return index.smallest_fit(size);
        }
        let mut candidate = heap.bin(GAPS).at_least(size, 0);
        for _ in 0..MAX_MISFITS {
            let gap = candidate?;
            if padding(&heap[gap.block], align) + size <= gap.size {
                return Some(gap.block);
            }
            candidate = heap.bin(GAPS).after(gap);
        }
        let mut index = AlignedGaps { align, gaps: BTreeSet::new() };
        index.gaps = heap.bin(GAPS).from(0).filter_map(|gap| index.key(heap, gap.block)).collect();
        self.indexes.push(index);
        self.smallest_fit(heap, size, align)
    }

    fn insert_free(&mut self, heap: &mut Heap, block: BlockId) {
        if heap[block].next.is_some() {
            heap.insert_free(block, GAPS, heap[block].address);
            for index in &mut self.indexes {
                if let Some(key) = index.key(heap, block) {
                    index.gaps.insert(key);
                }
            }
        }
    }

    fn remove_free(&mut self, heap: &mut Heap, block: BlockId) {
        if heap[block].bin.is_some() {
            heap.remove_free(block);
            for index in &mut self.indexes {
                if let Some(key) = index.key(heap, block) {
                    index.gaps.remove(&key);
                }
            }
        }
    }

    /// The plan is drawn as long as its high-water mark or its buffer, whichever is more.
    fn fit_extent(&self, heap: &mut Heap) {
        heap.set_end(self.plan, self.high_water.max(heap[self.plan].backed()));
    }
}

impl Policy for TfliteArena {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        let size = request.size;
        let align = request.align.unwrap_or(self.alignment);
        match (align, size) {
            (0, _) => return Err(AllocError::AlignmentZero),
            _ if align > self.alignment => return Err(AllocError::AlignmentAbove { align, most: self.alignment }),
            (_, MAX_PLAN_LENGTH..) => return Err(AllocError::TooLarge),
            (_, 0) => {
                ctx.report(|_| Event::NoBytes);
                return Ok(None);
            }
            _ => {}
        }
        let gap = self.smallest_fit(&ctx.heap, size, align);
        let mut block = gap.unwrap_or(ctx.heap[self.plan].last);
        let padding = padding(&ctx.heap[block], align);
        let end = ctx.heap[block].address + padding + size;
        if end > MAX_PLAN_LENGTH {
            return Err(AllocError::TooLarge);
        }
        self.alignments = self.alignments.with(align);
        ctx.report_search(GAPS, GAPS, size, gap.is_some());
        if gap.is_some() {
            ctx.report(|heap| Event::Choose { block: heap.span(block), rule: FitRule::SmallestGap });
            self.remove_free(&mut ctx.heap, block);
        } else if end > self.high_water {
            self.high_water = end;
            self.fit_extent(&mut ctx.heap);
        }

        if padding > 0 {
            let padded = block;
            block = ctx.heap.split(padded, padding);
            ctx.heap.set_origin(padded, BlockOrigin::Padding);
            ctx.report(|heap| Event::Pad { block: heap.span(padded), align });
            self.insert_free(&mut ctx.heap, padded);
        }
        if gap.is_none() {
            ctx.heap.split(block, size);
            ctx.report(|heap| Event::Append { block: heap.span(block), high_water: self.high_water });
        } else if let Some(rest) = ctx.cut(block, size, ctx.heap[block].size > size, SplitRule::Always) {
            self.insert_free(&mut ctx.heap, rest);
        }
        Ok(Some(block))
    }

    fn free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        for neighbour in [ctx.heap[block].prev, ctx.heap[block].next].into_iter().flatten() {
            self.remove_free(&mut ctx.heap, neighbour);
        }
        let merged = ctx.free_and_merge(block);
        self.insert_free(&mut ctx.heap, merged);
    }

    fn commit(&mut self, ctx: &mut AllocContext) -> Result<(), AllocError> {
        let Backing::Plan { address: old, size: held } = ctx.heap[self.plan].backing else {
            unreachable!("it is a plan")
        };
        let needed = self.high_water + 2 * self.alignment;
        ctx.report(|_| Event::Commit { high_water: self.high_water, needed, held });
        if needed <= held {
            return Ok(());
        }
        let Some(new) = ctx.device.reserve(needed, None) else {
            ctx.report_refusal(needed, SegmentSizeRule::Commit);
            return Err(AllocError::OutOfMemory { size: needed, wanted: Some(needed) });
        };
        ctx.report(|_| Event::Reserve { segment: new.number, size: needed, rule: SegmentSizeRule::Commit });
        if held > 0 {
            ctx.report(|_| Event::Copy { size: held });
            ctx.device.copy(old, new.address, held);
            ctx.device.release(old, held);
            ctx.report(|heap| Event::Release { segment: heap[self.plan].number, size: held });
        }
        let plan = ctx.heap.segment_mut(self.plan);
        plan.number = new.number;
        plan.backing = Backing::Plan { address: new.address, size: needed };
        self.fit_extent(&mut ctx.heap);
        Ok(())
    }

    fn reset(&mut self, ctx: &mut AllocContext, _live: &[BlockId]) {
        let number = ctx.heap[self.plan].number;
        let backing = ctx.heap[self.plan].backing;
        ctx.heap.remove_segment(self.plan);
        let tail = ctx.heap.add_segment(number, 0, 0, backing);
        self.plan = ctx.heap[tail].segment;
        self.high_water = 0;
        self.alignments = Alignments::None;
        self.indexes.clear();
        self.fit_extent(&mut ctx.heap);
    }

    fn bin_name(&self, _bin: BinId) -> String {
        "gaps".into()
    }

    fn renumber(&mut self, ids: &NewIds) {
        for index in &mut self.indexes {
            index.gaps = index.gaps.iter().map(|&gap| AlignedGap { block: ids.of(gap.block), ..gap }).collect();
        }
    }

    fn footprint(&self) -> usize {
        self.indexes.iter().map(|index| 2 * index.gaps.len() * size_of::<AlignedGap>()).sum()
    }

    fn properties(&self, _budget: Budget) -> Properties {
        Properties { plans: true, ..Properties::default() }
    }

    fn markers(&self, heap: &Heap) -> HeapMarkers {
        HeapMarkers {
            tail: Some(heap[self.plan].last),
            ..Marker::HighWater { segment: heap[self.plan].number, offset: self.high_water }.into()
        }
    }
}
