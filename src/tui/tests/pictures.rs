//! That each picture agrees with its legend, its words and its figures.

use std::fmt::Write;

use ratatui::buffer::Cell;
use serde_json::{Value, json};

use super::*;
use crate::base::MIB;

fn text_of(app: &Inspector, panel: Panel) -> String {
    app.picture_of(panel, 100, 18).unwrap().text()
}

fn cells_of(app: &mut Inspector, panel: Panel, colour_mode: ColourMode) -> Vec<Cell> {
    app.theme.colour_mode = colour_mode;
    app.picture_of(panel, 100, 18).unwrap().cells().to_vec()
}

/// The colour of the square that stands before a word.
fn swatch(cells: &[Cell], word: &str) -> Option<Color> {
    let entry = format!("■ {word}");
    let spells_it = |run: &&[Cell]| run.iter().map(Cell::symbol).collect::<String>() == entry;
    cells.windows(entry.chars().count()).find(spells_it).map(|run| run[0].fg)
}

fn file(name: &str, content: &str) -> Inspector {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    app(path.to_str().unwrap(), &[])
}

/// One trace for each GPU.
fn snapshot(traces: &[Vec<Value>]) -> Inspector {
    file("trace.json", &json!({"segments": [], "device_traces": traces}).to_string())
}

fn event(action: &str, offset: u64, size: u64) -> Value {
    json!({"action": action, "addr": (1 << 40) + offset, "size": size})
}

#[test]
fn every_block_has_the_colour_that_the_legend_gives_it() {
    for colour_mode in [ColourMode::Dark, ColourMode::Light] {
        for (name, inputs) in
            [("merges", &[":11"][..]), ("merges", &[":11", "+"]), ("splits", &[":6"]), ("bump", &[":3"])]
        {
            let mut app = app(name, inputs);
            let map = cells_of(&mut app, Panel::Map, colour_mode);
            let second_shade = Some(app.theme.colour(Paint::Hue(0, true)));
            let used = [swatch(&map, "used"), second_shade, swatch(&map, "this step")];
            let chain = cells_of(&mut app, Panel::Chain, colour_mode);
            assert!(map.iter().any(|cell| cell.symbol() == "░"));
            for cell in map.iter().chain(&chain) {
                match cell.symbol() {
                    "░" => assert_eq!(Some(cell.bg), swatch(&map, "free"), "{name}"),
                    "█" => assert!(used.contains(&Some(cell.fg)), "{name}: {cell:?}"),
                    _ => {}
                }
            }
        }
    }
}

#[test]
fn a_jobs_map_gives_each_colour_one_name_and_its_holes_their_own() {
    for colour_mode in [ColourMode::Dark, ColourMode::Light] {
        let map = cells_of(&mut app(JOB, &[]), Panel::Map, colour_mode);
        assert!(swatch(&map, "weights").is_some() && swatch(&map, "used").is_none());
        let squares: Vec<Color> = map.iter().filter(|cell| cell.symbol() == "■").map(|cell| cell.fg).collect();
        assert!((1..squares.len()).all(|index| !squares[..index].contains(&squares[index])), "{squares:?}");
        // The greys start at 232.
        assert!(matches!(swatch(&map, "free"), Some(Color::Indexed(..232))));
    }
}

#[test]
fn a_legend_counts_the_names_that_it_has_no_room_for() {
    let mut app = app(JOB, &[]);
    app.theme.colour_mode = ColourMode::Dark;
    let map = app.picture_of(Panel::Map, 36, 12).unwrap().text();
    let legend = map.lines().nth(10).unwrap();
    assert!(legend.contains('■') && legend.contains(" +") && !legend.contains('…'), "{map}");
}

#[test]
fn a_free_block_has_no_sliver_and_its_words_share_one_box() {
    let map = text_of(&app("merges", &[":11"]), Panel::Map);
    assert!(!map.contains("▏░") && map.contains("░ free  ░") && map.contains("░ 8 MiB ░"), "{map}");
}

