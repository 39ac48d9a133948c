//! One sentence for each decision of an allocator, with its numbers and its rule.

use crate::alloc::{Event, FitRule, PassOverRule, Ratio, ReleaseReason, Repair, ReuseRule, SegmentSizeRule, SplitRule};
use crate::base::{Bytes, Precise, count_of};
use crate::engine::Simulator;
use crate::heap::{BinId, Span};
use crate::report::failure::diagnosis::pool_name;
use crate::report::{capitalised, place};

/// A size that stands beside another. It is in bytes if the two would otherwise look the same.
fn beside(size: u64, other: u64) -> String {
    let figure = |size: u64| Bytes(size).to_string().split(' ').next().and_then(|number| number.parse::<f64>().ok());
    if size != other && figure(size) == figure(other) { format!("{size} B") } else { Bytes(size).to_string() }
}

pub fn sentence(event: &Event, sim: &Simulator) -> String {
    match *event {
        Event::Round { requested, rounded, multiple } => {
            format!(
                "{} is rounded up to {}, a multiple of {}.",
                beside(requested, rounded),
                beside(rounded, requested),
                Bytes(multiple)
            )
        }
        Event::RoundToPower { requested, rounded } => {
            format!("{} is rounded up to {}, a power of two.", beside(requested, rounded), beside(rounded, requested))
        }
        Event::RoundToClass { requested, class } => format!(
            "The search starts at the class of {}, the first in which every block holds {}.",
            beside(class, requested),
            beside(requested, class)
        ),
        Event::ScanClasses { from, found: Some(class), .. } if class == from => {
            format!("In its level's bitmap, the bit of the class of {} is set.", Precise(class))
        }
        Event::ScanClasses { from, found: Some(class), .. } => {
            format!("In that level's bitmap, the first bit from {} up is that of {}.", Precise(from), Precise(class))
        }
        Event::ScanClasses { from, found: None, .. } => {
            format!("In its level's bitmap, no bit is set from the class of {} up.", Precise(from))
        }
        Event::ScanLevels { above, found: Some(level) } => {
            format!("In the bitmap of levels, the first bit above {} is that of {}.", Bytes(above), Bytes(level))
        }
        Event::ScanLevels { above, found: None } => {
            format!("In the bitmap of levels, no bit is set above {}.", Bytes(above))
        }
        Event::SearchInOrder { size, stream, found } => format!(
            "A search for {} that stream {stream} may use {}.",
            Precise(size),
            if found.is_some() { "succeeds" } else { "finds none" }
        ),
        Event::Reuse { stream, rule } => match rule {
            ReuseRule::SameStream => format!("Its bytes were freed on stream {stream} too, so that free comes first."),
            ReuseRule::Awaited => {
                format!("Its bytes were freed on stream {stream}, and an event puts that free first.")
            }
            ReuseRule::Finished => format!("Its bytes were freed on stream {stream}, and that free is finished."),
        },
        Event::QueueFree { stream } => {
            format!(
                "The free is work on stream {stream}. Another stream can have the bytes only once it is ordered after that."
            )
        }
        Event::Unfinished { segments } => {
            format!(
                "A free that is not finished keeps {} with nothing live. A sync would end that.",
                count_of(segments, "segment")
            )
        }
        Event::Reclaim { rule: ReleaseReason::OverThreshold { threshold } } => {
            format!("The pool holds more than its release threshold of {}, so idle segments go back.", Bytes(threshold))
        }
        Event::CountPages { .. }
        | Event::TakePage { .. }
        | Event::FillPage { .. }
        | Event::SharePages { .. }
        | Event::CopyPage { .. }
        | Event::DropPage { .. } => unreachable!("these are told as runs"),
        Event::Walk { from, size, blocks, found } => walk(from, size, blocks, found),
        Event::Buddy { block, buddy, free } => format!(
            "The buddy of this {} block is at {}, and {}.",
            Precise(block.size),
            place(buddy),
            if free { "is wholly free" } else { "is not wholly free, so they stay apart" }
        ),
        Event::Planned { block } => {
            format!("There is no search. Its place was chosen before the first step: {}.", place(block))
        }
        Event::Answer { .. } => "The program answers.".into(),
        Event::Give { block, gap } if block == gap => format!("That is all of a {} gap.", Precise(gap.size)),
        Event::Give { block, gap } => {
            format!("That is {} of a {} gap at {}.", Precise(block.size), Precise(gap.size), place(gap))
        }
        Event::TakeBack { block, gap } if block == gap => {
            format!("The {} block at {} is no longer handed out.", Precise(block.size), place(block))
        }
        Event::TakeBack { block, gap } => format!(
            "The {} block at {} is no longer handed out. With its neighbours that is a gap of {}, if the program merges them.",
            Precise(block.size),
            place(block),
            Precise(gap.size)
        ),
        Event::Unmerged { .. } => "Merging is off, so it stays apart from the free block beside it.".into(),
        Event::Search { bin, last_bin, size, blocks, largest, found } => {
            let name = |bin| sim.policy().bin_name(BinId::new(bin));
            let bins = if bin == last_bin {
                format!("bin \"{}\"", name(bin))
            } else {
                format!("bins \"{}\" to \"{}\"", name(bin), name(last_bin))
            };
            let wanted = beside(size, largest);
            let largest = beside(largest, size);
            let noun = if sim.properties().plans { "gap" } else { "free block" };
            match (found, blocks) {
                (true, _) => {
                    format!("A search of {bins} for {wanted} has {} to look at.", count_of(blocks, noun))
                }
                (false, 0) => format!("A search of {bins} for {wanted} finds no {noun} at all."),
                (false, 1) => format!("A search of {bins} for {wanted} finds only a block of {largest}."),
                (false, _) => {
                    format!("A search of {bins} for {wanted} fails: the largest of its {blocks} blocks has {largest}.")
                }
            }
        }
        Event::Choose { block, rule } => {
            let reason = match rule {
                FitRule::SmallestThenLowest => "the smallest that fits, and of equals the lowest",
                FitRule::SmallestThenOldest => "the smallest that fits, and of equals the one free longest",
                FitRule::FirstFit => "the lowest that fits",
                FitRule::NextFit => "the first from the rover that fits",
                FitRule::LargestThenLowest => "the largest, and of equals the lowest",
                FitRule::HeadOfList => "it heads the list of its class, as the latest to be put there",
                FitRule::LowestUsable => "it has the lowest bytes that the stream may use",
                FitRule::Preferred => "it is the preferred one",
                FitRule::SmallestGap => "the smallest gap that fits, measured before padding",
                FitRule::LeastReach => "a smaller one is left alone, since it can still grow",
            };
            format!("The {} block at {} is chosen: {reason}.", Precise(block.size), place(block))
        }
        Event::Pass { block, rule } => {
            let reason = match rule {
                PassOverRule::BelowPreferred => "it lies below the preferred address".into(),
                PassOverRule::LowerClass { class } => {
                    format!(
                        "it would do, but is listed under the class of {}, where not every block would",
                        Precise(class)
                    )
                }
                PassOverRule::Unordered { stream } => {
                    format!("it was freed on stream {stream}, and nothing puts that free first")
                }
                PassOverRule::Oversize { limit } => {
                    format!("from {} up, blocks are kept for requests that large", Precise(limit))
                }
                PassOverRule::TooMuchSlack { slack } => {
                    format!("it cannot be split, and would waste {} or more", Precise(slack))
                }
            };
            format!("The {} block at {} is passed over: {reason}.", Precise(block.size), place(block))
        }
        Event::Split { block, taken, rule } => {
            let whole = Precise(block.size);
            let rest = Precise(block.size - taken);
            let taken = Precise(taken);
            match rule {
                SplitRule::ThreeQuarters => {
                    format!("{taken} is at most 3/4 of this {whole} block, so it is split. {rest} stays free.")
                }
                SplitRule::Ratio(Ratio { numerator, denominator }) => format!(
                    "{taken} is at most {numerator}/{denominator} of this {whole} block, so it is split. {rest} stays free."
                ),
                SplitRule::Halve => {
                    format!("The {whole} block is halved. The high {rest} stays free, as the low half's buddy.")
                }
                SplitRule::RestAtLeast(least) => format!(
                    "The {whole} block is split after {taken}, since the rest, {rest}, is at least {}.",
                    Precise(least)
                ),
                SplitRule::RestAbove(least) => format!(
                    "The {whole} block is split after {taken}, since the rest, {rest}, is over {}.",
                    Precise(least)
                ),
                SplitRule::Always | SplitRule::SplitLimit(_) | SplitRule::NoSplitPool => {
                    format!("The {whole} block is split: {taken} is taken, and {rest} stays free.")
                }
            }
        }
        Event::Whole { block, needed, rule } => {
            let whole = Precise(block.size);
            let rest = Precise(block.size - needed);
            let needed = Precise(needed);
            let reason = match rule {
                _ if rest.0 == 0 => return format!("The {whole} block fits exactly, and is taken whole."),
                SplitRule::ThreeQuarters => format!("{needed} is over 3/4 of this {whole} block"),
                SplitRule::Ratio(Ratio { numerator, denominator }) => {
                    format!("{needed} is over {numerator}/{denominator} of this {whole} block")
                }
                SplitRule::SplitLimit(limit) => format!("{needed} reaches max_split_size_mb ({})", Precise(limit)),
                SplitRule::RestAbove(least) => {
                    format!("The rest of this {whole} block would not be over {}", Precise(least))
                }
                SplitRule::RestAtLeast(least) => {
                    format!("The rest of this {whole} block would be under {}", Precise(least))
                }
                SplitRule::NoSplitPool => format!("This {whole} block is in a pool that never splits"),
                SplitRule::Always | SplitRule::Halve => format!("This {whole} block cannot be cut"),
            };
            format!("{reason}, so the buffer gets all of it. {rest} is wasted inside.")
        }
        Event::Free { block } if sim.properties().plans => {
            format!("The {} at {} is free again in the plan.", Precise(block.size), place(block))
        }
        Event::Merge { block, left } if left == block.size => {
            "Nothing is planned above it, so it joins the free space at the end of the plan.".into()
        }
        Event::Free { block } => {
            format!("The {} block at {} is free again. It stays reserved.", Precise(block.size), place(block))
        }
        Event::Merge { block, left } => {
            format!(
                "Free neighbours of {} and {} merge into {}.",
                Precise(left),
                Precise(block.size - left),
                Precise(block.size)
            )
        }
        Event::Reserve { segment, size, rule } => {
            format!("Segment #{segment} of {} is reserved from the device{}.", Bytes(size), sizing(rule))
        }
        Event::ReserveRange { segment, size, page } => {
            format!("Segment #{segment} gets {} of addresses, to be mapped in pages of {}.", Bytes(size), Bytes(page))
        }
        Event::Refuse { size, device_free, rule } => {
            format!(
                "The device has {} left, and refuses {}{}.",
                beside(device_free, size),
                beside(size, device_free),
                sizing(rule)
            )
        }
        Event::OverLimit { size, reserved, limit } => {
            format!("{} more on top of {} would pass the limit of {}.", Bytes(size), Bytes(reserved), Bytes(limit))
        }
        Event::GiveUp { size, reserved } => format!(
            "{} more on top of {} would not fit on the card, and throw_on_cudamalloc_oom allows no retry.",
            Bytes(size),
            Bytes(reserved)
        ),
        Event::CreatePool { pool } => {
            format!("{} has no segments until something asks for one.", capitalised(&pool_name(pool)))
        }
        Event::Borrow { pool } => format!("Private pool {} lends its free blocks, so it is searched.", pool.0),
        Event::SkipFlush { pool } => {
            format!("The request is inside {}, so the cache is not flushed for it.", pool_name(pool))
        }
        Event::Reclaim { rule: ReleaseReason::PoolDeleted } => {
            "The pool is deleted, so its free memory can go back to the device.".into()
        }
        Event::Reclaim { rule: ReleaseReason::Asked } => "The program empties the cache.".into(),
        Event::Reclaim { rule: ReleaseReason::Retry } => "The allocator gives back what it can, to try again.".into(),
        Event::Reclaim { rule: ReleaseReason::Oversize } => {
            "Idle oversize blocks are given back first, to try again.".into()
        }
        Event::Reclaim { rule: ReleaseReason::Garbage { threshold } } => {
            format!("Over {} is reserved, so the segments that have been idle longest are collected.", Bytes(threshold))
        }
        Event::Release { segment, size } => {
            format!("Segment #{segment} is released: {} goes back to the device.", Bytes(size))
        }
        Event::NothingToRelease if sim.heap().segments().any(|segment| sim.heap()[segment].pool.is_private()) => {
            "Nothing can be released: in the pools that this flushes, no segment is wholly free.".into()
        }
        Event::NothingToRelease => "Nothing can be released: no segment is wholly free.".into(),
        Event::Map { block } => format!("{} of pages is mapped at {}.", Bytes(block.size), place(block)),
        Event::Unmap { block } => {
            format!("{} of free pages at {} is unmapped, and goes back to the device.", Bytes(block.size), place(block))
        }
        Event::Pad { block, align } => {
            format!("{} of padding brings the offset to a multiple of {align}.", Bytes(block.size))
        }
        Event::Bump { block, remaining } => {
            format!(
                "The buffer goes at the cursor, {}, which moves on by {}. {} is left.",
                place(block),
                Bytes(block.size),
                Bytes(remaining)
            )
        }
        Event::Abandon { block } => format!(
            "The last {} of #{} is too short, and is abandoned until a reset.",
            Bytes(block.size),
            block.segment
        ),
        Event::Strand { block } => {
            format!("An arena takes nothing back: these {} are stranded until a reset.", Bytes(block.size))
        }
        Event::Append { block, high_water } => {
            format!(
                "It is planned after the highest live buffer, at offset {}. The high-water mark is {}.",
                Bytes(block.offset),
                Bytes(high_water)
            )
        }
        Event::Commit { high_water, needed, held } => {
            let shown = beside(needed, high_water);
            let high_water = beside(high_water, needed);
            let outcome = match held {
                0 => "There is no buffer yet.".into(),
                _ if needed <= held => format!("The buffer has {}, which is enough.", Bytes(held)),
                _ => format!("The buffer has only {}, and stays until the new one is filled.", beside(held, needed)),
            };
            format!("The plan needs {shown}: its high-water mark of {high_water}, and twice the alignment. {outcome}")
        }
        Event::Copy { size } => format!("{} is copied from the old buffer to the new.", Bytes(size)),
        Event::CopyBuffer { from, to } => {
            format!("{} is copied from {} to {}.", Bytes(from.size), place(from), place(to))
        }
        Event::Reset { buffers } => format!("The reset ends {}.", count_of(buffers, "live buffer")),
        Event::NoBytes => "A buffer of no bytes has no block.".into(),
        Event::NoEffect => "This step means nothing to this allocator.".into(),
        Event::Share { stream, own: true } => format!("Stream {stream} is the block's own, so nothing changes."),
        Event::Share { stream, own: false } => {
            format!("Stream {stream} uses the block too, so its free will wait for that stream.")
        }
        Event::Hold { block, streams } => {
            let others = if streams > 1 { format!("{streams} other streams") } else { "another stream".into() };
            format!("The {} block is pending: {others} may still be using it.", Bytes(block.size))
        }
        Event::Complete { block } => format!("The wait for the pending {} block is over.", Bytes(block.size)),
        Event::Synchronize { stream } => {
            format!("All work on stream {stream} so far is finished, and so is all that it waited for.")
        }
        Event::Capture { stream } => format!(
            "Every stream is finished, and a capture begins on stream {stream}. Requests and frees happen now; launches are only recorded."
        ),
        Event::EndCapture { launches } => {
            format!(
                "The graph holds {}, each with the addresses that it was given.",
                count_of(launches, "recorded launch")
            )
        }
        Event::Record { stream } => {
            format!("The event stands for all that stream {stream} has been given, or has waited for, so far.")
        }
        Event::Wait { stream, recorded: true } => {
            format!(
                "What the event stands for now comes before all later work on stream {stream}. The CPU does not wait."
            )
        }
        Event::Wait { stream, recorded: false } => {
            format!("The event has not been recorded yet, so stream {stream} waits for nothing.")
        }
        Event::Stray { block } => format!(
            "The trace puts it in a {} block at {}. The allocator model would not have, so it gives no reasons.",
            Bytes(block.size),
            place(block)
        ),
        Event::Repair { rule: Repair::MissingFree } => {
            "The file hands out memory that it never freed. The earlier buffer is ended.".into()
        }
        Event::Repair { rule: Repair::MissingSegment } => {
            "The file never reserved this memory. A segment is made for it.".into()
        }
        Event::Repair { rule: Repair::Dropped } => "This event contradicts the ones before it, and is left out.".into(),
        Event::LetGo { block } => format!(
            "The program lets go of the {} block at {}. The next event frees it.",
            Bytes(block.size),
            place(block)
        ),
    }
}

