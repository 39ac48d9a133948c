//! Makes a shrunk run fit to read: names from source lines, notes, and a check of its own.

use std::collections::HashMap;
use std::sync::Arc;

use super::verdict;
use crate::analysis::{Blame, Holder, Oom, Shrunk};
use crate::base::{Bytes, Count};
use crate::engine::Setup;
use crate::workload::*;

/// With `anonymous`, nothing in the result comes from the names of files, functions or buffers.
pub fn annotate(shrunk: &Shrunk, source: &Workload, anonymous: bool) -> Workload {
    let mut scenario = rename(&shrunk.scenario, source.evidence.is_recorded(), anonymous);
    let (steps, noun) = (scenario.steps.len(), source.step_noun());
    scenario.title = if anonymous { "An OOM, shrunk".into() } else { format!("The OOM of {}, shrunk", source.title) };
    scenario.summary =
        format!("{steps} steps that fail as {noun} {} of the original did.", Count(shrunk.original.event as u64 + 1));

    let setup = Setup::as_written(scenario.clone());
    let subject = setup.first().clone();
    let Ok(mut machine) = setup.start(&subject) else { return scenario };
    machine.run_to(&scenario.steps, steps);
    let Some(oom) = Oom::of(&machine, &scenario, &subject, true) else { return scenario };

    let mut notes = vec![(
        0,
        format!(
            "All other {noun}s are deleted, and the capacity lowered so that the device has the same {} free at the end.",
            Bytes(oom.device_free)
        ),
    )];
    let pinners = oom.detail.iter().flat_map(|detail| detail.holdings.pinners());
    let is_worth_a_note = |holder: &&Holder| holder.blame != Blame::NoStack && holder.pinned >= oom.request / 10;
    notes.extend(pinners.filter(is_worth_a_note).take(2).filter_map(|holder| {
        let first = scenario.steps.iter().position(|step| {
            step.request().and_then(|request| scenario.stacks.blame(request.stack)).map(Blame::Line)
                == Some(holder.blame)
        })?;
        Some((
            first,
            format!(
                "The blocks of {} stay, and will keep {} from being released.",
                super::blame_name(&scenario, holder.blame),
                Bytes(holder.pinned)
            ),
        ))
    }));
    notes.push((steps - 1, verdict(&oom, &[], &scenario).0.swap_remove(0).text));
    notes.sort_by_key(|(at, _)| *at);
    scenario.marks = notes.into_iter().map(|(at, text)| Mark { at, kind: MarkKind::Note(text.into()) }).collect();
    let allocator = Some(subject.to_string());
    let expected = Expectation {
        allocator,
        status: Some(Status::Oom),
        largest_free_block: Some(oom.largest_free_block),
        ..Expectation::default()
    };
    scenario.marks.push(Mark { at: steps, kind: MarkKind::Expect(Arc::new(expected)) });
    scenario
}

fn rename(plain: &Workload, from_trace: bool, anonymous: bool) -> Workload {
    let (mut buffers, mut stacks) = (Names::default(), Stacks::default());
    let (mut lines, mut uses): (Vec<LineId>, HashMap<String, usize>) = Default::default();
    let mut current: HashMap<BufferId, BufferId> = HashMap::new();
    let mut steps = plain.steps.clone();
    for step in &mut steps {
        if let Step::Alloc(request) = step {
            let line = plain.stacks.blame(request.stack);
            lines.extend(line.filter(|line| !lines.contains(line)));
            let label = line.map(|line| match anonymous {
                true => format!("line{}", lines.iter().take_while(|&&other| other != line).count() + 1),
                false => plain.stacks.line(line).to_string(),
            });
            let stem = match (line, &label) {
                (_, Some(label)) if anonymous => label.clone(),
                (Some(line), _) => plain.stacks.line(line).short().replace(".py:", "_"),
                _ if anonymous || from_trace => "buffer".into(),
                _ => plain.buffer_name(request.buffer, Birth::BEFORE_RECORDING),
            };
            let count = uses.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1);
            let name = if *count == 1 { stem } else { format!("{stem}.{count}") };
            request.prefer = request.prefer.and_then(|buffer| current.get(&buffer).copied());
            request.stack = label.map_or(StackId::EMPTY, |label| stacks.intern_label(&label));
            current.insert(request.buffer, BufferId::new(buffers.intern(&name)));
        }
        let renamed = |buffer: &mut BufferId| {
            *buffer = current.get(buffer).copied().unwrap_or_else(|| BufferId::new(buffers.intern("unknown")))
        };
        step.buffers_mut().for_each(renamed);
    }
    Workload { steps, buffers, stacks: Arc::new(stacks), ..plain.clone() }
}
