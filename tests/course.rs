//! What a class uses: slides, the answers to a quiz, the scorecard, and the mistakes of a file with the newer steps.

mod common;

use common::Desk;
use common::pty::Terminal;
use serde_json::{Value, json};

#[test]
fn slides_are_the_screenshots_of_every_step_in_order() {
    let desk = Desk::new();
    desk.run("slides copy-on-write -o out --size 80x24 --stages").succeeded();
    let mut names: Vec<String> =
        desk.path("out").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    assert_eq!(names[..5], ["000.svg", "001-01.svg", "001-02.svg", "001.svg", "002.svg"]);
    assert_eq!(names.last().unwrap(), "005.svg");
    let single = desk.run("screenshot copy-on-write --at 3 --size 80x24 --format svg").succeeded().out;
    assert_eq!(desk.read("out/003.svg"), single);
}

#[test]
fn slides_replace_their_own_kind_and_nothing_else() {
    let desk = Desk::new();
    for _ in 0..2 {
        desk.run("slides merges -o out --format text --panel map --to 2").succeeded();
    }
    desk.write("out/001.svg", "mine");
    let refused = desk.run("slides merges -o out");
    assert!(refused.status == Some(1) && refused.err.contains("001.svg"), "{}", refused.err);
    assert!(!desk.path("out/000.svg").exists() && desk.read("out/001.svg") == "mine");
    assert!(desk.run("slides serving -o out").err.contains("--from and --to"));
}

const QUIZ: &str = r#"Scenario(title: "Quiz", allocators: ["textbook"], capacity: 100, steps: [
    AskFits("Will 60 fit?"), Alloc(name: "a", size: 60),
    AskFits("And 60 more?"), Alloc(name: "b", size: 60),
    AskNumber(text: "Where will 10 go?", of: Offset), Alloc(name: "c", size: 10),
])"#;

#[test]
fn a_quiz_prints_its_answers_on_exit() {
    let desk = Desk::new();
    desk.write("quiz.ron", QUIZ);
    let mut terminal = Terminal::open(&desk, "quiz.ron");
    terminal.wait_for("Will 60 fit?").send("yy").wait_for("Where will 10 go?").send("q");
    for line in
        ["Quiz: 1 of 3 right", "And 60 more? Wrong: it fits. In fact it fails.", "Where will 10 go? Not answered."]
    {
        terminal.wait_for(line);
    }
    assert_eq!(terminal.ends(), 0);
}

#[cfg(unix)]
#[test]
fn the_answers_can_go_to_a_file_as_json_while_the_screen_stays() {
    let desk = Desk::new();
    desk.write("quiz.ron", QUIZ);
    let mut terminal = Terminal::open_in_shell(&desk, "quiz.ron --format json > marks.json");
    // The last step is looked at before its question is answered.
    terminal.wait_for("Will 60 fit?").send("ynlh60\r").wait_for("Right: it is 60 B").send("q");
    assert_eq!(terminal.ends(), 0);
    let quiz = &serde_json::from_str::<Value>(&desk.read("marks.json")).unwrap()["quizzes"][0];
    assert_eq!((&quiz["file"], &quiz["right"], &quiz["questions"]), (&json!("quiz.ron"), &json!(2), &json!(3)));
    let last = json!({"step": 2, "question": "Where will 10 go?", "answer": "60", "truth": "it is 60 B", "mark": "seen_first"});
    assert_eq!(quiz["answers"][2], last);
    assert!(desk.run("quiz.ron --format json").err.contains("takes a terminal"));
}

#[test]
fn worst_fit_scores_far_above_an_allocator_that_never_frees() {
    let card = Desk::new().run("compare workloads -a textbook,fit:worst -a tf-arena --format json").json();
    let [worst_fit, arena] = [0, 1].map(|rank| card["scorecard"][rank]["score"].as_f64().unwrap());
    assert!(card["scorecard"][1]["allocator"] == "tf-arena" && worst_fit > 2.0 * arena, "{worst_fit} and {arena}");
    let need = card["scorecard"][0]["needs"][0].as_u64().unwrap();
    let rerun = Desk::new().run(&format!("compare churn -a textbook,fit:worst --capacity {need} --format json")).json();
    assert_eq!(rerun["results"][0]["oom_at_allocation"], Value::Null);
}

#[test]
fn paging_holds_less_than_is_live_and_copies_little() {
    let found = Desk::new().run("compare sampling --format json").json();
    let figure = |row: usize, key: &str| found["results"][row][key].as_u64().unwrap();
    let bound = found["lower_bound"].as_u64().unwrap();
    assert!(figure(1, "most_held") < bound / 2 && bound < figure(0, "most_held"));
    assert!(figure(1, "bytes_copied") < figure(0, "bytes_copied") / 100);
}

