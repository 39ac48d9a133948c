//! TensorFlow's dumps, in logs as they come: from several ranks and GPUs at once, and wrapped in JSON.

mod common;

use common::Desk;
use serde_json::json;

/// One region of two chunks, the second free and too small for the request.
fn dump(allocator: &str, address: u64, used: u64) -> Vec<String> {
    let lines = [
        format!("Allocator ({allocator}) ran out of memory trying to allocate 1.0KiB (rounded to {})", used / 2),
        format!("BFCAllocator dump for {allocator}"),
        format!("Next region of size {}", used + 256),
        format!("InUse at {address:x} of size {used} next 1"),
        format!("Free  at {:x} of size 256 next 2", address + used),
        "     Summary of in-use Chunks by size: ".into(),
        format!("Total bytes in pool: 0 memory_limit_: {} available bytes: 0", used + 256),
    ];
    lines.map(|line| format!("2025-01-05 09:48:28.754214: I tsl/framework/bfc_allocator.cc:501] {line}")).into()
}

fn interleaved(dumps: [Vec<String>; 2], mark: impl Fn(usize, &str) -> String) -> String {
    (0..dumps[0].len()).flat_map(|line| [0, 1].map(|rank| mark(rank, &dumps[rank][line]) + "\n")).collect()
}

/// For each dump: whose it is, its request, its reserved bytes, and how many warnings it has.
fn found(text: &str) -> Vec<String> {
    let desk = Desk::new();
    desk.write("job.log", text);
    let report = desk.run("explain job.log --format json").json();
    let describe = |device: &serde_json::Value| {
        let oom = &device["ooms"][0];
        let warnings = device["warnings"].as_array().unwrap().len();
        format!("{} {} {} {warnings}", device["owner"].as_str().unwrap(), oom["request"], oom["reserved"])
    };
    report["devices"].as_array().unwrap().iter().map(describe).collect()
}

fn two_ranks() -> [Vec<String>; 2] {
    [dump("GPU_0_bfc", 0x7000, 2048), dump("GPU_0_bfc", 0x7000, 4096)]
}

#[test]
fn ranks_are_kept_apart_by_any_launchers_mark() {
    for mark in ["#: ", "[rank#]:", "[1,#]<stderr>:", "[default#]:", "2025-01-05T09:48:28.1Z \x1b[36m[#]\x1b[0m "] {
        let log = interleaved(two_ranks(), |rank, line| mark.replace('#', &rank.to_string()) + line);
        assert_eq!(found(&log), ["rank 0, GPU 0 1024 2304 0", "rank 1, GPU 0 2048 4352 0"], "{mark}");
    }
    let log = interleaved(two_ranks(), |rank, line| format!("(pid=7{rank}) {line} in 5 steps"));
    assert_eq!(found(&log), ["GPU 0 of `(pid=70)` 1024 2304 0", "GPU 0 of `(pid=71)` 2048 4352 0"]);
}

#[test]
fn each_rank_can_be_opened() {
    let desk = Desk::new();
    desk.write("job.log", interleaved(two_ranks(), |rank, line| format!("{rank}: {line}")));
    assert!(desk.run("explain job.log").succeeded().out.contains("Rank 0, GPU 0 (--dump 1): Out of memory"));
    assert!(desk.run("screenshot job.log --dump 1").succeeded().out.contains("rank 0, GPU 0 (of 2)"));
    assert!(desk.run("screenshot job.log --dump 1 --keys ':dump 2'").succeeded().out.contains("rank 1, GPU 0"));
    desk.run("explain job.log --dump 3").refused("from 1 to 2");
}

#[test]
fn gpus_are_kept_apart_by_their_thread_or_else_with_a_warning() {
    let gpus = || [dump("GPU_0_bfc", 0x7000, 2048), dump("GPU_1_bfc", 0x9000, 4096)];
    let with_thread = |gpu: usize, line: &str| format!("I0000 00:00:1736070508.754214  3{gpu} {}", &line[30..]);
    assert_eq!(found(&interleaved(gpus(), with_thread)), ["GPU 0 1024 2304 0", "GPU 1 2048 4352 0"]);
    assert_eq!(found(&gpus().concat().join("\n")), ["GPU 0 1024 2304 0", "GPU 1 2048 4352 0"]);
    assert_eq!(found(&interleaved(gpus(), |_, line| line.into())), ["GPU 0 1024 2304 1", "GPU 1 2048 4352 1"]);
}

