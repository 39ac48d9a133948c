//! What would have happened otherwise: with another allocator, setting, capacity or batch?

pub mod capacity;
pub mod compare;
pub mod confirmation;
pub mod divergence;
pub mod dry_run;
pub mod edits;
pub mod failed_run;
pub mod fit;
pub mod overhead;
pub mod probes;
pub mod replay;
pub mod scorecard;
pub mod suspects;
pub mod trial;
pub mod tune;
