//! The text of `tune`.

use super::commands::shell_word;
use super::comparison::{ONLY_SO_FAR, device, outcome};
use super::{Passage, Tone, caveats, line_name, spaced};
use crate::analysis::{Candidate, Conclusion, Tuning};
use crate::base::{Bytes, Count};
use crate::workload::Workload;

/// A terminal is read from the bottom and a page from the top, so each puts these in its own order.
pub struct TuningText {
    pub table: Vec<Passage>,
    pub conclusion: Vec<Passage>,
}

pub fn tuning(found: &Tuning, workload: &Workload) -> TuningText {
    let heading = Tone::Heading.says(format!(
        "On {}. No allocator could do with less than {}.",
        device(found.budget),
        Bytes(found.lower_bound)
    ));
    let mut rows = vec![Tone::Heading.row(columns("Needs", "Driver calls", "On that device", "Setting"))];
    rows.extend(found.results.iter().map(|result| row(result, found, workload)));
    let fits_in_less =
        |result: &Candidate| result.min_capacity.is_some_and(|needs| Some(needs) <= found.budget.available());
    if found.results.iter().any(|result| !result.passes() && fits_in_less(result)) {
        rows.push(
            Tone::Dim
                .says("A setting can finish in less and still fail here: with more room, it gives memory back later."),
        );
    }

    let mut closing = caveats(workload, found.model);
    if found.failed && found.own().is_some_and(Candidate::passes) {
        closing.push(
            Tone::Warning
                .says("The replay of the job's own setting does not fail as the job did, so trust none of this far."),
        );
    }
    closing.extend(conclusion(found, workload));
    TuningText { table: spaced([vec![heading], rows]), conclusion: closing }
}

fn columns(needs: &str, calls: &str, result: &str, setting: &str) -> String {
    format!("{needs:>11} {calls:>12}  {result:<20} {setting}")
}

fn row(result: &Candidate, found: &Tuning, workload: &Workload) -> Passage {
    let needs = result.min_capacity.map_or("unknown".into(), |capacity| Bytes(capacity).to_string());
    let mut setting = result.spec.to_string();
    if result.recorded {
        setting += "  (as it ran)";
    }
    if let Some(version) = result.needs_torch {
        setting += &format!("  (needs {} {version})", framework(result));
    }
    let tone = if found.recommended().is_some_and(|chosen| chosen.spec == result.spec) {
        Tone::Good
    } else if result.passes() {
        Tone::Plain
    } else {
        Tone::Dim
    };
    let calls = Count(result.replay.device_allocations).to_string();
    tone.row(columns(&needs, &calls, &outcome(&result.replay, workload), &setting))
}

fn framework(result: &Candidate) -> &'static str {
    result.spec.kind.framework.map_or("version", |framework| framework.name)
}

fn conclusion(found: &Tuning, workload: &Workload) -> Vec<Passage> {
    match &found.conclusion {
        Conclusion::Recommend { index, line } => recommendation(&found.results[*index], line, found, workload),
        Conclusion::KeepAsItIs => vec![Tone::Good.says("Keep the setting as it is: no other needs over 1% less.")],
        Conclusion::NoneGetsPast { excess: None } => vec![Tone::Bad.says("No other setting gets past the failure.")],
        Conclusion::NoneGetsPast { excess: Some(excess) } => vec![Tone::Bad.says(format!(
            "No setting helps. Even with the best, {} must go from what is live at the OOM.",
            Bytes(*excess)
        ))],
    }
}

fn recommendation(chosen: &Candidate, line: &str, found: &Tuning, workload: &Workload) -> Vec<Passage> {
    let mut passages = Vec::new();
    if workload.ends_at_oom() {
        passages.push(Tone::Dim.says(ONLY_SO_FAR));
    }
    if let Some(growth) = found.growth.first() {
        let line = line_name(workload, growth.line);
        passages.push(Tone::Warning.says(format!("What {line} allocates keeps growing, so a cure may not last.")));
    }
    if let Some(objection) = (found.tunables.objection)(&chosen.spec, workload) {
        passages.push(Tone::Warning.says(objection));
    }
    let needs = chosen.min_capacity.unwrap_or(0);
    let gain = match (found.budget.available(), found.own().and_then(|own| own.min_capacity)) {
        (Some(available), _) if found.failed => {
            format!("gets past the failure with {} to spare", Bytes(available.saturating_sub(needs)))
        }
        (_, Some(own)) => format!("needs {} less than the job's own", Bytes(own.saturating_sub(needs))),
        (_, None) => format!("needs {}", Bytes(needs)),
    };
    let default = if line.is_empty() { ", the default," } else { "" };
    let version = match chosen.needs_torch {
        Some(version) => format!(", on {} {version} or later", framework(chosen)),
        None => String::new(),
    };
    passages.push(Tone::Heading.says(format!("In the replay this setting{default} {gain}{version}:")));
    passages.push(Tone::Good.row(format!("{}={}", found.tunables.variable, shell_word(line))));
    passages
}
