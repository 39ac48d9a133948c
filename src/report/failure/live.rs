//! A running job in words: whether it still is running, and what it is heading for.

use std::fmt;

use chrono::{DateTime, Local};

use crate::analysis::{Blame, Forecast};
use crate::base::{Bytes, now};
use crate::report::{Paragraph, Tone, line_name};
use crate::workload::{LiveInfo, Workload};

/// A job within its budget writes a line more often than this.
const SILENT_FROM_SECONDS: f64 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Liveness {
    Live,
    /// For this many seconds. It may have been killed, or be stuck.
    Silent(f64),
    Ended,
}

impl Liveness {
    /// `running_at` is when the job last had news, unless it has said that it ended.
    pub fn of(running_at: Option<f64>) -> Self {
        match running_at.map(|then| now() - then) {
            None => Self::Ended,
            Some(seconds @ SILENT_FROM_SECONDS..) => Self::Silent(seconds),
            Some(_) => Self::Live,
        }
    }
}

impl fmt::Display for Liveness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Live => f.write_str("live"),
            Self::Silent(seconds) => write!(f, "silent for {}", duration(seconds)),
            Self::Ended => f.write_str("ended"),
        }
    }
}

fn duration(seconds: f64) -> String {
    match seconds {
        ..100.0 => format!("{seconds:.0} s"),
        ..6_000.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

/// `time` is in seconds since 1970.
pub fn time_of_day(time: f64) -> String {
    DateTime::from_timestamp(time as i64, 0)
        .map_or("?".into(), |time| time.with_timezone(&Local).format("%T").to_string())
}

pub fn forecast(warning: &Forecast, workload: &Workload) -> Paragraph {
    match *warning {
        Forecast::Filling { ref growth, bytes_per_second, seconds_left } => {
            let rate = Bytes((bytes_per_second * 60.0) as u64);
            let mut text = format!("What {} allocates keeps growing, by {rate} a minute.", line_name(&workload.stacks, growth.line));
            if let Some(seconds) = seconds_left {
                let left = duration(seconds);
                text += &match Liveness::of(workload.evidence.live().and_then(LiveInfo::running_at)) {
                    Liveness::Live => format!(" At that rate the card is full in about {left}, or sooner."),
                    _ => format!(" When it was last seen, the card was at most about {left} from full."),
                };
            }
            Tone::Warning.says(text).about(Blame::Line(growth.line))
        }
        Forecast::Narrowing { earlier, now, request } => Tone::Warning.says(format!(
            "The largest free block has sunk from {} to {}. The largest recent request is {}, which the device can no longer give.",
            Bytes(earlier),
            Bytes(now),
            Bytes(request)
        )),
    }
}
