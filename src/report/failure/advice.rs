//! Advice in words. Each sentence opens with its basis, so that a reader knows how far to trust it.

use crate::analysis::{Advice, BasicRemedy, Basis, Cure, DiagnosisKind, Oom, Remedy, TrialOutcome, Verdict};
use crate::base::{Bytes, Count, count_of, exact_size};
use crate::report::caveats::replay_mismatch;
use crate::report::holders::job::assumption;
use crate::report::what_if::cure::{assignment, provisos};
use crate::report::{Commands, Paragraph, Tone, causes, edits, line_name};
use crate::workload::{Backend, Stacks, Workload};

pub const RECORD: &str = "`vramscope record -o oom.pickle -- YOUR COMMAND`";

pub fn advice(list: &[Advice], verdict: &Verdict, workload: &Workload, commands: &Commands) -> Vec<Paragraph> {
    let tone = |advice: &Advice| match advice.remedy {
        Remedy::Settings(TrialOutcome::CannotTell(_) | TrialOutcome::NoCure { .. }) => Tone::Warning,
        _ => Tone::Good,
    };
    list.iter().map(|advice| tone(advice).says(sentence(advice, verdict, workload, commands))).collect()
}

pub fn sentence(advice: &Advice, verdict: &Verdict, workload: &Workload, commands: &Commands) -> String {
    let opening = match advice.basis {
        Basis::Replay => "In a replay",
        Basis::Arithmetic => "By these figures",
        Basis::General => "In general",
    };
    let remedy = match &advice.remedy {
        Remedy::HoldLess { bytes } if verdict.oom.to_come().is_some() && *bytes > verdict.oom.floor() => format!(
            "counting what is still to come, the job must hold at least {} less{}, and perhaps far less, since the trace ends here.",
            Bytes(*bytes),
            assumption(verdict.oom.to_come())
        ),
        // So small a shortfall would read as a near miss.
        Remedy::HoldLess { .. } if workload.ends_at_oom() => {
            "the job must hold less. How much less is unknown: the trace ends here, and the job may need far more further on.".into()
        }
        Remedy::HoldLess { bytes } => format!("the job must hold at least {} less here.", Bytes(*bytes)),
        Remedy::Basic(remedy @ BasicRemedy::ShrinkTheRequest { .. }) if let Some(pieces) = verdict.oom.pieces_that_fit() => format!(
            "{} Beside what is live that takes at least {} pieces, and twice as many if each has a temporary of its size.",
            basic_remedy(*remedy, &workload.stacks),
            Count(pieces)
        ),
        Remedy::Basic(remedy) => basic_remedy(*remedy, &workload.stacks),
        Remedy::Fix(cause) => return causes::fix_and_saving(cause),
        Remedy::DryRun if workload.evidence.is_of_notebook() => return "Next: make that change, and run the cell again.".into(),
        Remedy::DryRun => {
            let command = commands.dry_run(&verdict.oom, workload);
            return format!("Next: `{command}`, to see what the whole job then needs.{}", other_rank(workload));
        }
        Remedy::NoBatchFits { fixed } => format!(
            "no batch is small enough: weights, gradients and optimizer state alone come to {}{}.",
            Bytes(*fixed),
            assumption(verdict.oom.to_come())
        ),
        Remedy::Fit { value } if workload.evidence.is_of_notebook() => {
            return format!(
                "The cell stopped here, and may need far more further on. Next, for the largest batch: run it with batches of \
                 {value} and {double}, under `with vramscope.record(\"{value}.pickle\"):` and likewise for {double}. Then run \
                 `!vramscope fit {value}={value}.pickle {double}={double}.pickle`.",
                double = 2 * value
            );
        }
        Remedy::Fit { value } => return next_fit(*value, &verdict.oom, commands),
        Remedy::StopTheGrowth => {
            "a leak comes from a list that keeps tensors with their autograd graphs: store `.item()` or `.detach()`, and evaluate under \
             `torch.no_grad()`. A cache that grows by design needs a bound."
                .into()
        }
        Remedy::SyncFirst => "synchronise the streams of those frees before this request.".into(),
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
        Remedy::Edit(cure) => {
            let next = if verdict.next_step() == Some(advice) { " Next: make that change, and run the job again." } else { "" };
            return edits::cure(cure, workload.ends_at_oom()) + next;
        }
        Remedy::Settings(outcome) => return settings(outcome, verdict.next_step() == Some(advice), verdict, commands) + restart(outcome, workload),
    };
    format!("{opening}, {remedy}")
}

pub fn other_rank(workload: &Workload) -> &'static str {
    match workload.evidence.process().and_then(|process| process.rank) {
        Some(1..) => " That plays rank 0, so if this rank does other work, only the job itself can tell.",
        _ => "",
    }
}

pub fn basic_remedy(remedy: BasicRemedy, stacks: &Stacks) -> String {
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

fn next_fit(value: u64, oom: &Oom, commands: &Commands) -> String {
    let (values, key) = if oom.is_recorded {
        (format!("--failed BATCH={}", commands.file()), "the size that failed as BATCH, and {} for it in the command")
    } else {
        (format!("--values {value},{}", 2 * value), "{} in place of the batch size")
    };
    let card = if oom.is_recorded {
        String::new()
    } else {
        format!(" --capacity {}", exact_size(oom.card_total.unwrap_or(oom.attainable())))
    };
    format!(
        "Next, for the largest batch of the job as it is: `vramscope fit{card} {values} -- YOUR COMMAND`, with {key}."
    )
}

/// `is_cut` if the trace ends at that request.
pub fn gets_past(cure: &Cure, is_cut: bool) -> String {
    let outcome = if is_cut { "gets past this request" } else { "avoids running out" };
    let default = if cure.line.is_empty() { ", the default," } else { "" };
    [vec![format!("In a replay, {}{default} {outcome}.", assignment(cure))], provisos(cure)].concat().join(" ")
}

fn restart(outcome: &TrialOutcome, workload: &Workload) -> &'static str {
    let is_needed = matches!(outcome, TrialOutcome::Cure(_)) && workload.evidence.is_of_notebook();
    if is_needed {
        " A setting is read as CUDA starts, so restart the kernel, and set it with `%env` first."
    } else {
        ""
    }
}

fn settings(outcome: &TrialOutcome, is_next: bool, verdict: &Verdict, commands: &Commands) -> String {
    let tune = commands.line("tune");
    match outcome {
        TrialOutcome::Cure(cure) => {
            format!(
                "{} Next: `{tune}` ranks the settings, with what each has to spare.",
                gets_past(cure, verdict.oom.is_recorded)
            )
        }
        TrialOutcome::NoCure { tried } => format!(
            "In a replay, each of {} runs out of memory too. {}`{tune}` also tries pairs, and says what each would need.",
            count_of(*tried, "other setting"),
            if is_next { "Next: " } else { "" }
        ),
        TrialOutcome::CannotTell(why) => replay_mismatch(*why).into(),
    }
}
