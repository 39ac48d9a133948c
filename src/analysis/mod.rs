//! Turns a run into findings. Everything that a report says is decided here, as data, and `report` only words it.

mod changes;
mod failure;
mod holders;
mod packing;
mod steps;
mod what_if;

pub use changes::difference::{Change, Difference, Side, SiteChange, Trend};
pub use changes::ranks::{Oddity, RankRow, oddities, rank_row};
pub use failure::advice::{Advice, BasicRemedy, Basis, Remedy};
pub use failure::diagnosis::{Diagnosis, DiagnosisKind, PassedOver, Puzzle, UnderLimit, Unit, Wait};
pub use failure::explain::{Explanation, Peak, explain, moment_at, ooms, peak};
pub use failure::forecast::{Forewarning, forewarnings};
pub use failure::message::{CardPart, Certainty, MessageVerdict, Reading, leading, least_request};
pub use failure::oom::{Cause, IdleBin, Oom, PoolClue};
pub use failure::remarks::Remark;
pub use failure::saved::{Loss, lost_in_saving};
pub use failure::shrink::{Shrunk, shrink};
pub use failure::verdict::{Culprit, Source, Verdict, last_line_before};
pub use holders::breakdown::{Reserved, Stocktake};
pub use holders::growth::{Growth, growth};
pub use holders::holdings::{Blame, Holder, Holdings, Share};
pub use packing::layout::{Packing, Patch, Section, Tile, packing};
pub use packing::planning::{Feasibility, Planning, Rival, plan};
pub use steps::provenance::{Handover, handovers};
pub use what_if::compare::{Comparison, Showing, compare};
pub use what_if::divergence::{Deed, Parting, partings};
pub use what_if::fit::{Doubt, Fit, Fitting, fit};
pub use what_if::overhead::Overhead;
pub use what_if::replay::{Replay, Unfaithful};
pub use what_if::scorecard::{Standing, scorecard};
pub use what_if::suspects::{Harm, Suspect};
pub use what_if::trial::{Condition, Cure, Outlook};
pub use what_if::tune::{Candidate, Conclusion, Gain, Tuning, tune};

#[cfg(test)]
mod tests;
