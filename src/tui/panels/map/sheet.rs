//! Draws the visible rows of one allocator's flow: bars, their labels, and the marks under them.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::cells::{Wide, survey};
use super::flow::{Content, Flow, Strip, Tier};
use super::marks::{Annotation, marks};
use super::palette::Palette;
use crate::base::Bytes;
use crate::engine::Machine;
use crate::heap::{Backing, Origin, State};
use crate::tui::canvas::{Canvas, after};
use crate::tui::command::Command;
use crate::tui::panels::chain::block_name;
use crate::tui::session::Session;
use crate::tui::theme::Paint;
use crate::tui::view::Order;

const THICKEST: u16 = 11;

/// The width of the labels to the left of the bars.
pub fn gutter(width: u16, is_list: bool) -> u16 {
    match (width, is_list) {
        (..30, _) => 0,
        (_, true) => 30.min(width - 12),
        (..44, _) => 5,
        (..100, _) => 14,
        _ => 16,
    }
}

pub struct Sheet<'a> {
    flow: &'a Flow,
    area: Rect,
    /// Screen rows for each row of the flow, and how many of them are the bar. The next is for marks, and the next a ruler.
    pitch: u16,
    thickness: u16,
    first_row: u64,
}

impl<'a> Sheet<'a> {
    pub fn new(flow: &'a Flow, area: Rect) -> Self {
        let pitch = (u64::from(area.height) / flow.rows.max(1)).clamp(1, u64::from(THICKEST) + 3) as u16;
        let thickness = match pitch {
            ..=2 => 1,
            3..=4 => pitch - 1,
            _ => (pitch - 2).min(THICKEST),
        };
        Self { flow, area, pitch, thickness, first_row: 0 }
    }

    pub fn rows(&self) -> u64 {
        (self.area.height / self.pitch).into()
    }

    /// Scrolls to a row, and then as far as it takes to show an address.
    pub fn scroll(&mut self, mut row: u64, address: Option<u64>) -> u64 {
        let wanted =
            address.and_then(|address| self.flow.locate(address)).map(|cell| cell as u64 / u64::from(self.flow.width));
        if let Some(wanted) = wanted.filter(|wanted| !(row..row.saturating_add(self.rows())).contains(wanted)) {
            row = wanted.saturating_sub(self.rows() / 2);
        }
        self.first_row = row.min(self.flow.rows.saturating_sub(self.rows()));
        self.first_row
    }

    fn first_cell(&self) -> f64 {
        self.first_row as f64 * f64::from(self.flow.width)
    }

    fn count(&self) -> usize {
        self.rows() as usize * usize::from(self.flow.width)
    }

    /// The top of a visible cell's bar, and from there to the end of its row.
    fn spot(&self, cell: usize) -> Rect {
        let (row, column) =
            ((cell / usize::from(self.flow.width)) as u16, (cell % usize::from(self.flow.width)) as u16);
        let x = self.area.right().saturating_sub(self.flow.width) + column;
        Rect { x, y: self.area.y + row * self.pitch, width: self.flow.width - column, height: 1 }
    }

    /// The visible cells of some bytes. There is at least one, if any is visible.
    fn cells_of(&self, address: u64, size: u64) -> Range<usize> {
        let Some(at) = self.flow.locate(address) else { return 0..0 };
        let is_at_end = size == 0 && self.flow.locate(address.saturating_add(1)).is_none() && at > 0.0;
        let start = (at - self.first_cell() + if is_at_end { -1e-3 } else { 1e-6 }).floor();
        let end = (at - self.first_cell() + size as f64 / self.flow.scale - 1e-6).ceil().max(start + 1.0);
        let clip = |cell: f64| cell.clamp(0.0, self.count() as f64) as usize;
        clip(start)..clip(end)
    }

    pub fn draw(&self, canvas: &mut Canvas, session: &Session, lane: usize) {
        if self.count() == 0 || self.area.width < self.flow.width {
            return;
        }
        let (machine, mut palette) = (&session.run.lanes[lane].machine, Palette::new(session, lane));
        palette.has_marks = self.pitch > self.thickness;
        let (cells, wide) =
            survey(self.flow, session.run.lanes[lane].chart(), &palette, self.first_cell(), self.count());
        let by_glyph = canvas.theme.is_mono();
        for (index, cell) in cells.iter().enumerate() {
            let Some((symbol, style)) = cell.glyph(canvas.theme, by_glyph) else { continue };
            let spot = Rect { width: 1, height: self.thickness, ..self.spot(index) };
            spot.rows().for_each(|row| canvas.cell(row.x, row.y, symbol, style));
            cell.chief.into_iter().for_each(|(block, ..)| {
                canvas.on_click(spot, Command::Pick { lane, address: machine.heap()[block].address })
            });
        }
        let marks = marks(machine, &palette);
        for (mark, overprint) in marks.iter().filter_map(|mark| Some((mark, mark.overprint?))) {
            for spot in self.cells_of(mark.address, mark.size).map(|cell| self.spot(cell)) {
                (0..self.thickness)
                    .for_each(|line| canvas.cell(spot.x, spot.y + line, overprint, canvas.theme.text(mark.paint)));
            }
        }
        wide.iter().for_each(|block| self.label(canvas, session, machine, block));
        let picked = palette.picked.map(|block| Content::Blocks(machine.heap()[block].segment));
        for strip in &self.flow.strips {
            self.annotate(canvas, session, machine, strip, picked == Some(strip.content));
        }
        if self.pitch > self.thickness {
            self.underline(canvas, &marks);
        }
    }

