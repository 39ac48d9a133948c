//! Keeps the screen on the terminal while standard output is sent to a file.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

/// While it lives, standard output is the terminal that standard error is.
pub struct DivertedOutput {
    #[cfg(unix)]
    original: std::os::fd::OwnedFd,
}

impl DivertedOutput {
    /// `None` if standard output is a terminal already.
    pub fn to_terminal() -> Result<Option<Self>> {
        if io::stdout().is_terminal() {
            return Ok(None);
        }
        ensure!(io::stderr().is_terminal(), "--format json prints the answers to a quiz, which takes a terminal");
        Self::start().map(Some)
    }

    #[cfg(unix)]
    fn start() -> Result<Self> {
        let original = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?;
        rustix::stdio::dup2_stdout(io::stderr())?;
        Ok(Self { original })
    }

    #[cfg(not(unix))]
    fn start() -> Result<Self> {
        anyhow::bail!("on this system the screen needs standard output, so the answers cannot be sent to a file")
    }
}

#[cfg(unix)]
impl Drop for DivertedOutput {
    fn drop(&mut self) {
        _ = io::Write::flush(&mut io::stdout());
        _ = rustix::stdio::dup2_stdout(&self.original);
    }
}
