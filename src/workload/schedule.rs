//! Buffers as a compiler lists them: each with a size, a span in the file's own time, and perhaps an offset.

use super::{BufferId, BufferNames, Evidence, Request, Step, Workload};
use crate::plan::{Lifetime, Overlap, find_overlap};

/// One buffer. It is live from `lower` until just before `upper`.
#[derive(Clone, Copy, Debug)]
pub struct ScheduledBuffer {
    /// Wide, so that one past the latest time is a time too.
    pub lower: i128,
    pub upper: i128,
    pub size: u64,
    pub align: Option<u64>,
    /// Where the file puts it, or for a model where the interpreter would.
    pub offset: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Schedule {
    /// By buffer.
    pub entries: Vec<ScheduledBuffer>,
    pub model: Option<ModelInfo>,
    /// Whether steps have been typed, which have no time of the file's.
    pub is_forked: bool,
}

/// What a model file says beyond its lifetimes. Its time counts operators.
#[derive(Clone, Default)]
pub struct ModelInfo {
    pub operators: Vec<String>,
    /// By buffer.
    pub tensors: Vec<ModelTensor>,
    /// How many more tensors there are that reuse the memory of one of those.
    pub sharing: usize,
}

#[derive(Clone)]
pub struct ModelTensor {
    pub index: usize,
    pub name: String,
}

impl ScheduledBuffer {
    pub fn takes_room(&self) -> bool {
        self.size > 0 && self.lower < self.upper
    }
}

impl Schedule {
    /// `names` has one for each entry.
    pub fn into_workload(self, names: BufferNames) -> Workload {
        let mut timed = Vec::new();
        for (index, entry) in self.entries.iter().enumerate().filter(|(_, entry)| entry.lower < entry.upper) {
            let buffer = BufferId::new(index);
            timed.push((entry.lower, Step::Alloc(Request { align: entry.align, ..Request::new(buffer, entry.size) })));
            timed.push((entry.upper, Step::Free(buffer)));
        }
        // A lifetime leaves out its upper end, so at one time the frees come first.
        timed.sort_by_key(|(time, step)| (*time, matches!(step, Step::Alloc(_))));
        Workload {
            steps: timed.into_iter().map(|(_, step)| step).chain([Step::Commit]).collect(),
            buffers: names,
            evidence: Evidence::Lifetimes(self.into()),
            ..Workload::default()
        }
    }

    /// The file's time at a step. The commit at the end has none.
    pub fn time_of(&self, step: &Step) -> Option<i128> {
        match step {
            Step::Alloc(request) => Some(self.entries[request.buffer.index()].lower),
            Step::Free(buffer) => Some(self.entries[buffer.index()].upper),
            _ => None,
        }
    }

    /// One for each entry, with times numbered in their order.
    pub fn lifetimes(&self) -> Vec<Lifetime> {
        let mut times: Vec<i128> = self.entries.iter().flat_map(|entry| [entry.lower, entry.upper]).collect();
        times.sort_unstable();
        let number = |time: i128| times.partition_point(|&earlier| earlier < time) as u32;
        let lifetime = |entry: &ScheduledBuffer| Lifetime {
            lower: number(entry.lower),
            upper: number(entry.upper),
            size: entry.size,
            align: entry.align.unwrap_or(1).max(1),
        };
        self.entries.iter().map(lifetime).collect()
    }

    /// The offset of each entry, if all that need one have one.
    pub fn offsets(&self) -> Option<Vec<u64>> {
        self.entries.iter().find_map(|entry| entry.offset)?;
        self.entries.iter().map(|entry| entry.offset.or((!entry.takes_room()).then_some(0))).collect()
    }

    pub fn overlap(&self) -> Option<Overlap> {
        let offsets = self.offsets()?;
        find_overlap(&self.lifetimes(), &offsets)
    }
}

impl ModelInfo {
    /// "operator 3 (CONV_2D)"
    pub fn operator(&self, time: i128) -> String {
        match usize::try_from(time).ok().and_then(|index| self.operators.get(index)) {
            Some(name) => format!("operator {time} ({name})"),
            None => "the end".into(),
        }
    }
}

impl Workload {
    /// The file's own list of buffers, while the steps are still those.
    pub fn schedule(&self) -> Option<&Schedule> {
        self.evidence.schedule().filter(|schedule| !schedule.is_forked)
    }

    pub fn model(&self) -> Option<&ModelInfo> {
        self.schedule()?.model.as_ref()
    }
}
