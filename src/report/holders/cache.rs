//! Why the cache grew, and when it was emptied.

use crate::alloc::Obstacle;
use crate::analysis::{Blame, CacheFindings};
use crate::base::{Bytes, Count, count_of};
use crate::engine::{CacheMiss, Flush};
use crate::report::failure::diagnosis::obstacle;
use crate::report::{Paragraph, Tone, blame_name, missing_stack};
use crate::workload::Workload;

const LISTED: usize = 3;

/// Growth is told only if it is a good part of `peak_reserved`, since every cache misses now and then.
pub fn cache(found: &CacheFindings, peak_reserved: u64, workload: &Workload) -> Vec<Paragraph> {
    let mut paragraphs = Vec::new();
    if found.bytes() >= peak_reserved.div_ceil(5).max(1) {
        paragraphs.push(Tone::Heading.says(format!(
            "Why the cache grew: over the run, requests took {} from the device although as much was cached",
            Bytes(found.bytes())
        )));
        for line in found.growth.iter().take(LISTED).filter(|line| line.bytes >= found.bytes() / 20) {
            let text = format!(
                "{:>11}  {}, in {}. At {} {}, {}.",
                Bytes(line.bytes),
                asker(line.blame, line.example.step, workload),
                count_of(line.segments, "segment"),
                workload.step_noun(),
                Count(line.example.step as u64 + 1),
                reason(&line.example)
            );
            paragraphs.push(Paragraph { indent: 13, ..Tone::Plain.says(text).about(line.blame) });
        }
    }
    paragraphs.extend(flushes(&found.flushes, workload));
    paragraphs
}

fn asker(blame: Blame, step: usize, workload: &Workload) -> String {
    match missing_stack(workload, step).filter(|_| blame == Blame::NoStack) {
        Some(guess) => format!("no stack ({guess})"),
        None => blame_name(workload, blame),
    }
}

/// Such as "a 3.89 GiB request missed a 3.88 GiB block by 10 MiB, with 30 GiB cached".
pub fn reason(miss: &CacheMiss) -> String {
    let (request, largest, cached) = (Bytes(miss.requested), Bytes(miss.largest), Bytes(miss.cached));
    let lacking = miss.requested.saturating_sub(miss.largest);
    match miss.obstacle {
        Obstacle::TooSmall if lacking > 0 && lacking <= miss.requested / 20 => {
            format!("a {request} request missed a {largest} block by {}, with {cached} cached", Bytes(lacking))
        }
        Obstacle::TooSmall => format!("a {request} request found {cached} cached, in pieces of at most {largest}"),
        other => format!("a {request} request passed over a {largest} block that was {}", obstacle(other)),
    }
}

fn flushes(flushes: &[Flush], workload: &Workload) -> Option<Paragraph> {
    let largest = flushes.iter().max_by_key(|flush| flush.released)?;
    let place = format!("{} at {} {}", Bytes(largest.released), workload.step_noun(), Count(largest.step as u64 + 1));
    let amount = match flushes.len() {
        1 => format!("once, giving back {place}"),
        count => format!("{}, giving back as much as {place}", count_of(count, "time")),
    };
    Some(
        Tone::Warning
            .says(format!("The device refused more, so the cache was flushed {amount}. A flush stalls the job.")),
    )
}

/// For the step at which one begins.
pub fn flush(flush: &Flush, workload: &Workload) -> Paragraph {
    let line = workload.stacks.blame(flush.stack).map(Blame::Line);
    let asker = line.map_or("a request".into(), |line| blame_name(workload, line));
    let text = format!(
        "A flush: the device has refused {asker}, so {} of cache goes back. The job stalls until the GPU is idle.",
        Bytes(flush.released)
    );
    Paragraph { blame: line, ..Tone::Warning.says(text) }
}
