//! What the fuzz targets do with their bytes. The tests do the same with seeded ones, and with every finding.
//!
//! This is in no ordinary build. Most return whether their input got as far as the checks, so that a test can ask for enough that do.

mod generate;

use std::sync::Arc;
use std::time::Duration;

use generate::Dice;

use crate::alloc::Spec;
use crate::analysis::{compare, explain, fit, packing, plan};
use crate::base::{MIB, Progress};
use crate::edit::{Edit, EditAction, Query};
use crate::engine::{Checkpoint, Placer, Run, Setup, SetupChoices, Simulator, infer, reader};
use crate::format::{Limits, scenario};
use crate::heap::{Block, BlockId, BlockOrder, BlockOrigin, Buffer, Heap, State};
use crate::plan::PlanGoal;
use crate::report::{self, Commands};
use crate::tui::{Inspector, Preferences, touches_files};
use crate::workload::{BufferId, Capacity, Workload};

const LIMITS: Limits = Limits { steps: 2_000, nesting: 8, input: MIB };

fn read(bytes: &[u8]) -> Result<Vec<Workload>, String> {
    reader(LIMITS, &Progress::default())
        .read_bytes(bytes)
        .map(|contents| contents.workloads)
        .map_err(|fault| fault.message)
}

pub fn pickle(bytes: &[u8]) -> bool {
    text(&[b"\x80\x04", bytes].concat())
}

/// Seed it with `.tflite` files, less their first eight bytes.
pub fn model(bytes: &[u8]) -> bool {
    text(&[b"\x1c\0\0\0TFL3", bytes].concat())
}

/// Any file. With seeds of those kinds: logs, CSV and scenarios.
pub fn text(bytes: &[u8]) -> bool {
    let Ok(contents) = reader(LIMITS, &Progress::default()).read_bytes(bytes) else { return false };
    if let Some(log) = &contents.log {
        report::message::messages(log, report::ReportLength::Whole);
        report::json::messages(log);
    }
    let mut is_checked = contents.log.is_some();
    for workload in contents.workloads.into_iter().take(3) {
        is_checked |= exercise(infer(workload, &Progress::default()).expect("nothing cancels it"), bytes.len());
    }
    is_checked
}

/// A log made of pieces of messages, tracebacks and dumps, in any order and with any figures.
pub fn log(bytes: &[u8]) -> bool {
    let log = generate::log(&mut Dice(bytes));
    let mut app = Inspector::opened(None, Preferences::default()).expect("no file is read");
    app.paste(&log);
    app.picture(40 + (bytes.len() % 60) as u16, 12 + (bytes.len() % 19) as u16);
    text(log.as_bytes())
}

pub fn snapshot(bytes: &[u8]) -> bool {
    text(generate::snapshot(&mut Dice(bytes)).as_bytes())
}

/// A live file that contradicts itself, and is cut short.
pub fn live(bytes: &[u8]) -> bool {
    let file = generate::live(&mut Dice(bytes));
    text(&file.as_bytes()[..file.len() - bytes.len() % 7])
}

/// One job at two batches.
pub fn job(bytes: &[u8]) -> bool {
    let run = |batch| {
        let workload = read(generate::job(&mut Dice(bytes), batch).as_bytes()).ok()?.pop()?;
        Some(Arc::new(infer(workload, &Progress::default()).expect("nothing cancels it")))
    };
    let (Some(small), Some(large)) = (run(2), run(4)) else { return false };
    let choices = SetupChoices {
        placers: vec![Placer::Allocator(Spec::parse("torch").expect("it is valid"))],
        capacity: Some(Capacity(Some(4096 * MIB))),
        ..SetupChoices::default()
    };
    let fitted = fit([(2, &small), (4, &large)], Vec::new(), &choices, &Progress::default());
    if let Ok(found) = &fitted {
        assert!(found.results[0].lasting <= found.results[0].largest);
        report::fitting(found, None, "Value", &large);
    }
    exercise(Arc::unwrap_or_clone(large), bytes.len()) && fitted.is_ok()
}

pub fn engine(bytes: &[u8]) -> bool {
    let workload = read(generate::scenario(&mut Dice(bytes)).as_bytes())
        .expect("the generator writes valid scenarios")
        .swap_remove(0);
    let again = read(scenario::write(&workload).as_bytes()).expect("what is saved can be opened").swap_remove(0);
    assert_eq!(workload.steps, again.steps);
    exercise(workload, bytes.len())
}

