//! Few pages: a box for each page and each entry, and a wire between them.

use ratatui::layout::Rect;

use super::{GUTTER, PagesFigure, SHARED, fill_of, hue};
use crate::alloc::Event;
use crate::base::Bytes;
use crate::tui::draw::{Paint, after, below, row};
use crate::tui::panels::Canvas;
use crate::tui::panels::fill::{Fill, tight_size};
use crate::tui::panels::map::wires::{self, Wire, draw_page};
use crate::tui::panels::marks::{MarkRow, MarkShape};

/// A box has a gap on its right, and these count it.
const NARROWEST: u16 = 3;
const WIDEST: u16 = 10;
/// The names, the tables, the pages, the marks under those, and the queue.
const MIN_ROWS: u16 = 5;
const MAX_WIRE_ROWS: u16 = 7;
/// No more pages than this are drawn for a request that failed.
const MAX_REFUSED: u64 = 6;

pub fn fits(pages: u64, area: Rect) -> bool {
    pages <= u64::from(area.width.saturating_sub(GUTTER) / NARROWEST) && area.height >= MIN_ROWS
}

/// Returns whether the tables fit side by side. If not, nothing is drawn.
pub fn draw(picture: &PagesFigure, canvas: &mut Canvas, area: Rect) -> bool {
    if !fits(picture.shown, area) {
        return false;
    }
    let width = area.width - GUTTER;
    let page_width = (width / picture.shown as u16).min(WIDEST);
    let refused = picture.refused().map_or(0, |pages| pages.min(MAX_REFUSED) as usize);
    let tables = &picture.view.tables;
    let entries = tables.iter().map(|table| table.pages.len().max(1)).sum::<usize>() + refused;
    let entry_width = (usize::from(width).saturating_sub(tables.len()) / entries.max(1)).min(page_width.into()) as u16;
    if entry_width < NARROWEST {
        return false;
    }
    let thickness = if area.height >= 13 { 3 } else { 1 };
    let wire_rows = (area.height - MIN_ROWS - 2 * (thickness - 1)).min(MAX_WIRE_ROWS);
    let virtual_band = Rect { height: 1 + thickness, ..area };
    let wire_band = Rect { height: wire_rows, ..below(area, virtual_band.height.into()) };
    let physical_band = Rect { height: thickness, ..below(area, (virtual_band.height + wire_rows).into()) };
    let rest = below(area, (virtual_band.height + wire_rows + thickness).into());

    let middle = usize::from(thickness / 2);
    canvas.put(row(virtual_band, 1 + middle), "virtual", canvas.theme.text(Paint::Dim));
    canvas.put(row(physical_band, middle), "physical", canvas.theme.text(Paint::Dim));
    let place_of = |page: u32| Rect { width: page_width, ..after(physical_band, GUTTER + page as u16 * page_width) };
    let mut wires: Vec<Wire> = Vec::new();
    for page in 0..picture.shown as u32 {
        let filled = picture.uses.get(&page).map_or(1.0, |used| used.filled as f64 / picture.page_size as f64);
        let (place, paint) = (place_of(page), picture.paint(page));
        draw_page(canvas, place, fill_of(canvas, paint), filled, &page.to_string());
        picture.on_click(canvas, place, page);
        wires.push(Wire { tops: Vec::new(), page: place.x..place.right() - 1, paint });
    }
    draw_tables(picture, canvas, after(virtual_band, GUTTER), entry_width, refused, &mut wires);
    let subject = tables.iter().find(|table| picture.is_subject(table));
    let mut order: Vec<(u32, Wire)> = (0..).zip(wires).collect();
    order.sort_by_key(|(page, wire)| {
        (wire.paint != Paint::Step, subject.is_none_or(|table| !table.pages.contains(page)))
    });
    wires::draw(canvas, wire_band, &order.into_iter().map(|(_, wire)| wire).collect::<Vec<_>>());
    draw_marks(picture, canvas, after(row(rest, 0), GUTTER), page_width);
    picture.draw_queue(canvas, row(rest, 1));
    true
}

/// `wires` has one for each physical page.
fn draw_tables(
    picture: &PagesFigure,
    canvas: &mut Canvas,
    mut band: Rect,
    width: u16,
    refused: usize,
    wires: &mut [Wire],
) {
    if picture.view.tables.is_empty() && refused == 0 {
        canvas.put(row(band, usize::from(band.height / 2)), "No buffer is live.", canvas.theme.text(Paint::Dim));
    }
    for table in &picture.view.tables {
        let own = Rect { width: width * table.pages.len().max(1) as u16, ..band };
        band = after(band, own.width + 1);
        let (name, size) = (picture.name(table), table.request.size);
        let wordings = [format!("{name} {}", Bytes(size)), format!("{name} {}", tight_size(size))];
        let title = wordings.into_iter().find(|text| text.len() <= own.width.into()).unwrap_or(name);
        let paint = if picture.is_subject(table) { Paint::Step } else { hue(table.request.buffer) };
        canvas.put(row(own, 0), &title, canvas.theme.strong(paint));
        for (index, &page) in table.pages.iter().enumerate() {
            let place = Rect { width, ..after(below(own, 1), index as u16 * width) };
            let filled = table.filled(index, picture.page_size) as f64 / picture.page_size as f64;
            draw_page(canvas, place, fill_of(canvas, picture.paint(page)), filled, &page.to_string());
            picture.on_click(canvas, place, page);
            wires[page as usize].tops.push(place.x + (width - 1) / 2);
        }
    }
    if let Some(needed) = picture.refused() {
        canvas.put(row(band, 0), &format!("needs {needed}"), canvas.theme.strong(Paint::Bad));
    }
    for index in 0..refused as u16 {
        let place = Rect { width, ..after(below(band, 1), index * width) };
        draw_page(canvas, place, Fill::emphasised(Paint::Bad, canvas.theme), 1.0, "?");
    }
}

/// Under the physical pages: the step's copy, what it has freed, and how many tables have each shared page.
fn draw_marks(picture: &PagesFigure, canvas: &mut Canvas, line: Rect, width: u16) {
    let mut marks = MarkRow::new(line);
    let middle = |page: u32| page as u16 * width + (width - 1) / 2;
    let mut copied = 0..0;
    for event in &picture.events {
        if let Event::CopyPage { from, to, .. } = *event {
            let (from, to) = (middle(from), middle(to));
            copied = from.min(to)..from.max(to) + 1;
            let shape = if from < to { MarkShape::Bracket('╰', '▲') } else { MarkShape::Bracket('▲', '╯') };
            marks.draw(canvas, copied.clone(), shape, &["copy".into()], canvas.theme.strong(Paint::Step));
        }
    }
    for page in 0..picture.shown as u32 {
        let is_dropped = |event: &Event| matches!(event, Event::DropPage { page: own, .. } if *own == page);
        let (text, paint) = match picture.uses.get(&page) {
            Some(used) if used.holders > 1 => (format!("×{}", used.holders), SHARED),
            None if picture.events.iter().any(is_dropped) => {
                (if width > 5 { "freed" } else { "✓" }.into(), Paint::Good)
            }
            _ => continue,
        };
        let length = text.chars().count() as u16;
        let start = page as u16 * width + (width - 1).saturating_sub(length) / 2;
        let is_clear = |x: u16| {
            !copied.contains(&x) && canvas.buffer.cell((line.x + x, line.y)).is_some_and(|cell| cell.symbol() == " ")
        };
        if (start..start + length).all(is_clear) {
            canvas.put(after(line, start), &text, canvas.theme.strong(paint));
        }
    }
}
