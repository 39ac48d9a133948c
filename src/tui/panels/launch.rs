//! An op's argument table, slot by slot, and the profile of its tasks.

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::Caption;
use crate::base::count_of;
use crate::device::blocks_for;
use crate::engine::Measured;
use crate::launch::Operand;
use crate::report::operand_name;
use crate::tui::canvas::{Canvas, Ink, row};
use crate::tui::session::Session;
use crate::tui::theme::{Paint, USED};
use crate::workload::OpForm;

pub fn rows(session: &Session) -> usize {
    session
        .machine()
        .effect
        .iter()
        .flat_map(|effect| &effect.tasks)
        .map(|task| 1 + task.slots.len())
        .sum::<usize>()
        .min(100)
}

pub fn draw(canvas: &mut Canvas, area: Rect, session: &mut Session, card: Option<&Measured>) -> Caption {
    let effect = session.machine().effect.clone().unwrap_or_default();
    let Some(op) = &effect.op else { return Caption::default() };
    let mut lines: Vec<Vec<Ink>> = Vec::new();
    for (index, task) in effect.tasks.iter().enumerate() {
        let time = card
            .and_then(|card| card.milliseconds.get(index))
            .map(|time| format!(", {time:.3} ms"))
            .unwrap_or_default();
        let profile = format!("  {}{time}", count_of(blocks_for(task.kernel) as usize, "block"));
        lines.push(vec![(format!("{index} {}", task.kernel), Style::new().bold()), canvas.ink(profile, Paint::Dim)]);
        lines.extend(task.slots.iter().enumerate().map(|(number, slot)| {
            let buffer = slot
                .operand
                .filter(|operand| matches!(operand, Operand::Buffer(..)))
                .map(|operand| operand_name(session.workload(), operand));
            let address = slot
                .address
                .map_or(canvas.ink("filled at launch", Paint::Dim), |address| (format!("{address:#x}"), Style::new()));
            let moved = slot.before_rebase.map(|old| format!("  ← rebased from {old:#x}")).unwrap_or_default();
            let name = canvas.ink(format!("{:<9} ", buffer.unwrap_or_default()), USED);
            vec![
                canvas.ink(format!("  slot {number}  {:<11}", format!("{:?}", slot.arg)), Paint::Dim),
                name,
                address,
                canvas.ink(moved, Paint::Step),
            ]
        }));
    }
    if lines.is_empty() {
        canvas.paragraph(
            area,
            "It has no table yet. A dynamic op's one task is sized by the shapes of each launch.",
            canvas.theme.text(Paint::Dim),
        );
    }
    let height = usize::from(area.height);
    let scroll = session.view.launch_scroll.min(lines.len().saturating_sub(height));
    session.view.launch_scroll = scroll;
    lines
        .iter()
        .skip(scroll)
        .take(height)
        .enumerate()
        .for_each(|(index, line)| _ = canvas.line(row(area, index), line));
    let kind = if matches!(op.form, OpForm::Static { .. }) { "static" } else { "dynamic" };
    let more = lines
        .len()
        .checked_sub(scroll + height)
        .filter(|&more| more > 0)
        .map(|more| vec![canvas.ink(format!("↓ {more} more"), Paint::Dim)]);
    Caption { detail: format!("{}: {kind}, stream {}", op.name, op.stream), keys: more.into_iter().collect() }
}
