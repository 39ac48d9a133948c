//! What covers the panels for a while: a page to read, or the progress of work.

use ratatui::layout::{Constraint, Margin, Rect};
use ratatui::widgets::{Clear, Widget};

use super::{Canvas, card_bar, frame};
use crate::base::Progress;
use crate::tui::draw::{Paint, Styled, below, lay_out, row, width_of};
use crate::tui::state::{AppCommand, Pager, PagerCommand, ViewLimits};

/// A long page of prose is set in two columns, if each can be this wide.
const COLUMN: u16 = 76;
const WIDEST_LINE: u16 = 140;

pub fn pager(canvas: &mut Canvas, area: Rect, pager: &Pager, fitted: &mut ViewLimits) {
    let mut inside = frame(canvas, area, Paint::Accent);
    tabs(canvas, row(area, 0).inner(Margin::new(1, 0)), pager);

    let page = &pager.pages()[pager.current()];
    let mut paragraphs = &page.paragraphs[..];
    // On a very short screen the words matter more.
    if let Some(card) = page.card.as_ref().filter(|_| inside.height >= 16) {
        let top = Rect { width: inside.width.min(WIDEST_LINE), ..inside };
        let rest = canvas.paragraph(top, &paragraphs[0].text, canvas.theme.tone(paragraphs[0].tone));
        let rest = card_bar::draw(canvas, below(rest, 1), card);
        inside = Rect { width: inside.width, ..rest };
        paragraphs = &paragraphs[1..];
    }
    if inside.is_empty() {
        return;
    }
    let height = usize::from(inside.height);
    let is_long_prose = paragraphs.len() > height && !paragraphs.iter().any(|paragraph| paragraph.is_row);
    let columns = if is_long_prose { (inside.width / COLUMN).clamp(1, 2) } else { 1 };
    let width = inside.width / columns - 2 * (columns - 1);
    let lines = lay_out(paragraphs, width.min(WIDEST_LINE));
    let room = height * usize::from(columns);
    let scroll = pager.scroll().min(lines.len().saturating_sub(room));
    fitted.pager_scroll = Some(scroll);
    for (index, line) in lines.iter().skip(scroll).take(room).enumerate() {
        let column = Rect { x: inside.x + (index / height) as u16 * (width + 2), width, ..inside };
        canvas.put(row(column, index % height), &line.text, canvas.theme.tone(paragraphs[line.paragraph].tone));
    }
    if let Some(more @ 1..) = lines.len().checked_sub(scroll + room) {
        let border = row(area, usize::from(area.height) - 1).inner(Margin::new(2, 0));
        canvas.line_right(border, &[canvas.painted(format!(" ↓ {more} more "), Paint::Accent)]);
    }
}

fn tabs(canvas: &mut Canvas, mut border: Rect, pager: &Pager) {
    // The current one is always in sight.
    let width_from =
        |first: usize| pager.pages()[first..=pager.current()].iter().map(|page| page.title.len() + 2).sum::<usize>();
    let first = (0..pager.current()).find(|&first| width_from(first) <= border.width.into()).unwrap_or(pager.current());
    for (index, page) in pager.pages().iter().enumerate().skip(first) {
        let style = if index == pager.current() {
            canvas.theme.solid(Paint::Accent).bold()
        } else {
            canvas.theme.text(Paint::Dim)
        };
        let tab = [Styled::new(format!(" {} ", page.title), style)];
        canvas.on_click(Rect { width: width_of(&tab), ..border }, AppCommand::Pager(PagerCommand::TurnTo(index)));
        border = canvas.line(border, &tab);
    }
}

pub fn progress(canvas: &mut Canvas, area: Rect, progress: &Progress) {
    let area = area.centered(Constraint::Length(46), Constraint::Length(5));
    Clear.render(area, canvas.buffer);
    let inside = frame(canvas, area, Paint::Accent);
    let stage = if progress.stage().is_empty() { "Reading" } else { progress.stage() };
    let rest = canvas.line_right(row(inside, 0), &[canvas.dim(format!("{:.0}%", 100.0 * progress.fraction()))]);
    canvas.put(rest, stage, canvas.theme.strong(Paint::Accent));
    canvas.put(row(inside, 1), &"░".repeat(inside.width.into()), canvas.theme.text(Paint::Border));
    canvas.gauge(row(inside, 1), progress.fraction(), Paint::Accent);
    canvas.put(row(inside, 2), "esc cancels", canvas.theme.text(Paint::Dim));
}
