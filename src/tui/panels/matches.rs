//! The blocks that `/` has found, as a table.

use ratatui::layout::Rect;

use super::{Canvas, Caption};
use crate::analysis::MatchOrder;
use crate::base::{Bytes, Count, count_of};
use crate::report::{blame_name, block_name};
use crate::tui::draw::{Paint, Styled, after, below, role_paint, row, window};
use crate::tui::state::{AppCommand, Highlight, PickCommand, Session};

const SIZE_COLUMNS: u16 = 11;
const AGE_COLUMNS: u16 = 11;
const NAME_COLUMNS: usize = 12;
/// A narrower panel has no names and no roles.
const WIDE_FROM: u16 = 64;

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session) -> Caption {
    let found = session.matches();
    let (workload, heap) = (session.workload(), session.sim().heap());
    let is_wide = area.width >= WIDE_FROM;
    let has_roles = is_wide && session.facts().job.is_known;
    let line_at =
        SIZE_COLUMNS + AGE_COLUMNS + 2 + (u16::from(is_wide) + u16::from(has_roles)) * (NAME_COLUMNS as u16 + 1);
    let size_of = |line: Rect| Rect { width: SIZE_COLUMNS.min(line.width), ..line };
    let age_of = |line: Rect| Rect { width: AGE_COLUMNS, ..after(line, SIZE_COLUMNS) }.intersection(line);
    let names_of = |line: Rect| after(line, SIZE_COLUMNS + AGE_COLUMNS + 2);

    let top = row(area, 0);
    let names =
        if has_roles { format!("{:NAME_COLUMNS$} role", "name") } else { if is_wide { "name" } else { "" }.into() };
    canvas.line(names_of(top), &[canvas.dim(names)]);
    for (order, name, place) in [
        (MatchOrder::Size, "size", size_of(top)),
        (MatchOrder::Age, "age", age_of(top)),
        (MatchOrder::Line, "line", after(top, line_at)),
    ] {
        let heading = if order == session.view().match_order {
            canvas.strong(format!("▼ {name}"), Paint::Accent)
        } else {
            canvas.dim(name)
        };
        if order == MatchOrder::Line {
            canvas.line(place, &[heading])
        } else {
            canvas.line_right(place, &[heading])
        };
        canvas.on_click(place, AppCommand::pick(PickCommand::SortMatches(Some(order))));
    }

    let body = below(area, 1);
    let current = session.current_block();
    let picked = found.blocks.iter().position(|block| Some(block.id) == current);
    let first = window(picked.unwrap_or(0), found.blocks.len(), body.height.into());
    for (place, (index, block)) in body.rows().zip(found.blocks.iter().enumerate().skip(first)) {
        canvas.line_right(size_of(place), &[Styled::plain(Bytes(block.size))]);
        canvas.line_right(age_of(place), &Vec::from_iter(block.age.map(|age| Styled::plain(Count(age as u64)))));
        let name = Styled::plain(block_name(&heap[block.id], workload));
        if is_wide {
            canvas.line(Rect { width: NAME_COLUMNS as u16, ..names_of(place) }, std::slice::from_ref(&name));
        }
        if has_roles && block.allocation.is_some() {
            canvas.line(
                after(names_of(place), NAME_COLUMNS as u16 + 1),
                &[canvas.painted(block.role.name(), role_paint(block.role))],
            );
        }
        if block.allocation.is_some() && !workload.stacks.is_empty() {
            canvas.line(after(place, line_at), &[Styled::plain(blame_name(workload, block.blame))]);
        } else if !is_wide {
            canvas.line(after(place, line_at), &[name]);
        }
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
