//! No command contradicts another, on any fixture or on random tight workloads.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::alloc::Spec;
use crate::format::built_in_names;
use crate::heap::State;
use crate::plan::PlanGoal;
use crate::workload::{Allocations, lower_bound};

const SETTINGS: [&str; 8] = [
    "torch",
    "torch",
    "torch,expandable_segments:True",
    "torch,max_split_size_mb:32",
    "torch,roundup_power2_divisions:2",
    "torch,expandable_segments:True,max_split_size_mb:64",
    "torch,per_process_memory_fraction:0.7",
    "torch,garbage_collection_threshold:0.5,per_process_memory_fraction:0.8",
];

/// Random steps on streams and in pools, up to the first that runs out of memory.
fn tight_workload(random: &mut Rng) -> Option<Workload> {
    let streams = random.u32(1..=3);
    let pools = random.u32(0..=2);
    let mut lines = Vec::new();
    for pool in 1..=pools {
        let [no_split, use_on_oom, flushes] = [8, 4, 2].map(|odds| random.u8(..odds) == 0);
        lines.push(format!("create_pool {pool} no_split={no_split} use_on_oom={use_on_oom} flushes={flushes}"));
    }
    let mut live = Vec::new();
    for index in 0..150 {
        match random.u8(..20) {
            0..8 if !live.is_empty() => lines.push(format!("free b{}", live.swap_remove(random.usize(..live.len())))),
            8 if !live.is_empty() => lines.push(format!("record_stream b{} 2", live[random.usize(..live.len())])),
            9 => lines.push("sync 2".into()),
            _ => {
                let most = [MIB, 10 * MIB, 100 * MIB, 100 * MIB, 400 * MIB][random.usize(..5)];
                let pool = if random.u8(..4) == 0 { random.u32(..=pools) } else { 0 };
                lines.push(format!(
                    "alloc b{index} {} stream={} pool={pool}",
                    random.u64(1..most),
                    random.u32(..streams)
                ));
                live.push(index);
            }
        }
    }
    let capacity = Some(random.u64(150..500) * 2 * MIB);
    let mut workload = Workload { capacity, ..typed(SETTINGS[random.usize(..SETTINGS.len())], &lines.join("\n")) };
    let failure = compare(&setup(&workload), &Progress::default()).unwrap().results[0].replay.oom_at_step?;
    workload.truncate(failure + 1);
    Some(workload)
}

/// Whether the line that a user would paste gets through `compare`.
fn gets_past(workload: &Workload, line: &str) -> bool {
    let placers = vec![Placer::Allocator(Spec::parse(&format!("torch,{line}")).unwrap())];
    let setup = Setup::on(workload.clone().into(), SetupChoices { placers, ..SetupChoices::default() }).unwrap();
    compare(&setup, &Progress::default()).unwrap().results[0].replay.passes()
}

fn check_table(tuning: &Tuning) {
    let available = tuning.budget.available().unwrap();
    for result in &tuning.results {
        let need = result.min_capacity.unwrap();
        assert_eq!(need <= available, result.passes(), "{} needs {need} of {available}", result.spec);
        assert!(need >= tuning.lower_bound);
    }
    match &tuning.conclusion {
        Conclusion::Recommend { .. } => {}
        Conclusion::NoneGetsPast { .. } | Conclusion::RequestTooLarge { .. } => {
            assert!(!tuning.results.iter().any(SettingResult::passes))
        }
        Conclusion::KeepAsItIs | Conclusion::CannotTell(_) => panic!("a script that fails is a failure"),
    }
}

fn check_advice(verdict: &Verdict, tuning: &Tuning, workload: &Workload) {
    let available = tuning.budget.available().unwrap();
    let passing = || tuning.results.iter().filter(|result| result.passes());
    let mut is_settled = false;
    for advice in &verdict.advice {
        match &advice.remedy {
            Remedy::Settings(TrialOutcome::Cure(cure)) => {
                assert!(gets_past(workload, &cure.line) && passing().any(|result| result.spec == cure.spec));
                assert_eq!(tuning.recommended(), Some(cure));
                is_settled = true;
            }
            Remedy::Settings(TrialOutcome::NoCure { .. }) => {
                assert!(passing().all(|result| result.spec.each_option().count() == 2), "only a pair is left to try");
                is_settled = true;
            }
            Remedy::HoldLess { bytes } => assert!(tuning.results[0].min_capacity.unwrap() >= available + bytes),
            Remedy::Basic(BasicRemedy::ShrinkTheRequest { .. }) => {
                assert!(matches!(tuning.conclusion, Conclusion::RequestTooLarge { .. }))
            }
            _ => {}
        }
    }
    assert!(is_settled || passing().next().is_none(), "a setting helps, and `explain` did not look");
}

