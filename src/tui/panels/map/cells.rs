//! What each cell holds, and the character that shows it. Nothing live is ever drawn as nothing.

use ratatui::style::Style;

use super::layout::StripContent;
use super::palette::{BlockStyle, DrawPriority};
use crate::heap::{BlockId, State};
use crate::tui::draw::{EIGHTHS, Paint, Theme};

/// Less of a cell than this is nearer to none than to an eighth. Free bytes are bright, and must not look like more than they are.
const MIN_FREE: f32 = 1.0 / 16.0;
/// In eighths of a cell, for a lone block among free ones.
const THINNEST_BAR: usize = 3;

#[derive(Clone, Copy, Default)]
pub struct Cell {
    /// The share of it that is not free.
    solid: f32,
    /// The share of it that is any block at all.
    covered: f32,
    blocks: u32,
    first: Option<CellPart>,
    last: Option<BlockStyle>,
    /// The block that most wants to be seen. It gives the colour, and a click picks it.
    pub chief: Option<CellPart>,
    /// Set where no block is, but a strip is.
    pub other: Option<StripContent>,
}

/// What a cell has of one block.
#[derive(Clone, Copy)]
pub struct CellPart {
    pub block: BlockId,
    pub look: BlockStyle,
    pub share: f32,
}

/// What a cell has of some consecutive blocks.
pub struct CellBlocks {
    pub blocks: u32,
    pub solid: f32,
    pub covered: f32,
    pub chief: CellPart,
    pub last: BlockStyle,
}

pub struct Glyph {
    pub symbol: char,
    pub style: Style,
}

impl Cell {
    #[inline]
    pub fn add(&mut self, part: CellPart) {
        let solid = if part.look.is_free() { 0.0 } else { part.share };
        self.first.get_or_insert(part);
        self.add_crowd(CellBlocks { blocks: 1, solid, covered: part.share, chief: part, last: part.look });
    }

    #[inline]
    pub fn add_crowd(&mut self, cell_blocks: CellBlocks) {
        self.solid += cell_blocks.solid;
        self.covered += cell_blocks.covered;
        self.blocks += cell_blocks.blocks;
        self.last = Some(cell_blocks.last);
        if self
            .chief
            .is_none_or(|chief| (cell_blocks.chief.look.rank, cell_blocks.chief.share) > (chief.look.rank, chief.share))
        {
            self.chief = Some(cell_blocks.chief);
        }
    }

    /// `usual_free` is the paint of free blocks that are neither picked nor lit.
    pub fn glyph(&self, theme: Theme, usual_free: Paint) -> Option<Glyph> {
        let (Some(chief), Some(first), Some(last)) = (self.chief, self.first, self.last) else {
            return match self.other? {
                StripContent::Wanted => Some(Glyph { symbol: '▒', style: theme.text(Paint::Bad) }),
                StripContent::Unreserved | StripContent::Blocks(_) => {
                    Some(Glyph { symbol: '·', style: theme.text(Paint::Border) })
                }
            };
        };
        let chief = chief.look;
        if self.solid <= 0.0 && self.covered < 1.0 - MIN_FREE && !theme.is_mono() && !theme.ascii {
            // The segment ends here.
            return Some(Glyph { symbol: EIGHTHS[eighths(self.covered)], style: theme.text(chief.paint) });
        }
        if self.solid <= 0.0 {
            return Some(filled(chief, theme));
        }
        let has_free = self.covered - self.solid >= MIN_FREE || chief.is_free();
        // Where the chief is a free block, what is live beside it still shows.
        let solid = [chief, first.look, last].into_iter().find(|look| !look.is_free()).unwrap_or(BlockStyle::USED);
        Some(if solid.state != State::Used && (self.solid >= 0.5 || self.blocks > 2 || !has_free) {
            filled(solid, theme)
        } else if theme.is_mono() && chief.is_emphasised() && !chief.is_free() {
            filled(chief, theme)
        } else if has_free {
            let free = [chief, first.look, last].into_iter().find(|look| look.is_free());
            let ground = free.map_or(usual_free, |look| look.paint);
            self.partly_free(solid, ground, first.look.is_free() && !last.is_free(), theme)
        } else {
            self.with_nothing_free(chief, first, last, theme)
        })
    }

    fn with_nothing_free(&self, chief: BlockStyle, first: CellPart, last: BlockStyle, theme: Theme) -> Glyph {
        if self.covered < 1.0 - MIN_FREE {
            // The segment ends here.
            return Glyph { symbol: EIGHTHS[eighths(self.covered)], style: theme.text(chief.paint) };
        }
        // Of exactly two blocks, the border between them is shown.
        let is_pair = self.blocks == 2 && !first.look.is_free() && !last.is_free();
        if is_pair && !theme.is_mono() {
            let paint = |look: BlockStyle| if look.state == State::Used { look.paint } else { Paint::Ground };
            return Glyph { symbol: EIGHTHS[eighths(first.share)], style: theme.on(paint(first.look), paint(last)) };
        }
        if is_pair && chief.paint != Paint::Unlit {
            return Glyph { symbol: '▉', style: Style::new() };
        }
        filled(chief, theme)
    }

    fn partly_free(&self, solid: BlockStyle, ground: Paint, is_live_at_right: bool, theme: Theme) -> Glyph {
        let mut live = eighths(self.solid / self.covered);
        let mut paint = solid.paint;
        // A thin bar is lost beside the bright green, and it may be what pins a whole segment.
        if live <= THINNEST_BAR && self.blocks <= 3 && !theme.is_mono() {
            live = THINNEST_BAR;
            paint = theme.darker(paint);
        }
        if is_live_at_right && theme.is_mono() {
            Glyph { symbol: if self.solid < 0.25 { '▕' } else { '▐' }, style: Style::new() }
        } else if is_live_at_right && !theme.ascii {
            // The characters fill from the left, so the colours change places.
            Glyph { symbol: EIGHTHS[8 - live], style: theme.on(ground, paint) }
        } else {
            Glyph { symbol: EIGHTHS[live], style: theme.on(paint, ground) }
        }
    }
}

/// Never none of a cell, and never all of it.
fn eighths(share: f32) -> usize {
    ((share * 8.0).round() as usize).clamp(1, 7)
}

/// A whole cell of one look. Without colour, emphasis changes the character, since nothing else would show it.
fn filled(look: BlockStyle, theme: Theme) -> Glyph {
    let textured = |symbol| Glyph { symbol, style: theme.on(look.paint, Paint::Ground) };
    let solid = |symbol| Glyph { symbol, style: theme.text(look.paint) };
    match look.state {
        State::Free if theme.is_mono() && look.rank >= DrawPriority::Lit => textured('▒'),
        State::Free => Glyph { symbol: '░', style: theme.free(look.paint) },
        State::Pending => textured('▚'),
        State::Stranded => textured('╳'),
        State::Used if theme.is_mono() && look.is_emphasised() => solid('▓'),
        State::Used if theme.is_mono() && look.paint == Paint::Unlit => solid('▄'),
        State::Used | State::Unmapped => solid('█'),
    }
}
