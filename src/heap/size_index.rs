//! An ordered set of free blocks, tuned for "the least one of at least this size".
//!
//! Sizes fall into 64 classes for each power of two. Bitmaps say which classes hold anything, and the least entry of each
//! class is kept apart from the others, since that is mostly all there is.

use super::BlockId;
use super::class_entries::ClassEntries;

const CLASS_BITS: u32 = 6;
const CLASSES: usize = 1 << CLASS_BITS;
const LEVELS: usize = (u64::BITS - CLASS_BITS + 1) as usize;

/// Ordered by size, then by the policy's tie-break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BinEntry {
    pub size: u64,
    pub tie: u64,
    pub block: BlockId,
}

impl BinEntry {
    /// No two in a bin have the same, and it is compared with no branch.
    #[inline]
    pub(super) fn key(self) -> u128 {
        u128::from(self.size) << 64 | u128::from(self.tie)
    }
}

/// The classes of one power of two.
#[derive(Clone)]
struct SizeClasses {
    occupied: u64,
    /// The classes with more than one entry.
    crowded: u64,
    least: [BinEntry; CLASSES],
    /// By class. Empty until some class is crowded.
    others: Vec<ClassEntries>,
}

impl SizeClasses {
    #[cold]
    fn new(filler: BinEntry) -> Box<Self> {
        Box::new(Self { occupied: 0, crowded: 0, least: [filler; CLASSES], others: Vec::new() })
    }

    #[inline(always)]
    fn crowd(&mut self, class: usize, mut entry: BinEntry) {
        if entry.key() < self.least[class].key() {
            std::mem::swap(&mut entry, &mut self.least[class]);
        }
        self.others_mut(class).insert(entry);
        self.crowded |= 1 << class;
    }

    #[inline(always)]
    fn others_mut(&mut self, class: usize) -> &mut ClassEntries {
        if self.others.is_empty() {
            self.others.resize(CLASSES, ClassEntries::default());
        }
        &mut self.others[class]
    }

    #[inline(always)]
    fn thin_out(&mut self, class: usize, entry: BinEntry) {
        let others = &mut self.others[class];
        if self.least[class].block == entry.block {
            self.least[class] = others.take_least();
        } else {
            others.remove(entry);
        }
        self.crowded &= !(u64::from(others.is_empty()) << class);
    }

    #[inline]
    fn others(&self, class: usize) -> Option<&ClassEntries> {
        (self.crowded & 1 << class != 0).then(|| &self.others[class])
    }

    /// Greatest first.
    fn entries(&self, class: usize) -> impl Iterator<Item = BinEntry> {
        self.others(class).into_iter().flat_map(ClassEntries::greatest_first).chain([self.least[class]])
    }
}

#[derive(Clone)]
pub struct SizeIndex {
    occupied: u64,
    count: usize,
    bytes: u64,
    levels: [Option<Box<SizeClasses>>; LEVELS],
}

impl Default for SizeIndex {
    fn default() -> Self {
        Self { occupied: 0, levels: [const { None }; LEVELS], count: 0, bytes: 0 }
    }
}

/// The level of a size, which is its power of two, and its class within that.
#[inline]
fn place(size: u64) -> (usize, usize) {
    // The leading 1 of a size carries into the level, so small sizes need no branch.
    let shift = (size | CLASSES as u64).ilog2() - CLASS_BITS;
    let rank = ((shift as usize) << CLASS_BITS) + (size >> shift) as usize;
    (rank / CLASSES, rank % CLASSES)
}

/// The lowest set bit above bit `index`.
#[inline]
fn next_above(bits: u64, index: usize) -> Option<usize> {
    let above = bits & (!1 << index);
    (above != 0).then(|| above.trailing_zeros() as usize)
}

