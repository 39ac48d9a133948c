//! Which blocks are lit: those of a bin, of a source line, of a row of the Tree, or of a search.

use std::ops::RangeInclusive;

use crate::analysis::Blame;
use crate::base::parse_size;
use crate::heap::{AllocationInfo, BinId, Block, Heap, State};
use crate::job::{Job, TreeRoot};
use crate::workload::{StackId, Workload};

#[derive(Clone, Debug, PartialEq)]
pub enum Highlight {
    Bin(BinId),
    Blame(Blame),
    /// A row of the Tree. The stacks are in order, and a holder is that of the search nearest to `position`.
    Branch {
        root: TreeRoot,
        position: usize,
        stacks: Vec<StackId>,
    },
    Query(Query),
}

/// What was typed after `/`. It finds a block by its name, stack, size or segment.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    /// In lower case.
    text: String,
    sizes: Option<RangeInclusive<u64>>,
    segment: Option<u32>,
    /// By stack, whether any of its frames has the text.
    stacks: Vec<bool>,
}

impl Highlight {
    pub fn covers(&self, block: &Block, heap: &Heap, workload: &Workload, job: &Job) -> bool {
        match self {
            Self::Bin(bin) => block.bin == Some(*bin),
            Self::Blame(blame) => block.state.is_busy() && Blame::of(block, &workload.stacks) == *blame,
            Self::Branch { root, position, stacks } => block.allocation.is_some_and(|allocation| {
                let is_under_root = match root {
                    TreeRoot::Role(role) => job.role(allocation) == *role,
                    TreeRoot::Holder(path) => job.holder(allocation, *position) == path.as_deref(),
                };
                block.state == State::Used && is_under_root && stacks.binary_search(&allocation.stack).is_ok()
            }),
            Self::Query(query) => block.state != State::Unmapped && query.finds(block, heap, workload),
        }
    }
}

impl Query {
    pub fn new(text: &str, workload: &Workload) -> Self {
        let text = text.trim().to_lowercase();
        let size = parse_size(text.trim_start_matches(['<', '>', '='])).ok();
        let sizes = size.map(|size| match text.chars().next() {
            Some('>') => size..=u64::MAX,
            Some('<') => 0..=size,
            // The screen shows three or four digits, and what it shows should be found.
            _ => size - size / 200..=size.saturating_add(size / 200),
        });
        let stacks = &workload.stacks;
        // With a line number the text must be the end, or `train.py:2` would find line 25.
        let is_numbered = text.rsplit_once(':').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
        let has_text = |line: String| if is_numbered { line.ends_with(&text) } else { line.contains(&text) };
        let lines: Vec<bool> =
            stacks.lines().map(|line| size.is_none() && has_text(line.to_string().to_lowercase())).collect();
        let matches = |stack| {
            let mut frames = stacks.frames(StackId::new(stack));
            frames.any(|frame| lines[frame.line.index()] || frame.function.eq_ignore_ascii_case(&text))
        };
        let segment = text.strip_prefix('#').and_then(|number| number.parse().ok());
        Self { sizes, segment, stacks: (0..stacks.count()).map(matches).collect(), text }
    }

    fn finds(&self, block: &Block, heap: &Heap, workload: &Workload) -> bool {
        if self.segment == Some(heap[block.segment].number) || self.has_size(block.size) {
            return true;
        }
        let Some(allocation) = block.allocation else { return false };
        self.has_size(allocation.requested)
            || self.stacks.get(allocation.stack.index()) == Some(&true)
            || self.names(allocation, workload)
    }

    fn has_size(&self, size: u64) -> bool {
        self.sizes.as_ref().is_some_and(|sizes| sizes.contains(&size))
    }

    fn names(&self, allocation: AllocationInfo, workload: &Workload) -> bool {
        if let Some(name) = workload.buffers.get(allocation.buffer.index()) {
            return name.to_lowercase().contains(&self.text);
        }
        // A trace's names, such as `t12` and `old3`, have to be made, so only a text like one is compared with them.
        let could_be_made = self.text.starts_with(['t', 'o']) && self.text.ends_with(char::is_numeric);
        could_be_made && workload.buffer_name(allocation.buffer, allocation.born) == self.text
    }
}
