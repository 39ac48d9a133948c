//! The inspector in a real pseudo-terminal.
#![cfg(unix)]

mod common;

use common::Desk;
use common::pty::Terminal;

const TWO_STEPS: &str = r#"Scenario(title: "Two", steps: [Alloc(name: "a", size: "2MiB"), Free("a")])"#;

#[test]
fn step_type_save_and_quit() {
    let desk = Desk::new();
    desk.write("two.ron", TWO_STEPS);
    let mut terminal = Terminal::open(&desk, "two.ron");
    terminal.wait_for("step 0/2").send("\x1b[C").wait_for("so it is split");
    terminal.send(":alloc q 1MiB\r:save out.ron\r").wait_for("Saved 2 steps");
    assert_eq!(terminal.send("q").ends(), 0);
    assert_eq!(desk.run("run out.ron --format json").json()[1]["offset"], 2 << 20);
}

#[test]
fn a_score_is_there_the_next_time() {
    let desk = Desk::new();
    let mut terminal = Terminal::open(&desk, "merges");
    terminal.wait_for("step 0/15").send(":8\r").wait_for("Will 3 MiB fit").send("nG").wait_for("step 15/15");
    assert_eq!(terminal.send("q").ends(), 0);
    Terminal::open(&desk, "").wait_for("1 of 42 lessons done, 1 of");
}

#[test]
fn a_click_picks_a_block() {
    let desk = Desk::new();
    desk.write("two.ron", TWO_STEPS);
    let mut terminal = Terminal::open(&desk, "two.ron");
    terminal.wait_for("step 0/2").send("l").wait_for("step 1/2").send("\x1b[<0;19;7M").wait_for("freed at step 2");
    assert_eq!(terminal.send("\x03").ends(), 0);
}

#[test]
fn a_signal_gives_the_terminal_back_and_keeps_unsaved_steps() {
    for signal in ["TERM", "HUP"] {
        let desk = Desk::new();
        desk.write("two.ron", TWO_STEPS);
        let mut terminal = Terminal::open(&desk, "two.ron");
        terminal
            .wait_for("step 0/2")
            .send(":alloc precious 1MiB\r")
            .wait_for("step 1/1")
            .signal(signal)
            .wait_for("Your unsaved steps are in");
        assert_eq!(terminal.ends(), 0);
        let mut again = Terminal::open(&desk, "");
        again.wait_for("Recovered steps").send("jj\r").wait_for("alloc precious");
    }
}

#[test]
fn watch_keeps_the_position_and_the_last_good_run() {
    let desk = Desk::new();
    desk.write("two.ron", TWO_STEPS);
    let mut terminal = Terminal::open(&desk, "two.ron --watch");
    terminal.wait_for("step 0/2").send("l").wait_for("step 1/2");
    desk.write("two.ron", TWO_STEPS.replace("Free", "Fere"));
    terminal.wait_for("did you mean `Free`").wait_for("step 1/2");
    desk.write("two.ron", TWO_STEPS.replace("])", ", EmptyCache])"));
    terminal.wait_for("step 1/3");
}

#[test]
fn a_file_that_does_not_open_is_an_error_on_the_plain_terminal() {
    let desk = Desk::new();
    assert_eq!(Terminal::open(&desk, "absent.ron").wait_for("error: absent.ron").ends(), 1);
}

#[test]
fn q_works_while_a_file_loads() {
    let desk = Desk::new();
    // Opening a pipe that has no writer never ends.
    assert!(std::process::Command::new("mkfifo").arg(desk.path("slow")).status().unwrap().success());
    assert_eq!(Terminal::open(&desk, "slow").wait_for("Reading").send("q").ends(), 0);
}
