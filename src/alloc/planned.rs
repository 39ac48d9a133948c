//! Allocators that decide nothing as they run, since every offset was chosen before the first step.
//!
//! `plan` chooses the offsets itself. `given` takes those of a CSV, and `interpreter` those of TensorFlow Lite.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::fixed_pool::FixedPool;
use super::spec::text_options;
use super::{AllocContext, AllocError, AllocatorInfo, Event, Policy, PolicyFactory, Properties};
use crate::base::{Bytes, FastHash, FastMap, Progress, cores, parse_seconds};
use crate::device::Budget;
use crate::heap::{BinId, BlockId, Heap, NewIds, Span};
use crate::plan::{self, PlanGoal};
use crate::workload::{Allocation, Allocations, Birth, BufferId, Request, Workload};

const GAPS: BinId = BinId::new(0);
/// Someone is waiting at the screen, so this is less than `vramscope plan` takes.
const USUAL_TIME: Duration = Duration::from_secs(2);

pub const PLAN: AllocatorInfo = AllocatorInfo {
    name: "plan",
    source: "the best packing that a search finds, as `vramscope plan` makes it",
    rules: &[
        "It is told every size and lifetime before the first step, as a compiler is, and no running allocator can be.",
        "It searches for offsets with the lowest top, until one is proven the least or `seconds` (2) have passed.",
        "It reserves that much once. A request then goes to its offset with no search.",
        "It takes no account of pools, and waits for other streams at each free.",
    ],
    examples: &["seconds:10"],
    configure: |options| {
        let [seconds] = text_options(options, ["seconds"])?;
        Ok(start(OffsetSource::Search { time: seconds.map_or(Ok(USUAL_TIME), parse_seconds)?, last: Arc::default() }))
    },
    framework: None,
    tunables: None,
};

pub const GIVEN: AllocatorInfo = AllocatorInfo {
    name: "given",
    source: "the `offset` column of a CSV",
    rules: &["Each buffer goes where the file says. One that would overlap another is rejected."],
    examples: &[],
    configure: |options| text_options(options, []).map(|[]| start(OffsetSource::Table)),
    framework: None,
    tunables: None,
};

pub const INTERPRETER: AllocatorInfo = AllocatorInfo {
    name: "interpreter",
    source: "the plan that TensorFlow Lite's interpreter makes for a model",
    rules: &[
        "The inputs go first, and then the other tensors from the largest down.",
        "Each takes the smallest gap that is free for all of its life, or else goes on top.",
        "Kernels' scratch is not in the file, and is left out.",
    ],
    configure: |options| text_options(options, []).map(|[]| start(OffsetSource::Model)),
    ..GIVEN
};

#[derive(Clone)]
enum OffsetSource {
    /// A search that runs out of time can end differently the next time. So all simulators of one SPEC share its last result.
    Search {
        time: Duration,
        last: Arc<Mutex<Option<CachedPlan>>>,
    },
    Table,
    Model,
}

struct CachedPlan {
    /// Of the lifetimes.
    hash: u64,
    offsets: Arc<Offsets>,
}

#[derive(Default)]
struct Offsets {
    by_request: FastMap<(BufferId, Birth), u64>,
    size: u64,
}

fn start(source: OffsetSource) -> PolicyFactory {
    Arc::new(move |ctx, workload| Ok(Box::new(PlannedPolicy::new(ctx, source.offsets(workload)?, &source)?)))
}

impl OffsetSource {
    fn offsets(&self, workload: &Workload) -> Result<Arc<Offsets>, String> {
        let (rows, lifetimes) = Allocations::of(workload).lifetimes(workload);
        let Self::Search { time, last } = self else { return self.read(workload, &rows).map(Arc::new) };
        let hash = FastHash::default().hash_one((&rows, &lifetimes));
        let mut last = last.lock().expect("no holder of the lock panics");
        if let Some(found) = last.as_ref().filter(|found| found.hash == hash) {
            return Ok(found.offsets.clone());
        }
        let goal = PlanGoal { capacity: None, time: *time, threads: cores() };
        let plan = plan::pack(&lifetimes, goal, &Progress::default()).map_err(|error| error.to_string())?;
        let requests = rows.iter().map(|row| (row.buffer, row.born));
        let offsets = Arc::new(Offsets { by_request: requests.zip(plan.offsets).collect(), size: plan.size });
        *last = Some(CachedPlan { hash, offsets: offsets.clone() });
        Ok(offsets)
    }

