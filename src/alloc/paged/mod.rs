//! A paged cache, as vLLM keeps keys and values: a buffer is a table of pages, which need not touch, and which tables can share.
//!
//! Each page that has ever been used is a block of the heap, and the rest of the pool is one more. A buffer has no block of
//! its own. A page is labelled with the buffer that fills most of it, so every total counts a shared page once.

mod pool;

use std::any::Any;
use std::sync::Arc;

use pool::{PageHolder, PagePool};

use super::spec::size_options;
use super::{AllocContext, AllocError, AllocatorInfo, Event, HeapMarkers, Merging, Policy, Properties};
use crate::base::{FastMap, MIB};
use crate::device::Budget;
use crate::heap::{BinId, BlockId, Heap, NewIds};
use crate::workload::{Birth, BufferId, Request};

/// The most entries that all tables together may have.
pub const MAX_TABLE_ENTRIES: u64 = 1 << 20;

pub const INFO: AllocatorInfo = AllocatorInfo {
    name: "paged",
    source: "vLLM's block pool, with the sharing of PagedAttention",
    rules: &[
        "One pool is cut into pages of `page:SIZE` (2 MiB). It is the whole device, unless `pool:SIZE` says otherwise.",
        "A buffer is a table of pages, which need not touch. So any free page will do, and nothing is lost between buffers.",
        "Free pages wait in a queue. A page that no table holds any longer goes to its front.",
        "Resize adds pages to the table or lets them go, and moves nothing.",
        "Fork makes a table of the same pages. A shared last page that is partly filled is copied only when one of its buffers grows.",
        "A buffer has no one address, so a write, a read or a launch that names it is rejected.",
    ],
    examples: &["page:256KiB", "pool:64MiB"],
    configure: |options| match size_options(options, ["page", "pool"])? {
        [Some(0), _] => Err("page must be at least 1 byte".into()),
        [page, pool] => Ok(Arc::new(move |ctx, _| {
            let pool = PagePool::reserve(ctx, page.unwrap_or(2 * MIB), pool)?;
            Ok(Box::new(PageTables { pool, tables: FastMap::default(), entries: 0 }))
        })),
    },
    framework: None,
    tunables: None,
};

#[derive(Clone)]
pub struct PageTables {
    pool: PagePool,
    tables: FastMap<BufferId, PageTable>,
    entries: u64,
}

#[derive(Clone)]
pub struct PageTable {
    /// With the size that it has now.
    pub request: Request,
    pub born: Birth,
    pub pages: Arc<Vec<u32>>,
}

impl dyn Policy {
    #[inline]
    pub fn page_tables(&self) -> Option<&PageTables> {
        (self as &dyn Any).downcast_ref()
    }

    pub fn page_tables_mut(&mut self) -> Option<&mut PageTables> {
        (self as &mut dyn Any).downcast_mut()
    }
}

impl PageTable {
    /// The bytes of it that lie in one of its pages.
    pub fn filled(&self, index: usize, page_size: u64) -> u64 {
        self.request.size.saturating_sub(index as u64 * page_size).min(page_size)
    }

    fn holder(&self, index: usize, page_size: u64) -> PageHolder {
        PageHolder::new(&self.request, self.born, self.filled(index, page_size))
    }
}

/// Reading.
impl PageTables {
    pub fn page_size(&self) -> u64 {
        self.pool.page_size
    }

    pub fn page_count(&self) -> u64 {
        self.pool.count
    }

    /// The length of the queue.
    pub fn free_pages(&self) -> u64 {
        self.pool.free
    }

    /// From its front.
    pub fn queue<'a>(&'a self, heap: &'a Heap) -> impl Iterator<Item = u64> + 'a {
        self.pool.queue(heap)
    }

    /// How many tables have a page.
    pub fn holders(&self, page: u32) -> u32 {
        self.pool.holders(page)
    }

    pub fn block(&self, page: u32) -> BlockId {
        self.pool.block(page)
    }

    pub fn table(&self, buffer: BufferId) -> Option<&PageTable> {
        self.tables.get(&buffer)
    }

    /// In no order.
    pub fn tables(&self) -> impl ExactSizeIterator<Item = &PageTable> {
        self.tables.values()
    }

    pub fn entries(&self) -> u64 {
        self.entries
    }
}

/// Changing. Each of these is for a buffer that has a table.
impl PageTables {
    /// Returns the bytes that it had to copy.
    pub fn resize(&mut self, ctx: &mut AllocContext, buffer: BufferId, size: u64) -> Result<u64, AllocError> {
        let mut table = self.tables.remove(&buffer).expect("a live buffer has a table");
        let copied = self.resize_table(ctx, &mut table, size);
        self.tables.insert(buffer, table);
        copied
    }

