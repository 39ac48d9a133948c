//! Tells a signal that was sent to us alone from one that reached the program too.
//!
//! A signal does not say who else got it. But one that is sent to a process group or to all of a scheduler's job also
//! reaches a second process of ours, which only waits.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

/// A scheduler signals a job's processes one after another, and a busy machine is slow to wake them.
const WINDOW: Duration = Duration::from_millis(500);

/// A process group.
#[derive(Clone, Copy, PartialEq)]
pub enum JobGroup {
    Ours,
    /// As that of a program which has left ours.
    Apart,
}

pub struct SignalWitness {
    shell: Child,
    sightings: Arc<SeenSignals>,
}

#[derive(Default)]
struct SeenSignals {
    /// The latest of each signal.
    list: Mutex<Vec<(i32, Instant)>>,
    has_grown: Condvar,
}

impl SignalWitness {
    /// It is a shell with the program's `words` for arguments. So `pkill -f train.py` finds it as it finds the program,
    /// and `pkill vramscope` finds neither.
    pub fn start(signals: &[i32], words: &[OsString], group: JobGroup) -> io::Result<Self> {
        let traps: String = signals.iter().map(|signal| format!("trap 'echo {signal}; woke=1' {signal}; ")).collect();
        // It ends with its input, which is when we do.
        let script = traps + "while woke=; read _ || [ \"$woke\" ]; do :; done";
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(script).args(words).env_clear();
        if group == JobGroup::Apart {
            command.process_group(0);
        }
        let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let output = BufReader::new(shell.stdout.take().expect("it is piped"));
        let sightings = Arc::new(SeenSignals::default());
        let shared = sightings.clone();
        std::thread::spawn(move || {
            for signal in output.lines().map_while(|line| line.ok()?.parse().ok()) {
                let mut list = shared.list.lock().expect("no holder panics");
                list.retain(|&(earlier, _)| earlier != signal);
                list.push((signal, Instant::now()));
                shared.has_grown.notify_all();
            }
        });
        Ok(Self { shell, sightings })
    }

    /// Whether it got the signal at about that time. It waits a moment before it says no.
    pub fn saw(&self, signal: i32, time: Instant) -> bool {
        let has_not = |list: &mut Vec<(i32, Instant)>| {
            !list.iter().any(|&(seen, then)| seen == signal && time.saturating_duration_since(then) < WINDOW)
        };
        let list = self.sightings.list.lock().expect("no holder panics");
        self.sightings.has_grown.wait_timeout_while(list, WINDOW, has_not).is_ok_and(|(_, wait)| !wait.timed_out())
    }
}

impl Drop for SignalWitness {
    fn drop(&mut self) {
        _ = self.shell.kill();
        _ = self.shell.wait();
    }
}
