//! The figures of `docs/performance.md`, on generated input.
//!
//! `cargo bench -F internals` measures all. After a `--`, it takes:
//! - `operations`, `screen`, `gigabyte`, `ranks`, `log` or `plan`, for that part;
//! - `seeks SPEC`, `seeks trace` or `seeks FILE`, for the screen on one large input;
//! - `file SCENARIO WARMUP`, for the steps of any scenario that come after its first WARMUP.

mod inputs;

use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use vramscope::internals::*;

const EDITS: [&str; 5] =
    ["drop size>32KiB", "scale 0.5 size>32KiB", "release age>1000", "pool age>1000", "empty-cache age>10000"];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["file", path, warmup] => println!("{:.1}", nanoseconds_per_step(opened(path), warmup.parse().unwrap())),
        ["seeks", "trace"] => trace_screen(100_000),
        ["seeks", path] if Path::new(path).is_file() => time_actions(path, path.as_ref()),
        ["seeks", allocator] => crowded_screen(allocator),
        ["edits", path] => time_edits(path.as_ref()),
        ["open", path] => open_and_report(path),
        ["scan", path] => {
            let contents = reader(Limits::default(), &Progress::default()).open(path.as_ref(), None).unwrap();
            println!("{} {}", contents.log.unwrap().messages[0].count, peak_memory())
        }
        ref parts => {
            let all = [
                ("operations", operations as fn()),
                ("screen", screen),
                ("edits", edits),
                ("gigabyte", gigabyte),
                ("ranks", ranks),
                ("log", log),
                ("plan", plan_of_training),
            ];
            all.into_iter()
                .filter(|(name, _)| parts.is_empty() || parts.contains(name))
                .for_each(|(_, measure)| measure());
        }
    }
}

fn opened(path: &str) -> Workload {
    let progress = Progress::default();
    let reader = reader(Limits::default(), &progress);
    reader.open(path.as_ref(), None).unwrap().workloads.swap_remove(0)
}

/// The best of five runs, with the silent observer.
fn nanoseconds_per_step(workload: Workload, warmup: usize) -> f64 {
    let setup = Setup::as_written(workload);
    let steps = &setup.workload.steps;
    let mut best = Duration::MAX;
    for _ in 0..5 {
        let mut sim = setup.start(setup.first()).unwrap().silent();
        sim.run_to(steps, warmup);
        let start = Instant::now();
        sim.run_to(steps, steps.len());
        best = best.min(start.elapsed());
    }
    best.as_nanos() as f64 / (steps.len() - warmup) as f64
}

fn operations() {
    println!("ns for each allocation or free, at 100, 10,000 and 100,000 live blocks");
    for kind in ALLOCATORS {
        let figures = [100, 10_000, 100_000]
            .map(|live| format!("{:6.0}", nanoseconds_per_step(inputs::churn(kind.name, live, 200_000), live)));
        println!("  {:<16}{}", kind.name, figures.concat());
    }
}

fn inspector(path: &Path) -> Inspector {
    Inspector::opened(Some(path.into()), Preferences::default()).unwrap()
}

fn percentiles(what: &str, mut action: impl FnMut()) {
    let time = |_| {
        let start = Instant::now();
        action();
        start.elapsed()
    };
    let mut times: Vec<Duration> = (0..500).map(time).collect();
    times.sort();
    println!("  {what:<34} median {:5.1?}, 99th percentile {:5.1?}, worst {:5.1?}", times[250], times[494], times[499]);
}

fn screen() {
    trace_screen(2_000);
    trace_screen(100_000);
    for kind in ALLOCATORS {
        crowded_screen(kind.name);
    }
}

fn trace_screen(live: usize) {
    let trace = tempfile::NamedTempFile::new().unwrap();
    inputs::snapshot(trace.path(), live, |events, _| events >= 1_000_000);
    time_actions(&format!("A trace of a million events over {} live blocks", Count(live as u64)), trace.path());
}

fn crowded_screen(allocator: &str) {
    let scenario = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&scenario, write_scenario(&inputs::churn(allocator, 100_000, 450_000))).unwrap();
    time_actions(&format!("A million steps over 100,000 live blocks on {allocator}"), scenario.path());
}

fn time_actions(title: &str, path: &Path) {
    let mut app = inspector(path);
    let mut random = fastrand::Rng::with_seed(1);
    let run = app.run().unwrap();
    println!("{title}, at 200x50; checkpoints take {}", Bytes(run.lanes[0].checkpoint_bytes() as u64));
    let steps = run.steps();
    percentiles("a seek to any step, and its frame", || {
        app.seek(random.usize(..=steps));
        app.picture(200, 50);
    });
    app.seek(steps / 2);
    for (what, key) in
        [("a step and its frame", "right"), ("a step back and its frame", "left"), ("a pick and its frame", "]")]
    {
        percentiles(what, || {
            app.perform(key).unwrap();
            app.picture(200, 50);
        });
    }
    app.perform("V").unwrap();
    percentiles("a step and its frame in the Packing", || {
        app.perform("right").unwrap();
        app.picture(200, 50);
    });
}

