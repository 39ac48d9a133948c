//! Which rows of the Tree are open, and which is picked.

use std::collections::{BinaryHeap, HashMap, HashSet};

use crate::job::{BranchPath, CallBranch, CallTree, TreeGrouping};

#[derive(Clone, Debug, Default)]
pub struct Folds {
    /// Those that the user has opened or closed. The others open, the largest first, as far as there is room.
    chosen: HashMap<BranchPath, bool>,
    pub grouping: TreeGrouping,
    pub picked: Option<BranchPath>,
    /// The panel's rows, when it was last drawn.
    pub height: usize,
}

pub struct TreeRow<'a> {
    pub branch: &'a CallBranch,
    pub is_open: bool,
}

impl Folds {
    pub fn rows<'a>(&self, tree: &'a CallTree, height: usize) -> Vec<TreeRow<'a>> {
        let open = self.open_branches(tree, height);
        let mut rows = Vec::new();
        let mut waiting: Vec<&CallBranch> = tree.roots.iter().rev().collect();
        while let Some(branch) = waiting.pop() {
            let is_open = open.contains(&branch.path);
            if is_open {
                waiting.extend(branch.children.iter().rev());
            }
            rows.push(TreeRow { branch, is_open });
        }
        rows
    }

    fn open_branches<'a>(&self, tree: &'a CallTree, height: usize) -> HashSet<&'a BranchPath> {
        let total: u64 = tree.roots.iter().map(|root| root.bytes).sum();
        let mut seen: Vec<&CallBranch> = tree.roots.iter().collect();
        let mut largest: BinaryHeap<(u64, usize)> =
            seen.iter().enumerate().map(|(index, root)| (root.bytes, index)).collect();
        // Roots with next to nothing come last, and need not be in sight.
        let mut rows = seen.iter().filter(|root| root.bytes >= total / 50).count();
        let mut open = HashSet::new();
        while let Some((bytes, index)) = largest.pop() {
            let branch = seen[index];
            let has_room = rows + branch.children.len() <= height && bytes >= total / 20;
            if branch.children.is_empty() || !self.chosen.get(&branch.path).copied().unwrap_or(has_room) {
                continue;
            }
            open.insert(&branch.path);
            rows += branch.children.len();
            for child in &branch.children {
                largest.push((child.bytes, seen.len()));
                seen.push(child);
            }
        }
        open
    }

    /// Opens or closes the picked row, and leaves the others as they are. Returns whether it has anything under it.
    pub(super) fn toggle(&mut self, tree: &CallTree) -> bool {
        let rows = self.rows(tree, self.height);
        let is_picked = |row: &TreeRow| Some(&row.branch.path) == self.picked.as_ref();
        if !rows.iter().any(|row| is_picked(row) && !row.branch.children.is_empty()) {
            return false;
        }
        let chosen: Vec<_> = rows.iter().map(|row| (row.branch.path.clone(), row.is_open != is_picked(row))).collect();
        self.chosen.extend(chosen);
        true
    }
}
