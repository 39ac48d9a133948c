//! The free blocks as the allocator files them. An arena has none, and shows its marks and its losses.

use std::cell::LazyCell;

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::Caption;
use crate::alloc::{Event, Marker};
use crate::base::{Bytes, Count, count_of};
use crate::engine::Lane;
use crate::heap::{BinId, Origin, State};
use crate::report::place;
use crate::tui::canvas::{Canvas, after, below, row, window, wrap};
use crate::tui::command::Command;
use crate::tui::selection::Highlight;
use crate::tui::session::Session;
use crate::tui::theme::Paint;

pub fn draw(canvas: &mut Canvas, mut area: Rect, session: &Session) -> Caption {
    let (machine, heap) = (session.machine(), session.machine().heap());
    let searched = machine.host.events.iter().rev().find_map(|event| match *event {
        Event::Search { bin, last_bin, .. } => Some(bin..=last_bin),
        _ => None,
    });
    let is_searched = |bin: BinId| searched.as_ref().is_some_and(|searched| searched.contains(&bin.index()));
    let is_end = |bin: BinId| {
        searched.as_ref().is_some_and(|searched| [searched.start(), searched.end()].contains(&&bin.index()))
    };
    let facts = arena_facts(session.lane());
    let room = usize::from(area.height).saturating_sub(facts.len()).max(1);
    let shows_all = heap.bins().len() <= room.min(8);
    let bins: Vec<BinId> = heap.bins().filter(|&bin| shows_all || heap.bin(bin).count() > 0 || is_end(bin)).collect();
    let picked = session.selection.and_then(|selection| selection.block(session.chart()));
    let is_picked = |bin: BinId| {
        session.lit == Some(Highlight::Bin(bin)) || picked.is_some_and(|block| heap[block].bin == Some(bin))
    };

    let names: Vec<String> = bins.iter().map(|&bin| machine.policy().bin_name(bin)).collect();
    let name_width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0).min(usize::from(area.width) / 2);
    let most = bins.iter().map(|&bin| heap.bin(bin).bytes()).max().unwrap_or(0).max(1);
    let listed = room.saturating_sub(bins.len()) / bins.iter().filter(|&&bin| heap.bin(bin).count() > 0).count().max(1);
    let current = bins
        .iter()
        .position(|&bin| is_picked(bin))
        .or_else(|| bins.iter().position(|&bin| is_searched(bin)))
        .unwrap_or(0);
    for (&bin, name) in bins.iter().zip(names).skip(window(current, bins.len(), room)).take(room) {
        let (whole, index) = (row(area, 0), heap.bin(bin));
        let style = match (is_searched(bin), index.count()) {
            (true, _) => canvas.theme.strong(Paint::Step),
            (_, 0) => canvas.theme.text(Paint::Dim),
            _ => Style::new(),
        };
        canvas.put(Rect { width: name_width as u16, ..whole }, &name, style);
        let rest = after(whole, name_width as u16);
        match index.count() {
            0 => _ = canvas.put(rest, "  empty", canvas.theme.text(Paint::Dim)),
            count if rest.width >= 28 => {
                let bar = canvas.put(
                    rest,
                    &format!("{:>6} {:>10} ", Count(count as u64), Bytes(index.bytes())),
                    Style::new(),
                );
                canvas.gauge(
                    bar,
                    index.bytes() as f64 / most as f64,
                    if is_searched(bin) { Paint::Step } else { Paint::Unlit },
                );
            }
            count => {
                let rest = canvas.line_right(rest, &[(format!(" {}", Bytes(index.bytes())), Style::new())]);
                canvas.line_right(rest, &[canvas.ink(format!(" {}:", Count(count as u64)), Paint::Dim)]);
            }
        }
        canvas.on_click(whole, Command::Light(Highlight::Bin(bin)));
        if is_searched(bin) {
            canvas.cell(whole.x - 1, whole.y, '▸', style);
        }
        if is_picked(bin) {
            canvas.highlight(whole);
        }
        area = below(area, 1);
        // In the order of a search, unless there are too many: then the largest tell most.
        let entries: Vec<_> = if index.count() <= listed { index.from(0).collect() } else { index.largest_few(listed) };
        for entry in entries {
            let line = row(area, 0);
            let span = heap.span(entry.block);
            let at = if line.width >= 36 { format!("at {}", place(span)) } else { format!("in #{}", span.segment) };
            canvas.put(line, &format!(" {:>10} {at}", Bytes(entry.size)), canvas.theme.text(Paint::Dim));
            canvas.on_click(line, Command::Pick { lane: session.view.lane, address: heap[entry.block].address });
            if picked == Some(entry.block) {
                canvas.highlight(line);
            }
            area = below(area, 1);
        }
    }
    if bins.is_empty() && heap.bins().len() > 0 {
        area = canvas.paragraph(area, "Every bin is empty.", canvas.theme.text(Paint::Dim));
    }
    for (label, value) in facts {
        let rest = canvas.line_right(row(area, 0), &[(format!(" {value}"), Style::new())]);
        canvas.put(rest, label, canvas.theme.text(Paint::Dim));
        area = below(area, 1);
    }
    rules(canvas, below(area, 1), session);
    let detail = if heap.bins().len() == 0 {
        "none in an arena".into()
    } else {
        count_of(heap.bins().map(|bin| heap.bin(bin).count()).sum(), "block")
    };
    Caption { detail, keys: searched.iter().map(|_| vec![canvas.ink("▸ searched", Paint::Step)]).collect() }
}

fn arena_facts(lane: &Lane) -> Vec<(&'static str, String)> {
    let (machine, heap) = (&lane.machine, lane.machine.heap());
    let tail = Bytes(machine.policy().tail(heap).map_or(0, |tail| heap[tail].size)).to_string();
    // One pass, and only if there is a figure to show.
    let idle = LazyCell::new(|| {
        let mut bytes = [0; Origin::COUNT];
        let state = if machine.policy().plans() { State::Free } else { State::Stranded };
        lane.chart()
            .blocks()
            .for_each(|(_, block)| bytes[block.origin as usize] += u64::from(block.state == state) * block.size);
        bytes
    });
    let sum = |origin: Origin| Bytes(idle[origin as usize]).to_string();
    match machine.policy().marker(heap) {
        Some(Marker::Cursor { segment, offset }) => vec![
            ("cursor", format!("#{segment}+{}", Bytes(offset))),
            ("left", tail),
            ("freed", sum(Origin::Ordinary)),
            ("padding", sum(Origin::Padding)),
            ("abandoned", sum(Origin::AbandonedTail)),
        ],
        Some(Marker::HighWater { offset, .. }) if machine.policy().plans() => {
            let buffer = heap.segments().next().map_or(0, |plan| heap[plan].backed());
            vec![
                ("high water", Bytes(offset).to_string()),
                ("committed", Bytes(buffer).to_string()),
                ("padding", sum(Origin::Padding)),
            ]
        }
        _ => Vec::new(),
    }
}

/// As many as fit whole in the room that is left.
fn rules(canvas: &mut Canvas, mut area: Rect, session: &Session) {
    for rule in match &session.lane().subject {
        crate::engine::Subject::Allocator(spec) => spec.kind.rules,
        _ => &[],
    } {
        if wrap(rule, area.width.saturating_sub(2)).len() > area.height.into() || area.width < 28 {
            return;
        }
        canvas.put(area, "·", canvas.theme.text(Paint::Border));
        let left = canvas.paragraph(after(area, 2), rule, canvas.theme.text(Paint::Unlit));
        area = below(area, (area.height - left.height).into());
    }
}
