//! A `record --live` that runs apart from the screen, so that the job never depends on it.
//!
//! It is this program again, with the same arguments, in a session of its own, and with its output in a log.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, OnceLock};

use crate::base::now;
use crate::format::{run_of_live_file, siblings, without_process_tags};

pub(super) const MARK: &str = "VRAMSCOPE_DETACHED";

#[derive(Clone, Debug)]
pub struct DetachedJob {
    /// The snapshot's name, from which the live files get theirs.
    output: PathBuf,
    run: u64,
    pub pid: u32,
    ending: Arc<OnceLock<ExitStatus>>,
}

/// The log that goes with a snapshot's name, or with that of any rank's live file.
pub fn log_of(file: &Path) -> PathBuf {
    without_process_tags(file).with_extension("live.log")
}

/// What tells this run's files from any other's: when it started, in milliseconds since 1970. The screen that started a
/// detached run has chosen it.
pub fn run_id() -> u64 {
    let given = std::env::var(MARK).ok().and_then(|text| text.parse().ok());
    given.unwrap_or_else(|| (now() * 1000.0) as u64)
}

/// For the detached process, as its first act.
pub fn leave_terminal() {
    #[cfg(unix)]
    if std::env::var_os(MARK).is_some() {
        _ = rustix::process::setsid();
    }
}

impl DetachedJob {
    pub fn start(output: &Path) -> io::Result<Self> {
        // An earlier run's log may be the only account of its failure, so it is added to.
        let mut log = File::options().create(true).append(true).open(log_of(output))?;
        writeln!(log, "vramscope: a run starts here.")?;
        let run = run_id();
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1)).env(MARK, run.to_string());
        if std::env::var_os("PYTHONUNBUFFERED").is_none() {
            command.env("PYTHONUNBUFFERED", "1");
        }
        let mut child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        let detached = Self { output: output.into(), run, pid: child.id(), ending: Arc::default() };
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
        let usual = self.output.with_extension("live");
        let mut files = [vec![usual.clone()], siblings(&usual)].concat();
        files.retain(|file| file.is_file() && run_of_live_file(file) == Some(self.run));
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
