//! The blocks that a search finds at one moment, as a table.

use std::cmp::Reverse;

use crate::analysis::Blame;
use crate::edit::{Candidate, Query, QueryMatcher};
use crate::engine::Simulator;
use crate::heap::{AllocationInfo, Block, BlockId, State};
use crate::job::Job;
use crate::workload::{Role, Stream, Workload};

#[derive(Clone, Debug, Default)]
pub struct Matches {
    pub blocks: Vec<MatchingBlock>,
}

#[derive(Clone, Copy, Debug)]
pub struct MatchingBlock {
    pub id: BlockId,
    pub address: u64,
    /// As requested, or else the block's.
    pub size: u64,
    /// A search by size or segment also finds blocks with none.
    pub allocation: Option<AllocationInfo>,
    /// In steps, and for what is older than the trace since its start.
    pub age: Option<usize>,
    pub blame: Blame,
    pub role: Role,
    pub stream: Stream,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MatchOrder {
    #[default]
    Size,
    Age,
    Line,
}

impl Matches {
    /// Of the live blocks, largest first.
    pub fn of_query(query: &Query, sim: &Simulator, workload: &Workload, job: &Job) -> Self {
        let matcher = QueryMatcher::new(query, workload);
        let let_go = workload.just_freed(sim.position);
        let is_match = |block: &Block| {
            let candidate = Candidate::of_block(block, sim.heap(), sim.position).filter(|_| block.state == State::Used);
            candidate
                .is_some_and(|each| Some(each.allocation.buffer) != let_go && matcher.matches(&each, workload, job))
        };
        Self::of(is_match, MatchOrder::Size, sim, workload, job)
    }

    pub fn of(
        is_match: impl Fn(&Block) -> bool,
        order: MatchOrder,
        sim: &Simulator,
        workload: &Workload,
        job: &Job,
    ) -> Self {
        let heap = sim.heap();
        let mut blocks = Vec::new();
        for id in heap.blocks().filter(|&id| is_match(&heap[id])) {
            let Block { address, size, allocation, stream, .. } = heap[id];
            blocks.push(MatchingBlock {
                id,
                address,
                size: allocation.map_or(size, |allocation| allocation.requested),
                allocation,
                age: allocation.map(|allocation| sim.position.saturating_sub(allocation.born.position())),
                blame: Blame::of(&heap[id], &workload.stacks),
                role: allocation.map(|allocation| job.role(allocation)).unwrap_or_default(),
                stream,
            });
        }
        blocks.sort_by_key(|block| Reverse(block.size));
        match order {
            MatchOrder::Size => {}
            MatchOrder::Age => blocks.sort_by_key(|block| Reverse(block.age)),
            MatchOrder::Line => blocks.sort_by_key(|block| {
                let line = block.blame.line().map(|line| workload.stacks.line(line));
                (line.is_none(), line.map(|line| (line.file_name(), line.number)))
            }),
        }
        Self { blocks }
    }

    pub fn bytes(&self) -> u64 {
        self.blocks.iter().map(|block| block.size).sum()
    }
}
