//! What did the allocator do in one step?

pub mod json;
pub mod launch;
mod pages;
pub mod program;
mod sentences;
pub mod stages;
pub mod stop_json;
pub mod why;
