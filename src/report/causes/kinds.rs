//! What each kind of cause is called, and the grounds for it.

use super::shape_name;
use crate::analysis::{Cause, CauseKind, LOSS_CHUNKS, PassPurpose, StaleContent};
use crate::base::{Bytes, Count, count_of};

/// What follows "Out of memory:".
pub fn kind_phrase(kind: &CauseKind) -> &'static str {
    match kind {
        CauseKind::ReferenceCycle => "what the program has dropped is kept by a reference cycle",
        CauseKind::KeptTraceback { .. } => "an earlier exception's traceback still holds its tensors",
        CauseKind::SmallView { .. } => "small views keep the whole of large tensors",
        CauseKind::KeptGraph { .. } => "the autograd graphs of earlier passes are still held",
        CauseKind::UnfrozenModel => "a model that no optimizer steps is not frozen",
        CauseKind::StateCopy { .. } => "a copy of the weights or their state is held on the GPU",
        CauseKind::GatheredOutputs { .. } => "the outputs of every batch are gathered on the GPU",
        CauseKind::StaleVariable(StaleContent::EarlierModel) => "a variable still holds the model of an earlier trial",
        CauseKind::StaleVariable(StaleContent::FailedPass) => {
            "a variable still holds what an attempt that failed had made"
        }
        CauseKind::StaleVariable(StaleContent::Results) => {
            "a variable still holds what an earlier evaluation or generation made"
        }
        CauseKind::LongBatch { .. } => "this batch is far longer than the others",
        CauseKind::Logits { .. } => "the logits are too large",
        CauseKind::AttentionScores { .. } => "attention makes its whole matrix of scores",
        CauseKind::OptimizerTemporaries { .. } => "the optimizer's temporaries do not fit",
        CauseKind::GradientBuckets => "DDP's buckets hold the gradients a second time",
        CauseKind::UnshardedWeights => "FSDP gathers most of the weights at once",
        CauseKind::KvCache(_) => "the cache of keys and values grows with each token",
        CauseKind::Fragmentation(_) => "fragmentation",
        CauseKind::Activations(_) => "the activations do not fit",
        CauseKind::OptimizerState { .. } => "the optimizer's state does not fit",
        CauseKind::Weights { .. } => "the weights take too much of the card",
    }
}

pub fn noun(kind: &CauseKind) -> &'static str {
    match kind {
        CauseKind::ReferenceCycle => "garbage in a reference cycle",
        CauseKind::KeptTraceback { .. } => "a kept traceback",
        CauseKind::SmallView { .. } => "small views of large tensors",
        CauseKind::KeptGraph { .. } => "kept graphs",
        CauseKind::UnfrozenModel => "an unfrozen model",
        CauseKind::StateCopy { .. } => "a copy of the weights or their state",
        CauseKind::GatheredOutputs { .. } => "gathered outputs",
        CauseKind::StaleVariable(_) => "a stale variable",
        CauseKind::LongBatch { .. } => "one long batch",
        CauseKind::Logits { .. } => "logits",
        CauseKind::AttentionScores { .. } => "attention scores",
        CauseKind::OptimizerTemporaries { .. } => "the optimizer's temporaries",
        CauseKind::GradientBuckets => "DDP's buckets",
        CauseKind::UnshardedWeights => "gathered weights",
        CauseKind::KvCache(_) => "the cache of keys and values",
        CauseKind::Fragmentation(_) => "fragmentation",
        CauseKind::Activations(_) => "activations and temporaries",
        CauseKind::OptimizerState { .. } => "optimizer state",
        CauseKind::Weights { .. } => "weights",
    }
}

/// The grounds, and what the saving rests on.
pub fn evidence(cause: &Cause) -> String {
    let mut text = grounds(cause);
    if matches!(cause.kind, CauseKind::Logits { .. }) {
        text += &format!(" The saving is for {LOSS_CHUNKS} chunks.");
    }
    if cause.is_estimate && cause.saves.is_some() {
        text += " The trace ends at its OOM, so the saving is an estimate.";
    }
    text
}

