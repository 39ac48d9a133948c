//! What a student sees: stages, pictures, questions and scores.

use super::{app, press, sandbox, screen, shows};
use crate::format::COURSE;
use crate::tui::state::{AppCommand, TimeCommand};
use crate::tui::{Inspector, Panel};

fn panel(app: &Inspector, panel: Panel) -> String {
    app.picture_of(panel, 100, 18).unwrap().text()
}

/// The column at which some text starts, on the last row that has it.
fn column_of(text: &str, picture: &str) -> usize {
    let line = picture.lines().rfind(|line| line.contains(text)).unwrap_or_else(|| panic!("no `{text}` in\n{picture}"));
    line[..line.find(text).unwrap()].chars().count()
}

fn lit_sentence(app: &Inspector) -> Option<String> {
    panel(app, Panel::Why).lines().find_map(|line| Some(line.split_once('▸')?.1.trim_end_matches([' ', '│']).into()))
}

#[test]
fn each_stage_lights_its_sentence_and_the_keys_go_both_ways() {
    let mut app = app("merges", &[":9"]);
    let mut seen = Vec::new();
    for _ in 0..6 {
        press(&mut app, &["."]);
        seen.push(lit_sentence(&app));
    }
    let sentences = [
        "The 2 MiB block at the start of #0 is free again. It stays reserved.",
        "To its left, the segment ends.",
        "To its right, 2 MiB is free.",
        "Free neighbours of 2 MiB and 2 MiB merge into 4 MiB.",
        "The free 4 MiB is put in bin \"< 8 MiB\".",
    ];
    assert_eq!(seen[..5], sentences.map(|text| Some(text.to_owned())));
    for expected in seen.iter().rev() {
        assert_eq!((&lit_sentence(&app), app.run().unwrap().position()), (expected, 10));
        press(&mut app, &[","]);
    }
    assert_eq!(app.run().unwrap().position(), 9);
}

#[test]
fn play_shows_the_stages_and_stops_at_a_question() {
    let mut app = app("merges", &[":10", "space"]);
    let mut frames = Vec::new();
    while app.app.session().unwrap().dwell().is_some() {
        app.app.apply(AppCommand::time(TimeCommand::PlayOn));
        frames.push(screen(&mut app));
    }
    frames.dedup();
    assert_eq!(frames.len(), 6);
    assert!(frames[5].contains("Where will 3 MiB go") && !frames[4].contains("Where will"));
}

#[test]
fn the_scale_holds_stage_view_and_one_key_unfolds_it() {
    let mut app = sandbox(&[":capacity 1GiB", ":allocator ge-caching", ":alloc flag 1", ":alloc exact 512"]);
    press(&mut app, &[":alloc over 513", ":alloc loss 4", ":alloc row 300", ":2"]);
    let column = column_of("exact", &panel(&app, Panel::Map));
    for _ in 0..3 {
        press(&mut app, &["right"]);
        let map = panel(&app, Panel::Map);
        assert!(
            map.contains("≈ folded")
                && map.lines().any(|line| line.chars().skip(column).collect::<String>().starts_with("exact")),
            "{map}"
        );
    }
    press(&mut app, &["t"]);
    assert!(!panel(&app, Panel::Map).contains('≈'));
}

#[test]
fn an_idle_pool_does_not_set_the_scale_side_by_side() {
    let mut app = sandbox(&[":capacity 1TiB", ":allocator all", ":repeat 200 alloc b{i} 4KiB"]);
    let map = app.picture(120, 40).text();
    assert!(map.contains(" B a cell") && map.contains("≈ folded"), "{map}");
    press(&mut app, &["t"]);
    assert!(app.picture(120, 40).text().contains("GiB a cell"));
}

#[test]
fn each_kind_of_waste_has_its_texture_and_its_size() {
    for (file, at, texture, size) in [
        ("rounding", ":1", "▒▒▒▒", "+511 B"),
        ("three-quarters", ":3", "╱╱╱╱", "+1.75 MiB"),
        ("bump", ":4", "┼┼", "padding 50 B"),
        ("bump", ":5", "╳╳╳╳", "freed 150 B"),
        ("bump", ":8", "╲╲╲╲", "154 B"),
    ] {
        let map = panel(&app(file, &[at]), Panel::Map);
        assert!(map.contains(texture) && map.contains(size), "{map}");
    }
}

#[test]
fn labels_never_run_into_each_other() {
    for zoom in ["", "+"] {
        let map = panel(&app("overrun", &[":5", zoom]), Panel::Map);
        assert!(map.contains(" overrun ") && map.contains(" A write "), "{map}");
        assert!(panel(&app("commit", &[":10", zoom]), Panel::Map).contains(" 700.1 KiB"));
    }
}

