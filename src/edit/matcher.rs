//! A query, made ready to test the allocations of one workload.

use super::{Query, QueryTerm};
use crate::heap::{AllocationInfo, Block, Heap};
use crate::job::Job;
use crate::workload::{Allocation, Pool, StackId, Stacks, Stream, Workload};

/// What a query can ask of an allocation.
pub struct Candidate {
    pub allocation: AllocationInfo,
    pub stream: Stream,
    pub pool: Pool,
    /// The position at which it is looked at. Its age is counted up to there.
    pub position: usize,
}

impl Candidate {
    /// At the end of its life, in a run of `steps` steps.
    pub fn of_row(row: &Allocation, steps: usize) -> Self {
        let Allocation { buffer, born, size: requested, stack, stream, pool, .. } = *row;
        let position = if row.is_never_freed() { steps } else { row.end().unwrap_or(born.position()) };
        Self { allocation: AllocationInfo { buffer, born, requested, stack }, stream, pool, position }
    }

    pub fn of_block(block: &Block, heap: &Heap, position: usize) -> Option<Self> {
        Some(Self { allocation: block.allocation?, stream: block.stream, pool: heap[block.segment].pool, position })
    }

    pub fn age(&self) -> usize {
        self.position.saturating_sub(self.allocation.born.position())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueryMatcher {
    pub query: Query,
    /// For each term, and then by stack, whether the stack satisfies it. Empty for a term that is not about stacks.
    stacks: Vec<Vec<bool>>,
}

impl QueryMatcher {
    pub fn new(query: &Query, workload: &Workload) -> Self {
        Self { stacks: query.terms.iter().map(|term| by_stack(term, &workload.stacks)).collect(), query: query.clone() }
    }

    pub fn matches(&self, candidate: &Candidate, workload: &Workload, job: &Job) -> bool {
        let allocation = candidate.allocation;
        self.query.terms.iter().zip(&self.stacks).all(|(term, stacks)| match term {
            _ if stacks.get(allocation.stack.index()) == Some(&true) => true,
            QueryTerm::Name(name) => is_named(allocation, name, workload),
            QueryTerm::Has(text) => {
                let name = workload.buffers.get(allocation.buffer.index());
                name.is_some_and(|name| name.to_lowercase().contains(&text.to_lowercase()))
            }
            QueryTerm::Blame(_) | QueryTerm::NoStack => false,
            QueryTerm::Holder(path) => job.holder(allocation, candidate.position) == Some(path),
            QueryTerm::Role(role) => job.role(allocation) == *role,
            QueryTerm::Phase(kind) => {
                allocation.born.step().and_then(|step| job.phase_at(step)).is_some_and(|phase| phase.kind == *kind)
            }
            QueryTerm::Stream(stream) => candidate.stream == *stream,
            QueryTerm::Pool(pool) => candidate.pool == *pool,
            QueryTerm::Size(sizes) => sizes.contains(&{ allocation.requested }),
            QueryTerm::Age(ages) => ages.contains(&(candidate.age() as u64)),
        })
    }
}

fn is_named(allocation: AllocationInfo, name: &str, workload: &Workload) -> bool {
    if let Some(own) = workload.buffers.get(allocation.buffer.index()) {
        return own.eq_ignore_ascii_case(name);
    }
    // A trace's names, such as `t12` and `old3`, would have to be made for every row.
    let (prefix, number) = allocation.born.step().map_or(("old", allocation.buffer.index()), |step| ("t", step + 1));
    name.strip_prefix(prefix).is_some_and(|digits| digits.parse() == Ok(number))
}

fn by_stack(term: &QueryTerm, stacks: &Stacks) -> Vec<bool> {
    let each = |test: &dyn Fn(StackId) -> bool| (0..stacks.count()).map(|stack| test(StackId::new(stack))).collect();
    match term {
        QueryTerm::Name(name) => {
            let lines = named_lines(name, stacks);
            each(&|stack| {
                stacks.frames(stack).any(|frame| lines[frame.line.index()] || frame.function.eq_ignore_ascii_case(name))
            })
        }
        QueryTerm::Has(text) => {
            let text = text.to_lowercase();
            let lines: Vec<bool> = stacks.lines().map(|line| line.to_string().to_lowercase().contains(&text)).collect();
            each(&|stack| stacks.frames(stack).any(|frame| lines[frame.line.index()]))
        }
        QueryTerm::Blame(name) => {
            let lines = named_lines(name, stacks);
            each(&|stack| stacks.blame(stack).is_some_and(|line| lines[line.index()]))
        }
        QueryTerm::NoStack => each(&|stack| stacks.blame(stack).is_none()),
        _ => Vec::new(),
    }
}

/// By line, whether `name` is it or its file.
fn named_lines(name: &str, stacks: &Stacks) -> Vec<bool> {
    stacks.lines().map(|line| is_path_end(&line.file, name) || is_path_end(&line.to_string(), name)).collect()
}

/// By whole folders, so that `serve.py:12` is not the end of `observe.py:12`.
pub(super) fn is_path_end(path: &str, ending: &str) -> bool {
    let ending = ending.trim_start_matches("./").trim_start_matches("~/");
    let mut parts = path.rsplit(['/', '\\']);
    ending.rsplit(['/', '\\']).all(|wanted| parts.next().is_some_and(|part| part.eq_ignore_ascii_case(wanted)))
}
