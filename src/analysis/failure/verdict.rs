//! All that is decided about one OOM. The text, the JSON and the screen are three views of it.

use super::advice;
use crate::alloc::Spec;
use crate::analysis::{Advice, Blame, Causes, Diagnosis, Growth, GrowthUnit, Holder, Oom, UnderLimit};
use crate::heap::AllocationInfo;
use crate::job::CallSite;
use crate::workload::{LineId, Role, StackId, Step, Workload};

/// How far back a trace is searched for a stack. The search is made for every row of every frame.
const LOOK_BACK: usize = 20_000;

#[derive(Clone, Debug)]
pub struct Verdict {
    pub oom: Oom,
    /// The allocator that failed.
    pub spec: Spec,
    pub diagnosis: Diagnosis,
    /// A line that keeps growing, by enough to matter more than how the last request failed.
    pub growth: Option<Growth>,
    pub culprit: Option<Culprit>,
    pub source: Option<RequestOrigin>,
    /// Whether the request would just fit, but only with nearly perfect packing.
    pub is_tight: bool,
    /// Whether the idle memory is large enough to be part of the cause.
    pub idle_matters: bool,
    pub advice: Vec<Advice>,
    /// They take the table of allocations, so not every OOM has them.
    pub causes: Option<Causes>,
    pub(super) is_led_by_cause: bool,
}

/// Whose blocks are most to blame.
#[derive(Clone, Debug)]
pub enum Culprit {
    HoldsMost(Holder),
    /// The site that holds the most of the largest role.
    Site {
        role: Role,
        site: CallSite,
    },
    /// Its live blocks keep the most free memory from going back to the device.
    KeepsMost(Holder),
    /// For a scenario with no source lines: the buffer beside the largest free block.
    Neighbour {
        segment: u32,
        allocation: AllocationInfo,
    },
}

/// Where the request came from.
#[derive(Clone, Copy, Debug)]
pub enum RequestOrigin {
    Stack {
        line: LineId,
        stack: StackId,
    },
    /// It has no stack, and `record` saw the main thread waiting at this line.
    BackwardPassOf(LineId),
    /// It has no stack, as is usual in a backward pass. This line made the last request that has one.
    ProbablyBackwardAfter(LineId),
}

impl RequestOrigin {
    fn of(oom: &Oom, workload: &Workload) -> Option<Self> {
        if let Some(line) = workload.stacks.blame(oom.stack) {
            return Some(Self::Stack { line, stack: oom.stack });
        }
        if let Some(line) = workload.main_thread_at(oom.event).and_then(|stack| workload.stacks.blame(stack)) {
            return Some(Self::BackwardPassOf(line));
        }
        last_line_before(workload, oom.event).map(Self::ProbablyBackwardAfter)
    }

    /// The line that asked, unless it is only a guess.
    pub fn line(self) -> Option<LineId> {
        match self {
            Self::Stack { line, .. } | Self::BackwardPassOf(line) => Some(line),
            Self::ProbablyBackwardAfter(_) => None,
        }
    }
}

/// In a trace, the line of the last request before `step` that has a stack.
pub fn last_line_before(workload: &Workload, step: usize) -> Option<LineId> {
    let is_typed = workload.steps.get(step).is_some_and(|step| step.entry().is_none());
    if !workload.evidence.is_trace() || is_typed {
        return None;
    }
    let earlier = workload.steps[step.saturating_sub(LOOK_BACK)..step].iter().rev().filter_map(Step::request);
    earlier.filter_map(|request| workload.stacks.blame(request.stack)).next()
}

impl Verdict {
    /// `growth` is that of the whole run, so it belongs only with the last OOM.
    pub fn of(oom: Oom, spec: &Spec, growth: &[Growth], workload: &Workload) -> Self {
        let diagnosis = Diagnosis::of(&oom);
        Self::with_diagnosis(oom, diagnosis, spec, growth, workload)
    }

