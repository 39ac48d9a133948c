//! Repeats on a real card what the simulator did, up to the furthest step reached. No step runs on it twice.

use std::sync::Arc;

use super::{EngineError, Setup, Simulator};
use crate::device::{Computation, Cuda, DeviceCall, DeviceError, DeviceReply, to_floats};
use crate::heap::Backing;
use crate::workload::Workload;

/// What the card said of one step.
#[derive(Clone, Debug, Default)]
pub struct GpuMeasurement {
    pub values: Option<Vec<f32>>,
    /// For each task, if it was timed.
    pub milliseconds: Vec<Option<f32>>,
}

impl GpuMeasurement {
    /// Puts the card's values in place of the simulator's.
    pub fn overlay(&self, sim: &mut Simulator) {
        if let Some(values) = self.known_values(sim)
            && let Some(effect) = &mut sim.effect
        {
            Arc::make_mut(effect).values = Some(values);
        }
    }

    /// Where a kernel was not computed, the card has only what was there before.
    pub fn known_values(&self, sim: &Simulator) -> Option<Vec<Option<f32>>> {
        let simulated = sim.effect.as_ref()?.values.as_ref()?;
        Some(simulated.iter().zip(self.values.as_ref()?).map(|(known, &value)| known.and(Some(value))).collect())
    }
}

pub struct GpuMirror<'a> {
    cuda: &'a mut Cuda,
    workload: Arc<Workload>,
    sims: Vec<Simulator>,
    /// Whether the card has yet to be given the simulators' state.
    is_stale: bool,
}

impl<'a> GpuMirror<'a> {
    pub fn new(cuda: &'a mut Cuda, setup: &Setup) -> Result<Self, EngineError> {
        Ok(Self { cuda, workload: setup.workload.clone(), sims: silent_simulators(setup, 0)?, is_stale: true })
    }

    pub fn cuda(&mut self) -> &mut Cuda {
        self.cuda
    }

    pub fn sims(&self) -> &[Simulator] {
        &self.sims
    }

    pub fn position(&self) -> usize {
        self.sims[0].position
    }

    /// Goes on with a workload whose first `kept` steps are the same. A card that is past them is rebuilt from the simulator.
    pub fn fork(&mut self, setup: &Setup, kept: usize) -> Result<(), EngineError> {
        if self.position() > kept {
            self.sims = silent_simulators(setup, kept)?;
            self.is_stale = true;
        }
        self.workload = setup.workload.clone();
        Ok(())
    }

    /// Builds the simulator's segments and bytes on the card, unless they are there.
    pub fn catch_up(&mut self) -> Result<(), DeviceError> {
        if !self.is_stale {
            return Ok(());
        }
        self.is_stale = false;
        self.cuda.clear()?;
        for (space, sim) in self.sims.iter().enumerate() {
            for call in image(sim) {
                self.cuda.apply(space, &call)?;
            }
        }
        Ok(())
    }

    /// Takes the next step on every allocator.
    pub fn step(&mut self) -> Result<Vec<GpuMeasurement>, DeviceError> {
        self.catch_up()?;
        let mut results = Vec::new();
        for (space, sim) in self.sims.iter_mut().enumerate() {
            sim.step(&self.workload.steps);
            let mut measured = GpuMeasurement::default();
            let mut times = Vec::new();
            for call in sim.ctx.device.take_journal() {
                match self.cuda.apply(space, &call)? {
                    Some(DeviceReply::Bytes(bytes)) => measured.values = Some(to_floats(&bytes)),
                    Some(DeviceReply::Milliseconds(time)) => times.push(time),
                    None => {}
                }
            }
            let mut times = times.into_iter();
            for task in sim.effect.iter().flat_map(|effect| &effect.tasks) {
                measured.milliseconds.push(if task.computation == Some(Computation::Done) {
                    times.next()
                } else {
                    None
                });
            }
            results.push(measured);
        }
        Ok(results)
    }

    /// Whether the card holds the simulator's bytes wherever any were written.
    pub fn holds_same_bytes(&mut self) -> Result<bool, DeviceError> {
        for (space, sim) in self.sims.iter().enumerate() {
            for call in image(sim) {
                if let DeviceCall::Write { address, bytes } = call
                    && self.cuda.apply(space, &DeviceCall::Read { address, size: bytes.len() as u64 })?
                        != Some(DeviceReply::Bytes(bytes))
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// After `position` steps, with their journals open.
fn silent_simulators(setup: &Setup, position: usize) -> Result<Vec<Simulator>, EngineError> {
    let mut sims = Vec::new();
    for placer in &setup.placers {
        let mut sim = setup.start(placer)?.silent();
        sim.run_to(&setup.workload.steps, position);
        sim.ctx.device.take_journal();
        sims.push(sim);
    }
    Ok(sims)
}

/// The calls that build a simulator's memory from nothing.
fn image(sim: &Simulator) -> Vec<DeviceCall> {
    let heap = sim.heap();
    let mut calls = Vec::new();
    for id in heap.segments() {
        let segment = &heap[id];
        let address = segment.on_device().start;
        let size = segment.on_device().end - address;
        if let Backing::Pages { page } = segment.backing {
            calls.push(DeviceCall::ReserveRange { address, size, page });
            calls.extend(
                heap.mapped_runs(id)
                    .into_iter()
                    .map(|run| DeviceCall::Map { address: run.start, size: run.end - run.start }),
            );
        } else if size > 0 {
            calls.push(DeviceCall::Reserve { address, size });
        }
        let written = sim.ctx.device.memory().written(address..address + size);
        calls.extend(written.map(|(address, bytes)| DeviceCall::Write { address, bytes: bytes.into() }));
    }
    calls
}
