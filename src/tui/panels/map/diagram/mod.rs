//! The Map of a small heap: every block named, and what the step changed shown before and after.
//!
//! ```text
//! before   ▏ a ▕░░░░░░░░ free 12 MiB ░░░░░░░░       above: the segment as it was, a request, or a launch's bytes
//!               ╭─────▼ split ─────────────╮       the joint
//! #0 after ▏ a ▕█ b █▏░░░░ free 9 MiB ░░░░░░       the bar
//!          ╵0  ╵4 MiB                              marks, and the ruler
//! ```
//!
//! `figure` decides what is shown, `axis` where, `bar` and `above` draw, and `pointers` and `pairs` are the marks.

mod above;
mod axis;
mod bar;
mod figure;
mod pairs;
mod physical;
mod pointers;

use above::draw_request;
use axis::Axis;
pub use axis::Scale;
use bar::Bar;
use figure::{AboveBar, Heights, SegmentFigure};
use pointers::DiagramPointer;
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::graphs::GRAPH;
use super::palette::Palette;
use crate::alloc::ProgramHalt;
use crate::base::{Bytes, Precise};
use crate::engine::Simulator;
use crate::heap::{Span, State};
use crate::report::block_view_name;
use crate::stage::{BlockView, HeapView, RunExtents, SegmentExtent, SegmentView, StageView};
use crate::tui::draw::{Paint, Styled, after, below, row};
use crate::tui::panels::Canvas;
use crate::tui::panels::fill::{Fill, tight_size};
use crate::tui::panels::marks::{MarkRow, MarkShape};
use crate::tui::panels::waste::Waste;
use crate::tui::state::{AppCommand, Session};
use crate::workload::Pool;

/// With more, the blocks are too narrow to name.
const MAX_BLOCKS: usize = 48;
const NARROWEST: u16 = 30;

pub struct Diagram<'a> {
    session: &'a Session,
    lane: usize,
    extents: &'a RunExtents,
    pub stage_view: StageView<'a>,
    figures: Vec<SegmentFigure>,
}

/// The width of the names to the left of the bars.
pub fn gutter(width: u16) -> u16 {
    if width >= 52 { 13 } else { 7 }
}

impl<'a> Diagram<'a> {
    /// `None` unless the lane's heap stays small enough for one all through the run.
    pub fn of(session: &'a Session, lane: usize, width: u16) -> Option<Self> {
        let revision = session.revision();
        let most = MAX_BLOCKS.min(width.saturating_sub(gutter(width)).into());
        let extents = revision.extents(lane).filter(|extents| extents.most_blocks <= most && width >= NARROWEST)?;
        let stage_view = revision.stage_view(lane)?;
        let sim = &session.run().lanes[lane].sim;
        let figures =
            figure::figures(&stage_view, sim, revision.last_whole_sim(lane), &session.run().lanes[lane].workload);
        Some(Self { session, lane, extents, stage_view, figures })
    }

    pub fn fits(&self, rows: u16) -> bool {
        Heights::fit(&self.figures, rows).is_some()
    }

    /// Whether it can spare a row, and still show all that it has.
    pub fn has_spare_row(&self, rows: u16) -> bool {
        Heights::fit(&self.figures, rows.saturating_sub(1)).is_some_and(|heights| heights.has_joint)
    }

    /// Whether the step, so far, has placed or ended any buffer.
    pub fn changes_a_used_block(&self) -> bool {
        let has_one_more = |one: &HeapView, other: &HeapView| {
            one.segments.iter().any(|segment| {
                let mut used = segment.blocks.iter().filter(|block| block.state == State::Used);
                used.any(|block| other.keyed(segment.key()).is_none_or(|other| !other.has(block)))
            })
        };
        let StageView { before, now, .. } = &self.stage_view;
        has_one_more(before, now) || has_one_more(now, before)
    }

    pub fn has_private_pool(&self) -> bool {
        self.figures.iter().any(|figure| figure.segment.pool.is_private())
    }

