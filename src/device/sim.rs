//! The simulated device: a byte budget, and addresses that ascend and are never used twice, unless a recording
//! says where a segment was.

use std::ops::Range;
use std::sync::Arc;

use crate::base::{MIB, TIB};

use super::{DeviceCall, DeviceMemory, KernelCall, MAX_WRITTEN, StreamOrder, StreamWork, kernels, to_bytes, to_floats};
use crate::workload::{Access, Capacity, FLOAT, Kernel, Stream, TaskKernel};

const FIRST_ADDRESS: u64 = 0x7000_0000_0000;
const GRANULE: u64 = 2 * MIB;
/// Leaves room above every segment, so that address arithmetic cannot wrap.
const LAST_ADDRESS: u64 = u64::MAX - (1 << 52);

/// The most floats and multiplications that the kernels of one run may take. That is a few seconds.
pub const MAX_WORK: u64 = 1 << 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    /// `None` is no limit.
    pub capacity: Option<u64>,
    /// A lower ceiling that the recorded program set on its allocator.
    pub limit: Option<u64>,
    /// The size of the whole card, if some of it is known to be outside the capacity.
    pub card: Option<u64>,
    /// The last bytes of the capacity, which a real driver reported as free and would not give.
    pub held_back: u64,
}

impl Budget {
    /// A device that has all of this to give.
    pub fn of(capacity: Option<u64>) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// What settings that are a share of the device take as its size.
    pub fn total(self) -> u64 {
        self.card.or(self.capacity).unwrap_or(TIB)
    }

    /// The most that can be reserved, if anything bounds it.
    pub fn available(self) -> Option<u64> {
        let given = self.capacity.map(|capacity| capacity.saturating_sub(self.held_back));
        [given, self.limit].into_iter().flatten().min()
    }
}

/// Whether a task's arithmetic was done, and if not then why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Computation {
    Done,
    Declared,
    UnknownInput,
    OverLimit,
}

#[derive(Clone, Copy)]
pub struct Reservation {
    pub number: u32,
    pub address: u64,
}

#[derive(Clone)]
pub struct SimDevice {
    budget: Budget,
    /// The capacities at which every request for memory so far would have had the same answer.
    alike: Range<u64>,
    reserved: u64,
    peak_reserved: u64,
    /// All that has ever been given back. It may wrap.
    released: u64,
    allocations: u64,
    next: Reservation,
    order: StreamOrder,
    synchronized: u64,
    memory: DeviceMemory,
    work: u64,
    computes: bool,
    /// The calls that a real card has yet to follow. `None` when there is no card.
    journal: Option<Vec<DeviceCall>>,
}

