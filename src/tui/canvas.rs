//! What panels draw on. Nothing drawn here can leave its area, or act on the terminal.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::command::Command;
use super::theme::{Paint, Theme};
use crate::base::plain;
use crate::report::Passage;

/// A run of text in one style.
pub type Ink = (String, Style);

pub struct Canvas<'a> {
    pub buffer: &'a mut Buffer,
    pub theme: Theme,
    /// What a click does. Later entries lie on top.
    pub targets: &'a mut Vec<(Rect, Command)>,
}

pub fn width_of(inks: &[Ink]) -> u16 {
    inks.iter().map(|(text, _)| text.width()).sum::<usize>().try_into().unwrap_or(u16::MAX)
}

/// One row of an area, or an empty rectangle if it has no such row.
pub fn row(area: Rect, index: usize) -> Rect {
    if index < usize::from(area.height) { Rect { y: area.y + index as u16, height: 1, ..area } } else { Rect::ZERO }
}

/// What is left of an area after its first rows.
pub fn below(area: Rect, rows: usize) -> Rect {
    let rows = rows.min(area.height.into()) as u16;
    Rect { y: area.y + rows, height: area.height - rows, ..area }
}

/// What is left of an area after its first columns.
pub fn after(area: Rect, columns: u16) -> Rect {
    let columns = columns.min(area.width);
    Rect { x: area.x + columns, width: area.width - columns, ..area }
}

/// The first of `rows` rows to show of `count`, so that `current` is near the middle.
pub fn window(current: usize, count: usize, rows: usize) -> usize {
    current.saturating_sub(rows / 2).min(count.saturating_sub(rows))
}

pub fn wrap(text: &str, width: u16) -> Vec<String> {
    wrap_hanging(text, width, 0)
}

fn wrap_hanging(text: &str, width: u16, indent: usize) -> Vec<String> {
    let indent = " ".repeat(indent.min(usize::from(width) / 2));
    let options = textwrap::Options::new(usize::from(width).max(8))
        .subsequent_indent(&indent)
        .word_separator(textwrap::WordSeparator::AsciiSpace);
    textwrap::wrap(&plain(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
        .into_iter()
        .map(String::from)
        .collect()
}

/// Each line, with the index of its passage.
pub fn lay_out(passages: &[Passage], width: u16) -> Vec<(usize, String)> {
    let lines = |passage: &Passage| {
        if passage.is_row { vec![passage.text.clone()] } else { wrap_hanging(&passage.text, width, passage.indent) }
    };
    passages
        .iter()
        .enumerate()
        .flat_map(|(index, passage)| lines(passage).into_iter().map(move |line| (index, line)))
        .collect()
}

impl Canvas<'_> {
    pub fn ink(&self, text: impl ToString, paint: Paint) -> Ink {
        (text.to_string(), self.theme.text(paint))
    }

    /// Writes on an area's first row, with an ellipsis if the text is cut. Returns the rest of the area.
    pub fn put(&mut self, area: Rect, text: &str, style: Style) -> Rect {
        let area = area.intersection(self.buffer.area);
        if area.is_empty() {
            return Rect::ZERO;
        }
        let text = plain(text);
        let (end, _) = self.buffer.set_stringn(area.x, area.y, &text, area.width.into(), style);
        if text.trim_end().width() > area.width.into() && end > area.x {
            self.buffer[(end - 1, area.y)].set_char('…');
        }
        after(area, end - area.x)
    }

    pub fn line(&mut self, area: Rect, inks: &[Ink]) -> Rect {
        inks.iter().fold(area, |rest, (text, style)| self.put(rest, text, *style))
    }

    /// Writes at an area's right end, if there is room. Returns what is left of it.
    pub fn line_right(&mut self, area: Rect, inks: &[Ink]) -> Rect {
        let Some(width) = area.width.checked_sub(width_of(inks)) else { return area };
        self.line(after(area, width), inks);
        Rect { width, ..area }
    }

    pub fn centred(&mut self, area: Rect, text: &str, style: Style) {
        let lines = wrap(text, area.width);
        let top = usize::from(area.height).saturating_sub(lines.len()) / 2;
        for (index, line) in lines.iter().enumerate() {
            self.put(after(row(area, top + index), area.width.saturating_sub(line.width() as u16) / 2), line, style);
        }
    }

    /// Wraps, and returns the rows that are left.
    pub fn paragraph(&mut self, area: Rect, text: &str, style: Style) -> Rect {
        let lines = wrap(text, area.width);
        lines.iter().enumerate().for_each(|(index, line)| _ = self.put(row(area, index), line, style));
        below(area, lines.len())
    }

    pub fn cell(&mut self, x: u16, y: u16, symbol: char, style: Style) {
        if let Some(cell) = self.buffer.cell_mut((x, y)) {
            cell.reset();
            cell.set_char(symbol).set_style(style);
        }
    }

    /// A bar across an area's first row. Nothing above zero is drawn as nothing.
    pub fn gauge(&mut self, area: Rect, share: f64, paint: Paint) {
        let eighths = (share.clamp(0.0, 1.0) * f64::from(area.width) * 8.0).ceil() as usize;
        let bar: String = (0..eighths.div_ceil(8)).map(|cell| EIGHTHS[(eighths - cell * 8).min(8)]).collect();
        self.put(area, &bar, self.theme.text(paint));
    }

    pub fn highlight(&mut self, area: Rect) {
        self.buffer.set_style(area, self.theme.band());
    }

    pub fn on_click(&mut self, area: Rect, command: Command) {
        self.targets.push((area, command));
    }
}

pub const EIGHTHS: [char; 9] = [' ', '▏', '▎', '▍', '▌', '▋', '▊', '▉', '█'];
