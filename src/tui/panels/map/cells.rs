//! What each cell holds, and the character that shows it. Nothing live is ever drawn as nothing.

use std::ops::Range;

use ratatui::style::Style;

use super::flow::{Content, Flow, Tier};
use super::palette::{Look, Palette};
use crate::heap::{BlockId, Chart, State};
use crate::tui::draw::{EIGHTHS, Paint, Theme};

/// Rounding must neither spill a block into the next cell nor lose one that is tiny.
const SLACK: f64 = 1e-7;
/// A block of this many cells may have room for a label.
const WIDE_FROM: f64 = 3.0;

#[derive(Clone, Copy, Default)]
pub struct Cell {
    /// The share of it that is not free.
    solid: f32,
    /// The share of it that is any block at all.
    covered: f32,
    blocks: u32,
    first: Option<Part>,
    last: Option<Look>,
    /// The block that most wants to be seen. It gives the colour, and a click picks it.
    pub chief: Option<Part>,
    /// Set where no block is, but a strip is.
    other: Option<Content>,
}

/// What a cell has of one block.
#[derive(Clone, Copy)]
pub struct Part {
    pub block: BlockId,
    look: Look,
    share: f32,
}

/// A block that is wide enough for a label, and the cells that it covers whole.
pub struct Wide {
    pub block: BlockId,
    pub look: Look,
    pub cells: Range<usize>,
}

pub struct Survey {
    pub cells: Vec<Cell>,
    pub wide: Vec<Wide>,
}

pub struct Glyph {
    pub symbol: char,
    pub style: Style,
}

impl Survey {
    /// The `count` cells from cell `first` of a flow.
    pub fn of(flow: &Flow, chart: Chart, palette: &Palette, first: f64, count: usize) -> Self {
        let mut survey = Self { cells: vec![Cell::default(); count], wide: Vec::new() };
        let end = count as f64;
        // Used blocks take turns at two shades, so that neighbours can be told apart.
        let mut is_odd = false;
        for strip in &flow.strips {
            let start = strip.at - first;
            let length = strip.size as f64 / flow.scale;
            if start >= end || start + length.max(1.0) <= 0.0 {
                continue;
            }
            let Content::Blocks(segment) = strip.content else {
                for cell in &mut survey.cells[start.max(0.0).ceil() as usize..(start + length).ceil().min(end) as usize]
                {
                    cell.other = Some(strip.content);
                }
                continue;
            };
            // A segment smaller than a cell has the cell to itself, unless they lie end to end.
            let stretch = if flow.tier == Tier::Dense { 1.0 } else { length.clamp(f64::MIN_POSITIVE, 1.0) };
            let per_byte = 1.0 / (flow.scale * stretch);
            for (id, block) in chart.blocks_from(segment, strip.address) {
                let from = start + (block.address - strip.address) as f64 * per_byte;
                let size = block.size.min(strip.size.saturating_sub(block.address - strip.address));
                let to = (from + size as f64 * per_byte).min(end);
                if block.state == State::Unmapped || from >= end {
                    break;
                }
                is_odd ^= block.state == State::Used;
                if to > 0.0 && size > 0 {
                    survey.add(id, palette.look(id, block, is_odd), from.max(0.0), to);
                }
            }
        }
        survey
    }

    /// `from` and `to` are in cells.
    #[inline]
    fn add(&mut self, block: BlockId, look: Look, from: f64, to: f64) {
        let count = self.cells.len();
        let first = ((from + SLACK) as usize).min(count - 1);
        let end = ((to - SLACK) as usize + 1).clamp(first + 1, count);
        for (index, cell) in (first..).zip(&mut self.cells[first..end]) {
            let share = to.min(index as f64 + 1.0) - from.max(index as f64);
            cell.add(Part { block, look, share: share.max(1e-9) as f32 });
        }
        if to - from >= WIDE_FROM {
            self.wide.push(Wide { block, look, cells: (from - SLACK).ceil() as usize..to as usize });
        }
    }
}

