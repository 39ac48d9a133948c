//! The step's reasons, in words.

use std::ops::Range;

use ratatui::layout::Rect;

use super::{Canvas, Caption};
use crate::base::shorten;
use crate::engine::GpuMeasurement;
use crate::report::{Paragraph, Tone, floats};
use crate::tui::draw::{Paint, Styled, WrappedLine, lay_out, width_of};
use crate::tui::state::{AppCommand, Highlight, PickCommand, Session, TimeCommand, ViewLimits};

pub fn draw(
    canvas: &mut Canvas,
    area: Rect,
    session: &Session,
    card: Option<&GpuMeasurement>,
    fitted: &mut ViewLimits,
) -> Caption {
    let why_text = session.revision().why_text();
    let mut paragraphs: Vec<Paragraph> = why_text.paragraphs.clone();
    if let (Some(row), Some(values)) = (why_text.values_row, card.and_then(|card| card.known_values(session.sim()))) {
        paragraphs[row].text = format!("From the GPU: {}", floats(&values, values.len()));
    }
    let lit = session.revision().stage().and_then(|stage| why_text.stage_rows.get(stage));
    let lines = lay_out(&paragraphs, area.width);
    let view = session.view();
    let in_sight = lit.cloned().or(view.why_row.filter(|_| view.reveal).map(|row| row..row + 1));
    // In so few rows, the step's name goes on the border.
    let heading = paragraphs
        .first()
        .filter(|first| area.height <= 3 && first.tone == Tone::Heading && lines.len() > area.height.into());
    let heading = heading.filter(|_| !session.workload().evidence.is_recorded());
    let scroll = scroll(view.why_scroll.max(usize::from(heading.is_some())), in_sight, &lines, area.height.into());
    fitted.why_scroll = Some(scroll);
    let (shown, hidden) = lines[scroll..].split_at((lines.len() - scroll).min(area.height.into()));

    for (index, (place, line)) in area.rows().zip(shown).enumerate() {
        let paragraph = &paragraphs[line.paragraph];
        let goes_on = |next: &WrappedLine| next.paragraph == line.paragraph || next.paragraph < why_text.essential;
        let is_cut = index + 1 == shown.len() && hidden.first().is_some_and(goes_on);
        let is_lit = lit.is_some_and(|lit| lit.contains(&line.paragraph));
        let style = match lit {
            Some(_) if is_lit => canvas.theme.strong(Paint::Step),
            Some(lit) if line.paragraph >= lit.end => canvas.theme.text(Paint::Border),
            _ => canvas.theme.tone(paragraph.tone),
        };
        canvas.put(place, &format!("{}{}", line.text, if is_cut { " …" } else { "" }), style);
        let highlight = paragraph.blame.map(Highlight::Blame);
        if is_lit
            || session.view().why_row == Some(line.paragraph)
            || highlight.is_some() && highlight.as_ref() == session.highlight()
        {
            canvas.highlight(place);
            canvas.cell(place.x - 1, place.y, '▸', canvas.theme.text(Paint::Accent));
        }
        if let Some(highlight) = highlight {
            canvas.on_click(place, AppCommand::pick(PickCommand::Light(highlight)));
        } else if let Some(stage) = why_text.stage_rows.iter().position(|rows| rows.contains(&line.paragraph)) {
            canvas.on_click(place, AppCommand::time(TimeCommand::ToStage(stage)));
        }
    }

    let mut caption = Caption::default();
    if let Some(heading) = heading {
        caption.detail = shorten(&heading.text, 30).into();
    } else if session.run().lanes.len() > 1 {
        caption.detail = format!("on {}", session.lane().name());
    }
    let has_more = hidden.first().is_some_and(|next| {
        next.paragraph < why_text.essential || paragraphs.iter().any(|paragraph| paragraph.blame.is_some())
    });
    // The stages and the advice give way to the sign that there is more.
    let mut more = if has_more { format!("↓ {} more", hidden.len()) } else { String::new() };
    let room = area.width.saturating_sub(8 + (caption.detail.len() + more.len()) as u16);
    caption.legend.extend(stages(canvas, session, room));
    if has_more && caption.legend.is_empty() && room >= 28 {
        more += ": tab here, then ↓ or z";
    }
    caption.legend.extend(has_more.then(|| vec![canvas.dim(more)]));
    caption
}

/// The step's stages by name, with the present one lit. If they do not fit in `width`, only that one.
fn stages(canvas: &Canvas, session: &Session, width: u16) -> Option<Vec<Styled>> {
    let revision = session.revision();
    let stages = &revision.step_stages(session.lane_index())?.stages;
    let mut names = Vec::new();
    for (index, stage) in stages.iter().enumerate() {
        if index > 0 {
            names.push(canvas.painted(" › ", Paint::Border));
        }
        names.push(if revision.stage() == Some(index) {
            Styled::new(format!(" {} ", stage.kind.name()), canvas.theme.solid(Paint::Step).bold())
        } else {
            canvas.dim(stage.kind.name())
        });
    }
    let fits = width_of(&names) <= width;
    match revision.stage() {
        Some(_) if fits => Some(names),
        Some(index) => {
            Some(vec![names.swap_remove(2 * index), canvas.dim(format!(" {} of {}", index + 1, stages.len()))])
        }
        None => (fits && stages.len() > 1 && !session.workload().evidence.is_recorded()).then_some(names),
    }
}

/// The first line to show, which is `scroll` unless some paragraphs must be brought into sight.
fn scroll(mut scroll: usize, in_sight: Option<Range<usize>>, lines: &[WrappedLine], height: usize) -> usize {
    if let Some(paragraphs) = in_sight {
        let first = lines.partition_point(|line| line.paragraph < paragraphs.start);
        let end = lines.partition_point(|line| line.paragraph < paragraphs.end);
        scroll = scroll.max(end.saturating_sub(height)).min(first);
    }
    scroll.min(lines.len().saturating_sub(height))
}
