//! One line of a log among its neighbours: which process wrote it, and the lines that it is wrapped onto.
//!
//! Launchers and loggers put marks before each line, in any number and any form. No form is known here. Two lines are of
//! different processes if they start alike and then differ in a number that is no time, place or count of lines.

use std::cell::Cell;
use std::ops::Range;
use std::sync::LazyLock;

use memchr::{memchr2, memrchr2};
use regex_lite::Regex;

use super::pattern;
use super::phrase::{push_squeezed, squeeze};
use crate::base::FastSet;

const MAX_MARKS: usize = 24;
/// The marks are within so many bytes of a line's start.
const MAX_PREFIX_LENGTH: usize = 400;
/// So many lines tell whether a mark counts lines.
const NEIGHBOURS: usize = 256;
/// The words of a message may start so many lines before the line.
const LINES_BEFORE: usize = 4;
/// And end within so many squeezed bytes, or so many lines, after it.
const WRAPPED_BYTES: usize = 1000;
const WRAPPED_LINES: usize = 200;
/// Lines that start with so many of the same bytes are of one kind.
const LIKENESS: usize = 24;

/// As PyTorch and most loggers name one.
static NAMED_RANK: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)rank[ _:=]*(\d+)(?:[\]):]|$| pid)"));
/// As Slurm, Open MPI, MPICH and torchrun mark a task's lines.
static TASK: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s*(?:(\d+):(?:\s|$)|\[\d+,(\d+)\]|\[(?:default)?(\d+)\])"));

/// `prefix` is what stands at the start of a line. One task may run several ranks, so a rank that is named comes first.
pub fn rank_of(prefix: &str) -> Option<u64> {
    named_rank(prefix).or_else(|| first_number(&TASK, &prefix[..prefix.floor_char_boundary(24)]))
}

fn named_rank(prefix: &str) -> Option<u64> {
    let prefix = &prefix[..prefix.floor_char_boundary(MAX_PREFIX_LENGTH)];
    // A regex is slow to find a word, so it starts at one. Past a launcher's or a logger's `local_rank` is PyTorch's own.
    let places = ["[rank", "rank", "Rank", "RANK"].into_iter().filter_map(|word| prefix.find(word));
    places.map(|at| &prefix[at..prefix.floor_char_boundary(at + 40)]).find_map(|text| first_number(&NAMED_RANK, text))
}

fn first_number(regex: &Regex, text: &str) -> Option<u64> {
    regex.captures(text)?.iter().skip(1).flatten().next()?.as_str().parse().ok()
}

/// The words and numbers at the start of a line, less those that change as one process goes on.
fn marks(line: &str) -> impl Iterator<Item = &str> {
    let start = &line[..line.floor_char_boundary(MAX_PREFIX_LENGTH)];
    let words = start.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | ':' | ',' | '_'));
    let words = words.map(|word| word.trim_matches(['.', ':', ',']));
    words.filter(|word| !word.is_empty() && !is_time_or_place(word)).take(MAX_MARKS)
}

/// Such as `10:11:12,345`, `17.5s`, `1767225600` or `core.py:12`.
fn is_time_or_place(word: &str) -> bool {
    let bytes = word.as_bytes();
    let mut has_dot = false;
    for (index, &byte) in bytes.iter().enumerate().filter(|(_, byte)| matches!(byte, b'.' | b':')) {
        let is_digit = |index: usize| bytes.get(index).is_some_and(u8::is_ascii_digit);
        if is_digit(index + 1) && (byte == b':' && has_dot || index > 0 && is_digit(index - 1)) {
            return true;
        }
        has_dot |= byte == b'.';
    }
    bytes.len() >= 10 && bytes.iter().all(u8::is_ascii_digit)
}

fn without_digits(word: &str) -> impl Iterator<Item = u8> {
    word.bytes().filter(|byte| !byte.is_ascii_digit())
}

