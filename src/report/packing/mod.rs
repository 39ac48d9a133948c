//! How does it pack?

pub mod json;
pub mod planning;
