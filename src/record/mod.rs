//! Runs a program with the recording hook, `assets/vramscope/`, which reports back through small files.

#[cfg(target_os = "linux")]
mod descendants;
mod detached;
mod hook;
#[cfg(unix)]
mod signals;
mod stop;
#[cfg(unix)]
mod witness;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::{env, fs, io};

pub use detached::{DetachedJob, leave_terminal, log_of};
#[cfg(unix)]
pub use signals::pass_on_status;
pub use stop::{JobEnding, StopRule};

use crate::format::Output;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("cannot write {}: {cause}", path.display())]
    Output { path: PathBuf, cause: io::Error },
    #[error("cannot run `{program}`: {cause}")]
    Start { program: String, cause: io::Error },
    #[error("cannot set up the hook")]
    Hook(#[from] io::Error),
}

pub struct RecordOptions<'a> {
    pub output: &'a Path,
    pub max_events: u64,
    pub stop: Option<StopRule>,
    /// Whether the program's output goes to standard error, out of the way of ours.
    pub diverts_output: bool,
    /// With a live file, the share of the job's time that it may take.
    pub live_share: Option<f64>,
}

pub struct RecordOutcome {
    pub ending: JobEnding,
    /// The signal, if one asked us to end while the program ran. The program may have caught it.
    pub interruption: Option<ExitStatus>,
    /// Whether any Python process loaded the hook.
    pub loaded: bool,
    /// Whether some process was left to another `record`, inside this one.
    pub nested: bool,
    /// How many processes started to record.
    pub started: usize,
    pub written: Vec<PathBuf>,
    pub live: Vec<PathBuf>,
    /// Earlier snapshots of an OOM, moved out of the way.
    pub kept: Vec<PathBuf>,
    /// Whether some process was killed while an OOM waited to be saved.
    pub lacks_an_oom: bool,
    pub failures: Vec<String>,
}

pub fn record(
    program: &OsString,
    arguments: &[OsString],
    options: &RecordOptions,
) -> Result<RecordOutcome, RecordError> {
    let &RecordOptions { output, max_events, stop, diverts_output, live_share } = options;
    let out = std::path::absolute(output)?;
    // Better to find out now than after hours of training.
    check_output(&out).map_err(|cause| RecordError::Output { path: output.into(), cause })?;

    let folder = tempfile::Builder::new().prefix("vramscope-").tempdir()?;
    hook::unpack(folder.path())?;
    let inherited = env::var_os("PYTHONPATH").filter(|paths| !paths.is_empty());
    let paths = [folder.path().into()].into_iter().chain(inherited.iter().flat_map(env::split_paths));
    let mut command = Command::new(program);
    command.args(arguments).env("PYTHONPATH", env::join_paths(paths).map_err(io::Error::other)?);
    command.env("VRAMSCOPE_OUT", &out).env("VRAMSCOPE_MAX_EVENTS", max_events.to_string());
    command.env("VRAMSCOPE_ITERATIONS", stop.map_or(0, |stop| stop.iterations).to_string());
    command.env("VRAMSCOPE_LIVE_SHARE", live_share.unwrap_or(0.0).to_string());
    command.env("VRAMSCOPE_RUN", detached::run_id().to_string());
    command.env_remove(detached::MARK);
    if diverts_output {
        command.stdout(io::stderr());
    }
    let stop = stop.map(|stop| stop::Descendants::adopt(folder.path()).map(|all| (stop, all))).transpose()?;
    let wait = |child: &mut Child| match &stop {
        Some((stop, descendants)) => stop::wait(child, *stop, folder.path(), descendants),
        None => child.wait().map(JobEnding::Exited),
    };
    #[cfg(unix)]
    let ran = signals::run(&mut command, stop.is_none(), wait).map(|ran| (ran.ending, ran.interruption));
    #[cfg(not(unix))]
    let ran = command.spawn().and_then(|mut child| wait(&mut child)).map(|ending| (ending, None));
    let (ending, interruption) =
        ran.map_err(|cause| RecordError::Start { program: program.to_string_lossy().into(), cause })?;

    let notes = |kind: &str| read_notes(folder.path(), kind);
    let here = env::current_dir().unwrap_or_default();
    // A process that learns its rank late gives up its first name.
    let paths = |kind: &str| {
        let paths = distinct(notes(kind)?).into_iter().map(PathBuf::from).filter(|path| path.exists());
        io::Result::Ok(paths.map(|path| path.strip_prefix(&here).unwrap_or(&path).into()).collect())
    };
    let loaded = !notes("loaded")?.is_empty();
    let started = notes("started")?.len();
    Ok(RecordOutcome {
        ending,
        interruption,
        loaded,
        nested: !notes("nested")?.is_empty(),
        started,
        written: paths("wrote")?,
        live: paths("live")?,
        kept: paths("kept")?,
        lacks_an_oom: notes("deferred")?.len() > notes("caught_up")?.len(),
        failures: distinct(notes("failed")?),
    })
}

pub fn check_output(path: &Path) -> io::Result<()> {
    Output::Snapshot.check(path, None)?;
    if path.exists() && !path.is_file() {
        return Err(io::Error::other(
            "it is a device or a pipe, and a snapshot is written more than once; name a file",
        ));
    }
    let target = path.canonicalize().unwrap_or_else(|_| path.into());
    tempfile::tempfile_in(target.parent().unwrap_or(&target)).map(drop)
}

/// Each process keeps a file of each kind, and ends each note with a NUL.
fn read_notes(folder: &Path, kind: &str) -> io::Result<Vec<String>> {
    let mut notes = Vec::new();
    // In a run of weeks, the folder may have been cleaned away. The program's status must still be passed on.
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        if path.file_stem().is_some_and(|stem| stem == kind) {
            notes.extend(String::from_utf8_lossy(&fs::read(path)?).split_terminator('\0').map(String::from));
        }
    }
    Ok(notes)
}

fn distinct(mut notes: Vec<String>) -> Vec<String> {
    notes.sort();
    notes.dedup();
    notes
}

#[cfg(not(unix))]
pub fn pass_on_status(status: std::process::ExitStatus) -> u8 {
    status.code().map_or(1, |code| code.try_into().unwrap_or(1))
}