impl SimDevice {
    pub fn new(budget: Budget) -> Self {
        Self {
            budget,
            alike: 0..u64::MAX,
            reserved: 0,
            peak_reserved: 0,
            released: 0,
            allocations: 0,
            next: Reservation { number: 0, address: FIRST_ADDRESS },
            order: StreamOrder::default(),
            synchronized: 0,
            memory: DeviceMemory::default(),
            work: 0,
            computes: true,
            journal: None,
        }
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    #[inline]
    pub fn reserved(&self) -> u64 {
        self.reserved
    }

    #[inline]
    pub fn released(&self) -> u64 {
        self.released
    }

    pub fn peak_reserved(&self) -> u64 {
        self.peak_reserved
    }

    /// Reservations and mappings so far.
    pub fn allocations(&self) -> u64 {
        self.allocations
    }

    pub fn free(&self) -> u64 {
        self.budget.capacity.unwrap_or(Capacity::MAX).saturating_sub(self.reserved)
    }

    pub fn can_give(&self, size: u64) -> bool {
        size <= self.free().saturating_sub(self.budget.held_back)
    }

    fn gives(&mut self, size: u64) -> bool {
        self.has_free(size) && self.can_give(size)
    }

    /// An answer that a run depends on, so it narrows the capacities that are alike.
    pub fn has_free(&mut self, size: u64) -> bool {
        let needed = self.reserved.saturating_add(size);
        let fits = size <= self.free();
        if fits {
            self.alike.start = self.alike.start.max(needed);
        } else {
            self.alike.end = self.alike.end.min(needed);
        }
        fits
    }

    pub fn capacities_alike(&self) -> Range<u64> {
        self.alike.clone()
    }

    pub fn resize(&mut self, capacity: u64) {
        self.budget = Budget::of(Some(capacity));
    }

    /// For a run of which only the placements matter. Kernels then write zeros, and take no time.
    pub fn skip_kernels(&mut self) {
        self.computes = false;
    }

    /// At `address` if there is one, which the caller knows to be unused.
    pub fn reserve(&mut self, size: u64, address: Option<u64>) -> Option<Reservation> {
        if !self.gives(size) {
            return None;
        }
        let reservation = match address {
            Some(address) => Reservation { number: self.adopt(address + size), address },
            None => self.take_addresses(size)?,
        };
        self.charge(size);
        self.log(|| DeviceCall::Reserve { address: reservation.address, size });
        Some(reservation)
    }

    pub fn reserve_range(&mut self, size: u64, page: u64) -> Option<Reservation> {
        let reservation = self.take_addresses(size)?;
        self.log(|| DeviceCall::ReserveRange { address: reservation.address, size, page });
        Some(reservation)
    }

    /// Gives back a reservation that has `backed` bytes behind it.
    pub fn release(&mut self, address: u64, backed: u64) {
        self.reserved -= backed;
        self.released = self.released.wrapping_add(backed);
        self.memory.forget(address, backed);
        self.log(|| DeviceCall::Release { address });
    }

    /// All or nothing.
    pub fn map(&mut self, address: u64, size: u64) -> bool {
        let fits = self.gives(size);
        if fits {
            self.charge(size);
            self.log(|| DeviceCall::Map { address, size });
        }
        fits
    }

    pub fn unmap(&mut self, address: u64, size: u64) {
        self.reserved -= size;
        self.released = self.released.wrapping_add(size);
        self.memory.forget(address, size);
        self.log(|| DeviceCall::Unmap { address, size });
    }

    /// Numbers a segment that a recording placed, and keeps later ones above its `end`.
    pub fn adopt(&mut self, end: u64) -> u32 {
        self.next.address = self.next.address.max(end.min(LAST_ADDRESS).next_multiple_of(GRANULE));
        self.next.number += 1;
        self.next.number - 1
    }

    /// Counts bytes as reserved without asking whether they fit: a recording says that they did.
    pub fn charge(&mut self, size: u64) {
        self.reserved += size;
        self.peak_reserved = self.peak_reserved.max(self.reserved);
        self.allocations += 1;
    }

    /// What was set up before the first step does not count as a call of the run.
    pub fn restart_count(&mut self) {
        self.allocations = 0;
        self.peak_reserved = self.reserved;
    }

    /// Waits for everything queued on a stream so far.
    pub fn synchronize(&mut self, stream: Stream) {
        self.order.finish(stream);
        self.synchronized += 1;
        self.log(|| DeviceCall::Synchronize(stream));
    }

    pub fn synchronize_all(&mut self) {
        for stream in self.order.busy_streams() {
            self.synchronize(stream);
        }
    }

    /// How often any stream has been.
    pub fn synchronized(&self) -> u64 {
        self.synchronized
    }

    pub fn order(&self) -> &StreamOrder {
        &self.order
    }

    pub fn queue(&mut self, stream: Stream, step: usize) -> StreamWork {
        self.order.queue(stream, step)
    }

    pub fn record_event(&mut self, event: &Arc<str>, stream: Stream) {
        self.order.record(event, stream);
        self.log(|| DeviceCall::RecordEvent(event.clone(), stream));
    }

    /// Returns whether the event has been recorded. If not, there is nothing to wait for.
    pub fn wait_event(&mut self, event: &Arc<str>, stream: Stream) -> bool {
        self.log(|| DeviceCall::WaitEvent(event.clone(), stream));
        self.order.wait(event, stream)
    }

    pub fn memory(&self) -> &DeviceMemory {
        &self.memory
    }

    /// What the kernels have done so far, as [`MAX_WORK`] counts it.
    #[inline]
    pub fn work(&self) -> u64 {
        self.work
    }

    pub fn write(&mut self, address: u64, values: &[f32]) {
        let bytes = to_bytes(values);
        self.memory.write(address, &bytes);
        self.log(|| DeviceCall::Write { address, bytes });
    }

    pub fn read(&mut self, address: u64, count: u64) -> Vec<Option<f32>> {
        self.log(|| DeviceCall::Read { address, size: count * FLOAT });
        self.memory.values(address, count)
    }

    /// From the start of one reservation to the start of another.
    pub fn copy(&mut self, from: u64, to: u64, size: u64) {
        self.memory.share(from, to, size);
        self.log(|| DeviceCall::Copy { from, to, size });
    }

    /// Between two buffers. Past the simulator's limits, the values become unknown.
    pub fn copy_buffer(&mut self, from: u64, to: u64, size: u64) {
        let runs = self.memory.to_copy(from, to, size);

        let work = self.work + runs.iter().map(|run| (run.end - run.start) / FLOAT).sum::<u64>();
        if !runs.is_empty() && (work > MAX_WORK || !self.memory.has_room(&runs)) {
            return self.memory.make_unknown(to..to + size);
        }
        self.work = work;
        self.memory.copy(from, to, size, &runs);
        self.log(|| DeviceCall::Copy { from, to, size });
    }

    /// What it writes is unknown, unless it is computed.
    pub fn run(&mut self, stream: Stream, kernel: &TaskKernel, args: &[u64]) -> Computation {
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        for (used, &address) in kernel.accesses().into_iter().zip(args) {
            let ranges = if used.access == Access::Read { &mut reads } else { &mut writes };
            ranges.push(address..address + used.size);
        }
        let computation = match kernel.built_in() {
            None => Computation::Declared,
            Some(_) if !reads.iter().all(|bytes| self.memory.is_known(bytes.clone())) => Computation::UnknownInput,
            Some(kernel) if !self.can_compute(kernel, &reads, &writes) => Computation::OverLimit,
            Some(kernel) => {
                self.compute(stream, kernel, args);
                return Computation::Done;
            }
        };
        for bytes in writes {
            self.memory.make_unknown(bytes);
        }
        computation
    }

    fn can_compute(&self, kernel: Kernel, reads: &[Range<u64>], writes: &[Range<u64>]) -> bool {
        reads.iter().chain(writes).all(|bytes| bytes.end - bytes.start <= MAX_WRITTEN)
            && self.work.saturating_add(kernels::work_of(kernel)) <= MAX_WORK
            && self.memory.has_room(writes)
    }

    /// Reads every source before it writes.
    fn compute(&mut self, stream: Stream, kernel: Kernel, args: &[u64]) {
        match (kernel, kernel.extents().split_last()) {
            (_, None) => {}
            (Kernel::Fill { n, value }, _) => self.memory.fill(args[0], n * FLOAT, value.to_le_bytes()),
            (_, Some((results, sources))) if !self.computes => {
                self.memory.fill(args[sources.len()], results * FLOAT, [0; 4])
            }
            (_, Some((_, extents))) => {
                let sources = args
                    .iter()
                    .zip(extents)
                    .map(|(&address, count)| to_floats(&self.memory.read(address, count * FLOAT)));
                let results = kernels::compute(kernel, &sources.collect::<Vec<_>>());
                self.memory.write(args[extents.len()], &to_bytes(&results));
            }
        }
        self.work += kernels::work_of(kernel);
        self.log(|| DeviceCall::Run(stream, KernelCall { kernel, args: args.into() }));
    }

    /// The last `count` kernels that were computed are one launch of a graph.
    pub fn note_replay(&mut self, graph: &Arc<str>, stream: Stream, count: usize) {
        let Some(journal) = self.journal.as_mut().filter(|_| count > 0) else { return };
        let runs = journal.split_off(journal.len() - count).into_iter();
        let kernels = runs.filter_map(|call| if let DeviceCall::Run(_, kernel) = call { Some(kernel) } else { None });
        journal.push(DeviceCall::Replay { graph: graph.clone(), stream, kernels: kernels.collect() });
    }

    /// Returns the calls since the last time, and keeps a journal from now on.
    pub fn take_journal(&mut self) -> Vec<DeviceCall> {
        self.journal.replace(Vec::new()).unwrap_or_default()
    }

    fn log(&mut self, call: impl FnOnce() -> DeviceCall) {
        if let Some(journal) = &mut self.journal {
            journal.push(call());
        }
    }

    fn take_addresses(&mut self, size: u64) -> Option<Reservation> {
        let end = self.next.address.checked_add(size.max(1))?.checked_next_multiple_of(GRANULE)?;
        let next = Reservation { number: self.next.number + 1, address: end };
        (end <= LAST_ADDRESS).then(|| std::mem::replace(&mut self.next, next))
    }
}
