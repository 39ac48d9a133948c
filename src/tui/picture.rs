//! A frame as text or as SVG.

use std::fmt::Write;

use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier};
use unicode_width::UnicodeWidthStr;

use super::app::App;
use super::canvas::EIGHTHS;
use super::theme::Shade;

/// A cell, and the margin, in pixels.
const WIDTH: f32 = 9.0;
const HEIGHT: f32 = 19.0;
const MARGIN: f32 = 14.0;

pub struct Picture {
    buffer: Buffer,
    shade: Shade,
}

impl App {
    pub fn picture(&mut self, width: u16, height: u16) -> Picture {
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        self.draw(&mut buffer);
        Picture { buffer, shade: self.settings.theme.shade }
    }
}

/// The frames one after another, for ever. A viewer that cannot animate shows the last.
pub fn animation(frames: &[Picture], seconds_each: f32) -> String {
    let Some(last) = frames.last() else { return String::new() };
    let (width, height) = (
        f32::from(last.buffer.area.width) * WIDTH + 2.0 * MARGIN,
        f32::from(last.buffer.area.height) * HEIGHT + 2.0 * MARGIN,
    );
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" width=\"{width}\" height=\"{height}\" font-size=\"15\" \
         font-family=\"'DejaVu Sans Mono',Menlo,Consolas,monospace\" xml:space=\"preserve\">\n\
         <rect width=\"{width}\" height=\"{height}\" rx=\"8\" fill=\"{}\"/>\n",
        last.defaults().1
    );
    for (index, frame) in frames.iter().enumerate() {
        let visibility = |shown: usize| if shown == index { "visible" } else { "hidden" };
        _ = writeln!(
            svg,
            "<g transform=\"translate({MARGIN} {MARGIN})\" visibility=\"{}\">",
            visibility(frames.len() - 1)
        );
        if frames.len() > 1 {
            let (values, seconds) =
                ((0..frames.len()).map(visibility).collect::<Vec<_>>().join(";"), seconds_each * frames.len() as f32);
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

impl Picture {
    /// Each row's cells with their columns, without the ones that a wide character covers.
    fn rows(&self) -> impl Iterator<Item = Vec<(usize, &Cell)>> {
        self.buffer.content.chunks(self.buffer.area.width.max(1).into()).map(|row| {
            let columns = std::iter::successors(Some(0), |&column| {
                Some(column + row[column].symbol().width().max(1)).filter(|&next| next < row.len())
            });
            columns.map(|column| (column, &row[column])).collect()
        })
    }

    pub fn text(&self) -> String {
        self.rows()
            .map(|row| row.iter().map(|(_, cell)| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n")
            .collect()
    }

    /// Text and ground.
    fn defaults(&self) -> (&'static str, &'static str) {
        if self.shade == Shade::Light { ("#24292f", "#ffffff") } else { ("#dfe3ea", "#16181d") }
    }

    fn colours(&self, cell: &Cell) -> (String, String) {
        let (text, ground) =
            (rgb(cell.fg).unwrap_or(self.defaults().0.into()), rgb(cell.bg).unwrap_or(self.defaults().1.into()));
        if cell.modifier.contains(Modifier::REVERSED) { (ground, text) } else { (text, ground) }
    }

    /// Bars and lines are drawn as shapes, since fonts leave gaps between them.
    fn elements(&self) -> String {
        let (mut shapes, mut texts) = (String::new(), String::new());
        let mut rectangle = |[x, y, width, height]: [f32; 4], fill: &str, opacity: f32| {
            let opacity = if opacity < 1.0 { format!(" opacity=\"{opacity}\"") } else { String::new() };
            _ = write!(shapes, "<path d=\"M{x} {y}h{width}v{height}h-{width}z\" fill=\"{fill}\"{opacity}/>");
        };
        for (index, row) in self.rows().enumerate() {
            let y = index as f32 * HEIGHT;
            let is_text = |cell: &Cell| cell.symbol().is_ascii();
            let continues = |(_, a): &(usize, &Cell), (_, b): &(usize, &Cell)| {
                a.style() == b.style()
                    && (is_text(a) && is_text(b) || a.symbol() == b.symbol() && "█░▒▓─━═▁▂▃▄▅▆▇".contains(a.symbol()))
            };
            for run in row.chunk_by(continues) {
                let (column, cell) = run[0];
                let content: String = run.iter().map(|(_, cell)| cell.symbol()).collect();
                let (x, width, (colour, ground)) =
                    (column as f32 * WIDTH, content.width() as f32 * WIDTH, self.colours(cell));
                if ground != self.defaults().1 {
                    rectangle([x, y, width, HEIGHT], &ground, 1.0);
                }
                if let Some((parts, opacity)) = shape(cell.symbol(), width) {
                    parts.into_iter().for_each(|[left, top, width, height]| {
                        rectangle([x + left, y + top, width, height], &colour, opacity)
                    });
                } else if !content.trim().is_empty() {
                    let (words, x) = (content.trim(), x + (content.len() - content.trim_start().len()) as f32 * WIDTH);
                    let weight = if cell.modifier.contains(Modifier::BOLD) { " font-weight=\"bold\"" } else { "" };
                    let (length, words) = (words.width() as f32 * WIDTH, html_escape::encode_text(words));
                    _ = writeln!(
                        texts,
                        "<text x=\"{x}\" y=\"{}\" textLength=\"{length}\" fill=\"{colour}\"{weight}>{words}</text>",
                        y + 14.5
                    );
                }
            }
        }
        format!("<g shape-rendering=\"crispEdges\">{shapes}</g>\n{texts}")
    }
}

/// The rectangles of a run of one character that is `width` wide, and how solid they are.
fn shape(symbol: &str, width: f32) -> Option<(Vec<[f32; 4]>, f32)> {
    let symbol = symbol.chars().next()?;
    if let Some(eighths) = EIGHTHS[1..].iter().position(|&bar| bar == symbol) {
        return Some((vec![[0.0, 0.0, width * (eighths + 1) as f32 / 8.0, HEIGHT]], 1.0));
    }
    if let Some(eighths) = "▁▂▃▄▅▆▇".chars().position(|bar| bar == symbol) {
        let height = HEIGHT * (eighths + 1) as f32 / 8.0;
        return Some((vec![[0.0, HEIGHT - height, width, height]], 1.0));
    }
    if let Some(quarters) = "░▒▓".chars().position(|shade| shade == symbol) {
        return Some((vec![[0.0, 0.0, width, HEIGHT]], (quarters + 1) as f32 / 4.0));
    }
    let arms = [
        ("┐┘┤┬┴┼╮╯", [0.0, 9.0, 5.0, 1.0]),
        ("┌└├┬┴┼╭╰", [4.0, 9.0, 5.0, 1.0]),
        ("│└┘├┤┴┼╰╯", [4.0, 0.0, 1.0, 10.0]),
        ("│┌┐├┤┬┼╭╮", [4.0, 9.0, 1.0, 10.0]),
    ];
    let lines = [
        ("─", [0.0, 9.0, width, 1.0]),
        ("━", [0.0, 8.0, width, 3.0]),
        ("═", [0.0, 7.0, width, 1.0]),
        ("═", [0.0, 11.0, width, 1.0]),
    ];
    let parts: Vec<_> =
        arms.into_iter().chain(lines).filter(|(symbols, _)| symbols.contains(symbol)).map(|(_, part)| part).collect();
    (!parts.is_empty()).then_some((parts, 1.0))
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
