//! The one account of what a program asked for, and when it held it. Bounds, plans, roles, saving and edits all read this.
//!
//! Its time is the position: how many steps have been taken. An allocation is **live** until the program frees it. If
//! another stream may still use it, it is then **pending** until the free completes. An allocator that is short of
//! memory can wait for that, so only live bytes bound what it needs.

mod edit;
mod edited;
mod savings;
mod scan;
mod to_scenario;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub use edited::{AppliedEdit, EditHistory, EditedTable};
pub use savings::{LiveBytes, RowEdit};
pub use scan::{AllocationChange, LowerBound, lower_bound, scan};

use super::{Birth, BufferId, Pool, Request, StackId, Step, Stream, Workload};
use crate::plan::Lifetime;

const NEVER: u32 = u32::MAX;
/// What `cudaMalloc` promises, and so what any allocator of GPU memory must keep to.
const GPU_ALIGNMENT: u64 = 256;

/// One row. A trace has hundreds of thousands, so what few readers need stays in the step that made it.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Allocation {
    pub size: u64,
    pub buffer: BufferId,
    pub stream: Stream,
    pub pool: Pool,
    pub stack: StackId,
    pub born: Birth,
    /// The first position at which it is no longer live. A request that failed is live at none.
    freed: u32,
    /// The same, unless it was pending.
    completed: u32,
}

impl Allocation {
    /// The step that asks for it, or 0 if it is older than the trace.
    pub fn start(&self) -> usize {
        self.born.step().unwrap_or(0)
    }

    /// The step that frees it.
    pub fn end(&self) -> Option<usize> {
        (self.freed != NEVER && !self.live().is_empty()).then(|| self.freed as usize - 1)
    }

    pub fn live(&self) -> Range<u32> {
        self.born.position() as u32..self.freed
    }

    /// Whether it has not been freed when this step is taken.
    pub fn reaches(&self, step: usize) -> bool {
        self.freed as usize > step && !self.has_failed()
    }

    pub fn has_failed(&self) -> bool {
        self.live().is_empty() && self.born != Birth::BEFORE_RECORDING
    }

    pub fn is_never_freed(&self) -> bool {
        self.freed == NEVER
    }

    pub fn was_pending(&self) -> bool {
        self.completed != self.freed && !self.has_failed()
    }

    fn request(&self) -> Request {
        Request { stream: self.stream, pool: self.pool, stack: self.stack, ..Request::new(self.buffer, self.size) }
    }
}

#[derive(Clone, Default)]
pub struct Allocations {
    /// By birth. Those older than the trace are in address order.
    pub rows: Vec<Allocation>,
    /// What else a recorded program did, such as `empty_cache`, each with the position after it.
    calls: Vec<(u32, Step)>,
    /// Found when it is first needed, and shared with the edits that change no time.
    events: Arc<OnceLock<Vec<(u32, TableEvent)>>>,
}

/// One thing that the table says of a position. Those of one position happen in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TableEvent {
    Free(usize),
    Call(usize),
    Alloc(usize),
    /// Only for a row that was pending.
    Complete(usize),
}

impl Allocations {
    pub fn of(workload: &Workload) -> Self {
        let mut table = Self { rows: Vec::with_capacity(workload.steps.len() / 2), ..Self::default() };
        scan(workload, |position, change| match change {
            AllocationChange::Alloc(row) => table.rows.push(row),
            AllocationChange::Free(held) => table.rows[held.row as usize].freed = position,
            AllocationChange::Complete(held, at_once) => {
                let row = &mut table.rows[held.row as usize];
                row.completed = if at_once { row.freed } else { position };
            }
            AllocationChange::Call(call) => table.calls.push((position, call)),
        });
        table
    }

    /// The index of the first row that is born at this step or later. Those before step 0 are older than the trace.
    pub fn first_from(&self, step: usize) -> usize {
        self.rows.partition_point(|row| row.born < Birth::at(step))
    }

    /// The index of a buffer's row, among the first `count` steps.
    pub fn row_of(&self, buffer: BufferId, count: usize) -> Option<usize> {
        self.rows[..self.first_from(count)].iter().rposition(|row| row.buffer == buffer)
    }

    /// Where a recording says that a row was.
    pub fn addresses<'a>(&'a self, workload: &'a Workload) -> impl Iterator<Item = Option<u64>> + 'a {
        let older = workload.evidence.starting_heap().iter().flat_map(|segment| &segment.blocks);
        let own = self.rows[self.first_from(0)..].iter().map(|row| workload.steps[row.start()].entry());
        older.map(|block| Some(block.address)).chain(own.map(|entry| Some(entry?.address)))
    }

    /// What a plan must make room for. Of the requests that failed, that is the last, for its one step.
    pub fn lifetimes(&self, workload: &Workload) -> (Vec<Allocation>, Vec<Lifetime>) {
        let usual_align = if workload.evidence.is_recorded() { GPU_ALIGNMENT } else { 1 };
        let last_oom = workload.last_oom().map(Birth::at);
        let planned = self.rows.iter().filter(|row| !row.live().is_empty() || Some(row.born) == last_oom);
        let lifetime = |row: &Allocation| {
            let Range { start: lower, mut end } = row.live();
            // It is copied from, so it cannot share bytes with what replaces it.
            end += u32::from(row.end().is_some_and(|step| matches!(workload.steps[step].own(), Step::Resize(_))));
            let align =
                row.born.step().and_then(|step| workload.steps[step].request()?.align).unwrap_or(usual_align).max(1);
            Lifetime { lower, upper: end.clamp(lower + 1, workload.steps.len() as u32 + 1), size: row.size, align }
        };
        planned.map(|row| (*row, lifetime(row))).collect()
    }

    /// The first position at which the most is live.
    pub fn fullest(&self) -> u32 {
        let (mut live, mut most, mut fullest) = (0u128, 0, 0);
        for &(position, event) in self.events() {
            match event {
                TableEvent::Alloc(index) if !self.rows[index].live().is_empty() => {
                    live += u128::from(self.rows[index].size)
                }
                TableEvent::Free(index) => live -= u128::from(self.rows[index].size),
                TableEvent::Alloc(_) | TableEvent::Complete(_) | TableEvent::Call(_) => {}
            }
            if live > most {
                (most, fullest) = (live, position);
            }
        }
        fullest
    }

    /// All of it, in order of position.
    fn events(&self) -> &[(u32, TableEvent)] {
        self.events.get_or_init(|| self.sorted_events())
    }

    fn sorted_events(&self) -> Vec<(u32, TableEvent)> {
        let mut events = Vec::with_capacity(2 * self.rows.len() + self.calls.len());
        for (index, row) in self.rows.iter().enumerate() {
            events.push((row.live().start, TableEvent::Alloc(index)));
            if row.end().is_some() {
                events.push((row.freed, TableEvent::Free(index)));
            }
            if row.was_pending() && row.completed != NEVER {
                events.push((row.completed, TableEvent::Complete(index)));
            }
        }
        events.extend(self.calls.iter().enumerate().map(|(index, &(position, _))| (position, TableEvent::Call(index))));
        events.sort();
        events
    }
}
