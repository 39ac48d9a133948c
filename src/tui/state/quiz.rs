//! Predict, then see: a lesson asks about the next step, and the allocator grades the answer.

use crate::engine::{Lane, Machine, Run};
use crate::heap::BlockId;
use crate::report::{Passage, Tone, place};
use crate::workload::{MarkKind, Question, Status, Workload};

pub struct Asked<'a> {
    pub question: Question,
    pub text: &'a str,
}

/// The question about the run's next step, if there is one.
pub fn question(run: &Run) -> Option<Asked<'_>> {
    if run.position() == run.steps() {
        return None;
    }
    run.workload().marks_at(run.position()).iter().rev().find_map(|mark| match &mark.kind {
        MarkKind::Ask(question, text) => Some(Asked { question: *question, text }),
        MarkKind::Note(_) | MarkKind::Expect(_) => None,
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Fits,
    Fails,
    GoesInto(BlockId),
    GoesToNewMemory,
}

impl Answer {
    /// To a question of where, yes means the picked block, and no means new memory.
    pub fn new(question: Question, yes: bool, picked: Option<BlockId>) -> Result<Self, String> {
        Ok(match (question, yes) {
            (Question::Fits, true) => Self::Fits,
            (Question::Fits, false) => Self::Fails,
            (Question::Where, true) => Self::GoesInto(picked.ok_or("Pick a block first, with ↑ ↓ or a click.")?),
            (Question::Where, false) => Self::GoesToNewMemory,
        })
    }

    /// `before` and `after` are on either side of the step.
    pub fn grade(self, before: &Lane, after: &Machine, workload: &Workload) -> Passage {
        let is_about_fitting = matches!(self, Self::Fits | Self::Fails);
        let (right, truth) = match after.placed(workload) {
            _ if is_about_fitting && after.status() == Status::Ok => (Self::Fits, "it fits".into()),
            _ if is_about_fitting => (Self::Fails, "it fails".into()),
            None => (Self::Fails, "it got no block".into()),
            Some(block) => {
                let place = place(after.heap().span(block));
                match before.chart().block_at(after.heap()[block].address) {
                    Some(source) => (Self::GoesInto(source), format!("it went to {place}")),
                    None => (Self::GoesToNewMemory, format!("it went to new memory, at {place}")),
                }
            }
        };
        if self == right {
            Tone::Good.says(format!("✓ Right: {truth}."))
        } else {
            Tone::Warning.says(format!("✕ Not quite: {truth}."))
        }
    }
}
