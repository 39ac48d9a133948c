//! Gathers a log's messages into OOMs. Ranks fail together, and an error is often printed several times on its way out, by
//! each layer in its own words.

use std::collections::VecDeque;

use super::gathered::{GatheredOom, LogPlace, MAX_SEARCHES};
use super::line::LogExcerpt;
use super::line::LogLine;
use super::parsed::{self, ParsedMessage};
use super::start_up::{self, LoggedFact};
use super::traceback::{self, Traceback};
use crate::workload::{FrameId, LoggedFigure, MemoryKind, Message, MessageFigures, MessageSource, Stacks, StartUp};

/// Past this many, each new one takes the place of the latest.
const MAX_OOMS: usize = 200;
/// So many messages of an OOM with no figures are searched, since only a traceback tells an error of the card from one of pinned memory.
const MAX_BARE_SEARCHES: usize = 100;
/// So many are searched for as a log is read, since their frames are kept. The last OOM's is searched for at the end.
const MAX_TRACEBACKS: usize = 2000;
/// Another layer tells of the same failure within so many bytes.
const RETOLD_WITHIN: u64 = 16 << 10;
/// So many of the latest messages may be told of again.
const RECENT: usize = 64;

struct RecentMessage {
    oom: usize,
    offset: u64,
    /// The start of its line.
    prefix: String,
}

#[derive(Default)]
pub struct MessageCollector {
    ooms: Vec<GatheredOom>,
    recent: VecDeque<RecentMessage>,
    start_up: StartUp,
    stacks: Stacks,
    /// How many were left out for want of room.
    dropped: usize,
    searches: usize,
    /// The latest OOM that came after the last search, and its message.
    unsearched: Option<(usize, LogExcerpt)>,
}

pub struct CollectedMessages {
    pub ooms: Vec<Message>,
    pub stacks: Stacks,
    pub dropped: usize,
}

impl MessageCollector {
    pub fn take(&mut self, line: &LogLine, place: LogPlace) {
        let passage = line.passage();
        for fact in start_up::read(&passage) {
            self.take_fact(&fact);
        }
        for said in parsed::read(&passage) {
            self.take_message(said, line, place);
        }
    }

    pub fn finish(mut self) -> CollectedMessages {
        self.end_start();
        let mut stacks = self.stacks;
        if let Some((index, excerpt)) = self.unsearched {
            let Traceback { frames, code, .. } = traceback::read(&excerpt.line(), &mut stacks);
            (self.ooms[index].frames, self.ooms[index].message.code) = (frames, code);
        }
        let finished = |oom: GatheredOom| Message { stack: stacks.intern(&oom.frames), ..oom.message };
        CollectedMessages { ooms: self.ooms.into_iter().map(finished).collect(), stacks, dropped: self.dropped }
    }

    fn take_fact(&mut self, fact: &LoggedFact) {
        // TensorFlow's statistics end the dump of the failure before them.
        let latest = self.recent.back().map(|recent| &mut self.ooms[recent.oom].message);
        if let Some(message) = latest.filter(|message| message.source.uses_bfc() && fact.gpu.is_none()) {
            let figure = match fact.figure() {
                Some(LoggedFigure::AllocatorLimit) => Some(&mut message.figures.limit),
                Some(LoggedFigure::InUse) => Some(&mut message.figures.allocated),
                _ => None,
            };
            if let Some(figure) = figure {
                figure.get_or_insert(fact.value as u64);
                return;
            }
        }
        if fact.figure() == Some(LoggedFigure::HasStarted) {
            for oom in self.ooms.iter_mut().filter(|oom| oom.is_of_this_start) {
                oom.message.was_survived |= oom.message.source == MessageSource::LlamaCpp;
            }
        }
        let has_failed = self.ooms.iter().any(|oom| oom.is_of_this_start && !oom.message.was_survived);
        if fact.is_of_new_start(&self.start_up, has_failed) {
            self.end_start();
        }
        fact.add_to(&mut self.start_up);
    }

    /// Some figures are logged after the failure, so its OOMs get them only now.
    fn end_start(&mut self) {
        for oom in self.ooms.iter_mut().filter(|oom| oom.is_of_this_start) {
            oom.is_of_this_start = false;
            let Message { source, memory, gpu, figures, start_up, .. } = &mut oom.message;
            start_up.clone_from(&self.start_up);
            if source.uses_bfc() && *memory == MemoryKind::Card && figures.limit.is_none() {
                let stated = start_up.amount(LoggedFigure::AllocatorLimit);
                figures.limit = stated.or(start_up.amount_on(LoggedFigure::AllocatorLimit, gpu.or(Some(0))));
                figures.allocated = start_up.amount(LoggedFigure::InUse);
            }
        }
        self.start_up = start_up::carried_over(&self.start_up);
    }

