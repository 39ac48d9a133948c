//! The sentences of one stage of a step.

use super::why;
use crate::base::{Precise, count_of};
use crate::engine::Simulator;
use crate::heap::State;
use crate::report::{Paragraph, Tone, block_view_name};
use crate::stage::{BlockView, MergeSide, Stage, StageKind, StepStages};
use crate::workload::Workload;

/// `sim` is after the step.
pub fn stage(stage: &Stage, step_stages: &StepStages, sim: &Simulator, workload: &Workload) -> Vec<Paragraph> {
    let text = match (stage.kind, &step_stages.binned[..]) {
        (StageKind::Look { side, neighbour, .. }, _) => look(side, neighbour, workload),
        (StageKind::InsertFree, [binned]) => {
            format!("The free {} is put in bin \"{}\".", Precise(binned.size), sim.policy().bin_name(binned.bin))
        }
        (StageKind::InsertFree, binned) => format!("{} are put in their bins.", count_of(binned.len(), "free block")),
        _ => return why::events(&sim.ctx.events[stage.events.clone()], sim),
    };
    vec![Tone::Plain.says(text)]
}

fn look(side: MergeSide, neighbour: Option<BlockView>, workload: &Workload) -> String {
    let side = if side == MergeSide::Left { "left" } else { "right" };
    match neighbour {
        None => format!("To its {side}, the segment ends."),
        Some(block) if block.state == State::Free => format!("To its {side}, {} is free.", Precise(block.size)),
        Some(block) if block.state == State::Unmapped => format!("To its {side}, no memory is mapped."),
        Some(block) => format!("To its {side}, {} is {}.", block_view_name(&block, workload), block.state.name()),
    }
}
