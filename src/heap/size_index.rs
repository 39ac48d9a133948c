//! An ordered set of free blocks, tuned for "the least one of at least this size".
//!
//! Sizes fall into 64 classes for each power of two. Bitmaps say which classes hold anything, so a search touches one or
//! two short lists. A class that grows long becomes a tree, which keeps thousands of equal blocks cheap.

use std::collections::BTreeSet;

use super::BlockId;

const CLASS_BITS: u32 = 6;
const CLASSES: usize = 1 << CLASS_BITS;
const LEVELS: usize = (u64::BITS - CLASS_BITS + 1) as usize;
const LONGEST_LIST: usize = 64;

/// Ordered by size, then by the policy's tie-break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub size: u64,
    pub tie: u64,
    pub block: BlockId,
}

#[derive(Clone)]
enum Class {
    /// In descending order: the least entry is taken most often, and leaves from the end.
    List(Vec<Entry>),
    Tree(BTreeSet<Entry>),
}

impl Class {
    #[inline]
    fn insert(&mut self, entry: Entry) {
        match self {
            Self::List(list) if list.len() < LONGEST_LIST => {
                list.insert(list.partition_point(|other| *other > entry), entry);
            }
            Self::List(list) => *self = Self::Tree(list.drain(..).chain([entry]).collect()),
            Self::Tree(tree) => _ = tree.insert(entry),
        }
    }

    /// Returns whether the class is now empty.
    #[inline]
    fn remove(&mut self, entry: Entry) -> bool {
        match self {
            Self::List(list) => {
                list.remove(list.iter().rposition(|other| other.block == entry.block).expect("the block is filed"));
                list.is_empty()
            }
            Self::Tree(tree) => {
                tree.remove(&entry);
                if tree.len() < LONGEST_LIST / 4 {
                    *self = Self::List(tree.iter().rev().copied().collect());
                }
                false
            }
        }
    }

    #[inline]
    fn at_least(&self, key: Entry) -> Option<Entry> {
        match self {
            Self::List(list) => list.iter().rev().find(|entry| **entry >= key).copied(),
            Self::Tree(tree) => tree.range(key..).next().copied(),
        }
    }

    #[inline]
    fn least(&self) -> Option<Entry> {
        match self {
            Self::List(list) => list.last().copied(),
            Self::Tree(tree) => tree.first().copied(),
        }
    }

    fn greatest(&self) -> Option<Entry> {
        match self {
            Self::List(list) => list.first().copied(),
            Self::Tree(tree) => tree.last().copied(),
        }
    }
}

#[derive(Clone)]
struct Level {
    occupied: u64,
    classes: [Class; CLASSES],
}

#[derive(Clone)]
pub struct SizeIndex {
    occupied: u64,
    levels: [Option<Box<Level>>; LEVELS],
    count: usize,
    bytes: u64,
}

impl Default for SizeIndex {
    fn default() -> Self {
        Self { occupied: 0, levels: [const { None }; LEVELS], count: 0, bytes: 0 }
    }
}

/// The level of a size, which is its power of two, and its class within that.
#[inline]
fn place(size: u64) -> (usize, usize) {
    match (size | 1).ilog2().checked_sub(CLASS_BITS) {
        None => (0, size as usize),
        Some(shift) => (shift as usize + 1, (size >> shift) as usize % CLASSES),
    }
}

/// The lowest set bit above bit `index`.
#[inline]
fn next_above(bits: u64, index: usize) -> Option<usize> {
    let above = bits & (!1 << index);
    (above != 0).then(|| above.trailing_zeros() as usize)
}

impl SizeIndex {
    #[inline]
    pub(super) fn insert(&mut self, entry: Entry) {
        let (level_index, class) = place(entry.size);
        let level = self.levels[level_index].get_or_insert_with(|| {
            Box::new(Level { occupied: 0, classes: [const { Class::List(Vec::new()) }; CLASSES] })
        });
        level.classes[class].insert(entry);
        level.occupied |= 1 << class;
        self.occupied |= 1 << level_index;
        self.count += 1;
        self.bytes += entry.size;
    }

    #[inline]
    pub(super) fn remove(&mut self, entry: Entry) {
        let (level_index, class) = place(entry.size);
        let level = self.levels[level_index].as_mut().expect("the block is filed");
        if level.classes[class].remove(entry) {
            level.occupied &= !(1 << class);
            if level.occupied == 0 {
                self.occupied &= !(1 << level_index);
            }
        }
        self.count -= 1;
        self.bytes -= entry.size;
    }

    /// The least entry that is not below `(size, tie)`.
    #[inline]
    pub fn at_least(&self, size: u64, tie: u64) -> Option<Entry> {
        let (level_index, class) = place(size);
        if let Some(level) = &self.levels[level_index] {
            if level.occupied & (1 << class) != 0
                && let Some(entry) = level.classes[class].at_least(Entry { size, tie, block: BlockId::new(0) })
            {
                return Some(entry);
            }
            if let Some(class) = next_above(level.occupied, class) {
                return level.classes[class].least();
            }
        }
        let level = self.levels[next_above(self.occupied, level_index)?].as_ref()?;
        level.classes[level.occupied.trailing_zeros() as usize].least()
    }

    #[inline]
    pub fn after(&self, entry: Entry) -> Option<Entry> {
        self.at_least(entry.size, entry.tie + 1)
    }

    /// The entries of at least `size`, in order.
    pub fn from(&self, size: u64) -> impl Iterator<Item = Entry> {
        std::iter::successors(self.at_least(size, 0), |entry| self.after(*entry))
    }

    #[inline]
    pub fn largest(&self) -> Option<Entry> {
        let level = self.levels[self.occupied.checked_ilog2()? as usize].as_ref()?;
        level.classes[level.occupied.ilog2() as usize].greatest()
    }

    /// Largest first.
    pub fn largest_few(&self, count: usize) -> Vec<Entry> {
        let classes = self.levels.iter().flatten().rev().flat_map(|level| level.classes.iter().rev());
        let entries = classes.flat_map(|class| match class {
            Class::List(list) => list.iter().copied().take(count).collect::<Vec<_>>(),
            Class::Tree(tree) => tree.iter().rev().copied().take(count).collect(),
        });
        entries.take(count).collect()
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Roughly the host memory that a copy takes.
    pub(super) fn footprint(&self) -> usize {
        size_of::<Self>()
            + self.levels.iter().flatten().count() * size_of::<Level>()
            + 2 * self.count * size_of::<Entry>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_tree() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut index = SizeIndex::default();
        let mut tree = BTreeSet::new();
        for round in 0..20_000 {
            // Few distinct sizes, so that classes turn into trees and back.
            let size = random.u64(..8) << [0, 5, 9, 40][random.usize(..4)];
            let found = tree.range(Entry { size, tie: 0, block: BlockId::new(0) }..).next().copied();
            assert_eq!(index.at_least(size, 0), found);
            assert_eq!(index.largest(), tree.last().copied());
            match found {
                Some(entry) if random.u32(..20_000) < round => {
                    index.remove(entry);
                    tree.remove(&entry);
                }
                _ => {
                    let entry = Entry { size, tie: random.u64(..1 << 60), block: BlockId::new(round as usize) };
                    index.insert(entry);
                    tree.insert(entry);
                }
            }
        }
        assert!(index.from(0).eq(tree));
    }
}
