//! The free blocks as the allocator files them. An arena has none, and shows its marks and its losses.

use std::ops::RangeInclusive;

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::{Canvas, Caption};
use crate::alloc::{Event, Marker};
use crate::base::{Bytes, Count, count_of};
use crate::engine::{Lane, Machine, Subject};
use crate::heap::{BinId, BlockId, Origin, State};
use crate::report::place;
use crate::tui::draw::{Paint, Styled, after, below, row, window, wrap};
use crate::tui::state::{Command, Highlight, PickCommand, Session};

/// With more bins than this, the empty ones are left out.
const MOST_EMPTY_SHOWN: usize = 8;
/// Below this width there is no room for a bar, or for a rule.
const NARROW: u16 = 28;

/// One figure of an arena.
struct Figure {
    label: &'static str,
    value: String,
}

/// The bins that are shown, and what sets some of them apart.
struct Listing<'a> {
    session: &'a Session,
    bins: Vec<BinId>,
    /// The indices of the bins that the last step searched.
    searched: Option<RangeInclusive<usize>>,
    picked: Option<BlockId>,
}

pub fn draw(canvas: &mut Canvas, mut area: Rect, session: &Session) -> Caption {
    let heap = session.machine().heap();
    let figures = arena_figures(session.lane());
    let room = usize::from(area.height).saturating_sub(figures.len()).max(1);
    let listing = Listing::new(session, room);
    area = listing.draw(canvas, area, room);
    if listing.bins.is_empty() && heap.bins().len() > 0 {
        area = canvas.paragraph(area, "Every bin is empty.", canvas.theme.text(Paint::Dim));
    }
    for Figure { label, value } in figures {
        let rest = canvas.line_right(row(area, 0), &[Styled::plain(format!(" {value}"))]);
        canvas.line(rest, &[canvas.dim(label)]);
        area = below(area, 1);
    }
    if let Subject::Allocator(spec) = &session.lane().subject {
        rules(canvas, below(area, 1), spec.kind.rules);
    }

    let detail = match heap.bins().len() {
        0 => "none in an arena".into(),
        _ => count_of(heap.bins().map(|bin| heap.bin(bin).count()).sum(), "block"),
    };
    let mut caption = Caption { detail, ..Caption::default() };
    if listing.searched.is_some() {
        caption.legend.push(vec![canvas.painted("▸ searched", Paint::Step)]);
    }
    caption
}

fn last_search(machine: &Machine) -> Option<RangeInclusive<usize>> {
    machine.host.events.iter().rev().find_map(|event| match *event {
        Event::Search { bin, last_bin, .. } => Some(bin..=last_bin),
        _ => None,
    })
}

impl<'a> Listing<'a> {
    fn new(session: &'a Session, room: usize) -> Self {
        let heap = session.machine().heap();
        let searched = last_search(session.machine());
        let ends_search = |bin: BinId| {
            searched.as_ref().is_some_and(|bins| bin.index() == *bins.start() || bin.index() == *bins.end())
        };
        let shows_all = heap.bins().len() <= room.min(MOST_EMPTY_SHOWN);
        let bins = heap.bins().filter(|&bin| shows_all || heap.bin(bin).count() > 0 || ends_search(bin)).collect();
        Self { session, bins, searched, picked: session.picked().and_then(|pick| pick.block(session.chart())) }
    }

    fn is_searched(&self, bin: BinId) -> bool {
        self.searched.as_ref().is_some_and(|searched| searched.contains(&bin.index()))
    }

    fn is_picked(&self, bin: BinId) -> bool {
        let heap = self.session.machine().heap();
        self.session.highlight() == Some(&Highlight::Bin(bin))
            || self.picked.is_some_and(|block| heap[block].bin == Some(bin))
    }

