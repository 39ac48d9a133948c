//! Who holds the memory, and is it growing?

pub mod job;
pub mod tables;
