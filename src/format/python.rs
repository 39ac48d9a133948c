//! The Python source behind a recording's stacks, as long as it is still what ran.
//!
//! A snapshot can name any path, so nothing but a Python file is ever opened.

use std::collections::HashMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use flate2::Crc;

use crate::workload::{LineId, Workload};

const MAX_BYTES: u64 = 4 << 20;

/// Why a file is not shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoSource {
    NotPython,
    Missing,
    Changed,
    /// The recording has no time to compare the file's with.
    Undated,
}

/// Each file is read when it is first asked for.
#[derive(Default)]
pub struct SourceFiles {
    workload: Arc<Workload>,
    files: HashMap<Arc<str>, OnceLock<Result<Vec<String>, NoSource>>>,
}

impl SourceFiles {
    pub fn of(workload: &Arc<Workload>) -> Self {
        let files = workload.stacks.lines().map(|line| (line.file.clone(), OnceLock::new())).collect();
        Self { workload: workload.clone(), files }
    }

    /// All the lines of the file that a line is in.
    pub fn file(&self, line: LineId) -> Result<&[String], NoSource> {
        let path = &self.workload.stacks.line(line).file;
        let read = self.files.get(path).ok_or(NoSource::Missing)?.get_or_init(|| read(path, &self.workload));
        read.as_deref().map_err(|why| *why)
    }

    /// Without its indentation.
    pub fn text(&self, line: LineId) -> Option<&str> {
        let index = self.workload.stacks.line(line).number?.checked_sub(1)?;
        Some(self.file(line).ok()?.get(index as usize)?.trim()).filter(|text| !text.is_empty())
    }
}

/// The real path, if that too is a plain Python file.
pub fn python_file(path: &Path) -> Result<PathBuf, NoSource> {
    let is_python = |path: &Path| path.extension().is_some_and(|extension| extension == "py");
    if !is_python(path) {
        return Err(NoSource::NotPython);
    }
    let real = path.canonicalize().map_err(|_| NoSource::Missing)?;
    if is_python(&real) && real.is_file() { Ok(real) } else { Err(NoSource::NotPython) }
}

fn read(recorded_path: &str, workload: &Workload) -> Result<Vec<String>, NoSource> {
    let path = python_file(Path::new(recorded_path))?;
    let facts = path.metadata().map_err(|_| NoSource::Missing)?;
    if facts.len() > MAX_BYTES {
        return Err(NoSource::NotPython);
    }
    let bytes = std::fs::read(&path).map_err(|_| NoSource::Missing)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<String> =
        text.trim_start_matches('\u{feff}').lines().map(|line| line.replace('\t', "    ")).collect();

    let noted =
        workload.evidence.process().and_then(|process| process.sources.get(&checksum(recorded_path.as_bytes())));
    let is_same = match noted {
        Some(&content) => content == Some(checksum(&bytes)),
        None => {
            let began = workload.evidence.began_at().ok_or(NoSource::Undated)?;
            last_change(&facts) <= began && has_the_frames(&lines, recorded_path, workload)
        }
    };
    if is_same { Ok(lines) } else { Err(NoSource::Changed) }
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = Crc::new();
    crc.update(bytes);
    crc.sum()
}

/// In seconds since 1970. A file that is moved or copied into place can keep an old time of modification, but not of change.
fn last_change(facts: &Metadata) -> f64 {
    let modified = facts.modified().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let modified = modified.map_or(f64::INFINITY, |time| time.as_secs_f64());
    #[cfg(unix)]
    let modified = {
        use std::os::unix::fs::MetadataExt;
        modified.max(facts.ctime() as f64 + facts.ctime_nsec() as f64 / 1e9)
    };
    modified
}

/// An older file of the same name, as on another machine, shows itself: some frame's line is blank, or not below its function.
fn has_the_frames(lines: &[String], path: &str, workload: &Workload) -> bool {
    let mut frames = workload.stacks.all_frames().filter(|frame| &*workload.stacks.line(frame.line).file == path);
    frames.all(|frame| {
        let Some(number @ 1..) = workload.stacks.line(frame.line).number else { return true };
        let Some([above @ .., own]) = lines.get(..number as usize) else { return false };
        let is_code = !own.trim().is_empty() && !own.trim_start().starts_with('#');
        let headings = [format!("def {}", frame.function), format!("class {}", frame.function)];
        let is_defined = |line: &String| headings.iter().any(|heading| line.contains(heading));
        // A module, a lambda and a comprehension have no heading, and a decorator's line comes before its class's.
        let has_no_heading = frame.function.starts_with('<') || own.trim_start().starts_with('@');
        is_code && (has_no_heading || is_defined(own) || above.iter().rev().any(is_defined))
    })
}