fn walk(from: u64, size: u64, blocks: usize, found: Option<Span>) -> String {
    let start = if from == 0 { "its start".into() } else { format!("the rover, at {},", Precise(from)) };
    let outcome = match (found, blocks) {
        (None, 0) => "finds no free block at all".into(),
        (None, 1) => "fails: its one block is too small".into(),
        (None, _) => format!("fails: all its {} are too small", count_of(blocks, "block")),
        (Some(_), 1) => "stops at the first block that it meets".into(),
        (Some(_), 2) => "passes 1 block that is too small".into(),
        (Some(_), _) => format!("passes {} that are too small", count_of(blocks - 1, "block")),
    };
    let round = if found.is_some_and(|block| block.end() <= from) { " goes round to the start, and" } else { "" };
    format!("A walk of the free list from {start} for {}{round} {outcome}.", Precise(size))
}

fn sizing(rule: SegmentSizeRule) -> String {
    match rule {
        SegmentSizeRule::BinLimit => ": a bin grows by its own limit".into(),
        SegmentSizeRule::Pool => ": it is the pool, and never grows".into(),
        SegmentSizeRule::ArenaBlock => ": one block of the arena".into(),
        SegmentSizeRule::OwnBlock { quarter } => format!(": a request over {} gets its own", Bytes(quarter)),
        SegmentSizeRule::WholeLimit => ": all that its limit allows".into(),
        SegmentSizeRule::Doubling => ": the size doubles for each region, as far as the limit allows".into(),
        SegmentSizeRule::BackedOff { times } => {
            format!(": the size was cut by a tenth {}", count_of(times as usize, "time"))
        }
        SegmentSizeRule::Commit => " for the plan".into(),
        SegmentSizeRule::SmallPool => ": the size for requests up to 1 MiB".into(),
        SegmentSizeRule::LargePool => ": the size for requests between 1 and 10 MiB".into(),
        SegmentSizeRule::RoundedRequest => ": the request, in steps of 2 MiB".into(),
        SegmentSizeRule::Chunks => ": the request, in whole chunks".into(),
        SegmentSizeRule::Pages => " of pages".into(),
        SegmentSizeRule::Scratch => " as the stream's scratch".into(),
        SegmentSizeRule::Recorded => String::new(),
    }
}
