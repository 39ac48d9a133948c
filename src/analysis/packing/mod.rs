//! How does it pack?

pub mod layout;
pub mod planning;
