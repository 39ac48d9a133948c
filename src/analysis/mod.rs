//! Turns a run into findings. Everything that a report says is decided here, as data, and `report` only words it.

mod causes;
mod changes;
mod failure;
mod holders;
mod packing;
mod steps;
mod what_if;

pub use causes::{
    Activity, Cause, CauseGroup, CauseKind, Causes, HeldBytes, LOSS_CHUNKS, Library, Occasion, PassChange, PassPurpose,
    StaleContent, TracebackCause,
};
pub use changes::difference::{ByteChange, ComparedRun, Difference, SiteChange, Trend};
pub use changes::ranks::{RankAnomaly, RankRow, anomalies, rank_row};
pub use failure::advice::{Advice, BasicRemedy, Basis, Remedy};
pub use failure::diagnosis::{
    Diagnosis, DiagnosisKind, GrowthUnit, PassedOver, PendingWait, UnderLimit, UnknownReason,
};
pub use failure::explain::{Explanation, Peak, explain, moment_at, ooms, peak};
pub use failure::forecast::{Forecast, forecasts};
pub use failure::message::{
    CardPart, CardPicture, CardWhole, Certainty, LibraryRemedy, MessageDiagnosis, MessageStep, MessageVerdict,
    SMALL_PROGRAM, Wanted, leading, least_request,
};
pub use failure::oom::{ArithmeticCause, IdleBin, Oom, PoolClue};
pub use failure::remarks::Remark;
pub use failure::saved::{SaveLoss, lost_in_saving};
pub use failure::serving::{ComfyChange, LlamaChange, ServingChange, ServingVerdict, SglangChange, VllmChange};
pub use failure::shrink::{Shrunk, shrink};
pub use failure::verdict::{Culprit, RequestOrigin, Verdict, last_line_before};
pub use holders::breakdown::{MemoryBreakdown, ReservedBreakdown};
pub use holders::cache::CacheFindings;
pub use holders::growth::{Growth, growth};
pub use holders::holdings::{Blame, Holder, Holdings, StreamOrPoolBytes};
pub use holders::matches::{MatchOrder, Matches, MatchingBlock};
pub use packing::layout::{CrossSection, Packing, PlacedBuffer, Rectangle, packing};
pub use packing::planning::{ExistingPacking, Feasibility, PlanResult, plan};
pub use steps::provenance::{OwnershipChange, ownership_changes};
pub use what_if::compare::{Comparison, ComparisonRow, compare};
pub use what_if::confirmation::ConfirmingRun;
pub use what_if::divergence::{Divergence, StepOutcome, divergences};
pub use what_if::dry_run::doubts::{Doubt, is_close_call};
pub use what_if::dry_run::facts::{
    ClosingFacts, DoubtKind, FailureCause, OtherGuess, RunEnding, RunFacts, UncaughtError,
};
pub use what_if::dry_run::{DeviceFit, DryRunResult, make_same_requests};
pub use what_if::edits::{EditCure, NeedSearch, RunOutcome};
pub use what_if::failed_run::FailedRun;
pub use what_if::fit::{FitCaveat, FitResult, SAFETY_PERCENT, SettingFit, fit};
pub use what_if::overhead::Overhead;
pub use what_if::replay::{Replay, ReplayMismatch, replay_mismatch};
pub use what_if::scorecard::{ScorecardRow, scorecard};
pub use what_if::suspects::{Harm, HarmfulOption};
pub use what_if::trial::{Cure, CureCondition, TrialOutcome};
pub use what_if::tune::{Conclusion, Gain, SettingResult, Tuning, tune};

#[cfg(test)]
mod tests;
