//! Two-level segregated fit: a list for each class of sizes, and two levels of bitmap that say which lists have a block.
//!
//! ```text
//! first level   second level, with sub_bits:2
//!   1  16 ───►  0 1 0 0      the classes 16, 20, 24, 28
//!   0   8       0 0 0 0                   8, 10, 12, 14
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fixed_pool::FixedPool;
use super::spec::{size_option, text_options};
use super::{
    AllocContext, AllocError, AllocatorInfo, Event, FitRule, HeapMarkers, Obstacle, PassOverRule, Policy, Properties,
    SplitRule,
};
use crate::base::Bytes;
use crate::device::Budget;
use crate::heap::{BinId, BlockId, Heap, NewIds};
use crate::workload::Request;

const MAX_SUB_BITS: u32 = 8;

pub const INFO: AllocatorInfo = AllocatorInfo {
    name: "tlsf",
    source: "two-level segregated fit, as the offset-allocator crate has it",
    rules: &[
        "One pool is reserved at the start, with no headers in it. It is the whole device, unless `pool:SIZE` says otherwise.",
        "Each power of two is a level, and `sub_bits:N` (3) cuts it into 2^N classes. A free block is listed under its size rounded down to a class, at the head of that list.",
        "A request is rounded up to a class, so that any block from there up is large enough.",
        "One bitmap says which classes of a level have a block, and another which levels have any. So a search reads at most three words, and no list.",
        "It takes the head of the lowest such list. If there is none it fails, even if a block in the class below would hold it.",
        "The buffer takes exactly its size from the low end. A freed block merges with both neighbours.",
    ],
    examples: &["sub_bits:5", "pool:64MiB"],
    configure: |options| {
        let [sub_bits, pool] = text_options(options, ["sub_bits", "pool"])?;
        let sub_bits = sub_bits.unwrap_or("3").parse().ok().filter(|&bits| bits <= MAX_SUB_BITS);
        let classes =
            TlsfClasses { sub_bits: sub_bits.ok_or(format!("sub_bits is a number from 0 to {MAX_SUB_BITS}"))? };
        let pool = size_option("pool", pool)?;
        Ok(Arc::new(move |ctx, _| Ok(Box::new(Tlsf::new(ctx, classes, pool)?))))
    },
    framework: None,
    tunables: None,
};

/// A class is known by its size. Level 0 has the sizes that are too small to cut finely, each as a class of its own.
#[derive(Clone, Copy, Debug)]
pub struct TlsfClasses {
    sub_bits: u32,
}

impl TlsfClasses {
    pub fn per_level(self) -> usize {
        1 << self.sub_bits
    }

    pub fn level(self, size: u64) -> usize {
        (u64::BITS - (size >> self.sub_bits).leading_zeros()) as usize
    }

    /// The distance between the classes of a level.
    fn stride(level: usize) -> u64 {
        1 << level.saturating_sub(1)
    }

    /// The place of a size's class within its level.
    pub fn index(self, size: u64) -> usize {
        (size / Self::stride(self.level(size))) as usize % self.per_level()
    }

    pub fn class_at(self, level: usize, index: usize) -> u64 {
        (index + if level > 0 { self.per_level() } else { 0 }) as u64 * Self::stride(level)
    }

    pub fn round_down(self, size: u64) -> u64 {
        size - size % Self::stride(self.level(size))
    }

    fn round_up(self, size: u64) -> Option<u64> {
        size.checked_next_multiple_of(Self::stride(self.level(size)))
    }
}

#[derive(Clone)]
struct Tlsf {
    classes: TlsfClasses,
    pool: FixedPool,
    /// By class and tie, so that the first from a class on is what the bitmaps would lead to.
    lists: BTreeMap<(u64, u64), BlockId>,
    /// It counts down, which puts the newest block at the head of its list.
    next_tie: u64,
}

