//! The letter and the colour by which Launch and the Map both know each argument.

use crate::heap::{BufferState, Heap, Span};
use crate::launch::{ArgSlot, EffectKind, LaunchEffect, Operand};
use crate::tui::draw::Paint;
use crate::workload::Access;

const MAX: usize = 26;
/// Neither the blue of a used block, nor the pink of waste.
const HUES: [usize; 4] = [1, 2, 3, 5];

/// One place that an op's tasks are given.
pub struct Argument {
    pub letter: char,
    pub paint: Paint,
    pub operand: Option<Operand>,
    /// The bytes that they touch there.
    pub span: Span,
    pub is_read: bool,
    pub is_written: bool,
    pub is_rebased: bool,
    pub is_freed: bool,
    device_address: u64,
}

impl Argument {
    pub fn is_in(&self, slot: &ArgSlot) -> bool {
        slot.address == Some(self.device_address)
    }

    pub fn verb(&self) -> &'static str {
        match (self.is_read, self.is_written) {
            (true, true) => "read, write",
            (true, false) => "read",
            (false, true) => "write",
            (false, false) => "given",
        }
    }
}

pub fn arguments(effect: &LaunchEffect, heap: &Heap) -> Vec<Argument> {
    let mut arguments: Vec<Argument> = Vec::new();
    for task in &effect.tasks {
        let accesses = task.kernel.accesses();
        for (number, slot) in task.slots.iter().enumerate() {
            if arguments.len() < MAX && !arguments.iter().any(|argument| argument.is_in(slot)) {
                arguments.extend(argument_in(slot, arguments.len(), heap));
            }
            let Some(argument) = arguments.iter_mut().find(|argument| argument.is_in(slot)) else { continue };
            argument.is_rebased |= slot.before_rebase.is_some();
            // An op that is only loaded or captured touches nothing.
            let Some(used) =
                accesses.get(number).filter(|_| matches!(effect.kind, EffectKind::Launch | EffectKind::Replay))
            else {
                continue;
            };
            argument.span.size = argument.span.size.max(used.size);
            argument.is_written |= used.access == Access::Write;
            argument.is_read |= used.access == Access::Read;
        }
    }
    arguments
}

fn is_freed(operand: Operand, heap: &Heap) -> bool {
    let Operand::Buffer(buffer, born) = operand else { return false };
    let now = heap.buffer(buffer);
    now.life != BufferState::Live || now.born != born
}

fn argument_in(slot: &ArgSlot, index: usize, heap: &Heap) -> Option<Argument> {
    let device_address = slot.address?;
    let span = heap.segments().map(|segment| &heap[segment]).find_map(|segment| {
        let held = segment.on_device();
        let offset = held.contains(&device_address).then(|| device_address - held.start)?;
        Some(Span { segment: segment.number, offset, size: 0 })
    })?;
    Some(Argument {
        letter: char::from(b'A' + index as u8),
        paint: Paint::Hue(HUES[index % HUES.len()], false),
        operand: slot.operand,
        span,
        is_read: false,
        is_written: false,
        is_rebased: false,
        is_freed: slot.operand.is_some_and(|operand| is_freed(operand, heap)),
        device_address,
    })
}
