//! A recorded trace as an ordinary scenario, for saving and shrinking.

use super::{Action, Birth, BufferId, Circumstance, Mark, Names, PoolRules, Record, Request, Step, Workload};

impl Workload {
    /// The program's own requests and frees among the first `count` steps, each buffer under a name of its own.
    /// Blocks older than the recording come first, and a free that waited for another stream happens when it completed.
    pub fn to_scenario(&self, count: usize) -> Self {
        if !self.evidence.is_recorded() {
            let mut scenario = self.clone();
            scenario.truncate(count);
            return scenario;
        }
        let mut plain = Converter {
            source: self,
            names: Names::default(),
            current: vec![None; self.buffers.end()],
            steps: Vec::new(),
            marks: Vec::new(),
            deferred: Vec::new(),
        };
        for (&pool, &rules) in self.evidence.pools().iter().flat_map(|pools| &pools.rules) {
            if rules != PoolRules::default() {
                plain.steps.push(Step::CreatePool(pool, rules));
            }
        }
        for request in self.evidence.older_requests() {
            plain.request(request, Birth::BEFORE_RECORDING);
        }
        for (index, step) in self.steps[..count].iter().enumerate() {
            plain.copy_marks(index);
            match step {
                Step::Recorded(record) => plain.recorded(record, Birth::at(index), index + 1 == count),
                typed => plain.typed(typed, Birth::at(index)),
            }
        }
        plain.copy_marks(count);
        Self {
            title: self.title.clone(),
            capacity: self.capacity,
            steps: plain.steps,
            marks: plain.marks,
            buffers: plain.names,
            stacks: self.stacks.clone(),
            ..Self::default()
        }
    }
}

struct Converter<'a> {
    source: &'a Workload,
    names: Names,
    /// What each of the source's buffers is called now.
    current: Vec<Option<BufferId>>,
    steps: Vec<Step>,
    marks: Vec<Mark>,
    /// Frees that the allocator forced for the next request. They come after that request.
    deferred: Vec<Step>,
}

impl Converter<'_> {
    fn copy_marks(&mut self, at: usize) {
        for mark in self.source.marks_at(at) {
            self.marks.push(Mark { at: self.steps.len(), ..mark.clone() });
        }
    }

    fn name(&mut self, buffer: BufferId, born: Birth) -> BufferId {
        BufferId::new(self.names.intern(&self.source.buffer_name(buffer, born)))
    }

    fn request(&mut self, request: Request, born: Birth) {
        let prefer = request.prefer.and_then(|buffer| self.current[buffer.index()]);
        let buffer = self.name(request.buffer, born);
        self.current[request.buffer.index()] = Some(buffer);
        self.steps.push(Step::Alloc(Request { buffer, prefer, ..request }));
    }

    fn recorded(&mut self, record: &Record, born: Birth, is_last: bool) {
        match (record.action, record.circumstance) {
            (Action::Oom, Circumstance::Survived) if !is_last => {
                // A replay goes by the last OOM, and passes over those before it.
                if self.source.last_oom() == born.step() {
                    self.request(record.request(), born);
                    self.steps.extend(record.buffer.and_then(|buffer| self.current[buffer.index()]).map(Step::Free));
                }
                self.steps.append(&mut self.deferred);
            }
            (Action::Alloc | Action::Oom, _) => {
                self.request(record.request(), born);
                if !is_last {
                    self.steps.append(&mut self.deferred);
                }
            }
            (Action::FreeCompleted, circumstance) => {
                let Some(buffer) = record.buffer.and_then(|buffer| self.current[buffer.index()].take()) else { return };
                if circumstance == Circumstance::ForRequest {
                    self.deferred.push(Step::Free(buffer));
                } else {
                    self.steps.push(Step::Free(buffer));
                }
            }
            (_, Circumstance::PoolDeleted) if self.steps.last() != Some(&Step::DeletePool(record.pool)) => {
                self.steps.push(Step::DeletePool(record.pool))
            }
            (_, Circumstance::EmptyCache) if self.steps.last() != Some(&Step::EmptyCache) => {
                self.steps.push(Step::EmptyCache)
            }
            _ => {}
        }
    }

    fn typed(&mut self, step: &Step, born: Birth) {
        if let Step::Alloc(request) = step {
            return self.request(*request, born);
        }
        let mut step = step.clone();
        for buffer in step.buffers_mut() {
            *buffer = self.current[buffer.index()].unwrap_or_else(|| self.name(*buffer, born));
        }
        self.steps.push(step);
    }
}
