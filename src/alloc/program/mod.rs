//! An allocator that is someone's program. It decides where each block goes, and we check that and keep the heap.
//!
//! It is in no table, so no SPEC can name it, and no file can start one.

mod halt;
mod process;
mod protocol;
mod transcript;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

pub use halt::{BadAnswer, ProgramHalt};
use protocol::{ProgramAnswer, ProgramRequest};
pub use transcript::Exchange;
use transcript::TranscriptCursor;

use super::fixed_pool::FixedPool;
use super::{
    AllocContext, AllocError, AllocatorInfo, Event, HeapMarkers, Merging, Obstacle, Policy, PolicyFactory, Properties,
};
use crate::device::Budget;
use crate::heap::{BinId, BlockId, Heap, NewIds, Span};
use crate::workload::Request;

const GAPS: BinId = BinId::new(0);

pub const INFO: AllocatorInfo = AllocatorInfo {
    name: "program",
    source: "an allocator of your own, named by `--program` or `:program`",
    rules: &[
        "A program decides, and its own bins cannot be seen. What is shown as free is all that it has not handed out.",
        "It reads `start POOL`, `alloc ID SIZE ALIGN` and `free ID`, a line each. It answers an `alloc` with `OFFSET`, `OFFSET SIZE` or `oom`, and the others with `ok`.",
        "Text after a `#` in an answer is shown in Why.",
        "Each answer is checked, and a wrong one stops the run.",
    ],
    examples: &[],
    configure: |_| Err("its options go in its command. To change another allocator, press `a` first".into()),
    framework: None,
    tunables: None,
};

/// `words` must not be empty. All simulators that are started from the result share its answers.
pub fn start(words: Arc<[String]>) -> PolicyFactory {
    let beginning = TranscriptCursor::new(words);
    Arc::new(move |ctx, _| Ok(Box::new(Program::new(ctx, beginning.clone())?)))
}

#[derive(Clone)]
struct Program {
    place: TranscriptCursor,
    pool: FixedPool,
    /// By offset.
    live: BTreeMap<u64, GivenBlock>,
    next_id: u64,
}

#[derive(Clone, Copy)]
struct GivenBlock {
    id: u64,
    block: BlockId,
}

fn insert_free(ctx: &mut AllocContext, block: BlockId) {
    ctx.heap.insert_free(block, GAPS, ctx.heap[block].address);
}

impl Program {
    /// If the program fails here, that comes out at the first step, where there is room to show its last words.
    fn new(ctx: &mut AllocContext, place: TranscriptCursor) -> Result<Self, String> {
        ctx.heap.add_bin();
        let (pool, block) = FixedPool::reserve(ctx, FixedPool::size_on(ctx, None)?)?;
        insert_free(ctx, block);
        let mut program = Self { place, pool, live: BTreeMap::new(), next_id: 0 };
        program.ask(ctx, ProgramRequest::Start { pool: program.pool.size });
        Ok(program)
    }

    /// `None` once it has halted.
    fn ask(&mut self, ctx: &mut AllocContext, question: ProgramRequest) -> Option<ProgramAnswer> {
        if ctx.halt.is_some() {
            return None;
        }
        let number = self.place.asked;
        match self.place.ask(question).answer {
            Ok(answer) => {
                ctx.report(|_| Event::Answer { number });
                Some(answer)
            }
            Err(breakdown) => {
                ctx.halt = Some(ProgramHalt::Broken(breakdown));
                None
            }
        }
    }

