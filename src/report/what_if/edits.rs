//! An edit in words: what came of it, and how to write it in PyTorch.

use super::comparison::outcome as result;
use crate::analysis::{EditCure, ReplayMismatch, RunOutcome};
use crate::base::{Bytes, count_of, shell_word};
use crate::edit::EditAction;
use crate::report::{Paragraph, Tone};
use crate::workload::{AppliedEdit, Workload};

/// Such as "gets past, needs 6.9 GiB".
pub fn brief(outcome: &RunOutcome, workload: &Workload) -> String {
    let replay = &outcome.replay;
    match outcome.needs {
        Some(needs) => format!("{}, needs {}", result(replay, workload), Bytes(needs)),
        None if replay.passes() => format!("{}, holds {}", result(replay, workload), Bytes(replay.footprint())),
        None => result(replay, workload),
    }
}

/// The answer to a what-if. `before` is of the program as it was.
pub fn answer(edited: &RunOutcome, before: &RunOutcome, workload: &Workload) -> Paragraph {
    let replay = &edited.replay;
    let verdict = match replay.oom_at_step {
        Some(_) => format!("Does not fit: {}.", result(replay, workload)),
        None if !replay.passes() => {
            format!("Does not fit: {}.", replay.error.clone().unwrap_or(result(replay, workload)))
        }
        None if workload.ends_at_oom() => "Fits, as far as the trace goes.".into(),
        None if edited.available.is_none() => "Finishes, on a device with no limit.".into(),
        None => "Fits.".into(),
    };
    let figures = match (edited.needs, before.needs) {
        (Some(needs), Some(needed)) => {
            let room =
                edited.available.map(|available| format!(" It can have {}.", Bytes(available))).unwrap_or_default();
            format!(" It needs {}, {}.{room}", Bytes(needs), against(needs, needed))
        }
        _ if replay.passes() && before.replay.passes() => {
            let held = replay.footprint();
            format!(" It holds at most {}, {}.", Bytes(held), against(held, before.replay.footprint()))
        }
        _ if replay.passes() => format!(" It holds at most {}.", Bytes(replay.footprint())),
        _ => String::new(),
    };
    if replay.passes() { Tone::Good } else { Tone::Bad }.says(verdict + &figures)
}

/// Why the answer may not hold for the real job.
pub fn doubt(why: ReplayMismatch) -> Paragraph {
    Tone::Warning.says(match why {
        ReplayMismatch::ChangesSettings => {
            "This is unsure: the program changes its allocator's settings as it runs, and a replay does not."
        }
        ReplayMismatch::DoesNotFail => "This is unsure: even with no edit, a replay does not fail as the job did.",
        ReplayMismatch::FailsEarlier => "This is unsure: with no edit, a replay fails earlier than the job did.",
        ReplayMismatch::StartsTooLate => {
            "This is unsure: the trace starts in mid-run, and repacking the older blocks alone avoids the OOM."
        }
    })
}

fn against(now: u64, before: u64) -> String {
    match now.abs_diff(before) {
        0 => "as before".into(),
        change => format!("{} {} than before", Bytes(change), if now < before { "less" } else { "more" }),
    }
}

/// What it does to the allocations that match.
pub fn meaning(action: EditAction) -> &'static str {
    match action {
        EditAction::Pool => "give them a pool of their own",
        EditAction::EmptyCache => "empty the cache before each",
        EditAction::EmptyCacheOnce => "empty the cache before the first of each iteration",
        EditAction::Release => "release them sooner",
        EditAction::Scale(factor) if factor.shrinks() => "make them smaller",
        EditAction::Scale(_) => "scale them up",
        EditAction::Drop => "do without them",
    }
}

pub fn in_pytorch(action: EditAction, allocations: usize) -> String {
    match action {
        EditAction::Pool => {
            "In PyTorch 2.5 or later, make `pool = torch.cuda.MemPool()` once, and allocate them under \
                             `with torch.cuda.use_mem_pool(pool):`."
                .into()
        }
        EditAction::EmptyCache => format!(
            "In PyTorch, call `torch.cuda.empty_cache()` just before each is made. That stalls the job, here up to {}.",
            count_of(allocations, "time")
        ),
        EditAction::EmptyCacheOnce => {
            "In PyTorch, call `torch.cuda.empty_cache()` there, once in each iteration. Each call stalls the job."
                .into()
        }
        EditAction::Release => {
            "In PyTorch, if nothing needs them on the GPU any longer, `del` them or keep only a `.cpu()` copy \
                                before the next iteration, or the next such tensor."
                .into()
        }
        EditAction::Scale(factor) if factor.shrinks() => {
            "In PyTorch, that takes a smaller dtype or batch, or computing them in pieces.".into()
        }
        EditAction::Scale(_) => "That stands for another dtype, batch or length.".into(),
        EditAction::Drop => "In PyTorch, keep them on the CPU, or compute them again where they are needed.".into(),
    }
}

/// `is_cut` if the trace ends at the failed request.
pub fn cure(EditCure { action, query, allocations, outcome }: &EditCure, is_cut: bool) -> String {
    let spare = outcome.available.zip(outcome.needs).map(|(available, needs)| available.saturating_sub(needs));
    format!(
        "In a replay, a change to the tensors of {query} {}{}: {} (`--edit {}`). {}",
        if is_cut { "gets past this request" } else { "avoids running out" },
        spare.map(|spare| format!(", with {} to spare", Bytes(spare))).unwrap_or_default(),
        meaning(*action),
        shell_word(&format!("{action} {query}")),
        in_pytorch(*action, *allocations)
    )
}

/// Such as "pool serve.py:12 (26 allocations)".
pub fn applied(AppliedEdit { edit, allocations }: &AppliedEdit) -> String {
    match allocations {
        0 => edit.clone(),
        _ => format!("{edit} ({})", count_of(*allocations, "allocation")),
    }
}

pub fn caveat(workload: &Workload) -> Option<Paragraph> {
    let history = workload.edited.as_ref()?;
    let edits: Vec<String> = history.edits.iter().map(applied).collect();
    let mut text = format!("This is a replay of the program as edited: {}.", edits.join("; "));
    if history.moves_older_blocks {
        text += &format!(" {REPACKED}");
    }
    Some(Tone::Warning.says(text))
}

pub const REPACKED: &str =
    "Blocks older than the trace are changed, so all of those are packed afresh, which flatters the edit.";
