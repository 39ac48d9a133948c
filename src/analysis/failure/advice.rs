//! What to do about an OOM, and on what ground we say so.

use serde::Serialize;

use super::diagnosis::PendingWait;
use crate::alloc::Framework;
use crate::analysis::{Cause, Diagnosis, DiagnosisKind, EditCure, Oom, TrialOutcome, UnderLimit};
use crate::workload::{Backend, StackId};

#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    pub remedy: Remedy,
    pub basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// It was tried on the job's own requests.
    Replay,
    /// It follows from the file's figures.
    Arithmetic,
    /// It often helps with this kind of OOM, and was not tried on this one.
    General,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    HoldLess {
        bytes: u64,
    },
    Basic(BasicRemedy),
    Fix(Box<Cause>),
    /// See what the whole job needs once it is changed.
    DryRun,
    /// The weights, gradients and optimizer state alone come to this, which is too much.
    NoBatchFits {
        fixed: u64,
    },
    /// Find the largest batch that fits, from runs at this value and at twice it, or below the one that failed.
    Fit {
        value: u64,
    },
    /// Look at what the growing line keeps.
    StopTheGrowth,
    WaitForTheStream,
    SyncFirst,
    /// Give memory back before a pool is entered, or when it has served.
    MindThePool,
    UseOneStream,
    FindOutMore,
    /// In that framework's own terms.
    OfFramework(&'static str),
    /// What replays under other settings have shown.
    Settings(TrialOutcome),
    Edit(Box<EditCure>),
}

/// Those that need no heap, and so serve an error message too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BasicRemedy {
    /// It `may_be_crowded` if the card's size is unknown, so that something else may hold the rest.
    ShrinkTheRequest {
        stack: StackId,
        may_be_crowded: bool,
    },
    ListProcesses(Backend),
    FindTheLibrary,
    RaiseLimit {
        call: &'static str,
    },
    LightenTheJob,
    HoldLessOnMps,
    /// To settle this diagnosis.
    Record(DiagnosisKind),
    /// `record` needs PyTorch's own allocator.
    RecordNatively,
    LogTheDump,
    CheckTheHost,
}

impl Remedy {
    pub fn because(self, basis: Basis) -> Advice {
        Advice { remedy: self, basis }
    }
}

/// Whether arithmetic leaves any hope that another setting would have helped.
pub fn is_worth_replaying(diagnosis: Diagnosis, oom: &Oom) -> bool {
    oom.floor() == 0 && !matches!(diagnosis, Diagnosis::RequestTooLarge { .. } | Diagnosis::MoreToCome { .. })
}

/// For an allocator that real jobs use. Whether a setting helps is not among these, since only a replay can say.
pub fn advise(diagnosis: Diagnosis, oom: &Oom, grows: bool, framework: &Framework) -> Vec<Advice> {
    let Some(remedies) = framework.remedies else { return for_any_framework(diagnosis, oom, grows, framework) };
    let own = match diagnosis {
        Diagnosis::Unknown(_) => return vec![Remedy::OfFramework(remedies.for_unknown).because(Basis::General)],
        Diagnosis::Fragmentation { .. } if oom.segments > 1 => Some(remedies.for_scattered_segments),
        Diagnosis::Fragmentation { .. } => Some(remedies.for_fragmentation),
        Diagnosis::TooMuchLive { .. } | Diagnosis::RequestTooLarge { than_card: false } => {
            Some(remedies.for_more_room).filter(|_| oom.is_recorded)
        }
        _ => None,
    };
    let mut advice = for_any_framework(diagnosis, oom, false, framework);
    advice.extend(own.map(|text| Remedy::OfFramework(text).because(Basis::General)));
    advice
}

fn for_any_framework(diagnosis: Diagnosis, oom: &Oom, grows: bool, framework: &Framework) -> Vec<Advice> {
    let lighten = || if grows { vec![Remedy::StopTheGrowth.because(Basis::General)] } else { lighten(oom) };
    let general = |remedy: Remedy| vec![remedy.because(Basis::General)];
    match diagnosis {
        Diagnosis::RequestTooLarge { .. } => {
            let may_be_crowded = oom.card_total.is_none() && oom.is_recorded;
            vec![
                Remedy::Basic(BasicRemedy::ShrinkTheRequest { stack: oom.stack, may_be_crowded })
                    .because(Basis::Arithmetic),
            ]
        }
        Diagnosis::HeldElsewhere { .. } => general(Remedy::Basic(BasicRemedy::ListProcesses(Backend::Cuda))),
        Diagnosis::TooMuchLive { floor } => {
            let bytes = floor.max(oom.later_need().unwrap_or(0).saturating_sub(oom.allowed()));
            [vec![Remedy::HoldLess { bytes }.because(Basis::Arithmetic)], lighten()].concat()
        }
        Diagnosis::MoreToCome { need } => {
            [vec![Remedy::HoldLess { bytes: need - oom.allowed() }.because(Basis::Arithmetic)], lighten()].concat()
        }
        Diagnosis::Limit { under_it: UnderLimit::Fragmented, .. } => Vec::new(),
        Diagnosis::Limit { .. } => vec![
            Remedy::Basic(BasicRemedy::RaiseLimit { call: framework.limit_call.unwrap_or("a setting") })
                .because(Basis::Arithmetic),
        ],
        Diagnosis::PendingFrees(PendingWait::KeepsSegments { .. }) => general(Remedy::SyncFirst),
        Diagnosis::PendingFrees(_) => general(Remedy::WaitForTheStream),
        Diagnosis::InsidePool { .. } | Diagnosis::IdleInPool { .. } => general(Remedy::MindThePool),
        Diagnosis::OtherStream { .. } => general(Remedy::UseOneStream),
        Diagnosis::Unknown(_) => general(Remedy::FindOutMore),
        Diagnosis::Padding { .. } | Diagnosis::NoRoomForSegment { .. } | Diagnosis::Fragmentation { .. } => {
            if oom.is_tight() || grows {
                lighten()
            } else {
                // A setting that gets past this request may still fail further on, which only `fit` can tell.
                Vec::from_iter(oom.phase.and_then(|phase| phase.iteration).map(|_| fit(oom)))
            }
        }
        Diagnosis::Stranded { .. } => Vec::new(),
    }
}

/// Where no cause is known.
fn lighten(oom: &Oom) -> Vec<Advice> {
    let fixed = oom.fixed_need();
    if fixed > oom.allowed() {
        return vec![Remedy::NoBatchFits { fixed }.because(Basis::Arithmetic)];
    }
    let is_in_iteration = oom.phase.is_some_and(|phase| phase.iteration.is_some());
    let general = Remedy::Basic(BasicRemedy::LightenTheJob).because(Basis::General);
    [general].into_iter().chain(is_in_iteration.then(|| fit(oom))).collect()
}

/// A batch of one takes some shortcuts, so it is a trial only where there is little room for more.
pub(super) fn fit(oom: &Oom) -> Advice {
    let value = if oom.fixed_need() > oom.allowed() / 2 { 1 } else { 2 };
    Remedy::Fit { value }.because(Basis::General)
}
