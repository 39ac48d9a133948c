//! A heap at rest, in a fraction of the memory, so that a long run can keep many.
//!
//! Blocks are listed in address order, which gives their addresses, links and segments. Each takes its place in that list as
//! its id. So unpacking writes memory from end to end, and a walk along a chain then reads it so, in place of missing the
//! cache at every block.

use std::collections::BTreeMap;

use super::buffers::Buffers;
use super::rows::{RowWriter, Rows};
use super::{BinId, Block, BlockId, BlockOrder, Buffer, Entry, Heap, Life, Origin, SizeIndex, State, Tenant};
use crate::workload::{Birth, BufferId, StackId, Stream};

pub struct PackedHeap {
    /// With no blocks, buffers or bins.
    rest: Heap,
    buffer_slots: usize,
    blocks: Rows<4>,
    /// In the order of their blocks. A live buffer is known from its row here.
    tenants: Rows<6>,
    /// Those that are not live in a block.
    other_buffers: Rows<7>,
    /// The entries of each, largest first.
    bins: Vec<Rows<3>>,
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

/// What a tenant's name stands for while it is live.
#[inline]
fn live_buffer(tenant: Tenant, block: BlockId, address: u64) -> Buffer {
    let Tenant { born, requested, .. } = tenant;
    Buffer { life: Life::Live, born, block: Some(block), address: Some(address), requested }
}

impl Heap {
    /// Whatever holds a block's id must change it for the new one, to go with the heap that is unpacked.
    pub fn pack(&self) -> (PackedHeap, NewIds) {
        let table = &self.buffers.table;
        let mut ids = NewIds(vec![None; self.blocks.len()]);
        let mut is_in_block = vec![false; table.len()];
        let mut blocks = RowWriter::new();
        let mut tenants = RowWriter::new();
        let mut previous = 0;
        for (index, (id, block)) in BlockOrder::of(self).chart(self).blocks().enumerate() {
            ids.0[id.index()] = Some(BlockId::new(index));
            blocks.push([block.size, block.state as u64, block.origin as u64, block.stream.0.into()]);
            let Some(tenant) = block.tenant else { continue };
            // While a block is pending, its name may stand for nothing, or for a newer buffer.
            let is_named = table[tenant.buffer.index()] == live_buffer(tenant, id, block.address);
            is_in_block[tenant.buffer.index()] |= is_named;
            tenants.push([
                (index - previous) as u64,
                tenant.buffer.index() as u64,
                tenant.born.position() as u64,
                block.size.wrapping_sub(tenant.requested),
                tenant.stack.index() as u64,
                is_named.into(),
            ]);
            previous = index;
        }
        let packed = PackedHeap {
            rest: self.without_tables(&ids),
            buffer_slots: table.len(),
            blocks: blocks.finish(),
            tenants: tenants.finish(),
            other_buffers: self.pack_other_buffers(&is_in_block, &ids),
            bins: self.bins.iter().map(|bin| self.pack_bin(bin, &ids)).collect(),
        };
        (packed, ids)
    }

    fn pack_other_buffers(&self, is_in_block: &[bool], ids: &NewIds) -> Rows<7> {
        let mut rows = RowWriter::new();
        let mut previous = 0;
        for (index, buffer) in self.buffers.table.iter().enumerate().filter(|&(index, _)| !is_in_block[index]) {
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

    fn pack_bin(&self, bin: &SizeIndex, ids: &NewIds) -> Rows<3> {
        let mut rows = RowWriter::new();
        bin.largest_first().for_each(|Entry { tie, block, .. }| {
            // Most policies break ties by address, which need not be kept twice.
            let is_address = tie == self[block].address;
            rows.push([ids.of(block).index() as u64, is_address.into(), if is_address { 0 } else { tie }]);
        });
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
            buffers: Buffers { table: Vec::new(), blockless: self.buffers.blockless.clone(), ..self.buffers },
            segments,
            spare_segments: self.spare_segments.clone(),
            by_address: self.by_address.clone(),
            tournament: self.tournament.clone(),
            idle: self.idle.clone(),
            unmapped: ids.in_map(&self.unmapped),
            longest_openings: self.longest_openings.clone(),
            filed_by_address: self.filed_by_address.as_ref().map(|index| ids.in_map(index)),
            ..*self
        }
    }
}

impl PackedHeap {
    /// It writes over the tables of `old`, which is much quicker than getting new ones from the system.
    pub fn unpack(&self, old: Heap) -> Heap {
        let mut heap = self.rest.clone();
        heap.blocks = old.blocks;
        heap.buffers.table = old.buffers.table;
        heap.buffers.table.resize(self.buffer_slots, Buffer::default());
        self.unpack_blocks(&mut heap.blocks);
        self.unpack_tenants(&mut heap.blocks, &mut heap.buffers.table);
        self.unpack_other_buffers(&mut heap.buffers.table);
        heap.bins = self.unpack_bins(&mut heap.blocks);
        heap
    }

