//! Draws the state. Each panel has a file, reads what it shows, and changes nothing.

mod arguments;
mod bins;
mod card_bar;
mod chain;
mod difference;
mod edits;
mod fill;
mod footer;
mod header;
mod home;
mod launch;
mod layout;
mod lesson;
mod log;
mod map;
mod marks;
mod matches;
mod overlays;
mod packing;
mod popup;
mod ranks;
mod source;
mod steps;
mod streams;
mod timeline;
mod tree;
mod waste;
mod why;

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::symbols::merge::MergeStrategy;
use ratatui::widgets::{Block, BorderType, Widget};

use super::draw::{self, ClickTarget, Paint, Styled, Theme, after, below, row, to_ascii, width_of};
use super::state::{App, AppCommand, CardReadings, Overlay, Panel, Screen, Session, ViewCommand, ViewLimits};
use crate::engine::GpuMeasurement;

const MIN_WIDTH: u16 = 40;
const MIN_HEIGHT: u16 = 12;

type Canvas<'a> = draw::Canvas<'a, AppCommand>;

/// What is learnt by drawing a frame.
pub struct Drawn {
    pub targets: Vec<ClickTarget<AppCommand>>,
    pub fitted: ViewLimits,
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
    let mut fitted = ViewLimits::default();
    if screen.width < MIN_WIDTH || screen.height < MIN_HEIGHT {
        canvas.centred(screen, &format!("vramscope needs {MIN_WIDTH}x{MIN_HEIGHT}"), theme.text(Paint::Warning));
    } else {
        body(&mut canvas, Rect { height: screen.height - 1, ..screen }, app, &mut fitted);
        footer::draw(&mut canvas, screen, app);
    }
    finish(&mut canvas);
    Drawn { targets: canvas.targets, fitted }
}

/// One panel on the whole of a buffer, for a handout. The error says why there is no such panel now.
pub fn draw_alone(panel: Panel, app: &App, theme: Theme, buffer: &mut Buffer) -> Result<(), &'static str> {
    let session = app.session().ok_or("name a file, since the start screen has no panels")?;
    if panel == Panel::Launch && !session.revision().shows_launch() {
        return Err("this step loads or launches no op");
    }
    if !matches!(panel, Panel::Packing | Panel::Source) && !session.panels().contains(&panel) {
        return Err("this file has nothing for that panel");
    }
    if buffer.area.width < 24 || buffer.area.height < 3 {
        return Err("a panel needs at least 24x3");
    }
    draw_panel(panel, session, theme, buffer);
    Ok(())
}

pub fn draw_panel(panel: Panel, session: &Session, theme: Theme, buffer: &mut Buffer) {
    let area = buffer.area;
    let mut canvas = Canvas { buffer, theme, targets: Vec::new() };
    let inside = frame(&mut canvas, area, Paint::Border);
    let caption = fill(&mut canvas, panel, inside, session, None, &mut ViewLimits::default());
    title(&mut canvas, area, panel, false, caption);
    finish(&mut canvas);
}

fn finish(canvas: &mut Canvas) {
    if canvas.theme.ascii {
        for cell in canvas.buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
            cell.set_char(cell.symbol().chars().next().map_or(' ', to_ascii));
        }
    }
}

fn body(canvas: &mut Canvas, area: Rect, app: &App, fitted: &mut ViewLimits) {
    if let Overlay::Pager(pager) = app.overlay() {
        return overlays::pager(canvas, area, pager, fitted);
    }
    if let (&Overlay::Ranks(chosen), Some(session)) = (app.overlay(), app.session()) {
        return ranks::draw(canvas, area, session, chosen);
    }
    match app.screen() {
        Screen::Starting => {}
        Screen::Home => home::draw(canvas, area, app.home()),
        Screen::Session(session) => panels(canvas, area, session, app.card(), fitted),
    }
    match app.overlay() {
        // What lies under these takes no clicks.
        Overlay::Prompt(_) | Overlay::Confirmation(_) | Overlay::Leaving => canvas.targets.clear(),
        Overlay::Popup(popup) => {
            canvas.targets.clear();
            popup::draw(canvas, area, popup);
        }
        Overlay::Busy(busy) if app.shows_progress() => overlays::progress(canvas, area, &busy.progress),
        Overlay::Busy(_) | Overlay::Pager(_) | Overlay::Ranks(_) | Overlay::None => {}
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

fn panels(canvas: &mut Canvas, area: Rect, session: &Session, card: &CardReadings, fitted: &mut ViewLimits) {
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
    for (layout::PlacedPanel { panel, area }, inside) in placed.into_iter().zip(insides) {
        // The bottom border is the next panel's, but for the Timeline, whose axis it is.
        let own = Rect { height: area.height.saturating_sub(u16::from(panel != Panel::Timeline)), ..area };
        canvas.on_click(own.inner(Margin::new(1, 0)), AppCommand::view(ViewCommand::Focus(panel)));
        let caption = fill(canvas, panel, inside, session, measured, fitted);
        title(canvas, area, panel, panel == focus, caption);
    }
}

fn fill(
    canvas: &mut Canvas,
    panel: Panel,
    inside: Rect,
    session: &Session,
    measured: Option<&GpuMeasurement>,
    fitted: &mut ViewLimits,
) -> Caption {
    match panel {
        Panel::Lesson => lesson::draw(canvas, inside, session),
        Panel::Map => map::draw(canvas, inside, session, fitted),
        Panel::Packing => packing::draw(canvas, inside, session),
        Panel::Chain => chain::draw(canvas, inside, session),
        Panel::Launch => launch::draw(canvas, inside, session, measured, fitted),
        Panel::Why => why::draw(canvas, inside, session, measured, fitted),
        Panel::Log => log::draw(canvas, inside, session),
        Panel::Tree if let Some(baseline) = session.baseline() => {
            difference::draw(canvas, inside, session, baseline, fitted)
        }
        Panel::Tree => tree::draw(canvas, inside, session, fitted),
        Panel::Matches => matches::draw(canvas, inside, session),
        Panel::Source => source::draw(canvas, inside, session),
        Panel::Edits => edits::draw(canvas, inside, session),
        Panel::Streams => streams::draw(canvas, inside, session),
        Panel::Bins => bins::draw(canvas, inside, session),
        Panel::Steps => steps::draw(canvas, inside, session),
        Panel::Timeline => timeline::draw(canvas, inside, session),
    }
}

fn title(canvas: &mut Canvas, area: Rect, panel: Panel, has_focus: bool, caption: Caption) {
    let border = row(area, 0).inner(Margin::new(1, 0));
    let style = if has_focus { canvas.theme.solid(Paint::Accent).bold() } else { canvas.theme.strong(Paint::Dim) };
    let mut rest = canvas.put(border, &format!(" {panel:?} "), style);
    if !caption.detail.is_empty() {
        let gap = if has_focus { " " } else { "" };
        rest = canvas.line(rest, &[canvas.dim(format!("{gap}{} ", caption.detail))]);
    }
    let mut legend: Vec<Styled> = Vec::new();
    for entry in caption.legend {
        if width_of(&legend) + width_of(&entry) + 3 > rest.width {
            legend.extend((!legend.is_empty() && width_of(&legend) + 3 <= rest.width).then(|| canvas.dim("… ")));
            break;
        }
        legend.push(canvas.dim(" "));
        legend.extend(entry);
        legend.push(canvas.dim(" "));
    }
    canvas.line_right(after(rest, 1), &legend);
}
