//! Turns a run into findings. Everything that a report says is decided here, as data, and `report` only words it.

mod advice;
mod compare;
mod diagnosis;
mod difference;
mod explain;
mod fit;
mod forewarning;
mod growth;
mod holdings;
mod lifetimes;
mod message;
mod moment;
mod oom;
mod overhead;
mod packing;
mod parting;
mod planning;
mod provenance;
mod ranks;
mod replay;
mod saved;
mod scorecard;
mod shrink;
mod suspects;
mod trial;
mod tune;
mod verdict;

pub use advice::{Advice, Basis, Remedy};
pub use compare::{Comparison, Showing, compare};
pub use diagnosis::{Diagnosis, PassedOver, Puzzle, UnderLimit, Unit, Wait};
pub use difference::{Change, Difference, Side, SiteChange};
pub use explain::{Explanation, Peak, explain, moment_at, ooms, peak};
pub use fit::{Doubt, Fit, Fitting, fit};
pub use forewarning::{Forewarning, forewarnings};
pub use growth::{Growth, growth};
pub use holdings::{Blame, Holder, Holdings, Share};
pub use message::{CardPart, Certainty, MessageVerdict, NextStep, Reading, leading, least_request};
pub use moment::{Moment, Reserved};
pub use oom::{Cause, IdleBin, Oom, PoolClue};
pub use overhead::Overhead;
pub use packing::{Packing, Patch, Tile, packing};
pub use parting::{Deed, Parting, partings};
pub use planning::{Planning, Rival, Room, plan};
pub use provenance::{Handover, handovers};
pub use ranks::{Oddity, RankRow, Ranks, Skipped, ranks};
pub use replay::{Replay, Unfaithful};
pub use saved::{Loss, lost_in_saving};
pub use scorecard::{Score, scorecard};
pub use shrink::{Shrunk, shrink};
pub use suspects::{Harm, Suspect};
pub use trial::{Condition, Cure, Outlook};
pub use tune::{Candidate, Conclusion, Gain, Tuning, tune};
pub use verdict::{Culprit, Source, Verdict, last_line_before};

#[cfg(test)]
mod tests;
