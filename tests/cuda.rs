//! The CUDA device, against the driver in `fake/libcuda.c`.
#![cfg(target_os = "linux")]

mod common;

use std::process::Command;
use std::sync::LazyLock;

use common::pty::Terminal;
use common::{Desk, in_project};
use serde_json::Value;

static LIBRARY_FOLDER: LazyLock<String> = LazyLock::new(|| {
    let folder = format!("{}/fake-cuda", env!("CARGO_TARGET_TMPDIR"));
    std::fs::create_dir_all(&folder).unwrap();
    // Test processes may build it at the same time, so each moves a finished file into place.
    let built = format!("{folder}/{}.so", std::process::id());
    let flags = ["-shared", "-fPIC", "-O1", "-ffp-contract=off", "-w", "-o", &built];
    assert!(Command::new("cc").args(flags).arg(in_project("tests/fake/libcuda.c")).status().unwrap().success());
    std::fs::rename(built, format!("{folder}/libcuda.so")).unwrap();
    folder
});

fn desk_with_card() -> Desk {
    let desk = Desk::new().with("LD_LIBRARY_PATH", &LIBRARY_FOLDER).with("FAKE_CUDA_LOG", "calls.log");
    desk.write("calls.log", "");
    desk
}

/// The calls that start with a word. Nothing may have leaked or been misused.
fn calls(desk: &Desk, word: &str) -> Vec<String> {
    let log = desk.read("calls.log");
    assert!(!log.contains("FAULT"), "{log}");
    log.lines().filter(|line| line.starts_with(word)).map(String::from).collect()
}

