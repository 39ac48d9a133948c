//! What each cell holds, and the character that shows it. Nothing live is ever drawn as nothing.

use std::ops::Range;

use ratatui::style::Style;

use super::flow::{Content, Flow};
use super::palette::{Look, Palette};
use crate::heap::{BlockId, Chart, State};
use crate::tui::canvas::EIGHTHS;
use crate::tui::theme::{Paint, Theme};

#[derive(Clone, Copy, Default)]
pub struct Cell {
    /// The shares of it that are solid, and that are any block at all.
    solid: f32,
    covered: f32,
    blocks: u32,
    /// Its first block's look and share.
    lead: Option<(Look, f32)>,
    last: Option<Look>,
    /// The block that most wants to be seen. It gives the colour, and a click picks it.
    pub chief: Option<(BlockId, Look, f32)>,
    /// Set where no block is, but a strip is.
    pub other: Option<Content>,
}

/// A block that is wide enough for a label, and the cells that it covers whole.
pub struct Wide {
    pub block: BlockId,
    pub look: Look,
    pub cells: Range<usize>,
}

/// The `count` cells from cell `first` of a flow.
pub fn survey(flow: &Flow, chart: Chart, palette: &Palette, first: f64, count: usize) -> (Vec<Cell>, Vec<Wide>) {
    let (mut cells, mut wide) = (vec![Cell::default(); count], Vec::new());
    let end = count as f64;
    let mut is_odd = false;
    for strip in &flow.strips {
        let (start, length) = (strip.at - first, strip.size as f64 / flow.scale);
        if start >= end || start + length.max(1.0) <= 0.0 {
            continue;
        }
        let Content::Blocks(segment) = strip.content else {
            cells[start.max(0.0).ceil() as usize..(start + length).ceil().min(end) as usize]
                .iter_mut()
                .for_each(|cell| cell.other = Some(strip.content));
            continue;
        };
        // A segment smaller than a cell has the cell to itself, unless they lie end to end.
        let stretch = if flow.tier == super::flow::Tier::Dense { 1.0 } else { length.clamp(f64::MIN_POSITIVE, 1.0) };
        let per_byte = 1.0 / (flow.scale * stretch);
        for (id, block) in chart.blocks_from(segment, strip.address) {
            let from = start + (block.address - strip.address) as f64 * per_byte;
            let to = (from + block.size as f64 * per_byte).min(end);
            if block.state == State::Unmapped || from >= end {
                break;
            }
            is_odd ^= block.state == State::Used;
            if to <= 0.0 || block.size == 0 {
                continue;
            }
            let (look, from) = (palette.look(id, block, is_odd), from.max(0.0));
            // Rounding must neither spill a block into the next cell nor lose one that is tiny.
            let head = ((from + 1e-7) as usize).min(count - 1);
            for (index, cell) in (head..).zip(&mut cells[head..((to - 1e-7) as usize + 1).clamp(head + 1, count)]) {
                cell.add(id, look, (to.min(index as f64 + 1.0) - from.max(index as f64)).max(1e-9) as f32);
            }
            if to - from >= 3.0 {
                wide.push(Wide { block: id, look, cells: (from - 1e-7).ceil() as usize..to as usize });
            }
        }
    }
    (cells, wide)
}

impl Cell {
    #[inline]
    fn add(&mut self, block: BlockId, look: Look, share: f32) {
        self.solid += if look.state == State::Free { 0.0 } else { share };
        (self.covered, self.blocks, self.last) = (self.covered + share, self.blocks + 1, Some(look));
        self.lead.get_or_insert((look, share));
        if self.chief.is_none_or(|(_, chief, most)| (look.rank, share) > (chief.rank, most)) {
            self.chief = Some((block, look, share));
        }
    }

    /// With `by_glyph`, emphasis changes the character too, since nothing else would show it without colour.
    pub fn glyph(&self, theme: Theme, by_glyph: bool) -> Option<(char, Style)> {
        let Some((_, chief, _)) = self.chief else {
            return self.other.map(|other| {
                if other == Content::Wanted {
                    ('▒', theme.text(Paint::Bad))
                } else {
                    ('·', theme.text(Paint::Border))
                }
            });
        };
        let ((lead, lead_share), last) = (self.lead?, self.last?);
        let eighths = |share: f32| ((share * 8.0).round() as usize).clamp(1, 7);
        let is_free = |look: Look| look.state == State::Free;
        let whole = |look: Look| match look.state {
            State::Free if look.paint == Paint::Free => ('░', theme.on(Paint::Free, Paint::FreeGround)),
            State::Free => (if by_glyph { '▒' } else { '░' }, theme.on(look.paint, Paint::FreeGround)),
            State::Pending => ('▚', theme.on(look.paint, Paint::FreeGround)),
            State::Stranded => ('╳', theme.on(look.paint, Paint::FreeGround)),
            _ if by_glyph && look.is_emphasised() => ('▓', theme.text(look.paint)),
            _ if by_glyph && look.paint == Paint::Unlit => ('▄', theme.text(look.paint)),
            _ => ('█', theme.text(look.paint)),
        };
        let has_free = is_free(lead) || is_free(last) || self.covered - self.solid > 1e-4;
        // Where the chief is a free block, what is live beside it still shows.
        let solid = [chief, lead, last].into_iter().find(|&look| !is_free(look)).unwrap_or(Look::USED);
        Some(match (self.solid > 0.0, has_free) {
            (false, _) => whole(chief),
            _ if solid.state != State::Used && (self.solid >= 0.5 || self.blocks > 2 || !has_free) => whole(solid),
            _ if by_glyph && chief.is_emphasised() && !is_free(chief) => whole(chief),
            (true, false) if self.covered < 0.94 => (EIGHTHS[eighths(self.covered)], theme.text(chief.paint)),
            (true, false) if self.blocks == 2 && theme.is_mono() && chief.paint != Paint::Unlit => ('▉', Style::new()),
            (true, false) if self.blocks == 2 && !theme.is_mono() => {
                let behind = if last.state == State::Used { last.paint } else { Paint::FreeGround };
                (
                    EIGHTHS[eighths(lead_share)],
                    theme.on(if lead.state == State::Used { lead.paint } else { Paint::FreeGround }, behind),
                )
            }
            (true, false) => whole(chief),
            // Live at the right: the characters fill from the left, so the colours change places.
            _ if is_free(lead) && !is_free(last) && theme.is_mono() => {
                (if self.solid < 0.25 { '▕' } else { '▐' }, Style::new())
            }
            _ if is_free(lead) && !is_free(last) && !theme.ascii => {
                (EIGHTHS[8 - eighths(self.solid)], theme.on(Paint::FreeGround, solid.paint))
            }
            _ => (EIGHTHS[eighths(self.solid)], theme.on(solid.paint, Paint::FreeGround)),
        })
    }
}
