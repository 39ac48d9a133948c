//! The files of a job's processes, which `record` names after its output: `run.rank1.pickle` for `run.pickle`.

use std::path::{Path, PathBuf};

/// The name that `record` was given, if this file is a process's.
pub fn without_process_tags(file: &Path) -> PathBuf {
    let is_tag = |part: &str| {
        ["rank", "pid"].iter().any(|tag| part.strip_prefix(tag).is_some_and(|rest| rest.parse::<u32>().is_ok()))
    };
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let parts = name.split('.').enumerate().filter(|&(index, part)| index == 0 || !is_tag(part));
    file.with_file_name(parts.map(|(_, part)| part).collect::<Vec<_>>().join("."))
}

/// Those beside `path` that have its name but for their tags, in order.
pub fn siblings(path: &Path) -> Vec<PathBuf> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let files = entries.map(|entry| path.with_file_name(entry.file_name()));
    let mut siblings: Vec<PathBuf> =
        files.filter(|file| file != path && without_process_tags(file) == path && file.is_file()).collect();
    siblings.sort();
    siblings
}

/// Whether it stands for several files: it is a folder, or there are only its fellows.
pub fn is_group(path: &Path) -> bool {
    let is_built_in = super::builtin::find(&path.to_string_lossy()).is_some();
    if path.is_dir() {
        // A lesson's slides may be in a folder of its name.
        return !is_built_in || members(path).is_ok_and(|files| files.iter().any(|file| super::is_recording(file)));
    }
    !path.exists() && !is_built_in && !siblings(path).is_empty()
}

/// The files that a folder holds, or that a name stands for.
pub fn members(group: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !group.is_dir() {
        return Ok(siblings(group));
    }
    Ok(group.read_dir()?.flatten().map(|entry| entry.path()).filter(|file| file.is_file()).collect())
}
