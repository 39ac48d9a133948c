//! The free blocks as the allocator files them: what the search saw, what it chose, and where the rest went.

mod arena;
mod bitmaps;
mod listing;

use listing::{Bin, BinChange, ListedBlock};
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::fill::tight_size;
use super::{Canvas, Caption};
use crate::alloc::Event;
use crate::base::{Bytes, Count, Precise, count_of};
use crate::engine::Placer;
use crate::stage::{Departure, SearchProgress, SearchVerdict, StageView};
use crate::tui::draw::{Paint, Styled, after, below, row, window, wrap};
use crate::tui::state::{AppCommand, Highlight, PickCommand, Session, address_of};

/// Below this width there is no room for a rule, or for both a block's place and a word about it.
const NARROW: u16 = 27;

enum BinRow<'a> {
    Bin(&'a Bin),
    Block(&'a ListedBlock),
}

pub fn draw(canvas: &mut Canvas, mut area: Rect, session: &Session) -> Caption {
    let heap = session.sim().heap();
    let stage_view = session.revision().stage_view(session.lane_index());
    if let Some(classes) = session.sim().properties().classes {
        area = bitmaps::draw(canvas, area, heap, stage_view.as_ref(), classes);
        // A heading with none of its blocks would only puzzle.
        if area.height < 2 {
            area.height = 0;
        }
    }
    let figures = arena::figures(canvas, session.lane());
    let room = usize::from(area.height).saturating_sub(figures.len()).max(usize::from(area.height) / 2);
    let bins = listing::bins(session.sim(), stage_view.as_ref(), room);
    area = list(canvas, area, &bins, stage_view.as_ref(), session);
    if bins.is_empty() && heap.bins().len() > 0 {
        area = canvas.paragraph(area, "Every bin is empty.", canvas.theme.text(Paint::Dim));
    }
    for arena::ArenaFigure { label, value } in figures {
        let rest = canvas.line_right(row(area, 0), &[Styled::plain(format!(" {value}"))]);
        canvas.line(rest, &label);
        area = below(area, 1);
    }
    let search = stage_view.as_ref().and_then(|stage_view| SearchProgress::among(stage_view.events));
    let is_at_rest =
        search.is_none() && bins.iter().flat_map(|bin| &bin.entries).all(|entry| entry.change == BinChange::Stays);
    if let (Placer::Allocator(spec), true) = (&session.lane().placer, is_at_rest) {
        rules(canvas, below(area, 1), spec.info.rules);
    }

    let detail = match (heap.bins().len(), search) {
        (0, _) => "none in an arena".into(),
        (_, Some(search)) if area.width < NARROW => format!("for {}", Bytes(search.size)),
        (_, Some(search)) => format!("searched for {}", Bytes(search.size)),
        (_, None) => count_of(bins.iter().map(|bin| bin.count).sum(), "block"),
    };
    Caption { detail, ..Caption::default() }
}

/// Returns what is left of the area.
fn list(canvas: &mut Canvas, area: Rect, bins: &[Bin], stage_view: Option<&StageView>, session: &Session) -> Rect {
    let heap = session.sim().heap();
    let picked = session.picked().and_then(|pick| pick.block(session.sorted_blocks()));
    let is_picked = |bin: &Bin| {
        session.highlight() == Some(&Highlight::Bin(bin.id))
            || picked.is_some_and(|block| heap[block].bin == Some(bin.id))
    };
    let mut rows = Vec::new();
    for bin in bins {
        rows.push(BinRow::Bin(bin));
        rows.extend(bin.entries.iter().map(BinRow::Block));
    }
    let find = |test: &dyn Fn(&Bin) -> bool| rows.iter().position(|row| matches!(row, BinRow::Bin(bin) if test(bin)));
    let current = find(&is_picked).or_else(|| find(&|bin| bin.is_searched)).unwrap_or(0);
    let rows = &rows[window(current, rows.len(), area.height.into())..];

    for (line, content) in area.rows().zip(rows) {
        match *content {
            BinRow::Bin(bin) => {
                heading(canvas, line, bin, session);
                if is_picked(bin) {
                    canvas.highlight(line);
                }
            }
            BinRow::Block(entry) => {
                block(canvas, after(line, 2), entry, stage_view);
                let Some(address) = address_of(heap, entry.binned.span()).filter(|_| entry.change != BinChange::Leaves)
                else {
                    continue;
                };
                canvas.on_click(line, AppCommand::pick_at(session.lane_index(), address));
                if picked.is_some_and(|block| heap[block].address == address) {
                    canvas.highlight(line);
                }
            }
        }
    }
    path(canvas, area, &rows[..rows.len().min(area.height.into())]);
    below(area, rows.len())
}

fn heading(canvas: &mut Canvas, line: Rect, bin: &Bin, session: &Session) {
    let style = match bin {
        Bin { is_searched: true, .. } => canvas.theme.strong(Paint::Step),
        Bin { count: 0, .. } => canvas.theme.text(Paint::Dim),
        _ => Style::new().bold(),
    };
    let staying = bin.entries.iter().filter(|entry| entry.change != BinChange::Leaves).count();
    let totals = match bin.count {
        0 if bin.entries.is_empty() => " empty".into(),
        count if count > staying => format!(" {}: {}", Count(count as u64), Bytes(bin.bytes)),
        _ => String::new(),
    };
    let rest = canvas.line_right(line, &[canvas.dim(totals)]);
    let rest = canvas.put(rest, if bin.is_searched { " ▸ " } else { "   " }, style);
    canvas.put(rest, &session.sim().policy().bin_name(bin.id), style);
    canvas.on_click(line, AppCommand::pick(PickCommand::Light(Highlight::Bin(bin.id))));
}

fn block(canvas: &mut Canvas, line: Rect, entry: &ListedBlock, stage_view: Option<&StageView>) {
    let binned = entry.binned;
    let has = |test: fn(&Event) -> bool| stage_view.is_some_and(|stage_view| stage_view.events.iter().any(test));
    let is_given = has(|event| matches!(event, Event::Give { .. }));
    let is_cut_off = |event: &Event| matches!(*event, Event::Split { block, taken, .. } if (block.segment, block.offset + taken) == (binned.segment, binned.offset));
    let is_rest = is_given || stage_view.is_some_and(|stage_view| stage_view.events.iter().any(is_cut_off));
    let (sign, word, paint) = match (entry.change, entry.fate) {
        (_, Some(SearchVerdict::Chosen)) => ("✓", "chosen", Paint::Step),
        (BinChange::Arrives, _) if is_rest => ("+", "the rest", Paint::Good),
        (BinChange::Arrives, _) => ("+", "added", Paint::Good),
        (BinChange::Leaves, _) if is_given => ("-", "cut into", Paint::Step),
        (BinChange::Leaves, _) => match stage_view.map(|stage_view| stage_view.departure(binned)) {
            Some(Departure::Taken) => ("✓", "taken", Paint::Step),
            Some(Departure::Released) => ("-", "released", Paint::Warning),
            Some(Departure::Merged) | None => ("-", "merged", Paint::Step),
        },
        (_, Some(SearchVerdict::TooSmall)) => ("✕", "too small", Paint::Bad),
        (_, Some(SearchVerdict::PassedOver)) => ("✕", "skipped", Paint::Warning),
        (_, Some(SearchVerdict::Tied)) => ("=", "tied", Paint::Warning),
        (_, Some(SearchVerdict::Fits)) => ("?", "fits", Paint::Good),
        (_, Some(SearchVerdict::Larger)) => (" ", "larger", Paint::Dim),
        (_, Some(SearchVerdict::Smaller)) => (" ", "smaller", Paint::Dim),
        (_, Some(SearchVerdict::Unseen | SearchVerdict::NotReached)) => (" ", "not seen", Paint::Unlit),
        (_, None) => (" ", "", Paint::Dim),
    };
    let size = Precise(binned.size).to_string();
    let place =
        format!(" #{}+{}", binned.segment, if binned.offset == 0 { "0".into() } else { tight_size(binned.offset) });
    let style = if entry.change == BinChange::Stays { canvas.theme.text(paint) } else { canvas.theme.strong(paint) };
    let rest = canvas.put(line, &format!("{sign} {size}"), if word.is_empty() { Style::new() } else { style });
    // Its place is what tells it from its equals, so that comes before the word.
    let rest = if place.len() <= rest.width.into() { canvas.line(rest, &[canvas.dim(place)]) } else { rest };
    canvas.line_right(rest, &[Styled::new(format!(" {word}"), style)]);
}

/// A line in the margin, from the blocks that have left their bins to the one that they have become.
fn path(canvas: &mut Canvas, area: Rect, rows: &[BinRow]) {
    let change = |row: &BinRow| if let BinRow::Block(entry) = row { entry.change } else { BinChange::Stays };
    let is_source = |row: &BinRow| matches!(row, BinRow::Block(entry) if entry.change == BinChange::Leaves && matches!(entry.fate, None | Some(SearchVerdict::Chosen)));
    let arrivals = rows.iter().filter(|row| change(row) == BinChange::Arrives).count();
    if arrivals != 1 || !rows.iter().any(is_source) {
        return;
    }
    let ends: Vec<usize> =
        (0..rows.len()).filter(|&at| is_source(&rows[at]) || change(&rows[at]) == BinChange::Arrives).collect();
    let (first, last) = (ends[0], ends[ends.len() - 1]);
    for (index, content) in rows.iter().enumerate().take(last + 1).skip(first) {
        let arm = if change(content) == BinChange::Arrives { '▶' } else { '─' };
        let text = match index {
            _ if index == first => format!("╭{arm}"),
            _ if index == last => format!("╰{arm}"),
            _ if ends.contains(&index) => format!("├{arm}"),
            _ => "│".into(),
        };
        canvas.put(row(area, index), &text, canvas.theme.text(Paint::Good));
    }
}

/// As many as fit whole in the room that is left.
fn rules(canvas: &mut Canvas, mut area: Rect, rules: &[&str]) {
    for rule in rules {
        let rows = wrap(rule, area.width.saturating_sub(2)).len();
        if rows > area.height.into() || area.width < NARROW {
            return;
        }
        canvas.put(area, "·", canvas.theme.text(Paint::Border));
        canvas.paragraph(after(area, 2), rule, canvas.theme.text(Paint::Unlit));
        area = below(area, rows);
    }
}
