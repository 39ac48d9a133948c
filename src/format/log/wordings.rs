//! The table of OOM messages. Its phrases are written as `phrase.rs` says.
//!
//! The wordings are from the source of PyTorch 2.1 to 2.16, vLLM 0.3 to 0.36, SGLang 0.1 to 1.0, llama.cpp of 2023 to 2026,
//! Ollama 0.1 to 0.12 and later, RMM 22.06 and later, and of CuPy, NCCL and Triton; the rest are from published logs.

use FigureKind::*;
use MessageSource::*;
use StatedReason::*;

use crate::workload::{MemoryKind, MessageSource, ServingStage, StatedReason};

#[derive(Clone, Copy, PartialEq)]
pub enum FigureKind {
    Request,
    Gpu,
    Total,
    Free,
    Allocated,
    InPrivatePools,
    /// Reserved, less what is allocated.
    Cached,
    Reserved,
    Limit,
    OwnProcess,
    OtherAllocations,
    /// Of the whole card, by any process.
    InUse,
    ProgramTotal,
}

type Words = &'static [&'static str];

pub struct Wording {
    pub source: MessageSource,
    /// Any of these starts it. Where two overlap, the earlier in the table wins. A first word is found only in the
    /// letter case that some opening gives it, and should not be one that most lines of a log have, such as `memory`.
    pub openings: Words,
    /// If it has any, one of these stands close by, since others use the same opening.
    pub near: Words,
    /// If it has any, one of these stands on the opening's own line.
    pub on_its_line: Words,
    /// Words that closely follow the opening in something that is no such message.
    pub unless: Words,
    /// Of the phrases for one figure, the first that is found counts.
    pub figures: &'static [(FigureKind, &'static str)],
    pub memory: MemoryKind,
    pub reason: Option<StatedReason>,
    pub stage: Option<ServingStage>,
}

const fn wording(source: MessageSource, openings: Words) -> Wording {
    let memory = MemoryKind::Card;
    Wording {
        source,
        openings,
        near: &[],
        on_its_line: &[],
        unless: &[],
        figures: &[],
        memory,
        reason: None,
        stage: None,
    }
}

impl Wording {
    const fn near(self, near: Words) -> Self {
        Self { near, ..self }
    }

    const fn on_its_line(self, on_its_line: Words) -> Self {
        Self { on_its_line, ..self }
    }

    const fn unless(self, unless: Words) -> Self {
        Self { unless, ..self }
    }

    const fn with(self, figures: &'static [(FigureKind, &'static str)]) -> Self {
        Self { figures, ..self }
    }

    const fn of(self, memory: MemoryKind) -> Self {
        Self { memory, ..self }
    }

    const fn because(self, reason: StatedReason) -> Self {
        Self { reason: Some(reason), ..self }
    }

    const fn during(self, stage: ServingStage) -> Self {
        Self { stage: Some(stage), ..self }
    }
}

/// The particular come before the general.
pub static WORDINGS: [&[Wording]; 8] = [VLLM, SGLANG, LLAMA_CPP, PYTORCH, LIBRARIES, TENSORFLOW, PINNED, DRIVERS];

/// What follows one of these on its line is not the program's own failure: a user's words, or a kernel that is only tried.
pub const QUOTING: [&str; 4] = ["Received request", "prompt: '", "Receive: obj=", "Autotuning failed with"];

const TOO_SMALL: Words =
    &["larger than the maximum number of tokens that can be stored", "larger than the available KV cache"];

