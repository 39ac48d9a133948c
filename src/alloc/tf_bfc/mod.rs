//! The BFC allocator of TensorFlow and JAX: best fit over regions that never merge, each twice as large as the last.

mod settings;

use std::sync::Arc;

use settings::{BfcSettings, FRAMEWORK, TUNABLES};

use super::{
    AllocContext, AllocError, AllocatorInfo, Event, FitRule, Follow, HeapMarkers, Marker, Obstacle, Policy, Properties,
    ReleaseReason, SegmentSizeRule, SplitRule,
};
use crate::base::{Bytes, MIB};
use crate::device::Budget;
use crate::heap::{Backing, BinEntry, BinId, BlockId, Heap};
use crate::workload::{Birth, RecordedSegment, Request, Step};

const GRAIN: u64 = 256;
const BINS: usize = 21;
const FIRST_REGION: u64 = 2 * MIB;
const USUAL_SLACK: u64 = 128 * MIB;

pub const INFO: AllocatorInfo = AllocatorInfo {
    name: "tf-bfc",
    source: "the BFC allocator of TensorFlow and JAX",
    rules: &[
        "A request is rounded up to a multiple of 256 bytes. The smallest free chunk that fits wins, and among equals the lowest.",
        "If none fits, it takes a region: all of its `limit`, or with `allow_growth` 2 MiB at first and twice as much each time.",
        "If the device refuses, it asks for a tenth less, again and again. Then, with `garbage_collection`, it releases the regions that are wholly free, and tries once more.",
        "A chunk is split if the rest is as large as the request, or 128 MiB. Otherwise the buffer gets all of it.",
        "A freed chunk merges with its free neighbours, but never across regions.",
    ],
    examples: &["allow_growth:true", "garbage_collection:true", "fragmentation_fraction:0.001", "limit:1GiB"],
    configure: |options| {
        let settings = BfcSettings::parse(options)?;
        Ok(Arc::new(move |ctx, _| Ok(Box::new(TfBfc::new(ctx, settings)))))
    },
    framework: Some(&FRAMEWORK),
    tunables: Some(&TUNABLES),
};

#[derive(Clone)]
struct TfBfc {
    settings: BfcSettings,
    limit: u64,
    /// A chunk is split if the rest is as large as the request, or as this.
    slack: u64,
    /// The size of the next region.
    target: u64,
    /// With its regions laid end to end. It tells nothing of one that grows on demand, or of a heap that was logged.
    high_water: Option<u64>,
}

fn bin_of(size: u64) -> usize {
    ((size / GRAIN).max(1).ilog2() as usize).min(BINS - 1)
}

fn insert_free(ctx: &mut AllocContext, block: BlockId) {
    ctx.heap.insert_free(block, BinId::new(bin_of(ctx.heap[block].size)), ctx.heap[block].address);
}

fn search(ctx: &mut AllocContext, size: u64) -> Option<BinEntry> {
    let found = (bin_of(size)..BINS).find_map(|bin| ctx.heap.bin(BinId::new(bin)).at_least(size, 0));
    let last = found.map_or(BINS - 1, |entry| bin_of(entry.size));
    ctx.report_search(BinId::new(bin_of(size)), BinId::new(last), size, found.is_some());
    found
}

/// A tenth less, in the original's 32-bit floats.
fn backed_off(size: u64) -> u64 {
    ((size as f32 * 0.9) as u64).next_multiple_of(GRAIN).min(size - GRAIN)
}

impl TfBfc {
    fn new(ctx: &mut AllocContext, settings: BfcSettings) -> Self {
        for _ in 0..BINS {
            ctx.heap.add_bin();
        }
        let limit = settings.limit.unwrap_or(ctx.device.budget().total());
        let first = if settings.allows_growth { limit.min(FIRST_REGION) } else { limit };
        let share = settings.fragmentation_fraction;
        Self {
            settings,
            limit,
            slack: if share > 0.0 { (share * limit as f64) as u64 } else { USUAL_SLACK },
            target: first.max(1).next_multiple_of(GRAIN),
            high_water: (!settings.allows_growth).then_some(0),
        }
    }

    /// The error is the least that it asked the device for, or would have.
    fn grow(&mut self, ctx: &mut AllocContext, need: u64) -> Result<BlockId, u64> {
        let reserved = ctx.device.reserved();
        let room = self.limit.saturating_sub(reserved) / GRAIN * GRAIN;
        if need > room {
            ctx.report(|_| Event::OverLimit { size: need, reserved, limit: self.limit });
            return Err(need);
        }
        let has_doubled = self.target < need;
        while self.target < need {
            self.target = self.target.saturating_mul(2);
        }
        let first = self.target.min(room);
        let mut rule =
            if self.settings.allows_growth { SegmentSizeRule::Doubling } else { SegmentSizeRule::WholeLimit };
        let mut size = first;
        if !ctx.device.can_give(size) {
            ctx.report_refusal(size, rule);
            let mut times = 0;
            while !ctx.device.can_give(size) && backed_off(size) >= need {
                size = backed_off(size);
                times += 1;
            }
            if times == 0 {
                return Err(size);
            }
            rule = SegmentSizeRule::BackedOff { times };
        }
        let block = ctx.reserve(size, rule).ok_or(size)?;
        ctx.heap.segment_mut(ctx.heap[block].segment).stamp = reserved;
        if !has_doubled {
            self.target = self.target.saturating_mul(2);
        }
        Ok(block)
    }

