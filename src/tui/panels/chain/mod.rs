//! The current block among its neighbours, and all that is known of it.

mod details;
mod links;

use ratatui::layout::Rect;

use super::map::Palette;
use super::{Canvas, Caption};
use crate::base::{Bytes, count_of};
use crate::heap::{Block, BlockId, State};
use crate::report::block_name;
use crate::stage::BlockView;
use crate::tui::draw::{Paint, Styled, after, below, row, window};
use crate::tui::state::{AppCommand, Session};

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
    let heap = session.sim().heap();
    let Some(current) = session.current_block().filter(|&block| heap.segment_of(block).size > 0) else {
        match session.picked().and_then(|pick| pick.allocation) {
            Some(allocation) => canvas.lines(area, &details::life(canvas, session, allocation)),
            None => canvas.centred(area, "There are no blocks.", canvas.theme.text(Paint::Dim)),
        }
        return Caption::default();
    };
    let blocks = match session.sorted_blocks().chain(heap[current].segment) {
        // An arena's tail is there even when it is empty.
        [blocks @ .., tail] if heap[*tail].size == 0 && heap[*tail].allocation.is_none() && *tail != current => blocks,
        blocks => blocks,
    };
    let chain = Chain { session, blocks, current: blocks.iter().position(|&block| block == current).unwrap_or(0) };
    let links = links::Links::of(session, blocks, chain.current);
    let rest = links.draw(canvas, area);
    let is_side_by_side = area.width >= SIDE_BY_SIDE_FROM;
    let for_details = if is_side_by_side { after(rest, TABLE_WIDTH + 4) } else { rest };
    let is_exact = area.width >= if is_side_by_side { EXACT_BESIDE_TABLE_FROM } else { EXACT_FROM };
    let details = details::of_block(canvas, session, current, is_exact);
    // In the middle of a step, these would tell of its end.
    if session.revision().stage().is_some() {
        return Caption { legend: links.legend(canvas), ..Caption::default() };
    }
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
        legend: [links.legend(canvas), vec![vec![canvas.dim(count_of(blocks.len(), "block"))]]].concat(),
    }
}

fn paint_of(block: &BlockView, palette: &Palette) -> Paint {
    match block.state {
        State::Used => palette.used(block),
        State::Free => Paint::Good,
        State::Unmapped => Paint::Dim,
        State::Pending => Paint::Pending,
        State::Stranded => Paint::Stranded,
    }
}

impl Chain<'_> {
    fn block(&self, index: usize) -> &Block {
        &self.session.sim().heap()[self.blocks[index]]
    }

    fn table(&self, canvas: &mut Canvas, area: Rect) {
        let workload = self.session.workload();
        canvas.put(row(area, 0), &format!("{:>11} {:>11}  holds", "offset", "size"), canvas.theme.text(Paint::Unlit));
        let palette = Palette::new(self.session, self.session.lane_index());
        let rows = below(area, 1);
        let first = window(self.current, self.blocks.len(), rows.height.into());
        for (line, index) in rows.rows().zip(first..self.blocks.len()) {
            let block = self.block(index);
            let block_view = BlockView::of(self.session.sim().heap(), self.blocks[index]);
            let mut text = vec![
                Styled::plain(format!("{:>11} {:>11}  ", Bytes(block_view.offset), Bytes(block.size))),
                canvas.painted(block_name(block, workload), paint_of(&block_view, &palette)),
            ];
            if let Some(source) = block.allocation.and_then(|allocation| workload.stacks.blame(allocation.stack)) {
                text.push(canvas.dim(format!("  {}", workload.stacks.line(source).short())));
            }
            canvas.line(line, &text);
            canvas.on_click(line, AppCommand::pick_at(self.session.lane_index(), block.address));
            if index == self.current {
                canvas.highlight(line);
            }
        }
    }
}
