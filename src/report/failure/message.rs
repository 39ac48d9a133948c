//! The report on an error message.

use std::collections::BTreeSet;

use super::advice::basic_remedy;
use super::diagnosis::kind_name;
use crate::analysis::{
    BasicRemedy, CardPart, Certainty, DiagnosisKind, MessageDiagnosis, MessageVerdict, leading, least_request,
};
use crate::base::{Bytes, Count, MIB, count_of};
use crate::job::PhaseKind;
use crate::report::holders::job::phase_name;
use crate::report::names::surroundings;
use crate::report::{Paragraph, Tone, line_name, percent, spaced};
use crate::workload::{Message, MessageFigures, MessageLog, MessageSource};

const BAR_WIDTH: u64 = 56;
/// Of the other OOMs of a log, the last ones.
const LISTED: usize = 12;

/// The card as one bar.
#[derive(Clone)]
pub struct CardBar {
    /// What the bar is of, such as "card".
    pub name: &'static str,
    pub size: u64,
    pub parts: Vec<(CardPart, u64)>,
    pub request: Option<u64>,
}

impl CardBar {
    pub fn of(verdict: &MessageVerdict) -> Option<Self> {
        let figures = &verdict.message.figures;
        let name = if figures.total.is_some() { "card" } else { "limit" };
        let size = figures.total.or(figures.limit).filter(|_| !verdict.card.is_empty())?;
        Some(Self { name, size, parts: verdict.card.clone(), request: figures.request })
    }

    /// After a spill, its parts come to more than its size.
    fn whole(&self) -> u64 {
        self.parts.iter().map(|(_, bytes)| bytes).sum::<u64>().max(1)
    }

    /// How many of `width` cells stand for some bytes. Any at all get one.
    pub fn cells(&self, bytes: u64, width: u64) -> u64 {
        ((bytes as f64 / self.whole() as f64 * width as f64).round() as u64).max(u64::from(bytes > 0))
    }

    /// For each part. They add up to `width`, which the largest sees to.
    pub fn widths(&self, width: u64) -> Vec<u64> {
        let mut widths: Vec<u64> = self.parts.iter().map(|&(_, bytes)| self.cells(bytes, width)).collect();
        let sum: u64 = widths.iter().sum();
        if let Some(widest) = widths.iter_mut().max() {
            *widest = (*widest + width).saturating_sub(sum);
        }
        widths
    }

    pub fn title(&self) -> String {
        match self.whole().checked_sub(self.size) {
            Some(spilled) if spilled > self.size / 100 => {
                format!("{} {} + {} spilled", self.name, Bytes(self.size), Bytes(spilled))
            }
            _ => format!("{} {}", self.name, Bytes(self.size)),
        }
    }

    fn rows(&self) -> Vec<Paragraph> {
        let widths = self.widths(BAR_WIDTH);
        let bar: String =
            self.parts.iter().zip(widths).map(|(&(part, _), width)| texture(part).repeat(width as usize)).collect();
        let mut rows = vec![Tone::Plain.row(format!("{bar}  {}", self.title()))];
        if let Some(request) = self.request {
            let cells = self.cells(request, BAR_WIDTH);
            let bar = "▓".repeat(cells.min(BAR_WIDTH - 1) as usize) + if cells >= BAR_WIDTH { "▶" } else { "" };
            rows.push(Tone::Bad.row(format!("{bar:<width$}  request {}", Bytes(request), width = BAR_WIDTH as usize)));
        }
        for &(part, bytes) in &self.parts {
            rows.push(Tone::Plain.row(format!("{} {:>10}  {}", texture(part), Bytes(bytes), part_name(part))));
        }
        rows
    }
}

pub fn texture(part: CardPart) -> &'static str {
    match part {
        CardPart::Live => "█",
        CardPart::Cached => "▒",
        CardPart::OwnOther => "▚",
        CardPart::OtherProcesses | CardPart::Outside => "╳",
        CardPart::Unknown => "?",
        CardPart::Free => "░",
    }
}

