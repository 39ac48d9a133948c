//! Edits and queries on the command line, why a cache grew, source lines, and what is written to be shared.
#![cfg(unix)]

mod common;

use common::pty::Terminal;
use common::{Desk, desk_with_python, in_project, record};
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;

fn device(desk: &Desk, arguments: &str) -> Value {
    desk.run(&format!("explain {arguments} --format json")).json()["devices"][0].take()
}

#[test]
fn every_command_that_takes_an_allocator_takes_an_edit() {
    let desk = Desk::new();
    let edit = "mock-oom --edit 'pool serve.py:12'";
    let json = |command: &str| desk.run(&format!("{command} {edit} --format json")).json();
    assert_eq!(json("compare")["results"][0]["oom_at_allocation"], Value::Null);
    assert_eq!(json("compare")["edits"], json!([{"edit": "pool serve.py:12", "allocations": 26}]));
    assert_eq!(json("explain")["devices"][0]["ooms"], json!([]));
    assert!(
        json("tune")["results"]
            .as_array()
            .unwrap()
            .iter()
            .any(|each| each["recorded"] == true && each["oom_at_step"].is_null())
    );
    assert!(json("run").as_array().unwrap().iter().all(|step| step["status"] == "ok"));
    assert!(desk.run(&format!("screenshot {edit}")).succeeded().out.contains("Fits"));
    let halved = desk.run("diff mock-oom mock-oom --edit 'drop serve.py:6' --format json").json();
    assert!(halved["peak"]["requested"]["after"] != device(&desk, "mock-oom")["peak"]["requested"]);
    desk.run(&format!("shrink {edit} -o small.ron")).exited(1);
    desk.run("compare mock-oom --edit 'drop nowhere.py:1'").refused("no allocation matches `nowhere.py:1`");

    let runs = [2, 4].map(|value| {
        format!("{value}={}", in_project(&format!("tests/data/causes/mock-long_batch-{value}.pickle.gz")).display())
    });
    let largest = |flags: &str| {
        desk.run(&format!("fit {} --capacity 2GiB {flags} --format json", runs.join(" "))).json()["largest"].as_u64()
    };
    assert!(largest("--edit 'scale 0.5 role:activations'") > largest(""));
}

#[test]
fn the_edit_that_explain_names_does_cure_the_oom() {
    let desk = Desk::new();
    let text = desk.run("explain mock-oom").succeeded().out;
    assert!(text.contains("torch.cuda.use_mem_pool"), "{text}");
    for (flags, opening) in [
        ("--edit 'pool serve.py:12'", "As edited, a replay does not run out"),
        ("--edit 'release serve.py:16'", "As edited, out of memory"),
        ("-a torch,expandable_segments:True", "This replay gets past the recorded OOM."),
    ] {
        assert!(desk.run(&format!("explain mock-oom {flags}")).out.starts_with(opening), "{flags}");
    }
    let flag = text.split('`').find(|piece| piece.starts_with("--edit")).unwrap();
    assert_eq!(device(&desk, &format!("mock-oom {flag}"))["ooms"], json!([]));
}

#[test]
fn where_lists_the_live_blocks_that_match() {
    let blocks = device(&Desk::new(), "mock-oom --at 215 --where 'size>1MiB stream:0'")["at"]["blocks"].take();
    let sizes: Vec<u64> =
        blocks.as_array().unwrap().iter().map(|block| block["size"].as_u64().unwrap() / MIB).collect();
    assert_eq!(sizes, [vec![1024], vec![6; 26]].concat());
    assert!(blocks[1]["frame"].as_str().unwrap().ends_with("serve.py:12") && blocks[0]["event"] == 1);
}

