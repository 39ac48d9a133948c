//! Why an allocator could not get more memory. A file says how much was free, and seldom why that was not enough.

use super::{Simulator, StepFailure};
use crate::alloc::AllocError;
use crate::base::MIB;
use crate::workload::{Action, Workload};

/// Real cards have refused 2 MiB with up to 14 MiB reported free.
const DRIVER_MAY_KEEP: u64 = 20 * MIB;
/// With this much free beyond what was asked for, it was not the driver that refused.
const WIDE_MARGIN: u64 = 64 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// Less was free than was asked for, or the allocator cannot grow.
    Full,
    /// The driver refused, though it reported a little more free than was asked for.
    HeldBack,
    Limit(ProcessLimit),
    /// There is room only because memory has since been released, and a request in this pool is not tried again.
    NotRetried,
    /// There was room, and nothing that we know of accounts for the failure.
    Unexplained,
}

/// A limit on the process. Unless it was noted, a file only bounds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessLimit {
    pub least: u64,
    pub most: u64,
}

impl ProcessLimit {
    pub fn exactly(bytes: u64) -> Self {
        Self { least: bytes, most: bytes }
    }

    pub fn exact(self) -> Option<u64> {
        (self.least == self.most).then_some(self.least)
    }
}

/// A request that has just run out of memory.
#[derive(Clone, Copy, Debug)]
pub struct FailedRequest {
    /// As the allocator rounded it.
    pub size: u64,
    /// What the device was asked for. `None` for an allocator that cannot grow.
    pub wanted: Option<u64>,
    pub device_free: u64,
    pub shortage: Shortage,
}

impl FailedRequest {
    /// If the simulator's last step ran out of memory.
    pub fn of(sim: &Simulator, workload: &Workload) -> Option<Self> {
        let Some(StepFailure::Allocator(AllocError::OutOfMemory { size, wanted })) = sim.failure else {
            return None;
        };
        let Some(asked) = wanted else { return Some(Self { size, wanted, device_free: 0, shortage: Shortage::Full }) };
        let step = sim.last_step(workload)?;
        let recorded = step.entry().filter(|entry| entry.action == Action::Oom && sim.is_following());
        let device_free = recorded.map_or(sim.ctx.device.free(), |entry| entry.device_free());
        let total = sim.reserved().saturating_add(sim.ctx.attempt.segment.unwrap_or(asked));
        let is_in_pool = step.request().is_some_and(|request| request.pool.is_private());
        let is_allowed = sim.properties().limit.is_none_or(|limit| total <= limit);
        let shortage = match device_free.checked_sub(asked) {
            None => Shortage::Full,
            Some(_) if sim.ctx.attempt.has_skipped_retry && is_in_pool && is_allowed => Shortage::NotRetried,
            Some(spare) if recorded.is_some() => as_recorded(sim, workload, total, spare),
            Some(_) => match sim.properties().limit {
                Some(limit) if total > limit => Shortage::Limit(ProcessLimit::exactly(limit)),
                _ if !sim.ctx.device.can_give(asked) => Shortage::HeldBack,
                _ => Shortage::Unexplained,
            },
        };
        Some(Self { size, wanted, device_free, shortage })
    }
}

/// `total` is what would have been reserved, and `spare` what would still have been free.
fn as_recorded(sim: &Simulator, workload: &Workload, total: u64, spare: u64) -> Shortage {
    let process = workload.evidence.process();
    let noted = process.and_then(|process| process.limit);
    if let Some(limit) = noted.filter(|&limit| total > limit) {
        return Shortage::Limit(ProcessLimit::exactly(limit));
    }
    if spare <= DRIVER_MAY_KEEP {
        return Shortage::HeldBack;
    }
    let is_ruled_out = noted.is_some() || process.is_some_and(|process| process.is_unlimited);
    let has_other_cause = sim.properties().caps_requests || sim.ctx.attempt.has_skipped_retry;
    let is_likely = spare >= WIDE_MARGIN && !has_other_cause || sim.spec.limit_share().is_some();
    let limit = ProcessLimit { least: sim.follower().least_limit(&sim.ctx), most: total - 1 };
    if is_likely && !is_ruled_out && limit.least <= limit.most { Shortage::Limit(limit) } else { Shortage::Unexplained }
}
