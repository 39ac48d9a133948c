//! Everything that `explain` finds in one run.

use std::rc::Rc;
use std::sync::LazyLock;

use crate::alloc::ModelCheck;
use crate::analysis::what_if::edits::first_cure;
use crate::analysis::what_if::suspects::suspects;
use crate::analysis::what_if::trial::SettingsTrial;
use crate::analysis::{
    CacheFindings, Causes, Forecast, Growth, HarmfulOption, Holdings, Matches, MemoryBreakdown, Occasion, Oom,
    TrialOutcome, Verdict, forecasts, growth,
};
use crate::base::Progress;
use crate::edit::Query;
use crate::engine::{CacheHistory, EngineError, Placer, Setup, Simulator};
use crate::heap::State;
use crate::job::Job;
use crate::workload::{Allocations, Status, Totals};

/// The blocks that may be walked for the details of OOMs. The last OOM has its details whatever this says.
const DETAIL_BUDGET: usize = 2_000_000;
/// The rows of the table that may be gone through for the causes of OOMs before the last.
const CAUSE_BUDGET: usize = 300_000;
const STEPS_BETWEEN_COPIES: usize = 1 << 15;

pub struct Explanation {
    pub placer: Placer,
    pub at_end: Totals,
    pub held_at_end: Holdings,
    pub peak: Peak,
    pub peak_causes: Causes,
    /// One for each OOM, in step order.
    pub verdicts: Vec<Verdict>,
    pub growth: Vec<Growth>,
    pub cache: CacheFindings,
    pub forecasts: Vec<Forecast>,
    pub job: Job,
    pub suspects: Vec<HarmfulOption>,
    /// For a trace that is followed as it was recorded.
    pub model: Option<ModelCheck>,
}

pub struct Peak {
    pub reserved: u64,
    pub requested: u64,
    /// Where the most is requested.
    pub moment: MemoryBreakdown,
}

/// What one pass over the steps finds.
struct ExplainedRun {
    end: Simulator,
    peak: Peak,
    ooms: Vec<Oom>,
    cache: CacheHistory,
}

/// For the setup's first lane.
pub fn explain(setup: &Setup, progress: &Progress) -> Result<Explanation, EngineError> {
    let workload = &*setup.workload;
    let _span = tracing::info_span!("explain", placer = %setup.first()).entered();
    progress.begin("Replaying", workload.steps.len() as u64);
    // The pass needs the job only at an OOM and at its end, so the two are worked out side by side.
    let job = LazyLock::new(|| Job::of(workload));
    let (pass, growth) = rayon::join(|| run(setup, &|| &job, progress), || growth(workload, &job));
    let ExplainedRun { end, peak, ooms, cache } = pass?;
    let table = if workload.evidence.is_trace() { Allocations::of(workload) } else { Allocations::default() };
    let causes_at = |step: usize, occasion| Causes::at(step, occasion, &table, &job, workload);

    let spec = setup.first().spec(workload);
    let count = ooms.len();
    let verdict = |(index, oom): (usize, Oom)| {
        let later = count - 1 - index;
        let has_causes =
            oom.detail.is_some() && later * (table.rows.len() + 1000) <= CAUSE_BUDGET && workload.evidence.is_trace();
        let causes = has_causes.then(|| causes_at(oom.event, Occasion::Oom));
        let verdict = Verdict::of(oom, &spec, if later == 0 { &growth } else { &[] }, workload);
        if let Some(causes) = causes { verdict.with_causes(causes) } else { verdict }
    };
    let (mut verdicts, peak_causes) = rayon::join(
        || Vec::from_iter(ooms.into_iter().enumerate().map(verdict)),
        || peak.moment.position.checked_sub(1).map(|step| causes_at(step, Occasion::Peak)).unwrap_or_default(),
    );
    drop(table);
    if let Some(last) = verdicts.last_mut()
        && spec.tunables().is_some()
        && !(workload.evidence.is_state() && workload.last_oom().is_some())
        && last.may_offer_setting()
        && let Ok(replayed) = setup.without_gaps()
        && (!workload.evidence.has_gaps() || replayed.workload.last_oom().is_some())
    {
        let outcome = SettingsTrial::new(&replayed, progress)?.outcome()?;
        let can_tell = !matches!(outcome, TrialOutcome::CannotTell(_));
        last.add_replay(outcome);
        if let Some(line) = last.fragmenting_line().filter(|_| can_tell)
            && let query = Query::of_blame(line, &workload.stacks)
            && let Some(cure) = first_cure(&replayed, &query, last.edits_to_try(), progress)?
        {
            last.add_edit(cure);
        }
    }
    let replayed = Totals {
        reserved: end.reserved(),
        allocated: end.heap().bytes(State::Used),
        requested: end.heap().requested_bytes(),
        largest_free_block: end.largest_free(),
    };
    Ok(Explanation {
        placer: setup.first().clone(),
        at_end: workload.stated_totals().filter(|_| end.is_following()).unwrap_or(replayed),
        held_at_end: Holdings::of(end.heap(), &workload.stacks),
        peak,
        peak_causes,
        verdicts,
        forecasts: forecasts(setup, &growth, progress)?,
        growth,
        cache: CacheFindings::of(&cache, &workload.stacks),
        job: job.clone(),
        suspects: suspects(setup, progress)?,
        model: end.model_check(),
    })
}

