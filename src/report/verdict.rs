//! What an expert would say of one OOM. The arithmetic's `cause` alone often misleads.

use super::names::{holder_phrase, holder_row, missing_stack, surroundings};
use super::why::place;
use super::{Passage, Tone, line_name, percent, spaced, tenant_name};
use crate::alloc::Obstacle;
use crate::analysis::{Blame, Cause, Growth, Holdings, Oom};
use crate::base::{Bytes, Count, count_of};
use crate::engine::recorded_spec;
use crate::workload::Workload;

/// How many lines each list names.
const ROWS: usize = 5;

/// The verdict in a few sentences, then the evidence.
pub fn verdict(oom: &Oom, growth: &[Growth], workload: &Workload) -> (Vec<Passage>, Vec<Passage>) {
    let (kind, account) = diagnosis(oom);
    let mut lead = match growth.first().filter(|growth| growth.bytes >= oom.busy / 20) {
        Some(growth) => {
            let growing = format!(
                "Out of memory: what {} allocates keeps growing, {}.",
                line_name(workload, growth.line),
                pace(growth, workload)
            );
            vec![
                Tone::Bad.says(growing).about(Blame::Line(growth.line)),
                Tone::Plain.says(format!("The last straw was {kind}. {account}")),
            ]
        }
        None => vec![Tone::Bad.says(format!("Out of memory: {kind}. {account}"))],
    };
    lead.extend(culprit(oom, workload));
    lead.push(Tone::Plain.says(attainable(oom, workload)));
    lead.extend(asker(oom, workload).map(|text| Tone::Plain.says(text)));

    let Some(detail) = &oom.detail else { return (lead, Vec::new()) };
    let idle: u64 = detail.obstacles.iter().map(|(_, bytes)| bytes).sum();
    // Beside a real shortfall, pins of a few MiB are beside the point.
    let pins_matter = !oom.is_direct && (oom.cause != Cause::Capacity || idle >= oom.request / 4);
    let (pins, live) = (
        if pins_matter { pinned(&detail.holdings, workload) } else { Vec::new() },
        held("Live at the OOM", &detail.holdings, workload),
    );
    let lists = if oom.cause == Cause::Fragmentation { [pins, live] } else { [live, pins] };
    let mut evidence = Vec::new();
    if pins_matter && idle > 0 {
        let totals: Vec<String> = detail
            .obstacles
            .iter()
            .take(4)
            .map(|&(why, bytes)| format!("{} {}", Bytes(bytes), obstacle(why)))
            .collect();
        evidence.push(Tone::Heading.says(format!("Why idle memory was of no use: {}", totals.join(", "))));
        let row = |&(span, why): &(crate::heap::Span, _)| {
            Tone::Plain.row(format!("{:>11}  at {}: {}", Bytes(span.size), place(span), obstacle(why)))
        };
        evidence.extend(detail.largest.iter().map(row));
    }
    (lead, spaced(lists.into_iter().chain([evidence])))
}

pub fn pace(growth: &Growth, workload: &Workload) -> String {
    format!("by {} in {}", Bytes(growth.bytes), count_of(growth.steps, workload.step_noun()))
}

