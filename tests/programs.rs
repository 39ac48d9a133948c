//! `--program`: the starters, and programs that go wrong.
#![cfg(unix)]

mod common;

use std::process::{Command, Stdio};
use std::time::Duration;

use common::pty::Terminal;
use common::{Desk, desk_with_python};
use serde_json::{Value, json};

const TWO: &str = r#"Scenario(allocators: ["textbook"], capacity: 1000, steps: [
    Alloc(name: "a", size: 100), Alloc(name: "b", size: 100, align: 4), Free("a"), Alloc(name: "c", size: 10),
])"#;

/// It gives its arguments as answers in turn, and notes each start and line in `log`.
const PARROT: &str = r#"echo started >> log
for answer in ok "$@"; do read line; echo "$line" >> log; echo "$answer"; done
read line; echo "no more to say" >&2; exit 7
"#;

fn desk() -> Desk {
    let desk = desk_with_python();
    desk.write("two.ron", TWO);
    desk.write("parrot.sh", PARROT);
    desk.write("mine.py", desk.run("starter python").succeeded().out);
    desk
}

fn last_line(text: &str) -> Value {
    serde_json::from_str(text.lines().last().unwrap()).unwrap()
}

#[test]
fn both_starters_are_first_fit_and_align() {
    let desk = desk();
    desk.write("mine.c", desk.run("starter c").succeeded().out);
    let built =
        Command::new("cc").args(["-Wall", "-Werror", "-o", "mine", "mine.c"]).current_dir(&desk.folder).status();
    assert!(built.unwrap().success());
    desk.write("aligned.ron", TWO.replace("align: 4", "align: 64"));
    for program in ["'python3 mine.py'", "./mine"] {
        let found = desk.run(&format!("compare churn fits -a textbook --program {program} --format json")).json();
        for index in 0..2 {
            let [own, theirs] = &found["workloads"][index]["results"].as_array().unwrap()[..] else { panic!() };
            assert_eq!(theirs.get("parts_at_step"), Some(&Value::Null));
            assert_eq!(theirs["most_held"], own["most_held"].as_u64().unwrap());
        }
        let steps = desk.run(&format!("run aligned.ron --program {program} --verify --format json")).json();
        assert_eq!(steps[3]["offset"], 128);
        assert_eq!(steps[3]["comment"], "the first gap that fits ends at 1000");
    }
}

