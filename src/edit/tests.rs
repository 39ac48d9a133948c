use std::sync::Arc;

use super::*;
use crate::analysis::{NeedSearch, RunOutcome};
use crate::base::{MIB, Progress};
use crate::engine::{Setup, SetupChoices};
use crate::format::scenario;
use crate::fuzz::{opened, typed};
use crate::workload::{Allocations, Capacity, Role, lower_bound};

/// Real PyTorch wrote these on a mock driver.
const JOB: &str = "tests/data/causes/mock-kept_graph-roomy.pickle.gz";
const MID_RUN: &str = "tests/data/mock-train-wrapped.pickle.gz";

fn setup(workload: &Workload, edits: &[&str]) -> Setup {
    let edits = edits.iter().map(|edit| Edit::parse(edit).unwrap()).collect();
    Setup::on(Arc::new(workload.clone()), SetupChoices { edits, ..SetupChoices::default() }).unwrap()
}

fn outcome(setup: &Setup) -> RunOutcome {
    RunOutcome::of(setup, NeedSearch::Never, &Progress::default()).unwrap()
}

fn count(workload: &Workload, query: &str) -> usize {
    let edit = Edit::parse(&format!("drop {query}")).unwrap();
    apply(&Arc::new(workload.clone()), &[edit]).map_or(0, |edited| edited.edits()[0].allocations)
}

/// As a file has them.
fn steps(workload: &Workload) -> Vec<String> {
    let text = scenario::write(&workload.to_scenario(workload.steps.len()));
    text.lines().filter(|line| line.starts_with("        ")).map(String::from).collect()
}

#[test]
fn each_edit_gives_the_program_that_one_would_have_typed() {
    let program = "alloc a 1000 frame=f.py:1\nalloc b 8 frame=f.py:2\nalloc c 1001 frame=f.py:1\nfree a\nfree b";
    for (edits, expected) in [
        (&["drop f.py:1"][..], "alloc b 8 frame=f.py:2\nfree b"),
        (
            &["scale 0.1 f.py:1"],
            "alloc a 100 frame=f.py:1\nalloc b 8 frame=f.py:2\nalloc c 101 frame=f.py:1\nfree a\nfree b",
        ),
        (
            &["release f.py:1"],
            "alloc a 1000 frame=f.py:1\nalloc b 8 frame=f.py:2\nfree a\nalloc c 1001 frame=f.py:1\nfree b",
        ),
        (
            &["pool b"],
            "alloc a 1000 frame=f.py:1\nalloc b 8 pool=1 frame=f.py:2\nalloc c 1001 frame=f.py:1\nfree a\nfree b",
        ),
        (
            &["empty-cache c", "release f.py:1"],
            "alloc a 1000 frame=f.py:1\nalloc b 8 frame=f.py:2\nfree a\nempty_cache\nalloc c 1001 frame=f.py:1\nfree b",
        ),
        (&["scale 200 b", "drop size>1000"], "alloc a 1000 frame=f.py:1\nfree a"),
    ] {
        let edited = setup(&typed("torch", program), edits).workload;
        assert_eq!(edited.steps.len(), 5, "{edits:?}");
        assert_eq!(steps(&edited), steps(&typed("torch", expected)), "{edits:?}");
    }
}

#[test]
fn a_query_picks_by_whole_names() {
    let lines = "alloc a 1MiB frame=/work/serve.py:12\nalloc b 2MiB stream=1 frame=/work/observe.py:12\n\
                 alloc c 3MiB frame=/work/serve.py:120\nfree c\nalloc ab 3MiB frame=/other/serve.py:12";
    let workload = typed("torch", lines);
    for (query, expected) in [
        ("serve.py:12", 2),
        ("work/serve.py:12", 1),
        ("SERVE.py", 3),
        ("work", 0),
        ("has:work", 3),
        ("a", 1),
        ("size>1MiB", 3),
        ("Size >= 1 MiB  size < 3 MiB", 2),
        ("3 MiB", 2),
        ("serve.py:12 >1M", 1),
        ("stream:1", 1),
        ("age>2", 2),
    ] {
        assert_eq!(count(&workload, query), expected, "{query}");
    }
    let names = workload.stacks.all_frames().map(|frame| Query::name_of(frame.line, &workload.stacks));
    assert_eq!(Vec::from_iter(names), ["work/serve.py:12", "observe.py:12", "serve.py:120", "other/serve.py:12"]);
}

