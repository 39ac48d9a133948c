//! How much an item counts against the limits, found without spelling it out.

use super::churn::Churn;
use super::syntax::{Item, RequestSize};

/// How deep repeats nest in an item.
pub fn depth(item: &Item) -> usize {
    match item {
        Item::Repeat { steps, .. } | Item::Capture { steps, .. } => 1 + steps.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// How much an item counts against the limit on steps. Long ones count as several, since they take that much memory.
pub fn weight(item: &Item) -> usize {
    let text = |text: &str| text.len() / 64;
    let size_text = |size: &RequestSize| if let RequestSize::Counted(counted) = size { text(counted) } else { 0 };
    let own = match item {
        Item::Repeat { times, steps, .. } => {
            let one_round = steps.iter().map(weight).fold(0, usize::saturating_add);
            return one_round.saturating_mul((*times).try_into().unwrap_or(usize::MAX)).max(1);
        }
        Item::Churn { .. } => Churn::of(item).map_or(0, |churn| churn.weight()),
        Item::Capture { name, steps, .. } => steps.iter().map(weight).fold(4 + text(name), usize::saturating_add),
        Item::Replay(name) => text(name),
        Item::Resize { name, size } => text(name) + size_text(size),
        Item::Fork { name, from } => text(name) + text(from),
        Item::Alloc { name, size, prefer, frame, .. } => {
            text(name) + size_text(size) + [prefer, frame].into_iter().flatten().map(|more| text(more)).sum::<usize>()
        }
        Item::RecordEvent { name, .. } | Item::WaitEvent { name, .. } => 1 + text(name),
        Item::Free(name) | Item::Read(name) | Item::RecordStream { name, .. } | Item::Write { name, .. } => text(name),
        Item::Expect { values, allocator, reason, hazard, .. } => {
            4 + values.as_ref().map_or(0, |values| values.len() / 8)
                + [allocator, reason, hazard].into_iter().flatten().map(|more| text(more)).sum::<usize>()
        }
        Item::LoadDynamicOp { name, scratch, .. } => 4 + text(name) + scratch.0.len(),
        Item::LoadOp { name, inputs, outputs, scratch, tasks, .. } => {
            4 + text(name)
                + inputs.0.len()
                + outputs.0.len()
                + scratch.0.len()
                + tasks.iter().map(|task| 1 + task.args.len() + task.name_length() / 64).sum::<usize>()
        }
        Item::Launch { op, inputs, outputs, input_shapes, output_shapes } => {
            let shapes: usize = input_shapes.iter().chain(output_shapes).map(|shape| 1 + shape.len() / 4).sum();
            4 + text(op) + shapes + inputs.iter().chain(outputs).map(|name| 1 + text(name)).sum::<usize>() / 4
        }
        _ => 0,
    };
    own.saturating_add(1)
}