// The figures of an engine's messages are in `start_up.rs`, with those that it logs before them.
const VLLM: &[Wording] = &[
    wording(Vllm, TOO_SMALL).near(&["_KVCACHE_SPACE"]).of(MemoryKind::Host).because(CacheTooSmall),
    wording(Vllm, &["available memory for the cache blocks"])
        .near(&["_KVCACHE_SPACE"])
        .of(MemoryKind::Host)
        .because(NoRoomForCache),
    wording(Vllm, TOO_SMALL).because(CacheTooSmall),
    wording(Vllm, &["available memory for the cache blocks", "warmup left no memory for the KV cache"])
        .because(NoRoomForCache),
    wording(Vllm, &["cache memory: -#", "reserved for KV Cache is -#"])
        .on_its_line(&["Available KV cache", "rest of the memory"])
        .because(NoRoomForCache),
    wording(Vllm, &["startup is less than desired GPU memory", "startup is less than the engine's budget"])
        .because(ShareNotFree),
    wording(Vllm, &["out of memory occurred when warming up", "Out of memory while warming up"])
        .during(ServingStage::WarmUp),
    wording(Vllm, &["Failed to load model - not enough GPU memory"]).during(ServingStage::Weights),
    wording(Vllm, &["CUDA Error: out of memory at"]).on_its_line(&["cumem_allocator"]),
];

const SGLANG: &[Wording] = &[
    wording(
        Sglang,
        &[
            "Not enough memory. Please try to increase --mem-fraction",
            "Not enought memory. Please try to increase --mem-fraction",
            "Not enough GPU memory for hybrid",
            "Loaded weights leave no GPU memory for the KV cache",
        ],
    )
    .because(NoRoomForCache),
    wording(Sglang, &["capacity is unbalanced. Some GPUs"]).because(UnevenCards),
    wording(
        Sglang,
        &[
            "out of memory. Try to lower your batch size",
            "out of memory. Please set a smaller number for",
            "out of memory. This should never happen",
            "Out of memory even after retracting",
        ],
    )
    .because(CacheFull),
    wording(Sglang, &["out of memory happened", "cache pool is full. Retract requests"])
        .on_its_line(&["retracted_reqs"])
        .because(Retracted),
    wording(Sglang, &["graph failed:"]).on_its_line(&["Capture"]).near(&["out of memory"]).during(ServingStage::Graphs),
];

const GGML: Words = &["ggml", "llama", "current device:", "alloc_tensor_range"];
const CUDA_ERROR: Words =
    &["CUDA error: out of memory", "ROCm error: out of memory", "CUDA error # at…: out of memory"];

const LLAMA_CPP: &[Wording] = &[
    wording(LlamaCpp, &["requires more system memory (#"])
        .with(&[(Request, "system memory ({}"), (Free, "than is available ({}")])
        .of(MemoryKind::Host),
    wording(LlamaCpp, &["requires more system memory than is currently available"]).because(NoLayout),
    wording(LlamaCpp, &["layout cannot be allocated"]).because(NoLayout),
    wording(
        LlamaCpp,
        &["failed to allocate CPU buffer of size", "unable to allocate CPU", "failed to allocate buffer of size"],
    )
    .near(&["CPU"])
    .with(&[(Request, "of size {B}")])
    .of(MemoryKind::Host),
    wording(LlamaCpp, &["failed to allocate # MiB of pinned memory", "failed to allocate # MB of pinned memory"])
        .with(&[(Request, "allocate {}")])
        .of(MemoryKind::Pinned),
    wording(LlamaCpp, &["allocating # MiB on device #: cudaMalloc failed"])
        .with(&[(Request, "allocating {}"), (Gpu, "on device {n}")]),
    wording(LlamaCpp, &["Device memory allocation of size # failed"]).with(&[(Request, "of size {B}")]),
    wording(LlamaCpp, &["failed to allocate buffer, size = #"]).with(&[(Request, "size = {}")]),
    wording(LlamaCpp, &["Requested buffer size exceeds device"]).because(OverBufferLimit),
    wording(LlamaCpp, &["failed to allocate {D} buffer of size"])
        .on_its_line(&["ggml_gallocr"])
        .with(&[(Request, "of size {B}")])
        .during(ServingStage::ComputeBuffers),
    wording(LlamaCpp, &["failed to allocate {D} buffer of size"]).with(&[(Request, "of size {B}")]),
    wording(LlamaCpp, &["unable to allocate {D} buffer", "unable to allocate backend buffer"])
        .during(ServingStage::Weights),
    wording(LlamaCpp, &["failed to allocate buffer for kv cache", "failed to allocate buffer for rs cache"])
        .during(ServingStage::KvCache),
    wording(
        LlamaCpp,
        &["failed to allocate compute buffers", "failed to allocate compute pp", "failed to allocate compute tg"],
    )
    .during(ServingStage::ComputeBuffers),
    wording(LlamaCpp, &["cudaMalloc failed: out of memory"]).near(GGML),
    wording(LlamaCpp, CUDA_ERROR).near(&["cudaMemGetInfo(free", "function ggml_cuda_set_device"]).because(NoContext),
    wording(LlamaCpp, CUDA_ERROR)
        .near(&["in function alloc at", "in function ggml_cuda_pool_malloc"])
        .with(&[(Gpu, "current device: {n}")])
        .during(ServingStage::Serving),
    wording(LlamaCpp, CUDA_ERROR)
        .near(&["ggml", "llama runner", "current device:"])
        .with(&[(Gpu, "current device: {n}")]),
    wording(LlamaCpp, &["kIOGPUCommandBufferCallbackErrorOutOfMemory"]).near(&["ggml"]).during(ServingStage::Serving),
];

