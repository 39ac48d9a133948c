//! Scenario files, in RON.

mod bare_kernel;
mod churn;
mod counters;
mod definitions;
mod expand;
mod graphs;
mod line;
mod requests;
mod syntax;
mod tasks;
mod weight;
mod write;

use std::cell::OnceCell;

use expand::{Expander, ScenarioError};
pub use line::{VERBS, append_line, squeeze};
use ron::error::SpannedError;
use ron::value::RawValue;
use serde::Deserialize;
pub use write::{quoted, write};

use super::{Limits, ReadError, Reader};
use crate::base::unknown;
use crate::workload::{DEFAULT_ALLOCATOR, DEFAULT_CAPACITY, Workload};

pub const VERSION: u64 = 1;

fn options(limits: Limits) -> ron::Options {
    // Each repeat is several levels to the parser. A stack of 8 MiB holds the most that the flag allows.
    let depth = 32 + 8 * limits.nesting;
    ron::Options::default()
        .with_default_extension(ron::extensions::Extensions::IMPLICIT_SOME)
        .with_recursion_limit(depth)
}

/// Whether the first word outside comments opens a scenario.
pub fn looks_like(text: &str) -> bool {
    let text = text.trim_start();
    let (name, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let is_near =
        name.is_empty() || strsim::damerau_levenshtein(&name[..name.len().min(20)].to_lowercase(), "scenario") <= 2;
    let opens = rest.trim_start().starts_with('(') && is_near
        || ["//", "/*", "#!["].iter().any(|start| text.starts_with(start));
    opens && (!name.is_empty() || text.contains("steps"))
}

/// Stricter than [`looks_like`], which also takes a misspelt scenario, and so a C file that opens with a comment.
pub fn is_surely(text: &str) -> bool {
    const OPENING: &str = r"(?s)^\x{feff}?(\s|//[^\n]*\n|/\*.*?\*/|#!\[[^\]]*\])*(Scenario\s*)?\(.*\bsteps\s*:\s*\[";
    regex_lite::Regex::new(OPENING).is_ok_and(|opening| opening.is_match(text))
}

/// Where things are, found by a second parse that only a mistake or a `Repeat` pays for.
#[derive(Deserialize)]
#[serde(rename = "Scenario")]
struct ScenarioSpans<'a> {
    #[serde(borrow)]
    steps: Vec<&'a RawValue>,
}

pub fn read(text: &str, reader: &Reader) -> Result<Workload, ReadError> {
    // RON ends a comment only at a line feed.
    if text.contains('\r') {
        return read(&text.replace("\r\n", "\n").replace('\r', "\n"), reader);
    }
    let options = options(reader.limits);
    let later = |version: u64| {
        let message = format!(
            "this file is of format version {version}, and this vramscope reads version {VERSION}; get a newer one"
        );
        ReadError::new(message).at(text, text.find("version").unwrap_or(0))
    };
    let scenario: syntax::Scenario = options.from_str(text).map_err(|error| {
        // A later version may well have words that this one lacks.
        #[derive(Deserialize)]
        #[serde(rename = "Scenario")]
        struct Versioned {
            version: u64,
        }
        match options.from_str(text) {
            Ok(Versioned { version }) if version > VERSION => later(version),
            _ => syntax_fault(&error, text),
        }
    })?;
    if let Some(version) = scenario.version.filter(|&version| version != VERSION) {
        return Err(later(version));
    }
    let check = |spec: &String| {
        (reader.check_spec)(spec)
            .map_err(|message| ReadError::new(message).at(text, text.find(&format!("\"{spec}\"")).unwrap_or(0)))
    };
    let mut workload = Workload {
        title: scenario.title,
        summary: scenario.summary,
        allocators: scenario.allocators.iter().map(check).collect::<Result<_, _>>()?,
        capacity: scenario.capacity.map_or(Some(DEFAULT_CAPACITY), |capacity| capacity.0),
        ..Workload::default()
    };
    if workload.allocators.is_empty() {
        workload.allocators.push(DEFAULT_ALLOCATOR.into());
    }

    let outline = OnceCell::new();
    let source = |item: usize| {
        let outline = outline.get_or_init(|| options.from_str::<ScenarioSpans>(text).ok());
        outline.as_ref()?.steps.get(item).map(|raw| raw.trim().get_ron())
    };
    let locate = |ScenarioError { message, word, item }| match source(item) {
        Some(source) => ReadError::new(message)
            .at(text, source.as_ptr().addr() - text.as_ptr().addr() + source.find(&word).unwrap_or(0)),
        None => ReadError::new(message),
    };
    let mut expander = Expander::new(&mut workload, reader);
    for (index, item) in scenario.steps.into_iter().enumerate() {
        expander.add(&item, || source(index)).map_err(locate)?;
    }
    let warnings = expander.finish().map_err(locate)?;
    workload.warnings.extend(warnings.into_iter().map(|mistake| locate(mistake).as_warning()));
    Ok(workload)
}

fn syntax_fault(error: &SpannedError, text: &str) -> ReadError {
    let SpannedError { code, span } = error;
    let is_about_a_word = matches!(
        code,
        ron::Error::NoSuchEnumVariant { .. } | ron::Error::NoSuchStructField { .. } | ron::Error::Message(_)
    );
    let place = if is_about_a_word && span.start.line == span.end.line { span.start } else { span.end };
    ReadError::new(explain(code)).at_line(text, place.line, place.col)
}

fn explain(error: &ron::Error) -> String {
    match error {
        ron::Error::NoSuchEnumVariant { expected, found, outer } => unknown(
            &outer.as_deref().unwrap_or("word").replace("Item", "step").replace("Kind", "").to_lowercase(),
            found,
            expected,
        ),
        ron::Error::NoSuchStructField { expected, found, .. } => unknown("field", found, expected),
        ron::Error::ExceededRecursionLimit => {
            "brackets nest deeper than the limit; raise that with --max-nesting".into()
        }
        ron::Error::Eof => "the text is truncated: a bracket or a quote is never closed".into(),
        ron::Error::ExpectedComma => {
            "a comma or a closing bracket is missing; a size with a unit needs quotes, as in \"4MiB\"".into()
        }
        ron::Error::ExpectedIdentifier => {
            "a name is expected here, such as that of a step, or in a Churn a distribution such as Fixed(4096)".into()
        }
        ron::Error::ExpectedString => "text in double quotes is expected here".into(),
        _ => error.to_string(),
    }
}
