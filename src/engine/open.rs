//! Opens files. The readers know no allocator, so this is where they are told which SPECs are valid.

use std::path::Path;
use std::sync::Arc;

use super::infer::infer;
use crate::alloc::Spec;
use crate::base::{Cancelled, Progress};
use crate::format::{Contents, FileError, Limits, ReadError, Reader, TailedFiles};
use crate::workload::{MessageLog, Workload};

pub fn reader(limits: Limits, progress: &Progress) -> Reader<'_> {
    Reader { limits, progress, check_spec: Spec::check }
}

pub const ONLY_MESSAGES: &str =
    "an error message has only a few totals, and no blocks to run. `vramscope explain` says what it shows";

/// A file's contents, with what its recordings leave unsaid filled in.
pub struct OpenedFile {
    pub name: String,
    pub gpus: Vec<Arc<Workload>>,
    pub log: Option<MessageLog>,
}

impl OpenedFile {
    /// Reads a path, `-` or a built-in name. Of a live file that `tails` has seen, only what was appended is read.
    pub fn file(
        path: &Path,
        tails: Option<&TailedFiles>,
        limits: Limits,
        progress: &Progress,
    ) -> Result<Self, FileError> {
        Self::of(&path.display().to_string(), reader(limits, progress).open(path, tails)?, progress)
    }

    /// `name` is what to call it.
    pub fn text(name: &str, text: &str, limits: Limits, progress: &Progress) -> Result<Self, FileError> {
        let read = reader(limits, progress).read_bytes(text.as_bytes());
        let mut contents = read.map_err(|fault| FileError { file: name.into(), fault })?;
        for workload in contents.workloads.iter_mut().filter(|workload| workload.title.is_empty()) {
            workload.title = name.into();
        }
        Self::of(name, contents, progress)
    }

    fn of(name: &str, Contents { workloads, log }: Contents, progress: &Progress) -> Result<Self, FileError> {
        let gpus: Result<_, Cancelled> =
            workloads.into_iter().map(|workload| infer(workload, progress).map(Arc::new)).collect();
        let gpus = gpus.map_err(|cancelled| FileError { file: name.into(), fault: cancelled.into() })?;
        Ok(Self { name: name.into(), gpus, log })
    }

    /// A workload for each GPU, and at least one.
    pub fn runnable(self) -> Result<Vec<Arc<Workload>>, FileError> {
        if self.gpus.is_empty() {
            Err(FileError { file: self.name, fault: ReadError::new(ONLY_MESSAGES) })
        } else {
            Ok(self.gpus)
        }
    }
}

pub fn open(path: &Path, limits: Limits, progress: &Progress) -> Result<Vec<Arc<Workload>>, FileError> {
    OpenedFile::file(path, None, limits, progress)?.runnable()
}
