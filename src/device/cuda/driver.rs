//! Safe operations on one card: its memory, its streams and our kernels.
//!
//! Every handle here comes from the driver, belongs to the one [`CudaContext`], and is destroyed once. The context is current
//! on the thread that opened it, and its raw handles keep it from moving to another. A device pointer is never
//! dereferenced on the host, so a wrong one can at worst fail the call.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys;

use super::api::Api;
use super::error::DeviceError;
use crate::device::THREADS;
use crate::workload::{KernelKind, Stream};

const PTX: &str = include_str!("../../../assets/kernels.ptx");
const NO_FLAGS: u32 = 0;

#[derive(Clone, Debug, serde::Serialize)]
pub struct CardInfo {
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

struct MemoryInfo {
    free: u64,
    total: u64,
}

/// How a kernel is declared in `assets/kernels.cu`. Each parameter has 64 bits.
struct KernelSignature {
    name: &'static CStr,
    parameters: usize,
}

impl KernelSignature {
    fn of(kernel: KernelKind) -> Self {
        match kernel {
            KernelKind::Fill => Self { name: c"vs_fill", parameters: 3 },
            KernelKind::Copy => Self { name: c"vs_copy", parameters: 3 },
            KernelKind::Add => Self { name: c"vs_add", parameters: 4 },
            KernelKind::Relu => Self { name: c"vs_relu", parameters: 3 },
            KernelKind::Matmul => Self { name: c"vs_matmul", parameters: 6 },
            KernelKind::Noop => Self { name: c"vs_noop", parameters: 0 },
        }
    }

    /// The driver reads as many parameters as the kernel declares, however many there are.
    fn checked(kernel: KernelKind, given: usize) -> Result<Self, DeviceError> {
        let signature = Self::of(kernel);
        if given == signature.parameters { Ok(signature) } else { Err(DeviceError::Parameters { kernel, given }) }
    }
}

/// A kernel with real pointers, and what must be copied aside before it.
pub struct PreparedKernel {
    pub kind: KernelKind,
    pub blocks: u64,
    pub parameters: Vec<u64>,
    pub copies: Vec<SourceCopy>,
}

pub struct SourceCopy {
    pub from: u64,
    pub to: u64,
    pub size: u64,
}

/// A graph that is ready to be launched.
pub struct GraphHandle(sys::CUgraphExec);

pub struct CudaContext {
    pub card: CardInfo,
    api: Api,
    device: sys::CUdevice,
    /// Null only while the context is being opened.
    module: sys::CUmodule,
    streams: BTreeMap<Stream, sys::CUstream>,
    events: BTreeMap<EventKey, sys::CUevent>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventKey {
    LaunchStart,
    LaunchEnd,
    /// One of a scenario's, in one allocator's space.
    Named(usize, Arc<str>),
}

impl CudaContext {
    /// Also loads the kernels, so that a driver that cannot run them says so before any step is taken.
    pub fn open() -> Result<Self, DeviceError> {
        let api = Api::load()?;
        let device = first_device(api)?;
        let card = CardInfo { name: device_name(api, device)?, total: 0, driver: driver_version(api)? };
        let mut handle = null_mut();
        // SAFETY: It writes one handle.
        unsafe { api.cuDevicePrimaryCtxRetain(&mut handle, device) }?;
        // From here on, dropping `context` releases what has been taken.
        let mut context =
            Self { card, api, device, module: null_mut(), streams: BTreeMap::new(), events: BTreeMap::new() };
        // SAFETY: The handle has just been retained.
        unsafe { api.cuCtxSetCurrent(handle) }?;
        context.card.total = context.memory_info()?.total;

        let ptx = CString::new(PTX).expect("the PTX has no NUL");
        let mut module = null_mut();
        // SAFETY: The text ends in a NUL, and the call writes one handle.
        unsafe { api.cuModuleLoadData(&mut module, ptx.as_ptr().cast()) }?;
        context.module = module;
        Ok(context)
    }

    fn memory_info(&self) -> Result<MemoryInfo, DeviceError> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: It writes the two numbers.
        unsafe { self.api.cuMemGetInfo_v2(&mut free, &mut total) }?;
        Ok(MemoryInfo { free: free as u64, total: total as u64 })
    }

    pub fn free_memory(&self) -> Result<u64, DeviceError> {
        Ok(self.memory_info()?.free)
    }

