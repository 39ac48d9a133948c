//! The Python that runs inside a recorded program. It is built into the binary, and unpacked for each run.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use tempfile::TempDir;

use super::detached;

macro_rules! modules {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../../assets/vramscope/", $name, ".py")))),*]
    };
}

const SITECUSTOMIZE: &str = include_str!("../../assets/hook/sitecustomize.py");
const PACKAGE: &[(&str, &str)] = &modules![
    "__init__",
    "__main__",
    "allocator",
    "allowance",
    "api",
    "binary",
    "cards",
    "census",
    "channel",
    "compiled",
    "dry_run/__init__",
    "dry_run/builds",
    "dry_run/catchers",
    "dry_run/checkpoints",
    "dry_run/collectives",
    "dry_run/doubts",
    "dry_run/failures",
    "dry_run/guesses",
    "dry_run/host",
    "dry_run/operators",
    "dry_run/powers",
    "dry_run/ranks",
    "dry_run/reads",
    "dry_run/session",
    "dry_run/solvers",
    "dry_run/stand_in",
    "dry_run/twins",
    "dry_run/values",
    "events",
    "files",
    "heap",
    "history",
    "holders/__init__",
    "holders/findings",
    "holders/frame_locals",
    "holders/garbage",
    "holders/graphs",
    "holders/models",
    "holders/paths",
    "holders/roots",
    "holders/search",
    "holders/searches",
    "holders/walk",
    "imports",
    "interpreter",
    "iterations",
    "leftovers",
    "live_file",
    "live_text",
    "notebook",
    "packages",
    "pending_errors",
    "pools",
    "process",
    "rank",
    "recorder",
    "recording",
    "renames",
    "report",
    "sampler",
    "shell",
    "sources",
    "startup",
    "steps",
    "totals",
    "worker",
];

/// What the hook is asked to do. `channel.py` reads it.
pub struct HookOptions<'a> {
    pub output: &'a Path,
    pub max_events: u64,
    pub iterations: Option<u64>,
    pub live_share: Option<f64>,
}

/// A folder with the hook in it, where it also leaves its notes.
pub struct Hook {
    folder: TempDir,
}

impl Hook {
    pub fn unpack() -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("vramscope-").tempdir()?;
        let package = folder.path().join("vramscope");
        for (name, source) in PACKAGE {
            let file = package.join(name).with_extension("py");
            fs::create_dir_all(file.parent().unwrap_or(&package))?;
            fs::write(file, source)?;
        }
        fs::write(folder.path().join("sitecustomize.py"), SITECUSTOMIZE)?;
        Ok(Self { folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Has every Python process of the command load it.
    pub fn put_into(&self, command: &mut Command, options: &HookOptions) -> io::Result<()> {
        command.env("PYTHONPATH", first_in_list("PYTHONPATH", self.folder())?);
        command.env("VRAMSCOPE_OUT", options.output).env("VRAMSCOPE_MAX_EVENTS", options.max_events.to_string());
        command.env("VRAMSCOPE_ITERATIONS", options.iterations.unwrap_or(0).to_string());
        command.env("VRAMSCOPE_LIVE_SHARE", options.live_share.unwrap_or(0.0).to_string());
        command.env("VRAMSCOPE_RUN", detached::run_id().to_string());
        // For a program that calls `vramscope.explain`.
        command.env("VRAMSCOPE_BINARY", env::current_exe()?);
        command.env_remove(detached::MARK);
        Ok(())
    }

    /// Each process keeps a file of each kind, and ends each note with a NUL.
    pub fn notes(&self, kind: &str) -> io::Result<Vec<String>> {
        let mut notes = Vec::new();
        // In a run of weeks, the folder may have been cleaned away. The program's status must still be passed on.
        for entry in fs::read_dir(self.folder()).into_iter().flatten() {
            let path = entry?.path();
            if path.file_stem().is_some_and(|stem| stem == kind) {
                notes.extend(String::from_utf8_lossy(&fs::read(path)?).split_terminator('\0').map(String::from));
            }
        }
        Ok(notes)
    }

    pub fn count(&self, kind: &str) -> io::Result<usize> {
        Ok(self.notes(kind)?.len())
    }

    pub fn distinct_notes(&self, kind: &str) -> io::Result<Vec<String>> {
        let mut notes = self.notes(kind)?;
        notes.sort();
        notes.dedup();
        Ok(notes)
    }
}

/// The value of a variable that lists paths, with one more before them.
pub fn first_in_list(variable: &str, first: &Path) -> io::Result<OsString> {
    let inherited = env::var_os(variable).filter(|paths| !paths.is_empty());
    let paths = [first.into()].into_iter().chain(inherited.iter().flat_map(env::split_paths));
    env::join_paths(paths).map_err(io::Error::other)
}
