//! A frame as text or as SVG.

use std::fmt::Write;

use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Modifier};
use unicode_width::UnicodeWidthStr;

use super::canvas::EIGHTHS;
use super::theme::ColourMode;

/// A cell, and the margin, in pixels.
const WIDTH: f32 = 9.0;
const HEIGHT: f32 = 19.0;
const MARGIN: f32 = 14.0;

pub struct RenderedFrame {
    buffer: Buffer,
    colour_mode: ColourMode,
}

/// As SVG spells them.
struct Colours {
    text: String,
    ground: String,
}

/// Cells side by side that are drawn as one element.
struct CellRun<'a> {
    column: usize,
    first: &'a Cell,
    content: String,
}

/// The frames one after another, for ever. A viewer that cannot animate shows the last.
pub fn animation(frames: &[RenderedFrame], seconds_each: f32) -> String {
    let Some(last) = frames.last() else { return String::new() };
    let width = f32::from(last.buffer.area.width) * WIDTH + 2.0 * MARGIN;
    let height = f32::from(last.buffer.area.height) * HEIGHT + 2.0 * MARGIN;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" width=\"{width}\" height=\"{height}\" font-size=\"15\" \
         font-family=\"'DejaVu Sans Mono',Menlo,Consolas,monospace\" xml:space=\"preserve\">\n\
         <rect width=\"{width}\" height=\"{height}\" rx=\"8\" fill=\"{}\"/>\n",
        last.defaults().ground
    );
    for (index, frame) in frames.iter().enumerate() {
        let visibility = |shown: usize| if shown == index { "visible" } else { "hidden" };
        _ = writeln!(
            svg,
            "<g transform=\"translate({MARGIN} {MARGIN})\" visibility=\"{}\">",
            visibility(frames.len() - 1)
        );
        if frames.len() > 1 {
            let values = (0..frames.len()).map(visibility).collect::<Vec<_>>().join(";");
            let seconds = seconds_each * frames.len() as f32;
            _ = writeln!(
                svg,
                "<animate attributeName=\"visibility\" values=\"{values}\" dur=\"{seconds}s\" calcMode=\"discrete\" repeatCount=\"indefinite\"/>"
            );
        }
        svg += &frame.elements();
        svg += "</g>\n";
    }
    svg + "</svg>\n"
}

impl RenderedFrame {
    pub fn new(buffer: Buffer, colour_mode: ColourMode) -> Self {
        Self { buffer, colour_mode }
    }

    /// For one panel: of the empty rows inside it, only one stays between two others.
    pub fn without_spare_rows(mut self) -> Self {
        let width = usize::from(self.buffer.area.width);
        let is_empty =
            |row: &[Cell]| row[1..width - 1].iter().all(|cell| cell.symbol() == " " && cell.bg == Color::Reset);
        let mut rows: Vec<&[Cell]> = self.buffer.content.chunks(width).collect();
        rows.dedup_by(|row, above| is_empty(row) && is_empty(above));
        if rows.len() > 3 && is_empty(rows[rows.len() - 2]) {
            rows.remove(rows.len() - 2);
        }
        self.buffer.area.height = rows.len() as u16;
        self.buffer.content = rows.concat();
        self
    }

    fn rows(&self) -> impl Iterator<Item = Vec<CellRun<'_>>> {
        self.buffer.content.chunks(self.buffer.area.width.max(1).into()).map(runs_of)
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for row in self.rows() {
            let line: String = row.into_iter().map(|run| run.content).collect();
            text += line.trim_end();
            text.push('\n');
        }
        text
    }

    #[cfg(test)]
    pub fn cells(&self) -> &[Cell] {
        &self.buffer.content
    }

    fn defaults(&self) -> Colours {
        match self.colour_mode {
            ColourMode::Light => Colours { text: "#24292f".into(), ground: "#ffffff".into() },
            ColourMode::Dark | ColourMode::Mono => Colours { text: "#dfe3ea".into(), ground: "#16181d".into() },
        }
    }

    fn colours(&self, cell: &Cell) -> Colours {
        let defaults = self.defaults();
        let text = rgb(cell.fg).unwrap_or(defaults.text);
        let ground = rgb(cell.bg).unwrap_or(defaults.ground);
        if cell.modifier.contains(Modifier::REVERSED) {
            Colours { text: ground, ground: text }
        } else {
            Colours { text, ground }
        }
    }

    /// Bars and lines are drawn as shapes, since fonts leave gaps between them.
    fn elements(&self) -> String {
        let mut shapes = String::new();
        let mut texts = String::new();
        for (index, row) in self.rows().enumerate() {
            let y = index as f32 * HEIGHT;
            for CellRun { column, first, content } in row {
                let x = column as f32 * WIDTH;
                let width = content.width() as f32 * WIDTH;
                let colours = self.colours(first);
                if colours.ground != self.defaults().ground {
                    shapes += &rectangle([x, y, width, HEIGHT], &colours.ground, 1.0);
                }
                if let Some(shape) = shape(first.symbol(), width) {
                    for [left, top, width, height] in shape.rectangles {
                        shapes += &rectangle([x + left, y + top, width, height], &colours.text, shape.opacity);
                    }
                } else if !content.trim().is_empty() {
                    texts += &words(&content, x, y, &colours.text, first.modifier.contains(Modifier::BOLD));
                }
            }
        }
        format!("<g shape-rendering=\"crispEdges\">{shapes}</g>\n{texts}")
    }
}

