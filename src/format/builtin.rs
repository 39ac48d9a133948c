//! The files that are compiled in.

use crate::workload::Workload;

/// A name, and the file's bytes.
pub type BuiltIn = (&'static str, &'static [u8]);

macro_rules! scenarios {
    ($($name:literal),+) => {
        &[$(($name, include_bytes!(concat!("../../scenarios/", $name, ".ron")))),+]
    };
}

pub struct Chapter {
    pub title: &'static str,
    /// What it answers.
    pub question: &'static str,
    pub lessons: &'static [BuiltIn],
}

/// In the order to take them.
pub const COURSE: [Chapter; 10] = [
    Chapter {
        title: "Basics",
        question: "What does an allocator do?",
        lessons: scenarios!("why-cache", "rounding", "bins", "splits", "merges", "fragmentation"),
    },
    Chapter {
        title: "Finding a block",
        question: "Which free block should a request get?",
        lessons: scenarios!("fits", "next-fit", "no-merging", "buddies", "two-level-fit", "good-fit"),
    },
    Chapter {
        title: "Real caches",
        question: "What do GraphEngine, Paddle and JAX do?",
        lessons: scenarios!(
            "three-quarters",
            "bins-never-share",
            "release-and-retry",
            "preferred-address",
            "best-fit",
            "regions"
        ),
    },
    Chapter {
        title: "Arenas and plans",
        question: "What if the lifetimes are known?",
        lessons: scenarios!("bump", "gap-reuse", "commit", "knowing-the-future"),
    },
    Chapter {
        title: "PyTorch",
        question: "Why does a job run out, and what cures it?",
        lessons: scenarios!("pinned-segment", "order-matters", "expandable-segments", "virtual-pages", "checkpointing"),
    },
    Chapter {
        title: "Launches",
        question: "Which bugs does an allocator hide?",
        lessons: scenarios!("rebase", "overrun", "use-after-free", "real-layer"),
    },
    Chapter {
        title: "Streams",
        question: "When may memory pass between streams?",
        lessons: scenarios!(
            "data-race",
            "double-buffering",
            "streams",
            "pending-frees",
            "stream-ordered",
            "release-threshold"
        ),
    },
    Chapter {
        title: "Graphs",
        question: "What does a replay take for granted?",
        lessons: scenarios!("graphs", "shared-pool"),
    },
    Chapter {
        title: "Paged caches",
        question: "How does a server hold growing caches?",
        lessons: scenarios!("paging", "copy-on-write"),
    },
    Chapter { title: "All together", question: "How do five of them differ?", lessons: scenarios!("all-five") },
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
    COURSE.iter().flat_map(|chapter| chapter.lessons).chain(WORKLOADS).chain(MORE_WORKLOADS).chain([&EXAMPLE_SNAPSHOT])
}

/// The name of the lesson that follows one in the course.
pub fn lesson_after(name: &str) -> Option<&'static str> {
    let names = COURSE.iter().flat_map(|chapter| chapter.lessons).map(|(name, _)| *name);
    names.skip_while(|own| *own != name).nth(1)
}

pub fn find(name: &str) -> Option<&'static [u8]> {
    all().find(|(own, _)| *own == name).map(|(_, bytes)| *bytes)
}

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    all().map(|(name, _)| *name)
}
