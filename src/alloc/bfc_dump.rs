//! The heap that the BFC allocator of TensorFlow and JAX logs at an OOM.
//!
//! Its regions are all that it could get, so it cannot grow. That is enough to show the heap and to try steps on it, but
//! not to predict another run.

use std::sync::Arc;

use super::{Choice, Cut, Event, Framework, Host, Kind, Obstacle, Policy, Refusal};
use crate::base::{Bytes, MIB};
use crate::heap::{Backing, BinId, BlockId, Entry, Heap};
use crate::workload::{Birth, RecordedSegment, Request, Step};

const GRAIN: u64 = 256;
const BINS: usize = 21;
/// A chunk is split if the rest is as large as the request, or as this.
const MOST_SLACK: u64 = 128 * MIB;

pub const KIND: Kind = Kind {
    name: "tf-bfc",
    source: "the BFC allocator of TensorFlow and JAX",
    rules: &[],
    examples: &[],
    configure: |_| {
        Ok(Arc::new(|host| {
            for _ in 0..BINS {
                host.heap.add_bin();
            }
            Ok(Box::new(BfcDump))
        }))
    },
    framework: Some(&Framework { name: "The allocator", limit_option: None, limit_call: None, recording_code: &[] }),
    tunables: None,
};

#[derive(Clone)]
struct BfcDump;

fn bin_of(size: u64) -> usize {
    ((size / GRAIN).max(1).ilog2() as usize).min(BINS - 1)
}

fn file(host: &mut Host, block: BlockId) {
    host.heap.file(block, BinId::new(bin_of(host.heap[block].size)), host.heap[block].address);
}

fn search(host: &mut Host, size: u64) -> Option<Entry> {
    let found = (bin_of(size)..BINS).find_map(|bin| host.heap.bin(BinId::new(bin)).at_least(size, 0));
    let last = found.map_or(BINS - 1, |entry| bin_of(entry.size));
    host.report_search(BinId::new(bin_of(size)), BinId::new(last), size, found.is_some());
    found
}

impl Policy for BfcDump {
    fn alloc(&mut self, host: &mut Host, request: &Request) -> Result<Option<BlockId>, Refusal> {
        let size = request.size.max(1).checked_next_multiple_of(GRAIN).ok_or(Refusal::TooLarge)?;
        host.report_rounding(request.size, size, GRAIN);
        let chunk = search(host, size).ok_or(Refusal::OutOfMemory { size, wanted: None })?;
        host.report(|heap| Event::Choose { block: heap.span(chunk.block), rule: Choice::SmallestThenLowest });
        host.heap.unfile(chunk.block);
        let least = size.min(MOST_SLACK);
        if let Some(rest) = host.cut(chunk.block, size, chunk.size - size >= least, Cut::RestAtLeast(least)) {
            file(host, rest);
        }
        Ok(Some(chunk.block))
    }

    fn free(&mut self, host: &mut Host, block: BlockId) {
        let merged = host.free_and_merge(block);
        file(host, merged);
    }

    fn bin_name(&self, bin: BinId) -> String {
        format!("≥ {}", Bytes(GRAIN << bin.index()))
    }

    fn obstacle(&self, heap: &Heap, block: BlockId, _request: &Request, size: u64) -> Obstacle {
        if heap[block].size < size { Obstacle::TooSmall } else { Obstacle::Unknown }
    }

    fn restore(&mut self, host: &mut Host, regions: &[RecordedSegment]) -> bool {
        for region in regions {
            host.device.charge(region.size);
            let number = host.device.adopt(region.end());
            let mut rest = Some(host.heap.add_segment(number, region.address, region.size, Backing::Whole));
            for (chunk, request) in region.blocks.iter().zip(region.requests()) {
                let Some(free) = rest else { break };
                let carved = host.carve(free, chunk.address, chunk.requested);
                if let Some(gap) = carved.before {
                    file(host, gap);
                }
                host.heap.place(&request, Birth::BEFORE_RECORDING, Some(carved.block));
                rest = carved.after;
            }
            if let Some(tail) = rest {
                file(host, tail);
            }
        }
        true
    }

    /// A log's one event is the request that failed.
    fn follow(&mut self, host: &mut Host, ahead: &[Step], _born: Birth) -> Result<(), Refusal> {
        let Some(request) = ahead[0].request() else { return Ok(()) };
        if search(host, request.size).is_some() {
            // A chunk was freed between the failure and the dump, so this search is not the one that failed.
            host.events.clear();
        }
        Err(Refusal::OutOfMemory { size: request.size, wanted: None })
    }
}
