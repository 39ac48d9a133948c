//! What leads a verdict: a cause in the program, or the allocator's reason for refusing the last request.

use super::advice::{fit, is_worth_replaying};
use crate::analysis::{
    Activity, Advice, BasicRemedy, Basis, Cause, CauseGroup, CauseKind, Causes, Culprit, Diagnosis, DiagnosisKind,
    EditCure, Library, Remedy, TrialOutcome, UnderLimit, Verdict,
};
use crate::edit::EditAction;
use crate::workload::{LineId, Role};

/// A trace that ends in its first pass shows only a part of what the job needs. With this share of the card, the rest will not fit.
const NEARLY_ALL: f64 = 0.9;

impl Verdict {
    pub fn with_causes(mut self, mut causes: Causes) -> Self {
        if !self.is_about_amount() && self.diagnosis.kind() != DiagnosisKind::Fragmentation {
            causes.list.retain(|cause| cause.kind.group() != CauseGroup::Role);
        }
        if self.oom.fixed_need() > self.oom.allowed() {
            self.put_fixed_roles_first(&mut causes.list);
        }
        // Passes that await one backward pass look like a leak.
        let is_within_a_step = self.growth.as_ref().is_some_and(|growth| growth.steps <= causes.events_since_backward);
        if causes.activity == Some(Activity::Training) && is_within_a_step {
            self.growth = None;
            self.advice.retain(|advice| advice.remedy != Remedy::StopTheGrowth);
        }
        self.causes = Some(causes);
        if !self.awaits_replay() || self.first_cause().is_some_and(|cause| cause.kind.group() != CauseGroup::Role) {
            self.lead_with_first_cause();
        }
        self
    }

    /// If it leads, the headline is about it.
    pub fn leading_cause(&self) -> Option<&Cause> {
        self.first_cause().filter(|_| self.is_led_by_cause)
    }

    /// Whether the figures show that the leading cause's fix cannot be enough. They never show that it is.
    pub fn needs_more_than_its_fix(&self) -> bool {
        let missing = self.oom.later_need().unwrap_or(0).saturating_sub(self.oom.allowed()).max(self.oom.floor());
        // What is still to come may be of that cause too.
        let is_whole =
            |cause: &&Cause| cause.kind.group() != CauseGroup::Role && cause.kind != CauseKind::UnshardedWeights;
        self.leading_cause().filter(is_whole).is_some_and(|cause| cause.bytes < missing)
    }

    /// Of the advice that is a step to take, the surest. To search settings that have just failed comes last.
    pub fn next_step(&self) -> Option<&Advice> {
        let rank = |advice: &Advice| match advice.remedy {
            Remedy::Settings(TrialOutcome::Cure(_)) | Remedy::Fit { .. } | Remedy::DryRun => Some(0),
            Remedy::Edit(_) => Some(1),
            Remedy::Settings(TrialOutcome::NoCure { .. }) => Some(2),
            _ => None,
        };
        self.advice.iter().filter(|advice| rank(advice).is_some()).min_by_key(|advice| rank(advice))
    }

    fn first_cause(&self) -> Option<&Cause> {
        self.causes.as_ref()?.list.first()
    }

    /// No setting outlasts a leak, or makes room for a job that needs all of its card.
    pub fn may_offer_setting(&self) -> bool {
        let has_better_cause = self.leading_cause().is_some_and(|cause| !matches!(cause.kind, CauseKind::KvCache(_)));
        let is_leak = self.growth.is_some() && self.leading_cause().is_none();
        is_worth_replaying(self.diagnosis, &self.oom) && !has_better_cause && !is_leak && !self.needs_all_of_the_card()
    }

    fn needs_all_of_the_card(&self) -> bool {
        let oom = &self.oom;
        let is_in_first_pass = oom.to_come().is_some() && oom.is_recorded && !oom.survived;
        let need = oom.need() as f64;
        oom.job.is_some()
            && (self.is_tight_without_padding() || is_in_first_pass && need >= NEARLY_ALL * oom.allowed() as f64)
    }

    fn is_tight_without_padding(&self) -> bool {
        self.oom.is_tight() && !matches!(self.diagnosis, Diagnosis::Padding { is_heavy: true, .. })
    }

    /// Whether it is for a replay to say that fragmentation is the cause.
    fn awaits_replay(&self) -> bool {
        self.diagnosis.kind() == DiagnosisKind::Fragmentation && self.growth.is_none() && !self.needs_all_of_the_card()
    }

    pub fn add_replay(&mut self, outcome: TrialOutcome) {
        let is_fragmented =
            self.awaits_replay() || matches!(self.diagnosis, Diagnosis::Limit { under_it: UnderLimit::Fragmented, .. });
        if self.is_led_by_cause {
            if let (TrialOutcome::Cure(cure), Some(cache)) =
                (outcome, self.causes.as_mut().and_then(|causes| causes.list.first_mut()))
            {
                cache.kind = CauseKind::KvCache(Some(cure));
                self.lead_with_first_cause();
            }
            return;
        }
        match &outcome {
            TrialOutcome::Cure(cure) => {
                let cause = self.fragmentation(CauseKind::Fragmentation(cure.clone()));
                if let Some(causes) = self.causes.as_mut().filter(|_| is_fragmented) {
                    causes.list.insert(0, cause);
                }
                // `tune` is then the one step to take.
                self.advice.retain(|advice| !matches!(advice.remedy, Remedy::Fit { .. }));
            }
            TrialOutcome::NoCure { .. } if self.awaits_replay() => self.lead_with_first_cause(),
            TrialOutcome::NoCure { .. } | TrialOutcome::CannotTell(_) => {}
        }
        let place = if self.is_led_by_cause { self.advice.len() } else { 0 };
        self.advice.insert(place, Remedy::Settings(outcome).because(Basis::Replay));
    }

