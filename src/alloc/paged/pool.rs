//! The physical pages: who holds each, and the queue of those that nobody does.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::alloc::fixed_pool::FixedPool;
use crate::alloc::{AllocContext, Event, Marker};
use crate::base::Bytes;
use crate::heap::{AllocationInfo, BinId, BlockId, BlockOrigin, Heap, NewIds, State};
use crate::workload::{Birth, BufferId, Request, StackId, Stream};

/// The bin is the queue. Pages have one size, so their ties order them, and what was never used is no smaller and comes last.
const QUEUE: BinId = BinId::new(0);
const NEVER_USED: u64 = 1 << 40;

#[derive(Clone)]
pub struct PagePool {
    pool: FixedPool,
    pub page_size: u64,
    pub count: u64,
    pub free: u64,
    /// Those that have been used since the last reset, from page 0.
    pages: Vec<PhysicalPage>,
    /// Of each page's holders, the last is the one that it is labelled with.
    holders: BTreeMap<(u32, HolderRank), PageHolder>,
    /// It counts down, which puts each page that comes back at the front.
    next_tie: u64,
}

#[derive(Clone, Copy)]
struct PhysicalPage {
    block: BlockId,
    holders: u32,
}

/// One table's entry for a page.
#[derive(Clone, Copy)]
pub struct PageHolder {
    buffer: BufferId,
    born: Birth,
    filled: u64,
    stack: StackId,
    stream: Stream,
}

/// The bytes that it fills, and then its age.
type HolderRank = (u64, Reverse<Birth>);

impl PageHolder {
    pub fn new(request: &Request, born: Birth, filled: u64) -> Self {
        Self { buffer: request.buffer, born, filled, stack: request.stack, stream: request.stream }
    }

    fn rank(self) -> HolderRank {
        (self.filled, Reverse(self.born))
    }
}

impl PagePool {
    pub fn reserve(ctx: &mut AllocContext, page_size: u64, pool: Option<u64>) -> Result<Self, String> {
        let size = FixedPool::size_on(ctx, pool)?;
        let count = size / page_size;
        if count == 0 {
            return Err(format!("a pool of {} has no room for a page of {}", Bytes(size), Bytes(page_size)));
        }
        ctx.heap.add_bin();
        let (pool, block) = FixedPool::reserve(ctx, size)?;
        if count * page_size < size {
            let rest = ctx.heap.split(block, count * page_size);
            ctx.heap.set_state(rest, State::Stranded);
            ctx.heap.set_origin(rest, BlockOrigin::AbandonedTail);
        }
        ctx.heap.insert_free(block, QUEUE, NEVER_USED);
        Ok(Self {
            pool,
            page_size,
            count,
            free: count,
            pages: Vec::new(),
            holders: BTreeMap::new(),
            next_tie: NEVER_USED,
        })
    }

    pub fn marker(&self) -> Marker {
        self.pool.marker()
    }

    pub fn holders(&self, page: u32) -> u32 {
        self.pages.get(page as usize).map_or(0, |page| page.holders)
    }

    pub fn block(&self, page: u32) -> BlockId {
        self.pages[page as usize].block
    }

    pub fn queue<'a>(&'a self, heap: &'a Heap) -> impl Iterator<Item = u64> + 'a {
        let number = |address: u64| (address - self.pool.base) / self.page_size;
        heap.bin(QUEUE)
            .from(0)
            .flat_map(move |entry| number(heap[entry.block].address)..number(heap[entry.block].end()))
    }

    /// From the front of the queue, which is not empty, for entry `index` of a table.
    pub fn take(&mut self, ctx: &mut AllocContext, holder: PageHolder, index: usize) -> u32 {
        let block = ctx.heap.bin(QUEUE).at_least(0, 0).expect("the caller has counted the free pages").block;
        ctx.heap.remove_free(block);
        if ctx.heap[block].size > self.page_size {
            let rest = ctx.heap.split(block, self.page_size);
            ctx.heap.insert_free(rest, QUEUE, NEVER_USED);
        }
        let page = ((ctx.heap[block].address - self.pool.base) / self.page_size) as u32;
        if page as usize == self.pages.len() {
            self.pages.push(PhysicalPage { block, holders: 0 });
        }
        self.free -= 1;
        self.pool.note_taken(&ctx.heap, block);
        self.hold(ctx, page, holder);
        ctx.report(|heap| Event::TakePage { block: heap.span(block), page, index });
        page
    }

    pub fn hold(&mut self, ctx: &mut AllocContext, page: u32, holder: PageHolder) {
        self.pages[page as usize].holders += 1;
        self.holders.insert((page, holder.rank()), holder);
        self.label(ctx, page);
    }

    /// A table keeps the page, and fills more or less of it.
    pub fn refill(&mut self, ctx: &mut AllocContext, page: u32, old: PageHolder, new: PageHolder) {
        if old.filled != new.filled {
            self.holders.remove(&(page, old.rank()));
            self.holders.insert((page, new.rank()), new);
            self.label(ctx, page);
            ctx.report(|heap| Event::FillPage { block: heap.span(self.block(page)), page, filled: new.filled });
        }
    }

    pub fn let_go(&mut self, ctx: &mut AllocContext, page: u32, holder: PageHolder) {
        self.holders.remove(&(page, holder.rank()));
        self.pages[page as usize].holders -= 1;
        let PhysicalPage { block, holders } = self.pages[page as usize];
        ctx.report(|heap| Event::DropPage { block: heap.span(block), page, holders });
        if holders > 0 {
            return self.label(ctx, page);
        }
        ctx.heap.vacate(block, State::Free);
        ctx.heap.set_origin(block, BlockOrigin::Ordinary);
        self.next_tie -= 1;
        ctx.heap.insert_free(block, QUEUE, self.next_tie);
        self.free += 1;
    }

    fn label(&self, ctx: &mut AllocContext, page: u32) {
        let next_page = (page + 1, (0, Reverse(Birth::BEFORE_RECORDING)));
        let (_, &PageHolder { buffer, born, filled, stack, stream }) =
            self.holders.range(..next_page).next_back().expect("the page is held");
        ctx.heap.label_page(self.block(page), AllocationInfo { buffer, born, requested: filled, stack }, stream);
    }

    /// All the pages become one block again.
    pub fn reset(&mut self, ctx: &mut AllocContext) {
        let Some(&PhysicalPage { block: whole, .. }) = self.pages.first() else { return };
        let heap = &mut ctx.heap;
        heap.remove_free(whole);
        heap.vacate(whole, State::Free);
        heap.set_origin(whole, BlockOrigin::Ordinary);
        while let Some(next) = heap[whole].next.filter(|&next| heap[next].state != State::Stranded) {
            heap.remove_free(next);
            heap.vacate(next, State::Free);
            heap.join(whole, next);
        }
        heap.insert_free(whole, QUEUE, NEVER_USED);
        self.pages.clear();
        self.holders.clear();
        self.free = self.count;
    }

    pub fn renumber(&mut self, ids: &NewIds) {
        for page in &mut self.pages {
            page.block = ids.of(page.block);
        }
    }

    pub fn footprint(&self) -> usize {
        size_of_val(&*self.pages) + 2 * self.holders.len() * size_of::<(u32, HolderRank, PageHolder)>()
    }
}
