//! Who holds the memory: by role or by holder, and then down the call stack from its outermost frame.
//!
//! What is dull is folded away: PyTorch's own frames, calls that lead to only one place, and branches with next to nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ByRole, RoleBreakdown};
use crate::workload::{FrameKind, LineId, Role, StackId, Stacks};

/// A branch with less than one part in this many of its parent goes among the others.
const SMALL: u64 = 25;
/// Deeper than this, stacks are not told apart.
const MAX_DEPTH: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BranchLabel {
    Root,
    Line(LineId),
    /// Blocks with no frame below their parent's.
    NoFrame,
    /// The small branches, together.
    Others,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TreeGrouping {
    #[default]
    Role,
    Holder,
}

/// What the blocks under one root have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TreeRoot {
    Role(Role),
    /// Its path, or `None` for the blocks that no search reached.
    Holder(Option<Arc<str>>),
}

/// What tells a branch from the others, at any moment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BranchPath {
    pub root: TreeRoot,
    /// From below the root.
    pub labels: Vec<BranchLabel>,
}

#[derive(Clone, Debug)]
pub struct CallBranch {
    pub path: BranchPath,
    pub bytes: u64,
    /// That of most of its bytes.
    pub role: Role,
    /// In order.
    pub stacks: Vec<StackId>,
    /// Most bytes first.
    pub children: Vec<CallBranch>,
}

impl CallBranch {
    pub fn label(&self) -> BranchLabel {
        self.path.labels.last().copied().unwrap_or(BranchLabel::Root)
    }
}

pub struct CallTree {
    /// Most bytes first.
    pub roots: Vec<CallBranch>,
}

/// One stack's blocks, with its lines from the outermost.
struct Leaf {
    stack: StackId,
    role: Role,
    bytes: u64,
    lines: Vec<LineId>,
}

impl CallTree {
    pub fn of(breakdown: &RoleBreakdown, grouping: TreeGrouping, stacks: &Stacks) -> Self {
        let mut by_root = BTreeMap::<TreeRoot, Vec<Leaf>>::new();
        for group in &breakdown.groups {
            let frames = stacks.frames(group.stack).filter(|frame| frame.owner >= FrameKind::Library);
            let mut lines: Vec<LineId> = frames.map(|frame| frame.line).collect();
            lines.reverse();
            let root = match grouping {
                TreeGrouping::Role => TreeRoot::Role(group.role),
                TreeGrouping::Holder => TreeRoot::Holder(group.holder.clone()),
            };
            by_root.entry(root).or_default().push(Leaf {
                stack: group.stack,
                role: group.role,
                bytes: group.bytes,
                lines,
            });
        }
        let root = |(root, leaves): (TreeRoot, Vec<Leaf>)| {
            branch(BranchPath { root, labels: Vec::new() }, &Vec::from_iter(&leaves), Some(0))
        };
        let mut roots: Vec<CallBranch> = by_root.into_iter().map(root).filter(|root| root.bytes > 0).collect();
        roots.sort_by_key(|root| Reverse(root.bytes));
        Self { roots }
    }
}

/// The leaves share their first `shared` lines. With `None` the branch is not divided.
fn branch(path: BranchPath, leaves: &[&Leaf], shared: Option<usize>) -> CallBranch {
    let bytes = leaves.iter().map(|leaf| leaf.bytes).sum();
    let mut stacks: Vec<StackId> = leaves.iter().map(|leaf| leaf.stack).collect();
    stacks.sort();
    stacks.dedup();
    let mut by_role = ByRole::default();
    for leaf in leaves {
        by_role[leaf.role] += leaf.bytes;
    }
    let role = by_role.ranked().first().copied().unwrap_or_default();
    let children = match shared {
        Some(shared) if path.labels.len() < MAX_DEPTH => children(&path, leaves, shared, bytes),
        _ => Vec::new(),
    };
    CallBranch { path, bytes, role, stacks, children }
}

fn children(parent: &BranchPath, leaves: &[&Leaf], mut depth: usize, total: u64) -> Vec<CallBranch> {
    let path =
        |label: BranchLabel| BranchPath { root: parent.root.clone(), labels: [&parent.labels[..], &[label]].concat() };
    let first_depth = depth;
    let mut small = Vec::new();
    let mut large = divide(leaves, depth, total, &mut small);
    // A fork that has only one large branch is no fork, so look further down that.
    while let [(Some(_), only)] = &large[..] {
        let mut smaller = Vec::new();
        let next = divide(only, depth + 1, total, &mut smaller);
        if !matches!(next[..], [(Some(_), _)] | [_, _, ..]) {
            break;
        }
        small.extend(smaller);
        large = next;
        depth += 1;
    }
    if matches!(large[..], [] | [(None, _)]) {
        return Vec::new();
    }
    let mut children = Vec::new();
    for (line, leaves) in large {
        children.push(match line {
            Some(line) => branch(path(BranchLabel::Line(line)), &leaves, Some(depth + 1)),
            // They end at the last of the lines that were passed over.
            None if depth > first_depth => branch(path(BranchLabel::Line(leaves[0].lines[depth - 1])), &leaves, None),
            None => branch(path(BranchLabel::NoFrame), &leaves, None),
        });
    }
    children.sort_by_key(|child| Reverse(child.bytes));
    if !small.is_empty() {
        children.push(branch(path(BranchLabel::Others), &small, None));
    }
    children
}

/// By their line at `depth`. Those of the lines that hold little are moved to `small`.
fn divide<'a>(
    leaves: &[&'a Leaf],
    depth: usize,
    total: u64,
    small: &mut Vec<&'a Leaf>,
) -> Vec<(Option<LineId>, Vec<&'a Leaf>)> {
    let mut by_line = BTreeMap::<Option<LineId>, Vec<&Leaf>>::new();
    for &leaf in leaves {
        by_line.entry(leaf.lines.get(depth).copied()).or_default().push(leaf);
    }
    let mut large = Vec::new();
    for (line, leaves) in by_line {
        if leaves.iter().map(|leaf| leaf.bytes).sum::<u64>() < total / SMALL {
            small.extend(leaves);
        } else {
            large.push((line, leaves));
        }
    }
    large
}
