//! One reader for each kind of file, and the scenario writer. A file's kind is told by its content.

mod ahead;
mod archive;
mod builtin;
mod limited;
mod log;
pub mod minimalloc;
mod output;
mod problem;
mod python;
pub mod scenario;
mod siblings;
mod snapshot;
mod source;
mod stamp;
mod tflite;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use builtin::{
    ALL_WORKLOADS, COURSE, Chapter, EXAMPLE_SNAPSHOT, MORE_WORKLOADS, WORKLOADS, lesson_after, names as built_in_names,
};
pub use output::{Output, PAGE_START, write_atomically};
pub use problem::{FileError, ReadError};
pub use python::{NoSource, SourceFiles, python_file};
pub use siblings::{is_group, members, siblings, without_process_tags};
pub use snapshot::add_dry_run_note;
pub use snapshot::live::{TailedFiles, run_of as run_of_live_file};
use source::ByteSource;
pub use stamp::FileStamp;

use crate::base::{GIB, Progress, nearest};
use crate::workload::{MessageLog, Workload};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Steps of a scenario, once its repeats are spelt out.
    pub steps: usize,
    /// Repeats inside repeats.
    pub nesting: usize,
    /// Bytes of a file, once it is decompressed.
    pub input: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { steps: 10_000_000, nesting: 32, input: 16 * GIB }
    }
}

/// What a file holds.
pub struct Contents {
    /// A snapshot has one for each GPU. Only a log may have none.
    pub workloads: Vec<Workload>,
    pub log: Option<MessageLog>,
}

impl Contents {
    fn of(workloads: Vec<Workload>) -> Self {
        Self { workloads, log: None }
    }

    fn is_empty(&self) -> bool {
        self.workloads.is_empty() && self.log.is_none()
    }
}

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub limits: Limits,
    pub progress: &'a Progress,
    /// Checks an allocator's SPEC, and gives its usual spelling.
    pub check_spec: fn(&str) -> Result<String, String>,
}

impl Reader<'_> {
    /// Reads a path, `-` or the name of a built-in file.
    /// Of a live file that `tails` has seen, only what was appended is read.
    pub fn open(&self, path: &Path, tails: Option<&TailedFiles>) -> Result<Contents, FileError> {
        let name = path.to_string_lossy();
        let _span = tracing::info_span!("read", file = ?name).entered();
        let built_in = builtin::find(&name).filter(|_| !path.is_file());
        if built_in.is_none() && !path.exists() && name != "-" {
            match &siblings(path)[..] {
                [] => {}
                [only] => return self.open(only, tails),
                several => return Err(FileError { file: name.into(), fault: one_for_each_process(several) }),
            }
        }
        let source = || match built_in {
            Some(bytes) => ByteSource::from_bytes(bytes, self),
            None if name == "-" => ByteSource::from_stream(io::stdin(), self),
            None => ByteSource::from_file(path, self),
        };
        let followed = tails.and_then(|tails| tails.read(path, self.limits.input));
        let read = followed.map_or_else(|| self.read(source()?), |read| read.map(Contents::of));
        let name = if name == "-" { problem::STANDARD_INPUT.into() } else { name };
        let mut contents = read.map_err(|mut fault| {
            if built_in.is_none()
                && !path.exists()
                && let Some(similar) = nearest(&name, builtin::names())
            {
                fault.message += &format!("; did you mean the built-in `{similar}`?");
            }
            FileError { file: name.to_string(), fault }
        })?;
        let workloads = &mut contents.workloads;
        if built_in.is_some() && name == EXAMPLE_SNAPSHOT.0 {
            builtin::label_example(&mut workloads[0]);
        }
        for workload in workloads.iter_mut().filter(|workload| workload.title.is_empty()) {
            workload.title = Path::new(&*name).file_name().unwrap_or_default().to_string_lossy().into();
        }
        tracing::info!(steps = workloads.iter().map(|workload| workload.steps.len()).sum::<usize>());
        Ok(contents)
    }

    pub fn read_bytes(&self, bytes: &[u8]) -> Result<Contents, ReadError> {
        self.read(ByteSource::from_bytes(bytes, self)?)
    }

    fn read(&self, mut source: ByteSource) -> Result<Contents, ReadError> {
        if matches!(source.head()?, [0x80, 2..=5, ..]) {
            return snapshot::read_pickle(source).map(Contents::of);
        }
        if tflite::looks_like(source.head()?) {
            return Ok(Contents::of(vec![tflite::read(source)?]));
        }
        let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let mut source = ByteSource::new(decoded);
        let head = source.head()?;
        if snapshot::live::looks_like(head) {
            return snapshot::live::read(source).map(Contents::of);
        }
        if snapshot::page::looks_like(head) {
            return snapshot::page::read(source).map(Contents::of);
        }
        let is_json = snapshot::looks_like_json(head);
        if is_json && snapshot::has_own_key(head) {
            return snapshot::read_json(source).map(Contents::of);
        }
        // A job's log can hold any bytes among its lines, but no text file is mostly control characters.
        let is_odd = |byte: &&u8| byte.is_ascii_control() && !byte.is_ascii_whitespace() && !matches!(byte, 8 | 27);
        if head.iter().filter(is_odd).count() > head.len() / 16 {
            return Err(ReadError::new(UNKNOWN_KIND));
        }
        let mut bytes = Vec::new();
        if (&mut source).take(LONG_TEXT).read_to_end(&mut bytes)? as u64 == LONG_TEXT {
            let start = String::from_utf8_lossy(&bytes);
            let first_line = start.lines().next().unwrap_or_default();
            if is_json && serde_json::from_str::<serde_json::Value>(first_line).is_ok() {
                return found_in_log(log::read(log::JsonLines::new(io::BufReader::new(bytes.chain(source))))?);
            }
            if !is_json && !scenario::is_surely(&start) && minimalloc::find_header(&start).is_none() {
                return found_in_log(log::read(bytes.chain(source))?);
            }
            source.read_to_end(&mut bytes)?;
        }
        if is_json { read_other_json(&bytes) } else { self.read_text(&bytes) }
    }

    fn read_text(&self, bytes: &[u8]) -> Result<Contents, ReadError> {
        let text = String::from_utf8_lossy(bytes);
        if text.trim().is_empty() {
            Err(ReadError::new("the file is empty"))
        } else if text.starts_with("version https://git-lfs") {
            Err(ReadError::new("this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"))
        } else if scenario::looks_like(&text) {
            let scenario = match std::str::from_utf8(bytes) {
                Ok(text) => scenario::read(text, self),
                Err(error) => {
                    Err(ReadError::new("this is not UTF-8; save the file as UTF-8").at(&text, error.valid_up_to()))
                }
            };
            match scenario {
                Ok(workload) => Ok(Contents::of(vec![workload])),
                Err(fault) if scenario::is_surely(&text) => Err(fault),
                // Some launchers start each line with a bracket, as in `(pid=7)`.
                Err(fault) => found_in_log(log::read(bytes)?).map_err(|_| fault),
            }
        } else {
            let found = log::read(bytes)?;
            match minimalloc::find_header(&text).filter(|_| found.is_empty()) {
                Some(header) => Ok(Contents::of(vec![minimalloc::read(&text, &header, self.limits)?])),
                None => found_in_log(found),
            }
        }
    }
}

