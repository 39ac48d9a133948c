//! GraphEngine's caching allocator: eight bins that never share, each of which grows by segments of its own limit.

use std::sync::Arc;

use super::spec::text_options;
use super::{
    AllocContext, AllocError, AllocatorInfo, Event, FitRule, PassOverRule, Policy, Ratio, ReleaseReason,
    SegmentSizeRule, SplitRule,
};
use crate::base::{Bytes, GIB, KIB, MIB};
use crate::heap::{BinId, BlockId};
use crate::workload::Request;

const GRAIN: u64 = 512;
const USUAL_RATIO: Ratio = Ratio { numerator: 3, denominator: 4 };
const FINEST_RATIO: u32 = 10_000;
const BIN_LIMITS: [u64; 8] = [512 * KIB, 8 * MIB, 32 * MIB, 128 * MIB, GIB, 4 * GIB, 16 * GIB, 26 * GIB];

pub const INFO: AllocatorInfo = AllocatorInfo {
    name: "ge-caching",
    source: "GraphEngine's CachingAllocator",
    rules: &[
        "A request is rounded up to a multiple of 512 bytes.",
        "Its size picks one of eight bins, with limits from 512 KiB to 26 GiB. No other bin is searched.",
        "The smallest free block that fits wins, and among equals the lowest.",
        "If none fits, a segment as large as the bin's limit is reserved. If the device refuses, every wholly free segment is released, and it asks once more.",
        "A block is split if the request is at most 3/4 of it, or what `split_ratio` says. Otherwise the buffer gets all of it.",
        "A freed block merges with its free neighbours, and stays in the cache.",
    ],
    examples: &["split_ratio:3/4"],
    configure: |options| {
        let [ratio] = text_options(options, ["split_ratio"])?;
        let ratio = ratio.map_or(Ok(USUAL_RATIO), parse_ratio)?;
        Ok(Arc::new(move |ctx, _| {
            for _ in BIN_LIMITS {
                ctx.heap.add_bin();
            }
            Ok(Box::new(GeCaching { ratio }))
        }))
    },
    framework: None,
    tunables: None,
};

#[derive(Clone)]
struct GeCaching {
    /// The most of a block that a request can be, for the block to be split.
    ratio: Ratio,
}

/// Reads `3/4`, `0.75` or `75%`.
fn parse_ratio(text: &str) -> Result<Ratio, String> {
    let number = |text: &str| text.parse::<f64>().ok();
    let share = match (text.split_once('/'), text.strip_suffix('%')) {
        (Some((above, below)), _) => number(above).zip(number(below)).map(|(above, below)| above / below),
        (None, Some(percent)) => number(percent).map(|percent| percent / 100.0),
        (None, None) => number(text),
    };
    let share = share.filter(|share| (0.0..=1.0).contains(share));
    let share = share.ok_or("split_ratio: write a share from 0 to 1, such as 3/4, 0.75 or 75%")?;
    // As a fraction in its lowest terms, so that a request that is exactly at the ratio is split.
    let is_whole = |number: f64| (number - number.round()).abs() < 1e-9;
    let denominator = (1..FINEST_RATIO).find(|&below| is_whole(share * f64::from(below))).unwrap_or(FINEST_RATIO);
    Ok(Ratio { numerator: (share * f64::from(denominator)).round() as u32, denominator })
}

impl Policy for GeCaching {
    fn alloc(&mut self, ctx: &mut AllocContext, request: &Request) -> Result<Option<BlockId>, AllocError> {
        let size = self.rounded(request.size).ok_or(AllocError::TooLarge)?;
        ctx.report_rounding(request.size, size, GRAIN);
        let bin = BinId::new(BIN_LIMITS.iter().position(|&limit| size <= limit).unwrap_or(BIN_LIMITS.len() - 1));
        let preferred = request.prefer.and_then(|buffer| ctx.heap.buffer(buffer).address);

        let block = match search(ctx, bin, size, preferred) {
            Some(block) => block,
            None => {
                let limit = BIN_LIMITS[bin.index()];
                let out_of_memory = AllocError::OutOfMemory { size, wanted: Some(limit.max(size)) };
                let block = ctx.reserve_or_retry(limit, SegmentSizeRule::BinLimit).ok_or(out_of_memory)?;
                ctx.heap.segment_mut(ctx.heap[block].segment).bin = Some(bin);
                if size > limit {
                    // The original keeps a segment that it cannot use.
                    insert_free(ctx, block);
                    ctx.report_search(bin, bin, size, false);
                    return Err(out_of_memory);
                }
                block
            }
        };
        let Ratio { numerator, denominator } = self.ratio;
        let whole = ctx.heap[block].size;
        let split = size < whole && size * u64::from(denominator) <= whole * u64::from(numerator);
        let rule = if self.ratio == USUAL_RATIO { SplitRule::ThreeQuarters } else { SplitRule::Ratio(self.ratio) };
        if let Some(rest) = ctx.cut(block, size, split, rule) {
            insert_free(ctx, rest);
        }
        Ok(Some(block))
    }

    fn free(&mut self, ctx: &mut AllocContext, block: BlockId) {
        let merged = ctx.free_and_merge(block);
        insert_free(ctx, merged);
    }

    fn empty_cache(&mut self, ctx: &mut AllocContext) {
        ctx.release_idle(ReleaseReason::Asked);
    }

    fn rounded(&self, requested: u64) -> Option<u64> {
        requested.max(1).checked_next_multiple_of(GRAIN)
    }

    fn bin_name(&self, bin: BinId) -> String {
        format!("≤ {}", Bytes(BIN_LIMITS[bin.index()]))
    }
}

/// Takes the best block out of `bin`. Exact fits below a preferred address are skipped.
#[inline]
fn search(ctx: &mut AllocContext, bin: BinId, size: u64, preferred: Option<u64>) -> Option<BlockId> {
    let found = ctx.heap.bin(bin).at_least(size, preferred.map_or(0, |address| address.saturating_sub(1)));
    ctx.report_search(bin, bin, size, found.is_some());
    if preferred.is_some()
        && let Some(skipped) = ctx.heap.bin(bin).at_least(size, 0).filter(|&best| Some(best) != found)
    {
        ctx.report(|heap| Event::Pass { block: heap.span(skipped.block), rule: PassOverRule::BelowPreferred });
    }
    let entry = found?;
    let rule = if preferred == Some(entry.tie) { FitRule::Preferred } else { FitRule::SmallestThenLowest };
    ctx.report(|heap| Event::Choose { block: heap.span(entry.block), rule });
    ctx.heap.remove_free(entry.block);
    Some(entry.block)
}

/// A block stays in its segment's bin, however small it is.
#[inline]
fn insert_free(ctx: &mut AllocContext, block: BlockId) {
    let bin = ctx.heap.segment_of(block).bin.expect("every segment is reserved for a bin");
    ctx.heap.insert_free(block, bin, ctx.heap[block].address);
}
