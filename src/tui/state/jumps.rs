//! The menu of places to go to in a run.

use super::{AppCommand, Landmark, Popup, PopupKind, PopupRow, Revision, TimeCommand, Way};
use crate::base::Count;
use crate::report::Tone;

/// Each with its key, its name and what it is.
const JUMPS: [(Landmark, char, &str, &str); 11] = [
    (Landmark::Oom, 'o', "OOM", "A request that ran out of memory."),
    (Landmark::Peak, 'p', "peak", "Where the most is in use."),
    (Landmark::PeakReserved, 'v', "peak reserved", "Where the allocator holds the most of the device."),
    (Landmark::Flush, 'u', "flush", "The device refused, so the allocator gave its cache back. That stalls a job."),
    (Landmark::Split, 'c', "split", "A block is cut in two."),
    (Landmark::Merge, 'm', "merge", "Free neighbours become one block."),
    (Landmark::Reserve, 'r', "new segment", "A reservation, or a rise of a pool's high-water mark."),
    (Landmark::Fault, 'f', "fault", "A hazard or a rejection."),
    (Landmark::Difference, 'd', "difference", "Two allocators first part, or one grows or fails and another does not."),
    (Landmark::Phase, ')', "phase", "A forward pass, a backward pass or an optimizer's step begins. ( goes back."),
    (Landmark::Iteration, '}', "iteration", "An iteration begins. { goes back."),
];

pub fn menu(revision: &Revision) -> Popup {
    let applies = |landmark: Landmark| match landmark {
        Landmark::Difference => revision.run().lanes.len() > 1,
        Landmark::Phase | Landmark::Iteration => revision.facts().job.iterations() > Some(0),
        _ => true,
    };
    let rows = JUMPS.into_iter().filter(|jump| applies(jump.0)).map(|(landmark, key, name, detail)| {
        let [earlier, later] = [Way::Back, Way::Forward].map(|way| revision.find(landmark, way).ok());
        let place = |arrow: &str, position: Option<usize>| {
            position.map(|position| format!("{arrow} {}", Count(position as u64))).unwrap_or_default()
        };
        let result = match (earlier, later) {
            // Where the next OOM is would answer a lesson's question.
            _ if revision.hides_future() => Tone::Dim.row(""),
            (None, None) if revision.is_at(landmark) => Tone::Dim.row("here"),
            (None, None) => Tone::Dim.row("none"),
            _ => Tone::Plain.row(format!("{:<13}{}", place("←", earlier), place("→", later))),
        };
        let seek = |position| AppCommand::time(TimeCommand::Seek(position));
        let here = revision.is_at(landmark).then(|| revision.position());
        PopupRow {
            key: Some(key),
            label: name.into(),
            result,
            detail: detail.into(),
            command: later.or(earlier).or(here).map(seek),
            earlier: earlier.map(seek),
            line: None,
        }
    });
    Popup { kind: PopupKind::Jumps, title: "Jump to".into(), rows: rows.collect(), chosen: 0 }
}
