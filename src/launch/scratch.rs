//! One scratch buffer for each stream, which all of its ops share. It is a segment of its own.

use std::collections::BTreeMap;

use super::{DevicePointer, Operand, Rejection};
use crate::alloc::{AllocContext, AllocError, Event, SegmentSizeRule};
use crate::heap::{BlockOrigin, Heap, SegmentId, State};
use crate::workload::{FLOAT, Op, Stream};

#[derive(Clone, Default)]
pub struct Scratch {
    segments: BTreeMap<Stream, SegmentId>,
}

/// Where each of an op's pieces starts, and then where the last one ends.
fn offsets(op: &Op) -> impl Iterator<Item = u64> {
    let ends = op.scratch.iter().scan(0u64, |end, size| {
        *end = end.saturating_add(size.div_ceil(FLOAT).saturating_mul(FLOAT));
        Some(*end)
    });
    [0].into_iter().chain(ends)
}

pub fn offset(op: &Op, piece: usize) -> u64 {
    offsets(op).nth(piece).expect("the reader checked the index")
}

impl Scratch {
    pub fn bytes(&self, heap: &Heap) -> u64 {
        self.segments.values().map(|&segment| heap[segment].size).sum()
    }

    pub fn base(&self, heap: &Heap, op: &Op) -> Option<u64> {
        self.segments.get(&op.stream).filter(|_| !op.scratch.is_empty()).map(|&segment| heap[segment].address)
    }

    /// Makes the stream's buffer large enough for an op, and returns its base. To grow, it frees first and copies nothing.
    pub fn provide(&mut self, ctx: &mut AllocContext, op: &Op) -> Result<Option<u64>, AllocError> {
        let stream = op.stream;
        let size = offset(op, op.scratch.len());
        if size > self.segments.get(&stream).map_or(0, |&segment| ctx.heap[segment].size) {
            if let Some(old) = self.segments.remove(&stream) {
                ctx.device.synchronize(stream);
                ctx.report(|_| Event::Synchronize { stream });
                ctx.release(old);
            }
            let block = ctx
                .reserve(size, SegmentSizeRule::Scratch)
                .ok_or(AllocError::OutOfMemory { size, wanted: Some(size) })?;
            ctx.heap.set_state(block, State::Used);
            ctx.heap.set_origin(block, BlockOrigin::Scratch);
            let segment = ctx.heap[block].segment;
            ctx.heap.segment_mut(segment).stream = Some(stream);
            self.segments.insert(stream, segment);
        }
        Ok(self.base(&ctx.heap, op))
    }

    pub fn pointers(&self, heap: &Heap, op: &Op) -> Result<Vec<DevicePointer>, Rejection> {
        let pieces = op.scratch.iter().zip(offsets(op)).enumerate().map(|(index, (&size, offset))| {
            let operand = Operand::Scratch(index);
            let segment = *self.segments.get(&op.stream).ok_or(Rejection::NoBuffer(operand))?;
            DevicePointer::within(heap, segment, operand, heap[segment].address + offset, size)
        });
        pieces.collect()
    }
}
