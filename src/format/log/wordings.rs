//! The table of OOM messages, and the reading of one by it.
//!
//! People paste messages wrapped at any column, so both a message and the table are read without white space or case.

use std::ops::Range;
use std::sync::LazyLock;

use crate::base::parse_size;
use crate::workload::{Backend, MessageFigures, MessageSource, ProcessUse};

#[derive(Clone, Copy, PartialEq)]
enum FigureKind {
    Request,
    Gpu,
    Total,
    Free,
    Allocated,
    InPrivatePools,
    /// Reserved, less what is allocated.
    Cached,
    Reserved,
    Limit,
    OwnProcess,
    OtherAllocations,
    /// Of the whole card, by any process.
    InUse,
    ProgramTotal,
}
use FigureKind::*;

struct Wording {
    source: MessageSource,
    /// Any of these starts it. Where two overlap, the earlier in the table wins.
    openings: &'static [&'static str],
    /// Words that follow the opening in something that is no such message.
    unless: Option<&'static str>,
    /// `{}` stands for the figure. Of the phrases for one figure, the first that is found counts.
    figures: &'static [(FigureKind, &'static str)],
}

const fn wording(
    source: MessageSource,
    openings: &'static [&'static str],
    figures: &'static [(FigureKind, &'static str)],
) -> Wording {
    Wording { source, openings, unless: None, figures }
}

const WORDINGS: [Wording; 11] = [
    wording(
        MessageSource::Mps,
        &["MPS backend out of memory"],
        &[
            (Request, "Tried to allocate {}"),
            (Allocated, "MPS allocated: {}"),
            (OtherAllocations, "other allocations: {}"),
            (Limit, "max allowed: {}"),
        ],
    ),
    wording(
        MessageSource::Caching,
        &["out of memory. Tried to allocate", "Error: CUDA out of memory", "Error: HIP out of memory"],
        &[
            (Request, "Tried to allocate {}"),
            (Gpu, "(GPU {}"),
            (Gpu, ". GPU {}"),
            (Gpu, "(NPU {}"),
            (Gpu, "(XPU {}"),
            (Total, "{} total capacity"),
            (Total, "total capacity of {}"),
            (Total, "total capacty of {}"),
            (Free, "{} is free"),
            (Free, "{} free"),
            (Allocated, "{} already allocated"),
            (Allocated, "{} is allocated by PyTorch"),
            (InPrivatePools, "{} allocated in private pools"),
            (Cached, "{} cached"),
            (Cached, "{} is reserved by PyTorch"),
            (Reserved, "{} reserved in total"),
            (Limit, "{} allowed"),
            (OwnProcess, "this process has {}"),
        ],
    ),
    wording(
        MessageSource::MallocAsync,
        &["Error: Allocation on device", "Allocation on device # would exceed allowed memory"],
        &[
            (Gpu, "on device {}"),
            (Request, "Requested: {}"),
            (Allocated, "Currently allocated: {}"),
            (Total, "Device limit: {}"),
            (Free, "(according to CUDA): {}"),
            (Limit, "memory fraction): {}"),
        ],
    ),
    wording(
        MessageSource::Host,
        &["DefaultCPUAllocator: can't allocate memory", "DefaultCPUAllocator: not enough memory"],
        &[(Request, "tried to allocate {}")],
    ),
    wording(
        MessageSource::Driver,
        &[
            "CUDA error: out of memory",
            "HIP error: out of memory",
            "CUDA driver error: out of memory",
            "runtime error (2): out of memory",
            "[CUDA]: out of memory",
            "failure 'out of memory'",
            "failure # 'out of memory'",
            "_STATUS_ALLOC_FAILED",
        ],
        &[],
    ),
    wording(
        MessageSource::TensorFlow,
        &["OOM when allocating tensor"],
        &[(Gpu, "device:GPU:{}"), (Gpu, "allocator GPU_{}")],
    ),
    Wording {
        // With that, the allocator only warns that it could have used more.
        unless: Some("with freed_by_count"),
        ..wording(
            MessageSource::TensorFlow,
            &["ran out of memory trying to allocate"],
            &[(Request, "(rounded to {}"), (Request, "trying to allocate {}"), (Gpu, "(GPU_{}")],
        )
    },
    wording(
        MessageSource::TensorFlow,
        &[
            "failed to allocate memory [Op:",
            "ExhaustedError: failed to allocate memory",
            "Dst tensor is not initialized",
        ],
        &[(Gpu, "device:GPU:{}")],
    ),
    wording(
        MessageSource::Xla,
        &["Out of memory while trying to allocate #", "Out of memory allocating #"],
        &[(Request, "to allocate {}"), (Request, "allocating {}"), (ProgramTotal, "total allocation: {}")],
    ),
    wording(
        MessageSource::Xla,
        &["Failed to allocate request for #"],
        &[(Request, "iB ({}"), (Request, "request for {}"), (Gpu, "device ordinal {}")],
    ),
    wording(
        MessageSource::Paddle,
        &["Out of memory error on GPU"],
        &[
            (Gpu, "error on GPU {}"),
            (Request, "Cannot allocate {}"),
            (InUse, "{} memory has been allocated"),
            (Free, "available memory is only {}"),
        ],
    ),
];

