//! `textbook`, `buddy`, the built-in workloads, and `compare` on them.

mod common;

use common::Desk;
use serde_json::{Value, json};

/// `a=4` is a request, and `-a` a free. Gives each request's offset and block size.
fn blocks(allocator: &str, capacity: u64, steps: &str) -> Value {
    let step = |word: &str| match word.split_once('=') {
        Some((name, size)) => format!("Alloc(name: {name:?}, size: {size})"),
        None => format!("Free({:?})", &word[1..]),
    };
    let results = Desk::new().play(allocator, capacity, &steps.split_whitespace().map(step).collect::<Vec<_>>());
    let requests = results.iter().filter(|result| result["op"] == "alloc");
    requests.map(|result| json!([result["offset"], result["block_size"]])).collect()
}

#[test]
fn each_rule_of_textbook_decides_as_it_says() {
    // Holes of 4 at 0, 2 at 5, 6 at 8 and 3 at 15. The last allocation ended at 18.
    let holes = "a=4 w=1 b=2 x=1 c=6 y=1 d=3 z=2 -d d=3 -a -b -c -d";
    for (options, request, block) in [
        ("fit:first", "n=2", json!([0, 2])),
        ("fit:best", "n=2", json!([5, 2])),
        ("fit:worst", "n=2", json!([8, 2])),
        ("fit:next", "n=2", json!([0, 2])),
        ("fit:next", "m=5 n=2", json!([15, 2])),
        ("fit:next", "m=5 -m n=2", json!([8, 2])),
        ("min_split:2", "n=3", json!([0, 4])),
        ("merge:true", "-w n=7", json!([0, 7])),
        ("merge:false", "-w n=7", json!([null, null])),
        ("FIT=Best, merge:off", "n=3", json!([15, 3])),
        ("fit:first", "n=0", json!([null, 0])),
    ] {
        let found = blocks(&format!("textbook,{options}"), 20, &format!("{holes} {request}"));
        assert_eq!(found.as_array().unwrap().last().unwrap(), &block, "{options}: {request}");
    }
    assert_eq!(blocks("textbook,round:8", 20, "a=1 b=9"), json!([[0, 8], [null, null]]));
}

#[test]
fn buddy_halves_and_merges_only_with_the_buddy() {
    let found = blocks("buddy,min:2", 20, "a=1 b=2 c=2 d=2 e=5 -b -c f=4 -a g=4 -g -d -e h=16");
    assert_eq!(found, json!([[0, 2], [2, 2], [4, 2], [6, 2], [8, 8], [null, null], [0, 4], [0, 16]]));
}

#[test]
fn ge_caching_splits_at_its_ratio() {
    for (ratio, size, block) in [
        ("1/2", 262_144, 262_144),
        ("0.5", 262_656, 524_288),
        ("100%", 523_776, 523_776),
        ("1", 524_288, 524_288),
        ("0", 1, 524_288),
    ] {
        assert_eq!(
            blocks(&format!("ge-caching,split_ratio:{ratio}"), 1 << 20, &format!("a={size}")),
            json!([[0, block]])
        );
    }
    assert!(Desk::new().run("run merges -a ge-caching,split_ratio:75").exited(2).err.contains("from 0 to 1"));
}

/// Marks depend on them. If this fails, change the code back, and not the sums.
#[test]
fn the_built_in_workloads_never_change() {
    let desk = Desk::new();
    let mut sums = Vec::new();
    for workload in desk.run("compare workloads --format json").json()["workloads"].as_array().unwrap() {
        let name = workload["file"].as_str().unwrap();
        let steps = desk.run(&format!("run {name} -a textbook --device sim --format json")).json();
        let mut crc = flate2::Crc::new();
        for step in steps.as_array().unwrap() {
            assert_eq!(step["status"], "ok");
            crc.update(format!("{} {} {};", step["op"], step["block_size"], step["offset"]).as_bytes());
        }
        sums.push(format!("{name} {} {:08x}", workload["capacity"], crc.sum()));
    }
    assert_eq!(
        sums,
        [
            "churn 67108864 f76464d5",
            "training-loop 4294967296 b3ab57b1",
            "serving 4294967296 a0152fca",
            "defeats-first-fit 268435456 f4a4e9db",
            "defeats-next-fit 268435456 1bb7372d",
            "defeats-best-fit 268435456 890a4e89",
            "defeats-worst-fit 268435456 a548dd41"
        ]
    );
}