#[test]
fn a_slip_is_named() {
    for (edit, complaint) in [
        ("dorp a", "did you mean `drop`"),
        ("pool", "say which allocations"),
        ("scale train.py:3", "is not a factor"),
        ("scale 0 a", "is not a factor"),
        ("scale -1 a", "is not a factor"),
        ("drop role:activation", "did you mean `activations`"),
        ("drop rol:weights", "did you mean `role`"),
        ("drop szie>3", "did you mean `size`"),
        ("drop size>1,5GiB", "a comma"),
        ("drop stream:x", "needs a number"),
    ] {
        let error = Edit::parse(edit).unwrap_err();
        assert!(error.contains(complaint), "{edit}: {error}");
    }
}

#[test]
fn an_edit_reads_back_as_it_is_shown() {
    let made = Query::of(vec![QueryTerm::Name("my job.py:3".into()), QueryTerm::Holder("ckpt['model']".into())]);
    let typed =
        ["scale 0.050 a", "scale 1/3 size > 1 MiB", "EMPTY_CACHE role:weights"].map(|text| Edit::parse(text).unwrap());
    for edit in typed.into_iter().chain([Edit::Matching(EditAction::Pool, made)]) {
        assert_eq!(Edit::parse(&edit.to_string()), Ok(edit));
    }
}

#[test]
fn release_ends_with_the_iteration_and_roles_stay() {
    let original = opened(JOB);
    let job = Job::of(&original);
    let edited = setup(&original, &["release role:activations"]).workload;
    let starts = job.iteration_starts();
    let outlive = |workload: &Workload| {
        let rows = Allocations::of(workload).rows.into_iter().filter(|row| job.role_of_row(row) == Role::Activations);
        rows.filter(|row| starts.iter().any(|&start| row.start() < start && row.reaches(start + 1))).count()
    };
    assert!(outlive(&original) > 0 && outlive(&edited) == 0);
    assert_eq!(Job::of(&edited).phases, job.phases);
}

#[test]
fn the_cache_can_be_emptied_just_once_in_each_iteration() {
    let original = opened(JOB);
    let edited = setup(&original, &["empty-cache-once size>0"]).workload;
    let calls = (0..edited.steps.len()).filter(|&step| edited.steps[step].parts().len() > 1);
    assert_eq!(Vec::from_iter(calls), Job::of(&original).iteration_starts());
}

/// The replay, the table and a saved scenario are three readings of an edited trace.
#[test]
fn all_readings_of_an_edited_trace_agree() {
    let mut random = fastrand::Rng::with_seed(1);
    let actions = ["drop", "scale 0.3", "scale 2", "release", "pool", "empty-cache"];
    for file in ["mock-oom", JOB, MID_RUN] {
        let original = Arc::new(opened(file));
        let queries = ["size>1MiB", "size<8MiB", "age>50", "age<20"];
        for _ in 0..12 {
            let mut edit =
                || Edit::parse(&format!("{} {}", random.choice(actions).unwrap(), random.choice(queries).unwrap()));
            let edits = vec![edit().unwrap(), edit().unwrap()];
            let choices =
                SetupChoices { edits: edits.clone(), capacity: Some(Capacity(None)), ..SetupChoices::default() };
            let Ok(edited) = Setup::on(original.clone(), choices) else { continue };
            let replay = outcome(&edited).replay;
            assert_eq!(replay.peak_requested, lower_bound(&edited.workload).bytes, "{file}: {edits:?}");
            let saved = outcome(&Setup::as_written(edited.to_scenario())).replay;
            assert_eq!(saved.peak_requested, replay.peak_requested, "{file}: {edits:?}");
        }
    }
}

#[test]
fn blocks_older_than_the_trace_are_edited_too() {
    let original = opened(MID_RUN);
    let older = |edit: &str| setup(&original, &[edit]).workload;
    assert!(original.evidence.older_bytes() > MIB);
    assert_eq!(older("scale 2 size>0").evidence.older_bytes(), 2 * original.evidence.older_bytes());
    assert_eq!(older("drop size>0").evidence.older_bytes(), 0);
    assert!(older("pool size>0").evidence.older_requests().all(|(request, _)| request.pool.is_private()));
}

#[test]
fn a_pool_cures_the_example_and_the_original_still_fails_beside_it() {
    let both = setup(&opened("mock-oom"), &["pool serve.py:12"]).beside_original();
    assert_eq!([0, 1].map(|lane| outcome(&both.only(lane)).replay.oom_at_step), [Some(215), None]);
}
