//! The cause that an error's traceback points to. With no trace there are only names to go by, so it is never more than likely.

use super::{Cause, CauseKind, Library, PassPurpose};
use crate::base::MIB;
use crate::workload::{FrameKind, Message, Stacks};

pub struct TracebackCause {
    /// Its figures are zero, since a message has none of them.
    pub cause: Cause,
    /// The function or the line of source that points to it.
    pub sign: String,
}

/// A frame, with its path in one spelling.
struct QuotedFrame<'a> {
    file: String,
    function: &'a str,
    owner: FrameKind,
    /// Empty if the traceback does not quote it.
    code: &'a str,
}

struct FailedCall<'a> {
    /// Innermost first.
    frames: Vec<QuotedFrame<'a>>,
    request: u64,
    total: u64,
}

type Finding<'a> = Option<(CauseKind, &'a str)>;

impl TracebackCause {
    pub fn of(message: &Message, stacks: &Stacks) -> Option<Self> {
        let mut frames = Vec::new();
        for (index, frame) in stacks.frames(message.stack).enumerate() {
            frames.push(QuotedFrame {
                file: stacks.line(frame.line).file.replace('\\', "/"),
                function: frame.function.rsplit('.').next().unwrap_or_default(),
                owner: frame.owner,
                code: message.code.get(index).map_or("", String::as_str),
            });
        }
        let figures = &message.figures;
        let call = FailedCall { frames, request: figures.request.unwrap_or(0), total: figures.total.unwrap_or(0) };
        let checks = [checkpoint, gathered_outputs, optimizer, weights, logits, attention_scores, kv_cache, evaluation];
        let (kind, sign) = checks.iter().find_map(|check| check(&call))?;
        let cause = Cause { library: call.library(), trains: call.trains(), ..Cause::bare(kind, 0) };
        Some(Self { cause, sign: sign.into() })
    }
}

impl<'a> FailedCall<'a> {
    /// The innermost frame of any of these functions.
    fn through(&self, functions: &[&str]) -> Option<&'a str> {
        self.frames.iter().map(|frame| frame.function).find(|function| functions.contains(function))
    }

    fn in_file(&self, path: &str) -> impl Iterator<Item = &QuotedFrame<'a>> {
        self.frames.iter().filter(move |frame| frame.file.contains(path))
    }

    /// The frames of the one operation that failed: PyTorch's own, and the line that called them.
    fn operation(&self) -> &[QuotedFrame<'a>] {
        let inside_torch = self.frames.iter().take_while(|frame| frame.owner == FrameKind::Torch).count();
        &self.frames[..self.frames.len().min(inside_torch + 1)]
    }

    /// A small request is only the last straw, and says nothing of what fills the card.
    fn asks_for_at_least(&self, part_of_card: u64) -> bool {
        self.request >= (self.total / part_of_card).max(64 * MIB)
    }

    fn evaluates(&self) -> Option<&'a str> {
        let is_evaluation =
            |function: &&str| ["eval", "valid", "predict"].iter().any(|word| function.starts_with(word));
        self.frames.iter().map(|frame| frame.function).find(is_evaluation)
    }

    fn library(&self) -> Library {
        Library::of(|part| self.in_file(part).next().is_some())
    }

    /// Unless it shows otherwise.
    fn trains(&self) -> bool {
        self.through(&["generate"]).is_none()
    }
}

fn has_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.contains(word))
}

fn checkpoint<'a>(call: &FailedCall<'a>) -> Finding<'a> {
    // A dataset may keep its samples in such files.
    if call.through(&["__getitem__", "__next__", "__iter__"]).is_some() {
        return None;
    }
    let unpickles = call.in_file("torch/serialization.py").map(|frame| frame.function).last();
    let restores = call.in_file("torch/optim/").map(|frame| frame.function).find(|name| *name == "load_state_dict");
    let loads =
        call.operation().last().map(|frame| frame.code).filter(|code| has_any(code, &["torch.load(", "load_file("]));
    let sign = loads.or(unpickles.map(|_| "torch.load")).or(restores).or(call.through(&["load_file"]))?;
    Some((CauseKind::StateCopy { tensors: 0, is_from_set_up: true }, sign))
}

fn gathered_outputs<'a>(call: &FailedCall<'a>) -> Finding<'a> {
    // A model concatenates for reasons of its own.
    let is_in_model = call.through(&["forward", "_call_impl"]).is_some();
    let code = call.operation().last()?.code;
    let concatenates = has_any(code, &["torch.cat(", "torch.stack(", "torch.concat("]) && !is_in_model;
    let by_hand = call.evaluates().filter(|_| concatenates).map(|_| code);
    let sign = call.through(&["nested_concat", "torch_pad_and_concatenate", "dim_zero_cat"]).or(by_hand)?;
    Some((CauseKind::GatheredOutputs { passes: 0, is_concatenated: true }, sign))
}

