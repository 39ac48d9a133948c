//! An op's argument table, slot by slot, and the profile of its tasks.

use ratatui::layout::Rect;

use super::arguments::{Argument, arguments};
use super::{Canvas, Caption};
use crate::base::count_of;
use crate::device::{Computation, blocks_for};
use crate::engine::GpuMeasurement;
use crate::launch::{ArgSlot, EffectKind, Operand};
use crate::report::operand_name;
use crate::tui::draw::{Paint, Styled, USED, row};
use crate::tui::state::{AppCommand, Session, ViewLimits, address_of};
use crate::workload::Workload;

/// A graph can have thousands.
const MAX_TASKS: usize = 200;

/// How many rows the whole table takes.
pub fn rows(session: &Session) -> usize {
    let Some(effect) = &session.sim().effect else { return 0 };
    effect.tasks.iter().map(|task| 1 + task.slots.len()).sum::<usize>().min(100)
}

pub fn draw(
    canvas: &mut Canvas,
    area: Rect,
    session: &Session,
    card: Option<&GpuMeasurement>,
    fitted: &mut ViewLimits,
) -> Caption {
    let Some(effect) = &session.sim().effect else { return Caption::default() };

    let heap = session.sim().heap();
    let arguments = arguments(effect, heap);
    let mut lines = Vec::new();
    // The lines that a click picks a block on.
    let mut targets = Vec::new();
    for (index, task) in effect.tasks.iter().enumerate().take(MAX_TASKS) {
        let mut profile = match (task.kernel.built_in(), task.computation) {
            (None, _) => "  declared".into(),
            (Some(kernel), None | Some(Computation::Done)) => {
                format!("  {}", count_of(blocks_for(kernel) as usize, "block"))
            }
            (Some(_), Some(_)) => "  not computed".into(),
        };
        if let Some(time) = card.and_then(|card| *card.milliseconds.get(index)?) {
            profile += &format!(", {time:.3} ms");
        }
        lines.push(vec![Styled::bold(format!("{index} {}", task.kernel)), canvas.dim(profile)]);
        for (number, slot) in task.slots.iter().enumerate() {
            let argument = arguments.iter().find(|argument| argument.is_in(slot));
            targets.extend(argument.and_then(|argument| address_of(heap, argument.span)).map(|at| (lines.len(), at)));
            lines.push(slot_line(canvas, number, slot, argument, session.workload()));
        }
    }
    if lines.is_empty() && effect.kind == EffectKind::Load {
        let text = "It has no table yet. A dynamic op's one task is sized by the shapes of each launch.";
        canvas.paragraph(area, text, canvas.theme.text(Paint::Dim));
    }
    let hidden = lines.len().saturating_sub(area.height.into());
    let scroll = session.view().launch_scroll.min(hidden);
    fitted.launch_scroll = Some(scroll);
    canvas.lines(area, &lines[scroll..]);
    for (line, address) in targets.into_iter().filter(|&(line, _)| line >= scroll) {
        canvas.on_click(row(area, line - scroll), AppCommand::pick_at(session.lane_index(), address));
    }

    let form = match (effect.kind, &effect.op) {
        (EffectKind::Captured, _) => "captured",
        (_, Some(op)) => op.form.name(),
        (_, None) => "a graph",
    };
    let mut caption =
        Caption { detail: format!("{}: {form}, stream {}", effect.name, effect.stream), ..Caption::default() };
    if scroll < hidden {
        caption.legend.push(vec![canvas.dim(format!("↓ {} more", hidden - scroll))]);
    }
    caption
}

fn slot_line(
    canvas: &Canvas,
    number: usize,
    slot: &ArgSlot,
    argument: Option<&Argument>,
    workload: &Workload,
) -> Vec<Styled> {
    let buffer = match slot.operand {
        Some(buffer @ Operand::Buffer(..)) => operand_name(workload, buffer),
        Some(Operand::Scratch(_)) | None => String::new(),
    };
    let mut line = vec![
        argument.map_or(Styled::plain("   "), |argument| {
            Styled::new(format!(" {} ", argument.letter), canvas.theme.solid(argument.paint).bold())
        }),
        canvas.dim(format!(" slot {number} {:<11}", format!("{:?}", slot.arg))),
        canvas.painted(format!("{buffer:<7} "), USED),
    ];
    line.push(match slot.address {
        Some(address) => Styled::plain(format!("{address:#x}")),
        None => canvas.dim("filled at launch"),
    });
    if let Some(old) = slot.before_rebase {
        line.push(canvas.painted(format!(" ← rebased from {old:#x}"), Paint::Step));
    }
    line
}
