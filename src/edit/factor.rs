//! By how much `scale` multiplies a size.

use std::fmt;

use crate::base::{MAX_SIZE, shorten};

/// A fraction, since as a float a tenth of 1000 would round up to 101.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Factor {
    numerator: u64,
    denominator: u64,
}

impl Factor {
    pub const HALF: Self = Self { numerator: 5, denominator: 10 };

    /// Such as `2`, `0.5` or `1/3`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let factor = match text.split_once('/') {
            Some((above, below)) => above.parse().ok().zip(below.parse().ok()),
            None => {
                let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
                format!("{whole}{decimals}").parse().ok().zip(10u64.checked_pow(decimals.len() as u32))
            }
        };
        match factor {
            Some((numerator @ 1.., denominator @ 1..)) => Ok(Self { numerator, denominator }),
            _ => Err(format!(
                "`{}` is not a factor above 0; write one before the query, as in `scale 0.5 train.py:12` or `scale 1/3 …`",
                shorten(text, 40)
            )),
        }
    }

    /// Rounded up to a byte.
    pub fn times(self, size: u64) -> u64 {
        let scaled = (u128::from(size) * u128::from(self.numerator)).div_ceil(self.denominator.into());
        scaled.min(MAX_SIZE.max(size).into()) as u64
    }

    pub fn shrinks(self) -> bool {
        self.numerator < self.denominator
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { numerator, denominator } = *self;
        match denominator.ilog10() {
            decimals if 10u64.pow(decimals) != denominator => write!(f, "{numerator}/{denominator}"),
            0 => numerator.fmt(f),
            decimals => write!(f, "{}.{:02$}", numerator / denominator, numerator % denominator, decimals as usize),
        }
    }
}
