//! Finds and reads the files of one job's processes. Each is kept only as its rows, so that many fit in memory.

mod latest;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::analysis::{RankAnomaly, RankRow, anomalies, rank_row};
use crate::base::Progress;
use crate::engine::OpenedFile;
use crate::format::{FileError, FileStamp, Limits, ReadError, TailedFiles, is_group, is_recording, members};

pub struct Ranks {
    /// The one that failed first comes first. The rest are in the order of their ranks.
    pub rows: Vec<RankRow>,
    pub skipped: Vec<(PathBuf, SkipReason)>,
    pub anomalies: Vec<RankAnomaly>,
    /// All that were read, so that one which has not changed need not be read again.
    read: Vec<RankFile>,
}

/// For a job that is read again and again while it runs.
#[derive(Clone, Copy)]
pub struct EarlierRead<'a> {
    pub tails: &'a TailedFiles,
    pub earlier: Option<&'a Ranks>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SkipReason {
    NoRecording,
    Unreadable(String),
    EarlierRun,
    UnknownRun,
    SameProcess,
    Blank,
}

#[derive(Clone)]
struct RankFile {
    path: PathBuf,
    /// Whether it was not itself named.
    is_found: bool,
    stamp: Option<FileStamp>,
    /// Never empty.
    rows: Vec<RankRow>,
}

impl Ranks {
    pub fn files(&self) -> usize {
        self.rows.iter().map(|row| &row.file).collect::<BTreeSet<_>>().len()
    }

    /// The row to look into: the first to fail, or else the fullest.
    pub fn lead(&self) -> Option<&RankRow> {
        let fullest = || self.rows.iter().rev().max_by_key(|row| row.peak_requested);
        self.rows.first().filter(|row| row.ooms > 0).or_else(fullest)
    }
}

/// `paths` are files and groups of them. A file that is named and cannot be read is an error, and one that is only found
/// is skipped.
pub fn ranks(
    paths: &[PathBuf],
    following: Option<EarlierRead>,
    limits: Limits,
    progress: &Progress,
) -> Result<Ranks, FileError> {
    let _span = tracing::info_span!("ranks").entered();
    let mut skipped = Vec::new();
    let candidates = candidates(paths, &mut skipped)?;
    progress.begin("Reading", candidates.len() as u64);
    let earlier = following.and_then(|following| following.earlier).map_or(&[][..], |ranks| &ranks.read);
    let read = |(path, is_found): (PathBuf, bool)| {
        let stamp = FileStamp::of(&path);
        let cancelled = progress.advance(1).map_err(|cancelled| problem(&path, cancelled));
        let rows =
            cancelled.and_then(|()| match earlier.iter().find(|file| file.path == path && file.stamp == stamp) {
                Some(unchanged) => Ok(unchanged.rows.clone()),
                None => rows_of(&path, following.map(|following| following.tails), limits),
            });
        (RankFile { path, is_found, stamp, rows: Vec::new() }, rows)
    };
    let mut files = Vec::new();
    for (file, rows) in candidates.into_par_iter().map(read).collect::<Vec<_>>() {
        match rows {
            Ok(rows) if rows.is_empty() => skipped.push((file.path, SkipReason::Blank)),
            Ok(rows) => files.push(RankFile { rows, ..file }),
            Err(problem) if file.is_found => skipped.push((file.path, SkipReason::Unreadable(problem.fault.message))),
            Err(problem) => return Err(problem),
        }
    }
    let mut rows: Vec<RankRow> = latest::choose(&files, &mut skipped).into_iter().flat_map(|file| file.rows).collect();
    rows.sort_by(|a, b| (a.process.rank, &a.file, a.gpu).cmp(&(b.process.rank, &b.file, b.gpu)));
    let failed_at = |index: &usize| rows[*index].process.failed_at.unwrap_or(f64::MAX);
    if let Some(first) =
        (0..rows.len()).filter(|&index| rows[index].ooms > 0).min_by(|a, b| failed_at(a).total_cmp(&failed_at(b)))
    {
        rows[..=first].rotate_right(1);
    }
    skipped.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(Ranks { anomalies: anomalies(&rows), rows, skipped, read: files })
}

fn problem(path: &Path, error: impl ToString) -> FileError {
    FileError { file: path.display().to_string(), fault: ReadError::new(error.to_string()) }
}

/// Each with whether it was only found.
fn candidates(paths: &[PathBuf], skipped: &mut Vec<(PathBuf, SkipReason)>) -> Result<Vec<(PathBuf, bool)>, FileError> {
    let mut candidates = Vec::new();
    for path in paths {
        if !is_group(path) {
            candidates.push((path.clone(), false));
            continue;
        }
        for file in members(path).map_err(|error| problem(path, error))? {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            if name.split('.').skip(1).any(|part| part == "previous") {
                skipped.push((file, SkipReason::EarlierRun));
            } else if name.ends_with(".part") || !is_recording(&file) {
                skipped.push((file, SkipReason::NoRecording));
            } else {
                candidates.push((file, true));
            }
        }
    }
    candidates.sort();
    candidates.dedup_by(|a, b| a.0 == b.0);
    Ok(candidates)
}

fn rows_of(path: &Path, tails: Option<&TailedFiles>, limits: Limits) -> Result<Vec<RankRow>, FileError> {
    let gpus = OpenedFile::file(path, tails, limits, &Progress::default())?.gpus;
    if !gpus.first().is_some_and(|gpu| gpu.evidence.is_recorded()) {
        return Err(problem(path, "this is not a recording of a job, and only recordings can be opened together"));
    }
    let used = (0..gpus.len()).filter(|&index| !gpus[index].evidence.is_blank());
    used.map(|index| rank_row(path, &gpus, index).map_err(|error| problem(path, error))).collect()
}
