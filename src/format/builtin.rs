//! The files that are compiled in.

use crate::workload::Workload;

/// A name, and the file's bytes.
pub type BuiltIn = (&'static str, &'static [u8]);

macro_rules! scenarios {
    ($($name:literal),+) => {
        &[$(($name, include_bytes!(concat!("../../scenarios/", $name, ".ron")))),+]
    };
}

/// The lessons by chapter, in the order to take them.
pub const COURSE: [(&str, &[BuiltIn]); 8] = [
    ("Basics", scenarios!("why-cache", "rounding", "bins", "splits", "merges", "fragmentation")),
    ("Rules to choose", scenarios!("fits", "next-fit", "no-merging", "buddies")),
    ("Caching and best fit", scenarios!("three-quarters", "bins-never-share", "release-and-retry", "best-fit")),
    ("Arenas", scenarios!("bump", "gap-reuse", "commit", "knowing-the-future")),
    ("PyTorch", scenarios!("pinned-segment", "order-matters", "streams", "pending-frees", "expandable-segments")),
    ("TensorFlow and JAX", scenarios!("regions")),
    ("Launches", scenarios!("rebase", "overrun", "use-after-free")),
    ("All together", scenarios!("all-five")),
];

/// For ranking allocators. Marks depend on them, so no release changes one, nor what [`ALL_WORKLOADS`] stands for.
pub const WORKLOADS: &[BuiltIn] = scenarios!(
    "churn",
    "training-loop",
    "serving",
    "defeats-first-fit",
    "defeats-next-fit",
    "defeats-best-fit",
    "defeats-worst-fit"
);
/// To compare on, but no part of the score.
pub const MORE_WORKLOADS: &[BuiltIn] = scenarios!("sampling");
pub const ALL_WORKLOADS: &str = "workloads";

/// Written by real PyTorch on a mock CUDA driver.
pub const EXAMPLE_SNAPSHOT: BuiltIn = ("mock-oom", include_bytes!("../../assets/mock-oom.pickle.gz"));

pub fn label_example(example: &mut Workload) {
    example.title = "Example OOM (mock driver)".into();
    example.warnings.push("This example was recorded by real PyTorch on a mock CUDA driver, not on a GPU.".into());
}

fn all() -> impl Iterator<Item = &'static BuiltIn> {
    COURSE.iter().flat_map(|(_, lessons)| *lessons).chain(WORKLOADS).chain(MORE_WORKLOADS).chain([&EXAMPLE_SNAPSHOT])
}

/// The name of the lesson that follows one in the course.
pub fn lesson_after(name: &str) -> Option<&'static str> {
    let names = COURSE.iter().flat_map(|(_, lessons)| *lessons).map(|(name, _)| *name);
    names.skip_while(|own| *own != name).nth(1)
}

pub fn find(name: &str) -> Option<&'static [u8]> {
    all().find(|(own, _)| *own == name).map(|(_, bytes)| *bytes)
}

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    all().map(|(name, _)| *name)
}
