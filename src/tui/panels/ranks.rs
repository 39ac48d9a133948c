//! A row for each rank and GPU of a job.

use ratatui::layout::{Margin, Rect};

use super::{Canvas, frame, header, log};
use crate::report::{ranks_lead, ranks_table, skipped_files};
use crate::tui::draw::{Paint, below, row, window};
use crate::tui::state::{AppCommand, RanksCommand, Session};

/// The rows of the log, where the table leaves room for it.
const LOG_ROWS: u16 = 8;

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session, chosen: usize) {
    let Some(ranks) = session.files().ranks.as_deref() else { return };
    let mut rest = frame(canvas, area, Paint::Accent);
    let border = row(area, 0).inner(Margin::new(1, 0));
    canvas.put(border, " Ranks ", canvas.theme.solid(Paint::Accent).bold());
    canvas.line_right(border, header::ending(canvas, session).as_slice());
    for paragraph in ranks_lead(ranks) {
        rest = canvas.paragraph(rest, &paragraph.text, canvas.theme.tone(paragraph.tone));
    }
    rest = below(rest, 1);

    let table = ranks_table(ranks);
    canvas.put(rest, &table[0].text, canvas.theme.tone(table[0].tone));
    rest = below(rest, 1);
    let first = window(chosen, ranks.rows.len(), rest.height.into());
    for (line, (index, paragraph)) in rest.rows().zip(table[1..].iter().enumerate().skip(first)) {
        canvas.put(line, &paragraph.text, canvas.theme.tone(paragraph.tone));
        canvas.on_click(line, AppCommand::Ranks(RanksCommand::Enter(Some(index))));
        if index == chosen {
            canvas.highlight(line);
            canvas.cell(line.x - 1, line.y, '▸', canvas.theme.text(Paint::Accent));
        }
    }
    rest = below(rest, ranks.rows.len() + 1);
    for paragraph in skipped_files(ranks) {
        rest = canvas.paragraph(rest, &paragraph.text, canvas.theme.tone(paragraph.tone));
    }
    if session.files().log.is_some() && rest.height > 2 {
        rest = below(rest, rest.height.saturating_sub(LOG_ROWS + 1).into());
        canvas.put(rest, "Log", canvas.theme.strong(Paint::Dim));
        log::draw(canvas, below(rest, 1), session);
    }
}
