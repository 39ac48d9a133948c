//! The words on the map: a block's name inside it, a segment's beside it, and the ruler under it.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::contents::WideBlock;
use super::grid::MapGrid;
use super::layout::{MapDensity, Strip, StripContent};
use crate::base::Bytes;
use crate::engine::Simulator;
use crate::heap::{Backing, Block, BlockOrigin, Segment, State};
use crate::report::block_name;
use crate::tui::draw::{Paint, Styled, after};
use crate::tui::panels::Canvas;
use crate::tui::panels::fill::tight_size;
use crate::tui::state::Order;
use crate::workload::Workload;

/// A ruler's ticks are at least this many cells apart.
const TICK_CELLS: f64 = 14.0;

/// A block's name and size, inside it, as far as they fit.
pub fn of_block(canvas: &mut Canvas, grid: &MapGrid, block: &Block, wide: &WideBlock, workload: &Workload) {
    // A block that wraps is labelled on the first row where it has the most room.
    let mut spot = grid.spot(wide.cells.start);
    let on_first_row = usize::from(spot.width);
    let mut room = wide.cells.len().min(on_first_row);
    if wide.cells.len() > 2 * on_first_row {
        spot = grid.spot(wide.cells.start + on_first_row);
        room = (wide.cells.len() - on_first_row).min(grid.map_layout.width.into());
    }
    // Holes on rows that touch look like one, but for their labels.
    let margin = if grid.map_layout.density == MapDensity::Rows || block.state == State::Free { 1 } else { 4 };
    let mut lines = wordings(block, workload, grid.thickness);
    lines.retain(|text| text.width() + margin <= room);
    lines.truncate(grid.thickness.into());

    let theme = canvas.theme;
    let top = spot.y + (grid.thickness - lines.len() as u16) / 2;
    for (y, text) in (top..).zip(&lines) {
        let x = spot.x + ((room - text.width()) / 2) as u16;
        let style = match block.state {
            State::Used if theme.is_mono() => theme.solid(wide.look.paint),
            // On whatever the cell has been painted with.
            State::Used => Style::new().fg(theme.colour(Paint::OnSolid)).bg(canvas.buffer[(x, y)].fg),
            State::Free if block.origin == BlockOrigin::Ordinary => theme.on_free(wide.look.paint),
            _ => theme.on(wide.look.paint, Paint::Ground),
        };
        canvas.put(Rect { x, y, width: text.width() as u16, height: 1 }, text, style);
    }
}

/// For a bar of one row, the choices of a label, the best first. For a thicker one, its lines.
fn wordings(block: &Block, workload: &Workload, thickness: u16) -> Vec<String> {
    let size = Bytes(block.size).to_string();
    let line = block.allocation.and_then(|allocation| workload.stacks.blame(allocation.stack));
    let source = line.map(|line| workload.stacks.line(line).short());
    // A trace's buffers say more by their line than by their number, and a free block's size matters more than its name.
    let is_plainly_free = block.state == State::Free && block.origin == BlockOrigin::Ordinary;
    let is_nameless = is_plainly_free || block.allocation.is_some() && workload.evidence.is_recorded();
    let name = block_name(block, workload);
    match (is_nameless, source, thickness) {
        (true, None, 1) if is_plainly_free => vec![format!(" {name} {size} "), size, tight_size(block.size)],
        (true, None, _) => vec![size],
        (true, Some(source), 1) => vec![format!("{source} {size}"), size],
        (true, Some(source), _) => vec![source, size],
        (false, _, 1) => vec![format!("{name} {size}"), name],
        (false, None, _) => vec![name, size],
        (false, Some(source), _) => vec![name, size, source],
    }
}

/// Labels the strips of one grid.
pub struct StripLabels<'a> {
    pub grid: &'a MapGrid<'a>,
    pub sim: &'a Simulator,
    pub order: Order,
    /// The strips of the picked block's segment.
    pub picked: Option<StripContent>,
}

