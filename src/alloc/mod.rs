//! The allocators. Each is a short [`Policy`] over the one heap, and a [`Kind`] that describes it.

mod bfc_dump;
mod buddy;
mod event;
mod fixed_pool;
mod ge_caching;
mod host;
mod kind;
mod paddle_best_fit;
mod policy;
mod program;
mod spec;
mod textbook;
mod tf_arena;
mod tflite_arena;
mod torch;

pub use event::*;
pub use host::{Addresses, Host};
pub use kind::{Framework, Kind, Start, Suspicion, Tunables};
pub use policy::{Marker, Merging, ModelCheck, Obstacle, Policy};
pub use program::{Exchange, Flaw, Halt, KIND as PROGRAM_KIND};
pub use spec::{Spec, key_of, split_options};

/// The allocators that a SPEC can name.
pub const KINDS: [&Kind; 7] = [
    &ge_caching::KIND,
    &paddle_best_fit::KIND,
    &tf_arena::KIND,
    &tflite_arena::KIND,
    &torch::KIND,
    &textbook::KIND,
    &buddy::KIND,
];

/// Allocators whose logged heaps we can show, but whose decisions we do not model.
const LOGGED_KINDS: [&Kind; 1] = [&bfc_dump::KIND];

/// The allocator that is tuned when a workload's own has no settings to search.
pub const USUALLY_TUNED: &Kind = &torch::KIND;
