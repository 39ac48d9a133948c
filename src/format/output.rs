//! Writes files without losing any. An output replaces only an empty file or one of its own kind, and never the input.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use regex_lite::Regex;
use same_file::Handle;
use tempfile::NamedTempFile;

use super::{minimalloc, scenario, snapshot};

/// How every page of ours starts.
pub const PAGE_START: &str = "<!DOCTYPE html>\n<html lang=\"en\">\n<meta name=\"generator\" content=\"vramscope\">\n";

/// A kind of file that vramscope writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Scenario,
    Snapshot,
    Log,
    Plan,
    Page,
    Screenshot,
}

impl Output {
    /// Fails if writing to `path` would lose something. `input` is a path or `-`. A device or a pipe holds nothing to lose.
    pub fn check(self, path: &Path, input: Option<&Path>) -> io::Result<()> {
        let Ok(existing) = path.metadata() else { return Ok(()) };
        if existing.is_dir() {
            return Err(io::Error::other("it is a folder"));
        }
        if !existing.is_file() {
            return Ok(());
        }
        if input.is_some_and(|input| is_same_file(path, input)) {
            return Err(io::Error::other("it is the input, and would be lost; name another file"));
        }
        let mut head = Vec::new();
        File::open(path)?.take(1 << 16).read_to_end(&mut head)?;
        if head.is_empty() || self.starts(&head) {
            return Ok(());
        }
        Err(io::Error::other(format!("it is not {}, and would be lost; name another file", self.name())))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Scenario => "a scenario",
            Self::Snapshot => "a memory snapshot",
            Self::Log => "a log of vramscope",
            Self::Plan => "a CSV with offsets",
            Self::Page => "a page of vramscope",
            Self::Screenshot => "a screenshot of vramscope",
        }
    }

    fn starts(self, head: &[u8]) -> bool {
        const FIRST_KEYS: usize = 64;
        let text = String::from_utf8_lossy(head);
        match self {
            Self::Scenario => scenario::is_surely(&text),
            Self::Snapshot => head[0] == 0x80 && snapshot::has_own_key(&head[..head.len().min(FIRST_KEYS)]),
            Self::Plan => minimalloc::has_offsets(&text),
            Self::Page => text.starts_with(PAGE_START),
            // As text, a frame has its totals on the second line, and then a border. One panel starts with its border.
            Self::Screenshot => {
                let as_svg =
                    r"^<svg .* font-family=.'DejaVu Sans Mono',Menlo,Consolas,monospace. xml:space=.preserve.>\n";
                let as_text = r"^.*\n .*free .* blocks?, largest .*\n[╭+]|^╭ [A-Z][a-z]+ .*╮\n│";
                Regex::new(&format!("{as_svg}|{as_text}")).is_ok_and(|start| start.is_match(&text))
            }
            Self::Log => {
                Regex::new(r"^\d{4}-\S+Z +[A-Z]+ .*vramscope(::\w+)+: ").is_ok_and(|line| line.is_match(&text))
            }
        }
    }
}

fn is_same_file(path: &Path, input: &Path) -> bool {
    // Opening a named pipe would wait for its writer.
    let input = match input.as_os_str() == "-" {
        true => Handle::stdin(),
        false if input.is_file() => Handle::from_path(input),
        false => return false,
    };
    input.is_ok_and(|input| Handle::from_path(path).is_ok_and(|output| output == input))
}

/// Replaces a file in one move, so that a full disk or a kill leaves the old one whole. A device, a pipe or a link is written
/// through, and stays what it is.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let existing = path.symlink_metadata().ok();
    if existing.as_ref().is_some_and(|old| !old.is_file()) {
        return fs::write(path, content);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().prefix(".vramscope").make_in(folder, |path| File::create_new(path))?;
    if let Some(old) = &existing {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(content)?;
    file.as_file().sync_all()?;
    if existing.is_some_and(|old| has_other_names(&old)) {
        return write_in_place(&path, content, file);
    }
    file.persist(&path)?;
    Ok(())
}

/// For a hard link, which a rename would part from its other names. `copy` is a whole copy of the content.
fn write_in_place(path: &Path, content: &[u8], copy: NamedTempFile) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    let old_length = file.seek(SeekFrom::End(0))?;
    let (over_old, beyond_old) = content.split_at(content.len().min(old_length as usize));
    // All the room is taken before any old byte is touched.
    if let Err(error) = file.write_all(beyond_old).and_then(|()| file.sync_all()) {
        file.set_len(old_length)?;
        return Err(error);
    }
    let mut overwrite = || {
        file.rewind()?;
        file.write_all(over_old)?;
        file.set_len(content.len() as u64)?;
        file.sync_all()
    };
    // A file system that copies on write can fail even so.
    overwrite().map_err(|error| match copy.keep() {
        Ok((_, kept)) => io::Error::other(format!("{error}; the new content is whole in {}", kept.display())),
        Err(_) => error,
    })
}

#[cfg(unix)]
fn has_other_names(file: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::nlink(file) > 1
}

#[cfg(not(unix))]
fn has_other_names(_file: &Metadata) -> bool {
    false
}
