//! The inspector, driven by keys and clicks with no terminal.

mod edits;
mod lessons;
mod packing;
mod pictures;

use crossterm::event::{Event, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::style::{Color, Modifier};

use super::draw::Paint;
use super::input::keys::{self, KeyContext, bindings};
use super::state::{Exit, Overlay};
use super::*;

/// Real PyTorch wrote it on a mock driver.
const JOB: &str = "tests/data/jobs/mock-oom-second-forward.pickle.gz";

/// Likewise, under `record`.
const JOB_WITH_HOLDERS: &str = "tests/data/causes/mock-state_copy.pickle.gz";

fn app(file: &str, inputs: &[&str]) -> Inspector {
    let preferences =
        Preferences { theme: Theme { colour_mode: ColourMode::Mono, ..Theme::default() }, ..Preferences::default() };
    let mut app = Inspector::opened((!file.is_empty()).then(|| file.into()), preferences).unwrap();
    press(&mut app, inputs);
    app
}

fn press(app: &mut Inspector, inputs: &[&str]) {
    for input in inputs {
        app.perform(input).unwrap();
    }
}

fn screen(app: &mut Inspector) -> String {
    app.picture(80, 24).text()
}

fn shows(app: &mut Inspector, text: &str) {
    let screen = screen(app);
    assert!(screen.contains(text), "no `{text}` in\n{screen}");
}

fn sandbox(inputs: &[&str]) -> Inspector {
    app("", &[&["down enter"], inputs].concat())
}

#[test]
fn whole_screens() {
    for (name, file, inputs, (width, height)) in [
        ("start", "", &[][..], (80, 24)),
        ("merge", "merges", &[":11"], (80, 24)),
        ("arena", "bump", &[":10"], (120, 40)),
        ("overrun", "overrun", &[":5"], (80, 24)),
        ("buddies", "buddies", &[":8"], (120, 40)),
        ("fits", "fits", &[":9"], (120, 40)),
        ("comparison", "serving", &[":allocator textbook buddy torch", ":compare"], (80, 24)),
        ("side_by_side", "all-five", &[":9"], (80, 24)),
        ("search", "bins", &[":12"], (120, 40)),
        ("stage", "merges", &[":10", ". ."], (120, 40)),
        ("waste", "rounding", &[":5"], (120, 40)),
        ("commit", "commit", &[":7"], (120, 40)),
        ("snapshot", "mock-oom", &[], (120, 40)),
        ("sorted", "mock-oom", &["s"], (80, 24)),
        ("what_if", "mock-oom", &[":what-if expandable_segments:True"], (200, 50)),
        ("job", JOB, &[], (80, 24)),
        ("wide_job", JOB, &["{ )"], (200, 50)),
        ("holders", JOB_WITH_HOLDERS, &["B"], (80, 24)),
        ("packing", "knowing-the-future", &["G"], (80, 24)),
        ("model", "tests/data/models/branchy.tflite", &["p"], (120, 40)),
        ("race", "data-race", &["G"], (120, 40)),
        ("waits", "double-buffering", &[":12"], (80, 24)),
        ("queued_free", "stream-ordered", &[":5"], (80, 24)),
        ("graph", "graphs", &[":15"], (80, 24)),
        ("copy_on_write", "copy-on-write", &[":3"], (80, 24)),
        ("many_pages", "sampling", &[":150"], (120, 40)),
        ("physical_pages", "virtual-pages", &[":5"], (120, 40)),
        ("bitmaps", "two-level-fit", &[":7"], (80, 24)),
        ("help", "", &["? right right"], (80, 24)),
    ] {
        insta::assert_snapshot!(name, app(file, inputs).picture(width, height).text());
    }
}

#[test]
fn a_step_that_is_typed_without_its_colon_is_that_step() {
    let start = [
        ":allocator torch textbook",
        ":alloc a 4MiB",
        ":record_event e 0",
        ":capture g alloc t 8",
        ":alloc b 1MiB",
        "]",
    ];
    for line in [
        "alloc c 1MiB",
        "free a",
        "launch fill -> a",
        "write a 1",
        "wait_event e 1",
        "expect status=Ok",
        "resize a 8",
        "replay g",
        "sync 1",
    ] {
        let keys: Vec<String> =
            line.chars().map(|letter| if letter == ' ' { "space".into() } else { letter.into() }).collect();
        let mut bare = sandbox(&[&start[..], &[&keys.join(" "), "enter"]].concat());
        let mut usual = sandbox(&[&start[..], &[&format!(":{line}")]].concat());
        assert_eq!(screen(&mut bare), screen(&mut usual), "{line}");
    }
    // These are keys.
    assert!(!app("all-five", &["a l l l"]).has_overlay());
}

#[test]
fn the_start_screen_leads_through_the_course() {
    let mut app = app("", &["down down enter"]);
    shows(&mut app, "Why cache at all");
    press(&mut app, &["G esc"]);
    shows(&mut app, "Go on with lesson 2");
    press(&mut app, &["tab tab"]);
    shows(&mut app, "▸ 13");
}

#[test]
fn a_row_of_the_tree_by_holder_lights_that_holders_blocks() {
    let mut app = app(JOB_WITH_HOLDERS, &["B", "down"]);
    let lit = |app: &Inspector| {
        let session = app.app.session().unwrap();
        let (heap, highlight) = (session.revision().sim().heap(), session.highlight()?);
        let blocks = heap.blocks().map(|id| &heap[id]);
        let lit = blocks.filter(|block| highlight.covers(block, heap, session.workload(), &session.facts().job));
        Some(lit.map(|block| block.size).sum::<u64>() >> 20)
    };
    let lit_in_turn = [(); 4].map(|()| (lit(&app), press(&mut app, &["down"])).0);
    assert!(lit_in_turn.contains(&Some(96)), "{lit_in_turn:?}");
    press(&mut app, &["B"]);
    assert_eq!(lit(&app), None);
    shows(&mut self::app(JOB, &["B"]), "names no holders");
}

#[test]
fn a_tiny_live_block_shows_in_a_huge_free_one() {
    let mut app = sandbox(&[":allocator paddle-best-fit", ":alloc a 1GiB", ":alloc tiny 1", ":free a", ":commit"]);
    let map = screen(&mut app);
    assert!(map.contains("░█") && map.contains("tiny 1 B"), "{map}");
    press(&mut app, &["+"]);
    assert!(screen(&mut app).contains(['▏', '▕']));
}

#[test]
fn among_many_blocks_in_a_cell_the_picked_one_shows_and_the_free_share_is_drawn() {
    // Every cell has dozens of blocks, and a quarter of its bytes are free.
    let fill = r#":Repeat(times: 20000, steps: [Alloc(name: "a{i}", size: 48), Alloc(name: "b{i}", size: 16)])"#;
    let mut app = sandbox(&[":allocator paddle-best-fit,pool:1280000", fill, ":repeat 20000 free b{i}"]);
    let map = app.picture_of(Panel::Map, 80, 12).unwrap().text();
    assert!(map.matches('▊').count() > 400 && !map.contains(['▌', '▋', '▉']), "{map}");

    let emphasised = |app: &Inspector| app.picture_of(Panel::Map, 80, 12).unwrap().text().matches('▓').count();
    let before = emphasised(&app);
    press(&mut app, &["/a7777", "enter"]);
    assert!(emphasised(&app) > before);
}

#[test]
fn a_step_typed_in_the_past_forks_and_undo_comes_back() {
    let mut app = app("merges", &[":3", ":alloc mine 1MiB"]);
    shows(&mut app, "step 4/4");
    app.perform("u").unwrap();
    shows(&mut app, "step 3/15");
    app.perform("ctrl-r").unwrap();
    shows(&mut app, "alloc mine");
}

#[test]
fn a_typed_size_can_be_drawn_at_random() {
    let sizes = |line: &str| -> Vec<u64> {
        let app = sandbox(&[&format!(":repeat 20 {line}")]);
        app.run().unwrap().workload().steps.iter().map(|step| step.request().unwrap().size).collect()
    };
    let drawn = sizes(r#"Alloc(name: "b{i}", size: Random(min: 1, max: "64KiB", seed: 7))"#);
    assert!(drawn.len() == 20 && drawn[0] != drawn[1]);
    for size in [r#"Random(min: 1, max: "64KiB", seed: 7)"#, "random(1, 64 KiB, 7)", "Random(seed=7,min=1,max=64k)"] {
        assert_eq!(sizes(&format!("alloc b{{i}} {size} stream=1")), drawn, "{size}");
    }
    shows(&mut sandbox(&[":alloc a Random(9, 1)"]), "`min` is above `max`");
}

#[test]
fn a_kernel_is_launched_by_its_name_and_saved_as_a_load_and_a_launch() {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("mine.ron").display().to_string();
    let buffers = [":alloc x 24", ":alloc y 24", ":alloc z 16", ":write x -1 2 -3 4 5 6", ":launch relu x -> y"];
    let launches = [":launch matmul y x -> z", ":repeat 2 launch relu z -> z", ":read z", &format!(":save {saved}")];
    sandbox(&[&buffers[..], &launches].concat());
    assert_eq!(std::fs::read_to_string(&saved).unwrap().matches("LoadDynamicOp").count(), 2);
    // [0 2 0; 4 5 6] by [-1 2; -3 4; 5 6], and then Relu.
    shows(&mut app(&saved, &["G"]), "0 8 11 64");

    shows(&mut sandbox(&[":alloc x 24", ":launch add x -> x"]), "add takes 2 to read");
    shows(&mut sandbox(&[":alloc x 24", ":alloc y 20", ":launch matmul x y -> x"]), "no matrices");
}

#[test]
fn a_wrong_line_stays_to_be_mended() {
    let mut app = sandbox(&[":aloc a 4MiB"]);
    shows(&mut app, "did you mean `alloc`?");
    shows(&mut app, ":aloc a 4MiB");
    app.perform("esc : a l l o c space a space 4 enter : f r tab tab enter").unwrap();
    shows(&mut app, "2: free a");
}

#[test]
fn a_picked_block_leads_to_its_allocation_and_its_free() {
    let mut app = app("merges", &[":7", "/b3"]);
    shows(&mut app, "freed at step 8");
    for (key, position) in [("b", "step 4/"), ("e", "step 8/"), ("b x", "5: free b3")] {
        app.perform(key).unwrap();
        shows(&mut app, position);
    }
}

#[test]
fn the_allocator_marks_the_answer() {
    for (inputs, mark) in [
        (&[":8", "n"][..], "Right: it fails"),
        (&[":8", "y"], "Not quite: it fails"),
        (&[":11", "down enter"], "Right: it went to the start of #0"),
        (&[":11", "down down enter"], "Not quite"),
        (&[":11", "enter"], "Pick a block first"),
    ] {
        shows(&mut app("merges", inputs), mark);
    }
}

#[test]
fn a_question_is_about_the_first_allocator() {
    shows(&mut app("pinned-segment", &[":7", "a n"]), "Right: it fails");
}

#[test]
fn a_plan_counts_as_its_high_water_mark() {
    let steps = [":allocator tflite-arena ge-caching", ":repeat 4 alloc b{i} 2MiB", ":free b0"];
    assert!(!screen(&mut sandbox(&steps)).contains("least"));
    let mut app = sandbox(&[&steps[..], &[":alloc c 4MiB"]].concat());
    shows(&mut app, "least since step 6: tflite-arena, 12 MiB");
    shows(&mut app, "12 MiB planned");
}

#[test]
fn unsaved_steps_and_other_files_are_not_lost_unasked() {
    let folder = tempfile::tempdir().unwrap();
    let other = folder.path().join("other.txt");
    std::fs::write(&other, "(steps: [])").unwrap();
    let save = format!(":save {}", other.display());
    let mut app = sandbox(&[":alloc a 1", "q n", &save, "n"]);
    assert_eq!((app.app.exit(), &*std::fs::read_to_string(&other).unwrap()), (None, "(steps: [])"));
    press(&mut app, &[&save, "y", "q"]);
    assert!(app.app.exit() == Some(&Exit::Quit) && std::fs::read_to_string(&other).unwrap().contains("Alloc"));
}

#[test]
fn at_the_question_before_quitting_no_typed_line_can_quit() {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("my.ron");
    let mut app = sandbox(&[":alloc a 1", "q", "s a v e space m y", "esc", "q", &format!(":save {}", saved.display())]);
    assert_eq!(app.app.exit(), None);
    assert!(std::fs::read_to_string(&saved).unwrap().contains(r#"Alloc(name: "a", size: 1)"#));
    press(&mut app, &["q"]);
    assert_eq!(app.app.exit(), Some(&Exit::Quit));
}

#[test]
fn a_save_asks_before_it_replaces_what_an_editor_wrote_meanwhile() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mine.ron");
    std::fs::write(&path, "Scenario(steps: [Commit])").unwrap();
    let mut app = app(path.to_str().unwrap(), &[":alloc a 1", ":save"]);
    shows(&mut app, "Saved 1 step");
    std::fs::write(&path, "Scenario(steps: [Reset])").unwrap();
    press(&mut app, &[":save"]);
    shows(&mut app, "Another program has changed");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "Scenario(steps: [Reset])");
    press(&mut app, &["y"]);
    assert!(std::fs::read_to_string(&path).unwrap().contains("Alloc"));
}

#[test]
fn another_allocator_or_capacity_is_unsaved_and_a_what_if_is_not() {
    for (inputs, asks) in [
        (&[":allocator torch"][..], true),
        (&[":capacity 1GiB"], true),
        (&[":capacity 1GiB", "u"], false),
        (&[":allocator"], false),
        (&[":what-if torch"], false),
    ] {
        let mut app = app("merges", inputs);
        press(&mut app, &["q"]);
        assert_eq!(app.app.exit().is_none(), asks, "{inputs:?}");
    }
}

#[test]
fn colours_by_line_go_with_their_run_at_an_undo() {
    let mut app = app("merges", &[":alloc z 1MiB frame=a.py:1", "v"]);
    shows(&mut app, "█ a.py:1");
    press(&mut app, &["u"]);
    assert!(!screen(&mut app).contains("a.py"));
}

#[test]
fn a_fork_before_the_oom_is_explained_without_it() {
    shows(&mut app("mock-oom", &[":100", ":alloc extra 1MiB", "E"]), "No OOM is recorded");
}

#[test]
fn each_theme_paints_the_step_the_pick_and_the_verdict() {
    let colours_of = |app: &mut Inspector, symbol: &str| -> Vec<Color> {
        app.picture(80, 24).cells().iter().filter(|cell| cell.symbol() == symbol).map(|cell| cell.fg).collect()
    };
    for colour_mode in [ColourMode::Dark, ColourMode::Light] {
        let mut lesson = app("merges", &[":3"]);
        lesson.theme.colour_mode = colour_mode;
        let theme = lesson.theme;
        assert!(colours_of(&mut lesson, "█").contains(&theme.colour(Paint::Step)));
        assert!(!colours_of(&mut lesson, "█").contains(&theme.colour(Paint::Picked)));
        press(&mut lesson, &["["]);
        assert!(colours_of(&mut lesson, "█").contains(&theme.colour(Paint::Picked)));

        let mut failed = app("mock-oom", &[]);
        failed.theme.colour_mode = colour_mode;
        let picture = failed.picture(80, 24);
        let verdict =
            picture.cells().windows(2).find(|pair| pair[0].symbol() == "O" && pair[1].symbol() == "u").unwrap();
        assert_eq!((verdict[0].fg, verdict[0].modifier), (theme.colour(Paint::Bad), Modifier::BOLD));
    }
    let without_colour = app("mock-oom", &["]"]).picture(80, 24);
    assert!(without_colour.cells().iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)));
}