#[test]
fn what_surrounds_one_dump_changes_nothing() {
    let lines = dump("GPU_0_bfc", 0x7000, 2048);
    let ended: Vec<String> = lines.iter().map(|line| format!("{line}\n")).collect();
    let numbered = lines.iter().enumerate().map(|(number, line)| format!("{number}.5s {number} {line}\n"));
    for log in [
        ended.iter().map(|line| json!({"log": line, "stream": "stderr"}).to_string() + "\n").collect(),
        lines.iter().map(|line| json!({"message": line}).to_string() + "\n").collect(),
        format!("{:#}", json!({"cells": [{"source": ["fit()"], "outputs": [{"text": ended}]}]})),
        format!("batch, size, start, 0\n{}", ended.concat()),
        numbered.collect::<String>(),
    ] {
        assert_eq!(found(&log), ["GPU 0 1024 2304 0"], "{log}");
    }
}

#[test]
fn host_memory_is_called_so() {
    let log = [dump("gpu_host_bfc", 0x7000, 4096), dump("GPU_0_bfc", 0x9000, 2048)].concat().join("\n");
    assert_eq!(found(&log), ["host memory (gpu_host_bfc) 2048 4352 0", "GPU 0 1024 2304 0"]);
}

#[test]
fn a_request_that_the_limit_had_room_for_is_not_blamed_on_what_is_live() {
    let desk = Desk::new();
    desk.write("job.log", dump("GPU_0_bfc", 0x7000, 2048).join("\n").replace("limit_: 2304", "limit_: 1000000"));
    assert_eq!(desk.run("explain job.log --format json").json()["devices"][0]["ooms"][0]["diagnosis"], "unknown");
}

#[test]
fn the_ops_of_a_dump_are_kept() {
    let desk = Desk::new();
    let log = dump("GPU_0_bfc", 0x7000, 2048).join("\n");
    let log = log.replace("1024)", "1024)requested by op model/dense/MatMul");
    desk.write("job.log", log.replace("2048 next", "2048 by op model/embed/Gather action_count 4 step 1 next"));
    assert_eq!(desk.run("explain job.log --format json").json()["devices"][0]["ooms"][0]["op"], "model/dense/MatMul");
    let report = desk.run("explain job.log").succeeded().out;
    assert!(report.contains("2 KiB  100%  model/embed/Gather"), "{report}");
}

#[test]
fn the_limit_is_read_wherever_it_stands() {
    let desk = Desk::new();
    let marked: Vec<String> =
        dump("GPU_0_bfc", 0x7000, 2048).iter().map(|line| format!("I0000 00:00:17.5  31 {}\n", &line[30..])).collect();
    let (whole, without_summary) = (marked[..6].concat(), marked[..5].concat());
    for log in [
        format!("{whole}Limit:   2304\n"),
        format!("{without_summary}Limit:   2304\n"),
        format!("{whole}I0000 00:00:17.5  31 bfc_allocator.cc:9] Stats: Limit: 2.25KiB InUse: 2.0KiB\n"),
        format!("{whole}Limit:   2304\n{whole}"),
    ] {
        desk.write("job.log", &log);
        assert_eq!(desk.run("explain job.log --format json").json()["devices"][0]["ooms"][0]["limit"], 2304, "{log}");
    }
}

#[test]
fn an_old_release_gives_its_limit_among_the_statistics() {
    let desk = Desk::new();
    let mut lines = dump("GPU_0_bfc", 0x7000, 2048);
    lines.pop();
    for (limit, diagnosis) in [(2304, "too_much_live"), (1_000_000, "unknown")] {
        desk.write("job.log", format!("{}\nLimit:      {limit}\nInUse:      2048\n", lines.join("\n")));
        assert_eq!(desk.run("explain job.log --format json").json()["devices"][0]["ooms"][0]["diagnosis"], diagnosis);
    }
}

#[test]
fn a_message_that_repeats_a_dump_is_the_same_oom_and_lends_it_its_traceback() {
    let desk = Desk::new();
    let error = |shape: &str| {
        format!(
            "\nTraceback (most recent call last):\n  File \"fit.py\", line 31, in main\n    model.fit(x)\n\
             ResourceExhaustedError: OOM when allocating tensor with shape[{shape}] and type float on /job:localhost/\
             replica:0/task:0/device:GPU:0 by allocator GPU_0_bfc\n"
        )
    };
    let ooms = |shape: &str| {
        desk.write("job.log", dump("GPU_0_bfc", 0x7000, 2048).join("\n") + &error(shape));
        let report = desk.run("explain job.log --format json").json();
        let devices = report["devices"].as_array().unwrap().iter();
        devices.flat_map(|device| device["ooms"].as_array().unwrap().clone()).collect::<Vec<_>>()
    };
    let same = ooms("16,16");
    assert_eq!((same.len(), same[0]["frame"].as_str()), (1, Some("fit.py:31")));
    assert_eq!(ooms("1024,1024").len(), 2);
}
