//! The least capacity with which a setting gets through a run.
//!
//! More memory can hurt, so there may be several boundaries. This finds one: a capacity at which a replay finishes, one step
//! above another at which it fails. It is on the side of the job's own capacity that agrees with how the setting does there.

use super::lifetimes::Need;
use super::probes::{Probe, Probes};
use super::trial::Trial;
use crate::alloc::Spec;
use crate::base::{Cancelled, MIB};
use crate::device::Budget;
use crate::workload::Capacity;

/// The capacities that are tried are multiples of this, and are counted in such cells.
const GRID: u64 = 2 * MIB;
/// Suggestions can creep a cell at a time, so after this many the search only bisects.
const MOST_SUGGESTIONS: usize = 9;

/// Follows the replays' suggestions where it has any. Otherwise it gallops up from what cannot suffice, and then bisects.
/// `most_pinned` is from the replay at the job's own capacity, if that passes.
pub fn least_capacity(
    trial: &Trial,
    spec: &Spec,
    most_pinned: Option<u64>,
    need: Need,
) -> Result<Option<u64>, Cancelled> {
    let passes = most_pinned.is_some();
    let Some(mut fails) = need.bytes.div_ceil(GRID).checked_sub(1) else { return Ok(Some(0)) };
    let own = trial.budget;
    let known_to_pass = own.available().filter(|_| passes);
    if let Some(available) = own.available().filter(|_| !passes) {
        fails = fails.max(available / GRID);
    }
    let spec = if own.limit.is_some() { spec.without_limit() } else { spec.clone() };
    let mut probes = Probes::new(trial.workload, spec.clone(), need.position);
    let is_limited = own.limit.is_some() && own.limit == own.available();

    let mut suffices = known_to_pass.map_or(u64::MAX, |bytes| bytes.div_ceil(GRID));
    let mut stride = Some((fails / 32).max(1));
    let first = most_pinned.filter(|_| probes.trusts_pins()).map_or(0, |bytes| bytes.div_ceil(GRID).min(suffices - 1));
    let mut suggested = (probes.suggests() && !is_limited).then_some(first.max(fails + 1));
    let mut count = 0;
    while suffices > fails + 1 {
        let galloped = stride.map(|stride| fails + stride).filter(|&cells| cells < suffices);
        let suggestion = suggested.filter(|&cells| cells > fails && count < MOST_SUGGESTIONS);
        let cells = suggestion.or(galloped).unwrap_or(fails.midpoint(suffices));
        if cells > Capacity::MOST / GRID {
            return Ok(None);
        }
        trial.progress.advance(0)?;
        let enough = suffices.saturating_mul(GRID);
        probes.narrow_to(fails * GRID..enough);
        let probe = if is_limited {
            // The job's limit is what would be raised, so that is what is searched.
            let budget = Budget { limit: Some(cells * GRID), ..Budget::of(own.capacity.max(Some(cells * GRID))) };
            Probe { passes: trial.replay(&spec, budget)?.passes(), suggestion: None }
        } else {
            probes.run(cells * GRID, enough)
        };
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
    Ok(Some(suffices.saturating_mul(GRID).min(known_to_pass.unwrap_or(u64::MAX))))
}
