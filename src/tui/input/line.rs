//! What a line typed after `:` means.

use std::path::{Path, PathBuf};

use crate::alloc::Spec;
use crate::base::unknown;
use crate::edit::Edit;
use crate::format::scenario::{VERBS, squeeze};
use crate::tui::state::{AppCommand, ChangeCommand, QuizReply, SessionCommand, ShareRequest, TimeCommand};
use crate::workload::Capacity;

/// A command that is not a step.
pub struct LineHelp {
    pub verb: &'static str,
    pub usage: &'static str,
    pub meaning: &'static str,
}

const fn help(verb: &'static str, usage: &'static str, meaning: &'static str) -> LineHelp {
    LineHelp { verb, usage, meaning }
}

pub const COMMANDS: [LineHelp; 21] = [
    help("allocator", "SPEC…", "run on these, side by side; `all` is one of each kind, and none the file's own"),
    help("capacity", "SIZE", "change the device's size; `unlimited` is no limit"),
    help("what-if", "EDIT or SETTING…", "an edit of the program, or settings or SPECs, beside the first run"),
    help("rule", "OPTION…", "change a rule of this allocator, such as fit:best, and keep the old run beside the new"),
    help("program", "[COMMAND]", "run an allocator of your own beside these; with no command, drop it"),
    help("plan", "", "run the best packing beside these, or drop it"),
    help("compare", "", "rank these allocators, and say where they part"),
    help("tune", "", "search the allocator's settings"),
    help("explain", "", "the whole report"),
    help("goto", "N", "go to a step; a bare number does too"),
    help("answer", "NUMBER", "answer a question, with a size or a count"),
    help("gpu", "N", "show another GPU of a snapshot"),
    help("dump", "N", "show another dump of a log"),
    help("open", "FILE", "open a file or a built-in scenario"),
    help("diff", "FILE", "show in the Tree what differs from that run's peak"),
    help("save", "[FILE]", "write the run as a scenario"),
    help("export", "FILE [source]", "write the report as one HTML page; with `source`, it quotes the blamed lines"),
    help("screenshot", "FILE", "save this frame, as .svg or .txt"),
    help("undo", "", "undo a change"),
    help("redo", "", "redo it"),
    help("quit", "", "quit"),
];

/// The words that a line can start with.
pub fn verbs() -> impl Iterator<Item = &'static str> {
    VERBS.iter().map(|step| step.word).chain(COMMANDS.iter().map(|command| command.verb))
}

/// How the line's verb is used.
pub fn usage(line: &str) -> Option<String> {
    let verb = line.split_whitespace().next()?;
    let of_step = VERBS.iter().find(|step| step.word == verb).map(|step| step.usage);
    let usage = of_step.or(COMMANDS.iter().find(|command| command.verb == verb).map(|command| command.usage))?;
    Some(format!("{verb} {usage}"))
}

pub fn parse(line: &str) -> Result<AppCommand, String> {
    let line = line.trim();
    let (verb, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let rest = rest.trim();
    let misused = || format!("write: {}", usage(line).unwrap_or_default());
    let seek = |text: &str| {
        text.replace([',', '_'], "").parse().ok().map(|position| AppCommand::time(TimeCommand::Seek(position)))
    };
    Ok(match (&*squeeze(verb), rest) {
        ("allocator" | "allocators", _) => {
            AppCommand::change(ChangeCommand::Allocators(specs(rest, Spec::parse_or_all)?.concat()))
        }
        ("capacity" | "whatif" | "open" | "diff" | "answer" | "rule" | "export" | "screenshot", "") => {
            return Err(misused());
        }
        ("capacity", _) => AppCommand::change(ChangeCommand::Capacity(Capacity::parse(rest)?)),
        ("whatif", _) if Edit::looks_like(rest) => AppCommand::change(ChangeCommand::Edit(Edit::parse(rest)?)),
        ("whatif", _) => AppCommand::change(ChangeCommand::WhatIf(specs(rest, |text| Ok(text.to_owned()))?)),
        ("rule", _) => AppCommand::change(ChangeCommand::Rule(rest.split_whitespace().collect::<Vec<_>>().join(","))),
        ("program", "") => AppCommand::change(ChangeCommand::Programs(Vec::new())),
        ("program", _) => AppCommand::change(ChangeCommand::Programs(vec![program(rest)?])),
        ("plan", "") => AppCommand::change(ChangeCommand::Plan),
        ("compare", "") => AppCommand::Session(SessionCommand::Compare),
        ("tune", "") => AppCommand::Session(SessionCommand::Tune),
        ("explain", "") => AppCommand::Session(SessionCommand::Explain),
        ("goto", _) => seek(rest).ok_or_else(misused)?,
        ("answer", _) => AppCommand::Session(SessionCommand::Answer(QuizReply::Typed(rest.into()))),
        ("gpu", _) => AppCommand::Session(SessionCommand::Gpu(rest.parse().map_err(|_| misused())?)),
        ("dump", _) => AppCommand::Session(SessionCommand::Dump(rest.parse().map_err(|_| misused())?)),
        ("diff", _) => AppCommand::Session(SessionCommand::Diff(path(rest))),
        ("open", _) => AppCommand::Open(path(rest)),
        ("save" | "w", _) => AppCommand::Session(SessionCommand::Save((!rest.is_empty()).then(|| path(rest)))),
        ("export", _) => {
            let file = [" source", " --source"].into_iter().find_map(|word| rest.strip_suffix(word));
            AppCommand::Share(ShareRequest::Page {
                path: path(file.unwrap_or(rest).trim()),
                with_source: file.is_some(),
            })
        }
        ("screenshot", _) => AppCommand::Share(ShareRequest::Screenshot(path(rest))),
        ("undo", "") => AppCommand::change(ChangeCommand::Undo),
        ("redo", "") => AppCommand::change(ChangeCommand::Redo),
        ("help", _) => AppCommand::Help,
        ("quit" | "q", "") => AppCommand::Quit,
        _ if let Some(command) = seek(line) => command,
        (word, _) if line.contains('(') || VERBS.iter().any(|step| squeeze(step.word) == word) => {
            AppCommand::change(ChangeCommand::Append(line.into()))
        }
        _ if Edit::looks_like(line) => AppCommand::change(ChangeCommand::Edit(Edit::parse(line)?)),
        _ if usage(line).is_some() => return Err(misused()),
        _ => return Err(unknown("step or command", verb, &verbs().collect::<Vec<_>>())),
    })
}

fn specs<T>(text: &str, parse: fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    // A space after a comma is inside a SPEC, not between two.
    text.replace(", ", ",").split_whitespace().map(parse).collect()
}

/// The quotes that a shell needs around the whole command are not needed here, and are forgiven.
fn program(text: &str) -> Result<Spec, String> {
    match shlex::split(text).as_deref() {
        Some([whole]) if !Path::new(whole).is_file() => Spec::program(whole),
        _ => Spec::program(text),
    }
}

/// No shell has been at it, so quotes and `~` are still there.
pub fn path(text: &str) -> PathBuf {
    let text = text.trim_matches(['"', '\'']);
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => text.into(),
    }
}

/// Random lines must not read, write or run whatever they happen to name.
#[cfg(any(test, fuzzing))]
pub fn touches_files(line: &str) -> bool {
    matches!(
        parse(line),
        Ok(AppCommand::Open(_)
            | AppCommand::Share(_)
            | AppCommand::Session(
                SessionCommand::Save(_) | SessionCommand::Diff(_) | SessionCommand::Change(ChangeCommand::Programs(_))
            ))
    )
}
