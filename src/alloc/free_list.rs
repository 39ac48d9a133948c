//! Free blocks in address order. It gives what a walk along a linked list would find, and how long that walk would be.
//!
//! It is a B-tree. Each branch knows the largest block and the number of blocks under it, so no operation walks the list.

use crate::heap::{Block, Heap};

/// A node with more than this is halved. Nodes are never merged, though an empty one goes.
const MAX_PARTS: usize = 32;

#[derive(Clone, Default)]
pub struct FreeList {
    root: Node,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FreeBlock {
    pub address: u64,
    pub size: u64,
}

#[derive(Clone)]
enum Node {
    Leaf(Vec<FreeBlock>),
    Inner(Vec<Subtree>),
}

/// A node that is not empty, and the figures of the blocks under it.
#[derive(Clone)]
struct Subtree {
    end: u64,
    largest: u64,
    count: usize,
    node: Node,
}

impl FreeBlock {
    pub fn of(block: &Block) -> Self {
        Self { address: block.address, size: block.size }
    }

    pub fn end(self) -> u64 {
        self.address + self.size
    }
}

impl FreeList {
    pub fn of_heap(heap: &Heap) -> Self {
        let binned = heap.blocks().map(|block| &heap[block]).filter(|block| block.bin.is_some());
        Self::of(&binned.map(FreeBlock::of).collect::<Vec<_>>())
    }

    /// `blocks` are in address order.
    pub fn of(blocks: &[FreeBlock]) -> Self {
        // Nodes start with room to grow.
        const PARTS: usize = MAX_PARTS / 4 * 3;
        let mut level: Vec<Subtree> =
            blocks.chunks(PARTS).map(|blocks| Subtree::to(Node::Leaf(blocks.into()))).collect();
        while level.len() > 1 {
            let parents = level.len().div_ceil(PARTS);
            let mut children = level.into_iter();
            level = (0..parents).map(|_| Subtree::to(Node::Inner(children.by_ref().take(PARTS).collect()))).collect();
        }
        Self { root: level.pop().map(|branch| branch.node).unwrap_or_default() }
    }

    pub fn insert(&mut self, block: FreeBlock) {
        if let Some(upper) = self.root.insert(block) {
            let lower = std::mem::take(&mut self.root);
            self.root = Node::Inner(vec![Subtree::to(lower), Subtree::to(upper)]);
        }
    }

    pub fn remove(&mut self, block: FreeBlock) {
        self.root.remove(block);
        if self.root.parts() == 0 {
            self.root = Node::default();
        }
    }

    /// The first block of at least `size` that ends after `from`.
    pub fn first_fit(&self, from: u64, size: u64) -> Option<FreeBlock> {
        self.root.first_fit(from, size)
    }

    /// The first block of at least `size` that ends after `from`, or else the first of all. With it, how many are looked at.
    pub fn walk(&self, from: u64, size: u64) -> (Option<FreeBlock>, usize) {
        let all = self.root.count();
        let Some(found) = self.root.first_fit(from, size).or_else(|| self.root.first_fit(0, size)) else {
            return (None, all);
        };
        let passed = (self.root.ending_by(found.address) + all - self.root.ending_by(from)) % all;
        (Some(found), passed + 1)
    }

    pub fn footprint(&self) -> usize {
        2 * self.root.count() * size_of::<FreeBlock>()
    }
}

impl Subtree {
    fn to(node: Node) -> Self {
        Self { end: node.end(), largest: node.largest(), count: node.count(), node }
    }
}

impl Default for Node {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

/// The index of the first branch that ends after an address. Among so few, counting is quicker than a binary search.
fn branch_for(branches: &[Subtree], address: u64) -> usize {
    branches.iter().filter(|branch| branch.end <= address).count()
}

fn place_for(blocks: &[FreeBlock], address: u64) -> usize {
    blocks.iter().filter(|block| block.end() <= address).count()
}

impl Node {
    fn parts(&self) -> usize {
        match self {
            Self::Leaf(blocks) => blocks.len(),
            Self::Inner(branches) => branches.len(),
        }
    }

    fn end(&self) -> u64 {
        match self {
            Self::Leaf(blocks) => blocks.last().map_or(0, |block| block.end()),
            Self::Inner(branches) => branches.last().map_or(0, |branch| branch.end),
        }
    }