#[test]
fn the_fake_driver_catches_leaks_and_double_frees() {
    let desk = desk_with_card();
    desk.write("bad.c", "int cuMemAlloc_v2(char **, unsigned long), cuMemFree_v2(char *);
        int main(void) { char *a, *b; cuMemAlloc_v2(&a, 8); cuMemAlloc_v2(&b, 8); cuMemFree_v2(a); cuMemFree_v2(a); return 0; }");
    let built = Command::new("cc")
        .args(["bad.c", "-o", "bad", "-L", &LIBRARY_FOLDER, "-lcuda"])
        .current_dir(&desk.folder)
        .status();
    assert!(built.unwrap().success());
    Command::new(desk.path("bad")).current_dir(&desk.folder).envs(desk.environment.clone()).status().unwrap();
    let log = desk.read("calls.log");
    assert!(log.contains("FAULT in cuMemFree") && log.contains("FAULT: a leak"), "{log}");
}

#[test]
fn doctor_passes_on_a_sound_card() {
    let desk = desk_with_card();
    let report = desk.run("doctor").succeeded().out;
    assert!(report.contains("Fake GPU") && report.contains("expandable") && report.contains("free memory"), "{report}");
    assert!(calls(&desk, "launch").contains(&"launch vs_matmul 2x256".into()));
    assert_eq!(calls(&desk, "module").len(), 1);
    let [maps, unmaps] = ["map", "unmap"].map(|word| calls(&desk, word).len());
    assert!(maps > 0 && maps == unmaps, "{maps} maps, {unmaps} unmaps");
}

#[test]
fn doctor_finds_what_is_broken() {
    for (key, value, finding) in [
        ("FAKE_CUDA_BROKEN", "kernels", "bytes differ"),
        ("FAKE_CUDA_BROKEN", "free", "did not come back"),
        ("FAKE_CUDA_FAIL", "cuInit:1", "shows no GPU"),
        ("FAKE_CUDA_FAIL", "cuMemCreate:2", "cuMemCreate failed"),
    ] {
        let desk = desk_with_card().with(key, value);
        let output = desk.run("doctor");
        assert_eq!(output.status, Some(3));
        assert!(output.out.contains(finding), "{}", output.out);
        calls(&desk, "");
    }
}

#[test]
fn lessons_give_the_same_results_on_both_devices() {
    let mut timed = 0;
    for lesson in [
        "rebase",
        "overrun",
        "use-after-free",
        "commit",
        "all-five",
        "expandable-segments",
        "pending-frees",
        "data-race",
        "graphs",
        "paging",
    ] {
        let desk = desk_with_card();
        let [mut cuda, sim] =
            ["cuda", "sim"].map(|device| desk.run(&format!("run {lesson} --device {device} --format json")).json());
        for task in
            cuda.as_array_mut().unwrap().iter_mut().filter_map(|step| step.get_mut("profile")?.as_array_mut()).flatten()
        {
            timed += usize::from(std::mem::replace(&mut task["milliseconds"], Value::Null) == 0.25);
        }
        assert_eq!(cuda, sim);
        assert!(!calls(&desk, "alloc").is_empty());
    }
    assert!(timed > 10);
}

#[test]
fn events_and_graphs_are_the_drivers_own_and_a_declared_kernel_never_runs() {
    let desk = desk_with_card();
    desk.run("run data-race --device cuda").succeeded();
    assert_eq!((calls(&desk, "wait"), calls(&desk, "launch")), (vec!["wait for another stream".into()], vec![]));

    let desk = desk_with_card();
    let steps = desk.run("run graphs --device cuda --format json").json();
    assert_eq!(steps.as_array().unwrap().last().unwrap()["values"][0], 9.0);
    assert_eq!([calls(&desk, "launch").len(), calls(&desk, "capture").len(), calls(&desk, "replay").len()], [1, 2, 2]);
}

#[test]
fn a_capture_that_fails_on_the_card_leaks_nothing() {
    for call in ["cuLaunchKernel:3", "cuGraphInstantiate:1"] {
        let desk = desk_with_card().with("FAKE_CUDA_FAIL", call);
        let output = desk.run("run graphs --device cuda");
        assert!(output.status == Some(1) && output.err.contains("step 12"), "{}", output.err);
        assert_eq!(calls(&desk, "replay"), [""; 0]);
    }
}

#[test]
fn each_segment_is_one_allocation_of_the_driver() {
    let desk = desk_with_card();
    desk.run("run why-cache").succeeded();
    assert_eq!(calls(&desk, ""), ["module", "alloc 8388608", "free 8388608", "alloc 8388608", "free 8388608"]);
}

#[test]
fn the_log_times_each_call_of_the_driver() {
    let desk = desk_with_card();
    desk.run("run why-cache --log run.log --log-level trace").succeeded();
    let log = desk.read("run.log");
    let timed = log.lines().filter(|line| line.contains("driver{call=\"cuMemAlloc\"}") && line.contains("time.busy"));
    assert_eq!([timed.count(), calls(&desk, "alloc").len()], [2, 2]);
}

#[test]
fn auto_leaves_a_card_alone_that_the_run_could_crowd() {
    let desk = desk_with_card();
    assert!(desk.run("run pinned-segment").succeeded().err.contains("over half"));
    for command in ["explain rebase", "compare rebase", "screenshot rebase --at 9", "run mock-oom"] {
        desk.run(command).succeeded();
    }
    assert_eq!(calls(&desk, ""), ["module"]);
}

#[test]
fn a_refusal_by_the_driver_is_an_error_and_not_an_oom() {
    let desk = desk_with_card().with("FAKE_CUDA_FAIL", "cuMemAlloc:2");
    let output = desk.run("run rebase --device cuda");
    assert_eq!(output.status, Some(1));
    assert!(
        output.err.contains("step 6") && output.err.contains("CUDA_ERROR_OUT_OF_MEMORY") && !output.out.contains("oom"),
        "{}",
        output.err
    );
    calls(&desk, "");
}

#[test]
fn a_result_code_of_a_newer_driver_is_an_ordinary_error() {
    let desk = desk_with_card().with("FAKE_CUDA_BROKEN", "new");
    let output = desk.run("run rebase --device cuda");
    assert_eq!(output.status, Some(1));
    assert!(output.err.contains("cuLaunchKernel failed with CUDA_ERROR_CONTAINED (226)"), "{}", output.err);
    calls(&desk, "");
}

#[test]
fn a_card_that_cannot_do_the_run_is_passed_over_before_the_first_step() {
    for (fault, lesson, advice) in [
        ("old", "rebase", "driver 450 or later"),
        ("pages", "expandable-segments", "no virtual memory support"),
        ("stub", "rebase", "`stubs` folder"),
    ] {
        let desk = desk_with_card().with("FAKE_CUDA_BROKEN", fault);
        let simulated = desk.run(&format!("run {lesson} --device sim")).succeeded();
        let auto = desk.run(&format!("run {lesson}")).succeeded();
        assert_eq!(auto.out, simulated.out);
        assert!(auto.err.contains(advice), "{}", auto.err);

        let forced = desk.run(&format!("run {lesson} --device cuda"));
        assert_eq!((forced.status, forced.out.as_str()), (Some(1), ""));
        assert!(forced.err.contains(advice), "{}", forced.err);
        assert_eq!(calls(&desk, "alloc"), [""; 0]);
    }
}

#[test]
fn a_card_with_no_virtual_memory_still_runs_whole_segments() {
    let desk = desk_with_card().with("FAKE_CUDA_BROKEN", "pages");
    assert_eq!(desk.run("run rebase").succeeded().err, "");
    assert!(!calls(&desk, "launch").is_empty());
}

#[test]
fn stepping_back_and_forking_never_run_a_kernel_twice() {
    let desk = desk_with_card();
    let mut terminal = Terminal::open(&desk, "rebase --device cuda");
    terminal
        .wait_for("Fake GPU")
        .send(":8\r")
        .wait_for("From the GPU: 0 0 43 50")
        .send("g")
        .wait_for("step 0/")
        .send("G")
        .wait_for("0.250 ms");
    terminal.send(":7\r:read y\r").wait_for("step 8/8").wait_for("From the GPU: 0 0 43 50");
    assert_eq!(terminal.send("qy").ends(), 0);
    assert_eq!(calls(&desk, "launch").len(), 7);
}

#[test]
fn after_a_driver_error_the_steps_can_still_be_saved() {
    let desk = desk_with_card().with("FAKE_CUDA_FAIL", "cuLaunchKernel:1");
    let mut terminal = Terminal::open(&desk, "rebase --device cuda");
    terminal
        .wait_for("Fake GPU")
        .send("G")
        .wait_for("CUDA_ERROR_LAUNCH_FAILED")
        .send(":save kept.ron\r")
        .wait_for("Saved 15 steps");
    assert_eq!(terminal.send("q").ends(), 0);
    calls(&desk, "");
}
