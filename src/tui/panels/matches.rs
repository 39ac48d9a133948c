//! The blocks that `/` has found, as a table.

use ratatui::layout::Rect;

use super::{Canvas, Caption};
use crate::analysis::{MatchOrder, MatchingBlock};
use crate::base::{Bytes, Count, count_of};
use crate::report::{blame_name, block_name};
use crate::tui::draw::{Paint, Styled, after, below, role_paint, row, window};
use crate::tui::state::{AppCommand, Highlight, PickCommand, Session};

const FIGURE_COLUMNS: u16 = 11;
const NAME_COLUMNS: u16 = 13;
/// A narrower panel has no names and no roles.
const WIDE_FROM: u16 = 64;

/// Where the cells of one row go. A cell that the table does not have is empty.
struct Cells {
    size: Rect,
    age: Rect,
    name: Rect,
    role: Rect,
    line: Rect,
}

impl Cells {
    fn of(row: Rect, session: &Session) -> Self {
        let is_wide = row.width >= WIDE_FROM;
        let has_roles = is_wide && session.facts().job.is_known;
        let mut rest = row;
        let mut take = |columns: u16| {
            let cell = Rect { width: columns.min(rest.width), ..rest };
            rest = after(rest, columns);
            cell
        };
        let (size, age) = (take(FIGURE_COLUMNS), take(FIGURE_COLUMNS));
        take(2);
        let name = take(if is_wide { NAME_COLUMNS } else { 0 });
        let role = take(if has_roles { NAME_COLUMNS } else { 0 });
        // The name ends a column early, so that a long one does not run into the next cell.
        Self { size, age, name: Rect { width: name.width.saturating_sub(1), ..name }, role, line: rest }
    }
}

fn draw_headings(canvas: &mut Canvas, cells: &Cells, session: &Session) {
    canvas.line(cells.name, &[canvas.dim("name")]);
    canvas.line(cells.role, &[canvas.dim("role")]);
    let sortable = [
        (MatchOrder::Size, "size", cells.size),
        (MatchOrder::Age, "age", cells.age),
        (MatchOrder::Line, "line", cells.line),
    ];
    for (order, name, place) in sortable {
        let is_sorted_by = order == session.view().match_order;
        let heading = if is_sorted_by { canvas.strong(format!("▼ {name}"), Paint::Accent) } else { canvas.dim(name) };
        if order == MatchOrder::Line {
            canvas.line(place, &[heading]);
        } else {
            canvas.line_right(place, &[heading]);
        }
        canvas.on_click(place, AppCommand::pick(PickCommand::SortMatches(Some(order))));
    }
}

fn draw_match(canvas: &mut Canvas, cells: &Cells, block: &MatchingBlock, session: &Session) {
    let workload = session.workload();
    let name = [Styled::plain(block_name(&session.sim().heap()[block.id], workload))];
    canvas.line_right(cells.size, &[Styled::plain(Bytes(block.size))]);
    if let Some(age) = block.age {
        canvas.line_right(cells.age, &[Styled::plain(Count(age as u64))]);
    }
    canvas.line(cells.name, &name);
    if block.allocation.is_some() {
        canvas.line(cells.role, &[canvas.painted(block.role.name(), role_paint(block.role))]);
    }
    if block.allocation.is_some() && !workload.stacks.is_empty() {
        canvas.line(cells.line, &[Styled::plain(blame_name(workload, block.blame))]);
    } else if cells.name.is_empty() {
        canvas.line(cells.line, &name);
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session) -> Caption {
    let found = session.matches();
    draw_headings(canvas, &Cells::of(row(area, 0), session), session);

    let body = below(area, 1);
    let current = session.current_block();
    let picked = found.blocks.iter().position(|block| Some(block.id) == current);
    let first = window(picked.unwrap_or(0), found.blocks.len(), body.height.into());
    for (place, (index, block)) in body.rows().zip(found.blocks.iter().enumerate().skip(first)) {
        draw_match(canvas, &Cells::of(place, session), block, session);
        canvas.on_click(place, AppCommand::pick_at(session.lane_index(), block.address));
        if picked == Some(index) {
            canvas.highlight(place);
            canvas.cell(place.x - 1, place.y, '▸', canvas.theme.text(Paint::Accent));
        }
    }

    let query = match session.highlight() {
        Some(Highlight::Query { matcher, .. }) => format!(": {}", matcher.query),
        _ => String::new(),
    };
    let detail = format!("{}, {} in all{query}", count_of(found.blocks.len(), "block"), Bytes(found.bytes()));
    let hidden = found.blocks.len().saturating_sub(first + usize::from(body.height));
    Caption {
        detail,
        legend: Vec::from_iter((hidden > 0).then(|| vec![canvas.dim(format!("↓ {} more", Count(hidden as u64)))])),
    }
}
