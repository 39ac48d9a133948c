//! What to do about an OOM, and on what ground we say so.

use serde::Serialize;

use super::Diagnosis;

#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    pub remedy: Remedy,
    pub basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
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
    RaiseLimit,
    /// Search the allocator's settings.
    Tune,
}

impl Remedy {
    fn because(self, basis: Basis) -> Advice {
        Advice { remedy: self, basis }
    }
}

/// For an allocator that real jobs use, and that has settings.
pub fn advise(diagnosis: Diagnosis) -> Vec<Advice> {
    match diagnosis {
        Diagnosis::TooMuchLive { shortfall } => vec![
            Remedy::HoldLess { bytes: shortfall }.because(Basis::Arithmetic),
            Remedy::LightenTheJob.because(Basis::General),
        ],
        Diagnosis::Limit { is_fragmented: false, .. } => vec![Remedy::RaiseLimit.because(Basis::Arithmetic)],
        Diagnosis::Limit { is_fragmented: true, .. }
        | Diagnosis::NoRoomForSegment { .. }
        | Diagnosis::PrivatePool { .. }
        | Diagnosis::OtherStream { .. }
        | Diagnosis::Fragmentation { .. } => vec![Remedy::Tune.because(Basis::General)],
        Diagnosis::Stranded { .. } | Diagnosis::Unknown => Vec::new(),
    }
}
