//! The heap's invariants, checked from scratch.

use super::{BlockId, BlockOrigin, BufferState, Heap, SegmentId, Span, State};

macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}

impl Heap {
    /// Walks everything. `is_searched` says which free blocks the policy must be able to find.
    /// `must_merge` says which two free neighbours may not stay apart.
    pub fn verify(
        &self,
        is_searched: impl Fn(BlockId) -> bool,
        must_merge: impl Fn(Span, Span) -> bool,
    ) -> Result<(), String> {
        let mut end = 0;
        for segment in self.segments() {
            // A plan's offsets are not addresses.
            if self[segment].address != 0 {
                require!(self[segment].address >= end, "segment #{} overlaps the one below it", self[segment].number);
                end = self[segment].end();
            }
            self.verify_chain(segment, &must_merge)?;
        }
        let mut binned = 0;
        let mut requested = 0;
        for id in self.blocks() {
            let block = &self[id];
            let span = self.span(id);
            let belongs = block.state == State::Free && is_searched(id);
            require!(block.bin.is_some() == belongs, "{span:?} is wrongly in or out of the bins");
            if let Some(bin) = block.bin {
                let found = self.bin(bin).at_least(block.size, block.tie);
                require!(found.is_some_and(|entry| entry.block == id), "{span:?} is missing from its bin");
                binned += 1;
            }
            if let Some(allocation) = block.allocation {
                require!(
                    block.state.is_busy() && allocation.requested <= block.size,
                    "{span:?} cannot hold its buffer"
                );
                let buffer = self.buffer(allocation.buffer);
                let is_named =
                    buffer.life == BufferState::Live && (buffer.block == Some(id) || block.origin == BlockOrigin::Page);
                require!(is_named == (block.state == State::Used), "{span:?} and its buffer disagree");
                requested += allocation.requested;
            }
        }
        require!(binned == self.bins.iter().map(|bin| bin.count()).sum::<usize>(), "a bin holds a block that is gone");
        let idle: u64 = self.idle.iter().map(|&segment| self[segment].size).sum();
        require!(idle == self.idle_bytes, "the total of idle bytes is wrong");
        require!(requested == self.requested_bytes(), "the total of requested bytes is wrong");
        for state in State::ALL {
            let sizes = self.blocks().filter(|&block| self[block].state == state).map(|block| self[block].size);
            let (count, bytes) = sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size));
            require!(
                (count, bytes) == (self.count(state), self.bytes(state)),
                "the totals of {state:?} blocks are wrong"
            );
        }
        Ok(())
    }

    fn verify_chain(&self, id: SegmentId, must_merge: impl Fn(Span, Span) -> bool) -> Result<(), String> {
        let segment = &self[id];
        let number = segment.number;
        let mut address = segment.address;
        let mut prev = None;
        let mut free = 0;
        for block_id in self.chain(id) {
            let block = &self[block_id];
            require!(block.address == address && block.segment == id, "the blocks of segment #{number} do not tile it");
            require!(block.prev == prev, "a link in segment #{number} is broken");
            let free_before = prev.filter(|&prev| block.state == State::Free && self[prev].state == State::Free);
            let is_unmerged = free_before.is_some_and(|prev| must_merge(self.span(prev), self.span(block_id)));
            require!(!is_unmerged, "two free blocks of segment #{number} are not merged");
            free += if block.state == State::Free { block.size } else { 0 };
            address = block.end();
            prev = Some(block_id);
        }
        require!(address == segment.end() && prev == Some(segment.last), "the chain of segment #{number} ends early");
        let is_idle = segment.first == segment.last && self[segment.first].bin.is_some();
        require!(segment.idle_slot.is_some() == is_idle, "segment #{number} is wrongly counted as idle or not");
        require!(free == segment.free, "the free bytes of segment #{number} are miscounted");
        Ok(())
    }
}
