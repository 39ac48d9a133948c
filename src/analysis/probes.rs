//! Replays of one setting on devices of several sizes, which share what they can.
//!
//! Two such runs are the same until one device refuses what the other gives. A bisection tries ever closer sizes, so each run
//! can start where an earlier one was still the same.

use std::ops::Range;

use super::replay::has_failed_for_good;
use crate::alloc::Spec;
use crate::device::Budget;
use crate::engine::{Machine, Subject};
use crate::workload::Workload;

/// A run is cut into this many legs, unless they would be shorter than the least.
const LEGS: usize = 48;
const SHORTEST_LEG: usize = 64;
/// For all the machines that are kept.
const MOST_BYTES: usize = 32 << 20;

pub struct Probes<'a> {
    workload: &'a Workload,
    subject: Subject,
    /// Each is the furthest that a run got with its range of capacities.
    kept: Vec<Machine>,
}

impl<'a> Probes<'a> {
    pub fn new(workload: &'a Workload, spec: Spec) -> Self {
        Self { workload, subject: Subject::Allocator(spec), kept: Vec::new() }
    }

    /// Forgets the runs that hold for none of these capacities.
    pub fn narrow_to(&mut self, capacities: Range<u64>) {
        self.kept.retain(|machine| {
            let alike = machine.host.device.capacities_alike();
            alike.start < capacities.end && capacities.start < alike.end
        });
    }

    pub fn passes(&mut self, capacity: u64) -> bool {
        let steps = &self.workload.steps;
        let _span = tracing::trace_span!("replay", spec = %self.subject, capacity).entered();
        let Some(mut machine) = self.resume(capacity) else { return false };
        let last_oom = self.workload.last_oom();
        let leg = (steps.len() / LEGS).max(SHORTEST_LEG);
        while machine.position < steps.len() {
            let end = (machine.position + leg).min(steps.len());
            while machine.position < end {
                machine.step(steps);
                if machine.failure.is_some() && has_failed_for_good(&machine, self.workload, last_oom) {
                    return false;
                }
            }
            self.keep(&machine);
        }
        true
    }

    fn resume(&self, capacity: u64) -> Option<Machine> {
        let usable = self.kept.iter().filter(|machine| machine.host.device.capacities_alike().contains(&capacity));
        let Some(mut machine) = usable.max_by_key(|machine| machine.position).cloned() else {
            return Machine::start(self.workload, &self.subject, Budget::of(Some(capacity)))
                .ok()
                .map(Machine::placing_only);
        };
        machine.host.device.resize(capacity);
        Some(machine)
    }

    fn keep(&mut self, machine: &Machine) {
        let alike = machine.host.device.capacities_alike();
        self.kept.pop_if(|last| last.position < machine.position && last.host.device.capacities_alike() == alike);
        if machine.policy().is_blind_to_capacity() && machine.footprint() * (self.kept.len() + 1) <= MOST_BYTES {
            self.kept.push(machine.clone());
        }
    }
}
