//! The last lines of a live job's own output.

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::{Canvas, Caption};
use crate::tui::state::Session;

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session) -> Caption {
    let lines = session.files().log.as_deref().unwrap_or_default();
    for (place, line) in area.rows().zip(&lines[lines.len().saturating_sub(area.height.into())..]) {
        canvas.put(place, line, Style::new());
    }
    Caption::default()
}
