//! What fills the card, and what one change to the program would save.
//!
//! Each kind of cause is a check in a file of its own, and a live byte goes to the first in [`CHECKS`] that claims it. They go by
//! lifetimes, shapes and references. Names only support those, since the same mistakes are made in code of any kind.

mod activity;
mod attention_scores;
mod cause;
mod gathered_outputs;
mod gradient_buckets;
mod held_by;
mod kept_graph;
mod kept_traceback;
mod kv_cache;
mod logits;
mod long_batch;
mod moment;
mod optimizer_temporaries;
mod reference_cycle;
mod roles;
mod small_view;
mod stale_variable;
mod state_copy;
mod traceback;
mod unfrozen_model;
mod unsharded_weights;
mod what_changed;

use std::cmp::Reverse;

pub use activity::Activity;
pub use cause::{Cause, CauseGroup, CauseKind, Library, PassPurpose, StaleContent};
pub use held_by::HeldBytes;
pub use logits::LOSS_CHUNKS;
pub use moment::Occasion;
pub use traceback::TracebackCause;
pub use what_changed::PassChange;

use crate::job::Job;
use crate::workload::{Allocations, LiveBytes, Workload};
use cause::Claim;
use moment::JobMoment;

const CHECKS: [fn(&JobMoment) -> Option<Claim>; 18] = [
    reference_cycle::check,
    kept_traceback::check,
    small_view::check,
    kept_graph::check,
    unfrozen_model::check,
    state_copy::check,
    gathered_outputs::check,
    stale_variable::check,
    long_batch::check,
    logits::check,
    attention_scores::check,
    optimizer_temporaries::check,
    gradient_buckets::check,
    unsharded_weights::check,
    kv_cache::check,
    roles::activations,
    roles::optimizer_state,
    roles::weights,
];

/// One moment of a job, in the job's own terms.
#[derive(Clone, Debug, Default)]
pub struct Causes {
    /// The one to act on comes first.
    pub list: Vec<Cause>,
    /// Largest first. `None` if the program was not searched.
    pub held_by: Option<Vec<HeldBytes>>,
    pub activity: Option<Activity>,
    /// How many steps its optimizer had completed.
    pub step: Option<u64>,
    /// Since the last backward pass began, or else since the start.
    pub events_since_backward: usize,
    /// For an OOM, what is different from the passes that got through.
    pub change: Option<PassChange>,
}

impl Causes {
    /// `table` is the workload's, and the moment is that of the request at `step`.
    pub fn at(step: usize, occasion: Occasion, table: &Allocations, job: &Job, workload: &Workload) -> Self {
        if !workload.evidence.is_trace() {
            return Self::default();
        }
        let _span = tracing::debug_span!("causes").entered();
        let mut moment = JobMoment::new(step, occasion, table, job, workload);
        moment.activity = activity::of(&moment);
        let last_backward = job.passes.iter().rfind(|pass| pass.has_backward && pass.forward_end <= step);
        let mut causes = Self {
            events_since_backward: step - last_backward.map_or(0, |pass| pass.forward_end),
            list: Vec::new(),
            held_by: held_by::at(&moment),
            activity: moment.activity,
            step: activity::step(&moment),
            change: what_changed::at(&moment),
        };
        let mut live_bytes = None;
        for check in CHECKS {
            let Some(claim) = check(&moment) else { continue };
            let saves = claim.edits.as_ref().map(|edits| {
                let live = live_bytes.get_or_insert_with(|| LiveBytes::of(table, moment.counted(), moment.failed));
                live.peak().saturating_sub(live.peak_after(table, edits, moment.failed))
            });
            moment.unclaimed.retain(|row| claim.rows.binary_search(row).is_err());
            causes.list.push(Cause::of(claim, saves, &moment));
        }
        causes.list.sort_by_key(|cause| (cause.kind.group(), Reverse(cause.bytes)));
        causes
    }
}

#[cfg(test)]
mod tests;
