//! A lesson's words and its question.

use ratatui::layout::Rect;

use super::{Canvas, Caption};
use crate::base::shorten;
use crate::tui::draw::{Paint, Styled, lay_out, width_of};
use crate::tui::state::{Session, lesson_words};
use crate::workload::MarkKind;

/// The panel is as tall as the longest of this many notes and questions.
const MARKS_MEASURED: usize = 60;
/// What the border needs for the panel's name, the spaces around an entry of its legend, and an ellipsis.
const NAME_AND_MARGINS: u16 = 10;
/// From this width up, the border has room to say how to see the rest.
const ADVICE_FROM: u16 = 60;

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
    let mut paragraphs = session.lesson();
    // With too few rows, the mark of an answer moves to the border, where it is never what is cut.
    let is_crowded = lay_out(&paragraphs, area.width).len() > area.height.into() && paragraphs.len() > 1;
    let grade = session.grade().filter(|_| is_crowded);
    if grade.is_some() {
        paragraphs.remove(0);
    }
    let lines = lay_out(&paragraphs, area.width);
    let hidden = lines.len().saturating_sub(area.height.into());
    // Nor must an open question be.
    let first = if session.question().is_some() { hidden } else { 0 };
    for (place, line) in area.rows().zip(&lines[first..]) {
        canvas.put(place, &line.text, canvas.theme.tone(paragraphs[line.paragraph].tone));
    }

    let mut caption = Caption::default();
    if hidden > 0 {
        let how = if area.width >= ADVICE_FROM { ": shift-tab, then z" } else { "" };
        caption.legend.push(vec![canvas.dim(format!("{hidden} more{how}"))]);
    }
    if let Some(grade) = grade {
        let taken: u16 = caption.legend.iter().map(|entry| width_of(entry) + 2).sum();
        let text = shorten(&grade.text, area.width.saturating_sub(NAME_AND_MARGINS + taken).into());
        caption.legend.insert(0, vec![Styled::new(text, canvas.theme.tone(grade.tone))]);
    }
    if !session.is_as_written() {
        caption.legend.push(vec![canvas.painted("written for another allocator or capacity", Paint::Warning)]);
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
