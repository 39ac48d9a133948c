//! The device as a whole, on a scale of its own.

use ratatui::layout::Rect;

use crate::alloc::Event;
use crate::base::Bytes;
use crate::tui::draw::{Paint, USED};
use crate::tui::panels::Canvas;
use crate::tui::state::{Colouring, Session};

pub fn free(session: &Session, reserved: u64) -> Option<u64> {
    let total = session.run().setup.budget.capacity.or(session.workload().evidence.card_total())?;
    Some(total.saturating_sub(reserved))
}

/// A pool never asks the device again.
pub fn is_worth_drawing(session: &Session, lane: usize) -> bool {
    let sim = &session.run().lanes[lane].sim;
    free(session, 0).is_some() && !sim.has_pool()
}

/// The last event so far that did anything.
fn last_move(session: &Session, lane: usize) -> Option<Event> {
    let stage_view = session.revision().stage_view(lane)?;
    stage_view.events.iter().copied().rfind(|event| !matches!(event, Event::Reclaim { .. } | Event::NothingToRelease))
}

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session, lane: usize) {
    let totals = session.revision().totals(lane);
    let reserved = totals.reserved;
    let Some(mut free) = free(session, reserved) else { return };
    let mut refused = None;
    if let Some(Event::Refuse { size, device_free, .. }) = last_move(session, lane) {
        free = device_free;
        refused = Some(size).filter(|&size| size > free);
    }
    let text = match refused {
        Some(size) => canvas.strong(format!(" {} left, {} refused", Bytes(free), Bytes(size)), Paint::Bad),
        None if area.width < 70 => canvas.dim(format!(" {} left", Bytes(free))),
        None => canvas.dim(format!(" {} reserved, {} left", Bytes(reserved), Bytes(free))),
    };
    let rest = canvas.line_right(area, &[text]);
    let bar = canvas.line(rest, &[canvas.dim("device ")]);
    let end = reserved.saturating_add(refused.unwrap_or(free));
    let cells =
        |bytes: u64| (bytes as f64 / end.max(1) as f64 * f64::from(bar.width)).ceil().min(bar.width.into()) as usize;
    // In any other colouring, the colour of what is used stands for only some of it.
    let used = if session.view().colouring == Colouring::State { USED } else { Paint::Dim };
    // Each is drawn over the one before.
    let layers = [
        (end, "✕", Paint::Bad),
        (reserved.saturating_add(free), "·", Paint::Dim),
        (reserved, "─", Paint::Good),
        (totals.busy().min(reserved), "━", used),
    ];
    for (bytes, symbol, paint) in layers {
        canvas.put(bar, &symbol.repeat(cells(bytes)), canvas.theme.text(paint));
    }
}