pub fn part_name(part: CardPart) -> &'static str {
    match part {
        CardPart::Live => "live",
        CardPart::Cached => "cached",
        CardPart::OwnOther => "this process's other memory",
        CardPart::OtherProcesses => "other processes, and the driver",
        CardPart::Outside => "outside the allocator: the GPU context, and other processes",
        CardPart::Unknown => "not told apart by the message",
        CardPart::Free => "free",
    }
}

/// All of a log's messages. It ends on the one next step.
pub fn messages(log: &MessageLog) -> Vec<Paragraph> {
    let index = leading(&log.messages);
    let verdict = MessageVerdict::of(&log.messages[index], &log.stacks);
    let bar = CardBar::of(&verdict).map(|bar| bar.rows()).unwrap_or_default();
    spaced([
        vec![headline(&verdict)],
        bar,
        details(&verdict, log),
        other_messages(log, Some(index)),
        vec![next_step(&verdict, log)],
    ])
}

/// A line for each but the one that leads.
pub fn other_messages(log: &MessageLog, lead: Option<usize>) -> Vec<Paragraph> {
    let others: Vec<&Message> =
        (0..).zip(&log.messages).filter(|(index, _)| Some(*index) != lead).map(|(_, each)| each).collect();
    if others.is_empty() {
        return Vec::new();
    }
    let mut paragraphs = vec![Tone::Heading.says(format!("The log has {}:", count_of(others.len(), "other OOM")))];
    for message in &others[others.len().saturating_sub(LISTED)..] {
        let verdict = MessageVerdict::of(message, &log.stacks);
        let request = message.figures.request.map(|request| format!(", for {}", Bytes(request))).unwrap_or_default();
        let times = if message.count > 1 { format!(", {}", count_of(message.count, "time")) } else { String::new() };
        let text =
            format!("  line {}{request}{}{times}: {}", Count(message.line as u64), whose(message), kind(&verdict));
        paragraphs.push(Paragraph { indent: 4, ..Tone::Plain.says(text) });
    }
    paragraphs
}

pub fn headline(verdict: &MessageVerdict) -> Paragraph {
    let phase = match verdict.phase {
        Some(PhaseKind::Setup) => " during set-up".into(),
        Some(phase) => format!(" in {}", phase_name(phase)),
        None => String::new(),
    };
    let memory = if verdict.message.is_host_memory { "host memory" } else { "memory" };
    Tone::Bad.says(format!("Out of {memory}{phase}: {}. {}", kind(verdict), account(verdict)))
}

fn kind(verdict: &MessageVerdict) -> String {
    let kind = match verdict.diagnosis.kind() {
        DiagnosisKind::Unknown => "the message does not show why",
        kind => kind_name(kind),
    };
    if verdict.certainty == Certainty::Likely { format!("most likely, {kind}") } else { kind.into() }
}

fn account(verdict: &MessageVerdict) -> String {
    let figures = &verdict.message.figures;
    let bytes = |figure: Option<u64>| Bytes(figure.unwrap_or(0));
    let (request, live, free) = (bytes(figures.request), bytes(figures.allocated), bytes(figures.free));
    let cached = bytes(verdict.part(CardPart::Cached));
    match verdict.diagnosis {
        MessageDiagnosis::RequestTooLarge if figures.is_over_an_exabyte => {
            "It asks for over an exabyte, as happens when a size is negative or has overflowed.".into()
        }
        MessageDiagnosis::RequestTooLarge => match figures.total {
            Some(total) if live.0 > total => format!(
                "{request} is more than the whole {} card, and the {live} that is live has already spilled into system memory.",
                Bytes(total)
            ),
            Some(total) => format!("{request} is more than the whole {} card.", Bytes(total)),
            None => format!("{request} in one piece is far more than a card has."),
        },
        MessageDiagnosis::Limit { is_fragmented } => {
            let held = Bytes(figures.reserved.unwrap_or(live.0) + figures.other_allocations.unwrap_or(0));
            let mut text = format!(
                "{request} on top of the {held} that it holds would pass its limit of {}.",
                bytes(figures.limit)
            );
            if is_fragmented {
                text += &format!(
                    " Only {live} of that is live, so with less fragmentation the request would fit under it."
                );
            }
            text
        }
        MessageDiagnosis::Spilled => format!(
            "{live} is live on a card of {}. That happens where the driver spills into system memory, as under Windows and \
             WSL, and the job was probably slow before it failed.",
            bytes(figures.total)
        ),
        MessageDiagnosis::HeldElsewhere { outside } => format!(
            "{} of the card is outside PyTorch's allocator, where up to about 2 GiB is usual. Without the excess there would have \
             been room for {request}.",
            Bytes(outside)
        ),
        MessageDiagnosis::TooMuchLive { shortfall } => {
            format!(
                "With {live} live, a request for {request} is about {} short, however the blocks are packed.",
                Bytes(shortfall)
            )
        }
        MessageDiagnosis::NearlyAllLive => {
            let attainable = figures.reserved.map_or(figures.total.unwrap_or(0), |reserved| reserved + free.0);
            format!(
                "{} of all that PyTorch could get is live. Better packing might find this {request}, but would leave about {} \
                 for the rest of the job.",
                percent(live.0, attainable),
                Bytes(attainable.saturating_sub(live.0 + request.0))
            )
        }
        MessageDiagnosis::Fragmentation => format!(
            "{request} was needed in one piece. {cached} is cached and {free} is free, which together would be enough. A message \
             cannot show the largest free block."
        ),
        MessageDiagnosis::HadRoom => {
            format!("A request for {request} failed with {free} free, and no limit accounts for that.")
        }
        MessageDiagnosis::Unknown => too_little(verdict.message),
    }
}

