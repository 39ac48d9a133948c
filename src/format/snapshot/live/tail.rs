//! Reads a live file again, from where the last reading ended.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::{LiveContents, MAGIC};
use crate::base::now;
use crate::format::ReadError;
use crate::workload::Workload;

/// The files of many ranks would not fit in memory together. Those beyond this many events are read whole each time.
const MAX_KEPT_EVENTS: usize = 8_000_000;
/// How much of the start of what was read, and of its end, must still be there.
const MARK_BYTES: u64 = 512;

/// The live files that have been read so far.
#[derive(Default)]
pub struct TailedFiles(Mutex<HashMap<PathBuf, TailedFile>>);

#[derive(Default)]
struct TailedFile {
    content: LiveContents,
    marks: Vec<u8>,
    /// By our own clock, when the job last had news.
    heard_at: Option<f64>,
}

impl TailedFiles {
    /// `None` for anything but a plain live file of at most `limit` bytes.
    pub fn read(&self, path: &Path, limit: u64) -> Option<Result<Vec<Workload>, ReadError>> {
        let mut file = path.is_file().then(|| File::open(path).ok())??;
        let mut head = [0; MAGIC.len()];
        file.read_exact(&mut head).ok()?;
        if head != *MAGIC || file.metadata().ok()?.len() > limit {
            return None;
        }
        let earlier = self.0.lock().ok()?.remove(path);
        let mut tail = earlier.unwrap_or_default();
        Some(tail.read_on(file).map(|()| {
            let workloads = tail.content.workloads(tail.heard_at);
            self.keep(path, tail);
            workloads
        }))
    }

    fn keep(&self, path: &Path, tail: TailedFile) {
        let Ok(mut tails) = self.0.lock() else { return };
        if tails.values().chain([&tail]).map(|each| each.content.events()).sum::<usize>() <= MAX_KEPT_EVENTS {
            tails.insert(path.into(), tail);
        }
    }
}

impl TailedFile {
    fn read_on(&mut self, mut file: File) -> Result<(), ReadError> {
        let last_seen = (self.content.bytes > 0).then_some(self.content.time);
        if marks(&mut file, self.content.bytes)? != self.marks {
            self.content = LiveContents::default();
        }
        file.seek(SeekFrom::Start(self.content.bytes))?;
        self.content.read(&file)?;
        self.marks = marks(&mut file, self.content.bytes)?;
        if last_seen.is_some_and(|then| then != self.content.time) {
            self.heard_at = Some(now());
        }
        Ok(())
    }
}

/// Of the first `length` bytes. A file that is written anew differs in these.
fn marks(file: &mut File, length: u64) -> io::Result<Vec<u8>> {
    let mut marks = Vec::new();
    for start in [0, length.saturating_sub(MARK_BYTES)] {
        file.seek(SeekFrom::Start(start))?;
        file.take(length.min(MARK_BYTES)).read_to_end(&mut marks)?;
    }
    Ok(marks)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(time: u32) -> String {
        format!("{{\"time\":{time},\"events\":[[0,\"segment_alloc\",{},512,0,0]]}}\n", u64::from(time) << 32)
    }

    #[test]
    fn only_what_was_appended_is_read_until_the_file_is_written_anew() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let tails = TailedFiles::default();
        let read = |text: &str| {
            std::fs::write(&file, text).unwrap();
            tails.read(file.path(), u64::MAX).unwrap().map(|mut gpus| gpus.swap_remove(0))
        };
        let first = String::from("{\"vramscope_live\":2,\"rewrites\":0}\n") + &(1..=99).map(line).collect::<String>();
        let half_written = read(&(first.clone() + &line(100)[..20])).unwrap();
        assert_eq!((half_written.steps.len(), half_written.evidence.live().unwrap().running_at()), (99, Some(99.0)));

        // A whole reading would stop at this damage.
        let damaged = first.replace("\"time\":50,", "!!!!!!!!!!") + &line(100);
        let longer = read(&damaged).unwrap();
        assert_eq!(longer.steps.len(), 100);
        assert!(longer.evidence.live().unwrap().running_at() > Some(1e9), "the job's clock is not ours");
        let rewritten = read(&damaged.replace("\"rewrites\":0", "\"rewrites\":1"));
        assert!(rewritten.is_err_and(|fault| fault.message.contains("line 51")));
        assert_eq!(read(&first).unwrap().steps.len(), 99);
    }
}
