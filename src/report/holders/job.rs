//! A job in words: where in it a moment is, what its memory is, and what was still to come.

use crate::analysis::ReservedBreakdown;
use crate::base::{Bytes, Count, shorten};
use crate::job::{ByRole, EstimateBasis, NamedTensor, Phase, PhaseKind, RoleBreakdown, StillToCome};
use crate::report::{Paragraph, Tone, percent, shape_name};
use crate::workload::{LineId, Role, Workload};

/// All that is live gets this many cells of bar.
const BAR_CELLS: u64 = 10;
/// Minor roles are left out beyond this, so that the line mostly fits a panel on 80 columns.
const SPLIT_COLUMNS: usize = 76;
const NAMED_TENSORS: usize = 3;

pub fn role_name(role: Role) -> &'static str {
    match role {
        Role::Optimizer => "optimizer state",
        Role::Workspace => "library workspaces",
        other => other.name(),
    }
}

pub fn phase_name(kind: PhaseKind) -> &'static str {
    match kind {
        PhaseKind::Setup => "set-up",
        PhaseKind::Forward => "the forward pass",
        PhaseKind::Backward => "the backward pass",
        PhaseKind::Optimizer => "the optimizer's step",
    }
}

/// Such as "in the backward pass of the first iteration".
pub fn when(phase: Phase, workload: &Workload) -> String {
    let part = phase_name(phase.kind);
    if phase.kind == PhaseKind::Setup {
        return format!("during {part}");
    }
    let number = Count(phase.iteration.unwrap_or(0) as u64 + 1);
    match (number.0, workload.evidence.lacks_events()) {
        (1, false) => format!("in {part} of the first iteration"),
        (_, false) => format!("in {part} of iteration {number}"),
        (_, true) => format!("in {part} of recorded iteration {number}"),
    }
}

/// The main roles on one line, each with a bar.
pub fn split(by_role: &ByRole) -> Paragraph {
    let total = by_role.total().max(1);
    let mut line = String::new();
    for role in by_role.ranked().into_iter().filter(|&role| by_role[role] >= total / 50) {
        let cells = (by_role[role] as f64 / total as f64 * BAR_CELLS as f64).round().max(1.0);
        let part = format!("{} {} {}  ", role.name(), Bytes(by_role[role]), "█".repeat(cells as usize));
        if line.chars().count() + part.trim_end().chars().count() > SPLIT_COLUMNS && by_role[role] < total / 10 {
            break;
        }
        line += &part;
    }
    Tone::Plain.row(line.trim_end()).of_breakdown()
}

/// Every role that has more than a trace, with its main site, and then the largest tensors that the program named.
pub fn roles(title: &str, breakdown: &RoleBreakdown, workload: &Workload) -> Vec<Paragraph> {
    let total = breakdown.by_role.total();
    let mut paragraphs = vec![Tone::Heading.says(format!("{title}: {} asked for", Bytes(total))).of_breakdown()];
    for role in breakdown.by_role.ranked().into_iter().filter(|&role| breakdown.by_role[role] >= total / 2000) {
        let bytes = breakdown.by_role[role];
        let main = breakdown.sites(Some(role), &workload.stacks).into_iter().find(|site| site.bytes >= bytes / 10);
        let source = main
            .and_then(|site| Some(format!("{} from {}", percent(site.bytes, bytes), site_name(workload, site.line?))));
        let row = format!(
            "{:>11} {:>5}  {:<20}{}",
            Bytes(bytes),
            percent(bytes, total),
            role_name(role),
            source.unwrap_or_default()
        );
        paragraphs.push(Tone::Plain.row(row.trim_end()).of_breakdown());
    }
    paragraphs.extend(named_tensors(breakdown, |_| true));
    paragraphs
}

/// The largest, with one row for those of one size and shape.
pub fn named_tensors(breakdown: &RoleBreakdown, matters: impl Fn(&NamedTensor) -> bool) -> Vec<Paragraph> {
    let mut tensors: Vec<&NamedTensor> = breakdown.named.iter().filter(|tensor| matters(tensor)).collect();
    tensors.dedup_by(|one, other| (one.bytes, &one.shape) == (other.bytes, &other.shape));
    let row = |tensor: &&NamedTensor| {
        let shape = tensor.shape.as_ref().map(|shape| format!("  {}", shape_name(shape))).unwrap_or_default();
        Tone::Dim.row(format!("{:>11}        {}{shape}", Bytes(tensor.bytes), shorten(&tensor.name, 80)))
    };
    let title = tensors.first().map(|_| Tone::Dim.says("Among the largest tensors with names"));
    title.into_iter().chain(tensors.iter().take(NAMED_TENSORS).map(row)).collect()
}

/// Such as `modeling_llama.py:164 (LlamaMLP.forward)`.
pub fn site_name(workload: &Workload, line: LineId) -> String {
    let source = workload.stacks.line(line);
    let mut methods = workload.evidence.census().into_iter().flat_map(|census| &census.methods);
    let method = methods
        .find(|method| *method.file == *source.file && source.number.is_some_and(|at| method.lines.contains(&at)));
    let function = method.map_or_else(|| workload.stacks.function(line), |method| &method.name);
    match function {
        "" | "<module>" => shorten(&source.short(), 80).into(),
        _ => format!("{} ({})", shorten(&source.short(), 80), shorten(function, 60)),
    }
}

pub fn to_come(to_come: &StillToCome) -> Paragraph {
    let mut parts = Vec::new();
    if to_come.gradients > 0 {
        parts.push(format!("{} of gradients", Bytes(to_come.gradients)));
    }
    let optimizer = match &to_come.basis {
        EstimateBasis::Noted(name) => shorten(name, 60),
        EstimateBasis::Assumed { .. } => "Adam".into(),
    };
    match to_come.state {
        Some(0) => {}
        Some(bytes) => parts.push(format!("the optimizer's state ({} for {optimizer})", Bytes(bytes))),
        None => parts.push(format!("the optimizer's state (of unknown size for {optimizer})")),
    }
    let condition = if to_come.basis == (EstimateBasis::Assumed { all_are_trained: true }) {
        ", if every weight is trained"
    } else {
        ""
    };
    Tone::Warning.says(format!("Still to come{condition}: {}.", parts.join(", and ")))
}

/// What a figure that counts on it must say, such as " if it trains with Adam".
pub fn assumption(to_come: Option<&StillToCome>) -> &'static str {
    match to_come.map(|to_come| &to_come.basis) {
        Some(EstimateBasis::Assumed { all_are_trained: true }) => " if it trains every weight with Adam",
        Some(EstimateBasis::Assumed { all_are_trained: false }) => " if it trains with Adam",
        Some(EstimateBasis::Noted(_)) | None => "",
    }
}

/// `moment` is such as "at the peak".
pub fn reserved(moment: &str, reserved: ReservedBreakdown) -> Paragraph {
    let parts = [
        (reserved.live, "live"),
        (reserved.padding, "padding"),
        (reserved.pending, "pending"),
        (reserved.stranded, "stranded"),
        (reserved.non_releasable, "non-releasable (free, beside live blocks)"),
        (reserved.cached, "cached (free to release)"),
    ];
    let parts = parts.iter().filter(|(bytes, _)| *bytes > 0).map(|(bytes, name)| format!("{} {name}", Bytes(*bytes)));
    Tone::Plain.says(format!(
        "Of {} reserved {moment}: {}.",
        Bytes(reserved.total),
        parts.collect::<Vec<_>>().join(", ")
    ))
}
