//! Shares out the blocks of a heap among the cells that are in sight.

use std::ops::Range;

use super::cells::{Cell, CellBlocks, CellPart};
use super::layout::{MapDensity, MapLayout, Strip, StripContent};
use super::palette::{BlockStyle, Palette};
use crate::heap::{BlockId, Heap, SortedBlocks, State};

/// Rounding must neither spill a block into the next cell nor lose one that is tiny.
const SLACK: f64 = 1e-7;
const MIN_SHARE: f64 = 1e-9;
/// A block of this many cells may have room for a label.
const WIDE_FROM: f64 = 3.0;

pub struct CellContents {
    pub cells: Vec<Cell>,
    pub wide: Vec<WideBlock>,
}

/// A block that is wide enough for a label, and the cells that it covers whole.
pub struct WideBlock {
    pub block: BlockId,
    pub look: BlockStyle,
    pub cells: Range<usize>,
}

struct CellFiller<'a> {
    contents: CellContents,
    heap: &'a Heap,
    palette: &'a Palette<'a>,
    /// Used blocks take turns at two shades, so that neighbours can be told apart.
    is_odd: bool,
}

impl CellContents {
    /// The `count` cells from cell `first` of a flow.
    pub fn of(
        map_layout: &MapLayout,
        sorted_blocks: SortedBlocks,
        palette: &Palette,
        first: f64,
        count: usize,
    ) -> Self {
        let contents = Self { cells: vec![Cell::default(); count], wide: Vec::new() };
        let mut filler = CellFiller { contents, heap: sorted_blocks.heap, palette, is_odd: false };
        let end = count as f64;
        for strip in &map_layout.strips {
            let start = strip.at - first;
            let length = strip.size as f64 / map_layout.scale;
            if start >= end || start + length.max(1.0) <= 0.0 {
                continue;
            }
            let StripContent::Blocks(segment) = strip.content else {
                let cells = start.max(0.0).ceil() as usize..(start + length).ceil().min(end) as usize;
                for cell in &mut filler.contents.cells[cells] {
                    cell.other = Some(strip.content);
                }
                continue;
            };
            // A segment smaller than a cell has the cell to itself, unless they lie end to end.
            let stretch =
                if map_layout.density == MapDensity::Dense { 1.0 } else { length.clamp(f64::MIN_POSITIVE, 1.0) };
            filler.add_strip(
                strip,
                sorted_blocks.chain_from(segment, strip.address),
                start,
                map_layout.scale * stretch,
            );
        }
        filler.contents
    }

    /// `from` and `to` are in cells. Returns the last cell that the block is in.
    #[inline]
    fn add(&mut self, block: BlockId, look: BlockStyle, from: f64, to: f64) -> usize {
        let count = self.cells.len();
        let first = ((from + SLACK) as usize).min(count - 1);
        let end = ((to - SLACK) as usize + 1).clamp(first + 1, count);
        for (index, cell) in (first..).zip(&mut self.cells[first..end]) {
            let share = to.min(index as f64 + 1.0) - from.max(index as f64);
            cell.add(CellPart { block, look, share: share.max(MIN_SHARE) as f32 });
        }
        if to - from >= WIDE_FROM {
            self.wide.push(WideBlock { block, look, cells: (from - SLACK).ceil() as usize..to as usize });
        }
        end - 1
    }
}

impl CellFiller<'_> {
    /// The strip starts at cell `start`, and a cell has `scale` bytes of it.
    fn add_strip(&mut self, strip: &Strip, mut chain: &[BlockId], start: f64, scale: f64) {
        let end = self.contents.cells.len() as f64;
        let per_byte = 1.0 / scale;
        while let Some(&id) = chain.split_off_first() {
            let block = &self.heap[id];
            let from = start + (block.address - strip.address) as f64 * per_byte;
            let size = block.size.min(strip.size.saturating_sub(block.address - strip.address));
            let to = (from + size as f64 * per_byte).min(end);
            if block.state == State::Unmapped || from >= end {
                break;
            }
            self.is_odd ^= block.state == State::Used;
            if to > 0.0 && size > 0 {
                let cell = self.contents.add(id, self.palette.look(id, block, self.is_odd), from.max(0.0), to);
                let cell_end = strip.address + strip.size.min(((cell as f64 + 1.0 - start) * scale) as u64);
                if let Some(cell_blocks) = self.cell_blocks(chain, cell_end, per_byte) {
                    chain = &chain[cell_blocks.blocks as usize..];
                    self.contents.cells[cell].add_crowd(cell_blocks);
                }
            }
        }
    }

    /// The blocks at the start of a chain that end by an address. In a large heap nearly all are in such a crowd, so each
    /// gets only a few sums, and just two get a look.
    #[inline]
    fn cell_blocks(&mut self, chain: &[BlockId], end: u64, per_byte: f64) -> Option<CellBlocks> {
        let (heap, palette) = (self.heap, self.palette);
        let mut is_odd = self.is_odd;
        let mut count = 0;
        let mut solid = 0;
        let mut chief = *chain.first()?;
        let mut is_chief_odd = false;
        let mut best_claim = 0;
        for &id in chain {
            let block = &heap[id];
            if block.end() > end || block.size == 0 {
                break;
            }
            count += 1;
            is_odd ^= block.state == State::Used;
            solid += block.size * u64::from(block.state != State::Free);
            // By rank and then by size, in one number, which is compared with one branch.
            let claim = (palette.rank(id, block) as u128) << u64::BITS | u128::from(block.size);
            if claim > best_claim {
                best_claim = claim;
                chief = id;
                is_chief_odd = is_odd;
            }
        }
        let last = *chain[..count].last()?;
        let share = |bytes: u64| (bytes as f64 * per_byte).max(MIN_SHARE) as f32;
        let look = palette.look(chief, &heap[chief], is_chief_odd);
        self.is_odd = is_odd;
        Some(CellBlocks {
            blocks: count as u32,
            solid: if solid == 0 { 0.0 } else { share(solid) },
            covered: share(heap[last].end() - heap[chain[0]].address),
            chief: CellPart { block: chief, look, share: share(heap[chief].size) },
            last: palette.look(last, &heap[last], is_odd),
        })
    }
}
