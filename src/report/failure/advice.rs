//! Advice in words. Each sentence opens with its basis, so that a reader knows how far to trust it.

use crate::analysis::{Advice, BasicRemedy, Basis, DiagnosisKind, Oom, Remedy, TrialOutcome, Verdict};
use crate::base::{Bytes, count_of, exact_size};
use crate::job::PhaseKind;
use crate::report::caveats::replay_mismatch;
use crate::report::holders::job::assumption;
use crate::report::what_if::cure::{assignment, provisos};
use crate::report::{Commands, Paragraph, Tone, line_name};
use crate::workload::{Backend, Role, Stacks, Workload};

pub fn advice(verdict: &Verdict, workload: &Workload, commands: &Commands) -> Vec<Paragraph> {
    let tone = |advice: &Advice| match advice.remedy {
        Remedy::Settings(TrialOutcome::CannotTell(_) | TrialOutcome::NoCure { .. }) => Tone::Warning,
        _ => Tone::Good,
    };
    verdict.advice.iter().map(|advice| tone(advice).says(sentence(advice, verdict, workload, commands))).collect()
}

pub fn sentence(advice: &Advice, verdict: &Verdict, workload: &Workload, commands: &Commands) -> String {
    let opening = match advice.basis {
        Basis::Replay => "In a replay",
        Basis::Arithmetic => "By these figures",
        Basis::General => "In general",
    };
    let remedy = match &advice.remedy {
        Remedy::HoldLess { bytes } if verdict.oom.to_come().is_some() && *bytes > verdict.oom.floor() => format!(
            "counting what is still to come, the job must hold at least {} less{}. That is a minimum: the trace ends here, \
             and the job may need much more further on.",
            Bytes(*bytes),
            assumption(verdict.oom.to_come())
        ),
        Remedy::HoldLess { bytes } if workload.ends_at_oom() => format!(
            "the job must hold at least {} less here. That is a minimum: the trace ends here, and the job may need much more \
             further on.",
            Bytes(*bytes)
        ),
        Remedy::HoldLess { bytes } => format!("the job must hold at least {} less here.", Bytes(*bytes)),
        Remedy::Basic(remedy) => basic_remedy(*remedy, &workload.stacks),
        Remedy::Lighten(role) => lighten(*role, &verdict.oom).into(),
        Remedy::NoBatchFits { fixed } => format!(
            "no batch is small enough: weights, gradients and optimizer state alone come to {}{}.",
            Bytes(*fixed),
            assumption(verdict.oom.to_come())
        ),
        Remedy::Fit { value } => {
            let card = verdict.oom.card_total.map(|total| format!(" --capacity {}", exact_size(total))).unwrap_or_default();
            return format!(
                "Next, for the largest batch that fits the whole job: `vramscope fit{card} --values {value},{} -- YOUR COMMAND`, \
                 with {{}} in place of the batch size.",
                2 * value
            );
        }
        Remedy::StopTheGrowth => {
            "a leak comes from a list that keeps tensors with their autograd graphs: store `.item()` or `.detach()`, and evaluate under \
             `torch.no_grad()`. A cache that grows by design needs a bound."
                .into()
        }
        Remedy::WaitForTheStream => {
            "a tensor that `record_stream` has marked stays pending until the other stream catches up. Synchronise that \
             stream after the free, or make the streams wait for each other and drop `record_stream`."
                .into()
        }
        Remedy::MindThePool => {
            "it helps to call `empty_cache` before a pool or a graph capture is entered, to make its largest request \
             first, and to delete it when it is no longer needed."
                .into()
        }
        Remedy::UseOneStream => "each stream has a cache of its own, so it helps to allocate on one stream.".into(),
        Remedy::FindOutMore => {
            "such a failure comes from another process that took memory just then, a limit that changed, or a cap on one \
             allocation, as under WSL. `vramscope record` notes the limit and the card, and nvidia-smi shows other processes."
                .into()
        }
        Remedy::OfFramework(text) => (*text).into(),
        Remedy::Settings(outcome) => return settings(opening, outcome, workload, commands),
    };
    format!("{opening}, {remedy}")
}

