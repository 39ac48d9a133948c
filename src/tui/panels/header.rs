//! What is open and where the run stands, then the heap's totals.

use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;

use crate::base::{Bytes, Count, count_of};
use crate::heap::State;
use crate::tui::canvas::{Canvas, Ink, row, width_of};
use crate::tui::card::Card;
use crate::tui::session::Session;
use crate::tui::theme::{Paint, USED};

pub const ROWS: usize = 2;

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session, card: &Card) {
    let (run, workload, theme) = (&session.run, session.workload(), canvas.theme);
    let mode = match session.playback.is_playing {
        true => canvas.ink(format!("  ▶ {}/s ", Count(session.playback.steps_per_second() as u64)), Paint::Good),
        false => canvas.ink(format!("  {} ", workload.step_noun()), Paint::Dim),
    };
    let position = [
        mode,
        (Count(run.position() as u64).to_string(), Style::new().bold()),
        canvas.ink(format!("/{} ", Count(run.steps() as u64)), Paint::Dim),
    ];
    let rest = canvas.line_right(row(area, 0), &position);

    let capacity = run.setup.budget.capacity.map(|capacity| format!(", {}", Bytes(capacity))).unwrap_or_default();
    let device = match (&card.status, workload.evidence.is_recorded().then(|| workload.evidence.gpu())) {
        (Some((name, free)), _) => format!("{name}, {} free", Bytes(*free)),
        (_, Some(gpu)) if session.gpus.len() > 1 => {
            format!("GPU {gpu} (of {}){capacity}", session.gpus.len())
        }
        (_, Some(gpu)) => format!("GPU {gpu}{capacity}"),
        _ => format!("sim{capacity}"),
    };
    let subject =
        if run.lanes.len() > 1 && area.width < 120 { String::new() } else { format!("  {}", session.lane().subject) };
    let unsaved = canvas.ink(if session.has_unsaved_steps() { " *" } else { "" }, Paint::Warning);
    let facts = [unsaved, canvas.ink(subject, Paint::Accent), canvas.ink(format!("  {device}"), Paint::Dim)];
    let rest =
        if area.width >= 100 { canvas.put(rest, " vramscope ", theme.solid(Paint::Accent).bold()) } else { rest };
    let room = rest.width.saturating_sub(width_of(&facts)).max(12).min(rest.width);
    let left = canvas.put(Rect { width: room, ..rest }, &format!(" {}", workload.title), Style::new().bold());
    canvas.line(Rect { width: rest.right().saturating_sub(left.x), ..left }, &facts);
    totals(canvas, row(area, 1).inner(Margin::new(1, 0)), session);
}

fn totals(canvas: &mut Canvas, area: Rect, session: &Session) {
    let (machine, heap) = (session.machine(), session.machine().heap());
    let figure = |label: &str, bytes: u64, style: Style| -> Vec<Ink> {
        vec![canvas.ink(label, Paint::Dim), (Bytes(bytes).to_string(), style.bold())]
    };
    let free = [
        figure("free ", heap.bytes(State::Free), Style::new()),
        vec![canvas.ink(format!(" in {}", count_of(machine.free_blocks(), "block")), Paint::Dim)],
        figure(", largest ", machine.largest_free(), Style::new()),
    ]
    .concat();
    let gap = || vec![canvas.ink("  ", Paint::Dim)];
    let used = [figure("used ", heap.bytes(State::Used), canvas.theme.text(USED)), gap()].concat();
    let [reserved, short] =
        ["reserved ", "res. "].map(|label| [figure(label, machine.reserved(), Style::new()), gap()].concat());
    let extra = |label: &str, bytes: u64, paint: Paint| {
        if bytes > 0 { figure(label, bytes, canvas.theme.text(paint)) } else { Vec::new() }
    };
    let held = [
        extra("  pending ", heap.bytes(State::Pending), Paint::Pending),
        extra("  stranded ", heap.bytes(State::Stranded), Paint::Stranded),
    ]
    .concat();
    let wasted = extra("  wasted inside blocks ", machine.internal_waste(), Paint::Dim);
    // The free figures always stay, and `reserved` is the sum of the others.
    let choices: [&[&[Ink]]; 5] = [
        &[&reserved, &used, &free, &held, &wasted],
        &[&reserved, &used, &free, &held],
        &[&short, &used, &free, &held],
        &[&used, &free, &held],
        &[&used, &free],
    ];
    let line = choices.map(<[_]>::concat).into_iter().find(|line| width_of(line) <= area.width).unwrap_or(free);
    canvas.line(area, &line);
}
