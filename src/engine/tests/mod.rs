//! Stepping, seeking and forking, and the setup that every command shares.

mod copies;
mod graphs;
mod order;

use std::sync::Arc;

use super::*;
use crate::alloc::Event;
use crate::base::Progress;
use crate::fuzz::{opened, portrait, typed};
use crate::launch::{HazardKind, Operand};
use crate::workload::{Capacity, Step, Workload};

fn run(workload: Workload) -> Run {
    Run::build(Setup::as_written(workload), &Progress::default()).unwrap()
}

/// The offset of each request.
fn offsets(allocator: &str, lines: &str) -> Vec<u64> {
    let mut run = run(typed(allocator, lines));
    let offset = |position| {
        run.seek(position);
        run.lanes[0].sim.placement(&run.setup.workload).offset
    };
    (1..=lines.lines().count()).filter_map(offset).collect()
}

fn end(allocator: &str, lines: &str) -> Arc<Simulator> {
    run(typed(allocator, lines)).lanes[0].end.clone()
}

/// After steps with `|` between them.
fn after(allocator: &str, steps: &str) -> (Arc<Simulator>, Arc<Workload>) {
    let run = run(typed(allocator, &steps.replace(" | ", "\n")));
    assert_eq!(run.lanes[0].end.verify(), Ok(()));
    (run.lanes[0].end.clone(), run.setup.workload.clone())
}

/// Why the last step failed, or else its hazards, each with its buffers.
fn outcome(allocator: &str, steps: &str) -> String {
    let (sim, workload) = after(allocator, steps);
    let name = |operand| {
        if let Operand::Buffer(buffer, born) = operand { workload.buffer_name(buffer, born) } else { String::new() }
    };
    let hazards = sim.effect.iter().flat_map(|effect| &effect.hazards).map(|hazard| {
        let names = [hazard.buffer].into_iter().chain(hazard.victim).map(name).collect::<Vec<_>>();
        format!("{} {}", hazard.kind.name(), names.join(" "))
    });
    sim.reason().map_or_else(|| hazards.collect::<Vec<_>>().join(", "), String::from)
}

/// What the last step read.
fn values(allocator: &str, steps: &str) -> Vec<Option<f32>> {
    after(allocator, steps).0.effect.as_ref().unwrap().values.clone().unwrap()
}

#[test]
fn the_cases_of_the_originals_own_tests() {
    let preferred = end("ge-caching", "repeat 3 alloc a{i} 8MiB\nrepeat 3 free a{i}\nalloc b 8MiB prefer=a1");
    assert!(
        preferred.ctx.events.iter().any(|event| matches!(event, Event::Choose { block, .. } if block.segment == 1))
    );

    let three =
        "alloc a 80\nalloc b 60\nalloc c 90\nfree b\nalloc d 30\nfree d\nalloc e 60\nfree a\nfree e\nalloc f 140";
    assert_eq!(offsets("paddle-best-fit", three), [0, 80, 140, 80, 80, 0]);
    assert_eq!(end("paddle-best-fit", &format!("{three}\nfree f\nfree c")).free_blocks(), 1);

    let bumps = "alloc a 1 align=1\nalloc b 17 align=8\nalloc c 8 align=8\nalloc d 16 align=8\nalloc e 8 align=1";
    assert_eq!(offsets("tf-arena,block_size:1024", bumps), [0, 8, 32, 40, 56]);

    let gaps = "alloc a 2047\nalloc b 2047\nalloc c 2047\nfree a\nalloc d 1023\nalloc e 2047\nfree b\nalloc f 1023";
    assert_eq!(
        offsets("tflite-arena", &gaps.replace("47", "47 align=32").replace("23", "23 align=32")),
        [0, 2048, 4096, 0, 6144, 1024]
    );
}

#[test]
fn what_would_corrupt_an_original_is_refused() {
    for (allocator, lines, reason) in [
        ("ge-caching", "alloc a 18446744073709551105", "too_large"),
        ("ge-caching", "alloc a 8\nfree a\nalloc b 8\nfree a", "not_live"),
        ("paddle-best-fit", "alloc a 18446744073709551615", "out_of_memory"),
        ("tf-arena", "alloc a 8 align=2MiB", "bad_alignment"),
        ("tf-arena", "alloc a 18446744073709551615", "too_large"),
        ("tflite-arena", "alloc a 8 align=0", "bad_alignment"),
        ("tflite-arena", "alloc a 18446744073709551615", "too_large"),
        ("tflite-arena", "alloc a 8\ncommit\nalloc b 8\nwrite b 1", "not_committed"),
    ] {
        assert_eq!(end(allocator, lines).failure.map(StepFailure::reason), Some(reason), "{allocator}: {lines}");
    }
}