/// Every OOM of the setup's first lane. The last has its details.
pub fn ooms(setup: &Setup, progress: &Progress) -> Result<Vec<Oom>, EngineError> {
    let unknown = Job::default();
    Ok(run(setup, &|| &unknown, progress)?.ooms)
}

/// Of the setup's first lane.
pub fn peak(setup: &Setup, job: &Job, progress: &Progress) -> Result<Peak, EngineError> {
    Ok(run(setup, &|| job, progress)?.peak)
}

/// After this many steps of the setup's first lane.
pub fn moment_at(
    setup: &Setup,
    job: &Job,
    position: usize,
    query: Option<&Query>,
) -> Result<MemoryBreakdown, EngineError> {
    let mut sim = setup.start(setup.first())?.silent();
    sim.run_to(&setup.workload.steps, position);
    let matches = query.map(|query| Matches::of_query(query, &sim, &setup.workload, job));
    Ok(MemoryBreakdown { matches, ..MemoryBreakdown::of(&sim, &setup.workload, job) })
}

fn run<'a>(setup: &Setup, job: &dyn Fn() -> &'a Job, progress: &Progress) -> Result<ExplainedRun, EngineError> {
    let workload = &*setup.workload;
    let start = setup.start(setup.first())?.silent();
    let mut sim = start.clone();
    let mut ooms = Vec::new();
    let mut cache = CacheHistory::default().up_to(&sim);
    let mut walked = 0;
    let mut peak_position = 0;
    // The peak is known only at the end, and is then replayed from the copy before it.
    let mut latest_copy = Rc::new(start.clone());
    let mut before_peak = latest_copy.clone();
    while sim.position < workload.steps.len() {
        progress.tick(sim.position)?;
        let peak = sim.peak_requested;
        sim.step(&workload.steps);
        cache.see(&sim, &workload.steps);
        if sim.peak_requested > peak {
            peak_position = sim.position;
            before_peak = latest_copy.clone();
        }
        if sim.position % STEPS_BETWEEN_COPIES == 0 && sim.heap().block_count() < STEPS_BETWEEN_COPIES {
            latest_copy = Rc::new(sim.clone());
        }
        if sim.status() == Status::Oom {
            walked += 64 + sim.heap().block_count();
            if walked <= DETAIL_BUDGET {
                ooms.extend(Oom::in_detail(&sim, workload, job()));
            } else {
                ooms.extend(Oom::of(&sim, workload).map(|oom| Oom { phase: job().phase_at(oom.event), ..oom }));
            }
        }
    }

    sim.ensure_not_stopped()?;

    // Only now is it known where the peak and the last OOM are.
    let state_at = |position: usize| {
        let mut again = if before_peak.position <= position { &*before_peak } else { &start }.clone();
        again.run_to(&workload.steps, position);
        again
    };
    if let Some(last) = ooms.pop_if(|last| last.detail.is_none()) {
        ooms.extend(Oom::in_detail(&state_at(last.event + 1), workload, job()));
    }
    let peak = Peak {
        reserved: sim.ctx.device.peak_reserved(),
        requested: sim.peak_requested,
        moment: MemoryBreakdown::of(&state_at(peak_position), workload, job()),
    };
    Ok(ExplainedRun { end: sim, peak, ooms, cache })
}
