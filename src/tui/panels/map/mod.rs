//! The main picture: every segment of every allocator, on one scale.

mod cells;
mod flow;
mod marks;
mod palette;
mod sheet;

use flow::{Arrangement, Content, Flow, Strip, Tier, strips};
use palette::Palette;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use sheet::Sheet;

use super::Caption;
use crate::alloc::Refusal;
use crate::base::{Bytes, count_of};
use crate::engine::{Failure, Machine};

use crate::tui::canvas::{Canvas, below, row};
use crate::tui::command::Command;
use crate::tui::session::Session;
use crate::tui::theme::{Paint, USED};
use crate::tui::view::{Order, View};
use crate::workload::Status;

pub fn draw(canvas: &mut Canvas, mut area: Rect, session: &mut Session) -> Caption {
    let palette = Palette::new(session, session.view.lane);
    let (mut keys, hues) = (palette.states(canvas), palette.hues(canvas, session));
    if !hues.is_empty() && area.height > 1 {
        area.height -= 1;
        canvas.line(Rect { y: area.bottom(), height: 1, ..area }, &hues);
    }
    let is_side_by_side = session.run.lanes.len() > 1;
    if let Some(free) = device_free(session, session.machine()).filter(|_| !is_side_by_side && area.height >= 12) {
        area.height -= 2;
        device(canvas, Rect { y: area.bottom() + 1, height: 1, ..area }, session.machine(), free);
    }
    let areas = lane_areas(canvas, area, session);
    let fit_all = |best: Arrangement| {
        areas.iter().map(|&(lane, area)| fit(session, &session.run.lanes[lane].machine, area, best)).collect()
    };
    let mut flows: Vec<Flow> = fit_all(Arrangement::Best);
    if flows.iter().any(|flow| flow.tier == Tier::Rows) && flows.iter().any(|flow| flow.tier != Tier::Rows) {
        flows = fit_all(Arrangement::Unlabelled);
    }
    let fitted =
        flows.iter().filter(|flow| !flow.strips.is_empty()).map(|flow| flow.scale).fold(f64::MIN_POSITIVE, f64::max);
    // A byte to a cell is the most detail that there is.
    session.view.zoom = session.view.zoom.min(fitted.log2().ceil().max(0.0) as i32);
    let scale = (fitted / f64::from(session.view.zoom.max(0)).exp2()).max(fitted.min(1.0));
    let mut hidden = 0;
    for (flow, &(lane, area)) in flows.iter_mut().zip(&areas) {
        if flow.tier == Tier::Dense && session.view.zoom > 0 {
            flow.tier = Tier::Packed;
        }
        flow.place(scale);
        let mut sheet = Sheet::new(flow, area);
        if lane == session.view.lane {
            let current = session
                .current_block()
                .filter(|_| session.view.reveal)
                .map(|block| session.machine().heap()[block].address);
            session.view.map_scroll = sheet.scroll(session.view.map_scroll, current);
            hidden = flow.rows.saturating_sub(sheet.rows());
        } else {
            sheet.scroll(session.view.map_scroll, None);
        }
        match flow.strips.iter().any(|strip| strip.size > 0) {
            true => sheet.draw(canvas, session, lane),
            false => canvas.centred(area, "Nothing is reserved.", canvas.theme.text(Paint::Dim)),
        }
    }
    if let Some(leanest) = session.leanest() {
        keys.insert(0, vec![canvas.ink(leanest, Paint::Good)]);
    }
    Caption { detail: detail(session, scale, hidden, area.width), keys }
}

