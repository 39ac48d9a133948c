//! What differs between two runs, or between the ranks of one?

pub mod difference;
pub mod json;
pub mod ranks;
pub mod ranks_json;
