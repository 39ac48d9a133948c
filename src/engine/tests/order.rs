//! Events, races, declared kernels, and frees that are work on a stream.

use std::collections::BTreeSet;

use super::*;
use crate::base::MIB;

#[test]
fn only_a_path_of_events_or_a_sync_ends_a_data_race() {
    for (between, hazards) in [
        ("sync 1", "data_race x"),
        ("sync 0", ""),
        ("record_event e 0 | wait_event e 1", ""),
        ("record_event e 1 | wait_event e 0", "data_race x"),
        ("wait_event early 1 | record_event early 0", "data_race x"),
        ("record_event e 0 | wait_event e 2 | record_event f 2 | wait_event f 1", ""),
        ("record_event e 0 | wait_event e 2 | sync 2", ""),
        ("write x 1 | read x", "data_race x"),
    ] {
        let steps = format!(
            "alloc x 8 | alloc y 8 | record_event early 0 | launch fill -> x | {between} | launch copy x -> y stream=1"
        );
        assert_eq!(outcome("torch", &steps), hazards, "{between}");
    }
}

#[test]
fn a_data_race_is_with_the_latest_use_that_no_path_leads_from() {
    const STREAMS: usize = 4;
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut lines = vec!["alloc b0 8".to_owned(), "alloc b1 8".into(), "repeat 3 record_event e{i} 0".into()];

        lines.extend((0..150).map(|_| match (random.u8(..10), random.usize(..STREAMS), random.usize(..3)) {
            (0..3, stream, event) => format!("record_event e{event} {stream}"),
            (3..6, stream, event) => format!("wait_event e{event} {stream}"),
            (6, stream, _) => format!("sync {stream}"),
            (_, stream, from) => format!("launch copy b{} -> b{} stream={stream}", from % 2, random.usize(..2)),
        }));
        let mut run = run(typed("torch", &lines.join("\n")));
        let workload = run.setup.workload.clone();
        // Every step that is before each stream, spelt out.
        let mut before: [BTreeSet<usize>; STREAMS] = Default::default();
        let mut events = std::collections::HashMap::new();
        let mut uses = Vec::new();
        for (index, step) in workload.steps.iter().enumerate() {
            run.seek(index + 1);
            match step {
                Step::RecordEvent(event, stream) => _ = events.insert(event, before[usize::from(stream.0)].clone()),
                Step::WaitEvent(event, stream) => before[usize::from(stream.0)].extend(&events[event]),
                Step::Sync(stream) => {
                    let finished = before[usize::from(stream.0)].clone();
                    before.iter_mut().for_each(|own| own.extend(&finished));
                }
                Step::Launch(launch) => {
                    let effect = run.lanes[0].sim.effect.clone().unwrap();
                    let own = &mut before[usize::from(effect.stream.0)];
                    own.insert(index);
                    for buffer in [launch.inputs[0], launch.outputs[0]] {
                        let writes = buffer == launch.outputs[0];
                        let rivals = uses.iter().filter(|&&(step, used, wrote)| {
                            used == buffer && (wrote || writes) && !own.contains(&step)
                        });
                        let is_it = |hazard: &&crate::launch::Hazard| matches!((hazard.kind, hazard.buffer), (HazardKind::DataRace(_), Operand::Buffer(raced, _)) if raced == buffer);
                        let found = effect.hazards.iter().find(is_it).map(|hazard| hazard.earlier.unwrap().step());
                        assert_eq!(found, rivals.map(|&(step, ..)| step).max(), "seed {seed}, step {index}");
                        uses.push((index, buffer, writes));
                    }
                }
                _ => {}
            }
        }
    }
}

#[test]
fn an_event_ends_a_stream_race_and_a_pending_free() {
    let reuse = "alloc x 8 | launch fill -> x stream=1 | record_event e 1 | free x | alloc z 8";
    assert_eq!(outcome("torch", &format!("{reuse} | launch fill -> z")), "stream_race x z");
    assert_eq!(outcome("torch", &format!("{reuse} | wait_event e 0 | launch fill -> z")), "");
    let pending = "alloc a 40MiB | record_stream a 1 | free a | record_event e 1 | wait_event e 2";
    let reserved = |sync| after("torch", &format!("{pending} | sync {sync} | alloc b 40MiB")).0.reserved() / MIB;
    assert_eq!([reserved(2), reserved(3)], [40, 80]);
}

#[test]
fn what_is_not_computed_is_unknown_until_it_is_written_again() {
    let declared = r#"LoadOp(name: "k", outputs: 8, tasks: [Task(kernel: Declared(name: "k", writes: "5 int8"), args: [Output(0)])])"#;
    let start = format!("alloc x 12 | alloc y 12 | write x 1 2 3 | {declared} | launch k -> x");
    assert_eq!(values("torch", &format!("{start} | read x")), [None, None, Some(3.0)]);
    assert_eq!(values("torch", &format!("{start} | launch copy x -> y | write y 4 | read y")), [Some(4.0), None, None]);
    assert_eq!(values("torch", &format!("{start} | fork z x | read z")), [None, None, Some(3.0)]);
    assert_eq!(outcome("torch", &format!("{start} | launch copy x -> y")), "");

    let (huge, _) = after("torch", "alloc big 1GiB | launch fill -> big | read big");
    assert_eq!(huge.effect.as_ref().unwrap().values, Some(vec![None; 64]));
    assert!(huge.ctx.device.memory().footprint() < 1024);
}

#[test]
fn cuda_async_gives_freed_bytes_only_to_a_stream_that_is_after_the_free() {
    let start = "alloc a 1KiB | alloc b 1KiB stream=1 | alloc kept 1KiB | free a | free b";
    for (then, stream, offset) in [
        ("commit", 0, 0),
        ("commit", 1, 1024),
        ("commit", 2, 3072),
        ("sync 1", 2, 1024),
        ("record_event e 0 | wait_event e 2", 2, 0),
    ] {
        let (sim, workload) = after("cuda-async", &format!("{start} | {then} | alloc c 1000 stream={stream}"));
        assert_eq!(sim.placement(&workload).offset, Some(offset), "{then}, on {stream}");
    }
}

#[test]
fn cuda_async_releases_only_what_is_finished_and_over_its_threshold() {
    let start = "repeat 3 alloc a{i} 32MiB stream=1 | repeat 3 free a{i}";
    for (spec, then, reserved) in [
        ("cuda-async", "empty_cache | sync 0", 96),
        ("cuda-async", "sync 1", 0),
        ("cuda-async,release_threshold:40MiB", "sync 1", 32),
        ("cuda-async,release_threshold:1GiB", "sync 1 | empty_cache", 0),
        ("cuda-async,release_threshold:1GiB", "sync 1 | alloc all 4GiB", 4096),
    ] {
        assert_eq!(after(spec, &format!("{start} | {then}")).0.reserved(), reserved * MIB, "{spec}: {then}");
    }
    assert_eq!(outcome("cuda-async", &format!("{start} | alloc all 4GiB")), "out_of_memory");
}