/// `line`, less the whole words that start `other` too. Any two numbers count as the same.
fn after_shared_start<'a>(line: &'a str, other: &str) -> &'a str {
    let (mut rest, mut other) = (line.trim_start(), other.trim_start());
    let mut content = rest;
    while let (Some(own), Some(theirs)) = (rest.chars().next(), other.chars().next()) {
        if own.is_ascii_digit() && theirs.is_ascii_digit() {
            rest = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            other = other.trim_start_matches(|c: char| c.is_ascii_digit());
        } else if own.is_whitespace() && theirs.is_whitespace() {
            (rest, other) = (rest.trim_start(), other.trim_start());
            content = rest;
        } else if own == theirs {
            (rest, other) = (&rest[own.len_utf8()..], &other[own.len_utf8()..]);
            content = if matches!(own, ']' | ':' | ')' | '|') { rest } else { content };
        } else {
            break;
        }
    }
    content
}

/// A squeezed line, with those of its process around it.
pub struct Passage {
    pub text: String,
    pub line: Range<usize>,
    /// What that line shares with the one before it. It would stand in the middle of a wrapped phrase.
    pub prefix: String,
}

pub struct LogLine<'a> {
    pub text: &'a str,
    /// What stands before its first clue. A launcher's marks are the start of that.
    prefix: &'a str,
    before: &'a str,
    after: &'a str,
    marks: Vec<&'a str>,
    /// By mark, whether it counts lines. It is found out when first asked.
    is_counter: [Cell<Option<bool>>; MAX_MARKS],
}

/// A line with enough before it for a traceback, which outlives the part of the log that is in memory.
pub struct LogExcerpt {
    text: String,
    place: Range<usize>,
    clue: usize,
}

impl LogExcerpt {
    pub fn line(&self) -> LogLine<'_> {
        LogLine::new(&self.text, self.place.clone(), self.clue)
    }
}

impl<'a> LogLine<'a> {
    pub fn excerpt(&self) -> LogExcerpt {
        const BEFORE: usize = 64 << 10;
        let before = &self.before[self.before.ceil_char_boundary(self.before.len().saturating_sub(BEFORE))..];
        let start = before.len();
        LogExcerpt {
            text: [before, self.text].concat(),
            place: start..start + self.text.len(),
            clue: start + self.prefix.len(),
        }
    }

    pub fn new(log: &'a str, place: Range<usize>, clue: usize) -> Self {
        let (text, prefix) = (&log[place.clone()], &log[place.start..clue]);
        let (before, after) = (&log[..place.start], &log[place.end..]);
        Self { text, prefix, before, after, marks: marks(prefix).collect(), is_counter: Default::default() }
    }