    /// Takes at most `room` rows, and returns what is left of the area.
    fn draw(&self, canvas: &mut Canvas, mut area: Rect, room: usize) -> Rect {
        let machine = self.session.machine();
        let heap = machine.heap();
        let names: Vec<String> = self.bins.iter().map(|&bin| machine.policy().bin_name(bin)).collect();
        let name_width = names.iter().map(|name| name.chars().count() as u16).max().unwrap_or(0).min(area.width / 2);
        let most_bytes = self.bins.iter().map(|&bin| heap.bin(bin).bytes()).max().unwrap_or(0).max(1);
        let occupied = self.bins.iter().filter(|&&bin| heap.bin(bin).count() > 0).count();
        let blocks_each = room.saturating_sub(self.bins.len()) / occupied.max(1);
        let picked = self.bins.iter().position(|&bin| self.is_picked(bin));
        let current = picked.or_else(|| self.bins.iter().position(|&bin| self.is_searched(bin))).unwrap_or(0);

        for (&bin, name) in self.bins.iter().zip(&names).skip(window(current, self.bins.len(), room)).take(room) {
            let line = row(area, 0);
            let style = if self.is_searched(bin) {
                canvas.theme.strong(Paint::Step)
            } else if heap.bin(bin).count() == 0 {
                canvas.theme.text(Paint::Dim)
            } else {
                Style::new()
            };
            canvas.put(Rect { width: name_width, ..line }, name, style);
            self.totals(canvas, after(line, name_width), bin, most_bytes);
            canvas.on_click(line, Command::pick(PickCommand::Light(Highlight::Bin(bin))));
            if self.is_searched(bin) && !line.is_empty() {
                canvas.cell(line.x - 1, line.y, '▸', style);
            }
            if self.is_picked(bin) {
                canvas.highlight(line);
            }
            area = self.blocks(canvas, below(area, 1), bin, blocks_each);
        }
        area
    }

    fn totals(&self, canvas: &mut Canvas, area: Rect, bin: BinId, most_bytes: u64) {
        let blocks = self.session.machine().heap().bin(bin);
        let count = Count(blocks.count() as u64);
        let bytes = Bytes(blocks.bytes());
        if blocks.count() == 0 {
            canvas.line(area, &[canvas.dim("  empty")]);
        } else if area.width >= NARROW {
            let bar = canvas.put(area, &format!("{count:>6} {bytes:>10} "), Style::new());
            canvas.gauge(
                bar,
                blocks.bytes() as f64 / most_bytes as f64,
                if self.is_searched(bin) { Paint::Step } else { Paint::Unlit },
            );
        } else {
            let rest = canvas.line_right(area, &[Styled::plain(format!(" {bytes}"))]);
            canvas.line_right(rest, &[canvas.dim(format!(" {count}:"))]);
        }
    }

    /// A row for each of at most `most` blocks of a bin. Returns what is left of the area.
    fn blocks(&self, canvas: &mut Canvas, area: Rect, bin: BinId, most: usize) -> Rect {
        let heap = self.session.machine().heap();
        let blocks = heap.bin(bin);
        // In the order of a search, unless there are too many: then the largest tell most.
        let entries: Vec<_> = if blocks.count() <= most { blocks.from(0).collect() } else { blocks.largest_few(most) };
        for (line, entry) in area.rows().zip(&entries) {
            let span = heap.span(entry.block);
            let at = if line.width >= 36 { format!("at {}", place(span)) } else { format!("in #{}", span.segment) };
            canvas.line(line, &[canvas.dim(format!(" {:>10} {at}", Bytes(entry.size)))]);
            canvas.on_click(line, Command::pick_at(self.session.lane_index(), heap[entry.block].address));
            if self.picked == Some(entry.block) {
                canvas.highlight(line);
            }
        }
        below(area, entries.len())
    }
}

fn arena_figures(lane: &Lane) -> Vec<Figure> {
    let machine = &lane.machine;
    let heap = machine.heap();
    let figure = |label, bytes: u64| Figure { label, value: Bytes(bytes).to_string() };
    match machine.policy().marker(heap) {
        Some(Marker::Cursor { segment, offset }) => {
            let stranded = bytes_by_origin(lane, State::Stranded);
            vec![
                Figure { label: "cursor", value: format!("#{segment}+{}", Bytes(offset)) },
                figure("left", machine.policy().tail(heap).map_or(0, |tail| heap[tail].size)),
                figure("freed", stranded[Origin::Ordinary as usize]),
                figure("padding", stranded[Origin::Padding as usize]),
                figure("abandoned", stranded[Origin::AbandonedTail as usize]),
            ]
        }
        Some(Marker::HighWater { offset, .. }) if machine.policy().plans() => vec![
            figure("high water", offset),
            figure("committed", heap.segments().next().map_or(0, |plan| heap[plan].backed())),
            figure("padding", bytes_by_origin(lane, State::Free)[Origin::Padding as usize]),
        ],
        Some(Marker::HighWater { .. }) | None => Vec::new(),
    }
}

fn bytes_by_origin(lane: &Lane, state: State) -> [u64; Origin::COUNT] {
    let mut bytes = [0; Origin::COUNT];
    for (_, block) in lane.chart().blocks().filter(|(_, block)| block.state == state) {
        bytes[block.origin as usize] += block.size;
    }
    bytes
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
