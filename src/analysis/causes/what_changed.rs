//! What is different about the pass that failed, when earlier ones got through.

use super::moment::{JobMoment, Occasion};
use crate::workload::{FrameKind, Role, StackId, Stacks};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PassChange {
    /// The request's stack has not run before.
    NewCode,
    /// The same stacks ask for this many times as much as in any other pass.
    Larger(f64),
    /// This much more was live at its start than at that of the last such pass.
    MoreLive {
        bytes: u64,
        is_optimizer_state: bool,
    },
    Nothing,
}

/// Whether both are in the same function of the user's, and differ only in the cell or top-level line that called it.
fn is_same_call(one: StackId, other: StackId, stacks: &Stacks) -> bool {
    let inner = |stack: StackId| stacks.frames(stack).take_while(|frame| frame.function != "<module>");
    inner(one).any(|frame| frame.owner == FrameKind::User)
        && inner(one).map(|frame| frame.line).eq(inner(other).map(|frame| frame.line))
}

pub fn at(moment: &JobMoment) -> Option<PassChange> {
    let (index, pass) = (moment.pass?, moment.current_pass()?);
    if moment.occasion != Occasion::Oom || moment.workload.evidence.has_gaps() {
        return None;
    }
    let earlier = &moment.job.passes[..index];
    let request = moment.request?;
    let stack = moment.row(request).stack;
    if earlier.iter().all(|pass| pass.is_cut) {
        return None;
    }
    let last_like = earlier.iter().rfind(|other| other.entry == pass.entry && !other.is_cut);
    let has_run = |stack: StackId| (0..moment.rows_of(0..pass.start).end).any(|row| moment.row(row).stack == stack);
    let Some(last_like) = last_like.filter(|_| has_run(stack)) else {
        let stacks = &moment.workload.stacks;
        let is_called_anew =
            last_like.is_none() && earlier.iter().any(|other| is_same_call(other.entry, pass.entry, stacks));
        return (!moment.workload.evidence.starts_in_mid_run() && !is_called_anew).then_some(PassChange::NewCode);
    };
    let ratio = moment.pass_sizes()?.ratio;
    if ratio > 1.1 {
        return Some(PassChange::Larger(ratio));
    }
    let live_at = |step: usize, role: Option<Role>| {
        let rows = (0..moment.rows_of(0..step).end).filter(|&row| moment.row(row).reaches(step));
        moment.bytes(&Vec::from_iter(rows.filter(|&row| role.is_none_or(|role| moment.role(row) == role))))
    };
    let rise = |role| live_at(pass.start, role).saturating_sub(live_at(last_like.start, role));
    let bytes = rise(None);
    Some(if bytes > moment.total / 1000 {
        PassChange::MoreLive { bytes, is_optimizer_state: rise(Some(Role::Optimizer)) > bytes / 2 }
    } else if ratio > 1.001 {
        PassChange::Larger(ratio)
    } else {
        PassChange::Nothing
    })
}
