//! Files that earlier releases saved, frozen in `formats/`. Each must open whole in every later release.

mod common;

use common::{Desk, in_project};
use serde_json::json;

#[test]
fn a_scenario_of_version_1_opens_and_saves_whole() {
    for file in ["tests/formats/version-1.ron", "tests/formats/version-1-streams.ron"] {
        let desk = Desk::new();
        std::fs::copy(in_project(file), desk.path("frozen.ron")).unwrap();
        let original = desk.run("run frozen.ron --verify").succeeded().out;
        assert!(original.ends_with("passed, 0 failed.\n") && !original.contains("\n0 checks"), "{original}");
        desk.run("screenshot frozen.ron --keys ':save again.ron'").succeeded();
        assert_eq!(desk.run("run again.ron --verify").succeeded().out, original);
    }
}

/// Real PyTorch wrote the file on a mock driver. It ran out of memory in the backward pass, under a limit of half the card.
#[test]
fn the_first_key_that_record_wrote_is_read_whole() {
    let desk = Desk::new();
    std::fs::copy(in_project("tests/formats/mock-record-1.pickle.gz"), desk.path("frozen")).unwrap();
    let device = &desk.run("explain frozen --format json").json()["devices"][0];
    let noted = json!({"torch": "2.11.0+cu130", "card": "Mock GPU", "total": 900 << 20, "limit": 450 << 20, "rank": 0});
    for (key, value) in noted.as_object().unwrap() {
        assert_eq!(&device["job"][key], value);
    }
    // The event has no stack, so this line can come only from the key.
    assert_eq!((&device["ooms"][0]["frame"], &device["events"]), (&json!("job.py:5"), &json!(24)));
}

/// From the same mock driver: two iterations of a model with two layers, and Adam.
#[test]
fn the_census_that_record_wrote_is_read_whole() {
    let desk = Desk::new();
    std::fs::copy(in_project("tests/formats/mock-record-census.pickle.gz"), desk.path("frozen")).unwrap();
    let device = &desk.run("explain frozen --format json").json()["devices"][0];
    let names: Vec<_> =
        device["peak"]["named_tensors"].as_array().unwrap().iter().map(|tensor| &tensor["name"]).collect();
    assert_eq!(names, ["0.weight", "0.weight.exp_avg", "0.weight.exp_avg_sq"]);
    assert_eq!(device["peak"]["live_by_role"]["weights"], 4 * (1024 * 1025 + 8 * 1025));
    assert_eq!(device["job"]["outside"], 0);
}

/// From the same mock driver: a job that keeps each output, until it runs out of memory on a card of 3 GiB.
#[test]
fn a_live_file_of_version_1_is_read_whole() {
    let desk = Desk::new();
    std::fs::copy(in_project("tests/formats/mock-live-1.live.gz"), desk.path("frozen")).unwrap();
    let device = &desk.run("explain frozen --format json").json()["devices"][0];
    assert_eq!((&device["events"], &device["iterations"]), (&json!(2400), &json!(34)));
    assert_eq!(
        (&device["ooms"][0]["request"], &device["growth"][0]["frame"]),
        (&json!(128 << 20), &json!("leak.py:6"))
    );
    assert_eq!((&device["job"]["total"], &device["live_file"]["ended"]), (&json!(3_u64 << 30), &json!(true)));
    assert_eq!(device["model"]["matched"], device["model"]["allocations"].as_u64().unwrap());
    assert_eq!(device["peak"]["live_by_role"]["weights"], 2 * 4 * 4096 * 4097);
}

/// From the same mock driver: three iterations, a burst that makes a gap, three more, and an OOM in the backward pass.
#[test]
fn a_live_file_of_version_2_is_read_whole() {
    let desk = Desk::new();
    std::fs::copy(in_project("tests/formats/mock-live-2.live.gz"), desk.path("frozen")).unwrap();
    let device = &desk.run("explain frozen --format json").json()["devices"][0];
    assert_eq!([&device["events"], &device["iterations"], &device["live_file"]["gaps"]], [10_295, 7, 1]);
    let oom = &device["ooms"][0];
    assert_eq!([&oom["frame"], &oom["phase"], &oom["named_tensors"][0]["name"]], ["job.py:7", "backward", "0.weight"]);
    assert_eq!(oom["live_by_pool"][1], json!({"pool": 1, "bytes": 12 << 20}));
    assert_eq!(device["model"]["matched"], device["model"]["allocations"].as_u64().unwrap());
}

