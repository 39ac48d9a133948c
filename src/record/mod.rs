//! Runs a program with the recording hook, `assets/vramscope/`, which reports back through small files.

#[cfg(target_os = "linux")]
mod descendants;
mod detached;
mod hook;
mod launch;
#[cfg(unix)]
mod signals;
mod stop;
#[cfg(unix)]
mod witness;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{env, fs, io};

pub use detached::{DetachedJob, leave_terminal, log_of};
pub use hook::{Hook, HookOptions, first_in_list};
pub use launch::{JobLaunch, RelayedEnding};
#[cfg(unix)]
pub use signals::pass_on_status;
pub use stop::{Descendants, JobEnding, StopRule, end_all};

use crate::format::{Output, write_atomically};
use crate::sandbox::{CannotProtect, Protection, Sandbox, SandboxRules};

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("cannot write {}: {cause}", path.display())]
    Output { path: PathBuf, cause: io::Error },
    #[error("cannot run `{program}`: {cause}")]
    Start { program: String, cause: io::Error },
    #[error("cannot set up the hook")]
    Hook(#[from] io::Error),
    #[error(transparent)]
    Unprotected(#[from] CannotProtect),
}

pub struct RecordOptions<'a> {
    pub output: &'a Path,
    pub max_events: u64,
    pub stop: Option<StopRule>,
    /// Whether the program's output goes to standard error, out of the way of ours.
    pub diverts_output: bool,
    /// With a live file, the share of the job's time that it may take.
    pub live_share: Option<f64>,
    /// Whether the program's own writes are thrown away.
    pub protects_files: bool,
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
    pub protection: Option<Protection>,
    /// What the program wrote that was thrown away.
    pub discarded: Vec<PathBuf>,
}

pub fn record(
    program: &OsString,
    arguments: &[OsString],
    options: &RecordOptions,
) -> Result<RecordOutcome, RecordError> {
    let &RecordOptions { output, max_events, stop, diverts_output, live_share, protects_files } = options;
    let out = std::path::absolute(output)?;
    let cannot_write = |cause| RecordError::Output { path: output.into(), cause };
    // Better to find out now than after hours of training.
    check_output(&out).map_err(cannot_write)?;

    let hook = Hook::unpack()?;
    let rules = SandboxRules { writable: hook.folder().into(), has_network: true, has_gpus: true };
    let sandbox = protects_files.then(|| Sandbox::new(&rules)).transpose()?;
    let mut launch = JobLaunch::new(program, arguments, sandbox.as_ref())?;
    let inside_sandbox = hook.folder().join("snapshots").join(out.file_name().unwrap_or_default());
    let hook_output = if protects_files { &inside_sandbox } else { &out };
    let iterations = stop.map(|stop| stop.iterations);
    hook.put_into(&mut launch.command, &HookOptions { output: hook_output, max_events, iterations, live_share })?;
    if diverts_output {
        launch.command.stdout(io::stderr());
    }
    let stop = stop.map(|stop| Descendants::adopt(hook.folder()).map(|all| (stop, all))).transpose()?;
    let RelayedEnding { ending, interruption } = launch.run(stop.is_none(), |child| match &stop {
        Some((stop, descendants)) => stop::wait(child, *stop, &hook, descendants),
        None => child.wait().map(JobEnding::Exited),
    })?;

    // A process that learns its rank late gives up its first name.
    let paths = |kind: &str| {
        let paths = hook.distinct_notes(kind)?.into_iter().map(PathBuf::from);
        io::Result::Ok(paths.filter(|path| path.exists()).collect::<Vec<_>>())
    };
    let (mut written, mut kept) = (paths("wrote")?, paths("kept")?);
    for path in written.iter_mut().filter(|_| protects_files) {
        let target = out.with_file_name(path.file_name().unwrap_or_default());
        kept.extend(save_snapshot(&target, &fs::read(&path)?).map_err(cannot_write)?);
        *path = target;
    }
    let here = env::current_dir().unwrap_or_default();
    let from_here =
        |paths: Vec<PathBuf>| paths.iter().map(|path| path.strip_prefix(&here).unwrap_or(path).into()).collect();
    Ok(RecordOutcome {
        ending,
        interruption,
        loaded: hook.count("loaded")? > 0,
        nested: hook.count("nested")? > 0,
        started: hook.count("started")?,
        written: from_here(written),
        live: from_here(paths("live")?),
        kept: from_here(kept),
        lacks_an_oom: hook.count("deferred")? > hook.count("caught_up")?,
        failures: hook.distinct_notes("failed")?,
        protection: sandbox.as_ref().map(Sandbox::protection),
        discarded: sandbox.as_ref().map(Sandbox::written).unwrap_or_default(),
    })
}

/// For a snapshot that was written inside a sandbox. As the hook would, it keeps an earlier one that has an OOM, and gives
/// that one's new name.
pub fn save_snapshot(path: &Path, content: &[u8]) -> io::Result<Option<PathBuf>> {
    Output::Snapshot.check(path, None)?;
    let has_oom = path.is_file() && memchr::memmem::find(&fs::read(path)?, b"device_free").is_some();
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    let tags = ["previous".into()].into_iter().chain((1..).map(|number| format!("previous.{number}")));
    let mut names = tags.map(|tag: String| path.with_extension(format!("{tag}.{extension}").trim_end_matches('.')));
    let kept = names.next().filter(|_| has_oom);
    if let Some(previous) = &kept {
        // The latest is the `previous` one, and those before it are numbered.
        if let Some(vacant) = previous.exists().then(|| names.find(|name| !name.exists())).flatten() {
            fs::rename(previous, vacant)?;
        }
        fs::copy(path, previous)?;
    }
    write_atomically(path, content)?;
    Ok(kept)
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

#[cfg(not(unix))]
pub fn pass_on_status(status: std::process::ExitStatus) -> u8 {
    status.code().map_or(1, |code| code.try_into().unwrap_or(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_earlier_oom_is_the_previous_one() {
        let folder = tempfile::tempdir().unwrap();
        let content = |run: u8| [b"\x80\x04}\x8c\x08segments device_free".as_slice(), &[run]].concat();
        for run in 0..4 {
            save_snapshot(&folder.path().join("a.pickle"), &content(run)).unwrap();
        }
        let names = ["a.previous.1.pickle", "a.previous.2.pickle", "a.previous.pickle", "a.pickle"];
        assert_eq!(names.map(|name| fs::read(folder.path().join(name)).unwrap()), [0, 1, 2, 3].map(content));
    }
}