/// Some of these stand in each message, unless it is wrapped inside them all. They are what a long log is searched for.
pub const CLUES: [&str; 8] = [
    "ut of memory",
    "ried to allocate",
    "OutOfMemoryError",
    "Allocation on device",
    "_ALLOC_FAILED",
    "OOM when",
    "ailed to allocate",
    "Dst tensor",
];

/// By wording, its openings and then the phrases of its figures.
static SQUEEZED: LazyLock<Vec<[Vec<String>; 2]>> = LazyLock::new(|| {
    let phrases = |wording: &Wording| wording.figures.iter().map(|(_, phrase)| squeeze(phrase)).collect();
    WORDINGS
        .iter()
        .map(|wording| [wording.openings.iter().map(|text| squeeze(text)).collect(), phrases(wording)])
        .collect()
});

pub fn squeeze(text: &str) -> String {
    text.chars().filter(|c| !c.is_whitespace()).map(|c| c.to_ascii_lowercase()).collect()
}

/// What one message says.
pub struct ParsedMessage {
    pub source: MessageSource,
    pub backend: Backend,
    pub is_host_memory: bool,
    pub gpu: Option<u32>,
    pub figures: MessageFigures,
    pub tensor: Option<String>,
}

struct WordingStart {
    place: Range<usize>,
    wording: usize,
}

/// Where `phrase` stands in `text`. A `#` in it is a number.
fn places<'a>(text: &'a str, phrase: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let (before, after) = phrase.split_once('#').map_or((phrase, None), |(before, after)| (before, Some(after)));
    text.match_indices(before).filter_map(move |(start, _)| {
        let end = start + before.len();
        let Some(after) = after else { return Some(start..end) };
        let digits = text[end..].bytes().take_while(u8::is_ascii_digit).count();
        (digits > 0 && text[end + digits..].starts_with(after)).then_some(start..end + digits + after.len())
    })
}

fn openings(text: &str) -> Vec<WordingStart> {
    let mut found: Vec<WordingStart> = Vec::new();
    for (wording, [phrases, _]) in SQUEEZED.iter().enumerate() {
        for place in phrases.iter().flat_map(|phrase| places(text, phrase)) {
            if found.iter().all(|other| other.place.end <= place.start || place.end <= other.place.start) {
                found.push(WordingStart { place, wording });
            }
        }
    }
    found.sort_by_key(|opening| opening.place.start);
    found
}

/// `text` is squeezed, here and below.
pub fn has_opening(text: &str) -> bool {
    SQUEEZED.iter().flat_map(|[phrases, _]| phrases).any(|phrase| places(text, phrase).next().is_some())
}

pub fn read(text: &str) -> Vec<ParsedMessage> {
    let openings = openings(text);
    let mut messages = Vec::new();
    for (index, opening) in openings.iter().enumerate() {
        let start = index.checked_sub(1).map_or(0, |before| openings[before].place.end);
        let end = openings.get(index + 1).map_or(text.len(), |next| next.place.start);
        let own = &text[opening.place.start..end];
        if WORDINGS[opening.wording].unless.is_none_or(|words| !own.contains(&squeeze(words))) {
            messages.push(read_one(opening.wording, &text[start..opening.place.start], own));
        }
    }
    messages
}

