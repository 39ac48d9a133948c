//! Following a recording: putting each block where a file says, whatever the policy would have done.

use serde::Serialize;

use super::{AllocContext, AllocError};
use crate::workload::{Birth, RecordedSegment, Step};

/// For an allocator that a reader names as the maker of a trace or a state.
pub trait Follow {
    /// Builds a recorded heap on an empty one.
    fn restore(&mut self, ctx: &mut AllocContext, segments: &[RecordedSegment]);

    /// Does what the event that `ahead` starts with says. The engine applies frees itself.
    fn follow(&mut self, ctx: &mut AllocContext, ahead: &[Step], born: Birth) -> Result<(), AllocError>;

    /// How its own decisions compare with the events that it has followed.
    fn model_check(&self) -> Option<ModelCheck> {
        None
    }

    /// The least request that it rounds to `size`. A recorded OOM states only the rounded size.
    fn least_request(&self, size: u64) -> u64 {
        size
    }

    /// The least that a limit can have been, for those events to have happened.
    fn least_limit(&self, ctx: &AllocContext) -> u64 {
        ctx.device.peak_reserved()
    }
}

/// How well a policy has predicted the trace that it follows.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ModelCheck {
    pub allocations: u64,
    /// The allocations that the policy puts at their recorded address.
    pub matched: u64,
    /// The events that contradicted earlier ones.
    #[serde(skip)]
    pub repairs: u64,
    /// The failures and releases that the policy cannot account for.
    #[serde(skip)]
    pub surprises: u64,
}

impl ModelCheck {
    pub fn is_poor(self) -> bool {
        self.matched * 100 < self.allocations * 99
    }
}
