//! Verdicts, comparisons, tuning and shrinking, on small scenarios and recorded files.

mod agreement;
mod verdicts;

use super::*;
use crate::base::{MIB, Progress};
use crate::engine::{Placer, Setup, SetupChoices};
use crate::format::scenario;
use crate::fuzz::{opened, typed};
use crate::report;
use crate::workload::{Capacity, Workload};

fn mock(name: &str) -> Workload {
    opened(&format!("{}/tests/data/mock-{name}.pickle.gz", env!("CARGO_MANIFEST_DIR")))
}

fn setup(workload: &Workload) -> Setup {
    Setup::as_written(workload.clone())
}

fn explained(workload: &Workload) -> Explanation {
    explain(&setup(workload), &Progress::default()).unwrap()
}

fn lead(workload: &Workload) -> String {
    report::explanation(&explained(workload), workload, &report::Commands::new("f".as_ref(), &setup(workload)))
        .iter()
        .take(6)
        .map(|paragraph| &*paragraph.text)
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn the_model_reproduces_every_placement() {
    for name in ["capacity-oom", "torch-2.1.2-oom", "two-stream-tight", "train-wrapped", "leak-oom"] {
        let found = explained(&mock(name));
        let model = found.model.unwrap();
        assert!(
            model.allocations > 100 && model.matched == model.allocations && model.repairs == 0,
            "{name}: {model:?}"
        );
    }
}

#[test]
fn the_recorded_setting_replays_to_the_recorded_end() {
    for name in ["capacity-oom", "torch-2.1.2-oom", "train-wrapped", "leak-oom"] {
        let workload = mock(name);
        let found = compare(&setup(&workload), &Progress::default()).unwrap();
        assert_eq!(
            (found.results[0].replay.oom_at_step, found.results[0].replay.peak_reserved),
            (workload.last_oom(), workload.evidence.peak_reserved()),
            "{name}"
        );
    }
}

#[test]
fn a_report_leads_with_what_an_expert_would_say() {
    let tight = |allocator: &str, capacity: u64, lines: &str| Workload {
        capacity: Some(capacity * MIB),
        ..typed(allocator, lines)
    };
    for (workload, words) in [
        (mock("capacity-oom"), "the activations do not fit"),
        (mock("leak-oom"), "from train.py:128. 9 earlier passes each left a graph"),
        (mock("torch-2.1.2-oom"), "after step 1: the activations do not fit"),
        (mock("train-wrapped"), "probably the backward pass, after train.py:88"),
        (mock("no-history"), "_record_memory_history"),
        (opened("mock-oom"), "serve.py:12: its 156 MiB keeps 6.35 GiB"),
        (tight("torch", 18, "alloc a 2MiB"), "needs a whole 20 MiB segment"),
        (
            tight("torch", 210, "alloc a 200MiB stream=1\nfree a\nalloc b 2MiB stream=1\nalloc c 64MiB"),
            "idle memory on another stream",
        ),
        (tight("torch", 210, "alloc a 200MiB pool=1\nfree a\nalloc c 64MiB"), "idle memory in a private pool"),
        (
            tight("torch,per_process_memory_fraction:0.1", 1000, "alloc a 90MiB\nfree a\nalloc b 2MiB\nalloc c 89MiB"),
            "a limit of 100 MiB",
        ),
        (tight("tf-arena", 2, "alloc a 1MiB\nfree a\nalloc b 2MiB"), "stranded memory"),
    ] {
        assert!(lead(&workload).contains(words), "no `{words}` in:\n{}", lead(&workload));
    }
}

#[test]
fn a_plan_that_is_never_committed_does_not_win_with_nothing() {
    let workload = typed("tflite-arena", "alloc a 2MiB\nalloc b 2MiB\nfree a\nalloc c 3MiB");
    let found = compare(&setup(&workload), &Progress::default()).unwrap();
    let row = &report::comparison(&found, &workload)[3].text;
    assert!(["* 7 MiB", "+40%", "not committed"].iter().all(|words| row.contains(words)), "{row}");
}

#[test]
fn a_healthy_loop_does_not_grow() {
    for name in ["two-stream-tight", "train-wrapped"] {
        let found = explained(&mock(name));
        assert!(found.job.iterations() >= Some(4) && found.growth.is_empty(), "{name}");
    }
}

#[test]
fn a_segments_free_bytes_are_shared_by_busy_bytes() {
    let workload = typed("torch", "alloc a 2MiB frame=a.py:1\nalloc b 6MiB frame=b.py:1");
    let kept: Vec<_> = explained(&workload)
        .held_at_end
        .by_non_releasable()
        .iter()
        .map(|holder| (holder.live / MIB, holder.non_releasable / MIB))
        .collect();
    assert_eq!(kept, [(6, 9), (2, 3)]);
}

#[test]
fn tune_finds_a_cure_and_a_true_boundary() {
    let workload = opened("mock-oom");
    let progress = Progress::default();
    let found = tune(&setup(&workload), &progress).unwrap();
    let best = found.results.iter().find(|result| result.spec == found.recommended().unwrap().spec).unwrap();
    let fails_in = |capacity: u64| {
        let placers = vec![Placer::Allocator(best.spec.clone())];
        let choices = SetupChoices { placers, capacity: Some(Capacity(Some(capacity))), ..SetupChoices::default() };
        compare(&Setup::on(workload.clone().into(), choices).unwrap(), &progress).unwrap().results[0]
            .replay
            .oom_at_allocation
            .is_some()
    };
    assert!(best.passes() && !fails_in(best.min_capacity.unwrap()) && fails_in(best.min_capacity.unwrap() - 2 * MIB));
}

#[test]
fn tune_promises_nothing_that_the_job_cannot_have() {
    let tuned = |name| tune(&setup(&mock(name)), &Progress::default()).unwrap();
    assert!(matches!(tuned("capacity-oom").conclusion, Conclusion::NoneGetsPast { .. }));
    let results = tuned("torch-2.1.2-oom").results;
    let is_new = |result: &SettingResult| {
        result.spec.options.contains("large_segment") || result.spec.options.contains("fraction")
    };
    assert!(results.len() > 5 && !results.iter().any(is_new));
}

#[test]
fn a_shrunk_run_is_short_and_fails_the_same_way() {
    let limited = typed(
        "torch,per_process_memory_fraction:0.025",
        "repeat 9 alloc x{i} 512\nalloc a 90MiB\nfree a\nalloc b 2MiB\nalloc c 89MiB",
    );
    // The largest free block is what the sum of all 60 leaves of a page.
    let summed = typed(
        "torch,expandable_segments:True",
        "Repeat(times: 60, steps: [Alloc(name: \"a{i}\", size: Random(min: \"2MiB\", max: \"9MiB\"))])\nalloc b 4GiB",
    );
    for workload in
        [opened("mock-oom"), mock("leak-oom"), mock("torch-2.1.2-oom"), opened("fragmentation"), limited, summed]
    {
        let shrunk = shrink(&setup(&workload), &Progress::default()).unwrap();
        let written = report::annotate(&shrunk, &workload, true);
        assert!(written.steps.len() <= 25 && shrunk.is_reproduced_by(&written), "{}", workload.title);
        assert!(!scenario::write(&written).contains(".py"));
    }
}
