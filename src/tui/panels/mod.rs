//! Draws the app. Each panel has a file.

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
mod why;

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::symbols::merge::MergeStrategy;
use ratatui::widgets::{Block, BorderType, Widget};

use super::app::App;
use super::canvas::{Canvas, Ink, after, below, row, width_of};
use super::card::Card;
use super::command::Command;
use super::session::Session;
use super::theme::{Paint, to_ascii};
use super::view::Panel;

const SMALLEST: (u16, u16) = (40, 12);

/// What a panel wants on its top border, after its name.
#[derive(Default)]
struct Caption {
    detail: String,
    /// Each is shown at the right if there is room, in this order.
    keys: Vec<Vec<Ink>>,
}

impl App {
    pub fn draw(&mut self, buffer: &mut Buffer) {
        let (screen, mut targets) = (buffer.area, Vec::new());
        let canvas = &mut Canvas { buffer, theme: self.settings.theme, targets: &mut targets };
        if screen.width < SMALLEST.0 || screen.height < SMALLEST.1 {
            canvas.centred(
                screen,
                &format!("vramscope needs {}x{}", SMALLEST.0, SMALLEST.1),
                canvas.theme.text(Paint::Warning),
            );
        } else {
            let body = Rect { height: screen.height - 1, ..screen };
            match (&mut self.pager, &mut self.session) {
                (Some(pager), _) => overlays::pager(canvas, body, pager),
                (_, Some(session)) => inspector(canvas, body, session, &self.card),
                _ if self.is_settled => home::draw(canvas, body, &self.home),
                _ => {}
            }
            if let Some(job) = self.job.as_ref().filter(|_| self.is_job_visible()) {
                overlays::progress(canvas, body, &job.progress);
            }
            footer::draw(canvas, screen, self);
        }
        self.targets = targets;
        if self.settings.theme.ascii {
            for cell in buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
                cell.set_char(cell.symbol().chars().next().map_or(' ', to_ascii));
            }
        }
    }
}

/// Draws a border that joins its neighbours', and returns what is inside.
fn frame(canvas: &mut Canvas, area: Rect, paint: Paint) -> Rect {
    let block = Block::bordered().border_type(BorderType::Rounded).merge_borders(MergeStrategy::Fuzzy);
    block.border_style(canvas.theme.text(paint)).render(area, canvas.buffer);
    area.inner(Margin::new(2, 1))
}

fn inspector(canvas: &mut Canvas, area: Rect, session: &mut Session, card: &Card) {
    if session.view.focus == Panel::Launch && !session.shows_launch() {
        session.view.focus = Panel::Chain;
    }
    header::draw(canvas, area, session, card);
    let mut panels = layout::arrange(below(area, header::ROWS), session);
    let focus = session.view.focus;
    // The focused border goes on top.
    panels.sort_by_key(|&(panel, _)| panel == focus);
    let insides: Vec<Rect> = panels
        .iter()
        .map(|&(panel, area)| frame(canvas, area, if panel == focus { Paint::Accent } else { Paint::Border }))
        .collect();
    let measured = card.measured(session.run.position(), session.view.lane);
    for ((panel, area), inside) in panels.into_iter().zip(insides) {
        canvas.on_click(
            Rect { height: area.height.saturating_sub(u16::from(panel != Panel::Timeline)), ..area }
                .inner(Margin::new(1, 0)),
            Command::Focus(panel),
        );
        let caption = match panel {
            Panel::Map => map::draw(canvas, inside, session),
            Panel::Chain => chain::draw(canvas, inside, session),
            Panel::Launch => launch::draw(canvas, inside, session, measured),
            Panel::Why => why::draw(canvas, inside, session, measured),
            Panel::Bins => bins::draw(canvas, inside, session),
            Panel::Steps => steps::draw(canvas, inside, session),
            Panel::Timeline => timeline::draw(canvas, inside, session),
        };
        title(canvas, row(area, 0).inner(Margin::new(1, 0)), panel, panel == focus, caption);
    }
    session.view.reveal = false;
}

fn title(canvas: &mut Canvas, border: Rect, panel: Panel, has_focus: bool, caption: Caption) {
    let name = match has_focus {
        true => (format!(" {panel:?} "), canvas.theme.solid(Paint::Accent).bold()),
        false => (format!(" {panel:?} "), canvas.theme.strong(Paint::Dim)),
    };
    let detail = if caption.detail.is_empty() {
        String::new()
    } else {
        format!("{}{} ", if has_focus { " " } else { "" }, caption.detail)
    };
    let rest = canvas.line(border, &[name, canvas.ink(detail, Paint::Dim)]);
    let mut keys: Vec<Ink> = Vec::new();
    for key in caption.keys {
        if width_of(&keys) + width_of(&key) + 3 > rest.width {
            break;
        }
        keys.extend([canvas.ink(" ", Paint::Dim)].into_iter().chain(key).chain([canvas.ink(" ", Paint::Dim)]));
    }
    canvas.line_right(after(rest, 1), &keys);
}