#[test]
fn a_saved_trace_replays_to_the_same_oom() {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("trace.ron").display().to_string();
    app("mock-oom", &[&format!(":save {saved}")]);
    shows(&mut app(&saved, &["G"]), "free 6.35 GiB in 26 blocks, largest 250 MiB");
}

#[test]
fn ascii_mode_has_a_stand_in_for_every_character() {
    for (file, at) in
        [("bump", ":10"), ("overrun", ":5"), ("pending-frees", ":3"), ("expandable-segments", ":13"), ("mock-oom", "s")]
    {
        let mut app = app(file, &[at]);
        let questions = screen(&mut app).matches('?').count();
        app.theme.ascii = true;
        let screen = screen(&mut app);
        assert!(screen.is_ascii() && screen.matches('?').count() == questions, "{screen}");
    }
}

#[test]
fn no_key_means_two_things_at_once() {
    let usual = bindings().filter(|binding| matches!(binding.context, KeyContext::Inspecting | KeyContext::Always));
    let mut keys: Vec<&str> = usual.flat_map(|binding| binding.keys).flat_map(|(names, _)| names.split(' ')).collect();
    keys.sort_unstable();
    assert!(keys.iter().all(|key| keys::parse(key).is_some()));
    assert_eq!(keys.windows(2).find(|pair| pair[0] == pair[1]), None);
}