    /// Straight from the driver. Its own pool would hide the allocator under study.
    pub fn allocate(&self, size: u64) -> Result<u64, DeviceError> {
        let mut pointer = 0;
        // SAFETY: It writes one device pointer.
        unsafe { self.api.cuMemAlloc_v2(&mut pointer, size.max(1) as usize) }?;
        Ok(pointer)
    }

    pub fn free(&self, pointer: u64) -> Result<(), DeviceError> {
        // SAFETY: It touches no host memory.
        unsafe { self.api.cuMemFree_v2(pointer) }
    }

    pub fn zero(&self, pointer: u64, size: u64) -> Result<(), DeviceError> {
        // SAFETY: It touches no host memory.
        unsafe { self.api.cuMemsetD8_v2(pointer, 0, size as usize) }
    }

    pub fn write(&self, pointer: u64, bytes: &[u8]) -> Result<(), DeviceError> {
        // SAFETY: It reads exactly `bytes`, and has done so when it returns.
        unsafe { self.api.cuMemcpyHtoD_v2(pointer, bytes.as_ptr().cast(), bytes.len()) }
    }

    pub fn read(&self, pointer: u64, size: u64) -> Result<Vec<u8>, DeviceError> {
        let mut bytes = vec![0_u8; size as usize];
        // SAFETY: It writes exactly `bytes`, and has done so when it returns.
        unsafe { self.api.cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), pointer, bytes.len()) }?;
        Ok(bytes)
    }

    pub fn copy(&self, from: u64, to: u64, size: u64) -> Result<(), DeviceError> {
        // SAFETY: It touches no host memory.
        unsafe { self.api.cuMemcpyDtoD_v2(to, from, size as usize) }
    }

    fn location(&self) -> sys::CUmemLocation {
        sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: self.device }
    }

    fn properties(&self) -> sys::CUmemAllocationProp {
        // SAFETY: Zero is "none" or "invalid" in each of its enums, and null in its pointer.
        let none = unsafe { std::mem::zeroed() };
        sys::CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: self.location(),
            ..none
        }
    }

    /// Whether the card says that it can back a range of addresses page by page.
    pub fn has_virtual_memory(&self) -> Result<bool, DeviceError> {
        let attribute = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
        let mut value = 0;
        // SAFETY: It writes one number.
        unsafe { self.api.cuDeviceGetAttribute(&mut value, attribute, self.device) }?;
        Ok(value != 0)
    }

    pub fn reserve_addresses(&self, size: u64, page: u64) -> Result<(u64, Pages), DeviceError> {
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let mut granule = 0;
        // SAFETY: It reads the properties, and writes one number.
        unsafe { self.api.cuMemGetAllocationGranularity(&mut granule, &self.properties(), least) }?;
        if !page.is_multiple_of(granule as u64) {
            return Err(DeviceError::Granularity { page, granule: granule as u64 });
        }
        let mut pointer = 0;
        // SAFETY: It writes one device pointer.
        unsafe { self.api.cuMemAddressReserve(&mut pointer, size as usize, 0, 0, 0) }?;
        Ok((pointer, Pages { size: page, handles: BTreeMap::new() }))
    }

    pub fn free_addresses(&self, mut pages: Pages, pointer: u64, size: u64) -> Result<(), DeviceError> {
        self.unmap(&mut pages, pointer, size)?;
        // SAFETY: It touches no host memory.
        unsafe { self.api.cuMemAddressFree(pointer, size as usize) }
    }

    pub fn map(&self, pages: &mut Pages, pointer: u64, size: u64) -> Result<(), DeviceError> {
        let page_size = pages.size as usize;
        for page in (pointer..pointer + size).step_by(page_size) {
            let mut handle = 0;
            // SAFETY: It reads the properties, and writes one handle.
            unsafe { self.api.cuMemCreate(&mut handle, page_size, &self.properties(), 0) }?;
            // SAFETY: The handle has just been made, with this size.
            if let Err(error) = unsafe { self.api.cuMemMap(page, page_size, 0, handle, 0) } {
                // SAFETY: Nothing else has the handle.
                _ = unsafe { self.api.cuMemRelease(handle) };
                return Err(error);
            }
            pages.handles.insert(page, handle);
        }
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: self.location(), flags };
        // SAFETY: It reads the one description.
        unsafe { self.api.cuMemSetAccess(pointer, size as usize, &access, 1) }?;
        self.zero(pointer, size)
    }

    pub fn unmap(&self, pages: &mut Pages, pointer: u64, size: u64) -> Result<(), DeviceError> {
        // Unlike a free, an unmap does not wait for work that still uses the memory.
        // SAFETY: It has no arguments.
        unsafe { self.api.cuCtxSynchronize() }?;
        for (page, handle) in pages.handles.extract_if(pointer..pointer + size, |_, _| true) {
            // SAFETY: It touches no host memory.
            unsafe { self.api.cuMemUnmap(page, pages.size as usize) }?;
            // SAFETY: The handle has left the map, so it is released once.
            unsafe { self.api.cuMemRelease(handle) }?;
        }
        Ok(())
    }

    /// These streams wait for copies and fills, which go to the legacy default stream.
    fn stream(&mut self, stream: Stream) -> Result<sys::CUstream, DeviceError> {
        if let Some(&known) = self.streams.get(&stream) {
            return Ok(known);
        }
        let mut handle = null_mut();
        // SAFETY: It writes one handle.
        unsafe { self.api.cuStreamCreate(&mut handle, NO_FLAGS) }?;
        self.streams.insert(stream, handle);
        Ok(handle)
    }

    pub fn synchronize(&mut self, stream: Stream) -> Result<(), DeviceError> {
        let stream = self.stream(stream)?;
        // SAFETY: The stream lives as long as the context.
        unsafe { self.api.cuStreamSynchronize(stream) }
    }

    fn event(&mut self, key: EventKey) -> Result<sys::CUevent, DeviceError> {
        if let Some(&known) = self.events.get(&key) {
            return Ok(known);
        }
        let mut handle = null_mut();
        // SAFETY: It writes one handle.
        unsafe { self.api.cuEventCreate(&mut handle, NO_FLAGS) }?;
        self.events.insert(key, handle);
        Ok(handle)
    }

    pub fn record_event(&mut self, key: EventKey, stream: Stream) -> Result<(), DeviceError> {
        let (event, stream) = (self.event(key)?, self.stream(stream)?);
        // SAFETY: Both live as long as the context.
        unsafe { self.api.cuEventRecord(event, stream) }
    }

    /// For an event that was never recorded, the driver does nothing.
    pub fn wait_event(&mut self, key: EventKey, stream: Stream) -> Result<(), DeviceError> {
        let (event, stream) = (self.event(key)?, self.stream(stream)?);
        // SAFETY: Both live as long as the context.
        unsafe { self.api.cuStreamWaitEvent(stream, event, NO_FLAGS) }
    }

    fn queue(&self, kernel: &PreparedKernel, stream: sys::CUstream) -> Result<(), DeviceError> {
        let signature = KernelSignature::checked(kernel.kind, kernel.parameters.len())?;
        let api = self.api;
        let mut function = null_mut();
        // SAFETY: The module is loaded, the name ends in a NUL, and the call writes one handle.
        unsafe { api.cuModuleGetFunction(&mut function, self.module, signature.name.as_ptr()) }?;
        for &SourceCopy { from, to, size } in &kernel.copies {
            // SAFETY: It touches no host memory.
            unsafe { api.cuMemcpyDtoDAsync_v2(to, from, size as usize, stream) }?;
        }
        let mut parameters = kernel.parameters.clone();
        let mut pointers: Vec<*mut c_void> = parameters.iter_mut().map(|one| std::ptr::from_mut(one).cast()).collect();
        let (blocks, threads) = (kernel.blocks as u32, THREADS as u32);
        // SAFETY: The handles live as long as the context. There is a pointer to 64 bits for each parameter that the
        // kernel declares, and the launch copies them before it returns.
        unsafe {
            api.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, pointers.as_mut_ptr(), null_mut())
        }
    }

    /// Runs a kernel to its end, and returns the milliseconds that it took.
    pub fn launch(&mut self, kernel: &PreparedKernel, stream: Stream) -> Result<f32, DeviceError> {
        self.record_event(EventKey::LaunchStart, stream)?;
        let handle = self.stream(stream)?;
        self.queue(kernel, handle)?;
        self.record_event(EventKey::LaunchEnd, stream)?;
        let (start, end) = (self.event(EventKey::LaunchStart)?, self.event(EventKey::LaunchEnd)?);
        let mut milliseconds = 0.0;
        // SAFETY: The events live as long as the context, and the last call writes one number.
        unsafe {
            self.api.cuEventSynchronize(end)?;
            self.api.cuEventElapsedTime(&mut milliseconds, start, end)?;
        }
        Ok(milliseconds)
    }

    /// The newest of the calls that graphs need.
    pub fn require_graphs(&self) -> Result<(), DeviceError> {
        self.api.require("cuGraphInstantiateWithFlags")
    }

    pub fn capture(&mut self, kernels: &[PreparedKernel], stream: Stream) -> Result<GraphHandle, DeviceError> {
        let stream = self.stream(stream)?;
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: The stream lives as long as the context.
        unsafe { self.api.cuStreamBeginCapture_v2(stream, mode) }?;
        // Whatever fails, the capture must be ended, or the stream would be of no more use.
        let queued = kernels.iter().try_for_each(|kernel| self.queue(kernel, stream));
        let mut graph = null_mut();
        // SAFETY: It writes one handle.
        if let Err(error) = unsafe { self.api.cuStreamEndCapture(stream, &mut graph) } {
            return queued.and(Err(error));
        }
        let mut executable = null_mut();
        // SAFETY: The graph has just been made, and the call writes one handle.
        let made = queued.and_then(|()| unsafe { self.api.cuGraphInstantiateWithFlags(&mut executable, graph, 0) });
        // SAFETY: The executable is a copy, so nothing uses the graph again.
        _ = unsafe { self.api.cuGraphDestroy(graph) };
        made.map(|()| GraphHandle(executable))
    }

    /// Runs it to its end.
    pub fn replay(&mut self, graph: &GraphHandle, stream: Stream) -> Result<(), DeviceError> {
        let handle = self.stream(stream)?;
        // SAFETY: Only `destroy` ends a graph, and that takes its handle away.
        unsafe { self.api.cuGraphLaunch(graph.0, handle) }?;
        self.synchronize(stream)
    }

    pub fn destroy(&self, graph: GraphHandle) -> Result<(), DeviceError> {
        // SAFETY: The handle cannot be copied, so it is destroyed once.
        unsafe { self.api.cuGraphExecDestroy(graph.0) }
    }
}

