//! Draws the state. Each panel has a file, reads what it shows, and changes nothing.

mod bins;
mod chain;
mod footer;
mod header;
mod home;
mod launch;
mod layout;
mod map;
mod overlays;
mod steps;
mod timeline;
mod tree;
mod why;

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::symbols::merge::MergeStrategy;
use ratatui::widgets::{Block, BorderType, Widget};

use super::draw::{self, Paint, Styled, Target, Theme, after, below, row, to_ascii, width_of};
use super::state::{App, CardReadings, Command, Fitted, Overlay, Panel, Screen, Session, ViewCommand};

const LEAST_WIDTH: u16 = 40;
const LEAST_HEIGHT: u16 = 12;

type Canvas<'a> = draw::Canvas<'a, Command>;

/// What is learnt by drawing a frame.
pub struct Drawn {
    pub targets: Vec<Target<Command>>,
    pub fitted: Fitted,
}

/// What a panel wants on its top border, after its name.
#[derive(Default)]
struct Caption {
    detail: String,
    /// Each is shown at the right if there is room, in this order.
    legend: Vec<Vec<Styled>>,
}

pub fn draw(app: &App, theme: Theme, buffer: &mut Buffer) -> Drawn {
    let screen = buffer.area;
    let mut canvas = Canvas { buffer, theme, targets: Vec::new() };
    let mut fitted = Fitted::default();
    if screen.width < LEAST_WIDTH || screen.height < LEAST_HEIGHT {
        canvas.centred(screen, &format!("vramscope needs {LEAST_WIDTH}x{LEAST_HEIGHT}"), theme.text(Paint::Warning));
    } else {
        body(&mut canvas, Rect { height: screen.height - 1, ..screen }, app, &mut fitted);
        footer::draw(&mut canvas, screen, app);
    }
    if theme.ascii {
        for cell in canvas.buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
            cell.set_char(cell.symbol().chars().next().map_or(' ', to_ascii));
        }
    }
    Drawn { targets: canvas.targets, fitted }
}

fn body(canvas: &mut Canvas, area: Rect, app: &App, fitted: &mut Fitted) {
    if let Overlay::Pager(pager) = app.overlay() {
        return overlays::pager(canvas, area, pager, fitted);
    }
    match app.screen() {
        Screen::Starting => {}
        Screen::Home => home::draw(canvas, area, app.home()),
        Screen::Session(session) => panels(canvas, area, session, app.card(), fitted),
    }
    match app.overlay() {
        // What lies under these takes no clicks.
        Overlay::Prompt(_) | Overlay::Question(_) => canvas.targets.clear(),
        Overlay::Busy(busy) if app.shows_progress() => overlays::progress(canvas, area, &busy.progress),
        Overlay::Busy(_) | Overlay::Pager(_) | Overlay::None => {}
    }
}

/// Draws a border that joins its neighbours', and returns what is inside.
fn frame(canvas: &mut Canvas, area: Rect, paint: Paint) -> Rect {
    let block = Block::bordered().border_type(BorderType::Rounded).merge_borders(MergeStrategy::Fuzzy);
    block.border_style(canvas.theme.text(paint)).render(area, canvas.buffer);
    area.inner(Margin::new(2, 1))
}

/// One entry of a legend.
fn legend_entry(canvas: &Canvas, symbol: &str, paint: Paint, label: &str) -> Vec<Styled> {
    vec![canvas.painted(symbol, paint), canvas.dim(format!(" {label}"))]
}

fn panels(canvas: &mut Canvas, area: Rect, session: &Session, card: &CardReadings, fitted: &mut Fitted) {
    header::draw(canvas, area, session, card.status());
    let focus = session.view().focus;
    let mut placed = layout::arrange(below(area, header::ROWS), session);
    // Panels share their borders, and the focused one's go on top. So all are drawn before any title or axis.
    placed.sort_by_key(|place| place.panel == focus);
    let mut insides = Vec::new();
    for place in &placed {
        insides.push(frame(canvas, place.area, if place.panel == focus { Paint::Accent } else { Paint::Border }));
    }
    let measured = card.measured(session.run().position(), session.lane_index());
    for (layout::Placed { panel, area }, inside) in placed.into_iter().zip(insides) {
        // The bottom border is the next panel's, but for the Timeline, whose axis it is.
        let own = Rect { height: area.height.saturating_sub(u16::from(panel != Panel::Timeline)), ..area };
        canvas.on_click(own.inner(Margin::new(1, 0)), Command::view(ViewCommand::Focus(panel)));
        let caption = match panel {
            Panel::Map => map::draw(canvas, inside, session, fitted),
            Panel::Chain => chain::draw(canvas, inside, session),
            Panel::Launch => launch::draw(canvas, inside, session, measured, fitted),
            Panel::Why => why::draw(canvas, inside, session, measured, fitted),
            Panel::Tree => tree::draw(canvas, inside, session, fitted),
            Panel::Bins => bins::draw(canvas, inside, session),
            Panel::Steps => steps::draw(canvas, inside, session),
            Panel::Timeline => timeline::draw(canvas, inside, session),
        };
        title(canvas, row(area, 0).inner(Margin::new(1, 0)), panel, panel == focus, caption);
    }
}

fn title(canvas: &mut Canvas, border: Rect, panel: Panel, has_focus: bool, caption: Caption) {
    let style = if has_focus { canvas.theme.solid(Paint::Accent).bold() } else { canvas.theme.strong(Paint::Dim) };
    let mut rest = canvas.put(border, &format!(" {panel:?} "), style);
    if !caption.detail.is_empty() {
        let gap = if has_focus { " " } else { "" };
        rest = canvas.line(rest, &[canvas.dim(format!("{gap}{} ", caption.detail))]);
    }
    let mut legend: Vec<Styled> = Vec::new();
    for entry in caption.legend {
        if width_of(&legend) + width_of(&entry) + 3 > rest.width {
            break;
        }
        legend.push(canvas.dim(" "));
        legend.extend(entry);
        legend.push(canvas.dim(" "));
    }
    canvas.line_right(after(rest, 1), &legend);
}
