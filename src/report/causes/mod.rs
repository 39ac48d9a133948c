//! Causes in words: what each is, who holds it, its fix, and the job's own terms for a moment.

mod fixes;
pub mod json;
mod kinds;

pub use fixes::fix;
pub use kinds::{evidence, kind_phrase, noun};

use crate::analysis::{Activity, Blame, Cause, CauseGroup, CauseKind, Causes, HeldBytes, LOSS_CHUNKS, PassChange};
use crate::base::{Bytes, Count, shorten};
use crate::report::{Paragraph, Tone, capitalised, line_name, percent};
use crate::workload::{PythonHolder, TensorShape, Workload};

/// How many holders are listed, and how many causes after the first.
const LISTED_HOLDERS: usize = 5;
const FURTHER_CAUSES: usize = 2;

/// `steps` is how many the optimizer has completed.
pub fn after_step(steps: u64) -> String {
    if steps == 0 { "before step 1".into() } else { format!("after step {}", Count(steps)) }
}

/// Such as "in the evaluation after step 5".
pub fn when(causes: &Causes) -> Option<String> {
    let step = causes.step.map(after_step);
    Some(match (causes.activity?, step) {
        (Activity::Setup, _) => "during set-up".into(),
        (Activity::Training, Some(step)) => format!("in training, {step}"),
        (Activity::Training, None) => "in training".into(),
        (Activity::Evaluation, Some(step)) => format!("in the evaluation {step}"),
        (Activity::Evaluation, None) => "in an evaluation".into(),
        (Activity::Generation, Some(step)) => format!("in the generation {step}"),
        (Activity::Generation, None) => "in a generation".into(),
        (Activity::Other, Some(step)) => format!("between passes, {step}"),
        (Activity::Other, None) => "between passes".into(),
    })
}

/// Such as `[4, 2048, 151936] float32`.
pub fn shape_name(shape: &TensorShape) -> String {
    format!("{:?} {}", shape.lengths, shape.dtype)
}

/// Such as "`total.grad_fn` in validate()".
fn holder_name(holder: &PythonHolder) -> String {
    let path = shorten(&holder.path, 80);
    match &holder.function {
        Some(function) => format!("`{path}` in {}()", shorten(function, 60)),
        None => format!("`{path}`"),
    }
}

/// A whole role comes from many lines.
fn origin(cause: &Cause, workload: &Workload) -> Option<String> {
    let part = if matches!(cause.kind, CauseKind::Activations(_)) { "the largest part " } else { "" };
    Some(format!("{part}from {}", line_name(&workload.stacks, cause.line?)))
}

/// Who holds it and how much, and how that is known.
pub fn holding(cause: &Cause, workload: &Workload) -> Paragraph {
    let made = origin(cause, workload).map(|origin| format!(", {origin}")).unwrap_or_default();
    let bytes = match (Bytes(cause.held()), Bytes(cause.refused)) {
        (held, Bytes(0)) => held.to_string(),
        (Bytes(0), refused) => format!("a request for {refused}"),
        (held, refused) => format!("{held} (and a request for {refused})"),
    };
    let opening = match &cause.holder {
        _ if cause.bytes == 0 => String::new(),
        Some(who) if cause.kind == CauseKind::UnfrozenModel => {
            format!("{bytes} is kept for {}{made}. ", holder_name(&who.holder))
        }
        Some(who) => format!("{} holds {bytes}{made}. ", holder_name(&who.holder)),
        None => format!("{}: {bytes}{made}. ", capitalised(kinds::noun(&cause.kind))),
    };
    Paragraph { blame: cause.line.map(Blame::Line), ..Tone::Warning.says(opening + &kinds::grounds(cause)) }
}

/// Its fix, and what that saves.
pub fn fix_and_saving(cause: &Cause) -> String {
    let basis = match cause.kind {
        CauseKind::Logits { .. } => format!("In {} chunks, that", LOSS_CHUNKS),
        CauseKind::OptimizerState { .. } => "In 8 bits, that".into(),
        CauseKind::Weights { .. } => "At half the size, that".into(),
        _ => "That".into(),
    };
    match cause.saves {
        Some(saves @ 1..) if cause.is_estimate => {
            format!("{} {basis} saves about {} by this point.", fix(cause), Bytes(saves))
        }
        Some(saves @ 1..) => format!("{} {basis} lowers the peak by {}.", fix(cause), Bytes(saves)),
        Some(0) => {
            format!("{} By itself that does not lower the peak, since as much is live at another moment.", fix(cause))
        }
        None => fix(cause),
    }
}

