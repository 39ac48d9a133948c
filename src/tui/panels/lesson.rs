//! A lesson's words and its question.

use ratatui::layout::Rect;

use super::{Canvas, Caption};
use crate::tui::draw::{Paint, lay_out};
use crate::tui::state::{Session, lesson_words};
use crate::workload::MarkKind;

/// The panel is as tall as the longest of this many notes and questions.
const MARKS_MEASURED: usize = 60;

/// The rows that its longest words need, so that the panel holds still as they change.
pub fn rows(session: &Session, width: u16) -> u16 {
    let workload = session.workload();
    let questions = &session.facts().questions;
    let spoken = workload.marks.iter().filter(|mark| !matches!(mark.kind, MarkKind::Expect(_)));
    let mut most = lay_out(&session.lesson(), width).len();
    for mark in spoken.take(MARKS_MEASURED) {
        let has_grade = mark.at.checked_sub(1).is_some_and(|before| questions.binary_search(&before).is_ok());
        let words = lesson_words(workload, mark.at, workload.question_at(mark.at));
        let later = lesson_words(workload, mark.at + 1, None);
        most = most.max(lay_out(&words, width).len() + usize::from(has_grade)).max(lay_out(&later, width).len());
    }
    most.clamp(1, 100) as u16
}

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session) -> Caption {
    let paragraphs = session.lesson();
    let lines = lay_out(&paragraphs, area.width);
    let hidden = lines.len().saturating_sub(area.height.into());
    // An open question must not be the part that is cut.
    let first = if session.question().is_some() { hidden } else { 0 };
    for (place, line) in area.rows().zip(&lines[first..]) {
        canvas.put(place, &line.text, canvas.theme.tone(paragraphs[line.paragraph].tone));
    }

    let mut caption = Caption::default();
    if !session.is_as_written() {
        caption.legend.push(vec![canvas.painted("written for another allocator or capacity", Paint::Warning)]);
    }
    if hidden > 0 {
        caption.legend.push(vec![canvas.dim(format!("{hidden} more: shift-tab, then z"))]);
    }
    if session.question().is_some() {
        caption.legend.push(vec![canvas.dim("→ skips")]);
    }
    let score = session.score();
    if score.questions > 0 {
        let paint = if score.right > 0 { Paint::Good } else { Paint::Dim };
        caption.legend.push(vec![canvas.painted(format!("{} of {} right", score.right, score.questions), paint)]);
    }
    caption
}