/// Lines typed into the sandbox.
pub fn line(bytes: &[u8]) -> bool {
    let mut app =
        Inspector::opened(None, Preferences { limits: LIMITS, ..Preferences::default() }).expect("no file is read");
    app.perform("down enter").expect("these keys open the sandbox");
    let mut is_checked = false;
    for line in String::from_utf8_lossy(bytes).lines().take(12) {
        if line.is_empty() || touches_files(&line.replace(char::is_control, " ")) {
            continue;
        }
        app.perform(&format!(":{line}")).expect("a line is not a list of keys");
        app.picture(60, 18);
        if app.has_overlay() {
            app.perform("esc").expect("it is a key");
        }
        is_checked = true;
    }
    is_checked
}

fn exercise(workload: Workload, salt: usize) -> bool {
    if let Some(stretch) = workload.best_stretch().filter(|_| workload.evidence.has_gaps()) {
        exercise(stretch, salt);
    }
    let mut setup = Setup::as_written(workload);
    setup.placers.truncate(2);
    let workload = setup.workload.clone();
    if workload.evidence.is_recorded() && !workload.evidence.has_gaps() {
        let others = ["torch", "torch,expandable_segments:True", "tflite-arena", "paddle-best-fit", "tf-arena"];
        setup.placers.push(Placer::Allocator(Spec::parse(others[salt % others.len()]).expect("it is valid")));
        report::comparison(&compare(&setup.only(1), &Progress::default()).expect("it can be replayed"), &workload);
        if let Err(error) = read(scenario::write(&workload.to_scenario(workload.steps.len())).as_bytes()) {
            assert!(error.contains("limit"), "{error}");
        }
    }
    // What a search does in its time is tested apart, and would slow this a thousandfold.
    setup.placers.retain(|placer| !placer.is_plan());
    let is_planned = workload.evidence.has_gaps() || exercise_plan(&setup, salt) || workload.evidence.is_state();
    let lanes = (0..setup.placers.len()).filter(|&lane| exercise_lane(&setup.only(lane), salt)).count();
    if salt.is_multiple_of(3) {
        exercise_edits(&setup.only(0), salt / 3);
    }
    is_planned && lanes > 0
}

fn exercise_edits(setup: &Setup, salt: usize) {
    let edit = |salt: usize| {
        let query = Query::parse(["size>0", "size<2MiB", "age>3"][salt % 3]).expect("it is valid");
        Edit::Matching(EditAction::TO_TRY[salt % EditAction::TO_TRY.len()], query)
    };
    let Ok(edited) = setup.with_edit(edit(salt)).and_then(|setup| setup.with_edit(edit(salt / 7))) else { return };
    if let Err(error) = read(scenario::write(&edited.to_scenario()).as_bytes()) {
        assert!(error.contains("limit"), "{error}");
    }
    exercise_lane(&edited, salt);
}

/// A run of a plan never meets a block that is still busy.
fn exercise_plan(setup: &Setup, salt: usize) -> bool {
    let workload = &setup.workload;
    let goal = PlanGoal { capacity: None, time: Duration::ZERO, threads: 1 };
    let Ok(found) = plan(workload, goal, &Progress::default()) else { return false };
    report::planning(&found, workload, Vec::new());
    let placer = Placer::Allocator(Spec::parse("plan,seconds:0").expect("it is valid"));
    let setup = Setup { placers: vec![placer], ..setup.clone() };
    // It may not fit the device on which the job failed.
    let Ok(mut sim) = setup.start(setup.first()) else { return workload.last_oom().is_some() };
    while sim.position < workload.steps.len() {
        sim.step(&workload.steps);
        assert_ne!(sim.reason(), Some("overlap"), "after {} steps", sim.position);
        if sim.position % 8 == salt % 8 {
            Checkpoint::of(&mut sim).restore(&mut sim);
        }
    }
    if salt.is_multiple_of(4) {
        exercise_lane(&setup, salt / 4);
    }
    true
}

