//! SPECs: an allocator's name and then its options, as in `tf-arena,block_size:4KiB`.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::{
    ALLOCATORS, AllocContext, AllocatorInfo, PLAN_ALLOCATOR, PLANNED_ALLOCATORS, Policy, PolicyFactory, Tunables,
    program,
};
use crate::base::{parse_size, unknown};
use crate::workload::Workload;

#[derive(Clone)]
pub struct Spec {
    pub info: &'static AllocatorInfo,
    /// As `key:value`, however they were typed.
    pub options: String,
    /// For a program, what the user typed to run it.
    command: Option<Arc<str>>,
    start: PolicyFactory,
}

impl Spec {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (name, options) = text.split_once(',').unwrap_or((text, ""));
        let name = name.trim().to_lowercase().replace(['_', ' '], "-");
        match ALLOCATORS.into_iter().chain(PLANNED_ALLOCATORS).find(|info| info.name == name) {
            Some(info) => Self::new(info, options),
            None if name.starts_with(program::INFO.name) => {
                Err("no SPEC and no file can name a program; only `--program COMMAND` or `:program` can".into())
            }
            None => Err(unknown("allocator", &name, &ALLOCATORS.map(|info| info.name))),
        }
    }

    pub fn new(info: &'static AllocatorInfo, options: &str) -> Result<Self, String> {
        let options: String = options.split_whitespace().collect();
        let start = (info.configure)(&options).map_err(|error| format!("{}: {error}", info.name))?;
        let options: Vec<String> = split_options(&options).map(usual_spelling).collect();
        Ok(Self { info, options: options.join(","), command: None, start })
    }

    /// Only for what the user has typed, and never for a file's text. It is split as a shell would, and no shell runs it.
    pub fn program(command: &str) -> Result<Self, String> {
        let words = shlex::split(command).ok_or("a quote is never closed")?;
        if words.is_empty() {
            return Err("name a command, such as 'python3 mine.py'".into());
        }
        let start = program::start(words.into());
        Ok(Self { info: &program::INFO, options: String::new(), command: Some(command.trim().into()), start })
    }

    pub fn command(&self) -> Option<&str> {
        self.command.as_deref()
    }

    /// The same. A program forgets its answers, since it may have been changed.
    pub fn afresh(&self) -> Self {
        self.command().and_then(|command| Self::program(command).ok()).unwrap_or_else(|| self.clone())
    }

    /// The words of a program's command, any of which may name a file.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.command().and_then(shlex::split).into_iter().flatten().map(PathBuf::from).collect()
    }

    /// An allocator with no options.
    pub fn plain(info: &'static AllocatorInfo) -> Self {
        Self::new(info, "").expect("every option has a default")
    }

    /// One SPEC, or for `all` each allocator with no options.
    pub fn parse_or_all(text: &str) -> Result<Vec<Self>, String> {
        if text.trim().eq_ignore_ascii_case("all") {
            Ok(ALLOCATORS.map(Self::plain).into())
        } else {
            Ok(vec![Self::parse(text)?])
        }
    }

    /// The usual spelling of a SPEC, if it is valid.
    pub fn check(text: &str) -> Result<String, String> {
        Self::parse(text).map(|spec| spec.to_string())
    }

    /// The SPEC that a recording names. A file may be newer than we are, so options that we do not know are left out.
    pub fn recorded(text: &str) -> Self {
        let (name, options) = text.split_once(',').unwrap_or((text, ""));
        let info = ALLOCATORS.into_iter().find(|info| info.name == name);
        let info = info.expect("readers name only allocators that are in a table");
        if let Ok(whole) = Self::new(info, options) {
            return whole;
        }
        let known: Vec<&str> = split_options(options).filter(|option| Self::new(info, option).is_ok()).collect();
        Self::new(info, &known.join(",")).unwrap_or_else(|_| Self::plain(info))
    }

    /// A whole SPEC, or bare options for `info`, perhaps with the `VARIABLE=` that a user would put before them.
    pub fn parse_setting(text: &str, info: &'static AllocatorInfo) -> Result<Self, String> {
        let assignment = info.tunables.and_then(|tunables| tunables.variable).map(|variable| format!("{variable}="));
        let text = assignment.and_then(|assignment| text.strip_prefix(&assignment)).unwrap_or(text);
        let starts_with_option = split_options(text).next().is_some_and(|first| first.contains(':'));
        if starts_with_option { Self::new(info, text) } else { Self::parse(text) }
    }

    /// Whether where it puts a buffer hangs on the steps to come.
    pub fn knows_future(&self) -> bool {
        PLANNED_ALLOCATORS.iter().any(|info| info.name == self.info.name)
    }

    pub fn is_plan(&self) -> bool {
        self.info.name == PLAN_ALLOCATOR.name
    }

    /// Whether a scenario can name it. A program cannot be named, and a scenario has no offsets to follow.
    pub fn suits_scenario(&self) -> bool {
        self.command.is_none() && (self.is_plan() || !self.knows_future())
    }

    pub fn is_same_allocator(&self, other: &Self) -> bool {
        self.info.name == other.info.name
    }

    /// Each `key:value`.
    pub fn each_option(&self) -> impl Iterator<Item = &str> {
        split_options(&self.options)
    }

    /// The `key:value` that has this key.
    pub fn option(&self, key: &str) -> Option<&str> {
        self.each_option().filter(|option| key_of(option) == key).last()
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.option(key).is_some()
    }

    /// The same less one option, on which no other may depend.
    pub fn without(&self, key: &str) -> Self {
        let kept: Vec<&str> = self.each_option().filter(|option| key_of(option) != key).collect();
        Self::new(self.info, &kept.join(",")).expect("no other option depends on it")
    }

    /// The same with more options, which replace its own of the same keys.
    pub fn with_options(&self, options: &str) -> Result<Self, String> {
        let is_kept = |own: &&str| !split_options(options).any(|new| key_and_value(new).0 == key_of(own));
        let kept: Vec<&str> = self.each_option().filter(is_kept).collect();
        Self::new(self.info, &format!("{},{options}", kept.join(",")))
    }

    /// Whether an option limits it to a number of bytes, and not to a share of the device.
    pub fn has_size_limit(&self) -> bool {
        self.info.framework.and_then(|framework| framework.size_limit_option).is_some_and(|key| self.has_key(key))
    }

    /// The same, less the option that limits it.
    pub fn without_limit(&self) -> Self {
        let key = self.info.framework.and_then(|framework| framework.limit_option.or(framework.size_limit_option));
        key.map_or_else(|| self.clone(), |key| self.without(key))
    }

    /// The same, limited to `limit` bytes of a device of `capacity`. It is unchanged if it has no option for that.
    pub fn with_limit(&self, limit: u64, capacity: u64) -> Self {
        if let Some(key) =
            self.info.framework.and_then(|framework| framework.size_limit_option).filter(|_| limit < capacity)
        {
            return self.with_options(&format!("{key}:{limit}")).unwrap_or(self.clone());
        }
        let Some(key) = self.limit_option().filter(|_| limit < capacity) else { return self.clone() };
        // The half byte makes the share give exactly `limit` again, once it is truncated.
        let share = (limit as f64 + 0.5) / capacity as f64;
        Self::new(self.info, &format!("{},{key}:{share}", self.without_limit().options)).unwrap_or(self.clone())
    }

    /// The share of the device that its options limit it to, if that is less than all.
    pub fn limit_share(&self) -> Option<f64> {
        let (_, share) = self.option(self.limit_option()?)?.split_once(':')?;
        share.parse().ok().filter(|&share| share > 0.0 && share < 1.0)
    }

    pub fn limit_option(&self) -> Option<&'static str> {
        self.info.framework?.limit_option
    }

    pub fn tunables(&self) -> Option<&'static Tunables> {
        self.info.tunables
    }

    pub fn start(&self, ctx: &mut AllocContext, workload: &Workload) -> Result<Box<dyn Policy>, String> {
        (self.start)(ctx, workload).map_err(|error| format!("{self} cannot start: {error}"))
    }
}

