//! The driver's calls. This is all of the program's `unsafe`.
//!
//! Every handle here comes from the driver, belongs to the one [`Context`], and is destroyed once. Every device pointer
//! has been checked against the region that it lies in. The context is current on the thread that opened it, and its raw
//! handles keep it from moving to another.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::{CString, c_void};

use cudarc::driver::{DriverError, result, sys};

use crate::base::Bytes;
use crate::device::THREADS;
use crate::workload::{KernelKind, Stream};

const PTX: &str = include_str!("../../../assets/kernels.ptx");

#[derive(Clone, Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("no NVIDIA driver was found (libcuda could not be loaded)")]
    NoDriver,
    #[error("the driver shows no GPU; see that `nvidia-smi` lists one and that CUDA_VISIBLE_DEVICES does not hide it")]
    NoCard,
    #[error("{call} failed with {code:?}; {}", advice(*code))]
    Driver { call: &'static str, code: sys::CUresult },
    #[error("this card maps memory in units of {}, which pages of {} are not a multiple of", Bytes(*granule), Bytes(*page))]
    Granularity { page: u64, granule: u64 },
    #[error("an address outside the segments was about to reach the GPU; this is a bug in vramscope")]
    Unowned,
}

fn advice(code: sys::CUresult) -> &'static str {
    use sys::CUresult::*;
    match code {
        CUDA_ERROR_OUT_OF_MEMORY => {
            "the card has less free memory than the capacity, so lower --capacity or stop other jobs"
        }
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION | CUDA_ERROR_INVALID_PTX => "the kernels need driver 530 or later",
        CUDA_ERROR_NOT_SUPPORTED => "this card or driver lacks that call",
        CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => "the driver was updated while running, so restart the machine",
        _ => "see whether `nvidia-smi` reports the card as healthy",
    }
}

trait During<T> {
    fn during(self, call: &'static str) -> Result<T, DeviceError>;
}

impl<T> During<T> for Result<T, DriverError> {
    fn during(self, call: &'static str) -> Result<T, DeviceError> {
        self.map_err(|DriverError(code)| match code {
            sys::CUresult::CUDA_ERROR_NO_DEVICE => DeviceError::NoCard,
            _ => DeviceError::Driver { call, code },
        })
    }
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Card {
    pub name: String,
    pub total: u64,
    /// The latest CUDA version that the driver supports.
    pub driver: String,
}

/// The memory behind a range of addresses: one handle for each page, so that any page can go back alone.
pub struct Pages {
    size: u64,
    handles: BTreeMap<u64, sys::CUmemGenericAllocationHandle>,
}

pub struct Context {
    pub card: Card,
    device: sys::CUdevice,
    module: Option<sys::CUmodule>,
    streams: BTreeMap<Stream, sys::CUstream>,
    /// The start and the end of a launch.
    events: Vec<sys::CUevent>,
}

impl Context {
    pub fn open() -> Result<Self, DeviceError> {
        // Any other call panics when there is no library.
        if !unsafe { sys::is_culib_present() } {
            return Err(DeviceError::NoDriver);
        }
        result::init().during("cuInit")?;
        if result::device::get_count().during("cuDeviceGetCount")? == 0 {
            return Err(DeviceError::NoCard);
        }
        let device = result::device::get(0).during("cuDeviceGet")?;
        let name = result::device::get_name(device).during("cuDeviceGetName")?;
        let mut version = 0;
        unsafe { sys::cuDriverGetVersion(&mut version) }.result().during("cuDriverGetVersion")?;
        let card = Card { name, total: 0, driver: format!("{}.{}", version / 1000, version % 1000 / 10) };
        let handle = unsafe { result::primary_ctx::retain(device) }.during("cuDevicePrimaryCtxRetain")?;
        let mut context = Self { card, device, module: None, streams: BTreeMap::new(), events: Vec::new() };
        unsafe { result::ctx::set_current(handle) }.during("cuCtxSetCurrent")?;
        context.card.total = result::mem_get_info().during("cuMemGetInfo")?.1 as u64;
        Ok(context)
    }

    pub fn free_memory(&self) -> Result<u64, DeviceError> {
        Ok(result::mem_get_info().during("cuMemGetInfo")?.0 as u64)
    }

    /// Straight from the driver. Its own pool would hide the allocator under study.
    pub fn allocate(&self, size: u64) -> Result<u64, DeviceError> {
        unsafe { result::malloc_sync(size.max(1) as usize) }.during("cuMemAlloc")
    }

    pub fn free(&self, pointer: u64) -> Result<(), DeviceError> {
        unsafe { result::free_sync(pointer) }.during("cuMemFree")
    }

    pub fn zero(&self, pointer: u64, size: u64) -> Result<(), DeviceError> {
        unsafe { result::memset_d8_sync(pointer, 0, size as usize) }.during("cuMemsetD8")
    }

    pub fn write(&self, pointer: u64, bytes: &[u8]) -> Result<(), DeviceError> {
        unsafe { result::memcpy_htod_sync(pointer, bytes) }.during("cuMemcpyHtoD")
    }

    pub fn read(&self, pointer: u64, size: u64) -> Result<Vec<u8>, DeviceError> {
        let mut bytes = vec![0; size as usize];
        unsafe { result::memcpy_dtoh_sync(&mut bytes, pointer) }.during("cuMemcpyDtoH")?;
        Ok(bytes)
    }

    pub fn copy(&self, from: u64, to: u64, size: u64) -> Result<(), DeviceError> {
        unsafe { result::memcpy_dtod_sync(to, from, size as usize) }.during("cuMemcpyDtoD")
    }

