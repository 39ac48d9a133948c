//! Whether a file has been written to.

use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStamp {
    modified: SystemTime,
    length: u64,
}

impl FileStamp {
    /// `None` for all but a plain file.
    pub fn of(path: &Path) -> Option<Self> {
        // NFS answers `stat` from a cache for up to a minute, but asks the server about a file that is opened.
        let file = path.is_file().then(|| File::open(path).ok())??.metadata().ok()?;
        Some(Self { modified: file.modified().ok()?, length: file.len() })
    }
}