    fn unpack_blocks(&self, blocks: &mut Vec<Block>) {
        blocks.clear();
        let mut segments = self.rest.segments();
        let mut segment = Block::SPARE.segment;
        let mut address = 0;
        let mut prev = None;
        self.blocks.for_each(|[size, state, origin, stream]| {
            let id = BlockId::new(blocks.len());
            if prev.is_none() {
                segment = segments.next().expect("every block is in a segment");
                address = self.rest[segment].address;
            }
            let next = (id != self.rest[segment].last).then(|| BlockId::new(id.index() + 1));
            let state = State::ALL[state as usize];
            let origin = Origin::ALL[origin as usize];
            let stream = Stream(stream as u16);
            blocks.push(Block { address, size, segment, prev, next, state, origin, stream, ..Block::SPARE });
            address += size;
            prev = next.and(Some(id));
        });
    }

    fn unpack_tenants(&self, blocks: &mut [Block], buffers: &mut [Buffer]) {
        let mut index = 0;
        self.tenants.for_each(|[gap, buffer, born, slack, stack, is_named]| {
            index += gap as usize;
            let block = &mut blocks[index];
            let tenant = Tenant {
                buffer: BufferId::new(buffer as usize),
                born: Birth::before(born as usize),
                requested: block.size.wrapping_sub(slack),
                stack: StackId::new(stack as usize),
            };
            block.tenant = Some(tenant);
            if is_named != 0 {
                buffers[tenant.buffer.index()] = live_buffer(tenant, BlockId::new(index), block.address);
            }
        });
    }

    fn unpack_other_buffers(&self, buffers: &mut [Buffer]) {
        let mut index = 0;
        self.other_buffers.for_each(|[gap, life, born, block, has_address, address, requested]| {
            index += gap as usize;
            buffers[index] = Buffer {
                life: Life::ALL[life as usize],
                born: Birth::before(born as usize),
                block: (block as usize).checked_sub(1).map(BlockId::new),
                address: (has_address != 0).then_some(address),
                requested,
            };
        });
    }

    fn unpack_bins(&self, blocks: &mut [Block]) -> Vec<SizeIndex> {
        let mut bins = Vec::with_capacity(self.bins.len());
        let mut entries = Vec::new();
        for (bin, rows) in self.bins.iter().enumerate() {
            entries.clear();
            rows.for_each(|[index, is_address, tie]| {
                let block = &mut blocks[index as usize];
                block.bin = Some(BinId::new(bin));
                block.tie = if is_address != 0 { block.address } else { tie };
                entries.push(Entry { size: block.size, tie: block.tie, block: BlockId::new(index as usize) });
            });
            bins.push(SizeIndex::from_largest_first(&entries));
        }
        bins
    }

    /// Roughly the host memory that it takes.
    pub fn footprint(&self) -> usize {
        self.rest.footprint()
            + self.blocks.footprint()
            + self.tenants.footprint()
            + self.other_buffers.footprint()
            + self.bins.iter().map(Rows::footprint).sum::<usize>()
    }
}
