//! Phrases with figures in them, and how they are found.
//!
//! People paste messages wrapped at any column, so both a text and a phrase are read **squeezed**: without white space or case.
//! In a phrase, `#` is any number and `…` is a few words. The figure to read is one of these.
//!
//! | | |
//! |---|---|
//! | `{}` | A size with its unit |
//! | `{B}`, `{GiB}` | A size, in that unit if it has none |
//! | `{n}` | A number |
//!
//! `{D}` is one of llama.cpp's devices, such as `CUDA1`.

use std::ops::Range;

use aho_corasick::AhoCorasick;

use crate::base::GIB;

/// Squeezed bytes that `…` may stand for.
const MAX_GAP: usize = 200;
/// It stands where one line ends in a digit and the next starts with one. They may or may not be one number.
const JOINT: char = '\n';
/// A name that starts with another comes before it.
const UNITS: [(&str, u32); 14] = [
    ("bytes", 0),
    ("kib", 10),
    ("mib", 20),
    ("gib", 30),
    ("tib", 40),
    ("pib", 50),
    ("eib", 60),
    ("kb", 10),
    ("mb", 20),
    ("gb", 30),
    ("tb", 40),
    ("pb", 50),
    ("eb", 60),
    ("b", 0),
];
const DEVICES: [&str; 7] = ["cuda", "rocm", "vulkan", "sycl", "musa", "mtl", "gpu:"];

/// Adds one more line to a squeezed text.
pub fn push_squeezed(line: &str, text: &mut String) {
    let mut separator = Some(JOINT);
    let mut characters = line.chars();
    while let Some(c) = characters.next() {
        // A quoted message spells out its line ends.
        let is_line_end = c == '\\' && characters.as_str().starts_with('n');
        if is_line_end {
            characters.next();
        }
        if is_line_end || c.is_whitespace() || c == '│' {
            separator = separator.or(Some(' '));
            continue;
        }
        if let Some(separator) = separator.take()
            && c.is_ascii_digit()
            && text.ends_with(|last: char| last.is_ascii_digit())
        {
            text.push(separator);
        }
        text.push(c.to_ascii_lowercase());
    }
}

pub fn squeeze(line: &str) -> String {
    let mut text = String::with_capacity(line.len());
    push_squeezed(line, &mut text);
    text
}

enum PhrasePart {
    Words(String),
    AnyNumber,
    Gap,
    Device,
    /// With the unit to take if it has none.
    Size(Option<u64>),
    Number,
}

pub struct Phrase(Vec<PhrasePart>);

#[derive(Clone, Default)]
pub struct PhraseMatch {
    pub place: Range<usize>,
    pub figure: Option<f64>,
    /// Whether that is in whole bytes, and not rounded to a larger unit.
    pub is_exact: bool,
    pub gpu: Option<u32>,
}

impl Phrase {
    pub fn new(source: &str) -> Self {
        let holes = || {
            [
                ("#", PhrasePart::AnyNumber),
                ("…", PhrasePart::Gap),
                ("{D}", PhrasePart::Device),
                ("{}", PhrasePart::Size(None)),
                ("{B}", PhrasePart::Size(Some(1))),
                ("{GiB}", PhrasePart::Size(Some(GIB))),
                ("{n}", PhrasePart::Number),
            ]
        };
        let mut parts = Vec::new();
        let mut rest = source.trim();
        while !rest.is_empty() {
            let (length, part) = match holes().into_iter().find(|(mark, _)| rest.starts_with(mark)) {
                Some((mark, hole)) => (mark.len(), hole),
                None => {
                    let words = leading_words(rest);
                    (words.len(), PhrasePart::Words(squeeze(words)))
                }
            };
            parts.push(part);
            rest = rest[length..].trim_start();
        }
        Self(parts)
    }

    pub fn match_at(&self, text: &str, start: usize) -> Option<PhraseMatch> {
        let mut found = PhraseMatch::default();
        let mut rest = &text[start..];
        for (index, part) in self.0.iter().enumerate() {
            rest = match part {
                PhrasePart::Words(words) => rest.strip_prefix(words.as_str())?,
                PhrasePart::AnyNumber => number(rest, true)?.1,
                PhrasePart::Gap => {
                    let Some(PhrasePart::Words(next)) = self.0.get(index + 1) else { return None };
                    &rest[rest[..rest.floor_char_boundary(MAX_GAP)].find(next.as_str())?..]
                }
                PhrasePart::Device => {
                    let (gpu, after) = number(DEVICES.iter().find_map(|name| rest.strip_prefix(name))?, false)?;
                    found.gpu = Some(gpu as u32);
                    after
                }
                PhrasePart::Size(default) => {
                    let (value, unit, after) = size(after_punctuation(rest), *default)?;
                    (found.figure, found.is_exact) = (Some((value * unit as f64).round()), unit == 1);
                    after
                }
                PhrasePart::Number => {
                    let (value, after) = number(after_punctuation(rest), false)?;
                    found.figure = Some(value);
                    after
                }
            };
        }
        Some(PhraseMatch { place: start..text.len() - rest.len(), ..found })
    }

