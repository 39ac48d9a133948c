//! Turns a buffer's name into an address, and checks that a kernel could use it without a fault.

use std::ops::Range;

use super::{Operand, Rejection};
use crate::heap::{Backing, BlockId, BufferState, Heap, SegmentId, Span, State};
use crate::workload::{Birth, BufferId, FLOAT};

#[derive(Clone, Copy)]
pub struct DevicePointer {
    pub operand: Operand,
    /// In the heap, where a plan's addresses are offsets.
    pub address: u64,
    pub device: u64,
    /// The bytes that were asked for.
    pub size: u64,
    pub life: PointerLife,
    block: Option<BlockId>,
    segment: u32,
    offset: u64,
    /// From here to the end of the segment.
    room: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PointerLife {
    Live,
    Dangling,
    /// A graph's, to a buffer that was made in a capture and has been freed. Its bytes are still meant for the graph.
    Captured,
}

/// Where a heap address is on the device, if memory is behind it.
pub fn device_address(heap: &Heap, segment: SegmentId, address: u64) -> Option<u64> {
    match heap[segment].backing {
        Backing::Plan { address: base, size } => (address < size).then(|| base + address),
        _ => Some(address),
    }
}

impl DevicePointer {
    pub fn of_buffer(heap: &Heap, id: BufferId, last_commit: Birth) -> Result<Self, Rejection> {
        let buffer = heap.buffer(id);
        let operand = Operand::Buffer(id, buffer.born);
        let address = buffer.address.ok_or(Rejection::NoBuffer(operand))?;
        let segment = buffer.block.map(|block| heap[block].segment).or_else(|| heap.segment_at(address));
        let segment = segment.ok_or(Rejection::OutOfSegment { operand, size: None })?;
        if matches!(heap[segment].backing, Backing::Plan { .. }) && buffer.born > last_commit {
            return Err(Rejection::NotCommitted(operand));
        }
        let pointer = Self::within(heap, segment, operand, address, buffer.requested)?;
        let life = if buffer.life == BufferState::Freed { PointerLife::Dangling } else { PointerLife::Live };
        Ok(Self { life, block: buffer.block, ..pointer })
    }

    /// What the same address is now. `if_freed` is its life if its buffer has ended.
    pub fn revisited(&self, heap: &Heap, if_freed: PointerLife) -> Result<Self, Rejection> {
        let gone = Rejection::OutOfSegment { operand: self.operand, size: None };
        let live = match self.operand {
            Operand::Buffer(id, born) => {
                Some(heap.buffer(id)).filter(|now| now.born == born && now.life == BufferState::Live)
            }
            Operand::Scratch(_) => None,
        };
        let block = live.and_then(|buffer| buffer.block);
        let segment = block.map(|block| heap[block].segment).or_else(|| heap.segment_at(self.address)).ok_or(gone)?;
        let now = Self::within(heap, segment, self.operand, self.address, self.size)?;
        // A commit moves a plan, and a graph does not follow.
        if now.device != self.device {
            return Err(gone);
        }
        let is_freed = live.is_none() && matches!(self.operand, Operand::Buffer(..));
        Ok(Self { life: if is_freed { if_freed } else { PointerLife::Live }, block, ..now })
    }

    pub fn is_live(&self) -> bool {
        self.life == PointerLife::Live
    }

    pub fn within(heap: &Heap, id: SegmentId, operand: Operand, address: u64, size: u64) -> Result<Self, Rejection> {
        let segment = &heap[id];
        let offset = address - segment.address;
        let extent = if segment.is_expandable() { segment.size } else { segment.backed() };
        let outside = Rejection::OutOfSegment { operand, size: Some(size) };
        let (device, room) = device_address(heap, id, address).zip(extent.checked_sub(offset)).ok_or(outside)?;
        Ok(Self {
            operand,
            address,
            device,
            size,
            life: PointerLife::Live,
            block: None,
            segment: segment.number,
            offset,
            room,
        })
    }

    pub fn aligned(self) -> Result<Self, Rejection> {
        if self.device.is_multiple_of(FLOAT) {
            Ok(self)
        } else {
            Err(Rejection::Misaligned { operand: self.operand, offset: self.offset })
        }
    }

    pub fn check_range(&self, heap: &mut Heap, size: u64) -> Result<(), Rejection> {
        if size > self.room || self.blocks(heap, size).into_iter().any(|block| heap[block].state == State::Unmapped) {
            return Err(Rejection::OutOfSegment { operand: self.operand, size: Some(size) });
        }
        Ok(())
    }

    /// The blocks that its first `size` bytes lie in.
    pub fn blocks(&self, heap: &mut Heap, size: u64) -> Vec<BlockId> {
        let Some(first) = self.block.or_else(|| heap.block_at(self.address)) else { return Vec::new() };
        heap.chain_from(first).take_while(|&block| heap[block].address < self.address + size).collect()
    }

    /// Its first `size` bytes, on the device.
    pub fn range(&self, size: u64) -> Range<u64> {
        self.device..self.device + size
    }

    pub fn span(&self, bytes: Range<u64>) -> Span {
        Span { segment: self.segment, offset: self.offset + bytes.start, size: bytes.end - bytes.start }
    }
}