    fn read(&self, workload: &Workload, rows: &[Allocation]) -> Result<Offsets, String> {
        let wants_model = matches!(self, Self::Model);
        let schedule = workload.evidence.schedule().filter(|schedule| schedule.model.is_some() == wants_model);
        let Some(schedule) = schedule.filter(|schedule| wants_model || schedule.offsets().is_some()) else {
            return Err(if wants_model {
                "it needs a .tflite model"
            } else {
                "it needs a CSV with an offset for each buffer"
            }
            .into());
        };
        let mut offsets = Offsets::default();
        for row in rows {
            let entry = schedule.entries.get(row.buffer.index()).filter(|entry| entry.size == row.size);
            if let Some(offset) = entry.filter(|entry| entry.takes_room()).and_then(|entry| entry.offset) {
                offsets.by_request.insert((row.buffer, row.born), offset);
                offsets.size = offsets.size.max(offset.saturating_add(row.size));
            }
        }
        Ok(offsets)
    }
}

#[derive(Clone)]
struct PlannedPolicy {
    source: OffsetSource,
    offsets: Arc<Offsets>,
    /// The address of offset 0.
    base: u64,
    /// By address.
    live: BTreeMap<u64, BlockId>,
}

fn insert_free(heap: &mut Heap, block: BlockId) {
    heap.insert_free(block, GAPS, heap[block].address);
}

impl PlannedPolicy {
    fn new(ctx: &mut AllocContext, offsets: Arc<Offsets>, source: &OffsetSource) -> Result<Self, String> {
        ctx.heap.add_bin();
        let size = offsets.size;
        if size > ctx.device.free() {
            return Err(format!("it takes {}, and the device gives {}", Bytes(size), Bytes(ctx.device.free())));
        }
        let mut planned = Self { source: source.clone(), offsets, base: 0, live: BTreeMap::new() };
        if size > 0 {
            let (pool, block) = FixedPool::reserve(ctx, FixedPool::size_on(ctx, Some(size))?)?;
            planned.base = pool.base;
            insert_free(&mut ctx.heap, block);
        }
        Ok(planned)
    }
}

impl Policy for PlannedPolicy {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        let size = request.size;
        if request.align == Some(0) {
            return Err(AllocError::AlignmentZero);
        }
        if size == 0 {
            ctx.report(|_| Event::NoBytes);
            return Ok(None);
        }
        let Some(&offset) = self.offsets.by_request.get(&(request.buffer, ctx.now)) else {
            // A search leaves out only a request that the job was refused too, and did without.
            let is_searched = matches!(self.source, OffsetSource::Search { .. });
            return Err(if is_searched {
                AllocError::OutOfMemory { size, wanted: None }
            } else {
                AllocError::NoOffset
            });
        };
        let address = self.base + offset;
        let heap = &ctx.heap;
        let gap = match self.live.range(..address + size).next_back() {
            Some((_, &below)) if heap[below].end() > address => return Err(AllocError::Overlaps { offset }),
            Some((_, &below)) => heap[below].next,
            None => heap.segment_at(self.base).map(|segment| heap[segment].first),
        };
        let gap = gap.expect("the bytes are in the pool, and free");
        let block = Span { offset, size, ..heap.span(gap) };
        ctx.report(|_| Event::Planned { block });
        ctx.report(|heap| Event::Give { block, gap: heap.span(gap) });
        ctx.heap.remove_free(gap);
        let carved = ctx.carve(gap, address, size);
        for rest in carved.leftovers() {
            insert_free(&mut ctx.heap, rest);
        }
        self.live.insert(address, carved.block);
        Ok(Some(carved.block))
    }

    fn free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        self.live.remove(&ctx.heap[block].address);
        let gap = ctx.free_and_merge(block);
        insert_free(&mut ctx.heap, gap);
    }

    fn renumber(&mut self, ids: &NewIds) {
        self.live = ids.in_map(&self.live);
    }

    fn footprint(&self) -> usize {
        2 * self.live.len() * size_of::<(u64, BlockId)>()
    }

    fn bin_name(&self, _bin: BinId) -> String {
        "gaps".into()
    }

    fn properties(&self, _budget: Budget) -> Properties {
        Properties { lists_by_address: true, ..Properties::default() }
    }
}
