//! Where unsaved steps go when the program cannot ask: after a panic, a signal or a dropped connection.

use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};

use crate::engine::Setup;
use crate::format::{scenario, write_atomically};

/// How many the start screen offers.
const OFFERED: usize = 3;

pub(super) fn folder() -> Option<PathBuf> {
    let folders = choose_native_strategy().ok()?;
    Some(folders.state_dir().unwrap_or(folders.data_dir()).join("vramscope"))
}

pub fn save(setup: &Setup) -> io::Result<PathBuf> {
    let folder = folder().ok_or_else(|| io::Error::other("there is no home folder"))?;
    std::fs::create_dir_all(&folder)?;
    let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let path = folder.join(format!("recovered-{seconds}-{}.ron", std::process::id()));
    write_atomically(&path, scenario::write(&setup.to_scenario()).as_bytes()).map(|()| path)
}

/// Newest first.
pub fn files() -> Vec<PathBuf> {
    let Some(Ok(entries)) = folder().map(std::fs::read_dir) else { return Vec::new() };
    let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|end| end == "ron"));
    paths.sort();
    paths.into_iter().rev().take(OFFERED).collect()
}
