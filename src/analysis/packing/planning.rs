//! The best packing of a workload's lifetimes, and what it is to be set beside.

use std::cmp::Reverse;

use crate::base::{FastSet, Progress};
use crate::engine::EngineError;
use crate::plan::{self, Lifetime, Plan, PlanGoal};
use crate::workload::{Allocations, Schedule, ScheduledBuffer, StackId, Workload};

/// A buffer as a plan lists it.
pub struct PlannedBuffer {
    /// No other has the same.
    pub id: String,
    /// In the file's own time if it has one, and else in positions. It has its offset.
    pub entry: ScheduledBuffer,
    pub stack: StackId,
}

/// The packing that the file came with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExistingPacking {
    Interpreter(u64),
    Given(u64),
    /// The most that a recorded job reserved.
    Recorded(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feasibility {
    Fits,
    /// It is proven that no packing does.
    CannotFit,
    /// The search ended with neither a packing that fits nor a proof.
    Unknown,
}

pub struct PlanResult {
    pub buffers: Vec<PlannedBuffer>,
    pub size: u64,
    pub lower_bound: u64,
    /// It is proven that no packing is smaller.
    pub floor: u64,
    pub is_optimal: bool,
    pub capacity: Option<u64>,
    pub existing: Option<ExistingPacking>,
    /// The indices of the buffers that are live when the most is, the largest first.
    pub at_peak: Vec<usize>,
}

impl PlanResult {
    pub fn feasibility(&self) -> Option<Feasibility> {
        Some(match self.capacity? {
            capacity if self.size <= capacity => Feasibility::Fits,
            capacity if self.floor > capacity => Feasibility::CannotFit,
            _ => Feasibility::Unknown,
        })
    }

    /// The time at which the most is first live.
    pub fn peak_time(&self) -> Option<i128> {
        self.at_peak.iter().map(|&index| self.buffers[index].entry.lower).max()
    }
}

pub fn plan(workload: &Workload, goal: PlanGoal, progress: &Progress) -> Result<PlanResult, EngineError> {
    if workload.evidence.has_gaps() {
        return Err(EngineError::HasGaps);
    }
    if workload.evidence.is_state() || !workload.has_requests() && workload.schedule().is_none() {
        return Err(EngineError::NoLifetimes);
    }
    let (mut buffers, lifetimes) = match workload.schedule() {
        Some(schedule) => (listed(workload, schedule), schedule.lifetimes()),
        None => from_steps(workload),
    };
    let mut found = plan::pack(&lifetimes, goal, progress)?;
    let mut existing =
        workload.evidence.is_trace().then(|| ExistingPacking::Recorded(workload.evidence.peak_reserved()));
    if let Some(offsets) =
        workload.schedule().and_then(Schedule::offsets).filter(|offsets| plan::is_sound(&lifetimes, offsets))
    {
        let size = plan::highest_end(&lifetimes, &offsets);
        existing = Some(if workload.model().is_some() {
            ExistingPacking::Interpreter(size)
        } else {
            ExistingPacking::Given(size)
        });
        // A short search may not get as far as the file has.
        if size < found.size {
            found = Plan { offsets, size, ..found };
        }
    }
    for (buffer, &offset) in buffers.iter_mut().zip(&found.offsets) {
        buffer.entry.offset = Some(offset);
    }
    let peak = plan::peak(&lifetimes).time;
    let is_live =
        |&index: &usize| (lifetimes[index].lower..lifetimes[index].upper).contains(&peak) && lifetimes[index].size > 0;
    let mut at_peak: Vec<usize> = (0..lifetimes.len()).filter(is_live).collect();
    at_peak.sort_by_key(|&index| Reverse(lifetimes[index].size));
    Ok(PlanResult {
        buffers,
        size: found.size,
        lower_bound: found.lower_bound,
        floor: found.floor,
        is_optimal: found.is_optimal(),
        capacity: goal.capacity,
        existing,
        at_peak,
    })
}

fn listed(workload: &Workload, schedule: &Schedule) -> Vec<PlannedBuffer> {
    let id = |index: usize| match &schedule.model {
        Some(model) => model.tensors[index].index.to_string(),
        None => workload.buffers.get(index).unwrap_or_default().into(),
    };
    let entries = schedule.entries.iter().enumerate();
    entries.map(|(index, &entry)| PlannedBuffer { id: id(index), entry, stack: StackId::EMPTY }).collect()
}

fn from_steps(workload: &Workload) -> (Vec<PlannedBuffer>, Vec<Lifetime>) {
    let (rows, lifetimes) = Allocations::of(workload).lifetimes(workload);
    let mut taken = FastSet::default();
    let mut buffers = Vec::new();
    for (row, &Lifetime { lower, upper, size, align }) in rows.iter().zip(&lifetimes) {
        let mut id = workload.buffer_name(row.buffer, row.born);
        // A scenario can use a name again.
        while !taken.insert(id.clone()) {
            id += &format!("@{lower}");
        }
        let entry =
            ScheduledBuffer { lower: lower.into(), upper: upper.into(), size, align: Some(align), offset: None };
        buffers.push(PlannedBuffer { id, entry, stack: row.stack });
    }
    (buffers, lifetimes)
}
