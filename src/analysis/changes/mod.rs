//! What differs between two runs, or between the ranks of one?

pub mod difference;
pub mod ranks;
