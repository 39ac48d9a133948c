//! The binary in a real pseudo-terminal.

use std::io::{Read, Write};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize};

use super::{BINARY, Desk};

/// Only a broken program waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Terminal {
    pub parser: vt100::Parser,
    pub master: Box<dyn MasterPty + Send>,
    pub child: Box<dyn Child + Send + Sync>,
    keyboard: Box<dyn Write + Send>,
    output: Receiver<Vec<u8>>,
}

impl Terminal {
    pub fn open(desk: &Desk, arguments: &str) -> Self {
        Self::start(desk, [vec![BINARY.into()], shlex::split(arguments).unwrap()].concat())
    }

    /// For arguments with a redirection.
    pub fn open_in_shell(desk: &Desk, arguments: &str) -> Self {
        Self::start(desk, vec!["sh".into(), "-c".into(), format!("\"$0\" {arguments}"), BINARY.into()])
    }

    fn start(desk: &Desk, words: Vec<String>) -> Self {
        let pair =
            portable_pty::native_pty_system().openpty(PtySize { rows: 24, cols: 80, ..PtySize::default() }).unwrap();
        let mut command = CommandBuilder::from_argv(words.into_iter().map(Into::into).collect());
        command.cwd(desk.folder.path());
        desk.environment.iter().for_each(|(key, value)| command.env(key, value));
        // This terminal would not answer a question about its colours.
        command.env("VRAMSCOPE_THEME", "dark");
        let child = pair.slave.spawn_command(command).unwrap();
        let mut reader = pair.master.try_clone_reader().unwrap();
        let (sender, output) = channel();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut bytes) {
                _ = sender.send(bytes[..count].to_vec());
            }
        });
        Self {
            parser: vt100::Parser::new(24.try_into().unwrap(), 80.try_into().unwrap(), 0),
            keyboard: pair.master.take_writer().unwrap(),
            master: pair.master,
            child,
            output,
        }
    }

    pub fn send(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&vt100::Screen) -> bool) -> &mut Self {
        let start = Instant::now();
        while !holds(self.parser.screen()) {
            assert!(
                start.elapsed() < PATIENCE,
                "waited for {what}, and the screen is\n{}",
                self.parser.screen().contents()
            );
            self.output
                .recv_timeout(Duration::from_millis(20))
                .into_iter()
                .for_each(|bytes| self.parser.process(&bytes));
        }
        self
    }

    pub fn wait_for(&mut self, text: &str) -> &mut Self {
        self.wait_until(text, |screen| screen.contents().contains(text))
    }

    pub fn signal(&mut self, name: &str) -> &mut Self {
        let order = format!("kill -{name} {}", self.child.process_id().unwrap());
        assert!(std::process::Command::new("sh").args(["-c", &order]).status().unwrap().success());
        self
    }

    /// Waits for the end, checks that the terminal is as it was, and returns the exit status.
    #[must_use]
    pub fn ends(&mut self) -> u32 {
        self.wait_until("the terminal to be given back", |screen| {
            !screen.alternate_screen()
                && !screen.hide_cursor()
                && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
        });
        self.child.wait().unwrap().exit_code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            _ = self.child.kill();
        }
    }
}