    fn sim(&self) -> &'a Simulator {
        &self.session.run().lanes[self.lane].sim
    }

    fn axis(&self, segment: &SegmentView, scale: Scale) -> Axis {
        // A segment that comes and goes within one step is in no outline.
        let passing = SegmentExtent { extent: segment.extent(), ..SegmentExtent::default() };
        scale.axis(self.extents.segments.get(&segment.key()).unwrap_or(&passing))
    }

    pub fn draw(&self, canvas: &mut Canvas, mut area: Rect, scale: Scale) {
        let mut pages = self.page_rows(area, scale);
        let for_pages = pages.as_ref().map_or(0, |pages| pages.tables + pages.wire_rows + 1);
        let Some(heights) = Heights::fit(&self.figures, area.height - for_pages) else { return };
        let mut under_last_table = None;
        let is_alone = self.extents.most_crowded.len() == 1 && self.figures.len() == 1;
        if self.figures.iter().all(|figure| figure.is_released || figure.segment.extent() == 0) {
            let rest = below(area, self.figures.len());
            match figure::request(&self.stage_view, self.sim(), &self.session.run().lanes[self.lane].workload) {
                Some(request) => {
                    _ = draw_request(canvas, after(row(rest, 0), gutter(area.width)), request, 0..0, scale)
                }
                None => canvas.centred(rest, "Nothing is reserved.", canvas.theme.text(Paint::Dim)),
            }
        }
        let ruled = self.figures.iter().rposition(|figure| figure.above.is_some() || figure.is_new);
        let ruled = ruled.or(self.figures.iter().rposition(|figure| !figure.is_released));
        for (index, figure) in self.figures.iter().enumerate() {
            let axis = self.axis(&figure.segment, scale);
            let mut take = |rows: u16| {
                let band = Rect { height: rows.min(area.height), ..area };
                area = below(area, rows.into());
                band
            };
            if figure.is_released {
                draw_released(canvas, take(1), &figure.segment, &axis);
                continue;
            }
            let has_room_above = figure.above.is_some() || is_alone;
            let above = take(if has_room_above { heights.above } else { 0 });
            let joint = take(u16::from(has_room_above && heights.has_joint));
            let main = take(heights.bar);
            let table = take(u16::from(pages.is_some() && figure.has_pages()));
            let mut marks = take(heights.under(figure));
            let mut ruler = take(u16::from(heights.has_ruler && ruled == Some(index)));
            let pairs = take(if figure.has_pairs { heights.pairs } else { 0 });
            if figure.segment.extent() == 0 {
                continue;
            }
            let bar = Bar::new(&figure.segment, &axis, after(main, gutter(main.width)));
            let callouts = self.draw_bar(canvas, figure, &bar, main);
            under_last_table = None;
            if let Some(pages) = pages.as_mut().filter(|_| !table.is_empty()) {
                pages.draw_table(canvas, table, &bar);
                // The rows under the last table are for its wires.
                if index + 1 == self.figures.len() {
                    under_last_table = Some(table.bottom());
                    (marks, ruler) = (Rect::ZERO, Rect::ZERO);
                }
            }
            if !above.is_empty() {
                self.draw_above(canvas, figure, &bar, above, joint, scale);
            }
            if !figure.has_marks() && callouts.is_empty() && !ruler.is_empty() {
                std::mem::swap(&mut marks, &mut ruler);
            }
            let (first, others) = callouts.split_at(usize::from(callouts.len() == 1));
            draw_pointers(
                canvas,
                marks,
                &bar,
                figure.below.iter().chain(first).chain(&figure.candidates).chain(others),
            );
            self.draw_ruler(canvas, ruler, &bar);
            pairs::draw(canvas, pairs, &bar);
        }
        if let Some(pages) = pages.filter(|_| !area.is_empty() && self.figures.iter().any(SegmentFigure::has_pages)) {
            let bottom = area.y + (pages.wire_rows + 1).min(area.height);
            let y = under_last_table.unwrap_or(bottom - 1);
            pages.draw_physical(canvas, Rect { y, height: bottom - y, ..area }, &self.stage_view.now.segments, scale);
        }
    }

    /// Returns what is left to point at: the picked block, and those too narrow to name.
    fn draw_bar(&self, canvas: &mut Canvas, figure: &SegmentFigure, bar: &Bar, band: Rect) -> Vec<DiagramPointer> {
        let segment = &figure.segment;
        let workload = self.session.workload();
        let palette = Palette::new(self.session, self.lane);
        let before = self.stage_view.uncut(segment.key());
        let is_changed = |block: &BlockView| before.as_ref().is_none_or(|before| !before.has(block));
        let fill =
            |block: &BlockView| self.fill(canvas, block, segment, self.paint(block, is_changed(block), &palette));
        let fills: Vec<Fill> = segment.mapped().iter().map(fill).collect();
        let mut unnamed = bar.draw(canvas, &fills, self.sim().policy(), workload);
        self.name_segment(canvas, figure, band);
        draw_ghosts(canvas, figure, bar);
        self.draw_damage(canvas, bar);

        let mut pointers = Vec::new();
        for block in segment.mapped().iter().filter(|_| self.stage_view.is_over) {
            let place = bar.part(bar.columns(segment.span(block)));
            canvas.on_click(place, AppCommand::pick_at(self.lane, segment.address + block.offset));
            if block.id == palette.picked {
                pointers.push(DiagramPointer::new(segment.span(block), MarkShape::Line('═'), "picked", Paint::Picked));
            }
        }
        unnamed.retain(|block| {
            block.state != State::Free || is_changed(block) || Waste::of(block.state, block.origin).is_some()
        });
        unnamed.sort_by_key(|block| !is_changed(block));
        for block in &unnamed {
            let name = block_view_name(block, workload);
            let labels = vec![format!("{name} {}", Precise(block.size)), name];
            let paint = self.fill(canvas, block, segment, self.paint(block, is_changed(block), &palette)).paint;
            // The colour of a free block is too pale for words.
            let paint = if matches!(paint, Paint::Free | Paint::FreeDull) { Paint::Good } else { paint };
            pointers
                .push(DiagramPointer { span: segment.span(block), shape: MarkShape::Callout('▲'), labels, paint });
        }
        pointers
    }

    fn paint(&self, block: &BlockView, is_changed: bool, palette: &Palette) -> Paint {
        // Only the heap after the step has blocks that can be picked, lit or coloured.
        let id = block.id.filter(|_| self.stage_view.is_over);
        match (id.map(|id| palette.look(id, &self.sim().heap()[id], false).paint), block.state) {
            (Some(paint @ (Paint::Picked | Paint::Warning | Paint::Unlit)), _) => paint,
            (_, State::Free | State::Unmapped) => palette.free(),
            (_, State::Pending) => Paint::Pending,
            (_, State::Stranded) => Paint::Stranded,
            (_, State::Used) if is_changed => Paint::Step,
            (_, State::Used) => palette.used(block),
        }
    }

    fn fill(&self, canvas: &Canvas, block: &BlockView, segment: &SegmentView, paint: Paint) -> Fill {
        let is_emphasised = canvas.theme.is_mono() && matches!(paint, Paint::Step | Paint::Picked | Paint::Warning);
        // A plan that has never been committed says so once, under its bar.
        let has_memory = self.stage_view.now.keyed(None).and_then(SegmentView::committed) > Some(0);
        let symbol = match block.state {
            _ if let Some(waste) = Waste::of(block.state, block.origin) => {
                let keeps_paint = matches!(paint, Paint::Picked | Paint::Unlit);
                return Fill { symbol: waste.texture(), paint: if keeps_paint { paint } else { waste.paint() } };
            }
            State::Used if has_memory && segment.committed().is_some_and(|committed| committed < block.end()) => '▒',
            State::Used if is_emphasised => '▓',
            State::Used => '█',
            State::Pending => '▚',
            State::Free | State::Stranded | State::Unmapped => '░',
        };
        Fill { symbol, paint }
    }

    fn name_segment(&self, canvas: &mut Canvas, figure: &SegmentFigure, band: Rect) {
        let segment = &figure.segment;
        let mut names = vec![vec![Styled::bold(segment_name(segment))]];
        let size = segment.mapped().iter().filter(|block| block.state != State::Unmapped).map(|block| block.size).sum();
        match &figure.above {
            Some(AboveBar::Before(before)) if is_replaced(before, segment) => names[0] = vec![Styled::bold("new")],
            _ if figure.is_new => names[0].push(canvas.strong(" new", Paint::Warning)),
            Some(AboveBar::Before(_)) if gutter(band.width) > 8 => names[0].push(canvas.dim(" after")),
            _ => {}
        }
        if band.height == 1 && names[0].len() == 1 && gutter(band.width) > 8 {
            names[0].push(canvas.dim(format!(" {}", tight_size(size))));
        }
        names.push(vec![canvas.dim(if gutter(band.width) > 8 { Bytes(size).to_string() } else { tight_size(size) })]);
        if segment.pool.is_private() {
            let graphs: Vec<&str> = self.sim().graphs().in_pool(segment.pool).take(2).collect();
            let owner = if let [graph] = graphs[..] { format!(" {graph}") } else { pool_label(segment.pool) };
            names[0].truncate(1);
            names[0].push(canvas.strong(owner, GRAPH));
            for place in (Rect { x: band.x + gutter(band.width) - 1, width: 1, ..band }).positions() {
                canvas.cell(place.x, place.y, '┃', canvas.theme.text(GRAPH));
            }
        }
        names.extend(segment.bin.map(|bin| vec![canvas.painted(self.sim().policy().bin_name(bin), Paint::Unlit)]));
        canvas.lines(Rect { width: gutter(band.width) - 1, ..band }, &names);
    }

    /// The bytes of a hazard, or those that a program has given twice. The victim's name stays, in the same colour.
    fn draw_damage(&self, canvas: &mut Canvas, bar: &Bar) {
        let hazards = self.sim().effect.iter().flat_map(|effect| &effect.hazards).map(|hazard| hazard.bytes);
        let damaged =
            hazards.chain(self.sim().halt().and_then(ProgramHalt::collision)).filter(|_| self.stage_view.is_over);
        for bytes in damaged.filter(|bytes| bytes.segment == bar.segment.number && bytes.size > 0) {
            for place in bar.part(bar.columns(bytes)).positions() {
                if canvas.buffer.cell(place).is_some_and(|cell| cell.symbol().is_ascii()) {
                    canvas.buffer[place].set_style(canvas.theme.solid(Paint::Bad));
                } else {
                    canvas.cell(place.x, place.y, '▞', canvas.theme.on(Paint::Bad, Paint::Ground));
                }
            }
        }
    }

    /// The offsets at which blocks start, beginning with those that the step has changed.
    fn draw_ruler(&self, canvas: &mut Canvas, band: Rect, bar: &Bar) {
        let segment = bar.segment;
        let before = self.stage_view.before.keyed(segment.key());
        let mut blocks = segment.mapped().to_vec();
        blocks.sort_by_key(|block| before.is_some_and(|before| before.has(block)));
        let mut marks = MarkRow::new(after(band, gutter(band.width)));
        for offset in blocks.iter().map(|block| block.offset).chain([segment.extent()]) {
            let label = if offset == 0 { "0".into() } else { Precise(offset).to_string() };
            let column = bar.column(offset) - u16::from(offset == segment.extent());
            let shape = if offset == segment.extent() { MarkShape::LastTick } else { MarkShape::Tick };
            marks.draw(canvas, column..column, shape, &[label], Style::new());
        }
    }
}

