//! SPECs: an allocator's name, then its options.

use std::fmt;
use std::sync::Arc;

use super::{Host, KINDS, Policy};
use crate::base::{parse_size, unknown};

/// Sets a policy up on an empty heap, or says why the device is too small for it.
pub type Start = Arc<dyn Fn(&mut Host) -> Result<Box<dyn Policy>, String> + Send + Sync>;

pub struct Kind {
    pub name: &'static str,
    pub source: &'static str,
    /// How it works, a sentence each, for the help pages.
    pub rules: &'static [&'static str],
    /// Reads what follows the name's comma.
    pub configure: fn(&str) -> Result<Start, String>,
}

#[derive(Clone)]
pub struct Spec {
    pub kind: &'static Kind,
    /// Without white space.
    pub options: String,
    start: Start,
}

impl Spec {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (name, options) = text.split_once(',').unwrap_or((text, ""));
        let name = name.trim().to_lowercase().replace(['_', ' '], "-");
        let Some(kind) = KINDS.into_iter().find(|kind| kind.name == name) else {
            return Err(unknown("allocator", &name, &KINDS.map(|kind| kind.name)));
        };
        let options: String = options.split_whitespace().collect();
        let start = (kind.configure)(&options).map_err(|error| format!("{}: {error}", kind.name))?;
        Ok(Self { kind, options: options.trim_matches(',').into(), start })
    }

    /// The usual spelling of a SPEC, if it is valid.
    pub fn check(text: &str) -> Result<String, String> {
        Self::parse(text).map(|spec| spec.to_string())
    }

    pub fn start(&self, host: &mut Host) -> Result<Box<dyn Policy>, String> {
        (self.start)(host).map_err(|error| format!("{self} cannot start: {error}"))
    }
}

impl PartialEq for Spec {
    fn eq(&self, other: &Self) -> bool {
        self.kind.name == other.kind.name && self.options == other.options
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.name)?;
        if self.options.is_empty() { Ok(()) } else { write!(f, ",{}", self.options) }
    }
}

/// Reads options that are all sizes: the value of each of `keys`, if it is given.
pub fn size_options<const N: usize>(options: &str, keys: [&str; N]) -> Result<[Option<u64>; N], String> {
    let mut values = [None; N];
    for option in options.split(',').filter(|option| !option.is_empty()) {
        let (key, value) = option.split_once([':', '=']).unwrap_or((option, ""));
        let key = key.to_lowercase().replace('-', "_");
        let index = keys.iter().position(|known| *known == key).ok_or_else(|| unknown("option", &key, &keys))?;
        values[index] = Some(parse_size(value).map_err(|error| format!("{key}: {error}"))?);
    }
    Ok(values)
}
