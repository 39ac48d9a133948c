//! The pages behind `?`.

use super::keys::GROUPS;
use super::line::COMMANDS;
use crate::alloc::{ALLOCATORS, AllocatorInfo, PLAN_ALLOCATOR, PROGRAM_ALLOCATOR};
use crate::format::scenario::VERBS;
use crate::report::{Paragraph, Tone, spaced};
use crate::tui::state::Page;

const LEGEND: [(&str, &str); 6] = [
    ("█ used", "holds a buffer; a thin bar is one smaller than a cell"),
    ("░ free", "green: reserved from the device, and ready for a request"),
    ("▚ pending", "freed, but another stream may still use it"),
    ("╳ stranded", "padding, a tail or a freed buffer, lost until a reset"),
    ("┄ unmapped", "addresses with no memory behind them, not to scale"),
    ("▲ ━ ═ ▞", "a cut, seam or cursor; this step's block; the picked one; damage"),
];

const EDITS: [(&str, &str); 6] = [
    ("drop QUERY", "they are never made"),
    ("scale FACTOR QUERY", "they are that many times as large"),
    ("release QUERY", "they are freed by the end of their iteration, or with none before the next"),
    ("pool QUERY", "they go to a pool of their own"),
    ("empty-cache QUERY", "each follows a call of empty_cache"),
    ("empty-cache-once …", "only the first of each iteration does"),
];

const TERMS: [(&str, &str); 7] = [
    ("train.py:12  forward", "a line, file or function anywhere in the stack, or a buffer's name"),
    ("blame:train.py:12", "that is the innermost line of your own; stack:none has no line"),
    ("role:activations", "also phase:backward, stream:1 and pool:1"),
    ("holder:self.kept", "the variable that holds it"),
    ("size>1MiB  size<4GiB", "as requested"),
    ("age>100", "in events; in an edit, its whole life"),
    ("has:attn", "any part of a path or a name"),
];

pub fn pages() -> Vec<Page> {
    let mut pages = vec![Page::new("Keys", keys()), Page::new("Typing", commands())];
    pages.extend(
        ALLOCATORS
            .into_iter()
            .chain([&PLAN_ALLOCATOR, &PROGRAM_ALLOCATOR])
            .map(|info| Page::new(info.name, allocator(info))),
    );
    pages
}

fn section(title: &str, entries: impl IntoIterator<Item = Paragraph>) -> Vec<Paragraph> {
    [Tone::Heading.says(title)].into_iter().chain(entries).collect()
}

fn entry(name: &str, width: usize, meaning: &str) -> Paragraph {
    Paragraph { indent: width + 3, ..Tone::Plain.says(format!("  {name:<width$} {meaning}")) }
}

fn keys() -> Vec<Paragraph> {
    let listed = GROUPS.iter().flat_map(|group| group.bindings);
    let width = listed.map(|binding| binding.long().chars().count()).max().unwrap_or(0);
    let mut sections = Vec::new();
    for group in GROUPS {
        sections.push(section(
            group.title,
            group.bindings.iter().map(|binding| entry(&binding.long(), width, binding.help)),
        ));
    }
    let mouse = [
        entry("click", width, "pick a block, a bin, a line or a step"),
        entry("wheel", width, "scroll; with ctrl, zoom"),
    ];
    sections.push(section("Mouse", mouse));
    sections.push(legend());
    spaced(sections)
}

fn commands() -> Vec<Paragraph> {
    let steps = VERBS.iter().map(|verb| entry(verb.word, 15, verb.usage));
    let commands =
        COMMANDS.iter().map(|command| entry(&format!("{} {}", command.verb, command.usage), 17, command.meaning));
    spaced([
        vec![Tone::Plain.says("Press : and type. Tab completes, and ↑ recalls earlier lines.")],
        section("Commands", commands),
        section("Edits, after `:what-if`", EDITS.iter().map(|(edit, meaning)| entry(edit, 20, meaning))),
        section(
            "Queries, in an edit or after `/`. All their terms must hold",
            TERMS.iter().map(|(term, meaning)| entry(term, 20, meaning)),
        ),
        section("Steps (also just as a file has them)", steps),
    ])
}

fn legend() -> Vec<Paragraph> {
    section("On the Map", LEGEND.iter().map(|(glyph, meaning)| entry(glyph, 11, meaning)))
}

fn allocator(info: &AllocatorInfo) -> Vec<Paragraph> {
    let rules = (1..).zip(info.rules).map(|(number, rule)| entry(&format!("{number}."), 2, rule));
    let options = Tone::Dim.says(format!("Options, as `:rule` takes them: {}", info.examples.join("  ")));
    spaced([
        section(&format!("{}: {}", info.name, info.source), rules),
        Vec::from_iter((!info.examples.is_empty()).then_some(options)),
        legend(),
    ])
}
