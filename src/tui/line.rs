//! What a typed line means, and the words that could come next in it.

use std::path::PathBuf;

use super::command::Command;
use super::prompt::Prompt;
use super::session::Session;
use crate::alloc::{KINDS, Spec};
use crate::base::unknown;
use crate::format::built_in_names;
use crate::format::scenario::VERBS;
use crate::workload::{Capacity, Step};

/// Each command that is not a step, what follows it, and what it does.
pub const COMMANDS: [(&str, &str, &str); 12] = [
    ("allocator", "SPEC…", "run on these, side by side; `all` is all five, and none the file's own"),
    ("capacity", "SIZE", "change the device's size; `unlimited` is no limit"),
    ("what-if", "SETTING…", "PyTorch settings or SPECs, beside the first run"),
    ("tune", "", "search PyTorch's settings"),
    ("explain", "", "the whole report"),
    ("goto", "N", "go to a step; a bare number does too"),
    ("gpu", "N", "show another GPU of a snapshot"),
    ("open", "FILE", "open a file or a built-in scenario"),
    ("save", "[FILE]", "write the run as a scenario"),
    ("undo", "", "undo a change"),
    ("redo", "", "redo it"),
    ("quit", "", "quit"),
];

const SETTINGS: [&str; 4] =
    ["expandable_segments:True", "max_split_size_mb:", "roundup_power2_divisions:", "large_segment_size_mb:"];
const MOST_CHOICES: usize = 200;

fn verbs() -> impl Iterator<Item = (&'static str, &'static str)> {
    VERBS.into_iter().chain(COMMANDS.map(|(verb, usage, _)| (verb, usage)))
}

pub fn parse(line: &str) -> Result<Command, String> {
    let line = line.trim();
    let (verb, rest) = line.split_once(char::is_whitespace).map_or((line, ""), |(verb, rest)| (verb, rest.trim()));
    let misused = || format!("write: {}", usage(line).unwrap_or_default());
    let number = |text: &str| text.replace([',', '_'], "").parse::<usize>().ok();
    // A space after a comma is inside a SPEC, not between two.
    let specs = |parse: fn(&str) -> Result<Spec, String>| {
        rest.replace(", ", ",").split_whitespace().map(parse).collect::<Result<Vec<_>, _>>()
    };
    let squeeze = |word: &str| word.to_lowercase().replace(['_', '-'], "");
    Ok(match (&*squeeze(verb), rest) {
        ("allocator" | "allocators", "all") => {
            Command::Allocators(KINDS.iter().map(|kind| Spec::parse(kind.name)).collect::<Result<_, _>>()?)
        }
        ("allocator" | "allocators", _) => Command::Allocators(specs(Spec::parse)?),
        ("capacity" | "whatif" | "open", "") => return Err(misused()),
        ("capacity", _) => Command::Capacity(Capacity::parse(rest)?),
        ("whatif", _) => Command::WhatIf(specs(setting_or_spec)?),
        ("tune", "") => Command::Tune,
        ("explain", "") => Command::Explain,
        ("goto", _) => Command::Seek(number(rest).ok_or_else(misused)?),
        ("gpu", _) => Command::Gpu(rest.parse().map_err(|_| misused())?),
        ("open", _) => Command::Open(path(rest)),
        ("save" | "w", _) => Command::Save((!rest.is_empty()).then(|| path(rest))),
        ("undo", "") => Command::Undo,
        ("redo", "") => Command::Redo,
        ("help", _) => Command::Help,
        ("quit" | "q", "") => Command::Quit,
        _ if let Some(position) = number(line) => Command::Seek(position),
        (word, _) if line.contains('(') || VERBS.iter().any(|(step, _)| squeeze(step) == word) => {
            Command::Append(line.into())
        }
        _ if usage(line).is_some() => return Err(misused()),
        _ => return Err(unknown("step or command", verb, &verbs().map(|(verb, _)| verb).collect::<Vec<_>>())),
    })
}

/// Random lines must not read or write whatever they happen to name.
#[cfg(any(test, fuzzing))]
pub fn touches_files(line: &str) -> bool {
    matches!(parse(line), Ok(Command::Open(_) | Command::Save(_)))
}

fn setting_or_spec(text: &str) -> Result<Spec, String> {
    Spec::parse_setting(text, crate::alloc::USUALLY_TUNED)
}

/// No shell has been at it, so quotes and `~` are still there.
fn path(text: &str) -> PathBuf {
    let text = text.trim_matches(['"', '\'']);
    text.strip_prefix("~/").zip(std::env::home_dir()).map_or(text.into(), |(rest, home)| home.join(rest))
}

/// How the line's verb is used.
pub fn usage(line: &str) -> Option<String> {
    let first = line.split_whitespace().next()?;
    verbs().find(|(verb, _)| *verb == first).map(|(verb, usage)| format!("{verb} {usage}"))
}

pub fn choices(prompt: &Prompt, session: Option<&Session>) -> Vec<String> {
    let (head, word) = prompt.before.split_at(prompt.word_start());
    let words: Box<dyn Iterator<Item = String>> = match (head.split_whitespace().next(), session) {
        (_, Some(session)) if prompt.sigil == '/' => Box::new(live_names(session)),
        (None, _) => Box::new(verbs().map(|(verb, _)| verb.into())),
        (Some("allocator"), _) => Box::new(KINDS.iter().map(|kind| kind.name).chain(["all"]).map(String::from)),
        (Some("what-if"), _) => Box::new(SETTINGS.into_iter().chain(KINDS.map(|kind| kind.name)).map(String::from)),
        (Some("open"), _) => Box::new(files(word).into_iter().chain(built_in_names().map(String::from))),
        (Some("save"), _) => Box::new(files(word).into_iter()),
        (Some("gpu"), Some(session)) => {
            Box::new(session.gpus.iter().map(|workload| workload.evidence.gpu().to_string()))
        }
        (Some("launch"), Some(session)) if head.split_whitespace().count() == 1 => Box::new(
            session
                .workload()
                .steps
                .iter()
                .filter_map(|step| if let Step::Load(op) = step { Some(op.name.to_string()) } else { None }),
        ),
        (Some("free" | "read" | "write" | "record_stream" | "launch"), Some(session)) => Box::new(live_names(session)),
        _ => Box::new(std::iter::empty()),
    };
    words.filter(|choice| choice.starts_with(word)).take(MOST_CHOICES).collect()
}

fn live_names(session: &Session) -> impl Iterator<Item = String> {
    session
        .chart()
        .blocks()
        .filter_map(|(_, block)| block.tenant)
        .map(|tenant| session.workload().buffer_name(tenant.buffer, tenant.born))
}

fn files(word: &str) -> Vec<String> {
    let (folder, name) = word.split_at(word.rfind('/').map_or(0, |slash| slash + 1));
    let entries =
        std::fs::read_dir(if folder.is_empty() { ".".into() } else { path(folder) }).into_iter().flatten().flatten();
    let shown = entries.filter(|entry| name.starts_with('.') || !entry.file_name().to_string_lossy().starts_with('.'));
    let mut names: Vec<String> = shown
        .map(|entry| format!("{folder}{}{}", entry.file_name().display(), if entry.path().is_dir() { "/" } else { "" }))
        .collect();
    names.sort();
    names
}
