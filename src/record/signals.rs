//! Passes signals on to the recorded program, and passes back the way that it ended.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

pub fn run<T>(command: &mut Command, wait: impl FnOnce(&mut Child) -> io::Result<T>) -> io::Result<T> {
    // The program starts first, so that it inherits what is ignored here, as under nohup.
    let mut child = command.spawn()?;
    let mut signals = SignalsInfo::<WithRawSiginfo>::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let pid = Pid::from_child(&child);
    let handle = signals.handle();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for received in signals.forever() {
                #[cfg(any(target_os = "linux", target_os = "android"))]
                let is_from_a_process = received.si_code <= 0;
                #[cfg(not(any(target_os = "linux", target_os = "android")))]
                let is_from_a_process = received.si_pid != 0;
                // What the terminal sends has reached the program already.
                if is_from_a_process && let Some(signal) = Signal::from_named_raw(received.si_signo) {
                    _ = kill_process(pid, signal);
                }
            }
        });
        let ending = wait(&mut child);
        handle.close();
        ending
    })
}

/// Ends this process by the signal that ended the program, so that a shell's loop stops at Ctrl-C. Otherwise gives its status.
pub fn pass_on_status(status: ExitStatus) -> u8 {
    if let Some(signal @ (SIGHUP | SIGINT | SIGTERM)) = status.signal() {
        _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
