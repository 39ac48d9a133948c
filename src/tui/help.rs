//! The pages behind `?`.

use super::keys::{GROUPS, bindings};
use super::line::COMMANDS;
use crate::alloc::{KINDS, Kind};
use crate::format::scenario::VERBS;
use crate::report::{Passage, Tone, spaced};

const LEGEND: [(&str, &str); 6] = [
    ("█ used", "holds a buffer; a thin bar is one smaller than a cell"),
    ("░ free", "reserved from the device, and ready for a request"),
    ("▚ pending", "freed, but another stream may still use it"),
    ("╳ stranded", "padding, a tail or a freed buffer, lost until a reset"),
    ("┄ unmapped", "addresses with no memory behind them, not to scale"),
    ("▲ ━ ═ ▞", "a cut, seam or cursor; this step's block; the picked one; damage"),
];

pub fn pages() -> Vec<(String, Vec<Passage>)> {
    let general = [("Keys".into(), keys()), ("Typing".into(), commands())];
    general.into_iter().chain(KINDS.map(|kind| (kind.name.into(), allocator(kind)))).collect()
}

fn entry(name: &str, width: usize, meaning: &str) -> Passage {
    Passage { indent: width + 3, ..Tone::Plain.says(format!("  {name:<width$} {meaning}")) }
}

fn keys() -> Vec<Passage> {
    let width = bindings()
        .filter(|binding| !binding.help.is_empty())
        .map(|binding| binding.long().chars().count())
        .max()
        .unwrap_or(0);
    let groups = GROUPS.iter().filter(|(title, _)| !title.is_empty()).map(|(title, bindings)| {
        [Tone::Heading.says(*title)]
            .into_iter()
            .chain(bindings.iter().map(|binding| entry(&binding.long(), width, binding.help)))
            .collect()
    });
    let mouse = vec![
        Tone::Heading.says("Mouse"),
        entry("click", width, "pick a block, a bin, a line or a step"),
        entry("wheel", width, "scroll; with ctrl, zoom"),
    ];
    spaced(groups.chain([mouse, legend()]))
}

fn commands() -> Vec<Passage> {
    let steps = VERBS.iter().map(|(verb, usage)| entry(verb, 15, usage));
    let commands = COMMANDS.iter().map(|(verb, usage, meaning)| entry(&format!("{verb} {usage}"), 17, meaning));
    spaced([
        vec![Tone::Plain.says("Press : and type. Tab completes, and ↑ recalls earlier lines.")],
        [Tone::Heading.says("Commands")].into_iter().chain(commands).collect(),
        [Tone::Heading.says("Steps (also just as a file has them)")].into_iter().chain(steps).collect(),
    ])
}

fn legend() -> Vec<Passage> {
    [Tone::Heading.says("On the Map")]
        .into_iter()
        .chain(LEGEND.iter().map(|(glyph, meaning)| entry(glyph, 11, meaning)))
        .collect()
}

fn allocator(kind: &Kind) -> Vec<Passage> {
    let rules = (1..).zip(kind.rules).map(|(number, rule)| entry(&format!("{number}."), 2, rule));
    spaced([
        [Tone::Heading.says(format!("{}: {}", kind.name, kind.source))].into_iter().chain(rules).collect(),
        legend(),
    ])
}
