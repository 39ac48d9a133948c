//! A recorded trace as an ordinary scenario, for saving and shrinking.

use super::{Action, Birth, BufferId, Circumstance, Mark, Names, Request, Step, Workload};

impl Workload {
    /// The program's own requests and frees among the first `count` steps, each buffer under a name of its own.
    /// Blocks older than the recording come first, and a free that waited for another stream happens when it completed.
    pub fn to_scenario(&self, count: usize) -> Self {
        if !self.evidence.is_recorded() {
            let mut scenario = self.clone();
            scenario.truncate(count);
            return scenario;
        }
        let mut plain = Renamer { source: self, names: Names::default(), current: vec![None; self.buffers.end()] };
        let mut steps = Vec::new();
        for request in self.evidence.older_requests() {
            steps.push(Step::Alloc(plain.request(request, Birth::BEFORE_RECORDING)));
        }
        let (mut marks, mut deferred) = (Vec::new(), Vec::new());
        for (index, step) in self.steps[..count].iter().enumerate() {
            marks.extend(self.marks_at(index).iter().map(|mark| Mark { at: steps.len(), ..mark.clone() }));
            let Some(record) = step.record() else {
                steps.push(plain.typed(step, Birth::at(index)));
                continue;
            };
            match (record.action, record.circumstance) {
                (Action::Oom, Circumstance::Survived) if index + 1 < count => steps.append(&mut deferred),
                (Action::Alloc | Action::Oom, _) => {
                    steps.push(Step::Alloc(plain.request(record.request(), Birth::at(index))));
                    steps.extend(deferred.drain(..).filter(|_| index + 1 < count));
                }
                (Action::FreeCompleted, circumstance) => {
                    let freed = record.buffer.and_then(|buffer| plain.current[buffer.index()].take()).map(Step::Free);
                    if circumstance == Circumstance::ForRequest { &mut deferred } else { &mut steps }.extend(freed);
                }
                (_, Circumstance::EmptyCache) if steps.last() != Some(&Step::EmptyCache) => {
                    steps.push(Step::EmptyCache)
                }
                _ => {}
            }
        }
        marks.extend(self.marks_at(count).iter().map(|mark| Mark { at: steps.len(), ..mark.clone() }));
        Self {
            title: self.title.clone(),
            capacity: self.capacity,
            steps,
            marks,
            buffers: plain.names,
            stacks: self.stacks.clone(),
            ..Self::default()
        }
    }
}

struct Renamer<'a> {
    source: &'a Workload,
    names: Names,
    /// What each of the source's buffers is called now.
    current: Vec<Option<BufferId>>,
}

impl Renamer<'_> {
    fn name(&mut self, buffer: BufferId, born: Birth) -> BufferId {
        BufferId::new(self.names.intern(&self.source.buffer_name(buffer, born)))
    }

    fn request(&mut self, request: Request, born: Birth) -> Request {
        let prefer = request.prefer.and_then(|buffer| self.current[buffer.index()]);
        let buffer = self.name(request.buffer, born);
        self.current[request.buffer.index()] = Some(buffer);
        Request { buffer, prefer, ..request }
    }

    fn typed(&mut self, step: &Step, born: Birth) -> Step {
        if let Step::Alloc(request) = step {
            return Step::Alloc(self.request(*request, born));
        }
        let mut step = step.clone();
        for buffer in step.buffers_mut() {
            *buffer = self.current[buffer.index()].unwrap_or_else(|| self.name(*buffer, born));
        }
        step
    }
}
