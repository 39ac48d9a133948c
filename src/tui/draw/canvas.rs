//! What panels draw on. Nothing drawn here can leave its area, or act on the terminal.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::theme::{Paint, Theme};
use crate::base::{plain, without_homes};
use crate::report::Paragraph;

/// A run of text in one style.
#[derive(Clone)]
pub struct Styled {
    pub text: String,
    pub style: Style,
}

impl Styled {
    pub fn new(text: impl ToString, style: Style) -> Self {
        Self { text: text.to_string(), style }
    }

    pub fn plain(text: impl ToString) -> Self {
        Self::new(text, Style::new())
    }

    pub fn bold(text: impl ToString) -> Self {
        Self::new(text, Style::new().bold())
    }
}

/// A place that can be clicked, and what that does.
pub struct ClickTarget<Action> {
    pub area: Rect,
    pub action: Action,
}

pub struct Canvas<'a, Action> {
    pub buffer: &'a mut Buffer,
    pub theme: Theme,
    /// Later entries lie on top.
    pub targets: Vec<ClickTarget<Action>>,
}

/// One line of wrapped text, and the index of the paragraph that it is from.
pub struct WrappedLine {
    pub paragraph: usize,
    pub text: String,
}

pub fn width_of(runs: &[Styled]) -> u16 {
    runs.iter().map(|run| run.text.width()).sum::<usize>().try_into().unwrap_or(u16::MAX)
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

pub fn lay_out<'a>(paragraphs: impl IntoIterator<Item = &'a Paragraph>, width: u16) -> Vec<WrappedLine> {
    let mut lines = Vec::new();
    for (index, paragraph) in paragraphs.into_iter().enumerate() {
        let texts = if paragraph.is_row {
            vec![paragraph.text.clone()]
        } else {
            wrap_hanging(&paragraph.text, width, paragraph.indent)
        };
        lines.extend(texts.into_iter().map(|text| WrappedLine { paragraph: index, text }));
    }
    lines
}

impl<Action> Canvas<'_, Action> {
    pub fn painted(&self, text: impl ToString, paint: Paint) -> Styled {
        Styled::new(text, self.theme.text(paint))
    }

    pub fn strong(&self, text: impl ToString, paint: Paint) -> Styled {
        Styled::new(text, self.theme.strong(paint))
    }

    pub fn dim(&self, text: impl ToString) -> Styled {
        self.painted(text, Paint::Dim)
    }

    /// Writes on an area's first row, with an ellipsis if the text is cut. Returns the rest of the area.
    pub fn put(&mut self, area: Rect, text: &str, style: Style) -> Rect {
        let area = area.intersection(self.buffer.area);
        if area.is_empty() {
            return Rect::ZERO;
        }
        let shown = if self.theme.hides_homes { without_homes(text) } else { text.into() };
        let text = plain(&shown);
        let (end, _) = self.buffer.set_stringn(area.x, area.y, &text, area.width.into(), style);
        if text.trim_end().width() > area.width.into() && end > area.x {
            self.buffer[(end - 1, area.y)].set_char('…');
        }
        after(area, end - area.x)
    }

    /// Writes on an area's first row. Returns the rest of the area.
    pub fn line(&mut self, mut area: Rect, runs: &[Styled]) -> Rect {
        for run in runs {
            area = self.put(area, &run.text, run.style);
        }
        area
    }

    /// One to a row, as far as they fit.
    pub fn lines(&mut self, area: Rect, lines: &[Vec<Styled>]) {
        for (index, line) in lines.iter().enumerate().take(area.height.into()) {
            self.line(row(area, index), line);
        }
    }

    /// Writes at an area's right end, if there is room. Returns what is left of it.
    pub fn line_right(&mut self, area: Rect, runs: &[Styled]) -> Rect {
        let Some(width) = area.width.checked_sub(width_of(runs)) else { return area };
        self.line(after(area, width), runs);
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
        for (index, line) in lines.iter().enumerate() {
            self.put(row(area, index), line, style);
        }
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

    pub fn on_click(&mut self, area: Rect, action: Action) {
        self.targets.push(ClickTarget { area, action });
    }
}

pub const EIGHTHS: [char; 9] = [' ', '▏', '▎', '▍', '▌', '▋', '▊', '▉', '█'];
pub const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
