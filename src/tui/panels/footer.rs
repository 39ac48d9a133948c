//! The last row: the keys that apply now, or the line being typed, a question or a message.

use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::widgets::{Clear, Widget};
use unicode_width::UnicodeWidthStr;

use super::Canvas;
use crate::tui::draw::{Paint, Styled, below, row, width_of, wrap};
use crate::tui::input::keys::{Binding, HintCondition, bindings};
use crate::tui::input::{choices, contexts, usage};
use crate::tui::state::{App, Overlay, Prompt, Session};

pub fn draw(canvas: &mut Canvas, screen: Rect, app: &App) {
    let last = row(screen, usize::from(screen.height) - 1);
    let above = Rect { height: screen.height - 1, ..screen };
    match (app.overlay(), app.message()) {
        (Overlay::Prompt(prompt), _) => {
            match prompt.error() {
                Some(error) => banner(canvas, above, error, canvas.theme.strong(Paint::Bad)),
                None => {
                    banner(canvas, above, &guidance(prompt, app.session(), screen.width), canvas.theme.text(Paint::Dim))
                }
            }
            typed(canvas, last, prompt);
        }
        (Overlay::Confirmation(question), _) => {
            banner(canvas, above, &question.text, canvas.theme.strong(Paint::Warning));
            hints(canvas, last, app);
        }
        (Overlay::Leaving, _) => {
            banner(
                canvas,
                above,
                "The job is still running. It will go on, and be recorded, unless you stop it.",
                canvas.theme.strong(Paint::Warning),
            );
            hints(canvas, last, app);
        }
        (
            Overlay::None | Overlay::Ranks(_) | Overlay::Pager(_) | Overlay::Popup(_) | Overlay::Busy(_),
            Some(message),
        ) => {
            banner(canvas, screen, &message.text, canvas.theme.tone(message.tone));
        }
        (Overlay::None | Overlay::Ranks(_) | Overlay::Pager(_) | Overlay::Popup(_) | Overlay::Busy(_), None) => {
            hints(canvas, last, app)
        }
    }
}

/// How the line's verb is used, and what Tab would offer.
fn guidance(prompt: &Prompt, session: Option<&Session>, width: u16) -> String {
    if prompt.is_search() {
        return "All must hold: train.py:12  forward  role:activations  stream:1  size>1MiB  age>100. Or a name, a size or a segment (#3)".into();
    }
    let mut text = usage(prompt.before_cursor()).map(|usage| format!("{usage}   ")).unwrap_or_default();
    let choices = choices(prompt, session);
    if !choices.is_empty() {
        text += &format!("tab: {}", choices.join(" "));
    }
    let mut lines = wrap(&text, width - 2);
    lines.truncate(3);
    lines.join("\n")
}

/// Text over the last rows of an area.
fn banner(canvas: &mut Canvas, area: Rect, text: &str, style: Style) {
    let lines: Vec<String> = text.lines().flat_map(|line| wrap(line, area.width - 2)).take(6).collect();
    let area = below(area, usize::from(area.height).saturating_sub(lines.len()));
    Clear.render(area, canvas.buffer);
    for (index, line) in lines.iter().enumerate() {
        canvas.put(row(area, index).inner(Margin::new(1, 0)), line, style);
    }
}

fn typed(canvas: &mut Canvas, area: Rect, prompt: &Prompt) {
    // A long line loses its start, so that the cursor stays in sight.
    let room = usize::from(area.width) - 4;
    let mut visible = "";
    for (at, _) in prompt.before_cursor().char_indices().rev() {
        if prompt.before_cursor()[at..].width() > room {
            break;
        }
        visible = &prompt.before_cursor()[at..];
    }
    let after = prompt.after_cursor();
    let (under, rest) = after.split_at(after.ceil_char_boundary(1));
    let cursor = Styled::new(if under.is_empty() { " " } else { under }, Style::new().reversed());
    let sigil = canvas.strong(format!(" {}", prompt.sigil()), Paint::Accent);
    canvas.line(area, &[sigil, Styled::plain(visible), cursor, Styled::plain(rest)]);
}

fn is_now(occasion: HintCondition, session: Option<&Session>) -> bool {
    let Some(session) = session else { return occasion == HintCondition::Usually };
    match occasion {
        HintCondition::Usually => true,
        HintCondition::LessonOver => session.next_lesson().is_some(),
        HintCondition::Picked => session.picked().is_some() && session.question().is_none(),
        HintCondition::Searched => session.highlight().is_some(),
        HintCondition::SideBySide => session.run().lanes.len() > 1,
        HintCondition::Lines => session.workload().evidence.is_recorded() && !session.workload().stacks.is_empty(),
        HintCondition::Holders => !session.facts().job.found.searches().is_empty(),
        HintCondition::Staged => !session.workload().evidence.is_recorded() && session.lane().has_small_heap(),
        HintCondition::Ranks => session.files().several_ranks().is_some(),
        HintCondition::Running => session.revision().is_running() && !session.is_at_now(),
        HintCondition::Packing => session.view().shows_packing,
        HintCondition::Lifetimes => session.workload().schedule().is_some() && !session.run().setup.has_plan(),
        HintCondition::Edited => session.can_undo(),
        HintCondition::Recorded => session.workload().evidence.is_recorded(),
    }
}

/// A key that the footer would name if it had room.
struct FooterKey {
    rank: u8,
    /// Its place in the key table.
    order: usize,
    binding: &'static Binding,
    text: [Styled; 2],
}

fn hints(canvas: &mut Canvas, area: Rect, app: &App) {
    let mut candidates = Vec::new();
    for (order, binding) in bindings().enumerate() {
        if let Some(hint) = binding.hint
            && binding.applies(contexts(app))
            && is_now(hint.occasion, app.session())
        {
            let text = [
                canvas.strong(format!(" {}", binding.short()), Paint::Accent),
                canvas.dim(format!(" {} ", hint.label)),
            ];
            candidates.push(FooterKey { rank: hint.rank, order, binding, text });
        }
    }
    candidates.sort_by_key(|candidate| candidate.rank);
    let mut room = area.width;
    let mut shown = Vec::new();
    for candidate in candidates {
        if width_of(&candidate.text) <= room {
            room -= width_of(&candidate.text);
            shown.push(candidate);
        }
    }
    shown.sort_by_key(|candidate| candidate.order);
    let mut rest = area;
    for FooterKey { binding, text, .. } in shown {
        canvas.on_click(Rect { width: width_of(&text), ..rest }, binding.clicked());
        rest = canvas.line(rest, &text);
    }
}