fn exercise_lane(setup: &Setup, salt: usize) -> bool {
    let workload = &setup.workload;
    let Ok(mut run) = Run::build(setup.clone(), &Progress::default()) else { return false };
    let mut sim = setup.start(setup.first()).expect("it has just started");
    let mut never_packed = sim.clone();
    let probe = salt % (workload.steps.len() + 1);
    run.seek(usize::MAX);
    run.seek(probe);
    loop {
        assert_eq!(sim.verify(), Ok(()), "on {} after {} steps", setup.first(), sim.position);
        let heap = sim.heap();
        check_sorted_blocks(heap);
        assert_eq!(sim.ctx.events, never_packed.ctx.events, "a checkpoint changed a step");
        if sim.position % 8 == probe % 8 {
            let checkpoint = Checkpoint::of(&mut sim);
            sim = Simulator::clone(&run.lanes[0].end);
            checkpoint.restore(&mut sim);
            let [restored, plain] = [&sim, &never_packed].map(|sim| contents(sim.heap(), workload));
            assert_eq!(restored, plain, "a checkpoint changed the heap");
        }
        let heap = sim.heap();
        report::why(&sim, workload);
        if sim.position == probe {
            assert_eq!(portrait(&sim), portrait(&run.lanes[0].sim), "seeking differs from replaying");
            if let Ok(packing) = packing(setup, setup.first(), &Progress::default()) {
                let drawn = packing.placed_buffers.iter().filter(|placed| placed.rectangle.is_live_at(probe));
                // A page is drawn whole, however much of it is filled meanwhile.
                let (drawn, held): (u64, u64) = match sim.page_tables() {
                    Some(_) => {
                        (drawn.map(|placed| placed.rectangle.size).sum(), sim.internal_waste() + heap.requested_bytes())
                    }
                    None => (drawn.map(|placed| placed.allocation.requested).sum(), heap.requested_bytes()),
                };
                assert_eq!(drawn, held, "at {probe}");
            }
        }
        if sim.position == workload.steps.len() {
            break;
        }
        sim.step(&workload.steps);
        never_packed.step(&workload.steps);
    }
    assert_eq!(portrait(&sim), portrait(&run.lanes[0].end), "a checkpoint changed the run");
    let found = explain(setup, &Progress::default()).expect("it has just started");
    let commands = Commands::new("file".as_ref(), setup);
    report::explanation(&found, workload, &commands);
    report::json::explanation(&found, None, workload, &commands);
    let mut app = Inspector::showing(run);
    for keys in ["", ", ,", ",", "t", ["]", "s", "+ +", "-", "v"][salt % 5], "V", "up y +"] {
        app.perform(keys).expect("these are keys");
        app.picture(64 + 40 * (salt % 2) as u16, 20 + 14 * (salt % 2) as u16);
    }
    true
}

fn check_sorted_blocks(heap: &Heap) {
    let order = BlockOrder::of(heap);
    let sorted_blocks = order.sorted_blocks(heap);
    assert!(heap.blocks().eq(sorted_blocks.blocks().map(|(id, _)| id)));
    for state in State::ALL {
        for origin in BlockOrigin::ALL {
            let own = sorted_blocks.blocks().filter(|(_, block)| block.state == state && block.origin == origin);
            assert_eq!(sorted_blocks.bytes(state, origin), own.map(|(_, block)| block.size).sum::<u64>());
        }
    }
}

/// All that can be seen of a simulator.
pub(crate) fn portrait(sim: &Simulator) -> String {
    let blocks: Vec<_> = sim
        .heap()
        .blocks()
        .map(|block| &sim.heap()[block])
        .map(|block| (block.address, block.size, block.state, block.allocation))
        .collect();
    format!("{blocks:?} {:?} {:?} {:?} {}", sim.ctx.events, sim.failure, sim.effect, sim.reserved())
}

/// All that can be read off a heap's blocks, bins and buffers. A checkpoint changes ids, so a block is known by its span.
fn contents(heap: &Heap, workload: &Workload) -> impl PartialEq + std::fmt::Debug + use<> {
    let span = |id: BlockId| heap.span(id);
    let block = |id: BlockId| {
        let Block { address, segment, prev, next, state, origin, stream, allocation, bin, .. } = heap[id];
        let binning = bin.map(|bin| (bin, heap[id].tie()));
        (span(id), address, segment, prev.map(span), next.map(span), state, origin, stream, allocation, binning)
    };
    let entries = |bin| heap.bin(bin).from(0).map(|entry| (entry.size, entry.tie, span(entry.block))).collect();
    let buffer = |index| {
        let buffer = heap.buffer(BufferId::new(index));
        (Buffer { block: None, ..buffer }, buffer.block.map(span))
    };
    let blocks: Vec<_> = heap.blocks().map(block).collect();
    let holes: Vec<_> = heap.unmapped_blocks().map(span).collect();
    let bins: Vec<Vec<_>> = heap.bins().map(entries).collect();
    let buffers: Vec<_> = (0..workload.buffers.end()).map(buffer).collect();
    (blocks, holes, bins, buffers)
}

/// A sandbox on one allocator, after these lines.
#[cfg(test)]
pub(crate) fn typed(allocator: &str, lines: &str) -> Workload {
    let progress = Progress::default();
    let reader = reader(Limits::default(), &progress);
    let mut workload = Workload {
        allocators: vec![allocator.into()],
        capacity: Some(crate::workload::DEFAULT_CAPACITY),
        ..Workload::empty()
    };
    for line in lines.lines() {
        scenario::append_line(&mut workload, line, &reader).unwrap();
    }
    workload
}

