//! A heap at rest, in a fraction of the memory, so that a long run can keep many.
//!
//! Blocks are listed in address order, and each takes its place in that list as its id. So unpacking writes memory from end to
//! end, and a walk along a chain then reads it that way, where it would otherwise miss the cache at every block.

use std::collections::BTreeMap;

use super::buffers::Buffers;
use super::chunk::PackedChunk;
use super::rows::{PackedRows, RowWriter};
use super::{BinEntry, BlockId, BlockOrder, Buffer, BufferState, Heap, SizeIndex};
use crate::workload::Birth;

pub struct PackedHeap {
    /// With no blocks, buffers or bins.
    rest: Heap,
    chunks: Vec<PackedChunk>,
    buffer_slots: usize,
    unplaced: PackedRows<7>,
    /// How many entries each bin has.
    bin_counts: Vec<usize>,
}

/// The id that each block has in a packed heap, by the one that it had.
pub struct NewIds(Vec<Option<BlockId>>);

impl NewIds {
    /// Nothing, if there was no longer such a block.
    pub fn get(&self, old: BlockId) -> Option<BlockId> {
        *self.0.get(old.index())?
    }

    #[inline]
    pub fn of(&self, old: BlockId) -> BlockId {
        self.0[old.index()].expect("the block is in a chain")
    }

    pub fn in_map(&self, by_address: &BTreeMap<u64, BlockId>) -> BTreeMap<u64, BlockId> {
        by_address.iter().map(|(&address, &block)| (address, self.of(block))).collect()
    }
}

impl Heap {
    /// Whatever holds a block's id must change it for the new one, to go with the heap that is unpacked.
    pub fn pack(&self) -> (PackedHeap, NewIds) {
        let order = BlockOrder::of(self);
        let sorted_blocks = order.sorted_blocks(self);
        let mut ids = NewIds(vec![None; self.blocks.len()]);
        for (index, id) in sorted_blocks.ids().iter().enumerate() {
            ids.0[id.index()] = Some(BlockId::new(index));
        }
        // With each entry's place kept, unpacking has no need to sort the bins.
        let mut places = vec![0; self.blocks.len()];
        for (place, entry) in (0..).zip(self.bins.iter().flat_map(SizeIndex::largest_first)) {
            places[entry.block.index()] = place;
        }
        let pack_chunk = |blocks| PackedChunk::of(self, sorted_blocks.fetch(blocks), &places);
        let packed = PackedHeap {
            rest: self.without_tables(&ids),
            chunks: sorted_blocks.ids().chunks(PackedChunk::MAX_BLOCKS).map(pack_chunk).collect(),
            buffer_slots: self.buffers.placed.len(),
            unplaced: self.pack_homeless(&ids),
            bin_counts: self.bins.iter().map(SizeIndex::count).collect(),
        };
        (packed, ids)
    }

    fn pack_homeless(&self, ids: &NewIds) -> PackedRows<7> {
        let mut rows = RowWriter::new();
        let mut previous = 0;
        for (index, _) in self.buffers.placed.iter().enumerate().filter(|(_, home)| home.is_none()) {
            let buffer = &self.buffers.unplaced[index];
            rows.push([
                (index - previous) as u64,
                buffer.life as u64,
                buffer.born.position() as u64,
                buffer.block.map_or(0, |block| ids.of(block).index() as u64 + 1),
                buffer.address.is_some().into(),
                buffer.address.unwrap_or(0),
                buffer.requested,
            ]);
            previous = index;
        }
        rows.finish()
    }

    fn without_tables(&self, ids: &NewIds) -> Self {
        let mut segments = self.segments.clone();
        for id in self.segments() {
            segments[id.index()].first = ids.of(self[id].first);
            segments[id.index()].last = ids.of(self[id].last);
        }
        Self {
            blocks: Vec::new(),
            spare_blocks: Vec::new(),
            bins: Vec::new(),
            buffers: Buffers {
                placed: Vec::new(),
                unplaced: Vec::new(),
                blockless: self.buffers.blockless.clone(),
                ..self.buffers
            },
            segments,
            spare_segments: self.spare_segments.clone(),
            by_address: self.by_address.clone(),
            max_tree: self.max_tree.clone(),
            idle: self.idle.clone(),
            unmapped: ids.in_map(&self.unmapped),
            longest_ranges: self.longest_ranges.clone(),
            binned_by_address: self.binned_by_address.as_ref().map(|index| ids.in_map(index)),
            ..*self
        }
    }
}

impl PackedHeap {
    /// It writes over the tables of `old`, which is much quicker than getting new ones from the system.
    pub fn unpack(&self, old: Heap) -> Heap {
        let mut blocks = old.blocks;
        blocks.clear();
        let Buffers { mut placed, mut unplaced, .. } = old.buffers;
        placed.clear();
        placed.resize(self.buffer_slots, None);
        unplaced.resize(self.buffer_slots, Buffer::default());
        let mut entries = vec![BinEntry { size: 0, tie: 0, block: BlockId::new(0) }; self.bin_counts.iter().sum()];
        let mut segments = self.rest.segments();
        for chunk in &self.chunks {
            let first = blocks.len();
            chunk.unpack_blocks(&mut blocks, &self.rest, &mut segments);
            chunk.unpack_allocations(first, &mut blocks, &mut placed);
            chunk.unpack_binned(first, &mut blocks, &mut entries);
        }
        self.unpack_homeless(&mut unplaced);

        let mut heap = self.rest.clone();
        heap.blocks = blocks;
        heap.buffers.placed = placed;
        heap.buffers.unplaced = unplaced;
        let mut entries = &entries[..];
        for &count in &self.bin_counts {
            heap.bins.push(SizeIndex::from_largest_first(&entries[..count]));
            entries = &entries[count..];
        }
        heap
    }

    fn unpack_homeless(&self, buffers: &mut [Buffer]) {
        let mut index = 0;
        self.unplaced.for_each(|[gap, life, born, block, has_address, address, requested]| {
            index += gap as usize;
            buffers[index] = Buffer {
                life: BufferState::ALL[life as usize],
                born: Birth::before(born as usize),
                block: (block as usize).checked_sub(1).map(BlockId::new),
                address: (has_address != 0).then_some(address),
                requested,
            };
        });
    }

    pub fn block_count(&self) -> usize {
        self.rest.block_count()
    }

    /// Roughly the host memory that it takes.
    pub fn footprint(&self) -> usize {
        self.rest.footprint()
            + self.chunks.iter().map(PackedChunk::footprint).sum::<usize>()
            + self.unplaced.footprint()
            + size_of_val(&*self.bin_counts)
    }
}
