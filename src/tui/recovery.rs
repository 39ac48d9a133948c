//! Where unsaved steps go when the program cannot ask: after a panic, a signal or a dropped connection.

use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};

use super::session::Session;
use crate::format::{scenario, write_atomically};

/// How many the start screen offers.
const OFFERED: usize = 3;

fn folder() -> Option<PathBuf> {
    let folders = choose_native_strategy().ok()?;
    Some(folders.state_dir().unwrap_or(folders.data_dir()).join("vramscope"))
}

pub fn save(session: &Session) -> io::Result<PathBuf> {
    let folder = folder().ok_or_else(|| io::Error::other("there is no home folder"))?;
    std::fs::create_dir_all(&folder)?;
    let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let path = folder.join(format!("recovered-{seconds}-{}.ron", std::process::id()));
    write_atomically(&path, scenario::write(&session.to_scenario()).as_bytes()).map(|()| path)
}

/// Newest first.
pub fn files() -> Vec<PathBuf> {
    let entries =
        folder().filter(|_| !cfg!(test)).and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> =
        entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|end| end == "ron")).collect();
    paths.sort();
    paths.into_iter().rev().take(OFFERED).collect()
}
