//! Makes a shrunk run fit to read: names from source lines, notes, and a check of its own.

use std::collections::HashMap;
use std::sync::Arc;

use crate::analysis::{Oom, Shrunk};
use crate::base::{Bytes, Count};
use crate::report::{blame_name, headline};
use crate::workload::*;

/// With `anonymous`, nothing in the result comes from the names of files, functions or buffers.
pub fn annotate(shrunk: &Shrunk, source: &Workload, anonymous: bool) -> Workload {
    let mut scenario = Renamer::new(&shrunk.scenario, source.evidence.is_recorded(), anonymous).rename();
    let steps = scenario.steps.len();
    let noun = source.step_noun();
    scenario.title = if anonymous { "An OOM, shrunk".into() } else { format!("The OOM of {}, shrunk", source.title) };
    scenario.summary = format!("It fails as {noun} {} of the original did.", Count(shrunk.original.event as u64 + 1));
    if let Some(note) = source.evidence.dry_run() {
        scenario.summary += &format!(" That was {}.", note.label());
    }

    let Some(verdict) = shrunk.verdict_on(&scenario) else { return scenario };
    let oom = &verdict.oom;
    let expected = Expectation {
        allocator: Some(verdict.spec.to_string()),
        status: Some(Status::Oom),
        largest_free_block: Some(oom.largest_free_block),
        ..Expectation::default()
    };

    let opening = format!(
        "Only the {noun}s that it takes are kept. The capacity leaves the device the same {} free at the end.",
        Bytes(oom.device_free)
    );
    let mut marks = vec![note(0, opening)];
    marks.extend(notes_on_non_releasable(oom, &scenario));
    marks.push(note(steps - 1, headline(&verdict, &scenario).text));
    marks.sort_by_key(|mark| mark.at);
    if shrunk.program.is_some() {
        marks.insert(0, note(0, "This OOM is a program's, which no file can name. Add it with --program.".into()));
    } else {
        marks.push(Mark { at: steps, kind: MarkKind::Expect(Arc::new(expected)) });
    }
    Workload { marks, ..scenario }
}

fn note(at: usize, text: String) -> Mark {
    Mark { at, kind: MarkKind::Note(text.into()) }
}

/// A note before the first request of each of the two lines that keep most from being released.
fn notes_on_non_releasable(oom: &Oom, scenario: &Workload) -> Vec<Mark> {
    let Some(detail) = &oom.detail else { return Vec::new() };
    let mut notes = Vec::new();
    for holder in detail.holdings.by_non_releasable() {
        let Some(line) = holder.blame.line().filter(|_| holder.non_releasable >= oom.request / 10) else { continue };
        let is_its =
            |step: &Step| step.request().is_some_and(|request| scenario.stacks.blame(request.stack) == Some(line));
        if let Some(first) = scenario.steps.iter().position(is_its) {
            let who = blame_name(scenario, holder.blame);
            notes.push(note(
                first,
                format!(
                    "The blocks of {who} stay, and will keep {} from being released.",
                    Bytes(holder.non_releasable)
                ),
            ));
        }
    }
    notes.truncate(2);
    notes
}

/// Calls each buffer after the line that allocates it.
struct Renamer<'a> {
    plain: &'a Workload,
    is_from_trace: bool,
    anonymous: bool,
    buffers: BufferNames,
    stacks: Stacks,
    /// The source lines in the order of their first request, which is what numbers them in an anonymous file.
    lines: Vec<LineId>,
    /// How many buffers have been called after each stem.
    uses: HashMap<String, usize>,
    /// The new id of each old buffer.
    current: HashMap<BufferId, BufferId>,
}

impl<'a> Renamer<'a> {
    fn new(plain: &'a Workload, is_from_trace: bool, anonymous: bool) -> Self {
        Self {
            plain,
            is_from_trace,
            anonymous,
            buffers: BufferNames::default(),
            stacks: Stacks::default(),
            lines: Vec::new(),
            uses: HashMap::new(),
            current: HashMap::new(),
        }
    }

    fn rename(mut self) -> Workload {
        let mut steps = self.plain.steps.clone();
        for step in &mut steps {
            if let Step::Alloc(request) | Step::Fork { request, .. } = step {
                self.name(request);
            }
            for buffer in step.buffers_mut() {
                *buffer = match self.current.get(buffer) {
                    Some(&renamed) => renamed,
                    None => BufferId::new(self.buffers.intern("unknown")),
                };
            }
        }
        Workload { steps, buffers: self.buffers, stacks: Arc::new(self.stacks), ..self.plain.clone() }
    }

    fn name(&mut self, request: &mut Request) {
        let stem = match self.plain.stacks.blame(request.stack) {
            Some(line) if self.anonymous => {
                let label = format!("line{}", self.number_of(line));
                request.stack = self.stacks.intern_label(&label);
                label
            }
            Some(line) => {
                let line = self.plain.stacks.line(line);
                request.stack = self.stacks.intern_label(&line.to_string());
                line.short().replace(".py:", "_")
            }
            None => {
                request.stack = StackId::EMPTY;
                if self.anonymous || self.is_from_trace {
                    "buffer".into()
                } else {
                    self.plain.buffer_name(request.buffer, Birth::BEFORE_RECORDING)
                }
            }
        };
        let uses = self.uses.entry(stem.clone()).or_default();
        *uses += 1;
        let name = if *uses == 1 { stem } else { format!("{stem}.{uses}") };
        request.prefer = request.prefer.and_then(|buffer| self.current.get(&buffer).copied());
        self.current.insert(request.buffer, BufferId::new(self.buffers.intern(&name)));
    }

    fn number_of(&mut self, line: LineId) -> usize {
        if !self.lines.contains(&line) {
            self.lines.push(line);
        }
        self.lines.iter().take_while(|&&other| other != line).count() + 1
    }
}
