//! What stands over a bar: the segment as it was, a request that has no block, or the bytes that a launch touches.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::bar::Bar;
use super::figure::{AboveBar, SegmentFigure, UnplacedRequest};
use super::pointers::{self, DiagramPointer};
use super::{Diagram, Scale, draw_pointers, gutter, is_replaced};
use crate::base::{Bytes, Precise};
use crate::heap::{Span, State};
use crate::report::{floats, operand_name};
use crate::stage::{BlockView, SegmentView};
use crate::tui::draw::{Paint, after, row};
use crate::tui::panels::Canvas;
use crate::tui::panels::arguments::arguments;
use crate::tui::panels::fill::{Fill, size_wordings, tight_size};
use crate::tui::panels::map::Palette;
use crate::tui::panels::marks::{MarkRow, MarkShape};
use crate::workload::Access;

impl Diagram<'_> {
    /// `joint` is the row between `band` and the bar.
    pub(super) fn draw_above(
        &self,
        canvas: &mut Canvas,
        figure: &SegmentFigure,
        bar: &Bar,
        band: Rect,
        joint: Rect,
        scale: Scale,
    ) {
        let area = after(band, gutter(band.width));
        let fresh = format!("#{} fresh", bar.segment.number);
        let name = match &figure.above {
            None => "",
            Some(AboveBar::Before(before)) => {
                self.draw_before(canvas, before, bar, area, scale);
                draw_pointers(canvas, joint, bar, &pointers::moves(self.stage_view.events, bar.segment));
                if is_replaced(before, bar.segment) {
                    "old"
                } else if figure.is_new {
                    // Alone, the word could be taken for one more segment.
                    if fresh.len() < gutter(band.width).into() { &fresh } else { "fresh" }
                } else {
                    "before"
                }
            }
            Some(AboveBar::Request(request)) => {
                let columns =
                    draw_request(canvas, area, *request, request.over.map_or(0..0, |over| bar.columns(over)), scale);
                let (symbol, paint) = if request.has_failed { ('✕', Paint::Bad) } else { ('▼', Paint::Step) };
                let labels = Vec::from_iter(request.has_failed.then(|| "out of memory".to_owned()));
                let mut marks = MarkRow::new(after(joint, gutter(joint.width)));
                let middle = columns.start.midpoint(columns.end);
                marks.draw(canvas, middle..middle, MarkShape::Point(symbol), &labels, canvas.theme.strong(paint));
                "needs"
            }
            Some(AboveBar::Claim(block)) => {
                self.draw_claim(canvas, *block, bar, area, joint);
                "given"
            }
            Some(AboveBar::Touches) => return self.draw_touches(canvas, bar, area, joint),
        };
        canvas.put(band, name, canvas.theme.text(Paint::Dim));
    }

    fn draw_before(&self, canvas: &mut Canvas, before: &SegmentView, bar: &Bar, area: Rect, scale: Scale) {
        let is_replaced = is_replaced(before, bar.segment);
        let mut before = before.clone();
        if is_replaced {
            before.cut_to_committed();
        }
        let palette = Palette::new(self.session, self.lane);
        let fill = |block: &BlockView| {
            let paint = match block.state {
                State::Free | State::Unmapped => palette.free(),
                State::Pending => Paint::Pending,
                State::Stranded => Paint::Stranded,
                State::Used if !is_replaced && !bar.segment.has(block) => Paint::Step,
                State::Used if self.session.highlight().is_some() => Paint::Unlit,
                State::Used => palette.used(block),
            };
            self.fill(canvas, block, &before, paint)
        };
        let fills: Vec<Fill> = before.mapped().iter().map(fill).collect();
        let axis = self.axis(&before, scale);
        let old = Bar::new(&before, &axis, area);
        old.draw(canvas, &fills, self.sim().policy(), self.session.workload());
        if is_replaced && self.stage_view.is_over {
            let beside = after(row(area, usize::from(area.height) / 2), old.column(before.extent()));
            canvas.put(beside, " then released", canvas.theme.strong(Paint::Warning));
        }
    }

    fn draw_claim(&self, canvas: &mut Canvas, block: Span, bar: &Bar, area: Rect, joint: Rect) {
        let Some(halt) = self.sim().halt() else { return };
        let place = Rect { y: area.y, height: area.height, ..bar.part(bar.columns(block)) };
        let fill = Fill { symbol: '▓', paint: Paint::Bad };
        fill.cover(canvas, place);
        fill.label(canvas, place, &[size_wordings(block.size)]);
        let span = halt.collision().unwrap_or(block);
        draw_pointers(
            canvas,
            joint,
            bar,
            [&DiagramPointer::new(span, MarkShape::Line('✕'), halt.reason().replace('_', " "), Paint::Bad)],
        );
    }

    fn draw_touches(&self, canvas: &mut Canvas, bar: &Bar, area: Rect, joint: Rect) {
        let Some(effect) = &self.sim().effect else { return };
        let mut pointers = Vec::new();
        let mut show = |pointer: DiagramPointer, names: Vec<String>| {
            if pointer.span.segment == bar.segment.number {
                let place = Rect { y: area.y, height: area.height, ..bar.part(bar.columns(pointer.span)) };
                Fill::solid(pointer.paint).cover(canvas, place);
                Fill::solid(pointer.paint).label(canvas, place, &[names]);
                pointers.push(pointer);
            }
        };
        for argument in arguments(effect, self.sim().heap()) {
            let letter = argument.letter.to_string();
            let tag = format!("{letter} {}", argument.verb());
            let long = match argument.span.size {
                _ if argument.is_rebased => format!("{tag}, at its new address"),
                0 => tag.clone(),
                size => format!("{tag} {}", Bytes(size)),
            };
            let mut names = Vec::new();
            if let Some(operand) = argument.operand {
                let name = operand_name(self.session.workload(), operand);
                if argument.is_freed {
                    names.extend([format!("{letter}: where {name} was"), format!("{letter}: old {name}")]);
                }
                names.push(format!("{letter}: {name}"));
            }
            names.push(letter);
            let pointer = DiagramPointer {
                span: argument.span,
                shape: MarkShape::Line('▼'),
                labels: vec![long, tag.clone(), tag.replace("read, write", "r+w")],
                paint: argument.paint,
            };
            show(pointer, names);
        }
        for &(span, access) in effect.touches.iter().filter(|_| !effect.has_tasks()) {
            let verb = if access == Access::Read { "read" } else { "write" };
            let values = effect.values.iter().flat_map(|values| [24, 12, 6, 2].map(|most| floats(values, most)));
            show(
                DiagramPointer::new(span, MarkShape::Line('▼'), format!("{verb} {}", Bytes(span.size)), Paint::Good),
                values.collect(),
            );
        }
        draw_pointers(canvas, joint, bar, &pointers);
    }
}