    /// Releases the regions that are wholly free, if that could make room. Returns whether it has.
    fn collect(&self, ctx: &mut AllocContext, need: u64) -> bool {
        let idle = ctx.heap.idle_bytes();
        let unused = self.limit.saturating_sub(ctx.device.reserved());
        if !self.settings.collects_garbage || idle == 0 || idle + unused < need {
            return false;
        }
        ctx.release_idle(ReleaseReason::Retry);
        true
    }

    fn find(&mut self, ctx: &mut AllocContext, need: u64) -> Result<BlockId, u64> {
        if let Some(chunk) = search(ctx, need) {
            ctx.report(|heap| Event::Choose { block: heap.span(chunk.block), rule: FitRule::SmallestThenLowest });
            ctx.heap.remove_free(chunk.block);
            return Ok(chunk.block);
        }
        match self.grow(ctx, need) {
            Err(_) if self.collect(ctx, need) => self.grow(ctx, need),
            grown => grown,
        }
    }
}

impl Policy for TfBfc {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        let size = self.rounded(request.size).ok_or(AllocError::TooLarge)?;
        if size == 0 {
            ctx.report(|_| Event::NoBytes);
            return Ok(None);
        }
        ctx.report_rounding(request.size, size, GRAIN);
        let found = self.find(ctx, size);
        // One that has all of the device cannot grow.
        let block = found
            .map_err(|asked| AllocError::OutOfMemory { size, wanted: (ctx.device.free() > 0).then_some(asked) })?;
        let least = size.min(self.slack).max(1);
        if let Some(rest) = ctx.cut(block, size, ctx.heap[block].size - size >= least, SplitRule::RestAtLeast(least)) {
            insert_free(ctx, rest);
        }
        if let Some(high_water) = &mut self.high_water {
            *high_water = (ctx.heap.segment_of(block).stamp + ctx.heap.span(block).end()).max(*high_water);
        }
        Ok(Some(block))
    }

    fn free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        let merged = ctx.free_and_merge(block);
        insert_free(ctx, merged);
    }

    fn bin_name(&self, bin: BinId) -> String {
        format!("≥ {}", Bytes(GRAIN << bin.index()))
    }

    fn rounded(&self, requested: u64) -> Option<u64> {
        requested.checked_next_multiple_of(GRAIN)
    }

    fn obstacle(&self, ctx: &AllocContext, block: BlockId, _request: &Request, size: u64) -> Obstacle {
        if ctx.heap[block].size < size { Obstacle::TooSmall } else { Obstacle::Unknown }
    }

    fn follower(&self) -> Option<&dyn Follow> {
        Some(self)
    }

    fn follower_mut(&mut self) -> Option<&mut dyn Follow> {
        Some(self)
    }

    fn properties(&self, _budget: Budget) -> Properties {
        Properties { limit: self.settings.limit, ..Properties::default() }
    }

    fn markers(&self, _heap: &Heap) -> HeapMarkers {
        HeapMarkers {
            marker: self.high_water.map(|offset| Marker::HighWater { segment: 0, offset }),
            ..HeapMarkers::default()
        }
    }
}

impl Follow for TfBfc {
    fn restore(&mut self, ctx: &mut AllocContext, regions: &[RecordedSegment]) {
        self.high_water = None;
        for region in regions {
            ctx.device.charge(region.size);
            let number = ctx.device.adopt(region.end());
            let mut rest = Some(ctx.heap.add_segment(number, region.address, region.size, Backing::Whole));
            for (chunk, request) in region.blocks.iter().zip(region.requests()) {
                let Some(free) = rest else { break };
                let carved = ctx.carve(free, chunk.address, chunk.requested);
                if let Some(gap) = carved.before {
                    insert_free(ctx, gap);
                }
                ctx.heap.place(&request, Birth::BEFORE_RECORDING, Some(carved.block));
                rest = carved.after;
            }
            if let Some(tail) = rest {
                insert_free(ctx, tail);
            }
        }
    }

    /// A log's one event is the request that failed.
    fn follow(&mut self, ctx: &mut AllocContext, ahead: &[Step], _born: Birth) -> Result<(), AllocError> {
        let Some(request) = ahead[0].request() else { return Ok(()) };
        if search(ctx, request.size).is_some() {
            // A chunk was freed between the failure and the dump, so this search is not the one that failed.
            ctx.events.clear();
        }
        Err(AllocError::OutOfMemory { size: request.size, wanted: None })
    }
}