#[test]
fn explain_tune_and_compare_tell_one_story() {
    let mut kinds = BTreeSet::new();
    let mut cures = 0;
    for seed in 0..400 {
        let Some(workload) = tight_workload(&mut Rng::with_seed(seed)) else { continue };
        // Shown if an assertion fails.
        println!("seed {seed}");
        let verdict = explained(&workload).verdicts.pop().unwrap();
        let tuning = tune(&setup(&workload), &Progress::default()).unwrap();
        check_table(&tuning);
        check_advice(&verdict, &tuning, &workload);
        assert!(tuning.recommended().is_none_or(|cure| gets_past(&workload, &cure.line)));
        assert_ne!(verdict.diagnosis.kind(), DiagnosisKind::Unknown, "in a script, all is known: {:?}", verdict.oom);
        cures += usize::from(tuning.recommended().is_some());
        kinds.insert(verdict.diagnosis.kind());
    }
    assert!(cures > 20, "{cures}");
    for kind in [
        DiagnosisKind::Fragmentation,
        DiagnosisKind::Limit,
        DiagnosisKind::OtherStream,
        DiagnosisKind::PrivatePool,
        DiagnosisKind::RequestTooLarge,
        DiagnosisKind::TooMuchLive,
    ] {
        assert!(kinds.contains(&kind), "no workload ends in {kind:?}");
    }
}

/// Every snapshot under `tests/data` that has requests, and every built-in file but the long workloads.
fn fixtures() -> Vec<Workload> {
    let files = ["tests/data", "tests/data/jobs"].into_iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let paths = files.map(|file| file.unwrap().path().display().to_string()).filter(|path| path.ends_with(".gz"));
    let mut workloads: Vec<Workload> =
        paths.chain(built_in_names().map(String::from)).map(|name| opened(&name)).collect();
    workloads
        .retain(|workload| workload.has_requests() && !workload.evidence.is_state() && workload.steps.len() < 12_000);
    assert!(workloads.len() > 45, "{}", workloads.len());
    workloads
}

#[test]
fn every_command_has_the_same_lower_bound() {
    let progress = Progress::default();
    for workload in fixtures() {
        let (name, setup) = (&workload.title, setup(&workload));
        let planned =
            plan(&workload, PlanGoal { capacity: None, time: Default::default(), threads: 1 }, &progress).unwrap();
        let bound = planned.lower_bound;
        assert!(bound > 0, "{name}");
        if workload.steps.iter().any(|step| matches!(step, crate::workload::Step::Resize(_))) {
            // A plan has room for a buffer and its copy at once, and an allocator that grows it in place needs none.
            assert!(compare(&setup, &progress).unwrap().lower_bound <= bound, "{name}");
            continue;
        }
        assert_eq!(compare(&setup, &progress).unwrap().lower_bound, bound, "{name}");
        assert_eq!(packing(&setup, setup.first(), &progress).unwrap().lower_bound, bound, "{name}");
        if workload.steps.len() < 3000 {
            let tuning = tune(&setup, &progress).unwrap();
            assert_eq!(tuning.lower_bound, bound, "{name}");
            assert!(tuning.results.iter().all(|result| result.min_capacity.is_none_or(|need| need >= bound)), "{name}");
        }
        if workload.evidence.is_trace() {
            let run = what_if::replay::replay(
                &workload,
                &Spec::parse("plan,seconds:0").unwrap(),
                Default::default(),
                &progress,
            );
            let run = run.unwrap();
            assert_eq!((run.peak_requested, run.passes() || workload.last_oom().is_some()), (bound, true), "{name}");
        }
    }
}

#[test]
fn the_table_has_what_the_heap_has_through_the_run() {
    for workload in fixtures().into_iter().filter(|workload| workload.evidence.is_trace()) {
        let setup = setup(&workload);
        let mut sim = setup.start(setup.first()).unwrap().silent();
        let table = Allocations::of(&workload);
        // The heap still has a block at the position between its free and the completion.
        for position in (0..workload.steps.len()).filter(|&step| workload.steps[step].request().is_some()).step_by(7) {
            sim.run_to(&workload.steps, position + 1);
            let heap = sim.heap();
            let used = heap
                .blocks()
                .filter(|&block| heap[block].state == State::Used)
                .filter_map(|block| heap[block].allocation);
            let in_heap: BTreeSet<_> =
                used.map(|allocation| (allocation.buffer, allocation.born, allocation.requested)).collect();
            let live = table.rows.iter().filter(|row| row.live().contains(&(position as u32 + 1)));
            assert_eq!(in_heap, live.map(|row| (row.buffer, row.born, row.size)).collect(), "{}", workload.title);
        }
    }
}

#[test]
fn a_table_that_is_written_out_replays_as_its_trace_does() {
    for workload in
        fixtures().into_iter().filter(|workload| workload.evidence.is_trace() && workload.last_oom().is_none())
    {
        let spec = Spec::parse("torch,roundup_power2_divisions:16").unwrap();
        let bound = lower_bound(&workload).bytes;
        let written = Allocations::of(&workload).to_workload(&workload, 0..0, 0);
        for capacity in [None, Some(bound + bound / 8)] {
            let [original, copy] = [&workload, &written].map(|workload| {
                let run =
                    what_if::replay::replay(workload, &spec, crate::device::Budget::of(capacity), &Progress::default())
                        .unwrap();
                (run.passes(), run.peak_reserved, run.peak_requested)
            });
            assert_eq!(copy, original, "{} in {capacity:?}", workload.title);
        }
    }
}
