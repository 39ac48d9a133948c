//! What to do about an OOM, and on what ground we say so.

use serde::Serialize;

use super::{Diagnosis, Oom, Outlook, UnderLimit};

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
    /// A smaller batch, checkpointing or lower precision.
    LightenTheJob,
    ShrinkTheRequest,
    FreeTheCard,
    RaiseLimit,
    WaitForTheStream,
    /// Give memory back before a pool is entered, or when it has served.
    MindThePool,
    UseOneStream,
    FindOutMore,
    /// What replays under other settings have shown.
    Settings(Outlook),
}

impl Remedy {
    pub(super) fn because(self, basis: Basis) -> Advice {
        Advice { remedy: self, basis }
    }
}

/// Whether arithmetic leaves any hope that another setting would have helped.
pub fn is_worth_replaying(diagnosis: Diagnosis, oom: &Oom) -> bool {
    oom.floor() == 0 && !matches!(diagnosis, Diagnosis::RequestTooLarge { .. })
}

/// For an allocator that real jobs use. Whether a setting helps is not among these, since only a replay can say.
pub fn advise(diagnosis: Diagnosis, oom: &Oom) -> Vec<Advice> {
    let general = |remedy: Remedy| vec![remedy.because(Basis::General)];
    match diagnosis {
        Diagnosis::RequestTooLarge { .. } => vec![Remedy::ShrinkTheRequest.because(Basis::Arithmetic)],
        Diagnosis::HeldElsewhere { .. } => general(Remedy::FreeTheCard),
        Diagnosis::TooMuchLive { floor } => vec![
            Remedy::HoldLess { bytes: floor }.because(Basis::Arithmetic),
            Remedy::LightenTheJob.because(Basis::General),
        ],
        Diagnosis::Limit { under_it: UnderLimit::Fragmented, .. } => Vec::new(),
        Diagnosis::Limit { .. } => vec![Remedy::RaiseLimit.because(Basis::Arithmetic)],
        Diagnosis::PendingFrees(_) => general(Remedy::WaitForTheStream),
        Diagnosis::InsidePool { .. } | Diagnosis::IdleInPool { .. } => general(Remedy::MindThePool),
        Diagnosis::OtherStream { .. } => general(Remedy::UseOneStream),
        Diagnosis::Unknown(_) => general(Remedy::FindOutMore),
        Diagnosis::Padding { .. } | Diagnosis::NoRoomForSegment { .. } | Diagnosis::Fragmentation { .. } => {
            if oom.is_tight() { general(Remedy::LightenTheJob) } else { Vec::new() }
        }
        Diagnosis::Stranded { .. } => Vec::new(),
    }
}
