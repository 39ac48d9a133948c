//! The facts of one failed request: plain figures, with no judgement yet.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::Holdings;
use crate::alloc::{Obstacle, Refusal};
use crate::engine::{Failure, Machine};
use crate::heap::{BlockId, Span, State, Tenant};
use crate::workload::{Action, Circumstance, Pool, Request, StackId, Stream, Workload};

/// How many of the largest idle blocks are listed.
const LISTED: usize = 5;

/// What plain arithmetic says. It often misleads, so reports go by the [`Diagnosis`](super::Diagnosis).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Fragmentation,
    Capacity,
    Limit,
}

#[derive(Clone, Debug)]
pub struct Oom {
    /// The index of the step.
    pub event: usize,
    /// As the allocator rounded it.
    pub request: u64,
    /// What the device was asked for. `None` for an allocator that cannot grow.
    pub wanted: Option<u64>,
    pub device_free: u64,
    pub reserved: u64,
    /// In blocks that are live or pending.
    pub busy: u64,
    pub stranded: u64,
    pub cached_free: u64,
    pub largest_free_block: u64,
    pub free_blocks: usize,
    pub cause: Cause,
    pub limit: Option<u64>,
    /// The size of the card, if the file states it.
    pub card_total: Option<u64>,
    pub stack: StackId,
    pub stream: Stream,
    pub pool: Pool,
    /// Whether the recorded program allocated again.
    pub survived: bool,
    pub maps_pages: bool,
    /// A commit or a stream's scratch goes straight to the device, past whatever is cached.
    pub is_direct: bool,
    /// The free memory of each bin that has any, most first.
    pub bins: Vec<IdleBin>,
    /// This takes a walk of the heap, so not every one of thousands of OOMs has it.
    pub detail: Option<Detail>,
}

#[derive(Clone, Copy, Debug)]
pub struct IdleBin {
    pub bytes: u64,
    pub largest: u64,
    /// Why its largest block was of no use.
    pub obstacle: Obstacle,
}

#[derive(Clone, Debug)]
pub struct Detail {
    pub holdings: Holdings,
    /// All idle bytes, by what stood in the way. Most first.
    pub obstacles: Vec<IdleTotal>,
    /// Largest first.
    pub largest: Vec<IdleBlock>,
    /// A busy block beside the largest idle one.
    pub neighbour: Option<Tenant>,
}

#[derive(Clone, Copy, Debug)]
pub struct IdleTotal {
    pub obstacle: Obstacle,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct IdleBlock {
    pub span: Span,
    pub obstacle: Obstacle,
}

impl Oom {
    /// If the machine's last step ran out of memory. It has no [`Detail`].
    pub fn of(machine: &Machine, workload: &Workload) -> Option<Self> {
        let Some(Failure::Allocator(Refusal::OutOfMemory { size, wanted })) = machine.failure else { return None };
        let step = machine.last_step(workload)?;
        let request = step.request();
        let recorded = step.record().filter(|record| record.action == Action::Oom && machine.is_following());
        let device_free = match (wanted, recorded) {
            (None, _) => 0,
            (_, Some(record)) => record.device_free(),
            (_, None) => machine.host.device.free(),
        };
        let cached_free = machine.cached_free();
        let cause = match wanted {
            Some(wanted) if device_free >= wanted => Cause::Limit,
            _ if cached_free.saturating_add(device_free) >= size => Cause::Fragmentation,
            _ => Cause::Capacity,
        };
        Some(Self {
            event: machine.position - 1,
            request: size,
            wanted,
            device_free,
            reserved: machine.reserved(),
            busy: machine.heap().busy_bytes(),
            stranded: machine.heap().bytes(State::Stranded),
            cached_free,
            largest_free_block: machine.largest_free(),
            free_blocks: machine.free_blocks(),
            cause,
            limit: machine.policy().limit(),
            card_total: workload.evidence.card_total(),
            stack: request.map_or(StackId::EMPTY, |request| request.stack),
            stream: request.map(|request| request.stream).unwrap_or_default(),
            pool: request.map(|request| request.pool).unwrap_or_default(),
            survived: recorded.is_some_and(|record| record.circumstance == Circumstance::Survived),
            maps_pages: machine.policy().maps_pages(),
            is_direct: request.is_none() || machine.policy().plans(),
            bins: idle_bins(machine, request, size),
            detail: None,
        })
    }

    /// The same, with its [`Detail`].
    pub fn in_detail(machine: &Machine, workload: &Workload) -> Option<Self> {
        let oom = Self::of(machine, workload)?;
        let request = workload.steps[oom.event].request();
        Some(Self { detail: Some(detail(machine, workload, request, oom.request)), ..oom })
    }

    /// All that the allocator could have had.
    pub fn attainable(&self) -> u64 {
        self.reserved.saturating_add(self.device_free)
    }

    /// The bytes that no packing could supply.
    pub fn shortfall(&self) -> u64 {
        self.request.saturating_sub(self.cached_free.saturating_add(self.device_free))
    }
}

fn idle_bins(machine: &Machine, request: Option<Request>, size: u64) -> Vec<IdleBin> {
    let heap = machine.heap();
    let mut bins = Vec::new();
    for bin in heap.bins().map(|bin| heap.bin(bin)) {
        if let Some(largest) = bin.largest() {
            let obstacle = obstacle(machine, largest.block, request, size);
            bins.push(IdleBin { bytes: bin.bytes(), largest: largest.size, obstacle });
        }
    }
    bins.sort_by_key(|bin| Reverse(bin.bytes));
    bins
}

fn detail(machine: &Machine, workload: &Workload, request: Option<Request>, size: u64) -> Detail {
    let heap = machine.heap();
    let is_idle = |&block: &BlockId| {
        matches!(heap[block].state, State::Free | State::Pending | State::Stranded) && heap[block].size > 0
    };
    let mut idle: Vec<BlockId> = heap.blocks().filter(is_idle).collect();
    idle.sort_by_key(|&block| Reverse(heap[block].size));

    let mut totals: BTreeMap<Obstacle, u64> = BTreeMap::new();
    let mut largest = Vec::new();
    for &block in &idle {
        let obstacle = obstacle(machine, block, request, size);
        *totals.entry(obstacle).or_default() += heap[block].size;
        if largest.len() < LISTED {
            largest.push(IdleBlock { span: heap.span(block), obstacle });
        }
    }
    let mut obstacles: Vec<_> = totals.into_iter().map(|(obstacle, bytes)| IdleTotal { obstacle, bytes }).collect();
    obstacles.sort_by_key(|total| Reverse(total.bytes));

    let neighbour = idle.first().and_then(|&block| {
        let beside = [heap[block].prev, heap[block].next].into_iter().flatten();
        beside.filter_map(|block| heap[block].tenant).min_by_key(|tenant| tenant.requested)
    });
    Detail { holdings: Holdings::of(heap, &workload.stacks), obstacles, largest, neighbour }
}

fn obstacle(machine: &Machine, id: BlockId, request: Option<Request>, size: u64) -> Obstacle {
    let block = &machine.heap()[id];
    match (block.state, request) {
        (State::Pending, _) => Obstacle::Pending,
        (State::Stranded, _) => Obstacle::Stranded,
        (_, Some(request)) => machine.policy().obstacle(machine.heap(), id, &request, size),
        (_, None) if block.size < size => Obstacle::TooSmall,
        (_, None) => Obstacle::OtherBin,
    }
}
