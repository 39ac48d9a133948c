//! A hosted program in words: what it was asked, what it said, and why it stopped.

use crate::alloc::{BadAnswer, Exchange, ProgramHalt};
use crate::analysis::OwnershipChange;
use crate::engine::Simulator;
use crate::heap::Span;
use crate::report::{Paragraph, Tone, allocation_name, capitalised};
use crate::workload::{Birth, Step, Workload};

const MAX_HANDOVERS: usize = 12;
const SKETCH_WIDTH: u128 = 24;

pub fn exchange(exchange: &Exchange) -> Vec<Paragraph> {
    let Ok(answer) = exchange.answer else { return Vec::new() };
    let mut paragraphs = vec![Tone::Plain.says(format!("To `{}` the program answers `{answer}`.", exchange.question))];
    paragraphs.extend(exchange.comment.iter().map(|comment| Tone::Good.says(format!("It says: {comment}"))));
    paragraphs
}

/// For the step at which it halted.
pub fn halt(halt: &ProgramHalt, sim: &Simulator, workload: &Workload) -> Vec<Paragraph> {
    let text = halt.to_string();
    let mut lines = text.lines();
    let mut paragraphs = vec![Tone::Bad.says(capitalised(lines.next().unwrap_or_default()))];
    // Python underlines parts of a line, which costs rows that its last line needs.
    paragraphs.extend(lines.filter(|line| line.contains(char::is_alphanumeric)).map(|line| Tone::Warning.says(line)));
    if let ProgramHalt::Wrong { block, flaw: BadAnswer::Overlap { victim, allocation, id } } = *halt {
        let request = sim.last_step(workload).and_then(Step::request);
        let name = request.map(|request| workload.buffer_name(request.buffer, Birth::at(sim.position - 1)));
        let both = block.offset.min(victim.offset)..block.end().max(victim.end());
        let born = allocation.born.step().map(|step| format!(" since {} {}", workload.step_noun(), step + 1));
        paragraphs.push(Tone::Bad.row(sketch(block, &both, &format!("{}, new", name.unwrap_or_default()))));
        let old = format!("{} (id {id}), live{}", allocation_name(workload, allocation), born.unwrap_or_default());
        paragraphs.push(Tone::Plain.row(sketch(victim, &both, &old)));
    }
    paragraphs.push(Tone::Dim.says("The run stops here."));
    paragraphs
}

/// The latest first.
pub fn provenance(ownership_changes: &[OwnershipChange], workload: &Workload) -> Vec<Paragraph> {
    let mut paragraphs = vec![Tone::Heading.says("Who has had the bytes of the new block. `:goto N` goes to a step.")];
    for OwnershipChange { step, block, allocation, is_free } in ownership_changes.iter().rev().take(MAX_HANDOVERS) {
        let verb = if *is_free { "gave back" } else { "got" };
        let name = allocation_name(workload, *allocation);
        paragraphs.push(Tone::Plain.row(format!("  {}: {name} {verb} {}..{}", step + 1, block.offset, block.end())));
    }
    paragraphs
}

/// One of two blocks, on a scale that has just the two. However small they are in the pool, their overlap shows.
fn sketch(block: Span, both: &std::ops::Range<u64>, name: &str) -> String {
    let scaled = |offset: u64| u128::from(offset - both.start) * SKETCH_WIDTH;
    let length = u128::from(both.end - both.start);
    let cells = scaled(block.offset) / length..scaled(block.end()).div_ceil(length);
    let bar: String = (0..SKETCH_WIDTH).map(|cell| if cells.contains(&cell) { '█' } else { '·' }).collect();
    format!("  {bar} {}..{} {name}", block.offset, block.end())
}
