//! When a cache grew although it held enough, and when it was emptied.

use super::Simulator;
use crate::alloc::{Obstacle, ReleaseReason};
use crate::heap::BlockId;
use crate::workload::{EventCause, Request, StackId, Step};

/// The allocator gave its cache back, because the device had refused it more.
#[derive(Clone, Copy, Debug)]
pub struct Flush {
    /// In a recording, that of the first release.
    pub step: usize,
    pub released: u64,
    /// Of the request.
    pub stack: StackId,
}

/// A request took memory from the device, although as much was cached.
#[derive(Clone, Copy, Debug)]
pub struct CacheMiss {
    pub step: usize,
    pub stack: StackId,
    pub requested: u64,
    pub taken: u64,
    pub cached: u64,
    /// The largest free block, and why it did not serve.
    pub largest: u64,
    pub obstacle: Obstacle,
}

/// Both lists are in order.
#[derive(Clone, Default)]
pub struct CacheHistory {
    pub flushes: Vec<Flush>,
    pub misses: Vec<CacheMiss>,
    /// The device's totals after the last step that was seen.
    reserved: u64,
    released: u64,
    /// A recording has an event for each release and each segment, before the request that caused them.
    for_request: Option<DeviceTraffic>,
}

#[derive(Clone, Copy)]
struct DeviceTraffic {
    first_step: usize,
    taken: u64,
    released: u64,
}

impl CacheHistory {
    /// What is known when the run stands where `sim` does. A later one must be seen after each of its steps.
    pub fn up_to(&self, sim: &Simulator) -> Self {
        Self {
            flushes: self.flushes.iter().copied().take_while(|flush| flush.step < sim.position).collect(),
            misses: self.misses.iter().copied().take_while(|miss| miss.step < sim.position).collect(),
            reserved: sim.reserved(),
            released: sim.ctx.device.released(),
            for_request: None,
        }
    }

    #[inline]
    pub fn see(&mut self, sim: &Simulator, steps: &[Step]) {
        if (sim.reserved(), sim.ctx.device.released()) != (self.reserved, self.released) || self.for_request.is_some() {
            self.see_traffic(sim, &steps[sim.position - 1]);
        }
    }

    #[cold]
    fn see_traffic(&mut self, sim: &Simulator, step: &Step) {
        let released = sim.ctx.device.released().wrapping_sub(self.released);
        let taken = (sim.reserved() + released).saturating_sub(self.reserved);
        (self.reserved, self.released) = (sim.reserved(), sim.ctx.device.released());
        let mut traffic =
            self.for_request.take().unwrap_or(DeviceTraffic { first_step: sim.position - 1, taken: 0, released: 0 });
        traffic.taken += taken;
        traffic.released += released;
        if sim.is_following() && step.entry().is_some_and(|entry| entry.cause == EventCause::ForRequest) {
            self.for_request = Some(traffic);
        }
        let Some(request) = step.request() else { return };
        let block = sim.heap().buffer(request.buffer).block.filter(|_| sim.failure.is_none());
        if traffic.released > 0 && is_flush(sim, step) {
            self.flushes.push(Flush { step: traffic.first_step, released: traffic.released, stack: request.stack });
        } else if let Some(block) = block.filter(|_| traffic.taken > 0) {
            self.misses.extend(miss(sim, &request, block, traffic.taken));
        }
    }
}

/// A recording does not say why memory was released. Garbage collection and `max_split_size_mb` leave idle segments behind.
fn is_flush(sim: &Simulator, step: &Step) -> bool {
    let heap = sim.heap();
    let mut idle = heap.idle_segments().iter().map(|&segment| &heap[segment]);
    let is_partial = sim.is_following() && idle.any(|segment| !segment.is_expandable() && !segment.pool.is_private());
    sim.ctx.last_release == Some(ReleaseReason::Retry) && !is_partial && !step.parts().contains(&Step::EmptyCache)
}

fn miss(sim: &Simulator, request: &Request, block: BlockId, taken: u64) -> Option<CacheMiss> {
    let heap = sim.heap();
    let cached = (sim.cached_free() + heap[block].size).checked_sub(taken).filter(|&cached| cached >= request.size)?;
    let is_old = |free: &BlockId| heap[block].next != Some(*free);
    let largest_of_bins =
        heap.bins().filter_map(|bin| heap.bin(bin).largest_first().map(|entry| entry.block).find(is_old));
    let largest = largest_of_bins.max_by_key(|&free| heap[free].size)?;
    let size = sim.policy().rounded(request.size).unwrap_or(request.size);
    let is_too_small = heap[largest].size < size;
    Some(CacheMiss {
        step: sim.position - 1,
        stack: request.stack,
        requested: request.size,
        taken,
        cached,
        largest: heap[largest].size,
        obstacle: if is_too_small {
            Obstacle::TooSmall
        } else {
            sim.policy().obstacle(&sim.ctx, largest, request, size)
        },
    })
}
