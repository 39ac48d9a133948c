//! Private pools: their rules, lending, and what deleting one does.

use std::collections::{BTreeMap, BTreeSet};

use super::{BinKey, Torch};
use crate::alloc::{AllocContext, Event, ReleaseReason, StreamsAndPools};
use crate::heap::{BinId, BlockId};
use crate::workload::{Pool, PoolRules, Stream};

#[derive(Clone, Default)]
pub struct PrivatePools {
    rules: BTreeMap<Pool, PoolRules>,
    /// These keep their live blocks, and a flush takes the rest as it comes free.
    deleted: BTreeSet<Pool>,
}

impl PrivatePools {
    pub fn create(&mut self, pool: Pool, rules: PoolRules) {
        self.rules.insert(pool, rules);
        self.note_use(pool);
    }

    /// A request brings a deleted pool back, as a new graph that shares it does.
    pub fn note_use(&mut self, pool: Pool) {
        self.deleted.remove(&pool);
    }

    #[inline]
    pub fn splits(&self, pool: Pool) -> bool {
        !pool.is_private() || !self.rules.get(&pool).is_some_and(|rules| rules.no_split)
    }

    /// Whether a request in it may flush the cache.
    #[inline]
    pub fn flushes(&self, pool: Pool) -> bool {
        !pool.is_private() || self.rules.get(&pool).is_some_and(|rules| rules.flushes)
    }

    /// Whether a flush takes its free memory.
    pub fn is_flushed(&self, pool: Pool) -> bool {
        !pool.is_private() || self.deleted.contains(&pool)
    }

    /// PyTorch tries them in no order that it states. Here it is by number.
    fn lenders(&self) -> Vec<Pool> {
        let lending = self.rules.iter().filter(|(pool, rules)| rules.use_on_oom && !self.deleted.contains(pool));
        lending.map(|(&pool, _)| pool).collect()
    }
}

impl Torch {
    /// A block that a private pool lends to a request of the default pool. Expandable segments are never lent.
    pub(super) fn borrow(&self, ctx: &mut AllocContext, bin: BinId, size: u64) -> Option<BlockId> {
        let key = self.key(bin);
        if key.pool.is_private() || self.settings.expandable {
            return None;
        }
        for pool in self.pools.lenders() {
            let Some(index) = self.bins.get_index_of(&BinKey { pool, ..key }) else { continue };
            ctx.report(|_| Event::Borrow { pool });
            if let Some(block) = self.search(ctx, BinId::new(index), size) {
                return Some(block);
            }
        }
        None
    }
}

impl StreamsAndPools for Torch {
    fn record_stream(&mut self, ctx: &mut AllocContext, block: BlockId, stream: Stream) {
        let own = ctx.heap[block].stream == stream;
        if !own {
            self.pending.add_user(block, stream);
        }
        ctx.report(|_| Event::Share { stream, own });
    }

    fn set_pending(&mut self, block: BlockId, is_pending: bool) {
        if is_pending { self.pending.hold(block) } else { self.pending.forget(block) }
    }

    fn create_pool(&mut self, ctx: &mut AllocContext, pool: Pool, rules: PoolRules) {
        self.pools.create(pool, rules);
        ctx.report(|_| Event::CreatePool { pool });
    }

    fn delete_pool(&mut self, ctx: &mut AllocContext, pool: Pool) {
        self.pools.deleted.insert(pool);
        ctx.announce_release(ReleaseReason::PoolDeleted);
        let pending = self.pending.wait_for(&ctx.heap, |block| ctx.heap.segment_of(block).pool == pool);
        self.finish_pending(ctx, pending);
        self.release_idle(ctx, |other| other == pool);
    }
}