impl SizeIndex {
    /// Much quicker than inserting each.
    pub(super) fn from_largest_first(entries: &[BinEntry]) -> Self {
        let mut index = Self::default();
        for same_class in entries.chunk_by(|a, b| place(a.size) == place(b.size)) {
            let (&least, others) = same_class.split_last().expect("a chunk is never empty");
            index.insert(least);
            let (level_index, class) = place(least.size);
            if let Some(level) = index.levels[level_index].as_mut().filter(|_| !others.is_empty()) {
                *level.others_mut(class) = ClassEntries::from_greatest_first(others);
                level.crowded |= 1 << class;
                index.count += others.len();
                index.bytes += others.iter().map(|entry| entry.size).sum::<u64>();
            }
        }
        index
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, entry: BinEntry) {
        self.count += 1;
        self.bytes += entry.size;
        let (level_index, class) = place(entry.size);
        let level = self.levels[level_index].get_or_insert_with(|| SizeClasses::new(entry));
        if level.occupied & 1 << class != 0 {
            return level.crowd(class, entry);
        }
        level.least[class] = entry;
        level.occupied |= 1 << class;
        self.occupied |= 1 << level_index;
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, entry: BinEntry) {
        self.count -= 1;
        self.bytes -= entry.size;
        let (level_index, class) = place(entry.size);
        let level = self.levels[level_index].as_mut().expect("the block is in a bin");
        if level.crowded & 1 << class != 0 {
            return level.thin_out(class, entry);
        }
        level.occupied &= !(1 << class);
        self.occupied &= !(u64::from(level.occupied == 0) << level_index);
    }

    /// The least entry that is not below `(size, tie)`.
    #[inline(always)]
    pub fn at_least(&self, size: u64, tie: u64) -> Option<BinEntry> {
        self.first_from(BinEntry { size, tie, block: BlockId::new(0) }).copied()
    }

    #[inline(always)]
    fn first_from(&self, wanted: BinEntry) -> Option<&BinEntry> {
        let (level_index, class) = place(wanted.size);
        if let Some(level) = &self.levels[level_index] {
            if level.occupied & 1 << class != 0 && level.least[class].key() >= wanted.key() {
                return Some(&level.least[class]);
            }
            if let Some(entry) = level.others(class).and_then(|others| others.at_least(wanted)) {
                return Some(entry);
            }
            if let Some(class) = next_above(level.occupied, class) {
                return Some(&level.least[class]);
            }
        }
        let level = self.levels[next_above(self.occupied, level_index)?].as_ref()?;
        Some(&level.least[level.occupied.trailing_zeros() as usize % CLASSES])
    }

    #[inline]
    pub fn after(&self, entry: BinEntry) -> Option<BinEntry> {
        self.at_least(entry.size, entry.tie + 1)
    }

    /// The entries of at least `size`, in order.
    pub fn from(&self, size: u64) -> impl Iterator<Item = BinEntry> {
        std::iter::successors(self.at_least(size, 0), |entry| self.after(*entry))
    }

    /// A bit for each power of two that holds an entry, the higher for larger sizes.
    #[inline]
    pub(super) fn levels(&self) -> u64 {
        self.occupied
    }

    #[inline(always)]
    pub fn largest(&self) -> Option<BinEntry> {
        let level = self.levels[self.occupied.checked_ilog2()? as usize].as_ref()?;
        let class = level.occupied.ilog2() as usize;
        Some(level.others(class).and_then(ClassEntries::greatest).unwrap_or(level.least[class]))
    }

    pub fn largest_first(&self) -> impl Iterator<Item = BinEntry> {
        self.levels.iter().flatten().rev().flat_map(|level| {
            (0..CLASSES).rev().filter(|class| level.occupied & 1 << class != 0).flat_map(|class| level.entries(class))
        })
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
            + self
                .levels
                .iter()
                .flatten()
                .map(|level| size_of::<SizeClasses>() + size_of_val(&*level.others))
                .sum::<usize>()
            + 2 * self.count() * size_of::<BinEntry>()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn agrees_with_a_plain_tree() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut index = SizeIndex::default();
        let mut tree: BTreeSet<BinEntry> = BTreeSet::new();
        for round in 0..20_000 {
            // Few distinct sizes, so that classes turn into trees and back.
            let size = random.u64(..8) << [0, 5, 9, 40][random.usize(..4)];
            let found = tree.range(BinEntry { size, tie: 0, block: BlockId::new(0) }..).next().copied();
            assert_eq!(index.at_least(size, 0), found);
            assert_eq!(index.largest(), tree.last().copied());
            if round % 1000 == 0 {
                index = SizeIndex::from_largest_first(&index.largest_first().collect::<Vec<_>>());
                assert_eq!((index.count(), index.bytes()), (tree.len(), tree.iter().map(|entry| entry.size).sum()));
            }
            match found {
                Some(entry) if random.u32(..20_000) < round => {
                    index.remove(entry);
                    tree.remove(&entry);
                }
                _ => {
                    let entry = BinEntry { size, tie: random.u64(..1 << 60), block: BlockId::new(round as usize) };
                    index.insert(entry);
                    tree.insert(entry);
                }
            }
        }
        assert!(index.largest_first().eq(tree.iter().rev().copied()));
        assert!(index.from(0).eq(tree));
    }
}
