//! The fix for each kind of cause, in the words of the library that the job uses.

use crate::analysis::{Cause, CauseKind, Library, PassPurpose, StaleContent};
use crate::base::shorten;
use crate::report::failure::advice::gets_past;

/// One or two sentences.
pub fn fix(cause: &Cause) -> String {
    let is_trainer = cause.library == Library::Trainer;
    let is_transformers = cause.library != Library::PyTorch;
    let holder = cause.holder.as_ref().map(|who| format!("`{}`", shorten(&who.holder.path, 80)));
    match &cause.kind {
        CauseKind::ReferenceCycle => {
            "Call `gc.collect()` after its last use, once no variable names it, or break the cycle.".into()
        }
        CauseKind::KeptTraceback { is_in_notebook } => kept_traceback(cause, *is_in_notebook),
        CauseKind::SmallView { .. } if cause.shape.as_ref().is_some_and(|shape| shape.lengths.is_empty()) => {
            "Keep its `.item()`, or a `.detach().clone()`. Even one number can be a view, as the result of `mse_loss` is.".into()
        }
        CauseKind::SmallView { .. } => "Keep a `.clone()` of each slice, and not the slice itself.".into(),
        CauseKind::KeptGraph { had_backward: false, .. } if cause.trains => {
            "If those passes train, call `backward()` on each loss and not on their sum, and `.detach()` what one hands to the \
             next. If they do not, run them under `torch.no_grad()`."
                .into()
        }
        CauseKind::KeptGraph { had_backward: false, .. } => {
            "Run those passes under `torch.no_grad()`, or `.detach()` what is kept.".into()
        }
        CauseKind::KeptGraph { had_backward: true, .. } => {
            "`.detach()` what is kept from one step to the next, run what needs no gradients under `torch.no_grad()`, and do \
             without `retain_graph=True`.".into()
        }
        CauseKind::UnfrozenModel => format!(
            "Call `requires_grad_(False)` on the weights{} that are not trained, or run them under `torch.no_grad()`.",
            holder.map(|holder| format!(" of {holder}")).unwrap_or_default()
        ),
        CauseKind::StateCopy { is_from_set_up: true, .. } => {
            format!("If you no longer need it, {} once it has been loaded or used. Otherwise keep it on the CPU, as with `map_location=\"cpu\"`.", deletion(cause))
        }
        CauseKind::StateCopy { .. } => format!(
            "Save it to disk with `torch.save`, or copy each tensor to the CPU in place of cloning it. If you no longer need it, {}.",
            deletion(cause)
        ),
        CauseKind::GatheredOutputs { .. } if is_trainer => {
            "Set `eval_accumulation_steps=1` in `TrainingArguments`, which moves each to the CPU, or reduce them first with \
             `preprocess_logits_for_metrics`."
                .into()
        }
        CauseKind::GatheredOutputs { .. } => {
            "Move each to the CPU as it is made, with `.detach().cpu()`, or reduce it first to what you need.".into()
        }
        CauseKind::StaleVariable(StaleContent::EarlierModel) => {
            "If you no longer need it, `del` each model and its optimizer before the next is built, and keep only its results. \
             Otherwise move it to the CPU, and drop its optimizer."
                .into()
        }
        CauseKind::StaleVariable(StaleContent::FailedPass) => format!("If you no longer need it, {} before you try again.", deletion(cause)),
        CauseKind::StaleVariable(StaleContent::Results) => format!("If you no longer need it, {} before training goes on.", deletion(cause)),
        CauseKind::LongBatch { ratio, .. } => {
            let how = if is_transformers { ", as with the tokenizer's `truncation=True` and `max_length`" } else { "" };
            format!("Cap the length at about {:.0}% of this batch's{how}, or batch by tokens. If it is meant to be so long, give it a smaller batch.", (100.0 / ratio).max(1.0))
        }
        CauseKind::Logits { .. } if !cause.trains => {
            let how = if is_transformers { ", as with `logits_to_keep=1`" } else { "" };
            format!("Compute them only at the positions that you need{how}, or apply the head to chunks of the positions.")
        }
        CauseKind::Logits { is_chunked: true, .. } => {
            "They are already under a checkpoint, so use more and smaller chunks, or a smaller batch.".into()
        }
        CauseKind::Logits { .. } => {
            let how = if is_trainer { " `use_liger_kernel=True` does that for the models that it knows." } else { "" };
            format!("Apply the head and the loss to chunks of the positions, each under `torch.utils.checkpoint`.{how}")
        }
        CauseKind::AttentionScores { .. } if is_transformers => {
            "Load the model with `attn_implementation=\"sdpa\"`, and without `output_attentions`.".into()
        }
        CauseKind::AttentionScores { .. } => {
            "Use `F.scaled_dot_product_attention`, or `need_weights=False` for `nn.MultiheadAttention`. If it is not \
             attention, compute it in chunks of rows."
                .into()
        }
        CauseKind::OptimizerTemporaries { is_pytorchs: true } if is_trainer => {
            "Set `optim=\"adamw_torch_fused\"` in `TrainingArguments`, or give the optimizer `foreach=False`.".into()
        }
        CauseKind::OptimizerTemporaries { is_pytorchs: true } => {
            "Give the optimizer `fused=True`, or `foreach=False`.".into()
        }
        CauseKind::OptimizerTemporaries { is_pytorchs: false } => "Update one weight at a time, in place.".into(),
        CauseKind::GradientBuckets if is_trainer => {
            "Have `DistributedDataParallel` made with `gradient_as_bucket_view=True`, which Accelerate takes in \
             `DistributedDataParallelKwargs`."
                .into()
        }
        CauseKind::GradientBuckets => "Give `DistributedDataParallel` `gradient_as_bucket_view=True`.".into(),
        CauseKind::UnshardedWeights => {
            let how = if is_trainer { "`transformer_layer_cls_to_wrap` in `fsdp_config`" } else { "`fully_shard(layer)` or an `auto_wrap_policy`" };
            format!("Apply FSDP to each layer too, with {how}, and let it reshard after the forward pass.")
        }
        CauseKind::KvCache(None) => "Generate fewer sequences at once, or shorter ones.".into(),
        CauseKind::KvCache(Some(cure)) => {
            format!("{} If the cache then grows too far, generate fewer sequences at once, or shorter ones.", gets_past(cure, cause.is_estimate))
        }
        CauseKind::Fragmentation(cure) => gets_past(cure, cause.is_estimate),
        CauseKind::Activations(purpose) => activations(*purpose, cause.library).into(),
        CauseKind::OptimizerState { .. } if is_trainer => {
            "Use an 8-bit optimizer, with `optim=\"adamw_bnb_8bit\"`, or `optim=\"adafactor\"`, or shard it with FSDP.".into()
        }
        CauseKind::OptimizerState { .. } => {
            "Use an 8-bit optimizer or one with less state, such as `torch.optim.Adafactor`, or shard it over several GPUs.".into()
        }
        CauseKind::Weights { trains: true, are_float32: Some(false) } => {
            "Quantise the weights that are frozen, or shard the model over several GPUs.".into()
        }
        CauseKind::Weights { trains: true, .. } => {
            "Quantise the weights that are frozen, or load those as `bfloat16`, or shard the model over several GPUs.".into()
        }
        CauseKind::Weights { are_float32: Some(false), .. } => {
            "Quantise them to 8 or 4 bits, or shard the model over several GPUs.".into()
        }
        CauseKind::Weights { are_float32, .. } => {
            let opening = if are_float32.is_some() { "Load" } else { "If they are float32, load" };
            let how = if is_transformers { "with `dtype=torch.bfloat16`" } else { "with `.to(torch.bfloat16)` before they go to the GPU" };
            format!("{opening} them as `bfloat16`, {how}.")
        }
    }
}

