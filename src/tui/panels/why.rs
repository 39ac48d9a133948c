//! The step's reasons, in words.

use ratatui::layout::Rect;

use super::Caption;
use crate::engine::Measured;
use crate::report::{floats, values_read};
use crate::tui::canvas::{Canvas, lay_out, row};
use crate::tui::command::Command;
use crate::tui::selection::Highlight;
use crate::tui::session::Session;
use crate::tui::theme::Paint;

pub fn draw(canvas: &mut Canvas, area: Rect, session: &mut Session, card: Option<&Measured>) -> Caption {
    let story = session.story();
    let mut passages = story.passages.clone();
    let simulated = session.machine().effect.as_ref().and_then(|effect| effect.values.as_deref()).map(values_read);
    if let (Some(values), Some(passage)) = (
        card.and_then(|card| card.values.as_ref()),
        passages.iter_mut().find(|passage| Some(&passage.text) == simulated.as_ref()),
    ) {
        passage.text = format!("From the GPU: {}", floats(values, values.len()));
    }
    let (lines, height) = (lay_out(&passages, area.width), usize::from(area.height));
    let essential = lines.iter().take_while(|(passage, _)| *passage < story.essential).count();
    let view = &mut session.view;
    if let Some(picked) = view.why_row.filter(|_| view.reveal) {
        let (first, end) = (
            lines.partition_point(|(passage, _)| *passage < picked),
            lines.partition_point(|(passage, _)| *passage <= picked),
        );
        view.why_scroll = view.why_scroll.max(end.saturating_sub(height)).min(first);
    }
    view.why_scroll = view.why_scroll.min(lines.len().saturating_sub(height));
    for (index, (passage, line)) in lines.iter().skip(view.why_scroll).take(height).enumerate() {
        let (area, blame) = (row(area, index), passages[*passage].blame);
        let goes_on =
            index + 1 == height && lines.get(view.why_scroll + height).is_some_and(|(next, _)| next == passage);
        canvas.put(
            area,
            &format!("{line}{}", if goes_on { " …" } else { "" }),
            canvas.theme.tone(passages[*passage].tone),
        );
        blame.into_iter().for_each(|blame| canvas.on_click(area, Command::Light(Highlight::Blame(blame))));
        if view.why_row == Some(*passage) || blame.is_some_and(|blame| session.lit == Some(Highlight::Blame(blame))) {
            canvas.highlight(area);
            canvas.cell(area.x - 1, area.y, '▸', canvas.theme.text(Paint::Accent));
        }
    }
    let more = lines.len().saturating_sub(view.why_scroll + height);
    let is_worth_it = view.why_scroll + height < essential || passages.iter().any(|passage| passage.blame.is_some());
    let keys = (more > 0 && is_worth_it)
        .then(|| vec![canvas.ink(format!("↓ {more} more: tab here, then ↓ or z"), Paint::Dim)]);
    let detail = if session.run.lanes.len() > 1 { format!("on {}", session.lane().subject) } else { String::new() };
    Caption { detail, keys: keys.into_iter().collect() }
}
