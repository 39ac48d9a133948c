//! A workload on several allocators, which step together.

use std::sync::Arc;

use rayon::prelude::*;

use super::{EngineError, Lane, Setup, StepFlags, UsageSample};
use crate::base::Progress;
use crate::workload::Workload;

#[derive(Clone)]
pub struct Run {
    pub setup: Setup,
    /// One for each of the setup's placers.
    pub lanes: Vec<Lane>,
    /// Found once, so that a frame need not look back over a million steps.
    leads: Arc<[LeanestSince]>,
}

impl Run {
    fn new(lanes: Vec<Lane>, setup: Setup) -> Self {
        Self { leads: leads(&lanes, setup.workload.steps.len()).into(), lanes, setup }
    }

    pub fn build(setup: Setup, progress: &Progress) -> Result<Self, EngineError> {
        progress.begin("Running", (setup.workload.steps.len() * setup.placers.len()) as u64);
        let lanes =
            setup.placers.par_iter().enumerate().map(|(lane, placer)| Lane::build(&setup.only(lane), placer, progress));
        Ok(Self::new(lanes.collect::<Result<_, _>>()?, setup))
    }

    /// The run of a workload that has the same steps as this one up to the position, and others after it. It stands at its end.
    pub fn fork(&self, workload: Arc<Workload>, progress: &Progress) -> Result<Self, EngineError> {
        // A plan is committed at a trace's last event, so what a step does can depend on the one after it.
        let kept = self.position().saturating_sub(usize::from(workload.evidence.is_recorded()));
        progress.begin("Running", ((workload.steps.len() - kept) * self.lanes.len()) as u64);
        let setup = Setup { workload, ..self.setup.clone() };
        let lanes = self.lanes.par_iter().map(|lane| lane.fork(&setup, kept, progress));
        let mut run = Self::new(lanes.collect::<Result<_, _>>()?, setup);
        run.seek(usize::MAX);
        Ok(run)
    }

    pub fn workload(&self) -> &Workload {
        &self.setup.workload
    }

    /// How many steps have been taken.
    pub fn position(&self) -> usize {
        self.lanes[0].sim.position
    }

    pub fn steps(&self) -> usize {
        self.workload().steps.len()
    }

    /// The lane of the program that halts first, and the position after that step.
    pub fn first_stop(&self) -> Option<(usize, usize)> {
        let stops = self.lanes.iter().enumerate().filter_map(|(index, lane)| Some((index, lane.end.stop()?.step + 1)));
        stops.min_by_key(|&(_, position)| position)
    }

    /// The last position that it can reach.
    pub fn end(&self) -> usize {
        self.first_stop().map_or(self.steps(), |(_, position)| position)
    }

    pub fn seek(&mut self, position: usize) {
        let position = position.min(self.end());
        let is_quick = (self.position()..=self.position() + 1).contains(&position);
        let (first, others) = self.lanes.split_first_mut().expect("a run has a lane");
        // These threads are its own, since rayon's may all be at slow work, for which the screen must not wait.
        std::thread::scope(|scope| {
            for lane in others {
                if is_quick {
                    lane.seek(position);
                } else {
                    scope.spawn(move || lane.seek(position));
                }
            }
            first.seek(position);
        });
    }

    /// The nearest position after or before this one that passes a test.
    pub fn find(&self, forward: bool, test: impl Fn(usize) -> bool) -> Option<usize> {
        if forward {
            (self.position() + 1..=self.end()).find(|&at| test(at))
        } else {
            (1..self.position()).rfind(|&at| test(at))
        }
    }

    /// Whether at this position one lane grew or failed, and another did not.
    pub fn differs_at(&self, position: usize) -> bool {
        let are_pools = self.lanes.iter().all(|lane| lane.sim.has_pool());
        let growth = if are_pools { StepFlags::RISE } else { StepFlags::RESERVE };
        let key = |lane: &Lane| {
            [growth, StepFlags::OOM, StepFlags::REJECTED].map(|flag| lane.history.flags(position).has(flag))
        };
        self.lanes.iter().any(|lane| key(lane) != key(&self.lanes[0]))
    }

    /// The first position with the most bytes in use.
    pub fn peak(&self, lane: usize) -> usize {
        self.first_with_most(lane, |sample| sample.used)
    }

    pub fn peak_reserved(&self, lane: usize) -> usize {
        self.first_with_most(lane, |sample| sample.reserved)
    }

    fn first_with_most(&self, lane: usize, figure: fn(&UsageSample) -> f32) -> usize {
        let history = &self.lanes[lane].history;
        let most = figure(&history.summary(0..self.steps() + 1).most);
        history.samples().iter().position(|sample| figure(sample) == most).unwrap_or(0)
    }

    /// The lane that alone reserves least now. One that does so by failing is no winner.
    pub fn leanest(&self) -> Option<Leanest<'_>> {
        let now = self.position();
        let lead = self.leads[..self.leads.partition_point(|lead| lead.since <= now)].last()?;
        let lane = &self.lanes[lead.lane?];
        let has_failed = lane.history.summary(0..now + 1).flags.has(StepFlags::OOM);
        (!has_failed).then_some(Leanest { lane, since: lead.since })
    }
}

/// The lane that alone reserves least, if one does, from a position until the next lead's.
struct LeanestSince {
    since: usize,
    lane: Option<usize>,
}

fn leads(lanes: &[Lane], steps: usize) -> Vec<LeanestSince> {
    let mut leads: Vec<LeanestSince> = Vec::new();
    if lanes.len() == 1 {
        return leads;
    }
    for position in 0..=steps {
        let mut least = f32::INFINITY;
        let mut leader = None;
        for (index, lane) in lanes.iter().enumerate() {
            let need = lane.history.need(position);
            if need <= least {
                leader = (need < least).then_some(index);
                least = need;
            }
        }
        if leads.last().is_none_or(|lead| lead.lane != leader) {
            leads.push(LeanestSince { since: position, lane: leader });
        }
    }
    leads
}

pub struct Leanest<'a> {
    pub lane: &'a Lane,
    /// The position since which it has reserved least.
    pub since: usize,
}
