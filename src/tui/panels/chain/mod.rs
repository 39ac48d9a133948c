//! The current block among its neighbours, and all that is known of it.

mod details;

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::{Canvas, Caption};
use crate::base::{Bytes, count_of, shorten};
use crate::heap::{Block, BlockId, State};
use crate::report::block_name;
use crate::tui::draw::{Paint, Styled, USED, after, below, row, width_of, window};
use crate::tui::state::{Command, Session, stepped_block};

/// From this width up, the table stands beside the details, and not below them.
const SIDE_BY_SIDE_FROM: u16 = 110;
const TABLE_WIDTH: u16 = 54;
/// From these widths up, the details have room for sizes in exact bytes.
const EXACT_FROM: u16 = 88;
const EXACT_BESIDE_TABLE_FROM: u16 = 140;

/// A segment's blocks, and the index of the current one.
struct Chain<'a> {
    session: &'a Session,
    blocks: &'a [BlockId],
    current: usize,
}

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session) -> Caption {
    let heap = session.machine().heap();
    let Some(current) = session.current_block().filter(|&block| heap.segment_of(block).size > 0) else {
        match session.picked().and_then(|pick| pick.tenant) {
            Some(tenant) => canvas.lines(area, &details::life(canvas, session, tenant)),
            None => canvas.centred(area, "There are no blocks.", canvas.theme.text(Paint::Dim)),
        }
        return Caption::default();
    };
    let blocks = match session.chart().chain(heap[current].segment) {
        // An arena's tail is there even when it is empty.
        [blocks @ .., tail] if heap[*tail].size == 0 && heap[*tail].tenant.is_none() && *tail != current => blocks,
        blocks => blocks,
    };
    let chain = Chain { session, blocks, current: blocks.iter().position(|&block| block == current).unwrap_or(0) };
    chain.links(canvas, row(area, 0));

    let rest = below(area, if area.height >= 9 { 2 } else { 1 });
    let is_side_by_side = area.width >= SIDE_BY_SIDE_FROM;
    let for_details = if is_side_by_side { after(rest, TABLE_WIDTH + 4) } else { rest };
    let is_exact = area.width >= if is_side_by_side { EXACT_BESIDE_TABLE_FROM } else { EXACT_FROM };
    let details = details::of_block(canvas, session, current, is_exact);
    canvas.lines(for_details, &details);
    let for_table = if is_side_by_side { Rect { width: TABLE_WIDTH, ..rest } } else { below(rest, details.len() + 1) };
    if is_side_by_side || for_table.height >= 3 {
        chain.table(canvas, for_table);
    }

    let segment = heap.segment_of(current);
    Caption {
        detail: format!(
            "of #{}: {}, {} free",
            segment.number,
            Bytes(segment.size - segment.unmapped),
            Bytes(segment.free)
        ),
        legend: vec![vec![canvas.dim(count_of(blocks.len(), "block"))]],
    }
}

fn paint_of(block: &Block) -> Paint {
    match block.state {
        State::Used => USED,
        State::Free | State::Unmapped => Paint::Dim,
        State::Pending => Paint::Pending,
        State::Stranded => Paint::Stranded,
    }
}

impl Chain<'_> {
    fn block(&self, index: usize) -> &Block {
        &self.session.machine().heap()[self.blocks[index]]
    }

    /// One block, and the arrow after it.
    fn link(&self, canvas: &Canvas, index: usize) -> [Styled; 2] {
        let block = self.block(index);
        let style = if index != self.current {
            canvas.theme.text(paint_of(block))
        } else if self.session.picked().is_some() {
            canvas.theme.solid(Paint::Picked)
        } else if stepped_block(self.session.lane(), self.session.workload()) == Some(self.blocks[index]) {
            canvas.theme.strong(Paint::Step)
        } else {
            Style::new().bold()
        };
        let name = block_name(block, self.session.workload());
        let size = if block.state == State::Unmapped { String::new() } else { format!(" {}", Bytes(block.size)) };
        let arrow = if index + 1 < self.blocks.len() { "⇄" } else { "" };
        [Styled::new(format!("[{}{size}]", shorten(&name, 16)), style), canvas.painted(arrow, Paint::Border)]
    }

    /// As many neighbours as fit in a width, taken from each side in turn.
    fn neighbours_within(&self, canvas: &Canvas, width: u16) -> Range<usize> {
        const FOR_ELLIPSES: u16 = 3;
        let mut room = width.saturating_sub(width_of(&self.link(canvas, self.current)) + FOR_ELLIPSES);
        let mut take = |index: usize| {
            let needed = width_of(&self.link(canvas, index));
            let fits = needed <= room;
            if fits {
                room -= needed;
            }
            fits
        };
        let mut shown = self.current..self.current + 1;
        loop {
            let before = shown.len();
            if shown.start > 0 && take(shown.start - 1) {
                shown.start -= 1;
            }
            if shown.end < self.blocks.len() && take(shown.end) {
                shown.end += 1;
            }
            if shown.len() == before {
                return shown;
            }
        }
    }

    fn links(&self, canvas: &mut Canvas, area: Rect) {
        let shown = self.neighbours_within(canvas, area.width);
        let mut rest = area;
        if shown.start > 0 {
            rest = canvas.put(rest, "…⇄", canvas.theme.text(Paint::Border));
        }
        for index in shown.clone() {
            let link = self.link(canvas, index);
            let target = Rect { width: width_of(&link), ..rest }.intersection(area);
            canvas.on_click(target, Command::pick_at(self.session.lane_index(), self.block(index).address));
            rest = canvas.line(rest, &link);
        }
        if shown.end < self.blocks.len() {
            canvas.put(rest, "…", canvas.theme.text(Paint::Border));
        }
    }

    fn table(&self, canvas: &mut Canvas, area: Rect) {
        let workload = self.session.workload();
        canvas.put(row(area, 0), &format!("{:>11} {:>11}  holds", "offset", "size"), canvas.theme.text(Paint::Unlit));
        let rows = below(area, 1);
        let first = window(self.current, self.blocks.len(), rows.height.into());
        for (line, index) in rows.rows().zip(first..self.blocks.len()) {
            let block = self.block(index);
            let offset = self.session.machine().heap().span(self.blocks[index]).offset;
            let mut text = vec![
                Styled::plain(format!("{:>11} {:>11}  ", Bytes(offset), Bytes(block.size))),
                canvas.painted(block_name(block, workload), paint_of(block)),
            ];
            if let Some(source) = block.tenant.and_then(|tenant| workload.stacks.blame(tenant.stack)) {
                text.push(canvas.dim(format!("  {}", workload.stacks.line(source).short())));
            }
            canvas.line(line, &text);
            canvas.on_click(line, Command::pick_at(self.session.lane_index(), block.address));
            if index == self.current {
                canvas.highlight(line);
            }
        }
    }
}