fn runs_of(row: &[Cell]) -> Vec<CellRun<'_>> {
    let continues = |first: &Cell, next: &Cell| {
        let are_text = first.symbol().is_ascii() && next.symbol().is_ascii();
        let are_one_bar = first.symbol() == next.symbol() && "█░▒▓─━═▁▂▃▄▅▆▇".contains(first.symbol());
        first.style() == next.style() && (are_text || are_one_bar)
    };
    let mut runs: Vec<CellRun> = Vec::new();
    let mut column = 0;
    while let Some(cell) = row.get(column) {
        match runs.last_mut() {
            Some(run) if continues(run.first, cell) => run.content += cell.symbol(),
            _ => runs.push(CellRun { column, first: cell, content: cell.symbol().into() }),
        }
        // A wide character covers the next cell too.
        column += cell.symbol().width().max(1);
    }
    runs
}

fn rectangle([x, y, width, height]: [f32; 4], fill: &str, opacity: f32) -> String {
    let opacity = if opacity < 1.0 { format!(" opacity=\"{opacity}\"") } else { String::new() };
    format!("<path d=\"M{x} {y}h{width}v{height}h-{width}z\" fill=\"{fill}\"{opacity}/>")
}

fn words(content: &str, left: f32, top: f32, fill: &str, is_bold: bool) -> String {
    const BASELINE: f32 = 14.5;
    let x = left + (content.len() - content.trim_start().len()) as f32 * WIDTH;
    let y = top + BASELINE;
    let length = content.trim().width() as f32 * WIDTH;
    let weight = if is_bold { " font-weight=\"bold\"" } else { "" };
    let escaped = html_escape::encode_text(content.trim());
    format!("<text x=\"{x}\" y=\"{y}\" textLength=\"{length}\" fill=\"{fill}\"{weight}>{escaped}</text>\n")
}

struct GlyphShape {
    /// The left, top, width and height of each.
    rectangles: Vec<[f32; 4]>,
    opacity: f32,
}

/// For a run of one character that is `width` wide, unless a font is to draw it.
fn shape(symbol: &str, width: f32) -> Option<GlyphShape> {
    let symbol = symbol.chars().next()?;
    if let Some(eighths) = EIGHTHS[1..].iter().position(|&bar| bar == symbol) {
        return Some(GlyphShape {
            rectangles: vec![[0.0, 0.0, width * (eighths + 1) as f32 / 8.0, HEIGHT]],
            opacity: 1.0,
        });
    }
    if let Some(eighths) = "▁▂▃▄▅▆▇".chars().position(|bar| bar == symbol) {
        let height = HEIGHT * (eighths + 1) as f32 / 8.0;
        return Some(GlyphShape { rectangles: vec![[0.0, HEIGHT - height, width, height]], opacity: 1.0 });
    }
    if let Some(quarters) = "░▒▓".chars().position(|colour_mode| colour_mode == symbol) {
        return Some(GlyphShape { rectangles: vec![[0.0, 0.0, width, HEIGHT]], opacity: (quarters + 1) as f32 / 4.0 });
    }
    let arms = [
        ("┐┘┤┬┴┼╮╯", [0.0, 9.0, 5.0, 1.0]),
        ("┌└├┬┴┼╭╰", [4.0, 9.0, 5.0, 1.0]),
        ("│└┘├┤┴┼╰╯", [4.0, 0.0, 1.0, 10.0]),
        ("│┌┐├┤┬┼╭╮", [4.0, 9.0, 1.0, 10.0]),
    ];
    let lines = [
        ("▕", [WIDTH * 7.0 / 8.0, 0.0, WIDTH / 8.0, HEIGHT]),
        ("┃", [2.5, 0.0, 4.0, HEIGHT]),
        ("─", [0.0, 9.0, width, 1.0]),
        ("━", [0.0, 8.0, width, 3.0]),
        ("═", [0.0, 7.0, width, 1.0]),
        ("═", [0.0, 11.0, width, 1.0]),
    ];
    let parts: Vec<_> =
        arms.into_iter().chain(lines).filter(|(symbols, _)| symbols.contains(symbol)).map(|(_, part)| part).collect();
    (!parts.is_empty()).then_some(GlyphShape { rectangles: parts, opacity: 1.0 })
}

/// The themes use only the colour cube and the greys.
fn rgb(colour: Color) -> Option<String> {
    let Color::Indexed(index @ 16..) = colour else { return None };
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    let [red, green, blue] = if index >= 232 {
        [8 + 10 * (index - 232); 3]
    } else {
        [36, 6, 1].map(|place| level((index - 16) / place % 6))
    };
    Some(format!("#{red:02x}{green:02x}{blue:02x}"))
}
