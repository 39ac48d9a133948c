//! Device memory is addresses with nothing behind them. Pinned memory is the host's own.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::card::{CARD, MAX_DEVICES};
use crate::ffi::{INVALID_VALUE, NOT_SUPPORTED, OUT_OF_MEMORY, Out, SUCCESS, Status, lock, new_handle};
use crate::watcher::{self, Doubt};
use crate::{device, kernels};

/// No address of the host's is this high.
const FIRST_ADDRESS: usize = 1 << 48;
const GRANULARITY: usize = 2 << 20;

#[derive(Clone, Copy)]
struct Extent {
    size: usize,
    device: usize,
}

struct Memory {
    /// Addresses rise and are never used again, as in the model of the allocator, which breaks ties by address.
    next_address: usize,
    used: [u64; MAX_DEVICES],
    /// By address.
    allocations: BTreeMap<usize, Extent>,
    /// By handle, the pages of expandable segments.
    pages: BTreeMap<usize, Extent>,
    /// The size of each pinned range of the host's, by address.
    pinned: BTreeMap<usize, usize>,
    /// The device of each allocation or reserved range, by address.
    owners: BTreeMap<usize, usize>,
}

static MEMORY: Mutex<Memory> = Mutex::new(Memory {
    next_address: FIRST_ADDRESS,
    used: [0; MAX_DEVICES],
    allocations: BTreeMap::new(),
    pages: BTreeMap::new(),
    pinned: BTreeMap::new(),
    owners: BTreeMap::new(),
});

/// Whether a device has given more than its capacity. A real one would have made PyTorch empty its cache. The hook reads it.
#[unsafe(export_name = "vramscope_has_overflowed")]
static HAS_OVERFLOWED: AtomicBool = AtomicBool::new(false);

impl Memory {
    fn charge(&mut self, extent: Extent) -> bool {
        let used = self.used[extent.device].saturating_add(extent.size as u64);
        if used <= CARD.limit {
            self.used[extent.device] = used;
            HAS_OVERFLOWED.fetch_or(used > CARD.capacity, Ordering::Relaxed);
        }
        used <= CARD.limit
    }

    fn refund(&mut self, extent: Option<Extent>) -> Status {
        let Some(extent) = extent else { return INVALID_VALUE };
        self.used[extent.device] -= extent.size as u64;
        SUCCESS
    }

    fn reserve(&mut self, size: usize) -> usize {
        let address = self.next_address;
        self.next_address += size.next_multiple_of(GRANULARITY);
        self.owners.insert(address, device::current());
        address
    }

    fn is_pinned(&self, address: usize) -> bool {
        self.pinned.range(..=address).next_back().is_some_and(|(start, size)| address - start < *size)
    }
}

fn is_on_device(address: usize) -> bool {
    address >= FIRST_ADDRESS
}

succeed! {
    cuMemMap cuMemUnmap cuMemSetAccess cudaMemset cudaMemsetAsync cudaMemset2DAsync cuMemsetD32Async cudaMemcpyPeerAsync
    cudaMemcpyToSymbol cudaMemcpyToSymbolAsync cudaMemAdvise cudaMemAdvise_v2 cudaMemPrefetchAsync cudaMemPrefetchAsync_v2
}

#[unsafe(no_mangle)]
extern "C" fn cudaMalloc(address: Out<usize>, size: usize) -> Status {
    if size == 0 {
        return address.set(0);
    }
    let mut memory = lock(&MEMORY);
    let extent = Extent { size, device: device::current() };
    if !memory.charge(extent) {
        return device::fail(OUT_OF_MEMORY);
    }
    let start = memory.reserve(size);
    memory.allocations.insert(start, extent);
    address.set(start)
}

#[unsafe(no_mangle)]
extern "C" fn cudaFree(address: usize) -> Status {
    if !is_on_device(address) {
        // It is null, or managed.
        return cudaFreeHost(address);
    }
    let mut memory = lock(&MEMORY);
    memory.owners.remove(&address);
    let extent = memory.allocations.remove(&address);
    memory.refund(extent)
}