    /// The line whose blocks keep the most free memory from the device, where that is why the request failed.
    pub fn fragmenting_line(&self) -> Option<LineId> {
        match &self.culprit {
            Some(Culprit::KeepsMost(holder)) => holder.blame.line(),
            _ => None,
        }
    }

    /// A cause that leads has its own way to hold less, so beside it only the edits that move memory are of interest.
    pub(super) fn edits_to_try(&self) -> &'static [EditAction] {
        // Nor can a pass release what its backward pass needs.
        let is_mostly_activations = self.oom.roles().is_some_and(|roles| roles[Role::Activations] > self.oom.live / 2);
        if self.is_led_by_cause || is_mostly_activations { &EditAction::TO_TRY[..3] } else { &EditAction::TO_TRY }
    }

    pub(super) fn add_edit(&mut self, cure: EditCure) {
        let settings = self.advice.iter().position(|advice| matches!(advice.remedy, Remedy::Settings(_)));
        let place = settings.map_or(self.advice.len(), |settings| settings + 1);
        self.advice.insert(place, Remedy::Edit(Box::new(cure)).because(Basis::Replay));
    }

    fn fragmentation(&self, kind: CauseKind) -> Cause {
        Cause {
            line: self.fragmenting_line(),
            is_estimate: self.oom.is_recorded,
            ..Cause::bare(kind, self.oom.cached_free.saturating_add(self.oom.padding))
        }
    }

    /// If no batch is small enough, less of the activations cannot help.
    fn put_fixed_roles_first(&self, list: &mut Vec<Cause>) {
        let to_come = self.oom.to_come().and_then(|to_come| to_come.state).unwrap_or(0);
        let library = list.first().map_or(Library::PyTorch, |cause| cause.library);
        if to_come > 0 && self.is_about_amount() {
            let known = list.iter().position(|cause| matches!(cause.kind, CauseKind::OptimizerState { .. }));
            let bytes = self.oom.roles().map_or(0, |roles| roles[Role::Optimizer]);
            let kind = CauseKind::OptimizerState { to_come };
            let state =
                known.map_or_else(|| Cause { library, ..Cause::bare(kind.clone(), bytes) }, |index| list.remove(index));
            // What the trace shows of a saving lacks the rest of the state.
            list.push(Cause { kind, saves: None, ..state });
        }
        list.sort_by_key(|cause| {
            let is_activations = matches!(cause.kind, CauseKind::Activations(_));
            (cause.kind.group(), is_activations, std::cmp::Reverse(cause.eventual_bytes()))
        });
    }

    fn lead_with_first_cause(&mut self) {
        let Some(cause) = self.first_cause().filter(|cause| self.is_explained_by(cause)).cloned() else { return };
        let specific =
            self.causes.iter().flat_map(|causes| &causes.list).filter(|cause| cause.kind.group() != CauseGroup::Role);
        // A garbage model is among the weights, and must not be counted as what the job needs.
        let avoidable = specific.map(|cause| cause.bytes).fold(0, u64::saturating_add);
        let allowed = self.oom.allowed();
        self.advice.retain(|advice| match advice.remedy {
            Remedy::NoBatchFits { fixed } => fixed.saturating_sub(avoidable) > allowed,
            Remedy::Basic(BasicRemedy::RaiseLimit { .. }) => true,
            _ => false,
        });
        let has_room_for_a_batch = self.oom.fixed_need() <= allowed;
        let next = if cause.kind.follows_the_batch() && has_room_for_a_batch {
            fit(&self.oom)
        } else {
            Remedy::DryRun.because(Basis::General)
        };
        self.advice.splice(0..0, [Remedy::Fix(Box::new(cause)).because(Basis::General), next]);
        self.is_led_by_cause = true;
    }

    fn is_explained_by(&self, cause: &Cause) -> bool {
        let is_role = cause.kind.group() == CauseGroup::Role;
        let unknown = self.oom.roles().map_or(0, |roles| roles[Role::Unknown]);
        match self.diagnosis {
            // Then the program is not to blame, or not known to be.
            Diagnosis::HeldElsewhere { .. } | Diagnosis::PendingFrees(_) | Diagnosis::Unknown(_) => false,
            Diagnosis::RequestTooLarge { .. } | Diagnosis::Limit { under_it: UnderLimit::RequestTooLarge, .. } => {
                !is_role && cause.bytes >= self.oom.asked
            }
            Diagnosis::Limit { .. } => !is_role,
            _ => !is_role || self.growth.is_none() && cause.eventual_bytes() >= unknown,
        }
    }
}
