//! What a file is run on. Every command and the inspector get this from here, so they cannot disagree.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use super::SetupChoices;
use super::{EngineError, Simulator};
use crate::alloc::{AllocatorInfo, PLAN_ALLOCATOR, Spec, USUALLY_TUNED};
use crate::base::exact_size;
use crate::device::Budget;
use crate::edit::{self, Edit};
use crate::workload::{Capacity, MemoryLimits, Workload};

/// What a lane runs.
#[derive(Clone, Debug, PartialEq)]
pub enum Placer {
    /// The program's own allocator: every block goes where the file says.
    Recorded,
    /// An allocator that is given the requests, and decides for itself.
    Allocator(Spec),
}

impl Placer {
    pub fn is_plan(&self) -> bool {
        matches!(self, Self::Allocator(spec) if spec.is_plan())
    }

    /// The allocator behind it, on a workload.
    pub fn spec(&self, workload: &Workload) -> Spec {
        match self {
            Self::Allocator(spec) => spec.clone(),
            Self::Recorded => recorded_spec(workload).expect("only recorded evidence is run as recorded"),
        }
    }
}

impl fmt::Display for Placer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Recorded => f.pad("recorded"),
            Self::Allocator(spec) => f.pad(&spec.to_string()),
        }
    }
}

/// The allocator that made a trace or a state, with those of its settings that we know.
pub fn recorded_spec(workload: &Workload) -> Option<Spec> {
    workload.evidence.spec().map(Spec::recorded)
}

#[derive(Clone)]
pub struct Setup {
    /// With the edits made.
    pub workload: Arc<Workload>,
    /// One for each lane. Never empty.
    pub placers: Vec<Placer>,
    /// Each lane has all of it to itself.
    pub budget: Budget,
    /// What it was made from. The GPU is named if the file has several.
    pub choices: SetupChoices,
    /// Whether the first lane runs the program without its edits.
    pub has_original_lane: bool,
}

impl Setup {
    /// `gpus` holds a file's workloads, one for each GPU.
    pub fn new(gpus: &[Arc<Workload>], choices: &SetupChoices) -> Result<Self, EngineError> {
        let index = choose_gpu(gpus, choices)?;
        Self::on(gpus[index].clone(), choices.picking(gpus, index))
    }

    /// For a workload that is already chosen. The choices' edits take the place of any that it has.
    pub fn on(workload: Arc<Workload>, choices: SetupChoices) -> Result<Self, EngineError> {
        let workload = workload.edited.as_ref().map_or(&workload, |history| &history.original).clone();
        let mut placers = if choices.placers.is_empty() { own_placers(&workload) } else { choices.placers.clone() };
        if choices.with_plan && !placers.iter().any(Placer::is_plan) {
            placers.push(Placer::Allocator(Spec::plain(&PLAN_ALLOCATOR)));
        }
        placers.extend(choices.programs.iter().cloned().map(Placer::Allocator));
        // A recording is of one program on one device. To see another, its requests must be replayed.
        let is_changed = choices.capacity.is_some() || !choices.edits.is_empty();
        let is_replayed = is_changed || placers.iter().any(|placer| *placer != Placer::Recorded);
        let workload = if is_replayed { without_gaps(workload)? } else { workload };
        let budget = match choices.capacity {
            Some(Capacity(capacity)) => Budget::of(capacity),
            None => own_budget(&workload),
        };
        if is_changed {
            for placer in &mut placers {
                *placer = Placer::Allocator(replayable(placer, &workload)?);
            }
        }
        let workload =
            if choices.edits.is_empty() { workload } else { Arc::new(edit::apply(&workload, &choices.edits)?) };
        Ok(Self { workload, placers, budget, choices, has_original_lane: false })
    }

    pub fn with_edit(&self, edit: Edit) -> Result<Self, EngineError> {
        let mut choices = self.choices.clone();
        choices.edits.push(edit);
        Self::on(self.workload.clone(), choices)
    }

    /// The same with no edits.
    pub fn unedited(&self) -> Self {
        let choices = SetupChoices { edits: Vec::new(), ..self.choices.clone() };
        Self::on(self.workload.clone(), choices).expect("an edit makes no choice valid")
    }

    /// If there are edits, with a first lane that runs the program as it was.
    pub fn beside_original(self) -> Self {
        if self.choices.edits.is_empty() || self.has_original_lane {
            return self;
        }
        // The recording has that lane. Its own setting also runs the edits only if no other does.
        let has_other_settings = matches!(self.choices.placers[..], [Placer::Recorded, _, ..]);
        let mut edited = self.placers[usize::from(has_other_settings)..].to_vec();
        edited.dedup();
        let placers = [vec![self.unedited().first().clone()], edited].concat();
        Self { placers, has_original_lane: true, ..self }
    }

    pub fn without_original(&self) -> Self {
        let placers = self.placers[usize::from(self.has_original_lane)..].to_vec();
        Self { placers, has_original_lane: false, ..self.clone() }
    }

    /// For a prediction. Nothing can be replayed across a gap, so of a live file that has one this takes a stretch.
    pub fn without_gaps(&self) -> Result<Self, EngineError> {
        if !self.workload.evidence.has_gaps() {
            return Ok(self.clone());
        }
        Self::on(without_gaps(self.workload.clone())?, self.choices.clone())
    }

    /// As the file itself says.
    pub fn as_written(workload: Workload) -> Self {
        Self::on(Arc::new(workload), SetupChoices::default()).expect("only a choice can be wrong")
    }

    /// Those before the user's programs.
    pub fn built_in_placers(&self) -> &[Placer] {
        &self.placers[..self.placers.len() - self.choices.programs.len()]
    }

