//! The dump that the BFC allocator of TensorFlow and JAX logs when it runs out of memory: one state, and one request.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex_lite::Regex;

use super::Fault;
use crate::base::{Bytes, count_of, parse_size};
use crate::workload::*;

const GRAIN: u64 = 256;
const LARGEST: u64 = 1 << 50;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns are fixed")
}

static REQUEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:Allocator \((?:\w*?GPU_(\d+))?[^)]*\)|[Rr]an out).*trying to allocate ([\d.]+ ?\w*B)(?: \(rounded to (\d+)\))?",
    )
});
static CHUNK: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(InUse|Free|Chunk)\s+at\s+(?:0x)?([0-9a-fA-F]+)\s+(?:next \d+\s+)?of size\s+(\d+)"));
static REGION: LazyLock<Regex> = LazyLock::new(|| pattern(r"Next region of size\s+(\d+)"));

pub fn looks_like(text: &str) -> bool {
    ["bfc_allocator", "Next region of size", "ran out of memory trying to allocate"]
        .iter()
        .any(|words| text.contains(words))
}

#[derive(Default)]
struct Dump {
    gpu: u32,
    request: Option<u64>,
    /// Each region's size, by the address of its first chunk.
    regions: BTreeMap<u64, u64>,
    /// A region whose first chunk is yet to come.
    announced: Option<u64>,
    /// Size, and whether it is in use.
    chunks: BTreeMap<u64, (u64, bool)>,
    has_summary: bool,
}

impl Dump {
    fn read_chunk(&mut self, line: &str) -> Option<()> {
        let found = CHUNK.captures(line)?;
        let address = u64::from_str_radix(&found[2], 16).ok().filter(|address| address.leading_zeros() > 0)?;
        let size = found[3].parse().ok().filter(|size| (1..LARGEST).contains(size))?;
        self.regions.extend(self.announced.take().map(|size| (address, size)));
        self.chunks.insert(address, (size, &found[1] != "Free"));
        Some(())
    }
}

fn read_request(line: &str) -> Option<Dump> {
    // With this, the allocator only warns that it could have used more.
    let found = REQUEST.captures(line).filter(|_| !line.contains("freed_by_count"))?;
    let rounded = found.get(3).and_then(|rounded| rounded.as_str().parse().ok());
    let request = rounded.or_else(|| parse_size(&found[2]).ok()?.checked_next_multiple_of(GRAIN))?;
    let gpu = found.get(1).and_then(|gpu| gpu.as_str().parse().ok()).unwrap_or(0);
    Some(Dump { gpu, request: Some(request), ..Dump::default() })
}

pub fn read(text: &str) -> Result<Workload, Fault> {
    let mut dumps = vec![Dump::default()];
    for line in text.split(['\n', '\r']) {
        let dump = dumps.last_mut().expect("there is always one");
        if line.contains("trying to allocate") {
            dumps.extend(read_request(line));
        } else if line.contains("Summary of in-use") || line.contains("Sum Total of in-use") {
            dump.has_summary = true;
        } else if line.contains("of size") && !dump.has_summary {
            match REGION.captures(line) {
                Some(found) => dump.announced = found[1].parse().ok().filter(|size| (1..LARGEST).contains(size)),
                None => _ = dump.read_chunk(line),
            }
        }
    }
    dumps.retain(|dump| !dump.chunks.is_empty());
    let count = dumps.len();
    let Some(dump) = dumps.pop() else {
        return Err(Fault::new(
            "the log has no dump of chunks (`InUse at …`), or the dump is incomplete; \
             the allocator logs one at level INFO, so run the job with TF_CPP_MIN_LOG_LEVEL=0",
        ));
    };
    let mut recording = Recording { gpu: dump.gpu, spec: "tf-bfc".into(), ..Recording::default() };
    let mut warnings = Vec::new();
    if count > 1 {
        warnings.push(format!("The log holds {}. This is the last.", count_of(count, "dump")));
    }
    let mut buffers = lay_out(&dump, &mut recording, &mut warnings);
    let failure = dump.request.map(|size| {
        let buffer = Some(BufferId::new(buffers));
        buffers += 1;
        recording.events = 1;
        recording.ooms.push(0);
        let stream = Stream(0);
        let pool = Pool(0);
        let stack = StackId::EMPTY;
        Step::Recorded(Record {
            action: Action::Oom,
            circumstance: Circumstance::Plain,
            address: 0,
            size,
            stream,
            pool,
            stack,
            buffer,
        })
    });
    if failure.is_none() {
        warnings.push("The dump is incomplete: the line with the failed request is missing.".into());
    }
    Ok(Workload {
        capacity: Some(recording.at_dump.reserved),
        steps: failure.into_iter().collect(),
        buffers: Names::after_unnamed(buffers),
        evidence: Evidence::State(Arc::new(recording)),
        warnings,
        ..Workload::default()
    })
}

/// Fills in the recording's segments and totals. Returns the number of blocks.
fn lay_out(dump: &Dump, recording: &mut Recording, warnings: &mut Vec<String>) -> usize {
    let mut buffers = 0;
    let mut end = 0;
    let mut listed = 0u64;
    let totals = &mut recording.at_dump;
    for (&address, &(size, in_use)) in &dump.chunks {
        if address < end {
            continue;
        }
        // Only what the log lists is drawn: bytes that it leaves out are not known to be free.
        if address > end || dump.regions.contains_key(&address) || recording.start.is_empty() {
            recording.start.push(RecordedSegment { address, ..RecordedSegment::default() });
        }
        let segment = recording.start.last_mut().expect("one was just added");
        segment.size += size;
        end = address + size;
        listed += size;
        if in_use {
            let buffer = BufferId::new(buffers);
            let stack = StackId::EMPTY;
            segment.blocks.push(RecordedBlock {
                address,
                size: Some(size),
                requested: size,
                buffer,
                stack,
                pending: false,
            });
            buffers += 1;
            totals.allocated += size;
        } else {
            totals.largest_free_block = totals.largest_free_block.max(size);
        }
    }
    totals.reserved = listed;
    totals.requested = totals.allocated;
    recording.peak_reserved = listed;
    let announced =
        dump.regions.values().chain(&dump.announced).fold(0, |total: u64, size| total.saturating_add(*size));
    if announced > listed {
        let missing = Bytes(announced - listed);
        warnings.push(format!(
            "The dump is incomplete: {missing} of its regions is not listed, so the verdict may be wrong."
        ));
    } else if !dump.has_summary {
        warnings.push("The dump is incomplete: it ends before its summary, so regions may be missing.".into());
    }
    buffers
}
