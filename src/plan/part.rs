//! Cuts a problem into parts that can be packed apart, and time into sections.
//!
//! Where no buffer is live across some instant, the two sides do not matter to each other. A buffer that is live throughout
//! a stretch can lie at its bottom at no cost, and taking it away may let the rest fall apart again.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Lifetime, changes};

/// Each level reads all of its buffers, so a deep nest of lifetimes is left whole below this.
const MAX_LEVELS: usize = 64;

/// A buffer of a part.
#[derive(Clone, Copy, Debug)]
pub struct PartBuffer {
    /// Among the whole problem's lifetimes.
    pub index: usize,
    pub first: u32,
    /// One past its last section.
    pub end: u32,
    pub size: u64,
    /// Its size, and the padding that must follow it whatever comes next.
    pub stride: u64,
    pub align: u64,
}

impl PartBuffer {
    pub fn sections(&self) -> Range<usize> {
        self.first as usize..self.end as usize
    }

    pub fn width(&self) -> u32 {
        self.end - self.first
    }

    #[inline]
    pub fn meets(&self, other: &Self) -> bool {
        self.first < other.end && other.first < self.end
    }
}

pub struct Part {
    /// Its offsets count from here, which is a multiple of every alignment in it.
    pub base: u64,
    /// By first section.
    pub items: Vec<PartBuffer>,
    /// In each section, the strides of all that is live.
    pub loads: Vec<u64>,
    /// It divides every alignment.
    pub unit: u64,
    /// Whether every alignment is `unit`, so that any buffer can lie right on any other.
    pub is_uniform: bool,
    /// It divides the height of every packing that has no needless gap.
    pub grain: u64,
    /// No packing is lower.
    pub least_height: u64,
}

pub struct Division {
    pub parts: Vec<Part>,
    /// The highest end of the buffers that are in no part, since their best place is known.
    pub fixed_top: u64,
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Fills in the offsets of the buffers that it settles.
pub fn divide(lifetimes: &[Lifetime], offsets: &mut [u64]) -> Division {
    let mut indices: Vec<usize> = (0..lifetimes.len()).filter(|&index| lifetimes[index].takes_room()).collect();
    indices.sort_by_key(|&index| lifetimes[index].lower);
    let mut divider = Divider { lifetimes, offsets, division: Division { parts: Vec::new(), fixed_top: 0 } };
    divider.split(&mut indices, 0, 0);
    divider.division
}

struct Divider<'a> {
    lifetimes: &'a [Lifetime],
    offsets: &'a mut [u64],
    division: Division,
}

impl Divider<'_> {
    /// `indices` are in order of their beginnings. Every level works in that one list, and overwrites it.
    fn split(&mut self, mut indices: &mut [usize], base: u64, level: usize) {
        while let Some(&first) = indices.first() {
            let Lifetime { lower, mut upper, .. } = self.lifetimes[first];
            let mut count = 1;
            while count < indices.len() && self.lifetimes[indices[count]].lower < upper {
                upper = upper.max(self.lifetimes[indices[count]].upper);
                count += 1;
            }
            let (stretch, later) = indices.split_at_mut(count);
            self.peel(stretch, lower..upper, base, level);
            indices = later;
        }
    }

    fn peel(&mut self, indices: &mut [usize], span: Range<u32>, mut base: u64, level: usize) {
        let lifetimes = self.lifetimes;
        let widest = indices.iter().map(|&index| lifetimes[index].align).max().unwrap_or(1);
        let divides_widest = indices.iter().all(|&index| widest.is_multiple_of(lifetimes[index].align));
        let mut kept = 0;
        for place in 0..indices.len() {
            let index = indices[place];
            let Lifetime { lower, upper, size, .. } = lifetimes[index];
            // A buffer that padding would follow may be better off at the top, where none does.
            let keeps_alignment = divides_widest && size.is_multiple_of(widest) || indices.len() == 1;
            if (lower..upper) == span && keeps_alignment {
                self.offsets[index] = base;
                base += size;
            } else {
                indices[kept] = index;
                kept += 1;
            }
        }
        self.division.fixed_top = self.division.fixed_top.max(base);
        if kept < indices.len() && level < MAX_LEVELS {
            self.split(&mut indices[..kept], base, level + 1);
        } else if kept > 0 {
            self.division.parts.push(Part::new(lifetimes, &indices[..kept], base));
        }
    }
}

impl Part {
    /// A section is a set of buffers that are live together, and in no larger such set.
    fn new(all: &[Lifetime], indices: &[usize], base: u64) -> Self {
        let lifetimes: Vec<Lifetime> = indices.iter().map(|&index| all[index]).collect();
        let unit = lifetimes.iter().fold(0, |unit, lifetime| gcd(unit, lifetime.align));
        let mut items = Vec::new();
        for (&index, &Lifetime { size, align, .. }) in indices.iter().zip(&lifetimes) {
            items.push(PartBuffer { index, first: 0, end: 0, size, stride: size.next_multiple_of(unit), align });
        }
        let mut loads = Vec::new();
        let mut least_height = 0;
        let mut load = 0;
        // How many live buffers have each padding. The topmost can do without its own.
        let mut paddings: BTreeMap<u64, usize> = BTreeMap::new();
        let mut is_rising = false;
        for change in changes(&lifetimes) {
            let item = &mut items[change.index];
            let padding = item.stride - item.size;
            if change.begins {
                item.first = loads.len() as u32;
                load += item.stride;
                *paddings.entry(padding).or_default() += 1;
            } else {
                if is_rising {
                    loads.push(load);
                    least_height = least_height.max(load - paddings.last_key_value().map_or(0, |(&most, _)| most));
                }
                item.end = loads.len() as u32;
                load -= item.stride;
                match paddings.get_mut(&padding) {
                    Some(count @ 2..) => *count -= 1,
                    _ => _ = paddings.remove(&padding),
                }
            }
            is_rising = change.begins;
        }
        let is_uniform = items.iter().all(|item| item.align == unit);
        let of_sizes = items.iter().fold(0, |grain, item| gcd(grain, item.size));
        let is_always_aligned = items.iter().all(|item| of_sizes.is_multiple_of(item.align));
        let grain = if is_always_aligned { of_sizes } else { gcd(of_sizes, unit) };
        Self { base, items, loads, unit, is_uniform, grain, least_height }
    }

    pub fn height(&self, offsets: &[u64]) -> u64 {
        self.items.iter().zip(offsets).map(|(item, offset)| offset + item.size).max().unwrap_or(0)
    }
}
