//! Holds the answer of `fit` to whole dry runs at that value, which see what two short ones cannot, such as an evaluation.

use super::dry_run::{DryRunResult, least_that_passes};
use crate::analysis::{FitResult, SAFETY_PERCENT};
use crate::base::Progress;
use crate::engine::{EngineError, Placer, Setup, SetupChoices};
use crate::workload::RunGrade;

/// Each takes minutes.
const MAX_RUNS: usize = 5;

#[derive(serde::Serialize)]
pub struct ConfirmingRun {
    pub value: u64,
    /// Under the setting that `fit` was asked about.
    pub needs: Option<u64>,
    /// It is unknown if the run's grade is.
    pub fits: Option<bool>,
    pub grade: RunGrade,
}

impl FitResult {
    pub fn is_rough(&self) -> bool {
        !self.doubts.is_empty() || self.confirmations.iter().any(|run| run.fits.is_none())
    }

    /// The whole run at the largest value that was seen to fit.
    pub fn confirmed(&self) -> Option<&ConfirmingRun> {
        self.confirmations.iter().filter(|run| run.fits == Some(true)).max_by_key(|run| run.value)
    }

    /// Those that did not fit, in the order that they were made, and so from the largest value.
    pub fn refutations(&self) -> Vec<&ConfirmingRun> {
        self.confirmations.iter().filter(|run| run.fits == Some(false)).collect()
    }

    /// The short runs' answer comes first. If that does not fit, the next are guessed from what each run needed.
    pub fn next_to_confirm(&self) -> Option<u64> {
        let Some(last) = self.confirmations.last() else {
            return self.results[0].lasting.filter(|_| self.mistake().is_none());
        };
        if last.fits.is_none() || self.confirmations.len() == MAX_RUNS {
            return None;
        }
        let refutations = self.refutations();
        let (over, earlier) = refutations.split_last()?;
        let excess = over.needs?.saturating_sub(self.room.capacity);
        let per_unit = match self.confirmed().or(earlier.last().copied()) {
            Some(other) => over.needs?.abs_diff(other.needs?) / over.value.abs_diff(other.value),
            // What the short runs missed most likely grows with the value too.
            None => self.at_largest.live.growing.saturating_add(excess) / over.value,
        };
        let known_to_fit = self.confirmed().map_or(0, |run| run.value);
        let value = over.value.saturating_sub(excess.div_ceil(per_unit.max(1))).max(known_to_fit + 1);
        (value < over.value).then_some(value)
    }

    /// Once a run has not fitted, the answer is the largest value that has.
    pub fn confirm(&mut self, value: u64, run: &DryRunResult, progress: &Progress) -> Result<(), EngineError> {
        let mut needs = None;
        for device in &run.devices {
            let placers = vec![Placer::Allocator(self.results[0].spec.clone())];
            let setup =
                Setup::on(device.setup.workload.clone(), SetupChoices { placers, ..device.setup.choices.clone() })?;
            needs = needs.max(Some(least_that_passes(&setup, progress)?.unwrap_or(u64::MAX)));
        }
        let grade = run.grade();
        let fits = needs.filter(|_| grade != RunGrade::Unknown).map(|needs| needs <= run.capacity);
        self.confirmations.push(ConfirmingRun { value, needs, fits, grade });
        if !self.refutations().is_empty() {
            // These are from the short runs alone, which have been shown to miss something.
            self.results.truncate(1);
            self.better = None;
            self.doubts.clear();
            let largest = self.confirmed().map(|run| run.value);
            let first = &mut self.results[0];
            (first.largest, first.lasting, first.hole) = (largest, largest, None);
        }
        self.safe = self.safe_by_whole_runs();
        Ok(())
    }

    /// The answer if it has the margin, or else as far below it as the runs' slope says.
    fn safe_by_whole_runs(&self) -> Option<u64> {
        let answer = self.confirmed()?;
        let most = self.room.capacity - self.room.capacity / 100 * SAFETY_PERCENT;
        let per_unit = match self.refutations().last() {
            Some(over) => over.needs?.abs_diff(answer.needs?) / over.value.abs_diff(answer.value).max(1),
            None => self.at_largest.live.growing / answer.value,
        };
        answer
            .value
            .checked_sub(answer.needs?.saturating_sub(most).div_ceil(per_unit.max(1)))
            .filter(|&value| value > 0)
    }
}
