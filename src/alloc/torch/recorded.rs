//! Follows a trace as it was recorded, and asks the model at each request where it would have gone.
//!
//! The heap stays as recorded, so one miss does not cause the next.

use super::restore::{Cleared, Mended};
use super::settings::NewSegment;
use super::{BinKey, Torch, expandable};
use crate::alloc::{Event, Host, ModelCheck, Reclaim, Refusal, Repair, Sizing};
use crate::heap::{BinId, BlockId};
use crate::workload::{Action, Birth, Circumstance, Record, Step};

#[derive(Clone, Copy, Default)]
pub struct Tracker {
    pub check: ModelCheck,
    /// Set from the first event that a request caused until the request itself.
    forecast: Option<Forecast>,
}

#[derive(Clone, Copy)]
struct Forecast {
    bin: BinId,
    size: u64,
    expected: Expected,
}

#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Cached(BlockId, u64),
    /// The search fails, and the allocator has yet to grow.
    NewMemory,
    /// It grew just as the model would have, which puts the buffer here.
    Grown(u64),
    /// The trace has left the model's path.
    Astray,
}

impl Tracker {
    /// Applies any event but a free, which needs no model. `ahead` starts with this one.
    pub(super) fn apply(
        &mut self,
        torch: &mut Torch,
        host: &mut Host,
        ahead: &[Step],
        born: Birth,
    ) -> Result<(), Refusal> {
        let record = ahead[0].record().expect("the step is a recorded one");
        let is_request = matches!(record.action, Action::Alloc | Action::Oom);
        if self.forecast.is_none() && (is_request || record.circumstance == Circumstance::ForRequest) {
            self.forecast = forecast(torch, host, ahead);
        }
        let mended = match record.action {
            Action::Alloc => self.alloc(torch, host, record, born),
            Action::Oom => {
                self.forecast = None;
                let NewSegment { size: wanted, rule } = torch.settings.segment_for(record.size);
                // How many pages an expandable segment asked for is not recorded.
                if record.device_free() < wanted && !torch.settings.expandable {
                    host.report(|_| Event::Refuse { size: wanted, device_free: record.device_free(), rule });
                }
                return Err(Refusal::OutOfMemory { size: record.size, wanted: Some(wanted) });
            }
            Action::SegmentAlloc | Action::SegmentMap => self.grow(torch, host, record),
            Action::SegmentFree | Action::SegmentUnmap => shrink(torch, host, record),
            _ => None,
        };
        if let Some(rule) = mended {
            self.note_repair(host, rule);
        }
        Ok(())
    }

    fn note_repair(&mut self, host: &mut Host, rule: Repair) {
        self.check.repairs += 1;
        host.report(|_| Event::Repair { rule });
    }

    #[inline]
    fn alloc(&mut self, torch: &mut Torch, host: &mut Host, record: &Record, born: Birth) -> Mended {
        self.check.allocations += 1;
        let Some(Forecast { bin, size, expected }) = self.forecast.take() else { return Some(Repair::Dropped) };
        let request = record.request();
        let mut mended = None;
        // A reader gives a slot to a second buffer only if the first one's address is allocated again.
        if let Some(stale) = host.heap.buffer(request.buffer).block {
            torch.pending.forget(stale);
            torch.return_to_cache(host, stale);
            mended = Some(Repair::MissingFree);
        }
        let is_expected =
            matches!(expected, Expected::Cached(_, address) | Expected::Grown(address) if address == record.address);
        self.check.matched += u64::from(is_expected);
        let block = match expected {
            Expected::Cached(block, _) if is_expected && mended.is_none() => {
                torch.take(host, block, size);
                block
            }
            _ => {
                if host.heap.segment_at(record.address).is_none() {
                    torch.adopt_segment(host, bin, record.address, size);
                    mended = Some(Repair::MissingSegment);
                }
                let Some(Cleared { block: free, mended: cleared }) =
                    torch.clear_bytes(host, record.address, record.size.max(1))
                else {
                    return Some(Repair::Dropped);
                };
                mended = mended.or(cleared);
                let block = torch.take_at(host, free, record.address, size);
                if !is_expected {
                    // The model's reasons would be for a placement that did not happen.
                    host.events.clear();
                    host.report(|heap| Event::Stray { block: heap.span(block) });
                }
                block
            }
        };
        host.heap.place(&request, born, Some(block));
        mended
    }

