//! The kinds of bytes that are held and of no use, each with its texture.

use crate::alloc::Policy;
use crate::heap::{BlockOrigin, State};
use crate::stage::{BlockView, HeapView};
use crate::tui::draw::Paint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waste {
    Rounding,
    /// The rest of a block that was not split.
    Unsplit,
    Padding,
    /// In an arena, where these bytes, the padding and the abandoned tails together are the stranded ones.
    Freed,
    Abandoned,
}

impl Waste {
    pub const ALL: [Self; 5] = [Self::Rounding, Self::Unsplit, Self::Padding, Self::Freed, Self::Abandoned];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rounding => "rounding",
            Self::Unsplit => "unsplit",
            Self::Padding => "padding",
            Self::Freed => "freed",
            Self::Abandoned => "abandoned",
        }
    }

    pub fn texture(self) -> char {
        match self {
            Self::Rounding => '▒',
            Self::Unsplit => '╱',
            Self::Padding => '┼',
            Self::Freed => '╳',
            Self::Abandoned => '╲',
        }
    }

    pub fn paint(self) -> Paint {
        match self {
            Self::Rounding | Self::Unsplit => Paint::Waste,
            Self::Padding | Self::Freed | Self::Abandoned => Paint::Stranded,
        }
    }

    /// The kind that a whole block is, if it is any.
    pub fn of(state: State, origin: BlockOrigin) -> Option<Self> {
        match (origin, state) {
            (BlockOrigin::Padding, _) => Some(Self::Padding),
            (BlockOrigin::AbandonedTail, _) => Some(Self::Abandoned),
            (_, State::Stranded) => Some(Self::Freed),
            _ => None,
        }
    }

    /// What a used block has after its buffer, in order.
    pub fn inside(block: &BlockView, policy: &dyn Policy) -> Vec<(Self, u64)> {
        let Some(allocation) = block.allocation else { return Vec::new() };
        let asked = allocation.requested.min(block.size);
        let rounded = policy.rounded(asked).unwrap_or(block.size).clamp(asked, block.size);
        let mut parts = vec![(Self::Rounding, rounded - asked), (Self::Unsplit, block.size - rounded)];
        parts.retain(|&(_, bytes)| bytes > 0);
        parts
    }

    /// In the order of [`Self::ALL`].
    pub fn totals(heap_view: &HeapView, policy: &dyn Policy) -> [u64; 5] {
        let mut totals = [0; 5];
        for block in heap_view.segments.iter().flat_map(|segment| &segment.blocks) {
            let whole = Self::of(block.state, block.origin).map(|waste| (waste, block.size));
            for (waste, bytes) in Self::inside(block, policy).into_iter().chain(whole) {
                totals[waste as usize] += bytes;
            }
        }
        totals
    }
}
