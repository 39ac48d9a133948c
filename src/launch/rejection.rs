//! Why a launch, a replay, a read or a write did not run.

use super::Operand;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rejection {
    NotLoaded,
    NotCaptured,
    InputCount {
        given: usize,
        expected: usize,
    },
    OutputCount {
        given: usize,
        expected: usize,
    },
    InputSize {
        index: usize,
        size: u64,
        expected: u64,
    },
    OutputSize {
        index: usize,
        size: u64,
        expected: u64,
    },
    InputShapes {
        given: usize,
        expected: usize,
    },
    OutputShapes {
        given: usize,
        expected: usize,
    },
    /// The shapes do not suit the kernel.
    BadShape,
    NoBuffer(Operand),
    NotCommitted(Operand),
    Misaligned {
        operand: Operand,
        offset: u64,
    },
    /// `size` is `None` if the segment is gone.
    OutOfSegment {
        operand: Operand,
        size: Option<u64>,
    },
    NotLive,
    NotContiguous,
    TooLong {
        size: u64,
        room: u64,
    },
    TooMuchMemory,
}

impl Rejection {
    /// The `reason` in JSON.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NotLoaded => "not_loaded",
            Self::NotCaptured => "not_captured",
            Self::InputCount { .. } => "input_count",
            Self::OutputCount { .. } => "output_count",
            Self::InputSize { .. } => "input_size",
            Self::OutputSize { .. } => "output_size",
            Self::InputShapes { .. } => "input_desc_count",
            Self::OutputShapes { .. } => "output_desc_count",
            Self::BadShape => "bad_shape",
            Self::NoBuffer(_) => "no_buffer",
            Self::NotCommitted(_) => "not_committed",
            Self::Misaligned { .. } => "misaligned",
            Self::OutOfSegment { .. } => "out_of_segment",
            Self::NotLive => "not_live",
            Self::NotContiguous => "not_contiguous",
            Self::TooLong { .. } => "too_long",
            Self::TooMuchMemory => "sim_limit",
        }
    }

    pub fn index(self) -> Option<usize> {
        match self {
            Self::InputSize { index, .. } | Self::OutputSize { index, .. } => Some(index),
            _ => None,
        }
    }
}
