//! Reading the files of a job, and reading them again while it runs.

use std::path::PathBuf;
use std::sync::Arc;

use super::{WorkError, files};
use crate::analysis::RankRow;
use crate::base::Progress;
use crate::engine::SetupChoices;
use crate::format::{FileStamp, Limits, is_group, members};
use crate::ranks::{EarlierRead, ranks};
use crate::record::log_of;
use crate::report;
use crate::tui::state::{Files, JobFiles, Revision};
use crate::workload::Workload;

pub struct LoadedRun {
    pub files: Files,
    pub revision: Revision,
}

/// `shown` is what is on screen. It stays, unless some rank has run out of memory since.
pub fn gather(
    group: JobFiles,
    shown: Option<(&Files, &SetupChoices)>,
    limits: Limits,
    progress: &Progress,
) -> Result<LoadedRun, WorkError> {
    let paths = match &group {
        JobFiles::Paths(paths) => paths.clone(),
        JobFiles::Own(job) => job.live_files(),
    };
    let tails = shown.map(|(files, _)| files.tails.clone()).unwrap_or_default();
    let earlier = shown.and_then(|(files, _)| files.ranks.as_deref());
    let found = Arc::new(ranks(&paths, Some(EarlierRead { tails: &tails, earlier }), limits, progress)?);
    let around = Files { group: Some(group), ranks: Some(found.clone()), tails, ..Files::default() };
    let kept = shown.filter(|(files, _)| around.ooms() <= files.ooms()).and_then(|(files, choices)| {
        let own = found.rows.iter().filter(|row| Some(&row.file) == files.source.as_ref());
        own.filter(|row| choices.gpu.is_none_or(|gpu| gpu == row.gpu)).max_by_key(|row| row.peak_requested)
    });
    match (kept.or(found.lead()), around.own_job()) {
        (Some(row), _) => enter(&around, row, limits, progress),
        (None, Some(job)) => {
            let files = Files { gpus: vec![Arc::new(Workload::awaited())], log: files::tail(&job.log()), ..around };
            Ok(LoadedRun { revision: files::run(&files, &SetupChoices::default(), progress)?, files })
        }
        (None, None) => Err(report::no_recording(&found, &paths[0]).into()),
    }
}

pub fn enter(around: &Files, row: &RankRow, limits: Limits, progress: &Progress) -> Result<LoadedRun, WorkError> {
    let own = files::follow(row.file.clone(), around.tails.clone(), limits, progress)?;
    let files = Files { group: around.group.clone(), ranks: around.ranks.clone(), ..own };
    Ok(LoadedRun { revision: files::run(&files, &row.choices, progress)?, files })
}

/// `None` if nothing has been written since the last time.
pub fn refresh(
    old: &Files,
    choices: &SetupChoices,
    limits: Limits,
    progress: &Progress,
) -> Result<Option<LoadedRun>, WorkError> {
    let stamps: Vec<_> = watched(old).iter().map(|path| FileStamp::of(path)).collect();
    if stamps == old.stamps {
        return Ok(None);
    }
    let mut loaded = if let Some(group) = old.group.clone() {
        gather(group, Some((old, choices)), limits, progress)?
    } else {
        let files = files::follow(old.source.clone().unwrap_or_default(), old.tails.clone(), limits, progress)?;
        let choices = if files.ooms() > old.ooms() { &SetupChoices { gpu: None, ..choices.clone() } } else { choices };
        LoadedRun { revision: files::run(&files, choices, progress)?, files }
    };
    loaded.files.stamps = stamps;
    Ok(Some(loaded))
}

fn watched(files: &Files) -> Vec<PathBuf> {
    let mut paths = match &files.group {
        None => Vec::from_iter(files.source.clone()),
        Some(JobFiles::Own(job)) => [job.live_files(), vec![job.log()]].concat(),
        Some(JobFiles::Paths(paths)) => {
            let inside = paths.iter().filter(|path| is_group(path)).flat_map(|group| members(group)).flatten();
            paths.iter().cloned().chain(inside).collect()
        }
    };
    paths.extend(files.source.as_deref().map(log_of));
    paths
}
