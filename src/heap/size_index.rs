//! An ordered set of free blocks, tuned for "the least one of at least this size".
//!
//! Sizes fall into 64 classes for each power of two. Bitmaps say which classes hold anything, and the least entry of each
//! class is kept apart from the others, since that is mostly all there is. The others are a short list, or a tree if
//! there are many.
//!
//! The block that was filed last is often the next to be split or merged, so it waits outside the classes.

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

impl Entry {
    /// No two in a bin have the same, and it is compared with no branch.
    #[inline]
    fn key(self) -> u128 {
        u128::from(self.size) << 64 | u128::from(self.tie)
    }
}

/// The entries of a class other than its least.
#[derive(Clone)]
enum Others {
    /// In descending order: the least entry is taken most often, and leaves from the end.
    List(Vec<Entry>),
    Tree(BTreeSet<Entry>),
}

impl Others {
    fn insert(&mut self, entry: Entry) {
        match self {
            Self::List(list) if list.len() < LONGEST_LIST => {
                let mut place = list.len();
                list.push(entry);
                while place > 0 && list[place - 1].key() < entry.key() {
                    list[place] = list[place - 1];
                    place -= 1;
                }
                list[place] = entry;
            }
            Self::List(list) => *self = Self::Tree(list.drain(..).chain([entry]).collect()),
            Self::Tree(tree) => _ = tree.insert(entry),
        }
    }

    /// Takes out this entry, or with none the least. Returns it.
    fn take(&mut self, entry: Option<Entry>) -> Entry {
        let taken = match (&mut *self, entry) {
            (Self::List(list), None) => list.pop(),
            (Self::List(list), Some(entry)) => {
                list.iter().rposition(|other| other.block == entry.block).map(|place| list.remove(place))
            }
            (Self::Tree(tree), None) => tree.pop_first(),
            (Self::Tree(tree), Some(entry)) => tree.take(&entry),
        };
        if let Self::Tree(tree) = self
            && tree.len() < LONGEST_LIST / 4
        {
            *self = Self::List(tree.iter().rev().copied().collect());
        }
        taken.expect("the block is filed")
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::List(list) if list.is_empty())
    }

    fn at_least(&self, wanted: Entry) -> Option<Entry> {
        match self {
            Self::List(list) if list.first()?.key() < wanted.key() => None,
            Self::List(list) => list.iter().rev().find(|entry| entry.key() >= wanted.key()).copied(),
            Self::Tree(tree) => tree.range(wanted..).next().copied(),
        }
    }

    /// Greatest first.
    fn greatest(&self) -> impl Iterator<Item = Entry> {
        let (list, tree) = match self {
            Self::List(list) => (&list[..], None),
            Self::Tree(tree) => (&[][..], Some(tree.iter().rev())),
        };
        list.iter().chain(tree.into_iter().flatten()).copied()
    }
}

/// The classes of one power of two.
#[derive(Clone)]
struct Level {
    occupied: u64,
    /// The classes with more than one entry.
    crowded: u64,
    least: [Entry; CLASSES],
    /// By class. Empty until some class is crowded.
    others: Vec<Others>,
}

impl Level {
    #[cold]
    fn new(filler: Entry) -> Box<Self> {
        Box::new(Self { occupied: 0, crowded: 0, least: [filler; CLASSES], others: Vec::new() })
    }

    #[inline(never)]
    fn crowd(&mut self, class: usize, mut entry: Entry) {
        if entry.key() < self.least[class].key() {
            std::mem::swap(&mut entry, &mut self.least[class]);
        }
        if self.others.is_empty() {
            self.others.resize(CLASSES, Others::List(Vec::new()));
        }
        self.others[class].insert(entry);
        self.crowded |= 1 << class;
    }

    #[inline(never)]
    fn thin_out(&mut self, class: usize, entry: Entry) {
        let others = &mut self.others[class];
        if self.least[class].block == entry.block {
            self.least[class] = others.take(None);
        } else {
            others.take(Some(entry));
        }
        self.crowded &= !(u64::from(others.is_empty()) << class);
    }

    #[inline]
    fn others(&self, class: usize) -> Option<&Others> {
        (self.crowded & 1 << class != 0).then(|| &self.others[class])
    }