    fn grow(&mut self, torch: &mut Torch, host: &mut Host, record: &Record) -> Mended {
        let is_mapping = record.action == Action::SegmentMap;
        let mut rule = Sizing::Recorded;
        let bin = match &mut self.forecast {
            Some(forecast) => {
                let place = match forecast.expected {
                    Expected::NewMemory | Expected::Grown(_) if is_mapping => {
                        expected_mapping(torch, host, forecast, record)
                    }
                    Expected::NewMemory => {
                        let segment = torch.settings.segment_for(forecast.size);
                        if segment.size == record.size {
                            rule = segment.rule;
                            Some(record.address)
                        } else {
                            None
                        }
                    }
                    _ => None,
                };
                forecast.expected = place.map_or(Expected::Astray, Expected::Grown);
                forecast.bin
            }
            None => {
                let small = record.size <= torch.settings.page(true);
                torch.bin(host, BinKey { pool: record.pool, stream: record.stream, small })
            }
        };
        if is_mapping {
            return torch.adopt_mapping(host, bin, record.address, record.size);
        }
        let mended = torch.adopt_segment(host, bin, record.address, record.size);
        if let Some(Event::Reserve { rule: reported, .. }) = host.events.last_mut() {
            *reported = rule;
        }
        mended
    }
}

/// Searches for the next request as the model would, before anything that the request caused.
#[inline]
fn forecast(torch: &mut Torch, host: &mut Host, ahead: &[Step]) -> Option<Forecast> {
    let request = ahead.iter().find_map(Step::request)?;
    let (size, bin) = torch.classify(host, &request).ok()?;
    let expected = match torch.search(host, bin, size) {
        Some(block) if ahead[0].request().is_some() => Expected::Cached(block, host.heap[block].address),
        Some(_) => {
            host.events.clear();
            Expected::Astray
        }
        None => Expected::NewMemory,
    };
    Some(Forecast { bin, size, expected })
}

/// Where the buffer goes, if `record` is the mapping that the model would make next.
fn expected_mapping(torch: &Torch, host: &Host, forecast: &Forecast, record: &Record) -> Option<u64> {
    let heap = &host.heap;
    let Some(start) = expandable::growth_start(heap, forecast.bin, forecast.size) else {
        let page = torch.settings.page(torch.key(forecast.bin).small);
        return (forecast.size.checked_next_multiple_of(page) == Some(record.size)).then_some(record.address);
    };
    let next = expandable::next_mapping(heap, start, forecast.size)?;
    (heap[next.hole].address == record.address && next.size == record.size).then_some(heap[start].address)
}

fn shrink(torch: &mut Torch, host: &mut Host, record: &Record) -> Mended {
    let rule = if record.circumstance == Circumstance::EmptyCache { Reclaim::Asked } else { Reclaim::Retry };
    host.report(|_| Event::Reclaim { rule });
    let Some(segment) = host.heap.segment_at(record.address) else { return Some(Repair::Dropped) };
    match (record.action, host.heap[segment].is_expandable()) {
        (Action::SegmentFree, false) => torch.drop_segment(host, segment),
        (Action::SegmentUnmap, true) => {
            let Some(Cleared { block, mended }) = torch.clear_bytes(host, record.address, record.size) else {
                return Some(Repair::Dropped);
            };
            let hole = torch.unmap(host, block, record.address, record.size);
            if host.heap[hole].is_whole_segment() {
                host.release(segment);
            }
            mended
        }
        _ => Some(Repair::Dropped),
    }
}
