//! One moment of a run, as a job: where in which iteration it is, and what the memory is.

use crate::analysis::{Holdings, Matches};
use crate::engine::Simulator;
use crate::heap::State;
use crate::job::{Job, Phase, RoleBreakdown};
use crate::workload::Workload;
use serde::Serialize;

#[derive(Clone, Debug)]
pub struct MemoryBreakdown {
    /// How many steps come before it.
    pub position: usize,
    pub phase: Option<Phase>,
    pub breakdown: RoleBreakdown,
    pub held: Holdings,
    pub reserved: ReservedBreakdown,
    /// If a query was asked of it.
    pub matches: Option<Matches>,
}

/// What the reserved bytes are. The parts add up to `total`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ReservedBreakdown {
    pub total: u64,
    /// Asked for, and not yet freed.
    pub live: u64,
    /// In live blocks, beyond what was asked for.
    pub padding: u64,
    pub pending: u64,
    pub stranded: u64,
    /// Free, in segments that a live block keeps from the device.
    #[serde(rename = "pinned")]
    pub non_releasable: u64,
    /// Free, and not kept by any block.
    pub cached: u64,
}

impl MemoryBreakdown {
    pub fn of(sim: &Simulator, workload: &Workload, job: &Job) -> Self {
        let breakdown = RoleBreakdown::of(sim.heap(), sim.position, workload, job);
        let held = Holdings::of(sim.heap(), &workload.stacks);
        let total = sim.reserved();
        let live = breakdown.by_role.total();
        let stranded = sim.heap().bytes(State::Stranded);
        let taken =
            held.live().saturating_add(held.pending()).saturating_add(stranded).saturating_add(held.non_releasable());
        let reserved = ReservedBreakdown {
            total,
            live,
            padding: held.live().saturating_sub(live),
            pending: held.pending(),
            stranded,
            non_releasable: held.non_releasable(),
            cached: total.saturating_sub(taken),
        };
        let phase = sim.position.checked_sub(1).and_then(|step| job.phase_at(step));
        Self { position: sim.position, phase, breakdown, held, reserved, matches: None }
    }
}
