//! The words that could stand at the cursor of a typed line.

use std::collections::BTreeSet;

use super::line;
use crate::alloc::{ALLOCATORS, PLAN_ALLOCATOR};
use crate::edit::{Edit, EditAction, Query};
use crate::format::built_in_names;
use crate::tui::state::{Prompt, Session};
use crate::workload::{KernelKind, Role, Step};

const MAX_CHOICES: usize = 200;

pub fn choices(prompt: &Prompt, session: Option<&Session>) -> Vec<String> {
    let (head, word) = prompt.before_cursor().split_at(prompt.word_start());
    let allocators = ALLOCATORS.into_iter().chain([&PLAN_ALLOCATOR]).map(|kind| kind.name.to_owned());
    let is_second_word = head.split_whitespace().count() == 1;
    let is_in_edit = head.strip_prefix("what-if").is_some_and(Edit::looks_like);
    let words: Box<dyn Iterator<Item = String>> = match (head.split_whitespace().next(), session) {
        (_, Some(session)) if prompt.is_search() || is_in_edit => Box::new(query_terms(session)),
        (None, _) => Box::new(line::verbs().map(String::from)),
        (Some("allocator"), _) => Box::new(allocators.chain(["all".into()])),
        (Some("what-if"), _) => {
            Box::new(settings(session).into_iter().chain(EditAction::VERBS.map(String::from)).chain(allocators))
        }
        (Some("rule"), Some(session)) => {
            Box::new(session.sim().spec.info.examples.iter().map(|&option| option.to_owned()))
        }
        (Some("open"), _) => Box::new(files(word).into_iter().chain(built_in_names().map(String::from))),
        (Some("save" | "export" | "screenshot" | "diff" | "program"), _) => Box::new(files(word).into_iter()),
        (Some("gpu"), Some(session)) => {
            Box::new(session.files().gpus.iter().map(|workload| workload.evidence.gpu().to_string()))
        }
        (Some("launch"), Some(session)) if is_second_word => {
            let kernels = KernelKind::ALL.map(|kind| format!("{kind:?}").to_lowercase());
            Box::new(op_names(session).chain(kernels).collect::<BTreeSet<_>>().into_iter())
        }
        (Some("free" | "read" | "write" | "record_stream" | "launch" | "resize" | "fork"), Some(session)) => {
            Box::new(live_names(session))
        }
        (Some("replay"), Some(session)) => {
            Box::new(session.workload().captures().into_iter().map(|(capture, _)| capture.graph.to_string()))
        }
        (Some("wait_event"), Some(session)) if is_second_word => Box::new(event_names(session).into_iter()),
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

/// The lines that hold most, the roles, and the names of what is live.
fn query_terms(session: &Session) -> impl Iterator<Item = String> {
    const LINES: usize = 30;
    let stacks = &session.workload().stacks;
    let lines = session.revision().main_lines().iter().filter_map(|blame| blame.line()).take(LINES);
    let roles =
        Role::ALL.into_iter().filter(|_| session.facts().job.is_known).map(|role| format!("role:{}", role.name()));
    lines.map(|line| Query::name_of(line, stacks)).chain(roles).chain(live_names(session))
}

fn op_names(session: &Session) -> impl Iterator<Item = String> {
    session.workload().steps.iter().filter_map(|step| match step {
        Step::Load(op) => Some(op.name.to_string()),
        _ => None,
    })
}

fn event_names(session: &Session) -> BTreeSet<String> {
    let name = |step: &Step| if let Step::RecordEvent(event, _) = step { Some(event.to_string()) } else { None };
    session.workload().steps.iter().filter_map(name).collect()
}

fn live_names(session: &Session) -> impl Iterator<Item = String> {
    let allocations = session.sorted_blocks().blocks().filter_map(|(_, block)| block.allocation);
    // A table may share all its pages, and so be named on none.
    let tables = session.sim().page_tables().into_iter().flat_map(|tables| tables.tables());
    let paged: BTreeSet<_> = tables.map(|table| (table.request.buffer, table.born)).collect();
    let is_paged = !paged.is_empty();
    let buffers =
        allocations.filter(move |_| !is_paged).map(|allocation| (allocation.buffer, allocation.born)).chain(paged);
    buffers.map(|(buffer, born)| session.workload().buffer_name(buffer, born))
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
