//! The file behind a session: where it came from, and where it may be saved.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use crate::workload::Workload;

#[derive(Clone, Default)]
pub struct Files {
    /// The path or the built-in name that it was opened by. The sandbox has none.
    pub source: Option<PathBuf>,
    /// Whether it came from a disk or a pipe, so that it may be slow or impossible to open again.
    pub is_external: bool,
    /// The source as it was when last looked at.
    pub seen: Option<Stamp>,
    pub saves_to: Option<SaveTarget>,
    /// A workload for each GPU.
    pub gpus: Vec<Arc<Workload>>,
}

/// Enough to tell that a file has been written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub modified: SystemTime,
    pub length: u64,
}

/// Where a bare `:save` writes, and that file as it was when it last held the run.
#[derive(Clone)]
pub struct SaveTarget {
    pub path: PathBuf,
    pub stamp: Option<Stamp>,
}