const CACHING_FIGURES: &[(FigureKind, &str)] = &[
    (Request, "Tried to allocate {}"),
    (Gpu, "(GPU {n}"),
    (Gpu, ". GPU {n}"),
    (Gpu, "(NPU {n}"),
    (Gpu, "(XPU {n}"),
    (Total, "{} total capacity"),
    (Total, "total capacity of {}"),
    (Total, "total capacty of {}"),
    (Free, "{} is free"),
    (Free, "{} free"),
    (Allocated, "{} already allocated"),
    (Allocated, "{} is allocated by PyTorch"),
    (InPrivatePools, "{} allocated in private pools"),
    (Cached, "{} cached"),
    (Cached, "{} is reserved by PyTorch"),
    (Reserved, "{} reserved in total"),
    (Limit, "{} allowed"),
    (OwnProcess, "this process has {}"),
];
const TRIED_TO_ALLOCATE: Words = &["out of memory. Tried to allocate"];

const PYTORCH: &[Wording] = &[
    wording(Mps, &["backend out of memory (MPS"]).with(&[
        (Request, "Tried to allocate {}"),
        (Allocated, "MPS allocated: {}"),
        (OtherAllocations, "other allocations: {}"),
        (Limit, "max allowed: {}"),
    ]),
    wording(Caching, &["out of memory. Allocation was preemptively rejected", "Preemptively rejecting allocation"])
        .with(&[
            (Request, "Requested size: {}"),
            (Request, "requested {}"),
            (Reserved, "total_allocated_memory ({}"),
            (Limit, "memory limit ({}"),
            (Total, "% of {}"),
        ])
        .because(Preemptive),
    wording(Caching, TRIED_TO_ALLOCATE)
        .near(&["exceeds the expandable-segment reserve"])
        .with(CACHING_FIGURES)
        .because(OverReserve),
    wording(Caching, TRIED_TO_ALLOCATE)
        .near(&["CUDA out of", "HIP out of", "XPU out of", "NPU out of", "total capac", "torch"])
        .with(CACHING_FIGURES),
    wording(Caching, &["Error: CUDA out of memory", "Error: HIP out of memory"])
        .near(&["torch", "RuntimeError: CUDA", "RuntimeError: HIP", "OutOfMemoryError"])
        .with(CACHING_FIGURES),
    wording(MallocAsync, &["Allocation on device"])
        .near(&["Error", "Exception", "would exceed", "out of memory"])
        .with(&[
            (Gpu, "on device {n} would"),
            (Request, "Requested: {}"),
            (Allocated, "Currently allocated: {}"),
            (Total, "Device limit: {}"),
            (Free, "(according to CUDA): {}"),
            (Limit, "memory fraction): {}"),
        ]),
    wording(Host, &["DefaultCPUAllocator: can't allocate memory", "DefaultCPUAllocator: not enough memory"])
        .with(&[(Request, "tried to allocate {}")])
        .of(MemoryKind::Host),
];