#[test]
fn the_manual_has_the_key_table() {
    let manual = include_str!("../../../docs/inspector.md");
    let rows = bindings()
        .filter(|binding| !binding.help.is_empty())
        .map(|binding| format!("| `{}` | {} |", binding.long(), binding.help));
    let missing: Vec<String> = rows.filter(|row| !manual.contains(row)).collect();
    assert!(missing.is_empty(), "add these to docs/inspector.md:\n{}", missing.join("\n"));
}

#[test]
fn random_keys_clicks_and_sizes_always_give_a_frame() {
    let keys: Vec<&str> = bindings().flat_map(|binding| binding.keys).flat_map(|(names, _)| names.split(' ')).collect();
    let lines = [
        ":alloc z 3MiB",
        ":allocator all",
        ":capacity 64MiB",
        ":free z",
        ":reset",
        ":gpu 0",
        "/1MiB",
        ":repeat 300 alloc r{i} 100KiB",
        ":what-if tflite-arena",
        ":what-if release size>0",
        ":what-if drop size>1MiB",
        "/age>2",
    ];
    let files =
        ["", "mock-oom", "all-five", "rebase", "bump", "gap-reuse", "expandable-segments", "pending-frees", JOB];
    for seed in 0..36 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut app = app(files[seed as usize % files.len()], &[]);
        app.theme.colour_mode = [ColourMode::Dark, ColourMode::Mono][random.usize(..2)];
        let mut size = (80, 24);
        for _ in 0..250 {
            match random.u8(..20) {
                0..2 => size = (random.u16(1..220), random.u16(1..60)),
                2 => press(&mut app, &["esc", lines[random.usize(..lines.len())]]),
                3..8 => {
                    let kind =
                        [MouseEventKind::Down(MouseButton::Left), MouseEventKind::ScrollUp, MouseEventKind::ScrollDown]
                            [random.usize(..5) % 3];
                    app.handle(Event::Mouse(MouseEvent {
                        kind,
                        column: random.u16(..size.0),
                        row: random.u16(..size.1),
                        modifiers: KeyModifiers::NONE,
                    }));
                    app.do_work_here();
                }
                _ => app.perform(keys[random.usize(..keys.len())]).unwrap(),
            }
            // Letters typed at random must not become a command that touches a file.
            if matches!(app.app.overlay(), Overlay::Prompt(prompt) if prompt.text().len() > 1) {
                press(&mut app, &["esc"]);
            }
            let frame = app.picture(size.0, size.1).text();
            assert!(size.0 < 40 || size.1 < 12 || frame.contains('╭'), "seed {seed}:\n{frame}");
        }
    }
}

