//! The facts of one failed request: plain figures, with no judgement yet.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::alloc::{Merging, Obstacle};
use crate::analysis::Holdings;
use crate::engine::{FailedRequest, Shortage, Simulator};
use crate::heap::{AllocationInfo, BlockId, Heap, Span, State};
use crate::job::{ByRole, Job, Phase, PhaseKind, RoleBreakdown, StillToCome};
use crate::workload::{Action, EventCause, Pool, Request, Role, StackId, Stream, Workload};

/// How many of the largest idle blocks are listed.
const LISTED: usize = 5;

/// What plain arithmetic says. It often misleads, so reports go by the [`Diagnosis`](crate::analysis::Diagnosis).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ArithmeticCause {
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
    /// What the program asked for. If a recording states only the rounded size, the least that it can have been.
    pub asked: u64,
    /// What the device was asked for. `None` for an allocator that cannot grow.
    pub wanted: Option<u64>,
    pub device_free: u64,
    pub shortage: Shortage,
    pub reserved: u64,
    /// In blocks that the program still has.
    pub live: u64,
    /// In blocks that it has freed, and that wait for another stream.
    pub pending: u64,
    /// In segments with nothing live, which cannot be released until their frees are finished.
    pub unfinished: u64,
    /// In blocks of either kind, and beyond what was asked for.
    pub padding: u64,
    pub stranded: u64,
    pub cached_free: u64,
    pub largest_free_block: u64,
    pub free_blocks: usize,
    pub segments: usize,
    /// Whether a real program met it, and not a replay.
    pub is_recorded: bool,
    pub cause: ArithmeticCause,
    /// The limit on the process, if it is known exactly.
    pub limit: Option<u64>,
    /// The size of the card, if the file states it and the run is on that card.
    pub card_total: Option<u64>,
    pub stack: StackId,
    pub stream: Stream,
    pub pool: Pool,
    pub pool_clue: PoolClue,
    /// Whether the recorded program allocated again.
    pub survived: bool,
    pub maps_pages: bool,
    /// A commit or a stream's scratch goes straight to the device, past whatever is cached.
    pub is_direct: bool,
    /// The free memory of each bin that has any, most first.
    pub bins: Vec<IdleBin>,
    /// This takes a walk of the heap, so not every one of thousands of OOMs has it.
    pub detail: Option<OomDetail>,
    pub phase: Option<Phase>,
    /// For an OOM in the details of a recognised job.
    pub job: Option<JobDetail>,
}

#[derive(Clone, Debug)]
pub struct JobDetail {
    pub to_come: Option<StillToCome>,
}

/// How the pool of a request is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolClue {
    Stated,
    /// Memory of the default pool that would have served went unused.
    Inferred,
    /// It is taken as the default pool, and may as well have been this one.
    MayBe(Pool),
}

#[derive(Clone, Copy, Debug)]
pub struct IdleBin {
    pub bytes: u64,
    pub largest: u64,
    /// Why its largest block was of no use.
    pub obstacle: Obstacle,
}

#[derive(Clone, Debug)]
pub struct OomDetail {
    pub holdings: Holdings,
    pub breakdown: RoleBreakdown,
    /// All idle bytes, by what stood in the way. Most first.
    pub obstacles: Vec<IdleTotal>,
    /// Largest first.
    pub largest: Vec<IdleBlock>,
    /// A busy block beside the largest idle one.
    pub neighbour: Option<AllocationInfo>,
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
    /// What is live and what was asked for, with no padding.
    pub fn need(&self) -> u64 {
        self.live.saturating_sub(self.padding).saturating_add(self.asked)
    }

