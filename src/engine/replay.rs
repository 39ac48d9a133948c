//! A trace's events, either followed as they were recorded or put as requests to some other allocator.

use std::any::Any;

use super::{Machine, Subject, recorded_spec};
use crate::alloc::bfc_dump::BfcDump;
use crate::alloc::torch::{Settings, Torch, Tracker};
use crate::alloc::{Event, Host, Policy, Refusal, Spec};
use crate::base::Bytes;
use crate::heap::{BlockId, State, Tenant};
use crate::workload::{Action, Birth, BufferId, Circumstance, Framework, Record, Recording, Step, Workload};

#[derive(Clone)]
pub enum Mode {
    Following(Tracker),
    /// A logged state, whose one request is known to have failed.
    Logged,
    Deciding {
        /// Completions that the recorded allocator forced for the next request. They come after that request's search.
        deferred: Vec<(BlockId, Tenant)>,
        /// A plan is made of the whole trace, and committed once.
        plans: bool,
    },
}

fn as_torch(policy: &mut dyn Policy) -> Option<&mut Torch> {
    (policy as &mut dyn Any).downcast_mut()
}

impl Mode {
    pub fn start(host: &mut Host, workload: &Workload, subject: &Subject) -> Result<(Box<dyn Policy>, Self), String> {
        let recording = workload.recording.as_deref();
        let Subject::Allocator(spec) = subject else {
            return Ok(start_recorded(host, recording.ok_or("this file holds no recorded run; name an allocator")?));
        };
        let mut policy = spec.start(host)?;
        if let Some(recording) = recording.filter(|recording| recording.is_partial()) {
            host.observed = false;
            start_in_mid_run(host, &mut *policy, spec, recording)?;
            host.observed = true;
            host.events.clear();
            host.device.restart_count();
        }
        let plans = policy.plans();
        Ok((policy, Self::Deciding { deferred: Vec::new(), plans }))
    }
}

fn start_recorded(host: &mut Host, recording: &Recording) -> (Box<dyn Policy>, Mode) {
    if recording.framework == Framework::TensorFlow {
        return (Box::new(BfcDump::restore(host, &recording.start)), Mode::Logged);
    }
    let mut torch = Torch::new(host, Settings::parse(&recorded_spec(recording).options).unwrap_or_default());
    torch.restore(host, &recording.start);
    host.events.clear();
    (Box::new(torch), Mode::Following(Tracker::default()))
}

/// The recorded setting starts from the rebuilt heap. Any other first allocates the older blocks.
fn start_in_mid_run(
    host: &mut Host,
    policy: &mut dyn Policy,
    spec: &Spec,
    recording: &Recording,
) -> Result<(), String> {
    let held = recording.start.iter().map(|segment| segment.size).fold(0, u64::saturating_add);
    if recording.framework == Framework::PyTorch
        && *spec == recorded_spec(recording)
        && held <= host.device.free()
        && let Some(torch) = as_torch(policy)
    {
        torch.restore(host, &recording.start);
        return Ok(());
    }
    for request in recording.older_requests() {
        let too_small = |_| {
            let older = Bytes(recording.older_requests().map(|request| request.size).fold(0, u64::saturating_add));
            format!("{spec} cannot start: it does not fit the {older} that were live before the first event")
        };
        let block = policy.alloc(host, &request).map_err(too_small)?;
        host.heap.place(&request, Birth::BEFORE_RECORDING, block);
    }
    Ok(())
}

impl Machine {
    /// `ahead` starts with the record.
    #[inline]
    pub(super) fn replay(&mut self, record: &Record, ahead: &[Step], born: Birth) -> Result<(), Refusal> {
        match &mut self.mode {
            Mode::Following(tracker) => {
                if !record.action.frees() || record.circumstance == Circumstance::ForRequest {
                    let torch = as_torch(&mut *self.policy).expect("a trace is followed by the torch policy");
                    tracker.apply(torch, &mut self.host, ahead, born)?;
                }
                if let Some(buffer) = record.buffer.filter(|_| record.action.frees()) {
                    self.replay_free(record, buffer);
                }
                Ok(())
            }
            Mode::Logged => {
                self.try_and_free(record, born)?;
                self.host.events.clear();
                Err(Refusal::OutOfMemory { size: record.size, wanted: None })
            }
            &mut Mode::Deciding { plans, .. } => {
                self.decide(record, born)?;
                if plans && ahead.get(1).and_then(Step::record).is_none() { self.commit(born) } else { Ok(()) }
            }
        }
    }

    #[inline]
    fn decide(&mut self, record: &Record, born: Birth) -> Result<(), Refusal> {
        match (record.action, record.buffer) {
            (Action::Alloc, Some(buffer)) => {
                // A file that lacks a free hands the same slot out again.
                _ = self.free(buffer);
                let result = self.alloc(&record.request(), born);
                self.complete_deferred();
                return result;
            }
            (Action::Oom, _) => {
                let result = self.try_and_free(record, born);
                self.complete_deferred();
                return result;
            }
            (Action::FreeRequested | Action::FreeCompleted, Some(buffer)) => self.replay_free(record, buffer),
            // Each release of one call repeats it, and finds nothing more.
            _ if record.circumstance == Circumstance::EmptyCache => self.policy.empty_cache(&mut self.host),
            _ => {}
        }
        Ok(())
    }

    /// The program never got this buffer, so it holds it for no time.
    fn try_and_free(&mut self, record: &Record, born: Birth) -> Result<(), Refusal> {
        let request = record.request();
        self.alloc(&request, born)?;
        self.peak_requested = self.peak_requested.max(self.host.heap.requested_bytes());
        self.free(request.buffer)
    }

    #[inline]
    fn replay_free(&mut self, record: &Record, buffer: BufferId) {
        let Some(block) = self.host.heap.buffer(buffer).block else { return self.host.heap.retire(buffer) };
        match (record.action, record.circumstance, &mut self.mode) {
            (Action::FreeRequested, Circumstance::Plain, _) => {
                self.host.report(|heap| Event::LetGo { block: heap.span(block) })
            }
            (Action::FreeRequested, ..) if self.host.heap[block].state == State::Used => {
                self.host.heap.retire(buffer);
                self.policy.hold(&mut self.host, block);
            }
            (Action::FreeRequested, ..) => {}
            (_, Circumstance::ForRequest, Mode::Deciding { deferred, .. }) => {
                deferred.extend(self.host.heap[block].tenant.map(|tenant| (block, tenant)));
            }
            _ => self.policy.complete(&mut self.host, block),
        }
    }

    #[inline]
    fn complete_deferred(&mut self) {
        let Mode::Deciding { deferred, .. } = &mut self.mode else { return };
        for (block, tenant) in deferred.drain(..) {
            // A retry may have completed it already.
            if self.host.heap[block].tenant == Some(tenant) {
                self.policy.complete(&mut self.host, block);
            }
        }
    }
}
