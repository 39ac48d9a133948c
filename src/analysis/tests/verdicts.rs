//! OOMs that are easy to misread. The files are of small programs, run in real PyTorch on a mock driver.

use serde_json::{Value, json};

use super::*;
use crate::base::GIB;
use crate::engine::{infer, reader};
use crate::format::Limits;

fn case(name: &str) -> Workload {
    mock(&format!("case-{name}"))
}

fn text(paragraphs: &[report::Paragraph]) -> String {
    paragraphs.iter().map(|paragraph| &*paragraph.text).collect::<Vec<_>>().join("\n")
}

fn whole_report(workload: &Workload) -> String {
    text(&report::explanation(&explained(workload), workload, &report::Commands::new("f".as_ref(), &setup(workload))))
}

fn diagnosis(workload: &Workload) -> DiagnosisKind {
    explained(workload).verdicts.last().unwrap().diagnosis.kind()
}

fn tuned(workload: &Workload) -> Tuning {
    tune(&setup(workload), &Progress::default()).unwrap()
}

/// 200 MiB is live when a request fails. `more` goes beside the snapshot's own keys.
fn failure(request: u64, device_free: u64, more: Value) -> Workload {
    let size = 200 * MIB;
    let mut snapshot = json!({
        "segments": [{"address": GIB, "total_size": size, "blocks": [{"size": size, "state": "active_allocated"}]}],
        "device_traces": [[
            {"action": "segment_alloc", "addr": GIB, "size": size},
            {"action": "alloc", "addr": GIB, "size": size},
            {"action": "oom", "size": request, "device_free": device_free},
        ]],
    });
    snapshot.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    let progress = Progress::default();
    let read = reader(Limits::default(), &progress).read_bytes(snapshot.to_string().as_bytes());
    infer(read.unwrap().workloads.swap_remove(0), &progress).unwrap()
}

fn noted(total: u64, limit: u64) -> Value {
    json!({"vramscope": {"devices": [{"device": 0, "total": total, "limit": limit}]}})
}

#[test]
fn each_case_has_its_diagnosis_and_the_cure_that_a_rerun_had() {
    for (name, kind, words, cure) in [
        ("late-free", DiagnosisKind::PendingFrees, "may succeed a moment later", Some("expandable_segments:True")),
        ("inside-pool-2.11", DiagnosisKind::PrivatePool, "does not name the request's pool", None),
        ("inside-pool-2.16", DiagnosisKind::PrivatePool, "is free outside the pool", Some("expandable_segments:True")),
        ("either-pool", DiagnosisKind::PrivatePool, "either is possible", None),
        ("fraction", DiagnosisKind::Limit, "at least 400 MiB and under 790 MiB", None),
        ("fraction", DiagnosisKind::Limit, "gets past this request. That holds only if the limit is high enough", None),
        ("no-completions", DiagnosisKind::TooMuchLive, "no `free_completed` events", None),
        ("no-segments", DiagnosisKind::TooMuchLive, "only its end is used", None),
        ("setting-turned-off", DiagnosisKind::Fragmentation, "changes its allocator's settings", None),
    ] {
        let workload = case(name);
        let report = whole_report(&workload);
        assert_eq!(diagnosis(&workload), kind, "{name}");
        assert!(report.contains(words) && !report.contains("contradicts"), "{name}:\n{report}");
        assert_eq!(tuned(&workload).recommended().map(|cure| &*cure.line), cure, "{name}");
    }
}

#[test]
fn the_rules_of_pools_are_inferred_well_enough_to_replay() {
    for name in ["deleted-pool", "no-split", "annotated-2.16"] {
        let workload = case(name);
        let found = explained(&workload);
        let model = found.model.unwrap();
        assert_eq!((model.matched, model.surprises, model.repairs), (model.allocations, 0, 0), "{name}");
        assert!(model.allocations >= 4 && workload.warnings.is_empty(), "{name}");
        let tight = Workload { capacity: Some(found.peak.reserved), ..workload.clone() };
        let replay = &compare(&setup(&tight), &Progress::default()).unwrap().results[0].replay;
        let grown = workload.steps.iter().filter(|step| step.op() == "segment_alloc").count() as u64;
        assert_eq!((replay.peak_reserved, replay.device_allocations), (found.peak.reserved, grown), "{name}");
    }
}

#[test]
fn a_limit_is_blamed_only_on_evidence() {
    let limit_of = |workload: &Workload| (diagnosis(workload), setup(workload).budget.limit);
    assert_eq!(limit_of(&failure(1024, 13 * MIB, Value::Null)), (DiagnosisKind::NoRoomForSegment, None));
    assert_eq!(limit_of(&failure(1024, 40 * MIB, Value::Null)), (DiagnosisKind::Unknown, None));
    assert_eq!(limit_of(&failure(1024, GIB, Value::Null)), (DiagnosisKind::Limit, Some(200 * MIB)));
    assert_eq!(limit_of(&failure(1024, GIB, noted(1300 * MIB, 1300 * MIB))), (DiagnosisKind::Unknown, None));
    assert_eq!(
        limit_of(&failure(1024, 13 * MIB, noted(213 * MIB, 201 * MIB))),
        (DiagnosisKind::Limit, Some(201 * MIB))
    );
}

