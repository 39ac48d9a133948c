//! The command line, the files that must keep opening, and the docs.

mod common;

use std::process::Stdio;

use common::{Desk, in_project};

#[test]
fn every_lesson_is_compiled_in_and_proves_itself() {
    for file in in_project("scenarios").read_dir().unwrap().flatten() {
        let report =
            Desk::new().run(&format!("run {} --verify", file.path().file_stem().unwrap().display())).succeeded().out;
        assert!(report.ends_with("passed, 0 failed.\n") && !report.contains("\n0 checks"), "{report}");
    }
}

#[test]
fn exit_statuses() {
    let desk = Desk::new();
    desk.write("wrong.ron", r#"(steps: [Alloc(name: "a", size: 1), Expect(offset: 8)])"#);
    for (command, status, words) in [
        ("run wrong.ron", 3, "offset is 0, not 8"),
        ("run absent.ron", 1, "absent.ron: there is no such file"),
        ("run merge", 1, "the built-in `merges`"),
        ("run merges --device cuda", 1, "--device sim"),
        ("run merges --allocator torch,max_split_size:1", 2, "max_split_size_mb"),
        ("explain mock-oom --gpu 4", 1, "it has 0"),
        ("shrink why-cache -o out.ron", 1, "no OOM"),
        ("screenshot merges --at 99", 1, "past the end"),
    ] {
        let output = desk.run(command);
        assert!(
            output.status == Some(status) && output.err.contains(words),
            "{command}: {:?} {}",
            output.status,
            output.err
        );
    }
    assert!(desk.run("doctor").exited(3).out.contains("FAIL  GPU"));
}

#[test]
fn all_is_every_allocator() {
    let results = Desk::new().run("compare merges -a all --format json").json();
    assert_eq!(results["results"].as_array().unwrap().len(), 11);
}

#[test]
fn one_panel_can_be_had_alone() {
    let desk = Desk::new();
    let map = desk.run("screenshot merges --at 11 --panel Map --size 90x16").succeeded().out;
    assert!(map.starts_with("╭ Map") && map.contains("merge") && !map.contains("Why"), "{map}");
    desk.run("screenshot merges --panel launch").refused("launches no op");
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let desk = Desk::new();
    desk.write("long.ron", r#"(steps: [Repeat(times: 50000, steps: [Alloc(name: "a{i}", size: 1)])])"#);
    for command in
        ["run long.ron", "run long.ron --format jsonl", "screenshot long.ron --size 1000x1000", "completions bash"]
    {
        let mut child = desk.command(command).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{command}: {output:?}");
    }
}

#[cfg(unix)]
#[test]
fn a_write_that_fails_halfway_leaves_the_old_file_whole() {
    let desk = Desk::new();
    desk.write("small.ron", "(steps: [])");
    let script = format!("trap '' XFSZ; ulimit -f 1; {} shrink mock-oom -o small.ron", common::BINARY);
    let output = std::process::Command::new("sh").args(["-c", &script]).current_dir(&desk.folder).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write small.ron"), "{output:?}");
    assert_eq!((&*desk.read("small.ron"), desk.folder.path().read_dir().unwrap().count()), ("(steps: [])", 1));
}

#[test]
fn a_files_text_stays_text() {
    let desk = Desk::new();
    let text = r"\u{1b}]0;x\u{7}\u{9b}<script>";
    desk.write("odd.ron", format!(r#"(title: "{text}", capacity: 1, steps: [Note("{text}"), Alloc(name: "{text}", size: 512, frame: "{text}:1")])"#));
    for command in ["run", "explain", "explain --format json", "screenshot --at 1", "screenshot --at 1 --format svg"] {
        let out = desk.run(&format!("{command} odd.ron")).succeeded().out;
        assert!(out.contains("script") && !out.contains(['\x1b', '\x07', '\u{9b}']), "{command}");
        assert!(!(command.ends_with("svg") && out.contains("<script")));
    }
}

#[test]
fn the_log_goes_to_its_file() {
    let desk = Desk::new();
    assert_eq!(desk.run("explain merges --log log.txt").succeeded().err, "");
    assert!(desk.read("log.txt").contains("merges"));
}

#[test]
fn a_second_allocator_is_named_with_the_command_that_would_show_it() {
    let output = Desk::new().run("explain mock-oom -a torch -a tf-arena --capacity 9GiB").succeeded();
    assert!(output.err.contains("`vramscope compare mock-oom --capacity 9GiB -a torch -a tf-arena`"), "{}", output.err);
}

#[test]
fn a_log_is_explained_and_never_replayed_on_another_allocator_unasked() {
    let desk = Desk::new();
    desk.write(
        "tf.log",
        "bfc_allocator.cc] Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.0KiB (rounded to 1024)
         Next region of size 2048
         Free  at 7f0000000 of size 768 next 1
         InUse at 7f0000300 of size 512 next 2
         Free  at 7f0000500 of size 768 next 3
         Summary of in-use Chunks by size:",
    );
    let report = desk.run("explain tf.log").succeeded().out;
    assert!(report.starts_with("Out of memory: fragmentation") && !report.contains("tune"), "{report}");
    assert!(report.contains("in 1 block of 512 B") && report.contains("A dump has no history"), "{report}");
    let tuned = desk.run("tune tf.log");
    assert!(tuned.status == Some(1) && tuned.err.contains("no history"), "{}", tuned.err);
    assert!(desk.run("compare tf.log -a tf-bfc -a torch").succeeded().out.contains("flatters any allocator"));
    // The log's heap is a live one: a step can free a chunk, and the request then fits.
    let screen = desk.run("screenshot tf.log --keys ':free old0' --keys ':alloc again 1024'").succeeded().out;
    assert!(screen.contains("The 2 KiB block is split after 1 KiB"), "{screen}");
}

#[test]
fn the_log_times_each_stage_down_to_the_level_asked_for() {
    let desk = Desk::new();
    let timed = |level: &str| {
        desk.run(&format!("tune mock-oom --log tune.log --log-level {level}")).succeeded();
        let log = desk.read("tune.log");
        let is_timed = |span: &&str| log.lines().any(|line| line.contains(span) && line.contains("time.busy"));
        ["read{", "tune:", "setting{", "replay{"].into_iter().filter(is_timed).count()
    };
    assert_eq!(["warn", "info", "debug", "trace"].map(timed), [0, 2, 3, 4]);
}

#[test]
fn a_history_that_cannot_be_followed_is_not_taken_for_an_unused_gpu() {
    let desk = Desk::new();
    let event = |action: &str| format!(r#"{{"action": "{action}", "addr": 4096, "size": 512, "pool_id": [0, 0]}}"#);
    // The segment is gone at the dump, and no event says so.
    let events = ["segment_alloc", "alloc", "free_requested", "free_completed"].map(event).join(",");
    desk.write("s.json", format!(r#"{{"segments": [], "device_traces": [[{events}]]}}"#));
    let report = desk.run("explain s.json").succeeded().out;
    assert!(report.contains("no `segment_free` events") && report.contains("no usable history"), "{report}");
}
