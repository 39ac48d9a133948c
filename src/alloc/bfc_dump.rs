//! The state that the BFC allocator of TensorFlow and JAX logged. Its regions are all that it could get, so it cannot grow.

use super::{Choice, Cut, Event, Host, Policy, Refusal};
use crate::base::{Bytes, MIB};
use crate::heap::{Backing, BinId, BlockId};
use crate::workload::{Birth, RecordedSegment, Request};

const GRAIN: u64 = 256;
const BINS: usize = 21;
/// A chunk is split if the rest is as large as the request, or as this.
const MOST_SLACK: u64 = 128 * MIB;

#[derive(Clone)]
pub struct BfcDump;

impl BfcDump {
    pub fn restore(host: &mut Host, regions: &[RecordedSegment]) -> Self {
        for _ in 0..BINS {
            host.heap.add_bin();
        }
        for region in regions {
            host.device.charge(region.size);
            let number = host.device.adopt(region.end());
            let mut rest = Some(host.heap.add_segment(number, region.address, region.size, Backing::Whole));
            for chunk in &region.blocks {
                let Some(free) = rest else { break };
                let (block, [before, after]) = host.carve(free, chunk.address, chunk.requested);
                before.into_iter().for_each(|gap| file(host, gap));
                host.heap.place(&Request::new(chunk.buffer, chunk.requested), Birth::BEFORE_RECORDING, Some(block));
                rest = after;
            }
            rest.into_iter().for_each(|tail| file(host, tail));
        }
        Self
    }
}

fn bin_of(size: u64) -> usize {
    ((size / GRAIN).max(1).ilog2() as usize).min(BINS - 1)
}

fn file(host: &mut Host, block: BlockId) {
    host.heap.file(block, BinId::new(bin_of(host.heap[block].size)), host.heap[block].address);
}

impl Policy for BfcDump {
    fn alloc(&mut self, host: &mut Host, request: &Request) -> Result<Option<BlockId>, Refusal> {
        let size = request.size.max(1).checked_next_multiple_of(GRAIN).ok_or(Refusal::TooLarge)?;
        host.report_rounding(request.size, size, GRAIN);
        let found = (bin_of(size)..BINS).find_map(|bin| host.heap.bin(BinId::new(bin)).at_least(size, 0));
        let last = found.map_or(BINS - 1, |entry| bin_of(entry.size));
        host.report_search(BinId::new(bin_of(size)), BinId::new(last), size, found.is_some());
        let chunk = found.ok_or(Refusal::OutOfMemory { size, wanted: None })?;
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
}
