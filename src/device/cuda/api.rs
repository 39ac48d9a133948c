//! The driver's functions, each of which is timed and has its result checked.
//!
//! cudarc finds the library and declares the types. Its own functions return an enum of the result codes that one
//! version of CUDA had, and a newer driver's code in that enum is undefined behaviour. So these return a plain number.

// The names are those of cuda.h, so that they can be looked up.
#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUgraph, CUgraphExec,
    CUmemAccessDesc, CUmemAllocationGranularity_flags, CUmemAllocationProp, CUmemGenericAllocationHandle, CUmodule,
    CUstream, CUstreamCaptureMode,
};

use super::error::{DeviceError, code};

/// Proof that the library can be loaded.
#[derive(Clone, Copy)]
pub struct Api(());

impl Api {
    pub fn load() -> Result<Self, DeviceError> {
        // SAFETY: Loading runs the library's start-up code. Whatever has the driver's name is trusted to be it.
        if unsafe { sys::is_culib_present() } { Ok(Self(())) } else { Err(DeviceError::NoDriver) }
    }

    /// # Safety
    /// `Function` must be the type that cuda.h gives the symbol.
    unsafe fn find<Function: Copy>(self, symbol: &str) -> Option<Function> {
        // SAFETY: `load` found the library, which is never unloaded. The caller answers for the type.
        let found = unsafe { sys::culib().get::<Function>(symbol.as_bytes()) };
        found.ok().map(|function| *function)
    }

    pub fn require(self, call: &'static str) -> Result<(), DeviceError> {
        // SAFETY: The address is never called.
        unsafe { self.find::<*const c_void>(call) }.map(drop).ok_or(DeviceError::NoSuchCall { call })
    }

    fn check(self, call: &'static str, code: u32) -> Result<(), DeviceError> {
        match code {
            code::SUCCESS => Ok(()),
            code::NO_DEVICE => Err(DeviceError::NoCard),
            code::STUB_LIBRARY => Err(DeviceError::Stub),
            _ => Err(DeviceError::Driver { call, code, name: self.name_of(code).unwrap_or("an unnamed error".into()) }),
        }
    }

    fn name_of(self, code: u32) -> Option<String> {
        type GetErrorName = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
        // SAFETY: That is its type in cuda.h.
        let get_error_name = unsafe { self.find::<GetErrorName>("cuGetErrorName") }?;
        let mut name = std::ptr::null();
        // SAFETY: It takes any number, and writes one pointer.
        if unsafe { get_error_name(code, &mut name) } != code::SUCCESS || name.is_null() {
            return None;
        }
        // SAFETY: The driver's names are static, and end in a NUL.
        Some(unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
    }
}

/// Makes a method of [`Api`] from each declaration.
macro_rules! declare {
    ($($symbol:ident($($parameter:ident: $type:ty),*);)*) => {
        impl Api {
            $(
                /// # Safety
                /// The arguments must be as cuda.h says of this function.
                pub unsafe fn $symbol(self, $($parameter: $type),*) -> Result<(), DeviceError> {
                    let symbol = stringify!($symbol);
                    let call = symbol.trim_end_matches("_v2");
                    let _span = tracing::trace_span!("driver", call).entered();
                    // SAFETY: The declarations below are those of cuda.h.
                    let found = unsafe { self.find::<unsafe extern "C" fn($($type),*) -> u32>(symbol) };
                    let function = found.ok_or(DeviceError::NoSuchCall { call })?;
                    // SAFETY: The caller answers for the arguments.
                    self.check(call, unsafe { function($($parameter),*) })
                }
            )*
        }
    };
}

declare! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, length: c_int, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxSynchronize();

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(pointer: *mut CUdeviceptr, size: usize);
    cuMemFree_v2(pointer: CUdeviceptr);
    cuMemsetD8_v2(to: CUdeviceptr, value: u8, size: usize);
    cuMemcpyHtoD_v2(to: CUdeviceptr, from: *const c_void, size: usize);
    cuMemcpyDtoH_v2(to: *mut c_void, from: CUdeviceptr, size: usize);
    cuMemcpyDtoD_v2(to: CUdeviceptr, from: CUdeviceptr, size: usize);

    cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, size: usize, stream: CUstream);
    cuMemGetAllocationGranularity(
        granule: *mut usize, properties: *const CUmemAllocationProp, option: CUmemAllocationGranularity_flags
    );
    cuMemAddressReserve(pointer: *mut CUdeviceptr, size: usize, alignment: usize, hint: CUdeviceptr, flags: u64);
    cuMemAddressFree(pointer: CUdeviceptr, size: usize);
    cuMemCreate(
        handle: *mut CUmemGenericAllocationHandle, size: usize, properties: *const CUmemAllocationProp, flags: u64
    );
    cuMemRelease(handle: CUmemGenericAllocationHandle);
    cuMemMap(pointer: CUdeviceptr, size: usize, offset: usize, handle: CUmemGenericAllocationHandle, flags: u64);
    cuMemSetAccess(pointer: CUdeviceptr, size: usize, access: *const CUmemAccessDesc, count: usize);
    cuMemUnmap(pointer: CUdeviceptr, size: usize);

    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
    cuGraphExecDestroy(executable: CUgraphExec);
    cuGraphDestroy(graph: CUgraph);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuEventDestroy_v2(event: CUevent);

    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleUnload(module: CUmodule);
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
}
