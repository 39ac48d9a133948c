//! The processes of one job, from a file each: a row for each rank and GPU, and what is odd among them.

mod latest;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::{growth, moment_at};
use crate::base::{MIB, Progress};
use crate::engine::{Choices, Error, Opened, Setup};
use crate::format::{Fault, Limits, Problem, Stamp, Tails, is_group, is_recording, members};
use crate::job::{ByRole, Job};
use crate::workload::{Process, SourceLine, Workload};

const SPARK_POINTS: usize = 16;
/// A rank is far above the others if it has a fifth more, and at least this.
const LEAST_EXCESS: u64 = 16 * MIB;

pub struct Ranks {
    /// The one that failed first comes first. The rest are in the order of their ranks.
    pub rows: Vec<RankRow>,
    pub skipped: Vec<(PathBuf, Skipped)>,
    pub oddities: Vec<Oddity>,
    /// All that were read, so that one which has not changed need not be read again.
    read: Vec<File>,
}

/// For a job that is read again and again while it runs.
#[derive(Clone, Copy)]
pub struct Following<'a> {
    pub tails: &'a Tails,
    pub earlier: Option<&'a Ranks>,
}

/// One process on one GPU. It keeps nothing of the trace, so that many fit in memory.
#[derive(Clone)]
pub struct RankRow {
    pub file: PathBuf,
    pub gpu: u32,
    /// What picks it out of its file.
    pub choices: Choices,
    pub process: Process,
    pub peak_requested: u64,
    pub peak_reserved: u64,
    pub by_role: ByRole,
    /// The most that is live in each part of the run.
    pub spark: Vec<u64>,
    pub ooms: usize,
    pub failed_request: Option<u64>,
    pub growing: Option<SourceLine>,
    /// For a live file that has not ended, when it last had news.
    pub running_at: Option<f64>,
    is_live: bool,
    /// At the peak.
    sites: Vec<(SourceLine, u64)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Skipped {
    NoRecording,
    Unreadable(String),
    EarlierRun,
    UnknownRun,
    SameProcess,
    Blank,
}

/// Each names its row.
pub enum Oddity {
    /// `usual` is the median of the other processes, and `lines` are where most of the excess is.
    FarAbove {
        row: usize,
        usual: u64,
        lines: Vec<(SourceLine, u64)>,
    },
    OnAnothersGpu {
        row: usize,
    },
}

#[derive(Clone)]
struct File {
    path: PathBuf,
    /// Whether it was not itself named.
    is_found: bool,
    stamp: Option<Stamp>,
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
    following: Option<Following>,
    limits: Limits,
    progress: &Progress,
) -> Result<Ranks, Problem> {
    let _span = tracing::info_span!("ranks").entered();
    let mut skipped = Vec::new();
    let candidates = candidates(paths, &mut skipped)?;
    progress.begin("Reading", candidates.len() as u64);
    let earlier = following.and_then(|following| following.earlier).map_or(&[][..], |ranks| &ranks.read);
    let read = |(path, is_found): (PathBuf, bool)| {
        let stamp = Stamp::of(&path);
        let cancelled = progress.advance(1).map_err(|cancelled| problem(&path, cancelled));
        let rows =
            cancelled.and_then(|()| match earlier.iter().find(|file| file.path == path && file.stamp == stamp) {
                Some(unchanged) => Ok(unchanged.rows.clone()),
                None => rows_of(&path, following.map(|following| following.tails), limits),
            });
        (File { path, is_found, stamp, rows: Vec::new() }, rows)
    };
    let mut files = Vec::new();
    for (file, rows) in candidates.into_par_iter().map(read).collect::<Vec<_>>() {
        match rows {
            Ok(rows) if rows.is_empty() => skipped.push((file.path, Skipped::Blank)),
            Ok(rows) => files.push(File { rows, ..file }),
            Err(problem) if file.is_found => skipped.push((file.path, Skipped::Unreadable(problem.fault.message))),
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
    Ok(Ranks { oddities: oddities(&rows), rows, skipped, read: files })
}

fn problem(path: &Path, error: impl ToString) -> Problem {
    Problem { file: path.display().to_string(), fault: Fault::new(error.to_string()) }
}

/// Each with whether it was only found.
fn candidates(paths: &[PathBuf], skipped: &mut Vec<(PathBuf, Skipped)>) -> Result<Vec<(PathBuf, bool)>, Problem> {
    let mut candidates = Vec::new();
    for path in paths {
        if !is_group(path) {
            candidates.push((path.clone(), false));
            continue;
        }
        for file in members(path).map_err(|error| problem(path, error))? {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            if name.split('.').skip(1).any(|part| part == "previous") {
                skipped.push((file, Skipped::EarlierRun));
            } else if name.ends_with(".part") || !is_recording(&file) {
                skipped.push((file, Skipped::NoRecording));
            } else {
                candidates.push((file, true));
            }
        }
    }
    candidates.sort();
    candidates.dedup_by(|a, b| a.0 == b.0);
    Ok(candidates)
}

fn rows_of(path: &Path, tails: Option<&Tails>, limits: Limits) -> Result<Vec<RankRow>, Problem> {
    let gpus = Opened::file(path, tails, limits, &Progress::default())?.gpus;
    if !gpus.first().is_some_and(|gpu| gpu.evidence.is_recorded()) {
        return Err(problem(path, "this is not a recording of a job, and only recordings can be opened together"));
    }
    let used = (0..gpus.len()).filter(|&index| !gpus[index].evidence.is_blank());
    used.map(|index| row(path, &gpus, index).map_err(|error| problem(path, error))).collect()
}

fn row(path: &Path, gpus: &[Arc<Workload>], index: usize) -> Result<RankRow, Error> {
    let choices = Choices::default().picking(gpus, index);
    let setup = Setup::new(gpus, &choices)?;
    let workload = &*setup.workload;
    let steps = workload.steps.len();
    let mut machine = setup.start(setup.first())?.silent();
    let mut spark = vec![if steps == 0 { machine.peak_requested } else { 0 }; SPARK_POINTS.min(steps.max(1))];
    let points = spark.len();
    let mut peak_position = 0;
    for step in 0..steps {
        let peak = machine.peak_requested;
        machine.step(&workload.steps);
        if machine.peak_requested > peak {
            peak_position = machine.position;
        }
        let point = &mut spark[step * points / steps];
        *point = machine.heap().requested_bytes().max(*point);
    }
    let job = Job::of(workload);
    let makeup = moment_at(&setup, &job, peak_position)?.makeup;
    let line = |line| workload.stacks.line(line).clone();
    let live = workload.evidence.live();
    Ok(RankRow {
        file: path.into(),
        gpu: workload.evidence.gpu(),
        choices,
        process: Process { census: None, ..workload.evidence.process().cloned().unwrap_or_default() },
        peak_requested: machine.peak_requested,
        peak_reserved: machine.host.device.peak_reserved(),
        by_role: makeup.by_role,
        spark,
        ooms: workload.oom_count(),
        failed_request: workload.last_oom().and_then(|oom| workload.steps[oom].request()).map(|request| request.size),
        growing: growth(workload, &job).first().map(|growth| line(growth.line)),
        running_at: live.and_then(|live| live.running_at()),
        is_live: live.is_some(),
        sites: makeup
            .sites(None, &workload.stacks)
            .iter()
            .filter_map(|site| Some((line(site.line?), site.bytes)))
            .collect(),
    })
}

fn oddities(rows: &[RankRow]) -> Vec<Oddity> {
    // A process's own GPU is the one on which it has most.
    let mut own: BTreeMap<&Path, usize> = BTreeMap::new();
    for (index, row) in rows.iter().enumerate() {
        let best = own.entry(&row.file).or_insert(index);
        if row.peak_requested > rows[*best].peak_requested {
            *best = index;
        }
    }
    let mut main: Vec<usize> = own.into_values().collect();
    main.sort_by_key(|&index| rows[index].peak_requested);

    let mut oddities = Vec::new();
    if let [others @ .., next, top] = &main[..] {
        let usual = &rows[*main.get(others.len().div_ceil(2)).unwrap_or(next)];
        let lead = rows[*top].peak_requested - rows[*next].peak_requested;
        if lead >= LEAST_EXCESS.max(usual.peak_requested / 5) {
            let elsewhere =
                |line: &SourceLine| usual.sites.iter().find(|(own, _)| own == line).map_or(0, |(_, bytes)| *bytes);
            let excess =
                rows[*top].sites.iter().map(|(line, bytes)| (line.clone(), bytes.saturating_sub(elsewhere(line))));
            let mut lines: Vec<_> = excess.filter(|&(_, bytes)| bytes >= lead / 10).collect();
            lines.sort_by_key(|&(_, bytes)| Reverse(bytes));
            lines.truncate(3);
            oddities.push(Oddity::FarAbove { row: *top, usual: usual.peak_requested, lines });
        }
    }
    for (index, row) in rows.iter().enumerate().filter(|(index, row)| !main.contains(index) && row.peak_reserved > 0) {
        let is_owner = |&other: &usize| rows[other].gpu == row.gpu && rows[other].process.rank != row.process.rank;
        if row.process.rank.is_some() && main.iter().any(is_owner) {
            oddities.push(Oddity::OnAnothersGpu { row: index });
        }
    }
    oddities
}
