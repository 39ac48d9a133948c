//! The lines of a log that belong to a dump: what each says, and who wrote it.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::base::{MAX_SIZE, parse_size};
use crate::format::log::line::rank_of;
use crate::format::log::pattern;

const GRAIN: u64 = 256;

/// One of these stands in each line that [`statement`] reads.
pub const CLUES: [&str; 6] =
    ["of size", "trying to allocate", "BFCAllocator dump", "Summary of in-use", "memory_limit_", "Limit:"];

static REQUEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:Allocator \(([^)]*)\) ran|[Rr]an) out.*trying to allocate ([\d.]+ ?\w*B)(?: \(rounded to (\d+)\))?")
});
static OPENING: LazyLock<Regex> = LazyLock::new(|| pattern(r"BFCAllocator dump for (\w+)"));
static CHUNK: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(InUse|Free|Chunk)\s+at\s+(?:0x)?([0-9a-fA-F]+)\s+(?:next \d+\s+)?of size\s+(\d+)"));
static REGION: LazyLock<Regex> = LazyLock::new(|| pattern(r"Next region of size\s+(\d+)"));
static LIMIT: LazyLock<Regex> = LazyLock::new(|| pattern(r"memory_limit_:\s*(\d+)"));
/// What the logger puts before its source file: a time and a level, or a level, a time and a thread.
static HEADER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:(?:\d{4}-\d\d-\d\d [\d:.]+ )?[IWEF]|[IWEF]\d{4} [\d:.]+ +(\d+)) $"));
/// Colours and times, which say nothing of who wrote a line.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\x1b\[[\d;]*\w|\d{4}-\d\d-\d\dT?|\d+:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?|\d+\.\d+s\b|\d{10,}(?:\.\d+)?",
    )
});

#[derive(Clone, Copy)]
pub struct DumpChunk<'a> {
    pub address: u64,
    pub size: u64,
    pub is_in_use: bool,
    /// Only some builds log it.
    pub op: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub enum Statement<'a> {
    Request {
        allocator: &'a str,
        size: u64,
        op: Option<&'a str>,
    },
    Opening {
        allocator: &'a str,
    },
    Region {
        size: u64,
    },
    Chunk(DumpChunk<'a>),
    Summary,
    Limit(u64),
    /// They end a dump, and repeat its limit. Older releases give it only there.
    Statistics {
        limit: u64,
    },
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct LogWriter {
    /// What a launcher put before the line, such as `1:` or `[rank1]:`.
    pub prefix: String,
    pub thread: Option<u64>,
}

impl LogWriter {
    pub fn rank(&self) -> Option<u64> {
        rank_of(&self.prefix)
    }
}

pub struct DumpLine<'a> {
    pub writer: LogWriter,
    pub statement: Statement<'a>,
}

/// A quick test, for a line that has a clue at `clue`. Many lines of a job say "of size".
pub fn may_be_of_a_dump(line: &str, clue: usize) -> bool {
    let (before, rest) = line.split_at(clue);
    if rest.starts_with("of size") {
        // An address stands before it, or the number of the next chunk.
        let follows_number = before.trim_end().ends_with(|c: char| c.is_ascii_hexdigit());
        return before.ends_with("region ")
            || follows_number && ["InUse", "Free", "Chunk "].iter().any(|word| before.contains(word));
    }
    !rest.starts_with("Limit:") || stated_limit(line).is_some()
}

/// From the statistics that end a dump, with the place where the line starts. A logger may have joined their lines.
fn stated_limit(line: &str) -> Option<(usize, u64)> {
    let (before, rest) = line.split_once("Limit:")?;
    let figure = rest.split_once("InUse:").map_or(rest, |(figure, _)| figure).trim_end_matches("\\n");
    let limit = parse_size(figure).ok().filter(|limit| (GRAIN..MAX_SIZE).contains(limit))?;
    Some((before.find("Stats:").unwrap_or(before.len()), limit))
}

fn op_of(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once("by op ")?;
    rest.split(char::is_whitespace).next().filter(|op| !op.is_empty() && !matches!(*op, "UNUSED" | "unknown"))
}