    /// For a caller that knows more than the moment of the OOM shows.
    pub fn with_diagnosis(oom: Oom, diagnosis: Diagnosis, spec: &Spec, growth: &[Growth], workload: &Workload) -> Self {
        let framework = spec.info.framework.filter(|_| !workload.evidence.is_host_memory());
        let concern = concern(diagnosis);
        let growth =
            growth.first().filter(|growth| concern != Concern::Neither && growth.bytes >= oom.live / 20).cloned();
        Self {
            spec: spec.clone(),
            diagnosis,
            culprit: culprit(&oom, concern, workload),
            source: RequestOrigin::of(&oom, workload),
            is_tight: oom.is_tight() && oom.free() >= oom.request && concern == Concern::Packing,
            // Beside a real shortfall, a few non-releasable MiB are beside the point.
            idle_matters: concern == Concern::Packing
                || !matches!(diagnosis, Diagnosis::MoreToCome { .. })
                    && !oom.is_direct
                    && oom.cached_free + oom.stranded + oom.pending >= oom.request / 4,
            advice: framework
                .map_or_else(Vec::new, |framework| advice::advise(diagnosis, &oom, growth.is_some(), framework)),
            growth,
            oom,
            causes: None,
            is_led_by_cause: false,
        }
    }

    pub fn is_about_amount(&self) -> bool {
        concern(self.diagnosis) == Concern::Amount
    }

    /// Whether it matters more where the live blocks are than how large they are.
    pub fn is_about_packing(&self) -> bool {
        concern(self.diagnosis) == Concern::Packing
    }
}

/// What it is about the live blocks that made the request fail.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Concern {
    Amount,
    Packing,
    /// They are not to blame, or not known to be.
    Neither,
}

fn concern(diagnosis: Diagnosis) -> Concern {
    match diagnosis {
        Diagnosis::Limit { under_it: UnderLimit::Fragmented, .. }
        | Diagnosis::InsidePool { .. }
        | Diagnosis::IdleInPool { .. }
        | Diagnosis::OtherStream { .. }
        | Diagnosis::Fragmentation { .. } => Concern::Packing,
        Diagnosis::Limit { under_it: UnderLimit::Full, .. }
        | Diagnosis::Stranded { .. }
        | Diagnosis::TooMuchLive { .. }
        | Diagnosis::MoreToCome { .. }
        | Diagnosis::Padding { .. }
        | Diagnosis::NoRoomForSegment { unit: GrowthUnit::Segment | GrowthUnit::Pages, .. } => Concern::Amount,
        Diagnosis::Limit { under_it: UnderLimit::RequestTooLarge, .. }
        | Diagnosis::NoRoomForSegment { unit: GrowthUnit::Direct, .. }
        | Diagnosis::RequestTooLarge { .. }
        | Diagnosis::HeldElsewhere { .. }
        | Diagnosis::PendingFrees(_)
        | Diagnosis::Unknown(_) => Concern::Neither,
    }
}

fn culprit(oom: &Oom, concern: Concern, workload: &Workload) -> Option<Culprit> {
    let detail = oom.detail.as_ref()?;
    let has_no_names =
        workload.evidence.is_state() && detail.holdings.holders.iter().all(|holder| holder.blame.line().is_none());
    match concern {
        _ if has_no_names => return None,
        Concern::Neither => return None,
        Concern::Amount if let Some(site) = main_site(oom, workload) => return Some(site),
        Concern::Amount => return detail.holdings.living().first().cloned().map(Culprit::HoldsMost),
        Concern::Packing => {}
    }
    let worst = *detail.holdings.by_non_releasable().first()?;
    // Whole idle segments of a private pool are non-releasable by nothing, and then a few non-releasable bytes are not the cause.
    if detail.holdings.non_releasable() < oom.cached_free / 4 {
        return None;
    }
    if worst.blame == Blame::NoStack
        && !workload.evidence.is_recorded()
        && let (Some(allocation), Some(largest)) = (detail.neighbour, detail.largest.first())
    {
        return Some(Culprit::Neighbour { segment: largest.span.segment, allocation });
    }
    Some(Culprit::KeepsMost(worst.clone()))
}

fn main_site(oom: &Oom, workload: &Workload) -> Option<Culprit> {
    let role = *oom.roles()?.ranked().first().filter(|&&role| role != Role::Unknown)?;
    let site = *oom.detail.as_ref()?.breakdown.sites(Some(role), &workload.stacks).first()?;
    site.line.map(|_| Culprit::Site { role, site })
}