/// What the program has taken, whether through PyTorch's allocator or not.
#[unsafe(no_mangle)]
pub extern "C" fn vramscope_used(device: usize) -> u64 {
    lock(&MEMORY).used.get(device).copied().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemGetInfo(free: Out<u64>, total: Out<u64>) -> Status {
    const OTHER_GUESS: u64 = 1 << 30;
    let mut bytes = CARD.capacity.saturating_sub(vramscope_used(device::current()));
    let has_overflowed = HAS_OVERFLOWED.load(Ordering::Relaxed);
    if has_overflowed {
        watcher::report(Doubt::FreeMemory, "cudaMemGetInfo");
        bytes += std::env::var_os("VRAMSCOPE_OTHER_GUESS").map_or(0, |_| OTHER_GUESS);
    }
    free.set(bytes);
    total.set(CARD.total)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressReserve(address: Out<usize>, size: usize) -> Status {
    address.set(lock(&MEMORY).reserve(size))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressFree(address: usize) -> Status {
    lock(&MEMORY).owners.remove(&address);
    SUCCESS
}

/// The start of a `CUmemAllocationProp`.
#[repr(C)]
struct PageProperties {
    kind: i32,
    handle_types: i32,
    location_kind: i32,
    device: u32,
}

#[unsafe(no_mangle)]
extern "C" fn cuMemCreate(handle: Out<usize>, size: usize, properties: &PageProperties) -> Status {
    const FABRIC_HANDLE: i32 = 8;
    if properties.handle_types == FABRIC_HANDLE || properties.device as usize >= MAX_DEVICES {
        return NOT_SUPPORTED;
    }
    let mut memory = lock(&MEMORY);
    let extent = Extent { size, device: properties.device as usize };
    if !memory.charge(extent) {
        return OUT_OF_MEMORY;
    }
    let page = new_handle();
    memory.pages.insert(page, extent);
    handle.set(page)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRelease(handle: usize) -> Status {
    let mut memory = lock(&MEMORY);
    let extent = memory.pages.remove(&handle);
    memory.refund(extent)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAllocationGranularity(granularity: Out<usize>) -> Status {
    granularity.set(GRANULARITY)
}

unsafe extern "C" {
    fn posix_memalign(address: *mut usize, alignment: usize, size: usize) -> i32;
    fn free(address: *mut c_void);
    fn madvise(address: *mut c_void, size: usize, advice: i32) -> i32;
}

/// A multiple of every size of page that Linux has.
const HOST_PAGE: usize = 64 << 10;

#[unsafe(no_mangle)]
extern "C" fn cudaHostAlloc(address: Out<usize>, size: usize) -> Status {
    let mut start = 0;
    // SAFETY: `start` is there to be written, and the alignment is a power of two.
    if unsafe { posix_memalign(&mut start, 4096, size) } != 0 {
        return device::fail(OUT_OF_MEMORY);
    }
    cudaHostRegister(start, size);
    address.set(start)
}

#[unsafe(no_mangle)]
extern "C" fn cudaMallocHost(address: Out<usize>, size: usize) -> Status {
    cudaHostAlloc(address, size)
}

/// The driver moves it to the host when the card is full, so it is kept there.
#[unsafe(no_mangle)]
extern "C" fn cudaMallocManaged(address: Out<usize>, size: usize) -> Status {
    watcher::report(Doubt::ManagedMemory, "cudaMallocManaged");
    cudaHostAlloc(address, size)
}

#[unsafe(no_mangle)]
extern "C" fn cudaFreeHost(address: usize) -> Status {
    cudaHostUnregister(address);
    // SAFETY: the call's contract is that this is null, or came from `cudaHostAlloc`.
    unsafe { free(address as *mut c_void) };
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaHostRegister(address: usize, size: usize) -> Status {
    lock(&MEMORY).pinned.insert(address, size);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaHostUnregister(address: usize) -> Status {
    lock(&MEMORY).pinned.remove(&address);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaHostGetDevicePointer(on_device: Out<usize>, address: usize) -> Status {
    on_device.set(address)
}

/// A `cudaPointerAttributes`, as far as CUDA 12 has it.
#[repr(C)]
#[derive(Default)]
struct PointerAttributes {
    kind: i32,
    device: i32,
    on_device: usize,
    on_host: usize,
}

#[unsafe(no_mangle)]
extern "C" fn cudaPointerGetAttributes(attributes: Out<PointerAttributes>, address: usize) -> Status {
    const PINNED: i32 = 1;
    const DEVICE: i32 = 2;
    let memory = lock(&MEMORY);
    attributes.set(match memory.owners.range(..=address).next_back() {
        Some((_, &device)) => PointerAttributes { kind: DEVICE, device: device as i32, on_device: address, on_host: 0 },
        None if memory.is_pinned(address) => {
            PointerAttributes { kind: PINNED, device: 0, on_device: address, on_host: address }
        }
        None => PointerAttributes { on_host: address, ..PointerAttributes::default() },
    })
}

/// Triton asks this of each tensor that it gives to a kernel.
#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttribute(value: Out<usize>, attribute: i32, address: usize) -> Status {
    const DEVICE_POINTER: i32 = 3;
    if attribute != DEVICE_POINTER {
        watcher::report(Doubt::Unmodelled, "cuPointerGetAttribute");
        return NOT_SUPPORTED;
    }
    kernels::note_argument(address);
    value.set(address)
}

/// Makes host memory read as zeros. Whole pages are given back and not written, so a model that is copied to the host takes
/// no room there. Pages of a shared mapping keep their bytes, which are then no worse a guess.
#[unsafe(no_mangle)]
extern "C" fn vramscope_blank(start: usize, size: usize) {
    const DONT_NEED: i32 = 4;
    let end = start + size;
    let pages = start.next_multiple_of(HOST_PAGE)..end - end % HOST_PAGE;
    // SAFETY: the caller owns these bytes, and asks for them to be replaced.
    unsafe {
        if pages.is_empty() || madvise(pages.start as *mut c_void, pages.len(), DONT_NEED) != 0 {
            (start as *mut u8).write_bytes(0, size);
        } else {
            (start as *mut u8).write_bytes(0, pages.start - start);
            (pages.end as *mut u8).write_bytes(0, end - pages.end);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpy(destination: usize, source: usize, size: usize) -> Status {
    if size == 0 || is_on_device(destination) {
        return SUCCESS;
    }
    if is_on_device(source) {
        vramscope_blank(destination, size);
        watcher::report_read(destination, size);
    } else {
        // SAFETY: the call's contract is that both have this many bytes, and both are the host's.
        unsafe { std::ptr::copy(source as *const u8, destination as *mut u8, size) };
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpyAsync(destination: usize, source: usize, size: usize) -> Status {
    cudaMemcpy(destination, source, size)
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpy2DAsync(
    destination: usize,
    destination_pitch: usize,
    source: usize,
    source_pitch: usize,
    width: usize,
    rows: usize,
) -> Status {
    for row in (0..rows).take_while(|_| !is_on_device(destination)) {
        cudaMemcpy(destination + row * destination_pitch, source + row * source_pitch, width);
    }
    SUCCESS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_zeroes_its_bytes_and_no_others() {
        for size in [1, HOST_PAGE, 5 * HOST_PAGE + 7] {
            let mut host = vec![7_u8; size + 2];
            cudaMemcpy(host[1..].as_mut_ptr() as usize, FIRST_ADDRESS, size);
            assert_eq!(host, [vec![7], vec![0; size], vec![7]].concat());
        }
    }
}
