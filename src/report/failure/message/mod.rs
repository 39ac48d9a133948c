//! The report on an error message.

mod account;
mod bar;
mod details;
pub(in crate::report) mod json;
mod step;

pub use bar::{CardBar, part_name, texture, wanted_name};
pub use details::details;

use super::diagnosis::kind_name;
use super::serving;
use crate::analysis::{Certainty, DiagnosisKind, MessageDiagnosis, MessageVerdict, leading};
use crate::base::{Bytes, Count, count_of};
use crate::job::PhaseKind;
use crate::report::holders::job::phase_name;
use crate::report::{Paragraph, ReportLength, Tone, spaced};
use crate::workload::{MemoryKind, Message, MessageLog};
use account::account;
use details::whose;
use step::next_steps;

/// Of the other OOMs of a log, the last ones.
const LISTED: usize = 12;

/// All of a log's messages.
pub fn messages(log: &MessageLog, length: ReportLength) -> Vec<Paragraph> {
    let index = leading(&log.messages);
    let verdict = MessageVerdict::of(&log.messages[index], &log.stacks);
    if length == ReportLength::Brief {
        return opening(&verdict, log);
    }
    let bar = CardBar::of(&verdict).map(|bar| bar.rows()).unwrap_or_default();
    spaced([opening(&verdict, log), bar, details(&verdict, log), other_messages(log, Some(index))])
}

/// The verdict and the next step. What follows may run off a small screen.
pub fn opening(verdict: &MessageVerdict, log: &MessageLog) -> Vec<Paragraph> {
    spaced([vec![headline(verdict)], next_steps(verdict, log)])
}

/// A line for each but the one that leads.
pub fn other_messages(log: &MessageLog, lead: Option<usize>) -> Vec<Paragraph> {
    let others: Vec<&Message> =
        (0..).zip(&log.messages).filter(|(index, _)| Some(*index) != lead).map(|(_, each)| each).collect();
    if others.is_empty() {
        return Vec::new();
    }
    let mut paragraphs = vec![Tone::Heading.says(format!("The log has {}:", count_of(others.len(), "other OOM")))];
    for message in &others[others.len().saturating_sub(LISTED)..] {
        let verdict = MessageVerdict::of(message, &log.stacks);
        let request = message.figures.request.map(|request| format!(", for {}", Bytes(request))).unwrap_or_default();
        let times = if message.count > 1 { format!(", {}", count_of(message.count, "time")) } else { String::new() };
        let text =
            format!("  line {}{request}{}{times}: {}", Count(message.line as u64), whose(message), kind(&verdict));
        paragraphs.push(Paragraph { indent: 4, ..Tone::Plain.says(text) });
    }
    paragraphs
}

pub fn headline(verdict: &MessageVerdict) -> Paragraph {
    let when = match (&verdict.serving, verdict.phase) {
        (Some(found), _) => format!(" in {}", serving::place(found)),
        (None, Some(PhaseKind::Setup)) => " during set-up".into(),
        (None, Some(phase)) => format!(" in {}", phase_name(phase)),
        (None, None) => String::new(),
    };
    let memory = match verdict.message.memory {
        MemoryKind::Card => "memory",
        MemoryKind::Host => "host memory",
        MemoryKind::Pinned => "pinned host memory",
        MemoryKind::Shared => "shared memory",
    };
    Tone::Bad.says(format!("Out of {memory}{when}: {}. {}", kind(verdict), account(verdict)))
}

fn kind(verdict: &MessageVerdict) -> String {
    let kind = match (verdict.diagnosis, verdict.diagnosis.kind()) {
        (MessageDiagnosis::OfEngine(_), _) if let Some(kind) = serving::kind(verdict) => kind,
        (MessageDiagnosis::HostMemory | MessageDiagnosis::SharedMemory, _) => "this is not the card's memory",
        (MessageDiagnosis::NoMps, _) => "MPS does not work on this machine",
        (MessageDiagnosis::OverReserve, _) => "a limit on the size of one segment",
        (_, DiagnosisKind::Unknown) => "the message does not show why",
        (_, kind) => kind_name(kind),
    };
    if verdict.certainty == Certainty::Likely { format!("most likely, {kind}") } else { kind.into() }
}
