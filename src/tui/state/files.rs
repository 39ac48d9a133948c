//! The file behind a session: where it came from, and where it may be saved.

use std::path::PathBuf;
use std::sync::Arc;

use crate::format::{FileStamp, TailedFiles};
use crate::ranks::Ranks;
use crate::record::DetachedJob;
use crate::workload::{MessageLog, Workload};

#[derive(Clone, Default)]
pub struct Files {
    /// The path or the built-in name that it was opened by. The sandbox has none.
    pub source: Option<PathBuf>,
    /// Whether it came from a disk or a pipe, so that it may be slow or impossible to open again.
    pub is_external: bool,
    /// The source as it was when last looked at.
    pub seen: Option<FileStamp>,
    pub saves_to: Option<SaveTarget>,
    /// A workload for each GPU.
    pub gpus: Vec<Arc<Workload>>,
    /// If there is no workload, these are all that there is to show.
    pub messages: Option<MessageLog>,
    /// What the source is one of, and a row for each rank and GPU of that.
    pub group: Option<JobFiles>,
    pub ranks: Option<Arc<Ranks>>,
    /// The last lines of a live job's output.
    pub log: Option<Vec<String>>,
    /// Of all that a running job may write to, as they were before it was last read again.
    pub stamps: Vec<Option<FileStamp>>,
    /// What has been read of its live files.
    pub tails: Arc<TailedFiles>,
}

/// The files of one job.
#[derive(Clone)]
pub enum JobFiles {
    Paths(Vec<PathBuf>),
    /// Those of the job that we started, as they appear.
    Own(DetachedJob),
}

impl Files {
    /// The ranks, if there are several to choose from.
    pub fn several_ranks(&self) -> Option<&Ranks> {
        self.ranks.as_deref().filter(|ranks| ranks.rows.len() > 1)
    }

    pub fn own_job(&self) -> Option<&DetachedJob> {
        if let Some(JobFiles::Own(job)) = &self.group { Some(job) } else { None }
    }

    /// Whether there may be more to read later.
    pub fn may_grow(&self) -> bool {
        let is_running = |workload: &Arc<Workload>| workload.evidence.is_running();
        let has_running_rank = self.ranks.iter().flat_map(|ranks| &ranks.rows).any(|row| row.running_at.is_some());
        let is_on_disk = self.source.as_ref().is_some_and(|path| path.as_os_str() != "-");
        self.own_job().is_some() || has_running_rank || is_on_disk && self.gpus.iter().any(is_running)
    }

    pub fn ooms(&self) -> usize {
        match &self.ranks {
            Some(ranks) => ranks.rows.iter().map(|row| row.ooms).sum(),
            None => self.gpus.iter().map(|workload| workload.oom_count()).sum(),
        }
    }
}

/// Where a bare `:save` writes, and that file as it was when it last held the run.
#[derive(Clone)]
pub struct SaveTarget {
    pub path: PathBuf,
    pub stamp: Option<FileStamp>,
}