fn edits() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    inputs::snapshot(trace.path(), 2_000, |events, _| events >= 1_000_000);
    time_edits(trace.path());
}

fn time_edits(path: &Path) {
    let mut app = inspector(path);
    println!(
        "From the key to the frame with the answer, on {} events; the best of three",
        Count(app.run().unwrap().steps() as u64)
    );
    let lines = EDITS.map(|edit| format!(":what-if {edit}"));
    for (keys, back) in lines.iter().map(|line| (&**line, "u")).chain([("w", "esc")]) {
        let time = |_| {
            let start = Instant::now();
            app.perform(keys).unwrap();
            let frame = app.picture(200, 50).text();
            let elapsed = start.elapsed();
            assert!(frame.contains("It needs") || frame.contains("What if"), "{frame}");
            app.perform(back).unwrap();
            elapsed
        };
        println!("  {keys:<40} {:.2?}", (0..3).map(time).min().unwrap());
    }
}

fn gigabyte() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("large.pickle");
    let truth = inputs::snapshot(&path, 2_000, |_, bytes| bytes >= GIB);
    let start = Instant::now();
    let figures = apart("open", &path);
    assert_eq!(figures[..3], [truth.events, truth.peak_reserved, truth.peak_requested]);
    println!(
        "A snapshot of 1 GiB and {} events opens in {:.1?}, with its totals right",
        Count(truth.events),
        start.elapsed()
    );
    figures.get(3).into_iter().for_each(|memory| {
        println!("  peak memory {}, {} bytes for each event", Bytes(*memory), memory / truth.events)
    });
    println!("  the first frame, with its progress bar, comes after {:.1?}", first_frame(&path));
}

fn ranks() {
    let folder = tempfile::tempdir().unwrap();
    let first = folder.path().join("run.rank0.pickle");
    let truth = inputs::snapshot(&first, 2_000, |events, _| events >= 200_000);
    for rank in 1..64 {
        std::fs::copy(&first, folder.path().join(format!("run.rank{rank}.pickle"))).unwrap();
    }
    let start = Instant::now();
    let figures = apart("open", folder.path());
    assert_eq!(figures[..3], [truth.events, truth.peak_reserved, truth.peak_requested]);
    println!("64 ranks of {} events are summed up, and one opened, in {:.1?}", Count(truth.events), start.elapsed());
    if let Some(&memory) = figures.get(3) {
        println!("  peak memory {}", Bytes(memory));
    }
}

fn log() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("job.out");
    for lines_between in [1_000_000, 1_000] {
        let messages = inputs::log(&path, GIB, lines_between);
        let start = Instant::now();
        let figures = apart("scan", &path);
        assert_eq!(figures[0], messages);
        println!("A log of 1 GiB with {} messages is read in {:.1?}", Count(messages), start.elapsed());
        if let Some(&memory) = figures.get(1) {
            println!("  peak memory {}", Bytes(memory));
        }
    }
}

fn plan_of_training() {
    let workload = inputs::training(300_000);
    let goal = PlanGoal { capacity: None, time: Duration::from_secs(10), threads: cores() };
    let start = Instant::now();
    let found = plan(&workload, goal, &Progress::default()).unwrap();
    let excess = 100.0 * (found.size as f64 / found.lower_bound as f64 - 1.0);
    println!(
        "A training loop of {} buffers is packed {excess:.2}% over the bound in {:.1?}",
        Count(found.buffers.len() as u64),
        start.elapsed()
    );
}

/// In a process of its own, whose peak memory is that of the task alone. It gives the numbers that the task prints.
fn apart(task: &str, path: &Path) -> Vec<u64> {
    let output = std::process::Command::new(std::env::current_exe().unwrap()).arg(task).arg(path).output().unwrap();
    String::from_utf8(output.stdout).unwrap().split_whitespace().map(|word| word.parse().unwrap()).collect()
}

fn open_and_report(path: &str) {
    let app = inspector(path.as_ref());
    let end = &app.run().unwrap().lanes[0].end;
    println!("{} {} {} {}", end.position, end.ctx.device.peak_reserved(), end.peak_requested, peak_memory());
}

/// Empty where the system does not tell.
fn peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| parse_size(line.strip_prefix("VmHWM:")?).ok());
    peak.map(|peak| peak.to_string()).unwrap_or_default()
}

fn first_frame(path: &Path) -> Duration {
    let pair = portable_pty::native_pty_system().openpty(Default::default()).unwrap();
    let mut command = portable_pty::CommandBuilder::new(env!("CARGO_BIN_EXE_vramscope"));
    command.arg(path);
    let mut reader = pair.master.try_clone_reader().unwrap();
    let mut seen = Vec::new();
    let start = Instant::now();
    let mut child = pair.slave.spawn_command(command).unwrap();
    while !String::from_utf8_lossy(&seen).contains("Reading") {
        let mut bytes = [0; 4096];
        let count = reader.read(&mut bytes).unwrap();
        seen.extend(&bytes[..count]);
    }
    let time = start.elapsed();
    child.kill().unwrap();
    time
}
