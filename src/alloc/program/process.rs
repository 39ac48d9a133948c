//! A running program, which takes a line and gives one. It cannot hang us, flood us or outlive us.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub const PATIENCE: Duration = Duration::from_secs(5);
/// How long a program has to end by itself, once its input or its output is closed.
const GRACE: Duration = Duration::from_millis(300);
const MAX_LINE_LENGTH: u64 = 4096;
const LAST_LINES: usize = 12;

pub struct ChildProcess {
    child: Child,
    group: ProgramGroup,
    /// Dropping it closes the program's input.
    questions: Option<Sender<String>>,
    answers: Receiver<String>,
    last_words: Arc<Mutex<VecDeque<String>>>,
    listener: JoinHandle<()>,
}

/// Why a line got no answer.
pub enum NoAnswer {
    TooSlow,
    /// With no status, it has closed its output and still runs.
    Ended(Option<ExitStatus>),
}

impl ChildProcess {
    pub fn start(words: &[String]) -> io::Result<Self> {
        let group = ProgramGroup::new()?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("PYTHONUNBUFFERED", "1");
        group.admit(&mut command);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut input = child.stdin.take().expect("it is piped");
        let mut output = BufReader::new(child.stdout.take().expect("it is piped"));
        let mut errors = BufReader::new(child.stderr.take().expect("it is piped"));

        // A write can block as well as a read, so both are on this thread.
        let (questions, asked) = channel::<String>();
        let (answered, answers) = channel();
        thread::Builder::new().spawn(move || {
            for question in asked {
                let answer = input.write_all(question.as_bytes()).ok().and_then(|()| next_line(&mut output));
                if answer.is_none_or(|answer| answered.send(answer).is_err()) {
                    return;
                }
            }
        })?;
        let last_words = Arc::new(Mutex::new(VecDeque::new()));
        let heard = last_words.clone();
        let listener = thread::Builder::new().spawn(move || {
            while let Some(line) = next_line(&mut errors) {
                let mut lines = heard.lock().expect("no holder panics");
                if lines.len() == LAST_LINES {
                    lines.pop_front();
                }
                lines.push_back(line);
            }
        })?;
        Ok(Self { child, group, questions: Some(questions), answers, last_words, listener })
    }

    pub fn ask(&mut self, line: &str) -> Result<String, NoAnswer> {
        if let Some(questions) = &self.questions {
            _ = questions.send(format!("{line}\n"));
        }
        match self.answers.recv_timeout(PATIENCE) {
            Ok(answer) => Ok(answer),
            // A child of its own may still hold its output open.
            Err(RecvTimeoutError::Timeout) => {
                Err(self.status().map_or(NoAnswer::TooSlow, |status| NoAnswer::Ended(Some(status))))
            }
            Err(RecvTimeoutError::Disconnected) => {
                wait_until(|| self.status().is_some());
                Err(NoAnswer::Ended(self.status()))
            }
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Ends it, and returns the last lines of its standard error.
    pub fn last_words(mut self) -> Vec<String> {
        self.kill();
        wait_until(|| self.listener.is_finished());
        self.last_words.lock().expect("no holder panics").drain(..).collect()
    }

    fn kill(&mut self) {
        self.group.kill();
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.questions = None;
        wait_until(|| self.status().is_some());
        self.kill();
    }
}

fn next_line(reader: &mut impl BufRead) -> Option<String> {
    let mut line = Vec::new();
    reader.take(MAX_LINE_LENGTH).read_until(b'\n', &mut line).ok().filter(|&length| length > 0)?;
    Some(String::from_utf8_lossy(&line).trim_end().into())
}

fn wait_until(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + GRACE;
    while !is_done() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}

/// A process group whose leader kills it when its own input closes, which happens however we end, SIGKILL included.
#[cfg(unix)]
struct ProgramGroup(Child);

#[cfg(unix)]
impl ProgramGroup {
    fn new() -> io::Result<Self> {
        use std::os::unix::process::CommandExt;
        let mut leader = Command::new("/bin/sh");
        leader.args(["-c", "read line; kill -9 0"]).process_group(0);
        leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    fn admit(&self, command: &mut Command) {
        std::os::unix::process::CommandExt::process_group(command, self.0.id().cast_signed());
    }

    /// The leader is not waited for until the drop, so its id cannot have gone to another.
    fn kill(&self) {
        _ = rustix::process::kill_process_group(
            rustix::process::Pid::from_child(&self.0),
            rustix::process::Signal::KILL,
        );
    }
}

#[cfg(unix)]
impl Drop for ProgramGroup {
    fn drop(&mut self) {
        self.kill();
        _ = self.0.wait();
    }
}

/// Elsewhere only the program itself is ended.
#[cfg(not(unix))]
struct ProgramGroup;

#[cfg(not(unix))]
impl ProgramGroup {
    fn new() -> io::Result<Self> {
        Ok(Self)
    }

    fn admit(&self, _command: &mut Command) {}

    fn kill(&self) {}
}
