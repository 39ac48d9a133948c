//! The three lines that we send a program, and what it may answer.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProgramRequest {
    Start { pool: u64 },
    Alloc { id: u64, size: u64, align: u64 },
    Free { id: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProgramAnswer {
    Ok,
    Oom,
    Block { offset: u64, size: Option<u64> },
}

impl ProgramRequest {
    /// `text` is a line without its comment.
    pub fn read_answer(self, text: &str) -> Option<ProgramAnswer> {
        let words: Vec<&str> = text.split_whitespace().collect();
        match (self, &words[..]) {
            (Self::Alloc { .. }, [word]) if word.eq_ignore_ascii_case("oom") => Some(ProgramAnswer::Oom),
            (Self::Alloc { .. }, [offset]) => Some(ProgramAnswer::Block { offset: offset.parse().ok()?, size: None }),
            (Self::Alloc { .. }, [offset, size]) => {
                Some(ProgramAnswer::Block { offset: offset.parse().ok()?, size: Some(size.parse().ok()?) })
            }
            (Self::Start { .. } | Self::Free { .. }, [word]) if word.eq_ignore_ascii_case("ok") => {
                Some(ProgramAnswer::Ok)
            }
            _ => None,
        }
    }

    pub fn expected(self) -> &'static str {
        match self {
            Self::Alloc { .. } => "`OFFSET`, `OFFSET SIZE` or `oom`, in whole numbers from 0",
            Self::Start { .. } | Self::Free { .. } => "`ok`",
        }
    }
}

impl fmt::Display for ProgramRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start { pool } => write!(f, "start {pool}"),
            Self::Alloc { id, size, align } => write!(f, "alloc {id} {size} {align}"),
            Self::Free { id } => write!(f, "free {id}"),
        }
    }
}

impl fmt::Display for ProgramAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ok => f.write_str("ok"),
            Self::Oom => f.write_str("oom"),
            Self::Block { offset, size: None } => write!(f, "{offset}"),
            Self::Block { offset, size: Some(size) } => write!(f, "{offset} {size}"),
        }
    }
}
