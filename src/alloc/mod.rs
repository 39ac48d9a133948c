//! The allocators. Each is a short [`Policy`] over the one heap, and a [`AllocatorInfo`] that describes it.

mod buddy;
mod context;
mod cuda_async;
mod event;
mod fixed_pool;
mod follow;
mod free_list;
mod ge_caching;
mod info;
mod paddle_best_fit;
mod paged;
mod planned;
mod policy;
mod program;
mod spec;
mod textbook;
mod tf_arena;
mod tf_bfc;
mod tflite_arena;
mod tlsf;
mod torch;

pub use context::{AllocContext, GrowthAttempt, SegmentAddresses};
pub use event::*;
pub use follow::{Follow, ModelCheck};
pub use info::{AllocatorInfo, Framework, FrameworkAdvice, PolicyFactory, SuspectOption, Tunables};
pub use paged::{MAX_TABLE_ENTRIES, PageTable, PageTables};
pub use planned::{GIVEN as GIVEN_ALLOCATOR, PLAN as PLAN_ALLOCATOR};
pub use policy::{HeapMarkers, Marker, Merging, Obstacle, Policy, Properties, StreamsAndPools};
pub use program::{BadAnswer, Exchange, INFO as PROGRAM_ALLOCATOR, ProgramHalt};
pub use spec::{Spec, key_of, split_options};
pub use tlsf::TlsfClasses;

/// The allocators that decide as they run. `all` stands for these.
pub const ALLOCATORS: [&AllocatorInfo; 11] = [
    &ge_caching::INFO,
    &paddle_best_fit::INFO,
    &tf_arena::INFO,
    &tflite_arena::INFO,
    &torch::INFO,
    &tf_bfc::INFO,
    &textbook::INFO,
    &buddy::INFO,
    &tlsf::INFO,
    &cuda_async::INFO,
    &paged::INFO,
];

/// The others that a SPEC can name. Their offsets are all chosen before the first step.
pub const PLANNED_ALLOCATORS: [&AllocatorInfo; 3] = [&planned::PLAN, &planned::GIVEN, &planned::INTERPRETER];

/// The allocator that is tuned when a workload's own has no settings to search.
pub const USUALLY_TUNED: &AllocatorInfo = &torch::INFO;
