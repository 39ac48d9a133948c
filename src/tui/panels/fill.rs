//! A block as a filled rectangle, with as much of its name and size as fits in it.

use ratatui::layout::Rect;
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::Canvas;
use crate::base::{Bytes, Precise, shorten};
use crate::tui::draw::{Paint, Styled, Theme, after, row};

/// How a stretch of cells is filled.
#[derive(Clone, Copy)]
pub struct Fill {
    pub symbol: char,
    pub paint: Paint,
}

impl Fill {
    pub fn solid(paint: Paint) -> Self {
        Self { symbol: '█', paint }
    }

    /// With no colour, only its texture can set it apart.
    pub fn emphasised(paint: Paint, theme: Theme) -> Self {
        Self { symbol: if theme.is_mono() { '▓' } else { '█' }, paint }
    }

    pub fn is_solid(self) -> bool {
        matches!(self.symbol, '█' | '▓')
    }

    pub fn free(paint: Paint) -> Self {
        Self { symbol: '░', paint }
    }

    pub fn is_free(self) -> bool {
        self.symbol == '░' || self.paint == Paint::Free
    }

    fn style(self, theme: Theme) -> Style {
        if self.is_solid() {
            theme.text(self.paint)
        } else if self.is_free() {
            theme.free(self.paint)
        } else {
            theme.on(self.paint, Paint::Ground)
        }
    }

    fn for_words(self, theme: Theme) -> Style {
        if self.is_solid() {
            theme.solid(self.paint).bold()
        } else if self.is_free() {
            theme.on_free(self.paint)
        } else {
            theme.on(self.paint, Paint::Ground).bold()
        }
    }

    /// Its entry in a legend.
    pub fn legend(self, canvas: &Canvas, label: &str) -> Vec<Styled> {
        let theme = canvas.theme;
        // A square does not run into the bars below it.
        let swatch = if !theme.is_mono() && (self.is_solid() || self.is_free() && !theme.ascii) {
            canvas.painted('■', self.paint)
        } else {
            Styled::new(self.symbol, self.style(theme))
        };
        vec![swatch, canvas.dim(format!(" {label}"))]
    }

    pub fn cover(self, canvas: &mut Canvas, area: Rect) {
        for place in area.positions() {
            canvas.cell(place.x, place.y, self.symbol, self.style(canvas.theme));
        }
    }

    /// For each of the `lines`, the first wording that fits. Returns whether the first line did.
    pub fn label(self, canvas: &mut Canvas, area: Rect, lines: &[Vec<String>]) -> bool {
        let fitting = |wordings: &Vec<String>| wordings.iter().find(|text| text.width() <= area.width.into()).cloned();
        let texts: Vec<String> = lines.iter().filter_map(fitting).take(area.height.into()).collect();
        let top = (usize::from(area.height) - texts.len()) / 2;
        let widest = texts.iter().map(|text| text.width()).max().unwrap_or(0);
        for (index, text) in texts.iter().enumerate() {
            // Words clear the texture behind them, so on one they share a box.
            let mut width = if self.symbol == '█' { text.width() } else { widest };
            // A texture right against a word makes it hard to read.
            if width + 4 <= area.width.into() {
                width += 2;
            }
            let spare = width - text.width();
            let text = format!("{}{text}{}", " ".repeat(spare / 2), " ".repeat(spare.div_ceil(2)));
            let place = after(row(area, top + index), (area.width - text.width() as u16) / 2);
            canvas.put(place, &text, self.for_words(canvas.theme));
        }
        lines.first().and_then(fitting).is_some()
    }
}

/// As in `1.5M`.
pub fn tight_size(size: u64) -> String {
    Bytes(size).to_string().replace(' ', "").replace("iB", "")
}

/// The longest first.
pub fn size_wordings(size: u64) -> Vec<String> {
    vec![Precise(size).to_string(), Bytes(size).to_string(), tight_size(size)]
}

/// One line for a thin bar, and two for a thick one.
pub fn name_and_size(name: &str, size: u64, area: Rect) -> Vec<Vec<String>> {
    const MIN_NAME_LENGTH: usize = 5;
    let names = vec![name.to_owned(), shorten(name, usize::from(area.width).max(MIN_NAME_LENGTH) - 1).into()];
    if area.height > 1 {
        return vec![names, size_wordings(size)];
    }
    vec![size_wordings(size).into_iter().map(|size| format!("{name} {size}")).chain(names).collect()]
}
