//! Keeps a real card at the furthest step reached. No step runs on it twice.

use std::sync::Arc;

use super::{Error, Machine, Subject};
use crate::device::{Budget, Call, Cuda, DeviceError, Reply, to_floats};
use crate::heap::{Backing, State};
use crate::workload::Workload;

/// What the card said of one step.
#[derive(Clone, Debug, Default)]
pub struct Measured {
    pub values: Option<Vec<f32>>,
    /// For each task.
    pub milliseconds: Vec<f32>,
}

impl Measured {
    /// Puts the card's values in place of the simulator's.
    pub fn overlay(&self, machine: &mut Machine) {
        if let (Some(effect), Some(_)) = (&mut machine.effect, &self.values) {
            Arc::make_mut(effect).values.clone_from(&self.values);
        }
    }
}

pub struct Mirror<'a> {
    cuda: &'a mut Cuda,
    workload: Arc<Workload>,
    machines: Vec<Machine>,
    /// Whether the card has yet to be given the machines' state.
    is_stale: bool,
}

impl<'a> Mirror<'a> {
    pub fn new(
        cuda: &'a mut Cuda,
        workload: Arc<Workload>,
        subjects: &[Subject],
        budget: Budget,
    ) -> Result<Self, Error> {
        let machines = silent_machines(&workload, subjects, budget, 0)?;
        Ok(Self { cuda, workload, machines, is_stale: true })
    }

    pub fn cuda(&mut self) -> &mut Cuda {
        self.cuda
    }

    pub fn machines(&self) -> &[Machine] {
        &self.machines
    }

    pub fn position(&self) -> usize {
        self.machines[0].position
    }

    /// Goes on with a workload whose first `kept` steps are the same. A card that is past them is rebuilt from the simulator.
    pub fn fork(
        &mut self,
        workload: Arc<Workload>,
        subjects: &[Subject],
        budget: Budget,
        kept: usize,
    ) -> Result<(), Error> {
        if self.position() > kept {
            (self.machines, self.is_stale) = (silent_machines(&workload, subjects, budget, kept)?, true);
        }
        self.workload = workload;
        Ok(())
    }

    /// Builds the simulator's segments and bytes on the card, unless they are there.
    pub fn catch_up(&mut self) -> Result<(), DeviceError> {
        if std::mem::take(&mut self.is_stale) {
            self.cuda.clear()?;
            for (space, machine) in self.machines.iter().enumerate() {
                image(machine).iter().try_for_each(|call| self.cuda.apply(space, call).map(drop))?;
            }
        }
        Ok(())
    }

    /// Takes the next step on every allocator.
    pub fn step(&mut self) -> Result<Vec<Measured>, DeviceError> {
        self.catch_up()?;
        let mut results = Vec::new();
        for (space, machine) in self.machines.iter_mut().enumerate() {
            machine.step(&self.workload.steps);
            let mut measured = Measured::default();
            for call in machine.host.device.take_journal() {
                match self.cuda.apply(space, &call)? {
                    Some(Reply::Bytes(bytes)) => measured.values = Some(to_floats(&bytes)),
                    Some(Reply::Milliseconds(time)) => measured.milliseconds.push(time),
                    None => {}
                }
            }
            results.push(measured);
        }
        Ok(results)
    }

    /// Whether the card holds the simulator's bytes wherever any were written.
    pub fn holds_same_bytes(&mut self) -> Result<bool, DeviceError> {
        for (space, machine) in self.machines.iter().enumerate() {
            for call in image(machine) {
                if let Call::Write { address, bytes } = call
                    && self.cuda.apply(space, &Call::Read { address, size: bytes.len() as u64 })?
                        != Some(Reply::Bytes(bytes))
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// After `position` steps, with their journals open.
fn silent_machines(
    workload: &Workload,
    subjects: &[Subject],
    budget: Budget,
    position: usize,
) -> Result<Vec<Machine>, Error> {
    let start = |subject| {
        let mut machine = Machine::start(workload, subject, budget)?.silent();
        (0..position).for_each(|_| machine.step(&workload.steps));
        machine.host.device.take_journal();
        Ok(machine)
    };
    subjects.iter().map(start).collect()
}

/// The calls that build a machine's memory from nothing.
fn image(machine: &Machine) -> Vec<Call> {
    let (heap, mut calls) = (machine.heap(), Vec::new());
    for id in heap.segments() {
        let segment = &heap[id];
        let (address, size) = match segment.backing {
            Backing::Plan { address, size } => (address, size),
            _ => (segment.address, segment.size),
        };
        if let Backing::Pages { page } = segment.backing {
            calls.push(Call::ReserveRange { address, size, page });
            let holes = heap.chain(id).map(|block| &heap[block]).filter(|block| block.state == State::Unmapped);
            let mut start = address;
            for (end, next) in holes.map(|hole| (hole.address, hole.end())).chain([(segment.end(), 0)]) {
                calls.extend((start < end).then(|| Call::Map { address: start, size: end - start }));
                start = next;
            }
        } else if size > 0 {
            calls.push(Call::Reserve { address, size });
        }
        let written = machine.host.device.memory().written(address..address + size);
        calls.extend(written.map(|(address, bytes)| Call::Write { address, bytes: bytes.into() }));
    }
    calls
}
