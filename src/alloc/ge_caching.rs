//! GraphEngine's caching allocator: eight bins that never share, each of which grows by segments of its own limit.

use std::sync::Arc;

use super::spec::size_options;
use super::{Choice, Cut, Event, Host, Kind, Pass, Policy, Reclaim, Refusal, Sizing};
use crate::base::{Bytes, GIB, KIB, MIB};
use crate::heap::{BinId, BlockId};
use crate::workload::Request;

const GRAIN: u64 = 512;
const BIN_LIMITS: [u64; 8] = [512 * KIB, 8 * MIB, 32 * MIB, 128 * MIB, GIB, 4 * GIB, 16 * GIB, 26 * GIB];

pub const KIND: Kind = Kind {
    name: "ge-caching",
    source: "GraphEngine's CachingAllocator",
    rules: &[
        "A request is rounded up to a multiple of 512 bytes.",
        "Its size picks one of eight bins, with limits from 512 KiB to 26 GiB. No other bin is searched.",
        "The smallest free block that fits wins, and among equals the lowest.",
        "If none fits, a segment as large as the bin's limit is reserved. If the device refuses, every wholly free segment is released, and it asks once more.",
        "A block is split if the request is at most 3/4 of it. Otherwise the buffer gets all of it.",
        "A freed block merges with its free neighbours, and stays in the cache.",
    ],
    configure: |options| {
        size_options(options, [])?;
        Ok(Arc::new(|host| {
            for _ in BIN_LIMITS {
                host.heap.add_bin();
            }
            Ok(Box::new(GeCaching))
        }))
    },
    framework: None,
    tunables: None,
};

#[derive(Clone)]
struct GeCaching;

impl Policy for GeCaching {
    fn alloc(&mut self, host: &mut Host, request: &Request) -> Result<Option<BlockId>, Refusal> {
        let size = self.rounded(request.size).ok_or(Refusal::TooLarge)?;
        host.report_rounding(request.size, size, GRAIN);
        let bin = BinId::new(BIN_LIMITS.iter().position(|&limit| size <= limit).unwrap_or(BIN_LIMITS.len() - 1));
        let preferred = request.prefer.and_then(|buffer| host.heap.buffer(buffer).address);

        let block = match search(host, bin, size, preferred) {
            Some(block) => block,
            None => {
                let limit = BIN_LIMITS[bin.index()];
                let out_of_memory = Refusal::OutOfMemory { size, wanted: Some(limit.max(size)) };
                let block = grow(host, limit).ok_or(out_of_memory)?;
                host.heap.segment_mut(host.heap[block].segment).bin = Some(bin);
                if size > limit {
                    // The original keeps a segment that it cannot use.
                    file(host, block);
                    host.report_search(bin, bin, size, false);
                    return Err(out_of_memory);
                }
                block
            }
        };
        let split = 4 * size <= 3 * host.heap[block].size;
        if let Some(rest) = host.cut(block, size, split, Cut::ThreeQuarters) {
            file(host, rest);
        }
        Ok(Some(block))
    }

    fn free(&mut self, host: &mut Host, block: BlockId) {
        let merged = host.free_and_merge(block);
        file(host, merged);
    }

    fn empty_cache(&mut self, host: &mut Host) {
        release_cache(host, Reclaim::Asked);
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
fn search(host: &mut Host, bin: BinId, size: u64, preferred: Option<u64>) -> Option<BlockId> {
    let found = host.heap.bin(bin).at_least(size, preferred.map_or(0, |address| address.saturating_sub(1)));
    host.report_search(bin, bin, size, found.is_some());
    if preferred.is_some()
        && let Some(skipped) = host.heap.bin(bin).at_least(size, 0).filter(|&best| Some(best) != found)
    {
        host.report(|heap| Event::Pass { block: heap.span(skipped.block), rule: Pass::BelowPreferred });
    }
    let entry = found?;
    let rule = if preferred == Some(entry.tie) { Choice::Preferred } else { Choice::SmallestThenLowest };
    host.report(|heap| Event::Choose { block: heap.span(entry.block), rule });
    host.heap.unfile(entry.block);
    Some(entry.block)
}

fn grow(host: &mut Host, size: u64) -> Option<BlockId> {
    host.reserve(size, Sizing::BinLimit).or_else(|| {
        release_cache(host, Reclaim::Retry);
        host.reserve(size, Sizing::BinLimit)
    })
}

fn release_cache(host: &mut Host, rule: Reclaim) {
    host.report(|_| Event::Reclaim { rule });
    let mut idle = host.heap.idle_segments().to_vec();
    idle.sort_by_key(|&segment| host.heap[segment].number);
    if idle.is_empty() {
        host.report(|_| Event::NothingToRelease);
    }
    for segment in idle {
        host.release(segment);
    }
}

/// A block stays in its segment's bin, however small it is.
#[inline]
fn file(host: &mut Host, block: BlockId) {
    let bin = host.heap.segment_of(block).bin.expect("every segment is reserved for a bin");
    host.heap.file(block, bin, host.heap[block].address);
}