fn one_for_each_process(files: &[PathBuf]) -> ReadError {
    let (count, first) = (files.len(), files[0].display());
    ReadError::new(format!("the job's processes have {count} files in its place; name one, such as {first}"))
}

fn found_in_log(found: Contents) -> Result<Contents, ReadError> {
    if found.is_empty() { Err(ReadError::new(UNKNOWN_KIND)) } else { Ok(found) }
}

/// Whether a file starts as a snapshot or a live file does. A folder may also hold checkpoints, which must not be read.
pub fn is_recording(path: &Path) -> bool {
    let Ok(file) = std::fs::File::open(path) else { return false };
    let mut source = ByteSource::new(file);
    if source.head().is_ok_and(|head| head.starts_with(b"\x1f\x8b")) {
        source = ByteSource::new(flate2::read::MultiGzDecoder::new(source));
    }
    source.head().is_ok_and(|head| {
        let is_data = head.starts_with(&[0x80]) || snapshot::looks_like_json(head);
        snapshot::live::looks_like(head) || is_data && snapshot::has_own_key(head)
    })
}

/// JSON that does not open as a snapshot does. It may be one all the same.
fn read_other_json(bytes: &[u8]) -> Result<Contents, ReadError> {
    let found = log::read(log::unwrap(&String::from_utf8_lossy(bytes)).as_bytes())?;
    // A message may also stand under a key that we do not know.
    let found = if found.is_empty() { log::read(bytes)? } else { found };
    if found.is_empty() { snapshot::read_json(bytes).map(Contents::of) } else { Ok(found) }
}

/// A longer text is told by its start, and if it is a log, it is never held whole.
const LONG_TEXT: u64 = 1 << 20;

const UNKNOWN_KIND: &str = "no OOM message is in this, and it is not a scenario (`Scenario(steps: […])`), a PyTorch \
                            memory snapshot or live file, a .tflite model, or a CSV with the columns id, lower, upper and size";

#[cfg(test)]
mod tests;