fn optimizer<'a>(call: &FailedCall<'a>) -> Finding<'a> {
    let is_of_optimizer = |frame: &&QuotedFrame| has_any(&frame.file, &["/optim/", "optimization.py", "adam.py"]);
    // An optimizer may be given a closure that runs both passes.
    let mut inside_step = call
        .frames
        .iter()
        .take_while(|frame| !matches!(frame.function, "_call_impl" | "backward" | "closure" | "training_step"));
    let frame = inside_step.find(is_of_optimizer).filter(|frame| !frame.code.contains("closure("))?;
    let makes_state =
        frame.function.contains("init") || frame.function.contains("state") || frame.code.contains("zeros");
    if makes_state {
        return Some((
            CauseKind::OptimizerState { to_come: 0 },
            if frame.code.is_empty() { frame.function } else { frame.code },
        ));
    }
    let has_temporaries = frame.function.starts_with("_multi_tensor") || frame.code.contains("_foreach_");
    let is_pytorchs = frame.owner == FrameKind::Torch;
    let kind = if has_temporaries {
        CauseKind::OptimizerTemporaries { is_pytorchs }
    } else {
        CauseKind::OptimizerState { to_come: 0 }
    };
    Some((kind, frame.function))
}

fn weights<'a>(call: &FailedCall<'a>) -> Finding<'a> {
    let moves = call.in_file("nn/modules/module.py").any(|frame| frame.function == "_apply");
    let sign = call.through(&["from_pretrained"]).or(moves.then_some("Module.to"))?;
    Some((CauseKind::Weights { trains: false, are_float32: None }, sign))
}

fn logits<'a>(call: &FailedCall<'a>) -> Finding<'a> {
    const LOSSES: [&str; 4] = ["cross_entropy", "fixed_cross_entropy", "ForCausalLMLoss", "selective_log_softmax"];
    let operation = call.operation();
    let code = operation.last()?.code;
    let is_of_attention = has_any(code, &["attn", "attention", "router"]);
    let by_code = has_any(code, &["logits", "lm_head", "cross_entropy("]) && !is_of_attention;
    let by_function = operation.iter().map(|frame| frame.function).find(|function| LOSSES.contains(function));
    let sign = by_function.or(by_code.then_some(code))?;
    call.asks_for_at_least(100).then_some((CauseKind::Logits { vocabulary: 0, is_chunked: false }, sign))
}

fn attention_scores<'a>(call: &FailedCall<'a>) -> Finding<'a> {
    let operation = call.operation();
    if operation.iter().any(|frame| has_any(frame.code, &["scaled_dot_product_attention(", "flash_attn"])) {
        return None;
    }
    let is_scores = |frame: &&QuotedFrame| {
        let code = frame.code.to_lowercase();
        let is_named =
            has_any(&code, &["attn", "attention", "scores"]) || has_any(frame.function, &["attn", "attention"]);
        has_any(&code, &["attn_weights", "attention_scores", "attention_probs", "q @ k", "(q, k", "(query, key"])
            && !has_any(&code, &["self.", "rotary", "rope", "cat("])
            || has_any(&code, &["softmax(", "matmul(", "bmm(", "einsum(", " @ "]) && is_named
    };
    let eager =
        operation.iter().map(|frame| frame.function).find(|name| matches!(*name, "eager_attention_forward" | "_attn"));
    let sign = operation.iter().rfind(is_scores).map(|frame| frame.code).or(eager)?;
    call.asks_for_at_least(256).then_some((CauseKind::AttentionScores { length: 0 }, sign))
}

fn kv_cache<'a>(call: &FailedCall<'a>) -> Finding<'a> {
    let frame = call.operation().last()?;
    let is_cache =
        frame.file.ends_with("cache_utils.py") || frame.code.contains("cat(") && frame.code.contains("past_k");
    call.through(&["generate"]).filter(|_| is_cache).map(|sign| (CauseKind::KvCache(None), sign))
}

/// Nothing more particular is known, but Trainer's evaluation has a batch size of its own.
fn evaluation<'a>(call: &FailedCall<'a>) -> Finding<'a> {
    let sign = call.through(&["prediction_step"]).filter(|_| call.library() == Library::Trainer)?;
    Some((CauseKind::Activations(PassPurpose::Inference), sign))
}
