//! Tables of who holds a heap's memory.

use super::diagnosis::pool_name;
use super::names::holder_row;
use super::{Passage, Tone, percent};
use crate::analysis::Holdings;
use crate::base::{Bytes, count_of};
use crate::workload::Workload;

/// How many lines each table names.
const ROWS: usize = 5;
/// How many streams or pools are named.
const PARTS: usize = 12;

/// The lines whose live blocks keep free memory from being released.
pub fn pinned(holdings: &Holdings, workload: &Workload) -> Vec<Passage> {
    let pinners = holdings.pinners();
    if pinners.is_empty() {
        return Vec::new();
    }
    let mut passages = vec![Tone::Heading.row(format!("{:>11} {:>11}  by the live blocks of", "Pinned", "Live"))];
    for holder in pinners.iter().take(ROWS) {
        let row = format!("{:>11} {:>11}  {}", Bytes(holder.pinned), Bytes(holder.live), holder_row(workload, holder));
        passages.push(Tone::Plain.row(row).about(holder.blame));
    }
    passages
}

/// What is live, by line, and by stream and pool if there are several.
pub fn held(title: &str, holdings: &Holdings, workload: &Workload) -> Vec<Passage> {
    let total = holdings.live();
    let row = |bytes: u64, name: String| format!("{:>11} {:>5}  {name}", Bytes(bytes), percent(bytes, total));
    let mut passages = vec![Tone::Heading.says(format!("{title}: {}", Bytes(total)))];
    let (shown, rest) = holdings.holders.split_at(holdings.holders.len().min(ROWS));
    for holder in shown {
        passages.push(Tone::Plain.row(row(holder.live, holder_row(workload, holder))).about(holder.blame));
    }
    if !rest.is_empty() {
        passages
            .push(Tone::Dim.row(row(rest.iter().map(|holder| holder.live).sum(), count_of(rest.len(), "other line"))));
    }
    if holdings.by_stream.len() > 1 {
        passages.push(parts(
            holdings.by_stream.iter().map(|(stream, &bytes)| format!("{} on stream {stream}", Bytes(bytes))),
        ));
    }
    if holdings.by_pool.len() > 1 {
        passages.push(parts(
            holdings.by_pool.iter().map(|(&pool, &bytes)| format!("{} in {}", Bytes(bytes), pool_name(pool))),
        ));
    }
    passages
}

fn parts(parts: impl Iterator<Item = String>) -> Passage {
    Tone::Dim.says(format!("  {}", parts.take(PARTS).collect::<Vec<_>>().join(", ")))
}