pub fn basic_remedy(remedy: BasicRemedy, stacks: &Stacks) -> String {
    const RECORD: &str = "`vramscope record -o oom.pickle -- YOUR COMMAND`";
    match remedy {
        BasicRemedy::ShrinkTheRequest { stack, may_be_crowded } => {
            let line = stacks.blame(stack).map(|line| format!(" at {}", line_name(stacks, line))).unwrap_or_default();
            let crowd = " If the card itself is large enough, something else holds the rest of it: see nvidia-smi.";
            format!(
                "this one tensor must be smaller, whatever else is freed. Print the shapes{line}, or compute it in pieces.{}",
                if may_be_crowded { crowd } else { "" }
            )
        }
        BasicRemedy::ListProcesses(backend) => {
            let tool = match backend {
                Backend::Cuda => "nvidia-smi",
                Backend::Hip => "rocm-smi --showpids",
                Backend::Xpu => "xpu-smi ps",
                Backend::Npu => "npu-smi info",
            };
            format!("run `{tool}` before the job and while it runs, to see whether it or another process holds the card.")
        }
        BasicRemedy::FindTheLibrary => {
            "look in this process for a library with an allocator of its own, such as NCCL, CuPy, TensorFlow or JAX. Print \
             `torch.cuda.mem_get_info()` before and after each starts."
                .into()
        }
        BasicRemedy::RaiseLimit { call } => format!("raise the limit ({call}). A higher one would have let this request through."),
        BasicRemedy::LightenTheJob => "try a smaller batch, checkpointing or lower precision, which lower what is live.".into(),
        BasicRemedy::HoldLessOnMps => {
            "hold less, with a smaller batch or lower precision. PYTORCH_MPS_HIGH_WATERMARK_RATIO raises the limit, but that \
             memory is the system's too."
                .into()
        }
        BasicRemedy::Record(DiagnosisKind::Fragmentation) => {
            format!("{RECORD} confirms or rules out fragmentation, and tests settings such as expandable_segments.")
        }
        BasicRemedy::Record(DiagnosisKind::Unknown) => format!("{RECORD} gives the whole picture."),
        BasicRemedy::Record(_) => {
            format!("{RECORD} says what the memory is and which lines hold it, and leads to the largest batch that fits.")
        }
        BasicRemedy::RecordNatively => {
            format!("take backend:cudaMallocAsync out of PYTORCH_CUDA_ALLOC_CONF for one run. Then {RECORD} says what the memory is.")
        }
        BasicRemedy::LogTheDump => {
            "run it again with TF_CPP_MIN_LOG_LEVEL=0, and give `vramscope explain` the whole log. The allocator then lists \
             every chunk, which settles it."
                .into()
        }
        BasicRemedy::CheckTheHost => "run `free -h` while the job runs, and see how much memory the job was given.".into(),
    }
}

fn lighten(role: Role, oom: &Oom) -> &'static str {
    let (trains, recomputes) = oom.job.as_ref().map_or((false, false), |job| (job.trains, job.recomputes));
    match role {
        Role::Activations | Role::Temporaries
            if !trains && oom.detail.as_ref().is_some_and(|detail| detail.breakdown.keeps_graph()) =>
        {
            "a pass shrinks with a smaller batch or shorter inputs. Each layer's results are kept, as if for a backward pass: \
             if the job does not train, run it under `torch.no_grad()`."
        }
        Role::Activations if !trains => {
            "activations, and any cache of keys and values among them, shrink with a smaller batch or shorter inputs."
        }
        Role::Activations if recomputes => {
            "activations shrink with a smaller batch or shorter inputs. The job already uses checkpointing."
        }
        Role::Activations => {
            "activations shrink with gradient checkpointing, or a smaller batch with gradient accumulation."
        }
        Role::Optimizer => {
            "the optimizer's state shrinks with a lighter optimizer, such as Adafactor or 8-bit Adam, or with sharding. \
             Training fewer weights, as with LoRA, also cuts the gradients."
        }
        Role::Weights => "weights shrink with lower precision or quantisation, or can be sharded over several GPUs.",
        Role::Gradients => "gradients shrink if fewer weights are trained, as with LoRA, or with sharding.",
        Role::Temporaries if oom.phase.is_some_and(|phase| phase.kind == PhaseKind::Optimizer) => {
            "an optimizer's temporaries shrink with `fused=True` or `foreach=False`."
        }
        Role::Temporaries => "temporaries shrink with a smaller batch, or if the largest operation is done in pieces.",
        Role::Unknown | Role::Workspace => {
            "it helps to look at the lines that hold the most, below: the file does not show what their memory is for."
        }
    }
}

fn settings(opening: &str, outcome: &TrialOutcome, workload: &Workload, commands: &Commands) -> String {
    let tune = commands.line("tune");
    match outcome {
        TrialOutcome::Cure(cure) => {
            let outcome = if workload.last_oom().is_some() { "gets past this request" } else { "avoids running out" };
            let default = if cure.line.is_empty() { ", the default," } else { "" };
            let mut sentences = vec![format!("{opening}, {}{default} {outcome}.", assignment(cure))];
            sentences.extend(provisos(cure));
            sentences.push(format!("Next: `{tune}` ranks the settings, with what each has to spare."));
            sentences.join(" ")
        }
        TrialOutcome::NoCure { tried } => format!(
            "{opening}, each of {} runs out of memory too. Next: `{tune}` also tries pairs, and says what each would need.",
            count_of(*tried, "other setting")
        ),
        TrialOutcome::CannotTell(why) => replay_mismatch(*why).into(),
    }
}