/// Likewise, with parts of 20 kB: a job that leaks, and whose sixth batch is its peak.
#[test]
fn a_thinned_live_file_keeps_its_peak_and_its_leak() {
    let desk = Desk::new();
    std::fs::copy(in_project("tests/formats/mock-live-2-thinned.live.gz"), desk.path("frozen")).unwrap();
    let device = &desk.run("explain frozen --format json").json()["devices"][0];
    assert_eq!([&device["live_file"]["gaps"], &device["live_file"]["thinned_events"]], [0, 224]);
    // The snapshot of the same run, which has every event, gives these too.
    assert_eq!(
        (&device["peak"]["requested"], &device["growth"][0]["frame"]),
        (&json!(3_437_256_712_u64), &json!("job.py:8"))
    );
    let roles = &device["peak"]["live_by_role"];
    // cuBLAS's workspace has the stack of a temporary, and is none.
    assert_eq!([&roles["weights"], &roles["temporaries"]].map(|bytes| bytes.as_u64().unwrap() >> 20), [16, 0]);
}

/// A dry run of a small convolutional net on the stand-in, for a T4 with 100 MiB to give.
#[test]
fn the_note_of_a_dry_run_is_read_whole() {
    let desk = Desk::new();
    std::fs::copy(in_project("tests/formats/dry-run-1.pickle.gz"), desk.path("frozen")).unwrap();
    let note = &desk.run("explain frozen --format json").json()["devices"][0]["job"]["dry_run"];
    assert_eq!([&note["card"], &note["grade"], &note["doubts"][1]["kind"]], ["t4", "approximate", "cudnn"]);
    assert_eq!(
        (&note["capacity"], &note["fits"], &note["doubts"][1]["frame"]),
        (&json!(100 << 20), &json!(false), &json!("<stdin>:14"))
    );
}

/// From the mock driver: a job that keeps a copy of its weights, and runs out of memory in its first step.
#[test]
fn the_searches_that_record_wrote_are_read_whole() {
    let desk = Desk::new();
    std::fs::copy(in_project("tests/formats/mock-record-searches.pickle.gz"), desk.path("frozen")).unwrap();
    let oom = &desk.run("explain frozen --format json").json()["devices"][0]["ooms"][0];
    assert_eq!(
        [&oom["causes"][0]["kind"], &oom["causes"][0]["holder"], &oom["activity"]],
        ["state_copy", "saved['weights']", "training"]
    );
    assert_eq!(oom["held_by"][0], json!({"path": "optimizer.state", "function": "train", "bytes": 128 << 20}));
    assert_eq!(
        (&oom["named_tensors"][0]["shape"], &oom["named_tensors"][0]["dtype"]),
        (&json!([2048, 2048]), &json!("float32"))
    );
    assert_eq!(oom["step"], 0);
}

/// From a Jupyter kernel on the same mock driver: a cell that ran out of memory, and then one that its traceback crowds out.
#[test]
fn the_cells_of_a_notebook_are_read_whole() {
    let desk = Desk::new();
    std::fs::copy(in_project("tests/formats/mock-notebook.pickle.gz"), desk.path("frozen")).unwrap();
    let ooms = &desk.explained("frozen")["devices"][0]["ooms"];
    assert_eq!((&ooms[0]["frame"], &ooms[1]["causes"][0]["kind"]), (&json!("In[2]:8"), &json!("kept_traceback")));
    assert!(ooms[1]["causes"][0]["fix"].as_str().unwrap().contains("InteractiveTB.tb"));
    let brief = desk.run("explain frozen --brief").out;
    assert!(brief.contains("run the cell again") && brief.contains("Held by") && brief.lines().count() < 12, "{brief}");
}
