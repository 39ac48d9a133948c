//! The step's reasons, in words.

use ratatui::layout::Rect;

use super::{Canvas, Caption};
use crate::engine::Measured;
use crate::report::{Passage, floats};
use crate::tui::draw::{Paint, WrappedLine, lay_out};
use crate::tui::state::{Command, Fitted, Highlight, PickCommand, Session, View};

pub fn draw(
    canvas: &mut Canvas,
    area: Rect,
    session: &Session,
    card: Option<&Measured>,
    fitted: &mut Fitted,
) -> Caption {
    let story = session.revision().story();
    let mut passages: Vec<Passage> = session.passages().cloned().collect();
    if let (Some(row), Some(values)) = (story.values_row, card.and_then(|card| card.values.as_ref())) {
        passages[session.story_start() + row].text = format!("From the GPU: {}", floats(values, values.len()));
    }
    let lines = lay_out(&passages, area.width);
    let scroll = scroll(session.view(), &lines, area.height.into());
    fitted.why_scroll = Some(scroll);
    let (shown, hidden) = lines[scroll..].split_at((lines.len() - scroll).min(area.height.into()));

    for (index, (place, line)) in area.rows().zip(shown).enumerate() {
        let passage = &passages[line.passage];
        let is_cut = index + 1 == shown.len() && hidden.first().is_some_and(|next| next.passage == line.passage);
        canvas.put(place, &format!("{}{}", line.text, if is_cut { " …" } else { "" }), canvas.theme.tone(passage.tone));
        let highlight = passage.blame.map(Highlight::Blame);
        if session.view().why_row == Some(line.passage)
            || highlight.is_some() && highlight.as_ref() == session.highlight()
        {
            canvas.highlight(place);
            canvas.cell(place.x - 1, place.y, '▸', canvas.theme.text(Paint::Accent));
        }
        if let Some(highlight) = highlight {
            canvas.on_click(place, Command::pick(PickCommand::Light(highlight)));
        }
    }

    let mut caption = Caption::default();
    if session.run().lanes.len() > 1 {
        caption.detail = format!("on {}", session.lane().subject);
    }
    if let Some(next) = hidden.first() {
        let is_essential = next.passage < session.story_start() + story.essential;
        if is_essential || passages.iter().any(|passage| passage.blame.is_some()) {
            caption.legend.push(vec![canvas.dim(format!("↓ {} more: tab here, then ↓ or z", hidden.len()))]);
        }
    }
    caption
}

/// The first line to show. A passage that has just been picked is brought into sight.
fn scroll(view: &View, lines: &[WrappedLine], height: usize) -> usize {
    let mut scroll = view.why_scroll;
    if let Some(picked) = view.why_row.filter(|_| view.reveal) {
        let first = lines.partition_point(|line| line.passage < picked);
        let end = lines.partition_point(|line| line.passage <= picked);
        scroll = scroll.max(end.saturating_sub(height)).min(first);
    }
    scroll.min(lines.len().saturating_sub(height))
}