#[test]
fn a_refusal_with_a_little_free_is_replayed_and_shrunk() {
    let workload = failure(1024, 13 * MIB, Value::Null);
    let found = compare(&setup(&workload), &Progress::default()).unwrap();
    assert_eq!((found.results[0].replay.oom_at_step, found.replay_mismatch), (Some(2), None));
    let shrunk = shrink(&setup(&workload), &Progress::default()).unwrap();
    assert!(shrunk.is_reproduced_by(&shrunk.scenario));
}

#[test]
fn nothing_is_recommended_for_a_failure_that_no_replay_has() {
    let conclusion = tuned(&failure(1024, 40 * MIB, Value::Null)).conclusion;
    assert!(matches!(conclusion, Conclusion::CannotTell(ReplayMismatch::DoesNotFail)));
}

#[test]
fn a_request_is_measured_against_the_card() {
    assert_eq!(diagnosis(&failure(GIB, 100 * MIB, noted(16 * GIB, 16 * GIB))), DiagnosisKind::HeldElsewhere);
    assert_eq!(diagnosis(&failure(150 * MIB, 100 * MIB, noted(320 * MIB, 320 * MIB))), DiagnosisKind::TooMuchLive);
    let huge = failure(20 * GIB, 100 * MIB, noted(16 * GIB, 16 * GIB));
    assert_eq!(diagnosis(&huge), DiagnosisKind::RequestTooLarge);
    assert!(whole_report(&huge).contains("5,368,709,120 elements") && !whole_report(&huge).contains("must hold"));
}

#[test]
fn what_a_newer_pytorch_writes_is_a_note() {
    let settings = json!({"allocator_settings": {"PYTORCH_CUDA_ALLOC_CONF": "next_year:1,max_split_size_mb:512"}});
    let workload = failure(GIB / 4, 100 * MIB, settings);
    let report = whole_report(&workload);
    assert!(report.contains("`next_year:1`") && !report.contains("contradicts"), "{report}");
    assert_eq!(setup(&workload).specs().unwrap()[0].options, "max_split_size_mb:512");
}

#[test]
fn a_shortfall_of_padding_alone_does_not_rule_out_a_setting() {
    let lines = "alloc a 130MiB\nalloc b 130MiB\nalloc c 130MiB";
    let workload = Workload { capacity: Some(400 * MIB), ..typed("torch,roundup_power2_divisions:2", lines) };
    let report = whole_report(&workload);
    assert!(report.contains("inside live blocks") && report.contains("avoids running out"), "{report}");
    assert!(!report.contains("however the blocks are packed"));
}

#[test]
fn a_setting_that_does_harm_or_nothing_is_named() {
    let lines = "repeat 9 alloc a 91MiB; alloc b 45MiB; alloc k{i} 2MiB; free a; free b";
    let harmful = typed("torch,expandable_segments:True,max_split_size_mb:128", lines);
    assert!(lead(&harmful).contains("A replay without it reserves 160 MiB"), "{}", lead(&harmful));
    assert_eq!(tuned(&harmful).recommended().map(|cure| cure.spec.has_key("max_split_size_mb")), Some(false));
    assert!(lead(&typed("torch,garbage_collection_threshold:0.6", lines)).contains("does nothing unless"));
}

#[test]
fn pending_bytes_and_each_pools_memory_are_shown_apart() {
    let lines = "alloc a 64MiB frame=a.py:1\nrecord_stream a 1\nfree a\nalloc b 2MiB pool=1 frame=b.py:1";
    let report = whole_report(&typed("torch", lines));
    for words in
        ["Live at the peak, step 4: 2 MiB", "(record_stream): 64 MiB", "pool 1 has 2 MiB live of 20 MiB reserved"]
    {
        assert!(report.contains(words), "no `{words}` in:\n{report}");
    }
}

#[test]
fn no_setting_gets_past_by_dropping_the_limit() {
    let workload = Workload {
        capacity: Some(1000 * MIB),
        ..typed(
            "torch,per_process_memory_fraction:0.1",
            "alloc a 90MiB\nfree a\nalloc b 2MiB\nalloc c 89MiB\nalloc d 40MiB",
        )
    };
    assert!(matches!(tuned(&workload).conclusion, Conclusion::NoneGetsPast { .. }));
}

#[test]
fn a_save_keeps_the_oom_or_says_what_it_lost() {
    let loss = |workload: &Workload| {
        let setup = setup(workload);
        lost_in_saving(&setup, &setup.to_scenario(), &Progress::default()).unwrap()
    };
    for workload in
        [opened("mock-oom"), case("fraction"), case("inside-pool-2.16"), failure(1024, 13 * MIB, Value::Null)]
    {
        assert_eq!(loss(&workload), None, "{}", workload.title);
    }
    assert_eq!(loss(&case("caught-twice")), Some(SaveLoss::EarlierOoms(1)));
    assert_eq!(loss(&failure(1024, 40 * MIB, Value::Null)), Some(SaveLoss::Oom));
}
