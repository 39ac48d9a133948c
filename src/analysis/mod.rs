//! Turns a run into findings. Everything that a report says is decided here, as data, and `report` only words it.

mod advice;
mod compare;
mod diagnosis;
mod explain;
mod growth;
mod holdings;
mod lifetimes;
mod oom;
mod shrink;
mod tune;
mod verdict;

pub use advice::{Advice, Basis, Remedy};
pub use compare::{Comparison, Replay, compare};
pub use diagnosis::{Diagnosis, Unit};
pub use explain::{Explanation, explain};
pub use growth::{Growth, growth};
pub use holdings::{Blame, Holder, Holdings};
pub use oom::{Cause, Oom};
pub use shrink::{Shrunk, shrink};
pub use tune::{Candidate, Conclusion, Tuning, tune};
pub use verdict::{Culprit, Source, Verdict, last_line_before};

#[cfg(test)]
mod tests;