    /// A block's name and size, inside it, as far as they fit.
    fn label(&self, canvas: &mut Canvas, session: &Session, machine: &Machine, wide: &Wide) {
        let block = &machine.heap()[wide.block];
        // A block that wraps is labelled on the first row where it has the most room.
        let head = self.spot(wide.cells.start);
        let rest = wide.cells.len().saturating_sub(head.width.into());
        let (spot, room) = match rest > head.width.into() {
            true => (self.spot(wide.cells.start + usize::from(head.width)), rest.min(self.flow.width.into())),
            false => (head, wide.cells.len().min(head.width.into())),
        };
        let workload = session.workload();
        let source = block
            .tenant
            .and_then(|tenant| workload.stacks.blame(tenant.stack))
            .map(|line| workload.stacks.line(line).short());
        let is_nameless = block.state == State::Free && block.origin == Origin::Ordinary
            || block.tenant.is_some() && workload.evidence.is_recorded();
        let name = if is_nameless { source.clone() } else { Some(block_name(block, workload)) };
        let size = Bytes(block.size).to_string();
        let both = name.as_ref().map(|name| format!("{name} {size}"));
        let fits = |text: &String| text.width() + if self.flow.tier == Tier::Rows { 1 } else { 4 } <= room;
        let lines: Vec<String> = match self.thickness {
            1 => [both, name.filter(|_| !is_nameless), Some(size).filter(|_| is_nameless)]
                .into_iter()
                .flatten()
                .filter(fits)
                .take(1)
                .collect(),
            rows => [name, Some(size), source.filter(|_| !is_nameless)]
                .into_iter()
                .flatten()
                .filter(fits)
                .take(rows.into())
                .collect(),
        };
        let top = spot.y + (self.thickness - lines.len() as u16) / 2;
        for (y, text) in (top..).zip(&lines) {
            let x = spot.x + ((room - text.width()) / 2) as u16;
            let style = match block.state {
                // On whatever the cell has been painted with.
                State::Used if !canvas.theme.is_mono() => {
                    Style::new().fg(canvas.theme.colour(Paint::OnSolid)).bg(canvas.buffer[(x, y)].fg)
                }
                State::Used => canvas.theme.solid(wide.look.paint),
                _ => canvas
                    .theme
                    .on(if wide.look.paint == Paint::Free { Paint::Dim } else { wide.look.paint }, Paint::FreeGround),
            };
            canvas.put(Rect { x, y, width: text.width() as u16, height: 1 }, text, style);
        }
    }

