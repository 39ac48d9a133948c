//! Several files at once: the ranks of a job, and two runs compared.

mod common;

use common::{Desk, in_project};
use serde_json::{Value, json};

/// A snapshot with one block for each `(gpu, MiB, function, line)`.
fn snapshot(extra: Value, blocks: &[(usize, u64, &str, u32)], fails: bool) -> String {
    let mut traces = [Vec::new(), Vec::new()];
    let mut segments = Vec::new();
    for (index, &(gpu, mib, function, line)) in blocks.iter().enumerate() {
        let (address, size) = ((index as u64 + 1) << 32, mib << 20);
        let frames =
            json!([{"filename": extra["file"].as_str().unwrap_or("train.py"), "line": line, "name": function}]);
        for action in ["segment_alloc", "alloc"] {
            traces[gpu].push(json!({"action": action, "addr": address, "size": size, "frames": frames}));
        }
        let block = json!({"size": size, "requested_size": size, "state": "active_allocated", "frames": frames});
        segments.push(json!({"device": gpu, "address": address, "total_size": size, "blocks": [block]}));
    }
    if fails {
        traces[blocks[0].0].push(json!({"action": "oom", "size": 1 << 30, "device_free": 0}));
    }
    json!({"segments": segments, "device_traces": traces, "vramscope": extra}).to_string()
}

fn desk_with_ranks() -> Desk {
    let desk = Desk::new();
    std::fs::create_dir(desk.path("job")).unwrap();
    let process =
        |rank: u32, run: u32, failed_at: f64| json!({"rank": rank, "run": run, "pid": rank, "failed_at": failed_at});
    let usual = [(0, 100, "f", 3)];
    desk.write("job/a.rank0.json", snapshot(process(0, 2000, 9.5), &usual, true));
    desk.write(
        "job/a.rank1.json",
        snapshot(process(1, 2000, 7.5), &[(1, 100, "f", 3), (1, 400, "g", 9), (0, 20, "f", 1)], true),
    );
    desk.write(
        "job/a.rank1.live",
        "{\"vramscope_live\":1,\"rank\":1,\"run\":2000,\"pid\":1}\n{\"events\":[[1,\"segment_alloc\",0,512,0,0]]}\n",
    );
    desk.write("job/a.rank0.previous.json", snapshot(json!({}), &usual, true));
    desk.write("job/old.rank0.json", snapshot(process(0, 1000, 1.5), &usual, true));
    desk.write("job/broken.json", "{\"segments\": [");
    desk.write("job/train.log", "step 1\n");
    desk
}

#[test]
fn a_folder_gives_one_file_for_each_process_of_the_latest_run() {
    let found = desk_with_ranks().run("explain job --format json").json();
    let row = |device: &Value| json!([device["job"]["rank"], device["device"], device["file"].as_str().unwrap()[4..]]);
    let rows: Vec<Value> = found["devices"].as_array().unwrap().iter().map(row).collect();
    assert_eq!(json!(rows), json!([[1, 1, "a.rank1.json"], [0, 0, "a.rank0.json"], [1, 0, "a.rank1.json"]]));
    let reasons: Vec<&str> =
        found["skipped"].as_array().unwrap().iter().map(|file| file["reason"].as_str().unwrap()).collect();
    let expected = ["earlier run", "same process", "truncated", "earlier run", "not a snapshot"];
    assert!(
        reasons.len() == 5 && reasons.iter().zip(expected).all(|(reason, part)| reason.contains(part)),
        "{reasons:?}"
    );
}

