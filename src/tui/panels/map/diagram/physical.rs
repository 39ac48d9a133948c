//! The pages of expandable segments: a row under each bar that numbers them, and below all bars the physical pages.

use ratatui::layout::Rect;

use super::bar::Bar;
use super::{Diagram, Heights, Scale, gutter};
use crate::heap::State;
use crate::stage::{PageMapping, SegmentView};
use crate::tui::draw::{Paint, USED, after};
use crate::tui::panels::Canvas;
use crate::tui::panels::fill::Fill;
use crate::tui::panels::map::wires::{self, Wire, draw_page};

/// A number of two digits, and a gap.
const NARROWEST_PAGE: u16 = 3;
const MAX_WIRE_ROWS: u16 = 4;

/// How the pages are drawn in one frame.
pub struct PageRows<'a> {
    mappings: Vec<&'a PageMapping>,
    sizes: &'a [u64],
    position: usize,
    /// One for each bar that has pages.
    pub tables: u16,
    pub wire_rows: u16,
    /// Of the last bar that was numbered.
    tops: Vec<(usize, u16)>,
}

impl<'a> Diagram<'a> {
    /// `None` if there are no pages, or no room for them.
    pub(super) fn page_rows(&self, area: Rect, scale: Scale) -> Option<PageRows<'a>> {
        let sizes = &self.extents.mappings.sizes[..];
        let largest = *sizes.iter().max()?;
        let is_legible = largest as f64 / scale.bytes >= NARROWEST_PAGE.into()
            && sizes.len() <= usize::from((area.width - gutter(area.width)) / NARROWEST_PAGE);
        let tables = self.figures.iter().filter(|figure| figure.has_pages()).count().max(1) as u16;
        let leaves_room =
            |rows: u16| area.height.checked_sub(tables + rows + 1).and_then(|left| Heights::fit(&self.figures, left));
        let most = (area.height / 4).clamp(1, MAX_WIRE_ROWS);
        let wire_rows = (0..=most).rev().find(|&rows| leaves_room(rows).is_some_and(|heights| heights.above > 0))?;
        let position = self.session.revision().last_whole_sim(self.lane).position;
        let mappings = self.extents.mappings.at(position).collect();
        is_legible.then_some(PageRows { mappings, sizes, position, tables, wire_rows, tops: Vec::new() })
    }
}

impl PageRows<'_> {
    fn paint(&self, mapping: &PageMapping, segments: &[SegmentView]) -> Paint {
        let segment = segments.iter().find(|segment| segment.number == mapping.span.segment);
        let mut blocks = segment.into_iter().flat_map(|segment| &segment.blocks);
        let is_busy = blocks.any(|block| {
            block.state != State::Free && block.offset < mapping.span.end() && mapping.span.offset < block.end()
        });
        match is_busy {
            _ if mapping.positions.start == self.position && self.position > 0 => Paint::Step,
            true => USED,
            false => Paint::Free,
        }
    }

    /// Under each page of a bar, the number of its physical page.
    pub fn draw_table(&mut self, canvas: &mut Canvas, band: Rect, bar: &Bar) {
        canvas.put(Rect { width: gutter(band.width) - 1, ..band }, "virtual", canvas.theme.text(Paint::Dim));
        self.tops.clear();
        for mapping in self.mappings.iter().filter(|mapping| mapping.span.segment == bar.segment.number) {
            let place = Rect { y: band.y, height: 1, ..bar.part(bar.columns(mapping.span)) };
            draw_page(
                canvas,
                place,
                fill(self.paint(mapping, std::slice::from_ref(bar.segment))),
                1.0,
                &mapping.physical.to_string(),
            );
            self.tops.push((mapping.physical, place.x + place.width.saturating_sub(1) / 2));
        }
    }

    /// The last row of `area` has the physical pages, and those above it lead to them from the last table.
    pub fn draw_physical(&self, canvas: &mut Canvas, area: Rect, segments: &[SegmentView], scale: Scale) {
        let line = Rect { y: area.bottom() - 1, height: 1, ..area };
        canvas.put(Rect { width: gutter(area.width) - 1, ..line }, "physical", canvas.theme.text(Paint::Dim));
        let mut rest = after(line, gutter(area.width));
        let natural = |size: u64| ((size as f64 / scale.bytes) as u16).max(NARROWEST_PAGE);
        let fits = self.sizes.iter().map(|&size| u32::from(natural(size))).sum::<u32>() <= rest.width.into();
        let even = rest.width / self.sizes.len() as u16;
        let mut lines = Vec::new();
        for (physical, &size) in self.sizes.iter().enumerate() {
            let place = Rect { width: if fits { natural(size) } else { even }, ..rest };
            rest = after(rest, place.width);
            let Some(mapping) = self.mappings.iter().find(|mapping| mapping.physical == physical) else {
                draw_page(canvas, place, Fill { symbol: '·', paint: Paint::Unlit }, 1.0, "");
                continue;
            };
            let paint = self.paint(mapping, segments);
            draw_page(canvas, place, fill(paint), 1.0, &physical.to_string());
            let tops = self.tops.iter().filter(|(own, _)| *own == physical).map(|&(_, x)| x).collect();
            lines.push(Wire {
                tops,
                page: place.x..place.right() - 1,
                paint: if paint == Paint::Free { Paint::Good } else { paint },
            });
        }
        lines.sort_by_key(|wire| wire.paint != Paint::Step);
        wires::draw(canvas, Rect { height: area.height - 1, ..area }, &lines);
    }
}

fn fill(paint: Paint) -> Fill {
    if paint == Paint::Free { Fill::free(paint) } else { Fill::solid(paint) }
}
