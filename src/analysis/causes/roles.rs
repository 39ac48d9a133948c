//! Where nothing is wrong, what is left is the job itself: its activations, its optimizer's state and its weights.

use super::cause::{CauseKind, Claim, PassPurpose};
use super::moment::JobMoment;
use super::{Activity, kept_graph};
use crate::job::JobPlace;
use crate::workload::{Role, RowEdit};

/// A job may checkpoint only its loss. Its layers then keep many times as many blocks as the checkpoints do.
fn recomputes_its_layers(rows: &[usize], moment: &JobMoment) -> bool {
    const BLOCKS_AROUND_THE_LAYERS: usize = 24;
    let inside = rows.iter().filter(|&&row| moment.job.is_checkpointed(moment.row(row).stack)).count();
    let in_forward = rows.iter().filter(|&&row| moment.place(row) == JobPlace::Forward).count();
    let outside = in_forward.saturating_sub(inside);
    (moment.job.recomputes || inside > 0) && outside <= BLOCKS_AROUND_THE_LAYERS.max(4 * inside)
}

/// With the temporaries of a pass, which shrink with the batch too.
pub fn activations(moment: &JobMoment) -> Option<Claim> {
    let is_of_a_pass = |row: usize| match moment.role(row) {
        Role::Activations => true,
        Role::Temporaries => moment.pass.is_some() && moment.place(row) != JobPlace::Optimizer,
        _ => false,
    };
    let rows = moment.if_large(moment.unclaimed_where(is_of_a_pass))?;
    let purpose = match moment.activity {
        Some(Activity::Evaluation | Activity::Generation) if kept_graph::builds_graph(moment) => {
            PassPurpose::NeedlessGraph
        }
        Some(Activity::Evaluation | Activity::Generation) => PassPurpose::Inference,
        _ if recomputes_its_layers(&rows, moment) => PassPurpose::Recomputing,
        None if !moment.job.has_backward() => PassPurpose::Inference,
        _ if moment.is_grad_off() && moment.failed.is_some_and(|row| moment.place(row) == JobPlace::Forward) => {
            PassPurpose::Inference
        }
        _ => PassPurpose::Training,
    };
    Some(Claim { kind: CauseKind::Activations(purpose), rows, edits: None })
}

pub fn optimizer_state(moment: &JobMoment) -> Option<Claim> {
    let is_state = |row: usize| moment.role(row) == Role::Optimizer;
    let rows = moment.if_large(moment.unclaimed_where(is_state))?;
    // In 8 bits.
    let share = 1.0 / item_size(&rows, moment).unwrap_or(4) as f64;
    let edits = of_the_role(Role::Optimizer, &rows, moment).map(|row| (row, RowEdit::Scale(share))).collect();
    Some(Claim { kind: CauseKind::OptimizerState { to_come: 0 }, rows, edits: Some(edits) })
}

pub fn weights(moment: &JobMoment) -> Option<Claim> {
    let is_weight = |row: usize| moment.role(row) == Role::Weights;
    let rows = moment.if_large(moment.unclaimed_where(is_weight))?;
    let trains = moment.job.has_backward()
        || moment.activity == Some(Activity::Training)
        || moment.job.found.searches().iter().any(|search| search.has_optimizer);
    let are_float32 = item_size(&rows, moment).map(|size| size >= 4);
    let edits = of_the_role(Role::Weights, &rows, moment).map(|row| (row, RowEdit::Scale(0.5))).collect();
    Some(Claim { kind: CauseKind::Weights { trains, are_float32 }, rows, edits: Some(edits) })
}

/// In the whole trace, but for those that another cause has claimed, such as a garbage model's.
fn of_the_role(role: Role, claimed: &[usize], moment: &JobMoment) -> impl Iterator<Item = usize> {
    let is_live = |row: usize| moment.row(row).start() <= moment.step && moment.row(row).reaches(moment.step + 1);
    moment.all_where(move |row| moment.role(row) == role && (!is_live(row) || claimed.binary_search(&row).is_ok()))
}

/// That of the largest whose type is known.
fn item_size(rows: &[usize], moment: &JobMoment) -> Option<u64> {
    let tensors = rows.iter().filter_map(|&row| moment.sighting_or_like(row)).map(|seen| seen.tensor);
    tensors.max_by_key(|tensor| tensor.size).map(|tensor| tensor.shape.item_size.max(1))
}