/// `before` is what stands before the opening, where some name their device.
fn read_one(wording: usize, before: &str, text: &str) -> ParsedMessage {
    let Wording { source, figures, .. } = WORDINGS[wording];
    let phrases = |wanted: FigureKind| {
        let all = figures.iter().zip(&SQUEEZED[wording][1]);
        all.filter(move |((figure, _), _)| *figure == wanted).map(|(_, phrase)| phrase.as_str())
    };
    let size = |figure: FigureKind| phrases(figure).find_map(|phrase| size_at(text, phrase));
    let gpu = |text: &str| phrases(Gpu).find_map(|phrase| number_after(text, phrase.trim_end_matches("{}")));
    let sum = |a: FigureKind, b: FigureKind| size(a)?.checked_add(size(b)?);
    let tensor = MessageTensor::of(text).filter(|_| source == MessageSource::TensorFlow);
    let named = [before, &text[..text.floor_char_boundary(300)]].concat();
    let is_host = ["allocatorcpu", "allocator(cpu", "mklcpu", "_host_bfc"].iter().any(|name| named.contains(name));
    let backends =
        [("hipout", Backend::Hip), ("hiperror", Backend::Hip), ("xpuout", Backend::Xpu), ("npuout", Backend::Npu)];
    ParsedMessage {
        source,
        backend: backends
            .into_iter()
            .find(|(name, _)| named.contains(name))
            .map_or(Backend::Cuda, |(_, backend)| backend),
        is_host_memory: source == MessageSource::Host || source.uses_bfc() && is_host,
        gpu: gpu(text).or_else(|| gpu(before).filter(|_| source.uses_bfc())).and_then(|gpu| gpu.try_into().ok()),
        figures: MessageFigures {
            request: size(Request).or_else(|| tensor.as_ref()?.bytes),
            is_over_an_exabyte: text.contains("allocatemorethan1eb"),
            total: size(Total).or_else(|| sum(InUse, Free)),
            free: size(Free),
            allocated: size(Allocated),
            in_private_pools: size(InPrivatePools),
            reserved: size(Reserved).or_else(|| sum(Allocated, Cached)),
            limit: size(Limit),
            own_process: size(OwnProcess),
            processes: processes(text),
            other_allocations: size(OtherAllocations),
            program_total: size(ProgramTotal),
        },
        tensor: tensor.map(|tensor| tensor.name),
    }
}

const UNITS: [&str; 15] =
    ["bytes", "kib", "mib", "gib", "tib", "pib", "eib", "kb", "mb", "gb", "tb", "pb", "eb", "b", ")"];

fn is_numeral(c: char) -> bool {
    c.is_ascii_digit() || c == '.'
}

/// Drivers print 2^64 bytes for what they do not know. That, and all that is near it, is no size.
fn size_of(number: &str, unit: &str) -> Option<u64> {
    let unit = if matches!(unit, "bytes" | ")") { "" } else { unit };
    parse_size(&format!("{}{unit}", number.trim_start_matches('.'))).ok().filter(|&size| size < 1 << 61)
}

fn size_from(text: &str) -> Option<u64> {
    let rest = text.trim_start_matches(is_numeral);
    size_of(&text[..text.len() - rest.len()], UNITS.iter().find(|unit| rest.starts_with(**unit))?)
}

fn size_up_to(text: &str) -> Option<u64> {
    let (unit, rest) = UNITS.iter().find_map(|unit| Some((unit, text.strip_suffix(unit)?)))?;
    size_of(&rest[rest.trim_end_matches(is_numeral).len()..], unit)
}

fn size_at(text: &str, phrase: &str) -> Option<u64> {
    match phrase.strip_prefix("{}") {
        Some(words) => text.match_indices(words).find_map(|(start, _)| size_up_to(&text[..start])),
        None => places(text, phrase.trim_end_matches("{}")).find_map(|place| size_from(&text[place.end..])),
    }
}

fn number_after(text: &str, words: &str) -> Option<u64> {
    places(text, words).find_map(|place| text[place.end..].split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}

fn processes(text: &str) -> Vec<ProcessUse> {
    let used = |place: Range<usize>| {
        Some(ProcessUse { pid: number_after(&text[place.clone()], "process")?, bytes: size_from(&text[place.end..])? })
    };
    places(text, "process#has").filter_map(used).collect()
}

struct MessageTensor {
    name: String,
    /// Unknown without its type.
    bytes: Option<u64>,
}

impl MessageTensor {
    fn of(text: &str) -> Option<Self> {
        /// A name that starts with another comes before it.
        const TYPES: [(&str, u64); 17] = [
            ("float8", 1),
            ("float", 4),
            ("double", 8),
            ("half", 2),
            ("bfloat16", 2),
            ("bool", 1),
            ("int8", 1),
            ("uint8", 1),
            ("int16", 2),
            ("uint16", 2),
            ("int32", 4),
            ("uint32", 4),
            ("int64", 8),
            ("uint64", 8),
            ("complex64", 8),
            ("complex128", 16),
            ("qint8", 1),
        ];
        let (shape, rest) = text.split_once("shape[")?.1.split_once(']')?;
        let sides = shape.split(',').filter(|side| !side.is_empty()).map(|side| side.parse::<u64>().ok());
        let sides: Vec<u64> = sides.collect::<Option<_>>()?;
        let kind = rest.strip_prefix("andtype").and_then(|rest| TYPES.iter().find(|(name, _)| rest.starts_with(name)));
        let bytes = kind.and_then(|&(_, width)| sides.iter().try_fold(width, |bytes, &side| bytes.checked_mul(side)));
        Some(Self {
            name: format!("{}[{shape}]", kind.map_or("", |(name, _)| name)),
            bytes: bytes.filter(|&bytes| bytes < 1 << 61),
        })
    }
}