/// Such as "`del past, out`".
fn deletion(cause: &Cause) -> String {
    let Some(who) = cause.holder.as_ref().filter(|who| who.holder.is_users) else { return "`del` it".into() };
    let names: Vec<_> = who.names.iter().map(|name| shorten(name, 60)).collect();
    // A notebook keeps what a cell has shown under several names, for which `Out` stands.
    let (outputs, names): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|name| name == "Out" || name.starts_with("Out["));
    if !outputs.is_empty() {
        let others = if names.is_empty() { String::new() } else { format!("`del {}` and ", names.join(", ")) };
        format!("{others}clear the notebook's outputs with `%reset -f out`")
    } else if names.iter().any(|name| name.contains('…')) {
        format!("`del` it, or set it to `None`, in `{}`,", names.join("` and `"))
    } else {
        format!("`del {}`", names.join(", "))
    }
}

fn kept_traceback(cause: &Cause, is_in_notebook: bool) -> String {
    match cause.holder.as_ref().map(|who| &*who.holder.path) {
        // IPython keeps it in two places of its own.
        Some(path) if is_in_notebook && (path.starts_with("sys.last_") || path.starts_with("get_ipython()")) => {
            "Drop the traceback, with `sys.last_traceback = sys.last_value = sys.last_exc = get_ipython().InteractiveTB.tb = \
             get_ipython().last_execution_result = None`, and then call `gc.collect()`."
                .into()
        }
        Some(path) if path.starts_with("sys.last_") => {
            "Drop the traceback, with `sys.last_traceback = sys.last_value = sys.last_exc = None`, and then call `gc.collect()`.".into()
        }
        Some(path) if path.starts_with("sys.exc_info") => {
            "Try again after the `except` block, and not inside it, where the exception is still alive.".into()
        }
        _ => "Keep only the exception's text, as `str(error)`, and not the exception with its traceback.".into(),
    }
}

fn activations(purpose: PassPurpose, library: Library) -> &'static str {
    match (purpose, library) {
        (PassPurpose::Training, Library::Trainer) => {
            "Set `gradient_checkpointing=True` in `TrainingArguments`, or lower `per_device_train_batch_size` and raise \
             `gradient_accumulation_steps`."
        }
        (PassPurpose::Training, Library::Transformers) => {
            "Call `model.gradient_checkpointing_enable()`, which newer releases call `activation_checkpointing_enable()`, and \
             `model.train()`. Or use a smaller batch with gradient accumulation."
        }
        (PassPurpose::Training, Library::PyTorch) => {
            "Use gradient checkpointing, with `torch.utils.checkpoint` around each layer, or a smaller batch with gradient \
             accumulation."
        }
        (PassPurpose::Recomputing, Library::Trainer) => {
            "Lower `per_device_train_batch_size`, and raise `gradient_accumulation_steps`."
        }
        (PassPurpose::Recomputing, _) => "Use a smaller batch with gradient accumulation, or shorter inputs.",
        (PassPurpose::NeedlessGraph, _) => "If this pass does not train, run it under `torch.no_grad()`.",
        (PassPurpose::Inference, Library::Trainer) => "Lower `per_device_eval_batch_size`.",
        (PassPurpose::Inference, _) => "Give this pass a smaller batch, or shorter inputs.",
    }
}
