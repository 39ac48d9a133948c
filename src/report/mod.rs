//! Events and findings in words and as JSON, for the screen and the command line alike. Nothing is decided here.

mod causes;
mod changes;
mod failure;
mod holders;
mod packing;
mod steps;
mod what_if;
pub use failure::message;
mod caveats;
mod commands;
pub mod html;
pub mod json;
mod names;
pub mod quiz;
mod source;

pub use causes::{fix, fix_and_saving, noun as cause_noun, shape_name};
pub use caveats::{BLANK_SNAPSHOT, caveats, missing_history, no_oom_opening};
pub use changes::difference::{change, difference, site_change_name};
pub use changes::ranks::{no_recording, rank_name, ranks_lead, ranks_table, skipped_files, why_skipped};
pub use commands::{Commands, file_argument};
pub use failure::explanation::{after_recording, brief, explanation, moment, summary};
pub use failure::live::{Liveness, forecast, time_of_day};
pub use failure::shrunk::annotate;
pub use failure::verdict::{evidence, headline, lead};
pub use holders::cache::{cache, flush};
pub use holders::job::{role_name, site_name, when};
pub use holders::tables::{held, non_releasable};
pub use names::{
    allocation_name, blame_name, block_name, block_view_name, choices, floats, line_name, missing_stack, operand_name,
    place, step_name,
};
pub use packing::planning::planning;
pub use source::{no_source, with_source};
pub use steps::program::provenance;
pub use steps::stages::stage;
pub use steps::why::{after_moves, before_moves, failed_check, why};
pub use what_if::comparison::comparison;
pub use what_if::dry_run::{discarded, dry_run, grade as dry_run_grade};
pub use what_if::edits;
pub use what_if::fitting::fitting;
pub use what_if::scorecard::scorecard;
pub use what_if::tuning::{borrowed_settings, tuning};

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
pub struct Paragraph {
    pub tone: Tone,
    pub text: String,
    /// A row is never wrapped.
    pub is_row: bool,
    /// For its lines after the first.
    pub indent: usize,
    /// Whose blocks it is about.
    pub blame: Option<Blame>,
    /// Whether it only divides the live bytes by role or by line, as the Tree does.
    pub is_breakdown: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReportLength {
    Brief,
    Whole,
}

impl Tone {
    pub fn says(self, text: impl Into<String>) -> Paragraph {
        Paragraph { tone: self, text: text.into(), is_row: false, indent: 0, blame: None, is_breakdown: false }
    }

    pub fn row(self, text: impl Into<String>) -> Paragraph {
        Paragraph { is_row: true, ..self.says(text) }
    }
}

impl Paragraph {
    pub fn blank() -> Self {
        Tone::Plain.says("")
    }

    pub fn is_blank(&self) -> bool {
        self.text.is_empty()
    }

    fn of_breakdown(self) -> Self {
        Self { is_breakdown: true, ..self }
    }

    fn about(self, blame: Blame) -> Self {
        Self { blame: Some(blame), ..self }
    }
}

/// The sections that have anything, with a blank line between.
pub fn spaced(sections: impl IntoIterator<Item = Vec<Paragraph>>) -> Vec<Paragraph> {
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join(&Paragraph::blank())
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
