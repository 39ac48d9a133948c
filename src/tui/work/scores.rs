//! Keeps a student's scores from one run of the program to the next.

use std::io;
use std::path::PathBuf;

use super::recovery::folder;
use crate::format::write_atomically;
use crate::tui::state::Scores;

fn path() -> Option<PathBuf> {
    Some(folder()?.join("scores.json"))
}

/// A file that is missing or damaged is a fresh start.
pub fn load() -> Scores {
    path().and_then(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok()).unwrap_or_default()
}

/// Adds to what is there, since another terminal may have saved meanwhile.
pub fn save(scores: &Scores) -> io::Result<()> {
    let (folder, path) = folder().zip(path()).ok_or_else(|| io::Error::other("there is no home folder"))?;
    let mut all = load();
    all.add(scores);
    std::fs::create_dir_all(folder)?;
    write_atomically(&path, &serde_json::to_vec_pretty(&all)?)
}
