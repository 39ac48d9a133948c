//! Predict, then see: a lesson asks about the next step, and the allocator grades the answer.

use crate::base::{Bytes, KIB, Precise, parse_size};
use crate::engine::{Lane, Simulator};
use crate::heap::BlockId;
use crate::report::quiz::AnswerMark;
use crate::report::{Paragraph, Tone, place};
use crate::workload::{Quantity, Question, Status, Workload};

/// What the user pressed or typed.
#[derive(Clone, PartialEq)]
pub enum QuizReply {
    /// To a question of where, this means the picked block.
    Yes,
    /// And this means none of the blocks: new memory, or none at all.
    No,
    /// Counted from 1.
    Choice(usize),
    Typed(String),
}

#[derive(Clone, PartialEq)]
pub enum QuizAnswer {
    Fits,
    Fails,
    GoesInto(BlockId),
    GoesToNewMemory,
    Number { of: Quantity, value: u64, text: String },
    Choice { chosen: String, right: String },
}

/// The first answer to a question, which is the one that counts.
pub struct FirstAnswer {
    pub answer: String,
    pub truth: String,
    pub mark: AnswerMark,
}

pub struct Grade {
    pub is_right: bool,
    truth: String,
}

impl QuizAnswer {
    pub fn new(question: &Question, reply: QuizReply, picked: Option<BlockId>) -> Result<Self, String> {
        Ok(match (question, reply) {
            (Question::Fits, QuizReply::Yes) => Self::Fits,
            (Question::Fits, QuizReply::No) => Self::Fails,
            (Question::Fits, _) => return Err("Answer this one with y or n.".into()),
            (Question::Where, QuizReply::No) => Self::GoesToNewMemory,
            (Question::Where, _) => Self::GoesInto(picked.ok_or("Pick a block first, with ↑ ↓ or a click.")?),
            (Question::Number(Quantity::FreeBlocks), QuizReply::Typed(text)) if text.parse::<u64>().is_err() => {
                return Err("This one is a count, so type a whole number.".into());
            }
            (&Question::Number(of), QuizReply::Typed(text)) => Self::Number { of, value: parse_size(&text)?, text },
            (Question::Choice { .. }, QuizReply::Typed(text)) => {
                return Self::new(question, QuizReply::Choice(text.parse().unwrap_or(0)), picked);
            }
            (Question::Choice { choices, answer }, QuizReply::Choice(number)) => {
                let chosen = number.checked_sub(1).and_then(|index| choices.get(index));
                let chosen = chosen.ok_or(format!("Choose from 1 to {}.", choices.len()))?;
                Self::Choice { chosen: chosen.clone(), right: answer.to_string() }
            }
            (Question::Number(_) | Question::Choice { .. }, _) => return Err("Type a number.".into()),
        })
    }

    pub fn words(&self, before: &Simulator) -> String {
        match self {
            Self::Fits => "it fits".into(),
            Self::Fails => "it fails".into(),
            Self::GoesInto(block) => format!("the block at {}", place(before.heap().span(*block))),
            Self::GoesToNewMemory => "none of the blocks".into(),
            Self::Number { text, .. } | Self::Choice { chosen: text, .. } => text.clone(),
        }
    }

    /// `before` and `after` are on either side of the step.
    pub fn grade(self, before: &Lane, after: &Simulator, workload: &Workload) -> Grade {
        let is_none = matches!(self, Self::GoesToNewMemory | Self::Number { value: 0, .. });
        let no_block = || Grade { is_right: is_none, truth: "it got no block".into() };
        match self {
            Self::Choice { chosen, right } => {
                Grade { is_right: chosen == right, truth: format!("the answer is \"{right}\"") }
            }
            Self::Number { of, value, text } => match measure(of, after, workload) {
                Some(count) if of == Quantity::FreeBlocks => {
                    Grade { is_right: value == count, truth: format!("it is {count}") }
                }
                Some(size) => {
                    Grade { is_right: is_same_size(value, &text, size), truth: format!("it is {}", Precise(size)) }
                }
                None => no_block(),
            },
            Self::Fits | Self::Fails => {
                let fits = after.status() == Status::Ok;
                Grade {
                    is_right: fits == (self == Self::Fits),
                    truth: if fits { "it fits" } else { "it fails" }.into(),
                }
            }
            Self::GoesInto(_) | Self::GoesToNewMemory => {
                let Some(block) = after.placed(workload) else { return no_block() };
                let place = place(after.heap().span(block));
                match before.sorted_blocks().block_at(after.heap()[block].address) {
                    Some(source) => {
                        Grade { is_right: self == Self::GoesInto(source), truth: format!("it went to {place}") }
                    }
                    None => Grade {
                        is_right: self == Self::GoesToNewMemory,
                        truth: format!("it went to new memory, at {place}"),
                    },
                }
            }
        }
    }
}

fn measure(quantity: Quantity, sim: &Simulator, workload: &Workload) -> Option<u64> {
    let placement = sim.placement(workload);
    match quantity {
        Quantity::Reserved => Some(sim.reserved()),
        Quantity::LargestFreeBlock => Some(sim.largest_free()),
        Quantity::FreeBlocks => Some(sim.free_blocks() as u64),
        Quantity::BlockSize => placement.block_size,
        Quantity::Offset => placement.offset,
        Quantity::Waste => Some(placement.block_size? - sim.last_request(workload)?.size),
    }
}

/// An answer is right if it is what the screen shows, even with the unit left out.
fn is_same_size(value: u64, text: &str, size: u64) -> bool {
    let shown = Bytes(size).to_string();
    let lacks_only_the_unit = size >= KIB && shown.split(' ').next() == Some(text.trim());
    value == size || parse_size(&shown) == Ok(value) || lacks_only_the_unit
}

impl Grade {
    pub fn as_first(&self, answer: String, is_unseen: bool) -> FirstAnswer {
        let mark = match (self.is_right, is_unseen) {
            (true, true) => AnswerMark::Right,
            (true, false) => AnswerMark::SeenFirst,
            (false, _) => AnswerMark::Wrong,
        };
        FirstAnswer { answer, truth: self.truth.clone(), mark }
    }
    pub fn paragraph(&self) -> Paragraph {
        if self.is_right {
            Tone::Good.says(format!("✓ Right: {}.", self.truth))
        } else {
            Tone::Warning.says(format!("✕ Not quite: {}.", self.truth))
        }
    }
}
