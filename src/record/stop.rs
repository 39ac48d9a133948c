//! Stops a program once it has done its iterations, and leaves none of its processes behind.

use std::io;
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

#[cfg(target_os = "linux")]
pub use super::descendants::Descendants;
use super::read_notes;

const POLL: Duration = Duration::from_millis(50);
/// Once one process has saved, the others have this long. Some, such as a loader that touched the GPU, never will.
const GRACE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub struct StopRule {
    pub iterations: u64,
    /// The longest wait for the first iteration, or for the next.
    pub time_limit: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobEnding {
    Exited(ExitStatus),
    /// It did its iterations, and was stopped.
    Stopped,
    TimedOut,
}

/// `folder` is where the hook leaves its notes.
pub fn wait(child: &mut Child, stop: StopRule, folder: &Path, descendants: &Descendants) -> io::Result<JobEnding> {
    let ending = watch(child, stop, folder);
    // SIGKILL, since a handler of SIGTERM may write a checkpoint or queue the job again.
    descendants.kill(matches!(child.try_wait(), Ok(None)).then_some(child.id()));
    _ = child.kill();
    child.wait()?;
    ending
}

fn watch(child: &mut Child, stop: StopRule, folder: &Path) -> io::Result<JobEnding> {
    let count = |kind: &str| read_notes(folder, kind).map(|notes| notes.len());
    let mut iterations = 0;
    let mut last_iteration = Instant::now();
    let mut first_done: Option<Instant> = None;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(JobEnding::Exited(status));
        }
        let done = count("done")?;
        if done > 0 && (done >= count("started")? || first_done.get_or_insert_with(Instant::now).elapsed() > GRACE) {
            return Ok(JobEnding::Stopped);
        }
        let seen = count("iteration")?;
        if seen > iterations {
            iterations = seen;
            last_iteration = Instant::now();
        } else if done == 0 && last_iteration.elapsed() > stop.time_limit {
            return Ok(JobEnding::TimedOut);
        }
        std::thread::sleep(POLL);
    }
}

/// Elsewhere only the program itself is killed. A rank that has saved ends when the hook's folder goes.
#[cfg(not(target_os = "linux"))]
pub struct Descendants;

#[cfg(not(target_os = "linux"))]
impl Descendants {
    pub fn adopt(_mark: &Path) -> io::Result<Self> {
        Ok(Self)
    }

    fn kill(&self, _program: Option<u32>) {}
}
