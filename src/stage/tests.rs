//! Stages, on the lessons and on seeded random steps.

use super::*;
use crate::base::Progress;
use crate::engine::{Run, Setup};
use crate::format::built_in_names;
use crate::fuzz::{opened, random_scenario, typed};
use crate::heap::State;
use crate::workload::Workload;

fn run(workload: Workload) -> Option<Run> {
    Run::build(Setup::as_written(workload), &Progress::default()).ok()
}

fn last_step(allocator: &str, lines: &str) -> StepStages {
    let mut run = run(typed(allocator, &lines.replace("; ", "\n"))).unwrap();
    run.seek(usize::MAX);
    StepStages::of(&run.lanes[0]).unwrap()
}

#[test]
fn a_step_has_its_stages_in_order() {
    for (allocator, lines, names) in [
        ("torch", "alloc a 1", "round, search, grow, split, bin"),
        ("torch", "alloc a 1; alloc b 1", "round, search, choose, split, bin"),
        ("paddle-best-fit", "alloc a 1; free a", "free, look left, look right, merge, bin"),
        ("paddle-best-fit", "alloc a 1; alloc b 1; free a", "free, look left, look right, bin"),
        ("ge-caching", "alloc a 4GiB; free a; alloc b 8MiB", "search, refused, release, grow, place"),
        ("textbook,fit:next", "alloc a 1", "search, choose, split, bin"),
        ("textbook,merge:false", "alloc a 1; free a", "free, check, bin"),
        ("buddy", "alloc a 700MiB", "round, search, choose, halve, halve, place, bin"),
        ("buddy", "alloc a 1", "search, choose, halve, place, bin"),
        ("buddy", "alloc a 1GiB; alloc b 2GiB; free a", "free, buddy, merge, buddy, bin"),
        ("tf-arena", "alloc a 1; alloc b 8 align=64", "pad, place"),
        ("tflite-arena", "alloc a 64; commit; alloc b 64; commit", "check, grow, copy, release"),
    ] {
        let found: Vec<_> = last_step(allocator, lines).stages.iter().map(|stage| stage.kind.name()).collect();
        assert_eq!(found.join(", "), names, "{lines}");
    }
}

#[test]
fn a_search_is_shown_on_the_bins_as_it_found_them() {
    let holes = "alloc a 3; alloc w 1; alloc b 5; alloc x 1; alloc c 6; alloc y 1; alloc d 6; alloc z 1";
    let step_stages = last_step("paddle-best-fit", &format!("{holes}; free a; free b; free d; free c; alloc new 6"));
    let fates = |moment| {
        let stage_view = step_stages.stage_view(moment);
        let search = SearchProgress::among(stage_view.events).unwrap();
        stage_view.found().into_iter().take(4).map(|binned| (binned.offset, search.fate(binned))).collect::<Vec<_>>()
    };
    assert_eq!(
        fates(StagePosition::Stage(0)),
        [
            (0, SearchVerdict::Unseen),
            (4, SearchVerdict::TooSmall),
            (17, SearchVerdict::Fits),
            (10, SearchVerdict::Fits)
        ]
    );
    assert_eq!(fates(StagePosition::Whole)[2..], [(17, SearchVerdict::Chosen), (10, SearchVerdict::Tied)]);
}

#[test]
fn a_walk_reaches_only_the_blocks_from_its_start_to_its_choice() {
    let holes = "alloc a 3; alloc w 1; alloc b 5; alloc x 1; alloc c 1; alloc y 1; alloc d 2; alloc z 6";
    let steps = format!("{holes}; free d; alloc d 2; free d; free a; free b; free c; alloc new 3");
    let fates = |fit: &str| {
        let step_stages = last_step(&format!("textbook,fit:{fit},pool:20"), &steps);
        let stage_view = step_stages.stage_view(StagePosition::Whole);
        let mut found = stage_view.found();
        found.sort_by_key(|binned| binned.offset);
        found
            .into_iter()
            .map(|binned| SearchProgress::among(stage_view.events).unwrap().fate(binned))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        fates("first"),
        [SearchVerdict::Chosen, SearchVerdict::NotReached, SearchVerdict::NotReached, SearchVerdict::NotReached]
    );
    assert_eq!(
        fates("worst"),
        [SearchVerdict::Smaller, SearchVerdict::Chosen, SearchVerdict::TooSmall, SearchVerdict::TooSmall]
    );
}

#[test]
fn a_block_that_comes_free_just_before_the_search_is_among_those_it_sees() {
    let step_stages = last_step("torch", "alloc a 20MiB; record_stream a 1; free a; sync 1; alloc b 20MiB");
    let stage_view = step_stages.stage_view(StagePosition::Whole);
    let search = SearchProgress::among(stage_view.events).unwrap();
    assert_eq!(
        stage_view.found().into_iter().map(|binned| search.fate(binned)).collect::<Vec<_>>(),
        [SearchVerdict::Chosen]
    );
}

/// Were it not so, the last stage would jump.
#[test]
fn playing_a_steps_events_gives_the_heap_after_it() {
    let shape = |heap_view: &HeapView| -> Vec<_> {
        let blocks = |segment: &SegmentView| -> Vec<_> {
            segment.blocks.iter().map(|own| (own.range(), own.state, own.allocation)).collect()
        };
        heap_view.segments.iter().map(|segment| (segment.number, blocks(segment))).collect()
    };
    let lessons = built_in_names().map(|name| run(opened(name)).unwrap());
    let (mut compared, mut binned) = (0, 0);
    for mut run in lessons.chain((0..150).map(random_scenario).filter_map(run)) {
        for position in 1..=run.steps() {
            run.seek(position);
            for lane in &run.lanes {
                let step_stages = StepStages::of(lane).unwrap();
                // An arena reports its reset as one event.
                if !matches!(step_stages.events.first(), Some(Event::Reset { .. })) {
                    let played = step_stages.played(step_stages.events.len());
                    assert_eq!(shape(&played), shape(&step_stages.after), "{}: {:?}", lane.placer, step_stages.events);
                    compared += 1;
                }
                binned += step_stages.binned.len();
                assert!(step_stages.binned.iter().all(|binned| {
                    step_stages.after.numbered(binned.segment).unwrap().block_at(binned.offset).unwrap().state
                        == State::Free
                }));
            }
        }
    }
    assert!(compared > 5_000 && binned > 500, "{compared}");
}
