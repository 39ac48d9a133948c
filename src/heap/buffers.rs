//! Which buffer lives in which block.

use std::hint::black_box;

use super::{AllocationInfo, Block, BlockId, BlockOrigin, Buffer, BufferState, Heap, State};
use crate::workload::{Birth, BufferId, Request, Stream};

#[derive(Clone, Default)]
pub(super) struct Buffers {
    /// By `BufferId`, its **home**: the block in which it is live. The block's allocation says the rest.
    pub placed: Vec<Option<BlockId>>,
    /// By `BufferId`, a buffer that is freed, pending, unplaced or of no bytes. An entry is out of date while its buffer has a
    /// home, so a checkpoint need not restore it.
    pub unplaced: Vec<Buffer>,
    /// Live buffers with no block. A reset has to end them too, and cannot find them in a chain.
    pub blockless: Vec<BufferId>,
    pub requested: u64,
}

impl Buffers {
    pub(super) fn footprint(&self) -> usize {
        size_of_val(&*self.placed) + size_of_val(&*self.unplaced) + size_of_val(&*self.blockless)
    }

    #[inline]
    fn home(&self, id: BufferId) -> Option<BlockId> {
        *self.placed.get(id.index())?
    }

    #[inline(always)]
    fn set_placed(&mut self, id: BufferId, home: Option<BlockId>) {
        if id.index() >= self.placed.len() {
            self.make_room_for(id);
        }
        self.placed[id.index()] = home;
    }

    /// Nothing takes a buffer off the list when it is freed, so its repeats are dropped now and then.
    fn note_blockless(&mut self, id: BufferId) {
        if self.blockless.len() > 2 * self.placed.len() {
            self.blockless.sort_unstable();
            self.blockless.dedup();
        }
        self.blockless.push(id);
    }

    #[cold]
    fn make_room_for(&mut self, id: BufferId) {
        self.placed.resize(id.index() + 1, None);
        self.unplaced.resize(id.index() + 1, Buffer::default());
    }

    #[inline(always)]
    fn set_unplaced(&mut self, id: BufferId, buffer: Buffer) {
        self.set_placed(id, None);
        self.unplaced[id.index()] = buffer;
    }
}

impl Heap {
    #[inline(always)]
    pub fn buffer(&self, id: BufferId) -> Buffer {
        let Some(home) = self.buffers.home(id) else {
            return self.buffers.unplaced.get(id.index()).copied().unwrap_or_default();
        };
        let Block { address, allocation, .. } = self[home];
        let AllocationInfo { born, requested, .. } = allocation.expect("a home has its allocation");
        Buffer { life: BufferState::Live, born, block: Some(home), address: Some(address), requested }
    }

    /// Brings these buffers' blocks and their neighbours into the cache. In a large heap a free waits for several misses in a
    /// row, and here those of many buffers overlap.
    pub fn warm(&self, buffers: impl Iterator<Item = BufferId>) {
        let blocks: Vec<BlockId> = buffers.filter_map(|buffer| self.buffers.home(buffer)).collect();
        let links: Vec<[BlockId; 2]> =
            blocks.iter().map(|&id| [self[id].prev.unwrap_or(id), self[id].next.unwrap_or(id)]).collect();
        for &id in blocks.iter().chain(links.as_flattened()) {
            black_box((self[id].address, self[id].state, self[id].allocation.is_some()));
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
        let Some(id) = block else {
            self.buffers
                .set_unplaced(buffer, Buffer { life: BufferState::Live, born, block, address: None, requested });
            return self.buffers.note_blockless(buffer);
        };
        self.buffers.set_placed(buffer, block);
        self.set_state(id, State::Used);
        let block = &mut self.blocks[id.index()];
        block.allocation = Some(AllocationInfo { buffer, born, requested, stack });
        block.stream = stream;
        block.origin = BlockOrigin::Ordinary;
        self.buffers.requested += requested;
    }

    /// Makes a block that is in no bin a page of a buffer, which has no block of its own. `requested` is what it fills there.
    pub fn label_page(&mut self, id: BlockId, allocation: AllocationInfo, stream: Stream) {
        self.vacate(id, State::Used);
        let block = &mut self.blocks[id.index()];
        block.allocation = Some(allocation);
        block.stream = stream;
        block.origin = BlockOrigin::Page;
        self.buffers.requested += allocation.requested;
    }

    /// Notes that a request got no memory. Its name now stands for a null pointer.
    pub fn leave_unplaced(&mut self, request: &Request, born: Birth) {
        self.buffers.set_unplaced(request.buffer, Buffer { born, requested: request.size, ..Buffer::default() });
    }

    /// Ends a name. Its block stays busy until the policy vacates it.
    #[inline(always)]
    pub fn retire(&mut self, buffer: BufferId) {
        self.buffers.set_unplaced(buffer, Buffer { life: BufferState::Freed, ..self.buffer(buffer) });
    }

    pub fn retire_blockless(&mut self) {
        for id in self.buffers.blockless.drain(..) {
            let buffer = &mut self.buffers.unplaced[id.index()];
            if buffer.life == BufferState::Live {
                buffer.life = BufferState::Freed;
            }
        }
    }

    /// Takes the buffer out of a block, which goes into `state`.
    #[inline(always)]
    pub fn vacate(&mut self, block: BlockId, state: State) {
        self.evict(block);
        self.set_state(block, state);
    }

    #[inline(always)]
    pub(super) fn evict(&mut self, block: BlockId) {
        let Block { address, allocation, origin, .. } = &mut self.blocks[block.index()];
        let Some(AllocationInfo { buffer, born, requested, .. }) = allocation.take() else { return };
        self.buffers.requested -= requested;
        if *origin == BlockOrigin::Page {
            return;
        }
        let home = &mut self.buffers.placed[buffer.index()];
        let unplaced = &mut self.buffers.unplaced[buffer.index()];
        // While the block was pending, the name may have gone to a new buffer.
        if *home == Some(block) {
            *home = None;
            *unplaced = Buffer { life: BufferState::Freed, born, block: None, address: Some(*address), requested };
        } else if unplaced.block == Some(block) {
            unplaced.block = None;
        }
    }
}
