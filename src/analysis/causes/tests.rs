//! The jobs are in `tests/real_torch/programs/causes.py`. Real PyTorch ran them on a mock driver: each on a card of 512 MiB,
//! and some on one with room.

use std::sync::Arc;

use super::*;
use crate::analysis::{Explanation, FailedRun, FitCaveat, FitResult, explain, fit};
use crate::base::{MIB, Progress};
use crate::engine::{Setup, SetupChoices};
use crate::fuzz::opened;
use crate::report::{self, Commands};
use crate::workload::Capacity;

/// Each job is named after its cause. Beside it are its holder, its activity and its step.
const JOBS: [(&str, Option<&str>, Activity, Option<u64>); 18] = [
    ("reference_cycle", Some("<garbage Experiment>"), Activity::Training, Some(0)),
    ("kept_traceback", Some("errors"), Activity::Training, Some(0)),
    ("small_view", Some("firsts"), Activity::Evaluation, None),
    ("kept_graph", Some("losses[…].grad_fn"), Activity::Evaluation, Some(4)),
    ("unfrozen_model", Some("net.backbone"), Activity::Training, Some(0)),
    ("state_copy", Some("saved['weights']"), Activity::Training, Some(0)),
    ("gathered_outputs", Some("predictions"), Activity::Evaluation, Some(2)),
    ("stale_variable", Some("features"), Activity::Training, Some(0)),
    ("long_batch", None, Activity::Training, Some(5)),
    ("logits", None, Activity::Training, Some(0)),
    ("attention_scores", None, Activity::Training, Some(0)),
    ("optimizer_temporaries", None, Activity::Training, Some(0)),
    ("gradient_buckets", None, Activity::Training, Some(0)),
    ("unsharded_weights", None, Activity::Training, Some(0)),
    ("kv_cache", Some("net[…].cache"), Activity::Generation, None),
    ("activations", None, Activity::Training, Some(0)),
    ("optimizer_state", Some("optimizer.state"), Activity::Training, Some(0)),
    ("weights", None, Activity::Setup, None),
];

fn recording(name: &str) -> Workload {
    opened(&format!("{}/tests/data/causes/mock-{name}.pickle.gz", env!("CARGO_MANIFEST_DIR")))
}

/// As `torch.cuda.memory._dump_snapshot` would have written it.
fn plain(mut workload: Workload) -> Workload {
    workload.evidence.recording_mut().unwrap().process = Default::default();
    workload
}

fn explained(workload: &Workload) -> Explanation {
    explain(&Setup::as_written(workload.clone()), &Progress::default()).unwrap()
}

fn at_oom(workload: &Workload) -> Causes {
    explained(workload).verdicts.pop().unwrap().causes.unwrap()
}

fn report_of(workload: &Workload) -> Vec<String> {
    let commands = Commands::new("oom.pickle".as_ref(), &Setup::as_written(workload.clone()));
    report::explanation(&explained(workload), workload, &commands).into_iter().map(|paragraph| paragraph.text).collect()
}

#[test]
fn each_oom_has_its_cause_its_holder_and_its_place_in_the_job() {
    for (name, holder, activity, step) in JOBS {
        let causes = at_oom(&recording(name));
        let first = &causes.list[0];
        let found =
            (first.kind.name(), first.holder.as_ref().map(|who| &*who.holder.path), causes.activity, causes.step);
        assert_eq!(found, (name, holder, Some(activity), step));
    }
}

#[test]
fn a_report_opens_with_the_cause_and_has_one_next_step_and_no_setting_for_a_mistake() {
    for (name, ..) in JOBS {
        let workload = recording(name);
        let (lines, cause) = (report_of(&workload), at_oom(&workload).list.remove(0));
        let word = name.rsplit('_').next().unwrap().trim_end_matches('s');
        assert!(lines[0].contains(word) && lines[3].starts_with("Next") && lines.len() <= 28, "{lines:#?}");
        let text = lines.join("\n");
        assert_eq!(text.matches("Next").count(), 1, "{text}");
        assert!(cause.kind.group() != CauseGroup::Mistake || !text.contains("ALLOC_CONF"), "{text}");
        assert!(!text.contains(" short") || text.contains("shorter"), "{text}");
    }
}

#[test]
fn a_report_reads_well() {
    insta::assert_snapshot!(
        ["state_copy", "kept_graph", "logits"].map(|name| report_of(&recording(name)).join("\n")).join("\n\n\n")
    );
}

#[test]
fn the_models_of_earlier_trials_are_no_reason_for_a_lighter_optimizer() {
    let cause = at_oom(&recording("earlier_models")).list.remove(0);
    assert_eq!(
        (cause.kind, cause.holder.unwrap().holder.variable()),
        (CauseKind::StaleVariable(crate::analysis::StaleContent::EarlierModel), "trials")
    );
}