impl Tlsf {
    fn new(ctx: &mut AllocContext, classes: TlsfClasses, pool: Option<u64>) -> Result<Self, String> {
        let size = FixedPool::size_on(ctx, pool)?;
        for _ in 0..=classes.level(size) {
            ctx.heap.add_bin();
        }
        let (pool, block) = FixedPool::reserve(ctx, size)?;
        let mut policy = Self { classes, pool, lists: BTreeMap::new(), next_tie: 1 << 40 };
        policy.insert_free(ctx, block);
        Ok(policy)
    }

    fn insert_free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        let size = ctx.heap[block].size;
        self.next_tie -= 1;
        ctx.heap.insert_free(block, BinId::new(self.classes.level(size)), self.next_tie);
        self.lists.insert((self.classes.round_down(size), self.next_tie), block);
    }

    fn remove_free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        if ctx.heap[block].bin.is_some() {
            self.lists.remove(&(self.classes.round_down(ctx.heap[block].size), ctx.heap[block].tie()));
            ctx.heap.remove_free(block);
        }
    }

    /// The words of the bitmaps that lead from one class to the lowest that has a block.
    fn report_scans(&self, ctx: &mut AllocContext, size: u64, class: u64, found: Option<u64>) {
        let level = self.classes.level(class);
        let in_level = found.filter(|&found| self.classes.level(found) == level);
        ctx.report(|_| Event::ScanClasses { size, from: class, found: in_level });
        if in_level.is_some() {
            return;
        }
        let higher = found.map(|found| self.classes.class_at(self.classes.level(found), 0));
        ctx.report(|_| Event::ScanLevels { above: self.classes.class_at(level, 0), found: higher });
        if let Some(from) = higher {
            ctx.report(|_| Event::ScanClasses { size, from, found });
        }
    }
}

impl Policy for Tlsf {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        let size = request.size;
        if size == 0 {
            ctx.report(|_| Event::NoBytes);
            return Ok(None);
        }
        let class = self.classes.round_up(size).ok_or(AllocError::TooLarge)?;
        if class != size {
            ctx.report(|_| Event::RoundToClass { requested: size, class });
        }
        let head = self.lists.range((class, 0)..).next().map(|(&(class, _), &block)| (class, block));
        self.report_scans(ctx, size, class, head.map(|(class, _)| class));
        let Some((_, block)) = head else {
            if let Some(fitting) = ctx.heap.bins().find_map(|bin| ctx.heap.bin(bin).at_least(size, 0)) {
                let rule = PassOverRule::LowerClass { class: self.classes.round_down(fitting.size) };
                ctx.report(|heap| Event::Pass { block: heap.span(fitting.block), rule });
            }
            return Err(AllocError::OutOfMemory { size, wanted: None });
        };
        ctx.blocks_searched += 1;
        ctx.report(|heap| Event::Choose { block: heap.span(block), rule: FitRule::HeadOfList });
        self.remove_free(ctx, block);
        if let Some(rest) = ctx.cut(block, size, ctx.heap[block].size > size, SplitRule::Always) {
            self.insert_free(ctx, rest);
        }
        self.pool.note_taken(&ctx.heap, block);
        Ok(Some(block))
    }

    fn free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        for neighbour in [ctx.heap[block].prev, ctx.heap[block].next].into_iter().flatten() {
            self.remove_free(ctx, neighbour);
        }
        let merged = ctx.free_and_merge(block);
        self.insert_free(ctx, merged);
    }

    fn bin_name(&self, bin: BinId) -> String {
        format!("level {}", Bytes(self.classes.class_at(bin.index(), 0)))
    }

    fn obstacle(&self, ctx: &AllocContext, block: BlockId, _request: &Request, size: u64) -> Obstacle {
        if ctx.heap[block].size < size { Obstacle::TooSmall } else { Obstacle::LowerClass }
    }

    fn renumber(&mut self, ids: &NewIds) {
        for block in self.lists.values_mut() {
            *block = ids.of(*block);
        }
    }

    fn footprint(&self) -> usize {
        48 * self.lists.len()
    }

    fn properties(&self, _budget: Budget) -> Properties {
        Properties { classes: Some(self.classes), ..Properties::default() }
    }

    fn markers(&self, _heap: &Heap) -> HeapMarkers {
        self.pool.marker().into()
    }
}
