//! Captures and replays.

use super::*;

const GRAPH: &str =
    "alloc x 8 | write x 1 1 | capture g alloc t 8; launch copy x -> t; alloc y 8; launch copy t -> y; free t";

#[test]
fn only_a_replay_runs_the_launches() {
    assert_eq!(values("torch", &format!("{GRAPH} | read y")), [Some(0.0); 2]);
    assert_eq!(
        values("torch", &format!("{GRAPH} | replay g | write x 2 3 | replay g | read y")),
        [Some(2.0), Some(3.0)]
    );
}

#[test]
fn a_replay_meets_whatever_its_addresses_hold_now() {
    for (allocator, then, hazards) in [
        ("torch", "empty_cache | alloc other 8", ""),
        ("textbook", "alloc other 8", "use_after_free t other"),
        ("torch", "free x", "use_after_free x"),
        ("torch", "free x | alloc x 8", "use_after_free x x"),
        ("torch", "resize x 16", "use_after_free x"),
        ("torch", "free x | empty_cache", "out_of_segment"),
        ("torch", "launch fill -> x stream=1", "data_race x"),
    ] {
        assert_eq!(outcome(allocator, &format!("{GRAPH} | {then} | replay g")), hazards, "{then}");
    }
}

#[test]
fn a_graph_follows_neither_a_commit_nor_scratch_that_has_moved() {
    let planned = "alloc x 8 | commit | capture g launch fill -> x";
    assert_eq!(outcome("tflite-arena", &format!("{planned} | commit | replay g")), "");
    assert_eq!(outcome("tflite-arena", &format!("{planned} | alloc more 1KiB | commit | replay g")), "out_of_segment");
    let load = |name, size| {
        format!("load_op {name} scratch={size} tasks=[Task(kernel:Fill(n:1,value:1.0),args:[Scratch(0)])]")
    };
    let steps = format!("{} | capture g launch small | {} | replay g", load("small", 16), load("large", 64));
    assert_eq!(outcome("torch", &steps), "out_of_segment");
}

#[test]
fn a_replay_writes_over_another_graphs_output_in_a_shared_pool() {
    let steps = |pool: &str, order: &str| {
        let first = format!("capture a {pool} alloc t 8; launch fill -> t; free t");
        format!(
            "alloc y 8 | {first} | capture b {pool} alloc out 8; launch fill -> out | {order} | launch copy out -> y"
        )
    };
    assert_eq!(outcome("torch", &steps("pool=1", "replay a | replay b")), "");
    assert_eq!(outcome("torch", &steps("pool=1", "replay b | replay a")), "uninitialized_read out");
    assert_eq!(outcome("torch", &steps("", "replay b | replay a")), "");
}

#[test]
fn a_run_that_is_cut_off_inside_a_capture_is_saved_and_goes_on() {
    let mut workload = typed("torch", &GRAPH.replace(" | ", "\n"));
    workload.truncate(workload.captures()[0].1.start + 2);
    let progress = Progress::default();
    let reader = reader(crate::format::Limits::default(), &progress);
    let saved =
        reader.read_bytes(crate::format::scenario::write(&workload).as_bytes()).unwrap().workloads.swap_remove(0);
    crate::format::scenario::append_line(&mut workload, "replay g", &reader).unwrap();
    assert_eq!(saved.steps, workload.steps[..workload.steps.len() - 1]);
    assert_eq!(run(workload).lanes[0].end.effect.as_ref().unwrap().tasks.len(), 1);
}
