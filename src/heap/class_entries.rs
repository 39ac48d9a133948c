//! The entries of one class of a bin, other than its least: a short list, or many of them in a tree.
//!
//! A tree of single entries would do, but making and dropping one takes a fifth of a seek in a large heap.

use std::collections::BTreeMap;

use super::BinEntry;

const MAX_LIST_LENGTH: usize = 64;

/// In descending order: the least entry is taken most often, and leaves from the end.
type SortedEntries = Vec<BinEntry>;

#[derive(Clone)]
pub(super) enum ClassEntries {
    List(SortedEntries),
    /// No list is empty. Its key is at most its least entry, and above every entry of the lists before it.
    Tree(BTreeMap<u128, SortedEntries>),
}

impl Default for ClassEntries {
    fn default() -> Self {
        Self::List(SortedEntries::new())
    }
}

#[inline(always)]
fn insert_in(list: &mut SortedEntries, entry: BinEntry) {
    let mut place = list.len();
    list.push(entry);
    while place > 0 && list[place - 1].key() < entry.key() {
        list[place] = list[place - 1];
        place -= 1;
    }
    list[place] = entry;
}

#[inline(always)]
fn remove_from(list: &mut SortedEntries, entry: BinEntry) {
    list.remove(list.iter().rposition(|other| other.block == entry.block).expect("the block is in a bin"));
}

fn at_least_in(list: &SortedEntries, wanted: BinEntry) -> Option<&BinEntry> {
    if list.first()?.key() < wanted.key() {
        return None;
    }
    list.iter().rev().find(|entry| entry.key() >= wanted.key())
}

/// A list of a tree, with its key. It has room to grow without moving.
fn leaf(entries: &[BinEntry]) -> (u128, SortedEntries) {
    let mut list = SortedEntries::with_capacity(MAX_LIST_LENGTH + 1);
    list.extend_from_slice(entries);
    (entries[entries.len() - 1].key(), list)
}

impl ClassEntries {
    pub fn from_greatest_first(entries: &[BinEntry]) -> Self {
        if entries.len() <= MAX_LIST_LENGTH {
            return Self::List(entries.into());
        }
        Self::Tree(entries.rchunks(MAX_LIST_LENGTH / 4 * 3).map(leaf).collect())
    }

    #[inline(always)]
    pub fn insert(&mut self, entry: BinEntry) {
        match self {
            Self::List(list) if list.len() < MAX_LIST_LENGTH => insert_in(list, entry),
            _ => self.insert_in_tree(entry),
        }
    }

    #[inline(never)]
    fn insert_in_tree(&mut self, entry: BinEntry) {
        match self {
            Self::List(list) => {
                insert_in(list, entry);
                *self = Self::from_greatest_first(list);
            }
            Self::Tree(tree) => {
                let list = match tree.range_mut(..=entry.key()).next_back() {
                    Some((_, list)) => list,
                    None => tree.entry(0).or_default(),
                };
                insert_in(list, entry);
                if list.len() > MAX_LIST_LENGTH {
                    let (key, greater) = leaf(list.drain(..MAX_LIST_LENGTH / 2).as_slice());
                    tree.insert(key, greater);
                }
            }
        }
    }

    #[inline(always)]
    pub fn take_least(&mut self) -> BinEntry {
        let least = match self {
            Self::List(list) => list.pop(),
            Self::Tree(tree) => tree
                .values()
                .next()
                .and_then(|list| list.last().copied())
                .inspect(|&least| self.remove_from_tree(least)),
        };
        least.expect("a crowded class has others")
    }

    #[inline(always)]
    pub fn remove(&mut self, entry: BinEntry) {
        match self {
            Self::List(list) => remove_from(list, entry),
            Self::Tree(_) => self.remove_from_tree(entry),
        }
    }

    /// A tree that is down to one list turns back into that.
    #[inline(never)]
    fn remove_from_tree(&mut self, entry: BinEntry) {
        let Self::Tree(tree) = self else { return };
        let (&key, list) = tree.range_mut(..=entry.key()).next_back().expect("the block is in a bin");
        remove_from(list, entry);
        if list.is_empty() {
            tree.remove(&key);
        }
        if tree.len() == 1 {
            *self = Self::List(tree.pop_first().expect("there is one").1);
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::List(list) if list.is_empty())
    }

    pub fn at_least(&self, wanted: BinEntry) -> Option<&BinEntry> {
        match self {
            Self::List(list) => at_least_in(list, wanted),
            Self::Tree(tree) => {
                let own = tree.range(..=wanted.key()).next_back().and_then(|(_, list)| at_least_in(list, wanted));
                own.or_else(|| tree.range(wanted.key()..).find(|&(&key, _)| key > wanted.key())?.1.last())
            }
        }
    }

    #[inline]
    pub fn greatest(&self) -> Option<BinEntry> {
        match self {
            Self::List(list) => list.first().copied(),
            Self::Tree(tree) => tree.values().next_back()?.first().copied(),
        }
    }

    pub fn greatest_first(&self) -> impl Iterator<Item = BinEntry> {
        let (list, tree) = match self {
            Self::List(list) => (Some(list), None),
            Self::Tree(tree) => (None, Some(tree.values().rev())),
        };
        list.into_iter().chain(tree.into_iter().flatten()).flatten().copied()
    }
}