    fn largest(&self) -> u64 {
        match self {
            Self::Leaf(blocks) => blocks.iter().map(|block| block.size).max().unwrap_or(0),
            Self::Inner(branches) => branches.iter().map(|branch| branch.largest).max().unwrap_or(0),
        }
    }

    fn count(&self) -> usize {
        match self {
            Self::Leaf(blocks) => blocks.len(),
            Self::Inner(branches) => branches.iter().map(|branch| branch.count).sum(),
        }
    }

    /// How many blocks end at or below an address.
    fn ending_by(&self, address: u64) -> usize {
        match self {
            Self::Leaf(blocks) => place_for(blocks, address),
            Self::Inner(branches) => {
                let mut below = 0;
                for branch in branches {
                    if branch.end > address {
                        return below + branch.node.ending_by(address);
                    }
                    below += branch.count;
                }
                below
            }
        }
    }

    fn first_fit(&self, from: u64, size: u64) -> Option<FreeBlock> {
        match self {
            Self::Leaf(blocks) => blocks.iter().copied().find(|block| block.size >= size && block.end() > from),
            Self::Inner(branches) => branches
                .iter()
                .filter(|branch| branch.largest >= size && branch.end > from)
                .find_map(|branch| branch.node.first_fit(from, size)),
        }
    }

    /// Returns its upper half, if it has grown too large.
    fn insert(&mut self, block: FreeBlock) -> Option<Self> {
        match self {
            Self::Leaf(blocks) => {
                blocks.insert(place_for(blocks, block.address), block);
                (blocks.len() > MAX_PARTS).then(|| Self::Leaf(blocks.split_off(MAX_PARTS / 2)))
            }
            Self::Inner(branches) => {
                let index = branch_for(branches, block.address).min(branches.len() - 1);
                let branch = &mut branches[index];
                if let Some(upper) = branch.node.insert(block) {
                    *branch = Subtree::to(std::mem::take(&mut branch.node));
                    branches.insert(index + 1, Subtree::to(upper));
                } else {
                    branch.end = branch.end.max(block.end());
                    branch.largest = branch.largest.max(block.size);
                    branch.count += 1;
                }
                (branches.len() > MAX_PARTS).then(|| Self::Inner(branches.split_off(MAX_PARTS / 2)))
            }
        }
    }

    fn remove(&mut self, block: FreeBlock) {
        match self {
            Self::Leaf(blocks) => _ = blocks.remove(place_for(blocks, block.address)),
            Self::Inner(branches) => {
                let index = branch_for(branches, block.address);
                let branch = &mut branches[index];
                branch.node.remove(block);
                branch.count -= 1;
                branch.end = branch.node.end();
                if branch.count == 0 {
                    branches.remove(index);
                } else if branch.largest == block.size {
                    branch.largest = branch.node.largest();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn agrees_with_a_walk_along_a_plain_list() {
        const SLOTS: u64 = 1500;
        let mut random = fastrand::Rng::with_seed(1);
        let mut list = FreeList::default();
        let mut blocks: BTreeMap<u64, FreeBlock> = BTreeMap::new();
        for round in 0..9_000 {
            // It fills until the tree has three levels, drains to nothing, and fills again.
            let is_draining = (4_000..6_000).contains(&round);
            let address = 16 * random.u64(..SLOTS);
            let near = blocks.range(address..).chain(&blocks).next().map(|(_, &block)| block);
            match near {
                Some(block) if is_draining || (block.address == address && round % 4 == 0) => {
                    blocks.remove(&block.address);
                    list.remove(block);
                }
                _ if is_draining || blocks.contains_key(&address) => {}
                _ => {
                    // Large ones are rare, so that walks are long.
                    let block = FreeBlock { address, size: 16 - u64::from(random.u64(1..1 << 16).ilog2()) };
                    blocks.insert(address, block);
                    list.insert(block);
                }
            }
            let mut order: Vec<FreeBlock> = blocks.values().copied().collect();
            if round % 3_500 == 0 {
                list = FreeList::of(&order);
            }
            let from = random.u64(..17 * SLOTS);
            let wanted = random.u64(1..=17);
            let passed = order.partition_point(|block| block.end() <= from);
            order.rotate_left(passed);
            let expected = match order.iter().position(|block| block.size >= wanted) {
                Some(index) => (Some(order[index]), index + 1),
                None => (None, order.len()),
            };
            assert_eq!(list.walk(from, wanted), expected, "in round {round}");
        }
    }
}
