//! Why a program cannot go on.

use std::fmt;
use std::sync::Arc;

use crate::heap::{AllocationInfo, Span};

#[derive(Clone, Debug, PartialEq)]
pub enum ProgramHalt {
    /// It gave this block, which no allocator may.
    Wrong {
        block: Span,
        flaw: BadAnswer,
    },
    Broken(Arc<ProtocolError>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BadAnswer {
    /// The lowest live block that it overlaps, and the id by which the program knows that.
    Overlap {
        victim: Span,
        allocation: AllocationInfo,
        id: u64,
    },
    Misaligned {
        align: u64,
    },
    OutOfPool {
        pool: u64,
    },
    TooSmall {
        asked: u64,
    },
}

/// It gave no answer that we can read.
#[derive(Debug, PartialEq)]
pub struct ProtocolError {
    /// What follows "the program" in a sentence.
    pub cause: String,
    /// The end of its standard error.
    pub last_words: Vec<String>,
}

impl ProgramHalt {
    /// The `reason` in JSON.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Wrong { flaw: BadAnswer::Overlap { .. }, .. } => "overlap",
            Self::Wrong { flaw: BadAnswer::Misaligned { .. }, .. } => "misaligned",
            Self::Wrong { flaw: BadAnswer::OutOfPool { .. }, .. } => "out_of_pool",
            Self::Wrong { flaw: BadAnswer::TooSmall { .. }, .. } => "too_small",
            Self::Broken(_) => "no_answer",
        }
    }

    /// The bytes that two blocks would share.
    pub fn collision(&self) -> Option<Span> {
        let Self::Wrong { block, flaw: BadAnswer::Overlap { victim, .. } } = *self else { return None };
        let offset = block.offset.max(victim.offset);
        Some(Span { offset, size: block.end().min(victim.end()) - offset, ..block })
    }
}

/// In exact bytes, as the program has them.
impl fmt::Display for ProgramHalt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (block, flaw) = match self {
            Self::Wrong { block, flaw } => (block, flaw),
            Self::Broken(breakdown) => {
                write!(f, "the program {}.", breakdown.cause)?;
                if !breakdown.last_words.is_empty() {
                    write!(f, " Its last words:\n  {}", breakdown.last_words.join("\n  "))?;
                }
                return Ok(());
            }
        };
        write!(f, "the program gave {} bytes at offset {}, ", block.size, block.offset)?;
        match flaw {
            BadAnswer::Overlap { victim, id, .. } => {
                write!(
                    f,
                    "which overlap the {} bytes at offset {} that it gave to id {id}.",
                    victim.size, victim.offset
                )
            }
            BadAnswer::Misaligned { align } => write!(f, "which is no multiple of the alignment, {align}."),
            BadAnswer::OutOfPool { pool } => write!(f, "which run past the end of the pool, at {pool}."),
            BadAnswer::TooSmall { asked } => write!(f, "and was asked for {asked}."),
        }
    }
}
