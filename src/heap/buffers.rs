//! Which buffer lives in which block.

use std::hint::black_box;

use super::{BlockId, Buffer, Heap, Life, Origin, State, Tenant};
use crate::workload::{Birth, BufferId, Request};

#[derive(Clone, Default)]
pub(super) struct Buffers {
    pub table: Vec<Buffer>,
    /// Live buffers with no block. A reset has to end them too, and cannot find them in a chain.
    pub blockless: Vec<BufferId>,
    pub requested: u64,
}

impl Buffers {
    pub(super) fn footprint(&self) -> usize {
        size_of_val(&*self.table) + size_of_val(&*self.blockless)
    }

    #[inline]
    fn slot(&mut self, id: BufferId) -> &mut Buffer {
        if id.index() >= self.table.len() {
            self.table.resize(id.index() + 1, Buffer::default());
        }
        &mut self.table[id.index()]
    }
}

impl Heap {
    #[inline]
    pub fn buffer(&self, id: BufferId) -> Buffer {
        self.buffers.table.get(id.index()).copied().unwrap_or_default()
    }

    /// Brings these buffers' blocks and their neighbours into the cache. In a large heap a free waits for three misses in a
    /// row, and here those of many buffers overlap.
    pub fn warm(&self, buffers: impl Iterator<Item = BufferId>) {
        let blocks: Vec<BlockId> = buffers.filter_map(|buffer| self.buffer(buffer).block).collect();
        let links: Vec<[BlockId; 2]> =
            blocks.iter().map(|&id| [self[id].prev.unwrap_or(id), self[id].next.unwrap_or(id)]).collect();
        for &id in blocks.iter().chain(links.as_flattened()) {
            black_box((self[id].address, self[id].state, self[id].tenant.is_some()));
        }
    }

    /// The bytes that the buffers in busy blocks asked for.
    #[inline]
    pub fn requested_bytes(&self) -> u64 {
        self.buffers.requested
    }

    /// Makes a buffer live, in a free block that is in no bin. A buffer of no bytes may have no block.
    #[inline(always)]
    pub fn place(&mut self, request: &Request, born: Birth, block: Option<BlockId>) {
        let Request { buffer, size: requested, stack, stream, .. } = *request;
        let address = block.map(|block| self[block].address);
        *self.buffers.slot(buffer) = Buffer { life: Life::Live, born, block, address, requested };
        let Some(id) = block else { return self.buffers.blockless.push(buffer) };
        self.set_state(id, State::Used);
        let block = &mut self.blocks[id.index()];
        block.tenant = Some(Tenant { buffer, born, requested, stack });
        block.stream = stream;
        block.origin = Origin::Ordinary;
        self.buffers.requested += requested;
    }

    /// Notes that a request got no memory. Its name now stands for a null pointer.
    pub fn leave_unplaced(&mut self, request: &Request, born: Birth) {
        *self.buffers.slot(request.buffer) = Buffer { born, requested: request.size, ..Buffer::default() };
    }

    /// Ends a name. Its block stays busy until the policy vacates it.
    #[inline]
    pub fn retire(&mut self, buffer: BufferId) {
        self.buffers.slot(buffer).life = Life::Freed;
    }

    pub fn retire_blockless(&mut self) {
        for id in self.buffers.blockless.drain(..) {
            let buffer = &mut self.buffers.table[id.index()];
            if buffer.life == Life::Live && buffer.block.is_none() {
                buffer.life = Life::Freed;
            }
        }
    }

    /// Takes the buffer out of a block, which goes into `state`.
    #[inline(always)]
    pub fn vacate(&mut self, block: BlockId, state: State) {
        self.evict(block);
        self.set_state(block, state);
    }

    #[inline]
    pub(super) fn evict(&mut self, block: BlockId) {
        let Some(tenant) = self.blocks[block.index()].tenant.take() else { return };
        self.buffers.requested -= tenant.requested;
        // While the block was pending, the name may have gone to a new buffer.
        let buffer = &mut self.buffers.table[tenant.buffer.index()];
        if buffer.block == Some(block) {
            buffer.block = None;
            buffer.life = Life::Freed;
        }
    }
}