impl Cell {
    #[inline]
    fn add(&mut self, part: Part) {
        if !part.look.is_free() {
            self.solid += part.share;
        }
        self.covered += part.share;
        self.blocks += 1;
        self.first.get_or_insert(part);
        self.last = Some(part.look);
        if self.chief.is_none_or(|chief| (part.look.rank, part.share) > (chief.look.rank, chief.share)) {
            self.chief = Some(part);
        }
    }

    pub fn glyph(&self, theme: Theme) -> Option<Glyph> {
        let (Some(chief), Some(first), Some(last)) = (self.chief, self.first, self.last) else {
            return match self.other? {
                Content::Wanted => Some(Glyph { symbol: '▒', style: theme.text(Paint::Bad) }),
                Content::Unreserved | Content::Blocks(_) => {
                    Some(Glyph { symbol: '·', style: theme.text(Paint::Border) })
                }
            };
        };
        let chief = chief.look;
        if self.solid <= 0.0 {
            return Some(filled(chief, theme));
        }
        let has_free = first.look.is_free() || last.is_free() || self.covered - self.solid > 1e-4;
        // Where the chief is a free block, what is live beside it still shows.
        let solid = [chief, first.look, last].into_iter().find(|look| !look.is_free()).unwrap_or(Look::USED);
        Some(if solid.state != State::Used && (self.solid >= 0.5 || self.blocks > 2 || !has_free) {
            filled(solid, theme)
        } else if theme.is_mono() && chief.is_emphasised() && !chief.is_free() {
            filled(chief, theme)
        } else if has_free {
            self.partly_free(solid, first.look.is_free() && !last.is_free(), theme)
        } else {
            self.with_nothing_free(chief, first, last, theme)
        })
    }

    fn with_nothing_free(&self, chief: Look, first: Part, last: Look, theme: Theme) -> Glyph {
        if self.covered < 0.94 {
            // The segment ends here.
            return Glyph { symbol: EIGHTHS[eighths(self.covered)], style: theme.text(chief.paint) };
        }
        // Of exactly two blocks, the border between them is shown.
        if self.blocks == 2 && !theme.is_mono() {
            let paint = |look: Look| if look.state == State::Used { look.paint } else { Paint::FreeGround };
            return Glyph { symbol: EIGHTHS[eighths(first.share)], style: theme.on(paint(first.look), paint(last)) };
        }
        if self.blocks == 2 && chief.paint != Paint::Unlit {
            return Glyph { symbol: '▉', style: Style::new() };
        }
        filled(chief, theme)
    }

    fn partly_free(&self, solid: Look, is_live_at_right: bool, theme: Theme) -> Glyph {
        if is_live_at_right && theme.is_mono() {
            Glyph { symbol: if self.solid < 0.25 { '▕' } else { '▐' }, style: Style::new() }
        } else if is_live_at_right && !theme.ascii {
            // The characters fill from the left, so the colours change places.
            Glyph { symbol: EIGHTHS[8 - eighths(self.solid)], style: theme.on(Paint::FreeGround, solid.paint) }
        } else {
            Glyph { symbol: EIGHTHS[eighths(self.solid)], style: theme.on(solid.paint, Paint::FreeGround) }
        }
    }
}

/// Never none of a cell, and never all of it.
fn eighths(share: f32) -> usize {
    ((share * 8.0).round() as usize).clamp(1, 7)
}

/// A whole cell of one look. Without colour, emphasis changes the character, since nothing else would show it.
fn filled(look: Look, theme: Theme) -> Glyph {
    let textured = |symbol| Glyph { symbol, style: theme.on(look.paint, Paint::FreeGround) };
    let solid = |symbol| Glyph { symbol, style: theme.text(look.paint) };
    match look.state {
        State::Free if theme.is_mono() && look.paint != Paint::Free => textured('▒'),
        State::Free => textured('░'),
        State::Pending => textured('▚'),
        State::Stranded => textured('╳'),
        State::Used if theme.is_mono() && look.is_emphasised() => solid('▓'),
        State::Used if theme.is_mono() && look.paint == Paint::Unlit => solid('▄'),
        State::Used | State::Unmapped => solid('█'),
    }
}
