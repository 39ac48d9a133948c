//! A heap at rest, in a fraction of the memory, so that a long run can keep many.
//!
//! Blocks are listed in address order, which gives their addresses, links and segments. A live buffer is known from its block.
//! Every id stays as it was, since policies hold some.

use super::buffers::Buffers;
use super::rows::{RowWriter, Rows};
use super::{BinId, Block, BlockId, BlockOrder, Buffer, Entry, Heap, Life, Origin, SizeIndex, State, Tenant};
use crate::workload::{Birth, BufferId, StackId, Stream};

pub struct PackedHeap {
    /// With no blocks, buffers or bins.
    rest: Heap,
    block_slots: usize,
    buffer_slots: usize,
    blocks: Rows<7>,
    /// Those that are not live in a block.
    other_buffers: Rows<7>,
    /// The entries of each, largest first.
    bins: Vec<Rows<3>>,
}

/// The small fields of a block.
#[derive(Clone, Copy)]
struct Labels {
    state: State,
    origin: Origin,
    has_tenant: bool,
    /// Whether its tenant's name still stands for it.
    is_named: bool,
    stream: Stream,
}

impl Labels {
    #[inline]
    fn bits(self) -> u64 {
        self.state as u64
            | (self.origin as u64) << 3
            | u64::from(self.has_tenant) << 5
            | u64::from(self.is_named) << 6
            | u64::from(self.stream.0) << 7
    }

    #[inline]
    fn from_bits(bits: u64) -> Self {
        Self {
            state: State::ALL[bits as usize & 7],
            origin: Origin::ALL[bits as usize >> 3 & 3],
            has_tenant: bits & 1 << 5 != 0,
            is_named: bits & 1 << 6 != 0,
            stream: Stream((bits >> 7) as u16),
        }
    }
}

/// What a tenant's name stands for while it is live.
#[inline]
fn live_buffer(tenant: Tenant, block: BlockId, address: u64) -> Buffer {
    let Tenant { born, requested, .. } = tenant;
    Buffer { life: Life::Live, born, block: Some(block), address: Some(address), requested }
}

impl Heap {
    pub fn pack(&self) -> PackedHeap {
        let table = &self.buffers.table;
        let mut is_in_block = vec![false; table.len()];
        let mut blocks = RowWriter::new();
        for (id, block) in BlockOrder::of(self).chart(self).blocks() {
            let Block { state, origin, stream, .. } = *block;
            let mut labels = Labels { state, origin, has_tenant: false, is_named: false, stream };
            let [mut buffer, mut born, mut requested, mut stack] = [0; 4];
            if let Some(tenant) = block.tenant {
                labels.has_tenant = true;
                labels.is_named = table[tenant.buffer.index()] == live_buffer(tenant, id, block.address);
                is_in_block[tenant.buffer.index()] |= labels.is_named;
                buffer = tenant.buffer.index() as u64;
                born = tenant.born.position() as u64;
                requested = tenant.requested;
                stack = tenant.stack.index() as u64;
            }
            blocks.push([id.index() as u64, block.size, labels.bits(), buffer, born, requested, stack]);
        }

        let mut other_buffers = RowWriter::new();
        let mut previous = 0;
        for (index, buffer) in table.iter().enumerate().filter(|&(index, _)| !is_in_block[index]) {
            other_buffers.push([
                (index - previous) as u64,
                buffer.life as u64,
                buffer.born.position() as u64,
                buffer.block.map_or(0, |block| block.index() as u64 + 1),
                buffer.address.is_some().into(),
                buffer.address.unwrap_or(0),
                buffer.requested,
            ]);
            previous = index;
        }

        let pack_bin = |bin: &SizeIndex| {
            let mut rows = RowWriter::new();
            bin.largest_first().for_each(|entry| rows.push([entry.size, entry.tie, entry.block.index() as u64]));
            rows.finish()
        };
        PackedHeap {
            rest: self.without_tables(),
            block_slots: self.blocks.len(),
            buffer_slots: table.len(),
            blocks: blocks.finish(),
            other_buffers: other_buffers.finish(),
            bins: self.bins.iter().map(pack_bin).collect(),
        }
    }

    fn without_tables(&self) -> Self {
        Self {
            blocks: Vec::new(),
            bins: Vec::new(),
            buffers: Buffers { table: Vec::new(), blockless: self.buffers.blockless.clone(), ..self.buffers },
            spare_blocks: self.spare_blocks.clone(),
            segments: self.segments.clone(),
            spare_segments: self.spare_segments.clone(),
            by_address: self.by_address.clone(),
            tournament: self.tournament.clone(),
            idle: self.idle.clone(),
            unmapped: self.unmapped.clone(),
            longest_openings: self.longest_openings.clone(),
            filed_by_address: self.filed_by_address.clone(),
            ..*self
        }
    }
}

impl PackedHeap {
    /// It writes over the tables of `old`, which is much quicker than getting new ones from the system.
    pub fn unpack(&self, old: Heap) -> Heap {
        let mut heap = self.rest.clone();
        heap.blocks = old.blocks;
        heap.blocks.resize(self.block_slots, Block::SPARE);
        heap.buffers.table = old.buffers.table;
        heap.buffers.table.resize(self.buffer_slots, Buffer::default());
        for spare in &heap.spare_blocks {
            heap.blocks[spare.index()] = Block::SPARE;
        }
        self.unpack_blocks(&mut heap.blocks, &mut heap.buffers.table);
        self.unpack_other_buffers(&mut heap.buffers.table);
        heap.bins = self.unpack_bins(&mut heap.blocks);
        heap
    }

    fn unpack_blocks(&self, blocks: &mut [Block], buffers: &mut [Buffer]) {
        let mut segments = self.rest.segments();
        let mut segment = Block::SPARE.segment;
        let mut address = 0;
        let mut prev: Option<BlockId> = None;
        self.blocks.for_each(|[id, size, labels, buffer, born, requested, stack]| {
            let id = BlockId::new(id as usize);
            if let Some(prev) = prev {
                blocks[prev.index()].next = Some(id);
            } else {
                segment = segments.next().expect("every block is in a segment");
                address = self.rest[segment].address;
            }
            let Labels { state, origin, has_tenant, is_named, stream } = Labels::from_bits(labels);
            let tenant = Tenant {
                buffer: BufferId::new(buffer as usize),
                born: Birth::before(born as usize),
                requested,
                stack: StackId::new(stack as usize),
            };
            if is_named {
                buffers[tenant.buffer.index()] = live_buffer(tenant, id, address);
            }
            let tenant = has_tenant.then_some(tenant);
            blocks[id.index()] = Block { address, size, segment, prev, state, origin, stream, tenant, ..Block::SPARE };
            address += size;
            prev = Some(id).filter(|&id| id != self.rest[segment].last);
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
        for (index, rows) in self.bins.iter().enumerate() {
            entries.clear();
            rows.for_each(|[size, tie, block]| {
                entries.push(Entry { size, tie, block: BlockId::new(block as usize) });
                blocks[block as usize].bin = Some(BinId::new(index));
                blocks[block as usize].tie = tie;
            });
            bins.push(SizeIndex::from_largest_first(&entries));
        }
        bins
    }

    /// Roughly the host memory that it takes.
    pub fn footprint(&self) -> usize {
        self.rest.footprint()
            + self.blocks.footprint()
            + self.other_buffers.footprint()
            + self.bins.iter().map(Rows::footprint).sum::<usize>()
    }
}
