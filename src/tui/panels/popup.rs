//! A short menu, over the bottom of the panels.

use ratatui::layout::{Margin, Rect};
use ratatui::widgets::{Clear, Widget};
use unicode_width::UnicodeWidthStr;

use super::{Canvas, frame};
use crate::tui::draw::{Paint, Styled, after, below, row, window, wrap};
use crate::tui::state::{AppCommand, Popup, PopupCommand, PopupKind};

const JUMPS_COLUMNS: u16 = 56;
const MAX_COLUMNS: u16 = 120;
const GAP: u16 = 3;

pub fn draw(canvas: &mut Canvas, screen: Rect, popup: &Popup) {
    let width = screen.width.min(if popup.kind == PopupKind::Jumps { JUMPS_COLUMNS } else { MAX_COLUMNS });
    // The same for every row, so that the menu holds still.
    let detail_rows = popup.rows.iter().map(|each| wrap(&each.detail, width - 4).len()).max().unwrap_or(0).min(5);
    let height = screen.height.min((popup.rows.len() + detail_rows + 3) as u16);
    let area = Rect { y: screen.bottom() - height, width, height, ..screen };
    Clear.render(area, canvas.buffer);
    let inside = frame(canvas, area, Paint::Accent);
    canvas.put(
        row(area, 0).inner(Margin::new(1, 0)),
        &format!(" {} ", popup.title),
        canvas.theme.solid(Paint::Accent).bold(),
    );

    let widest = |width_of: &dyn Fn(usize) -> usize| (0..popup.rows.len()).map(width_of).max().unwrap_or(0) as u16;
    let key_width = if popup.kind == PopupKind::Jumps { 3 } else { 0 };
    let room = inside.width.saturating_sub(widest(&|index| popup.rows[index].result.text.width()) + key_width + GAP);
    let label_width = widest(&|index| popup.rows[index].label.width()).min(room.max(inside.width / 3));
    let shown = popup.rows.len().min(inside.height.into());
    let first = window(popup.chosen, popup.rows.len(), shown);
    for (place, (index, each)) in inside.rows().zip(popup.rows.iter().enumerate().skip(first)) {
        canvas.line(place, &[canvas.strong(each.key.map(String::from).unwrap_or_default(), Paint::Accent)]);
        let label = if each.command.is_some() { Styled::plain(&each.label) } else { canvas.dim(&each.label) };
        canvas.line(Rect { width: label_width, ..after(place, key_width) }, &[label]);
        canvas.put(after(place, key_width + label_width + GAP), &each.result.text, canvas.theme.tone(each.result.tone));
        canvas.on_click(place, AppCommand::Popup(PopupCommand::Run(Some(index))));
        if index == popup.chosen {
            canvas.highlight(place);
            canvas.cell(place.x - 1, place.y, '▸', canvas.theme.text(Paint::Accent));
        }
    }
    canvas.paragraph(below(inside, shown + 1), &popup.rows[popup.chosen].detail, canvas.theme.text(Paint::Dim));
}