fn too_little(message: &Message) -> String {
    let MessageFigures { request, total, free, allocated, .. } = message.figures;
    let asked = match request {
        Some(request) => format!("A request for {} failed", Bytes(request)),
        None => "A request failed".into(),
    };
    match (message.source, total.zip(allocated), free) {
        _ if message.is_host_memory => format!("{asked} in the host's memory, so a larger card would not help."),
        (MessageSource::Driver, ..) => "This one is from the driver or a library, outside the framework's allocator, and has no figures. \
                                 Usually the card was already full, of another process's memory or of the allocator's cache."
            .into(),
        (MessageSource::Paddle, _, Some(free)) => format!(
            "{asked} with {} free. Paddle counts all that is in use on the card together, whichever process has it.",
            Bytes(free)
        ),
        (MessageSource::MallocAsync, Some((total, live)), _) => format!(
            "{asked} with only {} of {} live. The rest is another process's, or is kept by the driver's own pool.",
            Bytes(live),
            Bytes(total)
        ),
        (_, Some((total, live)), None) => {
            format!("{asked} with {} of {} live. The message does not say how much was free.", Bytes(live), Bytes(total))
        }
        (MessageSource::TensorFlow | MessageSource::Xla, ..) => format!("{asked}. The message does not say what the allocator held."),
        _ => format!("{asked}. The figures that would tell are missing, or cut off."),
    }
}

/// What else the message and its surroundings show, and how far to trust the verdict.
pub fn details(verdict: &MessageVerdict, log: &MessageLog) -> Vec<Paragraph> {
    let message = verdict.message;
    let figures = &message.figures;
    let mut sentences = vec![certainty(verdict)];
    if let Some(line) = log.stacks.blame(message.stack) {
        let around = surroundings(&log.stacks, &[message.stack]).map(|text| format!(" ({text})")).unwrap_or_default();
        sentences.push(format!(
            "The request came from {}{around}. The memory may have been taken elsewhere.",
            line_name(&log.stacks, line)
        ));
    }
    sentences.extend(message.tensor.iter().map(|tensor| format!("The tensor is {tensor}.")));
    sentences.extend(message.op.iter().map(|op| format!("The op that asked is {op}.")));
    sentences.extend(figures.program_total.map(|total| format!("The compiled program needs {} in all.", Bytes(total))));
    if let Some(request) =
        figures.request.filter(|&request| least_request(message) < Some(request / 2) && request.is_multiple_of(2 * MIB))
    {
        sentences.push(format!(
            "The {} is the segment that PyTorch wanted. The tensor may be much smaller.",
            Bytes(request)
        ));
    }
    sentences.extend(holders(verdict));
    let cached = verdict.part(CardPart::Cached).unwrap_or(0);
    if matches!(verdict.diagnosis, MessageDiagnosis::HeldElsewhere { .. })
        && figures.request.is_some_and(|request| cached >= request.max(256 * MIB))
    {
        sentences.push(format!(
            "The {} that is cached would also have covered the request, so fragmentation may share the blame.",
            Bytes(cached)
        ));
    }
    if let Some(pools @ 1..) = figures.in_private_pools {
        sentences.push(format!(
            "What is live includes {} for private pools, such as CUDA graphs', some of which may be free.",
            Bytes(pools)
        ));
    }
    if message.count > 1 {
        let first = Count(message.line as u64);
        sentences.push(format!(
            "This OOM appears {} from line {first} of the log{}. The figures are from the first.",
            count_of(message.count, "time"),
            whose(message)
        ));
    } else if message.line > 1 {
        sentences.push(format!("The message is at line {} of the log{}.", Count(message.line as u64), whose(message)));
    }
    let warnings = log.warnings.iter().map(|warning| Tone::Warning.says(warning));
    sentences.into_iter().map(|sentence| Tone::Plain.says(sentence)).chain(warnings).collect()
}