impl StripLabels<'_> {
    pub fn label(&self, canvas: &mut Canvas, strip: &Strip) {
        let grid = self.grid;
        let width = f64::from(grid.map_layout.width);
        // In visible cells.
        let start = strip.at - grid.first_cell();
        let end = start + (strip.size as f64 / grid.map_layout.scale).max(1.0) - 1e-6;
        if grid.map_layout.density == MapDensity::Dense || start >= grid.count() as f64 || end <= 0.0 {
            return;
        }
        if strip.follows_hole && start >= 1.0 && start % width >= 1.0 {
            let spot = grid.spot(start as usize - 1);
            canvas.cell(spot.x, spot.y + grid.thickness / 2, '┄', canvas.theme.text(Paint::Dim));
        }
        if strip.folded > 0 && end.ceil() < grid.count() as f64 {
            grid.fill(canvas, end.ceil() as usize, '≈', Style::new().bold());
        }
        if grid.map_layout.density == MapDensity::Packed {
            return self.label_inside(canvas, strip, start, end);
        }
        let first_row = (start.max(0.0) / width) as usize;
        let last_row = (end.min(grid.count() as f64 - 1.0) / width) as usize;
        for row in first_row..=last_row {
            let offset = ((row as f64 * width - start) * grid.map_layout.scale).round();
            self.label_row(canvas, strip, grid.spot(row * usize::from(grid.map_layout.width)), offset);
        }
    }

    /// With no room beside the bars, only what is not a segment is named.
    fn label_inside(&self, canvas: &mut Canvas, strip: &Strip, start: f64, end: f64) {
        let label = match strip.content {
            StripContent::Blocks(_) => return,
            // On a bare ground, the words would make the bar look shorter than it is.
            StripContent::Wanted => {
                Styled::new(format!(" needs {} ", Bytes(strip.size)), canvas.theme.solid(Paint::Bad).bold())
            }
            StripContent::Unreserved => {
                canvas.strong(format!(" {} left on the device ", Bytes(strip.size)), Paint::Dim)
            }
        };
        // Words that would be cut at the edge go on the strip's next row.
        let (width, columns) = (f64::from(self.grid.map_layout.width), label.text.len() as f64);
        let row_end = (start / width).floor() * width + width;
        let start = if row_end - start.floor() < columns { row_end } else { start };
        if start >= 0.0 && start < self.grid.count() as f64 && end - start >= columns {
            canvas.line(self.grid.spot(start as usize), &[label]);
        }
    }

    /// The row's `bar` starts `offset` bytes into the strip. That is below 0 if the strip starts further along it.
    fn label_row(&self, canvas: &mut Canvas, strip: &Strip, bar: Rect, offset: f64) {
        let grid = self.grid;
        let gutter = Rect { x: grid.area.x, width: (grid.area.width - grid.map_layout.width).saturating_sub(1), ..bar };
        let segment = match strip.content {
            StripContent::Blocks(id) => &self.sim.heap()[id],
            StripContent::Wanted | StripContent::Unreserved if offset > 0.0 => return,
            StripContent::Wanted => return name_and_size(canvas, gutter, "need", strip.size, Paint::Bad),
            StripContent::Unreserved => return name_and_size(canvas, gutter, "left", strip.size, Paint::Dim),
        };
        let base = strip.address - segment.address;
        if grid.pitch >= grid.thickness + 2 {
            self.ruler(
                canvas,
                Rect { y: bar.y + grid.thickness + 1, ..bar },
                base as f64 + offset,
                base..base + strip.size,
            );
        }
        if offset <= 0.0 && !strip.follows_hole {
            self.name_segment(canvas, gutter, segment, self.picked == Some(strip.content));
        } else if offset >= 0.0 {
            canvas.line_right(gutter, &[canvas.painted(format!("+{}", Bytes(base + offset as u64)), Paint::Unlit)]);
        }
    }

    fn name_segment(&self, canvas: &mut Canvas, gutter: Rect, segment: &Segment, is_picked: bool) {
        let mut rest = gutter;
        if self.order != Order::Address {
            rest = canvas.line_right(rest, &[canvas.painted(format!("{:>10} free", Bytes(segment.free)), Paint::Good)]);
        }
        let name = if matches!(segment.backing, Backing::Plan { .. }) {
            "plan".into()
        } else {
            format!("#{}", segment.number)
        };
        rest = canvas.put(rest, &name, if is_picked { canvas.theme.solid(Paint::Picked) } else { Style::new().bold() });
        canvas.line_right(after(rest, 1), &[canvas.dim(Bytes(segment.size - segment.unmapped))]);
        if let Some(bin) = segment.bin.filter(|_| self.grid.pitch > 1) {
            let name = canvas.painted(self.sim.policy().bin_name(bin), Paint::Unlit);
            canvas.line_right(Rect { y: gutter.y + 1, ..gutter }, &[name]);
        }
    }

    /// Ticks at round offsets. The row starts at `offset`, and only those `within` have memory.
    fn ruler(&self, canvas: &mut Canvas, row: Rect, offset: f64, within: Range<u64>) {
        let scale = self.grid.map_layout.scale;
        let stride = ((scale * TICK_CELLS).ceil() as u64).checked_next_power_of_two().unwrap_or(u64::MAX);
        let first = (offset.max(within.start as f64) as u64).next_multiple_of(stride);
        for tick in (first..within.end).step_by(stride as usize) {
            let column = ((tick as f64 - offset) / scale + 1e-3) as u16;
            let text = format!("╵{}", if tick == 0 { "0".into() } else { Bytes(tick).to_string() });
            if usize::from(column) + text.width() > row.width.into() {
                return;
            }
            canvas.put(after(row, column), &text, Style::new());
        }
    }
}

fn name_and_size(canvas: &mut Canvas, gutter: Rect, name: &str, size: u64, paint: Paint) {
    let rest = canvas.put(gutter, name, canvas.theme.text(paint));
    canvas.line_right(after(rest, 1), &[canvas.painted(Bytes(size), paint)]);
}