#[test]
fn the_suggested_what_if_is_for_the_allocator_that_runs() {
    let app = app("churn", &[":allocator tf-bfc", "w enter"]);
    assert!(app.run().unwrap().lanes[1].placer.to_string().starts_with("tf-bfc,"));
}

#[test]
fn a_typed_request_is_blamed_on_no_line_and_no_file() {
    let report = app("mock-oom", &[":215", ":alloc x 900MiB", "E"]).picture(200, 50).text();
    assert!(report.contains("vramscope tune FILE") && !report.contains("backward pass"), "{report}");
}

#[test]
fn another_gpu_keeps_the_allocators() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("two.json");
    let trace = |size: u64| serde_json::json!([{"action": "alloc", "addr": 1 << 30, "size": size}]);
    std::fs::write(&path, serde_json::json!({"segments": [], "device_traces": [trace(1024), trace(512)]}).to_string())
        .unwrap();
    let app = app(path.to_str().unwrap(), &[":what-if buddy", ":gpu 1"]);
    assert_eq!(app.run().unwrap().workload().evidence.gpu(), 1);
    assert_eq!(app.run().unwrap().lanes.len(), 2);
}

#[test]
fn typed_steps_that_a_reload_displaces_are_not_lost_without_a_question() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("watched.ron");
    std::fs::write(&path, "Scenario(steps: [Commit])").unwrap();
    let mut app = app(path.to_str().unwrap(), &[":alloc a 1"]);
    for steps in ["Commit, Reset", "Reset"] {
        std::fs::write(&path, format!("Scenario(steps: [{steps}])")).unwrap();
        assert!(app.reload_if_changed());
        app.do_work_here();
    }
    app.perform("q").unwrap();
    assert!(app.app.exit().is_none() && app.picture(120, 24).text().contains("from before the reload"));
    app.perform("esc u u").unwrap();
    app.perform(&format!(":save {}", folder.path().join("mine.ron").display())).unwrap();
    app.perform("q").unwrap();
    assert_eq!(app.app.exit(), Some(&Exit::Quit));
}
