//! Whether a program fits once it is edited, and which edit of a line cures its OOM.

use super::capacity::least_capacity;
use super::replay::replay_watched;
use super::trial::SettingsTrial;
use crate::analysis::Replay;
use crate::base::Progress;
use crate::edit::{Edit, EditAction, Query};
use crate::engine::{EngineError, Setup, Simulator};
use crate::workload::lower_bound;

/// How one allocator does on a program.
#[derive(Clone, Debug, PartialEq)]
pub struct RunOutcome {
    pub replay: Replay,
    /// As `tune`'s `min_capacity`. `None` if it was not searched for.
    pub needs: Option<u64>,
    /// What the allocator can get, unless that has no limit.
    pub available: Option<u64>,
}

/// The search takes a dozen replays.
#[derive(Clone, Copy, PartialEq)]
pub enum NeedSearch {
    Always,
    IfItPasses,
    Never,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EditCure {
    pub action: EditAction,
    pub query: Query,
    /// How many it changes.
    pub allocations: usize,
    pub outcome: RunOutcome,
}

impl RunOutcome {
    /// Of the setup's first lane.
    pub fn of(setup: &Setup, search: NeedSearch, progress: &Progress) -> Result<Self, EngineError> {
        let trial = SettingsTrial::new(setup, progress)?;
        let spec = setup.specs()?.swap_remove(0);
        progress.advance(0)?;
        let mut most_unreleasable = 0;
        let watch = |sim: &Simulator| most_unreleasable = most_unreleasable.max(sim.unreleasable());
        let replay = replay_watched(trial.workload, &spec, trial.budget, &Progress::default(), watch)?;
        let is_wanted = search == NeedSearch::Always || search == NeedSearch::IfItPasses && replay.passes();
        let mut needs = None;
        if is_wanted && spec.tunables().is_some() {
            let most_unreleasable = replay.passes().then_some(most_unreleasable);
            needs = least_capacity(&trial, &spec, most_unreleasable, lower_bound(trial.workload))?;
        }
        Ok(Self { replay, needs, available: trial.budget.available() })
    }

    pub fn is_better_than(&self, other: &Self) -> bool {
        let standing = |each: &Self| (!each.replay.passes(), each.needs.unwrap_or(each.replay.footprint()));
        standing(self) < standing(other)
    }
}

/// The first of these edits of the query that gets a failing run through.
pub fn first_cure(
    setup: &Setup,
    query: &Query,
    actions: &[EditAction],
    progress: &Progress,
) -> Result<Option<EditCure>, EngineError> {
    progress.begin("Trying edits of the program", actions.len() as u64);
    for &action in actions {
        let edited = match setup.with_edit(Edit::Matching(action, query.clone())) {
            Err(EngineError::NoMatch(_)) => return Ok(None),
            edited => edited?,
        };
        let outcome = RunOutcome::of(&edited, NeedSearch::IfItPasses, progress)?;
        if outcome.replay.passes() {
            let allocations = edited.workload.edits().last().map_or(0, |edit| edit.allocations);
            return Ok(Some(EditCure { action, query: query.clone(), allocations, outcome }));
        }
        progress.advance(1)?;
    }
    Ok(None)
}