#[test]
fn a_commit_has_its_spike_and_each_allocator_its_line() {
    assert!(!panel(&app("commit", &[":6"]), Panel::Timeline).contains('┃'));
    let timeline = panel(&app("commit", &[":7"]), Panel::Timeline);
    assert!(timeline.contains("700.25 KiB") && timeline.contains('┃') && timeline.contains("━━━"), "{timeline}");
    let timeline = panel(&app("all-five", &["G"]), Panel::Timeline);
    assert!(["ge-caching", "paddle", "tf-arena", "tflite-arena", "torch"].iter().all(|name| timeline.contains(name)));
}

#[test]
fn nothing_tells_the_answer_to_an_open_question() {
    let mut app = app("fragmentation", &[":12"]);
    let timeline = panel(&app, Panel::Timeline);
    let cursor = column_of("▲", &timeline);
    let beyond: String =
        timeline.lines().filter(|line| line.starts_with('│')).flat_map(|line| line.chars().skip(cursor + 4)).collect();
    assert!(beyond.chars().all(|symbol| " │".contains(symbol)), "{timeline}");
    let steps = panel(&app, Panel::Steps);
    assert!(steps.contains("alloc next 5 MiB") && !steps.contains("OOM"), "{steps}");
    press(&mut app, &["n"]);
    shows(&mut app, "Which of these");
    assert!(!panel(&app, Panel::Steps).contains("free r2"));
}

#[test]
fn numbers_and_choices_are_graded() {
    for (file, inputs, mark) in [
        ("three-quarters", &[":2", "8 space M i B enter"][..], "Right: it is 8 MiB"),
        ("three-quarters", &[":2", "8 enter"], "Right: it is 8 MiB"),
        ("three-quarters", &[":2", ":answer 8388608"], "Right: it is 8 MiB"),
        ("three-quarters", &[":2", ":answer 8KiB"], "Not quite: it is 8 MiB"),
        ("three-quarters", &[":2", ":answer eight"], "is not a size"),
        ("rounding", &[":2", ":answer 1024"], "Right: it is 1 KiB"),
        ("splits", &[":10", "2 enter"], "Right: it is 2"),
        ("splits", &[":10", ":answer 2MiB"], "is a count"),
        ("splits", &[":10", "E"], "would tell the answer"),
        ("commit", &[":6", "3"], "Right: the answer is \"700 KiB"),
        ("commit", &[":6", "1"], "Not quite: the answer is \"700 KiB"),
        ("commit", &[":6", "4"], "Choose from 1 to 3"),
        ("commit", &[":answer 4"], "No question is open"),
    ] {
        shows(&mut app(file, inputs), mark);
    }
}

#[test]
fn the_start_screen_has_the_score_of_first_answers() {
    let mut app = app("merges", &[":8", "y", ":8", "n", ":11", "down enter"]);
    shows(&mut app, "1 of 2 right");
    press(&mut app, &["G", "esc"]);
    shows(&mut app, "✓ 1/2");
    shows(&mut app, "1 of 42 lessons done");
}

#[test]
fn every_stage_of_every_lesson_is_drawn_and_its_words_fit() {
    let mut cut_short = Vec::new();
    for &(name, _) in COURSE.iter().flat_map(|chapter| chapter.lessons) {
        let mut app = app(name, &[]);
        assert_eq!(app.run().unwrap().workload().warnings, [""; 0], "{name}");
        let mut last = String::new();
        loop {
            let frame = app.picture(120, 40).text();
            if frame == last {
                break;
            }
            let small = screen(&mut app);
            if frame.contains("more: shift-tab") || small.contains("more: shift-tab") {
                cut_short.push(small);
            }
            last = frame;
            press(&mut app, &["."]);
        }
        let run = app.run().unwrap();
        assert_eq!(run.position(), run.steps(), "{name} has two frames alike:\n{last}");
    }
    assert!(cut_short.is_empty(), "{}", cut_short.join("\n"));
}

#[test]
fn an_answer_that_has_been_seen_scores_nothing() {
    let mut app = app("merges", &[":8", "right left n"]);
    shows(&mut app, "Right: it fails");
    shows(&mut app, "0 of 2 right");
}

#[test]
fn the_totals_follow_the_stages() {
    let mut app = app("release-and-retry", &[":9", ". ."]);
    for totals in
        ["reserved 32 MiB  used 2 MiB", "reserved 8 MiB  used 2 MiB", "reserved 40 MiB  used 2 MiB", "used 22 MiB"]
    {
        shows(&mut app, totals);
        press(&mut app, &["."]);
    }
}

#[test]
fn kernels_on_large_buffers_are_drawn_as_a_diagram_too() {
    let app = sandbox(&[":alloc b 12MiB", ":launch fill -> b", ":launch relu b -> b"]);
    assert!(panel(&app, Panel::Map).contains("A read, write 12 MiB"), "{}", panel(&app, Panel::Map));
}
