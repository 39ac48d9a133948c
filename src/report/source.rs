//! The text of the lines that a report blames.

use super::{Paragraph, Tone};
use crate::base::shorten;
use crate::format::{NoSource, SourceFiles};
use crate::workload::{LineId, Workload};

/// How many lines of one report are quoted.
const QUOTED: usize = 3;
const MAX_LENGTH: usize = 160;

/// With each of the first lines that are blamed quoted once, under the paragraph that names it.
pub fn with_source(paragraphs: Vec<Paragraph>, sources: &SourceFiles, workload: &Workload) -> Vec<Paragraph> {
    let mut quoted: Vec<LineId> = Vec::new();
    let mut result = Vec::new();
    let mut paragraphs = paragraphs.into_iter().peekable();
    while let Some(paragraph) = paragraphs.next() {
        let blame = paragraph.blame;
        let indent = if paragraph.is_row { 20 } else { paragraph.indent + 2 };
        result.push(paragraph);
        let Some(line) = blame.and_then(|blame| blame.line()) else { continue };
        let goes_on = paragraphs.peek().is_some_and(|next| next.blame == blame);
        if goes_on || quoted.len() == QUOTED || quoted.contains(&line) {
            continue;
        }
        if let Some(text) = sources.text(line) {
            quoted.push(line);
            let number = workload.stacks.line(line).number.unwrap_or(0);
            let quote = Tone::Dim.row(format!("{:indent$}{number} | {}", "", shorten(text, MAX_LENGTH)));
            result.push(Paragraph { blame, ..quote });
        }
    }
    result
}

/// To follow the file's name.
pub fn no_source(why: NoSource) -> &'static str {
    match why {
        NoSource::NotPython => "is not Python source",
        NoSource::Missing => "is not on this machine",
        NoSource::Changed => "has changed since the recording, so it is not shown",
        NoSource::Undated => "is not shown, since nothing tells whether it has changed",
    }
}
