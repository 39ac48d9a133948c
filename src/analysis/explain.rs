//! Everything that `explain` finds in one run.

use super::{Growth, Holdings, Oom, growth};
use crate::alloc::ModelCheck;
use crate::base::Progress;
use crate::device::Budget;
use crate::engine::{Error, Machine, Setup, Subject};
use crate::heap::State;
use crate::workload::{Status, Totals, Workload};

/// The blocks that may be walked for the details of OOMs. The last OOM has its details whatever this says.
const DETAIL_BUDGET: usize = 2_000_000;

pub struct Explanation {
    pub subject: Subject,
    pub at_end: Totals,
    pub held_at_end: Holdings,
    pub peak_reserved: u64,
    pub peak_requested: u64,
    /// How many steps come before the peak of requested bytes.
    pub peak_position: usize,
    pub held_at_peak: Holdings,
    pub ooms: Vec<Oom>,
    pub growth: Vec<Growth>,
    /// For a recorded run of PyTorch.
    pub model: Option<ModelCheck>,
    pub repairs: u64,
}

/// For the setup's first lane.
pub fn explain(setup: &Setup, progress: &Progress) -> Result<Explanation, Error> {
    let (workload, subject, budget) = (&*setup.workload, setup.first(), setup.budget);
    progress.begin("Replaying", workload.steps.len() as u64);
    let (explanation, growth) = rayon::join(|| follow(workload, subject, budget, progress), || growth(workload));
    Ok(Explanation { growth, ..explanation? })
}

fn follow(workload: &Workload, subject: &Subject, budget: Budget, progress: &Progress) -> Result<Explanation, Error> {
    let start = Machine::start(workload, subject, budget)?.silent();
    let mut machine = start.clone();
    let (mut ooms, mut walked, mut peak_position) = (Vec::new(), 0, 0);
    while machine.position < workload.steps.len() {
        progress.tick(machine.position)?;
        let peak = machine.peak_requested;
        machine.step(&workload.steps);
        if machine.peak_requested > peak {
            peak_position = machine.position;
        }
        if machine.status() == Status::Oom {
            walked += 64 + machine.heap().block_count();
            ooms.extend(Oom::of(&machine, workload, subject, walked <= DETAIL_BUDGET));
        }
    }
    // Only now is it known where the peak and the last OOM are.
    let state_at = |position: usize| {
        let mut again = start.clone();
        (0..position).for_each(|_| again.step(&workload.steps));
        again
    };
    if let Some(event) = ooms.pop_if(|last| last.detail.is_none()).map(|last| last.event) {
        ooms.extend(Oom::of(&state_at(event + 1), workload, subject, true));
    }
    let heap = machine.heap();
    let replayed = Totals {
        reserved: machine.reserved(),
        allocated: heap.bytes(State::Used),
        requested: heap.requested_bytes(),
        largest_free_block: machine.largest_free(),
    };
    let stated = workload.evidence.stated_totals().filter(|_| *subject == Subject::Recorded);
    Ok(Explanation {
        subject: subject.clone(),
        at_end: stated.unwrap_or(replayed),
        held_at_end: Holdings::of(heap, &workload.stacks),
        peak_reserved: machine.host.device.peak_reserved(),
        peak_requested: machine.peak_requested,
        peak_position,
        held_at_peak: Holdings::of(state_at(peak_position).heap(), &workload.stacks),
        ooms,
        growth: Vec::new(),
        model: machine.model_check(),
        repairs: machine.model_check().map_or(0, |check| check.repairs),
    })
}