fn pool_label(pool: Pool) -> String {
    if pool.graph_index().is_some() { " graph".into() } else { format!(" pool {}", pool.0) }
}

/// Over those of their bytes that are free.
fn draw_ghosts(canvas: &mut Canvas, figure: &SegmentFigure, bar: &Bar) {
    for ghost in figure.ghosts.iter().rev() {
        for block in figure.segment.blocks.iter().filter(|block| block.state == State::Free) {
            let (offset, end) = (block.offset.max(ghost.span.offset), block.end().min(ghost.span.end()));
            if offset < end {
                let place = bar.part(bar.columns(Span { offset, size: end - offset, ..ghost.span }));
                let fill = Fill { symbol: '╲', paint: ghost.paint };
                fill.cover(canvas, place);
                let wordings = match &ghost.name {
                    Some(name) => vec![format!("{name}, freed"), name.clone()],
                    None => vec!["freed".into()],
                };
                fill.label(canvas, place, &[wordings]);
            }
        }
    }
}

fn segment_name(segment: &SegmentView) -> String {
    segment.key().map_or("plan".into(), |number| format!("#{number}"))
}

/// Whether a commit has put a new buffer in place of an old one.
fn is_replaced(before: &SegmentView, now: &SegmentView) -> bool {
    before.committed() > Some(0) && before.committed() != now.committed()
}