    /// Greatest first.
    fn entries(&self, class: usize) -> impl Iterator<Item = Entry> {
        self.others(class).into_iter().flat_map(Others::greatest).chain([self.least[class]])
    }
}

#[derive(Clone)]
pub struct SizeIndex {
    /// It is in no class.
    latest: Option<Entry>,
    occupied: u64,
    count: usize,
    bytes: u64,
    levels: [Option<Box<Level>>; LEVELS],
}

impl Default for SizeIndex {
    fn default() -> Self {
        Self { latest: None, occupied: 0, levels: [const { None }; LEVELS], count: 0, bytes: 0 }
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
    #[inline(always)]
    pub(super) fn insert(&mut self, entry: Entry) {
        self.count += 1;
        self.bytes += entry.size;
        let Some(entry) = self.latest.replace(entry) else { return };
        let (level_index, class) = place(entry.size);
        let level = self.levels[level_index].get_or_insert_with(|| Level::new(entry));
        if level.occupied & 1 << class != 0 {
            return level.crowd(class, entry);
        }
        level.least[class] = entry;
        level.occupied |= 1 << class;
        self.occupied |= 1 << level_index;
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, entry: Entry) {
        self.count -= 1;
        self.bytes -= entry.size;
        if self.latest.take_if(|latest| latest.block == entry.block).is_some() {
            return;
        }
        let (level_index, class) = place(entry.size);
        let level = self.levels[level_index].as_mut().expect("the block is filed");
        if level.crowded & 1 << class != 0 {
            return level.thin_out(class, entry);
        }
        level.occupied &= !(1 << class);
        self.occupied &= !(u64::from(level.occupied == 0) << level_index);
    }

    /// The least entry that is not below `(size, tie)`.
    #[inline(always)]
    pub fn at_least(&self, size: u64, tie: u64) -> Option<Entry> {
        let wanted = Entry { size, tie, block: BlockId::new(0) };
        let classed = self.classed_at_least(wanted);
        match self.latest {
            Some(latest) if (wanted.key()..classed.map_or(u128::MAX, Entry::key)).contains(&latest.key()) => {
                Some(latest)
            }
            _ => classed,
        }
    }

    #[inline(always)]
    fn classed_at_least(&self, wanted: Entry) -> Option<Entry> {
        let (level_index, class) = place(wanted.size);
        if let Some(level) = &self.levels[level_index] {
            if level.occupied & 1 << class != 0 && level.least[class].key() >= wanted.key() {
                return Some(level.least[class]);
            }
            if let Some(entry) = level.others(class).and_then(|others| others.at_least(wanted)) {
                return Some(entry);
            }
            if let Some(class) = next_above(level.occupied, class) {
                return Some(level.least[class]);
            }
        }
        let level = self.levels[next_above(self.occupied, level_index)?].as_ref()?;
        Some(level.least[level.occupied.trailing_zeros() as usize % CLASSES])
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
        let Some(level) = self.occupied.checked_ilog2().and_then(|index| self.levels[index as usize].as_ref()) else {
            return self.latest;
        };
        let class = level.occupied.ilog2() as usize;
        let classed = level.others(class).and_then(|others| others.greatest().next()).unwrap_or(level.least[class]);
        Some(self.latest.filter(|latest| latest.key() > classed.key()).unwrap_or(classed))
    }

    /// Largest first.
    pub fn largest_few(&self, count: usize) -> Vec<Entry> {
        let classed = self.levels.iter().flatten().rev().flat_map(|level| {
            (0..CLASSES).rev().filter(|class| level.occupied & 1 << class != 0).flat_map(|class| level.entries(class))
        });
        let mut entries: Vec<Entry> = classed.take(count).chain(self.latest).collect();
        entries.sort_by(|a, b| b.cmp(a));
        entries.truncate(count);
        entries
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
            + self.levels.iter().flatten().map(|level| size_of::<Level>() + size_of_val(&*level.others)).sum::<usize>()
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
        assert!(index.largest_few(50).iter().eq(tree.iter().rev().take(50)));
        assert!(index.from(0).eq(tree));
    }
}