    /// If the simulator's last step ran out of memory. It has no [`OomDetail`].
    pub fn of(sim: &Simulator, workload: &Workload) -> Option<Self> {
        let FailedRequest { size, wanted, device_free, shortage } = FailedRequest::of(sim, workload)?;
        let event = sim.position - 1;
        let step = sim.last_step(workload)?;
        let request = sim.last_request(workload);
        let recorded = step.entry().filter(|entry| entry.action == Action::Oom);
        let cached_free = sim.cached_free();
        let cause = match shortage {
            Shortage::Limit(_) => ArithmeticCause::Limit,
            _ if cached_free.saturating_add(device_free) >= size => ArithmeticCause::Fragmentation,
            _ => ArithmeticCause::Capacity,
        };
        let asked = match (recorded, request) {
            (Some(_), _) if sim.is_following() => sim.follower().least_request(size),
            // What it has already stays where it is.
            (_, Some(request))
                if let Some(tables) = sim.page_tables()
                    && let Some(table) = tables.table(request.buffer) =>
            {
                // A shared last page is copied, so that part is asked for again.
                let is_shared = table.pages.last().is_some_and(|&page| tables.holders(page) > 1);
                let copied = if is_shared { table.request.size % tables.page_size() } else { 0 };
                request.size - table.request.size + copied
            }
            (_, Some(request)) if !sim.properties().plans => request.size,
            _ => size,
        };
        let limit = match workload.evidence.process() {
            Some(process) if sim.is_following() => process.limit,
            _ => sim.properties().limit,
        };
        let pool = request.map(|request| request.pool).unwrap_or_default();
        let pool_clue = match workload.pool_in_doubt() {
            Some(other) if workload.last_oom() == Some(event) => PoolClue::MayBe(other),
            _ if pool.is_private() && recorded.is_some() && !workload.evidence.names_pools() => PoolClue::Inferred,
            _ => PoolClue::Stated,
        };
        let pending = sim.heap().bytes(State::Pending);
        Some(Self {
            event,
            request: size,
            asked,
            wanted,
            device_free,
            shortage,
            reserved: sim.reserved(),
            live: sim.heap().busy_bytes() - pending,
            pending,
            unfinished: if sim.properties().orders_frees { idle_bytes(sim.heap()) } else { 0 },
            padding: sim.internal_waste(),
            stranded: sim.heap().bytes(State::Stranded),
            cached_free,
            largest_free_block: sim.largest_free(),
            free_blocks: sim.free_blocks(),
            segments: sim.heap().segments().len(),
            is_recorded: recorded.is_some() && sim.is_following(),
            cause,
            limit,
            card_total: sim.ctx.device.budget().card.and(workload.evidence.card_total()),
            stack: request.map_or(StackId::EMPTY, |request| request.stack),
            stream: request.map(|request| request.stream).unwrap_or_default(),
            pool,
            pool_clue,
            survived: sim.is_following() && recorded.is_some_and(|entry| entry.cause == EventCause::Survived),
            maps_pages: sim.properties().maps_pages,
            is_direct: request.is_none() || sim.properties().plans,
            bins: idle_bins(sim, request, size),
            detail: None,
            phase: None,
            job: None,
        })
    }

    /// The same, with its [`OomDetail`].
    pub fn in_detail(sim: &Simulator, workload: &Workload, job: &Job) -> Option<Self> {
        let oom = Self::of(sim, workload)?;
        let request = sim.last_request(workload);
        let detail = detail(sim, workload, job, request, oom.request);
        let of_job =
            job.is_known.then(|| JobDetail { to_come: StillToCome::at(oom.event, &detail.breakdown, job, workload) });
        Some(Self { detail: Some(detail), phase: job.phase_at(oom.event), job: of_job, ..oom })
    }

    pub fn to_come(&self) -> Option<&StillToCome> {
        self.job.as_ref()?.to_come.as_ref()
    }

    /// What is live by role, if any role is known.
    pub fn roles(&self) -> Option<&ByRole> {
        self.job.as_ref().and(self.detail.as_ref()).map(|detail| &detail.breakdown.by_role)
    }

    /// What the job holds whatever its batch: weights, gradients and optimizer state, with those still to come.
    pub fn fixed_need(&self) -> u64 {
        let live = self.roles().map_or(0, |live| live[Role::Weights] + live[Role::Gradients] + live[Role::Optimizer]);
        self.to_come()
            .map_or(live, |to_come| live.saturating_add(to_come.gradients).saturating_add(to_come.state.unwrap_or(0)))
    }

    /// The least that the job needs further on. Its next iteration comes here again, with the optimizer's state.
    pub fn later_need(&self) -> Option<u64> {
        let here = self.need();
        // A request for the state itself is counted once.
        let is_stepping = self.phase.is_some_and(|phase| phase.kind == PhaseKind::Optimizer);
        let again =
            if is_stepping { here - self.asked } else { here }.saturating_add(self.to_come()?.state.unwrap_or(0));
        Some(again.max(self.fixed_need()))
    }

    /// All that the allocator could have had.
    pub fn attainable(&self) -> u64 {
        self.reserved.saturating_add(self.device_free)
    }

