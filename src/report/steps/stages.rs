//! The sentences of one stage of a step.

use super::why;
use crate::base::{Precise, count_of};
use crate::engine::Simulator;
use crate::heap::State;
use crate::report::{Paragraph, Tone, piece_name};
use crate::stage::{BlockView, MergeSide, Stage, StageKind, StepStages};
use crate::workload::Workload;

/// `machine` is after the step.
pub fn stage(stage: &Stage, staging: &StepStages, machine: &Simulator, workload: &Workload) -> Vec<Paragraph> {
    let text = match (stage.kind, &staging.filed[..]) {
        (StageKind::Look { side, neighbour, .. }, _) => look(side, neighbour, workload),
        (StageKind::File, [filed]) => {
            format!("The free {} is filed in bin \"{}\".", Precise(filed.size), machine.policy().bin_name(filed.bin))
        }
        (StageKind::File, filed) => format!("{} are filed in their bins.", count_of(filed.len(), "free block")),
        _ => return why::events(&machine.host.events[stage.events.clone()], machine),
    };
    vec![Tone::Plain.says(text)]
}

fn look(side: MergeSide, neighbour: Option<BlockView>, workload: &Workload) -> String {
    let side = if side == MergeSide::Left { "left" } else { "right" };
    match neighbour {
        None => format!("To its {side}, the segment ends."),
        Some(piece) if piece.state == State::Free => format!("To its {side}, {} is free.", Precise(piece.size)),
        Some(piece) if piece.state == State::Unmapped => format!("To its {side}, no memory is mapped."),
        Some(piece) => format!("To its {side}, {} is {}.", piece_name(&piece, workload), piece.state.name()),
    }
}