pub fn read(text: &str) -> Vec<DumpLine<'_>> {
    let mut lines = Vec::new();

    for line in text.split(['\n', '\r']) {
        let limit = stated_limit(line).map(|(start, limit)| (start, Statement::Statistics { limit }));
        if let Some((start, statement)) = limit.or_else(|| statement(line)) {
            lines.push(DumpLine { writer: writer(&line[..start]), statement });
        }
    }
    keep_recurring_prefixes(&mut lines);
    lines
}

/// With the place in the line where it starts.
fn statement(line: &str) -> Option<(usize, Statement<'_>)> {
    let start = |found: &regex_lite::Captures| found.get(0).map_or(0, |whole| whole.start());
    let size = |digits: &str| digits.parse().ok().filter(|size| (1..MAX_SIZE).contains(size));
    // With `freed_by_count`, the allocator only warns that it could have used more.
    if line.contains("trying to allocate") && !line.contains("freed_by_count") {
        let found = REQUEST.captures(line)?;
        let rounded = found.get(3).and_then(|rounded| rounded.as_str().parse().ok());
        let size = rounded.or_else(|| parse_size(&found[2]).ok()?.checked_next_multiple_of(GRAIN))?;
        let allocator = found.get(1).map_or("", |name| name.as_str());
        Some((start(&found), Statement::Request { allocator, size, op: op_of(line) }))
    } else if line.contains("BFCAllocator dump") {
        let found = OPENING.captures(line)?;
        Some((start(&found), Statement::Opening { allocator: found.get(1)?.as_str() }))
    } else if let Some(start) = line.find("Summary of in-use") {
        Some((start, Statement::Summary))
    } else if line.contains("memory_limit_") {
        let found = LIMIT.captures(line)?;
        Some((line.find("Total ").unwrap_or(start(&found)), Statement::Limit(size(&found[1])?)))
    } else if line.contains("Next region") {
        let found = REGION.captures(line)?;
        Some((start(&found), Statement::Region { size: size(&found[1])? }))
    } else if line.contains("of size") {
        let found = CHUNK.captures(line)?;
        let address = u64::from_str_radix(&found[2], 16).ok().filter(|address| address.leading_zeros() > 0)?;
        let chunk = DumpChunk { address, size: size(&found[3])?, is_in_use: &found[1] != "Free", op: op_of(line) };
        Some((start(&found), Statement::Chunk(chunk)))
    } else {
        None
    }
}

/// From what comes before a statement.
fn writer(before: &str) -> LogWriter {
    const MAX_PREFIX_LENGTH: usize = 300;
    let mut prefix = before;
    let mut thread = None;
    if let Some(file) = before.rfind("bfc_allocator") {
        prefix = before[..file].trim_end_matches(|c: char| !c.is_whitespace());
        // A regex is slow to find a suffix, so it gets only the end.
        let tail = prefix.floor_char_boundary(prefix.len().saturating_sub(48));
        if let Some(header) = HEADER.captures(&prefix[tail..]) {
            thread = header.get(1).and_then(|thread| thread.as_str().parse().ok());
            prefix = &prefix[..prefix.len() - header[0].len()];
        }
    }
    let prefix = NOISE.replace_all(&prefix[..prefix.floor_char_boundary(MAX_PREFIX_LENGTH)], "");
    LogWriter { prefix: prefix.split_whitespace().collect::<Vec<_>>().join(" "), thread }
}

/// A prefix that occurs once has a line number or a progress bar in it. It is cut back to one that recurs.
fn keep_recurring_prefixes(lines: &mut [DumpLine]) {
    let mut counts = HashMap::<String, usize>::new();
    for line in lines.iter() {
        *counts.entry(line.writer.prefix.clone()).or_default() += 1;
    }
    for DumpLine { writer, .. } in lines {
        while !writer.prefix.is_empty() && counts.get(&writer.prefix).is_none_or(|&count| count < 2) {
            writer.prefix.pop();
        }
    }
}