    /// The same, or the limit if that is what stood in the way.
    pub fn allowed(&self) -> u64 {
        match self.shortage {
            Shortage::Limit(limit) => self.attainable().min(limit.most),
            Shortage::Full | Shortage::HeldBack | Shortage::NotRetried | Shortage::Unexplained => self.attainable(),
        }
    }

    /// Free in the cache or on the device, and within any limit.
    pub fn free(&self) -> u64 {
        self.cached_free.saturating_add(self.allowed().saturating_sub(self.reserved))
    }

    /// What is missing even if every free byte is counted. The blocks keep the sizes that they have.
    pub fn shortfall(&self) -> u64 {
        self.request.saturating_sub(self.cached_free.saturating_add(self.device_free))
    }

    /// Into how many the request must be cut, for one to fit beside what is live.
    pub fn pieces_that_fit(&self) -> Option<u64> {
        let room = self.allowed().saturating_sub(self.live);
        (room > self.allowed() / 10).then(|| self.asked.div_ceil(room))
    }

    /// Whether the request would fit only with nearly perfect packing.
    pub fn is_tight(&self) -> bool {
        self.live.saturating_add(self.request) as f64 >= 0.98 * self.allowed() as f64
    }

    /// What is missing under any setting: with no padding, no rounding and nothing pending.
    pub fn floor(&self) -> u64 {
        self.need().saturating_sub(self.allowed())
    }
}

fn idle_bytes(heap: &Heap) -> u64 {
    heap.idle_segments().iter().map(|&segment| heap[segment].size).sum()
}

fn idle_bins(sim: &Simulator, request: Option<Request>, size: u64) -> Vec<IdleBin> {
    let heap = sim.heap();
    let mut bins = Vec::new();
    for bin in heap.bins().map(|bin| heap.bin(bin)) {
        if let Some(largest) = bin.largest() {
            let obstacle = obstacle(sim, largest.block, request, size);
            bins.push(IdleBin { bytes: bin.bytes(), largest: largest.size, obstacle });
        }
    }
    bins.sort_by_key(|bin| Reverse(bin.bytes));
    bins
}

fn detail(sim: &Simulator, workload: &Workload, job: &Job, request: Option<Request>, size: u64) -> OomDetail {
    let heap = sim.heap();
    let is_idle = |&block: &BlockId| {
        matches!(heap[block].state, State::Free | State::Pending | State::Stranded) && heap[block].size > 0
    };
    let mut idle: Vec<BlockId> = heap.blocks().filter(is_idle).collect();
    idle.sort_by_key(|&block| Reverse(heap[block].size));

    let mut totals: BTreeMap<Obstacle, u64> = BTreeMap::new();
    let mut largest = Vec::new();
    for &block in &idle {
        let obstacle = obstacle(sim, block, request, size);
        *totals.entry(obstacle).or_default() += heap[block].size;
        if largest.len() < LISTED {
            largest.push(IdleBlock { span: heap.span(block), obstacle });
        }
    }
    let mut obstacles: Vec<_> = totals.into_iter().map(|(obstacle, bytes)| IdleTotal { obstacle, bytes }).collect();
    obstacles.sort_by_key(|total| Reverse(total.bytes));

    // For any other, a live neighbour may not be what keeps a block small.
    let merges_freely = sim.properties().merging == Merging::Neighbours;
    let neighbour = idle.first().filter(|_| merges_freely).and_then(|&block| {
        let beside = [heap[block].prev, heap[block].next].into_iter().flatten();
        beside.filter_map(|block| heap[block].allocation).min_by_key(|allocation| allocation.requested)
    });
    let breakdown = RoleBreakdown::of(sim.heap(), sim.position, workload, job);
    OomDetail { holdings: Holdings::of(heap, &workload.stacks), breakdown, obstacles, largest, neighbour }
}

fn obstacle(sim: &Simulator, id: BlockId, request: Option<Request>, size: u64) -> Obstacle {
    let block = &sim.heap()[id];
    match (block.state, request) {
        (State::Pending, _) => Obstacle::Pending,
        (State::Stranded, _) => Obstacle::Stranded,
        (_, Some(request)) => sim.policy().obstacle(&sim.ctx, id, &request, size),
        (_, None) if block.size < size => Obstacle::TooSmall,
        (_, None) => Obstacle::OtherBin,
    }
}
