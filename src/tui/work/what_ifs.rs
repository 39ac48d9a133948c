//! The menu behind `w`: the fixes of the causes, each edit of what is picked, and a setting. All are tried before it opens.

use rayon::prelude::*;

use super::WorkError;
use crate::alloc::Spec;
use crate::analysis::{Cause, Causes, NeedSearch, Occasion, RunOutcome};
use crate::base::{Progress, count_of};
use crate::edit::{Edit, EditAction, Query};
use crate::engine::{EngineError, Placer, Setup, SetupChoices};
use crate::report::{self, Tone, edits};
use crate::tui::state::{AppCommand, ChangeCommand, Popup, PopupKind, PopupRow, WorkloadFacts};
use crate::workload::{Allocations, Workload, lower_bound};

/// On a longer run the menu would take seconds to say what each needs.
const MAX_STEPS_SEARCHED: usize = 200_000;
const MAX_FIXES: usize = 4;

enum Offer {
    Fix(Edit, String),
    Edit(EditAction),
    Setting(&'static str),
}

/// `setup` has the one lane that is to be changed. Without the facts of its trace, no fixes are offered.
pub fn menu(
    setup: &Setup,
    subject: &Query,
    facts: Option<&WorkloadFacts>,
    progress: &Progress,
) -> Result<Popup, WorkError> {
    let spec = setup.first().spec(&setup.workload);
    let setting = spec
        .tunables()
        .map(|tunables| tunables.first_to_try)
        .filter(|&setting| spec.each_option().all(|own| own != setting));
    let fixes = facts.into_iter().flat_map(|facts| causes(setup.workload.original(), facts)).filter_map(fix);
    let is_new = |offer: &Offer| !matches!(offer, Offer::Fix(edit, _) if setup.choices.edits.contains(edit));
    let mut offers: Vec<Offer> = fixes.filter(is_new).take(MAX_FIXES).collect();
    let has_iterations = facts.is_none_or(|facts| facts.job.iterations() > Some(0));
    let actions =
        EditAction::TO_TRY.into_iter().filter(|&action| has_iterations || action != EditAction::EmptyCacheOnce);
    offers.extend(actions.map(Offer::Edit));
    offers.extend(setting.map(Offer::Setting));

    progress.begin("Trying each change", offers.len() as u64);
    let now = outcome(setup, progress)?;
    let rows = offers.into_par_iter().with_max_len(1).map(|offer| row(offer, setup, subject, &now, progress));
    let rows: Vec<PopupRow> = rows.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect();
    if rows.is_empty() {
        return Err(format!("No allocation matches `{subject}`.").into());
    }
    let title = format!("What if · now: {}", edits::brief(&now, &setup.workload));
    let chosen = rows.iter().position(|row| row.result.tone == Tone::Good).unwrap_or(0);
    Ok(Popup { kind: PopupKind::WhatIfs, title, rows, chosen })
}

fn outcome(setup: &Setup, progress: &Progress) -> Result<RunOutcome, EngineError> {
    let is_short = setup.workload.steps.len() <= MAX_STEPS_SEARCHED;
    RunOutcome::of(setup, if is_short { NeedSearch::Always } else { NeedSearch::Never }, progress)
}

/// At the last OOM, or else where the most is live.
fn causes(workload: &Workload, facts: &WorkloadFacts) -> Vec<Cause> {
    let at_peak = || {
        let step = lower_bound(workload).position.checked_sub(1)?;
        Some(Causes::at(step, Occasion::Peak, &Allocations::of(workload), &facts.job, workload))
    };
    facts.causes.clone().or_else(at_peak).unwrap_or_default().list
}

fn fix(cause: Cause) -> Option<Offer> {
    let rows = cause.edits.clone().filter(|rows| !rows.is_empty())?;
    let name = format!("fix: {}", report::cause_noun(&cause.kind));
    Some(Offer::Fix(Edit::Rows { name, advice: Some(report::fix(&cause)), rows }, report::fix_and_saving(&cause)))
}

/// `None` if the query matches nothing, as once its allocations are dropped.
fn row(
    offer: Offer,
    setup: &Setup,
    subject: &Query,
    now: &RunOutcome,
    progress: &Progress,
) -> Result<Option<PopupRow>, EngineError> {
    let (label, change, changed) = match &offer {
        Offer::Fix(edit, _) => (edit.to_string(), ChangeCommand::Edit(edit.clone()), setup.with_edit(edit.clone())),
        &Offer::Edit(action) => {
            let edit = Edit::Matching(action, subject.clone());
            (edit.to_string(), ChangeCommand::Edit(edit.clone()), setup.with_edit(edit))
        }
        &Offer::Setting(setting) => {
            let spec = Spec::parse_setting(setting, setup.tuned_allocator()).map_err(EngineError::Start)?;
            let choices = SetupChoices { placers: vec![Placer::Allocator(spec)], ..setup.choices.clone() };
            (setting.into(), ChangeCommand::WhatIf(vec![setting.into()]), Setup::on(setup.workload.clone(), choices))
        }
    };
    let changed = match changed {
        Err(EngineError::NoMatch(_)) => return Ok(None),
        changed => changed?,
    };
    let workload = &*changed.workload;
    let outcome = outcome(&changed, progress)?;
    progress.advance(1)?;

    let is_idle = !matches!(offer, Offer::Setting(_)) && workload.asks_the_same_as(&setup.workload);
    let line = (!matches!(offer, Offer::Fix(..))).then(|| format!(":what-if {label}"));
    let detail = match offer {
        Offer::Fix(_, how) => how,
        Offer::Edit(action) => {
            let count = workload.edits().last().map_or(0, |edit| edit.allocations);
            let how = if workload.evidence.is_trace() { edits::in_pytorch(action, count) } else { String::new() };
            format!("{} in the run: {}. {how}", count_of(count, "allocation"), edits::meaning(action))
        }
        Offer::Setting(_) => "A setting of the allocator, with no change to the program. T tries them all.".into(),
    };
    let result = match outcome.replay.passes() {
        _ if is_idle => Tone::Dim.row("changes nothing"),
        true if outcome.is_better_than(now) => Tone::Good.row(edits::brief(&outcome, workload)),
        true => Tone::Plain.row(edits::brief(&outcome, workload)),
        false => Tone::Bad.row(edits::brief(&outcome, workload)),
    };
    Ok(Some(PopupRow {
        key: None,
        label,
        result,
        detail,
        command: Some(AppCommand::change(change)),
        earlier: None,
        line,
    }))
}