const RMM_REQUEST: &[(FigureKind, &str)] = &[(Request, "(failed to allocate {B}")];
const CUDA_FAILURE: Words = &["failure 'out of memory'", "failure # 'out of memory'", "failure #: out of memory"];

const LIBRARIES: &[Wording] = &[
    // Inductor tries kernels in turn, and passes over one that is too large.
    wording(Triton, &["out of resource:…Required:"])
        .near(&["Hardware limit"])
        .unless(&["resource: threads", "resource: tensor memory", "Ignoring this choice", "for benchmark choice"])
        .with(&[(Request, "Required: {B}"), (Limit, "Hardware limit: {B}")])
        .of(MemoryKind::Shared),
    wording(CuPy, &["Out of memory allocating #", "out of memory to allocate # bytes (total"])
        .near(&["cupy", "allocated so far"])
        .with(&[
            (Request, "allocating {}"),
            (Request, "to allocate {}"),
            (Reserved, "allocated so far: {}"),
            (Limit, "limit set to: {}"),
        ]),
    wording(CuPy, &["cudaErrorMemoryAllocation: out of memory"]).on_its_line(&["cupy", "CUDARuntimeError"]),
    // With the driver's error as its reason, the pool was free to grow.
    wording(Rmm, &["Maximum pool size exceeded"]).near(&["cudaErrorMemoryAllocation"]).with(RMM_REQUEST),
    wording(Rmm, &["Maximum pool size exceeded", "Exceeded memory limit"])
        .near(&["rmm", "bad_alloc"])
        .with(RMM_REQUEST)
        .because(PoolLimit),
    wording(Rmm, &["out_of_memory: CUDA error"]).with(RMM_REQUEST),
    wording(Rmm, &["cudaErrorMemoryAllocation"]).on_its_line(&["rmm"]),
    wording(Nccl, &["Failed to CUDA host alloc"]).with(&[(Request, "alloc {}")]).of(MemoryKind::Pinned),
    wording(Nccl, &["Failed to CUDA calloc #", "Failed to CUDA calloc async #", "Failed to CUDA malloc #"])
        .with(&[(Request, "alloc {}"), (Request, "async {}")]),
    wording(Nccl, CUDA_FAILURE).near(&["NCCL"]),
    wording(OnnxRuntime, &["Failed to allocate memory for requested buffer of size"]).with(&[(Request, "of size {B}")]),
    wording(OnnxRuntime, &["Available memory of # is smaller than requested bytes"])
        .with(&[(Request, "requested bytes of {B}"), (Free, "Available memory of {B}")])
        .because(PoolLimit),
    wording(OnnxRuntime, CUDA_FAILURE).near(&["onnxruntime"]).with(&[(Gpu, "GPU={n}")]),
    wording(Paddle, &["Out of memory error on GPU"]).with(&[
        (Gpu, "error on GPU {n}"),
        (Request, "Cannot allocate {}"),
        (InUse, "{} memory has been allocated"),
        (Free, "available memory is only {}"),
    ]),
];

const XLA_NAMES: Words = &["RESOURCE_EXHAUSTED", "Resource exhausted", "xla", "jax", "BufferAssignment"];

