//! One row of marks and their labels, none of which is ever drawn over another.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use crate::tui::draw::after;
use crate::tui::panels::Canvas;

#[derive(Clone, Copy, PartialEq)]
pub enum MarkShape {
    /// On its first cell.
    Point(char),
    /// The same, but left out if its label has no room.
    Callout(char),
    /// A ruler's, with its label close on its right, or left out.
    Tick,
    /// The same, with its label on its left.
    LastTick,
    Line(char),
    /// A line with these two ends.
    Bracket(char, char),
}

pub struct MarkRow {
    area: Rect,
    cells: Vec<MarkCell>,
}

#[derive(Clone, Copy, PartialEq)]
enum MarkCell {
    Empty,
    /// For a mark that is still to come.
    Kept,
    /// A point and its label may yet stand on it.
    Line,
    Taken,
}

impl MarkCell {
    fn is_blank(self) -> bool {
        matches!(self, Self::Empty | Self::Kept)
    }
}

impl MarkRow {
    pub fn new(area: Rect) -> Self {
        Self { area, cells: vec![MarkCell::Empty; if area.is_empty() { 0 } else { area.width.into() }] }
    }

    /// No label will stand on these cells from beside them.
    pub fn keep(&mut self, cells: Range<u16>) {
        for cell in self.cells.iter_mut().take(cells.end.into()).skip(cells.start.into()) {
            *cell = MarkCell::Kept;
        }
    }

    /// What is drawn first gets the best place. Of the `labels`, the first that fits is used.
    pub fn draw(&mut self, canvas: &mut Canvas, cells: Range<u16>, shape: MarkShape, labels: &[String], style: Style) {
        let start = usize::from(cells.start);
        let is_point = !matches!(shape, MarkShape::Line(_) | MarkShape::Bracket(..));
        let end = if is_point { start + 1 } else { usize::from(cells.end).max(start + 1) };
        let own = start..end.min(self.cells.len());
        let is_open = |cell: &usize| self.cells[*cell].is_blank() || is_point && self.cells[*cell] == MarkCell::Line;
        let open: Vec<usize> = own.clone().filter(is_open).collect();
        // A short label inside is clearer than a long one beside, where it stands under something else.
        let inside = labels.iter().find_map(|label| Some((self.place_inside(&own, label.width())?, label)));
        let label = inside
            .clone()
            .or_else(|| labels.iter().find_map(|label| Some((self.place_beside(&own, label.width(), shape)?, label))));
        // A bracket with no room for words still has room for a sign.
        let sign = labels
            .last()
            .filter(|last| last.width() == 1 && inside.is_none() && matches!(shape, MarkShape::Bracket(..)));
        let label = label.filter(|_| sign.is_none());
        let needs_label = matches!(shape, MarkShape::Callout(_) | MarkShape::Tick | MarkShape::LastTick);
        if open.is_empty() || needs_label && label.is_none() {
            return;
        }
        for cell in open {
            let symbol = match shape {
                _ if let Some(sign) = sign.filter(|_| cell == own.start.midpoint(own.end)) => {
                    sign.chars().next().unwrap_or(' ')
                }
                MarkShape::Bracket(..) if own.len() == 1 => '│',
                MarkShape::Bracket(left, _) if cell == own.start => left,
                MarkShape::Bracket(_, right) if cell + 1 == own.end => right,
                MarkShape::Bracket(..) => '─',
                MarkShape::Tick => '▏',
                MarkShape::LastTick => '▕',
                MarkShape::Point(symbol) | MarkShape::Callout(symbol) | MarkShape::Line(symbol) => symbol,
            };
            canvas.cell(self.area.x + cell as u16, self.area.y, symbol, style);
            self.cells[cell] = if is_point || !own.contains(&(cell + 1)) || cell == own.start {
                MarkCell::Taken
            } else {
                MarkCell::Line
            };
        }
        if let Some((place, label)) = label {
            let text = match shape {
                MarkShape::Tick => label.clone(),
                MarkShape::LastTick => format!(" {label}"),
                _ => format!(" {label} "),
            };
            canvas.put(after(self.area, place.start as u16), &text, style);
            self.cells[place].fill(MarkCell::Taken);
        }
    }

    /// As near the middle as there is room. Each place has the spaces that keep its label from its neighbours.
    fn place_inside(&self, own: &Range<usize>, width: usize) -> Option<Range<usize>> {
        let width = width + 2;
        let spare = own.len().checked_sub(width + 2)?;
        let is_clear = |start: &usize| self.cells[*start..start + width].iter().all(|cell| cell.is_blank());
        let starts = (own.start + 1..=own.start + 1 + spare).filter(is_clear);
        let start = starts.min_by_key(|start| start.abs_diff(own.start + 1 + spare / 2))?;
        Some(start..start + width)
    }

    fn place_beside(&self, own: &Range<usize>, width: usize, shape: MarkShape) -> Option<Range<usize>> {
        let width = width + if matches!(shape, MarkShape::Tick | MarkShape::LastTick) { 1 } else { 2 };
        let right = Some(own.end).filter(|_| shape != MarkShape::LastTick);
        let left = own.start.checked_sub(width).filter(|_| shape != MarkShape::Tick);
        let is_open = |cell: &MarkCell| {
            *cell == MarkCell::Empty
                || *cell == MarkCell::Line && matches!(shape, MarkShape::Point(_) | MarkShape::Callout(_))
        };
        let is_clear =
            |start: &usize| self.cells.get(*start..start + width).is_some_and(|cells| cells.iter().all(is_open));
        let start = [right, left].into_iter().flatten().find(is_clear)?;
        Some(start..start + width)
    }
}
