//! Finds overruns, uses after a free, reads of unwritten bytes and races between streams. A caching allocator hides these
//! bugs: the memory is still mapped, so nothing faults.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::FastMap;

use super::{Access, DevicePointer, Hazard, HazardKind, LaunchEffect, Operand};
use crate::alloc::AllocContext;
use crate::heap::State;
use crate::workload::{Birth, BufferId, Stream};

/// One step reports no more than this many.
const MAX_HAZARDS: usize = 256;

#[derive(Clone, Default)]
pub struct HazardFinder {
    /// How many bytes of each buffer have been written. Every write starts at the first.
    written: FastMap<BufferId, (Birth, u64)>,
    in_flight: BTreeMap<Stream, InFlight>,
}

/// What a stream's launches have used since it was last synchronised.
#[derive(Clone, Default)]
struct InFlight {
    stamp: u64,
    /// The end and the owner of each run of device addresses. They never overlap.
    runs: BTreeMap<u64, (u64, Operand)>,
}

impl InFlight {
    fn overlapping(&self, bytes: &Range<u64>) -> Vec<(Range<u64>, Operand)> {
        let below = self.runs.range(..bytes.end).rev().map(|(&start, &(end, operand))| (start..end, operand));
        below.take_while(|(run, _)| run.end > bytes.start).collect()
    }
}

/// Tasks repeat each other's faults, so each is told once, and as a write if any task wrote.
fn add(effect: &mut LaunchEffect, hazard: Hazard) {
    let is_room = effect.hazards.len() < MAX_HAZARDS;
    let is_same =
        |other: &&mut Hazard| (other.kind, other.buffer, other.victim) == (hazard.kind, hazard.buffer, hazard.victim);
    match effect.hazards.iter_mut().find(is_same) {
        Some(other) if other.access == Access::Read && hazard.access == Access::Write => *other = hazard,
        None if is_room => effect.hazards.push(hazard),
        _ => {}
    }
}

/// To pass a freed buffer is a fault even if no task touches it.
pub fn note_if_dangling(pointer: &DevicePointer, effect: &mut LaunchEffect) {
    let kind = HazardKind::UseAfterFree;
    let buffer = pointer.operand;
    if pointer.is_dangling && !effect.hazards.iter().any(|hazard| (hazard.kind, hazard.buffer) == (kind, buffer)) {
        add(effect, Hazard { kind, buffer, victim: None, bytes: pointer.span(0..0), access: Access::Read });
    }
}

impl HazardFinder {
    pub fn footprint(&self) -> usize {
        64 * (self.written.len() + self.in_flight.values().map(|flights| flights.runs.len()).sum::<usize>())
    }

    /// Notes an access to the first `size` bytes at a pointer, and what is wrong with it.
    pub fn touch(
        &mut self,
        ctx: &mut AllocContext,
        pointer: &DevicePointer,
        size: u64,
        access: Access,
        stream: Stream,
        effect: &mut LaunchEffect,
    ) {
        if size == 0 {
            return;
        }
        effect.touches.push((pointer.span(0..size), access));
        let mut report = |kind, buffer, victim, bytes| {
            add(effect, Hazard { kind, buffer, victim, bytes: pointer.span(bytes), access })
        };
        let (kind, own) = if pointer.is_dangling {
            (HazardKind::UseAfterFree, 0)
        } else {
            (HazardKind::Overrun, pointer.size.min(size))
        };
        if own < size {
            let victims = victims(ctx, pointer, own..size);
            if victims.is_empty() {
                report(kind, pointer.operand, None, own..size);
            }
            for (victim, bytes) in victims {
                report(kind, pointer.operand, Some(victim), bytes);
            }
        }
        let (Operand::Buffer(buffer, born), false) = (pointer.operand, pointer.is_dangling) else { return };

        let written = self.written.get(&buffer).filter(|(owner, _)| *owner == born).map_or(0, |(_, bytes)| *bytes);
        match access {
            Access::Write => _ = self.written.insert(buffer, (born, written.max(own))),
            Access::Read if written < own => report(HazardKind::UninitializedRead, pointer.operand, None, written..own),
            Access::Read => {}
        }
        let bytes = pointer.range(own);
        for (&other, flights) in &self.in_flight {
            if other != stream && flights.stamp == ctx.device.stamp(other) {
                for (run, earlier) in
                    flights.overlapping(&bytes).into_iter().filter(|(_, owner)| *owner != pointer.operand)
                {
                    let shared = run.start.max(bytes.start) - bytes.start..run.end.min(bytes.end) - bytes.start;
                    report(HazardKind::StreamRace(other), earlier, Some(pointer.operand), shared);
                }
            }
        }
    }

    pub fn note_in_flight(&mut self, ctx: &AllocContext, pointer: &DevicePointer, size: u64, stream: Stream) {
        let bytes = pointer.range(size.min(pointer.size));
        if bytes.is_empty() || pointer.is_dangling || matches!(pointer.operand, Operand::Scratch(_)) {
            return;
        }
        let flights = self.in_flight.entry(stream).or_default();
        if flights.stamp != ctx.device.stamp(stream) {
            *flights = InFlight { stamp: ctx.device.stamp(stream), runs: BTreeMap::new() };
        }
        for (run, owner) in flights.overlapping(&bytes) {
            flights.runs.remove(&run.start);
            let ends = [run.start..bytes.start, bytes.end..run.end].into_iter().filter(|end| !end.is_empty());
            flights.runs.extend(ends.map(|end| (end.start, (end.end, owner))));
        }
        flights.runs.insert(bytes.start, (bytes.end, pointer.operand));
    }
}

/// The other live buffers in these bytes after a pointer, and the bytes that lie in each.
fn victims(ctx: &mut AllocContext, pointer: &DevicePointer, bytes: Range<u64>) -> Vec<(Operand, Range<u64>)> {
    let blocks = pointer.blocks(&mut ctx.heap, bytes.end).into_iter().map(|block| &ctx.heap[block]);
    let hits = blocks.filter(|block| block.state == State::Used).filter_map(|block| {
        let allocation = block.allocation?;
        let start = block.address.saturating_sub(pointer.address).max(bytes.start);
        let end = (block.address + allocation.requested).saturating_sub(pointer.address).min(bytes.end);
        (start < end).then(|| (allocation.into(), start..end))
    });
    hits.collect()
}
