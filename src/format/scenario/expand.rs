//! Turns written items into steps and marks: spells out repeats, interns names, and checks what syntax cannot.

use std::borrow::Cow;
use std::sync::Arc;

use crate::base::{Count, FastSet, parse_size};

use super::bare_kernel::BareKernels;
use super::churn::{Churn, ChurnStep};
use super::counters;
use super::definitions::{Definitions, undefined};
use super::graphs::Graphs;
use super::requests::LatestRequests;
use super::syntax::{Item, RequestSize, Size};
use super::tasks::{self, WrittenTask};
use super::weight::{depth, weight};
use crate::format::Reader;
use crate::workload::*;

/// A file with more is wrong in one way throughout.
const MAX_WARNINGS: usize = 10;

/// Each event keeps a place in every stream that it has waited for.
const MAX_STREAMS_WITH_EVENTS: usize = 128;

pub struct ScenarioError {
    pub message: String,
    /// Text to point at, inside the item.
    pub word: String,
    /// Which of the outermost items it is in.
    pub item: usize,
}

pub struct Expander<'a> {
    workload: &'a mut Workload,
    reader: &'a Reader<'a>,
    /// Outermost first.
    rounds: Vec<u64>,
    item: usize,
    /// Names that were used before any step defined them, and may yet be.
    doubtful_buffers: Vec<(BufferId, usize)>,
    /// For the buffers that this expansion named first, whether a step allocates them.
    allocated: Vec<bool>,
    first_new_buffer: usize,
    /// Older names that no step allocates any longer, since a fork has dropped it.
    forked_away: FastSet<BufferId>,
    ops: Definitions,
    events: Definitions,
    graphs: Graphs,
    requests: LatestRequests,
    streams_with_events: FastSet<Stream>,
    weight: usize,
    /// The index of each question's mark, and of its item.
    questions: Vec<(usize, usize)>,
    /// Only a typed launch may name a kernel.
    bare_kernels: Option<BareKernels>,
    /// Whether a step came out otherwise than it was written, so that its text cannot stand for it.
    has_completed_a_launch: bool,
}

impl<'a> Expander<'a> {
    pub fn new(workload: &'a mut Workload, reader: &'a Reader<'a>) -> Self {
        let mut ops = Definitions::default();
        let mut events = Definitions::default();
        let named = (0..workload.buffers.end()).filter(|&index| workload.buffers.get(index).is_some());
        let mut forked_away: FastSet<BufferId> = named.map(BufferId::new).collect();
        for step in &workload.steps {
            if let Some(request) = step.request().filter(|_| !forked_away.is_empty()) {
                forked_away.remove(&request.buffer);
            }
            match step {
                Step::Load(op) => _ = ops.define(&op.name),
                Step::RecordEvent(event, _) => _ = events.define(event),
                _ => {}
            }
        }
        Self {
            ops,
            events,
            streams_with_events: FastSet::default(),
            graphs: Graphs::of(workload),
            requests: LatestRequests::default(),
            first_new_buffer: workload.buffers.end(),
            forked_away,
            workload,
            reader,
            rounds: Vec::new(),
            item: 0,
            doubtful_buffers: Vec::new(),
            allocated: Vec::new(),
            weight: 0,
            questions: Vec::new(),
            bare_kernels: None,
            has_completed_a_launch: false,
        }
    }

    pub fn for_typing(self) -> Self {
        Self { bare_kernels: Some(BareKernels::default()), ..self }
    }

