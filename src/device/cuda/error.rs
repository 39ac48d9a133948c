//! What can go wrong with a real card, and what to do about each.

use crate::base::Bytes;
use crate::workload::KernelKind;

/// The driver's result codes that have a remedy of their own, numbered as in `cuda.h`.
pub mod code {
    pub const SUCCESS: u32 = 0;
    pub const OUT_OF_MEMORY: u32 = 2;
    pub const STUB_LIBRARY: u32 = 34;
    pub const NO_DEVICE: u32 = 100;
    pub const INVALID_PTX: u32 = 218;
    pub const JIT_COMPILER_NOT_FOUND: u32 = 221;
    pub const UNSUPPORTED_PTX_VERSION: u32 = 222;
    pub const NOT_SUPPORTED: u32 = 801;
    pub const SYSTEM_DRIVER_MISMATCH: u32 = 803;
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("no NVIDIA driver was found (libcuda could not be loaded)")]
    NoDriver,
    #[error(
        "the libcuda.so that was found is a toolkit's stub, which is only for linking; take its `stubs` folder off \
         LD_LIBRARY_PATH"
    )]
    Stub,
    #[error("the driver shows no GPU; see that `nvidia-smi` lists one and that CUDA_VISIBLE_DEVICES does not hide it")]
    NoCard,
    #[error("the driver has no {call}, so it is too old; the kernels need driver 450 or later, and graphs 470")]
    NoSuchCall { call: &'static str },
    #[error("{call} failed with {name} ({code}); {}", remedy(*code))]
    Driver { call: &'static str, code: u32, name: String },
    #[error("this card has no virtual memory support, which expandable segments need")]
    NoPages,
    #[error("this card maps memory in units of {}, which pages of {} are not a multiple of", Bytes(*granule), Bytes(*page))]
    Granularity { page: u64, granule: u64 },
    #[error("an address outside the segments was about to reach the GPU; this is a bug in vramscope")]
    Unowned,
    #[error("{kernel:?} was about to be launched with {given} parameters; this is a bug in vramscope")]
    Parameters { kernel: KernelKind, given: usize },
}

fn remedy(code: u32) -> &'static str {
    match code {
        code::OUT_OF_MEMORY => {
            "the card has less free memory than the capacity, so lower --capacity or stop other jobs"
        }
        code::UNSUPPORTED_PTX_VERSION | code::INVALID_PTX => "the kernels need driver 450 or later",
        code::JIT_COMPILER_NOT_FOUND => "the driver's libnvidia-ptxjitcompiler is missing, so install the whole driver",
        code::NOT_SUPPORTED => "this card or driver lacks that call",
        code::SYSTEM_DRIVER_MISMATCH => "the driver was updated while running, so restart the machine",
        _ => "see whether `nvidia-smi` reports the card as healthy",
    }
}
