//! Marks: the notes, checks and questions that a scenario has between its steps.

use std::ops::Range;
use std::sync::Arc;

use super::Status;

#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    /// How many steps come before it.
    pub at: usize,
    pub kind: MarkKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum MarkKind {
    Note(Arc<str>),
    Expect(Arc<Expectation>),
    /// A question about the next step, which the allocator then answers.
    Ask(Question, Arc<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Where,
    Fits,
}

/// What must be true after the step before it. `None` is not checked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expectation {
    pub allocator: Option<String>,
    pub status: Option<Status>,
    pub segment: Option<u32>,
    pub offset: Option<u64>,
    pub block_size: Option<u64>,
    pub reserved: Option<u64>,
    pub high_water: Option<u64>,
    pub free_blocks: Option<usize>,
    pub largest_free_block: Option<u64>,
    pub reason: Option<String>,
    /// The kind of the first hazard, or "none".
    pub hazard: Option<String>,
    pub rebased: Option<bool>,
    pub values: Option<Vec<f32>>,
}

/// A `Repeat` as it was written, so that saving does not spell out every round.
#[derive(Clone, Debug)]
pub struct RepeatSource {
    pub steps: Range<usize>,
    pub marks: Range<usize>,
    pub text: String,
}
