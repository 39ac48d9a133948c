//! What a training job that fails in its first iteration has not yet allocated.

use super::{Job, PhaseKind, RoleBreakdown};
use crate::workload::{Role, Workload};

/// Adam keeps two numbers for each weight.
const ADAM_COPIES: u64 = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct StillToCome {
    pub gradients: u64,
    /// `None` for an optimizer whose state is not known.
    pub state: Option<u64>,
    pub basis: EstimateBasis,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EstimateBasis {
    /// The program named its trained weights, and this optimizer.
    Noted(String),
    /// Adam is assumed, and unless a whole backward pass was seen, that every weight is trained.
    Assumed { all_are_trained: bool },
}

impl StillToCome {
    /// For an OOM at `step`.
    pub fn at(step: usize, breakdown: &RoleBreakdown, job: &Job, workload: &Workload) -> Option<Self> {
        let phase = job.phase_at(step).filter(|phase| phase.iteration == Some(0))?;
        let live = &breakdown.by_role;
        if workload.evidence.lacks_events() || job.iterations() > Some(1) {
            return None;
        }
        let (trained, full_state, basis) = match workload.evidence.census().filter(|census| !census.is_partial) {
            Some(census) if census.trained > 0 || live[Role::Weights] > 0 && census.optimizer.is_none() => {
                (census.trained, census.full_state, EstimateBasis::Noted(census.optimizer.clone()?))
            }
            _ => {
                let whole_passes = job.phases.windows(2).filter(|pair| pair[0].kind == PhaseKind::Backward).count();
                let is_training = job.has_backward() || breakdown.keeps_graph() && !workload.fails_with_grad_off(step);
                if !is_training || whole_passes == 0 && trains_only_some(workload) {
                    return None;
                }
                let trained = if whole_passes > 0 { live[Role::Gradients] } else { live[Role::Weights] };
                (
                    trained,
                    Some(trained.saturating_mul(ADAM_COPIES)),
                    EstimateBasis::Assumed { all_are_trained: whole_passes == 0 },
                )
            }
        };
        let gradients =
            if phase.kind == PhaseKind::Optimizer { 0 } else { trained.saturating_sub(live[Role::Gradients]) };
        let state = full_state.map(|full| full.saturating_sub(live[Role::Optimizer]));
        (trained > 0 && (gradients > 0 || state != Some(0))).then_some(Self { gradients, state, basis })
    }
}

/// With LoRA and its like, nearly all weights are frozen. With FSDP, most are gathered copies of other ranks' shards.
fn trains_only_some(workload: &Workload) -> bool {
    workload.stacks.lines().any(|line| {
        line.file.split(['/', '\\']).any(|part| matches!(part, "peft" | "fsdp") || part.starts_with("lora"))
    })
}
