//! Free blocks in address order. It gives what a walk along a linked list would find, and how long that walk would be.
//!
//! It is a B-tree. Each branch knows the largest block and the number of blocks under it, so no operation walks the list.

/// A node with more than this is halved. None is ever merged, though an empty one goes.
const MOST_PARTS: usize = 32;

#[derive(Clone, Default)]
pub struct FreeList {
    root: Node,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hole {
    pub address: u64,
    pub size: u64,
}

#[derive(Clone)]
enum Node {
    Leaf(Vec<Hole>),
    Inner(Vec<Branch>),
}

/// A node that is not empty, and the figures of the holes under it.
#[derive(Clone)]
struct Branch {
    end: u64,
    largest: u64,
    count: usize,
    node: Node,
}

impl Hole {
    fn end(self) -> u64 {
        self.address + self.size
    }
}

impl FreeList {
    /// `holes` are in address order.
    pub fn of(holes: &[Hole]) -> Self {
        // Nodes start with room to grow.
        const PARTS: usize = MOST_PARTS / 4 * 3;
        let mut level: Vec<Branch> = holes.chunks(PARTS).map(|holes| Branch::to(Node::Leaf(holes.into()))).collect();
        while level.len() > 1 {
            let parents = level.len().div_ceil(PARTS);
            let mut children = level.into_iter();
            level = (0..parents).map(|_| Branch::to(Node::Inner(children.by_ref().take(PARTS).collect()))).collect();
        }
        Self { root: level.pop().map(|branch| branch.node).unwrap_or_default() }
    }

    pub fn insert(&mut self, hole: Hole) {
        if let Some(upper) = self.root.insert(hole) {
            let lower = std::mem::take(&mut self.root);
            self.root = Node::Inner(vec![Branch::to(lower), Branch::to(upper)]);
        }
    }

    pub fn remove(&mut self, hole: Hole) {
        self.root.remove(hole);
        if self.root.parts() == 0 {
            self.root = Node::default();
        }
    }

    /// The first hole of at least `size` that ends after `from`, or else the first of all. With it, how many are looked at.
    pub fn walk(&self, from: u64, size: u64) -> (Option<Hole>, usize) {
        let all = self.root.count();
        let Some(found) = self.root.first_fit(from, size).or_else(|| self.root.first_fit(0, size)) else {
            return (None, all);
        };
        let passed = (self.root.ending_by(found.address) + all - self.root.ending_by(from)) % all;
        (Some(found), passed + 1)
    }

    pub fn footprint(&self) -> usize {
        2 * self.root.count() * size_of::<Hole>()
    }
}

impl Branch {
    fn to(node: Node) -> Self {
        Self { end: node.end(), largest: node.largest(), count: node.count(), node }
    }
}

impl Default for Node {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

/// The index of the first branch that ends after an address. To count has no branch to mispredict, as a search has.
fn branch_for(branches: &[Branch], address: u64) -> usize {
    branches.iter().filter(|branch| branch.end <= address).count()
}

fn hole_for(holes: &[Hole], address: u64) -> usize {
    holes.iter().filter(|hole| hole.end() <= address).count()
}

impl Node {
    fn parts(&self) -> usize {
        match self {
            Self::Leaf(holes) => holes.len(),
            Self::Inner(branches) => branches.len(),
        }
    }

    fn end(&self) -> u64 {
        match self {
            Self::Leaf(holes) => holes.last().map_or(0, |hole| hole.end()),
            Self::Inner(branches) => branches.last().map_or(0, |branch| branch.end),
        }
    }

    fn largest(&self) -> u64 {
        match self {
            Self::Leaf(holes) => holes.iter().map(|hole| hole.size).max().unwrap_or(0),
            Self::Inner(branches) => branches.iter().map(|branch| branch.largest).max().unwrap_or(0),
        }
    }

    fn count(&self) -> usize {
        match self {
            Self::Leaf(holes) => holes.len(),
            Self::Inner(branches) => branches.iter().map(|branch| branch.count).sum(),
        }
    }

    /// How many holes end at or below an address.
    fn ending_by(&self, address: u64) -> usize {
        match self {
            Self::Leaf(holes) => hole_for(holes, address),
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

    fn first_fit(&self, from: u64, size: u64) -> Option<Hole> {
        match self {
            Self::Leaf(holes) => holes.iter().copied().find(|hole| hole.size >= size && hole.end() > from),
            Self::Inner(branches) => branches
                .iter()
                .filter(|branch| branch.largest >= size && branch.end > from)
                .find_map(|branch| branch.node.first_fit(from, size)),
        }
    }

    /// Returns its upper half, if it has grown too large.
    fn insert(&mut self, hole: Hole) -> Option<Self> {
        match self {
            Self::Leaf(holes) => {
                holes.insert(hole_for(holes, hole.address), hole);
                (holes.len() > MOST_PARTS).then(|| Self::Leaf(holes.split_off(MOST_PARTS / 2)))
            }
            Self::Inner(branches) => {
                let index = branch_for(branches, hole.address).min(branches.len() - 1);
                let branch = &mut branches[index];
                if let Some(upper) = branch.node.insert(hole) {
                    *branch = Branch::to(std::mem::take(&mut branch.node));
                    branches.insert(index + 1, Branch::to(upper));
                } else {
                    branch.end = branch.end.max(hole.end());
                    branch.largest = branch.largest.max(hole.size);
                    branch.count += 1;
                }
                (branches.len() > MOST_PARTS).then(|| Self::Inner(branches.split_off(MOST_PARTS / 2)))
            }
        }
    }

    fn remove(&mut self, hole: Hole) {
        match self {
            Self::Leaf(holes) => _ = holes.remove(hole_for(holes, hole.address)),
            Self::Inner(branches) => {
                let index = branch_for(branches, hole.address);
                let branch = &mut branches[index];
                branch.node.remove(hole);
                branch.count -= 1;
                branch.end = branch.node.end();
                if branch.count == 0 {
                    branches.remove(index);
                } else if branch.largest == hole.size {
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
        let mut holes: BTreeMap<u64, Hole> = BTreeMap::new();
        for round in 0..9_000 {
            // It fills until the tree has three levels, drains to nothing, and fills again.
            let is_draining = (4_000..6_000).contains(&round);
            let address = 16 * random.u64(..SLOTS);
            let near = holes.range(address..).chain(&holes).next().map(|(_, &hole)| hole);
            match near {
                Some(hole) if is_draining || (hole.address == address && round % 4 == 0) => {
                    holes.remove(&hole.address);
                    list.remove(hole);
                }
                _ if is_draining || holes.contains_key(&address) => {}
                _ => {
                    // Large ones are rare, so that walks are long.
                    let hole = Hole { address, size: 16 - u64::from(random.u64(1..1 << 16).ilog2()) };
                    holes.insert(address, hole);
                    list.insert(hole);
                }
            }
            let mut order: Vec<Hole> = holes.values().copied().collect();
            if round % 3_500 == 0 {
                list = FreeList::of(&order);
            }
            let from = random.u64(..17 * SLOTS);
            let wanted = random.u64(1..=17);
            let passed = order.partition_point(|hole| hole.end() <= from);
            order.rotate_left(passed);
            let expected = match order.iter().position(|hole| hole.size >= wanted) {
                Some(index) => (Some(order[index]), index + 1),
                None => (None, order.len()),
            };
            assert_eq!(list.walk(from, wanted), expected, "in round {round}");
        }
    }
}
