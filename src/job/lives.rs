//! Each block of a trace, from its request to the moment that the program lets go of it.

use std::collections::BTreeMap;

use super::places::Place;
use crate::workload::{Action, Birth, BufferId, NotedTensor, Record, StackId, Step, Workload};

const NEVER: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Life {
    pub buffer: BufferId,
    pub born: Birth,
    pub size: u64,
    pub stack: StackId,
    pub place: Place,
    /// Where it was freed. `Blank` if the file does not say.
    pub freed_in: Place,
    /// A request that failed, and so never was a block.
    pub has_failed: bool,
    end: u32,
}

impl Life {
    /// The step that frees it.
    pub fn end(&self) -> Option<usize> {
        (self.end != NEVER).then_some(self.end as usize)
    }

    /// Whether it is still there when this step is taken.
    pub fn reaches(&self, step: usize) -> bool {
        !self.has_failed && self.end as usize >= step
    }

    /// Its step, or 0 if it is older than the trace.
    pub fn start(&self) -> usize {
        self.born.step().unwrap_or(0)
    }
}

pub struct Lives {
    /// Those older than the trace, and then the others by birth.
    pub all: Vec<Life>,
    /// How many are older.
    pub older: usize,
    /// How many steps tell of the job. After a fatal OOM, frees only unwind its stack.
    pub horizon: usize,
    /// By buffer, for the blocks that are live at the dump.
    addresses: BTreeMap<BufferId, u64>,
}

impl Lives {
    pub fn own(&self) -> &[Life] {
        &self.all[self.older..]
    }

    /// The index of the first that is born at this step or later.
    pub fn first_from(&self, step: usize) -> usize {
        self.older + self.own().partition_point(|life| life.start() < step)
    }

    /// What the program said that it is.
    pub fn noted<'a>(&self, life: &Life, workload: &'a Workload) -> Option<&'a NotedTensor> {
        let address = self.addresses.get(&life.buffer).filter(|_| life.end == NEVER && !life.has_failed)?;
        workload.evidence.census()?.tensors.get(address)
    }

    /// Whether the program could have said what it is.
    pub fn was_counted(&self, life: &Life) -> bool {
        life.end == NEVER && !life.has_failed && self.addresses.contains_key(&life.buffer)
    }
}

pub fn read(workload: &Workload, places: &[Place]) -> Lives {
    let life = |buffer, born, size, stack: StackId| Life {
        buffer,
        born,
        size,
        stack,
        place: places[stack.index()],
        freed_in: Place::Blank,
        has_failed: false,
        end: NEVER,
    };
    // About one event in three is a request.
    let mut all = Vec::with_capacity(workload.steps.len() / 3 + 1024);
    // By buffer: the index of its life, and its address.
    let mut held: Vec<Option<(usize, u64)>> = vec![None; workload.buffers.end()];
    for block in workload.evidence.starting_heap().iter().flat_map(|segment| &segment.blocks) {
        if !block.pending {
            held[block.buffer.index()] = Some((all.len(), block.address));
            all.push(life(block.buffer, Birth::BEFORE_RECORDING, block.requested, block.stack));
        }
    }
    let older = all.len();
    for (index, step) in workload.steps.iter().enumerate() {
        let Step::Recorded(record @ Record { buffer: Some(buffer), .. }) = step else { continue };
        let born = life(*buffer, Birth::at(index), record.size, record.stack);
        if record.action == Action::Alloc {
            held[buffer.index()] = Some((all.len(), record.address));
            all.push(born);
        } else if record.action == Action::Oom {
            all.push(Life { has_failed: true, ..born });
        } else if let Some((ended, _)) = held[buffer.index()].take() {
            let ended = &mut all[ended];
            ended.end = index as u32;
            // With `context="alloc"`, a free only repeats the stack of its allocation.
            if record.stack != ended.stack {
                ended.freed_in = born.place;
            }
        }
    }

    let mut addresses = BTreeMap::new();
    // A census is of the dump, and says nothing of a run that was cut short or changed.
    if workload.evidence.census().is_some() && workload.is_whole_recording() {
        addresses.extend(held.into_iter().flatten().map(|(index, address)| (all[index].buffer, address)));
    }
    let fatal_oom = workload.last_oom().filter(|_| workload.ends_at_oom());
    Lives { all, older, horizon: fatal_oom.unwrap_or(workload.steps.len()), addresses }
}
