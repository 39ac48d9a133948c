//! The last row: the keys that apply now, or the line being typed, a question or a message.

use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::widgets::{Clear, Widget};
use unicode_width::UnicodeWidthStr;

use crate::tui::app::App;
use crate::tui::canvas::{Canvas, Ink, below, row, width_of, wrap};
use crate::tui::keys::{Binding, Hint, When, bindings};
use crate::tui::line;
use crate::tui::prompt::Prompt;
use crate::tui::theme::Paint;

pub fn draw(canvas: &mut Canvas, screen: Rect, app: &App) {
    let last = row(screen, usize::from(screen.height) - 1);
    let above = Rect { height: screen.height - 1, ..screen };
    let theme = canvas.theme;
    if let Some(prompt) = &app.prompt {
        let advice = match (&prompt.error, line::choices(prompt, app.session.as_ref())) {
            (Some(error), _) => (error.clone(), theme.strong(Paint::Bad)),
            _ if prompt.sigil == '/' => {
                ("A name, a source line, a size (4MiB, >1GiB) or a segment (#3)".into(), theme.text(Paint::Dim))
            }
            (_, choices) => {
                let usage = line::usage(&prompt.before).map(|usage| format!("{usage}   ")).unwrap_or_default();
                let choices = if choices.is_empty() { String::new() } else { format!("tab: {}", choices.join(" ")) };
                let mut lines = wrap(&(usage + &choices), screen.width - 2);
                lines.truncate(3);
                (lines.join("\n"), theme.text(Paint::Dim))
            }
        };
        banner(canvas, above, &advice.0, advice.1);
        return typed(canvas, last, prompt);
    }
    match (&app.confirming, &app.message) {
        (Some((question, _)), _) => banner(canvas, above, question, theme.strong(Paint::Warning)),
        (_, Some(message)) => return banner(canvas, screen, &message.text, theme.tone(message.tone)),
        _ => {}
    }
    hints(canvas, last, app);
}

/// Text over the last rows of an area.
fn banner(canvas: &mut Canvas, area: Rect, text: &str, style: Style) {
    let lines: Vec<String> = text.lines().flat_map(|line| wrap(line, area.width - 2)).take(6).collect();
    let area = below(area, usize::from(area.height).saturating_sub(lines.len()));
    Clear.render(area, canvas.buffer);
    lines
        .iter()
        .enumerate()
        .for_each(|(index, line)| _ = canvas.put(row(area, index).inner(Margin::new(1, 0)), line, style));
}

fn typed(canvas: &mut Canvas, area: Rect, prompt: &Prompt) {
    let room = usize::from(area.width) - 4;
    let start = prompt
        .before
        .char_indices()
        .rev()
        .take_while(|&(at, _)| prompt.before[at..].width() <= room)
        .last()
        .map_or(0, |(at, _)| at);
    let (under, rest) = prompt.after.split_at(prompt.after.ceil_char_boundary(1));
    let cursor = (if under.is_empty() { " " } else { under }.into(), Style::new().reversed());
    let sigil = (format!(" {}", prompt.sigil), canvas.theme.strong(Paint::Accent));
    canvas.line(area, &[sigil, (prompt.before[start..].into(), Style::new()), cursor, (rest.into(), Style::new())]);
}

/// Lower goes first when not all fit. `None` is not shown.
fn urgency(binding: &Binding, app: &App) -> Option<u8> {
    let session = app.session.as_ref();
    let when = |holds: Option<bool>, urgency: u8| holds?.then_some(urgency);
    match (binding.hint, binding.when) {
        _ if app.job.is_some() && app.is_job_visible() => (binding.label == "quit").then_some(0),
        (Hint::Never, _) => None,
        (Hint::Usually, When::Inspecting) => Some(match binding.label {
            "step" => 1,
            "command" => 3,
            "pick" if app.contexts().contains(&When::AskedWhere) => return None,
            _ => 5,
        }),
        (Hint::Usually, _) => Some(0),
        (Hint::LessonOver, _) => app.next_lesson().map(|_| 0),
        (Hint::Picked, _) => {
            when(session.map(|session| session.selection.is_some() && session.question().is_none()), 2)
        }
        (Hint::Searched, _) => when(session.map(|session| session.lit.is_some()), 1),
        (Hint::SideBySide, _) => when(session.map(|session| session.run.lanes.len() > 1), 2),
        (Hint::Edited, _) => {
            when(session.map(|session| session.is_edited()), if binding.label == "undo" { 3 } else { 4 })
        }
        (Hint::Trace, _) => when(session.map(|session| session.workload().evidence.is_recorded()), 4),
    }
}

fn hints(canvas: &mut Canvas, area: Rect, app: &App) {
    let applicable = bindings().filter(|binding| app.contexts().contains(&binding.when)).enumerate();
    let mut hints: Vec<(u8, usize, &Binding, [Ink; 2])> = applicable
        .filter_map(|(order, binding)| {
            let inks = [
                (format!(" {}", binding.short()), canvas.theme.strong(Paint::Accent)),
                canvas.ink(format!(" {} ", binding.label), Paint::Dim),
            ];
            Some((urgency(binding, app)?, order, binding, inks))
        })
        .collect();
    hints.sort_by_key(|&(urgency, order, ..)| (urgency, order));
    let mut room = area.width;
    hints.retain(|(.., inks)| room.checked_sub(width_of(inks)).inspect(|&left| room = left).is_some());
    hints.sort_by_key(|&(_, order, ..)| order);
    let mut rest = area;
    for (_, _, binding, inks) in hints {
        canvas.on_click(
            Rect { width: width_of(&inks), ..rest },
            binding.keys[usize::from(binding.short().starts_with(['←', '↑', '[']))].1.clone(),
        );
        rest = canvas.line(rest, &inks);
    }
}
