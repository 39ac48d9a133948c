//! A query as it is written: terms that must all hold.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::base::{parse_size, shorten, unknown};
use crate::job::PhaseKind;
use crate::workload::{LineId, Pool, Role, StackId, Stacks, Stream};

const KEYS: [&str; 8] = ["role", "phase", "stream", "pool", "blame", "holder", "stack", "has"];

/// A term, with double quotes around any part that has a space. A comparison may be spaced out, as in `size > 1 MiB`.
static TERM: LazyLock<Regex> = LazyLock::new(|| {
    let comparison = r"(?:size|age)?\s*[<>=]=?\s*[\d.,_]+(?:\s*[kmgtp]?i?b\b|\s*[kmgtp]\b)?";
    Regex::new(&format!(r#"(?i)(?:{comparison}|[\d.]+\s+[kmgtp]?i?b)(?:\s|$)|(?:"[^"]*"|\S)+"#)).expect("it is fixed")
});

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub(super) terms: Vec<QueryTerm>,
    /// One for each term.
    words: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum QueryTerm {
    /// A line, a file or a function anywhere in the stack, or a buffer's name.
    Name(String),
    /// A part of a line or of a buffer's name.
    Has(String),
    /// The line to blame, which is the innermost of the user's own.
    Blame(String),
    NoStack,
    Holder(String),
    Role(Role),
    Phase(PhaseKind),
    Stream(Stream),
    Pool(Pool),
    Size(RangeInclusive<u64>),
    Age(RangeInclusive<u64>),
}

impl Query {
    pub fn parse(text: &str) -> Result<Self, String> {
        let words: Vec<String> = TERM.find_iter(text).map(|word| word.as_str().trim().to_owned()).collect();
        if words.is_empty() {
            return Err("a query needs a term, such as train.py:12, role:activations or size>1MiB".into());
        }
        let terms = words.iter().map(|word| term(&word.replace('"', ""))).collect::<Result<_, _>>()?;
        Ok(Self { terms, words })
    }

    /// For one that is made from what the user has picked.
    pub fn of(terms: Vec<QueryTerm>) -> Self {
        Self { words: terms.iter().map(spelling).collect(), terms }
    }

    /// The allocations that a line is blamed for. The line alone would also pick those of the functions that it calls.
    pub fn of_blame(line: LineId, stacks: &Stacks) -> Self {
        let calls_others =
            (0..stacks.count()).map(StackId::new).any(|stack| stacks.callers(stack).any(|caller| caller == line));
        let name = Self::name_of(line, stacks);
        Self::of(vec![if calls_others { QueryTerm::Blame(name) } else { QueryTerm::Name(name) }])
    }

    /// The shortest spelling of a line that no other line has.
    pub fn name_of(line: LineId, stacks: &Stacks) -> String {
        let full = stacks.line(line).to_string();
        let namesakes: Vec<String> =
            stacks.lines().filter(|other| other.number == stacks.line(line).number).map(ToString::to_string).collect();
        let is_unique =
            |ending: &&str| namesakes.iter().filter(|other| super::matcher::is_path_end(other, ending)).count() == 1;
        let mut endings = full.rmatch_indices(['/', '\\']).map(|(at, _)| &full[at + 1..]);
        endings.find(is_unique).unwrap_or(&full).into()
    }

    pub(super) fn needs_job(&self) -> bool {
        self.terms.iter().any(|term| matches!(term, QueryTerm::Role(_) | QueryTerm::Phase(_) | QueryTerm::Holder(_)))
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words.join(" "))
    }
}

fn spelling(term: &QueryTerm) -> String {
    let quoted = |text: &str| if text.contains(char::is_whitespace) { format!("\"{text}\"") } else { text.into() };
    match term {
        QueryTerm::Name(name) => quoted(name),
        QueryTerm::Has(text) => format!("has:{}", quoted(text)),
        QueryTerm::Blame(line) => format!("blame:{}", quoted(line)),
        QueryTerm::NoStack => "stack:none".into(),
        QueryTerm::Holder(path) => format!("holder:{}", quoted(path)),
        QueryTerm::Role(role) => format!("role:{}", role.name()),
        QueryTerm::Phase(phase) => format!("phase:{}", phase.name()),
        QueryTerm::Stream(stream) => format!("stream:{stream}"),
        QueryTerm::Pool(pool) => format!("pool:{}", pool.0),
        QueryTerm::Size(sizes) => format!("size>={} size<={}", sizes.start(), sizes.end()),
        QueryTerm::Age(ages) => format!("age>={} age<={}", ages.start(), ages.end()),
    }
}

fn term(word: &str) -> Result<QueryTerm, String> {
    let lower = word.to_lowercase();
    if let Some(at) = lower.find(['<', '>', '=']) {
        let (key, comparison) = lower.split_at(at);
        let starts_with_number = comparison.trim_start_matches(['<', '>', '=', ' ']).starts_with(char::is_numeric);
        match key.trim() {
            "age" => return Ok(QueryTerm::Age(range(comparison, count, 0)?)),
            "size" => return size(comparison),
            // `<module>` and `<stdin>:3` are names.
            "" if starts_with_number => return size(comparison),
            key if starts_with_number && key.chars().all(char::is_alphabetic) => {
                return Err(unknown("quantity", key, &["size", "age"]));
            }
            _ => {}
        }
    }
    if lower.starts_with(char::is_numeric) && parse_size(&lower).is_ok() {
        return size(&lower);
    }
    let Some((key, value)) = word.split_once(':') else { return Ok(QueryTerm::Name(word.into())) };
    let number = || value.parse().map_err(|_| format!("`{}` needs a number, as in {key}:1", shorten(word, 60)));
    let lower_value = value.to_lowercase();
    Ok(match &*key.to_lowercase() {
        "role" => QueryTerm::Role(
            Role::named(&lower_value).ok_or_else(|| unknown("role", value, &Role::ALL.map(Role::name)))?,
        ),
        "phase" => {
            let phase = PhaseKind::ALL.into_iter().find(|phase| phase.name() == lower_value);
            QueryTerm::Phase(phase.ok_or_else(|| unknown("phase", value, &PhaseKind::ALL.map(PhaseKind::name)))?)
        }
        "stream" => QueryTerm::Stream(Stream(number()?)),
        "pool" => QueryTerm::Pool(Pool(number()?)),
        "stack" if lower_value == "none" => QueryTerm::NoStack,
        "stack" => return Err("write `stack:none` for what has no stack, or else just the line".into()),
        "blame" => QueryTerm::Blame(value.into()),
        "holder" => QueryTerm::Holder(value.into()),
        "has" => QueryTerm::Has(value.into()),
        // A line has a number after its colon, and a path on Windows has a slash.
        _ if key.chars().all(char::is_alphabetic) && value.starts_with(char::is_alphabetic) => {
            return Err(unknown("term", key, &KEYS));
        }
        _ => QueryTerm::Name(word.into()),
    })
}

fn count(text: &str) -> Result<u64, String> {
    text.trim()
        .replace([',', '_'], "")
        .parse()
        .map_err(|_| format!("`{}` is not a number of events", shorten(text, 40)))
}

/// The screen shows three or four digits, and what it shows should be found.
fn size(comparison: &str) -> Result<QueryTerm, String> {
    Ok(QueryTerm::Size(range(comparison, parse_size, 5)?))
}

/// An equality holds within `per_mille`.
fn range(
    comparison: &str,
    parse: fn(&str) -> Result<u64, String>,
    per_mille: u64,
) -> Result<RangeInclusive<u64>, String> {
    let figure = comparison.trim_start_matches(['<', '>', '=']);
    let value = parse(figure)?;
    let slack = value / 1000 * per_mille;
    Ok(match &comparison[..comparison.len() - figure.len()] {
        ">" => value.saturating_add(1)..=u64::MAX,
        ">=" => value..=u64::MAX,
        "<" => u64::from(value == 0)..=value.saturating_sub(1),
        "<=" => 0..=value,
        "" | "=" | "==" => value - slack..=value.saturating_add(slack),
        other => return Err(unknown("comparison", other, &["<", "<=", "=", ">=", ">"])),
    })
}