pub fn grounds(cause: &Cause) -> String {
    let shape = cause.shape.as_ref().map(shape_name);
    let what = if matches!(cause.kind, CauseKind::SmallView { .. }) { "view" } else { "tensor" };
    let largest = shape.as_ref().map(|shape| format!(" Its largest {what} is {shape}.")).unwrap_or_default();
    match &cause.kind {
        CauseKind::ReferenceCycle => "No variable reaches it, and Python's collector has not yet run.".into(),
        CauseKind::KeptTraceback { .. } => "Only the frames of that exception reach it.".into(),
        CauseKind::SmallView { seen } => format!("Its views see only {} of that.{largest}", Bytes(*seen)),
        CauseKind::KeptGraph { passes, had_backward: false } => {
            format!(
                "{} had no backward pass, and what their layers saved is still live.",
                count_of(*passes, "earlier pass")
            )
        }
        CauseKind::KeptGraph { passes, had_backward: true } => {
            format!("{} each left a graph that no backward pass has freed.", count_of(*passes, "earlier pass"))
        }
        CauseKind::UnfrozenModel => "It serves only the gradients of weights that no optimizer steps.".into(),
        CauseKind::StateCopy { tensors, .. } => {
            format!("Its {} have the weights' sizes, and are no module's own.", count_of(*tensors, "tensor"))
        }
        CauseKind::GatheredOutputs { passes, is_concatenated: true } => {
            format!(
                "A concatenation has grown in each of {}, and is copied whole each time.",
                count_of(*passes, "pass")
            )
        }
        CauseKind::GatheredOutputs { passes, .. } => {
            format!("{} each left a result.{largest}", count_of(*passes, "pass"))
        }
        CauseKind::StaleVariable(StaleContent::EarlierModel) => {
            "The same lines have since built another model, which has an optimizer of its own.".into()
        }
        CauseKind::StaleVariable(StaleContent::FailedPass) => {
            format!("It is from an earlier pass, which ran out of memory too.{largest}")
        }
        CauseKind::StaleVariable(StaleContent::Results) => {
            format!("It is from a pass that had no backward pass, and the job now trains.{largest}")
        }
        CauseKind::LongBatch { ratio, others } => {
            format!(
                "The pass asks for {ratio:.1} times as much as the largest of {}.{largest}",
                count_of(*others, "other")
            )
        }
        CauseKind::Logits { vocabulary, .. } => {
            format!("Each copy has {} scores for every position.{largest}", Count(*vocabulary))
        }
        CauseKind::AttentionScores { length } => format!("Every head has {0} by {0} scores.{largest}", Count(*length)),
        CauseKind::OptimizerTemporaries { .. } => "The step makes a temporary for every weight at once.".into(),
        CauseKind::GradientBuckets => "The gradients themselves are live too.".into(),
        CauseKind::UnshardedWeights => "Over half of the whole model is gathered on this rank.".into(),
        CauseKind::KvCache(_) => {
            format!("In each pass, every layer replaces its tensors by slightly larger ones.{largest}")
        }
        CauseKind::Fragmentation(_) => "Enough is free in all, but in no block that the request could use.".into(),
        CauseKind::Activations(PassPurpose::Training) => format!("The pass keeps them for its backward pass.{largest}"),
        CauseKind::Activations(PassPurpose::Recomputing) => format!("The job already uses checkpointing.{largest}"),
        CauseKind::Activations(PassPurpose::NeedlessGraph) => {
            "Gradients are on, so each layer's results are kept as if for a backward pass.".into()
        }
        CauseKind::Activations(PassPurpose::Inference) => format!("One pass needs them.{largest}"),
        CauseKind::OptimizerState { to_come: 0 } => "The optimizer keeps it for every weight that it steps.".into(),
        CauseKind::OptimizerState { to_come } => {
            format!("{} of state is still to come, in the first step.", Bytes(*to_come))
        }
        CauseKind::Weights { .. } => match &cause.shape {
            Some(shape) => format!("They are {}.", shape.dtype),
            None => "The file does not say what type they are.".into(),
        },
    }
}