    /// The free block in which an answer lies.
    fn check(&self, heap: &Heap, given: Span, asked: u64, align: u64) -> Result<BlockId, BadAnswer> {
        if given.size < asked {
            return Err(BadAnswer::TooSmall { asked });
        }
        if given.end() > self.pool.size {
            return Err(BadAnswer::OutOfPool { pool: self.pool.size });
        }
        let below = self.live.range(..given.offset).next_back().map(|(_, below)| below);
        let above = self.live.range(given.offset..given.end()).next().map(|(_, above)| above);
        if let Some(&GivenBlock { id, block }) =
            below.filter(|below| heap.span(below.block).end() > given.offset).or(above)
        {
            let allocation = heap[block].allocation.expect("a block that was given has its buffer");
            return Err(BadAnswer::Overlap { victim: heap.span(block), allocation, id });
        }
        if !given.offset.is_multiple_of(align) {
            return Err(BadAnswer::Misaligned { align });
        }
        // Free bytes that touch are one block here, so it is the one after the live block below.
        let gap = match below {
            Some(below) => heap[below.block].next,
            None => heap.segment_at(self.pool.base).map(|segment| heap[segment].first),
        };
        Ok(gap.expect("the bytes are in the pool, and free"))
    }
}

/// These mean something only for a program.
impl dyn Policy {
    /// The line that [`Event::Answer`] numbers, and its answer.
    pub fn exchange(&self, number: usize) -> Option<Exchange> {
        (self as &dyn Any).downcast_ref::<Program>()?.place.exchange(number)
    }

    /// No more steps are coming for now, so its process can end.
    pub fn end_process(&self) {
        if let Some(program) = (self as &dyn Any).downcast_ref::<Program>() {
            program.place.end_process();
        }
    }
}

impl Policy for Program {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        let size = request.size;
        let align = request.align.unwrap_or(1);
        if align == 0 {
            return Err(AllocError::AlignmentZero);
        }
        if size == 0 {
            ctx.report(|_| Event::NoBytes);
            return Ok(None);
        }
        let id = self.next_id;
        self.next_id += 1;
        let given = match self.ask(ctx, ProgramRequest::Alloc { id, size, align }) {
            Some(ProgramAnswer::Block { offset, size: stated }) => {
                Span { segment: 0, offset, size: stated.unwrap_or(size) }
            }
            Some(ProgramAnswer::Oom | ProgramAnswer::Ok) => return Err(AllocError::OutOfMemory { size, wanted: None }),
            None => return Err(AllocError::Halted),
        };
        let gap = self.check(&ctx.heap, given, size, align).map_err(|flaw| {
            ctx.halt = Some(ProgramHalt::Wrong { block: given, flaw });
            AllocError::Halted
        })?;
        ctx.report(|heap| Event::Give { block: given, gap: heap.span(gap) });
        ctx.heap.remove_free(gap);
        let carved = ctx.carve(gap, self.pool.base + given.offset, given.size);
        for rest in carved.leftovers() {
            insert_free(ctx, rest);
        }
        self.live.insert(given.offset, GivenBlock { id, block: carved.block });
        self.pool.note_taken(&ctx.heap, carved.block);
        Ok(Some(carved.block))
    }

    fn free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        let freed = ctx.heap.span(block);
        let given = self.live.remove(&freed.offset).expect("only a block that was given is freed");
        self.ask(ctx, ProgramRequest::Free { id: given.id });
        // These merges are ours, and say nothing of the program's.
        let observed = std::mem::replace(&mut ctx.observed, false);
        let gap = ctx.free_and_merge(block);
        ctx.observed = observed;
        ctx.report(|heap| Event::TakeBack { block: freed, gap: heap.span(gap) });
        insert_free(ctx, gap);
    }

    fn renumber(&mut self, ids: &NewIds) {
        for given in self.live.values_mut() {
            given.block = ids.of(given.block);
        }
    }

    fn footprint(&self) -> usize {
        2 * self.live.len() * size_of::<(u64, GivenBlock)>()
    }

    fn bin_name(&self, _bin: BinId) -> String {
        "not handed out".into()
    }

    fn obstacle(&self, ctx: &AllocContext, block: BlockId, _request: &Request, size: u64) -> Obstacle {
        if ctx.heap[block].size < size { Obstacle::TooSmall } else { Obstacle::Declined }
    }

    fn properties(&self, _budget: Budget) -> Properties {
        Properties { merging: Merging::Unknown, lists_by_address: true, ..Properties::default() }
    }

    fn markers(&self, _heap: &Heap) -> HeapMarkers {
        self.pool.marker().into()
    }
}
