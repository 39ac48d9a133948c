//! Whether a recording that is saved as a scenario still runs out of memory as its program did.
//!
//! A scenario has only requests. It lacks the heap that a trace started from, and the waits of other streams.

use crate::analysis::ooms;
use crate::base::Progress;
use crate::engine::{EngineError, Setup};
use crate::workload::{Action, Step, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaveLoss {
    /// The last OOM is kept, but not this many before it that the program caught.
    EarlierOoms(usize),
    /// The scenario does not fail, or not at the same request.
    Oom,
    /// Of a live file with gaps, only one stretch is kept.
    OtherStretches,
}

/// `saved` is the scenario of `setup`.
pub fn lost_in_saving(setup: &Setup, saved: &Workload, progress: &Progress) -> Result<Option<SaveLoss>, EngineError> {
    if setup.workload.last_oom().is_none() {
        return Ok(None);
    }
    let before = ooms(setup, progress)?;
    let Some(last) = before.last() else { return Ok(None) };
    if saved.allocators.is_empty() {
        return Ok(Some(SaveLoss::Oom));
    }
    let after = ooms(&Setup::as_written(saved.clone()), progress)?;
    let is_caught = |step: &&Step| step.entry().is_some_and(|entry| entry.action == Action::Oom);
    let earlier = setup.workload.steps[..last.event].iter().filter(is_caught).count();
    Ok(match &after[..] {
        _ if after.iter().map(|oom| oom.request).eq(before.iter().map(|oom| oom.request)) => None,
        [only] if only.request == last.request && earlier > 0 => Some(SaveLoss::EarlierOoms(earlier)),
        _ => Some(SaveLoss::Oom),
    })
}