#[test]
fn each_fit_is_defeated_by_its_workload() {
    for fit in ["first", "next", "best", "worst"] {
        let found = Desk::new().run(&format!("compare defeats-{fit}-fit --format json")).json();
        let [loser, winner] = &found["results"].as_array().unwrap()[..] else { panic!() };
        assert_eq!(loser["allocator"], format!("textbook,fit:{fit}"));
        assert!(loser["utilisation"].as_f64().unwrap() < 0.85 && winner["utilisation"] == 1.0, "{found}");
    }
}

#[test]
fn a_churn_frees_each_buffer_when_its_time_is_up() {
    let steps = |churn: &str| {
        let results = Desk::new().play("textbook", 1000, &[format!("Churn(count: 3, size: Fixed(10), {churn})")]);
        assert!(results.iter().all(|result| result["status"] == "ok"));
        results.iter().map(|result| result["block_size"].as_u64().unwrap_or(0)).collect::<Vec<_>>()
    };
    assert_eq!(steps("lifetime: Fixed(0)"), [10, 0, 10, 0, 10, 0]);
    assert_eq!(steps("lifetime: Fixed(1)"), [10, 10, 0, 10, 0, 0]);
    assert_eq!(steps("lifetime: Fixed(1), keep: true"), [10, 10, 0, 10, 0]);
    assert_eq!(steps("lifetime: Fixed(9), growth: 1"), [10, 10, 11, 0, 10, 12, 0, 11, 0, 0, 0, 0]);
}

#[test]
fn a_bad_or_endless_churn_is_refused_with_its_place() {
    let desk = Desk::new();
    for (fields, message) in [
        ("count: 4000000000, size: Fixed(1), lifetime: Fixed(1)", "over the limit"),
        ("count: 100000, size: Fixed(1), lifetime: Fixed(100000), growth: 1", "over the limit"),
        ("count: 1, size: Uniform(min: 2, max: 1), lifetime: Fixed(1)", "`min` is above `max`"),
        ("count: 1, size: Fixed(1), lifetime: Mix([(1, OneOf([]))])", "OneOf needs"),
        ("count: 1, size: Normal(1), lifetime: Fixed(1)", "unknown distribution"),
        ("count: 1, size: \"4KiB\", lifetime: Fixed(1)", "Fixed("),
    ] {
        desk.write("bad.ron", format!("Scenario(steps: [\nChurn({fields})])"));
        desk.run("run bad.ron").refused("bad.ron:2:").refused(message);
    }
}

#[test]
fn a_typed_churn_is_saved_as_one_step() {
    let desk = Desk::new();
    desk.run("screenshot merges --keys ':churn 20 size=1KiB..4KiB lifetime=3 seed=7' --keys ':save mine.ron'")
        .succeeded();
    assert!(desk.read("mine.ron").contains("Churn("), "{}", desk.read("mine.ron"));
    assert_eq!(desk.run("run mine.ron --format json").json().as_array().unwrap().len(), 40);
}

#[test]
fn overhead_is_split_at_the_peak_and_adds_up() {
    let desk = Desk::new();
    let steps =
        r#"Alloc(name: "a", size: 300), Alloc(name: "b", size: 100), Free("a"), Alloc(name: "c", size: "1MiB")"#;
    desk.write("case.ron", format!("Scenario(capacity: \"64MiB\", steps: [{steps}, Free(\"b\")])"));
    let found = desk.run("compare case.ron -a textbook -a buddy -a textbook,fit:best --format json").json();
    let live = (1 << 20) + 100;
    let results = &found["results"];
    assert_eq!(results[0]["overhead"], json!({"live": live, "padding": 0, "holes": 300, "idle": 0}));
    assert_eq!(results[1]["overhead"], json!({"live": live, "padding": 28, "holes": (1 << 20) - 128, "idle": 0}));
    let column = |key: &str| json!([results[0][key], results[1][key], results[2][key]]);
    assert_eq!(column("rank"), json!([1, 3, 1]));
    assert_eq!(column("parts_at_step"), json!([null, 0, null]));
    assert_eq!(results[0]["blocks_searched"], 4);

    desk.write(
        "idle.ron",
        r#"Scenario(steps: [Alloc(name: "a", size: 1), Free("a"), Alloc(name: "b", size: "8MiB")])"#,
    );
    assert_eq!(desk.run("compare idle.ron --format json").json()["results"][0]["overhead"]["idle"], 512 << 10);

    let mut summed = 0;
    for file in ["workloads", "all-five commit mock-oom pending-frees rebase"] {
        for workload in
            desk.run(&format!("compare {file} -a all --format json")).json()["workloads"].as_array().unwrap()
        {
            for result in workload["results"].as_array().unwrap().iter().filter(|result| result["utilisation"] != 0.0) {
                let parts = result["overhead"].as_object().unwrap().values().map(|bytes| bytes.as_u64().unwrap());
                assert_eq!(parts.sum::<u64>(), result["most_held"], "{}: {result}", workload["file"]);
                summed += 1;
            }
        }
    }
    assert!(summed > 50, "{summed}");
}