impl PartialEq for Spec {
    fn eq(&self, other: &Self) -> bool {
        self.is_same_allocator(other) && self.options == other.options && self.command == other.command
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.info.name)?;
        match &self.command {
            Some(command) => write!(f, ":{command}"),
            None if self.options.is_empty() => Ok(()),
            None => write!(f, ",{}", self.options),
        }
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The `key:value` pairs of a list of options. A comma inside brackets belongs to its value.
pub fn split_options(options: &str) -> impl Iterator<Item = &str> {
    let mut in_list = false;
    let is_separator = move |character| {
        match character {
            '[' => in_list = true,
            ']' => in_list = false,
            _ => {}
        }
        character == ',' && !in_list
    };
    options.split(is_separator).filter(|option| !option.is_empty())
}

fn key_and_value(option: &str) -> (String, Option<&str>) {
    let (key, value) = option.split_once([':', '=']).map_or((option, None), |(key, value)| (key, Some(value)));
    (key.to_lowercase().replace('-', "_"), value)
}

fn usual_spelling(option: &str) -> String {
    match key_and_value(option) {
        (key, Some(value)) => format!("{key}:{value}"),
        (key, None) => key,
    }
}

pub fn key_of(option: &str) -> &str {
    option.split_once(':').map_or(option, |(key, _)| key)
}

/// The text after each of `keys`, if it is given. Of a key that is given twice, the last counts.
pub fn text_options<'a, const N: usize>(options: &'a str, keys: [&str; N]) -> Result<[Option<&'a str>; N], String> {
    let mut values = [None; N];
    for option in split_options(options) {
        let (key, value) = key_and_value(option);
        let index = keys.iter().position(|known| *known == key).ok_or_else(|| unknown("option", &key, &keys))?;
        values[index] = Some(value.unwrap_or_default());
    }
    Ok(values)
}

pub fn size_option(key: &str, value: Option<&str>) -> Result<Option<u64>, String> {
    value.map(parse_size).transpose().map_err(|error| format!("{key}: {error}"))
}

/// Reads options that are all sizes.
pub fn size_options<const N: usize>(options: &str, keys: [&str; N]) -> Result<[Option<u64>; N], String> {
    let mut sizes = [None; N];
    for (index, value) in text_options(options, keys)?.into_iter().enumerate() {
        sizes[index] = size_option(keys[index], value)?;
    }
    Ok(sizes)
}

/// The meaning of an option that is one of a few words. The first is the default.
pub fn word_option<T: Copy>(key: &str, value: Option<&str>, meanings: &[(&str, T)]) -> Result<T, String> {
    let Some(value) = value else { return Ok(meanings[0].1) };
    match meanings.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)) {
        Some(&(_, meaning)) => Ok(meaning),
        None => Err(unknown(key, value, &meanings.iter().map(|(word, _)| *word).collect::<Vec<_>>())),
    }
}