const TENSORFLOW: &[Wording] = &[
    wording(TensorFlow, &["OOM when allocating tensor"]).with(&[(Gpu, "device:GPU:{n}"), (Gpu, "allocator GPU_{n}")]),
    // With `freed_by_count`, the allocator only warns that it could have used more.
    wording(TensorFlow, &["out of memory trying to allocate"])
        .near(&["ran out of"])
        .unless(&["with freed_by_count"])
        .with(&[(Request, "(rounded to {B}"), (Request, "trying to allocate {}"), (Gpu, "(GPU_{n}")]),
    wording(
        TensorFlow,
        &["failed to allocate memory [Op:", "Error: failed to allocate memory", "Dst tensor is not initialized"],
    )
    .near(&["[Op:", "ResourceExhaustedError", "Dst tensor"])
    .with(&[(Gpu, "device:GPU:{n}")]),
    wording(Xla, &["Out of memory while trying to allocate #", "Out of memory allocating #"]).near(XLA_NAMES).with(&[
        (Request, "to allocate {}"),
        (Request, "allocating {}"),
        (ProgramTotal, "total allocation: {}"),
    ]),
    wording(Xla, &["Failed to allocate request for #"]).with(&[
        (Request, "iB ({}"),
        (Request, "request for {}"),
        (Gpu, "device ordinal {n}"),
    ]),
];

const DRIVER_ERRORS: Words = &[
    "CUDA error: out of memory",
    "CUDA driver error: out of memory",
    "error: out of memory",
    "error out of memory",
    "(out of memory)",
    "failed: out of memory",
    "'out of memory'",
];
const ERROR_CODES: Words = &[
    "CUDA_ERROR_OUT_OF_MEMORY",
    "cudaErrorMemoryAllocation",
    "hipErrorOutOfMemory",
    "_ERROR_OutOfMemory",
    "_STATUS_ALLOC_FAILED",
    "ErrorOutOfDeviceMemory",
    "[CUDA]: out of memory",
];
const GPU_NAMES: Words = &["CUDA", "HIP error", "hipMalloc", "ROCm", "GPU"];
const PINNING_CALLS: Words = &["cudaHostAlloc", "cudaMallocHost", "cudaHostRegister", "cuMemHostAlloc", "pinned host"];

const PINNED: &[Wording] = &[
    wording(Driver, DRIVER_ERRORS).on_its_line(PINNING_CALLS).of(MemoryKind::Pinned),
    wording(Driver, ERROR_CODES).on_its_line(PINNING_CALLS).of(MemoryKind::Pinned),
    wording(Driver, ERROR_CODES).on_its_line(&["bytes on host"]).of(MemoryKind::Pinned),
];

/// Also the messages of which we know only a part. They get no framework's advice.
const DRIVERS: &[Wording] = &[
    wording(Driver, &["CUDA error: out of memory", "CUDA driver error: out of memory", "HIP error: out of memory"]),
    wording(Driver, &["runtime error (2) : out of memory", "Error: CUDA out of memory", "Error: HIP out of memory"]),
    // A traceback may quote a program's own test for an OOM.
    wording(Driver, DRIVER_ERRORS).on_its_line(GPU_NAMES).unless(&["memory' in", "memory\" in"]),
    wording(Driver, CUDA_FAILURE),
    wording(Driver, ERROR_CODES),
    wording(
        Driver,
        &[
            "out of memory. Tried to allocate #",
            "Out of memory while trying to allocate #",
            "Out of memory allocating #",
        ],
    )
    .with(&[(Request, "to allocate {}"), (Request, "allocating {}")]),
    // Slurm's, old and new, and the kernel's own.
    wording(Driver, &["oom-kill event(s) in", "oom_kill event in", "oom_kill events in"])
        .of(MemoryKind::Host)
        .because(Killed),
    wording(Driver, &["out of memory: Killed process #", "Out of memory: Killed process #"])
        .of(MemoryKind::Host)
        .because(Killed),
    wording(Driver, &["Got an OOM, unloading all loaded models", "out of memory on your GPU"]),
];
