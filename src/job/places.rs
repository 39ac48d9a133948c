//! Where in a job a stack is, by the frames of PyTorch and of the libraries around it.

use std::hash::BuildHasher;

use crate::base::FastHash;
use crate::workload::{Frame, FrameKind, StackId, Stacks};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JobPlace {
    /// A module is being built, moved or loaded.
    Loading,
    /// `DistributedDataParallel` makes the buffers in which it sums gradients.
    Buckets,
    Forward,
    /// A forward pass inside a backward one.
    Recompute,
    Backward,
    Optimizer,
    /// An optimizer makes its state.
    OptimizerInit,
    /// Gradients are being dropped.
    ZeroGrad,
    /// Python code that is none of those.
    Other,
    /// No Python frames. The backward pass runs on such a thread, but so may anything else.
    Blank,
}

/// What a stack says of its blocks, beyond their place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackHint {
    /// A layer that has a matrix of weights is running.
    Layer,
    /// It may be a layer's product, or attention's, which has no weights.
    Einsum,
    /// FSDP gathers the shards of some weights.
    Gathered,
    /// FSDP sums gradients, and cuts them into shards.
    Reduced,
    /// Native frames name a library's workspace.
    Workspace,
}

#[derive(Clone, Copy)]
pub struct StackPlace {
    pub place: JobPlace,
    pub hint: Option<StackHint>,
    /// For a forward pass, a hash of the lines that led to the model.
    pub caller: u64,
    /// Whether it is inside `torch.utils.checkpoint`.
    pub is_checkpointed: bool,
}

/// By stack.
pub fn of_stacks(stacks: &Stacks) -> Vec<StackPlace> {
    let files: Vec<String> = stacks.lines().map(|line| line.file.replace('\\', "/")).collect();
    let of_stack = |stack: usize| {
        let frames: Vec<_> =
            stacks.frames(StackId::new(stack)).map(|frame| (frame, &*files[frame.line.index()])).collect();
        let hint = frames.iter().find_map(|&(frame, file)| hint(frame, file));
        let is_checkpointed = frames.iter().any(|(_, file)| file.contains("utils/checkpoint.py"));
        StackPlace { place: place(&frames), hint, caller: caller(&frames), is_checkpointed }
    };
    (0..stacks.count()).map(of_stack).collect()
}

fn caller(frames: &[(Frame, &str)]) -> u64 {
    let outside = frames.iter().rev().take_while(|(frame, _)| !matches!(frame.function, "_call_impl" | "forward"));
    FastHash::default().hash_one(Vec::from_iter(outside.map(|(frame, _)| frame.line)))
}

/// Each frame comes with its file, innermost first.
fn place(frames: &[(Frame, &str)]) -> JobPlace {
    // Compiled code is called `forward` whatever it computes, so only its callers tell.
    let compiled =
        frames.iter().rposition(|(_, file)| file.contains("torch/_functorch/") && file.contains("aot_autograd"));
    let (inside, callers) = frames.split_at(compiled.map_or(0, |outermost| outermost + 1));
    if inside.iter().any(|(frame, _)| frame.function == "backward") {
        return JobPlace::Backward;
    }
    match callers.iter().filter_map(|&(frame, file)| mark(frame, file)).reduce(within) {
        Some(place) => place,
        None if compiled.is_some() => JobPlace::Forward,
        None if frames.iter().any(|(frame, _)| frame.owner != FrameKind::Native) => JobPlace::Other,
        None => JobPlace::Blank,
    }
}

fn hint(frame: Frame, file: &str) -> Option<StackHint> {
    let is_fsdp = file.contains("torch/distributed/") && file.contains("/fsdp/");
    let is_layer =
        ["/linear.py", "/conv.py", "/sparse.py", "/pytorch_utils.py"].iter().any(|name| file.ends_with(name));
    Some(match frame.function {
        name if frame.owner == FrameKind::Native && name.contains("at::cuda::get") && name.contains("Workspace") => {
            StackHint::Workspace
        }
        name if frame.owner == FrameKind::Native && name.contains("getCurrentCUDABlasHandle") => StackHint::Workspace,
        "unshard" | "wait_for_unshard" | "init_flat_param_attributes" if is_fsdp => StackHint::Gathered,
        "foreach_reduce" | "_reduce_grad" if is_fsdp => StackHint::Reduced,
        "forward" if is_layer => StackHint::Layer,
        "multi_head_attention_forward" => StackHint::Layer,
        "einsum" => StackHint::Einsum,
        _ => return None,
    })
}

/// What one frame tells.
fn mark(frame: Frame, file: &str) -> Option<JobPlace> {
    if frame.owner == FrameKind::Native {
        return frame.function.contains("autograd::Engine").then_some(JobPlace::Backward);
    }
    let is_in = |folder: &str| file.contains(folder);
    Some(match frame.function {
        "zero_grad" => JobPlace::ZeroGrad,
        "_init_group" | "__init__" | "load_state_dict" if is_in("torch/optim/") => JobPlace::OptimizerInit,
        _ if is_in("torch/optim/") || is_in("torch/nn/utils/clip_grad") => JobPlace::Optimizer,
        "backward" | "unpack_hook" | "_engine_run_backward" => JobPlace::Backward,
        // Its hooks run on the backward pass's thread, with no caller.
        name if is_in("/fsdp/") && name.contains("backward") && !name.contains("register") => JobPlace::Backward,
        "__init__" | "fully_shard" if is_in("/fsdp/") => JobPlace::Loading,
        "grad" if is_in("torch/autograd/") => JobPlace::Backward,
        "_ddp_init_helper" if is_in("torch/nn/parallel/") => JobPlace::Buckets,
        "_call_impl" | "forward" => JobPlace::Forward,
        "_apply" | "__init__" | "__deepcopy__" | "load_state_dict" if is_in("torch/nn/") => JobPlace::Loading,
        "from_pretrained" => JobPlace::Loading,
        // Its worker threads have no other sign.
        _ if is_in("transformers/core_model_loading") => JobPlace::Loading,
        _ => return None,
    })
}

/// The inner mark mostly wins: a closure runs whole passes inside an optimizer's step.
fn within(inner: JobPlace, outer: JobPlace) -> JobPlace {
    match (inner, outer) {
        (JobPlace::Forward, JobPlace::Backward) => JobPlace::Recompute,
        (JobPlace::Loading, JobPlace::Forward | JobPlace::Backward | JobPlace::Buckets) => outer,
        (JobPlace::Optimizer, JobPlace::OptimizerInit | JobPlace::ZeroGrad) => outer,
        _ => inner,
    }
}