fn detail(session: &Session, scale: f64, hidden_rows: u64, width: u16) -> String {
    let View { order, zoom, map_scroll, .. } = session.view;
    let segments = session.machine().heap().segments().len();
    let parts = [
        (segments > 12 && session.run.lanes.len() == 1 && (width >= 90 || order == Order::Address && zoom == 0))
            .then(|| count_of(segments, "segment")),
        (order != Order::Address)
            .then(|| if order == Order::Free { "most free first" } else { "largest first" }.into()),
        (zoom < 0).then(|| "whole card".into()),
        (segments > 0 && scale >= 1.0 && (zoom > 0 || width >= 90))
            .then(|| format!("{} a cell", Bytes(scale.round() as u64))),
        (hidden_rows > 0).then(|| format!("J K scroll {}%", 100 * map_scroll / hidden_rows)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn device_free(session: &Session, machine: &Machine) -> Option<u64> {
    let total = session.workload().evidence.card_total();
    session.run.setup.budget.capacity.or(total).map(|capacity| capacity.saturating_sub(machine.reserved()))
}

/// The device as a whole, on a scale of its own.
fn device(canvas: &mut Canvas, area: Rect, machine: &Machine, free: u64) {
    let total = (machine.reserved() + free).max(1) as f64;
    let rest = canvas.line_right(
        area,
        &[canvas.ink(format!("  {} reserved, {} left", Bytes(machine.reserved()), Bytes(free)), Paint::Dim)],
    );
    let bar = canvas.put(rest, "device  ", canvas.theme.text(Paint::Dim));
    let cells = |bytes: u64| (bytes as f64 / total * f64::from(bar.width)).ceil().min(bar.width.into()) as usize;
    for (length, symbol, paint) in [
        (bar.width.into(), "·", Paint::Border),
        (cells(machine.reserved()), "─", Paint::Dim),
        (cells(machine.heap().busy_bytes()), "━", USED),
    ] {
        canvas.put(bar, &symbol.repeat(length), canvas.theme.text(paint));
    }
}

fn fit(session: &Session, machine: &Machine, area: Rect, best: Arrangement) -> Flow {
    let (heap, view) = (machine.heap(), &session.view);
    let mut strips = strips(heap, view.order);
    if let Some(Failure::Allocator(Refusal::OutOfMemory { size, .. })) = machine.failure
        && strips.len() <= 4 * usize::from(area.height)
        && area.height > 1
        && strips.iter().any(|strip| strip.size.saturating_mul(5) >= size)
    {
        strips.push(Strip::new(Content::Wanted, 0, size));
    }
    strips.extend(
        device_free(session, machine)
            .filter(|&free| free > 0 && view.zoom < 0)
            .map(|free| Strip::new(Content::Unreserved, 0, free)),
    );
    let blocks = heap.block_count();
    let is_list = view.order != Order::Address;
    Flow::fit(
        strips,
        (area.width, area.width.saturating_sub(sheet::gutter(area.width, is_list))),
        area.height,
        blocks,
        if is_list && view.zoom >= 0 { Arrangement::List } else { best },
    )
}

/// With several allocators, gives each a title and a part of the area: columns if they would be wide enough, and else bands.
fn lane_areas(canvas: &mut Canvas, area: Rect, session: &Session) -> Vec<(usize, Rect)> {
    let count = session.run.lanes.len();
    if count == 1 {
        return vec![(0, area)];
    }
    let in_columns = usize::from(area.width) / count >= if area.height < 12 { 36 } else { 60 };
    let shown = if in_columns { count } else { count.min(usize::from(area.height) / 2).max(1) };
    let first = (session.view.lane + 1).saturating_sub(shown);
    let parts = vec![Constraint::Fill(1); shown];
    let areas = if in_columns { Layout::horizontal(parts).spacing(3) } else { Layout::vertical(parts) }.split(area);
    let titled = (first..).zip(areas.iter()).map(|(index, &area)| {
        let lane = &session.run.lanes[index];
        let (machine, is_own) = (&lane.machine, index == session.view.lane);
        let name = (
            format!("{}{}", if is_own { "▸ " } else { "  " }, lane.subject),
            if is_own { canvas.theme.strong(Paint::Accent) } else { Style::new().bold() },
        );
        let status = match machine.status() {
            Status::Ok => String::new(),
            failed => format!(" {}", failed.name().to_uppercase()),
        };
        let mut totals = match machine.planned().filter(|&planned| planned > machine.reserved()) {
            Some(planned) => format!(" {} planned", Bytes(planned)),
            None => format!(" {} reserved", Bytes(machine.reserved())),
        };
        totals.extend((usize::from(area.width) >= 62 + name.0.len()).then(|| {
            format!(", {} used, largest free {}", Bytes(machine.heap().busy_bytes()), Bytes(machine.largest_free()))
        }));
        let title = if area.width < 50 && area.height > 3 { 2 } else { 1 };
        let rest = canvas.line_right(
            row(area, title - 1),
            &[(status, canvas.theme.strong(Paint::Bad)), canvas.ink(totals, Paint::Dim)],
        );
        canvas.line(if title == 1 { rest } else { row(area, 0) }, &[name]);
        canvas.on_click(row(area, 0), Command::Pick { lane: index, address: u64::MAX });
        (index, below(area, title))
    });
    titled.collect()
}