    /// The nearest first, each with how many bytes before this line it starts. None is empty.
    pub fn lines_before(&self) -> impl Iterator<Item = (usize, &'a str)> + use<'a> {
        let before = self.before;
        let mut rest = Some(before);
        let lines = std::iter::from_fn(move || {
            let text = rest?;
            let end = memrchr2(b'\n', b'\r', text.as_bytes());
            rest = end.map(|end| &text[..end]);
            let start = end.map_or(0, |end| end + 1);
            Some((before.len() - start, &text[start..]))
        });
        lines.filter(|(_, line)| !line.is_empty())
    }

    pub fn lines_after(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let mut rest = Some(self.after);
        let lines = std::iter::from_fn(move || {
            let text = rest?;
            let end = memchr2(b'\n', b'\r', text.as_bytes());
            rest = end.map(|end| &text[end + 1..]);
            Some(&text[..end.unwrap_or(text.len())])
        });
        lines.filter(|line| !line.is_empty())
    }

    /// Whether that mark is different on every line, as a line's number or its id is.
    fn is_counter(&self, index: usize) -> bool {
        if let Some(known) = self.is_counter[index].get() {
            return known;
        }
        let mut seen = FastSet::default();
        seen.insert(self.marks[index]);
        let neighbours = self.lines_before().map(|(_, line)| line).chain(self.lines_after()).take(NEIGHBOURS);
        let mut others = neighbours.filter_map(|line| marks(line).nth(index));
        let is_counter = others.all(|mark| seen.insert(mark));
        self.is_counter[index].set(Some(is_counter));
        is_counter
    }

    /// Whether `line` is marked as another process's.
    pub fn is_others(&self, line: &str) -> bool {
        if line.starts_with(self.prefix) {
            return false;
        }
        for (index, (own, theirs)) in self.marks.iter().zip(marks(line)).enumerate() {
            if *own == theirs {
                continue;
            }
            if !without_digits(own).eq(without_digits(theirs)) {
                return false;
            }
            if !self.is_counter(index) {
                return true;
            }
        }
        false
    }

    /// How many marks `prefix` has, if it has any and this line starts with the same.
    pub fn shared_marks(&self, prefix: &str) -> Option<usize> {
        let count = marks(prefix).count();
        (count > 0 && self.starts_as(prefix, count)).then_some(count)
    }

    /// Whether the first `count` marks of `line` are this line's.
    pub fn starts_as(&self, line: &str, count: usize) -> bool {
        let pairs = self.marks.iter().zip(marks(line)).take(count).enumerate();
        pairs.take_while(|(index, (own, theirs))| *own == theirs || self.is_counter(*index)).count() == count
    }

    /// `is_message` tells a line that has an OOM. Tasks that each print only that look as numbered lines do.
    pub fn rank(&self, is_message: impl Fn(&str) -> bool) -> Option<u64> {
        if let Some(rank) = named_rank(self.text) {
            return Some(rank);
        }
        let task = rank_of(self.text)?;
        let previous = self.lines_before().next().map(|(_, line)| line);
        let follows_on = previous.is_some_and(|line| rank_of(line).is_some_and(|own| own < task) && !is_message(line));
        (!follows_on || self.marks.is_empty() || !self.is_counter(0)).then_some(task)
    }

    /// Without what a logger or a comment puts before each line.
    pub fn unprefixed<'b>(&self, line: &'b str) -> &'b str {
        after_shared_start(line, self.prefix).trim_start_matches(|c: char| c.is_whitespace() || "#>|│┃".contains(c))
    }

    pub fn own_lines_after(&self) -> impl Iterator<Item = &'a str> {
        self.lines_after().take(WRAPPED_LINES).filter(|line| !self.is_others(line)).map(|line| self.unprefixed(line))
    }

    /// The nearest first.
    pub fn own_lines_before(&self) -> impl Iterator<Item = &'a str> {
        let lines = self.lines_before().map(|(_, line)| line).take(4 * LINES_BEFORE);
        lines.filter(|line| !self.is_others(line)).take(LINES_BEFORE).map(|line| self.unprefixed(line))
    }

    pub fn passage(&self) -> Passage {
        let mut text = String::with_capacity(4 * WRAPPED_BYTES);
        // A line that starts as this one does is no part of it.
        let own = self.unprefixed(self.text);
        let is_another = |line: &str| own.len() > LIKENESS && line.as_bytes().starts_with(&own.as_bytes()[..LIKENESS]);
        let before: Vec<&str> = self.own_lines_before().take_while(|line| !is_another(line)).collect();
        for line in before.into_iter().rev() {
            push_squeezed(&line[line.floor_char_boundary(line.len().saturating_sub(WRAPPED_BYTES))..], &mut text);
        }
        let previous =
            self.lines_before().map(|(_, line)| line).take(4 * LINES_BEFORE).find(|line| !self.is_others(line));
        let shared = self.prefix.len() - after_shared_start(self.prefix, previous.unwrap_or_default()).len();
        let (prefix, content) = self.text.split_at(shared);
        let start = text.len();
        push_squeezed(content, &mut text);
        let line = start..text.len();
        for next in self.own_lines_after().take_while(|line| !is_another(line)) {
            push_squeezed(&next[..next.floor_char_boundary(WRAPPED_BYTES)], &mut text);
            if text.len() > line.end + WRAPPED_BYTES {
                break;
            }
        }
        Passage { text, line, prefix: squeeze(prefix) }
    }
}
