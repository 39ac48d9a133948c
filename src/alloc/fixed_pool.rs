//! What the allocators share that take one pool at the start, and never grow.

use super::{AllocContext, Marker, SegmentSizeRule};
use crate::base::Bytes;
use crate::heap::{BlockId, Heap};

#[derive(Clone)]
pub struct FixedPool {
    pub base: u64,
    pub size: u64,
    high_water: u64,
}

impl FixedPool {
    /// All of the device, unless `asked` says otherwise.
    pub fn size_on(ctx: &AllocContext, asked: Option<u64>) -> Result<u64, String> {
        match asked.unwrap_or(ctx.device.budget().total()) {
            size @ 1..0x8000_0000_0000_0000 => Ok(size),
            _ => Err("the pool must be at least 1 byte, and under 2^63".into()),
        }
    }

    /// Returns it with its one free block, which is in no bin yet.
    pub fn reserve(ctx: &mut AllocContext, size: u64) -> Result<(Self, BlockId), String> {
        let too_large = |free| format!("a pool of {} does not fit in a capacity of {}", Bytes(size), Bytes(free));
        let block = ctx.reserve(size, SegmentSizeRule::Pool).ok_or_else(|| too_large(ctx.device.free()))?;
        Ok((Self { base: ctx.heap[block].address, size, high_water: 0 }, block))
    }

    #[inline]
    pub fn note_taken(&mut self, heap: &Heap, block: BlockId) {
        self.high_water = self.high_water.max(heap[block].end() - self.base);
    }

    pub fn marker(&self) -> Marker {
        Marker::HighWater { segment: 0, offset: self.high_water }
    }
}
