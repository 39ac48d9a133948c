//! Opens files. The readers know no allocator, so this is where they are told which SPECs are valid.

use std::path::Path;
use std::sync::Arc;

use super::settle::settle;
use crate::alloc::Spec;
use crate::base::Progress;
use crate::format::{Fault, Limits, Problem, Reader};
use crate::workload::Workload;

pub fn reader(limits: Limits, progress: &Progress) -> Reader<'_> {
    Reader { limits, progress, check_spec: Spec::check }
}

/// Reads a path, `-` or a built-in name. Returns a workload for each GPU, and at least one.
pub fn open(path: &Path, limits: Limits, progress: &Progress) -> Result<Vec<Arc<Workload>>, Problem> {
    let mut gpus = Vec::new();
    for workload in reader(limits, progress).open(path)? {
        let settled = settle(workload, progress).map_err(|cancelled| Problem {
            file: path.display().to_string(),
            fault: Fault::new(cancelled.to_string()),
        })?;
        gpus.push(Arc::new(settled));
    }
    Ok(gpus)
}
