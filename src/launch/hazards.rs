//! Finds overruns, uses after a free, reads of unwritten bytes and races between streams. A caching allocator hides these
//! bugs: the memory is still mapped, so nothing faults.

use std::ops::Range;

use crate::base::FastMap;

use super::pointer::PointerLife;
use super::races::{PastUses, UsedRun};
use super::{DevicePointer, Hazard, HazardKind, LaunchEffect, Operand};
use crate::alloc::AllocContext;
use crate::device::StreamWork;
use crate::heap::{AllocationInfo, State};
use crate::workload::{Access, Birth, BufferId, MemoryAccess, Stream};

/// One step reports no more than this many.
const MAX_HAZARDS: usize = 256;

#[derive(Clone, Default)]
pub struct HazardFinder {
    /// How many bytes of each buffer have been written. Every write starts at the first.
    written: FastMap<BufferId, (Birth, u64)>,
    uses: PastUses,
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
    if pointer.life == PointerLife::Dangling
        && !effect.hazards.iter().any(|hazard| (hazard.kind, hazard.buffer) == (kind, buffer))
    {
        add(
            effect,
            Hazard { kind, buffer, victim: None, bytes: pointer.span(0..0), access: Access::Read, earlier: None },
        );
    }
}

impl HazardFinder {
    pub fn footprint(&self) -> usize {
        64 * self.written.len() + self.uses.footprint()
    }

    /// A copy counts as written where its source does.
    pub fn copy_written(&mut self, from: AllocationInfo, to: AllocationInfo, size: u64) {
        let written = self.written_of(from.buffer, from.born).min(size);
        if written > 0 {
            self.written.insert(to.buffer, (to.born, written));
        }
    }

    pub fn is_written(&self, operand: Operand) -> bool {
        matches!(operand, Operand::Buffer(buffer, born) if self.written_of(buffer, born) > 0)
    }

    fn written_of(&self, buffer: BufferId, born: Birth) -> u64 {
        self.written.get(&buffer).filter(|(owner, _)| *owner == born).map_or(0, |(_, bytes)| *bytes)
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
            add(effect, Hazard { kind, buffer, victim, bytes: pointer.span(bytes), access, earlier: None })
        };
        let (kind, own) = if !pointer.is_live() {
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
        let (Operand::Buffer(buffer, born), true) = (pointer.operand, pointer.is_live()) else { return };

        let written = self.written_of(buffer, born);
        match access {
            Access::Write => _ = self.written.insert(buffer, (born, written.max(own))),
            Access::Read if written < own => report(HazardKind::UninitializedRead, pointer.operand, None, written..own),
            Access::Read => {}
        }
        let bytes = pointer.range(own);
        for run in self.uses.through_others(pointer.operand, &bytes, stream, ctx.device.order()) {
            let shared = run.bytes.start.max(bytes.start) - bytes.start..run.bytes.end.min(bytes.end) - bytes.start;
            if !shared.is_empty() {
                let (kind, victim) = (HazardKind::StreamRace(run.work.stream), Some(pointer.operand));
                let bytes = pointer.span(shared);
                add(effect, Hazard { kind, buffer: run.operand, victim, bytes, access, earlier: Some(run.work) });
            }
        }
    }

    /// The same for a replay's use of a buffer that its capture made and that has been freed. Graphs may reuse each other's bytes.
    pub fn touch_captured(
        &mut self,
        ctx: &mut AllocContext,
        pointer: &DevicePointer,
        MemoryAccess { size, access }: MemoryAccess,
        is_from_capture: impl Fn(Operand) -> bool,
        effect: &mut LaunchEffect,
    ) {
        effect.touches.push((pointer.span(0..size), access));
        for (victim, bytes) in victims(ctx, pointer, 0..size) {
            if !is_from_capture(victim) {
                let (kind, bytes) = (HazardKind::UseAfterFree, pointer.span(bytes));
                add(
                    effect,
                    Hazard { kind, buffer: pointer.operand, victim: Some(victim), bytes, access, earlier: None },
                );
            } else if let (Operand::Buffer(buffer, _), Access::Write) = (victim, access) {
                let was_written = self.written.remove(&buffer).is_some();
                effect.overwritten.extend(was_written.then(|| (victim, pointer.span(bytes))));
            }
        }
    }

    /// Notes that an access is part of some work on a stream. Returns its data race, if it has one.
    pub fn note_work(
        &mut self,
        ctx: &AllocContext,
        pointer: &DevicePointer,
        size: u64,
        access: Access,
        work: StreamWork,
    ) -> Option<Hazard> {
        let size = size.min(pointer.size);
        if size == 0 || !pointer.is_live() {
            return None;
        }
        let run = UsedRun { bytes: pointer.range(size), operand: pointer.operand, work };
        let rival = self.uses.add(run, access, ctx.device.order())?;
        Some(Hazard {
            kind: HazardKind::DataRace(rival.access),
            buffer: pointer.operand,
            victim: None,
            bytes: pointer.span(0..size),
            access,
            earlier: Some(rival.work),
        })
    }
}

/// They come after the step's other hazards, and each buffer has only the one with the latest work.
pub fn add_data_races(races: Vec<Hazard>, effect: &mut LaunchEffect) {
    let first = effect.hazards.len();
    let step = |race: &Hazard| race.earlier.map(StreamWork::step);
    for race in races {
        let is_room = effect.hazards.len() < first + MAX_HAZARDS;
        match effect.hazards[first..].iter_mut().find(|known| known.buffer == race.buffer) {
            Some(known) if step(known) < step(&race) => *known = race,
            None if is_room => effect.hazards.push(race),
            _ => {}
        }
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
