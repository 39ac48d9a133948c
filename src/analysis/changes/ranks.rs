//! The ranks of one job side by side: a row for each rank and GPU, and what is odd among them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::analysis::{growth, moment_at};
use crate::base::MIB;
use crate::engine::{EngineError, Setup, SetupChoices};
use crate::job::{ByRole, Job};
use crate::workload::{ProcessInfo, SourceLine, Workload};

const SPARK_POINTS: usize = 16;
/// A rank is far above the others if it has a fifth more, and at least this.
const MIN_EXCESS: u64 = 16 * MIB;

/// One process on one GPU. It keeps nothing of the trace, so that many fit in memory.
#[derive(Clone)]
pub struct RankRow {
    pub file: PathBuf,
    pub gpu: u32,
    /// What picks it out of its file.
    pub choices: SetupChoices,
    pub process: ProcessInfo,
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
    pub is_live: bool,
    /// At the peak.
    sites: Vec<(SourceLine, u64)>,
}

/// Each names its row.
pub enum RankAnomaly {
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

pub fn rank_row(path: &Path, gpus: &[Arc<Workload>], index: usize) -> Result<RankRow, EngineError> {
    let choices = SetupChoices::default().picking(gpus, index);
    let setup = Setup::new(gpus, &choices)?;
    let workload = &*setup.workload;
    let steps = workload.steps.len();
    let mut sim = setup.start(setup.first())?.silent();
    let mut spark = vec![if steps == 0 { sim.peak_requested } else { 0 }; SPARK_POINTS.min(steps.max(1))];
    let points = spark.len();
    let mut peak_position = 0;
    for step in 0..steps {
        let peak = sim.peak_requested;
        sim.step(&workload.steps);
        if sim.peak_requested > peak {
            peak_position = sim.position;
        }
        let point = &mut spark[step * points / steps];
        *point = sim.heap().requested_bytes().max(*point);
    }
    let job = Job::of(workload);
    let breakdown = moment_at(&setup, &job, peak_position, None)?.breakdown;
    let line = |line| workload.stacks.line(line).clone();
    let live = workload.evidence.live();
    Ok(RankRow {
        file: path.into(),
        gpu: workload.evidence.gpu(),
        choices,
        process: ProcessInfo { census: None, ..workload.evidence.process().cloned().unwrap_or_default() },
        peak_requested: sim.peak_requested,
        peak_reserved: sim.ctx.device.peak_reserved(),
        by_role: breakdown.by_role,
        spark,
        ooms: workload.oom_count(),
        failed_request: workload.last_oom().and_then(|oom| workload.steps[oom].request()).map(|request| request.size),
        growing: growth(workload, &job).first().map(|growth| line(growth.line)),
        running_at: live.and_then(|live| live.running_at()),
        is_live: live.is_some(),
        sites: breakdown
            .sites(None, &workload.stacks)
            .iter()
            .filter_map(|site| Some((line(site.line?), site.bytes)))
            .collect(),
    })
}

pub fn anomalies(rows: &[RankRow]) -> Vec<RankAnomaly> {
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

    let mut anomalies = Vec::new();
    if let [others @ .., next, top] = &main[..] {
        let usual = &rows[*main.get(others.len().div_ceil(2)).unwrap_or(next)];
        let lead = rows[*top].peak_requested - rows[*next].peak_requested;
        if lead >= MIN_EXCESS.max(usual.peak_requested / 5) {
            let elsewhere =
                |line: &SourceLine| usual.sites.iter().find(|(own, _)| own == line).map_or(0, |(_, bytes)| *bytes);
            let excess =
                rows[*top].sites.iter().map(|(line, bytes)| (line.clone(), bytes.saturating_sub(elsewhere(line))));
            let mut lines: Vec<_> = excess.filter(|&(_, bytes)| bytes >= lead / 10).collect();
            lines.sort_by_key(|&(_, bytes)| Reverse(bytes));
            lines.truncate(3);
            anomalies.push(RankAnomaly::FarAbove { row: *top, usual: usual.peak_requested, lines });
        }
    }
    for (index, row) in rows.iter().enumerate().filter(|(index, row)| !main.contains(index) && row.peak_reserved > 0) {
        let is_owner = |&other: &usize| rows[other].gpu == row.gpu && rows[other].process.rank != row.process.rank;
        if row.process.rank.is_some() && main.iter().any(is_owner) {
            anomalies.push(RankAnomaly::OnAnothersGpu { row: index });
        }
    }
    anomalies
}
