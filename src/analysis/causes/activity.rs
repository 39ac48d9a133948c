//! What the job is doing at a moment, and how many steps its optimizer has taken by then.

use serde::Serialize;

use super::kept_graph;
use super::moment::JobMoment;
use crate::job::{JobPlace, Pass, PhaseKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Setup,
    Training,
    Evaluation,
    Generation,
    /// Between one training step and the next.
    Other,
}

/// `None` if the trace is not recognised as a job, or does not tell.
pub fn of(moment: &JobMoment) -> Option<Activity> {
    let phase = moment.job.phase_at(moment.step)?;
    let place = moment.request.map(|row| moment.place(row));
    let Some(pass) = moment.current_pass() else {
        let is_training = matches!(phase.kind, PhaseKind::Backward | PhaseKind::Optimizer);
        return if is_training {
            Some(Activity::Training)
        } else {
            (!moment.workload.evidence.lacks_events()).then_some(Activity::Setup)
        };
    };
    if moment.step >= pass.forward_end {
        let is_between = matches!(place, Some(JobPlace::Other | JobPlace::Loading));
        return Some(if is_between { Activity::Other } else { Activity::Training });
    }
    // A closure runs its passes inside the step.
    if pass.has_backward
        || moment.passes_through(pass.entry, "torch/optim/")
        || matches!(place, Some(JobPlace::Optimizer | JobPlace::OptimizerInit))
    {
        Some(Activity::Training)
    } else if !moment.cache_stacks.is_empty() {
        Some(Activity::Generation)
    } else if moment.failed.is_none() && !pass.is_cut {
        Some(Activity::Evaluation)
    } else {
        of_unfinished_pass(pass, moment)
    }
}

/// The trace does not show whether a backward pass would have followed.
fn of_unfinished_pass(pass: &Pass, moment: &JobMoment) -> Option<Activity> {
    let earlier = &moment.job.passes[..moment.pass?];
    let same_lines = earlier.iter().rfind(|other| other.entry == pass.entry && !other.is_cut);
    let had_no_backward = same_lines.is_some_and(|other| !other.has_backward);
    let Some(search) = moment.search else {
        return match same_lines {
            Some(_) if had_no_backward => Some(Activity::Evaluation),
            Some(_) => Some(Activity::Training),
            None if moment.is_grad_off() && !moment.job.has_backward() => Some(Activity::Evaluation),
            // A new pass that builds a graph may be a validation with gradients on, or a first step.
            None => (!moment.job.has_backward() && kept_graph::builds_graph(moment)).then_some(Activity::Training),
        };
    };
    // A checkpoint keeps no graph to tell by, and each chunk of a loss looks like a pass of its own.
    if moment.job.is_checkpointed(pass.entry) && search.has_optimizer && search.is_in_eval_mode == Some(false) {
        return Some(Activity::Training);
    }
    // The request may be outside `no_grad`, and be for joining what such passes gave.
    let is_evaluation = if moment.is_grad_off() || had_no_backward && !kept_graph::builds_graph(moment) {
        // A teacher, or a frozen part of the model, runs so in the middle of a step.
        had_no_backward || !search.has_optimizer || search.is_in_eval_mode == Some(true)
    } else {
        // `from_pretrained` leaves a model in that mode, and many train it so.
        let is_new_to_training = same_lines.is_none() && moment.job.has_backward();
        search.is_in_eval_mode == Some(true) && (had_no_backward || is_new_to_training || !search.has_optimizer)
    };
    Some(if is_evaluation { Activity::Evaluation } else { Activity::Training })
}

pub fn step(moment: &JobMoment) -> Option<u64> {
    if let Some(search) = moment.search {
        return search.step;
    }
    let (job, evidence) = (moment.job, &moment.workload.evidence);
    if evidence.lacks_events() {
        return None;
    }
    // A fused optimizer allocates nothing, so iterations are counted. That is believed if their total is the known one.
    let mut trained: Vec<usize> = job
        .phases
        .iter()
        .filter(|phase| phase.kind == PhaseKind::Backward)
        .filter_map(|phase| phase.iteration)
        .collect();
    trained.dedup();
    let optimizer_phases = job.phases.iter().filter(|phase| phase.kind == PhaseKind::Optimizer).count();
    let total = match job.found.at_end() {
        Some(search) => search.step? as usize,
        None => Some(evidence.optimizer_steps().max(optimizer_phases)).filter(|&total| total > 0)?,
    };
    let now = job.phase_at(moment.step)?.iteration.unwrap_or(0);
    let is_past_its_step = moment.activity == Some(Activity::Other);
    let completed = trained.partition_point(|&iteration| {
        iteration < now || is_past_its_step && iteration == now && is_trained_by_now(moment)
    });
    (matches!(trained.len().checked_sub(total), Some(0 | 1))).then_some(completed.min(total) as u64)
}

/// Whether this iteration's backward pass has begun.
fn is_trained_by_now(moment: &JobMoment) -> bool {
    moment
        .job
        .phase_at(moment.step)
        .is_some_and(|phase| matches!(phase.kind, PhaseKind::Backward | PhaseKind::Optimizer))
}
