//! The `segments` of a snapshot: the state at the dump.

use std::collections::BTreeMap;

use super::OVERSHARED;
use super::values::{LAST_ADDRESS, Value, Values};
use crate::base::{MAX_SIZE, MIB};
use crate::format::ReadError;
use crate::workload::{BufferId, RecordedBlock, RecordedSegment, StackId, Totals};

#[derive(Default)]
pub struct SegmentDump {
    /// In the file's order. Their blocks have no buffers yet.
    pub segments: Vec<RecordedSegment>,
    pub totals: Totals,
    /// Segments and blocks that were left out because their numbers make no sense.
    pub senseless: usize,
}

pub fn read(values: &mut Values, list: Value) -> Result<BTreeMap<u32, SegmentDump>, ReadError> {
    let mut dumps = BTreeMap::<u32, SegmentDump>::new();
    let mut blocks_seen = 0;
    for item in values.items(Some(list)).to_vec() {
        let gpu = values.number(item, "device").and_then(|gpu| gpu.try_into().ok()).unwrap_or(0);
        let dump = dumps.entry(gpu).or_default();
        let (Some(address @ ..=LAST_ADDRESS), Some(size @ 1..=MAX_SIZE)) =
            (values.number(item, "address"), values.number(item, "total_size"))
        else {
            dump.senseless += 1;
            continue;
        };
        let mut segment = RecordedSegment {
            address,
            size,
            stream: values.stream(values.number(item, "stream").unwrap_or(0)),
            pool: values.pool(values.get(item, "segment_pool_id")),
            small: values.string(item, "segment_type").map_or(size <= 2 * MIB, |kind| kind == "small"),
            expandable: values.number(item, "is_expandable") == Some(1),
            blocks: Vec::new(),
        };
        let blocks = values.items(values.get(item, "blocks"));
        blocks_seen += blocks.len();
        if blocks_seen > values.items {
            return Err(ReadError::new(OVERSHARED));
        }
        read_blocks(values, blocks, &mut segment, dump);

        let allocated = || segment.blocks.iter().filter(|block| !block.pending).filter_map(|block| block.size).sum();
        let requested = || segment.blocks.iter().map(|block| block.requested).sum();
        let totals = &mut dump.totals;
        totals.reserved = totals.reserved.saturating_add(size);
        totals.allocated =
            totals.allocated.saturating_add(values.number(item, "allocated_size").unwrap_or_else(allocated));
        totals.requested =
            totals.requested.saturating_add(values.number(item, "requested_size").unwrap_or_else(requested));
        dump.segments.push(segment);
    }
    Ok(dumps)
}

fn read_blocks(values: &Values, blocks: &[Value], segment: &mut RecordedSegment, dump: &mut SegmentDump) {
    let mut end = segment.address;
    for &block in blocks {
        // In the old layout a block has no address, and its stack is in its history.
        let address = values.number(block, "address").unwrap_or(end);
        let history = values.items(values.get(block, "history")).first().copied().unwrap_or(Value::OPAQUE);
        let fits = |size: &u64| *size > 0 && address >= end && address.saturating_add(*size) <= segment.end();
        let Some(size) = values.number(block, "size").filter(fits) else {
            dump.senseless += 1;
            continue;
        };
        end = address + size;
        let state = values.string(block, "state").unwrap_or("inactive");
        if state == "inactive" {
            dump.totals.largest_free_block = dump.totals.largest_free_block.max(size);
            continue;
        }
        let requested = values.number(block, "requested_size").or(values.number(history, "real_size"));
        segment.blocks.push(RecordedBlock {
            address,
            size: Some(size),
            requested: requested.map_or(size, |requested| requested.min(size)),
            buffer: BufferId::new(0),
            stack: values.get(block, "frames").or(values.get(history, "frames")).map_or(StackId::EMPTY, Values::stack),
            pending: state != "active_allocated",
        });
    }
}
