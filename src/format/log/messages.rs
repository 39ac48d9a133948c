//! Gathers a log's messages into OOMs. Ranks fail together, and an error is often printed several times on its way out.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::context::{bare, rank_of, traceback, unwrapped};
use super::wordings::{self, ParsedMessage};
use crate::base::shorten;
use crate::workload::{Message, MessageSource, StackId, Stacks};

/// Past this many, each new one takes the place of the latest.
const MAX_OOMS: usize = 200;
const MAX_RANKS: usize = 4096;
/// The first few messages of an OOM are searched for a traceback, until one has it.
const MAX_SEARCHES: usize = 8;
/// All that are searched for in one log. Their frames are kept.
const MAX_TRACEBACKS: usize = 2000;

#[derive(Default)]
pub struct MessageCollector {
    pub ooms: Vec<Message>,
    pub stacks: Stacks,
    /// How many were left out for want of room.
    pub dropped: usize,
    searches: usize,
}

/// Whether two sizes are the same, given that one may be rounded to 256 bytes, or to two decimals.
pub fn is_same_request(a: Option<u64>, b: Option<u64>) -> bool {
    a.zip(b).is_none_or(|(a, b)| a.abs_diff(b) < 256.max(a / 150))
}

fn repeats(said: &ParsedMessage, oom: &Message) -> bool {
    let (new, old) = (&said.figures, &oom.figures);
    if said.is_host_memory != oom.is_host_memory {
        return false;
    }
    if said.source.uses_bfc() {
        return oom.source.uses_bfc() && is_same_request(new.request, old.request);
    }
    // Ranks differ a little. One that differs much may have failed for another reason.
    let tolerance = old.total.unwrap_or(0) / 20;
    let is_near = |a: Option<u64>, b: Option<u64>| a.zip(b).map_or(a == b, |(a, b)| a.abs_diff(b) <= tolerance);
    said.source == oom.source
        && new.request == old.request
        && new.total == old.total
        && is_near(new.allocated, old.allocated)
        && is_near(new.reserved, old.reserved)
        && is_near(new.free, old.free)
}

fn op_of(line: &str) -> Option<String> {
    let (_, rest) = line.split_once("requested by op").or_else(|| line.split_once("[Op:"))?;
    Some(shorten(rest.split_whitespace().next()?.trim_end_matches(']'), 200).into())
}

impl MessageCollector {
    /// Takes those that start on the first line of `text`, and returns how many bytes of it they take.
    pub fn take<'a>(&mut self, text: &str, line: usize, before: impl Fn() -> Cow<'a, str>) -> Option<usize> {
        let first = bare(text.split(['\n', '\r']).next()?);
        let rank = rank_of(&first);
        let (joined, length) = unwrapped(text, rank)?;
        for said in wordings::read(&joined) {
            let index = self.place(said, line);
            let oom = &mut self.ooms[index];
            oom.count += 1;
            oom.last_line = line;
            oom.ranks.extend(rank.filter(|_| oom.ranks.len() < MAX_RANKS));
            oom.op = oom.op.take().or_else(|| op_of(&first));
            if oom.stack == StackId::EMPTY && oom.count <= MAX_SEARCHES && self.searches < MAX_TRACEBACKS {
                self.searches += 1;
                oom.stack = traceback(&before(), rank, &mut self.stacks);
            }
        }
        Some(length)
    }

    /// The index of its OOM.
    fn place(&mut self, said: ParsedMessage, line: usize) -> usize {
        if let Some(index) = self.ooms.iter().rposition(|oom| repeats(&said, oom)) {
            let oom = &mut self.ooms[index];
            oom.gpus.extend(said.gpu.filter(|_| oom.gpus.len() < MAX_RANKS));
            oom.gpu = oom.gpu.or(said.gpu);
            oom.tensor = oom.tensor.take().or(said.tensor);
            oom.figures.request = oom.figures.request.or(said.figures.request);
            oom.figures.program_total = oom.figures.program_total.or(said.figures.program_total);
            if said.source == MessageSource::Xla {
                // The allocator's own line reads the same under either framework.
                oom.source = said.source;
            }
            return index;
        }
        if self.ooms.len() == MAX_OOMS {
            self.ooms.pop();
            self.dropped += 1;
        }
        let ParsedMessage { source, backend, is_host_memory, gpu, figures, tensor } = said;
        self.ooms.push(Message {
            source,
            backend,
            is_host_memory,
            gpu,
            figures,
            line,
            tensor,
            op: None,
            stack: StackId::EMPTY,
            count: 0,
            last_line: line,
            ranks: BTreeSet::new(),
            gpus: gpu.into_iter().collect(),
        });
        self.ooms.len() - 1
    }
}
