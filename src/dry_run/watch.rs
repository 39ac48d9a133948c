//! Waits for a dry run to end, and holds it to its limits of time and of the host's memory.

use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};
use std::{fs, io};

use super::{DryRunOptions, TimeLimit, notes};
use crate::analysis::RunEnding;
use crate::base::{GIB, KIB};
use crate::record::{Descendants, Hook};

const POLL: Duration = Duration::from_millis(50);
const BETWEEN_MEASURES: Duration = Duration::from_millis(250);
const BETWEEN_REPORTS: Duration = Duration::from_secs(10);
/// For a process that is asked to save: to begin, and then to be done.
const PATIENCE_TO_BEGIN: Duration = Duration::from_secs(20);
const PATIENCE_TO_SAVE: Duration = Duration::from_secs(300);

pub enum RunProgress {
    Running {
        elapsed: Duration,
        iterations: u64,
        host_memory: u64,
        is_saving: bool,
    },
    /// The program is about to run a second time.
    OtherGuess,
}

/// The program may still be running when this returns.
pub fn watch(
    child: &mut Child,
    hook: &Hook,
    descendants: &Descendants,
    options: &DryRunOptions,
    tell: &dyn Fn(RunProgress),
) -> io::Result<RunEnding> {
    let began = Instant::now();
    let (mut measured, mut reported, mut last_iteration) = (began, began, began);
    let (mut iterations, mut host_memory) = (0, 0);
    let mut stop: Option<(RunEnding, Instant)> = None;
    loop {
        if let Some(status) = child.try_wait()? {
            let by_itself = if status.success() { RunEnding::Finished } else { RunEnding::Failed(status.to_string()) };
            return Ok(stop.map(|(ending, _)| ending).or(stopped_by_hook(hook)?).unwrap_or(by_itself));
        }
        if measured.elapsed() > BETWEEN_MEASURES {
            measured = Instant::now();
            host_memory = memory_of(&descendants.living(), options.host_memory);
            let count = notes::iterations(hook)?;
            if count > iterations {
                (iterations, last_iteration) = (count, measured);
            }
        }
        if host_memory > options.host_memory {
            return Ok(RunEnding::HostMemoryLimit(options.host_memory));
        }
        let (limit, since) = match options.time_limit {
            TimeLimit::Total(limit) => (limit, began),
            TimeLimit::PerIteration(limit) => (limit, last_iteration),
        };
        if stop.is_none() {
            let timed_out = (since.elapsed() > limit).then_some(RunEnding::TimeLimit(limit.as_secs()));
            if let Some(ending) = stopped_by_hook(hook)?.or(timed_out) {
                fs::write(hook.folder().join("stop"), "")?;
                stop = Some((ending, Instant::now()));
            }
        }
        let is_saving = hook.count("saving")? > hook.count("saved")?;
        if let Some((ending, asked)) = &stop {
            let patience = if is_saving { PATIENCE_TO_SAVE } else { PATIENCE_TO_BEGIN };
            if hook.count("saved")? >= hook.count("started")? || asked.elapsed() > patience {
                return Ok(ending.clone());
            }
        }
        if reported.elapsed() > BETWEEN_REPORTS {
            reported = Instant::now();
            tell(RunProgress::Running { elapsed: began.elapsed(), iterations, host_memory, is_saving });
        }
        std::thread::sleep(POLL);
    }
}

fn stopped_by_hook(hook: &Hook) -> io::Result<Option<RunEnding>> {
    Ok(if hook.count("full")? > 0 {
        Some(RunEnding::EventLimit)
    } else {
        (hook.count("enough")? > 0).then_some(RunEnding::Iterations)
    })
}

/// In bytes, the sum of some lines of a file of `/proc`, which are in KiB.
fn sum_in(path: &str, keys: &[&str]) -> u64 {
    let text = fs::read_to_string(path).unwrap_or_default();
    let lines = text.lines().filter_map(|line| line.split_once(':')).filter(|(key, _)| keys.contains(key));
    lines.filter_map(|(_, value)| value.split_whitespace().next()?.parse::<u64>().ok()).sum::<u64>() * KIB
}

/// Without mapped files, which the kernel can drop. The quick figure counts a forked worker's shared pages again, so past the
/// limit the slow one is taken.
fn memory_of(processes: &[i32], limit: u64) -> u64 {
    let total =
        |file: &str, keys: &[&str]| processes.iter().map(|pid| sum_in(&format!("/proc/{pid}/{file}"), keys)).sum();
    let quick = total("status", &["RssAnon", "RssShmem"]);
    if quick <= limit {
        return quick;
    }
    // An old kernel does not have it.
    Some(total("smaps_rollup", &["Pss_Anon", "Pss_Shmem"])).filter(|&exact| exact > 0).unwrap_or(quick)
}

/// Three quarters of what the machine has available, or of what a scheduler or a container allows.
pub fn default_host_memory() -> u64 {
    let available = Some(sum_in("/proc/meminfo", &["MemAvailable"])).filter(|&bytes| bytes > 0);
    let own_groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let allowed = cgroup_limit(&own_groups, Path::new("/sys/fs/cgroup"));
    available.into_iter().chain(allowed).min().map_or(8 * GIB, |bytes| bytes / 4 * 3)
}

/// The least of the groups that a process is in, and of those above them. Slurm sets it on the job, and runs a step below that.
fn cgroup_limit(own_groups: &str, root: &Path) -> Option<u64> {
    let mut limits = Vec::new();
    for line in own_groups.lines() {
        let (mount, group, file) = match *line.splitn(3, ':').collect::<Vec<_>>() {
            [_, "", group] => (root.to_owned(), group, "memory.max"),
            [_, "memory", group] => (root.join("memory"), group, "memory.limit_in_bytes"),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let limit = fs::read_to_string(mount.join(group).join(file)).unwrap_or_default();
            limits.extend(limit.trim().parse::<u64>());
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_of_a_group_above_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in
            [("job/memory.max", "4096\n"), ("job/step/memory.max", "max\n"), ("memory/memory.limit_in_bytes", "99\n")]
        {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        let limits =
            ["0::/job/step", "4:memory:/docker/abc\n1:cpu:/", "0::/"].map(|own| cgroup_limit(own, root.path()));
        assert_eq!(limits, [Some(4096), Some(99), None]);
    }
}
