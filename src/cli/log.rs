//! The log: what took how long, for whoever looks into a slow or failing run.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::format::Output;

#[derive(clap::Args)]
pub struct LogFlags {
    /// Write a log to this file
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    log: Option<PathBuf>,
    /// How much to log
    #[arg(long, global = true, value_enum, value_name = "LEVEL", default_value_t, requires = "log")]
    #[arg(display_order = 101)]
    log_level: LogLevel,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum LogLevel {
    Error,
    Warn,
    // Reading, running and searching, with their times.
    Info,
    // Each setting that is tried.
    #[default]
    Debug,
    // Each replay, and each call of the driver.
    Trace,
}

impl LogFlags {
    /// `input` is the file that the command reads.
    pub fn start(&self, input: Option<&Path>) -> Result<()> {
        let Some(path) = &self.log else { return Ok(()) };
        let file = Output::Log.check(path, input).and_then(|()| File::create(path));
        let file = file.with_context(|| format!("cannot write the log {}", path.display()))?;
        let level = match self.log_level {
            LogLevel::Error => tracing::Level::ERROR,
            LogLevel::Warn => tracing::Level::WARN,
            LogLevel::Info => tracing::Level::INFO,
            LogLevel::Debug => tracing::Level::DEBUG,
            LogLevel::Trace => tracing::Level::TRACE,
        };
        // A span's line is written when it closes, and has the time that it took.
        tracing_subscriber::fmt().with_writer(file).with_max_level(level).with_span_events(FmtSpan::CLOSE).init();
        Ok(())
    }
}