/// What kind of OOM it is, and the numbers that show it.
fn diagnosis(oom: &Oom) -> (String, String) {
    let (request, free, largest) = (Bytes(oom.request), Bytes(oom.cached_free), Bytes(oom.largest_free_block));
    let obstacles = oom.detail.iter().flat_map(|detail| &detail.obstacles);
    let idle = |test: fn(Obstacle) -> bool| {
        obstacles.clone().filter(|(why, _)| test(*why)).map(|(_, bytes)| bytes).sum::<u64>()
    };
    let first = |test: fn(Obstacle) -> bool| obstacles.clone().map(|&(why, _)| why).find(|&why| test(why));
    let is_fenced = |why| matches!(why, Obstacle::OtherPool(_) | Obstacle::OtherStream(_));
    let (fenced, stranded) = (idle(is_fenced), idle(|why| why == Obstacle::Stranded));
    let short = Bytes(oom.shortfall());
    let (kind, account) = match (oom.cause, oom.wanted) {
        (Cause::Limit, _) => {
            let limit = oom.limit.map_or("a limit on this process".into(), |limit| {
                format!("a limit of about {} on this process", Bytes(limit))
            });
            let under = match oom.cached_free >= oom.request {
                true => format!(
                    "Under it, fragmentation is what failed: {free} is free, but in pieces of at most {largest}. A setting may cure that."
                ),
                false => {
                    format!("Only {free} is free under it, so raise it (set_per_process_memory_fraction) or use less.")
                }
            };
            return (limit, format!("The device had room for {request}. {under}"));
        }
        _ if oom.is_direct => {
            let (held, left) = (Bytes(oom.reserved), Bytes(oom.device_free));
            return (
                "no room on the device".into(),
                format!(
                    "{request} must come straight from it, beside the {held} that is held, and it has {left} left."
                ),
            );
        }
        (Cause::Capacity, _) if stranded >= oom.shortfall() => (
            "stranded memory",
            format!(
                "{request} does not fit, and the {} that is stranded comes back only with a reset.",
                Bytes(stranded)
            ),
        ),
        (Cause::Capacity, _) => {
            ("too much is live", format!("A request for {request} is {short} short, however the blocks are packed."))
        }
        (_, Some(wanted)) if oom.device_free >= oom.request && oom.cached_free < oom.request => {
            let (kind, unit) =
                if oom.is_expandable { ("no room for a page", "page") } else { ("no room for a segment", "segment") };
            (
                kind,
                format!(
                    "A request for {request} needs a whole {} {unit}, and the device has {} left.",
                    Bytes(wanted),
                    Bytes(oom.device_free)
                ),
            )
        }
        _ if fenced > 0
            && (oom.cached_free + oom.device_free).saturating_sub(fenced) < oom.request
            && fenced * 2 > oom.cached_free =>
        {
            let (kind, place) = match first(is_fenced) {
                Some(Obstacle::OtherPool(pool)) if pool.is_private() => {
                    ("idle memory in a private pool", format!("in private pool {}", pool.0))
                }
                Some(Obstacle::OtherStream(stream)) => (
                    "idle memory on another stream",
                    format!("cached for other streams, most of it for stream {stream}"),
                ),
                _ => ("a private pool cannot use the cache", "in the default pool".into()),
            };
            (
                kind,
                format!(
                    "{} is free but {place}, where a request for {request} on stream {} cannot have it. Expandable segments do not help.",
                    Bytes(fenced),
                    oom.stream
                ),
            )
        }
        _ if oom.largest_free_block >= oom.request => {
            let why = oom
                .detail
                .as_ref()
                .and_then(|detail| detail.largest.iter().find(|(span, _)| span.size == oom.largest_free_block));
            (
                "fragmentation",
                format!(
                    "{request} was needed. A block of {largest} is free, but {}.",
                    why.map_or("of no use".into(), |&(_, why)| obstacle(why))
                ),
            )
        }
        (_, None) => (
            "fragmentation",
            format!(
                "{request} was needed in one piece. {free} is free in {}, the largest of {largest}.",
                count_of(oom.free_blocks, "block")
            ),
        ),
        _ => (
            "fragmentation",
            format!(
                "{request} was needed in one piece. {free} is cached in pieces of at most {largest}, and the device has {} left.",
                Bytes(oom.device_free)
            ),
        ),
    };
    let needed = oom.busy.saturating_add(oom.request);
    let is_tight = oom.cause == Cause::Fragmentation && needed as f64 >= 0.98 * oom.attainable() as f64;
    let margin = if is_tight {
        format!(
            " It needs {} of what it could get, so there is almost nothing to spare.",
            percent(needed, oom.attainable())
        )
    } else {
        String::new()
    };
    (kind.into(), account + &margin)
}

fn culprit(oom: &Oom, workload: &Workload) -> Option<Passage> {
    let detail = oom.detail.as_ref().filter(|_| !oom.is_direct)?;
    let is_log = workload.evidence.is_state() && workload.stacks.count() == 1;
    if oom.cause == Cause::Capacity || oom.cached_free < oom.request.saturating_sub(oom.device_free).max(1) {
        let most = detail.holdings.holders.first().filter(|_| !is_log)?;
        let text = format!(
            "Of {} live, the most is {}: {}.",
            Bytes(oom.busy),
            holder_phrase(workload, most),
            Bytes(most.live)
        );
        return Some(Tone::Warning.says(text).about(most.blame));
    }
    let worst = *detail.holdings.pinners().first()?;
    let text = match (worst.blame, detail.neighbour, detail.largest.first()) {
        (Blame::NoStack, Some(tenant), Some((span, _))) if !workload.evidence.is_recorded() => {
            let (name, size) = (tenant_name(workload, tenant), Bytes(tenant.requested));
            match oom.wanted {
                Some(_) => format!("Segment #{} cannot be released: {name} ({size}) lives in it.", span.segment),
                None => format!("The largest free block cannot merge any further: {name} ({size}) lives beside it."),
            }
        }
        _ if is_log => return None,
        _ => format!(
            "The worst pin is {}: its {} keeps {} from being released.",
            holder_phrase(workload, worst),
            Bytes(worst.live),
            Bytes(worst.pinned)
        ),
    };
    Some(Tone::Warning.says(text).about(worst.blame))
}

