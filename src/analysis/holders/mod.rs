//! Who holds the memory, and is it growing?

pub mod breakdown;
pub mod growth;
pub mod holdings;
