//! What did the allocator do in one step?

pub mod provenance;