    /// What stands before a strip, and the ruler under it.
    fn annotate(&self, canvas: &mut Canvas, session: &Session, machine: &Machine, strip: &Strip, is_picked: bool) {
        let (start, width, dim) =
            (strip.at - self.first_cell(), f64::from(self.flow.width), canvas.theme.text(Paint::Dim));
        let end = start + (strip.size as f64 / self.flow.scale).max(1.0) - 1e-6;
        if self.flow.tier == Tier::Dense || start >= self.count() as f64 || end <= 0.0 {
            return;
        }
        if strip.follows_hole && start >= 1.0 && start % width >= 1.0 {
            let spot = self.spot(start as usize - 1);
            canvas.cell(spot.x, spot.y + self.thickness / 2, '┄', dim);
        }
        if self.flow.tier == Tier::Packed {
            let (text, paint) = match strip.content {
                Content::Blocks(_) => return,
                Content::Wanted => (format!(" needs {} ", Bytes(strip.size)), Paint::Bad),
                Content::Unreserved => (format!(" {} left on the device ", Bytes(strip.size)), Paint::Dim),
            };
            if start >= 0.0 && end - start >= text.len() as f64 {
                canvas.put(self.spot(start as usize), &text, canvas.theme.strong(paint));
            }
            return;
        }
        let heap = machine.heap();
        for row in (start.max(0.0) / width) as usize..=(end.min(self.count() as f64 - 1.0) / width) as usize {
            let bar = self.spot(row * usize::from(self.flow.width));
            let gutter = Rect { x: self.area.x, width: (self.area.width - self.flow.width).saturating_sub(1), ..bar };
            let offset = ((row as f64 * width - start) * self.flow.scale).round();
            let Content::Blocks(id) = strip.content else {
                let (name, paint) =
                    if strip.content == Content::Wanted { ("need", Paint::Bad) } else { ("left", Paint::Dim) };
                if offset <= 0.0 {
                    let rest = canvas.put(gutter, name, canvas.theme.text(paint));
                    canvas.line_right(rest, &[canvas.ink(Bytes(strip.size), paint)]);
                }
                continue;
            };
            let segment = &heap[id];
            let base = strip.address - segment.address;
            if self.pitch >= self.thickness + 2 {
                self.ruler(
                    canvas,
                    Rect { y: bar.y + self.thickness + 1, ..bar },
                    base as f64 + offset,
                    base..base + strip.size,
                );
            }
            if offset > 0.0 || strip.follows_hole {
                Some(offset).filter(|&offset| offset >= 0.0).inspect(|&offset| {
                    _ = canvas
                        .line_right(gutter, &[canvas.ink(format!("+{}", Bytes(base + offset as u64)), Paint::Unlit)])
                });
                continue;
            }
            let free = (session.view.order != Order::Address)
                .then(|| canvas.ink(format!("{:>10} free", Bytes(segment.free)), Paint::Good));
            let rest = canvas.line_right(gutter, free.as_slice());
            let is_plan = matches!(segment.backing, Backing::Plan { .. });
            let name = if is_plan { "plan".into() } else { format!("#{}", segment.number) };
            let rest = canvas.put(
                rest,
                &name,
                if is_picked { canvas.theme.solid(Paint::Picked) } else { Style::new().bold() },
            );
            canvas.line_right(after(rest, 1), &[canvas.ink(Bytes(segment.size - segment.unmapped), Paint::Dim)]);
            if let Some(bin) = segment.bin.filter(|_| self.pitch > 1) {
                canvas.line_right(
                    Rect { y: gutter.y + 1, ..gutter },
                    &[canvas.ink(machine.policy().bin_name(bin), Paint::Unlit)],
                );
            }
        }
    }

    /// Ticks at round offsets. The row starts at `offset`, and only those `within` have memory.
    fn ruler(&self, canvas: &mut Canvas, row: Rect, offset: f64, within: Range<u64>) {
        let stride = ((self.flow.scale * 14.0).ceil() as u64).checked_next_power_of_two().unwrap_or(u64::MAX);
        for tick in
            ((offset.max(within.start as f64) as u64).next_multiple_of(stride)..within.end).step_by(stride as usize)
        {
            let column = ((tick as f64 - offset) / self.flow.scale + 1e-3) as u16;
            let text = format!("╵{}", if tick == 0 { "0".into() } else { Bytes(tick).to_string() });
            if usize::from(column) + text.width() > row.width.into() {
                return;
            }
            canvas.put(after(row, column), &text, canvas.theme.text(Paint::Border));
        }
    }

    fn underline(&self, canvas: &mut Canvas, marks: &[Annotation]) {
        let under = |cell: usize| Rect { y: self.spot(cell).y + self.thickness, ..self.spot(cell) };
        for mark in marks {
            self.cells_of(mark.address, mark.size)
                .map(under)
                .for_each(|spot| canvas.cell(spot.x, spot.y, mark.symbol, canvas.theme.text(mark.paint)));
        }
        // A label goes inside its range, or else beside its mark, but never over a point or another label.
        for mark in marks.iter().rev().filter(|mark| !mark.label.is_empty()) {
            let (cells, text) = (self.cells_of(mark.address, mark.size), format!(" {} ", mark.label.replace('_', " ")));
            let (width, length) = (usize::from(self.flow.width), text.len());
            let inside = cells.len().checked_sub(length + 2).map(|spare| cells.start + 1 + spare / 2);
            let is_clear = |&start: &usize| {
                let is_free =
                    |cell| matches!(canvas.buffer[under(cell).as_position()].symbol(), " " | "━" | "═" | "─" | "╌");
                start % width + length <= width
                    && start + length <= self.count()
                    && (Some(start) == inside
                        || start / width == cells.start / width && (start..start + length).all(is_free))
            };
            if let Some(start) = [inside, Some(cells.end), cells.start.checked_sub(length)]
                .into_iter()
                .flatten()
                .find(is_clear)
                .filter(|_| !cells.is_empty())
            {
                canvas.put(under(start), &text, canvas.theme.strong(mark.paint));
            }
        }
    }
}
