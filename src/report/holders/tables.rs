//! Tables of who holds a heap's memory.

use super::job::{roles, site_name};
use crate::analysis::{Blame, Holder, Holdings, Matches, StreamOrPoolBytes};
use crate::base::{Bytes, Count, count_of};
use crate::job::{CallSite, RoleBreakdown};
use crate::report::failure::diagnosis::pool_name;
use crate::report::names::holder_row;
use crate::report::{Paragraph, Tone, blame_name, capitalised, percent, spaced};
use crate::workload::{LineId, Workload};

/// How many lines each table names.
const ROWS: usize = 5;
/// How many streams or pools are named.
const PARTS: usize = 12;

/// The lines whose live blocks keep free memory from being released.
pub fn non_releasable(holdings: &Holdings, workload: &Workload) -> Vec<Paragraph> {
    let holders = holdings.by_non_releasable();
    let says_nothing = matches!(holders[..], [only] if only.blame == Blame::Older && workload.evidence.is_dump());
    if holders.is_empty() || says_nothing {
        return Vec::new();
    }
    let mut paragraphs =
        vec![Tone::Heading.row(format!("{:>14} {:>11}  kept by the live blocks of", "Non-releasable", "Live"))];
    for holder in holders.iter().take(ROWS) {
        let row = format!(
            "{:>14} {:>11}  {}",
            Bytes(holder.non_releasable),
            Bytes(holder.live + holder.pending),
            holder_row(workload, holder)
        );
        paragraphs.push(Tone::Plain.row(row).about(holder.blame));
    }
    paragraphs
}

/// What is live, by role if that is known, and then by line.
pub fn live(
    title: &str,
    holdings: &Holdings,
    breakdown: Option<&RoleBreakdown>,
    workload: &Workload,
) -> Vec<Paragraph> {
    match breakdown {
        Some(breakdown) => {
            spaced([roles(title, breakdown, workload), held("By line, with padding", holdings, workload)])
        }
        None => held(title, holdings, workload),
    }
}

/// What is live, by line, and by stream and pool if there are several.
pub fn held(title: &str, holdings: &Holdings, workload: &Workload) -> Vec<Paragraph> {
    let total = holdings.live();
    let row = |bytes: u64, name: String| format!("{:>11} {:>5}  {name}", Bytes(bytes), percent(bytes, total));
    let mut paragraphs = vec![Tone::Heading.says(format!("{title}: {}", Bytes(total)))];
    let (shown, rest) = holdings.living().split_at(holdings.living().len().min(ROWS));
    for holder in shown {
        paragraphs.push(Tone::Plain.row(row(holder.live, holder_row(workload, holder))).about(holder.blame));
        if holder.live >= total / 4 {
            for (site, line) in library_sites(holder, workload) {
                paragraphs.push(Tone::Dim.row(row(site.bytes, format!("  in {}", site_name(workload, line)))));
            }
            for (size, count) in main_sizes(holder).into_iter().filter(|_| workload.evidence.is_dump()) {
                paragraphs.push(
                    Tone::Dim.row(row(
                        size * count,
                        format!("  in {} of {}", count_of(count as usize, "block"), Bytes(size)),
                    )),
                );
            }
        }
    }
    if !rest.is_empty() {
        paragraphs
            .push(Tone::Dim.row(row(rest.iter().map(|holder| holder.live).sum(), count_of(rest.len(), "other line"))));
    }
    paragraphs = paragraphs.into_iter().map(Paragraph::of_breakdown).collect();
    if holdings.by_stream.len() > 1 {
        paragraphs.push(shares(holdings.by_stream.iter().map(|(stream, share)| (format!("stream {stream}"), *share))));
    }
    if holdings.by_pool.keys().any(|pool| pool.is_private()) {
        paragraphs.push(shares(holdings.by_pool.iter().map(|(&pool, share)| (pool_name(pool), *share))));
    }
    if holdings.pending() > 0 {
        let pending = Bytes(holdings.pending());
        paragraphs.push(
            Tone::Heading.says(format!("Pending, freed but waiting for another stream (record_stream): {pending}")),
        );
        for holder in holdings.waiting().into_iter().take(ROWS) {
            let name = blame_name(workload, holder.blame);
            paragraphs
                .push(Tone::Plain.row(format!("{:>11}        {name}", Bytes(holder.pending))).about(holder.blame));
        }
    }
    paragraphs
}

/// The largest of the blocks that a query found.
pub fn matches(found: &Matches, workload: &Workload) -> Vec<Paragraph> {
    const LISTED: usize = 40;
    if found.blocks.is_empty() {
        return vec![Tone::Warning.says("Nothing that is live then matches the query.")];
    }
    let row = |[size, age, role, stream, address, line]: [&str; 6]| {
        format!("{size:>11} {age:>9}  {role:<11} {stream:>6}  {address:<14}  {line}")
    };
    let mut paragraphs = vec![
        Tone::Heading.says(format!("Matching: {}, {}", count_of(found.blocks.len(), "block"), Bytes(found.bytes()))),
        Tone::Dim.row(row(["Size", "Age", "Role", "Stream", "Address", "Line"])),
    ];
    for block in found.blocks.iter().take(LISTED) {
        let text = row([
            &Bytes(block.size).to_string(),
            &block.age.map(|age| Count(age as u64).to_string()).unwrap_or_default(),
            block.role.name(),
            &block.stream.to_string(),
            &format!("{:#x}", block.address),
            &blame_name(workload, block.blame),
        ]);
        paragraphs.push(Tone::Plain.row(text).about(block.blame));
    }
    if found.blocks.len() > LISTED {
        let more = count_of(found.blocks.len() - LISTED, "smaller one");
        paragraphs.push(Tone::Dim.says(format!("And {more}, which `--format json` lists.")));
    }
    paragraphs
}

/// The main places that a line reaches inside libraries, if there are several.
fn library_sites(holder: &Holder, workload: &Workload) -> Vec<(CallSite, LineId)> {
    let sites = CallSite::gather(holder.by_stack.iter().map(|(&stack, &bytes)| (stack, bytes)), &workload.stacks);
    if sites.len() < 2 {
        return Vec::new();
    }
    sites.into_iter().filter_map(|site| Some((site, site.line?))).take(ROWS).collect()
}

/// The sizes that come to most, each with its number of blocks.
fn main_sizes(holder: &Holder) -> Vec<(u64, u64)> {
    let mut sizes: Vec<(u64, u64)> = holder.by_size.iter().map(|(&size, &count)| (size, count)).collect();
    sizes.sort_by_key(|&(size, count)| std::cmp::Reverse(size * count));
    sizes.truncate(ROWS);
    sizes
}

fn shares(shares: impl Iterator<Item = (String, StreamOrPoolBytes)>) -> Paragraph {
    let parts = shares.take(PARTS).map(|(owner, StreamOrPoolBytes { live, reserved })| match reserved {
        0 => format!("{owner} has {} live", Bytes(live)),
        _ => format!("{owner} has {} live of {} reserved", Bytes(live), Bytes(reserved)),
    });
    Paragraph { indent: 2, ..Tone::Dim.says(format!("  {}.", capitalised(&parts.collect::<Vec<_>>().join("; ")))) }
}