impl Drop for CudaContext {
    fn drop(&mut self) {
        // After a device error these may fail too, and there is nothing more to be done then.
        // SAFETY: Each handle is this context's own, and is never used again.
        unsafe {
            for &event in self.events.values() {
                _ = self.api.cuEventDestroy_v2(event);
            }
            for &stream in self.streams.values() {
                _ = self.api.cuStreamDestroy_v2(stream);
            }
            if !self.module.is_null() {
                _ = self.api.cuModuleUnload(self.module);
            }
            _ = self.api.cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}

fn first_device(api: Api) -> Result<sys::CUdevice, DeviceError> {
    let mut count = 0;
    let mut device = 0;
    // SAFETY: Zero is the only flag that there is.
    unsafe { api.cuInit(NO_FLAGS) }?;
    // SAFETY: It writes one number.
    unsafe { api.cuDeviceGetCount(&mut count) }?;
    if count == 0 {
        return Err(DeviceError::NoCard);
    }
    // SAFETY: It writes one number.
    unsafe { api.cuDeviceGet(&mut device, 0) }?;
    Ok(device)
}

fn device_name(api: Api, device: sys::CUdevice) -> Result<String, DeviceError> {
    let mut name = [0_u8; 256];
    // SAFETY: It writes no more than the length that it is given.
    unsafe { api.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device) }?;
    Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
}

fn driver_version(api: Api) -> Result<String, DeviceError> {
    let mut version = 0;
    // SAFETY: It writes one number.
    unsafe { api.cuDriverGetVersion(&mut version) }?;
    Ok(format!("{}.{}", version / 1000, version % 1000 / 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_needs_as_many_parameters_as_the_ptx_declares() {
        use KernelKind::*;
        for kernel in [Fill, Copy, Add, Relu, Matmul, Noop] {
            let entry = format!(".entry {}(", KernelSignature::of(kernel).name.to_str().unwrap());
            let (_, rest) = PTX.split_once(&entry).unwrap();
            let declared = rest.split_once(')').unwrap().0.matches(".param .u64").count();
            assert!(KernelSignature::checked(kernel, declared).is_ok(), "{kernel:?}");
            assert!(KernelSignature::checked(kernel, declared + 1).is_err(), "{kernel:?}");
        }
        assert!(KernelSignature::checked(Matmul, 5).is_err());
    }
}
