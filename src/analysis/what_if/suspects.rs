//! Options of a job that are known to do harm, or nothing, and what a replay without each shows.

use super::replay::replay;
use crate::alloc::SuspectOption;
use crate::analysis::Replay;
use crate::base::{Cancelled, Progress};
use crate::engine::Setup;

pub struct HarmfulOption {
    /// As `key:value`.
    pub option: String,
    pub reason: &'static str,
    /// Set if the run is much the better without it.
    pub harm: Option<Harm>,
}

#[derive(Clone, Copy)]
pub enum Harm {
    Fails,
    Reserves { with: u64, without: u64 },
}

/// For the setup's first lane.
pub fn suspects(setup: &Setup, progress: &Progress) -> Result<Vec<HarmfulOption>, Cancelled> {
    let workload = &*setup.workload;
    let spec = setup.first().spec(workload);
    let Some(tunables) = spec.tunables() else { return Ok(Vec::new()) };
    let has_limit = setup.budget.limit.is_some() || spec.limit_share().is_some();
    let can_replay =
        workload.has_requests() && !workload.evidence.lacks_events() && !workload.evidence.changes_settings();
    let mut found = Vec::new();
    for SuspectOption { key, reason } in (tunables.suspicions)(&spec, has_limit) {
        let Some(option) = spec.option(key) else { continue };
        let mut harm = None;
        if can_replay {
            let with = replay(workload, &spec, setup.budget, progress)?;
            harm = harm_shown(&with, &replay(workload, &spec.without(key), setup.budget, progress)?);
        }
        found.push(HarmfulOption { option: option.into(), reason, harm });
    }
    Ok(found)
}

fn harm_shown(with: &Replay, without: &Replay) -> Option<Harm> {
    if !without.passes() {
        None
    } else if !with.passes() {
        Some(Harm::Fails)
    } else {
        let is_much_more = with.peak_reserved - with.peak_reserved / 5 > without.peak_reserved;
        is_much_more.then_some(Harm::Reserves { with: with.peak_reserved, without: without.peak_reserved })
    }
}