    fn take_message(&mut self, mut said: ParsedMessage, line: &LogLine, place: LogPlace) {
        let is_bare = said.figures == MessageFigures::default() && said.memory == MemoryKind::Card;
        let max_searches = if is_bare { MAX_BARE_SEARCHES } else { MAX_SEARCHES };
        let is_known = self.repeated(&said).is_some_and(|index| self.ooms[index].searches >= max_searches);
        let mut traceback = Traceback::default();
        if !is_known && said.wording.source != MessageSource::LlamaCpp && self.searches < MAX_TRACEBACKS {
            self.searches += 1;
            traceback = traceback::read(line, &mut self.stacks);
        }
        let is_drivers = matches!(said.wording.source, MessageSource::Driver | MessageSource::CuPy);
        if is_bare && is_drivers && is_pinning(&traceback, &self.stacks) {
            said.memory = MemoryKind::Pinned;
        }
        let chained = self.chained(&said, &traceback, line, place);
        let earlier = chained.or_else(|| self.retold(&said, line, place)).or_else(|| self.repeated(&said));
        let index = earlier.unwrap_or_else(|| self.add(&said, place));

        let oom = &mut self.ooms[index];
        let lacks_frames = oom.frames.is_empty() && traceback.frames.is_empty();
        if self.searches >= MAX_TRACEBACKS && earlier.is_none() && lacks_frames {
            self.unsearched = Some((index, line.excerpt()));
        }
        oom.searches += 1;
        if oom.frames.is_empty() {
            (oom.frames, oom.message.code) = (traceback.frames, traceback.code);
        } else if chained.is_some() && oom.message.count == 1 && oom.searches <= MAX_SEARCHES {
            let callers = callers(&oom.frames, &traceback.frames, &self.stacks);
            oom.frames.extend(callers);
            let has_own_figures = said.figures.total.is_some() && said.figures != oom.message.figures;
            let is_direct = traceback.chain.is_some_and(|chain| chain.is_direct);
            oom.message.was_retried |= !is_direct && has_own_figures && oom.message.figures.total.is_some();
        }
        oom.absorb(said, line, place, chained.is_some());

        if self.recent.len() == RECENT {
            self.recent.pop_front();
        }
        let prefix = line.text[..line.text.floor_char_boundary(200)].into();
        self.recent.push_back(RecentMessage { oom: index, offset: place.offset, prefix });
    }

    /// The OOM that was being handled when this exception was raised.
    fn chained(&self, said: &ParsedMessage, traceback: &Traceback, line: &LogLine, place: LogPlace) -> Option<usize> {
        let distance = &traceback.chain.as_ref()?.distance;
        let is_cause = |recent: &&RecentMessage| {
            distance.contains(&((place.offset - recent.offset) as usize))
                && !line.is_others(&recent.prefix)
                && self.ooms[recent.oom].message.memory == said.memory
        };
        self.recent.iter().rfind(is_cause).map(|recent| recent.oom)
    }

    /// The OOM that its process has just told of in other words.
    fn retold(&self, said: &ParsedMessage, line: &LogLine, place: LogPlace) -> Option<usize> {
        let near = self.recent.iter().rev().take_while(|recent| place.offset - recent.offset < RETOLD_WITHIN);
        let mut own = near.filter(|recent| !line.is_others(&recent.prefix));
        own.next().map(|recent| recent.oom).filter(|&index| self.ooms[index].is_retold_by(said))
    }

    /// The OOM that it is another of, as from another rank or another step.
    fn repeated(&self, said: &ParsedMessage) -> Option<usize> {
        self.ooms.iter().rposition(|oom| oom.is_repeated_by(said, &self.start_up))
    }

    fn add(&mut self, said: &ParsedMessage, place: LogPlace) -> usize {
        if self.ooms.len() == MAX_OOMS {
            self.ooms.pop();
            self.recent.retain(|recent| recent.oom < MAX_OOMS - 1);
            self.dropped += 1;
        }
        self.ooms.push(GatheredOom::new(said, place));
        self.ooms.len() - 1
    }
}

/// The first traceback starts in the function that caught its exception. The second has that function's callers, and then
/// what its handler did, which is no part of the first failure.
fn callers<'a>(first: &[FrameId], second: &'a [FrameId], stacks: &Stacks) -> &'a [FrameId] {
    let function = |frame: &FrameId| {
        let frame = stacks.frame(*frame);
        (&stacks.line(frame.line).file, frame.function)
    };
    let catcher = first.last().map(function);
    second.iter().position(|frame| Some(function(frame)) == catcher).map_or(&[], |index| &second[index + 1..])
}

fn is_pinning(traceback: &Traceback, stacks: &Stacks) -> bool {
    // DeepSpeed pins the buffers that it offloads to, in a call that runs over several lines.
    let is_named =
        |text: &str| ["pin_memory", "pinned_memory", "flat_cpu_memory"].iter().any(|name| text.contains(name));
    let innermost = traceback.frames.first().map(|&frame| stacks.frame(frame));
    let in_frame = innermost.is_some_and(|frame| is_named(frame.function) || is_named(&stacks.line(frame.line).file));
    in_frame || traceback.code.first().is_some_and(|code| is_named(code) && !code.contains("pin_memory=False"))
}
