//! A few numbers for every position of a run, for the timeline and for jumps.

use std::ops::Range;

use super::Simulator;
use crate::alloc::Event;
use crate::workload::Status;

/// How many positions one entry of the coarse level stands for.
const CHUNK: usize = 256;

/// What a step did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StepFlags(u8);

impl StepFlags {
    pub const OOM: Self = Self(1);
    pub const REJECTED: Self = Self(2);
    pub const SPLIT: Self = Self(4);
    pub const MERGE: Self = Self(8);
    pub const RESERVE: Self = Self(16);
    pub const RELEASE: Self = Self(32);
    pub const HAZARD: Self = Self(64);
    /// A pool's high-water mark rose, which for it is what a new segment is for others.
    pub const RISE: Self = Self(128);

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub fn of(sim: &Simulator) -> Self {
        let status = match sim.status() {
            Status::Ok if sim.effect.as_ref().is_some_and(|effect| !effect.hazards.is_empty()) => Self::HAZARD,
            Status::Ok => Self(0),
            Status::Oom => Self::OOM,
            // Only the step at which a program halted is of interest.
            Status::Rejected if sim.ctx.halt.is_some() && sim.halt().is_none() => Self(0),
            Status::Rejected => Self::REJECTED,
        };
        sim.ctx.events.iter().fold(status, |flags, event| match event {
            Event::Split { .. } => flags.with(Self::SPLIT),
            Event::Merge { .. } => flags.with(Self::MERGE),
            Event::TakeBack { block, gap } if block != gap => flags.with(Self::MERGE),
            Event::Reserve { .. } | Event::Map { .. } => flags.with(Self::RESERVE),
            Event::Release { .. } | Event::Unmap { .. } => flags.with(Self::RELEASE),
            _ => flags,
        })
    }
}

/// Bytes, to seven digits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UsageSample {
    pub reserved: f32,
    pub used: f32,
    pub largest_free: f32,
}

impl UsageSample {
    fn max(self, other: Self) -> Self {
        Self {
            reserved: self.reserved.max(other.reserved),
            used: self.used.max(other.used),
            largest_free: self.largest_free.max(other.largest_free),
        }
    }
}

/// Of a stretch of positions: the greatest of each number, and all the flags.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UsageSummary {
    pub most: UsageSample,
    pub flags: StepFlags,
}

impl UsageSummary {
    fn with(self, other: Self) -> Self {
        Self { most: self.most.max(other.most), flags: self.flags.with(other.flags) }
    }
}

/// Entry `n` is the state after `n` steps.
#[derive(Clone, Default)]
pub struct UsageHistory {
    samples: Vec<UsageSample>,
    flags: Vec<StepFlags>,
    /// Of a plan or a pool. Empty for any other allocator.
    high_water: Vec<f32>,
    plans: bool,
    /// Each commit that held its old buffer beside its new one: its position, and the two together.
    spikes: Vec<(usize, f32)>,
    /// The summary of each whole chunk, so that a frame need not read a million samples.
    coarse: Vec<UsageSummary>,
}

impl UsageHistory {
    pub(super) fn reserve(&mut self, more: usize) {
        self.samples.reserve_exact(more);
        self.flags.reserve_exact(more);
    }

    #[inline]
    pub(super) fn push(&mut self, sim: &Simulator) {
        self.samples.push(UsageSample {
            reserved: sim.reserved() as f32,
            used: sim.heap().busy_bytes() as f32,
            largest_free: sim.largest_free() as f32,
        });
        self.flags.push(StepFlags::of(sim));
        if let Some(high_water) = sim.high_water() {
            self.note_high_water(high_water, sim);
        }
        let end = self.samples.len();
        if end.is_multiple_of(CHUNK) {
            self.coarse.push(self.read_each(end - CHUNK..end));
        }
    }

    fn note_high_water(&mut self, high_water: u64, sim: &Simulator) {
        if sim.has_pool() && self.high_water.last().is_some_and(|&last| last < high_water as f32) {
            self.flags[sim.position] = self.flags[sim.position].with(StepFlags::RISE);
        }
        self.high_water.push(high_water as f32);
        self.plans = sim.properties().plans;
        for event in &sim.ctx.events {
            if let Event::Copy { size } = event {
                self.spikes.push((sim.position, (sim.reserved() + size) as f32));
            }
        }
    }

    /// A copy of the first `count` entries.
    pub(super) fn prefix(&self, count: usize) -> Self {
        Self {
            samples: self.samples[..count].into(),
            flags: self.flags[..count].into(),
            high_water: self.high_water.iter().take(count).copied().collect(),
            plans: self.plans,
            spikes: self.spikes.iter().copied().take_while(|&(position, _)| position < count).collect(),
            coarse: self.coarse[..count / CHUNK].into(),
        }
    }

    pub fn flags(&self, position: usize) -> StepFlags {
        self.flags[position]
    }

    /// What is reserved, or what a plan will reserve once it is committed.
    pub fn need(&self, position: usize) -> f32 {
        self.samples[position].reserved.max(self.high_water(position).filter(|_| self.plans).unwrap_or(0.0))
    }

    pub fn high_water(&self, position: usize) -> Option<f32> {
        self.high_water.get(position).copied()
    }

    /// The most that was held in the middle of any of these steps, if that is more than at its end.
    pub fn spike(&self, positions: Range<usize>) -> Option<f32> {
        let first = self.spikes.partition_point(|&(position, _)| position < positions.start);
        let end = self.spikes.partition_point(|&(position, _)| position < positions.end);
        // A plan's buffer only grows.
        self.spikes[first..end].last().map(|&(_, bytes)| bytes)
    }

    pub fn samples(&self) -> &[UsageSample] {
        &self.samples
    }

    pub fn summary(&self, positions: Range<usize>) -> UsageSummary {
        let chunks = positions.start.div_ceil(CHUNK)..positions.end / CHUNK;
        if chunks.is_empty() {
            return self.read_each(positions);
        }
        let ends = self
            .read_each(positions.start..chunks.start * CHUNK)
            .with(self.read_each(chunks.end * CHUNK..positions.end));
        self.coarse[chunks].iter().copied().fold(ends, UsageSummary::with)
    }

    fn read_each(&self, positions: Range<usize>) -> UsageSummary {
        let each = positions.map(|position| UsageSummary { most: self.samples[position], flags: self.flags[position] });
        each.fold(UsageSummary::default(), UsageSummary::with)
    }
}
