//! Events and findings in words and as JSON, for the screen and the command line alike. Nothing is decided here.

mod advice;
mod caveats;
mod commands;
mod comparison;
mod cure;
mod diagnosis;
mod difference;
mod explanation;
mod fitting;
mod holders;
mod job;
pub mod json;
mod launch;
mod live;
pub mod message;
mod names;
mod planning;
mod program;
mod ranks;
mod scorecard;
mod shrunk;
mod stages;
mod tuning;
mod verdict;
mod why;

pub use caveats::{BLANK_SNAPSHOT, caveats, missing_history};
pub use commands::{Commands, file_argument};
pub use comparison::comparison;
pub use difference::{change, difference, site_change_name};
pub use explanation::{explanation, moment, summary};
pub use fitting::fitting;
pub use holders::{held, pinned};
pub use job::{role_name, site_name, when};
pub use live::{Pulse, forewarning, time_of_day};
pub use names::{
    blame_name, block_name, choices, floats, line_name, missing_stack, operand_name, piece_name, place, step_name,
    tenant_name,
};
pub use planning::planning;
pub use program::provenance;
pub use ranks::{no_recording, rank_name, ranks_lead, ranks_table, skipped_files, why_skipped};
pub use scorecard::scorecard;
pub use shrunk::annotate;
pub use stages::stage;
pub use tuning::{borrowed_settings, tuning};
pub use verdict::{evidence, headline, lead};
pub use why::{after_moves, before_moves, failed_check, why};

use crate::analysis::Blame;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Dim,
    Heading,
    Good,
    Warning,
    Bad,
}

/// A paragraph, or a row of a table. Its text may come from a file, so whoever prints it makes it plain first.
#[derive(Clone, Debug)]
pub struct Passage {
    pub tone: Tone,
    pub text: String,
    /// A row is never wrapped.
    pub is_row: bool,
    /// For its lines after the first.
    pub indent: usize,
    /// Whose blocks it is about.
    pub blame: Option<Blame>,
}

impl Tone {
    pub fn says(self, text: impl Into<String>) -> Passage {
        Passage { tone: self, text: text.into(), is_row: false, indent: 0, blame: None }
    }

    pub fn row(self, text: impl Into<String>) -> Passage {
        Passage { is_row: true, ..self.says(text) }
    }
}

impl Passage {
    pub fn blank() -> Self {
        Tone::Plain.says("")
    }

    pub fn is_blank(&self) -> bool {
        self.text.is_empty()
    }

    fn about(self, blame: Blame) -> Self {
        Self { blame: Some(blame), ..self }
    }
}

/// The sections that have anything, with a blank line between.
pub fn spaced(sections: impl IntoIterator<Item = Vec<Passage>>) -> Vec<Passage> {
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join(&Passage::blank())
}

/// A share that reads as 100% or 0% only if it is.
pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        share if part < whole && share >= 99.0 => format!("{:.1}%", share.min(99.9)),
        share if part > 0 && share < 1.0 => format!("{:.1}%", share.max(0.1)),
        share => format!("{share:.0}%"),
    }
}

pub fn capitalised(text: &str) -> String {
    let (first, rest) = text.split_at(text.ceil_char_boundary(1));
    first.to_uppercase() + rest
}
