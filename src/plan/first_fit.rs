//! Takes the buffers in some order, and puts each at the lowest offset that is free for all of its life.

use std::cmp::Reverse;

use super::deadline::Deadline;
use super::part::{Part, PartBuffer};

/// How many orders [`usual_order`] has.
pub const USUAL_ORDERS: usize = 3;

/// Largest first, longest lived first, or largest area first.
pub fn usual_order(part: &Part, which: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..part.items.len()).collect();
    order.sort_by_cached_key(|&index| {
        let size = u128::from(part.items[index].stride);
        let width = u128::from(part.items[index].width());
        Reverse(match which {
            0 => [size, width],
            1 => [width, size],
            _ => [size * width, size],
        })
    });
    order
}

/// In a chain each buffer meets only the one before, the one after, and those that live throughout. Then every other one
/// goes first. Which of them is on top matters by its padding, so there are four orders. For any other part, none.
pub fn chain_orders(part: &Part) -> Vec<Vec<usize>> {
    let (throughout, links): (Vec<usize>, Vec<usize>) =
        (0..part.items.len()).partition(|&index| part.items[index].sections().len() == part.loads.len());
    if links.len() < 3 || links.windows(3).any(|three| part.items[three[0]].meets(&part.items[three[2]])) {
        return Vec::new();
    }
    let [even, odd] = [0, 1].map(|skip| Vec::from_iter(links.iter().copied().skip(skip).step_by(2)));
    let (all, even, odd) = (&throughout[..], &even[..], &odd[..]);
    [[all, even, odd], [all, odd, even], [even, odd, all], [odd, even, all]].map(|order| order.concat()).into()
}

/// The same order, but the buffers that ended above `height` come sooner, since they found no room.
pub fn hastened(part: &Part, order: &[usize], offsets: &[u64], height: u64, random: &mut fastrand::Rng) -> Vec<usize> {
    let mut places: Vec<(usize, usize)> = Vec::with_capacity(order.len());
    let share = random.f64();
    for (place, &index) in order.iter().enumerate() {
        let is_high = offsets[index] + part.items[index].size > height;
        places.push((if is_high { (place as f64 * share) as usize } else { place + 1 }, index));
    }
    places.sort_by_key(|&(place, _)| place);
    places.into_iter().map(|(_, index)| index).collect()
}

/// Nothing, if it is stopped first.
pub fn pack(part: &Part, order: &[usize], deadline: &Deadline) -> Option<Vec<u64>> {
    let mut taken = Occupancy::new(part.loads.len());
    let mut offsets = vec![0; order.len()];
    for (count, &index) in order.iter().enumerate() {
        if count % 256 == 255 && deadline.is_due() {
            return None;
        }
        offsets[index] = taken.place(&part.items[index]);
    }
    Some(offsets)
}

#[derive(Clone, Copy)]
struct Extent {
    start: u64,
    end: u64,
}

/// Bytes in order, with those that touch joined. A thousand buffers in a stack are then one entry.
#[derive(Clone, Default)]
struct Extents(Vec<Extent>);

impl Extents {
    /// Returns whether any of it is new.
    fn add(&mut self, new: Extent) -> bool {
        let first = self.0.partition_point(|extent| extent.end < new.start);
        let count = self.0[first..].iter().take_while(|extent| extent.start <= new.end).count();
        if count == 0 {
            self.0.insert(first, new);
            return true;
        }
        let old = self.0[first];
        self.0[first] = Extent { start: new.start.min(old.start), end: new.end.max(self.0[first + count - 1].end) };
        self.0.drain(first + 1..first + count);
        new.start < old.start || new.end > old.end
    }
}

/// What is taken, in a binary tree over the sections. Node 1 is the root, and the children of `n` are `2n` and `2n + 1`.
/// A buffer belongs to the fewest nodes that make up its life.
struct Occupancy {
    leaves: usize,
    /// By the buffers that belong to each node.
    throughout: Vec<Extents>,
    /// By those that belong to it or to any node under it.
    sometime: Vec<Extents>,
    /// The nodes of the buffer in hand, and those above them.
    own: Vec<usize>,
    above: Vec<usize>,
}

impl Occupancy {
    fn new(sections: usize) -> Self {
        let leaves = sections.next_power_of_two();
        let nodes = vec![Extents::default(); 2 * leaves];
        Self { leaves, throughout: nodes.clone(), sometime: nodes, own: Vec::new(), above: Vec::new() }
    }

    fn find_nodes(&mut self, node: usize, first: usize, end: usize, item: &PartBuffer) {
        let wanted = item.sections();
        if wanted.start <= first && end <= wanted.end {
            self.own.push(node);
        } else if wanted.start < end && first < wanted.end {
            self.above.push(node);
            let middle = first.midpoint(end);
            self.find_nodes(2 * node, first, middle, item);
            self.find_nodes(2 * node + 1, middle, end, item);
        }
    }

    fn place(&mut self, item: &PartBuffer) -> u64 {
        self.own.clear();
        self.above.clear();
        self.find_nodes(1, 0, self.leaves, item);
        let offset = self.lowest_free(item);
        let extent = Extent { start: offset, end: offset + item.stride };
        for &node in &self.own {
            self.throughout[node].add(extent);
            // What a node has, those above it have too.
            let mut node = node;
            while node > 0 && self.sometime[node].add(extent) {
                node /= 2;
            }
        }
        offset
    }

    /// Rises past each extent in the way, until no node has one.
    fn lowest_free(&self, item: &PartBuffer) -> u64 {
        let own = self.own.iter().map(|&node| &self.sometime[node]);
        let above = self.above.iter().map(|&node| &self.throughout[node]);
        let mut ahead: Vec<&[Extent]> =
            own.chain(above).map(|extents| &extents.0[..]).filter(|extents| !extents.is_empty()).collect();
        let mut offset = 0;
        loop {
            let before = offset;
            for extents in &mut ahead {
                while let [extent, later @ ..] = *extents
                    && extent.start < offset + item.stride
                {
                    if extent.end > offset {
                        offset = aligned(extent.end, item.align);
                    }
                    *extents = later;
                }
            }
            if offset == before {
                return offset;
            }
        }
    }
}

/// The hot loops would spend most of their time on the division.
#[inline]
pub fn aligned(offset: u64, align: u64) -> u64 {
    if align.is_power_of_two() { (offset + align - 1) & !(align - 1) } else { offset.next_multiple_of(align) }
}
