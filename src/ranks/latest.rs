//! Which of a folder's files are the latest run's. It goes by what they say, since a copy changes their times.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{RankFile, SkipReason};
use crate::workload::ProcessInfo;

/// A snapshot says more than a live file, so it is preferred unless the job went on this many seconds longer.
const SNAPSHOT_BONUS: f64 = 15.0;
/// If a file has no time but its run's start, it is of a run that began within this many seconds of that.
const START_TOGETHER: f64 = 120.0;

impl RankFile {
    fn process(&self) -> &ProcessInfo {
        &self.rows[0].process
    }

    /// When its `record` started, in seconds since 1970.
    fn began(&self) -> Option<f64> {
        self.process().run.map(|milliseconds| milliseconds as f64 / 1000.0)
    }

    /// The last time that it has.
    fn last_seen(&self) -> Option<f64> {
        self.process().seen_at.or(self.process().failed_at)
    }
}

/// One file for each process. Of those that were only found, only the latest run's.
pub fn choose(files: &[RankFile], skipped: &mut Vec<(PathBuf, SkipReason)>) -> Vec<RankFile> {
    let found: Vec<&RankFile> = files.iter().filter(|file| file.is_found).collect();
    let latest = found.iter().filter_map(|file| file.began()).reduce(f64::max);
    let mut chosen = Vec::new();
    for file in files {
        match (latest.filter(|_| file.is_found), file.began()) {
            (Some(_), None) => skipped.push((file.path.clone(), SkipReason::UnknownRun)),
            (Some(latest), Some(began)) if is_over(began, latest, &found) => {
                skipped.push((file.path.clone(), SkipReason::EarlierRun));
            }
            _ => chosen.push(file.clone()),
        }
    }

    let has_oom = |file: &RankFile| file.rows.iter().any(|row| row.ooms > 0);
    let reach = |file: &RankFile| match file.last_seen() {
        time if file.rows[0].is_live => time.unwrap_or(0.0),
        time => time.map_or(f64::MAX, |time| time + SNAPSHOT_BONUS),
    };
    chosen.sort_by(|a, b| has_oom(b).cmp(&has_oom(a)).then(reach(b).total_cmp(&reach(a))));
    let mut taken = BTreeSet::new();
    chosen.retain(|file| {
        let &ProcessInfo { run: Some(run), pid: Some(pid), rank, .. } = file.process() else { return true };
        let is_first = taken.insert((run, pid, rank));
        if !is_first {
            skipped.push((file.path.clone(), SkipReason::SameProcess));
        }
        is_first
    });
    chosen
}

/// Whether the `record` that `began` then is of an earlier run than the `latest`. On several machines each has a `record`
/// of its own, so one that was still going at that time is of the same run, unless later ones have all its ranks.
fn is_over(began: f64, latest: f64, files: &[&RankFile]) -> bool {
    let own = || files.iter().filter(|file| file.began() == Some(began));
    let later: BTreeSet<Option<u64>> =
        files.iter().filter(|file| file.began() > Some(began)).map(|file| file.process().rank).collect();
    let is_replaced = own().all(|file| later.contains(&file.process().rank));
    let last_seen = own().filter_map(|file| file.last_seen()).reduce(f64::max);
    began < latest && (is_replaced || last_seen.unwrap_or(began + START_TOGETHER) < latest)
}
