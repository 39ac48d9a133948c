//! Consecutive blocks of a packed heap. Their order gives their addresses, links and segments.

use super::rows::{PackedRows, RowWriter};
use super::{AllocationInfo, BinEntry, BinId, Block, BlockId, BlockOrigin, Heap, SegmentId, State};
use crate::workload::{Birth, BufferId, StackId, Stream};

pub(super) struct PackedChunk {
    /// Size, state, origin and stream.
    blocks: PackedRows<4>,
    /// The distance in blocks from the last allocation, then buffer, birth, slack, stack, and whether the block is its home.
    allocations: PackedRows<6>,
    /// The distance from the last binned block, then bin, place among all entries, whether the tie is its address, or else the tie.
    binned: PackedRows<5>,
}

impl PackedChunk {
    /// So many stay in the processor's cache while one table after another is unpacked onto them.
    pub const MAX_BLOCKS: usize = 4096;

    /// `places` has, by block, where its entry stands among those of all bins.
    pub fn of<'a>(heap: &Heap, chunk: impl Iterator<Item = (BlockId, &'a Block)>, places: &[u32]) -> Self {
        let mut blocks = RowWriter::new();
        let mut allocations = RowWriter::new();
        let mut binned = RowWriter::new();
        let mut last_allocation = 0;
        let mut last_binned = 0;
        for (index, (id, block)) in (0..).zip(chunk) {
            blocks.push([block.size, block.state as u64, block.origin as u64, block.stream.0.into()]);
            if let Some(allocation) = block.allocation {
                // While a block is pending, its name may stand for nothing, or for a newer buffer.
                let is_home = heap.buffers.placed[allocation.buffer.index()] == Some(id);
                allocations.push([
                    index - last_allocation,
                    allocation.buffer.index() as u64,
                    allocation.born.position() as u64,
                    block.size.wrapping_sub(allocation.requested),
                    allocation.stack.index() as u64,
                    is_home.into(),
                ]);
                last_allocation = index;
            }
            if let Some(bin) = block.bin {
                // Most policies break ties by address, which need not be kept twice.
                let is_address = block.tie == block.address;
                let tie = if is_address { 0 } else { block.tie };
                binned.push([
                    index - last_binned,
                    bin.index() as u64,
                    places[id.index()].into(),
                    is_address.into(),
                    tie,
                ]);
                last_binned = index;
            }
        }
        Self { blocks: blocks.finish(), allocations: allocations.finish(), binned: binned.finish() }
    }

    /// Goes on from the last of `blocks`. `segments` are those of `heap` that have yet to be begun.
    pub fn unpack_blocks(&self, blocks: &mut Vec<Block>, heap: &Heap, segments: &mut impl Iterator<Item = SegmentId>) {
        let before = blocks.last().unwrap_or(&Block::SPARE);
        let mut prev = before.next.map(|next| BlockId::new(next.index() - 1));
        let mut segment = before.segment;
        let mut address = before.end();
        let mut last = prev.map(|_| heap[segment].last);
        self.blocks.for_each(|[size, state, origin, stream]| {
            if prev.is_none() {
                segment = segments.next().expect("every block is in a segment");
                address = heap[segment].address;
                last = Some(heap[segment].last);
            }
            let id = BlockId::new(blocks.len());
            let next = (Some(id) != last).then(|| BlockId::new(id.index() + 1));
            let state = State::ALL[state as usize];
            let origin = BlockOrigin::ALL[origin as usize];
            let stream = Stream(stream as u16);
            blocks.push(Block { address, size, segment, prev, next, state, origin, stream, ..Block::SPARE });
            address += size;
            prev = next.and(Some(id));
        });
    }

    /// `first` is the index of its own first block, here and below.
    pub fn unpack_allocations(&self, first: usize, blocks: &mut [Block], placed: &mut [Option<BlockId>]) {
        let mut index = first;
        self.allocations.for_each(|[gap, buffer, born, slack, stack, is_home]| {
            index += gap as usize;
            let block = &mut blocks[index];
            let allocation = AllocationInfo {
                buffer: BufferId::new(buffer as usize),
                born: Birth::before(born as usize),
                requested: block.size.wrapping_sub(slack),
                stack: StackId::new(stack as usize),
            };
            block.allocation = Some(allocation);
            if is_home != 0 {
                placed[buffer as usize] = Some(BlockId::new(index));
            }
        });
    }

    pub fn unpack_binned(&self, first: usize, blocks: &mut [Block], entries: &mut [BinEntry]) {
        let mut index = first;
        self.binned.for_each(|[gap, bin, place, is_address, tie]| {
            index += gap as usize;
            let block = &mut blocks[index];
            block.bin = Some(BinId::new(bin as usize));
            block.tie = if is_address != 0 { block.address } else { tie };
            entries[place as usize] = BinEntry { size: block.size, tie: block.tie, block: BlockId::new(index) };
        });
    }

    pub fn footprint(&self) -> usize {
        self.blocks.footprint() + self.allocations.footprint() + self.binned.footprint()
    }
}
