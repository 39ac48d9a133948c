//! `plan`, models, and a file's own offsets. The models in `data/models` have random weights, and the facts about them are
//! from the rules of TensorFlow Lite 2.22's interpreter.

mod common;

use common::pty::Terminal;
use common::{Desk, in_project};
use serde_json::{Value, json};

/// Placed in their order, these need 7 bytes.
const FOUR: &str = "id,lower,upper,size\na,0,2,2\n\"b, kept\",0,4,2\nc,1,2,1\nd,2,4,3\n";

fn desk_with(name: &str, text: &str) -> Desk {
    let desk = Desk::new();
    desk.write(name, text);
    desk
}

fn model(name: &str) -> String {
    in_project("tests/data/models").join(name).display().to_string()
}

#[test]
fn a_written_plan_opens_as_a_packing_and_never_replaces_its_input() {
    let desk = desk_with("in.csv", FOUR);
    let found = desk.run("plan in.csv -o out.csv --format json").json();
    assert_eq!([&found["size"], &found["optimal"], &found["fits"]], [&json!(5), &json!(true), &Value::Null]);
    assert!(desk.read("out.csv").starts_with("id,lower,upper,size,offset\na,0,2,2,"));
    let again = desk.run("plan out.csv --format json").json();
    assert_eq!((&again["given"], &again["buffers"][1]["id"]), (&json!(5), &json!("b, kept")));
    assert!(desk.run("screenshot out.csv").succeeded().out.contains("given  5 B, at the bound"));

    desk.run("plan in.csv -o out.csv").succeeded();
    desk.run("plan in.csv -o in.csv").refused("it is the input");
    desk.run("plan out.csv -o in.csv").refused("would be lost");
    assert_eq!(desk.read("in.csv"), FOUR);
}

#[test]
fn a_capacity_is_met_or_refuted_or_left_unknown() {
    let desk = desk_with("in.csv", FOUR);
    assert!(desk.run("plan in.csv --capacity 5").succeeded().out.contains("It fits in 5 B."));
    let refuted = desk.run("plan in.csv --capacity 4");
    assert!(refuted.status == Some(3) && refuted.out.contains("No packing fits in 4 B."), "{}", refuted.out);
    let bound = &desk.run("plan churn --seconds 0 --format json").json()["lower_bound"];
    let open = desk.run(&format!("plan churn --seconds 0 --capacity {bound}"));
    assert!(open.status == Some(3) && open.out.contains("unknown") && !open.out.contains("optimal"), "{}", open.out);
}

#[test]
fn offsets_that_overlap_are_named_and_drawn_and_not_trusted() {
    let desk = desk_with("bad.csv", "id,lower,upper,size,offset\na,0,4,8,0\nb,3,6,8,4\n");
    let screen = desk.run("screenshot bad.csv").succeeded().out;
    assert!(screen.contains("at time 3, `a` and `b` both have the byte at 4") && screen.contains("╳╳"), "{screen}");
    let found = desk.run("plan bad.csv --format json").json();
    assert_eq!((&found["size"], &found["given"]), (&json!(16), &Value::Null));

    desk.write("some.csv", "id,lower,upper,size,offset\na,0,4,8,0\nb,3,6,8,-1\n");
    assert!(desk.run("plan some.csv").succeeded().out.contains("there is none for 1 buffer, such as `b`"));
}

#[test]
fn a_model_has_the_interpreters_lifetimes_and_arena() {
    let facts: Value = serde_json::from_str(include_str!("data/models/facts.json")).unwrap();
    for (name, facts) in facts.as_object().unwrap() {
        let found = Desk::new().run(&format!("plan '{}' --format json", model(name))).json();
        let tensor = |buffer: &Value| {
            let index: u64 = buffer["id"].as_str().unwrap().parse().unwrap();
            json!([index, buffer["lower"], buffer["upper"].as_u64().unwrap() - 1, buffer["size"]])
        };
        assert_eq!(found["buffers"].as_array().unwrap().iter().map(tensor).collect::<Value>(), facts["tensors"]);
        assert_eq!(found["interpreter"], facts["arena"], "{name}");
        assert!(
            found["size"].as_u64().unwrap() <= facts["arena"].as_u64().unwrap() && found["optimal"] == true,
            "{name}"
        );
        assert!(found["warnings"].to_string().contains("scratch"));
    }
}

#[test]
fn a_model_that_is_cut_short_says_so() {
    let desk = Desk::new();
    desk.write("cut.tflite", &std::fs::read(model("branchy.tflite")).unwrap()[..20_000]);
    let output = desk.run("plan cut.tflite");
    assert!(
        output.status == Some(1) && output.err.contains("cut.tflite") && output.err.contains("cut short"),
        "{}",
        output.err
    );
}

#[test]
fn a_name_that_is_used_again_gets_an_id_of_its_own() {
    let steps = r#"Alloc(name: "x", size: 4), Free("x"), Alloc(name: "x", size: 6), Reset, Alloc(name: "y", size: 5)"#;
    let found = desk_with("s.ron", &format!("Scenario(steps: [{steps}])")).run("plan s.ron --format json").json();
    let buffer = |id, lower, upper, size| json!({"id": id, "lower": lower, "upper": upper, "size": size, "offset": 0});
    assert_eq!(found["buffers"], json!([buffer("x", 1, 2, 4), buffer("x@3", 3, 4, 6), buffer("y", 5, 6, 5)]));
}

#[test]
fn compare_lists_the_plan_when_asked_and_it_gets_past_fragmentation() {
    let desk = Desk::new();
    let found = desk.run("compare mock-oom --plan --format json").json();
    let [own, plan] = &found["results"].as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!((&own["oom_at_step"], &plan["oom_at_step"]), (&json!(215), &Value::Null));
    assert_eq!((&plan["allocator"], &plan["most_held"]), (&json!("plan"), &found["lower_bound"]));
}

/// Random sizes and long lives leave a gap to the bound that no search closes.
#[cfg(unix)]
#[test]
fn ctrl_c_gives_the_best_so_far() {
    let churn = r#"Churn(count: 3000, size: Uniform(min: 1, max: "1MiB"), lifetime: Exponential(mean: 300), seed: 1)"#;
    let desk = desk_with("hard.ron", &format!("Scenario(steps: [{churn}])"));
    let mut terminal = Terminal::open(&desk, "plan hard.ron --seconds 100000 -o out.csv");
    terminal.wait_for("aiming for").send("\x03").wait_for("The plan is in out.csv");
    assert_eq!(terminal.ends(), 0);
    assert_eq!(desk.read("out.csv").lines().count(), 3001);
}
