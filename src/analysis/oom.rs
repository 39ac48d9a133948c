//! The facts of one failed request.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::Holdings;
use crate::alloc::{Obstacle, Refusal};
use crate::engine::{Failure, Machine, Subject};
use crate::heap::{BlockId, Span, State, Tenant};
use crate::workload::{Action, Circumstance, Request, StackId, Stream, Workload};

/// How many of the largest free blocks are listed.
const LISTED: usize = 5;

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
    pub busy: u64,
    pub cached_free: u64,
    pub largest_free_block: u64,
    pub free_blocks: usize,
    pub cause: Cause,
    pub limit: Option<u64>,
    pub stack: StackId,
    pub stream: Stream,
    /// Whether the recorded program allocated again.
    pub survived: bool,
    pub is_expandable: bool,
    /// A commit or a stream's scratch goes straight to the device, past whatever is cached.
    pub is_direct: bool,
    /// This takes a walk of the heap, so not every one of thousands of OOMs has it.
    pub detail: Option<Detail>,
}

#[derive(Clone, Debug)]
pub struct Detail {
    pub holdings: Holdings,
    /// All idle bytes, by what stood in the way. Most first.
    pub obstacles: Vec<(Obstacle, u64)>,
    pub largest: Vec<(Span, Obstacle)>,
    /// A busy block beside the largest idle one.
    pub neighbour: Option<Tenant>,
}

impl Oom {
    /// If the machine's last step ran out of memory.
    pub fn of(machine: &Machine, workload: &Workload, subject: &Subject, in_detail: bool) -> Option<Self> {
        let Some(Failure::Allocator(Refusal::OutOfMemory { size, wanted })) = machine.failure else { return None };
        let step = machine.last_step(workload)?;
        let record = step.record().filter(|record| record.action == Action::Oom && *subject == Subject::Recorded);
        let device_free =
            wanted.map_or(0, |_| record.map_or(machine.host.device.free(), |record| record.device_free()));
        let (request, cached_free) = (step.request(), machine.cached_free());
        let cause = match wanted {
            Some(wanted) if device_free >= wanted => Cause::Limit,
            _ if cached_free.saturating_add(device_free) >= size => Cause::Fragmentation,
            _ => Cause::Capacity,
        };
        let mut oom = Self {
            event: machine.position - 1,
            request: size,
            wanted,
            device_free,
            reserved: machine.reserved(),
            busy: machine.heap().busy_bytes(),
            cached_free,
            largest_free_block: machine.largest_free(),
            free_blocks: machine.free_blocks(),
            cause,
            limit: machine.policy().limit(),
            stack: request.map_or(StackId::EMPTY, |request| request.stack),
            stream: request.map(|request| request.stream).unwrap_or_default(),
            survived: record.is_some_and(|record| record.circumstance == Circumstance::Survived),
            is_expandable: machine.policy().maps_pages(),
            is_direct: request.is_none() || machine.policy().plans(),
            detail: None,
        };
        oom.detail = in_detail.then(|| detail(machine, workload, request, size));
        Some(oom)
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

fn detail(machine: &Machine, workload: &Workload, request: Option<Request>, size: u64) -> Detail {
    let heap = machine.heap();
    let is_idle = |&block: &BlockId| {
        matches!(heap[block].state, State::Free | State::Pending | State::Stranded) && heap[block].size > 0
    };
    let mut idle: Vec<_> =
        heap.blocks().filter(is_idle).map(|block| (block, obstacle(machine, block, request, size))).collect();
    let mut totals: BTreeMap<Obstacle, u64> = BTreeMap::new();
    for &(block, obstacle) in &idle {
        *totals.entry(obstacle).or_default() += heap[block].size;
    }
    let mut obstacles: Vec<_> = totals.into_iter().collect();
    obstacles.sort_by_key(|&(_, bytes)| Reverse(bytes));
    idle.sort_by_key(|&(block, _)| Reverse(heap[block].size));
    let beside = idle.first().into_iter().flat_map(|&(block, _)| [heap[block].prev, heap[block].next]).flatten();
    Detail {
        holdings: Holdings::of(heap, &workload.stacks),
        obstacles,
        largest: idle.iter().take(LISTED).map(|&(block, obstacle)| (heap.span(block), obstacle)).collect(),
        neighbour: beside.filter_map(|block| heap[block].tenant).min_by_key(|tenant| tenant.requested),
    }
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