/// Over the columns of the block that it is measured against, as far as there is room. Returns its own.
pub fn draw_request(
    canvas: &mut Canvas,
    area: Rect,
    request: UnplacedRequest,
    over: Range<u16>,
    scale: Scale,
) -> Range<u16> {
    let sought = request.class.unwrap_or(request.size);
    let natural = (sought as f64 / scale.bytes).round().max(1.0);
    // However the block is folded or rounded, the longer of the two is the larger.
    let length = match request.over {
        Some(block) if block.size < sought => natural.max(over.len() as f64 + 1.0),
        Some(_) => natural.min(over.len() as f64),
        None => natural,
    };
    let width = length.min(area.width.into()) as u16;
    let start = over.start.min(area.width - width);
    let place = Rect { x: area.x + start, width, ..area };
    let fill = Fill { symbol: '▓', paint: if request.has_failed { Paint::Bad } else { Paint::Step } };
    fill.cover(canvas, place);
    let mut wordings = size_wordings(request.size);
    if let Some(class) = request.class {
        let (own, short) = (Precise(request.size), format!("{} as {}", tight_size(request.size), tight_size(class)));
        wordings.splice(..0, [format!("{own}, sought as {}", Precise(class)), short]);
    }
    if !fill.label(canvas, place, &[wordings]) {
        let beside = if start > area.width / 2 { Rect { width: start, ..area } } else { after(area, start + width) };
        let label = canvas.strong(format!(" {} ", Precise(request.size)), fill.paint);
        _ = if start > area.width / 2 { canvas.line_right(beside, &[label]) } else { canvas.line(beside, &[label]) };
    }
    if (natural - f64::from(width)).abs() > 1.5 && width > 4 {
        for cell in (Rect { x: place.right() - 3, width: 1, ..place }).positions() {
            canvas.cell(cell.x, cell.y, '≈', Style::new().bold());
        }
    }
    start..start + width
}
