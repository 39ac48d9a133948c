//! The steps around the position, each with what came of it.

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::Caption;
use crate::base::Count;
use crate::engine::StepFlags;
use crate::report::step_name;
use crate::tui::canvas::{Canvas, row, window};
use crate::tui::command::Command;
use crate::tui::session::Session;
use crate::tui::theme::Paint;

const TAGS: [(StepFlags, &str, Paint); 7] = [
    (StepFlags::OOM, "OOM", Paint::Bad),
    (StepFlags::REJECTED, "rejected", Paint::Bad),
    (StepFlags::HAZARD, "hazard", Paint::Bad),
    (StepFlags::RESERVE, "reserve", Paint::Warning),
    (StepFlags::RELEASE, "release", Paint::Warning),
    (StepFlags::MERGE, "merge", Paint::Good),
    (StepFlags::SPLIT, "split", Paint::Accent),
];

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session) -> Caption {
    let (workload, now, height) = (session.workload(), session.run.position(), usize::from(area.height));
    let digits = Count(workload.steps.len() as u64).to_string().len();
    // With few rows, the next step is worth more than the ones before.
    let first = window(now + usize::from(height % 2 == 0), workload.steps.len() + 1, height).min(now);
    let has_questions = session.facts.has_questions;
    for (index, position) in (first..=workload.steps.len()).take(height).enumerate() {
        let whole = row(area, index);
        let flags = session.lane().history.flags(position);
        let tags =
            TAGS.iter().filter(|(flag, ..)| flags.has(*flag) && position > 0 && (position <= now || !has_questions));
        let most = match area.width {
            ..28 => usize::from(flags.has(StepFlags::OOM)),
            28..44 => 1,
            _ => 2,
        };
        let tags: Vec<_> = tags.take(most).map(|&(_, tag, paint)| canvas.ink(format!(" {tag}"), paint)).collect();
        let rest = canvas.line_right(whole, &tags);
        let style = if position > now { canvas.theme.text(Paint::Dim) } else { Style::new() };
        let number =
            if area.width < 28 && digits > 3 { String::new() } else { format!("{:>digits$} ", Count(position as u64)) };
        let name = position.checked_sub(1).map_or("start".into(), |step| step_name(workload, step));
        canvas.line(rest, &[canvas.ink(number, Paint::Dim), (name, style)]);
        canvas.on_click(whole, Command::Seek(position));
        if position == now {
            canvas.highlight(whole);
            canvas.cell(whole.x - 1, whole.y, '▸', canvas.theme.text(Paint::Step));
        }
    }
    Caption::default()
}
