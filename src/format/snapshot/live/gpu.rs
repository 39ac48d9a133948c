//! What a live file has said so far of one GPU.

use std::collections::BTreeMap;

use crate::workload::*;

#[derive(Default)]
pub struct LiveGpu {
    pub steps: Vec<Step>,
    pub live: LiveInfo,
    pub census: Option<Census>,
    pub oom_stack: Option<StackId>,
    pub is_grad_off: bool,
    /// By address, the end and the pool of each private segment.
    private: BTreeMap<u64, (u64, Pool)>,
}

impl LiveGpu {
    /// Unless the file `names_pools`, only the event that makes a segment has its pool.
    pub fn add(&mut self, mut entry: TraceEntry, tick: LiveTimestamp, names_pools: bool) {
        if entry.action.grows() {
            self.note_segment(&entry);
        } else if entry.action == Action::Oom {
            self.oom_stack = None;
            self.is_grad_off = false;
        } else if !names_pools
            && let Some((_, &(end, pool))) = self.private.range(..=entry.address).next_back()
            && entry.address < end
        {
            entry.pool = pool;
        }
        if let Some(census) = &mut self.census {
            census.is_partial = true;
            if entry.action.frees() {
                census.tensors.remove(&entry.address);
            }
        }
        self.steps.push(Step::Recorded(entry));
        self.live.ticks.pop_if(|last| last.time == tick.time);
        self.live.ticks.push(LiveTimestamp { position: self.steps.len(), ..tick });
    }

    fn note_segment(&mut self, entry: &TraceEntry) {
        let end = entry.address + entry.size;
        // An address can come back in another pool.
        while let Some((&start, &(old_end, pool))) = self.private.range(..end).next_back()
            && old_end > entry.address
            && pool != entry.pool
        {
            self.private.remove(&start);
        }
        if entry.pool.is_private() {
            self.private.insert(entry.address, (end, entry.pool));
        }
    }

    /// The events from `start` on are made up. There may be none, if the heap came back to what it was.
    pub fn note_gap(&mut self, start: usize, thinned_at: Option<f64>) {
        let end = self.steps.len();
        if end == 0 {
            return;
        }
        let start = self.live.gaps.pop_if(|last| last.end == start).map_or(start, |last| last.start);
        self.live.gaps.push(start..end);
        if thinned_at.is_some() {
            self.live.thinned_at = thinned_at;
            self.live.thinned_until = end;
        }
    }
}
