//! What a job that is still running is heading for.

use crate::analysis::Growth;
use crate::base::Progress;
use crate::engine::{EngineError, Placer, Setup};
use crate::workload::Workload;

/// A rise in fewer seconds may be the job's start.
const MIN_SECONDS: f64 = 3.0;
const PARTS: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum Forecast {
    /// `seconds_left` is until the peak reaches all that the job can have, if that is known.
    Filling { growth: Growth, bytes_per_second: f64, seconds_left: Option<f64> },
    /// The device cannot give a segment for the largest request, and the largest free block keeps sinking toward it.
    Narrowing { earlier: u64, now: u64, request: u64 },
}

/// The most of each in a quarter of the run.
#[derive(Clone, Copy, Default)]
struct RunQuarter {
    largest_free: u64,
    request: u64,
}

/// All of the card that the allocator can have.
fn ceiling(workload: &Workload) -> Option<u64> {
    let process = workload.evidence.process()?;
    Some(process.total?.saturating_sub(process.outside.unwrap_or(0)).min(process.limit.unwrap_or(u64::MAX)))
}

/// None, unless the workload is of a live file whose job has neither ended nor failed for good.
pub fn forecasts(setup: &Setup, growth: &[Growth], progress: &Progress) -> Result<Vec<Forecast>, EngineError> {
    let workload = &*setup.workload;
    let steps = workload.steps.len();
    let is_running = *setup.first() == Placer::Recorded && workload.is_whole_recording() && !workload.ends_at_oom();
    let Some(live) = workload.evidence.live().filter(|live| is_running && !live.has_ended) else {
        return Ok(Vec::new());
    };
    let mut sim = setup.start(setup.first())?.silent();
    let mut parts = [RunQuarter::default(); PARTS];
    for (index, step) in workload.steps.iter().enumerate() {
        progress.tick(index)?;
        sim.step(&workload.steps);
        let part = &mut parts[index * PARTS / steps];
        part.largest_free = part.largest_free.max(sim.largest_free());
        part.request = part.request.max(step.request().map_or(0, |request| request.size));
    }

    let mut found = Vec::new();
    if let Some(growth) = growth.first()
        && let Some(since) = live.time_at(steps.saturating_sub(growth.steps))
        && live.last_seen - since >= MIN_SECONDS
    {
        let bytes_per_second = growth.bytes as f64 / (live.last_seen - since);
        let seconds_left =
            ceiling(workload).map(|most| most.saturating_sub(sim.peak_requested) as f64 / bytes_per_second);
        found.push(Forecast::Filling { growth: growth.clone(), bytes_per_second, seconds_left });
    }
    let [_, earlier, between, now] = parts;
    let is_sinking = earlier.largest_free > between.largest_free && between.largest_free > now.largest_free;
    let is_full = ceiling(workload).is_some_and(|most| most.saturating_sub(sim.reserved()) < now.request);
    if is_sinking && is_full && now.largest_free / 2 < now.request {
        found.push(Forecast::Narrowing { earlier: earlier.largest_free, now: now.largest_free, request: now.request });
    }
    Ok(found)
}
