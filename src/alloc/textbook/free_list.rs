//! Free blocks in address order. It gives what a walk along a linked list would find, and how long that walk would be.
//!
//! It is a treap: a search tree by address, which random priorities keep shallow. Each node knows the largest block
//! and the number of blocks under it, so no operation walks the list.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use crate::heap::BlockId;

type Tree = Option<Box<Node>>;

#[derive(Clone, Default)]
pub struct FreeList {
    root: Tree,
}

#[derive(Clone)]
struct Node {
    address: u64,
    size: u64,
    block: BlockId,
    /// No node under it has a higher one.
    priority: u64,
    lower: Tree,
    higher: Tree,
    /// These two are of the node and all under it.
    largest: u64,
    count: usize,
}

impl FreeList {
    pub fn insert(&mut self, address: u64, size: u64, block: BlockId) {
        let priority = foldhash::quality::FixedState::default().hash_one(address);
        let node = Node { address, size, block, priority, lower: None, higher: None, largest: size, count: 1 };
        self.root = insert(self.root.take(), Box::new(node));
    }

    pub fn remove(&mut self, address: u64) {
        self.root = remove(self.root.take(), address);
    }

    /// The first block of at least `size` that ends after `from`, or else the first of all. With it, how many are looked at.
    pub fn walk(&self, from: u64, size: u64) -> (Option<BlockId>, usize) {
        let all = count(&self.root);
        let Some(found) = first_fit(&self.root, from, size).or_else(|| first_fit(&self.root, 0, size)) else {
            return (None, all);
        };
        let passed = (self.ending_by(found.address) + all - self.ending_by(from)) % all;
        (Some(found.block), passed + 1)
    }

    pub fn footprint(&self) -> usize {
        count(&self.root) * size_of::<Node>()
    }

    /// How many blocks end at or below an address.
    fn ending_by(&self, address: u64) -> usize {
        let mut below = 0;
        let mut tree = &self.root;
        while let Some(node) = tree {
            if node.address + node.size <= address {
                below += count(&node.lower) + 1;
                tree = &node.higher;
            } else {
                tree = &node.lower;
            }
        }
        below
    }
}

fn count(tree: &Tree) -> usize {
    tree.as_ref().map_or(0, |node| node.count)
}

fn largest(tree: &Tree) -> u64 {
    tree.as_ref().map_or(0, |node| node.largest)
}

fn first_fit(tree: &Tree, from: u64, size: u64) -> Option<&Node> {
    let node = tree.as_deref().filter(|node| node.largest >= size)?;
    if node.address + node.size <= from {
        return first_fit(&node.higher, from, size);
    }
    let own = Some(node).filter(|node| node.size >= size);
    first_fit(&node.lower, from, size).or(own).or_else(|| first_fit(&node.higher, from, size))
}

fn recounted(mut node: Box<Node>) -> Tree {
    node.largest = node.size.max(largest(&node.lower)).max(largest(&node.higher));
    node.count = 1 + count(&node.lower) + count(&node.higher);
    Some(node)
}

fn insert(tree: Tree, mut new: Box<Node>) -> Tree {
    match tree {
        Some(mut node) if node.priority >= new.priority => {
            node.largest = node.largest.max(new.size);
            node.count += 1;
            let side = if new.address < node.address { &mut node.lower } else { &mut node.higher };
            *side = insert(side.take(), new);
            Some(node)
        }
        below => {
            (new.lower, new.higher) = split(below, new.address);
            recounted(new)
        }
    }
}

fn remove(tree: Tree, address: u64) -> Tree {
    let mut node = tree?;
    match address.cmp(&node.address) {
        Ordering::Less => node.lower = remove(node.lower.take(), address),
        Ordering::Greater => node.higher = remove(node.higher.take(), address),
        Ordering::Equal => return join(node.lower, node.higher),
    }
    recounted(node)
}

/// Into the blocks below an address, and the rest.
fn split(tree: Tree, address: u64) -> (Tree, Tree) {
    let Some(mut node) = tree else { return (None, None) };
    if node.address < address {
        let (lower, higher) = split(node.higher.take(), address);
        node.higher = lower;
        (recounted(node), higher)
    } else {
        let (lower, higher) = split(node.lower.take(), address);
        node.lower = higher;
        (lower, recounted(node))
    }
}

/// All of `lower` must lie below all of `higher`.
fn join(lower: Tree, higher: Tree) -> Tree {
    match (lower, higher) {
        (None, tree) | (tree, None) => tree,
        (Some(mut lower), Some(higher)) if lower.priority >= higher.priority => {
            lower.higher = join(lower.higher.take(), Some(higher));
            recounted(lower)
        }
        (lower, Some(mut higher)) => {
            higher.lower = join(lower, higher.lower.take());
            recounted(higher)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn agrees_with_a_walk_along_a_plain_list() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut list = FreeList::default();
        let mut sizes = BTreeMap::new();
        for _ in 0..5_000 {
            let slot = random.usize(..100);
            if sizes.remove(&slot).is_some() {
                list.remove(slot as u64 * 16);
            } else {
                let size = *sizes.entry(slot).or_insert(random.u64(1..=16));
                list.insert(slot as u64 * 16, size, BlockId::new(slot));
            }
            let from = random.u64(..1700);
            let wanted = random.u64(1..=17);
            let mut order: Vec<(&usize, &u64)> = sizes.iter().collect();
            order.sort_by_key(|&(&slot, &size)| slot as u64 * 16 + size <= from);
            let expected = match order.iter().position(|&(_, &size)| size >= wanted) {
                Some(index) => (Some(BlockId::new(*order[index].0)), index + 1),
                None => (None, order.len()),
            };
            assert_eq!(list.walk(from, wanted), expected);
        }
    }
}