/// One cause, as an item of a list.
fn item(cause: &Cause, workload: &Workload) -> Paragraph {
    let place = match (&cause.holder, origin(cause, workload)) {
        (Some(who), _) => format!(" in {}", holder_name(&who.holder)),
        (None, Some(origin)) => format!(", {origin}"),
        (None, None) => String::new(),
    };
    let bytes = Bytes(cause.eventual_bytes());
    let tone = if cause.kind.group() == CauseGroup::Mistake { Tone::Warning } else { Tone::Plain };
    let text = format!("- {}, {bytes}{place}. {}", capitalised(kinds::noun(&cause.kind)), fix_and_saving(cause));
    Paragraph { indent: 2, blame: cause.line.map(Blame::Line), ..tone.says(text) }
}

fn listed<'a>(title: &str, causes: impl Iterator<Item = &'a Cause>, workload: &Workload) -> Vec<Paragraph> {
    let items: Vec<Paragraph> = causes.map(|cause| item(cause, workload)).collect();
    if items.is_empty() { items } else { [vec![Tone::Heading.says(title)], items].concat() }
}

/// Beside a mistake the job's own roles are beside the point, unless its fix `is_too_little`.
pub fn further(causes: &[Cause], is_too_little: bool, workload: &Workload) -> Vec<Paragraph> {
    let Some((first, rest)) = causes.split_first() else { return Vec::new() };
    let matters = |cause: &&Cause| match (first.kind.group(), cause.kind.group()) {
        (_, CauseGroup::Role) if is_too_little => true,
        (CauseGroup::Mistake, CauseGroup::Role) => false,
        (_, CauseGroup::Role) => cause.bytes >= first.bytes / 2,
        _ => true,
    };
    let title = if is_too_little { "That alone is not enough. There is also" } else { "If that is not enough" };
    listed(title, rest.iter().filter(matters).take(FURTHER_CAUSES), workload)
}

/// For a run with no OOM.
pub fn ways_to_lower(causes: &[Cause], workload: &Workload) -> Vec<Paragraph> {
    let helpful = causes.iter().filter(|cause| cause.saves != Some(0));
    listed("What would lower the peak", helpful.take(1 + FURTHER_CAUSES), workload)
}

/// `is_fragmented` if the allocator had enough free.
pub fn change(change: PassChange, is_fragmented: bool) -> Option<Paragraph> {
    let text = match change {
        PassChange::NewCode => "this code had not run before".into(),
        PassChange::Larger(ratio) if ratio < 1.1 => "this pass asks for a little more than any before it".into(),
        PassChange::Larger(ratio) => format!("this pass asks for {ratio:.1} times as much as any before it"),
        PassChange::MoreLive { bytes, is_optimizer_state } => {
            let what = if is_optimizer_state { ", mostly the optimizer's state" } else { "" };
            format!("{} more was live when this pass began than when the last one did{what}", Bytes(bytes))
        }
        PassChange::Nothing if is_fragmented => {
            "the pass asks for no more than earlier ones, but the cache has fragmented".into()
        }
        PassChange::Nothing => return None,
    };
    Some(Tone::Plain.says(format!("What is different now: {text}.")))
}

/// `live` is all that they are a part of.
pub fn held_by(title: &str, held: &[HeldBytes], live: u64) -> Vec<Paragraph> {
    let rows = held.iter().take(LISTED_HOLDERS).filter(|each| each.bytes >= live / 100).map(|each| {
        let name = holder_name(&each.holder).replace('`', "");
        Tone::Plain.row(format!("{:>11} {:>5}  {name}", Bytes(each.bytes), percent(each.bytes.min(live), live)))
    });
    let rows: Vec<Paragraph> = rows.collect();
    if rows.is_empty() { rows } else { [vec![Tone::Heading.says(title)], rows].concat() }
}

/// Where no cause is recognised, the variable that holds most of the rest is still where to look.
pub fn largest_holder(held: &[HeldBytes], live: u64) -> Option<Paragraph> {
    let largest = held
        .iter()
        .find(|each| !each.is_models && !each.holder.path.ends_with(".grad_fn"))
        .filter(|each| each.bytes >= live / 4)?;
    Some(Tone::Warning.says(format!(
        "{} holds {}. If not all of it is needed on the GPU at once, keep it on the CPU, and move each part as it is used.",
        holder_name(&largest.holder),
        Bytes(largest.bytes)
    )))
}