    fn location(&self) -> sys::CUmemLocation {
        sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: self.device }
    }

    fn properties(&self) -> sys::CUmemAllocationProp {
        // Zero is "none" or "invalid" in each of its enums.
        let none = unsafe { std::mem::zeroed() };
        sys::CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: self.location(),
            ..none
        }
    }

    pub fn reserve_addresses(&self, size: u64, page: u64) -> Result<(u64, Pages), DeviceError> {
        let mut granule = 0;
        let mut pointer = 0;
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let asked = unsafe { sys::cuMemGetAllocationGranularity(&mut granule, &self.properties(), least) };
        asked.result().during("cuMemGetAllocationGranularity")?;
        if !page.is_multiple_of(granule as u64) {
            return Err(DeviceError::Granularity { page, granule: granule as u64 });
        }
        unsafe { sys::cuMemAddressReserve(&mut pointer, size as usize, 0, 0, 0) }
            .result()
            .during("cuMemAddressReserve")?;
        Ok((pointer, Pages { size: page, handles: BTreeMap::new() }))
    }

    pub fn free_addresses(&self, mut pages: Pages, pointer: u64, size: u64) -> Result<(), DeviceError> {
        self.unmap(&mut pages, pointer, size)?;
        unsafe { sys::cuMemAddressFree(pointer, size as usize) }.result().during("cuMemAddressFree")
    }

    pub fn map(&self, pages: &mut Pages, pointer: u64, size: u64) -> Result<(), DeviceError> {
        for page in (pointer..pointer + size).step_by(pages.size as usize) {
            let mut handle = 0;
            unsafe { sys::cuMemCreate(&mut handle, pages.size as usize, &self.properties(), 0) }
                .result()
                .during("cuMemCreate")?;
            let mapped = unsafe { sys::cuMemMap(page, pages.size as usize, 0, handle, 0) }.result();
            mapped.inspect_err(|_| _ = unsafe { sys::cuMemRelease(handle) }).during("cuMemMap")?;
            pages.handles.insert(page, handle);
        }
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: self.location(), flags };
        unsafe { sys::cuMemSetAccess(pointer, size as usize, &access, 1) }.result().during("cuMemSetAccess")?;
        self.zero(pointer, size)
    }

    pub fn unmap(&self, pages: &mut Pages, pointer: u64, size: u64) -> Result<(), DeviceError> {
        // Unlike a free, an unmap does not wait for work that still uses the memory.
        result::ctx::synchronize().during("cuCtxSynchronize")?;
        for (page, handle) in pages.handles.extract_if(pointer..pointer + size, |_, _| true) {
            unsafe { sys::cuMemUnmap(page, pages.size as usize) }.result().during("cuMemUnmap")?;
            unsafe { sys::cuMemRelease(handle) }.result().during("cuMemRelease")?;
        }
        Ok(())
    }

    /// These streams wait for copies and fills, which go to the legacy default stream.
    fn stream(&mut self, stream: Stream) -> Result<sys::CUstream, DeviceError> {
        Ok(match self.streams.entry(stream) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                *new.insert(result::stream::create(result::stream::StreamKind::Default).during("cuStreamCreate")?)
            }
        })
    }

    pub fn synchronize(&mut self, stream: Stream) -> Result<(), DeviceError> {
        unsafe { result::stream::synchronize(self.stream(stream)?) }.during("cuStreamSynchronize")
    }

    fn function(&mut self, kernel: KernelKind) -> Result<sys::CUfunction, DeviceError> {
        let text = |text: &str| CString::new(text).expect("the text has no NUL");
        let module = match self.module {
            Some(module) => module,
            None => *self
                .module
                .insert(unsafe { result::module::load_data(text(PTX).as_ptr().cast()) }.during("cuModuleLoadData")?),
        };
        unsafe { result::module::get_function(module, text(&format!("vs_{kernel:?}").to_lowercase())) }
            .during("cuModuleGetFunction")
    }

    /// Runs a kernel to its end, and returns the milliseconds that it took. Each of its parameters has 64 bits.
    pub fn launch(
        &mut self,
        kernel: KernelKind,
        blocks: u64,
        stream: Stream,
        params: &mut [u64],
    ) -> Result<f32, DeviceError> {
        let function = self.function(kernel)?;
        let stream = self.stream(stream)?;
        while self.events.len() < 2 {
            self.events.push(result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT).during("cuEventCreate")?);
        }
        let start = self.events[0];
        let end = self.events[1];
        let mut params: Vec<*mut c_void> = params.iter_mut().map(|param| std::ptr::from_mut(param).cast()).collect();
        let grid = (blocks as u32, 1, 1);
        let block = (THREADS as u32, 1, 1);
        unsafe {
            result::event::record(start, stream).during("cuEventRecord")?;
            result::launch_kernel(function, grid, block, 0, stream, &mut params).during("cuLaunchKernel")?;
            result::event::record(end, stream).during("cuEventRecord")?;
            result::event::synchronize(end).during("cuEventSynchronize")?;
            result::event::elapsed(start, end).during("cuEventElapsedTime")
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // After a device error these may fail too, and there is nothing more to be done then.
        unsafe {
            self.events.iter().for_each(|&event| _ = result::event::destroy(event));
            self.streams.values().for_each(|&stream| _ = result::stream::destroy(stream));
            self.module.iter().for_each(|&module| _ = result::module::unload(module));
            _ = result::primary_ctx::release(self.device);
        }
    }
}
