//! Private pools that were gone by the dump, in a file whose events name no pools.
//!
//! All that is left of one is the release of its segments, by a line that does not empty the cache.

use std::collections::BTreeMap;

use super::unused_pool;
use crate::workload::{Action, EventCause, Pool, StackId, Step, TraceEntry, Workload};

/// Where a pool's memory ends, by the address at which it starts.
#[derive(Default)]
struct PoolRanges(BTreeMap<u64, PoolRange>);

struct PoolRange {
    end: u64,
    pool: Pool,
}

impl PoolRanges {
    fn pool_at(&self, address: u64) -> Option<Pool> {
        let (_, claim) = self.0.range(..=address).next_back()?;
        (address < claim.end).then_some(claim.pool)
    }
}

/// The workload with each run of such releases taken as the deletion of a pool, if it has any.
pub fn guess(workload: &Workload) -> Option<Workload> {
    let is_suspect = |entry: &TraceEntry| {
        entry.cause == EventCause::EmptyCache
            && entry.stack != StackId::EMPTY
            && !workload.stacks.calls_empty_cache(entry.stack)
    };
    if workload.evidence.names_pools() || !workload.steps.iter().filter_map(Step::entry).any(is_suspect) {
        return None;
    }
    let mut guess = workload.clone();
    let mut next = unused_pool(workload);
    let mut pools = Vec::new();
    let mut claims = PoolRanges::default();
    let mut deleting = None;
    for step in guess.steps.iter_mut().rev() {
        let Step::Recorded(entry) = step else { continue };
        if is_suspect(entry) {
            let pool = *deleting.get_or_insert(next);
            if pool == next {
                pools.push(pool);
                next = Pool(next.0.checked_add(1)?);
            }
            claims.0.insert(entry.address, PoolRange { end: entry.address + entry.size, pool });
            entry.cause = EventCause::PoolDeleted;
        } else {
            deleting = None;
        }
        if entry.action != Action::Oom
            && let Some(pool) = claims.pool_at(entry.address)
        {
            entry.pool = pool;
        }
        if entry.action.grows() {
            claims.0.remove(&entry.address);
        }
    }
    let recording = guess.evidence.recording_mut()?;
    for segment in &mut recording.start {
        segment.pool = claims.pool_at(segment.address).unwrap_or(segment.pool);
    }
    for pool in pools {
        recording.pools.rules.entry(pool).or_default();
    }
    Some(guess)
}