fn attainable(oom: &Oom, workload: &Workload) -> String {
    let who = recorded_spec(workload)
        .and_then(|spec| spec.kind.framework)
        .map_or("The allocator", |framework| framework.name);
    if oom.wanted.is_none() {
        return format!("{who} has {} and cannot grow; {} of it is live.", Bytes(oom.reserved), Bytes(oom.busy));
    }
    let sum = format!(
        "{who} could get {}: {} reserved and {} free on the device.",
        Bytes(oom.attainable()),
        Bytes(oom.reserved),
        Bytes(oom.device_free)
    );
    match workload.evidence.card_total().filter(|&total| oom.attainable() < total - total / 10) {
        Some(total) => format!(
            "{sum} The card has {}, so something else holds {}: see nvidia-smi.",
            Bytes(total),
            Bytes(total - oom.attainable())
        ),
        None => sum,
    }
}

fn asker(oom: &Oom, workload: &Workload) -> Option<String> {
    let noted = workload
        .evidence
        .process()
        .and_then(|process| process.oom_stack)
        .filter(|_| workload.evidence.last_oom() == Some(oom.event));
    let line = |stack| workload.stacks.blame(stack).map(|line| line_name(workload, line));
    let source = match (line(oom.stack), noted.and_then(line)) {
        (Some(line), _) => format!(
            "came from {line} {}",
            Some(surroundings(workload, oom.stack))
                .filter(|text| !text.is_empty())
                .map(|text| format!("({text})"))
                .unwrap_or_default()
        ),
        (None, Some(line)) => format!("came from the backward pass that {line} started"),
        (None, None) => format!("has no stack: {}", missing_stack(workload, oom.event)?),
    };
    let sequel = if oom.survived { " The program caught the error and went on." } else { "" };
    Some(format!(
        "The request, {} {}, {}.{sequel}",
        workload.step_noun(),
        Count(oom.event as u64 + 1),
        source.trim_end()
    ))
}

fn obstacle(obstacle: Obstacle) -> String {
    match obstacle {
        Obstacle::TooSmall => "too small".into(),
        Obstacle::OtherStream(stream) => format!("kept for stream {stream}"),
        Obstacle::OtherPool(pool) if pool.is_private() => format!("in private pool {}", pool.0),
        Obstacle::OtherPool(_) => "in the default pool".into(),
        Obstacle::OtherBin => "kept for another class of sizes".into(),
        Obstacle::Oversize => "oversize under max_split_size_mb".into(),
        Obstacle::Pending => "pending on another stream".into(),
        Obstacle::Stranded => "stranded".into(),
    }
}

pub fn pinned(holdings: &Holdings, workload: &Workload) -> Vec<Passage> {
    let pinners = holdings.pinners();
    let heading = Tone::Heading.row(format!("{:>11} {:>11}  by the live blocks of", "Pinned", "Live"));
    let rows = pinners.iter().take(ROWS).map(|holder| {
        Tone::Plain
            .row(format!("{:>11} {:>11}  {}", Bytes(holder.pinned), Bytes(holder.live), holder_row(workload, holder)))
            .about(holder.blame)
    });
    (!pinners.is_empty()).then_some(heading).into_iter().chain(rows).collect()
}

/// What is live, by line, and by stream and pool if there are several.
pub fn held(title: &str, holdings: &Holdings, workload: &Workload) -> Vec<Passage> {
    let total = holdings.live();
    let mut passages = vec![Tone::Heading.says(format!("{title}: {}", Bytes(total)))];
    let (shown, rest) = holdings.holders.split_at(holdings.holders.len().min(ROWS));
    let row = |bytes: u64, name: String| format!("{:>11} {:>5}  {name}", Bytes(bytes), percent(bytes, total));
    passages.extend(
        shown.iter().map(|holder| Tone::Plain.row(row(holder.live, holder_row(workload, holder))).about(holder.blame)),
    );
    passages.extend(
        (!rest.is_empty()).then(|| {
            Tone::Dim.row(row(rest.iter().map(|holder| holder.live).sum(), count_of(rest.len(), "other line")))
        }),
    );
    let streams = holdings.by_stream.iter().map(|(stream, &bytes)| format!("{} on stream {stream}", Bytes(bytes)));
    let pools = holdings.by_pool.iter().map(|(pool, &bytes)| match pool.0 {
        0 => format!("{} in the default pool", Bytes(bytes)),
        number => format!("{} in private pool {number}", Bytes(bytes)),
    });
    for parts in
        [streams.take(12).collect::<Vec<_>>(), pools.take(12).collect()].into_iter().filter(|parts| parts.len() > 1)
    {
        passages.push(Tone::Dim.says(format!("  {}", parts.join(", "))));
    }
    passages
}