fn draw_pointers<'p>(
    canvas: &mut Canvas,
    band: Rect,
    bar: &Bar,
    pointers: impl IntoIterator<Item = &'p DiagramPointer>,
) {
    let pointers = Vec::from_iter(pointers);
    let mut marks = MarkRow::new(after(band, gutter(band.width)));
    for pointer in pointers.iter().filter(|pointer| pointer.shape == MarkShape::Line('▼')) {
        marks.keep(bar.columns(pointer.span));
    }
    for pointer in pointers {
        marks.draw(
            canvas,
            bar.columns(pointer.span),
            pointer.shape,
            &pointer.labels,
            canvas.theme.strong(pointer.paint),
        );
    }
}

fn draw_released(canvas: &mut Canvas, band: Rect, segment_view: &SegmentView, axis: &Axis) {
    canvas.line(band, &[canvas.dim(segment_name(segment_view))]);
    let bar = Bar::new(segment_view, axis, after(band, gutter(band.width)));
    let whole = Span { segment: segment_view.number, offset: 0, size: segment_view.extent() };
    let mut pointer = DiagramPointer::new(
        whole,
        MarkShape::Line('╌'),
        format!("{} released to the device", Bytes(whole.size)),
        Paint::Warning,
    );
    pointer.labels.push("released".into());
    draw_pointers(canvas, band, &bar, [&pointer]);
}
