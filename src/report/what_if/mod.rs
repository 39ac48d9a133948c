//! What would have happened otherwise: with another allocator, setting, capacity or batch?

pub mod comparison;
pub mod cure;
pub mod dry_run;
pub mod edits;
pub mod fit_json;
pub mod fitting;
pub mod json;
pub mod scorecard;
pub mod tuning;