#[test]
fn a_mistake_in_the_newer_steps_is_named_with_its_place() {
    let desk = Desk::new();
    for (steps, message) in [
        (
            r#"RecordEvent(name: "done"), WaitEvent(name: "dome")"#,
            "2:44: no step records an event called `dome`; did you mean `done`?",
        ),
        (r#"Replay("g")"#, "2:8: no step captures a graph called `g`"),
        (r#"Capture(name: "g", steps: [Repeat(times: 2, steps: [Sync(0)])])"#, "and not Sync"),
        (r#"Repeat(times: 2, steps: [Capture(name: "g", steps: [])])"#, "the graph `g` is captured twice"),
        (r#"Capture(name: "g", pool: 0, steps: [])"#, "numbered from 1"),
        (
            r#"LoadOp(name: "k", tasks: [Task(kernel: Declared(name: "gemm", reads: [4]))])"#,
            "gemm takes 1 to read and then 0 to write",
        ),
        (r#"Alloc(name: "a", size: "{i}x4 fp16")"#, "2:25: \"{i}x4 fp16\" is not a size"),
        (r#"Repeat(times: 2, steps: [Alloc(name: "a", size: "{i-1}x4 fp16")])"#, "\"-1x4 fp16\" is not a size"),
        (
            r#"LoadOp(name: "k", tasks: []), Capture(name: "g", steps: [Repeat(times: 100000, steps: [Launch(op: "k")])]), Repeat(times: 100000, steps: [Replay("g")])"#,
            "over the limit",
        ),
    ] {
        desk.write("bad.ron", format!("Scenario(steps: [\n{steps}\n])"));
        let output = desk.run("run bad.ron");
        assert!(output.status == Some(1) && output.err.contains(message), "{steps}: {}", output.err);
    }
}

#[test]
fn an_oom_inside_a_capture_is_shrunk_to_plain_steps() {
    let desk = Desk::new();
    desk.write(
        "oom.ron",
        r#"Scenario(allocators: ["torch"], capacity: "100MiB", steps: [
            Capture(name: "a", steps: [Alloc(name: "t", size: "60MiB"), Free("t")]), Replay("a"),
            Capture(name: "b", steps: [Alloc(name: "u", size: "60MiB")]),
        ])"#,
    );
    desk.run("shrink oom.ron -o small.ron").succeeded();
    let diagnosis = |file: &str| {
        desk.run(&format!("explain {file} --format json")).json()["devices"][0]["ooms"][0]["diagnosis"].clone()
    };
    assert_eq!([diagnosis("oom.ron"), diagnosis("small.ron")], ["private_pool", "private_pool"]);
}

fn verdict(allocator: &str, capacity: &str, steps: &str) -> serde_json::Value {
    let desk = Desk::new();
    desk.write("s.ron", format!(r#"Scenario(allocators: ["{allocator}"], capacity: "{capacity}", steps: [{steps}])"#));
    desk.run("explain s.ron --format json").json()["devices"][0]["ooms"][0].clone()
}

#[test]
fn a_free_that_keeps_a_segment_is_blamed_only_if_a_sync_would_cure_it() {
    let steps = |between: &str, size: &str| {
        format!(r#"Alloc(name: "t", size: "1MiB"), Free("t"), {between} Alloc(name: "b", size: "{size}")"#)
    };
    assert_eq!(verdict("cuda-async", "64MiB", &steps("", "40MiB"))["diagnosis"], "pending_frees");
    assert!(verdict("cuda-async", "64MiB", &steps("Sync(0),", "40MiB")).is_null());
    assert_ne!(verdict("cuda-async", "60MiB", &steps("", "40MiB"))["diagnosis"], "pending_frees");
}

#[test]
fn an_oom_of_pages_counts_the_page_that_must_be_copied() {
    let steps = r#"Alloc(name: "a", size: "3MiB"), Fork(name: "b", from: "a"), Resize(name: "b", size: "4MiB")"#;
    let oom = verdict("paged", "4MiB", steps);
    assert_eq!((&oom["diagnosis"], &oom["shortfall"]), (&"too_much_live".into(), &(1 << 20).into()));
}

#[test]
fn a_shrunk_fork_keeps_its_name() {
    let desk = Desk::new();
    let steps = r#"Alloc(name: "a", size: 1), Fork(name: "b", from: "a"), Resize(name: "b", size: 2)"#;
    desk.write("s.ron", format!(r#"Scenario(allocators: ["paged"], capacity: "2MiB", steps: [{steps}])"#));
    desk.run("shrink s.ron -o out.ron").succeeded();
    assert!(desk.read("out.ron").contains(r#"Fork(name: "b", from: "a")"#), "{}", desk.read("out.ron"));
}

#[test]
fn the_pages_of_one_buffer_have_one_name() {
    let desk = Desk::new();
    let steps = r#"Alloc(name: "a", size: "10MiB"), Resize(name: "a", size: "18MiB")"#;
    desk.write("s.ron", format!(r#"Scenario(allocators: ["paged"], capacity: "16MiB", steps: [{steps}])"#));
    let report = desk.run("explain s.ron").succeeded().out;
    assert!(report.contains("100%  a  (5 blocks)"), "{report}");
}

#[test]
fn paging_is_not_offered_as_a_cure_for_a_job() {
    let desk = Desk::new();
    assert!(desk.run("compare mock-oom -a torch -a paged").succeeded().out.contains("paged is no cure"));
    assert!(!desk.run("compare sampling").succeeded().out.contains("no cure"));
}