#[test]
fn a_near_miss_and_a_flush_are_named_and_empty_cache_is_no_flush() {
    let desk = Desk::new();
    let once = |name: &str, mib: u64, more: &str| {
        format!(r#"Alloc(name: "{name}", size: "{mib}MiB", frame: "f.py:{mib}"{more}), Free("{name}"),"#)
    };
    let steps =
        [once("a", 100, ""), once("b", 200, ""), once("c", 202, ""), once("d", 50, ", stream: 1"), once("e", 300, "")];
    let scenario =
        format!(r#"Scenario(allocators: ["torch"], capacity: "600MiB", steps: [{} EmptyCache])"#, steps.concat());
    desk.write("grows.ron", scenario);
    let found = device(&desk, "grows.ron");
    assert_eq!(found["flushes"], json!([{"event": 8, "released": 552 * MIB, "frame": "f.py:300"}]));
    let lines = found["reserved_growth"].as_array().unwrap();
    let told: Vec<_> =
        lines.iter().map(|line| (line["frame"].as_str().unwrap(), line["reason"].as_str().unwrap())).collect();
    assert_eq!(
        told,
        [
            ("f.py:202", "a 202 MiB request missed a 200 MiB block by 2 MiB, with 300 MiB cached"),
            ("f.py:50", "a 50 MiB request passed over a 202 MiB block that was kept for stream 0"),
        ]
    );
    assert_eq!(device(&desk, "grows.ron --edit 'empty-cache e'")["flushes"], json!([]));
}

/// Real PyTorch wrote the files, on a mock driver.
#[test]
fn a_recording_and_its_replay_have_the_same_flushes() {
    let desk = Desk::new();
    let mut flushes = 0;
    for name in [
        "mock-oom".into(),
        in_project("tests/data/jobs/mock-oom-second-forward.pickle.gz"),
        in_project("tests/data/mock-leak-oom.pickle.gz"),
    ] {
        let [recorded, replayed] = ["", "-a torch"].map(|flags| {
            let found = device(&desk, &format!("{} {flags}", name.display()));
            let each = |key: &str, figure: &str| {
                Vec::from_iter(found[key].as_array().unwrap().iter().map(|each| each[figure].as_u64()))
            };
            (each("flushes", "released"), each("reserved_growth", "bytes"))
        });
        assert_eq!(recorded, replayed, "{}", name.display());
        flushes += recorded.0.len();
    }
    assert!(flushes > 0);
}

const FAILING_JOB: &str = "def forward(): return torch.empty(1)  # <b>mine</b>\nkept = forward()\ntorch.empty(4 << 20)";

#[test]
fn source_is_quoted_only_while_it_is_what_ran() {
    let desk = desk_with_python();
    assert!(record(&desk, "", FAILING_JOB).err.contains("2 | def forward(): return torch.empty(1)"));
    let is_quoted =
        |flags: &str| desk.run(&format!("explain out.pickle {flags}")).succeeded().out.contains("2 | def forward");
    assert!(is_quoted("") && !is_quoted("--format html") && is_quoted("--format html --source"));
    assert!(desk.run("screenshot out.pickle --keys S").out.contains("│ import torch"));

    let source = desk.read("job.py");
    desk.write("job.py", source.replace("mine", "mind"));
    assert!(!is_quoted("") && desk.run("screenshot out.pickle --keys S").out.contains("job.py has changed"));
    desk.write("job.py", &source);
    assert!(is_quoted(""));
    std::fs::rename(desk.path("job.py"), desk.path("secret.txt")).unwrap();
    std::os::unix::fs::symlink("secret.txt", desk.path("job.py")).unwrap();
    assert!(!is_quoted(""));
}

#[test]
fn a_file_that_changes_while_the_job_runs_is_not_quoted() {
    let desk = desk_with_python();
    record(&desk, "", &format!("{}\n{FAILING_JOB}", "open(__file__, 'w').write('other = 1\\n' * 9)"));
    assert!(!desk.run("explain out.pickle").succeeded().out.contains("other = 1"));
}

/// As `_dump_snapshot` leaves it, with no checksums.
fn plain_snapshot(file: &str, function: &str, seconds_from_now: Option<i64>) -> String {
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let frames = json!([{"filename": file, "line": 2, "name": function}]);
    let event = |action: &str| {
        let mut event = json!({"action": action, "addr": 1 << 30, "size": 20 * MIB, "stream": 0, "frames": frames});
        if let Some(seconds) = seconds_from_now {
            event["time_us"] = ((now + seconds) * 1_000_000).into();
        }
        event
    };
    let block = json!({"address": 1 << 30, "size": 20 * MIB, "requested_size": 20 * MIB, "state": "active_allocated", "frames": frames});
    let segment = json!({"device": 0, "address": 1 << 30, "total_size": 20 * MIB, "stream": 0, "segment_type": "large", "blocks": [block]});
    json!({"segments": [segment], "device_traces": [[event("segment_alloc"), event("alloc")]]}).to_string()
}

#[test]
fn without_a_checksum_source_must_be_python_that_is_older_than_the_trace_and_has_its_frames() {
    let desk = Desk::new();
    for name in ["job.py", "job.txt"] {
        desk.write(name, "def load():\n\tkept = 1\r\n");
    }
    for (file, function, seconds, is_quoted) in [
        ("job.py", "load", Some(60), true),
        ("job.py", "load", Some(-60), false),
        ("job.py", "load", None, false),
        ("job.py", "train", Some(60), false),
        ("job.txt", "load", Some(60), false),
    ] {
        desk.write("plain.json", plain_snapshot(file, function, seconds));
        let text = desk.run("explain plain.json").succeeded().out;
        assert_eq!(text.contains("2 | kept = 1\n"), is_quoted, "{file} {function} {seconds:?}: {text}");
    }
}

#[test]
fn a_page_is_whole_names_no_home_and_keeps_text_as_text() {
    let desk = Desk::new();
    desk.write("marked.json", plain_snapshot("/home/ann/<script>alert(1)<`b`>.py", "<img src=x>", None));
    let page = desk.run(&format!("explain {} --format html", desk.path("marked.json").display())).succeeded().out;
    assert_eq!(page.matches("<svg").count(), 3);
    assert!(page.contains("&lt;script&gt;") && page.contains("default-src 'none'"));
    for unwanted in ["<script", "<img", "/home/", "ann/", &desk.folder.path().display().to_string()] {
        assert!(!page.contains(unwanted), "{unwanted}");
    }
}

#[test]
fn export_and_screenshot_replace_only_their_own_kind() {
    let desk = Desk::new();
    desk.write("mine.html", "<p>mine");
    let typed = |line: &str| desk.run(&format!("screenshot mock-oom --keys 'w enter' --keys '{line}'")).succeeded().out;
    for line in [":export out.html", ":screenshot out.svg", ":screenshot out.txt"].repeat(2) {
        assert!(typed(line).contains("Saved out."), "{line}");
    }
    assert!(desk.read("out.html").contains("pool serve.py:12") && desk.read("out.svg").starts_with("<svg"));
    assert!(desk.read("out.txt").contains("Fits") && desk.read("out.txt").contains("? help"));
    assert!(typed(":export mine.html").contains("would be lost") && typed(":screenshot a.png").contains(".svg or"));
    assert_eq!(desk.read("mine.html"), "<p>mine");
}

#[test]
fn an_edited_scenario_does_not_replace_its_file_unasked() {
    let desk = Desk::new();
    let scenario =
        r#"Scenario(steps: [Alloc(name: "a", size: 8), Expect(status: Ok), Alloc(name: "b", size: 8), Read("b")])"#;
    desk.write("mine.ron", scenario);
    for line in [":save", ":save mine.ron", ":save other.ron"] {
        desk.run(&format!("screenshot mine.ron --edit 'drop b' --keys '{line}'")).succeeded();
    }
    assert_eq!(desk.read("mine.ron"), scenario);
    assert_eq!(desk.run("run other.ron --format json").json().as_array().unwrap().len(), 1);
}

#[test]
fn the_editor_gets_the_line_and_all_the_keys() {
    let desk = desk_with_python().with("VISUAL", "").with("EDITOR", "sh editor.sh");
    record(&desk, "", FAILING_JOB);
    desk.write("editor.sh", "echo editing; read typed; echo \"$1 $(basename $2) $typed\" > edited.txt");
    let mut terminal = Terminal::open(&desk, "out.pickle");
    terminal.wait_for("Out of memory").send("S").wait_for("import torch").send("\r").wait_for("editing");
    terminal.send("qqq\r").wait_for("import torch");
    assert_eq!(desk.read("edited.txt"), "+2 job.py qqq\n");
    assert_eq!(terminal.send("q").ends(), 0);
}
