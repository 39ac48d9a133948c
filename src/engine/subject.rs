//! What a workload is run on.

use std::fmt;

use crate::alloc::Spec;
use crate::alloc::torch::{Settings, options};
use crate::device::Budget;
use crate::workload::{Capacity, Recording, Workload};

#[derive(Clone, PartialEq)]
pub enum Subject {
    /// The program's own allocator: every block goes where the file says.
    Recorded,
    Allocator(Spec),
}

impl Subject {
    /// The allocators given, or else the file's own.
    pub fn choose(workload: &Workload, given: &[Spec]) -> Vec<Self> {
        let own =
            || workload.allocators.iter().map(|spec| Spec::parse(spec).expect("readers check their SPECs")).collect();
        let specs: Vec<Spec> = if given.is_empty() { own() } else { given.into() };
        if specs.is_empty() { vec![Self::Recorded] } else { specs.into_iter().map(Self::Allocator).collect() }
    }

    /// What was recorded cannot change, so another capacity asks for a replay of the same setting.
    pub fn under(self, workload: &Workload, capacity: Option<Capacity>) -> Self {
        match (&self, workload.recording.as_deref(), capacity) {
            (Self::Recorded, Some(recording), Some(_)) => Self::Allocator(recorded_spec(recording)),
            _ => self,
        }
    }

    pub fn spec(&self) -> Option<&Spec> {
        match self {
            Self::Recorded => None,
            Self::Allocator(spec) => Some(spec),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.spec().map_or_else(|| "recorded".into(), Spec::to_string))
    }
}

/// The capacity given, or else the file's own. A recorded program's limit goes with the file's.
pub fn budget_for(workload: &Workload, given: Option<Capacity>) -> Budget {
    if let Some(Capacity(capacity)) = given {
        return Budget { capacity, limit: None };
    }
    let limit = workload.recording.as_deref().and_then(|recording| {
        let oom = workload.steps.get(recording.last_oom?)?.record()?;
        let (segment, _) = Settings::parse(&recorded_spec(recording).options).ok()?.segment_for(oom.size);
        // A file does not state the limit. The most that was ever reserved is the least that it can have been.
        recording.process.limit.or((oom.device_free() >= segment).then_some(recording.peak_reserved))
    });
    Budget { capacity: workload.capacity, limit }
}

/// `torch` with the recorded settings, less those that the model does not know.
pub fn recorded_spec(recording: &Recording) -> Spec {
    let known: Vec<&str> = options(&recording.conf).filter(|option| Settings::parse(option).is_ok()).collect();
    let parse = |conf: &str| Spec::parse(&format!("torch,{conf}"));
    parse(&recording.conf).or_else(|_| parse(&known.join(","))).or_else(|_| parse("")).expect("plain torch is valid")
}