fn fill(floats: u64) -> String {
    format!("load_op fill inputs=[] outputs=[4] tasks=[Task(kernel:Fill(n:{floats},value:7),args:[Output(0)])]")
}

#[test]
fn a_launch_that_would_fault_is_rejected_and_changes_nothing() {
    for (allocator, before, floats, reason) in [
        ("paddle-best-fit", "alloc odd 1\nalloc a 8", 1, "misaligned"),
        ("paddle-best-fit,pool:8", "alloc a 8", 3, "out_of_segment"),
        ("ge-caching", "alloc a 8\nfree a\nempty_cache", 1, "out_of_segment"),
        ("torch,expandable_segments:True", "alloc a 20MiB", (5 << 20) + 1, "out_of_segment"),
        ("tflite-arena", "alloc a 8", 1, "not_committed"),
        ("ge-caching", "alloc a 1TiB", 1, "no_buffer"),
    ] {
        let sim = end(allocator, &format!("{before}\n{}\nlaunch fill -> a", fill(floats)));
        assert_eq!(sim.failure.map(StepFailure::reason), Some(reason), "{allocator}");
        assert_eq!(sim.ctx.device.memory().footprint(), 0);
    }
}

#[test]
fn an_overrun_names_each_victim_and_its_bytes() {
    let sim = end("paddle-best-fit", &format!("alloc a 8\nalloc b 8\nalloc c 16\n{}\nlaunch fill -> a", fill(5)));
    let hazards = sim.effect.iter().flat_map(|effect| &effect.hazards);
    let index = |victim| if let Some(Operand::Buffer(buffer, _)) = victim { buffer.index() } else { usize::MAX };
    let found: Vec<_> =
        hazards.map(|hazard| (hazard.kind, index(hazard.victim), hazard.bytes.offset, hazard.bytes.size)).collect();
    assert_eq!(found, [(HazardKind::Overrun, 1, 8, 8), (HazardKind::Overrun, 2, 16, 4)]);
}

#[test]
fn a_read_past_what_was_written_is_a_hazard() {
    let lines = "alloc a 16\nalloc b 16\nwrite a 1 2 3\nload_dynamic_op copy inputs=1 outputs=1 kernel=Copy\nlaunch copy a -> b";
    let hazards = |floats: u64| {
        end("torch", &format!("{lines} input_shapes=[[{floats}]] output_shapes=[[{floats}]]"))
            .effect
            .clone()
            .unwrap()
            .hazards
            .clone()
    };
    assert_eq!(hazards(3), []);
    assert_eq!(
        hazards(4).iter().map(|hazard| (hazard.kind, hazard.bytes.offset)).collect::<Vec<_>>(),
        [(HazardKind::UninitializedRead, 12)]
    );
}

const CHURN: &str = "Repeat(times: 6000, steps: [Alloc(name: \"a{i}\", size: Random(min: 1, max: \"64KiB\", seed: 1)), \
                     Alloc(name: \"b\", size: Random(min: 1, max: \"64KiB\", seed: 2)), Free(\"b\")])";

#[test]
fn seeking_across_checkpoints_equals_replaying() {
    for allocator in crate::alloc::ALLOCATORS {
        let mut run = run(typed(allocator.name, CHURN));
        for position in [18_000, 8_193, 8_192, 8_191, 9_000, 8_999, 0] {
            run.seek(position);
            assert_eq!(run.lanes[0].sim.verify(), Ok(()));
            let mut replayed = Simulator::start(&run.setup.workload, &run.lanes[0].placer, run.setup.budget).unwrap();
            (0..position).for_each(|_| replayed.step(&run.setup.workload.steps));
            assert!(portrait(&run.lanes[0].sim) == portrait(&replayed), "{} at {position}", allocator.name);
        }
    }
}

