//! Why the cache grew: the lines whose requests took new segments although as much was cached.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::alloc::Obstacle;
use crate::analysis::Blame;
use crate::engine::{CacheHistory, CacheMiss, Flush};
use crate::workload::Stacks;

#[derive(Clone, Default)]
pub struct CacheFindings {
    pub flushes: Vec<Flush>,
    /// Most bytes first.
    pub growth: Vec<CacheGrowth>,
}

#[derive(Clone)]
pub struct CacheGrowth {
    pub blame: Blame,
    pub segments: usize,
    pub bytes: u64,
    /// Of the misses for the reason that took most bytes, the one that passed over the largest block.
    pub example: CacheMiss,
}

impl CacheFindings {
    pub fn of(history: &CacheHistory, stacks: &Stacks) -> Self {
        let mut by_blame = BTreeMap::<Blame, Vec<&CacheMiss>>::new();
        for miss in &history.misses {
            by_blame.entry(stacks.blame(miss.stack).map_or(Blame::NoStack, Blame::Line)).or_default().push(miss);
        }
        let mut growth: Vec<CacheGrowth> =
            by_blame.into_iter().filter_map(|(blame, misses)| of_line(blame, &misses)).collect();
        growth.sort_by_key(|line| Reverse(line.bytes));
        Self { flushes: history.flushes.clone(), growth }
    }

    pub fn bytes(&self) -> u64 {
        self.growth.iter().map(|line| line.bytes).fold(0, u64::saturating_add)
    }
}

fn of_line(blame: Blame, misses: &[&CacheMiss]) -> Option<CacheGrowth> {
    let mut by_obstacle = BTreeMap::<Obstacle, u64>::new();
    for miss in misses {
        let bytes = by_obstacle.entry(miss.obstacle).or_default();
        *bytes = bytes.saturating_add(miss.taken);
    }
    let (&main, _) = by_obstacle.iter().max_by_key(|&(_, bytes)| bytes)?;
    let example = misses
        .iter()
        .filter(|miss| miss.obstacle == main)
        .min_by_key(|miss| (Reverse(miss.largest), miss.requested))?;
    let bytes = by_obstacle.into_values().fold(0, u64::saturating_add);
    Some(CacheGrowth { blame, segments: misses.len(), bytes, example: **example })
}
