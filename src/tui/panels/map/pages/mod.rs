//! The Map of a paged allocator: each buffer's table above, and the physical pages below.
//!
//! ```text
//!          a 3 MiB     b 5 MiB
//! virtual  █0█ █1▒     █0█ █2█ █3▒
//!           ├───│───────╯   │   │
//! physical █0█ █1▒ █2█ █3▒ ░4░ ░5░
//!          ×2   ╰─▶╯ copy
//! queue    4 5
//! ```
//!
//! `boxes` draws that. With more pages, `dense` gives each a cell, and lists the tables as numbers.

mod boxes;
mod dense;

use std::collections::BTreeMap;

use ratatui::layout::Rect;

use crate::alloc::{Event, PageTable};
use crate::base::{Bytes, Count, count_of};
use crate::launch::Operand;
use crate::report::operand_name;
use crate::stage::{PageUse, PageView};
use crate::tui::draw::{Paint, Styled, after, width_of};
use crate::tui::panels::Canvas;
use crate::tui::panels::fill::Fill;
use crate::tui::state::{AppCommand, Session};
use crate::workload::BufferId;

const GUTTER: u16 = 9;
const SHARED: Paint = Paint::Pending;
/// None is like the colour of a shared page, or of the step's.
const HUES: [usize; 4] = [0, 1, 3, 6];
/// With more, a frame would take too long.
const MAX_ENTRIES: u64 = 20_000;

pub struct PagesFigure<'a> {
    session: &'a Session,
    lane: usize,
    view: PageView,
    uses: BTreeMap<u32, PageUse>,
    /// The step's, so far.
    events: Vec<Event>,
    page_size: u64,
    /// The pages from 0 that are drawn: all that the run ever uses, and the next.
    shown: u64,
    count: u64,
}

impl<'a> PagesFigure<'a> {
    /// `None` unless the lane pages, and its pages can be drawn in an area.
    pub fn of(session: &'a Session, lane: usize, area: Rect) -> Option<Self> {
        let own = &session.run().lanes[lane];
        let tables = own.sim.page_tables().filter(|tables| tables.entries() <= MAX_ENTRIES)?;
        let (page_size, count) = (tables.page_size(), tables.page_count());
        let shown = (own.end.high_water()? / page_size + 1).max(8).min(count);
        if !boxes::fits(shown, area) && !dense::fits(shown, area) {
            return None;
        }
        let events =
            session.revision().stage_view(lane).map_or_else(|| own.sim.ctx.events.clone(), |view| view.events.to_vec());
        let view =
            PageView::of(session.revision().last_whole_sim(lane), &own.sim, own.sim.last_step(&own.workload), &events)?;
        Some(Self { session, lane, uses: view.uses(page_size), view, events, page_size, shown, count })
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        if !boxes::draw(self, canvas, area) {
            dense::draw(self, canvas, area);
        }
    }

    pub fn legend(&self, canvas: &Canvas) -> Vec<Vec<Styled>> {
        let mut legend = vec![vec![canvas.dim(format!("pages of {}", Bytes(self.page_size)))]];
        if self.uses.values().any(|page| page.holders > 1) {
            legend.push(fill_of(canvas, SHARED).legend(canvas, "shared"));
        }
        if self.uses.keys().any(|&page| self.is_new(page)) {
            legend.push(fill_of(canvas, Paint::Step).legend(canvas, "just taken"));
        }
        legend.push(Fill::free(Paint::Free).legend(canvas, "free"));
        legend
    }

    fn name(&self, table: &PageTable) -> String {
        operand_name(&self.session.run().lanes[self.lane].workload, Operand::Buffer(table.request.buffer, table.born))
    }

    fn is_subject(&self, table: &PageTable) -> bool {
        self.view.subject == Some(table.request.buffer)
    }

    fn is_new(&self, page: u32) -> bool {
        self.events.iter().any(|event| matches!(event, Event::TakePage { page: own, .. } if *own == page))
    }

    /// The pages that a failed step lacked, with those that were free.
    fn refused(&self) -> Option<u64> {
        self.events.iter().find_map(|event| match *event {
            Event::CountPages { needed, free, .. } if needed > free => Some(needed),
            _ => None,
        })
    }

    fn paint(&self, page: u32) -> Paint {
        match self.uses.get(&page) {
            None => Paint::Free,
            Some(_) if self.is_picked(page) => Paint::Picked,
            Some(_) if self.is_new(page) => Paint::Step,
            Some(used) if used.holders > 1 => SHARED,
            Some(used) => hue(used.buffer),
        }
    }

    fn address(&self, page: u32) -> u64 {
        let heap = self.session.run().lanes[self.lane].sim.heap();
        heap.segments().next().map_or(0, |pool| heap[pool].address) + u64::from(page) * self.page_size
    }

    fn is_picked(&self, page: u32) -> bool {
        self.lane == self.session.lane_index()
            && self.session.picked().is_some_and(|pick| pick.address == self.address(page))
    }

    fn on_click(&self, canvas: &mut Canvas, place: Rect, page: u32) {
        canvas.on_click(place, AppCommand::pick_at(self.lane, self.address(page)));
    }

    fn draw_queue(&self, canvas: &mut Canvas, line: Rect) {
        canvas.put(line, "queue", canvas.theme.text(Paint::Dim));
        let total = format!("  {} of {} free", Count(self.view.free_pages), count_of(self.count as usize, "page"));
        let total = [if self.refused().is_some() { canvas.strong(total, Paint::Bad) } else { canvas.dim(total) }];
        let mut rest = after(line, GUTTER);
        let mut listed = 0;
        for page in self.view.queue.iter().take(16) {
            let number = [canvas.painted(format!("{page} "), Paint::Good)];
            if width_of(&number) + width_of(&total) + 1 > rest.width {
                break;
            }
            rest = canvas.line(rest, &number);
            listed += 1;
        }
        if listed < self.view.free_pages {
            rest = canvas.put(rest, "…", canvas.theme.text(Paint::Good));
        }
        canvas.line(rest, &total);
    }
}

fn fill_of(canvas: &Canvas, paint: Paint) -> Fill {
    match paint {
        Paint::Free => Fill::free(paint),
        SHARED if canvas.theme.is_mono() => Fill { symbol: '▚', paint },
        Paint::Step | Paint::Picked => Fill::emphasised(paint, canvas.theme),
        _ => Fill::solid(paint),
    }
}

fn hue(buffer: BufferId) -> Paint {
    Paint::Hue(HUES[buffer.index() % HUES.len()], false)
}
