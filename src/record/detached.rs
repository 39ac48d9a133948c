//! A `record --live` that runs apart from the screen, so that the job never depends on it.
//!
//! It is this program again, with the same arguments, in a session of its own, and with its output in a log.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

pub(super) const MARK: &str = "VRAMSCOPE_DETACHED";

#[derive(Clone, Debug)]
pub struct Detached {
    /// The snapshot's name, from which the live files get theirs.
    output: PathBuf,
    since: SystemTime,
    pub pid: u32,
    ending: Arc<OnceLock<ExitStatus>>,
}

/// The log that goes with a snapshot's name, or with that of any rank's live file.
pub fn log_of(file: &Path) -> PathBuf {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let is_tag = |part: &&str| {
        ["rank", "pid"].iter().any(|tag| part.strip_prefix(tag).is_some_and(|rest| rest.parse::<u32>().is_ok()))
    };
    let parts: Vec<&str> = stem
        .split('.')
        .enumerate()
        .filter(|(index, part)| *index == 0 || !is_tag(part))
        .map(|(_, part)| part)
        .collect();
    file.with_file_name(parts.join(".") + ".live.log")
}

/// For the detached process, as its first act.
pub fn leave_terminal() {
    #[cfg(unix)]
    if std::env::var_os(MARK).is_some() {
        _ = rustix::process::setsid();
    }
}

impl Detached {
    pub fn start(output: &Path) -> io::Result<Self> {
        // An earlier run's log may be the only account of its failure, so it is added to.
        let mut log = File::options().create(true).append(true).open(log_of(output))?;
        writeln!(log, "vramscope: a run starts here.")?;
        // By the clock of the file system, which may be another machine's.
        let since = log.metadata()?.modified()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1)).env(MARK, "1");
        if std::env::var_os("PYTHONUNBUFFERED").is_none() {
            command.env("PYTHONUNBUFFERED", "1");
        }
        let mut child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        let detached = Self { output: output.into(), since, pid: child.id(), ending: Arc::default() };
        let ending = detached.ending.clone();
        std::thread::spawn(move || child.wait().map(|status| ending.set(status)));
        Ok(detached)
    }

    pub fn ending(&self) -> Option<ExitStatus> {
        self.ending.get().copied()
    }

    pub fn log(&self) -> PathBuf {
        log_of(&self.output)
    }

    /// Those that this run has written to.
    pub fn live_files(&self) -> Vec<PathBuf> {
        let folder = self.output.parent().filter(|folder| !folder.as_os_str().is_empty());
        let entries = folder.unwrap_or(Path::new(".")).read_dir().into_iter().flatten().flatten();
        let is_own = |file: &PathBuf| {
            let is_fresh = || file.metadata().and_then(|file| file.modified()).is_ok_and(|time| time >= self.since);
            file.extension().is_some_and(|end| end == "live") && log_of(file) == self.log() && is_fresh()
        };
        let mut files: Vec<PathBuf> =
            entries.map(|entry| self.output.with_file_name(entry.file_name())).filter(is_own).collect();
        files.sort();
        files
    }

    /// As a scheduler would: SIGTERM, which a launcher passes on to its ranks.
    #[cfg(unix)]
    pub fn stop(&self) -> io::Result<()> {
        use rustix::process::{Pid, Signal, kill_process_group};
        match Pid::from_raw(self.pid.cast_signed()).filter(|_| self.ending().is_none()) {
            Some(pid) => Ok(kill_process_group(pid, Signal::TERM)?),
            None => Ok(()),
        }
    }

    #[cfg(not(unix))]
    pub fn stop(&self) -> io::Result<()> {
        Err(io::Error::other("on this system it must be ended by its process id"))
    }
}