/// The figures are the peak of each job, less that of its run with the fix.
#[test]
fn a_saving_is_near_what_the_fix_gave() {
    for (name, measured) in [
        ("reference_cycle", 384),
        ("kept_graph", 809),
        ("unfrozen_model", 580),
        ("state_copy", 98),
        ("gathered_outputs", 575),
        ("attention_scores", 582),
    ] {
        let cause = explained(&recording(&format!("{name}-roomy"))).peak_causes.list.remove(0);
        let saves = cause.saves.unwrap() / MIB;
        assert!(
            cause.kind.name() == name && saves.abs_diff(measured) <= measured / 8,
            "{name}: {saves} MiB, {cause:?}"
        );
    }
}

#[test]
fn a_healthy_job_is_accused_of_nothing_at_any_moment() {
    for name in ["healthy", "healthy_recurrent", "healthy_replay", "activations-roomy"] {
        let workload = recording(name);
        let (job, table) = (Job::of(&workload), Allocations::of(&workload));
        for row in table.rows.iter().step_by(7) {
            let causes = Causes::at(row.start(), Occasion::Peak, &table, &job, &workload);
            let mistake = causes.list.iter().find(|cause| cause.kind.group() == CauseGroup::Mistake);
            assert!(mistake.is_none(), "{name}, at {}: {mistake:?}", row.start());
        }
        assert!(report_of(&workload).contains(&"What would lower the peak".to_owned()));
    }
}

#[test]
fn a_recurrence_that_fails_before_its_backward_pass_is_no_leak() {
    assert!(report_of(&recording("healthy_recurrent-small"))[0].ends_with("the activations do not fit."));
}

#[test]
fn a_plain_snapshot_claims_only_what_a_trace_shows() {
    let by_trace = [
        "kept_graph",
        "gathered_outputs",
        "long_batch",
        "optimizer_temporaries",
        "gradient_buckets",
        "unsharded_weights",
        "kv_cache",
    ];
    let by_role = ["activations", "optimizer_state", "weights", "fragmentation"];
    for (name, ..) in JOBS {
        let causes = at_oom(&plain(recording(name)));
        assert!(causes.held_by.is_none() && causes.list.iter().all(|cause| cause.holder.is_none()), "{name}");
        let kinds: Vec<&str> = causes.list.iter().map(|cause| cause.kind.name()).collect();
        assert!(kinds.iter().all(|kind| by_trace.contains(kind) || by_role.contains(kind)), "{name}: {kinds:?}");
        assert!(!by_trace.contains(&name) || kinds[0] == name, "{name}: {kinds:?}");
    }
}

#[test]
fn what_is_different_is_said_once_earlier_steps_have_passed() {
    let change = |name: &str| at_oom(&recording(name)).change;
    assert!(matches!(change("long_batch"), Some(PassChange::Larger(ratio)) if (8.0..9.0).contains(&ratio)));
    assert!(matches!(change("kept_graph"), Some(PassChange::MoreLive { is_optimizer_state: false, .. })));
    assert_eq!([change("gathered_outputs"), change("logits")], [Some(PassChange::NewCode), None]);
}

/// From runs at 2 and 4.
fn fitted(job: &str, failed: Option<(u64, &str)>, capacity: u64) -> FitResult {
    let progress = Progress::default();
    let [small, large] = [2, 4].map(|value| Arc::new(recording(&format!("{job}-{value}"))));
    let failed =
        failed.and_then(|(value, name)| FailedRun::of(value, &Setup::as_written(recording(name)), &progress).unwrap());
    let choices = SetupChoices { capacity: Some(Capacity(Some(capacity * MIB))), ..SetupChoices::default() };
    fit([(2, &small), (4, &large)], Vec::from_iter(failed), &choices, &progress).unwrap()
}

/// In reruns, the job finishes at 7 and not at 8.
#[test]
fn fit_takes_a_late_long_batch_into_account() {
    assert!(fitted("long_batch", None, 512).results[0].lasting > Some(16));
    let found = fitted("long_batch", Some((16, "long_batch")), 512);
    assert!((Some(6)..=Some(7)).contains(&found.safe) && found.safe <= found.results[0].largest, "{:?}", found.safe);
    assert!(found.results.iter().all(|result| result.largest < Some(16)));
    assert!(fitted("long_batch", Some((16, "long_batch")), 4096).safe > Some(16));
}

#[test]
fn fit_calls_no_value_safe_from_a_mistake_in_the_same_program() {
    let mut found = fitted("long_batch", Some((16, "kept_graph")), 512);
    // That job trains under a function of another name.
    assert!(found.failed.is_empty() && matches!(found.doubts[..], [FitCaveat::OtherProgram(16)]));
    found = fitted("kept_graph", Some((16, "kept_graph")), 512);
    let text = report::fitting(&found, None, "--batch", &recording("long_batch-4"));
    assert!(found.safe.is_none() && text[0].text.starts_with("The run at 16 failed by a mistake"), "{text:?}");
}

/// The workspace is 64 MiB for each unit of the value, and the job itself takes 8.
#[test]
fn fit_does_not_scale_a_workspace_that_the_job_can_do_without() {
    let found = fitted("benchmarked", None, 512);
    assert!(found.results[0].lasting > Some(40), "{:?}", found.results[0].lasting);
}
