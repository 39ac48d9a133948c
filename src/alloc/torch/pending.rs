//! Frees that wait for other streams.

use std::collections::{BTreeMap, VecDeque};

use crate::alloc::AllocContext;
use crate::base::FastMap;
use crate::device::{SimDevice, StreamWork};
use crate::heap::{BlockId, Heap, NewIds};
use crate::workload::Stream;

#[derive(Clone, Default)]
pub struct PendingFrees {
    /// The other streams that each live block was recorded on.
    users: FastMap<BlockId, Vec<Stream>>,
    /// Each stream's events, oldest first.
    events: BTreeMap<Stream, VecDeque<(StreamWork, BlockId)>>,
    /// How many events each pending block still waits for.
    waiting: BTreeMap<BlockId, usize>,
    /// The device's count of synchronisations at the last poll. Until that changes, no event finishes.
    polled_at: u64,
}

impl PendingFrees {
    pub fn add_user(&mut self, block: BlockId, stream: Stream) {
        let users = self.users.entry(block).or_default();
        if !users.contains(&stream) {
            users.push(stream);
        }
    }

    /// At a free, records an event on each stream that used the block. Returns how many there are.
    #[inline]
    pub fn record_events(&mut self, block: BlockId, ctx: &mut AllocContext) -> usize {
        if self.users.is_empty() {
            return 0;
        }
        let Some(users) = self.users.remove(&block) else { return 0 };
        for &stream in &users {
            self.events.entry(stream).or_default().push_back((ctx.queue(stream), block));
        }
        self.waiting.insert(block, users.len());
        users.len()
    }

    /// A trace does not say which stream a block waits for. A later event or a flush ends the wait.
    pub fn hold(&mut self, block: BlockId) {
        self.waiting.insert(block, 1);
    }

    #[inline]
    pub fn forget(&mut self, block: BlockId) {
        if !self.waiting.is_empty() {
            self.waiting.remove(&block);
        }
    }

    pub fn renumber(&mut self, ids: &NewIds) {
        self.users = self.users.drain().map(|(block, streams)| (ids.of(block), streams)).collect();
        self.waiting = self.waiting.iter().map(|(&block, &events)| (ids.of(block), events)).collect();
        for (_, block) in self.events.values_mut().flatten() {
            *block = ids.of(*block);
        }
    }

    pub fn footprint(&self) -> usize {
        64 * (self.users.len() + self.waiting.len())
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// The blocks whose events have all finished.
    pub fn poll(&mut self, device: &SimDevice) -> Vec<BlockId> {
        let mut finished = Vec::new();
        if std::mem::replace(&mut self.polled_at, device.synchronized()) == self.polled_at {
            return finished;
        }
        self.events.retain(|_, queue| {
            while let Some((_, block)) = queue.pop_front_if(|(event, _)| device.order().is_finished(*event)) {
                let left = self.waiting.get_mut(&block).expect("a block with an event is waiting");
                *left -= 1;
                if *left == 0 {
                    self.waiting.remove(&block);
                    finished.push(block);
                }
            }
            !queue.is_empty()
        });
        finished
    }

    /// Waits for the events of some blocks, and returns those blocks.
    pub fn wait_for(&mut self, heap: &Heap, is_chosen: impl Fn(BlockId) -> bool) -> Vec<BlockId> {
        for queue in self.events.values_mut() {
            queue.retain(|&(_, block)| !is_chosen(block));
        }
        lowest_first(heap, self.waiting.extract_if(.., |&block, _| is_chosen(block)).map(|(block, _)| block))
    }

    /// Waits for every event, and returns every pending block.
    pub fn wait(&mut self, heap: &Heap, device: &mut SimDevice) -> Vec<BlockId> {
        for stream in std::mem::take(&mut self.events).into_keys() {
            device.synchronize(stream);
        }
        lowest_first(heap, std::mem::take(&mut self.waiting).into_keys())
    }
}

/// The order of ids means nothing, and must not show in a step's events.
fn lowest_first(heap: &Heap, blocks: impl Iterator<Item = BlockId>) -> Vec<BlockId> {
    let mut blocks: Vec<BlockId> = blocks.collect();
    blocks.sort_unstable_by_key(|&block| heap[block].address);
    blocks
}