#[test]
fn a_checkpoint_at_any_step_changes_no_later_one() {
    // Small buffers of several alignments make an arena index its gaps, and shared ones leave frees pending.
    let mut random = fastrand::Rng::with_seed(1);
    let mut lines = String::from("repeat 200 alloc b{i} 1\n");
    for round in 0..600 {
        let name = format!("b{}", random.usize(..200));
        if round % 3 == 0 {
            lines += &format!("record_stream b{} {}\n", random.usize(..200), random.u8(1..3));
        }
        lines += &format!("free {name}\nalloc {name} {} align={}\n", random.u64(1..100), [4, 64][round % 2]);
        lines += ["", "sync 1\n", "empty_cache\n"][usize::from(round % 50 == 0) + usize::from(round % 100 == 0)];
    }
    for allocator in
        crate::alloc::ALLOCATORS.iter().map(|kind| kind.name).chain(["textbook,fit:next", "plan,seconds:0"])
    {
        let setup = Setup::as_written(typed(allocator, &lines));
        let steps = &setup.workload.steps;
        let mut plain = setup.start(setup.first()).unwrap();
        let mut restored = plain.clone();
        while plain.position < steps.len() {
            Checkpoint::of(&mut restored).restore(&mut restored);
            plain.step(steps);
            restored.step(steps);
            assert_eq!(restored.ctx.events, plain.ctx.events, "{allocator} at {}", plain.position);
        }
        assert!(portrait(&restored) == portrait(&plain), "{allocator}");
    }
}

#[test]
fn a_heap_that_was_once_large_has_stages_however_a_step_is_reached() {
    let mut run = run(typed("paddle-best-fit", "repeat 70000 alloc a{i} 1\nreset\nalloc b 1\nalloc c 1"));
    for position in [70_000, 70_001, 70_002, 70_003, 70_002] {
        run.seek(position);
        assert_eq!(run.lanes[0].before.is_some(), position > 70_001, "at {position}");
    }
    assert_eq!(run.lanes[0].before.as_ref().unwrap().heap().spare_footprint(), 0);
}

#[test]
fn a_flush_ends_pending_frees_from_the_lowest_up() {
    // The block for `c` is made last, and lies between the other two.
    let lines = "alloc a 1024\nalloc b 512\nfree a\nalloc a 512\nalloc c 512\nrecord_stream a 1\nrecord_stream b 1\n\
                 record_stream c 1\nfree b\nfree c\nfree a\nempty_cache";
    let completed = |event: &Event| if let Event::Complete { block } = event { Some(block.offset) } else { None };
    assert_eq!(end("torch", lines).ctx.events.iter().filter_map(completed).collect::<Vec<_>>(), [0, 512, 1024]);
}

#[test]
fn one_alignment_for_all_takes_the_gaps_that_a_search_of_each_would() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut lines = String::from("repeat 100 alloc b{i} 70\n");
    for _ in 0..500 {
        let name = random.usize(..100);
        lines += &format!("free b{name}\nalloc b{name} {}\n", random.u64(1..300));
    }
    // A buffer of another alignment, though it is gone at once, makes it look at each gap.
    let searched = offsets("tflite-arena", &format!("alloc odd 1 align=1\nfree odd\n{lines}"));
    assert_eq!(searched.len(), 551);
    assert_eq!(offsets("tflite-arena", &format!("alloc even 1\nfree even\n{lines}")), searched);
}

#[test]
fn a_fork_equals_a_run_from_the_start() {
    let mut original = run(typed("torch", CHURN));
    original.seek(9_000);
    let mut workload = Workload::clone(&original.setup.workload);
    workload.truncate(9_000);
    workload.steps.push(Step::Reset);
    let forked = original.fork(Arc::new(workload.clone()), &Progress::default()).unwrap();
    let fresh = run(workload);
    assert!(portrait(&forked.lanes[0].sim) == portrait(&fresh.lanes[0].end));
    assert_eq!(forked.lanes[0].history.summary(100..9_002), fresh.lanes[0].history.summary(100..9_002));
}

#[test]
fn a_capacity_turns_a_recording_into_a_replay_for_every_command() {
    let choices = SetupChoices { capacity: Some(Capacity(Some(80 << 30))), ..SetupChoices::default() };
    let setup = Setup::on(Arc::new(opened("mock-oom")), choices).unwrap();
    assert_eq!(setup.first().to_string(), "torch");
    assert_eq!(setup.flags(), ["--capacity", "80GiB"]);
    assert!(Run::build(setup, &Progress::default()).unwrap().lanes[0].end.failure.is_none());
}

#[test]
fn a_fork_before_an_oom_forgets_it() {
    let mut workload = opened("mock-oom");
    let oom = workload.last_oom().unwrap();
    workload.truncate(oom);
    workload.steps.push(Step::EmptyCache);
    assert_eq!((workload.last_oom(), workload.ends_at_oom(), workload.stated_totals()), (None, false, None));
}
