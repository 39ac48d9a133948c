//! Opens files. The readers know no allocator, so this is where they are told which SPECs are valid.

use std::path::Path;
use std::sync::Arc;

use super::settle::settle;
use crate::alloc::Spec;
use crate::base::Progress;
use crate::format::{Fault, Limits, Problem, Reader, Tails};
use crate::workload::Workload;

pub fn reader(limits: Limits, progress: &Progress) -> Reader<'_> {
    Reader { limits, progress, check_spec: Spec::check }
}

/// Reads a path, `-` or a built-in name. Returns a workload for each GPU, and at least one.
pub fn open(path: &Path, limits: Limits, progress: &Progress) -> Result<Vec<Arc<Workload>>, Problem> {
    follow(path, None, limits, progress)
}

/// The same, but of a live file that `tails` has seen, only what was appended is read.
pub fn follow(
    path: &Path,
    tails: Option<&Tails>,
    limits: Limits,
    progress: &Progress,
) -> Result<Vec<Arc<Workload>>, Problem> {
    settled(&path.display().to_string(), reader(limits, progress).open(path, tails)?, progress)
}

/// The same, for text that is in no file. `name` is what to call it.
pub fn open_text(name: &str, text: &str, limits: Limits, progress: &Progress) -> Result<Vec<Arc<Workload>>, Problem> {
    let read = reader(limits, progress).read_bytes(text.as_bytes());
    let mut workloads = read.map_err(|fault| Problem { file: name.into(), fault })?;
    for workload in workloads.iter_mut().filter(|workload| workload.title.is_empty()) {
        workload.title = name.into();
    }
    settled(name, workloads, progress)
}

fn settled(name: &str, workloads: Vec<Workload>, progress: &Progress) -> Result<Vec<Arc<Workload>>, Problem> {
    let mut gpus = Vec::new();
    for workload in workloads {
        let settled = settle(workload, progress);
        gpus.push(Arc::new(
            settled.map_err(|cancelled| Problem { file: name.into(), fault: Fault::new(cancelled.to_string()) })?,
        ));
    }
    Ok(gpus)
}
