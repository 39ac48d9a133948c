//! Where in a job a stack is, by the frames of PyTorch and of the libraries around it.

use crate::workload::{Frame, Owner, StackId, Stacks};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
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

/// By stack.
pub fn of_stacks(stacks: &Stacks) -> Vec<Place> {
    let files: Vec<String> = stacks.lines().map(|line| line.file.replace('\\', "/")).collect();
    let place = |stack: usize| {
        let frames = stacks.frames(StackId::new(stack));
        let is_python = frames.clone().any(|frame| frame.owner != Owner::Native);
        let marks = frames.filter_map(|frame| mark(frame, &files[frame.line.index()]));
        marks.reduce(within).unwrap_or(if is_python { Place::Other } else { Place::Blank })
    };
    (0..stacks.count()).map(place).collect()
}

/// What one frame tells.
fn mark(frame: Frame, file: &str) -> Option<Place> {
    if frame.owner == Owner::Native {
        return frame.function.contains("autograd::Engine").then_some(Place::Backward);
    }
    let is_in = |folder: &str| file.contains(folder);
    Some(match frame.function {
        "zero_grad" => Place::ZeroGrad,
        "_init_group" | "__init__" | "load_state_dict" if is_in("torch/optim/") => Place::OptimizerInit,
        _ if is_in("torch/optim/") || is_in("torch/nn/utils/clip_grad") => Place::Optimizer,
        "backward" | "unpack_hook" | "_engine_run_backward" => Place::Backward,
        "grad" if is_in("torch/autograd/") => Place::Backward,
        "_ddp_init_helper" if is_in("torch/nn/parallel/") => Place::Buckets,
        "_call_impl" | "forward" => Place::Forward,
        "_apply" | "__init__" | "__deepcopy__" | "load_state_dict" if is_in("torch/nn/") => Place::Loading,
        "from_pretrained" => Place::Loading,
        // Its worker threads have no other sign.
        _ if is_in("transformers/core_model_loading") => Place::Loading,
        _ => return None,
    })
}

/// The inner mark mostly wins: a closure runs whole passes inside an optimizer's step.
fn within(inner: Place, outer: Place) -> Place {
    match (inner, outer) {
        (Place::Forward, Place::Backward) => Place::Recompute,
        (Place::Loading, Place::Forward | Place::Backward | Place::Buckets) => outer,
        (Place::Optimizer, Place::OptimizerInit | Place::ZeroGrad) => outer,
        _ => inner,
    }
}