fn certainty(verdict: &MessageVerdict) -> String {
    match (verdict.certainty, verdict.diagnosis) {
        (Certainty::Certain, _) => "How sure: it follows from the message's figures.",
        (Certainty::Likely, _) => "How sure: the figures point to it, and do not prove it.",
        (Certainty::Unknown, MessageDiagnosis::HadRoom) => {
            "How sure: unknown. Windows and WSL can do that. So can a cap on one allocation, or another process that \
             held the memory just then."
        }
        (Certainty::Unknown, _) => "How sure: unknown. Several causes give such a message.",
    }
    .into()
}

/// Who has what is outside the allocator.
fn holders(verdict: &MessageVerdict) -> Vec<String> {
    let mut sentences = Vec::new();
    if let Some(pid) = verdict.own_pid {
        sentences.push(format!("Process {pid} is probably the job itself, as seen from outside its container."));
    }
    let mut others = verdict.message.figures.processes.clone();
    others.retain(|process| Some(process.pid) != verdict.own_pid);
    others.sort_by_key(|process| std::cmp::Reverse(process.bytes));
    if !others.is_empty() {
        let each: Vec<String> =
            others.iter().take(4).map(|process| format!("PID {} has {}", process.pid, Bytes(process.bytes))).collect();
        let theirs: u64 = others.iter().map(|process| process.bytes).sum();
        let knows_its_own = verdict.part(CardPart::OtherProcesses).is_some();
        let would_do = knows_its_own && verdict.message.figures.request.is_some_and(|request| theirs >= request);
        let room = if would_do { " That would have covered this request." } else { "" };
        sentences.push(format!("Of the other processes, {}.{room}", each.join(", ")));
    }
    if let Some(own) = verdict.part(CardPart::OwnOther).filter(|_| verdict.next == BasicRemedy::FindTheLibrary) {
        sentences.push(format!("{} of what is outside the allocator is this process's own.", Bytes(own)));
    }
    sentences
}

/// Such as ", on ranks 0-3 and GPUs 0-3".
fn whose(message: &Message) -> String {
    let parts: Vec<String> =
        [listed("rank", &message.ranks), listed("GPU", &message.gpus)].into_iter().flatten().collect();
    if parts.is_empty() { String::new() } else { format!(", on {}", parts.join(" and ")) }
}

fn listed<T: Copy + Into<u64>>(noun: &str, numbers: &BTreeSet<T>) -> Option<String> {
    let numbers: Vec<u64> = numbers.iter().map(|&number| number.into()).collect();
    let runs: Vec<&[u64]> = numbers.chunk_by(|a, b| a + 1 == *b).collect();
    let spell = |run: &&[u64]| if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() };
    match numbers.len() {
        0 => None,
        count if runs.len() > 6 => Some(count_of(count, noun)),
        count => Some(format!(
            "{noun}{} {}",
            if count > 1 { "s" } else { "" },
            runs.iter().map(spell).collect::<Vec<_>>().join(", ")
        )),
    }
}

pub fn next_step(verdict: &MessageVerdict, log: &MessageLog) -> Paragraph {
    Tone::Good.says(format!("Next: {}", basic_remedy(verdict.next, &log.stacks)))
}