    pub fn fork(&mut self, ctx: &mut AllocContext, request: &Request, from: BufferId) -> Result<(), AllocError> {
        let table = PageTable { request: *request, born: ctx.now, pages: self.tables[&from].pages.clone() };
        self.entries = self.entries_with(table.pages.len() as u64)?;
        ctx.report(|_| Event::SharePages { pages: table.pages.len() });
        for (index, &page) in table.pages.iter().enumerate() {
            self.pool.hold(ctx, page, table.holder(index, self.pool.page_size));
        }
        self.tables.insert(request.buffer, table);
        Ok(())
    }

    pub fn remove(&mut self, ctx: &mut AllocContext, buffer: BufferId) {
        let Some(mut table) = self.tables.remove(&buffer) else { return };
        if table.pages.is_empty() {
            ctx.report(|_| Event::NoBytes);
        }
        self.truncate(ctx, &mut table, 0);
    }

    fn entries_with(&self, more: u64) -> Result<u64, AllocError> {
        Some(self.entries + more).filter(|&entries| entries <= MAX_TABLE_ENTRIES).ok_or(AllocError::TooManyPages)
    }

    fn resize_table(&mut self, ctx: &mut AllocContext, table: &mut PageTable, size: u64) -> Result<u64, AllocError> {
        let page_size = self.pool.page_size;
        let rounded = size.checked_next_multiple_of(page_size).ok_or(AllocError::TooLarge)?;
        let (wanted, held) = (rounded / page_size, table.pages.len() as u64);
        let is_shared = table.pages.last().is_some_and(|&last| self.pool.holders(last) > 1);
        let copied = if is_shared && size > table.request.size { table.request.size % page_size } else { 0 };
        let more = wanted.saturating_sub(held);
        let needed = more + u64::from(copied > 0);
        ctx.report(|_| Event::CountPages { size, pages: wanted, needed, free: self.pool.free });
        if needed > self.pool.free {
            return Err(AllocError::OutOfMemory { size: needed.saturating_mul(page_size), wanted: None });
        }
        self.entries = self.entries_with(more)?;

        self.truncate(ctx, table, wanted as usize);
        let last = table.pages.len().checked_sub(1).map(|index| (index, table.holder(index, page_size)));
        table.request.size = size;
        match last {
            Some((index, old)) if copied > 0 => {
                let shared = Arc::make_mut(&mut table.pages).remove(index);
                let own = self.append(ctx, table);
                ctx.report(|_| Event::CopyPage { from: shared, to: own, size: copied });
                self.pool.let_go(ctx, shared, old);
            }
            Some((index, old)) => self.pool.refill(ctx, table.pages[index], old, table.holder(index, page_size)),
            None => {}
        }
        for _ in 0..more {
            self.append(ctx, table);
        }
        Ok(copied)
    }

    fn append(&mut self, ctx: &mut AllocContext, table: &mut PageTable) -> u32 {
        let index = table.pages.len();
        let page = self.pool.take(ctx, table.holder(index, self.pool.page_size), index);
        Arc::make_mut(&mut table.pages).push(page);
        page
    }

    /// Its last page is let go of last, and so ends up foremost in the queue.
    fn truncate(&mut self, ctx: &mut AllocContext, table: &mut PageTable, length: usize) {
        if length >= table.pages.len() {
            return;
        }
        for (index, &page) in table.pages.iter().enumerate().skip(length) {
            self.pool.let_go(ctx, page, table.holder(index, self.pool.page_size));
        }
        self.entries -= (table.pages.len() - length) as u64;
        Arc::make_mut(&mut table.pages).truncate(length);
    }
}

impl Policy for PageTables {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        let mut table = PageTable { request: Request { size: 0, ..*request }, born: ctx.now, pages: Arc::default() };
        match request.size {
            0 => ctx.report(|_| Event::NoBytes),
            size => _ = self.resize_table(ctx, &mut table, size)?,
        }
        self.tables.insert(request.buffer, table);
        Ok(None)
    }

    fn free(&mut self, _ctx: &mut AllocContext, _block: BlockId) {
        unreachable!("it gives no buffer a block")
    }

    fn reset(&mut self, ctx: &mut AllocContext, _live: &[BlockId]) {
        self.tables.clear();
        self.entries = 0;
        self.pool.reset(ctx);
    }

    fn bin_name(&self, _bin: BinId) -> String {
        "free queue".into()
    }

    fn renumber(&mut self, ids: &NewIds) {
        self.pool.renumber(ids);
    }

    fn footprint(&self) -> usize {
        self.pool.footprint() + 2 * self.tables.len() * size_of::<PageTable>() + 4 * self.entries as usize
    }

    fn properties(&self, _budget: Budget) -> Properties {
        Properties { merging: Merging::Nothing, shares_pages: true, ..Properties::default() }
    }

    fn markers(&self, _heap: &Heap) -> HeapMarkers {
        self.pool.marker().into()
    }
}
