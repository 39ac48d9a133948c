//! Pure functions from a run to findings.

mod compare;
mod explain;
mod growth;
mod holdings;
mod lifetimes;
mod oom;
mod shrink;
mod tune;

pub use compare::{Comparison, Replay, compare};
pub use explain::{Explanation, explain};
pub use growth::{Growth, growth};
pub use holdings::{Blame, Holder, Holdings};
pub use oom::{Cause, Oom};
pub use shrink::{Shrunk, shrink};
pub use tune::{Tuning, tune};

#[cfg(test)]
mod tests;