    /// Adds one outermost item. `source` is how it was written.
    pub fn add<'s>(&mut self, item: &Item, source: impl FnOnce() -> Option<&'s str>) -> Result<(), ScenarioError> {
        let limits = self.reader.limits;
        if depth(item) > limits.nesting {
            return Err(self.mistake(
                format!("repeats nest deeper than the limit of {}; raise that with --max-nesting", limits.nesting),
                "",
            ));
        }
        self.weigh(weight(item))?;
        let steps = self.workload.steps.len();
        let marks = self.workload.marks.len();
        self.expand(item)?;
        if matches!(item, Item::Repeat { .. } | Item::Churn { .. } | Item::Capture { .. })
            && self.workload.steps.len() > steps
            && !self.has_completed_a_launch
            && let Some(text) = source()
        {
            let steps = steps..self.workload.steps.len();
            let marks = marks..self.workload.marks.len();
            self.workload.repeats.push(RepeatSource { steps, marks, text: text.trim().into() });
        }
        self.item += 1;
        Ok(())
    }

    fn weigh(&mut self, more: usize) -> Result<(), ScenarioError> {
        self.weight = self.weight.saturating_add(more);
        if self.weight <= self.reader.limits.steps {
            return Ok(());
        }
        let limit = Count(self.reader.limits.steps as u64);
        Err(self.mistake(
            format!("this takes the scenario over the limit of {limit} steps; raise that with --max-steps"),
            "",
        ))
    }

    /// Checks that every name that was used is defined somewhere. Returns the mistakes that are worth only a warning.
    pub fn finish(self) -> Result<Vec<ScenarioError>, ScenarioError> {
        let is_allocated = |index: usize| match index.checked_sub(self.first_new_buffer) {
            Some(new) => self.allocated[new],
            None => !self.forked_away.contains(&BufferId::new(index)),
        };
        let buffers = &self.workload.buffers;
        if let Some(&(buffer, item)) = self.doubtful_buffers.iter().find(|(buffer, _)| !is_allocated(buffer.index())) {
            let name = buffers.get(buffer.index()).unwrap_or_default();
            let known = (0..buffers.end()).filter(|&index| is_allocated(index)).filter_map(|index| buffers.get(index));
            return Err(undefined("allocates", name, item, known));
        }
        self.ops.check("loads an op called")?;
        self.events.check("records an event called")?;
        self.graphs.check()?;
        Ok(self.unasked())
    }

    fn mistake(&self, message: String, word: &str) -> ScenarioError {
        ScenarioError { message, word: word.into(), item: self.item }
    }

    fn spell<'t>(&self, name: &'t str) -> Cow<'t, str> {
        counters::spell(name, &self.rounds)
    }

    fn size(&self, size: &RequestSize) -> Result<u64, ScenarioError> {
        match size {
            RequestSize::Drawn(draw) => Ok(draw.at(self.workload.steps.len())),
            RequestSize::Counted(text) => parse_size(&self.spell(text)).map_err(|message| self.mistake(message, text)),
        }
    }

    fn buffer(&mut self, name: &str, allocates: bool) -> BufferId {
        let name = self.spell(name);
        // A trace's buffers go by names that are in no table.
        let may_be_traced = !allocates && self.workload.evidence.is_recorded();
        let traced = if may_be_traced { self.workload.find_buffer(&name) } else { None };
        let buffer = traced.unwrap_or_else(|| BufferId::new(self.workload.buffers.intern(&name)));
        if let Some(new) = buffer.index().checked_sub(self.first_new_buffer) {
            if new == self.allocated.len() {
                self.allocated.push(false);
                if !allocates {
                    self.doubtful_buffers.push((buffer, self.item));
                }
            }
            self.allocated[new] |= allocates;
        } else if allocates {
            self.forked_away.remove(&buffer);
        } else if self.forked_away.contains(&buffer) {
            self.doubtful_buffers.push((buffer, self.item));
        }
        buffer
    }

    fn expand(&mut self, item: &Item) -> Result<(), ScenarioError> {
        let step = match item {
            Item::Alloc { name, size, align, stream, pool, prefer, frame } => {
                let frame = frame.as_deref().map(|frame| self.spell(frame));

                let (stream, pool) =
                    self.graphs.open.as_ref().map_or((*stream, *pool), |(open, _)| (open.stream, open.pool));
                Step::Alloc(Request {
                    prefer: prefer.as_deref().map(|name| self.buffer(name, false)),
                    buffer: self.buffer(name, true),
                    size: self.size(size)?,
                    align: align.map(|align| align.0),
                    stream,
                    pool,
                    stack: frame
                        .map_or(StackId::EMPTY, |frame| Arc::make_mut(&mut self.workload.stacks).intern_label(&frame)),
                })
            }
            Item::Free(name) => Step::Free(self.buffer(name, false)),
            Item::Resize { name, size } => {
                let buffer = self.buffer(name, false);
                Step::Resize(Request { size: self.size(size)?, ..self.request_like(buffer) })
            }
            Item::Fork { name, from } => {
                let from = self.buffer(from, false);
                Step::Fork { request: Request { buffer: self.buffer(name, true), ..self.request_like(from) }, from }
            }
            Item::EmptyCache => Step::EmptyCache,
            Item::Commit => Step::Commit,
            Item::Reset => Step::Reset,
            Item::RecordStream { name, stream } => Step::RecordStream(self.buffer(name, false), *stream),
            Item::Sync(stream) => Step::Sync(*stream),
            Item::RecordEvent { name, stream } => self.record_event(name, *stream)?,
            Item::WaitEvent { name, stream } => {
                let event = self.spell(name).into();
                self.events.note_use(&event, self.item);
                Step::WaitEvent(event, *stream)
            }
            Item::CreatePool { pool: Pool(0), .. } | Item::DeletePool(Pool(0)) => {
                return Err(self.mistake("pool 0 is the default pool; private ones are numbered from 1".into(), "0"));
            }
            &Item::CreatePool { pool, no_split, use_on_oom, flushes } => {
                Step::CreatePool(pool, PoolRules { no_split, use_on_oom, flushes })
            }
            Item::DeletePool(pool) => Step::DeletePool(*pool),
            Item::Write { name, values } => Step::Write(self.buffer(name, false), values.clone()),
            Item::Read(name) => Step::Read(self.buffer(name, false)),
            Item::LoadOp { name, inputs, outputs, scratch, tasks, stream } => {
                let tasks = tasks.iter().map(WrittenTask::task).collect();
                let form = OpForm::Static { inputs: inputs.0.clone(), outputs: outputs.0.clone(), tasks };
                self.load(Op { name: self.spell(name).into(), stream: *stream, scratch: scratch.0.clone(), form })?
            }
            &Item::LoadDynamicOp { ref name, inputs, outputs, kernel, value, ref scratch, stream } => {
                let form = OpForm::Dynamic { inputs: inputs.into(), outputs: outputs.into(), kernel, value };
                self.load(Op { name: self.spell(name).into(), stream, scratch: scratch.0.clone(), form })?
            }
            Item::Launch { op, inputs, outputs, input_shapes, output_shapes } => {
                let op = self.spell(op).into();
                let [inputs, outputs] =
                    [inputs, outputs].map(|names| names.iter().map(|name| self.buffer(name, false)).collect());
                let input_shapes = input_shapes.clone();
                let output_shapes = output_shapes.clone();
                self.launch(Launch { op, inputs, outputs, input_shapes, output_shapes })?
            }
            Item::Capture { name, pool, stream, steps } => self.capture(name, *pool, *stream, steps)?,
            Item::Replay(name) => {
                let graph = self.spell(name).into();
                let weight = self.graphs.replay(&graph, self.item);
                self.weigh(weight)?;
                Step::Replay(graph)
            }
            Item::Repeat { times, reverse, steps } => return self.repeat(*times, *reverse, steps),
            Item::Churn { .. } => return Churn::of(item).map_or(Ok(()), |churn| self.churn(&churn)),
            Item::Note(text) => return self.mark(MarkKind::Note(text.clone())),
            Item::AskWhere(text) => return self.ask(Question::Where, text),
            Item::AskFits(text) => return self.ask(Question::Fits, text),
            Item::AskNumber { text, of } => return self.ask(Question::Number(*of), text),
            Item::AskChoice { text, choices, answer } => {
                return self.ask(Question::Choice { choices: choices.clone(), answer: answer.clone() }, text);
            }
            Item::Expect {
                allocator,
                status,
                segment,
                offset,
                block_size,
                reserved,
                high_water,
                free_blocks,
                largest_free_block,
                reason,
                hazard,
                rebased,
                values,
            } => {
                let bytes = |size: &Option<Size>| size.map(|size| size.0);
                let expectation = Expectation {
                    allocator: allocator.as_deref().map(|spec| self.allocator(spec)).transpose()?,
                    status: *status,
                    segment: *segment,
                    offset: bytes(offset),
                    block_size: bytes(block_size),
                    reserved: bytes(reserved),
                    high_water: bytes(high_water),
                    free_blocks: free_blocks.map(|count| count as usize),
                    largest_free_block: bytes(largest_free_block),
                    reason: reason.as_deref().map(String::from),
                    hazard: hazard.as_deref().map(String::from),
                    rebased: *rebased,
                    values: values.as_deref().map(Vec::from),
                };
                return self.mark(MarkKind::Expect(Arc::new(expectation)));
            }
        };
        self.workload.steps.push(step);
        Ok(())
    }

    fn request_like(&mut self, source: BufferId) -> Request {
        let latest = self.requests.of(source, &self.workload.steps);
        Request { prefer: None, ..latest.unwrap_or(Request::new(source, 0)) }
    }

    /// Adds all of it but its last step, which it returns.
    fn capture(
        &mut self,
        name: &str,
        pool: Option<Pool>,
        stream: Stream,
        items: &[Item],
    ) -> Result<Step, ScenarioError> {
        let graph = self.spell(name).into();
        let start = self.graphs.begin(graph, pool, stream, items, self.workload.steps.len(), self.item)?;
        self.workload.steps.push(start);
        for item in items {
            self.expand(item)?;
        }
        Ok(self.graphs.end(self.workload.steps.len()))
    }

    /// A capture cannot hold it, so there it goes before the capture.
    fn add_implied_load(&mut self, load: Step) {
        let Some((_, start)) = &mut self.graphs.open else { return self.workload.steps.push(load) };
        self.workload.steps.insert(*start, load);
        for mark in self.workload.marks.iter_mut().rev().take_while(|mark| mark.at > *start) {
            mark.at += 1;
        }
        *start += 1;
    }

    fn record_event(&mut self, name: &str, stream: Stream) -> Result<Step, ScenarioError> {
        self.streams_with_events.insert(stream);
        if self.streams_with_events.len() > MAX_STREAMS_WITH_EVENTS {
            let message = format!("at most {MAX_STREAMS_WITH_EVENTS} streams may record events");
            return Err(self.mistake(message, "RecordEvent"));
        }
        let event = self.spell(name).into();
        self.events.define(&event);
        Ok(Step::RecordEvent(event, stream))
    }

    fn repeat(&mut self, times: u64, reverse: bool, items: &[Item]) -> Result<(), ScenarioError> {
        if items.is_empty() {
            return Ok(());
        }
        for round in 0..times {
            self.rounds.push(if reverse { times - 1 - round } else { round });
            for item in items {
                self.expand(item)?;
            }
            self.rounds.pop();
        }
        Ok(())
    }

    fn churn(&mut self, churn: &Churn) -> Result<(), ScenarioError> {
        let lives = churn.lives(&self.rounds).map_err(|message| self.mistake(message.into(), "Churn"))?;
        self.weigh(churn.weight_of_growth(&lives))?;
        churn.moves(&lives, |made| {
            let step = match made {
                ChurnStep::Alloc { name, size } => Step::Alloc(Request::new(self.buffer(&name, true), size)),
                ChurnStep::Free { name } => Step::Free(self.buffer(&name, false)),
            };
            self.workload.steps.push(step);
        });
        Ok(())
    }

    fn ask(&mut self, question: Question, text: &Arc<str>) -> Result<(), ScenarioError> {
        self.questions.push((self.workload.marks.len(), self.item));
        self.mark(MarkKind::Ask(question, text.clone()))
    }

    /// One for each outermost item that has a question which will not be asked.
    fn unasked(&self) -> Vec<ScenarioError> {
        let workload = &*self.workload;
        let mut mistakes: Vec<ScenarioError> = Vec::new();
        for &(index, item) in &self.questions {
            let Mark { at, kind: MarkKind::Ask(question, _) } = &workload.marks[index] else { continue };
            if mistakes.len() == MAX_WARNINGS || mistakes.last().is_some_and(|last| last.item == item) {
                continue;
            }
            let is_passed_over = || workload.question_at(*at).is_some_and(|asked| asked.mark != index);
            let objection = question.objection(workload.steps.get(*at));
            if let Some(why) =
                objection.or_else(|| is_passed_over().then_some("another follows it before the same step"))
            {
                mistakes.push(ScenarioError {
                    message: format!("this question is not asked: {why}"),
                    word: "Ask".into(),
                    item,
                });
            }
        }
        mistakes
    }

    fn mark(&mut self, kind: MarkKind) -> Result<(), ScenarioError> {
        let at = self.workload.steps.len();
        if at == 0 && matches!(kind, MarkKind::Expect(_)) {
            return Err(self.mistake("an Expect checks the step before it, and there is none".into(), "Expect"));
        }
        self.workload.marks.push(Mark { at, kind });
        Ok(())
    }

    /// A bare name stands for the scenario's one allocator of that name, whatever its options.
    fn allocator(&self, written: &str) -> Result<String, ScenarioError> {
        let spec = (self.reader.check_spec)(written).map_err(|message| self.mistake(message, written))?;
        let mut same_name = self.workload.allocators.iter().filter(|own| own.split(',').next() == Some(&spec));
        Ok(match (same_name.next(), same_name.next()) {
            (Some(only), None) => only.clone(),
            _ => spec,
        })
    }

    fn launch(&mut self, mut launch: Launch) -> Result<Step, ScenarioError> {
        if let Some(kernels) = &mut self.bare_kernels {
            let written = launch.clone();
            let op =
                kernels.complete(&mut launch, &self.workload.steps).map_err(|message| self.mistake(message, ""))?;
            self.has_completed_a_launch |= op.is_some() || launch != written;
            if let Some(op) = op {
                let load = self.load(op)?;
                self.add_implied_load(load);
            }
        }
        self.ops.note_use(&launch.op, self.item);
        Ok(Step::Launch(Arc::new(launch)))
    }

    fn load(&mut self, op: Op) -> Result<Step, ScenarioError> {
        tasks::check(&op).map_err(|mistake| self.mistake(mistake.message, &mistake.word))?;
        self.ops.define(&op.name);
        Ok(Step::Load(Arc::new(op)))
    }
}
