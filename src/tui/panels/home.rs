//! The start screen: an example, the sandbox and the course.

use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;

use super::frame;
use crate::tui::canvas::{Canvas, after, below, row, window};
use crate::tui::home::Home;
use crate::tui::theme::Paint;

const TITLE_WIDTH: u16 = 33;

pub fn draw(canvas: &mut Canvas, area: Rect, home: &Home) {
    let theme = canvas.theme;
    // Each row is a chapter's heading, an entry, or a gap between chapters if there is room for those.
    let mut rows: Vec<(&str, Option<usize>)> = Vec::new();
    for (index, entry) in home.entries.iter().enumerate() {
        if index == 0 || home.entries[index - 1].chapter != entry.chapter {
            rows.extend((index > 0 && area.height >= 44).then_some(("", None)));
            rows.push((entry.chapter, None));
        }
        rows.push(("", Some(index)));
    }
    let area = area.centered(Constraint::Max(120), Constraint::Max(rows.len() as u16 + 6));
    let inside = frame(canvas, area, Paint::Border);
    canvas.put(after(row(area, 0), 1), " vramscope ", theme.solid(Paint::Accent).bold());
    canvas.put(
        row(inside, 0),
        "Watch GPU allocators work, and learn why a job ran out of memory.",
        Style::new().bold(),
    );
    canvas.line(
        row(inside, 1),
        &[
            canvas.ink("For your own job: ", Paint::Dim),
            canvas.ink("vramscope record -o oom.pickle -- python train.py", Paint::Good),
        ],
    );

    let is_wide = inside.width >= 100;
    let list = below(Rect { height: inside.height.saturating_sub(if is_wide { 0 } else { 2 }), ..inside }, 3);
    let chosen = rows.iter().position(|&(_, entry)| entry == Some(home.chosen)).unwrap_or(0);
    let first = window(chosen, rows.len(), list.height.into());
    for (line, &(chapter, entry)) in rows.iter().skip(first).take(list.height.into()).enumerate() {
        let area = row(list, line);
        let Some(index) = entry else {
            canvas.put(area, chapter, theme.strong(Paint::Accent));
            continue;
        };
        let entry = &home.entries[index];
        canvas.put(area, &format!("{} {}", if index == home.chosen { '▸' } else { ' ' }, entry.title), Style::new());
        canvas.put(after(area, TITLE_WIDTH + 1), &entry.summary, theme.text(Paint::Dim));
        canvas.on_click(area, entry.command.clone());
        if index == home.chosen {
            canvas.highlight(area);
        }
    }
    if !is_wide {
        canvas.put(
            row(inside, usize::from(inside.height) - 1),
            &home.entries[home.chosen].summary,
            theme.text(Paint::Good),
        );
    }
    if let Some(more @ 1..) = rows.len().checked_sub(first + usize::from(list.height)) {
        let border = Rect { width: area.width - 2, ..row(area, usize::from(area.height) - 1) };
        canvas.line_right(border, &[canvas.ink(format!(" ↓ {more} more "), Paint::Dim)]);
    }
}
