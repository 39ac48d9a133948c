//! Who holds the memory, and is it growing?

pub mod cache;
pub mod job;
pub mod tables;
