//! Which blocks are lit: those of a bin, of a source line, of a row of the Tree, or of a search.

use std::ops::RangeInclusive;

use crate::analysis::Blame;
use crate::base::parse_size;
use crate::edit::{Candidate, QueryMatcher};
use crate::heap::{BinId, Block, Heap, State};
use crate::job::{Job, TreeRoot};
use crate::workload::{LineId, StackId, Workload};

#[derive(Clone, Debug, PartialEq)]
pub enum Highlight {
    Bin(BinId),
    Blame(Blame),
    /// A line of the Source, with the stacks that pass through it, in order.
    Line(LineId, Vec<StackId>),
    /// A row of the Tree. The stacks are in order, and a holder is that of the search nearest to `position`.
    Branch {
        root: TreeRoot,
        position: usize,
        stacks: Vec<StackId>,
    },
    /// Ages are counted up to `position`, which follows the cursor.
    Query {
        matcher: QueryMatcher,
        position: usize,
    },
    /// These two find free blocks too, which no query can.
    Sizes(RangeInclusive<u64>),
    Segment(u32),
}

impl Highlight {
    /// If the text is just a size, such as `>1GiB`, or a segment, such as `#3`.
    pub fn of_blocks(text: &str) -> Option<Self> {
        if let Some(number) = text.strip_prefix('#') {
            return number.parse().ok().map(Self::Segment);
        }
        let size = parse_size(text.trim_start_matches(['<', '>', '='])).ok()?;
        Some(Self::Sizes(match text.chars().next() {
            Some('>') => size..=u64::MAX,
            Some('<') => 0..=size,
            // The screen shows three or four digits, and what it shows should be found.
            _ => size - size / 200..=size.saturating_add(size / 200),
        }))
    }

    /// Whether it came from `/`, so that its blocks are listed.
    pub fn is_search(&self) -> bool {
        matches!(self, Self::Query { .. } | Self::Sizes(_) | Self::Segment(_))
    }

    pub fn covers(&self, block: &Block, heap: &Heap, workload: &Workload, job: &Job) -> bool {
        match self {
            Self::Bin(bin) => block.bin == Some(*bin),
            Self::Blame(blame) => block.state.is_busy() && Blame::of(block, &workload.stacks) == *blame,
            Self::Line(_, stacks) => block.allocation.is_some_and(|allocation| {
                block.state == State::Used && stacks.binary_search(&allocation.stack).is_ok()
            }),
            Self::Branch { root, position, stacks } => block.allocation.is_some_and(|allocation| {
                let is_under_root = match root {
                    TreeRoot::Role(role) => job.role(allocation) == *role,
                    TreeRoot::Holder(path) => job.holder(allocation, *position) == path.as_deref(),
                };
                block.state == State::Used && is_under_root && stacks.binary_search(&allocation.stack).is_ok()
            }),
            Self::Query { matcher, position } => {
                Candidate::of_block(block, heap, *position).is_some_and(|each| matcher.matches(&each, workload, job))
            }
            Self::Sizes(_) | Self::Segment(_) if block.state == State::Unmapped => false,
            Self::Sizes(sizes) => {
                sizes.contains(&block.size) || block.allocation.is_some_and(|each| sizes.contains(&{ each.requested }))
            }
            Self::Segment(number) => heap[block.segment].number == *number,
        }
    }
}
