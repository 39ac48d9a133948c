//! Who holds the memory, and is it growing?

pub mod breakdown;
pub mod cache;
pub mod growth;
pub mod holdings;
pub mod matches;
