//! A recorded trace as an ordinary scenario, for saving and shrinking.

use super::{Allocations, TableEvent};
use crate::base::FastSet;
use crate::workload::{Birth, BufferId, BufferNames, Mark, MarkKind, PoolRules, Request, Step, Workload};

impl Workload {
    /// The program's own requests and frees among the first `count` steps, each buffer under a name of its own.
    /// Blocks older than the recording come first, and a free that waited for another stream happens when it completed.
    pub fn to_scenario(&self, count: usize) -> Self {
        if !self.evidence.is_recorded() {
            let mut scenario = self.clone();
            scenario.truncate(count);
            return scenario.spelt_out();
        }
        let current = vec![None; self.buffers.end()];
        let mut writer = ScenarioWriter {
            source: self,
            names: BufferNames::default(),
            current,
            steps: Vec::new(),
            marks: Vec::new(),
        };
        for (&pool, &rules) in self.evidence.pools().iter().flat_map(|pools| &pools.rules) {
            if rules != PoolRules::default() {
                writer.steps.push(Step::CreatePool(pool, rules));
            }
        }
        let recorded = self.recorded_steps().min(count);
        writer.recorded(recorded, count);
        for index in recorded..count {
            writer.copy_marks(index);
            for step in self.steps[index].parts() {
                writer.typed(step, Birth::at(index));
            }
        }
        writer.copy_marks(count);
        let ScenarioWriter { steps, marks, names: buffers, .. } = writer;
        Self {
            title: self.title.clone(),
            summary: self.evidence.dry_run().map(|note| format!("From {}.", note.label())).unwrap_or_default(),
            capacity: self.capacity,
            steps,
            marks,
            buffers,
            stacks: self.stacks.clone(),
            ..Self::default()
        }
    }

    /// As a file has them: each step that an edit has added stands by itself, and none names a buffer that is never made.
    fn spelt_out(mut self) -> Self {
        if self.edited.take().is_none() {
            return self;
        }
        let mut made: FastSet<BufferId> = FastSet::default();
        for step in &self.steps {
            if step.source().is_none_or(|source| made.contains(&source)) {
                made.extend(step.request().map(|request| request.buffer));
            }
        }
        let mut steps = Vec::new();
        let mut positions = vec![0];
        for step in &self.steps {
            for mut part in step.parts().iter().cloned() {
                if let Step::Alloc(request) = &mut part {
                    request.prefer.take_if(|buffer| !made.contains(buffer));
                }
                if part.buffers_mut().all(|buffer| made.contains(buffer)) {
                    steps.push(part);
                }
            }
            positions.push(steps.len());
        }
        self.marks.iter_mut().for_each(|mark| mark.at = positions[mark.at]);
        // Its question may have been about a step that is gone.
        self.marks.retain(|mark| !matches!(mark.kind, MarkKind::Ask(..)));
        Self { steps, ..self }
    }
}

struct ScenarioWriter<'a> {
    source: &'a Workload,
    names: BufferNames,
    /// What each of the source's buffers is called now.
    current: Vec<Option<BufferId>>,
    steps: Vec<Step>,
    marks: Vec<Mark>,
}

impl ScenarioWriter<'_> {
    /// Those up to a position that are not copied yet.
    fn copy_marks(&mut self, position: usize) {
        let due = self.source.marks[self.marks.len()..].iter().take_while(|mark| mark.at <= position);
        self.marks.extend(due.map(|mark| Mark { at: self.steps.len(), ..mark.clone() }));
    }

    fn name(&mut self, buffer: BufferId, born: Birth) -> BufferId {
        BufferId::new(self.names.intern(&self.source.buffer_name(buffer, born)))
    }

    fn request(&mut self, request: Request, born: Birth) -> BufferId {
        let prefer = request.prefer.and_then(|buffer| self.current[buffer.index()]);
        let buffer = self.name(request.buffer, born);
        self.current[request.buffer.index()] = Some(buffer);
        self.steps.push(Step::Alloc(Request { buffer, prefer, ..request }));
        buffer
    }

    /// Up to position `end`, in a scenario that ends at `count`.
    fn recorded(&mut self, end: usize, count: usize) {
        let table = Allocations::of(self.source);
        let last_oom = self.source.last_oom().map(Birth::at);
        let mut names = vec![None; table.rows.len()];
        for &(position, event) in table.events().iter().take_while(|(position, _)| *position as usize <= end) {
            if let Some(step) = (position as usize).checked_sub(1) {
                self.copy_marks(step);
            }
            let is_last = position as usize == count && position > 0;
            match event {
                TableEvent::Alloc(index) => {
                    let row = &table.rows[index];
                    // A replay goes by the last OOM, and passes over those before it.
                    if !row.has_failed() || is_last || Some(row.born) == last_oom {
                        names[index] = Some(self.request(row.request(), row.born));
                    }
                    if is_last {
                        break;
                    } else if row.has_failed() && !self.source.ends_at_oom() {
                        self.steps.extend(names[index].map(Step::Free));
                    }
                }
                TableEvent::Free(index) if table.rows[index].was_pending() => {}
                TableEvent::Free(index) | TableEvent::Complete(index) => {
                    self.steps.extend(names[index].map(Step::Free))
                }
                // Each release of one call repeats it.
                TableEvent::Call(index) if self.steps.last() == Some(&table.calls[index].1) => {}
                TableEvent::Call(index) => self.steps.push(table.calls[index].1.clone()),
            }
        }
    }

    fn typed(&mut self, step: &Step, born: Birth) {
        if let Step::Alloc(request) = step {
            self.request(*request, born);
            return;
        }
        if let Step::Fork { request, from } = *step {
            let from = self.current[from.index()].unwrap_or_else(|| self.name(from, born));
            let buffer = self.name(request.buffer, born);
            self.current[request.buffer.index()] = Some(buffer);
            return self.steps.push(Step::Fork { request: Request { buffer, ..request }, from });
        }
        let mut step = step.clone();
        for buffer in step.buffers_mut() {
            *buffer = self.current[buffer.index()].unwrap_or_else(|| self.name(*buffer, born));
        }
        self.steps.push(step);
    }
}
