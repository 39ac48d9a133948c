//! The least capacity with which a setting gets through a run.
//!
//! More memory can hurt, so there may be several boundaries. This finds one: a capacity at which a replay finishes, one step
//! above another at which it fails. It is on the side of the job's own capacity that agrees with how the setting does there.

use std::ops::Range;

use super::probes::{CapacityProbe, CapacityProbes};
use super::trial::SettingsTrial;
use crate::alloc::Spec;
use crate::base::{Cancelled, MIB};
use crate::device::Budget;
use crate::workload::{Capacity, LowerBound};

/// The capacities that are tried are multiples of this, and are counted in such cells.
const GRID: u64 = 2 * MIB;
/// Suggestions can creep a cell at a time, so after this many the search only bisects.
const MAX_SUGGESTIONS: usize = 9;

/// Follows the replays' suggestions where it has any. Otherwise it gallops up from what cannot suffice, and then bisects.
/// `most_unreleasable` is from the replay at the job's own capacity, if that passes.
pub fn least_capacity(
    trial: &SettingsTrial,
    spec: &Spec,
    most_unreleasable: Option<u64>,
    bound: LowerBound,
) -> Result<Option<u64>, Cancelled> {
    let passes = most_unreleasable.is_some();
    let Some(mut fails) = bound.bytes.div_ceil(GRID).checked_sub(1) else { return Ok(Some(0)) };
    let own = trial.budget;
    let known_to_pass = own.available().filter(|_| passes);
    if let Some(available) = own.available().filter(|_| !passes) {
        fails = fails.max(available / GRID);
    }
    let spec = if own.limit.is_some() { spec.without_limit() } else { spec.clone() };
    let probes = CapacityProbes::new(trial.workload, spec.clone(), bound.position);
    let is_limited = own.limit.is_some() && own.limit == own.available();

    let ample = known_to_pass.map_or(u64::MAX, |bytes| bytes.div_ceil(GRID));
    let first = most_unreleasable
        .filter(|_| probes.trusts_unreleasable())
        .map_or(0, |bytes| bytes.div_ceil(GRID).min(ample - 1));
    let suggested = (probes.suggests() && !is_limited).then_some(first.max(fails + 1));
    let mut search = CapacitySearch { trial, spec, probes, is_limited };
    let mut found = search.boundary(fails..ample, suggested)?;
    if let Some(cells) = found
        && let Some(CapacityProbe { passes: false, suggestion }) = search.probes.finish(ample.saturating_mul(GRID))
    {
        found = search.boundary(cells..ample, suggestion.map(|bytes| bytes.div_ceil(GRID).min(ample - 1)))?;
    }
    Ok(found.map(|cells| cells.saturating_mul(GRID).min(known_to_pass.unwrap_or(u64::MAX))))
}

struct CapacitySearch<'a> {
    trial: &'a SettingsTrial<'a>,
    spec: Spec,
    probes: CapacityProbes<'a>,
    /// The job's limit is what would be raised, so that is what is searched.
    is_limited: bool,
}

impl CapacitySearch<'_> {
    /// In cells. The range starts at a capacity that fails, and ends at one that suffices.
    fn boundary(&mut self, between: Range<u64>, mut suggested: Option<u64>) -> Result<Option<u64>, Cancelled> {
        let Range { start: mut fails, end: mut suffices } = between;
        let mut stride = Some((fails / 32).max(1));
        let mut count = 0;
        while suffices > fails + 1 {
            let galloped = stride.map(|stride| fails + stride).filter(|&cells| cells < suffices);
            let suggestion = suggested.filter(|&cells| cells > fails && count < MAX_SUGGESTIONS);
            let cells = suggestion.or(galloped).unwrap_or(fails.midpoint(suffices));
            if cells > Capacity::MAX / GRID {
                return Ok(None);
            }
            let probe = self.probe(cells * GRID, fails * GRID..suffices.saturating_mul(GRID))?;
            if probe.passes {
                suffices = cells;
            } else {
                fails = cells;
            }
            stride = stride
                .filter(|_| !probe.passes && galloped.is_some())
                .map(|stride| stride << u32::from(suggestion.is_none()));
            suggested = probe.suggestion.map(|bytes| bytes.div_ceil(GRID).min(suffices - 1));
            count += 1;
        }
        Ok(Some(suffices))
    }

    fn probe(&mut self, capacity: u64, between: Range<u64>) -> Result<CapacityProbe, Cancelled> {
        self.trial.progress.advance(0)?;
        if self.is_limited {
            let budget = Budget { limit: Some(capacity), ..Budget::of(self.trial.budget.capacity.max(Some(capacity))) };
            return Ok(CapacityProbe { passes: self.trial.replay(&self.spec, budget)?.passes(), suggestion: None });
        }
        let enough = between.end;
        self.probes.narrow_to(between);
        Ok(self.probes.run(capacity, enough))
    }
}

#[cfg(test)]
mod tests {
    use crate::alloc::Spec;
    use crate::analysis::tune;
    use crate::analysis::what_if::replay::replay;
    use crate::base::{MIB, Progress};
    use crate::device::Budget;
    use crate::engine::Setup;
    use crate::fuzz::typed;

    /// The most is live at the start. At the end less is live, but a small buffer keeps a large segment.
    #[test]
    fn a_long_run_that_needs_most_after_its_peak_is_not_cut_short() {
        let lines = "alloc peak 410MiB\nfree peak\nempty_cache\n\
                     Repeat(times: 100000, steps: [Alloc(name: \"a\", size: 512), Free(\"a\")])\n\
                     alloc large 300MiB\nfree large\nalloc pin 12MiB\nalloc larger 390MiB";
        let setup = Setup::as_written(typed("torch", lines));
        let progress = Progress::default();
        let tuning = tune(&setup, &progress).unwrap();
        let passes = |spec: &Spec, capacity| {
            replay(&setup.workload, spec, Budget::of(Some(capacity)), &progress).unwrap().passes()
        };
        for result in &tuning.results {
            let need = result.min_capacity.unwrap();
            assert!(passes(&result.spec, need) && !passes(&result.spec, need - 2 * MIB), "{}", result.spec);
        }
        let plain = tuning.results.iter().find(|result| result.is_baseline).unwrap();
        assert_eq!((tuning.lower_bound, plain.min_capacity), (410 * MIB, Some(690 * MIB)));
    }
}
