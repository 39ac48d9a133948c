//! Runs the real binary. Each test file uses a part of this.
#![allow(dead_code)]

pub mod pty;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_vramscope");

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A process that is left behind holds its pipes open, so a wait for their end would outlast its `sleep 600` and miss it.
#[track_caller]
pub fn in_time<T>(wait: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = wait();
    assert!(start.elapsed() < Duration::from_secs(500), "it hung, or left a process behind");
    result
}

/// An empty folder to run in, and the environment to run with.
pub struct Desk {
    pub folder: TempDir,
    pub environment: Vec<(String, String)>,
}

pub struct Output {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Output {
    #[track_caller]
    pub fn exited(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited(0)
    }

    #[track_caller]
    pub fn refused(self, cause: &str) -> Self {
        assert!(self.err.contains(cause), "no `{cause}` in: {}", self.err);
        self.exited(1)
    }

    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeded().out).unwrap()
    }
}

impl Desk {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().display().to_string();
        // A real GPU stays hidden, so that the tests do the same on every machine.
        let environment =
            [("HOME", &*home), ("XDG_STATE_HOME", &home), ("CUDA_VISIBLE_DEVICES", ""), ("TERM", "xterm-256color")];
        Self { environment: environment.map(|(key, value)| (key.into(), value.into())).into(), folder }
    }

    pub fn with(mut self, key: &str, value: &str) -> Self {
        self.environment.push((key.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).expect(name)
    }

    /// The arguments are split as a shell would.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(shlex::split(arguments).unwrap()).current_dir(&self.folder).envs(self.environment.clone());
        command
    }

    /// A panic on any thread, or death by a signal, fails the test.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Output {
        let output = in_time(|| self.command(arguments).output().unwrap());
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let status = output.status.code();
        assert!(status.is_some() && !err.contains("panicked at"), "`{arguments}` crashed, {}: {err}", output.status);
        Output { status, out, err }
    }

    /// What `explain` gives as JSON.
    #[track_caller]
    pub fn explained(&self, arguments: &str) -> Value {
        self.run(&format!("explain {arguments} --format json")).json()
    }

    /// Runs a script that can import our package, as if it were installed.
    #[track_caller]
    pub fn python(&self, python: &str, arguments: &str) -> Output {
        let inherited = self.environment.iter().rfind(|(key, _)| key == "PYTHONPATH").map_or("", |(_, paths)| paths);
        let mut command = Command::new(python);
        command.args(arguments.split(' ')).current_dir(&self.folder).envs(self.environment.clone());
        command.env("PYTHONPATH", format!("{}:{inherited}", in_project("assets").display()));
        let output = in_time(|| command.env("VRAMSCOPE_BINARY", BINARY).output().unwrap());
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Output { status: output.status.code(), out, err }
    }

    /// One object for each of the steps, with the heap verified after each.
    pub fn play(&self, allocator: &str, capacity: u64, steps: &[String]) -> Vec<Value> {
        self.write(
            "case.ron",
            format!(
                "Scenario(allocators: [{allocator:?}], capacity: {capacity}, steps: [{}])",
                steps.join(",\n").replace("[,", "[")
            ),
        );
        serde_json::from_value(self.run("run case.ron --device sim --format json --verify").json()).unwrap()
    }
}

/// With the fake PyTorch in `fake/torch`.
pub fn desk_with_python() -> Desk {
    let found = Command::new("python3").arg("-V").output();
    found.expect("the hook of `record` is Python, so its tests need python3 on the PATH");
    Desk::new()
        .with("PYTHONPATH", &format!("{}:.", in_project("tests/fake").display()))
        .with("PYTHONDONTWRITEBYTECODE", "1")
}

/// Records a program, after its `import torch`, into `out.pickle`. The status is the program's even if the hook fails.
pub fn record(desk: &Desk, flags: &str, program: &str) -> Output {
    desk.write("job.py", format!("import torch\n{program}"));
    let output = desk.run(&format!("record -o out.pickle {flags} -- python3 job.py"));
    assert!(!["hook failed", "nothing was recorded"].iter().any(|words| output.err.contains(words)), "{}", output.err);
    output
}
