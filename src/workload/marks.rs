//! Marks: the notes, checks and questions that a scenario has between its steps.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Status, Step, Workload};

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Question {
    Where,
    Fits,
    Number(Quantity),
    /// The one kind that the author answers, and not the allocator.
    Choice {
        choices: Arc<[String]>,
        answer: Arc<str>,
    },
}

/// Something to predict of the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quantity {
    Reserved,
    BlockSize,
    Offset,
    /// What its block has beyond the request.
    Waste,
    LargestFreeBlock,
    FreeBlocks,
}

impl Question {
    /// Each has a digit's key.
    const MAX_CHOICES: usize = 9;

    /// Why it cannot be answered, if it stands before that step.
    pub fn objection(&self, next: Option<&Step>) -> Option<&'static str> {
        match self {
            Self::Choice { choices, .. } if !(2..=Self::MAX_CHOICES).contains(&choices.len()) => {
                Some("it needs from 2 to 9 choices")
            }
            Self::Choice { choices, answer } if !choices.iter().any(|choice| **choice == **answer) => {
                Some("its answer is not among its choices")
            }
            Self::Choice { .. } => None,
            _ if next.is_none() => Some("no step follows it"),
            Self::Where | Self::Number(Quantity::BlockSize | Quantity::Offset | Quantity::Waste) => next
                .and_then(Step::request)
                .is_none()
                .then_some("it is about a new block, and the next step is no Alloc, Resize or Fork"),
            Self::Fits | Self::Number(_) => None,
        }
    }
}

/// A question that can be answered where it stands.
#[derive(Clone, Copy)]
pub struct AskedQuestion<'a> {
    pub question: &'a Question,
    pub text: &'a str,
    /// Its index among all the marks.
    pub mark: usize,
}

impl Workload {
    /// The question that is asked after `at` steps. Of several, that is the last.
    pub fn question_at(&self, at: usize) -> Option<AskedQuestion<'_>> {
        let first = self.marks.partition_point(|mark| mark.at < at);
        self.marks_at(at).iter().enumerate().rev().find_map(|(index, mark)| match &mark.kind {
            MarkKind::Ask(question, text) if question.objection(self.steps.get(at)).is_none() => {
                Some(AskedQuestion { question, text, mark: first + index })
            }
            MarkKind::Ask(..) | MarkKind::Note(_) | MarkKind::Expect(_) => None,
        })
    }

    /// The positions at which a question is asked, in order.
    pub fn question_positions(&self) -> Vec<usize> {
        let asks = self.marks.iter().filter(|mark| matches!(mark.kind, MarkKind::Ask(..)));
        let mut positions: Vec<usize> = asks.map(|mark| mark.at).collect();
        positions.dedup();
        positions.retain(|&at| self.question_at(at).is_some());
        positions
    }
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