#[cfg(test)]
pub(crate) fn random_scenario(seed: u64) -> Workload {
    let mut random = fastrand::Rng::with_seed(seed);
    let bytes: Vec<u8> = (0..600).map(|_| random.u8(..)).collect();
    read(generate::scenario(&mut Dice(&bytes)).as_bytes()).unwrap().swap_remove(0)
}

#[cfg(test)]
pub(crate) fn opened(name: &str) -> Workload {
    let progress = Progress::default();
    let reader = reader(Limits::default(), &progress);
    infer(reader.open(name.as_ref(), None).unwrap().workloads.swap_remove(0), &progress).unwrap()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::EXAMPLE_SNAPSHOT;

    fn seeded(target: fn(&[u8]) -> bool, rounds: u64) {
        let mut checked = 0;
        for seed in 0..rounds {
            let mut random = fastrand::Rng::with_seed(seed);
            checked += u64::from(target(&(0..random.usize(..1200)).map(|_| random.u8(..)).collect::<Vec<_>>()));
        }
        assert!(checked > rounds / 5, "only {checked} got as far as the checks");
    }

    #[test]
    fn random_steps_keep_every_invariant() {
        seeded(engine, 400);
    }

    #[test]
    fn a_snapshot_that_contradicts_itself_never_breaks_the_heap() {
        seeded(snapshot, 400);
    }

    #[test]
    fn a_live_file_that_contradicts_itself_never_breaks_the_heap() {
        seeded(live, 200);
    }

    #[test]
    fn a_log_of_any_pieces_is_read_or_refused() {
        seeded(log, 300);
    }

    #[test]
    fn the_places_of_a_job_may_come_in_any_order() {
        seeded(job, 300);
    }

    #[test]
    fn a_damaged_pickle_is_read_or_refused() {
        let mut whole = Vec::new();
        std::io::Read::read_to_end(&mut flate2::read::GzDecoder::new(EXAMPLE_SNAPSHOT.1), &mut whole).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut opened = 0;
        for _ in 0..200 {
            let mut damaged = whole.clone();
            for _ in 0..random.usize(1..3) {
                damaged[random.usize(2..whole.len())] = random.u8(..);
            }
            opened += usize::from(read(&damaged).is_ok());
            pickle(&damaged[2..]);
        }
        // Otherwise only one of the two paths was tried.
        assert!((10..190).contains(&opened), "{opened} opened");
    }

    #[test]
    fn a_damaged_model_is_read_or_refused() {
        let whole = include_bytes!("../../tests/data/models/random-149.tflite");
        let mut random = fastrand::Rng::with_seed(1);
        let mut opened = 0;
        for _ in 0..400 {
            let mut damaged = whole.to_vec();
            for _ in 0..random.usize(1..4) {
                damaged[random.usize(8..whole.len())] = random.u8(..);
            }
            opened += usize::from(read(&damaged).is_ok());
            text(&damaged);
        }
        assert!((40..360).contains(&opened), "{opened} opened");
    }

    #[test]
    fn random_typed_lines_never_break_the_inspector() {
        let verbs = scenario::VERBS.map(|verb| verb.word);
        let commands = [
            "alloc",
            "alloc",
            "allocator",
            "capacity",
            "what-if",
            "rule",
            "compare",
            "undo",
            "redo",
            "goto",
            "explain",
            "gpu",
            "what-if drop",
            "what-if scale",
            "what-if release",
            "what-if pool",
        ];
        let words = [
            "a",
            "b{i}",
            "0",
            "3",
            "4MiB",
            "1.5",
            "all",
            "torch",
            "->",
            ";",
            "\"",
            "é",
            "stream=1",
            "align=0",
            "kernel=Relu",
            "size>1",
        ];
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut lines = String::from("alloc a 4MiB\n");
            for _ in 0..11 {
                lines += random.choice([&verbs[..], &commands].concat()).unwrap();
                for _ in 0..random.usize(..4) {
                    lines += &format!(" {}", random.choice(words).unwrap());
                }
                lines.push('\n');
            }
            assert!(line(lines.as_bytes()));
        }
    }

    #[test]
    fn what_fuzzing_found_stays_mended() {
        let targets = [
            ("pickle", pickle as fn(&[u8]) -> bool),
            ("snapshot", snapshot),
            ("job", job),
            ("live", live),
            ("log", log),
            ("model", model),
            ("text", text),
            ("line", line),
            ("engine", engine),
        ];
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/findings")).unwrap().flatten() {
            let name = file.file_name().into_string().unwrap();
            let (_, target) = targets
                .iter()
                .find(|(target, _)| name.starts_with(target))
                .expect("a finding is named after its target");
            target(&std::fs::read(file.path()).unwrap());
        }
    }
}