    /// Whose settings are searched or tried: the first allocator's, if it has any.
    pub fn tuned_allocator(&self) -> &'static AllocatorInfo {
        let own = self.first().spec(&self.workload).info;
        if own.tunables.is_some() { own } else { USUALLY_TUNED }
    }

    pub fn has_plan(&self) -> bool {
        self.placers.iter().any(Placer::is_plan)
    }

    /// The lane that a command about one allocator looks at.
    pub fn first(&self) -> &Placer {
        &self.placers[0]
    }

    /// The same with only one of its lanes.
    pub fn only(&self, lane: usize) -> Self {
        if lane == 0 && self.has_original_lane {
            return self.unedited().only(0);
        }
        let placers = vec![self.placers[lane].clone()];
        let mut choices = SetupChoices { with_plan: false, programs: Vec::new(), ..self.choices.clone() };
        choices.placers = if lane == 0 && choices.placers.is_empty() { Vec::new() } else { placers.clone() };
        Self { workload: self.workload.clone(), placers, budget: self.budget, choices, has_original_lane: false }
    }

    /// The allocator of each lane, for a command that replays. A recorded lane becomes its own setting.
    pub fn specs(&self) -> Result<Vec<Spec>, EngineError> {
        self.placers.iter().map(|placer| replayable(placer, &self.workload)).collect()
    }

    /// A lane before its first step.
    pub fn start(&self, placer: &Placer) -> Result<Simulator, EngineError> {
        Simulator::start(&self.workload, placer, self.budget)
    }

    /// All of the run, as a file that replays it. No file can name a program, so those are left out.
    pub fn to_scenario(&self) -> Workload {
        // A file has no limit of its own, nor a driver that holds memory back.
        let capacity = self.budget.capacity.map(|capacity| capacity - self.budget.held_back);
        let mut allocators = Vec::new();
        let placers = self.placers.iter().skip(self.has_original_lane.into());
        let specs = placers.filter_map(|placer| replayable(placer, &self.workload).ok());
        for spec in specs.filter(Spec::suits_scenario) {
            allocators.push(match self.budget.limit.zip(capacity) {
                Some((limit, capacity)) => spec.with_limit(limit, capacity).to_string(),
                None => spec.to_string(),
            });
        }
        Workload { allocators, capacity, ..self.workload.to_scenario(self.workload.steps.len()) }
    }

    /// The words that make another command look at the same run.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        if let Some(gpu) = self.choices.gpu {
            flags.extend(["--gpu".into(), gpu.to_string()]);
        }
        if let Some(dump) = self.choices.dump {
            flags.extend(["--dump".into(), dump.to_string()]);
        }
        if let Some(Capacity(capacity)) = self.choices.capacity {
            flags.extend(["--capacity".into(), capacity.map_or("unlimited".into(), exact_size)]);
        }
        for edit in self.choices.edits.iter().filter(|edit| edit.can_be_typed()) {
            flags.extend(["--edit".into(), edit.to_string()]);
        }
        if self.choices.with_plan {
            flags.push("--plan".into());
        }
        let named = self.choices.placers.iter().filter(|_| self.choices.placers != [Placer::Recorded]);
        for spec in named.map(|placer| placer.spec(&self.workload)).chain(self.choices.programs.iter().cloned()) {
            flags.extend(match spec.command() {
                Some(command) => ["--program".into(), command.into()],
                None => ["-a".into(), spec.to_string()],
            });
        }
        flags
    }
}

/// Of those asked for, one that ran out of memory, or else the fullest.
fn choose_gpu(gpus: &[Arc<Workload>], choices: &SetupChoices) -> Result<usize, EngineError> {
    let interest = |&index: &usize| {
        let workload = &gpus[index];
        (workload.last_oom().is_some(), !workload.evidence.is_host_memory(), workload.evidence.peak_reserved())
    };
    // Of equals the last is the maximum, so this takes the first.
    choices.candidates(gpus).into_iter().rev().max_by_key(interest).ok_or_else(|| match choices.dump {
        Some(asked) => EngineError::NoSuchDump { asked, count: gpus.len() },
        None => {
            let known: BTreeSet<u32> = gpus.iter().map(|workload| workload.evidence.gpu()).collect();
            let known: Vec<String> = known.iter().map(u32::to_string).collect();
            EngineError::NoSuchGpu { asked: choices.gpu.unwrap_or(0), known: known.join(", ") }
        }
    })
}

fn own_placers(workload: &Workload) -> Vec<Placer> {
    if workload.evidence.is_recorded() {
        return vec![Placer::Recorded];
    }
    let parse = |spec: &String| Spec::parse(spec).expect("readers check their SPECs");
    workload.allocators.iter().map(parse).map(Placer::Allocator).collect()
}

fn without_gaps(workload: Arc<Workload>) -> Result<Arc<Workload>, EngineError> {
    if workload.evidence.has_gaps() {
        workload.best_stretch().map(Arc::new).ok_or(EngineError::HasGaps)
    } else {
        Ok(workload)
    }
}

fn replayable(placer: &Placer, workload: &Workload) -> Result<Spec, EngineError> {
    if workload.evidence.has_gaps() { Err(EngineError::HasGaps) } else { Ok(placer.spec(workload)) }
}

/// The device that the file names, or for a recording what its program could get at its last OOM.
pub fn own_budget(workload: &Workload) -> Budget {
    if workload.last_oom().is_none() {
        return Budget::of(workload.capacity);
    }
    let MemoryLimits { limit, card, held_back, .. } = workload.evidence.memory_limits();
    Budget { capacity: workload.capacity, limit, card, held_back }
}
