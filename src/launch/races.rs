//! What each stream's launches have used, and which of those uses a new one is not ordered after.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Operand;
use crate::base::FastMap;
use crate::device::{StreamOrder, StreamWork};
use crate::workload::{Access, Birth, BufferId, Stream};

#[derive(Clone, Default)]
pub struct PastUses {
    by_address: BTreeMap<Stream, InFlight>,
    by_buffer: FastMap<BufferId, (Birth, Vec<BufferUse>)>,
}

/// One stream's latest use of each byte.
#[derive(Clone)]
struct InFlight {
    latest: StreamWork,
    /// By their first device address. They never overlap.
    runs: BTreeMap<u64, UsedRun>,
}

#[derive(Clone)]
pub struct UsedRun {
    pub bytes: Range<u64>,
    pub operand: Operand,
    pub work: StreamWork,
}

#[derive(Clone, Copy)]
pub struct BufferUse {
    pub work: StreamWork,
    pub access: Access,
}

impl InFlight {
    fn overlapping(&self, bytes: &Range<u64>) -> impl Iterator<Item = &UsedRun> {
        let below = self.runs.range(..bytes.end).rev().map(|(_, run)| run);
        below.take_while(|run| run.bytes.end > bytes.start)
    }

    fn add(&mut self, new: UsedRun) {
        for old in self.overlapping(&new.bytes).cloned().collect::<Vec<_>>() {
            self.runs.remove(&old.bytes.start);
            for bytes in [old.bytes.start..new.bytes.start, new.bytes.end..old.bytes.end] {
                if !bytes.is_empty() {
                    self.runs.insert(bytes.start, UsedRun { bytes, ..old });
                }
            }
        }
        self.latest = new.work;
        self.runs.insert(new.bytes.start, new);
    }
}

impl PastUses {
    pub fn footprint(&self) -> usize {
        let runs: usize = self.by_address.values().map(|in_flight| in_flight.runs.len()).sum();
        96 * (runs + self.by_buffer.len())
    }

    /// The uses of these bytes through other buffers that a stream is not ordered after.
    pub fn through_others(
        &self,
        operand: Operand,
        bytes: &Range<u64>,
        stream: Stream,
        order: &StreamOrder,
    ) -> Vec<UsedRun> {
        let unordered = self.by_address.values().filter(|in_flight| !order.is_before(in_flight.latest, stream));
        let runs = unordered.flat_map(|in_flight| in_flight.overlapping(bytes));
        runs.filter(|run| run.operand != operand && !order.is_before(run.work, stream)).cloned().collect()
    }

    /// Notes a use of a live buffer. Returns the latest earlier use that it has a data race with.
    pub fn add(&mut self, run: UsedRun, access: Access, order: &StreamOrder) -> Option<BufferUse> {
        let Operand::Buffer(buffer, born) = run.operand else { return None };
        let work = run.work;
        let in_flight = self.by_address.entry(work.stream).or_insert(InFlight { latest: work, runs: BTreeMap::new() });
        if order.is_finished(in_flight.latest) {
            in_flight.runs.clear();
        }
        in_flight.add(run);

        let (owner, uses) = self.by_buffer.entry(buffer).or_default();
        if std::mem::replace(owner, born) != born {
            uses.clear();
        }
        let conflicts = |earlier: &&BufferUse| earlier.access == Access::Write || access == Access::Write;
        let rival = uses.iter().filter(conflicts).rfind(|earlier| !order.is_before(earlier.work, work.stream)).copied();
        // Whatever races with a use that is dropped here also races with this one, which is later.
        uses.retain(|earlier| {
            let is_covered = access == Access::Write || earlier.access == Access::Read;
            !(order.is_finished(earlier.work) || is_covered && order.is_before(earlier.work, work.stream))
        });
        uses.push(BufferUse { work, access });
        rival
    }
}
