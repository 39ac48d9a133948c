//! The steps around the position, each with what came of it.

use ratatui::layout::Rect;

use super::{Canvas, Caption};
use crate::base::Count;
use crate::engine::StepFlags;
use crate::report::step_name;
use crate::tui::draw::{Paint, Styled, window};
use crate::tui::state::{AppCommand, Session, TimeCommand};

/// The most important first.
const TAGS: [(StepFlags, &str, Paint); 7] = [
    (StepFlags::OOM, "OOM", Paint::Bad),
    (StepFlags::REJECTED, "rejected", Paint::Bad),
    (StepFlags::HAZARD, "hazard", Paint::Bad),
    (StepFlags::RESERVE, "reserve", Paint::Warning),
    (StepFlags::RELEASE, "release", Paint::Warning),
    (StepFlags::MERGE, "merge", Paint::Good),
    (StepFlags::SPLIT, "split", Paint::Accent),
];
/// Below this width, only an OOM is tagged, and long numbers are left out.
const NARROW: u16 = 28;
const TWO_TAGS_FROM: u16 = 44;

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session) -> Caption {
    let workload = session.workload();
    let now = session.run().position();
    let height = usize::from(area.height);
    let digits = Count(workload.steps.len() as u64).to_string().len();
    // With few rows, the next step is worth more than the ones before.
    let first = window(now + usize::from(height % 2 == 0), workload.steps.len() + 1, height).min(now);
    for (line, position) in area.rows().zip(first..=workload.steps.len()) {
        let gives_answers_away = position > now && session.revision().hides_future();
        let mut rest = line;
        if position > 0 && !gives_answers_away {
            rest = canvas.line_right(line, &tags(canvas, session.lane().history.flags(position), area.width));
        }
        if area.width >= NARROW || digits <= 3 {
            rest = canvas.line(rest, &[canvas.dim(format!("{:>digits$} ", Count(position as u64)))]);
        }
        let name = match position {
            0 => "start".into(),
            _ if position > session.revision().last_named() => "…".into(),
            _ => step_name(workload, position - 1),
        };
        canvas.line(rest, &[if position > now { canvas.dim(name) } else { Styled::plain(name) }]);
        canvas.on_click(line, AppCommand::time(TimeCommand::Seek(position)));
        if position == now {
            canvas.highlight(line);
            canvas.cell(line.x - 1, line.y, '▸', canvas.theme.text(Paint::Step));
        }
    }
    Caption::default()
}

fn tags(canvas: &Canvas, flags: StepFlags, width: u16) -> Vec<Styled> {
    let most = match width {
        ..NARROW => usize::from(flags.has(StepFlags::OOM)),
        NARROW..TWO_TAGS_FROM => 1,
        _ => 2,
    };
    let raised = TAGS.iter().filter(|(flag, ..)| flags.has(*flag));
    raised.take(most).map(|&(_, tag, paint)| canvas.painted(format!(" {tag}"), paint)).collect()
}
