//! The steps around the position, each with what came of it.

use std::ops::RangeInclusive;

use ratatui::layout::Rect;

use super::{Canvas, Caption};
use crate::base::Count;
use crate::engine::StepFlags;
use crate::report::step_name;
use crate::tui::draw::{Paint, Styled, window};
use crate::tui::state::{AppCommand, Session, TimeCommand};
use crate::workload::{Action, EventCause, Workload};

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
    let digits = Count(workload.steps.len() as u64).to_string().len();
    for (line, positions) in area.rows().zip(rows(workload, now, area.height.into())) {
        // A row of two is named for its first, until the cursor is on its second.
        let position = if positions.contains(&now) { now } else { *positions.start() };
        let gives_answers_away = position > now && session.revision().hides_future();
        let mut rest = line;
        if position > 0 && !gives_answers_away {
            let flags = |position: &usize| session.lane().history.flags(*position);
            rest = canvas
                .line_right(line, &tags(canvas, flags(positions.start()).with(flags(positions.end())), area.width));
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
        canvas.on_click(line, AppCommand::time(TimeCommand::Seek(*positions.end())));
        if position == now {
            canvas.highlight(line);
            canvas.cell(line.x - 1, line.y, '▸', canvas.theme.text(Paint::Step));
        }
    }
    Caption::default()
}

/// The positions of each row, from the top one on.
fn rows(workload: &Workload, now: usize, height: usize) -> Vec<RangeInclusive<usize>> {
    let mut rows: Vec<RangeInclusive<usize>> = Vec::new();
    // No row has more than two, so these are enough on either side.
    let reach = 2 * height + 2;
    for position in now.saturating_sub(reach)..=(now + reach).min(workload.steps.len()) {
        match rows.last_mut() {
            Some(row) if completes_at_once(workload, position) => *row = *row.start()..=position,
            _ => rows.push(position..=position),
        }
    }
    let current = rows.partition_point(|row| *row.end() < now);
    // With few rows, the next step is worth more than the ones before.
    let first = window(current + usize::from(height.is_multiple_of(2)), rows.len(), height).min(current);
    rows.split_off(first)
}

/// Whether the event before a position only completes the free that the one before it asked for.
fn completes_at_once(workload: &Workload, position: usize) -> bool {
    let entry = |back: usize| workload.steps[position.checked_sub(back)?].entry();
    entry(2).zip(entry(1)).is_some_and(|(request, completion)| {
        request.action == Action::FreeRequested
            && completion.action == Action::FreeCompleted
            && request.buffer == completion.buffer
            && request.cause != EventCause::Late
    })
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
