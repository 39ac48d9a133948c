//! The edits that have been made to the program, and whether it then fits.

use ratatui::layout::Rect;

use super::{Canvas, Caption};
use crate::tui::draw::{Paint, lay_out};
use crate::tui::state::Session;

pub fn rows(session: &Session, width: u16) -> u16 {
    lay_out(&session.revision().edit_results(), width).len() as u16
}

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session) -> Caption {
    let paragraphs = session.revision().edit_results();
    let lines = lay_out(&paragraphs, area.width);
    for (index, (place, line)) in area.rows().zip(&lines).enumerate() {
        let is_cut = index + 1 == usize::from(area.height) && index + 1 < lines.len();
        let style = canvas.theme.tone(paragraphs[line.paragraph].tone);
        let style = if line.paragraph == 0 { style.bold() } else { style };
        canvas.put(place, &format!("{}{}", line.text, if is_cut { " …" } else { "" }), style);
    }
    let lane = &session.run().lanes[session.lane_index().max(1)];
    let key = |key: &str, label: &str| vec![canvas.strong(key, Paint::Accent), canvas.dim(format!(" {label}"))];
    let mut legend = vec![key("w", "another"), key("u", "undo")];
    if let Some(hidden @ 1..) = lines.len().checked_sub(area.height.into()) {
        legend.insert(0, vec![canvas.dim(format!("↓ {hidden} more: tab here, then z"))]);
    }
    Caption { detail: format!("on {}", lane.placer), legend }
}
