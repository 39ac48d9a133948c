//! The start screen: an example, the sandbox and the course.

use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;

use super::{Canvas, frame};
use crate::tui::draw::{Paint, Styled, after, below, row, window};
use crate::tui::state::{AppCommand, Home, MenuCommand, MenuItem, Score};

const TITLE_WIDTH: u16 = 33;
/// Below this width the summaries are cut, so the chosen one is repeated in full.
const WIDE_FROM: u16 = 100;
/// The borders, and the words above the list.
const OTHER_ROWS: usize = 5;

#[derive(PartialEq)]
enum MenuRow {
    /// With whether its items are listed.
    Section(usize, bool),
    Item(usize),
}

/// Unless all fit, only the chosen chapter lists its lessons, so that the whole course stays in sight.
fn rows(home: &Home, height: u16) -> Vec<MenuRow> {
    let items = home.items();
    let has_room = items.len() + Home::sections().count() + OTHER_ROWS <= height.into();
    let mut rows = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let is_open = has_room || item.section == 0 || item.section == items[home.chosen()].section;
        if index > 0 && items[index - 1].section != item.section {
            rows.push(MenuRow::Section(item.section, is_open));
        }
        rows.extend(is_open.then_some(MenuRow::Item(index)));
    }
    rows
}

fn summary(home: &Home, item: &MenuItem) -> String {
    if item.command != AppCommand::Menu(MenuCommand::OpenNextLesson) {
        return item.summary.clone();
    }
    let is_begun = home.items().iter().any(|item| home.score(item).is_some());
    let (number, title) = home.next_lesson().title.trim().split_once(' ').unwrap_or_default();
    format!("{} lesson {number}: {title}.", if is_begun { "Go on with" } else { "New here? Begin with" })
}

pub fn draw(canvas: &mut Canvas, area: Rect, home: &Home) {
    let theme = canvas.theme;
    let rows = rows(home, area.height);
    // No section is longer than the workloads, so the frame holds still as they open and close.
    let tallest =
        rows.len().max(home.items().iter().filter(|item| item.lesson.is_none()).count() + Home::sections().count());
    let area = area.centered(Constraint::Max(120), Constraint::Max((tallest + OTHER_ROWS) as u16));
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
        list.height = list.height.saturating_sub(1);
        canvas.put(
            row(inside, usize::from(inside.height) - 1),
            &summary(home, &home.items()[home.chosen()]),
            theme.text(Paint::Good),
        );
    }
    let chosen = rows.iter().position(|row| *row == MenuRow::Item(home.chosen())).unwrap_or(0);
    let first = window(chosen, rows.len(), list.height.into());
    for (line, content) in list.rows().zip(&rows[first..]) {
        match *content {
            MenuRow::Section(index, is_open) => section(canvas, line, home, index, is_open),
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

fn section(canvas: &mut Canvas, line: Rect, home: &Home, index: usize, is_open: bool) {
    let Some(section) = Home::sections().nth(index) else { return };
    let lessons: Vec<&MenuItem> =
        home.items().iter().filter(|item| item.section == index && item.lesson.is_some()).collect();
    let done = lessons.iter().filter(|item| home.score(item).is_some_and(|score| score.finished)).count();
    let number = if lessons.is_empty() { String::new() } else { format!("Chapter {index}: ") };
    let title = format!("{} {number}{}", if is_open { '-' } else { '+' }, section.title);
    canvas.put(line, &title, canvas.theme.strong(Paint::Accent));
    let progress = match lessons.len() {
        0 => None,
        all if done == all => Some(canvas.painted(" ✓", Paint::Good)),
        all => Some(canvas.painted(format!(" {done}/{all}"), if done > 0 { Paint::Warning } else { Paint::Dim })),
    };
    let rest = canvas.line_right(line, progress.as_slice());
    canvas.line(after(rest, TITLE_WIDTH - 3), &[canvas.painted(section.question, Paint::Accent)]);
    canvas.on_click(line, AppCommand::Menu(MenuCommand::ChooseFirstOf(index)));
}

fn item(canvas: &mut Canvas, line: Rect, home: &Home, index: usize) {
    let item = &home.items()[index];
    let is_chosen = index == home.chosen();
    canvas.put(line, &format!("{} {}", if is_chosen { '▸' } else { ' ' }, item.title), Style::new());
    let rest = canvas.line_right(line, home.score(item).map(|score| score_label(canvas, score)).as_slice());
    canvas.line(after(rest, TITLE_WIDTH + 1), &[canvas.dim(summary(home, item))]);
    canvas.on_click(line, item.command.clone());
    if is_chosen {
        canvas.highlight(line);
    }
}
