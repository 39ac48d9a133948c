//! The words that could stand at the cursor of a typed line.

use std::collections::BTreeSet;

use super::line;
use crate::alloc::{ALLOCATORS, PLAN_ALLOCATOR};
use crate::format::built_in_names;
use crate::tui::state::{Prompt, Session};
use crate::workload::{KernelKind, Step};

const MAX_CHOICES: usize = 200;

pub fn choices(prompt: &Prompt, session: Option<&Session>) -> Vec<String> {
    let (head, word) = prompt.before_cursor().split_at(prompt.word_start());
    let allocators = ALLOCATORS.into_iter().chain([&PLAN_ALLOCATOR]).map(|kind| kind.name.to_owned());
    let is_second_word = head.split_whitespace().count() == 1;
    let words: Box<dyn Iterator<Item = String>> = match (head.split_whitespace().next(), session) {
        (_, Some(session)) if prompt.is_search() => Box::new(live_names(session)),
        (None, _) => Box::new(line::verbs().map(String::from)),
        (Some("allocator"), _) => Box::new(allocators.chain(["all".into()])),
        (Some("what-if"), _) => Box::new(settings(session).into_iter().chain(allocators)),
        (Some("rule"), Some(session)) => {
            Box::new(session.sim().spec.info.examples.iter().map(|&option| option.to_owned()))
        }
        (Some("open"), _) => Box::new(files(word).into_iter().chain(built_in_names().map(String::from))),
        (Some("save" | "diff" | "program"), _) => Box::new(files(word).into_iter()),
        (Some("gpu"), Some(session)) => {
            Box::new(session.files().gpus.iter().map(|workload| workload.evidence.gpu().to_string()))
        }
        (Some("launch"), Some(session)) if is_second_word => {
            let kernels = KernelKind::ALL.map(|kind| format!("{kind:?}").to_lowercase());
            Box::new(op_names(session).chain(kernels).collect::<BTreeSet<_>>().into_iter())
        }
        (Some("free" | "read" | "write" | "record_stream" | "launch"), Some(session)) => Box::new(live_names(session)),
        _ => return Vec::new(),
    };
    words.filter(|choice| choice.starts_with(word)).take(MAX_CHOICES).collect()
}

fn settings(session: Option<&Session>) -> Vec<String> {
    let Some(tunables) = session.and_then(|session| session.run().setup.tuned_allocator().tunables) else {
        return Vec::new();
    };
    let keys = tunables.searched_keys.iter().filter(|key| !tunables.first_to_try.starts_with(**key));
    [tunables.first_to_try.to_owned()].into_iter().chain(keys.map(|key| format!("{key}:"))).collect()
}

fn op_names(session: &Session) -> impl Iterator<Item = String> {
    session.workload().steps.iter().filter_map(|step| match step {
        Step::Load(op) => Some(op.name.to_string()),
        _ => None,
    })
}

fn live_names(session: &Session) -> impl Iterator<Item = String> {
    let allocations = session.sorted_blocks().blocks().filter_map(|(_, block)| block.allocation);
    allocations.map(|allocation| session.workload().buffer_name(allocation.buffer, allocation.born))
}

fn files(word: &str) -> Vec<String> {
    let (folder, start) = word.split_at(word.rfind('/').map_or(0, |slash| slash + 1));
    let Ok(entries) = std::fs::read_dir(if folder.is_empty() { ".".into() } else { line::path(folder) }) else {
        return Vec::new();
    };
    let mut names = Vec::new();
    for entry in entries.flatten() {
        let name = entry.file_name().display().to_string();
        if start.starts_with('.') || !name.starts_with('.') {
            names.push(format!("{folder}{name}{}", if entry.path().is_dir() { "/" } else { "" }));
        }
    }
    names.sort();
    names
}