#[test]
fn the_chain_calls_a_split_a_split_and_a_merge_a_merge() {
    for (name, at, word, count, other) in
        [("merges", ":11", "▼ merge", 2, "split"), ("merges", ":3", "▼ split", 1, "merge")]
    {
        let chain = text_of(&app(name, &[at]), Panel::Chain);
        assert!(chain.matches(word).count() == count && !chain.contains(other), "{chain}");
    }
    // A plan grows at its end, which cuts nothing.
    let chain = text_of(&sandbox(&[":allocator tflite-arena", ":alloc a 1MiB", ":alloc b 1MiB"]), Panel::Chain);
    assert!(chain.contains("before") && !chain.contains("split"), "{chain}");
}

#[test]
fn bins_says_released_only_of_what_went_back_to_the_device() {
    let actions = ["segment_alloc", "alloc", "free_requested", "free_completed", "segment_free"];
    let mut app = snapshot(&[actions.map(|action| event(action, 0, 20 * MIB)).into()]);
    for (at, word, other) in [(":2", "taken", "released"), (":5", "released", "taken")] {
        press(&mut app, &[at]);
        let bins = text_of(&app, Panel::Bins);
        assert!(bins.contains(word) && !bins.contains(other), "{bins}");
    }
}

#[test]
fn stranded_bytes_have_one_figure() {
    let screen = app("bump", &[":8"]).picture(120, 40).text();
    let figures: Vec<_> = screen.split("stranded").skip(1).map(|rest| rest.split_whitespace().next()).collect();
    assert_eq!(figures, [Some("354"); 2], "{screen}");
}

#[test]
fn the_packing_draws_as_much_gap_as_there_is() {
    // Every segment is alike, and a quarter of it is a gap. At some heights, samples at even steps all fall in that quarter.
    let mut steps = String::new();
    for index in 0..128 {
        _ = write!(
            steps,
            r#"Alloc(name: "a{index}", size: "40MiB"), Free("a{index}"), Alloc(name: "b{index}", size: "30MiB"),"#
        );
    }
    let mut app = file(
        "alike.ron",
        &format!(
            r#"Scenario(allocators: ["torch"], capacity: "8GiB", steps: [{steps} Repeat(times: 400, steps: [Commit])])"#
        ),
    );
    press(&mut app, &[":400", "V"]);
    app.theme.colour_mode = ColourMode::Dark;
    let gap = app.theme.colour(Paint::Reserved);
    for height in 12..45 {
        let picture = app.picture_of(Panel::Packing, 60, height).unwrap();
        assert!(picture.text().contains("3.75 GiB used, 1.25 GiB in gaps"), "{}", picture.text());
        let (mut gaps, mut all) = (0, 0);
        let column = picture.cells().iter().skip(50).step_by(60).take(usize::from(height) - 3).skip(2);
        for cell in column {
            let lower = draw::BARS.iter().position(|bar| cell.symbol().starts_with(*bar)).unwrap();
            for (colour, eighths) in [(cell.fg, lower), (cell.bg, 8 - lower)] {
                gaps += if colour == gap { eighths } else { 0 };
                all += if colour == Color::Reset { 0 } else { eighths };
            }
        }
        // The bound's line hides the eighths of its row.
        assert!(gaps.abs_diff(all / 4) <= 3, "{gaps} of {all} eighths, at height {height}");
    }
}

#[test]
fn the_packings_cursor_stands_on_its_own_moment() {
    // A column has dozens of steps, and the large buffer lives for one.
    let idle = ":repeat 1000 commit";
    let mut app = sandbox(&[":allocator textbook", idle, ":alloc large 1MiB", ":free large", idle, idle, "V"]);
    app.theme.colour_mode = ColourMode::Dark;
    let gap = app.theme.colour(Paint::Reserved);
    for (at, is_live) in [(":1000", false), (":1001", true), (":1002", false)] {
        press(&mut app, &[at]);
        let picture = app.picture_of(Panel::Packing, 60, 18).unwrap();
        let foot = picture.cells().iter().rfind(|cell| cell.symbol() == "│" && cell.bg != Color::Reset).unwrap();
        assert_eq!(foot.bg != gap, is_live, "{}", picture.text());
    }
}

#[test]
fn the_packing_names_what_is_empty_above_a_single_segments_buffers() {
    let steps = [":allocator textbook", ":repeat 4 alloc b{i} 1MiB", ":free b0", ":free b3", ":free b2", "V"];
    let packing = text_of(&sandbox(&steps), Panel::Packing);
    assert!(packing.contains("1 MiB used, 1 MiB in gaps, 2 MiB above"), "{packing}");
}

