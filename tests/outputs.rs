//! No output replaces a file of another kind, its own input, or a link.

mod common;

use common::Desk;

const SCENARIO: &str = r#"(capacity: 1, steps: [Alloc(name: "a", size: 512)])"#;

#[test]
fn a_file_of_another_kind_is_refused_and_kept() {
    let desk = Desk::new();
    for content in ["import torch\n", "// steps: [1]\nint main() {}\n", "2026-01-01T00:00:00Z  INFO train: loss 3\n"] {
        desk.write("mine", content);
        for command in ["shrink mock-oom -o mine", "explain mock-oom --log mine"] {
            let output = desk.run(command);
            assert!(output.status == Some(1) && output.err.contains("would be lost"), "{command}: {}", output.err);
        }
        assert!(desk.run("screenshot merges --keys ':save mine'").succeeded().out.contains("would be lost"));
        assert_eq!(desk.read("mine"), content);
    }
}

#[test]
fn an_empty_file_or_an_earlier_output_is_replaced() {
    let desk = Desk::new();
    desk.write("my small.ron", "");
    desk.write("run.log", "");
    for _ in 0..2 {
        let output = desk.run("shrink mock-oom -o 'my small.ron' --log run.log").succeeded();
        assert!(output.out.contains("`vramscope 'my small.ron'`"), "{}", output.out);
        assert!(desk.read("my small.ron").contains("Alloc(") && desk.read("run.log").contains("mock-oom"));
    }
}

#[test]
fn the_input_is_refused_by_any_name() {
    let desk = Desk::new();
    desk.write("in.ron", SCENARIO);
    std::fs::hard_link(desk.path("in.ron"), desk.path("alias.ron")).unwrap();
    for command in ["shrink in.ron -o ./in.ron", "shrink in.ron -o alias.ron", "explain in.ron --log in.ron"] {
        desk.run(command).refused("it is the input");
    }
    let piped = desk.command("shrink - -o in.ron").stdin(std::fs::File::open(desk.path("in.ron")).unwrap()).output();
    assert!(String::from_utf8_lossy(&piped.unwrap().stderr).contains("it is the input"));
    assert_eq!(desk.read("in.ron"), SCENARIO);
}

#[cfg(unix)]
#[test]
fn a_link_or_a_device_is_written_through() {
    let desk = Desk::new();
    std::os::unix::fs::symlink("not-yet.ron", desk.path("soft.ron")).unwrap();
    desk.write("first.ron", SCENARIO);
    std::fs::hard_link(desk.path("first.ron"), desk.path("hard.ron")).unwrap();
    for output in ["soft.ron", "hard.ron"] {
        desk.run(&format!("shrink mock-oom -o {output}")).succeeded();
    }
    assert!(desk.path("soft.ron").is_symlink() && desk.read("not-yet.ron").contains("Alloc("));
    assert_eq!(desk.read("not-yet.ron"), desk.read("first.ron"));
    assert!(desk.run("shrink mock-oom -o /dev/stdout").succeeded().out.contains(&desk.read("first.ron")));
}

#[cfg(unix)]
#[test]
fn a_hard_link_is_left_whole_when_there_is_no_room() {
    let desk = Desk::new();
    desk.write("first.ron", SCENARIO);
    std::fs::hard_link(desk.path("first.ron"), desk.path("hard.ron")).unwrap();
    let line =
        format!("trap '' XFSZ; ulimit -f 1; {} screenshot mock-oom --keys ':save hard.ron' --keys y", common::BINARY);
    let output = std::process::Command::new("sh").args(["-c", &line]).current_dir(&desk.folder).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("cannot write"));
    assert_eq!(desk.read("first.ron"), SCENARIO);
}

#[test]
fn what_is_made_to_be_shared_names_no_home_folder() {
    let desk = Desk::new();
    desk.write("in.ron", r#"(capacity: 1, steps: [Alloc(name: "a", size: 512, frame: "/home/ann/job.py:3")])"#);
    desk.run("shrink in.ron -o small.ron").succeeded();
    let input = desk.path("in.ron").display().to_string();
    let home = desk.folder.path().display().to_string();
    let saved = desk.run(&format!("screenshot {input} --at 1 --keys ':save {home}/saved.ron'")).succeeded().out;
    assert!(saved.contains("to ~/saved.ron"), "{saved}");
    for text in [desk.read("small.ron"), desk.read("saved.ron"), saved] {
        assert!(text.contains("job.py:3") && !text.contains("ann/") && !text.contains(&home), "{text}");
    }
}

#[test]
fn a_plans_ids_are_no_formulas_and_are_read_back_as_they_were() {
    let desk = Desk::new();
    let ids = ["=1+1", "@a", "+b", "-c", "'=d", "e;=f", "-7", "'g"];
    let rows: String =
        ids.iter().map(|id| format!("{}{id},0,2,4\n", if id.starts_with("'=") { "'" } else { "" })).collect();
    desk.write("in.csv", format!("id,lower,upper,size\n{rows}"));
    desk.run("plan in.csv -o out.csv").succeeded();
    let written: Vec<String> =
        desk.read("out.csv").lines().skip(1).map(|row| row.split(',').next().unwrap().into()).collect();
    assert_eq!(written.join(" "), r#""'=1+1" "'@a" "'+b" "'-c" "''=d" "e;=f" -7 "'g""#);
    let found = desk.run("plan out.csv --format json").json();
    assert!(found["buffers"].as_array().unwrap().iter().map(|buffer| &buffer["id"]).eq(ids.iter()), "{found}");
}

#[test]
fn a_name_that_a_fork_has_dropped_cannot_be_typed_into_a_saved_file() {
    let desk = Desk::new();
    desk.write("a.ron", r#"Scenario(steps: [Alloc(name: "x", size: 4096)])"#);
    let typed = "screenshot a.ron --at 0 --keys ':alloc y 4096' --keys ':free x'";
    let refused = desk.run(typed);
    assert!((refused.out + &refused.err).contains("no step allocates `x`"));
    desk.run(
        "screenshot a.ron --at 0 --keys ':alloc y 4096' --keys ':alloc x 8' --keys ':free x' --keys ':save b.ron'",
    )
    .succeeded();
    desk.run("run b.ron").succeeded();
}

#[test]
fn a_folder_of_slides_does_not_hide_its_lesson_and_older_slides_are_named() {
    let desk = Desk::new();
    desk.run("slides merges -o merges --size 80x24 --format text").succeeded();
    let again = desk.run("slides merges -o merges --size 80x24 --format text --to 1").succeeded();
    assert!(again.err.contains("also has") && again.err.contains("from before"), "{}", again.err);
}