#[test]
fn the_latest_run_is_told_by_what_the_files_say() {
    let desk = Desk::new();
    std::fs::create_dir(desk.path("job")).unwrap();
    let process =
        |rank: u32, run: u32, saved_at: f64| json!({"rank": rank, "run": run, "pid": 1, "saved_at": saved_at});
    // Two machines began the latest run a second apart, each with a parent of no rank. The earlier run's file is written last, as a copy may be.
    for (name, extra) in [
        ("a.rank0", process(0, 100_000, 500.5)),
        ("a.rank1", process(1, 101_000, 500.5)),
        ("a.rank3", process(3, 90_000, 99.5)),
        ("a.pid5", json!({"run": 100_000, "pid": 5, "saved_at": 500.5})),
        ("a.pid1", json!({"run": 101_000, "pid": 5, "saved_at": 500.5})),
        ("own", json!({})),
    ] {
        desk.write(&format!("job/{name}.json"), snapshot(extra, &[(0, 100, "f", 3)], !name.ends_with(['0', '1', '5'])));
    }
    let text = desk.run("explain job").succeeded().out;
    assert!(text.starts_with("No OOM is recorded in 4 files"), "{text}");
    assert!(text.contains("earlier run: a.rank3.json") && text.contains("which run it is of: own.json"), "{text}");
}

#[test]
fn the_first_to_fail_leads_and_what_is_odd_is_said() {
    let desk = desk_with_ranks();
    let text = desk.run("explain job").succeeded().out;
    assert!(text.starts_with("Rank 1 ran out of memory on GPU 1"), "{text}");
    assert!(text.contains("500 MiB against 100 MiB. Of the excess, 400 MiB at train.py:9."), "{text}");
    assert!(text.contains("Rank 1 also holds 20 MiB on GPU 0"), "{text}");
    desk.run("explain job/a.rank0.json job/broken.json").refused("broken.json: the file is truncated");

    assert!(desk.run("screenshot job").succeeded().out.starts_with("╭ Ranks"));
    let inside = desk.run("screenshot job --keys 'down enter'").succeeded().out;
    assert!(
        inside.contains("rank 0") && inside.contains("used 100 MiB") && inside.contains("Out of memory"),
        "{inside}"
    );
}

#[test]
fn lines_that_an_edit_has_moved_are_matched_by_their_function() {
    let desk = Desk::new();
    let before = [(0, 10, "f", 10), (0, 20, "f", 11), (0, 30, "f", 12), (0, 40, "g", 20), (0, 50, "h", 30)];
    let after = [(0, 10, "f", 11), (0, 26, "f", 12), (0, 30, "f", 13), (0, 64, "f", 17), (0, 40, "g", 25)];
    desk.write("before", snapshot(json!({"file": "/ci/1/train.py"}), &before, false));
    desk.write("after", snapshot(json!({"file": "/ci/2/train.py"}), &after, false));
    let found = desk.run("diff before after --format json").json();
    let row = |site: &Value| {
        json!([site["frame"], site["before"].as_u64().unwrap() >> 20, site["after"].as_u64().unwrap() >> 20])
    };
    let sites: Vec<Value> = found["by_site"].as_array().unwrap().iter().map(row).collect();
    assert_eq!(
        json!(sites[..3]),
        json!([["/ci/2/train.py:17", 0, 64], ["/ci/1/train.py:30", 50, 0], ["/ci/2/train.py:12", 20, 26]])
    );
    assert!(sites.len() == 6 && sites[3..].iter().all(|site| site[1] == site[2]), "{sites:?}");
    assert!(desk.run("diff before after").succeeded().out.contains("train.py:12 (f), was line 11"));

    for (arguments, status) in [
        ("before after --fail-above 19MiB", 3),
        ("before after --fail-above 20MiB", 0),
        ("after before --fail-above 0", 0),
    ] {
        assert_eq!(desk.run(&format!("diff {arguments}")).status, Some(status), "{arguments}");
    }
    let tree = desk.run("screenshot after --diff before --panel tree").succeeded().out;
    assert!(
        tree.contains("+20 MiB against the peak of before") && tree.contains("+64 MiB   new train.py:17"),
        "{tree}"
    );
}

#[test]
fn the_tree_compares_the_cursor_with_a_marked_moment() {
    let desk = Desk::new();
    std::fs::copy(in_project("tests/data/jobs/mock-adamw.pickle.gz"), desk.path("job")).unwrap();
    let tree = desk.run("screenshot job --at 0 --keys \"' p\" --panel tree").succeeded().out;
    assert!(tree.contains("against event 0") && tree.contains("+317.2 MiB weights"), "{tree}");
}
