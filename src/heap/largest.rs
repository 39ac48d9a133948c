//! The largest free block among many bins. With a pair of bins for each of a thousand streams, no step can look at them all.

use super::{BinId, Heap, SizeIndex};

/// With no more bins than this, they are all looked at. Keeping the tree doubles the cost of a step, so an allocator with a bin
/// for each bit length of a size must stay below it.
const FEW_BINS: usize = u64::BITS as usize + 1;

/// A binary tree in which node `n` has the greater of nodes `2n` and `2n + 1`. The second half is the bins. Empty for few bins.
#[derive(Clone, Default)]
pub(super) struct MaxTree(Vec<u64>);

#[inline(always)]
fn largest_of(bin: &SizeIndex) -> u64 {
    bin.largest().map_or(0, |entry| entry.size)
}

impl Heap {
    #[inline]
    pub fn largest_binned(&self) -> u64 {
        match self.max_tree.0.get(1) {
            Some(&largest) => largest,
            None => {
                // A run's history asks at every step. Only a bin that reaches the highest power of two need be opened.
                let levels = self.bins.iter().fold(0, |levels, bin| levels | bin.levels());
                let Some(top) = levels.checked_ilog2() else { return 0 };
                self.bins.iter().filter(|bin| bin.levels() >> top != 0).map(largest_of).max().unwrap_or(0)
            }
        }
    }

    /// Those that have a free block of at least this size.
    pub fn bins_reaching(&self, size: u64) -> Vec<BinId> {
        let nodes = &self.max_tree.0;
        if nodes.is_empty() {
            return self.bins().filter(|bin| largest_of(&self.bins[bin.index()]) >= size).collect();
        }
        let (mut found, mut waiting) = (Vec::new(), vec![1_usize]);
        while let Some(node) = waiting.pop() {
            match node.checked_sub(nodes.len() / 2) {
                _ if nodes[node] < size.max(1) => {}
                Some(bin) => found.push(BinId::new(bin)),
                None => waiting.extend([2 * node, 2 * node + 1]),
            }
        }
        found
    }

    pub fn add_bin(&mut self) -> BinId {
        self.bins.push(SizeIndex::default());
        if self.bins.len() > FEW_BINS.max(self.max_tree.0.len() / 2) {
            self.max_tree.0 = vec![0; 2 * self.bins.len().next_power_of_two()];
            for bin in self.bins() {
                self.update_max_tree(bin);
            }
        }
        BinId::new(self.bins.len() - 1)
    }

    #[inline(always)]
    pub(super) fn note_change_in(&mut self, bin: BinId) {
        if !self.max_tree.0.is_empty() {
            self.update_max_tree(bin);
        }
    }

    #[inline(never)]
    fn update_max_tree(&mut self, bin: BinId) {
        let nodes = &mut self.max_tree.0;
        let mut node = nodes.len() / 2 + bin.index();
        nodes[node] = largest_of(&self.bins[bin.index()]);
        while node > 1 {
            node /= 2;
            nodes[node] = nodes[2 * node].max(nodes[2 * node + 1]);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::heap::{Backing, BinId, BlockId, Heap};

    #[test]
    fn the_largest_of_many_bins_is_the_largest_free_block() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut heap = Heap::default();
        let mut binned: Vec<BlockId> = Vec::new();
        for round in 0..3000 {
            if round % 20 == 0 {
                heap.add_bin();
            }
            if !binned.is_empty() && random.bool() {
                heap.remove_free(binned.swap_remove(random.usize(..binned.len())));
            } else {
                let address = u64::from(round) << 20;
                let block = heap.add_segment(round, address, random.u64(1..1 << 20), Backing::Whole);
                heap.insert_free(block, BinId::new(random.usize(..heap.bins().len())), address);
                binned.push(block);
            }
            assert_eq!(heap.largest_binned(), binned.iter().map(|&block| heap[block].size).max().unwrap_or(0));
        }
    }
}