#[test]
fn a_seek_past_a_checkpoint_shows_the_heap_that_the_program_made() {
    let desk = desk();
    let steps = r#"Repeat(times: 40, steps: [Alloc(name: "a{i}", size: 64)]), Repeat(times: 110, steps: [
        Repeat(times: 40, steps: [Free("a{i}"), Alloc(name: "a{i}", size: Random(min: 1, max: 900, seed: 1))])])"#;
    desk.write("long.ron", format!(r#"Scenario(allocators: ["textbook"], capacity: "64KiB", steps: [{steps}])"#));
    let chain = |allocator: &str| {
        let shown = desk.run(&format!("screenshot long.ron {allocator} --at 8701 --panel chain --size 200x50"));
        // Their bins have other names.
        shown.succeeded().out.lines().filter(|line| !line.contains("in bin")).collect::<Vec<_>>().join("\n")
    };
    let expected = chain("-a textbook");
    assert!(expected.contains("⇄"), "{expected}");
    assert_eq!(chain("--program 'python3 mine.py'"), expected);
}

#[test]
fn a_wrong_answer_stops_the_run_with_a_failed_check() {
    let desk = desk();
    for (answers, reason) in [
        ("200 296", "overlap"),
        ("200 104", "overlap"),
        ("200 200", "overlap"),
        ("200 '0 999'", "overlap"),
        ("0 102", "misaligned"),
        ("0 904", "out_of_pool"),
        ("0 '100 18446744073709551615'", "out_of_pool"),
        ("0 '100 99'", "too_small"),
    ] {
        let output = desk.run(&format!(r#"run two.ron --program "sh parrot.sh {answers}" --verify --format jsonl"#));
        let last = last_line(&output.out);
        assert_eq!(
            json!([output.status, last["step"], last["status"], last["reason"]]),
            json!([3, 1, "rejected", reason])
        );
        assert_eq!(last["stopped"]["victim"]["buffer"] == "a", reason == "overlap");
        // No size of block upsets the picture.
        let screen =
            desk.run(&format!(r#"screenshot two.ron --program "sh parrot.sh {answers}" --keys G"#)).succeeded().out;
        assert!(screen.contains("step 2/4") && screen.contains(&reason.replace('_', " ")), "{screen}");
    }
    let output = desk.run("compare two.ron --program 'sh parrot.sh 0 0' --format json");
    assert_eq!(output.status, Some(3));
    let result = &serde_json::from_str::<Value>(&output.out).unwrap()["results"][1];
    assert_eq!(json!([result["rank"], result["utilisation"], result["stopped"]["reason"]]), json!([2, 0.0, "overlap"]));
}

#[test]
fn an_overlap_comes_with_the_history_of_its_bytes() {
    let screen = desk().run("screenshot two.ron --program 'sh parrot.sh 0 100 ok 95' --size 200x50").succeeded().out;
    for line in ["1: a got 0..100", "2: b got 100..200", "3: a gave back 0..100"] {
        assert!(screen.contains(line), "{screen}");
    }
}

#[test]
fn a_program_that_gives_no_answer_is_an_error_with_its_last_words() {
    let desk = desk();
    for (program, message) in [
        ("sh parrot.sh 0", "before it answered `alloc 1 100 4`. Its last words:\n  no more to say"),
        ("sh parrot.sh 0.5", "with `0.5`, and not with `OFFSET`"),
        ("yes ok", "answered `alloc 0 100 1` with `ok`"),
        ("./absent", "cannot be started"),
        ("sleep 60", "no answer to `start 1000` in 5 s"),
    ] {
        let output = desk.run(&format!("run two.ron --program '{program}'"));
        assert!(output.status == Some(1) && output.err.contains(message), "{}", output.err);
    }
    for command in ["explain two.ron", "compare two.ron", "diff two.ron two.ron", "shrink two.ron -o small.ron"] {
        let output = desk.run(&format!("{command} --program 'sh parrot.sh 0'"));
        assert!(output.status == Some(1) && output.err.contains("no more to say"), "{command}: {}", output.err);
    }
}

#[test]
fn answers_are_kept_and_a_fork_starts_the_program_afresh() {
    let desk = desk();
    let log = |keys: &str| {
        desk.write("log", "");
        desk.run(&format!("screenshot two.ron --program 'sh parrot.sh 0 100 ok 0' {keys}")).succeeded();
        desk.read("log")
    };
    let once = "started\nstart 1000\nalloc 0 100 1\nalloc 1 100 4\nfree 0\nalloc 2 10 1\n";
    assert_eq!(log("--keys 'G left left g right E esc' --keys :compare"), once);
    let again = once.replace("2 10", "2 20");
    assert_eq!(log("--at 3 --keys ':alloc d 20' --keys 'g G left u G ctrl-r g G'"), format!("{once}{again}"));
}

#[test]
fn a_program_that_answers_otherwise_the_second_time_is_told_so() {
    let desk = desk();
    desk.write("fickle.sh", "test -e log && exec sh parrot.sh 500; exec sh parrot.sh 0 100 ok 0");
    let screen = desk
        .run("screenshot two.ron --program 'sh fickle.sh' --at 3 --keys ':alloc d 20' --size 200x50")
        .succeeded()
        .out;
    assert!(screen.contains("answered `alloc 0 100 1` otherwise than before"), "{screen}");
}

#[test]
fn a_refusal_with_room_to_spare_is_not_called_fragmentation() {
    let found = desk().run("explain two.ron --program 'sh parrot.sh 0 oom ok 0' --format json").json();
    assert_eq!(found["devices"][0]["ooms"][0]["diagnosis"], "unknown");
}

#[test]
fn no_file_names_a_program_and_a_save_says_so() {
    let desk = desk();
    let screen =
        desk.run("screenshot two.ron --keys ':program python3 mine.py' --keys ':save saved.ron'").succeeded().out;
    assert!(screen.contains("The program is left out") && screen.contains("▸ program:python3 mine.py"), "{screen}");
    assert!(!desk.read("saved.ron").contains("mine.py"));
    for spec in ["program:sh parrot.sh", "program,sh parrot.sh"] {
        desk.write("bad.ron", TWO.replace("textbook", spec));
        desk.run("run bad.ron").refused("no file can name a program");
    }
    assert!(!desk.path("log").exists());
}

#[test]
fn an_oom_of_a_program_is_shrunk_on_that_program() {
    let desk = desk();
    assert!(
        desk.run("shrink fits --program 'python3 mine.py' -o small.ron")
            .succeeded()
            .out
            .contains("leaves the program out")
    );
    assert_eq!(
        last_line(&desk.run("run small.ron --program 'python3 mine.py' --format jsonl").succeeded().out)["status"],
        "oom"
    );
}

#[test]
fn the_program_and_its_children_end_even_if_we_are_killed() {
    let desk = desk();
    // The pipe has a writer for as long as either lives.
    assert!(Command::new("mkfifo").arg(desk.path("alive")).status().unwrap().success());
    desk.write("parent.sh", "exec 3> alive; sleep 600 & echo ready >&3; sleep 600");
    let mut command = desk.command("run two.ron --program 'sh parent.sh'");
    let mut ours = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let (sender, lines) = std::sync::mpsc::channel();
    let path = desk.path("alive");
    std::thread::spawn(move || {
        for line in std::io::BufRead::lines(std::io::BufReader::new(std::fs::File::open(path).unwrap())) {
            sender.send(line.unwrap()).unwrap();
        }
    });
    let patience = Duration::from_secs(60);
    assert_eq!(lines.recv_timeout(patience).unwrap(), "ready");
    ours.kill().unwrap();
    ours.wait().unwrap();
    assert_eq!(lines.recv_timeout(patience), Err(std::sync::mpsc::RecvTimeoutError::Disconnected));
}

#[test]
fn watch_runs_the_program_again_when_it_is_saved() {
    let desk = desk();
    let good = desk.read("mine.py");
    desk.write("mine.py", good.replace("offset = end", "offset = start"));
    let mut terminal = Terminal::open(&desk, "defeats-next-fit --program 'python3 mine.py' --watch");
    terminal.wait_for("overlap").wait_for("step 2/");
    desk.write("mine.py", good.replace("the first gap that fits", "mended, it"));
    assert_eq!(terminal.wait_for("mended, it ends").send("q").ends(), 0);
}

#[test]
fn a_wrong_answer_on_a_smaller_device_counts_in_the_scorecard() {
    let desk = Desk::new();
    // It never frees, and takes no notice of its pool's size.
    let program = "import sys
top = 0
for words in map(str.split, sys.stdin):
    print(top if words[0] == 'alloc' else 'ok', flush=True)
    top += int(words[2]) if words[0] == 'alloc' else 0";
    desk.write("bump.py", program);
    let output =
        desk.run("compare churn defeats-first-fit -a textbook --program 'python3 bump.py' --format json").exited(3);
    assert!(output.err.contains("churn with --capacity"), "{}", output.err);
    let card: serde_json::Value = serde_json::from_str(&output.out).unwrap();
    assert_eq!([&card["scorecard"][0]["failures"], &card["scorecard"][1]["failures"]], [0, 2]);
}
