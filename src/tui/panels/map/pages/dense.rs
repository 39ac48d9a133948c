//! Many pages: a cell for each, under the tables as runs of numbers.

use ratatui::layout::Rect;

use super::{GUTTER, PagesFigure, fill_of, hue};
use crate::alloc::PageTable;
use crate::base::count_of;
use crate::tui::draw::{Paint, Styled, after, below, row, width_of, window};
use crate::tui::panels::Canvas;

fn physical_rows(pages: u64, area: Rect) -> u64 {
    pages.div_ceil(area.width.saturating_sub(GUTTER).max(1).into())
}

/// With a table and the queue.
pub fn fits(pages: u64, area: Rect) -> bool {
    physical_rows(pages, area) + 2 <= area.height.into() && area.width > 2 * GUTTER
}

pub fn draw(picture: &PagesFigure, canvas: &mut Canvas, area: Rect) {
    let rows = physical_rows(picture.shown, area) as u16;
    let tables = &picture.view.tables;
    let room = usize::from(area.height.saturating_sub(rows + 1));
    let is_cut = tables.len() > room && room > 1;
    let listed = room - usize::from(is_cut);
    let subject = tables.iter().position(|table| picture.is_subject(table)).unwrap_or(tables.len());
    let first = window(subject, tables.len(), listed);
    for (line, table) in area.rows().zip(tables.iter().skip(first).take(listed)) {
        draw_table(picture, canvas, line, table);
    }
    if is_cut {
        canvas.line(row(area, listed), &[canvas.dim(format!("and {}", count_of(tables.len() - listed, "more table")))]);
    }

    let physical = below(area, room);
    canvas.put(physical, "physical", canvas.theme.text(Paint::Dim));
    let cells = Rect { height: rows, ..after(physical, GUTTER) };
    for (page, place) in (0..picture.shown as u32).zip(cells.positions()) {
        let place = Rect { x: place.x, y: place.y, width: 1, height: 1 };
        fill_of(canvas, picture.paint(page)).cover(canvas, place);
        picture.on_click(canvas, place, page);
    }
    picture.draw_queue(canvas, row(physical, rows.into()));
}

/// A long one loses its middle, since its end is where it changes.
fn draw_table(picture: &PagesFigure, canvas: &mut Canvas, line: Rect, table: &PageTable) {
    let paint = if picture.is_subject(table) { Paint::Step } else { hue(table.request.buffer) };
    canvas.put(Rect { width: GUTTER - 1, ..line }, &picture.name(table), canvas.theme.strong(paint));
    let runs = table.pages.chunk_by(|&a, &b| a.abs_diff(b) == 1 && picture.paint(a) == picture.paint(b));
    let spelt = |run: &[u32]| {
        let text = match run {
            [first, .., last] => format!("{first}-{last} "),
            _ => format!("{} ", run[0]),
        };
        canvas.painted(text, picture.paint(run[0]))
    };
    let line = after(line, GUTTER);
    let mut words: Vec<Styled> = runs.map(spelt).collect();
    if width_of(&words) > line.width {
        let mut room = line.width.saturating_sub(width_of(&words[..1]) + 2);
        let kept = words[1..]
            .iter()
            .rev()
            .take_while(|word| room.checked_sub(word.text.len() as u16).map(|left| room = left).is_some());
        let end = words.len() - kept.count();
        words.splice(1..end, [canvas.dim("… ")]);
    }
    canvas.line(line, &words);
}
