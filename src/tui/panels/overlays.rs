//! What covers the panels for a while: a page to read, or a job's progress.

use ratatui::layout::{Constraint, Margin, Rect};
use ratatui::widgets::{Clear, Widget};

use super::frame;
use crate::base::Progress;
use crate::tui::app::Pager;
use crate::tui::canvas::{Canvas, lay_out, row, width_of};
use crate::tui::command::Command;
use crate::tui::theme::Paint;

/// A page is set in columns of about this width, when they make it fit.
const COLUMN: u16 = 76;

pub fn pager(canvas: &mut Canvas, area: Rect, pager: &mut Pager) {
    let inside = frame(canvas, area, Paint::Accent);
    let mut tabs = row(area, 0).inner(Margin::new(1, 0));
    for (index, (title, _)) in pager.pages.iter().enumerate() {
        let style =
            if index == pager.page { canvas.theme.solid(Paint::Accent).bold() } else { canvas.theme.text(Paint::Dim) };
        let tab = [(format!(" {title} "), style)];
        canvas.on_click(Rect { width: width_of(&tab), ..tabs }, Command::Page(index));
        tabs = canvas.line(tabs, &tab);
    }
    let (passages, height) = (&pager.pages[pager.page].1, usize::from(inside.height));
    let is_long = passages.len() > height && !passages.iter().any(|passage| passage.is_row);
    let columns = if is_long { (inside.width / COLUMN).clamp(1, 2) } else { 1 };
    let width = inside.width / columns - 2 * (columns - 1);
    let lines = lay_out(passages, width.min(140));
    let room = height * usize::from(columns);
    pager.scroll = pager.scroll.min(lines.len().saturating_sub(room));
    for (index, (passage, line)) in lines.iter().skip(pager.scroll).take(room).enumerate() {
        let column = Rect { x: inside.x + (index / height) as u16 * (width + 2), width, ..inside };
        canvas.put(row(column, index % height), line, canvas.theme.tone(passages[*passage].tone));
    }
    if let Some(more @ 1..) = lines.len().checked_sub(pager.scroll + room) {
        canvas.line_right(
            row(area, usize::from(area.height) - 1).inner(Margin::new(2, 0)),
            &[canvas.ink(format!(" ↓ {more} more "), Paint::Accent)],
        );
    }
}

pub fn progress(canvas: &mut Canvas, area: Rect, progress: &Progress) {
    let area = area.centered(Constraint::Length(46), Constraint::Length(5));
    Clear.render(area, canvas.buffer);
    let inside = frame(canvas, area, Paint::Accent);
    let stage = Some(progress.stage()).filter(|stage| !stage.is_empty()).unwrap_or("Reading");
    let rest =
        canvas.line_right(row(inside, 0), &[canvas.ink(format!("{:.0}%", 100.0 * progress.fraction()), Paint::Dim)]);
    canvas.put(rest, stage, canvas.theme.strong(Paint::Accent));
    canvas.put(row(inside, 1), &"░".repeat(inside.width.into()), canvas.theme.text(Paint::Free));
    canvas.gauge(row(inside, 1), progress.fraction(), Paint::Accent);
    canvas.put(row(inside, 2), "esc cancels", canvas.theme.text(Paint::Dim));
}
