//! What the edits of a run come to, and what the Edits panel says of them.

use rayon::prelude::*;

use crate::analysis::{NeedSearch, ReplayMismatch, RunOutcome, replay_mismatch};
use crate::base::Progress;
use crate::edit::Edit;
use crate::engine::{EngineError, Setup};
use crate::report::{Paragraph, Tone, edits};

#[derive(Clone, Default)]
pub struct EditResults {
    /// One for each lane, of which the first has no edits. Empty if there are none.
    outcomes: Vec<RunOutcome>,
    mismatch: Option<ReplayMismatch>,
}

impl EditResults {
    pub fn of(setup: &Setup, progress: &Progress) -> Result<Self, EngineError> {
        if !setup.has_original_lane {
            return Ok(Self::default());
        }
        let lanes = (0..setup.placers.len()).into_par_iter();
        let outcomes = lanes.map(|lane| RunOutcome::of(&setup.only(lane), NeedSearch::Always, progress));
        let outcomes = outcomes.collect::<Result<_, _>>()?;
        Ok(Self { outcomes, mismatch: replay_mismatch(&setup.workload, &Progress::default())? })
    }

    /// The position after the request at which an edited lane fails.
    pub fn failure(&self, lane: usize) -> Option<usize> {
        Some(self.outcomes.get(lane.max(1))?.replay.oom_at_step? + 1)
    }

    /// The answer for a lane, and then the edits, with how to write each, from the last back.
    pub fn paragraphs(&self, setup: &Setup, lane: usize) -> Vec<Paragraph> {
        let (Some(before), Some(after)) = (self.outcomes.first(), self.outcomes.get(lane.max(1))) else {
            return Vec::new();
        };
        let workload = &*setup.workload;
        let mut paragraphs = vec![edits::answer(after, before, workload)];
        paragraphs.extend(self.mismatch.map(edits::doubt));
        if workload.edited.as_ref().is_some_and(|history| history.moves_older_blocks) {
            paragraphs.push(Tone::Warning.says(edits::REPACKED));
        }
        let applied: Vec<String> = workload.edits().iter().map(edits::applied).collect();
        paragraphs.push(Tone::Heading.says(applied.join(" + ")));
        for (edit, applied) in setup.choices.edits.iter().zip(workload.edits()).rev() {
            let advice = match edit {
                Edit::Matching(action, _) if workload.evidence.is_trace() => {
                    Some(edits::in_pytorch(*action, applied.allocations))
                }
                Edit::Rows { advice, .. } => advice.clone(),
                Edit::Matching(..) | Edit::EmptyCacheBefore(_) => None,
            };
            let is_new = |advice: &String| paragraphs.iter().all(|earlier| earlier.text != *advice);
            paragraphs.extend(advice.filter(is_new).map(|advice| Tone::Dim.says(advice)));
        }
        paragraphs
    }
}