#[test]
fn streams_with_no_lane_of_their_own_share_the_last() {
    let lines: Vec<String> = (0..10).map(|stream| format!(":alloc s{stream} 1MiB stream={stream}")).collect();
    let app = sandbox(&lines.iter().map(String::as_str).collect::<Vec<_>>());
    let timeline = app.picture_of(Panel::Timeline, 80, 10).unwrap().text();
    let last = timeline.lines().find(|line| line.contains("+7 more"));
    assert_eq!(last.map(|line| line.matches('•').count()), Some(7), "{timeline}");
    assert!(timeline.contains("stream 2") && !timeline.contains("stream 3"), "{timeline}");
    assert!(app.picture_of(Panel::Timeline, 80, 30).unwrap().text().contains("stream 9"));
}

#[test]
fn the_timeline_has_ticks_in_steps_or_in_each_gpus_own_seconds() {
    let timeline = text_of(&app("merges", &["G"]), Panel::Timeline);
    assert!([" step ", "▏4─", "▏10─", "12 MiB", "4 MiB"].iter().all(|tick| timeline.contains(tick)), "{timeline}");

    let trace = |microseconds_apart: u64| -> Vec<Value> {
        let mut events = vec![event("segment_alloc", 0, 2 * MIB)];
        for _ in 0..33 {
            events.extend(["alloc", "free_requested", "free_completed"].map(|action| event(action, 0, 512)));
        }
        events.push(event("segment_free", 0, 2 * MIB));
        for (index, event) in (0..).zip(&mut events) {
            event["time_us"] = json!(1_700_000_000_000_000 + index * microseconds_apart);
        }
        events
    };
    let mut app = snapshot(&[trace(500_000), trace(20_000)]);
    // Position 36 is just after the event that is 35 from the first.
    for (gpu, tick) in [(":gpu 1", "▏0.70 s"), (":gpu 0", "▏17.5 s")] {
        press(&mut app, &[gpu]);
        let timeline = text_of(&app, Panel::Timeline);
        assert!(timeline.contains(tick), "{timeline}");
    }
}

#[test]
fn the_mark_of_every_answer_is_in_sight() {
    for &(name, _) in crate::format::COURSE.iter().flat_map(|chapter| chapter.lessons) {
        let mut app = app(name, &[]);
        for position in app.app.session().unwrap().facts().questions.clone() {
            press(&mut app, &[&format!(":{position}")]);
            let reply = match app.app.session().unwrap().question().unwrap() {
                crate::workload::Question::Fits | crate::workload::Question::Where => "n",
                _ => ":answer 1",
            };
            press(&mut app, &[reply]);
            for (width, height) in [(80, 24), (60, 18), (40, 12)] {
                let screen = app.picture(width, height).text();
                assert!(screen.contains("✓ Right") || screen.contains("✕ Not quite"), "{screen}");
            }
        }
    }
}

#[test]
fn a_free_that_completes_at_once_has_one_row() {
    let mut app = snapshot(&[vec![
        event("segment_alloc", 0, 2 * MIB),
        event("alloc", 0, 512),
        event("alloc", 512, 1024),
        event("free_requested", 512, 1024),
        event("free_requested", 0, 512),
        event("free_completed", 0, 512),
        event("free_completed", 512, 1024),
        event("segment_free", 0, 2 * MIB),
    ]]);
    for (at, current) in [(":4", "▸4 free t3"), (":5", "▸5 free t2"), (":6", "▸6 freed t2"), (":7", "▸7 freed t3")]
    {
        press(&mut app, &[at]);
        let steps = text_of(&app, Panel::Steps);
        let rows_of = |name: &str| {
            steps.matches(&format!("free {name}")).count() + steps.matches(&format!("freed {name}")).count()
        };
        assert!(steps.contains(current) && rows_of("t2") == 1 && rows_of("t3") == 2, "{steps}");
    }
}

#[test]
fn the_size_of_a_request_is_not_cut_where_its_bar_wraps() {
    let app = app("mock-oom", &[]);
    let mut labelled = 0;
    for width in 28..80 {
        for height in 10..16 {
            let map = app.picture_of(Panel::Map, width, height).unwrap().text();
            if map.contains(" needs") {
                assert!(map.contains(" needs 1 GiB"), "{map}");
                labelled += 1;
            }
        }
    }
    assert!(labelled > 0);
}