#[test]
fn a_scorecard_counts_a_failure_as_nothing() {
    let found =
        Desk::new().run("compare fits no-merging -a textbook,fit:best -a textbook,merge:false --format json").json();
    let column = |key: &str| json!([found["scorecard"][0][key], found["scorecard"][1][key]]);
    assert_eq!(column("allocator"), json!(["textbook,fit:best", "textbook,merge:false"]));
    assert_eq!(column("score"), json!([1.0, 0.0]));
    assert_eq!(column("failures"), json!([0, 2]));
}

#[test]
fn allocators_that_fail_alike_are_not_said_to_place_every_block() {
    let output = Desk::new().run("compare all-five -a ge-caching -a buddy --capacity 12MiB").succeeded();
    assert!(output.out.contains("buddy does as ge-caching does, and fails with it."), "{}", output.out);
}

#[test]
fn a_rule_is_changed_beside_the_old_run_and_d_goes_to_where_they_part() {
    let desk = Desk::new();
    let screen = |keys: &str| {
        desk.run(&format!("screenshot defeats-first-fit -a textbook,fit:first --keys ':rule fit:best' {keys}"))
            .succeeded()
            .out
    };
    assert!(screen("").contains("▸ textbook,fit:best") && screen("").contains("textbook,fit:first"));
    assert!(screen("--keys :compare").contains("diverges from textbook,fit:first at step 49"));
    for keys in ["--keys d", "--keys 'G d'", "--keys :compare --keys d"] {
        assert!(screen(keys).contains("step 49/"), "{keys}");
    }
    assert!(screen("--keys 'd d'").contains("step 57/"), "there first fit alone takes more of the pool");
    let undone = screen("--keys u");
    assert!(undone.contains("textbook,fit:first") && !undone.contains("textbook,fit:best"), "{undone}");
}

#[test]
fn an_allocator_that_rejects_a_request_comes_last() {
    let desk = Desk::new();
    desk.write("a.csv", "id,lower,upper,size,alignment\na,0,2,1048576,128\nb,0,2,1024,0\n");
    let found = desk.run("compare a.csv -a tflite-arena -a tlsf --format json").json();
    let [arena, tlsf] = [&found["results"][0], &found["results"][1]];
    assert_eq!([&arena["rank"], &arena["rejected_at_step"], &tlsf["rank"]], [2, 0, 1]);
    assert_eq!(found["lower_bound"], 1048576 + 1024);
    assert!(desk.run("compare a.csv -a tflite-arena").out.contains("rejects step 1"));
}

#[test]
fn a_limit_in_bytes_holds_however_it_is_spelt() {
    let desk = Desk::new();
    let steps = r#"Alloc(name: "a", size: "100MiB"), Alloc(name: "b", size: "100MiB"), Free("a"), Alloc(name: "c", size: "150MiB")"#;
    desk.write("a.ron", format!(r#"Scenario(capacity: "1GiB", steps: [{steps}])"#));
    let [usual, other] = ["limit:256MiB", "Limit=256MiB"]
        .map(|limit| desk.run(&format!("tune a.ron -a tf-bfc,{limit}")).succeeded().out);
    assert_eq!(usual, other);
    desk.run("shrink a.ron -a tf-bfc,limit:256MiB -o small.ron").succeeded();
    assert_eq!(desk.explained("small.ron")["devices"][0]["ooms"][0]["request"], 150 << 20);
}
