//! Checks a packing. It shares nothing with the code that packs but the order of events.

use std::collections::BTreeMap;

use super::{Lifetime, changes};

/// Two buffers that share a byte while both are live, by their indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overlap {
    pub earlier: usize,
    pub later: usize,
}

pub fn is_sound(lifetimes: &[Lifetime], offsets: &[u64]) -> bool {
    let is_aligned = lifetimes.iter().zip(offsets).all(|(lifetime, offset)| offset.is_multiple_of(lifetime.align));
    is_aligned && find_overlap(lifetimes, offsets).is_none()
}

/// The first in time.
pub fn find_overlap(lifetimes: &[Lifetime], offsets: &[u64]) -> Option<Overlap> {
    let end = |index: usize| offsets[index].saturating_add(lifetimes[index].size);
    let mut live: BTreeMap<u64, usize> = BTreeMap::new();
    for change in changes(lifetimes) {
        let offset = offsets[change.index];
        if !change.begins {
            live.remove(&offset);
            continue;
        }
        if let Some((_, &below)) = live.range(..end(change.index)).next_back()
            && end(below) > offset
        {
            return Some(Overlap { earlier: below, later: change.index });
        }
        live.insert(offset, change.index);
    }
    None
}
