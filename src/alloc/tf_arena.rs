//! TensorFlow's arena: a cursor that only moves forward, through blocks that are given back all at once.

use std::sync::Arc;

use super::spec::size_options;
use super::{AllocContext, AllocError, AllocatorInfo, Event, HeapMarkers, Marker, Policy, SegmentSizeRule};
use crate::base::{Bytes, MIB};
use crate::heap::{BinId, BlockId, BlockOrigin, Heap, SegmentId, State};
use crate::workload::Request;

const MIN_ALIGNMENT: u64 = 8;
const MAX_ALIGNMENT: u64 = MIB;

pub const INFO: AllocatorInfo = AllocatorInfo {
    name: "tf-arena",
    source: "TensorFlow's core::Arena",
    rules: &[
        "A cursor moves forward through a segment of `block_size` bytes (1 MiB by default). There is no search.",
        "An aligned request first pads the cursor. The padding is lost.",
        "A request over a quarter of `block_size` gets a segment of its own, unless it is unaligned and fits at the cursor.",
        "A smaller request that does not fit abandons the rest of the segment, and the cursor moves to a new one.",
        "A free gives nothing back. Only Reset does: it releases every segment but the first, and rewinds the cursor.",
    ],
    examples: &["block_size:1MiB"],
    configure: |options| match size_options(options, ["block_size"])? {
        [Some(..=MIN_ALIGNMENT)] => Err(format!("block_size must be over {MIN_ALIGNMENT} bytes")),
        [block_size] => Ok(Arc::new(move |ctx, _| Ok(Box::new(TfArena::new(ctx, block_size.unwrap_or(MIB))?)))),
    },
    framework: None,
    tunables: None,
};

#[derive(Clone)]
struct TfArena {
    block_size: u64,
    first: SegmentId,
    /// The segment that the cursor is in.
    current: SegmentId,
    /// The segments that a reset releases.
    later: Vec<SegmentId>,
}

impl TfArena {
    fn new(ctx: &mut AllocContext, block_size: u64) -> Result<Self, String> {
        let too_large =
            |free| format!("a block of {} does not fit in a capacity of {}", Bytes(block_size), Bytes(free));
        let block = ctx.reserve(block_size, SegmentSizeRule::ArenaBlock).ok_or_else(|| too_large(ctx.device.free()))?;
        let first = ctx.heap[block].segment;
        Ok(Self { block_size, first, current: first, later: Vec::new() })
    }

    /// Reserves at least `size` bytes for a request of `requested`.
    fn grow(
        &mut self,
        ctx: &mut AllocContext,
        size: u64,
        requested: u64,
        align: u64,
        rule: SegmentSizeRule,
    ) -> Result<BlockId, AllocError> {
        let align = align.max(MIN_ALIGNMENT);
        let rounded =
            if size > align { size.checked_next_multiple_of(align).ok_or(AllocError::TooLarge)? } else { size };
        ctx.report_rounding(size, rounded, align);
        let block =
            ctx.reserve(rounded, rule).ok_or(AllocError::OutOfMemory { size: requested, wanted: Some(rounded) })?;
        self.later.push(ctx.heap[block].segment);
        Ok(block)
    }
}

fn bump(ctx: &mut AllocContext, tail: BlockId, size: u64) -> BlockId {
    let remaining = ctx.heap[tail].size - size;
    if remaining > 0 {
        ctx.heap.split(tail, size);
    }
    ctx.report(|heap| Event::Bump { block: heap.span(tail), remaining });
    tail
}

fn strand(ctx: &mut AllocContext, block: BlockId, origin: BlockOrigin) {
    ctx.heap.set_state(block, State::Stranded);
    ctx.heap.set_origin(block, origin);
}

impl Policy for TfArena {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        let size = request.size;
        let align = request.align.unwrap_or(1);
        if size == 0 {
            ctx.report(|_| Event::NoBytes);
            return Ok(None);
        }
        let tail = self.markers(&ctx.heap).tail;
        if let Some(tail) = tail.filter(|&tail| align == 1 && size < ctx.heap[tail].size) {
            return Ok(Some(bump(ctx, tail, size)));
        }
        if !align.is_power_of_two() {
            return Err(AllocError::AlignmentNotPowerOfTwo(align));
        }
        if align > MAX_ALIGNMENT {
            return Err(AllocError::AlignmentAbove { align, most: MAX_ALIGNMENT });
        }
        let quarter = self.block_size / 4;
        if size > quarter {
            return self.grow(ctx, size, size, align, SegmentSizeRule::OwnBlock { quarter }).map(Some);
        }

        if let Some(mut tail) = tail {
            let padding = ctx.heap[tail].address.next_multiple_of(align) - ctx.heap[tail].address;
            if padding + size <= ctx.heap[tail].size {
                if padding > 0 {
                    let padded = tail;
                    tail = ctx.heap.split(padded, padding);
                    strand(ctx, padded, BlockOrigin::Padding);
                    ctx.report(|heap| Event::Pad { block: heap.span(padded), align });
                }
                return Ok(Some(bump(ctx, tail, size)));
            }
        }
        // The old segment is given up only once the new one is certain, so that a failure changes nothing.
        let fresh = self.grow(ctx, self.block_size, size, align, SegmentSizeRule::ArenaBlock)?;
        if let Some(tail) = tail {
            strand(ctx, tail, BlockOrigin::AbandonedTail);
            ctx.report(|heap| Event::Abandon { block: heap.span(tail) });
        }
        self.current = ctx.heap[fresh].segment;
        Ok(Some(bump(ctx, fresh, size)))
    }

    fn free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        ctx.heap.vacate(block, State::Stranded);
        ctx.report(|heap| Event::Strand { block: heap.span(block) });
    }

    fn reset(&mut self, ctx: &mut AllocContext, _live: &[BlockId]) {
        for segment in self.later.drain(..) {
            ctx.release(segment);
        }
        self.current = self.first;
        let whole = ctx.heap[self.first].first;
        ctx.heap.vacate(whole, State::Free);
        ctx.heap.set_origin(whole, BlockOrigin::Ordinary);
        while let Some(next) = ctx.heap[whole].next {
            ctx.heap.vacate(next, State::Free);
            ctx.heap.join(whole, next);
        }
    }

    fn bin_name(&self, _bin: BinId) -> String {
        unreachable!("an arena adds no bins")
    }

    fn markers(&self, heap: &Heap) -> HeapMarkers {
        let segment = &heap[self.current];
        let cursor = Marker::Cursor { segment: segment.number, offset: segment.size - segment.free };
        HeapMarkers { tail: Some(segment.last).filter(|&last| heap[last].state == State::Free), ..cursor.into() }
    }
}