    pub fn find_all<'a>(&'a self, text: &'a str) -> impl Iterator<Item = PhraseMatch> + 'a {
        let (words, is_after_size) = match &self.0[..] {
            [PhrasePart::Words(words), ..] => (words, false),
            [PhrasePart::Size(None), PhrasePart::Words(words), ..] => (words, true),
            _ => unreachable!("a phrase starts with words, or with a size and then words"),
        };
        memchr::memmem::find_iter(text.as_bytes(), words)
            .filter_map(move |at| self.match_at(text, if is_after_size { start_of_size(&text[..at])? } else { at }))
    }
}

/// Those of a phrase's source that stand before its first hole.
pub fn leading_words(source: &str) -> &str {
    &source[..source.find(['#', '…', '{']).unwrap_or(source.len())]
}

/// A setting's name and its value may be joined in many ways.
fn after_punctuation(text: &str) -> &str {
    text.trim_start_matches(['=', ':', '\'', '"', '('])
}

/// With what follows it. A number `may_be_wrapped` only where something after it shows that it has not ended.
fn number(text: &str, may_be_wrapped: bool) -> Option<(f64, &str)> {
    let bytes = text.as_bytes();
    let digits_at = |at: usize| bytes[at..].iter().take(4).take_while(|byte| byte.is_ascii_digit()).count();
    let mut numeral = String::new();
    let mut end = 0;
    for &byte in bytes.iter().take(40) {
        match byte {
            b'0'..=b'9' => numeral.push(byte.into()),
            b'-' if end == 0 => numeral.push('-'),
            b'.' if end > 0 && !numeral.contains('.') && digits_at(end + 1) > 0 => numeral.push('.'),
            b',' if end > 0 && !numeral.contains('.') && digits_at(end + 1) == 3 => {}
            _ if may_be_wrapped && char::from(byte) == JOINT => {}
            _ => break,
        }
        end += 1;
    }
    Some((numeral.parse().ok()?, &text[end..]))
}

/// The number, its unit, and what follows.
fn size(text: &str, default_unit: Option<u64>) -> Option<(f64, u64, &str)> {
    let with_unit = number(text, true).and_then(|(value, rest)| {
        // A bare number can be followed by any word.
        let is_unit = |name: &str| default_unit.is_none() || name.len() > 2;
        let (name, shift) = UNITS.iter().find(|(name, _)| rest.starts_with(name) && is_unit(name))?;
        Some((value, 1 << shift, &rest[name.len()..]))
    });
    with_unit.or_else(|| number(text, false).zip(default_unit).map(|((value, rest), unit)| (value, unit, rest)))
}

/// Of the size that ends `text`.
fn start_of_size(text: &str) -> Option<usize> {
    let before_unit = UNITS.iter().find_map(|(name, _)| text.strip_suffix(name))?;
    let start = before_unit.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == JOINT).len();
    // The sentence before may end in a full stop.
    Some(before_unit.len() - before_unit[start..].trim_start_matches('.').len())
}

/// The device whose name ends `text`. Apple's one GPU has no number.
pub fn device_before(text: &str) -> Option<u32> {
    let text = text.trim_end_matches("_mapped");
    let name = text.trim_end_matches(|c: char| c.is_ascii_digit());
    if name.ends_with("metal") {
        return Some(0);
    }
    text[name.len()..].parse().ok().filter(|_| DEVICES.iter().any(|device| name.ends_with(device)))
}

/// Many phrases that are looked for at once. Each starts with words.
pub struct PhraseSet {
    phrases: Vec<Phrase>,
    starts: AhoCorasick,
}

impl PhraseSet {
    pub fn new<'a>(sources: impl Iterator<Item = &'a str> + Clone) -> Self {
        let starts = AhoCorasick::new(sources.clone().map(|source| squeeze(leading_words(source))));
        Self { phrases: sources.map(Phrase::new).collect(), starts: starts.expect("the phrases are fixed") }
    }

    /// Each with the index of its phrase, in the order of the phrases and then of the text.
    pub fn find_all(&self, text: &str) -> Vec<(usize, PhraseMatch)> {
        let mut found = Vec::new();
        for start in self.starts.find_overlapping_iter(text) {
            let index = start.pattern().as_usize();
            found.extend(self.phrases[index].match_at(text, start.start()).map(|each| (index, each)));
        }
        found.sort_by_key(|(index, _)| *index);
        found
    }
}
