//! The start screen: an example, the sandbox and the course.

use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;

use super::{Canvas, frame};
use crate::tui::draw::{Paint, Styled, after, below, row, window};
use crate::tui::state::{Home, Score};

const TITLE_WIDTH: u16 = 33;
/// From this height up, chapters stand a row apart.
const AIRY_FROM: u16 = 44;
/// Below this width the summaries are cut, so the chosen one is repeated in full.
const WIDE_FROM: u16 = 100;

#[derive(PartialEq)]
enum MenuRow {
    Gap,
    Chapter(&'static str),
    Item(usize),
}

fn rows(home: &Home, is_airy: bool) -> Vec<MenuRow> {
    let items = home.items();
    let mut rows = Vec::new();
    for (index, item) in items.iter().enumerate() {
        if index == 0 || items[index - 1].chapter != item.chapter {
            if index > 0 && is_airy {
                rows.push(MenuRow::Gap);
            }
            rows.push(MenuRow::Chapter(item.chapter));
        }
        rows.push(MenuRow::Item(index));
    }
    rows
}

pub fn draw(canvas: &mut Canvas, area: Rect, home: &Home) {
    let theme = canvas.theme;
    let rows = rows(home, area.height >= AIRY_FROM);
    let area = area.centered(Constraint::Max(120), Constraint::Max(rows.len() as u16 + 6));
    let inside = frame(canvas, area, Paint::Border);
    canvas.put(after(row(area, 0), 1), " vramscope ", theme.solid(Paint::Accent).bold());
    canvas.put(
        row(inside, 0),
        "Watch GPU allocators work, and learn why a job ran out of memory.",
        Style::new().bold(),
    );
    let command = canvas.painted("vramscope record -o oom.pickle -- python train.py", Paint::Good);
    canvas.line(row(inside, 1), &[canvas.dim("Paste an OOM here, or run "), command]);

    progress(canvas, Rect { width: area.width - 2, ..row(area, 0) }, home);

    let mut list = below(inside, 3);
    if inside.width < WIDE_FROM {
        list.height = list.height.saturating_sub(2);
        canvas.put(
            row(inside, usize::from(inside.height) - 1),
            &home.items()[home.chosen()].summary,
            theme.text(Paint::Good),
        );
    }
    let chosen = rows.iter().position(|row| *row == MenuRow::Item(home.chosen())).unwrap_or(0);
    let first = window(chosen, rows.len(), list.height.into());
    for (line, content) in list.rows().zip(&rows[first..]) {
        match *content {
            MenuRow::Gap => {}
            MenuRow::Chapter(chapter) => _ = canvas.put(line, chapter, theme.strong(Paint::Accent)),
            MenuRow::Item(index) => item(canvas, line, home, index),
        }
    }
    if let Some(more @ 1..) = rows.len().checked_sub(first + usize::from(list.height)) {
        let border = Rect { width: area.width - 2, ..row(area, usize::from(area.height) - 1) };
        canvas.line_right(border, &[canvas.dim(format!(" ↓ {more} more "))]);
    }
}

/// How much of the course is done, once any of it is begun.
fn progress(canvas: &mut Canvas, border: Rect, home: &Home) {
    let scores: Vec<Score> = home.items().iter().filter_map(|item| home.score(item)).collect();
    if scores.is_empty() {
        return;
    }
    let lessons = home.items().iter().filter_map(|item| item.lesson);
    let text = format!(
        " {} of {} lessons done, {} of {} answers right ",
        scores.iter().filter(|score| score.finished).count(),
        lessons.clone().count(),
        scores.iter().map(|score| score.right).sum::<usize>(),
        lessons.map(|(_, questions)| questions).sum::<usize>()
    );
    // The screen's name keeps its place.
    canvas.line_right(after(border, 12), &[canvas.painted(text, Paint::Good)]);
}

fn score_label(canvas: &Canvas, score: Score) -> Styled {
    let (mark, paint) = if score.finished { ("✓", Paint::Good) } else { ("begun", Paint::Warning) };
    let answers = if score.questions > 0 { format!(" {}/{}", score.right, score.questions) } else { "    ".into() };
    canvas.painted(format!(" {mark}{answers}"), paint)
}

fn item(canvas: &mut Canvas, line: Rect, home: &Home, index: usize) {
    let item = &home.items()[index];
    let is_chosen = index == home.chosen();
    canvas.put(line, &format!("{} {}", if is_chosen { '▸' } else { ' ' }, item.title), Style::new());
    let rest = canvas.line_right(line, home.score(item).map(|score| score_label(canvas, score)).as_slice());
    canvas.line(after(rest, TITLE_WIDTH + 1), &[canvas.dim(&item.summary)]);
    canvas.on_click(line, item.command.clone());
    if is_chosen {
        canvas.highlight(line);
    }
}
