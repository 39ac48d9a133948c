//! Stops a program once it has done its iterations, and leaves none of its processes behind.

use std::io;
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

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
pub enum Ending {
    Exited(ExitStatus),
    /// It did its iterations, and was stopped.
    Stopped,
    TimedOut,
}

/// `folder` is where the hook leaves its notes.
pub fn wait(child: &mut Child, stop: StopRule, folder: &Path) -> io::Result<Ending> {
    let ending = watch(child, stop, folder);
    // SIGKILL, since a handler of SIGTERM may write a checkpoint or queue the job again.
    kill_descendants();
    _ = child.kill();
    child.wait()?;
    ending
}

fn watch(child: &mut Child, stop: StopRule, folder: &Path) -> io::Result<Ending> {
    let count = |kind: &str| read_notes(folder, kind).map(|notes| notes.len());
    let mut iterations = 0;
    let mut last_iteration = Instant::now();
    let mut first_done: Option<Instant> = None;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Ending::Exited(status));
        }
        let done = count("done")?;
        if done > 0 && (done >= count("started")? || first_done.get_or_insert_with(Instant::now).elapsed() > GRACE) {
            return Ok(Ending::Stopped);
        }
        let seen = count("iteration")?;
        if seen > iterations {
            iterations = seen;
            last_iteration = Instant::now();
        } else if done == 0 && last_iteration.elapsed() > stop.time_limit {
            return Ok(Ending::TimedOut);
        }
        std::thread::sleep(POLL);
    }
}

/// Launchers put ranks in sessions of their own, so a process group would miss them. With this, one whose parent has
/// gone becomes our child, and can still be found.
#[cfg(target_os = "linux")]
pub fn adopt_orphans() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// Kills our children until there are none, since the children of each then become ours.
#[cfg(target_os = "linux")]
fn kill_descendants() {
    use rustix::process::{Pid, Signal, kill_process};
    // One that is stuck in the driver, or is another user's, is given up on.
    let deadline = Instant::now() + Duration::from_secs(10);
    let own = std::process::id().to_string();
    let living_child = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = String::from_utf8_lossy(&std::fs::read(entry.path().join("stat")).ok()?).into_owned();
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // A dead leader keeps its children until its last thread has gone.
        let is_gone = fields.first() == Some(&"Z") && fields.get(17) == Some(&"1");
        (fields.get(1) == Some(&&*own) && !is_gone).then_some(pid)
    };
    let mut quiet_rounds = 0;
    while quiet_rounds < 2 && Instant::now() < deadline {
        let children: Vec<Pid> =
            std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(living_child).collect();
        quiet_rounds = if children.is_empty() { quiet_rounds + 1 } else { 0 };
        for child in children {
            _ = kill_process(child, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Elsewhere only the program itself is killed. A rank that has saved ends when the hook's folder goes.
#[cfg(not(target_os = "linux"))]
pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn kill_descendants() {}
