//! Finding blocks, editing the program, and the menus.

use super::*;

fn wide(app: &mut Inspector) -> String {
    app.picture(120, 40).text()
}

fn edits(app: &Inspector) -> Vec<String> {
    app.run().unwrap().setup.choices.edits.iter().map(ToString::to_string).collect()
}

#[test]
fn whole_screens() {
    for (name, file, inputs, (width, height)) in [
        ("offers", "mock-oom", &["w"][..], (80, 24)),
        ("edited", JOB_WITH_HOLDERS, &["w enter"], (120, 40)),
        ("matches", "mock-oom", &["/serve.py:12 size>1MiB", "s"], (80, 24)),
        ("jumps", JOB, &[";"], (80, 24)),
    ] {
        insta::assert_snapshot!(name, app(file, inputs).picture(width, height).text());
    }
}

#[test]
fn edits_stack_undo_and_combine_with_a_setting() {
    let mut app = app("mock-oom", &[":what-if scale 2 serve.py:5"]);
    shows(&mut app, "Does not fit: OOM at event 4.");
    assert_eq!(app.run().unwrap().position(), 4);
    press(&mut app, &[":what-if scale 0.5 serve.py:6"]);
    shows(&mut app, "scale 2 serve.py:5 (1 allocation) + scale 0.5 serve.py:6");
    press(&mut app, &["u u", ":what-if release serve.py:16"]);
    shows(&mut app, "Does not fit");
    press(&mut app, &[":what-if expandable_segments:True"]);
    shows(&mut app, "Fits, as far as the trace goes.");
    let lanes: Vec<String> = app.run().unwrap().lanes.iter().map(|lane| lane.name()).collect();
    assert_eq!(lanes, ["recorded", "edited: torch,expandable_segments:True"]);
    press(&mut app, &["U"]);
    assert!(edits(&app).is_empty() && app.run().unwrap().lanes.len() == 1);
}

#[test]
fn an_edit_that_matches_nothing_stays_on_the_line() {
    let mut app = app("mock-oom", &[":what-if drop nowhere.py:1"]);
    shows(&mut app, "no allocation matches `nowhere.py:1`");
    assert!(matches!(app.app.overlay(), Overlay::Prompt(_)));
}

#[test]
fn w_is_about_what_is_picked() {
    let of_last_row = |file: &str, inputs: &[&str]| {
        let mut app = app(file, &[inputs, &["w"]].concat());
        let Overlay::Popup(popup) = app.app.overlay() else { panic!("{}", screen(&mut app)) };
        popup.rows.iter().find_map(|row| row.label.strip_prefix("drop ")).unwrap().to_owned()
    };
    assert_eq!(of_last_row("mock-oom", &[]), "serve.py:12");
    assert_eq!(of_last_row("mock-oom", &["/serve.py:5 size>1MiB"]), "serve.py:5 size>1MiB");
    assert_eq!(of_last_row("mock-oom", &["S up"]), "serve.py:5");
    assert!(of_last_row(JOB, &["down"]).starts_with("role:"));
    assert!(of_last_row(JOB_WITH_HOLDERS, &["B down"]).starts_with("holder:"));
}

#[test]
fn a_causes_fix_comes_first_and_lowers_the_peak_by_what_it_says() {
    let mut app = app("tests/data/causes/mock-state_copy-roomy.pickle.gz", &["w"]);
    shows(&mut app, "peak by 96.0 MiB");
    press(&mut app, &["enter"]);
    assert!(edits(&app)[0].starts_with("fix: "));
    let [before, after] = [0, 1].map(|lane| app.run().unwrap().lanes[lane].end.peak_requested);
    assert_eq!((before - after) >> 20, 96);
}

#[test]
fn a_free_in_the_middle_of_a_trace_keeps_the_later_events() {
    let mut app = app("mock-oom", &[":100", "/serve.py:12", "x", ":empty_cache"]);
    let run = app.run().unwrap();
    assert_eq!((run.steps(), run.position(), edits(&app).len()), (216, 102, 2));
    assert_eq!(run.lanes[0].sim.heap().requested_bytes() - run.lanes[1].sim.heap().requested_bytes(), 6 << 20);
    press(&mut app, &[":alloc extra 1MiB"]);
    shows(&mut app, "without its 114 later events");
}

#[test]
fn matches_sort_and_follow_the_cursor() {
    let mut app = app("mock-oom", &["/size>1MiB"]);
    let picked = |app: &Inspector| app.app.session().unwrap().picked().unwrap().allocation.unwrap().requested >> 20;
    shows(&mut app, "27 blocks, 1.15 GiB in all");
    assert_eq!(picked(&app), 1024);
    press(&mut app, &["down"]);
    assert_eq!(picked(&app), 6);
    press(&mut app, &["s s"]);
    shows(&mut app, "▼ line");
    press(&mut app, &["/age>200"]);
    shows(&mut app, "1 block, 1 GiB in all");
    press(&mut app, &[":150"]);
    shows(&mut app, "0 blocks");
    press(&mut app, &["esc"]);
    assert!(!screen(&mut app).contains("Matches"));
}

#[test]
fn the_menu_of_jumps_goes_where_the_keys_do() {
    for key in ["p", "O", "C", "M", "R", "}"] {
        let [by_key, by_menu] = [key.into(), format!("; {key}")].map(|keys| {
            let start = if key == "}" { "g" } else { "G" };
            app(JOB, &[start, &keys]).run().unwrap().position()
        });
        assert_eq!(by_key, by_menu, "{key}");
    }
    shows(&mut app("mock-oom", &["; v"]), "7.84 GiB");
}

#[test]
fn a_job_has_no_chain_until_a_block_is_picked_and_no_second_tree() {
    let mut app = app(JOB, &[]);
    assert!(!wide(&mut app).contains("Chain") && !wide(&mut app).contains("Bins"));
    assert!(!app.app.session().unwrap().paragraphs().iter().any(|paragraph| paragraph.text.contains(['█', '%'])));
    press(&mut app, &["]"]);
    assert!(wide(&mut app).contains("Chain") && wide(&mut app).contains("Bins"));
}
