//! Opens files. The readers know no allocator, so this is where they are told which SPECs are valid.

use std::path::Path;
use std::sync::Arc;

use crate::alloc::Spec;
use crate::base::Progress;
use crate::format::{Limits, Problem, Reader};
use crate::workload::Workload;

pub fn reader(limits: Limits, progress: &Progress) -> Reader<'_> {
    Reader { limits, progress, check_spec: Spec::check }
}

/// Reads a path, `-` or a built-in name. Returns a workload for each GPU, and at least one.
pub fn open(path: &Path, limits: Limits, progress: &Progress) -> Result<Vec<Arc<Workload>>, Problem> {
    Ok(reader(limits, progress).open(path)?.into_iter().map(Arc::new).collect())
}
